"""When data moves between the host and the device, and what the caller sees of it."""

import itertools
import signal
import threading

import numpy as np
import pytest

import framejit
from framejit import logs
from framejit.codegen_gpu.sessions import Session
from framejit.compiler.passes.simplify import poll_selection
from tests.codegen_gpu.programs import normal, time_loop, whole
from tests.support import ANY, assert_matches_numpy


def traffic(device, function, *args):
    """What a second call does."""
    compiled = framejit.compile(function, device=device.kind)
    compiled(*args)
    before = device.launcher.counters()
    compiled(*args)
    return {name: count - before[name] for name, count in device.launcher.counters().items()}


@pytest.fixture
def step_by_step(monkeypatch):
    """With no poll and no stretch of a device loop, which each read a few numbers back."""
    monkeypatch.setattr("framejit.compiler.tuning.GPU_LOOP_LAUNCHES", 2**200)
    monkeypatch.setattr(poll_selection, "poll_counted_loops", lambda graph: None)


def test_a_time_loop_copies_once_each_way(every_launcher):
    """The array is too large for a poll to bring it up to date."""

    def relax(u, steps):
        for _ in range(steps):
            u[1:-1] = (u[2:] + u[:-2]) * np.float32(0.5)

    done = traffic(every_launcher, relax, normal(5000), 30)
    assert (done["uploads"], done["downloads"], done["allocations"]) == (1, 1, 0)
    assert done["launches"] >= 30


def iterate(u, source, steps):
    energy = np.float32(0)
    for step in range(steps):
        following = u * 2
        following[1:-1] += u[2:]
        following[source] += np.float32(step)
        u = following / np.sqrt((following * following).sum())
        energy += u[3] * u[4]
    return u, energy


def test_polls_and_stretches_upload_nothing(cuda):
    done = traffic(cuda, iterate, normal(5000), 7, 60)
    assert (done["uploads"], done["allocations"]) == (1, 0)


def test_totals_and_single_elements_stay_on_the_device(cuda, step_by_step):
    assert_matches_numpy(iterate, normal(5000), 7, 20, device="cuda", rtol=1e-4, atol=1e-6)
    assert traffic(cuda, iterate, normal(5000), 7, 20)["downloads"] == 2


def test_carried_scalars_may_trade_places(cuda):
    def swap(x, steps):
        a, b = x[0], x[1]
        for _ in range(steps):
            x += a
            a, b = b + x[2], a
        return a, b

    assert_matches_numpy(swap, whole(100), 21, device="cuda")


def test_a_loop_carries_a_scalar_on_the_device_before_its_arrays(cuda):
    def function(x, steps):
        total, u, v = x[0], x * 2, x + 1
        for _ in range(steps):
            total = total + u[1]
            u, v = v + total, u + 1
        return total, u, v

    assert_matches_numpy(function, whole(5000), 9, device="cuda")


def test_arrays_in_a_list_come_back_when_it_is_read(cuda, step_by_step):
    function, u, _ = time_loop(0)
    few, many = (traffic(cuda, function, u, steps) for steps in (20, 40))
    assert many["downloads"] - few["downloads"] == 20
    assert many["uploads"] == few["uploads"]


def test_memory_does_not_grow_with_the_steps(cuda):
    def leapfrog(a, b, steps):
        for _ in range(steps):
            a, b = b, a + np.roll(b, 1)
        return a

    framejit.reset()
    before = cuda.launcher.counters()["allocations"]
    assert_matches_numpy(leapfrog, whole(3000), whole(3000), 100, device="cuda")
    assert cuda.launcher.counters()["allocations"] - before <= 8


def test_overlapping_arguments_share_their_copy(every_launcher):
    def update(a, b, c):
        a += b
        c *= 2
        return a + c

    x = whole(300)
    assert_matches_numpy(update, x[:200], x[100:], x[250:50:-1], device=every_launcher.kind)


def test_views_and_identity_survive(cuda):
    def function(x, kept, steps):
        y = x + 1
        kept.append(y)
        window = y
        for _ in range(steps):
            window = window[1:]
            window += 1
        return x, y, y[::2], window

    assert_matches_numpy(function, whole(200), [], 30, device="cuda")


def test_arrays_read_back_from_a_list(cuda):
    def function(x, steps):
        history = [x]
        for step in range(steps):
            history[step // 2][:] += 1
            history.append(history[-1] + history[step // 2])
        return history

    assert_matches_numpy(function, whole(100), 20, device="cuda", graphs=ANY)


def test_an_exception_comes_after_the_writes_before_it(every_launcher):
    def function(x, index):
        x += 1
        return x[index]

    index = np.array([1, 2, 999])
    error = assert_matches_numpy(
        function, normal(100), index, device=every_launcher.kind, graphs=ANY
    )
    assert isinstance(error, IndexError)


def test_a_graph_break_sees_the_devices_writes(cuda, capsys):
    def function(x):
        x *= 2
        framejit.graph_break()
        y = x + 1
        print(y[:2])
        return y * y

    assert_matches_numpy(function, np.arange(50), device="cuda", graphs=ANY, breaks=ANY)
    assert capsys.readouterr().out == "[1 3]\n" * 3


def test_work_with_no_kernel_runs_on_the_cpu_and_says_why(cuda):
    def function(x, small):
        y = np.resize(x * 2, 400) + 1
        for k in range(1, len(y)):
            y[k] = y[k] // 2 + y[k - 1] // 3
        np.add.at(small, y % 5, np.int8(1))
        return y * 3

    with logs.recording("device") as messages:
        assert_matches_numpy(function, whole(400), whole(5, dtype=np.int8), device="cuda")
    text = "\n".join(text for _, text in messages)
    for reason in ("no kernel for it", "iterations run in order", "no atomic operations on int8"):
        assert reason in text


def test_a_long_loop_of_tiny_steps_stays_on_the_cpu(cuda):
    def function(x, steps):
        x = x * 2
        for _ in range(steps):
            x[1:] ^= x[:-1] + 1
        return x + 1

    assert_matches_numpy(function, whole(50), 5000, device="cuda")
    assert traffic(cuda, function, whole(50), 5000)["launches"] == 2


def test_an_independent_loop_with_scratch_arrays(cuda):
    def function(rows, out):
        for k in range(len(rows)):
            table = np.zeros(rows.shape[1] + 1, np.int64)
            for j in range(rows.shape[1]):
                table[j + 1] = max(table[j], table[j // 2] + rows[k, j])
            out[k] = table.sum()

    for width in (20, 300):
        assert_matches_numpy(function, whole(70, width), np.zeros(70, np.int64), device="cuda")


def test_a_loop_of_products_launches_each(cuda):
    def function(stack, out):
        for k in range(len(stack)):
            out[k] = stack[k] @ stack[k]

    stack = whole(18, 10, 10, dtype=np.float32)
    assert_matches_numpy(function, stack, np.zeros_like(stack), device="cuda")


@pytest.mark.parametrize("mode", [None, "reduce-overhead"])
def test_threads_may_call_at_once(cuda, mode):
    def function(x):
        return np.roll(x, 1) + x.sum()

    compiled, wrong = framejit.compile(function, device="cuda", mode=mode), []

    def work(x):
        wrong.extend(not np.array_equal(compiled(x), function(x)) for _ in range(15))

    threads = [threading.Thread(target=work, args=(whole(3000) + k,)) for k in range(4)]
    for thread in threads:
        thread.start()
    for thread in threads:
        thread.join()
    assert wrong == [False] * 60
    assert framejit.stats().graphs


@pytest.mark.parametrize("error", [KeyboardInterrupt, TimeoutError])
def test_an_interrupt_in_a_vendors_call_keeps_the_writes_before_it(cuda, error, monkeypatch):
    def function(steps, x):
        for _ in range(100):
            steps += 1
            x[:] = np.fft.fft(x * steps) / 5000

    def handler(*_):
        raise error

    def work_space(session, size):
        if next(calls) == 3:
            signal.raise_signal(signal.SIGINT)
        return session.reserve(size)

    calls, steps = itertools.count(1), np.zeros(5000)
    monkeypatch.setattr(Session, "work_space", work_space)
    previous = signal.signal(signal.SIGINT, handler)
    try:
        with pytest.raises(error):
            framejit.compile(function, device="cuda")(steps, np.ones(5000, complex))
    finally:
        signal.signal(signal.SIGINT, previous)
    assert steps.tolist() == [3] * 5000
