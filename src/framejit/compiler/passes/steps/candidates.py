"""A quick look for the loops whose steps pass over large arrays, so that others load no pass."""

from __future__ import annotations

from collections.abc import Iterator

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import likely_trips
from framejit.compiler.analysis.footprint import bytes_of
from framejit.ir import Region, size_of


def loops_of_large_steps(region: Region) -> Iterator[tuple[ir.For, bool]]:
    """Each with whether it seems to have pivots. None is inside a nest."""
    for node in (node for node in region.nodes if not isinstance(node, ir.Forall)):
        if isinstance(node, ir.For) and _only_has_nests(node):
            yield from _if_large(node)
        for inner in node.regions:
            yield from loops_of_large_steps(inner)


def _only_has_nests(loop: ir.For) -> bool:
    nodes = list(loop.body.walk())
    return (
        likely_trips(loop) >= tuning.BLOCKED_MIN_STEPS
        and any(isinstance(node, ir.Forall) for node in nodes)
        and not any(isinstance(node, (ir.Extern, ir.Exit, ir.Matmul, ir.Loop)) for node in nodes)
        and not any(isinstance(node, ir.Forall) and node.results for node in loop.body.nodes)
    )


def _if_large(loop: ir.For) -> Iterator[tuple[ir.For, bool]]:
    accesses = [node for node in loop.body.walk() if isinstance(node, ir.AtOffset)]
    roots = {node.array.root for node in accesses}
    written = {node.array.root for node in accesses if node.writes}
    has_pivots = any(
        len(node.array.root.shape) > 1 and loop.index in shapes.free_symbols(size_of(node.offset))
        for node in accesses
        if node.array.root in written and not node.writes
    )
    least, traffic = tuning.TILED_FROM, tuning.TILED_TRAFFIC_FROM
    if has_pivots:
        least, traffic = tuning.PIVOTED_MATRIX_FROM, tuning.PIVOTED_TRAFFIC_FROM
    elif all(len(root.shape) == 1 for root in roots):
        least = tuning.TILED_VECTORS_FROM
    size = sum(map(bytes_of, roots))
    if size >= least and size * likely_trips(loop) >= traffic:
        yield loop, has_pivots
