"""Counting the true elements of several masks together, so that a GPU stops once for all of them.

The length of `x[mask]` has to be known before anything can go on. A step that splits its arrays by
a mask and by the opposite needs two lengths, often with a check or a store between them. So the
second `nonzero` moves up to the first. It cannot fail, and costs no more than making its mask.
"""

from __future__ import annotations

from framejit import ir
from framejit.ir import Graph, Node, Region, dataflow
from framejit.ir.aliasing import Aliases


def count_masks_together(graph: Graph) -> None:
    aliases = Aliases(graph)
    for region in dataflow.regions_within(graph.body):
        first: ir.Nonzero | None = None
        for node in [node for node in region.nodes if isinstance(node, ir.Nonzero)]:
            if first is None or not _move_up(region, node, first, aliases):
                first = node


def _move_up(region: Region, node: ir.Nonzero, first: ir.Nonzero, aliases: Aliases) -> bool:
    nodes = region.nodes
    start, end = nodes.index(first), nodes.index(node) + 1
    between = nodes[start:end]
    moved = dataflow.backward_slice(between, lambda each: each is node)
    passed: list[Node] = [each for each in between if each not in moved]
    is_safe = all(isinstance(each, (ir.Map, ir.Reduce, ir.Arithmetic)) for each in moved[:-1])
    used = [array for each in moved for array in each.reads]
    if (
        not is_safe
        or node.mask.shape != first.mask.shape
        or any(map(ir.may_poll, passed))
        or any(isinstance(each, ir.Extern) for each in dataflow.walk(passed))
        or aliases.any_overlap(used, aliases.changed_by(*passed))
    ):
        return False
    nodes[start:end] = [*moved[:-1], first, node, *passed[1:]]
    return True
