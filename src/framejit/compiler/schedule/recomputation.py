"""Choosing the stages of a stencil that are computed again for each neighbour that reads them.

`inlining` looks at one array at a time, and so counts the work behind two neighbours twice, though
they share most of it. Here a whole choice is costed: each array once for every distinct place at
which some loop needs it, and a trip through the cache or memory for each that has to be stored.
What stays stored may yet be kept in a few rows, by `passes/nests/rolling_rows.py`.
"""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import likely_size, node_cost, round_trip_cost
from framejit.ir import Node, Value, ViewMap
from framejit.ir.dataflow import reachable
from framejit.ir.views import view_source

_Place = tuple[Hashable, ViewMap]  # the loops, which are told apart by their shape, and the element


def _storing_cost(array: Value) -> int:
    return (round_trip_cost(array) + tuning.SEPARATE_PASS_COST) * likely_size(array)


class Recomputation:
    """`operands` has what each node of a region reads element by element, in the nodes' order."""

    def __init__(self, operands: Mapping[Node, Sequence[Value]], optional: set[Value]) -> None:
        self.sources = {node: list(map(view_source, values)) for node, values in operands.items()}
        self.shapes = {node: values[0].shape for node, values in operands.items()}
        self.optional = optional

    def choose(
        self, inlined: set[Value], shifted: list[Value], allowed: Callable[[set[Value]], set[Value]]
    ) -> set[Value]:
        """Tries each array that is read at several places, with the work that leads up to it."""

        def behind(array: Value) -> list[Value]:
            sources = (
                [source for source, _ in self.sources.get(array.node, ())] if array.node else []
            )
            return [x for x in sources if x in inlined or (x in self.optional and x not in shifted)]

        least = self.cost(inlined)
        for array in reversed(shifted):
            if added := (reachable([array], behind) & self.optional) - inlined:
                trial = allowed(inlined | added)
                if (cost := self.cost(trial)) < least:
                    inlined, least = trial, cost
        return inlined

    def cost(self, inlined: set[Value]) -> float:
        places: dict[Value, set[_Place]] = defaultdict(set)
        depths: dict[Value, int] = defaultdict(int)
        total = 0
        for node, sources in reversed(self.sources.items()):
            result = node.result if isinstance(node, ir.Inlinable) else None
            shape = self.shapes[node] if result is None else result.shape
            own: set[_Place] = {(shape, ViewMap.box((0,) * len(shape)))}
            needed, depth = own, 0
            if result is not None:
                if result in inlined:
                    needed, depth = places.pop(result, own), depths[result] + 1
                elif places[result] - own:
                    total += _storing_cost(result)
                total += len(needed) * node_cost(node) * likely_size(result)
            if depth >= tuning.MAX_INLINED_DEPTH or len(needed) > tuning.MAX_RECOMPUTED_PLACES:
                return math.inf
            is_elementwise = isinstance(node, (ir.Map, ir.Store, ir.Reduce))
            for source, index_map in sources:
                depths[source] = max(depths[source], depth)
                places[source].update(
                    (loops, index_map.then(at))
                    if is_elementwise
                    else ((loops, at, node), index_map)
                    for loops, at in needed
                )
        loads = sum(len(read) * likely_size(array) for array, read in places.items())
        return total + loads + self._copies(places)

    def _copies(self, places: Mapping[Value, set[_Place]]) -> int:
        """A store that reads the neighbours of what it writes goes through a temporary."""
        total = 0
        for store in (node for node in self.sources if isinstance(node, ir.Store)):
            base, written = view_source(store.array)
            if any(
                loops == store.array.shape and at != written for loops, at in places.get(base, ())
            ):
                total += _storing_cost(store.array)
        return total
