"""The scalar code of the user's `score_mod` and `mask_mod`, which runs once for every score.

The weights are rounded to 16 bits afterwards. So a float32 division or `tanh`, as in a soft cap,
may be a few ulp out, and has no branch that would keep neighbouring scores from overlapping.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence

import numpy as np

from framejit import ir, mathlib, shapes
from framejit.codegen_gpu.kernels import tensor_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.library.attention.problem import FLOAT32, Problem
from framejit.compiler.analysis.cost import library_graph
from framejit.ir import PY_INT, Graph, ScalarType, Value, formulas
from framejit.ir.attention import ADJOINT, FIRST_INDEX, SCORE
from framejit.ir.formulas import Term
from framejit.ir.functions import is_primitive
from framejit.ir.ranges import range_of
from framejit.mathlib.expression import Expr, copysign, fma, where
from framejit.shapes import Size

SINGLE = ScalarType(FLOAT32)
# `tanh(x) / x - 1` in powers of x², from the fourth down, within 8e-8 up to that limit.
_TANH_SERIES, _TANH_SERIES_LIMIT = (0.01564044133, -0.05223108083, 0.1331351995, -0.3333262205), 0.6
_INT32 = np.dtype(np.int32)
# For integers of any width, these give one result if it fits.
_NARROWED = {"add", "subtract", "multiply", "negative", "absolute", "minimum", "maximum", "where"}
_NARROWED |= {"floor_divide", "remainder", "bitwise_and", "bitwise_or", "bitwise_xor", "convert"}
_NARROWED |= set(ir.functions.COMPARISONS)


def exp2(power: Expr) -> Expr:
    return Expr(power.builder, power.builder.emit(tensor_ops.FastExp2, [power.value], SINGLE))


def _divide(x: Expr, y: Expr, flushes: bool = False) -> Expr:
    b = x.builder
    return Expr(b, b.emit(tensor_ops.FastDivide, [x.value, y.value], SINGLE, flushes=flushes))


def _tanh(x: Expr) -> Expr:
    square, series = x * x, x.like(_TANH_SERIES[0])
    for coefficient in _TANH_SERIES[1:]:
        series = fma(series, square, coefficient)
    far = 1 - _divide(x.like(2), exp2(abs(x) * (2 / math.log(2))) + 1, flushes=True)
    return where(abs(x) < _TANH_SERIES_LIMIT, fma(series * square, x, x), copysign(far, x))


_BRANCHLESS: dict[str, Callable[..., Expr]] = {"divide": _divide, "tanh": _tanh}


def _length_of(graph: Graph | None) -> int:
    return sum(_length_of(library_graph(node)) for node in graph.walk()) if graph else 1


def code_length(problem: Problem, result: int) -> int:
    """The instructions that each further column adds to a term, rare branches included."""
    formula, length = problem.mods.formula, 0
    column = FIRST_INDEX + len(problem.leading) + (not problem.is_transposed)
    for number in formula.needed_for([result]):
        term = formula.terms[number]
        if formula.parameters_of(number).isdisjoint((SCORE, ADJOINT, column)):
            continue
        dtypes = [formula.terms[k].dtype for k in term.arguments]
        is_plain = term.fn in (formulas.PARAMETER, formulas.ELEMENT)
        if is_plain or is_primitive(term.fn, dtypes, term.dtype):
            length += 1
        else:
            length += _length_of(mathlib.implementation(term.fn, dtypes, term.dtype))
    return length


def _fits(value: Value) -> bool:
    low, high = range_of(value)
    return value.dtype != PY_INT.dtype or (low > -(2**31) and high < 2**31)


class ModWriter:
    """For any number of elements, within one region."""

    def __init__(self, b: KernelBuilder, problem: Problem) -> None:
        self.b, self.problem = b, problem
        self._loaded: dict[tuple[Value, Size], Value] = {}
        self._computed: dict[tuple[str, tuple[Value, ...]], Value] = {}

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
        if fn in _BRANCHLESS and type_.dtype == FLOAT32:
            if (key := (fn, tuple(arguments))) not in self._computed:
                self._computed[key] = _BRANCHLESS[fn](*(Expr(b, x) for x in arguments)).value
            return self._computed[key]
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
