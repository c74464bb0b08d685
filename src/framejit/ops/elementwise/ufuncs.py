"""Elementwise ufuncs. NumPy itself picks the loop, through `resolve_dtypes`."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

import numpy as np

from framejit import ir
from framejit.ir import Builder, Const, DType, routines
from framejit.ir.functions import COMPARISONS
from framejit.ir.ranges import range_of
from framejit.ir.types import computed_dtype
from framejit.mathlib import is_available
from framejit.ops.common import overlaps, versions
from framejit.ops.common.arrays import broadcast_to, dense_type, expanded
from framejit.ops.common.dtypes import BOOL, UINT64, as_dtype, class_of, is_python
from framejit.ops.common.hazards import quietly
from framejit.ops.common.layout import iteration_order, named_order
from framejit.ops.common.operands import apply, cast, operand, require_all, weak_operand
from framejit.ops.common.outputs import arranged, may_repeat, require_writeable, store
from framejit.ops.common.poles import safe_outside
from framejit.ops.common.sizes import broadcast_shapes, common_shape
from framejit.ops.externs import call_routine, call_unchanged
from framejit.ops.table import EXTERN, FUSED, Row, Traced, attempt, raises, row, unsupported

_BITWISE = {
    "logical_and": "bitwise_and",
    "logical_or": "bitwise_or",
    "logical_xor": "bitwise_xor",
    "logical_not": "invert",
}
ON_BOOLS = _BITWISE | {
    **dict.fromkeys(["add", "maximum", "fmax"], "bitwise_or"),
    **dict.fromkeys(["multiply", "minimum", "fmin"], "bitwise_and"),
}
_OPERATORS = operator.eq, operator.ne, operator.lt, operator.le, operator.gt, operator.ge
COMPARISON_OPERATORS = dict(zip(COMPARISONS, _OPERATORS, strict=True))
# These look at the neighbouring values of their own dtype, so float32 cannot stand in for it.
_BY_REPRESENTATION = frozenset({"nextafter", "spacing"})
# NumPy computes these exactly. `mathlib` has faster forms for other constant exponents.
_MULTIPLIED_POWERS = (-1, 1, 2)
_MAX_MULTIPLIED_POWER = 64


def function_name(ufunc: np.ufunc) -> str | None:
    """The ufunc's name in the IR, if it has one."""
    name = ufunc.__name__
    if getattr(np, name, None) is ufunc:
        return name
    if getattr(sys.modules.get("scipy.special._ufuncs"), name, None) is ufunc:
        return f"scipy.special.{name}"
    return None


# By type too, since two equal dtypes may have scalars of different classes, as C's int and long do.
@functools.lru_cache(maxsize=4096, typed=True)
def _loop(ufunc: np.ufunc, dtype: Any, casting: str, *dtypes: Any) -> list[DType]:
    options: dict[str, Any] = {"casting": casting}
    if dtype is not None:
        options["signature"] = (None,) * ufunc.nin + (dtype,) * ufunc.nout
    return [as_dtype(found) for found in attempt(ufunc.resolve_dtypes, dtypes, **options)]


def call_ufunc(
    ufunc: np.ufunc,
    b: Builder,
    *args: Any,
    out: Any = None,
    where: Any = True,
    dtype: Any = None,
    casting: Any = "same_kind",
    order: Any = "K",
    subok: Any = True,
    _called: str | None = None,
) -> Any:
    """`_called` is what NumPy's warnings call the operation, if not by the ufunc's name."""
    outs = list(args[ufunc.nin :]) or list(out if isinstance(out, tuple) else [out] * ufunc.nout)
    if len(args) < ufunc.nin or len(outs) != ufunc.nout or (args[ufunc.nin :] and out is not None):
        raise unsupported(f"`{ufunc.__name__}` is not compiled with this number of arguments")
    if ufunc.nout > 1 and out is not None and not isinstance(out, tuple):
        raise raises("`out` is not a tuple")
    inputs = [weak_operand(b, x) for x in args[: ufunc.nin]]
    given = [require_writeable(x) for x in outs if x is not None]
    mask = None if where is True else operand(b, where)
    if mask is not None and (mask.dtype != BOOL or len(given) < len(outs)):
        raise unsupported("`where` needs a boolean mask and `out`")
    if not isinstance(casting, str) or not isinstance(order, str):
        raise unsupported("`casting` and `order` have to be strings")
    shaped = [x for x in (*inputs, *given, mask) if isinstance(x, Traced)]
    shape = broadcast_shapes(b, *(x.shape for x in shaped))
    if order == "K":
        layout = iteration_order(shaped, len(shape))
    else:
        layout = named_order(order, len(shape))

    if ufunc.nout == 1 and given and may_repeat(given[0]):
        options = {"where": where, "dtype": dtype, "casting": casting, "order": order}
        overlaps.by_numpy(ufunc, given[0], *args[: ufunc.nin], *given, **options)
        return given[0]

    name = function_name(ufunc)
    dtype = None if dtype is None else as_dtype(dtype)
    if name in COMPARISONS and dtype is None and all(map(_is_integer, inputs)):
        results = [_compare_integers(b, name, *inputs)]
    else:
        if all(map(is_python, inputs)) and ufunc.nin == 1:
            inputs = [operand(b, inputs[0])]
        dtypes = [class_of(x) if is_python(x) else x.dtype for x in inputs]
        dtypes += [None if x is None else x.dtype for x in outs]
        loop = _loop(ufunc, dtype, casting, *dtypes)
        operands = [cast(b, x, wanted) for x, wanted in zip(inputs, loop, strict=False)]
        with quietly(b):
            results = _compute(ufunc, name, safe_outside(mask, name, operands), loop[ufunc.nin :])
            # An overflow in the cast to `out` is the ufunc's too.
            if given and len(outs) == 1 and given[0].dtype.kind == results[0].dtype.kind == "f":
                results = [cast(b, results[0], given[0].dtype)]
        _note_hazard(_called or ufunc.__name__, name or "", results[0], operands, mask)

    writes = []
    for position, destination in enumerate(outs):
        if destination is None:
            outs[position] = arranged(results[position], shape, layout, *inputs)
            continue
        result = cast(b, results[position], destination.dtype)
        if mask is not None:
            result = apply("where", mask, result, operand(b, destination))
        writes.append((destination, broadcast_to(result, destination.shape)))
        common_shape(b, shape, destination.shape)
    for destination, result in writes:
        store(destination, result)
    return outs[0] if ufunc.nout == 1 else tuple(outs)


def _note_hazard(
    called: str, rule: str, result: Traced, operands: list[Traced], mask: Traced | None
) -> None:
    # An extern is NumPy's own loop, and a result with fewer axes is a constant, as of `x**0`.
    if isinstance(result.value.node, ir.Extern) or any(x.ndim > result.ndim for x in operands):
        return
    if mask is not None and mask.is_array:
        result = expanded(result, broadcast_shapes(result.b, result.shape, mask.shape))
    values = [x.value for x in operands]
    result.b.hazard(called, rule, result.value, values, None if mask is None else mask.value)


def _is_integer(x: Any) -> bool:
    return class_of(x) is int or (not is_python(x) and x.dtype.kind in "iu")


def _compare_integers(b: Builder, name: str, x: Any, y: Any) -> Traced:
    """Compare integers of any two types exactly, in the narrowest dtype that does so."""
    compare = COMPARISON_OPERATORS[name]
    for weak, strong in ((x, y), (y, x)):
        if not is_python(weak) or not isinstance(strong, Traced):
            continue
        info = np.iinfo(strong.dtype)
        if not isinstance(weak, Traced) and not info.min <= weak <= info.max:
            return cast(b, compare(weak, 0) if weak is x else compare(0, weak), BOOL)
        low, high = range_of(weak.value) if isinstance(weak, Traced) else (weak, weak)
        if strong.is_array and isinstance(weak, Traced) and weak.value.hint is not None:
            low = high = weak.value.hint  # The cast guards it.
        if info.min <= low and high <= info.max:
            return apply(name, cast(b, x, strong.dtype), cast(b, y, strong.dtype))
    x, y = operand(b, x), operand(b, y)
    common = np.promote_types(x.dtype, y.dtype)
    if common.kind != "f":
        return apply(name, cast(b, x, common), cast(b, y, common))
    signed = x if x.dtype.kind == "i" else y
    unsigned = apply(name, cast(b, x, UINT64), cast(b, y, UINT64))
    if_negative = compare(-1, 0) if signed is x else compare(0, -1)
    return apply("where", apply("less", signed, 0), if_negative, unsigned)


def _compute(
    ufunc: np.ufunc, name: str | None, operands: list[Traced], dtypes: list[DType]
) -> list[Traced]:
    """A ufunc's results for operands that have its loop's dtypes."""
    b = operands[0].b
    wide, results = operands, dtypes
    if name is not None and name not in _BY_REPRESENTATION:
        wide = [cast(b, x, computed_dtype(x.dtype)) for x in operands]
        results = [computed_dtype(dtype) for dtype in dtypes]
    if name == "power":
        return [cast(b, _power(wide[0], wide[1], dtypes[0]), dtypes[0])]
    found = _fused(name, wide, results[0]) if name is not None else None
    if found is not None:
        return [cast(b, x, dtype) for x, dtype in zip(found, dtypes, strict=True)]
    shape = broadcast_shapes(b, *(x.shape for x in operands))
    operands = [expanded(x, shape) if shape else x for x in operands]
    order = iteration_order(operands, len(shape))
    types = [dense_type(d, shape, order) for d in dtypes]
    return call_routine(b, f"ufunc.{ufunc.__name__}", ufunc, operands, types, routines.Ufunc)


def _fused(name: str, operands: list[Traced], dtype: DType) -> list[Traced] | None:
    x = operands[0]
    if name in _BITWISE or (dtype == x.dtype == BOOL and name in ON_BOOLS):
        return [apply(ON_BOOLS[name], *(cast(x.b, each, BOOL) for each in operands))]
    if name == "divmod":
        return [apply("floor_divide", *operands), apply("remainder", *operands)]
    if name == "modf":
        whole = apply("trunc", x)
        fraction = apply("where", apply("equal", x, whole), 0.0, apply("subtract", x, whole))
        return [apply("copysign", fraction, x), whole]
    if name == "square":
        return [apply("multiply", x, x)]
    if name == "positive" or (name == "conjugate" and dtype.kind != "c"):
        return [x]
    if name != "frexp" and is_available(name, [each.dtype for each in operands], dtype):
        return [apply(name, *operands, dtype=dtype)]
    return None


def multiplied_power(x: Any, exponent: int, multiply: Callable[[Any, Any], Any]) -> Any:
    """A positive power by repeated squaring."""
    if exponent == 1:
        return x
    half = multiplied_power(x, exponent // 2, multiply)
    square = multiply(half, half)
    return multiply(square, x) if exponent % 2 else square


def _known_value(x: Traced) -> Any:
    return x.value.value if isinstance(x.value, Const) else None


def real_power(x: Traced, exponent: Traced) -> Traced:
    """C's `pow`, by multiplication for a small whole exponent that is constant."""
    known = _known_value(exponent)
    if known is not None and known == 0:
        return cast(x.b, 1, x.dtype)
    small = range(-16, 17) if x.b.fastmath else _MULTIPLIED_POWERS
    if known is None or known not in small:
        return apply("power", x, exponent)
    base = x if known > 0 else apply("divide", 1, x)
    return multiplied_power(base, abs(int(known)), functools.partial(apply, "multiply"))


def _has_shortcut(exponent: Traced) -> bool:
    if exponent.dtype.kind != "f":
        return exponent.value.hint in _MULTIPLIED_POWERS
    # Asked through the graph, as a stored capture is matched by its truths and not by its floats.
    return any(apply("equal", exponent, each).value.hint for each in (0.5, *_MULTIPLIED_POWERS))


def _power(x: Traced, exponent: Traced, loop: DType) -> Traced:
    b, hint = x.b, exponent.value.hint
    if x.dtype.kind == "c":
        return apply("power", x, exponent)
    if x.is_array and hint is not None and _has_shortcut(exponent):
        exponent = cast(b, exponent.static("an exponent"), x.dtype)
    known = _known_value(exponent)
    if x.dtype.kind != "f":
        if x.dtype.kind == "i":
            require_all(apply("greater_equal", exponent, 0), "an integer's power is not negative")
        if known is not None and 0 < known <= _MAX_MULTIPLIED_POWER:
            return multiplied_power(x, int(known), functools.partial(apply, "multiply"))
        return apply("power", x, exponent)
    if exponent.is_array:
        return apply("power", x, exponent)
    if not versions.power_takes_roots(loop):
        return real_power(x, exponent)
    is_half = apply("equal", exponent, 0.5)
    if hint is None:
        return apply("where", is_half, apply("sqrt", x), apply("power", x, exponent))
    return apply("sqrt", x) if is_half else real_power(x, exponent)


def foreign_row(ufunc: np.ufunc) -> Row | None:
    """The row of a ufunc that is not NumPy's."""
    if all("O" in types for types in ufunc.types):  # `np.frompyfunc` runs the user's Python.
        return None
    if not ufunc.nout:  # it can only be there to write to its inputs
        return None
    if ufunc.signature is not None:
        return Row(ufunc.__name__, lambda b, *args: call_unchanged(b, ufunc, *args), EXTERN)
    return Row(ufunc.__name__, functools.partial(call_ufunc, ufunc), functions=(ufunc,))


def _add_rows() -> None:
    samples = {1: "m; s; v, out=w", 2: "m, n; m, v; v, 2; 1.5, v; s, k"}
    options = "; m, n, out=m; m, v, n, where=mask; m, n, dtype='f4'; m.T, n.T, order='C'; z, [1, 2]"
    for ufunc in dict.fromkeys(x for x in vars(np).values() if isinstance(x, np.ufunc)):
        if ufunc.signature is None and ufunc is not np.isnat:
            chosen = samples[ufunc.nin] if ufunc.nout == 1 or ufunc.nin == 2 else "m; s"
            chosen += options if ufunc in (np.add, np.less) else ""
            kind = EXTERN if ufunc is np.frexp else FUSED
            row(ufunc, samples=chosen, kind=kind, given=[ufunc])(call_ufunc)


_add_rows()
