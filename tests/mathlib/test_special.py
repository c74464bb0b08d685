"""The functions of `scipy.special`: accuracy against mpmath, and edge cases against SciPy."""

import math

import numpy as np
import pytest

from tests.mathlib import lanes
from tests.mathlib.samples import all_combinations, assert_none, differs_at_edges, mpmath_errors

mpmath = pytest.importorskip("mpmath")

# name: (the truth, the ranges of float32 arguments, those of float64 arguments, bound in ulps)
ACCURACY = {
    "erf": (mpmath.erf, [(-5, 5)], [(-7, 7)], 2),
    "erfc": (mpmath.erfc, [(-4, 11)], [(-6, 28)], 4),
    "ndtr": (mpmath.ncdf, [(-15, 6)], [(-39, 9)], 4),
    "expit": (lambda x: 1 / (1 + mpmath.exp(-x)), [(-105, 20)], [(-750, 40)], 3),
    "logit": (lambda p: mpmath.log(p / (1 - p)), [(0, 1)], [(0, 1)], 3),
    "gammaln": (mpmath.loggamma, [(0, 12)], [(0, 12)], 4),
    "gamma": (mpmath.gamma, [(-42, 35)], [(-180, 171)], 4),
    "_riemann_zeta": (mpmath.zeta, [(1, 40)], [(1, 60)], 4),
    "_zeta": (mpmath.zeta, [(1, 8), (0.1, 30)], [(1, 8), (0.1, 30)], 8),
}

pytestmark = [
    pytest.mark.filterwarnings("ignore::RuntimeWarning"),
    pytest.mark.parametrize("dtype", [np.dtype("f4"), np.dtype("f8")], ids=str),
]


def compute(name, *operands):
    return lanes.apply("scipy.special." + name, operands, operands[-1].dtype)


def scipy_ufunc(name):
    return getattr(pytest.importorskip("scipy.special._ufuncs"), name)


def arguments(name, dtype, count):
    _, single, double, _ = ACCURACY[name]
    rng, count = (
        np.random.default_rng(0),
        count // 10 if "zeta" in name else count,
    )  # mpmath is slow
    ranges = single if dtype == np.float32 else double
    operands = [rng.uniform(low, high, count).astype(dtype) for low, high in ranges]
    if "zeta" not in name:
        operands[0][::3] *= 2.0 ** -rng.integers(1, 40, count // 3)
    return operands


@pytest.mark.parametrize("name", ACCURACY)
def test_error_against_mpmath(name, dtype):
    truth, *_, bound = ACCURACY[name]
    operands = arguments(name, dtype, 1500)
    actual = compute(name, *operands)
    errors = mpmath_errors(actual, truth, operands)
    assert_none(errors > bound, operands, actual, errors)


@pytest.mark.parametrize("name", [*ACCURACY, "xlogy", "xlog1py"])
def test_special_values_against_scipy(name, dtype):
    ufunc = scipy_ufunc(name)
    operands = all_combinations([dtype] * ufunc.nin)
    # SciPy's intermediates overflow at these, where we give the true value.
    if name == "gammaln":
        operands = [operands[0][abs(operands[0]) != 5e-324]]
    elif name == "_zeta":
        operands = [operand[~(operands[0] > 1e30)] for operand in operands]
    actual, expected = compute(name, *operands), ufunc(*operands)
    close = np.isclose(actual, expected, 2000 * np.finfo(dtype).eps, 1e-37, equal_nan=True)
    assert_none(~close | differs_at_edges(actual, expected), operands, actual, expected)


def test_gammaln_of_large_and_negative_arguments(dtype):
    rng = np.random.default_rng(0)
    large = np.exp(rng.uniform(2, 0.9 * np.log(np.finfo(dtype).max), 300)).astype(dtype)
    assert mpmath_errors(compute("gammaln", large), mpmath.loggamma, [large]).max() <= 4
    negative = rng.uniform(-30, 0, 1000).astype(dtype)
    tolerance = 8 * np.finfo(dtype).eps  # absolute too, as the reflection cancels near its zeros
    expected = [float(mpmath.loggamma(x).real) for x in negative.tolist()]
    np.testing.assert_allclose(compute("gammaln", negative), expected, tolerance, tolerance)


def test_gamma_gives_exact_factorials(dtype):
    count = 14 if dtype == np.float32 else 23
    actual = compute("gamma", np.arange(1, count + 1, dtype=dtype))
    assert actual.tolist() == [math.factorial(n) for n in range(count)]


def test_zeta_left_of_its_pole(dtype):
    rng = np.random.default_rng(0)
    s = np.concatenate([rng.uniform(-1, 1, 60), rng.uniform(-55, 0, 60), [-1e-9, 0]]).astype(dtype)
    assert mpmath_errors(compute("_riemann_zeta", s), mpmath.zeta, [s]).max() <= 40


def test_hurwitz_zeta_of_negative_offsets(dtype):
    s, q = np.array([2, 4, 3], dtype), np.array([-0.5, -20.25, -3.75], dtype)
    np.testing.assert_allclose(
        compute("_zeta", s, q), scipy_ufunc("_zeta")(s, q), 8 * np.finfo(dtype).eps
    )


@pytest.mark.parametrize("name", ["eval_chebyt", "eval_chebyu", "eval_hermite", "eval_hermitenorm"])
def test_orthogonal_polynomials(name, dtype):
    points = np.append(np.linspace(-2.5, 2.5, 41), np.nan).astype(dtype)
    degree, x = np.meshgrid(np.arange(-4, 16), points, indexing="ij")
    actual = compute(name, degree.ravel(), x.ravel()).reshape(x.shape)
    expected = scipy_ufunc(name)(degree, x.astype(float))
    scale = np.fmax(abs(expected), np.nan_to_num(abs(expected[:, 19:22])).max(1, keepdims=True))
    wrong = (abs(actual - expected) > 200 * np.finfo(dtype).eps * scale) | (
        np.isnan(actual) != np.isnan(expected)
    )
    assert_none(wrong.ravel(), [degree.ravel(), x.ravel()], actual.ravel(), expected.ravel())
