"""Optimised loops show a signal handler one step of their arrays, and see what it changes."""

import contextlib
import types

import numpy as np
import pytest

import framejit
from framejit.ir import interpreter
from framejit.runtime import driver
from tests.alarms import alarm, set_timer
from tests.compiler.schedule.plans import Plan
from tests.support import ANY, assert_matches_numpy

FOR_EVER = 10**12


class Enough(Exception):
    pass


@contextlib.contextmanager
def handling(handler, times):
    """Calls it so many times during the block, and then raises `Enough`."""
    calls = []

    def on_alarm(*_):
        if len(calls) == times:
            raise Enough
        if (
            not driver._compiling
        ):  # A longer run is compiled anew, which may outlast all the alarms.
            calls.append(handler())
        set_timer(0.03)

    with alarm(on_alarm, after=0.03):
        yield calls


def seen_during(function, args, look):
    """What the handler finds at some polls, and what is left after the last one has raised."""
    compiled = framejit.compile(function)
    compiled(*args, 100)
    with handling(look, 4) as seen, pytest.raises(Enough):
        compiled(*args, FOR_EVER)
    assert framejit.stats().graph_breaks == 0
    return [*seen, look()]


def wave(u, v, steps):
    for _ in range(steps):
        u[1:-1] = np.maximum(u[2:], u[:-2]) + 1
        v += 1


def wave_with_pauses(u, v, steps):
    for k in range(steps):
        if k % 3 == 0:
            continue
        u[1:-1] = np.maximum(u[2:], u[:-2]) + 1
        v += 1


def wave_with_inner_loop(u, v, steps):
    for k in range(steps):
        u[1:-1] = np.maximum(u[2:], u[:-2]) + 1
        v += 1
        while v[-1] < v[0] + k % 2:
            v[-1] += 0.001


@pytest.mark.parametrize("function", [wave, wave_with_inner_loop])
def test_swapped_buffers_show_one_step(function):
    u, v = np.zeros((2, 50_000))
    params = Plan(function, u, v, 100).time_loop.params
    assert sum(param.is_array for param in params) == 2
    seen = seen_during(function, (u, v), lambda: (u[1:-1].min(), u.max(), v[0]))
    assert all(least == most == step for least, most, step in seen)
    assert seen[0] < seen[-1]


@pytest.mark.parametrize("function", [wave, wave_with_pauses, wave_with_inner_loop])
@pytest.mark.parametrize("length", [5000, 50_000])
def test_swapped_buffers_see_a_new_boundary(function, length):
    def heat_the_edge():
        u[0] = 1e15
        return u[1:4].copy()

    u, v = np.zeros((2, length))
    assert_matches_numpy(function, u, v, 100)
    first, *_, last = seen_during(function, (u, v), heat_the_edge)
    assert first.max() < 1e15 < last.min() and u[0] == 1e15


def count(u, v, steps):
    for _ in range(steps):
        u += 1
        v[:] = u * 2


def is_blocked(function, *args):
    kernels = Plan(function, *args).kernels()
    return any(node.op == "for" for kernel in kernels for node in kernel.walk())


def test_blocks_show_one_step():
    u, v = np.zeros((2, 200_000))
    assert is_blocked(count, u, v, 100)
    seen = seen_during(count, (u, v), lambda: (u.min(), u.max(), v.min() / 2, v.max() / 2))
    assert all(len(set(steps)) == 1 for steps in seen)
    assert seen[0] < seen[-1]


def test_blocks_leave_alone_an_array_that_a_poll_has_handed_out():
    def advance(state, steps):
        for _ in range(steps):
            state.x = state.x + 1
            state.step += 1

    state = types.SimpleNamespace(x=np.zeros(200_000), step=0)
    assert is_blocked(advance, state, 100)
    seen = seen_during(advance, (state,), lambda: (state.x, state.step))
    assert all((x == step).all() for x, step in seen)
    assert seen[0][1] < seen[-1][1]


def waits(flag, x):
    while not flag[0]:
        x += 1


def clears_and_waits(flag, x):
    flag[0] = 0
    while not flag[0]:
        x += 1


def reads_and_waits(flag, x):
    x += flag[0]
    while not flag[0]:
        x += 1


def waits_for_any(flag, x):
    flag[1] = 0
    while not flag[:4].any():
        x += 1


def waits_in_an_inner_loop(flag, x):
    for _ in range(int(x[0]) + 2):
        while not flag[0]:
            x += 1


@pytest.mark.parametrize("length", [4, 100_000])
@pytest.mark.parametrize(
    "function", [waits, clears_and_waits, reads_and_waits, waits_for_any, waits_in_an_inner_loop]
)
def test_a_flag_in_an_array_ends_the_loop(function, length):
    def stop():
        flag[0] = x[0] > 0  # not while it is being compiled

    flag, x = np.zeros(length, int), np.zeros(1000)
    framejit.reset()
    with handling(stop, 500):
        framejit.compile(function)(flag, x)
    assert flag[0] and framejit.stats().graphs >= 1


def test_hoisted_work_is_done_again_when_its_input_changes():
    def grow(x, rates):
        while x[0] < 1e100:
            x += np.exp(rates)

    def speed_up():
        rates[0] = 300 * (x[0] > 0)

    x, rates = np.zeros((2, 50_000))
    plan = Plan(grow, x, rates + 300, rtol=1e-13)
    assert [value.name for value in plan.graph.watched] == ["rates"]
    with handling(speed_up, 500):
        framejit.compile(grow)(x, rates)
    assert x[0] >= 1e100


def test_a_poll_is_shown_a_tiny_argument_itself_until_it_is_replaced(monkeypatch):
    def halve(x, counts):
        for k in range(counts[0]):
            for _ in range(counts[1] * (k >= 4)):
                x = x / 2
        return x.sum()

    given, shown = {"x": np.ones(3), "counts": np.array([9, 2])}, []

    def look(machine, node):
        shown.extend(machine.get(value) for value in node.snapshot.values if value.shape == (3,))

    plan = Plan(halve, *given.values())
    assert all(param.is_scalar for param in plan.time_loop.params)
    monkeypatch.setattr(interpreter.Interpreter, "run_checkpoint", look)
    plan.graph(*(given[value.name] for value in plan.graph.inputs))
    assert shown[0] is given["x"] and shown[-1][0] < 1
    assert all((x is given["x"]) == (x[0] == 1) for x in shown)


def collatz(n):
    if n < 0:
        raise ValueError("end of data")
    steps = 0
    while n != 1:
        n, steps = n // 2 if n % 2 == 0 else 3 * n + 1, steps + 1
    return steps


def raises_ahead(numbers, table):
    return [collatz(n) for n in numbers]


def raises_behind(numbers, table):
    total = 0.0
    for k in range(len(numbers)):
        total += collatz(abs(numbers[k])) / 3
        total += table[int(total) * (numbers[k] < 0)]
    return total


@pytest.mark.parametrize("function", [raises_ahead, raises_behind])
def test_nothing_endless_runs_ahead_of_an_exception(function):
    numbers = np.r_[np.arange(1, 3000), -1, np.zeros(2000, int)]
    with handling(lambda: None, 1000):
        error = assert_matches_numpy(function, numbers, np.ones(3), graphs=ANY, breaks=ANY)
    assert isinstance(error, ValueError | IndexError)
