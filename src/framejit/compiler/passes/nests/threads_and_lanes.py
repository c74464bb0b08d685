"""Choosing, for a CPU, which `forall`s get the threads and which get the vector lanes.

In a time loop, the rows of a grid stay in the caches of the threads that work on them. A loop that
is too light for threads by itself, such as one down a column, follows the rows there.
"""

from __future__ import annotations

from collections.abc import Iterator

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, iteration_cost, likely_size
from framejit.compiler.analysis.strides import count_accesses, varying_values
from framejit.ir import Builder, Graph, Region, Value, size_of
from framejit.ir.dataflow import contains, nodes_within, walk


def choose_threads_and_lanes(graph: Graph) -> None:
    _choose_within(Builder(graph), graph.body, threaded=False, in_vector=False)


def follow_the_rows(graph: Graph) -> None:
    for region in list(_time_loop_bodies(graph.body)):
        _follow_within(Builder(graph), region)


def _time_loop_bodies(region: Region) -> Iterator[Region]:
    for node in region.nodes:
        if isinstance(node, ir.SerialLoop):
            yield node.body
        for inner in () if isinstance(node, ir.Forall) else node.regions:
            yield from _time_loop_bodies(inner)


def _follow_within(b: Builder, body: Region) -> None:
    def work_of(loop: ir.Forall) -> int:
        return estimate(size_of(loop.count) * size_of(loop.work))

    def accesses(loop: ir.Forall) -> list[ir.AtOffset]:
        return [node for node in loop.body.walk() if isinstance(node, ir.AtOffset)]

    loops = [x for x in body.nodes if isinstance(x, ir.Forall) and x.count.hint is not None]
    threaded = [loop for loop in loops if work_of(loop) >= tuning.SURELY_THREADED]
    written = {x.array.root for loop in loops if threaded for x in accesses(loop) if x.writes}
    spread = {x.array.root for loop in threaded for x in accesses(loop)} & written
    for loop in (loop for loop in loops if spread and loop not in threaded):
        count, lines = estimate(size_of(loop.count)), _lines_per_iteration(loop, spread)
        if count * lines >= tuning.FOLLOWED_LINES:
            # The run time hands out threads by work, and fetching those lines would be that much.
            with b.inserting(body, loop):
                least = -(-tuning.SURELY_THREADED // count)
                loop.work = b.size_value(b.size_function("maximum", size_of(loop.work), least))
            loop.parallel = True
            for _, inner in nodes_within(loop.body, ir.Forall):
                inner.parallel = False


def _lines_per_iteration(loop: ir.Forall, arrays: set[Value]) -> float:
    """The separate fetches that it makes from those of the arrays that it goes right through."""
    in_runs = set(walk(x for x in loop.walk() if isinstance(x, ir.Forall) and x.vector))
    lines: dict[Value, float] = {}
    for node in loop.body.walk():
        if isinstance(node, ir.AtOffset) and (root := node.array.root) in arrays:
            slope, _ = shapes.split_linear(size_of(node.offset), loop.index) or (0, 0)
            if 2 * estimate(slope * size_of(loop.count)) >= likely_size(root):
                runs = estimate(slope) * root.dtype.itemsize / tuning.PREFETCHED_BYTES
                is_row = node in in_runs and not loop.vector
                lines[root] = max(lines.get(root, 0), runs if is_row else min(runs, 1))
    return sum(lines.values())


def _choose_within(b: Builder, region: Region, threaded: bool, in_vector: bool) -> None:
    with b.rebuilding(region) as nodes:
        for node in nodes:
            parallel = vector = False
            if isinstance(node, ir.Forall):
                if not in_vector:
                    vector = _vectors_pay(node) if node.vector is None else node.vector
                if node.parallel and not (threaded or in_vector):
                    parallel = True  # The pass that made it has given its work.
                elif not (threaded or in_vector):
                    has_lanes = vector or any(isinstance(x, ir.Forall) for x in node.body.walk())
                    per_cost = tuning.VECTOR_WORK if has_lanes else tuning.SCALAR_WORK
                    work = iteration_cost(node) * per_cost
                    if parallel := _threads_may_pay(node, work):
                        capped = min(work, shapes.HIGHEST) if isinstance(work, int) else work
                        node.work = b.size_value(capped)
                node.parallel, node.vector = parallel, vector
            for inner in node.regions:
                _choose_within(b, inner, threaded or parallel, in_vector or vector)
            region.nodes.append(node)


def _threads_may_pay(loop: ir.Forall, work: shapes.Size) -> bool:
    count = size_of(loop.count)
    if shapes.value_range(count * work)[1] < tuning.THREADED_FROM:
        return False
    # A short outer loop leaves the threads to a loop inside it.
    has_inner = any(isinstance(node, ir.Forall) for node in loop.body.nodes)
    return not (has_inner and shapes.value_range(count)[1] < tuning.MIN_MAPPED_TRIPS)


def _vectors_pay(loop: ir.Forall) -> bool:
    inner = list(loop.body.walk())
    if contains(loop, ir.Empty, ir.Matmul, ir.Scan, ir.Scatter, ir.Nonzero):
        return False
    if shapes.value_range(size_of(loop.count))[1] < tuning.MIN_MAPPED_TRIPS:
        return False
    loops = [node for node in inner if isinstance(node, ir.AnyLoop)]
    if not loops:
        contiguous, scattered = count_accesses(loop, inner)
        penalty = tuning.SCATTERED_ACCESS_COST * scattered
        return scattered <= contiguous or estimate(iteration_cost(loop)) >= penalty
    # Across an outer loop: only if the inner ones read along it, or are pure arithmetic.
    contiguous, scattered = count_accesses(loop, walk(loops))
    varying = varying_values(loop)
    if scattered or any(isinstance(x, ir.CountedLoop) and x.count in varying for x in loops):
        return False
    # Lanes wait for the slowest of them, which only floating-point latency makes up for.
    in_whiles = [v for n in walk(x for x in loops if isinstance(x, ir.Loop)) for v in n.results]
    if in_whiles and not any(value.is_scalar and value.dtype.kind in "fc" for value in in_whiles):
        return False
    return bool(contiguous) or not any(isinstance(child, ir.Forall) for child in loops)
