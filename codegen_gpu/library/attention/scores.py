"""A consumer's block of scores in its registers: changing them, hiding some, and storing sums."""

from __future__ import annotations

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from framejit.codegen_gpu.library.attention.mods import SINGLE, ModWriter, code_length
from framejit.codegen_gpu.library.attention.problem import FLOAT32, Problem
from framejit.codegen_gpu.library.attention.sweeps import Block, Sweep
from framejit.codegen_gpu.tiles.accumulators import BAND, Accumulator
from framejit.codegen_gpu.tiles.tile_kernel import TileKernel
from framejit.codegen_gpu.tiles.work_queue import bounded
from framejit.compiler import tuning
from framejit.ir import ScalarType, Value
from framejit.shapes import Size

# Beyond this power of 2, a peak's rounding would show in the weights, and in the end overflow them.
# So such a peak is subtracted from the scores first, which takes another instruction for each.
FAR_PEAK = 1024.0
_INT32 = np.dtype(np.int32)


class Rows(NamedTuple):
    """Those of a work item that one consumer has."""

    k: TileKernel
    problem: Problem
    position: list[Size]
    top: Size

    @staticmethod
    def of(k: TileKernel, problem: Problem, sweep: Sweep) -> Rows:
        own = bounded(k.b, k.warpgroup, 0, k.consumers - 1)
        return Rows(k, problem, sweep.position, sweep.top + own * BAND)

    def evaluate(
        self, term: int, block: Block, writer: ModWriter, like: Accumulator, *inputs: Accumulator
    ) -> list[Value]:
        """A term for each of this thread's scores. The inputs are the products and the adjoints."""
        b, rows, places = self.k.b, like.own_rows, like.places

        def at(writer: ModWriter, number: int, further: Size, given: list[Value]) -> Value:
            row, column = places[number]
            place = [*self.position, self.top + rows[row], block.left + column + further]
            return writer.value(term, place, *map(self.scaled, given[:1]), *given[1:])

        if code_length(self.problem, term) <= tuning.GPU_UNROLLED_MOD:
            return [at(writer, n, 0, [x.values[n] for x in inputs]) for n in range(len(places))]
        # Written out for each register, a long function would take the driver minutes to compile.
        dtype = self.problem.mods.formula.terms[term].dtype
        *buffers, results = (b.local(4 * len(places), shared=False) for _ in (*inputs, term))
        for buffer, given in zip(buffers, inputs, strict=True):
            for n, value in enumerate(given.values):
                b.write(buffer, n, value)
        with b.counting(like.columns // 8) as turn:
            own = ModWriter(b, self.problem)
            for n in range(4):
                held = [b.read(buffer, 4 * turn + n, FLOAT32)[0] for buffer in buffers]
                b.write(results, 4 * turn + n, at(own, n, 8 * turn, held))
        return [b.read(results, n, dtype)[0] for n in range(len(places))]

    def scaled(self, product: Value) -> Value:
        return self.k.b.combine("multiply", product, self.problem.scale)

    def visible_scores(self, products: Accumulator, block: Block, writer: ModWriter) -> Accumulator:
        """After `score_mod`, and minus infinity where they are hidden."""
        scores, changed = products, self.problem.mods.score
        if changed is not None:
            scores = scores.holding(self.evaluate(changed, block, writer, scores, products))
        scores = self._within_band(scores, block)
        if (mask := self.problem.mods.mask) is None or block.is_mixed is None:
            return scores

        def masked() -> list[Value]:
            own = ModWriter(self.k.b, self.problem)
            return self._hidden(scores, self.evaluate(mask, block, own, scores))

        return scores.holding(self.k.b.branch(block.is_mixed, masked, lambda: scores.values))

    def _hidden(self, scores: Accumulator, visible: Sequence[Value]) -> list[Value]:
        b, pairs = self.k.b, zip(visible, scores.values, strict=True)
        return [b.scalar("where", [*pair, b.const(np.float32(-np.inf))], SINGLE) for pair in pairs]

    def _within_band(self, scores: Accumulator, block: Block) -> Accumulator:
        """Only a block that an edge of the band crosses pays, with two instructions for each."""
        b, problem, right = self.k.b, self.problem, block.left + scores.columns - 1
        start = scores.places[0][1]  # this thread's first column

        def cut(scores: Accumulator, crosses: Value, fn: str, limits: list[Size]) -> Accumulator:
            def hidden() -> list[Value]:
                ends = [b.converted(b.size_value(x - block.left - start), _INT32) for x in limits]
                own = ((b.const(j - start, ScalarType(_INT32)), ends[i]) for i, j in scores.places)
                return self._hidden(
                    scores, [b.scalar(fn, x, ScalarType(np.dtype(bool))) for x in own]
                )

            return scores.holding(b.branch(crosses, hidden, lambda: scores.values, rare=True))

        rows = [self.top + row for row in scores.own_rows]
        if problem.low is not None:
            crosses = b.compare("less", block.left, self.top + BAND - 1 + problem.low)
            scores = cut(scores, crosses, "greater_equal", [row + problem.low for row in rows])

        def last_seen(row: Size) -> Size:
            last = problem.columns - 1
            return (
                last
                if problem.high is None
                else b.size_function("minimum", row + problem.high, last)
            )

        crosses = b.compare("greater", right, last_seen(self.top))
        return cut(scores, crosses, "less_equal", list(map(last_seen, rows)))

    def store(self, sums: Accumulator, array: Value) -> None:
        """Straight from registers: that is little beside a sweep, and needs no shared memory."""
        b, rows, width = self.k.b, sums.own_rows, array.shape[-1]
        assert isinstance(width, int)
        if width % 2:
            each, words = 1, [b.converted(x, array.dtype) for x in sums.values]
        else:
            each, words = 2, list(sums.as_operand(array.dtype).values)
        for number, row in enumerate(rows):
            line = array.array.offset_of([*self.position, self.top + row, 0])
            with b.when(b.compare("less", self.top + row, self.problem.rows)):
                for word, (i, column) in zip(words, sums.places[::each], strict=True):
                    is_inside = b.compare("less", column, width)
                    if i == number and b.truth(is_inside) is not False:
                        with b.when(is_inside):
                            b.write(array.root, b.divide(line + column, each), word)
