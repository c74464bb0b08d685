"""Operands for the library's tests, and ways to compare results."""

import itertools

import numpy as np
import pytest


def special_values(dtype):
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return np.array([False, True])
    if dtype.kind in "iu":
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        small = [0, 1, 2, 3, 7, 8, 12, 15, 16, 31, 32, 63, 64, 65, 127, 150, 1074, 2098]
        values = {low, low + 1, high - 1, high, high // 2 + 1, *small, *(-n for n in small)}
        return np.array(sorted(n for n in values if low <= n <= high), dtype)
    if dtype.kind == "c":
        parts = [0.0, -0.0, 1.0, -1.0, 0.5, -2.0, np.inf, -np.inf, np.nan]
        return np.array([complex(*pair) for pair in itertools.product(parts, parts)], dtype)
    info = np.finfo(dtype)
    edges = [info.smallest_subnormal, info.smallest_normal, info.eps, info.max, np.inf]
    values = np.array([0, 0.1, 0.5, 1, 2, 2.5, 3, 1000, *edges], dtype)
    return np.concatenate([values, -values, np.array([np.nan], dtype)])


def all_combinations(dtypes):
    grids = np.meshgrid(*map(special_values, dtypes), indexing="ij")
    return [grid.ravel() for grid in grids]


def random_values(rng, dtype, count):
    """Half are of everyday size, and half have random bits."""
    dtype = np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(count) < 0.5
    if dtype.kind == "c":
        return random_values(rng, np.finfo(dtype).dtype, 2 * count).view(dtype)
    wild = np.frombuffer(rng.bytes(count // 2 * dtype.itemsize), dtype)
    with np.errstate(all="ignore"):
        tame = rng.normal(0, 10, count - len(wild))
        tame = tame.astype(np.int64) if dtype.kind in "iu" else tame
        return np.concatenate([tame.astype(dtype), wild * dtype.type(1)])  # no signalling NaN


def differs(actual, expected, signed_zeros=True):
    """Where two arrays have different bits, with all NaNs counted as one."""
    assert actual.dtype == expected.dtype
    if actual.dtype.kind in "biu":
        return actual != expected
    if actual.dtype.kind == "c":
        real = differs(actual.real, expected.real, signed_zeros)
        return real | differs(actual.imag, expected.imag, signed_zeros)
    same = (actual == expected) & (
        (np.signbit(actual) == np.signbit(expected)) | (not signed_zeros)
    )
    return ~(same | (np.isnan(actual) & np.isnan(expected)))


def assert_none(wrong, operands, actual, expected):
    lines = [
        f"{[str(operand[i]) for operand in operands]}: {actual[i]!s}, not {expected[i]!s}"
        for i in np.flatnonzero(wrong)[:8]
    ]
    assert not lines, f"{wrong.sum()} wrong\n" + "\n".join(lines)


def real_arguments(rng, dtype, count):
    """A mix of every size of number, the unit interval's neighbourhood, and the range of exp."""
    reach = 1.1 * float(np.log(np.finfo(dtype).max))
    near_one = 1 + rng.uniform(-1, 1, count // 8) * 2.0 ** -rng.integers(0, 50, count // 8)
    spread = [rng.uniform(-2, 2, count // 4), rng.uniform(-reach, reach, count // 8), near_one]
    return rng.permutation(
        np.concatenate([random_values(rng, dtype, count // 2), *spread], dtype=dtype)
    )


def ulp_errors(actual, truth):
    """The distances from values of higher precision, in units of the last place of those."""
    info = np.finfo(actual.dtype)
    with np.errstate(all="ignore"):
        nearest = truth.astype(actual.dtype)
        exponent = np.frexp(np.clip(abs(truth), info.smallest_normal, info.max))[1]
        errors = np.ldexp(abs(actual - truth), info.nmant + 1 - exponent).astype(float)
    agree = ~np.isfinite(nearest) & ~differs(actual, nearest)
    return np.where(agree, 0, np.where(np.isnan(errors), np.inf, errors))


def mpmath_errors(actual, function, operands):
    """The same measure against an mpmath function, whose results must be real and in range."""
    mpmath = pytest.importorskip("mpmath")
    info, errors = np.finfo(actual.dtype), []
    with mpmath.workprec(120):
        for value, *arguments in zip(
            *(array.tolist() for array in (actual, *operands)), strict=True
        ):
            truth = function(*map(mpmath.mpf, arguments))
            exponent = mpmath.frexp(max(abs(truth), float(info.smallest_normal)))[1]
            errors.append(float(mpmath.ldexp(abs(value - truth), info.nmant + 1 - exponent)))
    return np.nan_to_num(errors, nan=np.inf)


def differs_at_edges(actual, expected):
    """Where a NaN or an infinity is not matched, or a zero has the wrong sign."""
    edge = ~np.isfinite(expected) | ~np.isfinite(actual) | ((expected == 0) & (actual == 0))
    return edge & differs(actual, expected)


needs_long_double = pytest.mark.skipif(
    np.finfo(np.longdouble).nmant < 63, reason="long double is no wider than double here"
)
