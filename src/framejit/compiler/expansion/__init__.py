"""Choosing an algorithm for each abstract op, now that the target is known.

Capture records a median as a median, so one graph serves every device. The algorithms are written
in the notation of the op table, which is imported only for a graph that needs one of them.
"""

from __future__ import annotations

from collections.abc import Sequence

from framejit import ir
from framejit.compiler.expansion.masks import is_long_stored_mask
from framejit.ir import Builder, Graph, InvalidGraph, Node, Region, Value
from framejit.ir.dataflow import regions_within
from framejit.ir.rewrite import replace_uses
from framejit.shapes import Size, SizeExpr


class SettledBuilder(Builder):
    """Adds to a graph whose guards are final, so it may use their facts but not the hints."""

    def __init__(self, graph: Graph) -> None:
        super().__init__(graph)
        for node in graph.prologue.nodes:
            if isinstance(node, ir.Guard):
                self.assume(node.condition, scope=self.scope.parent)

    def hint(self, size: Size) -> int | None:
        return None if isinstance(size, SizeExpr) else size

    def ensures(self, nonnegative: Size, why: str) -> bool:
        return self.proves(nonnegative)

    def guard(self, condition: Value, why: str) -> bool:
        if (known := self.truth(condition)) is None:
            raise InvalidGraph(f"an expansion needs a new guard: {why}")
        return known


def expand_abstract_ops(graph: Graph, target: str) -> None:
    b: Builder | None = None
    replacements: dict[Value, Value] = {}
    loops = (node for node in graph.body.walk() if isinstance(node, ir.AnyLoop))
    looped = {node for loop in loops for node in loop.walk() if isinstance(node, ir.Abstract)}
    for region in regions_within(graph.body):
        nodes, region.nodes = region.nodes, []
        for node in nodes:
            if isinstance(node, ir.Abstract) or (target == "cpu" and _tests_stored_mask(node)):
                b = b or SettledBuilder(graph)
                _expand(b, region, node, target, node in looped, replacements)
            else:
                region.nodes.append(node)
    replace_uses(graph, replacements)


def _tests_stored_mask(node: Node) -> bool:
    is_test = isinstance(node, ir.Reduce) and node.applies("bitwise_or", "bitwise_and")
    return is_test and node.result.is_scalar and is_long_stored_mask(*node.reads)


def _expand(
    b: Builder,
    region: Region,
    node: Node,
    target: str,
    is_in_loop: bool,
    replacements: dict[Value, Value],
) -> None:
    b.origin = node.origin
    with b.inside(b.new_scope(region)):
        if node.snapshot:
            b.replay_from(node.snapshot)
        for result, value in zip(
            node.results, _algorithm(b, node, target, is_in_loop), strict=True
        ):
            if result.is_array:
                replacements[result] = value
            else:  # It keeps its name, since the bounds of later values may mention it.
                b.add(ir.Scalar([value], [result], fn="identity"))


def _algorithm(b: Builder, node: Node, target: str, is_in_loop: bool) -> Sequence[Value]:
    from framejit.compiler.expansion import extremes, insertion, order_statistics

    match node:
        case ir.Reduce():
            return [extremes.any_or_all(b, node)]
        case ir.ArgReduce():
            return [extremes.arg_reduce(b, node, target)]
        case ir.InsertionPoints():
            return [insertion.insertion_points(b, node, target)]
        case ir.OrderStatistics():
            return order_statistics.at_ranks(b, node, target, is_in_loop)
    raise InvalidGraph(f"`{node.op}` has no expansion")
