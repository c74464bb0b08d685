"""Serial loops are rearranged for latency and for their arrays' layout, with NumPy's answer."""

import random

import numpy as np
import pytest

import framejit
from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis.strides import count_accesses
from tests.compiler.passes.batching.lowering import defined, nodes_after_loops
from tests.compiler.schedule.plans import Plan
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)


@pytest.mark.parametrize("seed", range(8))
def test_the_newest_terms_of_a_substitution_are_added_apart(seed):
    pick = random.Random(seed).choice
    steps, terms = [("range(len(x))", ":i"), ("range(len(x) - 1, -1, -1)", "i + 1 :")][seed % 2]
    total = pick(["a[i, {0}] @ x[{0}]", "(a[i, {0}] * np.abs(x[{0}])).sum()", "x[{0}].sum()"])
    function = defined(
        f"def f(a, x):\n    for i in {steps}:\n        x[i] += {total.format(terms)} / 64\n"
    )
    dtype = np.dtype(pick("fd"))
    a, x = RNG.random((50, 50), dtype), RNG.random(50, dtype)
    assert_matches_numpy(function, a, x, rtol=50 * np.finfo(dtype).eps, dynamic=seed > 5)
    nodes = nodes_after_loops(function, a, x, dynamic=seed > 5)
    assert sum(isinstance(node, ir.For) for node in nodes) == 2


def test_terms_are_those_from_before_a_write():
    def accumulate(a, x):
        for i in range(1, len(x)):
            terms = a[i, :i] * x[:i]
            x[i - 1] = 0.0
            x[i] += terms.sum() / 64

    assert_matches_numpy(accumulate, RNG.random((50, 50)), RNG.random(50), rtol=1e-14)


def follows_memory(plan):
    loops = [node for node in plan.graph.walk() if isinstance(node, ir.CountedLoop)]
    innermost = [x for x in loops if not any(y in loops for y in x.body.walk())]
    return not any(count_accesses(loop, loop.body.walk())[1] for loop in innermost)


@pytest.mark.parametrize("seed", range(10))
def test_a_sweep_is_turned_only_if_its_lanes_never_mix(seed, monkeypatch):
    monkeypatch.setattr(tuning, "SWEEP_TURNED_FROM", 1)
    monkeypatch.setattr(tuning, "SWEEP_STRIP", 16)
    pick, mixes = random.Random(seed).choice, seed % 3 == 2
    steps, source = pick([("range(2, len(a))", "i - 2"), ("range(len(a) - 2, -1, -1)", "i + 1")])
    value = f"0.5 * b[{source}, j{' - 1' * mixes}] + {pick(['a[i, j]', 'a[i, j - 1] * i'])}"
    function = defined(
        f"def f(a, b):\n"
        f"    for i in {steps}:\n"
        f"        for j in range(1, a.shape[1]):\n"
        f"            {pick(['', 'if a[i, j] > 0.2: '])}b[i, j] = {value}\n"
    )
    a, b = (np.asfortranarray(RNG.random((53, 41))) for _ in range(2))
    assert follows_memory(Plan(function, a, b, dynamic=seed > 6)) != mixes


@pytest.mark.parametrize("axes", [(2, 1, 0), (1, 2, 0), (0, 2, 1), (2, 0, 1)])
def test_the_loop_that_follows_memory_sinks_through_a_deep_nest(axes):
    def difference(a, b):
        for i in range(1, a.shape[0]):
            for j in range(a.shape[1]):
                for k in range(a.shape[2] - 1):
                    b[i, j, k] = a[i - 1, j, k] - a[i, j, k + 1] * j

    a, b = (RNG.random((70, 66, 65)).transpose(axes) for _ in range(2))
    assert follows_memory(Plan(difference, a, b))


def test_a_large_array_keeps_its_components_static_until_they_change():
    def lengths(points):
        return np.sqrt((points * points).sum(axis=1))

    framejit.reset()
    compiled, graphs = framejit.compile(lengths, dynamic=True), []
    for shape in [(300, 3), (7000, 3), (300, 2), (9000, 4), (50, 7)]:
        points = RNG.random(shape)
        np.testing.assert_allclose(compiled(points), lengths(points), rtol=1e-15)
        graphs.append(framejit.stats().graphs)
    assert graphs == [1, 1, 2, 2, 2]
