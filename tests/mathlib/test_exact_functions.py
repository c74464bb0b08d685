"""The functions and conversions that must give NumPy's very bits."""

import platform

import numpy as np
import pytest

from framejit.ir import functions
from framejit.mathlib import catalogue
from tests.mathlib import lanes
from tests.mathlib.samples import all_combinations, assert_none, differs, random_values

CODES = "?bhilBHILfdFD"
EXACT_MODULES = {"generic", "booleans", "integers", "floats", "complex_arithmetic", "conversions"}
NARROW = ["float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"]
# Rounded differently by NumPy from one machine to the next; see test_complex.py.
INEXACT_ON_COMPLEX = {"absolute", "sign"}
FUSED_ON_COMPLEX = {"multiply", "square", "divide", "reciprocal"}
# The sign that NumPy gives to a tie between zeros depends on the machine and the array's length.
TIES = {"maximum", "minimum", "fmax", "fmin", "clip"}


def exact_loops():
    ufuncs = {u.__name__: u for u in vars(np).values() if isinstance(u, np.ufunc)}
    loops = [(name, loop) for name, u in sorted(ufuncs.items()) for loop in dict.fromkeys(u.types)]
    loops += [("clip", f"{code * 3}->{code}") for code in CODES]
    for name, loop in loops:
        operands, result = loop.replace("q", "l").replace("Q", "L").split("->")
        if not set(operands + result) <= set(CODES) or (
            "q" in loop and name not in functions.COMPARISONS
        ):
            continue
        entry = catalogue.find(name, tuple(map(np.dtype, operands)))
        inexact = operands[0] in "FD" and name in INEXACT_ON_COMPLEX
        if entry and entry.module in EXACT_MODULES and not inexact:
            yield name, operands, result


def numpy_rounds_complex_as_x86_with_fma():
    z = np.full(64, 0.1 + 0.3j)
    return platform.machine() in ("x86_64", "AMD64") and (z * z.conj()).imag[0] != 0


@pytest.mark.parametrize(("fn", "codes", "result"), sorted(set(exact_loops())))
def test_loop_gives_numpy_bits(fn, codes, result):
    if codes[0] in "FD" and fn in FUSED_ON_COMPLEX and not numpy_rounds_complex_as_x86_with_fma():
        pytest.skip("this NumPy fuses other products")
    rng = np.random.default_rng(0)
    operands = [
        np.concatenate([special[:: 1 + len(special) // 20_000], random_values(rng, code, 300)])
        for code, special in zip(codes, all_combinations(codes), strict=True)
    ]
    actual = lanes.apply(fn, operands, np.dtype(result))
    expected = functions.evaluate(fn, operands, np.dtype(result))
    assert_none(differs(actual, expected, fn not in TIES), operands, actual, expected)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_clip_keeps_the_sign_of_a_zero_on_a_bound(dtype):
    x = np.array([-0.0, 0.0, -1.0], dtype)
    actual = lanes.apply("clip", [x, np.zeros_like(x), np.ones_like(x)], x.dtype)
    assert np.signbit(actual).tolist() == [True, False, False]


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
def test_ldexp_rounds_once_into_the_subnormals(dtype):
    rng, info = np.random.default_rng(0), np.finfo(dtype)
    x = random_values(rng, dtype, 4000)
    exponent = info.minexp - np.frexp(x)[1] - rng.integers(-2, info.nmant + 3, len(x))
    actual, expected = lanes.apply("ldexp", [x, exponent], x.dtype), np.ldexp(x, exponent)
    assert_none(differs(actual, expected), [x, exponent], actual, expected)


def narrow_dtype(name):
    reason = "needs ml_dtypes 0.7, whose conversions round only once"
    module = np if name == "float16" else pytest.importorskip("ml_dtypes", "0.7", reason)
    return np.dtype(getattr(module, name))


def every_value(dtype):
    return np.arange(256**dtype.itemsize).astype(f"u{dtype.itemsize}").view(dtype)


def check_conversion(x, dtype):
    dtype = np.dtype(dtype)
    actual, expected = lanes.apply("convert", [x], dtype), functions.evaluate("convert", [x], dtype)
    with np.errstate(all="ignore"):
        assert_none(differs(actual, expected), [x], actual, expected)


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("wide", "fdD?")
def test_every_narrow_float_widens(name, wide):
    check_conversion(every_value(narrow_dtype(name)), wide)


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("wide", "fd")
def test_narrowing_at_and_around_every_tie(name, wide):
    dtype = narrow_dtype(name)
    with np.errstate(all="ignore"):
        values = every_value(dtype).astype(wide)
        half_steps = np.diff(values) / 2
        ties = np.concatenate([values[1:] - half_steps, values[1:] + half_steps])
        near = [np.nextafter(ties, towards) for towards in (np.inf, -np.inf)]
    check_conversion(np.concatenate([values, ties, *near, *all_combinations(wide)]), dtype)


@pytest.mark.parametrize("name", NARROW)
@pytest.mark.parametrize("code", "?bHilL")
def test_integers_narrow(name, code):
    just_past_a_tie = np.array([2**30 + 2**22 + 1]).astype(code)
    x = np.concatenate([random_values(np.random.default_rng(0), code, 2000), just_past_a_tie])
    check_conversion(x, narrow_dtype(name))


@pytest.mark.parametrize("complex_code", "FD")
@pytest.mark.parametrize("code", CODES + "e")
def test_conversions_of_complex_numbers(code, complex_code):
    check_conversion(*all_combinations(code), complex_code)
    in_range = np.array([0, 1j, 2.75 - 1j, 100.5], complex_code)
    check_conversion(in_range if code in "bhilBHIL" else all_combinations(complex_code)[0], code)


@pytest.mark.parametrize("fn", ["add", "multiply", "divide", "maximum", "remainder", "less"])
def test_float16_arithmetic_goes_through_float32(fn):
    rng = np.random.default_rng(0)
    operands = [random_values(rng, np.float16, 2000) for _ in range(2)]
    with np.errstate(all="ignore"):
        expected = getattr(np, fn)(*operands)
    actual = lanes.apply(fn, operands, expected.dtype)
    assert_none(differs(actual, expected), operands, actual, expected)
