"""Nests that transpose take a few rows at once, for any sizes and types."""

import numpy as np
import pytest

import framejit
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import likely_trips
from tests.compiler.schedule.plans import Plan
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)


def turned(a):
    return a.T.copy()


def mixed(a):
    return np.ascontiguousarray(a[:-1].T) + a[1:].T[:, ::-1]


def two_ways(a):
    rows, columns = np.empty_like(a), np.empty_like(a, order="F")
    for i in range(a.shape[0]):
        for j in range(a.shape[1]):
            rows[i, j] = a[i, j] + a[i, j]
            columns[i, j] = a[i, j]
    return rows, columns


@pytest.mark.parametrize("function", [turned, mixed, two_ways])
@pytest.mark.parametrize(
    ("shape", "dtype", "dynamic"),
    [
        ((37, 43), "f8", None),
        ((70, 21), "f4", True),
        ((1100, 35), "i8", None),
        ((33, 9), "i2", None),
    ],
)
def test_transpositions_agree_with_numpy(function, shape, dtype, dynamic, monkeypatch):
    monkeypatch.setattr(tuning, "SQUARES_FROM", 0)
    with framejit.config.patch(cache=False):
        assert_matches_numpy(function, RNG.integers(0, 999, shape).astype(dtype), dynamic=dynamic)


@pytest.mark.parametrize(("function", "access"), [(turned, "load"), (two_ways, "store")])
def test_adjacent_elements_of_a_lane_move_together(function, access):
    assert f"{access} <4 x double>" in framejit.capture(function, np.ones((400, 400))).source(
        "llvm"
    )


@pytest.mark.parametrize("axes", [(2, 0, 1), (2, 1, 0), (3, 1, 2, 0)])
def test_a_volume_is_transposed_as_a_matrix_is(axes):
    def permuted(a):
        return a.transpose(axes).copy()

    volume = RNG.random((41, 45, 43) if len(axes) == 3 else (17, 16, 18, 19))
    assert_matches_numpy(permuted, volume)
    assert "load <4 x double>" in framejit.capture(permuted, volume).source("llvm")


def test_the_loops_around_a_column_major_volume_take_their_longest_steps_first():
    def doubled(a):
        for i in range(a.shape[0]):
            for j in range(a.shape[1]):
                for k in range(a.shape[2]):
                    a[i, j, k] *= 2

    plan = Plan(doubled, np.asfortranarray(RNG.random((30, 40, 50))))
    assert [likely_trips(loop) for loop in plan.nodes("forall")] == [50, 40, 30]
