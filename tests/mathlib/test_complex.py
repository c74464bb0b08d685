"""The complex functions: their normwise errors, branch cuts and special values."""

import numpy as np
import pytest

from framejit import mathlib
from tests.mathlib import lanes
from tests.mathlib.samples import (
    all_combinations,
    assert_none,
    differs,
    needs_long_double,
    real_arguments,
    special_values,
)

TRIGONOMETRIC = ["sin", "cos", "tan", "sinh", "cosh", "tanh"]
ACCURATE = ["absolute", "sign", "sqrt", "exp", "log", "log2", "log10", *TRIGONOMETRIC]
ACCURATE += ["arc" + name for name in TRIGONOMETRIC]
# NumPy's own formulas for these round an intermediate that matters, and ours do the same.
LIKE_NUMPY = ["exp2", "expm1", "log1p", "power"]

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [np.dtype("c8"), np.dtype("c16")], ids=str),
]


def normwise_errors(actual, truth):
    info = np.finfo(actual.dtype)
    return abs(actual - truth) / np.maximum(abs(truth), info.smallest_normal) / info.eps


def arguments_and_truth(fn, dtype, count):
    info = np.finfo(dtype)
    z = real_arguments(np.random.default_rng(0), info.dtype, 2 * count).view(dtype)
    edges = np.stack(all_combinations([info.dtype] * 2), axis=1).view(dtype).ravel()
    z = np.concatenate([z, edges, np.exp(1j * np.linspace(0, 7, 300)).astype(dtype)])
    truth = getattr(np, fn)(z.astype(np.clongdouble))
    usable = np.isfinite(z) & (abs(truth) < info.max / 2)
    if fn == "sign":  # NumPy divides by the modulus too, which may be out of range
        usable &= (abs(z) > info.smallest_normal) & (abs(z) < info.max)
    return z[usable], truth[usable]


@needs_long_double
@pytest.mark.parametrize("fn", ACCURATE)
def test_normwise_error(fn, dtype):
    z, truth = arguments_and_truth(fn, dtype, 6000)
    actual = lanes.apply(fn, [z], getattr(np, fn)(z).dtype)
    assert_none(~(normwise_errors(actual, truth) <= 5), [z], actual, truth)


@pytest.mark.parametrize("fn", LIKE_NUMPY)
def test_close_to_numpy(fn, dtype):
    ufunc = getattr(np, fn)
    parts = np.random.default_rng(0).normal(0, 1.5, (ufunc.nin, 4000))
    operands = list(parts.view(complex).astype(dtype))
    if fn == "power":
        operands[1][::2] = np.rint(operands[1][::2].real * 3)
    actual, expected = lanes.apply(fn, operands, dtype), ufunc(*operands)
    assert_none(~(normwise_errors(actual, expected) <= 20), operands, actual, expected)


def part_mismatches(actual, expected, signed):
    close = np.isclose(actual, expected, rtol=1e-5, atol=1e-6, equal_nan=True)
    edge = ((expected == 0) & (actual == 0)) | np.isinf(expected)
    free = ~signed & (abs(actual) == abs(expected))
    return ~free & (~close | (edge & differs(actual, expected)))


@pytest.mark.parametrize("fn", ACCURATE + LIKE_NUMPY)
def test_special_values_and_branch_cuts(fn, dtype):
    ufunc = getattr(np, fn)
    operands = all_combinations([dtype] * ufunc.nin)
    expected = ufunc(*operands)
    actual = lanes.apply(fn, operands, expected.dtype)
    # C leaves signs open where an operand or part of the result is NaN, or an angle is infinite.
    angle = operands[0].real if fn in ("sin", "cos", "tan") else operands[0].imag
    signed = ~np.isnan(operands).any(axis=0) & ~np.isnan(expected)
    if fn in ("exp", "exp2", "tan", "tanh"):
        signed &= np.isfinite(angle)
    if fn == "power":
        signed &= np.isfinite(operands).all(axis=0)
    wrong = part_mismatches(actual.real, expected.real, signed)
    wrong |= part_mismatches(actual.imag, expected.imag, signed)
    assert_none(wrong, operands, actual, expected)


@pytest.mark.parametrize("exponent", [0, 1, 2, 3, 5])
def test_specialised_power(exponent, dtype):
    z = special_values(dtype)
    z = z[np.isfinite(z)]
    actual = lanes.run(mathlib.specialised_power(exponent, dtype), z)
    np.testing.assert_array_equal(actual, z**exponent)
