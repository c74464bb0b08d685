"""Reductions that are like matrix products take several rows of results at once."""

import numpy as np
import pytest

import framejit
from framejit import ir
from tests.support import assert_matches_numpy


def taps(a, b):
    return np.sum(a.reshape(-1, 2, 3, 7, 1) * b.reshape(2, 3, 7, -1), axis=(1, 2, 3))


def shortest(a, b):
    return (a[:, :, None] + b).min(axis=1)


def product(a, b):
    return a.astype(np.int64) @ b.astype(np.int64)


@pytest.mark.parametrize("function", [taps, shortest, product])
@pytest.mark.parametrize(("rows", "totals"), [(7, 7), (30, 6), (13, 1)])
def test_rows_share_their_reads(function, rows, totals):
    rng = np.random.default_rng(rows)
    a, b = (rng.integers(-99, 99, shape).astype(np.float32) for shape in ((rows, 42), (42, 37)))
    assert_matches_numpy(function, a, b)
    loops = (x for x in framejit.capture(function, a, b).lowered().walk() if isinstance(x, ir.For))
    assert max((len(loop.results) for loop in loops), default=1) == totals
