"""A hot function that compiled code cannot speed up is called as it was written; no other is."""

import numpy as np
import pytest

import framejit
from framejit.runtime import backends

X = np.linspace(1.0, 2.0, 8)
CALLS = 2000
step = np.median


@pytest.fixture
def runs(monkeypatch):
    """Grows each time that a graph runs. An observer of exits would keep the guards on."""
    runs, compile_graph = [], backends.compile_graph

    def counting(*args):
        graph = compile_graph(*args)
        return lambda *inputs: runs.append(1) or graph(*inputs)

    monkeypatch.setattr(backends, "compile_graph", counting)
    framejit.reset()
    return runs


def middle(x):
    return np.median(x)


def may_loop(x, count=0):
    while count:
        x, count = x * 2, count - 1
    return np.median(x)


def call_often(function, **options):
    compiled, wanted = framejit.compile(function, **options), function(X)
    for _ in range(CALLS):
        np.testing.assert_allclose(compiled(X), wanted, atol=1e-12)
    return compiled


@pytest.mark.parametrize("function", [middle, lambda x: x[1:], lambda x: x[3] * 2.0 + len(x)])
def test_a_function_with_nothing_to_gain_skips_its_graph(runs, function):
    call_often(function)
    assert framejit.stats().graphs == 1
    assert 256 <= len(runs) < 300


@pytest.mark.parametrize(
    "function",
    [
        lambda x: x + 1,
        lambda x: np.fft.fft(x),
        lambda x: np.exp(x[0]),
        lambda x: middle(x),
        lambda x, g=np.median: g(x),
        may_loop,
    ],
)
def test_one_that_has_work_or_may_get_some_keeps_it(runs, function):
    call_often(function)
    assert len(runs) == CALLS


def test_fullgraph_keeps_it(runs):
    call_often(middle, fullgraph=True)
    assert len(runs) == CALLS


def test_work_that_comes_later_is_right_at_once_and_soon_compiled(runs, monkeypatch):
    compiled = call_often(lambda x: step(x))
    monkeypatch.setitem(globals(), "step", np.negative)
    runs.clear()
    for _ in range(CALLS):
        assert np.array_equal(compiled(X), -X)
    assert len(runs) >= CALLS - 64


def test_reset_compiles_it_afresh(runs):
    compiled = call_often(middle)
    framejit.reset()
    assert compiled(X) == middle(X)
    assert framejit.stats().graphs == 1
