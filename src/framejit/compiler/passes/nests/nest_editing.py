"""Moving the body of a finished loop nest into another loop."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence

from framejit import ir
from framejit.compiler.analysis.rows import Sweep
from framejit.ir import Builder, DType, Graph, Node, Region, Value, size_of
from framejit.ir.dataflow import regions_within
from framejit.shapes import Size


def reductions_of(loops: Iterable[ir.Forall]) -> list[tuple[str, DType]]:
    pairs = (pair for loop in loops for pair in zip(loop.reductions, loop.results, strict=True))
    return [(fn, result.dtype) for fn, result in pairs]


def add_row(b: Builder, sweep: Sweep, number: Size) -> list[Value]:
    """Add the nest's body here, for one of its rows, and give that row's terms."""
    loop = sweep.loop

    def iteration(index: Size) -> list[Value]:
        b.add(ir.Scalar([b.size_value(index)], [loop.index], fn="convert"))
        b.scope.region.nodes += loop.body.nodes[:-1]
        return loop.body.passed_on

    if sweep.width == 1:
        return iteration(number)
    start = number * sweep.width
    return b.forall(sweep.width, lambda k: iteration(start + k), reductions_of([loop])).results


def redirect(b: Builder, region: Region, moves: Mapping[Node, tuple[Value, Size]]) -> None:
    """Give each of these accesses another array, and add so much to its offset."""
    for inner in regions_within(region):
        with b.rebuilding(inner) as nodes:
            for node in nodes:
                if isinstance(node, ir.AtOffset) and node in moves:
                    node.array, further = moves[node]
                    node.offset = b.size_value(size_of(node.offset) + further)
                inner.nodes.append(node)


def merge_fusions(graph: Graph, loops: Sequence[Node], merged: Node) -> None:
    """Record, for `explain`, that one nest now does the work of these."""
    replaced = set(loops)
    parts = [fusion for fusion in graph.fusions if not replaced.isdisjoint(fusion[1])]
    graph.fusions = [fusion for fusion in graph.fusions if replaced.isdisjoint(fusion[1])]
    if parts:
        written = [node for _, nodes in parts for node in nodes if node not in replaced]
        graph.fusions.append(([op for ops, _ in parts for op in ops], [*written, merged]))
