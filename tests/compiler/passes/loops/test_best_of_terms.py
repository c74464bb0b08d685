"""A loop that only keeps the best of its integer terms is a reduction."""

import itertools

import numpy as np
import pytest

import framejit
from framejit import ir
from framejit.compiler import tuning
from tests.compiler.passes.batching.lowering import defined, nodes_after_loops
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)
UPDATES = {
    "t[i, j] = max(t[i, j], x)": True,
    "t[i, j] = np.minimum(x, t[i, j])": True,
    "if x <= t[i, j]: t[i, j] = x": True,
    "best = min(best, x)": True,
    "if best < x: best = x": True,
    "if x > w[j]: t[i, j] = x": False,
    "t[i, j] = max(t[i, j], x - t[i, k + 1])": False,
    "best = max(best, x - best)": False,
}


@pytest.fixture(autouse=True)
def small_tables(monkeypatch):
    monkeypatch.setattr(tuning, "SEARCHED_FROM", 1)
    monkeypatch.setattr(tuning, "TRANSPOSED_WORK_FROM", 1)
    monkeypatch.setattr(tuning, "TRANSPOSED_READS_FROM", 1)


def over_intervals(update):
    return defined(f"""def f(w):
    n = len(w)
    t = np.zeros((n, n), w.dtype)
    for i in range(n - 1, -1, -1):
        for j in range(i, n):
            t[i, j] = best = w[i] ^ w[j]
            for k in range(i, j):
                x = t[i, k] + t[k + 1, j] - w[k]
                {update}
            {"t[i, j] = best" if "best" in update else ""}
    return t""")


@pytest.mark.parametrize(
    ("update", "dtype"), list(zip(UPDATES, itertools.cycle(["i4", "i8", "u1"])))
)
def test_tables_over_intervals(update, dtype):
    function, w = over_intervals(update), RNG.integers(-50, 50, 45).astype(dtype)
    nodes = nodes_after_loops(function, w)
    assert any(isinstance(x, ir.Forall) and x.results for x in nodes) == UPDATES[update]
    assert any(isinstance(x, ir.Map) and x.fn == "identity" for x in nodes) == UPDATES[update]
    assert_matches_numpy(function, w)


@pytest.mark.parametrize("update", ["t[i] = max(old, x[i, k])", "if x[i, k] > old: t[i] = x[i, k]"])
def test_an_element_that_was_read_before_the_loop_is_not_the_best_so_far(update):
    function = defined(f"""def f(x, t):
    for i in range(len(x)):
        old = t[i]
        for k in range(len(x)):
            {update}""")
    assert_matches_numpy(function, RNG.integers(0, 120, (40, 40)), RNG.integers(0, 90, 40))


def test_a_term_that_wraps_still_warns():
    function = framejit.compile(over_intervals("t[i, j] = max(t[i, j], x)"))
    with pytest.warns(RuntimeWarning, match="overflow encountered in scalar"):
        function(np.arange(40, dtype=np.int32) << 25)
    assert framejit.stats().graphs
