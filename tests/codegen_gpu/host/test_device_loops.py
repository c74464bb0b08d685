"""Loops that run as one kernel: against NumPy, and bit for bit against their own launches."""

import copy
import dataclasses
import signal
import sys
import threading
import types
from unittest import mock

import numpy as np
import pytest

import framejit
from framejit import logs
from framejit.codegen_gpu.host.device_loops import barriers
from tests.codegen_gpu.emulator import emulated, fake_cupy
from tests.codegen_gpu.programs import normal, whole
from tests.comparison import assert_same
from tests.support import ANY, assert_matches_numpy
from tools.gpu_benchmark.families import gravity, loops


def relax(u, tolerance):
    change, sweeps = 1.0, 0
    while change > tolerance:
        old = u.copy()
        u[1:-1] = (old[2:] + old[:-2] + old[1:-1]) / 3
        u[0] = u[1]
        change = np.abs(u - old).max()
        sweeps += 1
    return sweeps, change


def smooth(u, sweeps):
    """Two buffers take turns, within a loop that has its own test."""
    for step in range(50):
        for _ in range(sweeps):
            u[1:-1] = (u[2:] + u[:-2]) // 2
        if u.max() < 40:
            return step
        u -= 3
    return -1


def rotate(a, b, steps):
    c, clock = a + b, np.float64(0)
    for step in range(steps):
        a, b, c = b, c, a + b[::-1] if step % 3 else a
        clock += 0.5
    return a, b, c[5:], clock


def sieve(x, limit):
    lengths = np.zeros(limit, np.int64)
    for step in range(limit):
        if x.size < 5:
            break
        x = x[x % (step + 2) != 1]
        lengths[step] = len(x)
    return x, lengths


def power_method(matrix, v):
    history = np.zeros(40)
    for step in range(40):
        w = (matrix * v).sum(axis=1)
        history[step] = norm = np.sqrt((w * w).sum())
        v = w / norm
        if step and abs(norm - history[step - 1]) < 1e-3:
            break
    return v, history


def chase(x, index, steps):
    for step in range(steps):
        x += 1
        index = index + step
        x[0] += x[index].sum()


def plane(side):
    return np.linspace(-2, 0.6, side) + 1j * np.linspace(-1.2, 1.2, side)[:, None]


def at_rest():
    u, v = np.zeros((2, 20, 20))
    u[1:-1] = 0.001 * abs(normal(18, 20))
    return u, v


PROGRAMS = {
    "convergence": (relax, normal(1100, dtype=np.float64), 0.02),
    "one group": (relax, normal(200, dtype=np.float64), 0.02),
    "nested": (smooth, whole(1100, dtype=np.int64, high=90), 3),
    "rotation": (rotate, whole(1100), whole(1100) + 1, 61),
    "shrinking": (sieve, np.arange(2500), 20),
    "scalars": (power_method, abs(normal(30, 30, dtype=np.float64)), np.ones(30)),
    "compaction": (loops.escape_times, plane(34), 12),
    "flow": (loops.duct_flow, *at_rest(), 0.3),
    "orbits": (gravity.orbits, normal(26, 3, dtype=np.float64), np.full(26, 0.04), 20),
}


@pytest.fixture(autouse=True)
def whatever_the_work(monkeypatch):
    """The emulated GPU is so small that it would take few of these loops."""
    monkeypatch.setattr("framejit.compiler.tuning.GPU_PHASE_COST", 10_000)
    monkeypatch.setattr("framejit.compiler.tuning.GPU_LOOP_LAUNCHES", 0)


def assert_is_one_kernel(function, *args, **options):
    with logs.recording("device") as messages:
        outcome = assert_matches_numpy(function, *args, device="cuda", **options)
    texts = [text for _, text in messages]
    assert any("runs as one kernel" in text for text in texts), texts
    return outcome


def outcome_of(function, *args):
    framejit.reset()
    args = copy.deepcopy(args)
    return framejit.compile(function, device="cuda")(*args), args


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_loop_matches_numpy(name, cuda):
    assert_is_one_kernel(*PROGRAMS[name], rtol=1e-9, atol=1e-12)


@pytest.mark.parametrize("name", ["convergence", "shrinking"])
def test_a_loop_with_symbolic_sizes(name, cuda):
    assert_is_one_kernel(*PROGRAMS[name], dynamic=True, graphs=ANY, breaks=ANY)


def test_the_bits_are_those_of_the_launches(cuda):
    together = outcome_of(*PROGRAMS["scalars"])
    with mock.patch.object(cuda, "target", dataclasses.replace(cuda.target, runs_loops=False)):
        assert_same(together, outcome_of(*PROGRAMS["scalars"]))


@pytest.mark.parametrize("name", ["convergence", "shrinking"])
def test_a_gpu_that_cannot_run_loops_launches_their_steps(name):
    framejit.reset()
    with emulated("hip64"):
        assert_matches_numpy(*PROGRAMS[name], device="hip")


def test_the_host_waits_once_for_many_steps(cuda):
    compiled, x = framejit.compile(sieve, device="cuda"), np.arange(2500)
    with mock.patch("framejit.compiler.tuning.GPU_THREADS_PER_PHASE", 1):
        compiled(x, 20)
    before = cuda.launcher.counters()["downloads"]
    compiled(x, 20)
    assert cuda.launcher.counters()["downloads"] - before == 3  # and once for each result


def test_a_failed_check_leaves_at_its_own_step(cuda):
    index = np.arange(600)
    error = assert_is_one_kernel(chase, whole(1100), index, 100, graphs=ANY, breaks=ANY)
    assert isinstance(error, IndexError)


def test_results_are_the_arrays_that_numpy_gives(cuda):
    compiled, x = framejit.compile(sieve, device="cuda", dynamic=True), np.arange(2500)
    kept, _ = compiled(x, 20)
    assert kept.flags.owndata and kept.tolist() == sieve(x, 20)[0].tolist()
    few = x[:4].copy()
    assert compiled(few, 20)[0] is few


def test_sizes_that_outgrow_the_kernel_are_launched(cuda):
    compiled = framejit.compile(rotate, device="cuda", dynamic=True)
    for size, is_one_kernel in ((1100, True), (3000 * cuda.target.resident // 128, False)):
        a, before = whole(size), cuda.launcher.counters()["launches"]
        assert_same(compiled(a, a + 1, 61), rotate(a, a + 1, 61))
        assert (cuda.launcher.counters()["launches"] - before < 30) == is_one_kernel
    assert framejit.stats().graphs == 1


def test_independent_phases_share_a_barrier():
    """Both masks are counted and ranked side by side, and the scatter runs beside the next step."""
    ptx = framejit.capture(loops.escape_times, plane(1000), 100).source("ptx")
    assert ptx.count("grid_again:") == 5


def test_a_missing_barrier_shows_on_the_emulator(monkeypatch):
    monkeypatch.setattr(barriers.Barriers, "_wait_between", lambda *_: barriers.Wait.GROUP)
    with emulated("cuda"), pytest.raises(AssertionError):
        assert_same(outcome_of(*PROGRAMS["rotation"])[0], rotate(*PROGRAMS["rotation"][1:]))


@pytest.mark.usefixtures("must_compile")
def test_only_scalars_from_arrays_become_device_arrays(monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    (_, u, tolerance), (_, a, b, steps) = PROGRAMS["convergence"], PROGRAMS["rotation"]
    framejit.reset()
    with emulated("cuda"):
        sweeps, change = framejit.compile(relax)(fake_cupy.asarray(u), tolerance)
        *_, clock = framejit.compile(rotate)(*map(fake_cupy.asarray, (a, b)), steps)
    assert (sweeps, change.item()) == relax(u.copy(), tolerance) and type(sweeps) is int
    assert_same(clock, np.float64(steps / 2))


def count(u, shared):
    total = u[0]
    for step in range(10**9):
        u[1:-1] = u[2:] + 1
        u[-1] += 1
        total += u[1]
        if shared.stop:
            return step, total
    return None


def once_running(device, action):
    running = device.launcher.counters()["launches"] + 20

    def wait_and_act():
        while device.launcher.counters()["launches"] < running and not over.wait(0.001):
            pass
        action()

    over = threading.Event()
    return threading.Thread(target=wait_and_act), over


@pytest.mark.parametrize("runs_loops", [True, False])
@pytest.mark.parametrize("by", ["flag", "interrupt"])
def test_a_for_loop_stops_at_a_whole_step(cuda, by, runs_loops, monkeypatch):
    monkeypatch.setattr(cuda, "target", dataclasses.replace(cuda.target, runs_loops=runs_loops))
    u, shared = np.zeros(20_000, np.int64), types.SimpleNamespace(stop=False)
    flag, interrupt = lambda: setattr(shared, "stop", True), lambda: signal.raise_signal(2)
    thread, over = once_running(cuda, flag if by == "flag" else interrupt)
    thread.start()
    try:
        step, total = framejit.compile(count, device="cuda")(u, shared)
        assert by == "flag" and total == (step + 1) * (step + 2) // 2
    except KeyboardInterrupt:
        assert by == "interrupt"
    finally:
        over.set()
        thread.join()
    assert u[-1] > 0 and u.tolist() == [0] + [u[-1]] * 19_999
