"""Sorts and their kin by our own kernels, by merging and by radix."""

import numpy as np
import pytest

import framejit
from framejit.compiler import tuning
from tests.codegen_gpu.programs import normal, whole
from tests.codegen_gpu.routines.checks import assert_on_device

SPECIALS = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1.0]


@pytest.fixture(params=["merge", "radix"])
def algorithm(request, monkeypatch):
    for name in ("GPU_MERGED_ROW", "GPU_MERGED_KEYS"):
        monkeypatch.setattr(tuning, name, 2**40 if request.param == "merge" else 0)


def awkward(dtype, *shape):
    """With ties, and with the extremes of the dtype."""
    rng, dtype = np.random.default_rng(shape), np.dtype(dtype)
    if dtype.kind == "b":
        return rng.random(shape) < 0.5
    if dtype.kind == "f":
        x, extremes = rng.standard_normal(shape).astype(dtype), np.array(SPECIALS, dtype)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        x, extremes = rng.integers(low, high, shape, dtype), np.array([low, high, 0, 1], dtype)
    return np.where(rng.random(shape) < 0.2, rng.choice(extremes, shape), x)


def both(x):
    return np.sort(x) + x.dtype.type(0), np.argsort(x, kind="stable")  # The sum makes zeros alike.


def test_every_language_sorts(algorithm, every_device):
    assert_on_device(every_device, lambda x: x.argsort(kind="stable"), awkward("f4", 4200))


def test_wide_keys(algorithm, cuda):
    assert_on_device(cuda, both, awkward("f8", 3200))


def test_a_stable_sort_keeps_the_order_of_zeros_and_nans(cuda):
    x = awkward("f8", 40, 30)
    got = assert_on_device(cuda, lambda x: np.sort(x, 0, stable=True), x)
    assert got.tobytes() == np.sort(x, 0, stable=True).tobytes()


def test_one_plan_takes_any_shape(algorithm, cuda):
    compiled = framejit.compile(lambda x: np.sort(x, 0), device="cuda", dynamic=True)
    for shape, high in [((50, 5), 9), ((4200, 2), 70_000), ((2, 2), 2**31), ((513, 2), 1)]:
        x = whole(*shape, dtype=np.int64, high=high) - 4
        np.testing.assert_array_equal(compiled(x), np.sort(x, 0))
    assert framejit.stats().graphs == 1


def test_unique_and_lexsort(cuda):
    def function(x, k):
        values = np.unique(x[x != 0], return_counts=True)
        return values, np.unique(k, True, True), np.unique(k[k < 0]), np.lexsort((x[:20], k[0]))

    assert_on_device(cuda, function, awkward("f8", 300), whole(3, 20, high=9))


def test_partitions_have_their_ranks_in_place(cuda):
    def function(x, k):
        return np.partition(x, k, 0)[k], x[np.argpartition(x[:, 0], [2, -1])[2]]

    assert_on_device(cuda, function, normal(60, 3), 20)
    compiled = framejit.compile(lambda x, k: np.partition(x, k[0]), device="cuda")
    compiled(normal(60), np.array([59]))
    with pytest.raises(ValueError, match="out of bounds"):
        compiled(normal(60), np.array([60]))


def test_medians_and_quantiles(cuda):
    def function(x, holes):
        skipping = np.nanmedian(holes, 1), np.nanquantile(holes, [0.1, 0.5], 1)
        return np.median(x, 0), np.quantile(x, 0.3), np.percentile(x, [5, 50], 1), skipping

    holes = np.where(whole(4, 50) < 30, np.nan, normal(4, 50, dtype=float))
    assert_on_device(cuda, function, normal(40, 30), holes, rtol=1e-5)


def test_histograms_are_counted_by_groups(cuda):
    def function(x, k):
        return np.histogram(x, 20, (-2, 2)), np.bincount(k)

    args = normal(70_000), whole(70_000, high=5000)
    assert_on_device(cuda, function, *args)
    assert "histogram_" in framejit.capture(function, *args).source("hip")


@pytest.mark.parametrize("dtype", ["?", "u1", "i2", "u4", "i4", "i8", "u8", "f2", "f4", "f8"])
def test_every_dtype_and_size(dtype, algorithm, real):
    compiled = framejit.compile(both, device="cuda", dynamic=True)
    for shape in [(3, 300_001), (2, 4096), (700, 33), (50, 3073)]:
        x = awkward(dtype, *shape)
        for got, want in zip(compiled(x), (np.sort(x, stable=True), both(x)[1]), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    assert framejit.stats().graphs
