"""The frame hook catches the user's callbacks, and stays out of everything else."""

import functools
import sys
import threading

import numpy as np
import pytest

import framejit
from framejit.frameeval._frames import hook_is_installed
from tests.support import hook_stays, opaquely

X = np.linspace(1.0, 2.0, 50)


@pytest.fixture(autouse=True)
def fresh():
    framejit.reset()
    yield
    assert not hook_stays()


def polynomial(x):
    return (x * 2 + 1) * x - 3


def test_a_callback_from_cpython_is_compiled():
    run = framejit.compile(lambda m: np.apply_along_axis(polynomial, 1, m))
    matrix = np.arange(12.0).reshape(3, 4)
    np.testing.assert_array_equal(run(matrix), polynomial(matrix))
    assert framejit.stats().graphs >= 1


def test_a_caught_frame_raises_and_releases_its_arguments():
    def pick(x, indices):
        return (x * 2)[indices]

    run = framejit.compile(lambda x, indices: opaquely(pick, x, indices))
    x = X.copy()
    run(x, np.array([1]))
    assert framejit.stats().graphs == 1
    before = sys.getrefcount(x)
    for _ in range(5):
        run(x, np.array([2]))
        with pytest.raises(IndexError):
            run(x, np.array([99]))
    assert sys.getrefcount(x) == before


def test_libraries_and_code_without_arrays_or_loops_are_not_caught():
    seen = []

    def backend(graph):
        seen.append(graph)
        return graph

    @framejit.compile(backend=backend)
    def run(x):
        return (
            opaquely(np.linspace, 0, 1, 5),
            opaquely(np.diff, x),
            opaquely(lambda k: k * 2.5, 3.0),
        )

    run(X)
    assert seen == []


def test_disable_covers_callees():
    run = framejit.compile(lambda x: framejit.disable(lambda y: polynomial(y))(x))
    np.testing.assert_array_equal(run(X), polynomial(X))
    assert framejit.stats().graphs == 0


def test_a_cache_hit_installs_no_hook():
    installed = []

    def backend(graph):
        return lambda *inputs: installed.append(hook_is_installed()) or graph(*inputs)

    framejit.compile(polynomial, backend=backend)(X)
    assert installed == [False]


def test_the_hook_takes_itself_out_of_call_heavy_code():
    states = []

    def fibonacci(n):
        states.append(hook_is_installed())
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    framejit.compile(lambda: opaquely(fibonacci, 24))()
    assert states[0] and not any(states[len(states) // 2 :])


def test_a_function_that_loses_by_its_break_seldom_installs_the_hook():
    run = framejit.compile(lambda x: (x * 2 + 1, opaquely(hook_is_installed)))
    assert sum(run(X)[1] for _ in range(500)) < 20


def test_other_threads_pass_through():
    def in_thread():
        thread = threading.Thread(target=polynomial, args=(X,))
        thread.start()
        thread.join()

    framejit.compile(lambda: opaquely(in_thread))()
    assert framejit.stats().graphs == 0


def countdown(n):
    return 0 if n == 0 else 1 + countdown(n - 1)


def test_recursion_to_the_default_limit_works_inside_a_compiled_call():
    depth = sys.getrecursionlimit() - 100
    assert framejit.compile(lambda: opaquely(countdown, depth))() == depth


def test_a_compiled_function_recurses_to_the_default_limit():
    @framejit.compile
    def descend(n):
        framejit.graph_break()
        return 0 if n == 0 else 1 + opaque_descend(n - 1)

    opaque_descend = functools.partial(descend)
    depth = sys.getrecursionlimit() - 100
    assert descend(depth) == depth


def test_endless_recursion_raises_whatever_the_limit():
    @framejit.disable
    def forever(n):
        return forever(n + 1)

    limit = sys.getrecursionlimit()
    sys.setrecursionlimit(10**7)
    try:
        with pytest.raises(RecursionError):
            forever(0)
    finally:
        sys.setrecursionlimit(limit)
