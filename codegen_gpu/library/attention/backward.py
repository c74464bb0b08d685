"""Attention's backward pass, which computes each block of weights again.

One kernel could share the blocks between all three adjoints, but would have to add into one of them
from many groups, in no fixed order. So the queries' adjoint has a sweep along the keys, and the
others have one along the queries. That is seven products in place of five, and the same bits.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from framejit import shapes
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.tensor_ops import WARP
from framejit.codegen_gpu.library.attention.mods import ModWriter, exp2
from framejit.codegen_gpu.library.attention.problem import FLOAT32, Problem
from framejit.codegen_gpu.library.attention.scores import FAR_PEAK, Rows
from framejit.codegen_gpu.library.attention.sweeps import Block, Sweeps
from framejit.codegen_gpu.library.attention.tilings import STATISTICS_BYTES, Tiling, padded
from framejit.codegen_gpu.tiles.accumulators import BAND, Accumulator, finished, multiply
from framejit.codegen_gpu.tiles.global_tensors import GlobalTensor, aligned
from framejit.codegen_gpu.tiles.rings import Ring
from framejit.codegen_gpu.tiles.shared_tiles import SharedTile, TileShape, exclusive_or, split
from framejit.codegen_gpu.tiles.tile_kernel import TileKernel, tile_kernel
from framejit.codegen_gpu.tiles.work_queue import WorkQueue
from framejit.compiler.analysis.cost import estimate
from framejit.ir import Value
from framejit.mathlib.expression import Expr, call, fma, where
from framejit.shapes import Size

BY_QUERIES, BY_KEYS, BY_VALUES = range(3)
# The table has three statistics of each query, whose weights are `2 ** ((score - peak) * factor +
# shift)`. The peak is zero unless it is too far from that to be a part of the shift.
_PEAK, _SHIFT, _DOT = _KINDS = range(3)
# It is fetched as integers, since a tile of float32s is rounded. A line has each kind in turn.
_WORD = np.dtype(np.uint32)
_LINE_QUERIES, _LINE_WORDS = 8, 8 * STATISTICS_BYTES // _WORD.itemsize
_SWIZZLED_LINES = 8


class Pass(NamedTuple):
    """One kernel. The keys' and the values' adjoints share one, if there are registers for both."""

    adjoints: tuple[int, ...]
    tiling: Tiling


def plan_backward(
    b: KernelBuilder,
    problem: Problem,
    passes: Sequence[Pass],
    operands: Sequence[Value],
    statistics: Sequence[Value],
    results: Sequence[Value],
) -> None:
    q, k, v, adjoint = (aligned(b, x.root, x.array) for x in operands)
    table = _tabulated(b, problem, statistics)
    line_bytes = 2 * sum(estimate(x.shape[-1]) for x in operands[1:3])
    for adjoints, tiling in passes:
        is_transposed = BY_QUERIES not in adjoints
        sweeps = Sweeps(b, problem.T if is_transposed else problem, tiling, line_bytes)
        own, swept = ((k, v), (q, adjoint)) if is_transposed else ((q, adjoint), (k, v))
        with tile_kernel(b, "attention_backward", sweeps.count, tiling.consumers) as kernel:
            template = _Backward(
                kernel, sweeps, own, swept, table, {n: results[n] for n in adjoints}
            )
            kernel.specialise(template.produce, template.consume, tiling.producer_registers)


def _place(b: KernelBuilder, query: Size, kind: int) -> tuple[Size, Size]:
    """A line and a word."""
    line, within = split(b, query, _LINE_QUERIES)
    return line, kind * _LINE_QUERIES + within


def _stored_place(b: KernelBuilder, query: Size, kind: int) -> list[Size]:
    """The table is stored swizzled, so that a tile's swizzle puts it in order."""
    line, word = _place(b, query, kind)
    vector, within = split(b, word, 4)
    return [line, 4 * exclusive_or(b, vector, b.remainder(line, _SWIZZLED_LINES)) + within]


def _tabulated(b: KernelBuilder, problem: Problem, statistics: Sequence[Value]) -> GlobalTensor:
    lines = b.divide_up(problem.rows, _LINE_QUERIES)
    table = b.empty(_WORD, [*problem.leading, lines, _LINE_WORDS])
    shape = [*problem.leading, lines * _LINE_QUERIES]
    with b.teams("statistics", shapes.product(shape)) as (number, _):
        *position, query = b.unflatten(number, shape)
        real = [*position, b.size_function("minimum", query, problem.rows - 1)]
        peak, total, dot = (Expr(b, b.read_element(x, real)) for x in statistics)
        power = peak * Expr(b, problem.factor(b))
        is_far, is_blind = abs(power) > FAR_PEAK, total == 0
        shift = where(is_blind, 0, -call("log2", total) - where(is_far, 0, power))
        for kind, x in enumerate((where(is_far & ~is_blind, peak, 0), shift, dot, dot.like(0))):
            b.write_element(table, [*position, *_stored_place(b, query, kind)], x.bits.value)
    return GlobalTensor(table, table.array)


class _OfRows:
    """The statistics of a work item's queries."""

    def __init__(self, rows: Rows, table: GlobalTensor, tiling: Tiling) -> None:
        b, self._like = rows.k.b, Accumulator.zeros(rows.k, BAND, tiling.columns, FLOAT32)

        def read(row: Size, kind: int) -> Expr:
            query = b.size_function("minimum", rows.top + row, rows.problem.rows - 1)
            offset = table.type.offset_of([*rows.position, *_stored_place(b, query, kind)])
            return Expr(b, b.read(table.root, offset, FLOAT32)[0])

        self._kinds = [[read(row, kind) for row in self._like.own_rows] for kind in _KINDS]
        self.has_peaks = (self._kinds[_PEAK][0] != 0) | (self._kinds[_PEAK][1] != 0)

    def each(self, kind: int) -> list[Expr]:
        """For each of this thread's scores."""
        return [self._kinds[kind][row] for row, _ in self._like.places]


class _OfColumns:
    """The statistics of a step's queries."""

    def __init__(self, k: TileKernel, tile: SharedTile, block: Block, scores: Accumulator) -> None:
        self._k, self._scores, b, held = k, scores, k.b, tile.lines * _LINE_QUERIES
        skipped = b.remainder(b.divide(block.left, scores.columns), held // scores.columns)
        self._start = tile.start + skipped * scores.columns * STATISTICS_BYTES
        peaks = [self._read(k.lane + first, _PEAK, 1) for first in range(0, scores.columns, WARP)]
        is_far = b.tree("bitwise_or", [(peak != 0).value for (peak,) in peaks])
        self.has_peaks = Expr(b, b.ballot(is_far)) != 0

    def _read(self, query: Size, kind: int, width: int) -> list[Expr]:
        b, (line, word) = self._k.b, _place(self._k.b, query, kind)
        offset = b.divide(self._start, _WORD.itemsize) + line * _LINE_WORDS + word
        return [Expr(b, x) for x in b.read(self._k.arena, offset, FLOAT32, width)]

    def each(self, kind: int) -> list[Expr]:
        pairs = (self._read(column, kind, 2) for _, column in self._scores.places[::4])
        return [x for pair in pairs for x in pair * 2]


class _Backward:
    """The first of each pair of tensors makes the scores, and the second the weights' adjoints."""

    def __init__(
        self,
        k: TileKernel,
        sweeps: Sweeps,
        own: Sequence[GlobalTensor],
        swept: Sequence[GlobalTensor],
        table: GlobalTensor,
        results: dict[int, Value],
    ) -> None:
        self.k, self.b, self.sweeps, self.table, self.results = k, k.b, sweeps, table, results
        self.problem, self.tiling = sweeps.problem, (tiling := sweeps.tiling)
        self.own_tensors, self.swept_tensors, self.dtype = own, swept, own[0].type.dtype
        widths = [padded(estimate(x.type.shape[-1])) for x in own]
        self.own = Ring(
            k, tiling.own_stages, [TileShape(tiling.rows, n, self.dtype) for n in widths]
        )
        tiles = [TileShape(tiling.columns, n, self.dtype) for n in widths]
        if is_transposed := self.problem.is_transposed:
            tiles.append(
                TileShape(max(tiling.columns // _LINE_QUERIES, _SWIZZLED_LINES), _LINE_WORDS, _WORD)
            )
        self.swept = Ring(k, tiling.stages, tiles, is_read=is_transposed)
        self.queue = WorkQueue(k, sweeps.count, sweeps.counter)
        self.zeros = [Accumulator.zeros(k, BAND, widths[n == BY_VALUES], FLOAT32) for n in results]
        self.factor = Expr(k.b, self.problem.factor(k.b))

    def produce(self) -> None:
        def fetch(turn: Size, item: Size, first: Size) -> Size:
            sweep = self.sweeps.at(item, is_whole_warp=False)
            with self.own.filling(turn) as slot:
                for tile, tensor in zip(slot.tiles, self.own_tensors, strict=True):
                    slot.load(tile, tensor, [*sweep.position, sweep.top, 0])
            with self.b.counting(sweep.steps) as step:
                left = sweep.block(step).left
                with self.swept.filling(first + step) as slot:
                    for tile, tensor in zip(slot.tiles, self.swept_tensors, strict=False):
                        slot.load(tile, tensor, [*sweep.position, left, 0])
                    for tile in slot.tiles[2:]:
                        line = self.b.divide(left, tile.lines * _LINE_QUERIES) * tile.lines
                        slot.load(tile, self.table, [*sweep.position, line, 0])
            return sweep.steps

        with self.swept.producers():
            self.queue.for_each(fetch, 2 * self.tiling.stages, is_producer=True)

    def consume(self) -> None:
        self.queue.for_each(self.sum_adjoints, 2 * self.tiling.stages, is_producer=False)

    def sums_of(self, carried: Sequence[Value]) -> list[Accumulator]:
        values = iter(carried)
        return [zeros.holding([next(values) for _ in zeros.values]) for zeros in self.zeros]

    def sum_adjoints(self, turn: Size, item: Size, first: Size) -> Size:
        k, b, sweep = self.k, self.b, self.sweeps.at(item, is_whole_warp=True)
        rows = Rows.of(k, self.problem, sweep)
        of_rows = None if self.problem.is_transposed else _OfRows(rows, self.table, self.tiling)
        own = [tile.rows(k.warpgroup * BAND, BAND) for tile in self.own.wait(turn)]
        needs_scores = set(self.results) != {BY_VALUES}

        def add(step: Size, carried: Sequence[Value]) -> list[Value]:
            block, tiles = sweep.block(step), self.swept.wait(first + step)
            products = multiply(k, own[0], tiles[0].T)
            by_weights = multiply(k, own[1], tiles[1].T) if needs_scores else None
            (products,) = finished(products, pending=int(needs_scores))
            writer = ModWriter(b, self.problem)
            scores = rows.visible_scores(products, block, writer)
            statistics = of_rows or _OfColumns(k, tiles[2], block, scores)
            weights = by_scores = self.weights(scores, statistics)
            if by_weights:
                by_weights, weights = finished(by_weights, weights)
                terms = zip(weights.values, by_weights.values, statistics.each(_DOT), strict=True)
                found = [(Expr(b, x) * (Expr(b, y) - dot)).value for x, y, dot in terms]
                by_scores = self.pulled_back(rows, block, writer, products, found)
            factors = [
                (weights, tiles[1]) if n == BY_VALUES else (by_scores, tiles[0])
                for n in self.results
            ]
            packed = [(left.as_operand(self.dtype), right) for left, right in factors]
            started = [
                multiply(k, *x, onto) for x, onto in zip(packed, self.sums_of(carried), strict=True)
            ]
            sums = finished(*started)
            self.swept.release(first + step)
            return [value for each in sums for value in each.values]

        carried = b.rolled(sweep.steps, [x for zeros in self.zeros for x in zeros.values], add)
        self.own.release(turn)
        for (n, array), sums in zip(self.results.items(), self.sums_of(carried), strict=True):
            rows.store(sums if n == BY_VALUES else sums.map(lambda x, *_: rows.scaled(x)), array)
        return sweep.steps

    def weights(self, scores: Accumulator, statistics: _OfRows | _OfColumns) -> Accumulator:
        b = self.b

        def lowered() -> list[Value]:
            pairs = zip(scores.values, statistics.each(_PEAK), strict=True)
            return [(Expr(b, x) - peak).value for x, peak in pairs]

        near = b.branch(statistics.has_peaks.value, lowered, lambda: scores.values, rare=True)
        pairs = zip(near, statistics.each(_SHIFT), strict=True)
        return scores.holding([exp2(fma(Expr(b, x), self.factor, y)).value for x, y in pairs])

    def pulled_back(
        self,
        rows: Rows,
        block: Block,
        writer: ModWriter,
        products: Accumulator,
        adjoints: list[Value],
    ) -> Accumulator:
        """The adjoints of the scores from before `score_mod`."""
        if (term := self.problem.mods.pulled_back) is None:
            return products.holding(adjoints)
        given = products, products.holding(adjoints)
        return products.holding(rows.evaluate(term, block, writer, products, *given))
