"""The order of the passes. Those that a graph cannot need are not even imported."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, executions, likely_size, likely_trips
from framejit.compiler.analysis.footprint import MemoryBudget, bytes_of
from framejit.compiler.expansion import expand_abstract_ops
from framejit.compiler.expansion.offers import Takes, settle_offers
from framejit.compiler.passes.nests import deallocation, interruption, large_zeros
from framejit.compiler.passes.nests.communication_overlap import overlap_waits
from framejit.compiler.passes.nests.loop_order import reorder_nests
from framejit.compiler.passes.nests.threads_and_lanes import (
    choose_threads_and_lanes,
    follow_the_rows,
)
from framejit.compiler.passes.simplify import poll_selection
from framejit.compiler.passes.simplify.common_values import merge_common_values
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.compiler.passes.simplify.flattening import simplify_control_flow
from framejit.compiler.passes.simplify.masked_stores import restore_masks
from framejit.compiler.passes.simplify.overflow_checks import (
    examined_ints,
    remove_needless_overflow_checks,
)
from framejit.compiler.passes.steps.candidates import loops_of_large_steps
from framejit.compiler.schedule.scheduler import schedule
from framejit.ir import Graph, Stage, size_of, verify
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import nodes_within, remove_nodes
from framejit.ir.rewrite import apply_equalities, copy_graph
from framejit.options import config


def lower(
    graph: Graph,
    target: str = "cpu",
    *,
    fastmath: bool = False,
    has_blas: bool = False,
    observe: Callable[[str, Graph], None] | None = None,
    expand_routines: Callable[[Graph], None] | None = None,
    takes_offer: Takes | None = None,
) -> Graph:
    """A new graph of loop nests with the same inputs and exits. The given one is left as it is.

    `target` is "cpu" or "gpu". `observe` is called with each step's name and the graph after it.
    `has_blas` says that the code will run on a CPU beside NumPy. `expand_routines` lets a back end
    put its own algorithms in the place of calls, once those have been hoisted out of loops.
    `takes_offer` says which of the routines under an `offer` it has one for.
    """
    graph, stage = copy_graph(graph), Stage.ARRAYS
    if graph.functions and target != "cpu":
        raise ir.Unsupported("limit", f"only a CPU can call `{graph.functions[0].name}`")
    for each in graph.with_functions:
        settle_offers(each, takes_offer)
    steps = [_run_steps(each, target, fastmath, has_blas) for each in graph.with_functions]
    for name, *_ in zip(*steps, strict=True):
        if name == "tiles" and expand_routines:
            expand_routines(graph)
        if observe:
            observe(name, graph)
        if name == "schedule":
            stage = Stage.CPU_NESTS if target == "cpu" else Stage.GPU_NESTS
        if config.strict:
            verify(graph, stage)
    return graph


def _run_steps(graph: Graph, target: str, fastmath: bool, has_blas: bool) -> Iterator[str]:
    """Yields each step's name once it is done."""
    on_cpu = target == "cpu"
    expand_abstract_ops(graph, target)
    apply_equalities(graph)
    examined = examined_ints(graph)
    simplify_control_flow(graph)
    remove_dead_code(graph)
    poll_selection.choose_polls(graph, target)
    remove_needless_overflow_checks(graph, examined)
    if on_cpu:
        restore_masks(graph)
    budget = MemoryBudget(graph, on_cpu)
    merge_common_values(graph, budget)
    yield "simplify"

    if any(isinstance(node, ir.SerialLoop) for node in graph.body.walk()):
        _rewrite_loops(graph, budget, on_cpu)
    else:
        _drop_checkpoints(graph)
    large = (x for x in _products(graph) if max(map(bytes_of, x.args)) >= tuning.SHARED_MATRIX_FROM)
    if on_cpu and len([*large]) > 1:
        from framejit.compiler.passes.batching.shared_matrices import share_matrix_reads

        share_matrix_reads(graph)
    if on_cpu:
        _total_by_slabs(graph)
    if not on_cpu and sum(isinstance(node, ir.Nonzero) for node in graph.body.walk()) > 1:
        from framejit.compiler.passes.batching.selections import count_masks_together

        count_masks_together(graph)
    if any(node.regions for node in graph.body.nodes):
        from framejit.compiler.passes.loops.scalar_replacement import scalarise_tiny_arrays

        scalarise_tiny_arrays(graph)
    yield "loops"

    if any(isinstance(node, ir.Forall) for node in graph.body.walk()):
        from framejit.compiler.passes.loops.tile_fusion import fold_into_tiles

        fold_into_tiles(graph)
    yield "tiles"

    if any(node.result.dtype.kind in "iu" for node in _products(graph)):
        from framejit.compiler.passes.byte_products import multiply_as_bytes

        multiply_as_bytes(graph)
    if on_cpu:
        large_zeros.leave_zeros_untouched(graph)
    else:
        from framejit.compiler.passes.narrow_products import narrow_float_products

        narrow_float_products(graph, fastmath)
    schedule(graph, target, fastmath, has_blas)
    yield "schedule"

    overlap_waits(graph)
    yield "overlap"

    if on_cpu:
        large_zeros.decide_on_zeros_at_run_time(graph)
        _block_steps(graph)
        _join_nests(graph)
        reorder_nests(graph)
        _lighten_vector_loops(graph)
    choose_threads_and_lanes(graph)
    if on_cpu:  # A GPU's buffers are freed once its launches are known.
        follow_the_rows(graph)
        interruption.let_python_loops_pause(graph)
        deallocation.insert_frees(graph)
        interruption.open_windows(graph)
    yield "plan"


def _rewrite_loops(graph: Graph, budget: MemoryBudget, on_cpu: bool) -> None:
    from framejit.compiler.passes.loops import bounds_checks, cache_blocking, double_buffering
    from framejit.compiler.passes.loops.hoisting import collect_watched, hoist_invariants
    from framejit.compiler.passes.loops.independent_loops import mark_independent_loops
    from framejit.compiler.passes.loops.versioning import version_loops

    hoist_invariants(graph, budget, can_watch=on_cpu and not graph.is_called)
    if on_cpu:
        _block_factorisations(graph)
    _batch_iterations(graph, on_cpu)
    if on_cpu:
        _reduce_searches(graph)
        _copy_transposed(graph, budget)
    if not on_cpu:
        poll_selection.poll_counted_loops(graph)
    bounds_checks.streamline_indices(graph)
    mark_independent_loops(graph, on_cpu)
    if on_cpu:
        _shorten_recurrences(graph)
    else:
        poll_selection.remove_pauses(graph)
    _drop_checkpoints(graph)
    if on_cpu:
        version_loops(graph)
        _block_sweeps(graph)
        cache_blocking.block_for_cache(graph)
    collect_watched(graph)
    double_buffering.swap_buffers(graph, budget)
    if on_cpu and any(isinstance(node, ir.For) for node in _inner_loops(graph)):
        from framejit.compiler.passes.recurrences.nest_order import reorder_recurrences

        reorder_recurrences(graph)


def _block_sweeps(graph: Graph) -> None:
    if any(
        isinstance(node, ir.Store) and loop.index in shapes.free_symbols(node.array.array.offset)
        for loop in _for_loops(graph)
        if likely_trips(loop) >= tuning.SWEPT_FROM and not loop.results
        for node in loop.body.nodes
    ):
        from framejit.compiler.passes.sweeps.blocks import block_sweeps

        block_sweeps(graph)


def _block_factorisations(graph: Graph) -> None:
    rows = (x for x in _for_loops(graph) if likely_trips(x) >= tuning.BLOCKED_DOTS_FROM)
    columns = (x for loop in rows for x in loop.body.nodes if isinstance(x, ir.CountedLoop))
    if any(isinstance(node, ir.Reduce) for loop in columns for node in loop.body.nodes):
        from framejit.compiler.passes.recurrences.nest_order import block_factorisations

        block_factorisations(graph)


def _batch_iterations(graph: Graph, on_cpu: bool) -> None:
    if on_cpu and (nests := [x for x in nodes_within(graph.body, ir.For) if _nests_dots(x[1])]):
        from framejit.compiler.passes.batching.nested_dots import gather_nested_dots

        gather_nested_dots(graph, nests)
    nodes = [(node, likely_trips(loop)) for loop in _for_loops(graph) for node in loop.body.nodes]
    if any(
        max(map(likely_size, node.reads)) >= tuning.BATCHED_MATRIX_FROM
        if isinstance(node, ir.Matmul)
        else _sums_a_changing_length(node)
        for node, _ in nodes
    ):
        from framejit.compiler.passes.batching.row_products import batch_row_products

        batch_row_products(graph, on_cpu)
    if any(
        trips >= tuning.MIN_SORTED_GROUPS
        and trips * likely_size(x.result) >= tuning.SORTED_WORK_FROM
        for x, trips in nodes
        if isinstance(x, ir.Map) and x.result.dtype.kind == "b"
    ):
        from framejit.compiler.passes.batching.groups import sort_into_groups

        sort_into_groups(graph, on_cpu)


def _nests_dots(outer: ir.For) -> bool:
    least = tuning.BATCHED_WORK_FROM / likely_trips(outer)
    return not outer.results and any(
        likely_trips(inner) * likely_size(x.source) >= least
        for inner in outer.body.nodes
        if isinstance(inner, ir.For)
        for x in inner.body.nodes
        if isinstance(x, ir.Reduce) and x.fn == "add" and x.source.array.ndim == 1
        if inner.index not in shapes.free_symbols(*x.source.shape)
    )


def _total_by_slabs(graph: Graph) -> None:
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

    if found := [x for x in nodes_within(graph.body, ir.Scatter) if suits(x[1])]:
        from framejit.compiler.passes.batching.binned_totals import total_by_slabs

        total_by_slabs(graph, found)


def _reduce_searches(graph: Graph) -> None:
    def is_search(loop: ir.For) -> bool:
        """Whether it compares, and all that it changes is one integer."""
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

    if loops := [x for x in nodes_within(graph.body, ir.For) if is_search(x[1])]:
        from framejit.compiler.passes.loops.best_of_terms import reduce_to_best

        reduce_to_best(graph, loops)


def _copy_transposed(graph: Graph, budget: MemoryBudget) -> None:
    if any(map(_sums_and_updates_columns, _inner_loops(graph))):
        from framejit.compiler.passes.loops.working_copies import work_on_copies

        work_on_copies(graph, budget)
    if any(
        times * likely_size(x) >= tuning.TRANSPOSED_WORK_FROM and 1 not in x.array.strides
        if isinstance(node, ir.Map)
        else times
        >= max(tuning.TRANSPOSED_WORK_FROM, tuning.TRANSPOSED_READS_FROM * likely_size(x))
        for node, times, _ in (executions(graph.body.nodes) if _inner_loops(graph) else ())
        if isinstance(node, (ir.Map, ir.Load))
        for x in node.reads
        if x.root.array.ndim == 2
    ):
        from framejit.compiler.passes.loops.transposed_copies import copy_transposed

        copy_transposed(graph, budget)


def _sums_and_updates_columns(loop: ir.CountedLoop) -> bool:
    stored = (node.array.array for node in loop.body.walk() if isinstance(node, ir.Store))
    has_columns = any(array.ndim == 1 and array.strides != (1,) for array in stored)
    return has_columns and any(isinstance(node, ir.Reduce) for node in loop.body.walk())


def _shorten_recurrences(graph: Graph) -> None:
    """For the loops that have to run in order."""
    nodes = _in_for_loops(graph)
    if any(isinstance(node, ir.Forall) for node in nodes):
        from framejit.compiler.passes.loops.sweep_interchange import interchange_sweeps

        interchange_sweeps(graph)
    if any(
        isinstance(x, ir.Reduce) and likely_size(x.source) >= tuning.LIFTED_COLUMN_FROM
        for loop in nodes
        if isinstance(loop, ir.Forall)
        for x in loop.body.nodes
    ):
        from framejit.compiler.passes.batching.adjacent_columns import lift_column_loops

        lift_column_loops(graph)
    if any(map(_sums_a_changing_length, nodes)):
        from framejit.compiler.passes.loops.recent_terms import split_off_recent_terms

        split_off_recent_terms(graph)


def _sums_a_changing_length(node: ir.Node) -> bool:
    is_sum = isinstance(node, ir.Reduce) and node.fn == "add"
    return is_sum and any(len(x.shape) == 1 and shapes.free_symbols(*x.shape) for x in node.reads)


def _products(graph: Graph) -> list[ir.Matmul]:
    return [node for node in graph.body.walk() if isinstance(node, ir.Matmul)]


def _block_steps(graph: Graph) -> None:
    if loops := dict(loops_of_large_steps(graph.body)):
        from framejit.compiler.passes.steps.choice import block_steps

        block_steps(graph, loops)


def _join_nests(graph: Graph) -> None:
    """By their rows, where the scheduler could not by their elements."""

    def has_grid(node: ir.Node) -> bool:
        roots = (x.array.root for x in node.walk() if isinstance(x, ir.AtOffset))
        return any(len(x.shape) > 1 and likely_size(x) >= tuning.FUSED_GRID_FROM for x in roots)

    def outside_nests(region: ir.Region) -> Iterator[ir.Region]:
        nests = [node for node in region.nodes if isinstance(node, ir.Forall)]
        if len(nests) > 1 and sum(map(has_grid, nests)) > 1:
            yield region
        for node in region.nodes:
            for inner in () if isinstance(node, ir.Forall) else node.regions:
                yield from outside_nests(inner)

    if regions := list(outside_nests(graph.body)):
        from framejit.compiler.passes.nests import rolling_rows, row_fusion

        aliases = Aliases(graph)
        for region in regions:
            rolling_rows.roll_rows(graph, region, aliases)
            row_fusion.fuse_rows(graph, region, aliases)
        remove_dead_code(graph)


def _lighten_vector_loops(graph: Graph) -> None:
    if loops := [x for x in nodes_within(graph.body, ir.For) if _repeats_one_pass(x[1])]:
        from framejit.compiler.passes.nests.step_sinking import sink_steps

        sink_steps(graph, loops)
    nests = [node for node in graph.body.walk() if isinstance(node, ir.Forall)]
    if tests := {
        test: region
        for nest in nests
        for region, test in nodes_within(nest.body, ir.Scalar)
        if _limits_distance(test)
    }:
        from framejit.compiler.passes.nests.squared_distances import compare_squares

        compare_squares(graph, [(region, test) for test, region in tests.items()])


def _repeats_one_pass(loop: ir.For) -> bool:
    """Whether its body is a plain `forall` that updates an array, among scalars."""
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


def _limits_distance(test: ir.Scalar) -> bool:
    if not test.fn.startswith(("less", "greater")):
        return False
    varying = [x.node for x in test.arguments if x.hint is None]
    if len(varying) != 1 or not isinstance(root := varying[0], ir.Scalar):
        return False
    is_modulus = root.fn == "absolute" and root.arguments[0].dtype.kind == "c"
    return is_modulus or root.applies("sqrt", "hypot")


def _for_loops(graph: Graph) -> list[ir.For]:
    return [node for node in graph.body.walk() if isinstance(node, ir.For)]


def _in_for_loops(graph: Graph) -> list[ir.Node]:
    return [node for loop in _for_loops(graph) for node in loop.body.nodes]


def _inner_loops(graph: Graph) -> list[ir.CountedLoop]:
    loops = (node for node in graph.body.walk() if isinstance(node, ir.CountedLoop))
    return [node for loop in loops for node in loop.body.nodes if isinstance(node, ir.CountedLoop)]


def _drop_checkpoints(graph: Graph) -> None:
    remove_nodes(graph.body, lambda node: isinstance(node, ir.Checkpoint) and not node.polled)
    remove_dead_code(graph)
