"""Running a loop on transposed copies of the matrices whose columns it sums and updates.

Gram-Schmidt, Householder and Jacobi methods take a dot product with a column, and then change it.
Across memory, both passes fetch a cache line for each row. In a copy, the second finds the column
where the first has left it. The matrix is stale meanwhile, so the loop has to be short enough to
need no poll, and have no other way out. Only the columns that it has written are copied back.
"""

from __future__ import annotations

from collections import Counter

import numpy as np

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import executions, iteration_cost, likely_size, likely_trips
from framejit.compiler.analysis.footprint import MemoryBudget
from framejit.compiler.passes.simplify.poll_selection import is_plain_checkpoint
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Graph, Node, Region, Value, dataflow, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.views import view_source


def work_on_copies(graph: Graph, budget: MemoryBudget) -> None:
    def visit(region: Region) -> None:
        for node in [node for node in region.nodes if node.regions]:
            if isinstance(node, ir.For) and _can_run_unseen(node):
                matrices = _walked_by_columns(node)
                if matrices and _turn(graph, budget, region, node, matrices):
                    continue
            for inner in node.regions:
                visit(inner)

    visit(graph.body)


def _can_run_unseen(loop: ir.For) -> bool:
    if not all(map(is_plain_checkpoint, dataflow.ways_out(loop))):
        return False
    counts = [size_of(x.count) for x in loop.walk() if isinstance(x, ir.CountedLoop)]
    if dataflow.contains(loop, ir.Loop, ir.Extern) or any(x.is_array for x in loop.results):
        return False
    is_bounded = all(shapes.value_range(count)[1] < tuning.ROUND_COST for count in counts)
    cost = shapes.value_range(iteration_cost(loop) * counts[0])[1]
    return is_bounded and cost <= tuning.ROUND_COST


def _slow_axis(matrix: Value) -> int:
    return int(matrix.array.strides[0] == 1)


def _is_column(array: Value) -> bool:
    return [link[::2] for link in view_source(array)[1].steps] == [(_slow_axis(array.root), 1)]


def _walked_by_columns(loop: ir.For) -> list[Value]:
    """The matrices that gain, if the loop both sums and updates the columns of one of them."""
    down, otherwise = Counter[Value](), Counter[Value]()
    summed, updated, inner = set[Value](), set[Value](), dataflow.defined_within(loop)
    for node, times, _ in executions(loop.body.nodes, times=likely_trips(loop)):
        for array in (x for x in node.reads + node.writes if x.root.array.ndim == 2):
            if isinstance(node, ir.Indexed):
                otherwise[array.root] += times
            else:
                (down if _is_column(array) else otherwise)[array.root] += times * likely_size(array)
        updated.update(x.root for x in node.writes if isinstance(node, ir.Store))
        if isinstance(node, ir.Reduce) and (term := node.source.node):
            summed.update(x.root for x in (node.source, *term.reads))
    matrices = [
        root
        for root, elements in down.items()
        if root not in inner and 1 in root.array.strides
        if elements >= tuning.TRANSPOSED_READS_FROM * max(likely_size(root), otherwise[root])
    ]
    is_long = any(
        down[root] >= tuning.TRANSPOSED_WORK_FROM
        and shapes.value_range(root.shape[_slow_axis(root)])[1] >= tuning.TURNED_COLUMN_FROM
        for root in summed & updated
        if root in matrices
    )
    return matrices if is_long else []


def _writes_whole_column(node: Node, matrix: Value) -> bool:
    if not isinstance(node, ir.Store) or node.masks or not _is_column(node.array):
        return False
    return node.array.shape == (matrix.shape[_slow_axis(matrix)],)


def _is_only_viewed(loop: ir.For, matrix: Value, aliases: Aliases) -> bool:
    """Whether every use of its memory can be pointed at a copy."""
    for node in (x for x in loop.walk() if not isinstance(x, (ir.View, ir.Checkpoint))):
        for array in (x for x in node.args if x.is_array and aliases.may_overlap(x, matrix)):
            if view_source(array)[0] is not matrix or array not in node.reads + node.writes:
                return False
    return not any(isinstance(origin.node, ir.Undef) for origin in aliases.origins(matrix))


def _turn(
    graph: Graph, budget: MemoryBudget, region: Region, loop: ir.For, matrices: list[Value]
) -> bool:
    b, aliases = Builder(graph), Aliases(graph)
    writers = {x: [n for n in loop.walk() if any(w.root is x for w in n.writes)] for x in matrices}
    shared = [matrix for matrix in matrices if aliases.is_exposed(matrix) and writers[matrix]]
    if not all(_is_only_viewed(loop, matrix, aliases) for matrix in matrices):
        return False
    if not all(_writes_whole_column(node, x) for x in shared for node in writers[x]):
        return False
    orders = {x: (1 - _slow_axis(x), _slow_axis(x)) for x in matrices}
    copies = {x: Value(ir.ArrayType.dense(x.dtype, x.shape, orders[x])) for x in matrices}
    if not budget.keep_through(loop, [*copies.values()]):
        return False
    dataflow.remove_nodes(loop.body, lambda node: isinstance(node, ir.Checkpoint))
    with b.inserting(region, loop):
        for matrix, copy in copies.items():
            b.add(ir.Map([matrix], [copy], fn="identity"))
        written = {x: b.fill(b.const(np.False_), [x.shape[orders[x][0]]]) for x in shared}
    for body in dataflow.regions_within(loop.body):
        for node in [node for node in body.nodes if node.reads or node.writes]:
            with b.inserting(body, node):
                for array in (x for x in node.writes if x.root in written):
                    column = view_source(array)[1].starts[orders[array.root][0]]
                    b.put(written[array.root], [column], b.const(np.True_))
                node.args = [
                    b.view(copies[x.root], x.shape, view_source(x)[1]) if x.root in copies else x
                    for x in node.args
                ]
    with b.inserting(region, region.nodes[region.nodes.index(loop) + 1]):
        b.origin = loop.origin
        for matrix in (x for x in matrices if writers[x]):
            axes = [None if axis == _slow_axis(matrix) else 0 for axis in range(2)]
            masks = [b.permute(written[matrix], axes, matrix.shape)] if matrix in written else []
            b.store(matrix, copies[matrix], *masks)
    log_verdict(loop, "works on transposed copies of its matrices")
    return True
