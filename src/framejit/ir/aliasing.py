"""Which arrays may share memory.

Two roots can overlap only through inputs, Python objects, or the parameters and results of regions.
For the last, sets of allocation sites would say that the swapped buffers of a time loop overlap. So
a pair is followed back along each jump instead, assuming meanwhile that it does not overlap.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Generic, TypeVar

from framejit.ir import ops
from framejit.ir.dataflow import incoming_values, reachable
from framejit.ir.graph import Graph
from framejit.ir.nodes import Node, Region, Value
from framejit.ir.ops import is_fresh

T = TypeVar("T")
_MAX_TOLD_APART = 32  # roots of one group in a table that is being cleared, for linear time


class Aliases:
    """It describes the graph as it was. A root that a pass has added since is new memory."""

    def __init__(self, graph: Graph) -> None:
        self.graph = graph
        self._position: dict[Value, int] = dict.fromkeys(graph.inputs, 0)
        self._known: dict[tuple[Value, Value], bool] = {}
        self._origins: dict[Value, set[Value]] = {}
        self._kept = [value for value in graph.inputs if value.is_array]
        self._published: list[Value] = []
        self._unboxed: list[Value] = []
        self._passing: list[Node] = []
        self._visit(graph.body)
        self._passed = incoming_values(self._passing)
        self.incoming = {
            receiver: {edge: value.root for edge, value in edges.items()}
            for receiver, edges in self._passed.items()
            if receiver.is_array
        }
        outgoing: dict[Value, list[Value]] = defaultdict(list)
        for receiver, edges in self.incoming.items():
            for source in edges.values():
                outgoing[source].append(receiver)
        # Roots that a poll may have handed out. Those that a loop replaces as it goes are not also
        # `shared`, or no step could write over the array of the step before.
        self.published = self.all_origins(self._published)
        # Roots that Python code can reach while the graph runs.
        self.shared = self.all_origins(self._kept + self._unboxed)
        self._may_be_shared = reachable(self.shared, outgoing.__getitem__)
        self._may_be_exposed = reachable(self.shared | self.published, outgoing.__getitem__)
        self._groups = self._connect(outgoing)

    def _define(self, values: list[Value]) -> None:
        position = len(self._position)
        for value in values:
            if value.is_array:
                self._position[value] = position

    def _visit(self, region: Region) -> None:
        self._define(region.params)
        for node in region.nodes:
            if isinstance(node, ops.PureScalar):
                continue
            if node.target or node.regions:
                self._passing.append(node)
            elif isinstance(node, ops.Unbox) and node.result.is_array:
                self._unboxed.append(node.result)
            elif isinstance(node, ops.Extern) and node.routine.keeps:
                self._kept += [arg for arg in node.args if arg.is_array]
                self._unboxed += [x for x in node.results if x.is_array and ops.is_foreign(x)]
            elif isinstance(node, ops.Checkpoint):
                arrays = [value for value in node.published_values if value.is_array]
                self._published += arrays
                self._kept += [array for array in arrays if is_fresh(array.root)]
            for inner in node.regions:
                self._visit(inner)
            self._define(node.results)

    def _connect(self, outgoing: dict[Value, list[Value]]) -> dict[Value, Value]:
        links = defaultdict(list, {root: list(self._sources(root)) for root in self.incoming})
        unboxed = [(self._unboxed[0], root) for root in self.shared] if self._unboxed else []
        for a, b in [*self.graph.may_overlap, *unboxed]:
            links[a].append(b)
            links[b].append(a)
        groups: dict[Value, Value] = {}
        for root in list(links):
            if root not in groups:
                groups |= dict.fromkeys(reachable([root], lambda x: links[x] + outgoing[x]), root)
        return groups

    def _sources(self, root: Value) -> Iterable[Value]:
        return self.incoming[root].values() if root in self.incoming else ()

    def group(self, root: Value) -> Value:
        """The same for any two roots that may overlap. Most roots are alone in theirs."""
        return self._groups.get(root, root)

    def whole_groups(self, roots: set[Value]) -> set[Value]:
        groups = set(map(self.group, roots))
        return roots.union(root for root, group in self._groups.items() if group in groups)

    def all_origins(self, arrays: Iterable[Value]) -> set[Value]:
        """The inputs and allocations whose memory any of these arrays may be."""
        roots = reachable((array.root for array in arrays), self._sources)
        return {root for root in roots if root not in self.incoming}

    def origins(self, array: Value) -> set[Value]:
        if (root := array.root) not in self._origins:
            self._origins[root] = self.all_origins([root])
        return self._origins[root]

    def kept_views(self) -> set[Value]:
        """Those that Python code may get, as a new object each time that they are made."""
        arrays = reachable(self._kept, lambda array: self._passed.get(array, {}).values())
        return {array for array in arrays if array.root is not array}

    def is_shared(self, array: Value) -> bool:
        return array.root in self._may_be_shared

    def is_exposed(self, array: Value) -> bool:
        """Whether a signal handler or another thread may see it, and change it, at a poll."""
        return array.root in self._may_be_exposed

    def may_overlap(self, a: Value, b: Value) -> bool:
        """Whether two arrays that are in scope together may share memory, if one is written."""
        a, b = pair = a.root, b.root
        if self.group(a) is not self.group(b):
            return False
        if pair not in self._known:
            self._known[pair] = self._search(a, b)
        return self._known[pair]

    def overlap_test(self, arrays: Iterable[Value]) -> Callable[[Value], bool]:
        """A function that says whether an array may overlap one of these."""
        groups: dict[Value, set[Value]] = defaultdict(set)
        for array in arrays:
            groups[self.group(array.root)].add(array.root)
        return lambda a: any(self.may_overlap(a, b) for b in groups[self.group(a.root)])

    def any_overlap(self, some: Iterable[Value], others: Iterable[Value]) -> bool:
        return any(map(self.overlap_test(others), some))

    def _search(self, a: Value, b: Value) -> bool:
        seen, pending = set(), [(a, b)]
        while pending:
            a, b = pair = pending.pop()
            if pair in seen or isinstance(a.node, ops.Undef) or isinstance(b.node, ops.Undef):
                continue
            seen.add(pair)
            if a is b or self._known.get(pair):
                return True
            if pair in self._known or a not in self._position or b not in self._position:
                continue
            if self._position[a] > self._position[b]:
                a, b = b, a
            if b in self.incoming:
                beside = self.incoming.get(a) if self._position[a] == self._position[b] else None
                for edge, source in self.incoming[b].items():
                    pending.append((beside[edge] if beside else a, source))
            elif ops.is_foreign(b):
                if self.is_shared(a):
                    return True
            elif not is_fresh(b) and frozenset((a, b)) in self.graph.may_overlap:
                return True
        return False

    def changed_by(self, *nodes: Node) -> list[Value]:
        """The roots that these nodes, or anything inside them, may write."""
        return list({x.root: None for node in nodes for child in node.walk() for x in child.writes})

    def written(self) -> set[Value]:
        """The inputs and allocations that the graph may write after they are made."""
        found = self.all_origins(array for node in self.graph.walk() for array in node.writes)
        return found if found.isdisjoint(self._unboxed) else found | self.shared


class OverlapTable(Generic[T]):
    """An entry for each root, which a write finds without looking at every other."""

    def __init__(self, aliases: Aliases, new_entry: Callable[[], T]) -> None:
        self._aliases = aliases
        self._groups: dict[Value, dict[Value, T]] = defaultdict(lambda: defaultdict(new_entry))

    def __getitem__(self, array: Value) -> T:
        return self._groups[self._aliases.group(array.root)][array.root]

    def clear(self) -> None:
        self._groups.clear()

    def overlapping(self, arrays: Iterable[Value], remove: bool = False) -> dict[Value, T]:
        """The entries of the roots that may overlap one of these. `remove` may take more."""
        found = {}
        for array in arrays:
            entries = self._groups.get(self._aliases.group(array.root), {})
            takes_all = remove and len(entries) > _MAX_TOLD_APART
            for root in [x for x in entries if takes_all or self._aliases.may_overlap(x, array)]:
                found[root] = entries.pop(root) if remove else entries[root]
        return found


def written_inputs(graph: Graph) -> list[Value]:
    written = Aliases(graph).written()
    return [value for value in graph.inputs if value in written]
