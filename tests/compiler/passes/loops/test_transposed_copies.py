"""Columns that a loop reads many times come from a copy in the other order."""

import numpy as np
import pytest

from framejit import ir
from framejit.compiler import tuning
from tests.compiler.passes.batching.lowering import nodes_after_loops
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def small_work(monkeypatch):
    monkeypatch.setattr(tuning, "TRANSPOSED_WORK_FROM", 1)


def has_copy(function, *args):
    copies = (x for x in nodes_after_loops(function, *args) if isinstance(x, ir.Map))
    return any(x.fn == "identity" and x.result.array.strides[0] == 1 for x in copies)


def by_slices(c, a):
    for i in range(len(c)):
        for k in range(a.shape[1]):
            c[i, : i + 1] += a[i, k] * a[: i + 1, k] - a[i::-1, -1 - k]


def by_elements(c, a):
    for i in range(len(c)):
        for k in range(a.shape[1]):
            for j in range(i + 1):
                c[i, j] += a[i, k] * a[j, k]


def by_dots(c, a):
    for i in range(len(c)):
        for j in range(a.shape[1]):
            for k in range(len(a)):
                c[i, j] += a[k, 0] * a[k, j]


@pytest.mark.parametrize("function", [by_slices, by_elements, by_dots])
def test_only_columns_that_are_not_summed_down_are_copied(function):
    c, a = RNG.random((41, 41)), RNG.random((41, 19))
    assert has_copy(function, c, a) == (function is not by_dots)
    assert_matches_numpy(function, c, a)


def test_a_matrix_that_the_loop_may_write_is_not_copied():
    c = RNG.random((41, 41)) / 100
    assert not has_copy(by_slices, c, c[:, :19])
    assert not has_copy(by_elements, c, c)
    assert_matches_numpy(by_elements, c, c)


def test_nor_is_one_for_which_there_is_no_room():
    assert not has_copy(by_slices, np.ones((400, 400)), np.ones((400, 400)))
