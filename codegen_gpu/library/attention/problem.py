"""What all of attention's kernels are given."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from framejit import shapes
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.tiles.work_queue import bounded
from framejit.compiler.analysis.cost import estimate
from framejit.ir import ScalarType, Value
from framejit.ir.attention import Mods
from framejit.shapes import Size

LONGEST = 1 << 28  # so that sums of a few indices are int32s
FLOAT32 = np.dtype(np.float32)


class Problem(NamedTuple):
    """A row sees a column only if `column - row` is from `low` to `high`."""

    leading: tuple[Size, ...]
    rows: Size
    columns: Size
    low: Size | None  # None is no limit
    high: Size | None
    scale: Value  # a float32
    mods: Mods
    captured: Sequence[Value]
    likely: tuple[int, int, int]  # the heads, rows and columns of the call being compiled
    is_transposed: bool = False  # whether the rows are the keys

    @staticmethod
    def of(
        b: KernelBuilder,
        q: Value,
        k: Value,
        scalars: Sequence[Value],
        mods: Mods,
        captured: Sequence[Value],
    ) -> Problem:
        (*leading, queries), keys = map(b.size, q.shape[:-1]), b.size(k.shape[-2])
        low, high = map(b.size, scalars[:2])
        limits = [
            None if b.proves(slack) else bounded(b, limit, -LONGEST, LONGEST)
            for limit, slack in ((low, 1 - queries - low), (high, high - keys + 1))
        ]
        likely = estimate(shapes.product(leading)), estimate(queries), estimate(keys)
        *leading, queries, keys = (bounded(b, n, 1, LONGEST) for n in (*leading, queries, keys))
        scale = b.scalar("convert", [scalars[2]], ScalarType(FLOAT32))
        first, last = limits
        return Problem(tuple(leading), queries, keys, first, last, scale, mods, captured, likely)

    @property
    def T(self) -> Problem:
        low, high = (None if limit is None else -limit for limit in (self.high, self.low))
        turned = self._replace(rows=self.columns, columns=self.rows, low=low, high=high)
        heads, rows, columns = self.likely
        return turned._replace(likely=(heads, columns, rows), is_transposed=not self.is_transposed)

    def factor(self, b: KernelBuilder) -> Value:
        """What makes a difference of two scores a power of 2."""
        per_unit = b.const(np.float32(1 / math.log(2)))
        return b.combine("multiply", self.scale, per_unit) if self.mods.score is None else per_unit
