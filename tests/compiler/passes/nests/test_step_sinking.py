"""Steps that a vector takes in registers, and stops taking once they change nothing."""

import random

import numpy as np
import pytest

import framejit
from framejit import ir
from framejit.compiler import tuning
from tests.compiler.passes.batching.lowering import defined
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(tuning, "BLOCK_IN_PLACE", 64)
    monkeypatch.setattr(tuning, "BLOCK_STREAMING", 64)


def outcome(function, *args):
    """What has become of its loop of steps."""
    nests = (
        x for x in framejit.capture(function, *args).lowered().walk() if isinstance(x, ir.Forall)
    )
    steps = [x for nest in nests if nest.vector for x in nest.body.nodes if isinstance(x, ir.For)]
    stops = any(isinstance(x, ir.If) and x.is_optional for loop in steps for x in loop.walk())
    return "stops" if stops else "sunk" if steps else "plain"


def in_place(c, radius, steps):
    z, count = np.zeros_like(c), np.zeros(c.shape, int)
    for n in range(steps):
        inside = np.abs(z) < radius
        count[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    return z, count


def with_new_arrays(c, radius, steps):
    z, count = c.copy(), np.zeros(c.shape, np.int32)
    for _ in range(steps):
        gone = np.abs(z) > radius
        z, count = np.where(gone, z, z * z + c), count + ~gone
    return z, count


def with_a_lasting_mask(c, radius, steps):
    z, count, alive = np.zeros_like(c), np.zeros(c.shape, int), np.ones(c.shape, bool)
    for n in range(steps):
        z[alive] = z[alive] * z[alive] + c[alive]
        alive &= np.abs(z) <= radius
        count[alive] = n
    return z, count, alive


def with_a_growing_limit(c, radius, steps):
    z = np.zeros_like(c)
    for n in range(steps):
        z = np.where(np.abs(z) < radius + n, z * z + c, z)
    return z


@pytest.mark.parametrize(
    ("function", "stops"),
    [
        (in_place, True),
        (with_new_arrays, True),
        (with_a_lasting_mask, True),
        (with_a_growing_limit, False),
    ],
)
def test_escape_times(function, stops):
    c = np.linspace(-2, 1, 61) + 1j * np.linspace(-1.2, 1.2, 37)[:, None]
    assert (outcome(function, c, 2.0, 20) == "stops") == stops
    assert_matches_numpy(function, c, 2.0, 20, rtol=1e-9)


def by_rows(c, a, b, terms):
    for i in range(len(c)):
        weight = 1.0
        for k in range(terms):
            c[i] += weight * a[i, k] * b[k]
            weight *= 0.5
        c[i, 0] += weight


def by_elements(c, a, b, terms):
    for i in range(len(c)):
        for k in range(terms):
            for j in range(c.shape[1]):
                c[i, j] += a[i, k] * b[k, j]


@pytest.mark.parametrize("function", [by_rows, by_elements])
def test_a_row_of_sums_keeps_its_bits(function):
    c, a, b = RNG.random((9, 45)), RNG.random((9, 37)), RNG.random((37, 45))
    assert outcome(function, c, a, b, 37) == "sunk"
    compiled = framejit.compile(function)
    for terms in 37, 16, 1, 0, -3:
        expected, found = c.copy(), c.copy()
        function(expected, a, b, terms), compiled(found, a, b, terms)
        assert np.array_equal(found, expected)


def test_the_unused_side_of_a_stopped_element_still_warns():
    def grow(x, steps):
        for _ in range(steps):
            x = np.where(x < 10, x * x + 1, x)
        return x

    x = np.full(2000, 1e200)
    assert outcome(grow, x, 20) == "stops"
    with pytest.warns(RuntimeWarning, match="overflow encountered in multiply"):
        framejit.compile(grow)(x, 20)


def masked_steps(seed):
    pick = random.Random(seed).choice
    test = pick(["x < 40", "x < 40", "x + y < 60", "x < 3 * k", "x < t", "(x < 50) & on", "on"])
    updates = [
        pick(["x = np.where(m, x * 1.5 + c, x)", "x[m] += c[m] + k", "x = np.where(~m, x, x + y)"]),
        pick(["y = np.where(m, y + 1, y)", "y[m] = k", "y = np.where(m, x, y)", "y = y + m"]),
        pick(
            ["n += m", "n = n + m", "n[m] = k", "n[m] = k", "n[~m] += 1", "n = np.where(m, k, 0)"]
        ),
        pick(["on &= x < 30", "on[x > 30] = False", "on = x < 30", "on = on ^ m", "t += 2.5"]),
    ]
    lines = ["x, y, n, on, t = c * 50, c.copy(), np.zeros(len(c), int), c < 0.9, 9.0"]
    lines += ["for k in range(steps):", *(f"    {x}" for x in [f"m = {test}", *updates])]
    return "def f(c, steps):\n" + "".join(f"    {x}\n" for x in [*lines, "return x, y, n, on, t"])


def test_generated_steps():
    # Neighbours are alike, so that whole vectors do stop.
    c, seen = np.sort(RNG.random(1003)), set()
    for seed in range(16):
        function = defined(masked_steps(seed))
        seen.add(outcome(function, c, 25))
        assert_matches_numpy(function, c, 25, graphs=None)
    assert seen >= {"stops", "plain"}
