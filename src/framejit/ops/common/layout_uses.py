"""A record of where a traced function's meaning depends on how arrays lie in memory.

A compiled function needs none: it is traced again for each layout. An exported program has one
graph, and copies an argument into that graph's layout. The graph cannot say whether that is
harmless, since `a.ravel("K")` and `a.reshape(-1)` may give the same nodes, and
`np.ascontiguousarray(a)` none at all. So while a function is exported, the rows say it here, and
`exporting/writing/layout_needs.py` draws the conclusions.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from dataclasses import field

from framejit import ir
from framejit.ir import Graph, Node, Value
from framejit.ir.aliasing import Aliases
from framejit.structs import Struct, mutable


class ViewOrCopy(Struct, eq=True):
    source: Value
    result: Value
    earlier_writes: int


@mutable
class LayoutUses:
    shown: list[Value] = field(default_factory=list)  # their layout decides some value
    choices: list[ViewOrCopy] = field(default_factory=list)
    writes: list[Value] = field(default_factory=list)  # in the order of tracing
    models: dict[Value, set[Value]] = field(default_factory=dict)  # what a new root is laid out by
    # These describe the graph as it was traced, before anything renames its values.
    aliases: Aliases | None = None
    leaving: dict[int, list[Value]] = field(default_factory=dict)  # by exit
    kept: list[Value] = field(default_factory=list)
    # Of the call that is being traced.
    _consulted: set[Value] = field(default_factory=set)
    _chosen: list[tuple[Value, Value]] = field(default_factory=list)

    def end_call(self, nodes: Iterable[Node], results: Iterable[Value], older: int) -> None:
        """A row has added these nodes. Values with a serial above `older` are its own."""
        roots = {value.root for value in results if value.is_array}
        models = {root for root in self._consulted if root.serial < older}
        self.models.update((root, models) for root in roots if root.serial > older)
        self.writes += [x for node in nodes for each in node.walk() for x in each.writes]
        # What a row reshapes for its own purposes means the same either way.
        self.choices += [
            ViewOrCopy(source, result, len(self.writes))
            for source, result in self._chosen
            if source.root.serial < older and result.root in roots
        ]
        self._consulted, self._chosen = set(), []


current: LayoutUses | None = None  # guarded by the compile lock


@contextlib.contextmanager
def recorded() -> Iterator[LayoutUses]:
    global current
    current = LayoutUses()
    try:
        yield current
    finally:
        current = None


def consult(array: Value) -> None:
    """The layout of the call's results may follow this array's."""
    if current:
        current._consulted.add(array.root)


def show(array: Value) -> None:
    """The call's values, or whether it raises, depend on this array's layout."""
    if current:
        current.shown.append(array)


def view_or_copy(source: Value, result: Value) -> None:
    """The source's layout decides whether the result shares its memory."""
    if current:
        current._chosen.append((source, result))


def settle(graph: Graph) -> None:
    """Tracing is over."""
    if current and current.aliases is None:
        current.aliases = Aliases(graph)
        for node in graph.walk():
            if node.snapshot:
                current.leaving[node.snapshot.exit] = list(node.snapshot.values)
            if isinstance(node, ir.Extern) and node.routine.keeps:
                current.kept += node.reads
