"""Checking a file's call of attention, whose types and formula a GPU's kernel takes on trust.

Sizes are not checked here: the kernel's planner tests those, and a formula's indices are clamped.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from framejit.exporting.loading.array_validation import is_int, require_function
from framejit.ir import ScalarType, Value, formulas
from framejit.ir.attention import ADJOINT, FIRST_INDEX, Attention, Mods
from framejit.ir.literals import integer, one_of, require, typed
from framejit.ir.nesting import mapped


def require_attention(routine: Attention, operands: Sequence[Value], results: int) -> None:
    require(routine.kwargs.keys() == {"mods", "offer"} and results == 3, "a bad call of attention")
    integer(routine.offer)
    q, k, v, band, scale, captured, *more = mapped(lambda x: operands[x.position], routine.args)
    require(len(more) == 2 * routine.is_gradient, "attention has the wrong number of arguments")
    require(q.is_array and q.dtype.name in ("float16", "bfloat16"), "attention is not of 16 bits")
    rank = integer(q.array.ndim, 2)
    adjoints, statistics = (more[:1], more[1]) if more else ([], ())
    fits = [_is_array(x, q.dtype, rank) for x in (k, v, *adjoints)]
    fits += [_is_array(x, "float32", rank - 1) for x in statistics]
    fits += len(statistics) == 3 * len(adjoints), len(band) == 2, all(map(is_int, band))
    require(all(fits) and scale.is_scalar and scale.dtype.kind == "f", "attention's types differ")
    require(all(x.is_array or x.is_scalar for x in captured), "a formula's operand is an object")
    _require_mods(routine.mods, captured, rank, routine.is_gradient)


def _is_array(value: Value, dtype: Any, rank: int) -> bool:
    return value.is_array and value.dtype == dtype and value.array.ndim == rank


def _require_mods(mods: Mods, captured: Sequence[Value], rank: int, is_gradient: bool) -> None:
    values: list[Value] = []
    for term in mods.formula.terms:
        arguments = [one_of(number, values) for number in typed(term.arguments, tuple)]
        if term.fn == formulas.PARAMETER:
            is_index = integer(term.source, 0, FIRST_INDEX + rank - 1) >= FIRST_INDEX
            require(term.dtype == ("int64" if is_index else "float32"), "a bad parameter")
        elif term.fn in (formulas.OPERAND, formulas.ELEMENT):
            operand = one_of(term.source, captured)
            fits = operand.is_array == (term.fn == formulas.ELEMENT) and operand.dtype == term.dtype
            fits = fits and len(arguments) == len(operand.shape) and all(map(is_int, arguments))
            require(fits, "a formula reads an operand wrongly")
        else:
            require_function(term.fn, arguments, term.dtype)
        values.append(Value(ScalarType(term.dtype)))
    has_derivative = is_gradient and mods.score is not None
    require((mods.pulled_back is not None) == has_derivative, "a formula lacks its derivative")
    for number, dtype, first_parameter in (
        (mods.mask, "bool", FIRST_INDEX),
        (mods.score, "float32", 0),
        (mods.pulled_back, "float32", 0),
    ):
        if number is not None:
            require(one_of(number, values).dtype == dtype, "a formula gives the wrong dtype")
            used = mods.formula.parameters_of(number)
            require(min(used, default=FIRST_INDEX) >= first_parameter, "a mask reads the scores")
    needs = () if mods.score is None else mods.formula.parameters_of(mods.score)
    require(ADJOINT not in needs, "a score reads its adjoint")
