"""The order of the passes. Those that a graph cannot need are not even imported."""

from __future__ import annotations

from collections.abc import Callable, Iterator

from framejit import ir
from framejit.compiler.analysis.footprint import MemoryBudget
from framejit.compiler.expansion import expand_abstract_ops
from framejit.compiler.expansion.offers import Takes, settle_offers
from framejit.compiler.passes import candidates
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
from framejit.compiler.schedule.scheduler import schedule
from framejit.ir import Graph, Stage, verify
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import remove_nodes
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
    if on_cpu and candidates.has_two_large_products(graph):
        from framejit.compiler.passes.batching.shared_matrices import share_matrix_reads

        share_matrix_reads(graph)
    if on_cpu and (scatters := candidates.scatters_into_bins(graph)):
        from framejit.compiler.passes.batching.binned_totals import total_by_slabs

        total_by_slabs(graph, scatters)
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

    if candidates.has_integer_products(graph):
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
    if on_cpu and candidates.has_factorisations(graph):
        from framejit.compiler.passes.recurrences.nest_order import block_factorisations

        block_factorisations(graph)
    _batch_iterations(graph, on_cpu)
    if on_cpu:
        _prepare_for_vectors(graph, budget)
    else:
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
        if candidates.has_sweeps(graph):
            from framejit.compiler.passes.sweeps.blocks import block_sweeps

            block_sweeps(graph)
        cache_blocking.block_for_cache(graph)
    collect_watched(graph)
    double_buffering.swap_buffers(graph, budget)
    if on_cpu and candidates.has_nested_recurrences(graph):
        from framejit.compiler.passes.recurrences.nest_order import reorder_recurrences

        reorder_recurrences(graph)


def _batch_iterations(graph: Graph, on_cpu: bool) -> None:
    if on_cpu and (nests := candidates.nests_of_dots(graph)):
        from framejit.compiler.passes.batching.nested_dots import gather_nested_dots

        gather_nested_dots(graph, nests)
    if candidates.has_row_products(graph):
        from framejit.compiler.passes.batching.row_products import batch_row_products

        batch_row_products(graph, on_cpu)
    if candidates.has_a_mask_for_each_group(graph):
        from framejit.compiler.passes.batching.groups import sort_into_groups

        sort_into_groups(graph, on_cpu)


def _prepare_for_vectors(graph: Graph, budget: MemoryBudget) -> None:
    if loops := candidates.searches(graph):
        from framejit.compiler.passes.loops.best_of_terms import reduce_to_best

        reduce_to_best(graph, loops)
    if candidates.sums_and_updates_columns(graph):
        from framejit.compiler.passes.loops.working_copies import work_on_copies

        work_on_copies(graph, budget)
    if candidates.reads_columns_often(graph):
        from framejit.compiler.passes.loops.transposed_copies import copy_transposed

        copy_transposed(graph, budget)


def _shorten_recurrences(graph: Graph) -> None:
    """For the loops that have to run in order."""
    if candidates.repeats_a_forall(graph):
        from framejit.compiler.passes.loops.sweep_interchange import interchange_sweeps

        interchange_sweeps(graph)
    if candidates.sums_long_columns(graph):
        from framejit.compiler.passes.batching.adjacent_columns import lift_column_loops

        lift_column_loops(graph)
    if candidates.has_growing_sums(graph):
        from framejit.compiler.passes.loops.recent_terms import split_off_recent_terms

        split_off_recent_terms(graph)


def _join_nests(graph: Graph) -> None:
    """Across steps, and then by their rows, where the scheduler could not by their elements."""
    if loops := dict(candidates.loops_of_large_steps(graph.body)):
        from framejit.compiler.passes.steps.choice import block_steps

        block_steps(graph, loops)
    if regions := list(candidates.regions_of_grids(graph.body)):
        from framejit.compiler.passes.nests import rolling_rows, row_fusion

        aliases = Aliases(graph)
        for region in regions:
            rolling_rows.roll_rows(graph, region, aliases)
            row_fusion.fuse_rows(graph, region, aliases)
        remove_dead_code(graph)


def _lighten_vector_loops(graph: Graph) -> None:
    if loops := candidates.loops_of_one_pass(graph):
        from framejit.compiler.passes.nests.step_sinking import sink_steps

        sink_steps(graph, loops)
    if tests := candidates.tests_of_distances(graph):
        from framejit.compiler.passes.nests.squared_distances import compare_squares

        compare_squares(graph, tests)


def _drop_checkpoints(graph: Graph) -> None:
    remove_nodes(graph.body, lambda node: isinstance(node, ir.Checkpoint) and not node.polled)
    remove_dead_code(graph)
