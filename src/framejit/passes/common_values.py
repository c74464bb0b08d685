"""Common subexpressions: scalars, views, and whole arrays whose identity nobody can see."""

from __future__ import annotations

from typing import Any

from framejit.ir import Graph, Node, Region, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.flow import passed_values, receivers
from framejit.ir.ops import NEW_ARRAY_OPS, SCALAR_OPS, VIEW_OPS, arrays_read
from framejit.ir.rewrite import replace_uses, substitute_type
from framejit.shapes import Size, SizeExpr

_MERGEABLE = (SCALAR_OPS | VIEW_OPS | NEW_ARRAY_OPS | {"load"}) - {"empty"}


def pinned_roots(graph: Graph, aliases: Aliases) -> set[Value]:
    """The roots that must stay objects of their own: written, passed by a jump, or kept."""
    passed = {v.root for node in graph.walk() if receivers(node) for v in passed_values(node)}
    return aliases.written() | aliases.shared | passed


def merge_common_values(graph: Graph) -> None:
    merger = _Merger(graph)
    available: dict[Any, Node] = {}
    merger.visit(graph.prologue, available)
    merger.visit(graph.body, available)
    replace_uses(graph, merger.replacements)


class _Merger:
    def __init__(self, graph: Graph) -> None:
        self.aliases = Aliases(graph)
        self.pinned = pinned_roots(graph, self.aliases)
        leaving = [
            value for node in graph.walk() if node.snapshot for value in node.snapshot.values
        ]
        self.leaving = {*leaving, *(value.root for value in leaving)}
        self.replacements: dict[Value, Value] = {}
        self.sizes: dict[Value, Size] = {}
        self.checked: set[Value] = set()

    def visit(self, region: Region, available: dict[Any, Node]) -> None:
        kept = []
        for node in region.nodes:
            node.args = [self.replacements.get(arg, arg) for arg in node.args]
            if self.is_redundant(node, available):
                continue
            kept.append(node)
            written = self.aliases.changed_by(node)
            if node.op in ("for", "loop", "forall"):
                self.forget(available, written)
            for inner in node.regions:
                self.visit(inner, dict(available))
            self.forget(available, written)
        region.nodes = kept

    def forget(self, available: dict[Any, Node], written: list[Value]) -> None:
        for key, node in list(available.items()) if written else ():
            if any(self.aliases.may_overlap(a, b) for a in arrays_read(node) for b in written):
                del available[key]

    def is_redundant(self, node: Node, available: dict[Any, Node]) -> bool:
        if node.op == "check":
            test = node.args[0].node
            if test and test.attrs.get("fn") == "equal" and test.args[0] is test.args[1]:
                if test.args[0].dtype.kind == "i":  # two lengths that have turned out to be one
                    return True
            return available.setdefault(("check", node.args[0]), node) is not node
        if node.op not in _MERGEABLE or node.result in self.pinned:
            return False
        result = node.result
        type_ = substitute_type(result.type, self.sizes) if self.sizes else result.type
        earlier = available.setdefault((node.op, type_, *node.args, *node.attrs.items()), node)
        if earlier is node:
            return False
        if result.is_array and result in self.leaving:
            if earlier.result in self.leaving:
                return False
            self.leaving.add(earlier.result)
        self.replacements[result] = earlier.result
        if result.is_scalar and result.dtype.name == "int64":
            self.sizes[result] = SizeExpr.of(earlier.result)
        return True
