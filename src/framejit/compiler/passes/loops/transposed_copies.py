"""Copying a matrix in the other order, for a loop that reads its columns many times over.

A vector from a column takes a load for each lane, and a cache line for each too. Sums down columns
are left alone: they get lanes from the loop around them, which needs the matrix as it is.

A table that the loop fills from its own rows and columns gets each write in both orders.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, likely_size, likely_trips
from framejit.compiler.analysis.footprint import MemoryBudget
from framejit.compiler.passes.loops.hoisting import Watcher
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Graph, Node, Region, Value, dataflow, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.views import view_source

_Read = tuple[Region, Node, Value, int]  # of a node's operand, with the elements in all


def copy_transposed(graph: Graph, budget: MemoryBudget) -> None:
    def visit(region: Region) -> None:
        for node in [node for node in region.nodes if node.regions]:
            if isinstance(node, ir.For) and not node.resumed:
                for matrix, reads in _often_read(node).items():
                    _copy_before(graph, budget, region, node, matrix, reads)
            for inner in node.regions:
                visit(inner)

    visit(graph.body)


def _often_read(loop: ir.For) -> dict[Value, list[_Read]]:
    by_matrix: dict[Value, list[_Read]] = defaultdict(list)
    for read in _reads_of_columns(loop, likely_trips(loop)):
        by_matrix[view_source(read[2])[0]].append(read)
    return {
        matrix: reads
        for matrix, reads in by_matrix.items()
        if (elements := sum(read[-1] for read in reads)) >= tuning.TRANSPOSED_WORK_FROM
        if elements >= tuning.TRANSPOSED_READS_FROM * likely_size(matrix)
    }


def _reads_of_columns(loop: ir.For, times: int) -> Iterator[_Read]:
    nodes = loop.body.nodes
    for inner in (node for node in nodes if isinstance(node, ir.For)):
        yield from _reads_of_columns(inner, times * likely_trips(inner))
    for search in (node for node in nodes if isinstance(node, ir.Forall) and node.results):
        loads = [node for node in search.body.nodes if isinstance(node, ir.Load)]
        by_rows = {load.array.root for load in loads if _pace(load, search) in (1, -1)}
        for load in loads:
            if load.array.root in by_rows and _is_across(load.array, _pace(load, search)):
                yield search.body, load, load.array, times * likely_trips(search)
    if any(isinstance(node, (ir.Reduce, ir.AnyLoop)) for node in nodes):
        return
    for node in nodes:
        if isinstance(node, ir.Map):
            for vector in (x for x in node.reads if x.array.ndim == 1):
                if _is_across(vector, vector.array.strides[0]):
                    yield loop.body, node, vector, times * likely_size(vector)
        elif isinstance(node, ir.Load) and _is_across(node.array, _pace(node, loop)):
            if any(isinstance(x, ir.Put) and _pace(x, loop) in (1, -1) for x in nodes):
                yield loop.body, node, node.array, times


def _pace(access: ir.Indexed, loop: ir.CountedLoop) -> shapes.Size:
    """How far in memory it moves from one iteration to the next, or 0 if that is irregular."""
    offset = access.array.array.offset_of(list(map(size_of, access.indices)))
    return (shapes.split_linear(offset, loop.index) or (0, 0))[0]


def _is_across(array: Value, pace: shapes.Size) -> bool:
    """Whether that is the stride of a matrix's slow axis."""
    matrix = view_source(array)[0]
    is_far = abs(estimate(pace)) > tuning.NEAR_STRIDE
    return is_far and matrix is matrix.root and matrix.array.strides in ((pace, 1), (1, pace))


def _copy_before(
    graph: Graph,
    budget: MemoryBudget,
    region: Region,
    loop: ir.For,
    matrix: Value,
    reads: list[_Read],
) -> None:
    if matrix in dataflow.defined_within(loop) or dataflow.contains(loop, ir.Extern):
        return
    b, aliases, polls = Builder(graph), Aliases(graph), dataflow.polls_within(loop)
    watcher = Watcher(graph, aliases, not graph.is_called)
    writes = [
        (body, node)
        for body in dataflow.regions_within(loop.body)
        for node in body.nodes
        if aliases.any_overlap([matrix], node.writes)
    ]
    puts = [(body, x) for body, x in writes if isinstance(x, ir.Put) and x.array is matrix]
    searches = {x.body for x in loop.walk() if isinstance(x, ir.Forall)}
    if writes and (puts != writes or not all(read[0] in searches for read in reads)):
        return
    if polls and aliases.is_exposed(matrix) and not aliases.origins(matrix) <= watcher.watchable:
        return
    order = (1, 0) if matrix.array.strides[1] == 1 else (0, 1)
    copy = Value(ir.ArrayType.dense(matrix.dtype, matrix.shape, order))
    if not budget.keep_through(loop, [copy]):
        return
    with b.inserting(region, loop):
        watcher.watch(polls, [b.add(ir.Map([matrix], [copy], fn="identity"))])
    for body, node, operand, _ in reads:
        with b.inserting(body, node):
            view = b.view(copy, operand.shape, view_source(operand)[1])
        node.args = [view if arg is operand else arg for arg in node.args]
    for body, put in puts:
        with b.inserting(body, put):
            b.put(copy, put.indices, put.value)
    log_verdict(loop, "reads columns from a transposed copy")
