"""Stencils that take several steps at a time give the same bits, and a poll finds a whole step."""

import math
import types

import numpy as np
import pytest

import framejit
from framejit import logs
from framejit.compiler.pipeline import lower
from tests.comparison import assert_same
from tests.compiler.passes.batching.lowering import defined
from tests.compiler.passes.loops.test_polled_loops import seen_during
from tests.compiler.passes.steps.generated_steps import lower_thresholds, stencil
from tests.support import ANY, assert_matches_numpy, copy_arguments

TILED = "steps at a time"


def verdicts(function, *args, **options):
    with logs.recording("loops") as messages:
        assert_matches_numpy(function, *args, **options)
    return "\n".join(text for _, text in messages)


def check_seed(seed, monkeypatch):
    lower_thresholds(monkeypatch, seed)
    source, args = stencil(seed)
    print(source)
    function = defined(source)
    log = verdicts(function, *args, dynamic=seed % 4 == 3)
    compiled = framejit.compile(function, dynamic=seed % 4 == 3)
    for steps in (0, 1, 2, 3, 19):
        expected, actual = (copy_arguments((*args[:-1], steps)) for _ in range(2))
        assert_same((function(*expected), expected), (compiled(*actual), actual), f"{steps} steps")
    return log


@pytest.mark.parametrize("seeds", [range(8), range(8, 16), range(16, 24)])
def test_generated_stencils(seeds, monkeypatch):
    assert sum(TILED in check_seed(seed, monkeypatch) for seed in seeds) >= 3


def jacobi(a, b, steps):
    for _ in range(steps):
        b[1:-1, 1:-1] = (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2]) / 4
        a[1:-1, 1:-1] = (b[2:, 1:-1] + b[:-2, 1:-1] + b[1:-1, 2:] + b[1:-1, :-2]) / 4


def grids(*shape):
    return [np.random.default_rng(k).random(shape) for k in range(2)]


def test_only_grids_beyond_the_cache_are_tiled():
    assert TILED in verdicts(jacobi, *grids(400, 400), 30)
    assert TILED not in verdicts(jacobi, *grids(100, 100), 300)


def test_long_rows_are_cut_too():
    assert " by " in verdicts(jacobi, *grids(64, 6000), 12)


def test_a_graph_for_any_size_takes_grids_too_small_for_its_blocks():
    compiled = framejit.compile(jacobi, dynamic=True)
    with logs.recording("loops") as messages:
        for rows in (400, 2, 3, 9, 40, 41, 200):
            expected, actual = grids(rows, 400), grids(rows, 400)
            jacobi(*expected, 31), compiled(*actual, 31)
            assert_same(expected, actual, f"{rows} rows")
    assert framejit.stats().graphs == 1 and any(TILED in text for _, text in messages)


@pytest.mark.parametrize("axes", [1, 2])
def test_the_tiles_of_a_launch_may_run_in_any_order(axes, monkeypatch):
    """The interpreter takes them backwards."""
    lower_thresholds(monkeypatch)
    monkeypatch.setattr("framejit.compiler.tuning.ENOUGH_TILED_ROWS", 99 * (axes - 1))
    expected, actual = grids(24, 14), grids(24, 14)
    with logs.recording("loops") as messages:
        jacobi(*expected, 5), framejit.compile(jacobi, backend=lower)(*actual, 5)
    assert_same(expected, actual, "interpreted")
    assert any(TILED in text and (" by " in text) == (axes == 2) for _, text in messages)


def test_a_scalar_function_keeps_the_bits_that_it_has_outside_a_nest(monkeypatch):
    def driven(a, b, steps):
        for t in range(steps):
            a[0] = math.exp(t / 37) * math.sin(t / 3)
            b[1:] += a[:-1]
            a[1:-1] = b[2:] - b[1:-1]

    lower_thresholds(monkeypatch)
    assert TILED in verdicts(driven, *grids(40, 8), 300)


@pytest.mark.parametrize("last", [0, 1, 5, 6, 13])
def test_an_error_comes_in_its_own_step(last, monkeypatch):
    def driven(a, b, last):
        for t in range(last + 20):
            b[1:] += a[:-1]
            a[0] = math.sqrt(last - t)
            a[1:-1] = b[2:] - b[1:-1]

    lower_thresholds(monkeypatch)
    assert TILED in verdicts(driven, *grids(40, 8), last, graphs=ANY, breaks=ANY)


def in_place(u, steps):
    for _ in range(steps):
        u[1:-1, 1:-1] = np.maximum(np.maximum(u[2:, 1:-1], u[:-2, 1:-1]), u[1:-1, 2:]) + 1


def test_a_poll_finds_every_row_at_one_step():
    u = np.zeros((500, 500))
    assert TILED in verdicts(in_place, u, 100)
    seen = seen_during(in_place, (u,), lambda: (u[1:-1, 1:-1].min(), u.max()))
    assert all(least == most for least, most in seen) and seen[0] < seen[-1]


def test_arrays_that_a_poll_has_shown_are_not_written_over():
    def leapfrog(state, steps):
        for _ in range(steps):
            new = state.old + 2
            new[1:-1] = np.maximum(state.now[2:], state.now[:-2]) + 1
            state.old, state.now = state.now, new

    def look():
        return [(array, array.copy()) for array in (state.old, state.now)]

    state = types.SimpleNamespace(old=np.zeros((500, 500)), now=np.ones((500, 500)))
    with logs.recording("loops") as messages:
        seen = seen_during(leapfrog, (state,), look)
    assert any(TILED in text for _, text in messages)
    for (old, old_then), (now, now_then) in seen:
        assert (old == old_then).all() and (now == now_then).all() and (now == old + 1).all()
