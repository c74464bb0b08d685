"""The scalar functions that `scalar` and `map` nodes name, and their meaning.

A name is NumPy's (`np.<name>`), `"scipy.special.<name>"`, or defined here. It means what that
ufunc's loop for the operands' dtypes computes, with floating-point errors ignored. A back end
implements only the primitives; `framejit.mathlib` writes every other function in terms of them.

Each primitive is declared once. Constant folding, the interpreter, the cost model, the checks of
exported files and the tests of the back ends all read that declaration.
"""

from __future__ import annotations

import importlib
import math
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from framejit.ir.types import DType, ScalarType, is_narrow_float

COMPARISONS = ("equal", "not_equal", "less", "less_equal", "greater", "greater_equal")
REDUCTIONS = frozenset(
    {"add", "multiply", "maximum", "minimum", "fmax", "fmin"}
    | {"bitwise_and", "bitwise_or", "bitwise_xor"}  # on bools these are all, any and parity
)


class Primitive(NamedTuple):
    """A function that each back end has a rule for. Its operands share one dtype."""

    arity: int
    kinds: str  # of that dtype, which is not a narrow float
    meaning: Callable[..., Any] | None = None  # on arrays, unless it is the ufunc of this name
    result: Callable[[DType], DType] = lambda dtype: dtype
    cost: int = 1  # in vector instructions
    # Of the operands: where the result is specified. Elsewhere it is some value, and never a trap.
    domain: Callable[..., Any] = lambda *operands: True


PRIMITIVES: dict[str, Primitive] = {}
# These only move a value, so they take narrow floats too, and operands or results of other dtypes.
_MOVES = {"identity": 1, "convert": 1, "bitcast": 1, "where": 3}


def declare(names: str, primitive: Primitive) -> None:
    PRIMITIVES.update(dict.fromkeys(names.split(), primitive))


def is_primitive(fn: str, operands: Sequence[DType], result: DType) -> bool:
    if fn == "convert":
        pair = (operands[0], result)
        return pair[0] == result or all(d.kind in "biuf" and not is_narrow_float(d) for d in pair)
    if fn not in PRIMITIVES:
        return fn in _MOVES
    dtype = operands[0]
    alike = all(other == dtype for other in operands)
    return alike and dtype.kind in PRIMITIVES[fn].kinds and not is_narrow_float(dtype)


def is_well_typed(fn: str, operands: Sequence[DType], result: DType) -> bool:
    """Whether a primitive takes so many operands, and gives that result."""
    last = operands[-1]
    if primitive := PRIMITIVES.get(fn):
        return len(operands) == primitive.arity and result == primitive.result(last)
    if len(operands) != _MOVES[fn]:
        return False
    if fn == "where":
        return operands[0].kind == "b" and operands[1] == last == result
    if fn == "bitcast":
        return last.itemsize == result.itemsize
    return fn == "convert" or result == last


def primitive_cost(fn: str) -> int:
    return PRIMITIVES[fn].cost if fn in PRIMITIVES else int(fn not in ("identity", "bitcast"))


def identity_of(fn: str, dtype: DType) -> Any:
    """What a reduction by `fn` gives when it has no terms."""
    if fn in ("fmax", "fmin") and dtype.kind in "fc":
        return dtype.type(np.nan)
    if fn in ("maximum", "minimum", "fmax", "fmin"):
        highest = fn in ("minimum", "fmin")
        if dtype.kind in "iu":
            return dtype.type(np.iinfo(dtype).max if highest else np.iinfo(dtype).min)
        limit = math.inf if highest else -math.inf
        if dtype.kind == "c":
            return dtype.type(complex(limit, limit))
        return dtype.type(highest if dtype.kind == "b" else limit)
    zero = dtype.type(0)
    return ~zero if fn == "bitwise_and" else dtype.type(1) if fn == "multiply" else zero


def _on_python_ints(function: Callable[..., Any], boolean: bool = False) -> Callable[..., Any]:
    """Lift `function(bits, *ints)` to arrays, wrapping its result to the operands' dtype."""

    def lifted(*operands: Any) -> Any:
        dtype = operands[0].dtype
        bits = 8 * dtype.itemsize
        apply = np.frompyfunc(
            lambda *ints: function(bits, *map(int, ints)) % 2**bits, len(operands), 1
        )
        unsigned = np.asarray(apply(*operands)).astype(f"u{dtype.itemsize}")
        return unsigned.astype(bool if boolean else dtype)

    return lifted


def _overflows(operation: Callable[[int, int], int]) -> Primitive:
    meaning = _on_python_ints(
        lambda bits, a, b: not -(2 ** (bits - 1)) <= operation(a, b) < 2 ** (bits - 1), boolean=True
    )
    return Primitive(2, "i", meaning, _bool)


def _quotient(a: int, b: int) -> int:
    """It rounds towards zero."""
    return abs(a) // abs(b) * (1 if (a < 0) == (b < 0) else -1) if b else 0


def _division(function: Callable[[int, int], int]) -> Primitive:
    def domain(a: Any, b: Any) -> Any:
        return (b != 0) & ~((a == np.iinfo(a.dtype).min) & (b == -1))

    meaning = _on_python_ints(lambda bits, a, b: function(a, b))
    return Primitive(2, "iu", meaning, cost=20, domain=domain)


def _shift(ufunc: np.ufunc) -> Primitive:
    return Primitive(2, "iu", ufunc, domain=lambda a, n: (n >= 0) & (n < 8 * a.itemsize))


def _on_bits(arity: int, function: Callable[..., int]) -> Primitive:
    return Primitive(arity, "iu", _on_python_ints(function))


def _exact_fma(a: float, b: float, c: float) -> float:
    if not (math.isfinite(a) and math.isfinite(b)):
        return a * b + c
    if not math.isfinite(c):
        return c
    from fractions import Fraction  # a tenth of a first call that finds its code stored

    exact = Fraction(a) * Fraction(b) + Fraction(c)
    if not exact:
        return a * b + c
    try:
        return float(exact)
    except OverflowError:
        return math.inf if exact > 0 else -math.inf


def _fma(a: Any, b: Any, c: Any) -> Any:
    exact = np.frompyfunc(lambda *floats: _exact_fma(*map(float, floats)), 3, 1)
    return np.asarray(exact(a, b, c)).astype(a.dtype)


def _complex(real: Any, imag: Any) -> Any:
    result = np.empty(np.broadcast(real, imag).shape, _counterpart(real.dtype))
    result.real, result.imag = real, imag
    return result


def _counterpart(dtype: DType) -> DType:
    """A complex dtype's real one, and the reverse."""
    return np.dtype(dtype.char.swapcase())


def _bool(dtype: DType) -> DType:
    return np.dtype(bool)


declare("add subtract multiply", Primitive(2, "iuf"))
declare("negative", Primitive(1, "iuf"))
declare(" ".join(COMPARISONS), Primitive(2, "biuf", result=_bool))

declare("divide", Primitive(2, "f", cost=8))
declare("sqrt", Primitive(1, "f", cost=8))
declare("absolute floor ceil trunc rint", Primitive(1, "f"))
declare("copysign", Primitive(2, "f"))
declare("fma", Primitive(3, "f", _fma))
declare("complex", Primitive(2, "f", _complex, _counterpart, cost=0))
declare("real imag", Primitive(1, "c", result=_counterpart, cost=0))

declare("bitwise_and bitwise_or bitwise_xor", Primitive(2, "biu"))
declare("invert", Primitive(1, "biu"))
declare("minimum maximum", Primitive(2, "iu"))
declare("shift_left", _shift(np.left_shift))
declare("shift_right", _shift(np.right_shift))  # arithmetic, if signed
declare("quotient", _division(_quotient))
declare("residue", _division(lambda a, b: a - b * _quotient(a, b)))
declare("multiply_high", _on_bits(2, lambda bits, a, b: a * b >> bits))
declare("leading_zeros", _on_bits(1, lambda bits, a: bits - (a % 2**bits).bit_length()))
declare("popcount", _on_bits(1, lambda bits, a: (a % 2**bits).bit_count()))
declare("add_overflows", _overflows(operator.add))
declare("subtract_overflows", _overflows(operator.sub))
declare("multiply_overflows", _overflows(operator.mul))


def _escalates(result: Any, a: Any, b: Any) -> Any:
    overflows = np.isinf(result) & np.isfinite(a) & np.isfinite(b)
    return overflows | np.isnan(result) & ~np.isnan(a) & ~np.isnan(b)


def _vanishes(result: Any, a: Any, b: Any) -> Any:
    return (abs(result) < np.finfo(result.dtype).tiny) & (a != 0) & (b != 0) & np.isfinite(b)


# The other functions that NumPy has no name for.
_EXTRA: dict[str, Callable[..., Any]] = {
    "identity": lambda x: x,
    # The second operand is the first times some factor. This is that product, with the zeros of
    # the first absorbing even an infinite or NaN factor.
    "absorb": lambda factor, product: np.where(factor == 0, np.zeros_like(product), product),
    "escalates": _escalates,
    "vanishes": _vanishes,
}


_IN_MATH = {"erf": math.erf, "erfc": math.erfc, "gammaln": math.lgamma, "gamma": math.gamma}


def _special_function(name: str) -> Callable[..., Any]:
    """SciPy's, if the program uses SciPy. `math`'s functions share these names, and need none."""
    if "scipy.special" in sys.modules or name not in _IN_MATH:
        return getattr(importlib.import_module("scipy.special._ufuncs"), name)

    def total(x: float) -> float:
        try:
            return _IN_MATH[name](x)
        except (ValueError, OverflowError) as error:
            return math.nan if name == "gamma" and isinstance(error, ValueError) else math.inf

    return np.frompyfunc(total, 1, 1)


def evaluate(fn: str, operands: Sequence[Any], dtype: DType) -> Any:
    """Apply a function to NumPy scalars or arrays. `convert` and `bitcast` go to `dtype`."""
    with np.errstate(all="ignore"):
        if fn == "convert":
            (source,) = operands
            if source.dtype.kind == "c" and dtype.kind not in "cb":
                source = source.real
            return np.asarray(source).astype(dtype)
        if fn == "bitcast":
            return np.asarray(operands[0]).view(dtype)
        if fn.startswith("scipy.special."):
            function = _special_function(fn.rpartition(".")[2])
        else:
            own = PRIMITIVES[fn].meaning if fn in PRIMITIVES else _EXTRA.get(fn)
            function = own or getattr(np, fn)
        if fn == "power" and dtype.kind == "i":
            # The check for a negative exponent may come later than a hoisted power.
            operands = [operands[0], np.maximum(operands[1], 0)]
        if fn == "power" and dtype.kind == "f":
            # This is C's `pow` even at 0.5, where NumPy's loop may take square roots.
            base, exponent = operands
            is_edge = (exponent == 0.5) & ((base == 0) | np.isinf(base))
            operands = [np.where(is_edge, np.abs(base), base), exponent]
        return np.asarray(function(*operands)).astype(dtype, copy=False)


def boxed(value: Any, type_: ScalarType) -> Any:
    """A number as the exact Python or NumPy class of its type."""
    array = np.asarray(value, type_.dtype)
    return array.item() if type_.python else array[()]
