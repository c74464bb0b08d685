"""A quick look for what each optional pass works on, so that a graph without it loads no pass.

Each may say yes in vain, since the pass then looks for itself.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import TypeGuard

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, executions, likely_size, likely_trips
from framejit.compiler.analysis.footprint import bytes_of
from framejit.compiler.analysis.strides import axis_order
from framejit.ir import Graph, Region, size_of
from framejit.ir.dataflow import nodes_within


def _for_loops(graph: Graph) -> list[ir.For]:
    return [node for node in graph.body.walk() if isinstance(node, ir.For)]


def _in_for_loops(graph: Graph) -> list[ir.Node]:
    return [node for loop in _for_loops(graph) for node in loop.body.nodes]


def _inner_loops(graph: Graph) -> list[ir.CountedLoop]:
    loops = (node for node in graph.body.walk() if isinstance(node, ir.CountedLoop))
    return [node for loop in loops for node in loop.body.nodes if isinstance(node, ir.CountedLoop)]


# Products


def _products(graph: Graph) -> list[ir.Matmul]:
    return [node for node in graph.body.walk() if isinstance(node, ir.Matmul)]


def has_integer_products(graph: Graph) -> bool:
    return any(node.result.dtype.kind in "iu" for node in _products(graph))


def has_two_large_products(graph: Graph) -> bool:
    sizes = (max(map(bytes_of, node.args)) for node in _products(graph))
    return sum(size >= tuning.SHARED_MATRIX_FROM for size in sizes) > 1


def has_row_products(graph: Graph) -> bool:
    return any(
        max(map(likely_size, node.reads)) >= tuning.BATCHED_MATRIX_FROM
        if isinstance(node, ir.Matmul)
        else _sums_a_changing_length(node)
        for node in _in_for_loops(graph)
    )


def nests_of_dots(graph: Graph) -> list[tuple[Region, ir.For]]:
    def suits(outer: ir.For) -> bool:
        least = tuning.BATCHED_WORK_FROM / likely_trips(outer)
        return not outer.results and any(
            likely_trips(inner) * likely_size(x.source) >= least
            for inner in outer.body.nodes
            if isinstance(inner, ir.For)
            for x in inner.body.nodes
            if isinstance(x, ir.Reduce) and x.fn == "add" and x.source.array.ndim == 1
            if inner.index not in shapes.free_symbols(*x.source.shape)
        )

    return [x for x in nodes_within(graph.body, ir.For) if suits(x[1])]


# Groups


def has_a_mask_for_each_group(graph: Graph) -> bool:
    return any(
        likely_trips(loop) * likely_size(x.result) >= tuning.SORTED_WORK_FROM
        for loop in _for_loops(graph)
        if likely_trips(loop) >= tuning.MIN_SORTED_GROUPS
        for x in loop.body.nodes
        if isinstance(x, ir.Map) and x.result.dtype.kind == "b"
    )


def scatters_into_bins(graph: Graph) -> list[tuple[Region, ir.Scatter]]:
    def suits(node: ir.Scatter) -> bool:
        index, *others = node.indices
        is_free = node.any_order or node.array.dtype.kind in "iu"
        if others or not index.is_array or node.fn != "add" or node.flagged or not is_free:
            return False
        # A histogram's edges are as many as its bins. Any other totals may be huge and untouched.
        size = node.array.array.size
        bins = estimate(size) if node.any_order else shapes.value_range(size)[1]
        least = tuning.MIN_BINNED_SLABS * tuning.ELEMENTS_PER_BIN * bins
        is_tall = estimate(index.shape[0]) >= tuning.ROW_SLABS
        return is_tall and likely_size(index) >= max(least, tuning.BINNED_FROM)

    return [x for x in nodes_within(graph.body, ir.Scatter) if suits(x[1])]


def searches(graph: Graph) -> list[tuple[Region, ir.For]]:
    """The loops that compare, and change only one integer."""

    def suits(loop: ir.For) -> bool:
        kept = [*loop.results]
        for node in (node for node in loop.body.walk() if node.writes):
            if not isinstance(node, ir.Put) or loop.index in node.indices:
                return False
            kept.append(node.value)
        return (
            len(kept) == 1
            and kept[0].is_scalar
            and kept[0].dtype.kind in "iu"
            and likely_trips(loop) >= tuning.SEARCHED_FROM
            and any(x.title.startswith(("less", "greater", "min", "max")) for x in loop.body.nodes)
        )

    return [x for x in nodes_within(graph.body, ir.For) if suits(x[1])]


# Columns


def sums_and_updates_columns(graph: Graph) -> bool:
    def suits(loop: ir.CountedLoop) -> bool:
        stored = (node.array.array for node in loop.body.walk() if isinstance(node, ir.Store))
        has_columns = any(array.ndim == 1 and array.strides != (1,) for array in stored)
        return has_columns and any(isinstance(node, ir.Reduce) for node in loop.body.walk())

    return any(map(suits, _inner_loops(graph)))


def reads_columns_often(graph: Graph) -> bool:
    return any(
        times * likely_size(x) >= tuning.TRANSPOSED_WORK_FROM and 1 not in x.array.strides
        if isinstance(node, ir.Map)
        else times
        >= max(tuning.TRANSPOSED_WORK_FROM, tuning.TRANSPOSED_READS_FROM * likely_size(x))
        for node, times, _ in (executions(graph.body.nodes) if _inner_loops(graph) else ())
        if isinstance(node, (ir.Map, ir.Load))
        for x in node.reads
        if x.root.array.ndim == 2
    )


def sums_long_columns(graph: Graph) -> bool:
    return any(
        isinstance(x, ir.Reduce) and likely_size(x.source) >= tuning.LIFTED_COLUMN_FROM
        for loop in _in_for_loops(graph)
        if isinstance(loop, ir.Forall)
        for x in loop.body.nodes
    )


# Loops that run in order


def has_nested_recurrences(graph: Graph) -> bool:
    return any(isinstance(node, ir.For) for node in _inner_loops(graph))


def repeats_a_forall(graph: Graph) -> bool:
    return any(isinstance(node, ir.Forall) for node in _in_for_loops(graph))


def has_growing_sums(graph: Graph) -> bool:
    return any(map(_sums_a_changing_length, _in_for_loops(graph)))


def _sums_a_changing_length(node: ir.Node) -> bool:
    is_sum = isinstance(node, ir.Reduce) and node.fn == "add"
    return is_sum and any(len(x.shape) == 1 and shapes.free_symbols(*x.shape) for x in node.reads)


def has_factorisations(graph: Graph) -> bool:
    rows = (x for x in _for_loops(graph) if likely_trips(x) >= tuning.BLOCKED_DOTS_FROM)
    columns = (x for loop in rows for x in loop.body.nodes if isinstance(x, ir.CountedLoop))
    return any(isinstance(node, ir.Reduce) for loop in columns for node in loop.body.nodes)


def has_sweeps(graph: Graph) -> bool:
    return any(is_sweep(loop) and not loop.results for loop in _for_loops(graph))


def is_sweep(node: ir.Node) -> TypeGuard[ir.For]:
    """Whether it is a loop that stores enough lanes at each step, and in a new place."""
    if not isinstance(node, ir.For) or likely_trips(node) < tuning.SWEPT_FROM:
        return False
    first = next((store.array for store in moving_stores(node)), None)
    if first is None or not first.shape:
        return False
    return estimate(first.shape[axis_order(first.array)[-1]]) >= tuning.SWEPT_FROM


def moving_stores(loop: ir.For) -> list[ir.Store]:
    stores = (node for node in loop.body.nodes if isinstance(node, ir.Store))
    return [x for x in stores if loop.index in shapes.free_symbols(x.array.array.offset)]


# Finished nests


def regions_of_grids(region: Region) -> Iterator[Region]:
    """Those outside any nest that have several nests over grids."""

    def has_grid(node: ir.Node) -> bool:
        roots = (x.array.root for x in node.walk() if isinstance(x, ir.AtOffset))
        return any(len(x.shape) > 1 and likely_size(x) >= tuning.FUSED_GRID_FROM for x in roots)

    nests = [node for node in region.nodes if isinstance(node, ir.Forall)]
    if len(nests) > 1 and sum(map(has_grid, nests)) > 1:
        yield region
    for node in region.nodes:
        for inner in () if isinstance(node, ir.Forall) else node.regions:
            yield from regions_of_grids(inner)


def loops_of_one_pass(graph: Graph) -> list[tuple[Region, ir.For]]:
    """Those whose body is a plain `forall` that updates an array, among scalars."""

    def suits(loop: ir.For) -> bool:
        *nodes, last = loop.body.nodes
        others = [node for node in nodes if not isinstance(node, (ir.Arithmetic, ir.LoadAt))]
        if len(others) != 1 or not isinstance(inner := others[0], ir.Forall):
            return False
        *work, end = inner.body.nodes
        stored = [size_of(node.offset) for node in work if isinstance(node, ir.StoreAt)]
        return (
            isinstance(last, ir.Continue)
            and (last.target, end.target) == (loop, inner)
            and not (inner.results or inner.parallel or inner.vector is False)
            and all(value.is_scalar for value in loop.results)
            and all(isinstance(node, (ir.Arithmetic, ir.AtOffset)) for node in work)
            and loop.index not in shapes.free_symbols(*stored)
            and min(likely_trips(loop), likely_trips(inner)) >= tuning.SUNK_FROM
        )

    return [x for x in nodes_within(graph.body, ir.For) if suits(x[1])]


def tests_of_distances(graph: Graph) -> list[tuple[Region, ir.Scalar]]:
    def suits(test: ir.Scalar) -> bool:
        if not test.fn.startswith(("less", "greater")):
            return False
        varying = [x.node for x in test.arguments if x.hint is None]
        if len(varying) != 1 or not isinstance(root := varying[0], ir.Scalar):
            return False
        is_modulus = root.fn == "absolute" and root.arguments[0].dtype.kind == "c"
        return is_modulus or root.applies("sqrt", "hypot")

    nests = (node for node in graph.body.walk() if isinstance(node, ir.Forall))
    found = (pair for nest in nests for pair in nodes_within(nest.body, ir.Scalar))
    return list({test: (region, test) for region, test in found if suits(test)}.values())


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
