"""Sorts and their kin by our own kernels, by merging, by samples and by radix."""

import numpy as np
import pytest

import framejit
from framejit.compiler import tuning
from tests.codegen_gpu.programs import normal, whole
from tests.codegen_gpu.routines.checks import assert_on_device, only_with_a_gpu

SPECIALS = [np.nan, -np.nan, np.inf, -np.inf, 0.0, -0.0, 5e-324, 1.0]


def choose(algorithm, monkeypatch):
    for name in ("GPU_MERGED_ROW", "GPU_MERGED_KEYS"):
        monkeypatch.setattr(tuning, name, 2**40 if algorithm == "merge" else 0)
    if algorithm == "radix":
        monkeypatch.setattr(tuning, "GPU_BUCKETS_PER_THREAD", ())


@pytest.fixture(params=["merge", only_with_a_gpu("radix")])
def algorithm(request, monkeypatch):
    choose(request.param, monkeypatch)


@pytest.fixture
def small_buckets(monkeypatch):
    """With so few samples, many buckets are too long for a group."""
    choose("samples", monkeypatch)
    monkeypatch.setattr(tuning, "GPU_SAMPLE_SORT_TILE", (128, 3))
    monkeypatch.setattr(tuning, "GPU_BUCKETS_PER_THREAD", (2,))
    monkeypatch.setattr(tuning, "GPU_SAMPLES_PER_BUCKET", 1)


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


@pytest.mark.parametrize("way", ["merge", "radix"])
def test_every_language_sorts(way, every_language, monkeypatch):
    choose(way, monkeypatch)
    assert_on_device(every_language, lambda x: x.argsort(kind="stable"), awkward("f4", 4200))


def test_wide_keys(algorithm, cuda):
    assert_on_device(cuda, both, awkward("f8", 3200))


def test_one_sample_sort_takes_any_rows(small_buckets, cuda):
    compiled = framejit.compile(lambda x: x.argsort(kind="stable"), device="cuda", dynamic=True)
    ordered = np.arange(3000.0).reshape(2, -1)
    too_long = awkward("f8", 2, 49_000)  # for so few buckets
    for x in (awkward("f8", 2, 3000), awkward("f8", 3, 2), ordered, 0 * ordered, too_long):
        np.testing.assert_array_equal(compiled(x), x.argsort(kind="stable"))
    assert framejit.stats().graphs == 1


@pytest.mark.parametrize("dtype", [only_with_a_gpu("f8"), "u4"])
def test_evenly_spread_keys_go_through_bins(dtype, small_buckets, cuda):
    x = np.random.default_rng(0).uniform(1, 3000, 4000).astype(dtype)
    assert_on_device(cuda, (lambda x: np.sort(x)) if dtype == "u4" else lambda x: x.argsort(), x)


def test_only_the_buckets_of_a_quantiles_ranks_are_sorted(small_buckets, cuda, monkeypatch):
    monkeypatch.setattr(tuning, "GPU_SAMPLES_PER_BUCKET", 50)  # in two runs
    x = whole(4321, dtype=np.int32, high=900)
    assert_on_device(cuda, lambda x: np.quantile(x, [0.9, 0, 0.37]), x)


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
@pytest.mark.parametrize("way", ["merge", "samples", "radix"])
def test_every_dtype_and_size(dtype, way, real, monkeypatch):
    choose(way, monkeypatch)
    compiled = framejit.compile(both, device="cuda", dynamic=True)
    for shape in [(3, 300_001), (2, 4096), (700, 33), (50, 3073)]:
        x = awkward(dtype, *shape)
        for got, want in zip(compiled(x), (np.sort(x, stable=True), both(x)[1]), strict=True):
            np.testing.assert_array_equal(got, want, strict=True)
    assert framejit.stats().graphs


@pytest.mark.parametrize("dtype", ["f4", "i8"])
def test_millions_of_keys_in_any_order(dtype, real):
    def function(x):
        for _ in range(2):
            x = np.sort(x[::-1])
        return x

    count = 3_000_017
    compiled = framejit.compile(lambda x: (function(x), np.median(x)), device="cuda")
    places = np.arange(count)
    for x in (normal(count) * 1e6, places, places % 1024, places * 0, 2.0 ** (places % 60)):
        ordered, median = compiled(x := x.astype(dtype))
        np.testing.assert_array_equal(ordered, np.sort(x), strict=True)
        assert median == np.median(x)
    assert framejit.stats().graphs == 1
