"""A distance is compared by its square, and with the same outcome as by its root."""

import numpy as np
import pytest

import framejit
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)
LIMITS = [2, 2**0.5, 1, 0.1, 1e9, 0, -1, 1e-30, 1e30, np.inf, np.nan, *RNG.uniform(1, 2, 30)]


def by_root(x, y, limit):
    r = np.sqrt(x * x + y**2)
    return r < limit, r <= limit, limit < r, r >= limit


def by_hypot(x, y, limit):
    r = np.hypot(x, y)
    return r < limit, r <= limit, limit < r, r >= limit


def roots_on_the_usual_path(function, *args):
    nest = framejit.capture(function, *args).lowered().body
    loops = (node for node in nest.walk() if node.op == "forall")
    return sum(x.applies("sqrt", "hypot") for loop in loops for x in loop.body.nodes)


@pytest.mark.parametrize("dtype", [np.float32, np.float64])
@pytest.mark.parametrize("function", [by_root, by_hypot])
def test_points_on_the_circle_and_far_from_it(function, dtype):
    angles, compiled = RNG.uniform(0, 7, 2000), framejit.compile(function, fullgraph=True)
    # NumPy's `hypot` may differ from ours in the last bit, so ours is the reference.
    distance = framejit.compile(lambda x, y: np.hypot(x, y), fullgraph=True)
    special = np.meshgrid(*[[0, 1, np.inf, -np.inf, np.nan, 1e-38, 3e38]] * 2)
    for limit in map(dtype, LIMITS):
        with np.errstate(all="ignore"):
            circle = limit * np.cos(angles), limit * np.sin(angles)
            x, y = (np.append(*pair).astype(dtype) for pair in zip(circle, special, strict=True))
            r = np.sqrt(x * x + y**2) if function is by_root else distance(x, y)
            expected = r < limit, r <= limit, limit < r, r >= limit
            assert np.array_equal(compiled(x, y, limit), expected), limit
    assert roots_on_the_usual_path(function, x, y, limit) == 0


def test_a_root_that_may_warn_or_is_needed_stays():
    x = RNG.uniform(-1, 9, 100)
    for function in lambda x: np.sqrt(x) < 2, lambda x: np.where((r := np.hypot(x, 1)) < 2, r, 0):
        assert roots_on_the_usual_path(function, x) == 1
        assert_matches_numpy(function, x, rtol=1e-15)
