"""Short rows that run as one leave the elements between them alone."""

import numpy as np
import pytest

import framejit
from framejit import codegen_cpp
from tests.codegen_cpp.nests import fenced_pages
from tests.support import assert_matches_numpy


def is_joined(function, *args):
    lowered = framejit.capture(function, *args).lowered()
    return "rows." in codegen_cpp.assembly(lowered, "x86_64-unknown-linux-gnu:x86-64-v4")


def plane(out, a):
    out[1:-1, 1:-2] = a[2:, 1:-2] - a[:-2, :-3] * a[1:-1, 3:] + a[1:-1, 1:-2]


def volume(out, a):
    out[1:, 1:, :-1] += a[:-1, 1:, 1:] - a[1:, :-1, :-1] + a[1:, 1:, 1:]


@pytest.mark.parametrize("seed", range(12))
def test_grids_of_any_shape(seed):
    rng, function = np.random.default_rng(seed), (plane, volume)[seed % 2]
    shape = (*[20] * (seed % 2), int(rng.integers(14, 150)), int(rng.integers(13, 70)))
    out, a = rng.integers(0, 100, (2, *shape)).astype(["f8", "f4", "i4"][seed % 3])
    assert_matches_numpy(function, out, a)
    assert is_joined(function, out, a)


def test_up_to_unreadable_pages():
    out, a = (fenced_pages(2).view("f8").reshape(32, 32) for _ in range(2))
    a[:] = np.random.default_rng(0).random(a.shape)
    expected = out.copy()
    plane(expected, a), framejit.compile(plane)(out, a)
    assert np.array_equal(out, expected) and is_joined(plane, out, a)


def test_the_gaps_raise_no_flag(recwarn):
    def ratio(out, a):
        out[1:, 1:-1] = (a[1:, 1:-1] - a[:-1, 1:-1]) / a[1:, 1:-1]

    out, a = np.ones((2, 40, 30))
    a[:, 0], a[:, -1] = np.inf, 0
    compiled = framejit.compile(ratio)
    for _ in range(6):
        compiled(out, a)
    assert not recwarn and not out[1:, 1:-1].any() and is_joined(ratio, out, a)


def test_rows_that_need_their_indices_stay_apart():
    def ramp(out, a):
        out[1:, 1:] = a[:-1, 1:] + a[1:, :-1] * np.arange(39)[:, None]

    def weighted(out, a):
        out[1:, 1:] = a[:-1, 1:] + a[1:, :-1] * a[0, 1:]

    for function in (ramp, weighted):
        out, a = np.random.default_rng(0).random((2, 40, 30))
        assert_matches_numpy(function, out, a)
        assert not is_joined(function, out, a)
