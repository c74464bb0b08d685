"""Attention's forward pass as one kernel: the online softmax between two products.

A step starts the next block's scores and the last block's weighted sum, and takes the exponentials
while the sum runs. A score costs a maximum, a multiply-add, an exponential, an addition and half a
conversion. The sums are rescaled only when a row's peak has grown by much, which is seldom.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from framejit.codegen_gpu.kernels import tensor_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.tensor_ops import WARPGROUP
from framejit.codegen_gpu.library.attention.mods import SINGLE, ModWriter, exp2
from framejit.codegen_gpu.library.attention.problem import FLOAT32, Problem
from framejit.codegen_gpu.library.attention.scores import FAR_PEAK, Rows
from framejit.codegen_gpu.library.attention.sweeps import Block, Sweeps
from framejit.codegen_gpu.library.attention.tilings import Tiling, padded
from framejit.codegen_gpu.tiles.accumulators import (
    BAND,
    Accumulator,
    Fragments,
    across_row,
    finished,
    multiply,
)
from framejit.codegen_gpu.tiles.global_tensors import GlobalTensor, aligned
from framejit.codegen_gpu.tiles.rings import Ring
from framejit.codegen_gpu.tiles.shared_tiles import TileShape
from framejit.codegen_gpu.tiles.tile_kernel import TileKernel, tile_kernel
from framejit.codegen_gpu.tiles.work_queue import WorkQueue
from framejit.compiler.analysis.cost import estimate
from framejit.ir import Value
from framejit.ir.attention import LOWEST_PEAK
from framejit.mathlib.expression import Expr, fma, where
from framejit.shapes import Size

# Powers of 2. A weight may exceed 1 by so much, which float16 still holds.
_PEAK_SLACK = 8.0
_FIRST_TURN_BARRIER = 8


def plan_forward(
    b: KernelBuilder,
    problem: Problem,
    tiling: Tiling,
    operands: Sequence[Value],
    results: Sequence[Value],
) -> None:
    tensors = [aligned(b, x.root, x.array) for x in operands]
    sweeps = Sweeps(b, problem, tiling, 2 * sum(estimate(x.shape[-1]) for x in operands[1:]))
    with tile_kernel(b, "attention", sweeps.count, tiling.consumers) as k:
        template = _Forward(k, sweeps, tensors, results)
        k.specialise(template.produce, template.consume, tiling.producer_registers)


class _Turns:
    """Has three consumers start their products in turn, so that the others' softmax runs meanwhile.

    Two are faster when they are left to themselves.
    """

    def __init__(self, k: TileKernel) -> None:
        self.k, self.is_kept = k, k.consumers > 2

    def _meet(self, consumer: Size, waits: bool) -> None:
        if self.is_kept:
            number = _FIRST_TURN_BARRIER + consumer
            self.k.add(tensor_ops.NamedBarrier, number, threads=2 * WARPGROUP, waits=waits)

    def take(self) -> None:
        self._meet(self.k.warpgroup, waits=True)

    def pass_on(self) -> None:
        self._meet(self.k.b.remainder(self.k.warpgroup + 1, self.k.consumers), waits=False)

    def begin(self) -> None:
        with self.k.b.when(self.k.b.compare("equal", self.k.warpgroup, self.k.consumers - 1)):
            self.pass_on()

    def end(self) -> None:
        with self.k.b.when(self.k.b.compare("equal", self.k.warpgroup, 0)):
            self.take()


class _Forward:
    def __init__(
        self,
        k: TileKernel,
        sweeps: Sweeps,
        tensors: Sequence[GlobalTensor],
        results: Sequence[Value],
    ) -> None:
        self.k, self.b, self.sweeps, self.tensors, self.results = k, k.b, sweeps, tensors, results
        self.problem, self.tiling = sweeps.problem, (tiling := sweeps.tiling)
        self.dtype = dtype = results[0].dtype
        features, _, self.width = (padded(estimate(x.type.shape[-1])) for x in tensors)
        self.queries = Ring(k, tiling.own_stages, [TileShape(tiling.rows, features, dtype)])
        self.keys = Ring(k, tiling.stages, [TileShape(tiling.columns, features, dtype)])
        self.values = Ring(k, tiling.stages, [TileShape(tiling.columns, self.width, dtype)])
        self.queue, self.turns = WorkQueue(k, sweeps.count, sweeps.counter), _Turns(k)
        self.factor = Expr(k.b, self.problem.factor(k.b))

    def produce(self) -> None:
        def fetch(turn: Size, item: Size, first: Size) -> Size:
            sweep = self.sweeps.at(item, is_whole_warp=False)
            with self.queries.filling(turn) as slot:
                slot.load(slot.tiles[0], self.tensors[0], [*sweep.position, sweep.top, 0])
            with self.b.counting(sweep.steps) as step:
                corner = [*sweep.position, sweep.block(step).left, 0]
                for ring, tensor in zip((self.keys, self.values), self.tensors[1:], strict=True):
                    with ring.filling(first + step) as slot:
                        slot.load(slot.tiles[0], tensor, corner)
            return sweep.steps

        with self.keys.producers():
            self.queue.for_each(fetch, 2 * self.tiling.stages, is_producer=True)

    def consume(self) -> None:
        self.turns.begin()
        self.queue.for_each(self.attend, 2 * self.tiling.stages, is_producer=False)
        self.turns.end()

    def attend(self, turn: Size, item: Size, first: Size) -> Size:
        k, b, sweep = self.k, self.b, self.sweeps.at(item, is_whole_warp=True)
        rows, block = Rows.of(k, self.problem, sweep), sweep.block(0)
        queries = self.queries.wait(turn)[0].rows(k.warpgroup * BAND, BAND)
        zeros = Accumulator.zeros(k, BAND, self.width, FLOAT32)
        (products,) = finished(multiply(k, queries, self.keys.wait(first)[0].T))
        self.keys.release(first)
        nothing = [b.const(LOWEST_PEAK)] * 2 + [b.const(np.float32(0))] * 2
        weights, state, _ = self.softmax(rows, products, block, nothing)
        packed = weights.as_operand(self.dtype)

        def parts(carried: Sequence[Value]) -> tuple[Sequence[Value], Fragments, Accumulator]:
            end = len(state) + len(packed.values)
            earlier = packed._replace(values=carried[len(state) : end])
            return carried[: len(state)], earlier, zeros.holding(carried[end:])

        def advance(step: Size, carried: Sequence[Value]) -> list[Value]:
            (state, earlier, mixed), block = parts(carried), sweep.block(step + 1)
            (keys,) = self.keys.wait(first + step + 1)
            self.turns.take()
            products = multiply(k, queries, keys.T)
            mixed = multiply(k, earlier, self.values.wait(first + step)[0], mixed)
            self.turns.pass_on()
            (products,) = finished(products, pending=1)
            self.keys.release(first + step + 1)
            weights, state, decays = self.softmax(rows, products, block, state)
            # The weights go through the wait, or LLVM would start on them only after it.
            mixed, weights = finished(mixed, weights)
            self.values.release(first + step)
            return [*state, *weights.as_operand(self.dtype).values, *self.decayed(mixed, decays)]

        inits = [*state, *packed.values, *zeros.values]
        state, earlier, mixed = parts(b.rolled(sweep.steps - 1, inits, advance))
        self.queries.release(turn)
        last = first + sweep.steps - 1
        (mixed,) = finished(multiply(k, earlier, self.values.wait(last)[0], mixed))
        self.values.release(last)
        self.finish(rows, mixed, state)
        return sweep.steps

    def softmax(
        self, rows: Rows, products: Accumulator, block: Block, state: Sequence[Value]
    ) -> tuple[Accumulator, Sequence[Value], list[Expr]]:
        """The state is two rows' peaks, and this thread's part of their totals.

        Gives the weights, the next state, and the factor by which each row's earlier sums shrink.
        """
        k, b, factor = self.k, self.b, self.factor
        scores = rows.visible_scores(products, block, ModWriter(b, self.problem))
        old, totals = ([Expr(b, x) for x in half] for half in (state[:2], state[2:]))

        def larger(x: Value, y: Value) -> Value:
            return b.emit(tensor_ops.FastMaximum, [x, y], SINGLE)

        highest = [Expr(b, across_row(k, x, larger)) for x in scores.own_totals(larger)]
        pairs = zip(highest, old, strict=True)
        peaks = [where((x - peak) * factor > _PEAK_SLACK, x, peak) for x, peak in pairs]
        decays = [exp2((x - peak) * factor) for x, peak in zip(old, peaks, strict=True)]
        shifts = [-peak * factor for peak in peaks]

        def lowered() -> list[Value]:
            less = scores.map(lambda x, row, _: (Expr(b, x) - peaks[row]).value)
            return [*[b.const(np.float32(0))] * 2, *less.values]

        is_far = (abs(shifts[0]) > FAR_PEAK) | (abs(shifts[1]) > FAR_PEAK)
        as_they_are = [*(shift.value for shift in shifts), *scores.values]
        found = b.branch(is_far.value, lowered, lambda: as_they_are, rare=True)
        weights = scores.holding(found[2:]).map(
            lambda x, row, _: exp2(fma(Expr(b, x), factor, Expr(b, found[row]))).value
        )
        sums = weights.own_totals(functools.partial(b.combine, "add"))
        totals = [fma(totals[row], decays[row], Expr(b, sums[row])) for row in (0, 1)]
        return weights, [x.value for x in (*peaks, *totals)], decays

    def decayed(self, mixed: Accumulator, decays: Sequence[Expr]) -> list[Value]:
        def shrunk() -> Sequence[Value]:
            return mixed.map(lambda x, row, _: (Expr(self.b, x) * decays[row]).value).values

        has_grown = (decays[0] != 1) | (decays[1] != 1)
        return self.b.branch(has_grown.value, shrunk, lambda: mixed.values, rare=True)

    def finish(self, rows: Rows, mixed: Accumulator, state: Sequence[Value]) -> None:
        k, b, (out, *statistics) = self.k, self.b, self.results
        totals = [Expr(b, across_row(k, x, functools.partial(b.combine, "add"))) for x in state[2:]]
        shares = [1 / total for total in totals]

        def share_of(x: Value, row: int, _: Size) -> Value:
            return where(totals[row] == 0, 0, Expr(b, x) * shares[row]).value

        rows.store(mixed.map(share_of), out)
        for row, peak, total in zip(mixed.own_rows, state[:2], totals, strict=True):
            is_inside = b.compare("less", rows.top + row, self.problem.rows)
            is_first = b.compare("equal", b.remainder(k.lane, 4), 0)
            with b.when(b.combine("bitwise_and", is_inside, is_first)):
                for array, value in zip(statistics, (peak, total.value), strict=True):
                    b.write_element(array, [*rows.position, rows.top + row], value)
