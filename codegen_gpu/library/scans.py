"""Running totals."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from framejit import ir, shapes
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.ir import DType, ScalarType, Value
from framejit.shapes import Size

Term = Callable[[Size, Size], Value]
Deliver = Callable[[Size, Size, Value], None]
_Span = tuple[Size, Size, Size]  # a row, and the start and the end in it


def plan_scan(b: KernelBuilder, node: ir.Scan) -> None:
    source, result, fn, axis = node.source, node.result, node.fn, node.axis
    b.allocate(result)
    length, others = source.shape[axis], [*source.shape[:axis], *source.shape[axis + 1 :]]

    def position(row: Size, k: Size) -> list[Size]:
        indices = b.unflatten(row, others)
        return [*indices[:axis], k, *indices[axis:]]

    def term(row: Size, k: Size) -> Value:
        return b.read_element(source, position(row, k))

    def deliver(row: Size, k: Size, total: Value) -> None:
        b.write_element(result, position(row, k), total)

    rows, target = shapes.product(others), b.target
    is_strided = abs(estimate(source.array.strides[axis])) > 1
    # Going in order gives NumPy's own roundings, which is worth a little time.
    rounds = source.dtype.kind not in "biu" and estimate(rows * length) <= 4 * target.resident
    longest = tuning.GPU_SCAN_TILE if rounds else target.wave
    is_short = isinstance(length, int) and length <= longest
    if is_short or (is_strided and estimate(rows) * 64 >= target.resident):
        with b.teams("scan", rows) as (row, _), b.when(b.compare("greater", length, 0)):

            def step(k: Size, totals: Sequence[Value]) -> list[Value]:
                total = b.combine(fn, totals[0], term(row, k + 1))
                deliver(row, k + 1, total)
                return [total]

            first = term(row, 0)
            deliver(row, 0, first)
            b.for_loop(length - 1, [first], lambda k, totals: step(b.size(k), totals))
    else:
        _Scan(b, fn, source.dtype).of_rows(rows, length, term, deliver)


class _Scan(NamedTuple):
    b: KernelBuilder
    fn: str
    dtype: DType

    def of_rows(
        self, rows: Size, length: Size, term: Term, deliver: Deliver, is_outermost: bool = True
    ) -> None:
        """Long rows go in tiles: total each, scan the totals, then scan each tile from there."""
        b, dtype, target = self.b, self.dtype, self.b.target
        may_grow = is_outermost and not isinstance(length, int)
        is_long = may_grow or estimate(length) > tuning.GPU_SCAN_TILE
        if not is_long or 4 * estimate(rows) * target.wave >= target.resident:
            with b.teams("scan", rows, target.wave) as (row, team):
                self.by_wave(team.rank, (row, 0, length), None, term, deliver)
            return

        tiles = b.divide_up(length, tuning.GPU_SCAN_TILE)
        totals, starts = (b.empty(dtype, [rows * tiles]) for _ in range(2))

        def each_tile(is_final: bool) -> None:
            with b.teams("scan", rows * tiles, target.wave) as (number, team):
                row, tile = b.unflatten(number, [rows, tiles])
                first = tile * tuning.GPU_SCAN_TILE
                end = b.size_function("minimum", first + tuning.GPU_SCAN_TILE, length)

                def finish(row: Size, k: Size, total: Value) -> None:
                    if is_final:
                        deliver(row, k, total)
                        return
                    with b.when(b.compare("equal", k, end - 1)):
                        b.write(totals, number, total)

                carry = None
                if is_final:
                    carry = b.read(starts, b.size_function("maximum", number - 1, 0), dtype)[0]
                self.by_wave(team.rank, (row, first, end), carry, term, finish)

        def tile_total(row: Size, k: Size) -> Value:
            return b.read(totals, row * tiles + k, dtype)[0]

        def set_start(row: Size, k: Size, total: Value) -> None:
            b.write(starts, row * tiles + k, total)

        each_tile(is_final=False)
        self.of_rows(rows, tiles, tile_total, set_start, is_outermost=False)
        each_tile(is_final=True)

    def by_wave(
        self, lane: Size, span: _Span, carry: Value | None, term: Term, deliver: Deliver
    ) -> None:
        """One wave scans a span. `carry` is the total before it, unless it starts the row.

        No identity is ever combined in: a complex 1 is not neutral for infinities, nor 0 for -0.0.
        """
        (b, fn, dtype), (row, first, end) = self, span
        wave, type_ = b.target.wave, ScalarType(dtype)

        def after(earlier: Value, total: Value, applies: Value) -> Value:
            return b.scalar("where", [applies, b.combine(fn, earlier, total), total], type_)

        def step(k: Size, carried: Sequence[Value]) -> list[Value]:
            position = first + k * wave + lane
            total = term(row, b.size_function("minimum", position, end - 1))
            for gap in (1 << bit for bit in range(wave.bit_length() - 1)):
                earlier = b.shuffle(total, b.size_function("maximum", lane - gap, 0))
                total = after(earlier, total, b.compare("greater_equal", lane, gap))
            follows = b.compare("greater", k + (0 if carry is None else first), 0)
            total = after(carried[0], total, follows)
            with b.when(b.compare("less", position, end)):
                deliver(row, position, total)
            return [b.shuffle(total, wave - 1)]

        b.rolled(b.divide_up(end - first, wave), [carry or b.const(0, type_)], step)
