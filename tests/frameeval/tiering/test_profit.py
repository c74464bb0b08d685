"""Graphs that do not repay the way to them are left unused; those that do are not."""

import numpy as np
import pytest

import framejit
from framejit import graph_break
from framejit.frameeval.state import ExitKind
from framejit.runtime import events
from tests.support import opaquely

X = np.linspace(1.0, 2.0, 8)


class ExitCounter:
    count = 0

    def exit_taken(self, entry, exit_, nanoseconds):
        self.count += 1
        self.last = entry.routes[exit_].kind


@pytest.fixture
def exits():
    """Counts the graphs that run."""
    framejit.reset()
    counter = ExitCounter()
    events.add_exit_observer(counter.exit_taken)
    yield counter
    events.remove_exit_observer(counter.exit_taken)


def test_a_function_of_nothing_but_breaks_is_soon_called_plainly(exits):
    @framejit.compile
    def idle(x):
        graph_break()
        graph_break()
        return x

    assert all(idle(X) is X for _ in range(3000))
    assert exits.count < 600


def test_a_loop_of_nothing_but_breaks_is_left_to_cpython_but_the_next_loop_is_not(exits):
    def run(x, n):
        for _ in range(n):
            graph_break()
        for i in range(n):
            x[i % 8] += 1.0
        return x

    result = framejit.compile(run)(X.copy(), 50_000)
    np.testing.assert_array_equal(result, run(X.copy(), 50_000))
    assert exits.count < 5000
    assert framejit.stats().graphs >= 1


def test_a_loop_with_work_between_its_breaks_stays_compiled(exits):
    def run(x):
        for _ in range(2000):
            x = (x * 0.5 + 1.0) * 0.25 - x * 0.125
            graph_break()
        return x

    np.testing.assert_array_equal(framejit.compile(run)(X), run(X))
    assert exits.count > 2000


def test_a_loop_that_seldom_breaks_stays_compiled(exits):
    def run(x):
        total = 0.0
        for i in range(200_000):
            total += x[i % 8]
            if i % 200 == 0:
                graph_break()
        return total

    assert framejit.compile(run)(X) == run(X)
    assert exits.count > 1000


def test_a_loop_within_one_that_was_left_to_cpython_is_still_compiled(exits):
    @framejit.compile
    def run(x):
        for i in range(3000):
            if i < 2999:
                graph_break()
            else:
                for j in range(1000):
                    x[j % 8] += 1.0
        return x

    np.testing.assert_array_equal(run(np.zeros(8)), np.full(8, 125.0))
    assert 0 < exits.count < 1000
    assert exits.last is ExitKind.RETURN


def test_a_while_loop_is_credited_with_the_trips_that_it_makes(exits):
    def run(x, period):
        total, i = 0.0, 0
        while i < 3000 * period:
            total, i = total + x[i % 8], i + 1
            if i % period == 0:
                graph_break()
                graph_break()
        return total

    assert framejit.compile(run)(X, 50) == run(X, 50)
    assert exits.count > 6000
    exits.count = 0
    assert framejit.compile(run)(X, 1) == run(X, 1)
    assert exits.count < 1000


def test_a_loop_is_credited_with_its_trips_between_failed_checks(exits):
    def run(x, indices):
        total = 0.0
        for i in indices:
            try:
                total += x[i]
            except IndexError:
                total = total / 2
        return total

    seldom = np.tile([*[1] * 99, 9], 1000)
    assert framejit.compile(run)(X, seldom) == run(X, seldom)
    assert exits.count > 1000


@pytest.mark.parametrize(("size", "stays"), [(8, False), (50_000, True)])
@pytest.mark.usefixtures("must_compile")
def test_one_operation_between_breaks_pays_if_its_array_is_large(exits, size, stays):
    def run(x):
        for _ in range(300):
            x = np.sin(x)
            graph_break()
            graph_break()
            graph_break()
        return x

    x = np.ones(size, np.float32)
    np.testing.assert_allclose(framejit.compile(run)(x), run(x), 1e-4)
    assert (exits.count > 900) == stays


def test_a_call_whose_callbacks_pay_is_not_left_to_cpython(exits):
    def callback(x):
        for _ in range(100):
            x = x * 0.5 + 1.0
        return x.sum()

    @framejit.compile
    def run(x):
        return opaquely(callback, x)

    for _ in range(100):
        exits.count = 0
        assert run(X) == callback(X)
        assert exits.count >= 2
