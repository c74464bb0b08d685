"""Making matrix products of two nested loops with a dot product in the inner one.

The inner loop's dots all share one vector, so they are one matrix-vector product. By itself that
gains nothing on a dot in each lane. So it is tried on a copy of the nest, which is kept only if
`row_products` can then take strips of the outer loop.
"""

from __future__ import annotations

from framejit import ir
from framejit.compiler.passes.batching import row_products
from framejit.compiler.passes.simplify.poll_selection import choose_polls_of
from framejit.ir import Builder, Graph, Region, dataflow
from framejit.ir.aliasing import Aliases
from framejit.ir.rewrite import Copier


def gather_nested_dots(graph: Graph, nests: list[tuple[Region, ir.For]]) -> None:
    for region, outer in nests:
        copier, position = Copier(), region.nodes.index(outer)
        copier.declare([*dataflow.defined_within(outer)])
        trial = region.nodes[position] = copier.node(outer)
        b, aliases, is_changed = Builder(graph), Aliases(graph), False
        for inner in [node for node in trial.body.nodes if isinstance(node, ir.For)]:
            if row_products.take_dots_at_once(b, trial.body, inner, aliases):
                choose_polls_of(inner)
                is_changed = True
        if not is_changed or not row_products.can_batch(trial, aliases):
            region.nodes[position] = outer
