"""What all of attention's kernels are given, and the scalar code of the user's functions."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.tiles.work_queue import bounded
from framejit.compiler.analysis.cost import estimate
from framejit.ir import PY_INT, ScalarType, Value, formulas
from framejit.ir.attention import Mods
from framejit.ir.formulas import Term
from framejit.ir.ranges import range_of
from framejit.shapes import Size

LONGEST = 1 << 28  # so that sums of a few indices are int32s
FLOAT32 = np.dtype(np.float32)
_INT32 = np.dtype(np.int32)
# For integers of any width, these give one result if it fits.
_NARROWED = {"add", "subtract", "multiply", "negative", "absolute", "minimum", "maximum", "where"}
_NARROWED |= {"floor_divide", "remainder", "bitwise_and", "bitwise_or", "bitwise_xor", "convert"}
_NARROWED |= set(ir.functions.COMPARISONS)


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


def _fits(value: Value) -> bool:
    low, high = range_of(value)
    return value.dtype != PY_INT.dtype or (low > -(2**31) and high < 2**31)


class ModWriter:
    """For any number of elements, within one region."""

    def __init__(self, b: KernelBuilder, problem: Problem) -> None:
        self.b, self.problem = b, problem
        self._loaded: dict[tuple[Value, Size], Value] = {}

    def value(
        self,
        result: int,
        place: Sequence[Size],
        score: Value | None = None,
        adjoint: Value | None = None,
    ) -> Value:
        """A term, at a position along the leading axes, a row and a column."""
        b, problem = self.b, self.problem
        indices = [*place[:-2], *place[-2:][:: -1 if problem.is_transposed else 1]]
        parameters = [score, adjoint, *indices]

        def rule(term: Term, arguments: list[Value]) -> Value:
            if term.fn == formulas.PARAMETER:
                given = parameters[term.source]
                assert given is not None
                return b.size_value(given)
            if term.fn == formulas.OPERAND:
                return problem.captured[term.source]
            if term.fn == formulas.ELEMENT:
                return self._element(problem.captured[term.source], arguments)
            return self._applied(term.fn, arguments, ScalarType(term.dtype))

        return problem.mods.formula.evaluate([result], rule)[result]

    def _element(self, array: Value, indices: list[Value]) -> Value:
        """Hidden elements are computed too, and some are beyond the lengths."""
        b, inside = self.b, []
        for index, length in zip(indices, array.shape, strict=True):
            for fn, limit, slack in (
                ("maximum", 0, b.size(index)),
                ("minimum", length - 1, length - 1 - b.size(index)),
            ):
                if not b.proves(slack):
                    index = self._applied(fn, [index, b.size_value(limit)], PY_INT)
            inside.append(b.size(index))
        if (key := (array, array.array.offset_of(inside))) not in self._loaded:
            self._loaded[key] = b.read_element(array, inside)
        return self._loaded[key]

    def _applied(self, fn: str, arguments: list[Value], type_: ScalarType) -> Value:
        """Indices are polynomials, which neighbours share, or else int32s if they fit."""
        b = self.b
        is_wide = [x.dtype == PY_INT.dtype for x in arguments]
        if fn in ("add", "multiply") and all(is_wide):
            x, y = map(b.size, arguments)
            is_affine = fn == "add" or isinstance(x, int) or isinstance(y, int)
            if is_affine and shapes.fits_int64(size := x + y if fn == "add" else x * y):
                return b.size_value(size)
        result = b.scalar(fn, arguments, type_)
        if isinstance(result, ir.Const) or result in arguments or fn not in _NARROWED:
            return result
        if not (any(is_wide) and all(map(_fits, [result, *arguments]))):
            return result
        pairs = zip(arguments, is_wide, strict=True)
        narrow = [b.converted(x, _INT32) if wide else x for x, wide in pairs]
        if type_.dtype != PY_INT.dtype:
            return b.scalar(fn, narrow, type_)
        widened = b.scalar("convert", [b.scalar(fn, narrow, ScalarType(_INT32))], PY_INT)
        if not isinstance(widened, ir.Const):
            widened.low, widened.high = range_of(result)
        return widened
