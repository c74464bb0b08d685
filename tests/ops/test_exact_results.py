"""Functions whose results have to be NumPy's to the last bit, on many random arguments."""

import numpy as np
import pytest

from tests.ops.harness import LEFT, runner
from tests.support import assert_matches_numpy


def assert_identical(got, want):
    assert got is not LEFT
    assert (got.dtype, got.shape, got.tobytes()) == (want.dtype, want.shape, want.tobytes())


@pytest.mark.parametrize("dtype", [None, "f4", "f2", "i4"])
def test_arange_takes_its_length_and_step_as_numpy_does(dtype):
    generator = np.random.default_rng(0)
    run = runner(np.arange, f"p, q, r, {dtype!r}", dict.fromkeys("pqr", 1.0))
    for _ in range(200):
        start, step = (round(generator.uniform(-3, 3), 1) for _ in range(2))
        stop = start + int(generator.integers(-2, 30)) * step
        if step:
            assert_identical(run(start, stop, step), np.arange(start, stop, step, dtype))


@pytest.mark.parametrize("endpoint", [True, False])
@pytest.mark.parametrize("cls", [float, np.float32])
def test_linspace(cls, endpoint):
    generator = np.random.default_rng(0)
    run = runner(np.linspace, f"p, q, r, {endpoint}", {"p": cls(0), "q": cls(1), "r": 2})
    for count in range(60):
        start, stop = map(cls, generator.normal(0, 9, 2))
        assert_identical(run(start, stop, count), np.linspace(start, stop, count, endpoint))


@pytest.mark.parametrize("dtype", ["f4", "f8"])
def test_histogram_puts_values_beside_an_edge_in_numpys_bin(dtype):
    generator = np.random.default_rng(0)
    names = {"v": np.zeros(2, dtype), "k": 3, "p": 0.0, "q": 1.0}
    run = runner(np.histogram, "v, k, (p, q)", names)
    for bins in range(1, 60):
        low, high = sorted(generator.normal(0, 5, 2).tolist())
        edges = np.linspace(low, high, bins + 1).astype(dtype)
        data = np.concatenate([edges, np.nextafter(edges, 99), np.nextafter(edges, -99)])
        for pair in zip(
            run(data, bins, low, high), np.histogram(data, bins, (low, high)), strict=True
        ):
            assert_identical(*pair)


@pytest.mark.parametrize("side", ["left", "right"])
def test_searchsorted_with_ties_and_nans(side):
    generator = np.random.default_rng(0)
    keys = np.array([*range(-1, 8), np.nan, np.inf])
    run = runner(np.searchsorted, f"v, w, {side!r}", {"v": keys, "w": keys})
    for size in (1, 2, 3, 4, 7, 8, 9, 19):
        table = np.sort(generator.choice(keys, size))
        for some in (keys, generator.choice(keys, 15 * size)):
            assert_identical(run(table, some), np.searchsorted(table, some, side))


@pytest.mark.parametrize("dtype", ["f2", "f4", "f8"])
def test_whole_powers_and_square_roots(dtype):
    x = np.array([0.0, -0.0, 1.7, -2.3, np.inf, -np.inf], dtype)
    for exponent in (0, 1, 2, -1, 0.5):
        with np.errstate(all="ignore"):
            want = x**exponent
        got = runner(pow, "v, p", {"v": x, "p": exponent}, "static")(x, exponent)
        np.testing.assert_array_equal(got, want, strict=True)
        np.testing.assert_array_equal(np.signbit(got[:2]), np.signbit(want[:2]))


def test_tiny_systems_pivot_and_leave_singular_matrices_to_numpy():
    generator = np.random.default_rng(0)
    for size in range(1, 7):
        a, b = np.eye(size), generator.normal(size=size)
        run = runner(np.linalg.solve, "m, v", {"m": a, "v": b}, "static")
        assert not any(node.op == "extern" for node in run.graph.walk())
        a = generator.permutation(a) + 0.1 * generator.normal(size=a.shape) * (1 - a)
        np.testing.assert_allclose(run(a, b), np.linalg.solve(a, b), 1e-12)
        a[-1] = 0.3 * a[:-1].sum(0)
        assert run(a, b) is LEFT


@pytest.mark.parametrize("dtype", ["f8", "f2", "i1", "?"])
@pytest.mark.parametrize("dynamic", [False, True])
def test_the_first_extreme_of_a_long_array_is_found(dtype, dynamic):
    x = np.random.default_rng(0).integers(0, 9000, 20_001) // 8995
    x = x.astype(dtype)
    assert_matches_numpy(lambda x: (x.argmax(), (~(x == 0)).argmin()), x, dynamic=dynamic)
    x[[-1, 15_000]] = np.nan if dtype[0] == "f" else 1
    assert_matches_numpy(lambda x: (x.argmax(), x[::-1].argmin()), x, dynamic=dynamic)
