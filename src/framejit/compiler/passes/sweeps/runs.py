"""Finding the statements around a sweep in which its lanes never mix either.

A run starts as one loop, and takes in its neighbours one at a time. An array that it writes must
have its lanes in the same place at every access, so that each block keeps to a part of its own.
No poll comes within a run. So it may only be a light pass over its arrays, as a NumPy call is.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, likely_size, running_cost
from framejit.compiler.analysis.footprint import Lifetimes
from framejit.compiler.analysis.strides import axis_order
from framejit.compiler.passes.candidates import moving_stores
from framejit.compiler.passes.simplify.poll_selection import is_plain_checkpoint
from framejit.ir import Node, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import defined_within
from framejit.ir.views import view_source
from framejit.shapes import Size

STATEMENTS = (ir.Map, ir.Fill, ir.Store)
Axes = tuple[int, ...]  # of a statement, one for each axis of the lanes. The fastest is last.


class Placement(NamedTuple):
    """Where a root has the lanes."""

    axes: Axes
    starts: tuple[Size, ...]


def is_passive(node: Node) -> bool:
    """Whether it can go ahead of a run, or be dropped from it."""
    return isinstance(node, (ir.PureScalar, ir.View, ir.Empty)) or is_plain_checkpoint(node)


def target_of(statement: Node) -> Value:
    return statement.array if isinstance(statement, ir.Store) else statement.result


def arrays_of(statement: Node) -> list[Value]:
    """In the order in which it uses them."""
    return [*statement.reads, target_of(statement)]


class Run:
    def __init__(self, sweep: ir.For, aliases: Aliases) -> None:
        first = moving_stores(sweep)[0].array
        self._aliases, self._shape = aliases, first.shape
        self._order = tuple(axis_order(first.array))
        self.counts = [first.shape[axis] for axis in self._order]
        self.nodes: list[Node] = []
        self.axes: dict[Node, Axes] = {}
        # None stands for any other access, such as one element for all the lanes.
        self.placements: dict[Value, list[Placement | None]] = {}
        self.written: set[Value] = set()
        self.replicated: list[Value] = []  # filled element by element, alike for every lane
        self._in_statements: set[Value] = set()

    @staticmethod
    def around(
        sweep: ir.For, nodes: Sequence[Node], aliases: Aliases, lifetimes: Lifetimes
    ) -> Run | None:
        """The longest run among these nodes, from which a second pass drops the idle ends."""
        position, trial = nodes.index(sweep), Run(sweep, aliases)
        if not trial._take(sweep):
            return None
        first = last = position
        for k in range(position - 1, -1, -1):
            node = nodes[k]
            if not is_passive(node):
                is_idle = isinstance(node, ir.Inlinable) and node.result not in trial.placements
                if is_idle or not trial._take(node):
                    break
                first = k
        for k, node in enumerate(nodes[position + 1 :], position + 1):
            if not is_passive(node):
                if not trial._take(node):
                    break
                if not (isinstance(node, ir.Inlinable) and lifetimes.only_fuses(node.result)):
                    last = k
        run = Run(sweep, aliases)
        run.nodes = [*nodes[first : last + 1]]
        for node in (*nodes[first : position + 1][::-1], *nodes[position + 1 : last + 1]):
            if not is_passive(node):
                run._take(node)
        return run

    @property
    def loops(self) -> list[ir.For]:
        return [node for node in self.nodes if isinstance(node, ir.For)]

    @property
    def work(self) -> list[Node]:
        return [node for node in self.nodes if not is_passive(node)]

    def cost_per_element(self, nodes: Sequence[Node]) -> float:
        """Of the largest array that it writes."""
        return estimate(running_cost(nodes)) / max(1, *map(likely_size, self.written))

    def _take(self, node: Node) -> bool:
        """Records the node's accesses, unless they would make lanes mix."""
        before = {root: found[:] for root, found in self.placements.items()}
        written, replicated = set(self.written), self.replicated[:]
        is_known = self._loop(node) if isinstance(node, ir.For) else self._statement(node, set())
        if is_known and self._keeps_lanes_apart():
            return True
        self.placements, self.written, self.replicated = before, written, replicated
        return False

    def _loop(self, loop: ir.For) -> bool:
        *nodes, last = loop.body.nodes
        inner = defined_within(loop)
        if loop.results or not isinstance(last, ir.Continue) or last.target is not loop:
            return False
        if not moving_stores(loop) or not inner.isdisjoint(shapes.free_symbols(*self.counts)):
            return False
        for node in nodes:
            if isinstance(node, (ir.Load, ir.Put)):
                if (root := node.array.root) is not view_source(node.array)[0]:
                    return False
                self._record(root, None)
                if isinstance(node, ir.Put) and root not in self.replicated:
                    self.replicated.append(root)
            elif isinstance(node, ir.Empty) or (
                not is_passive(node) and not self._statement(node, inner)
            ):
                return False
        return True

    def _statement(self, node: Node, inner: set[Value]) -> bool:
        if not isinstance(node, STATEMENTS) or not target_of(node).is_array:
            return False
        shape = target_of(node).shape
        known = (axes for array in arrays_of(node)[::-1] for axes in self._known_axes(array))
        axes = self._order if shape == self._shape else next(known, ())
        if [shape[axis] for axis in axes] != self.counts:
            return False
        self.axes[node] = axes
        for array in arrays_of(node):
            self._record(array.root, placement_of(array, axes, inner))
            self._in_statements.add(array.root)
        self.written.add(target_of(node).root)
        return True

    def _known_axes(self, array: Value) -> Iterator[Axes]:
        links = {source: axis for source, axis, _ in view_source(array)[1].steps}
        for placement in self.placements.get(array.root, ()):
            if placement and all(source in links for source in placement.axes):
                yield tuple(links[source] for source in placement.axes)

    def _record(self, root: Value, placement: Placement | None) -> None:
        if placement not in (found := self.placements.setdefault(root, [])):
            found.append(placement)

    def _keeps_lanes_apart(self) -> bool:
        aliases, found = self._aliases, self.placements
        if any(len(found[root]) > 1 or None in found[root] for root in self.written):
            return False
        if not all(map(self._can_replicate, self.replicated)):
            return False
        groups: dict[Value, list[Value]] = {}
        for root in found:
            groups.setdefault(aliases.group(root), []).append(root)
        return not any(
            other is not root and aliases.may_overlap(root, other)
            for root in (*self.written, *self.replicated)
            for other in groups[aliases.group(root)]
        )

    def _can_replicate(self, root: Value) -> bool:
        """One block's copy is written back whole, so there has to be a block."""
        is_small = shapes.value_range(root.array.size)[1] <= tuning.MAX_REPLICATED
        has_lanes = all(shapes.value_range(count)[0] > 0 for count in self.counts)
        is_private = ir.is_fresh(root) and not self._aliases.is_exposed(root)
        return is_small and has_lanes and is_private and root not in self._in_statements


def placement_of(array: Value, axes: Axes, inner: set[Value]) -> Placement | None:
    """`inner` has the values that change from step to step."""
    base, index_map = view_source(array)
    sources = []
    for axis in axes:
        links = [link for link in index_map.steps if link[1] == axis]
        if len(links) != 1 or links[0][2] != 1:
            return None
        sources.append(links[0][0])
    starts = tuple(index_map.starts[source] for source in sources)
    is_shared = sum(source in sources for source, _, _ in index_map.steps) > len(set(sources))
    if base is not base.root or is_shared or not inner.isdisjoint(shapes.free_symbols(*starts)):
        return None
    return Placement(tuple(sources), starts)
