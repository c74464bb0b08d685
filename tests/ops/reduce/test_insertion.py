"""Searches in tables that are even, nearly even and not even at all, with keys at every edge."""

import numpy as np
import pytest

from tests.support import assert_matches_numpy


def searches(table, keys):
    return np.searchsorted(table, keys), np.searchsorted(table, keys, "right")


def random_case(rng):
    length = int(rng.choice([1, 2, 3, 7, 40, 300]))
    jitter = rng.choice([0, 0.2, 0.39, 0.5, 3]) * rng.uniform(-1, 1, length)
    origin, step = rng.choice([0, -7.3, 1e15, -1e300]), rng.choice([1, 0.1, 3e-310, 1e297, 0])
    table = np.sort(origin + step * (np.arange(length) + jitter))
    table[-1] = rng.choice([table[-1]] * 6 + [np.inf, np.nan])
    near = [np.nextafter(table, way) for way in (-np.inf, np.inf)]
    between = origin + step * rng.uniform(-3, length + 3, 100)
    keys = np.concatenate([table, *near, between, [np.nan, np.inf, -np.inf, 0.0, -0.0]])
    return table, rng.permutation(keys)


@pytest.mark.parametrize("seed", range(60))
def test_floats(seed):
    assert_matches_numpy(searches, *random_case(np.random.default_rng(seed)), dynamic=True)


@pytest.mark.parametrize("seed", range(20))
def test_interpolation(seed):
    rng = np.random.default_rng(seed)
    table = np.linspace(-1, 2, 30) + rng.choice([0, 0.02, 0.05]) * rng.uniform(-1, 1, 30)
    keys = np.concatenate([table, rng.uniform(-2, 3, 89), [np.nan]]).reshape(12, 10).T
    assert_matches_numpy(lambda *args: np.interp(*args), keys, table, rng.random(30))


@pytest.mark.parametrize("seed", range(6))
def test_runs_of_keys_that_are_close(seed):
    rng = np.random.default_rng(seed)
    table = np.sort(np.append(rng.integers(0, 50, (1, 9, 900)[seed % 3]), [np.nan] * (seed % 2)))
    keys = np.round(25 + 30 * np.sin(np.arange(3 * 700) / 200), 1).reshape(3, 700)
    keys[1, 120:400] = keys[2, rng.integers(700)] = np.nan
    assert_matches_numpy(searches, table, keys[:, ::-1], dynamic=seed > 2)


@pytest.mark.parametrize("dtype", ["u1", "i4", "i8", "u8", "f2", "f4"])
@pytest.mark.parametrize("step", [1, 3])
def test_dtypes_that_float64_may_not_hold(dtype, step):
    top = np.iinfo(dtype).max if np.dtype(dtype).kind in "iu" else 200
    keys = np.array([top - k for k in range(100)], dtype)
    assert_matches_numpy(searches, keys[10:70:step][::-1].copy(), keys)


def test_bins():
    def binned(x, edges):
        return np.histogram(x, edges)[0], np.digitize(x, edges)

    x = np.round(np.random.default_rng(0).uniform(-0.2, 1.2, 500), 1)
    assert_matches_numpy(binned, x, np.linspace(0, 1, 11))
