"""Arithmetic on Python's own bools, ints, floats and complex numbers.

Whatever would raise, or give an int beyond 64 bits, fails a check, and CPython takes over. Sums and
products of ints stay polynomials while they are small, so that indices remain affine.
"""

from __future__ import annotations

import math
import operator
import sys
from typing import Any

from framejit import ir, shapes
from framejit.ir import PY_BOOL, PY_COMPLEX, PY_FLOAT, PY_INT, Builder, Const, ScalarType, Value
from framejit.ir.functions import COMPARISONS
from framejit.ir.ranges import range_of
from framejit.ops.common.dtypes import class_of
from framejit.ops.common.sizes import assures, keep_small, require, require_at_most
from framejit.ops.elementwise.ufuncs import COMPARISON_OPERATORS, multiplied_power, real_power
from framejit.ops.externs import call_routine
from framejit.ops.table import Traced, attempt, raises, unsupported
from framejit.shapes import HIGHEST, LOWEST, Size, SizeExpr, fits_int64

_EXACT_IN_FLOAT = 2**53
_MAX_TERMS, _MAX_DEGREE, _MAX_COEFFICIENT = 8, 3, 2**40
_ARITHMETIC = {"add": operator.add, "subtract": operator.sub, "multiply": operator.mul}
_BITWISE = ("bitwise_and", "bitwise_or", "bitwise_xor")
# From 3.14 a real operand is no longer made complex first, and infinities are recovered from NaNs.
_C99_COMPLEX = sys.version_info >= (3, 14)


def value_of(b: Builder, x: Any, type_: ScalarType) -> Value:
    if isinstance(x, Traced):
        return b.scalar("convert", [x.value], type_)
    if type_ == PY_INT and not LOWEST <= x <= HIGHEST:
        raise unsupported("an integer does not fit in 64 bits")
    return b.const(attempt(type_.cls, x))


def compute(b: Builder, fn: str, *args: Any) -> Value:
    """A scalar function of values and constants that share one Python type."""
    type_ = next(arg.type for arg in reversed(args) if isinstance(arg, Value))
    assert isinstance(type_, ScalarType)
    values = [arg if isinstance(arg, Value) else b.const(arg, type_) for arg in args]
    return b.scalar(fn, values, PY_BOOL if fn in COMPARISONS else type_)


def require_no_overflow(b: Builder, x: Value) -> None:
    b.check(compute(b, "not_equal", compute(b, "absolute", x), math.inf), "a result is finite")


def binary(b: Builder, fn: str, x: Any, y: Any) -> Value:
    """The operator that the ufunc `fn` stands for."""
    classes = {class_of(x), class_of(y)}
    if complex in classes:
        return _complex_binary(b, fn, x, y)
    if float in classes:
        if fn in COMPARISONS and int in classes:
            return _compare_mixed(b, fn, x, y)
        return _float_binary(b, fn, value_of(b, x, PY_FLOAT), value_of(b, y, PY_FLOAT))
    if classes == {bool} and fn in _BITWISE:
        return compute(b, fn, value_of(b, x, PY_BOOL), value_of(b, y, PY_BOOL))
    for huge, other in ((x, y), (y, x)):
        if type(huge) is int and not LOWEST <= huge <= HIGHEST:
            return _with_huge_constant(b, fn, huge, value_of(b, other, PY_INT), huge is x)
    return integer_binary(b, fn, value_of(b, x, PY_INT), value_of(b, y, PY_INT))


def _with_huge_constant(b: Builder, fn: str, huge: int, x: Value, first: bool) -> Value:
    _examine(b, x)
    if fn in COMPARISONS:
        return b.const(COMPARISON_OPERATORS[fn](*((huge, 0) if first else (0, huge))))
    if huge > 0 and (fn == "bitwise_and" or (fn == "remainder" and not first)):
        require(b, b.size(x), "an integer fits in 64 bits")
        return compute(b, fn, x, huge & HIGHEST) if fn == "bitwise_and" else x
    raise unsupported("an integer does not fit in 64 bits")


# Ints


def _examine(b: Builder, *ints: Value) -> None:
    """A result has been worked out from their fitting in 64 bits: see `examined_ints`."""
    for each in ints:
        if each.node or each.hint is None:  # A constant or an input has not been checked.
            compute(b, "sign", each)


def integer_binary(b: Builder, fn: str, x: Value, y: Value) -> Value:
    p, q = b.size(x), b.size(y)
    if fn in COMPARISONS:
        if isinstance(outcome := b.compare(fn, p, q), Const):
            _examine(b, x, y)
        return outcome
    if fn in _ARITHMETIC:
        return _checked(b, fn, x, y)
    if fn in _BITWISE:
        return compute(b, fn, x, y)
    if fn == "divide":
        for size in (p, q):
            _require_within(b, size, _EXACT_IN_FLOAT, "an integer is exact as a float")
        _require_divisor(b, q)
        return compute(b, fn, *(b.scalar("convert", [each], PY_FLOAT) for each in (x, y)))
    if fn in ("floor_divide", "remainder"):
        return _divided(b, fn, x, y)
    if fn == "power":
        return _integer_power(b, x, y)
    require(b, q, "a shift count is not negative")
    if fn == "right_shift":
        return compute(b, "shift_right", x, b.size_value(b.size_function("minimum", q, 63)))
    require_at_most(b, q, 62, "an integer fits in 64 bits")
    factor = compute(b, "shift_left", 1, y)
    return factor if p == 1 else _checked(b, "multiply", x, factor)


def _require_within(b: Builder, size: Size, limit: int, why: str) -> None:
    require_at_most(b, -limit, size, why)
    require_at_most(b, size, limit, why)


def _is_small(size: Size) -> bool:
    if not isinstance(size, SizeExpr):
        return LOWEST <= size <= HIGHEST
    return len(size.terms) <= _MAX_TERMS and all(
        len(monomial) <= _MAX_DEGREE and abs(coefficient) <= _MAX_COEFFICIENT
        for monomial, coefficient in size.terms.items()
    )


def _checked(b: Builder, fn: str, x: Value, y: Value) -> Value:
    p, q = b.size(x), b.size(y)
    exact = _ARITHMETIC[fn](p, q)
    if not fits_int64(exact) and all(map(_is_bounded, shapes.free_symbols(exact))):
        keep_small(b, exact)
    corners = [_ARITHMETIC[fn](m, n) for m in range_of(x) for n in range_of(y)]
    high_fits = max(corners) <= HIGHEST or b.proves(HIGHEST - exact)
    low_fits = min(corners) >= LOWEST or b.proves(exact - LOWEST)
    if not (high_fits and low_fits):
        overflows = b.scalar(f"{fn}_overflows", [x, y], PY_BOOL)
        b.check(b.logical_not(overflows), "an integer fits in 64 bits")
        if overflows.hint:
            # Guards come before that check, and must learn nothing of x or y from what has wrapped.
            return compute(b, fn, x, y)
    return b.size_value(exact) if _is_small(exact) else compute(b, fn, x, y)


def _is_bounded(symbol: Value) -> bool:
    return symbol.hint is not None or bool(symbol.at_most) or symbol.high < 2**33


def _require_divisor(b: Builder, divisor: Size) -> None:
    if not assures(b, divisor - 1):
        b.check(b.compare("not_equal", divisor, 0), "a divisor is not zero")


def _divided(b: Builder, fn: str, x: Value, y: Value) -> Value:
    p, q = b.size(x), b.size(y)
    _require_divisor(b, q)
    if fn == "floor_divide" and not b.proves(q):
        require_at_most(b, -HIGHEST, p, "an integer fits in 64 bits")
    if isinstance(q, int) and q > 1 and q.bit_count() == 1 and not b.proves(p):
        if fn == "remainder":
            return compute(b, "bitwise_and", x, q - 1)
        return compute(b, "shift_right", x, q.bit_length() - 1)
    if isinstance(q, SizeExpr) and len(q.terms) > 1:
        # Dividing polynomials by a sum would load sympy, and seldom comes out even.
        if b.proves(p) and b.proves(q - 1):
            fn = "quotient" if fn == "floor_divide" else "residue"
        return compute(b, fn, x, y)
    return b.size_value(b.size_function(fn, p, q))


def _integer_power(b: Builder, x: Value, y: Value) -> Value:
    base, exponent = (b.scalar("convert", [each], PY_FLOAT) for each in (x, y))
    if b.decide(b.compare("less", b.size(y), 0), False, "an exponent is not negative"):
        return _float_binary(b, "power", base, exponent)
    if isinstance(y, Const) and y.value <= 64:
        if y.value == 0:
            return b.const(1)
        return multiplied_power(x, y.value, lambda m, n: _checked(b, "multiply", m, n))
    if isinstance(x, Const) and x.value == 2:
        return integer_binary(b, "left_shift", b.const(1), y)
    if isinstance(x, Const) and x.value == -1:
        return compute(b, "subtract", 1, compute(b, "multiply", compute(b, "bitwise_and", y, 1), 2))
    estimate = compute(b, "absolute", compute(b, "power", base, exponent))
    b.check(compute(b, "less", estimate, 9.2e18), "an integer fits in 64 bits")
    return compute(b, "power", x, y)


# Floats


def _float_binary(b: Builder, fn: str, x: Value, y: Value) -> Value:
    if fn in _BITWISE or fn.endswith("shift"):
        raise raises("floats have no bit operations")
    if fn in ("divide", "floor_divide", "remainder"):
        _require_nonzero(b, y)
    if fn != "power":
        return compute(b, fn, x, y)
    whole = compute(b, "equal", compute(b, "floor", y), y)
    if not (isinstance(whole, Const) and whole.value):
        real = compute(b, "bitwise_or", whole, b.logical_not(compute(b, "less", x, 0.0)))
        b.check(real, "a power is real")
    result = b.scalar("convert", [real_power(Traced(b, x), Traced(b, y)).value], PY_FLOAT)
    require_no_overflow(b, result)
    return result


def _require_nonzero(b: Builder, x: Value) -> None:
    node = x.node
    if isinstance(node, ir.Scalar) and node.fn == "convert" and node.arguments[0].type == PY_INT:
        _require_divisor(b, b.size(node.arguments[0]))
    else:
        b.check(compute(b, "not_equal", x, 0.0), "a divisor is not zero")


def _compare_mixed(b: Builder, fn: str, x: Any, y: Any) -> Value:
    """Compare an int with a float exactly, though the int may not be exact as a float."""
    whole, real = (x, y) if class_of(x) is int else (y, x)
    rounded = [value_of(b, each, PY_FLOAT) for each in (x, y)]
    low, high = range_of(whole.value) if isinstance(whole, Traced) else (whole, whole)
    small_float = not isinstance(real, Traced) and not abs(real) >= _EXACT_IN_FLOAT
    if not isinstance(whole, Traced) and float(whole) != whole:
        raise unsupported("an integer is not exact as a float")
    if isinstance(whole, Traced) and not small_float and max(-low, high) > _EXACT_IN_FLOAT:
        _require_within(b, b.size(whole.value), _EXACT_IN_FLOAT, "an integer is exact as a float")
    return compute(b, fn, *rounded)


# Complex numbers. NumPy's loops round products and quotients differently, so these are spelled out.

_Parts = tuple[Value, Value]


def parts_of(b: Builder, z: Any) -> _Parts:
    if class_of(z) is not complex:
        return value_of(b, z, PY_FLOAT), b.const(0.0)
    value = value_of(b, z, PY_COMPLEX)
    if isinstance(value.node, ir.Scalar) and value.node.fn == "complex":
        real, imag = (b.scalar("convert", [each], PY_FLOAT) for each in value.node.arguments)
        return real, imag
    return b.scalar("real", [value], PY_FLOAT), b.scalar("imag", [value], PY_FLOAT)


def _complex_binary(b: Builder, fn: str, x: Any, y: Any) -> Value:
    z, w = parts_of(b, x), parts_of(b, y)
    real_left, real_right = (_C99_COMPLEX and class_of(each) is not complex for each in (x, y))
    if fn in ("equal", "not_equal"):
        if int in (class_of(x), class_of(y)):
            reals = (x, Traced(b, w[0])) if class_of(x) is int else (Traced(b, z[0]), y)
            first = _compare_mixed(b, fn, *reals)
        else:
            first = compute(b, fn, z[0], w[0])
        joined = "bitwise_and" if fn == "equal" else "bitwise_or"
        return compute(b, joined, first, compute(b, fn, z[1], w[1]))
    if fn in ("add", "subtract"):
        imag = z[1] if real_right else compute(b, fn, z[1], w[1])
        if real_left:
            imag = w[1] if fn == "add" else compute(b, "negative", w[1])
        result = compute(b, fn, z[0], w[0]), imag
    elif fn == "multiply" and (real_left or real_right):
        factor, (real, imag) = (z[0], w) if real_left else (w[0], z)
        result = compute(b, fn, factor, real), compute(b, fn, factor, imag)
    elif fn == "multiply":
        result = _product(b, z, w)
    elif fn == "divide" and real_right:
        result = _float_binary(b, fn, z[0], w[0]), compute(b, fn, z[1], w[0])
    elif fn == "divide" and not real_left:
        result = _quotient(b, z, w)
    elif fn == "power" and type(y) in (int, float) and y in range(1, 101):
        result = _whole_power(b, z, int(y))
    elif fn in ("power", "divide"):
        function = operator.pow if fn == "power" else operator.truediv
        name = f"operator.{function.__name__}"
        return call_routine(b, name, function, [x, y], [PY_COMPLEX])[0].value
    else:
        raise raises("complex numbers do not have this operator")
    return b.scalar("complex", result, PY_COMPLEX)


def _without_recovery(b: Builder, z: _Parts) -> _Parts:
    if _C99_COMPLEX:
        numbers = (compute(b, "equal", each, each) for each in z)
        b.check(compute(b, "bitwise_or", *numbers), "a complex result is a number")
    return z


def _product(b: Builder, z: _Parts, w: _Parts) -> _Parts:
    (p, q), (r, s) = ([Traced(b, each) for each in parts] for parts in (z, w))
    return _without_recovery(b, ((p * r - q * s).value, (p * s + q * r).value))


def _quotient(b: Builder, z: _Parts, w: _Parts) -> _Parts:
    """Smith's division, as CPython does it."""
    (p, q), (r, s) = ([Traced(b, each) for each in parts] for parts in (z, w))
    b.check(((r != 0.0) | (s != 0.0)).value, "a divisor is not zero")
    by_real = (abs(r) >= abs(s)).value

    def either(first: Traced, second: Traced) -> Traced:
        return Traced(b, compute(b, "where", by_real, first.value, second.value))

    large, small = either(r, s), either(s, r)
    ratio = Traced(b, compute(b, "divide", small.value, large.value))
    scale = large + small * ratio
    real = either(p + q * ratio, p * ratio + q)
    imag = either(q - p * ratio, q * ratio - p)
    first, second = (compute(b, "divide", each.value, scale.value) for each in (real, imag))
    return _without_recovery(b, (first, second))


def _whole_power(b: Builder, z: _Parts, exponent: int) -> _Parts:
    result: _Parts = (b.const(1.0), b.const(0.0))
    for bit in range(exponent.bit_length()):
        z = _product(b, z, z) if bit else z
        if exponent >> bit & 1:
            result = _product(b, result, z)
    for each in result:
        require_no_overflow(b, each)
    return result


def unary(b: Builder, fn: str, x: Traced) -> Value:
    cls = class_of(x)
    if cls is complex and fn == "absolute":
        result = compute(b, "hypot", *parts_of(b, x))
        require_no_overflow(b, result)
        return result
    if cls in (float, complex):
        if fn == "invert":
            raise raises("floats have no bit operations")
        return x.value if fn == "positive" else compute(b, fn, x.value)
    if cls is bool and fn == "invert" and sys.version_info >= (3, 12):
        raise raises("`~` on a bool is deprecated")
    value = value_of(b, x, PY_INT)
    if fn == "positive" or (fn == "absolute" and b.proves(b.size(value))):
        return value
    if fn == "invert":
        return b.size_value(-1 - b.size(value))
    negated = _checked(b, "subtract", b.const(0), value)
    return negated if fn == "negative" else compute(b, "absolute", value)
