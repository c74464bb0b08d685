"""Loops whose iterations a GPU does all at once, and results that need no wait."""

import numpy as np
import pytest

import framejit
from tests.codegen_gpu.host.test_residency import traffic
from tests.codegen_gpu.programs import normal, whole
from tests.support import ANY, assert_matches_numpy
from tools.gpu_benchmark.families.loops import binned_means, covariance_by_rows


@pytest.fixture(autouse=True)
def however_small(monkeypatch):
    for name in ("SORTED_WORK_FROM", "BATCHED_WORK_FROM"):
        monkeypatch.setattr(f"framejit.compiler.tuning.{name}", 1)


def readout(weights, samples):
    result = np.empty((len(samples), len(weights)), weights.dtype)
    for t, sample in enumerate(samples):
        result[t] = np.maximum(weights @ (sample - 1), 0)
    return result


def by_label(values, labels, count):
    totals, peaks = np.zeros(count), np.zeros(count, np.int64)
    for label in range(count):
        totals[label] = values[labels == label].sum()
        peaks[label] = np.count_nonzero(labels == label)
    return totals, peaks


def uniform(size):
    return np.random.default_rng(size).random(size)


PROGRAMS = {
    "triangle": (covariance_by_rows, normal(50, 90, dtype=np.float64)),
    "rows": (readout, normal(40, 50), normal(100, 50)),
    "bins": (binned_means, normal(3000, dtype=np.float64), uniform(3000), 100),
    "labels": (by_label, normal(3000), whole(3000, dtype=np.int64, high=120), 100),
}


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_launches_do_not_grow_with_the_iterations(name, cuda):
    assert_matches_numpy(*PROGRAMS[name], device="cuda", rtol=1e-4, atol=1e-5)
    done = traffic(cuda, *PROGRAMS[name])
    assert done["launches"] < 30 and done["downloads"] <= 3


def test_an_empty_bin_warns_as_in_numpy(cuda):
    keys = uniform(3000)
    keys[(keys > 0.5) & (keys < 0.53)] = 0.1
    with pytest.warns(RuntimeWarning):
        got = framejit.compile(binned_means, device="cuda")(keys, keys, 100)
    with pytest.warns(RuntimeWarning):
        np.testing.assert_allclose(got, binned_means(keys, keys, 100))


def test_bins_that_overlap(cuda):
    def windows(values, keys):
        result = np.zeros(40)
        for k in range(40):
            result[k] = values[(keys >= k / 40) & (keys < (k + 2) / 40)].sum()
        return result

    assert_matches_numpy(windows, uniform(900), uniform(900), device="cuda", rtol=1e-12, graphs=ANY)


def test_few_bins_are_not_left_to_a_thread_each(cuda):
    values = uniform(20_000)
    assert_matches_numpy(binned_means, values, values, 20, device="cuda", rtol=1e-12)


def test_a_total_is_returned_without_a_wait(fake_cupy):
    framejit.reset()
    x, before = whole(5000), framejit.cuda.counters()["downloads"]
    total, half = framejit.compile(lambda x: (x.sum(), x.max() / 2))(fake_cupy.asarray(x))
    assert framejit.cuda.counters()["downloads"] == before
    assert (total.shape, total.dtype, total.item()) == ((), x.sum().dtype, x.sum())
    assert half.item() == x.max() / 2


@pytest.mark.parametrize("size", [2048, 11_000])
def test_positions_of_a_mask(every_device, size, monkeypatch):
    monkeypatch.setattr("framejit.compiler.tuning.GPU_MASK_SPANS", 2)
    mask = uniform(size) < np.linspace(1.2, -0.1, size)
    assert_matches_numpy(lambda m: m.nonzero(), mask, device=every_device.kind)


def test_a_mask_and_its_opposite_are_counted_in_one_wait(cuda):
    def split(x, out):
        large = x > 3
        out[:2] = x[large][:2]
        return x[~large]

    def split_after_a_change(x, out):
        large = x > 3
        out[:2] = x[large][:2]
        large[:9] = True
        return x[~large]

    x, out = whole(3000, high=9), whole(2)
    assert_matches_numpy(split_after_a_change, x, out, device="cuda")
    assert_matches_numpy(split, x, out, device="cuda")
    assert traffic(cuda, split, x, out)["downloads"] == 3  # and the two arrays


@pytest.mark.parametrize("count", [40, 900])
def test_the_last_of_equal_indices_wins(cuda, count):
    def assign(x, rows, columns, values):
        x[::-1, 1:][rows, columns] = values

    indices = whole(count, high=20), whole(count, high=7)[::-1]
    assert_matches_numpy(assign, normal(20, 30), *indices, normal(count), device="cuda")
