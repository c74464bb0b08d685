"""The CPU's loops for what has an order of its own: scans, scatters and column sums."""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.dependence import Access, Axis
from framejit.compiler.schedule.element_writer import ElementWriter, Position
from framejit.compiler.schedule.load_forwarding import ForwardingMemory
from framejit.compiler.schedule.nest_writer import LoopBuilder, deliver, evaluate, outputs
from framejit.compiler.schedule.stages import ComputeStage
from framejit.ir import ScalarType, Value
from framejit.shapes import Size


def _nest(
    loops: LoopBuilder,
    axes: Sequence[Axis],
    body: Callable[[Position], object],
    independent: Callable[[Axis], bool] = lambda axis: True,
) -> None:
    def level(position: Position) -> None:
        if len(position) == len(axes):
            body(position)
        elif independent(axis := axes[len(position)]):
            loops.forall(axis.extent, lambda index: level(position | {axis: index}))
        else:
            loops.in_order(axis.extent, lambda index, _: level(position | {axis: index}))

    level({})


def write_special(memory: ForwardingMemory, stage: ComputeStage) -> None:
    memory.b.origin = stage.node.origin
    writer = {ir.Scan: _write_scan, ir.Scatter: _write_scatter, ir.Reduce: _write_columns}
    writer[type(stage.node)](LoopBuilder(memory, stage.written), stage)


def _write_scatter(loops: LoopBuilder, stage: ComputeStage) -> None:
    memory, target = loops.memory, stage.target
    assert isinstance(target, Access)

    def element(position: Position) -> None:
        evaluator = ElementWriter(memory, position)
        value, index = evaluator.value(stage.expr), evaluator.index(target.indices)
        if stage.fn:
            value = loops.b.combine(stage.fn, memory.read(target.base, index), value)
        memory.write(target.base, index, value)

    _nest(loops, stage.loops, element, stage.independent_along)


def _write_scan(loops: LoopBuilder, stage: ComputeStage) -> None:
    b, memory, target, fn = loops.b, loops.memory, stage.target, stage.fn
    assert isinstance(target, Access)
    if not stage.folded:
        _nest(loops, stage.loops, lambda p: deliver(memory, stage, p, evaluate(memory, stage, p)))
        return
    (along,), type_ = stage.folded, ScalarType(stage.expr.dtype)
    others = [axis for axis in stage.loops if axis is not along]

    def step(position: Position, previous: Value) -> list[Value]:
        (term,) = evaluate(memory, stage, position)
        total = b.combine(fn, previous, term)
        if type_.dtype.kind == "c":  # whose identity is not neutral for infinities and zeros
            total = b.scalar("where", [b.compare("equal", position[along], 0), term, total], type_)
        deliver(memory, stage, position, [total])
        return [total]

    is_float_sum = fn == "add" and type_.dtype.kind == "f"
    start = b.const(-0.0, type_) if is_float_sum else b.identity(fn, type_.dtype)

    def along_rows(outer: Position) -> None:
        loops.in_order(along.extent, lambda k, last: step(outer | {along: k}, last[0]), [start])

    def across_rows(outer: Position) -> None:
        def element(row: Size, column: Size) -> None:
            position = outer | {along: row, others[-1]: column}
            above = position | {along: b.size_function("maximum", row - 1, 0)}
            previous = memory.read(target.base, ElementWriter(memory, above).index(target.indices))
            step(position, b.scalar("where", [b.compare("equal", row, 0), start, previous], type_))

        columns = others[-1].extent
        loops.in_order(along.extent, lambda k, _: loops.forall(columns, lambda j: element(k, j)))

    if along is stage.loops[-1]:
        _nest(loops, others, along_rows)
    else:
        _nest(loops, others[:-1], across_rows)


def _write_columns(loops: LoopBuilder, stage: ComputeStage) -> None:
    """A reduction across rows: vectors run along the row, and take a few rows per visit.

    Threads get tiles of columns if there are enough, and otherwise slabs of rows to total apart.
    """
    b, memory, fn = loops.b, loops.memory, stage.fn
    *outer, columns = [axis for axis in stage.loops if axis not in stage.folded]
    *planes, rows = [axis for axis in stage.loops if axis in stage.folded]
    dtype, width = stage.expr.dtype, len(outputs(stage))
    per_visit = tuning.CACHED_ROWS_PER_VISIT if stage.is_jammed else tuning.ROWS_PER_VISIT
    per_visit = 128 if estimate(columns.extent) <= tuning.NARROW_ROW else per_visit
    # Small planes, as of a filter's taps, all go by in one visit.
    extents = shapes.product([axis.extent for axis in (*planes, rows)])
    small = planes if isinstance(extents, int) and extents <= per_visit else []

    def accumulate(at: Position, totals: Value, slab: Size, *spans: tuple[Size, Size]) -> None:
        """Total a span of the rows and one of the columns into `totals[slab]`."""
        (top, height), (left, breadth) = spans

        def reset(j: Size) -> None:
            for k in range(width):
                memory.write(totals, (slab, k, j), b.identity(fn, dtype))

        def visit(position: Position, first: Size, length: Size, j: Size) -> None:
            def add_rows(at: Position, sums: list[Value]) -> list[Value]:
                axis = next((axis for axis in (*small, rows) if axis not in at), None)
                if axis is None:
                    terms = evaluate(memory, stage, at | {columns: left + j})
                    return [b.combine(fn, *pair) for pair in zip(sums, terms, strict=True)]
                start, count = (first, length) if axis is rows else (0, axis.extent)
                return LoopBuilder(memory, ()).in_order(
                    count, lambda i, so_far: add_rows(at | {axis: start + i}, so_far), sums
                )

            sums = [memory.read(totals, (slab, k, j)) for k in range(width)]
            for k, total in enumerate(add_rows(position, sums)):
                memory.write(totals, (slab, k, j), total)

        def plane(position: Position) -> None:
            def block(k: Size, _: object) -> None:
                first, length = top + k * per_visit, length_of(k)
                inner.forall(breadth, lambda j: visit(at | position, first, length, j), vector=True)

            inner.in_order(blocks, block)

        inner = LoopBuilder(memory, [totals])
        blocks, length_of = b.blocks(height, per_visit)
        inner.forall(breadth, reset)
        _nest(inner, planes[len(small) :], plane, lambda axis: False)

    def by_tiles(at: Position) -> None:
        def tile(k: Size) -> None:
            first, length = k * tuning.COLUMN_TILE, length_of(k)
            room = columns.extent if tiles == 1 else tuning.COLUMN_TILE
            totals = b.empty(dtype, (1, width, room))
            accumulate(at, totals, 0, (0, rows.extent), (first, length))

            def finish(j: Size) -> None:
                sums = [memory.read(totals, (0, k, j)) for k in range(width)]
                deliver(memory, stage, at | {columns: first + j}, sums)

            loops.forall(length, finish)

        tiles, length_of = b.blocks(columns.extent, tuning.COLUMN_TILE)
        if tiles == 1:
            tile(0)
        else:
            loops.forall(tiles, tile)

    def by_slabs(at: Position) -> None:
        height = b.block_count(rows.extent, tuning.ROW_SLABS)
        # Padding keeps two threads' totals off one cache line.
        totals = b.empty(dtype, (tuning.ROW_SLABS, width, columns.extent + 16))

        def slab(k: Size) -> None:
            length = b.size_function("minimum", height, rows.extent - k * height)
            accumulate(at, totals, k, (k * height, length), (0, columns.extent))

        def finish(j: Size) -> None:
            def add_slab(k: Size, sums: list[Value]) -> list[Value]:
                terms = (memory.read(totals, (k, c, j)) for c in range(width))
                return [b.combine(fn, *pair) for pair in zip(sums, terms, strict=True)]

            sums = loops.in_order(tuning.ROW_SLABS, add_slab, [b.identity(fn, dtype)] * width)
            deliver(memory, stage, at | {columns: j}, sums)

        LoopBuilder(memory, [totals]).forall(tuning.ROW_SLABS, slab)
        loops.forall(columns.extent, finish, vector=True)

    units = math.prod(estimate(axis.extent) for axis in outer)
    units *= math.ceil(estimate(columns.extent) / tuning.COLUMN_TILE)
    tall = estimate(rows.extent) >= 8 * tuning.ROW_SLABS
    large = math.prod(estimate(axis.extent) for axis in stage.loops) >= tuning.ROW_SLABS_FROM
    _nest(loops, outer, by_slabs if units < tuning.ROW_SLABS and tall and large else by_tiles)
