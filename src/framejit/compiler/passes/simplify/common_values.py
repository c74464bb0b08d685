"""Common subexpressions: scalars, views, and whole arrays whose identity nobody can see.

An array that stands in for a later twin has to live until then, so it does only if there is room.
"""

from __future__ import annotations

import itertools
from typing import Any

from framejit import ir
from framejit.compiler.analysis.footprint import MemoryBudget
from framejit.ir import Graph, Node, Region, Value
from framejit.ir.aliasing import Aliases, OverlapTable
from framejit.ir.dataflow import passed_values, receivers, remove_nodes
from framejit.ir.rewrite import replace_uses, substitute_type
from framejit.shapes import Size, SizeExpr


def pinned_arrays(aliases: Aliases) -> set[Value]:
    """Those that must stay objects of their own: written, passed by a jump, or kept."""
    jumps = (node for node in aliases.graph.body.walk() if node.target or node.regions)
    passed = {v.root for node in jumps if receivers(node) for v in passed_values(node)}
    return aliases.written() | aliases.shared | passed | aliases.kept_views()


def merge_common_values(graph: Graph, budget: MemoryBudget) -> None:
    merger = _Merger(graph)
    merger.visit(graph.prologue)
    merger.visit(graph.body)
    merged = _affordable(merger.twins, merger.dropped, budget)
    if merged:
        remove_nodes(graph.body, lambda node: not merged.keys().isdisjoint(node.results))
    replace_uses(graph, merger.replacements | merged)


def _affordable(
    twins: dict[Value, Value], dropped: set[Node], budget: MemoryBudget
) -> dict[Value, Value]:
    """The last come first: what only a merged array needed costs nothing to merge."""
    merged = {}
    for later, earlier in reversed(twins.items()):
        if later.root is later:
            is_unused = dropped.issuperset(budget.lifetimes.users[later])
            if is_unused or budget.keep_instead(earlier, later):
                assert later.node is not None
                dropped.add(later.node)
                merged[later] = earlier
    final = {array: merged.get(array.root, array.root) for pair in twins.items() for array in pair}
    return {a: b for a, b in twins.items() if final[a] is final[b]}


class _Merger:
    def __init__(self, graph: Graph) -> None:
        self.aliases = Aliases(graph)
        self.pinned = pinned_arrays(self.aliases)
        snapshots = {node.snapshot for node in graph.walk() if node.snapshot}
        leaving = [value for snapshot in snapshots for value in snapshot.values]
        self.leaving = {*leaving, *(value.root for value in leaving)}
        self.replacements: dict[Value, Value] = {}
        self.dropped: set[Node] = set()
        self.twins: dict[Value, Value] = {}  # for an array, an earlier one with the same elements
        self.sizes: dict[Value, Size] = {}
        self.available: dict[Any, Node] = {}
        # The keys of what is available, by the arrays that it reads, and if a poll may change it.
        self.readers = OverlapTable(self.aliases, list[Any])
        self.exposed: list[Any] = []

    def visit(self, region: Region) -> None:
        kept = []
        for node in region.nodes:
            node.args = [self.replacements.get(arg, arg) for arg in node.args]
            if self.is_redundant(node):
                self.dropped.add(node)
                continue
            kept.append(node)
            if node.has_effect or isinstance(node, (ir.AnyLoop, ir.Leaves)):
                self.forget(node)
            for inner in node.regions:
                self.visit(inner)
                # What it made is out of scope, and was added last.
                own = set(inner.nodes)
                while next(reversed(self.available.values()), None) in own:
                    self.available.popitem()
        region.nodes = kept

    def forget(self, node: Node) -> None:
        stale = list(self.readers.overlapping(self.aliases.changed_by(node), remove=True).values())
        if ir.may_poll(node):
            stale.append(self.exposed)
            self.exposed = []
        for key in itertools.chain(*stale):
            self.available.pop(key, None)

    def is_redundant(self, node: Node) -> bool:
        if isinstance(node, ir.Check):
            test = node.condition.node
            if isinstance(test, ir.Scalar) and test.fn == "equal":
                left, right = test.arguments
                if left is right and left.dtype.kind == "i":  # two lengths that turned out as one
                    return True
            return self.available.setdefault((ir.Check, node.condition), node) is not node
        if not ir.is_pure(node):
            return False
        result = node.result
        # A float has no identity, and `if abs(x) > m: m = abs(x)` is a maximum only once merged.
        if result in self.pinned and not (result.is_scalar and result.dtype.kind == "f"):
            return False
        type_ = substitute_type(result.type, self.sizes) if self.sizes else result.type
        operands = (self.twins.get(arg, arg) for arg in node.args)
        key = (node.op, type_, *operands, *node.attrs.items())
        if (earlier := self.available.setdefault(key, node)) is node:
            for array in node.reads:
                self.readers[array].append(key)
                if self.aliases.is_exposed(array):
                    self.exposed.append(key)
            return False
        if result.is_array and result in self.leaving:
            if earlier.result in self.leaving:
                return False
            self.leaving.add(earlier.result)
        if result.is_array:
            self.twins[result] = earlier.result
            return False
        self.replacements[result] = earlier.result
        if result.dtype == ir.PY_INT.dtype:
            self.sizes[result] = SizeExpr.of(earlier.result)
        return True
