"""Choosing how a nest meets the threads, and cutting it up when no one way suits all of it.

Iterations of a nest are independent, so its body may always be cut in two, provided that what
crosses the cut is computed again or stored. That one rewrite gives few long rows enough threads,
turns column and full reductions into two passes, and peels borders off a stencil. No reduction
uses atomics, so a result is the same on every run.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from framejit import ir
from framejit.codegen_gpu.hardware import GROUP_THREADS, VECTOR_BYTES
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.nest import GridAxis, Nest, redefining
from framejit.codegen_gpu.kernels.thread_layouts import by_elements, by_rows
from framejit.compiler import tuning
from framejit.ir import Node, Region, ScalarType, Value
from framejit.ir.dataflow import walk
from framejit.shapes import Size, SizeExpr


def plan_loop(b: KernelBuilder, loop: ir.Forall) -> None:
    """Add the launches for an outermost `forall`, and nodes that define its results."""
    cells = [b.new_cell(result.dtype) for result in loop.results]
    pairs = list(zip(cells, loop.results, strict=True))
    _plan(Nest(b, [], [loop, *(ir.StoreAt([*cell, result]) for cell, result in pairs)]))
    for cell, result in pairs:
        b.add(ir.LoadAt(cell, [result]))


def _plan(nest: Nest) -> None:
    nest = deepened(nest)
    if not nest.written:
        return
    target, rows = nest.b.target, nest.rows
    longest = max(map(nest.points, nest.inner_loops), default=0)
    across = nest.runs_across_rows
    if (loop := _loop_to_split(nest, across)) is not None:
        _split(nest, loop, across)
    elif (
        (longest < tuning.GPU_SHORT_LOOP and (nest.axes or not nest.inner_loops))
        or (longest <= target.wave and rows >= target.resident)
        or (across and (longest <= tuning.GPU_SHORT_COLUMN or rows * target.wave > target.resident))
        or (nest.axes and 4 * nest.cost_outside > nest.cost_inside)
    ):
        by_elements(nest)
    else:
        by_rows(nest)


def _axis_of(nest: Nest, loop: ir.Forall) -> GridAxis:
    length = nest.b.size_function("maximum", nest.size(loop.count), 0)
    return GridAxis(loop.index, length)


def deepened(nest: Nest) -> Nest:
    """The nest with the loops that make up its whole body as further axes."""
    while nest.nodes:
        *before, last = nest.nodes
        if not isinstance(last, ir.Forall) or last.results or not all(map(nest.can_repeat, before)):
            break
        if not nest.is_invariant(nest.size(last.count)):
            break
        body = last.body.nodes[:-1]
        nest = Nest(nest.b, [*nest.axes, _axis_of(nest, last)], before + body)
    return nest


def _loop_to_split(nest: Nest, across: bool) -> ir.Forall | None:
    """An inner loop that has to be shared out further, because there are too few rows."""
    resident = nest.b.target.resident
    if not all(nest.is_invariant(nest.bytes_of(buffer)) for buffer in nest.buffers):
        return None
    for loop in nest.nodes:
        if not isinstance(loop, ir.Forall) or loop.trips:
            continue
        count, points = nest.size(loop.count), nest.points(loop)
        if not nest.is_invariant(count):
            continue
        if not nest.axes:
            is_plain = not any(node.regions for node in loop.body.nodes)
            wanted = not isinstance(count, int) or points > (tuning.GPU_LONG_ROW if is_plain else 1)
        elif across:
            wanted = points > tuning.GPU_SHORT_COLUMN and nest.rows < resident
            wanted = wanted and nest.rows * points >= resident
        else:
            wanted = points > tuning.GPU_LONG_ROW and nest.rows * GROUP_THREADS * 4 < resident
        if wanted:
            return loop
    return None


def _row_number(axes: Sequence[GridAxis]) -> Size:
    number: Size = 0
    for axis in axes:
        number = number * axis.length + SizeExpr.of(axis.variable)
    return number


def _split(nest: Nest, loop: ir.Forall, across: bool) -> None:
    b, axes = nest.b, nest.axes
    nest = Nest(b, axes, [new for node in nest.nodes for new in _given_a_place(nest, node)])
    position = nest.nodes.index(loop)
    before, after = nest.nodes[:position], nest.nodes[position + 1 :]
    before = _run_first(nest, before, [loop, *after])
    if loop.results:
        after = [*_in_chunks(nest, before, loop, across), *after]
    else:
        _plan(Nest(b, [*axes, _axis_of(nest, loop)], before + loop.body.nodes[:-1]))
    _plan(Nest(b, axes, before + after))


def _given_a_place(nest: Nest, node: Node) -> list[Node]:
    """A row's scratch array has to outlast its kernel now, so every row gets one."""
    if not isinstance(node, ir.Empty):
        return [node]
    b = nest.b
    units = b.divide_up(nest.bytes_of(node), VECTOR_BYTES)
    whole = b.empty(np.uint8, [nest.count * units * VECTOR_BYTES])
    with b.collecting() as nodes:
        start = b.size_value(_row_number(nest.axes) * units)
        b.add(redefining(node.result, gpu_ops.Subbuffer, [whole, start]))
    return nodes


def _run_first(nest: Nest, nodes: list[Node], later: list[Node]) -> list[Node]:
    """Plan what cannot be repeated, and return repeatable nodes that define the same values."""
    b, used = nest.b, {arg for node in walk(nodes + later) for arg in node.args}
    with b.collecting() as replay:
        row = b.size_value(_row_number(nest.axes))
    saves = list(replay)
    for node in nodes:
        if nest.can_repeat(node):
            replay.append(node)
            continue
        for value in filter(used.__contains__, node.results):
            saved = b.empty(value.dtype, [nest.count])
            saves.append(ir.StoreAt([saved, row, value]))
            replay.append(redefining(value, ir.LoadAt, [saved, row]))
    _plan(Nest(b, nest.axes, nodes + saves))
    return replay


def _chunk_length(nest: Nest, loop: ir.Forall, across: bool) -> int:
    resident, trips = nest.b.target.resident, nest.trips(loop)
    if nest.points(loop) >= trips * tuning.GPU_SHORT_LOOP:
        return 1
    shortest, chunks = (16, 2 * resident) if across else (GROUP_THREADS, resident // 128 + 1)
    wanted = max(trips * nest.rows // chunks, shortest)
    return min(1 << wanted.bit_length() - 1, tuning.GPU_MAX_CHUNK)


def _loop_like(
    loop: ir.Forall, count: Value, inits: Sequence[Value], body: Region, terms: list[Value]
) -> ir.Forall:
    node = ir.Forall([count, loop.work, *inits], regions=[body], reductions=loop.reductions)
    body.nodes.append(ir.Continue(terms, target=node))
    return node


def _in_chunks(nest: Nest, before: list[Node], loop: ir.Forall, across: bool) -> list[Node]:
    """Plan a pass that totals chunks of a loop, and return the loop that combines these."""
    b, (variable, length) = nest.b, _axis_of(nest, loop)
    body, terms = loop.body.nodes[:-1], loop.body.passed_on
    size = _chunk_length(nest, loop, across)
    count = b.divide_up(length, size)
    chunk = GridAxis(variable if size == 1 else b.loop_index(count), count)
    partials = [b.empty(result.dtype, [nest.count * count]) for result in loop.results]

    def place(which: Value) -> Value:
        own = GridAxis(which, count)
        return b.size_value(_row_number([own, *nest.axes] if across else [*nest.axes, own]))

    with b.collecting() as first:
        if size == 1:
            first += body
            totals = terms
        else:
            start, index = SizeExpr.of(chunk.variable) * size, b.loop_index(size)
            is_whole = count * size == length
            trips = size if is_whole else b.size_function("minimum", size, length - start)
            with b.collecting() as inner:
                position = b.size_value(start + SizeExpr.of(index))
                b.add(redefining(variable, ir.Scalar, [position], fn="identity"))
            starts = b.identities(loop.reductions, loop.results)
            region = Region([index], inner + body)
            part = _loop_like(loop, b.size_value(trips), starts, region, terms)
            b.add(part)
            part.trips = min(size, nest.trips(loop))
            totals = [part.add_result(result.type) for result in loop.results]
        for partial, total in zip(partials, totals, strict=True):
            b.add(ir.StoreAt([partial, place(chunk.variable), total]))
    _plan(Nest(b, [*nest.axes, chunk], before + first))

    index = b.loop_index(count)
    with b.collecting() as loads:
        terms = [b.emit(ir.LoadAt, [p, place(index)], ScalarType(p.dtype)) for p in partials]
    final = _loop_like(loop, b.size_value(count), loop.inits, Region([index], loads), terms)
    final.results = list(loop.results)
    if size > 1:
        final.trips = -(-nest.trips(loop) // size)
    return [final]
