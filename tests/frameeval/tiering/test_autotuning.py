"""A hot function that compiled code cannot speed up is called as it was written; no other is."""

import time

import numpy as np
import pytest

import framejit
from framejit.runtime import backends

X = np.linspace(1.0, 2.0, 8)
CALLS = 1000
DELAY = 7e-4  # above what the plain functions take under an emulator, and below `LONGEST_TRIAL`
step = np.i0


class Runs(list):
    """Grows each time that a graph runs. An observer of exits would keep the guards on."""

    def add(self, x):
        """Every graph is made to lose any race on short arrays."""
        self.append(np.size(x))
        if np.size(x) <= X.size:
            until = time.perf_counter() + DELAY  # A sleep takes milliseconds on Windows.
            while time.perf_counter() < until:
                pass


@pytest.fixture
def runs(monkeypatch):
    runs, compile_graph = Runs(), backends.compile_graph

    def counting(*args, **keywords):
        graph = compile_graph(*args, **keywords)
        return lambda *inputs: runs.add(inputs[0]) or graph(*inputs)

    monkeypatch.setattr(backends, "compile_graph", counting)
    framejit.reset()
    return runs


def bessel(x):
    return np.i0(x)


def may_loop(x, count=0):
    while count:
        x, count = x * 2, count - 1
    return np.i0(x)


def call_often(function, **options):
    compiled, wanted = framejit.compile(function, **options), function(X)
    for _ in range(CALLS):
        np.testing.assert_allclose(compiled(X), wanted, atol=1e-12)
    return compiled


@pytest.mark.parametrize("function", [bessel, lambda x: x[1:], lambda x: x[3] * 2.0 + len(x)])
def test_a_function_with_nothing_to_gain_skips_its_graph(runs, function):
    call_often(function)
    assert framejit.stats().graphs == 1
    assert 256 <= len(runs) < 300


@pytest.mark.parametrize("function", [lambda x: x + 1, lambda x: x * x, lambda x: x.copy()])
def test_a_short_function_whose_graph_loses_skips_it(runs, function):
    call_often(function)
    assert framejit.stats().graphs == 1
    assert 32 <= len(runs) < 80


def test_each_size_has_its_own_tuner(runs):
    compiled, long = framejit.compile(lambda x: np.pad(x, 2, "reflect")), np.arange(100.0)
    for _ in range(CALLS):
        for x in (X, long):
            assert np.array_equal(compiled(x), np.pad(x, 2, "reflect"))
    assert runs.count(X.size) < 80
    assert runs.count(long.size) > CALLS - 30


@pytest.mark.usefixtures("must_compile")
def test_tuning_neither_repeats_nor_drops_a_write_or_an_error(runs):
    @framejit.compile
    def count(bins, index):
        bins[index] += 1

    bins, wanted = np.zeros(8, int), np.zeros(8, int)
    for call in range(CALLS):
        count(bins, index=np.array([call % 8]))
        wanted[call % 8] += 1
        with pytest.raises(IndexError, match="index 8 is out of bounds"):
            count(bins, np.array([8]))
    assert np.array_equal(bins, wanted)
    assert len(runs) < CALLS


@pytest.mark.parametrize(
    "function",
    [
        lambda x: ((x + 1) * x - 2) * x + 3,
        lambda x: x.sum(),
        lambda x: x.max(),
        lambda x: np.maximum(x, -0.0),
        lambda x: x.astype(int),
        lambda x: np.exp(x),
        lambda x: np.linalg.det(x[:1, None]),
        lambda x: np.fft.fft(x),
        lambda x: np.exp(x[0]),
        lambda x: bessel(x),
        lambda x, g=np.i0: g(x),
        may_loop,
    ],
)
def test_one_that_has_work_or_may_get_some_keeps_it(runs, function):
    call_often(function)
    assert len(runs) == CALLS


def test_fullgraph_keeps_it(runs):
    call_often(bessel, fullgraph=True)
    assert len(runs) == CALLS


def test_work_that_comes_later_is_right_at_once_and_soon_compiled(runs, monkeypatch):
    compiled = call_often(lambda x: step(x))
    monkeypatch.setitem(globals(), "step", np.exp)
    runs.clear()
    for _ in range(CALLS):
        np.testing.assert_allclose(compiled(X), np.exp(X), 1e-15)
    assert len(runs) >= CALLS - 64


def test_reset_compiles_it_afresh(runs):
    compiled = call_often(bessel)
    framejit.reset()
    assert np.array_equal(compiled(X), bessel(X))
    assert framejit.stats().graphs == 1


@pytest.mark.parametrize("x", [X, np.ones(3000)], ids=["plain wins", "the graph wins"])
def test_tuning_does_not_decide_when_other_work_is_compiled(runs, monkeypatch, x):
    monkeypatch.setitem(globals(), "step", np.sqrt)
    compiled = framejit.compile(lambda x: step(x + 1) * 2)
    for _ in range(101):
        compiled(x)
    monkeypatch.setitem(globals(), "step", np.exp)
    calls = next(n for n in range(1, 99) if compiled(x).any() and framejit.stats().graphs == 2)
    assert calls == 128 - 100
