"""The pool, the GIL and signals."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import framejit
from framejit import ir
from framejit.codegen_cpp import _runtime
from framejit.codegen_cpp.host import process
from framejit.ir import PY_INT, Region, Snapshot, Value, size_of
from framejit.system import cores
from tests.alarms import alarm, needs_fork
from tests.codegen_cpp.nests import Nest, sample


@pytest.fixture(scope="module")
def row_sums():
    """Each row goes through scratch memory of its thread's own."""
    b = Nest(np.ones((50, 300)), dynamic=True)
    (x,), (rows, columns) = b.args, b.args[0].shape
    out = b.empty("f8", [rows])

    def row(i):
        scratch = b.empty("f8", [columns])
        b.forall(columns, lambda j: b.set(scratch, j, b.at(x, i * columns + j)))
        (total,) = b.forall(columns, lambda j: [b.at(scratch, j)], [("add", "f8")])
        b.add(ir.Free([scratch]))
        b.set(out, i, total)

    b.forall(rows, row, vector=False, parallel=True, work=20_000)
    function = b.compiled(out)
    return lambda x: (function(x)[1] == x.sum(axis=1)).all()


def test_many_callers_share_an_oversubscribed_pool(row_sums, threads):
    threads(9)

    def call(seed):
        x = sample("f8", (17 + 31 * seed, 300), seed)
        return all(row_sums(x) for _ in range(100))

    with ThreadPoolExecutor(4) as callers:
        assert all(callers.map(call, range(8)))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@needs_fork
def test_a_forked_child_starts_its_own_workers(row_sums, threads):
    threads(3)
    x = sample("f8", (500, 300))
    assert row_sums(x)
    if (child := os.fork()) == 0:
        signal.alarm(30)
        os._exit(0 if all(row_sums(x) for _ in range(20)) else 1)
    assert os.waitpid(child, 0)[1] == 0


def churn(x, steps):
    for _ in range(steps):
        x += np.sqrt(np.sqrt(np.abs(np.sin(x))))


def churn_by_elements(x, steps):
    for i in range(len(x)):
        for _ in range(steps):
            x[i] += np.sqrt(np.sqrt(np.abs(np.sin(x[i]))))


@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
@pytest.mark.parametrize("function", [churn, churn_by_elements])
@needs_fork
def test_a_handler_may_fork_in_the_midst_of_a_loop(function, threads):
    """Both processes go on, and neither skips an update or makes one twice."""
    threads(3)
    compiled, parent, children = framejit.compile(function, fullgraph=True), os.getpid(), []
    wanted, x = np.linspace(0, 1, 4_000_000), np.linspace(0, 1, 4_000_000)
    compiled(wanted, 5)
    is_right = False
    try:
        with alarm(lambda *_: children.append(os.fork()), after=0.005):
            compiled(x, 5)
        is_right = np.array_equal(x, wanted)
    finally:
        if os.getpid() != parent:
            os._exit(not is_right)
    assert is_right and os.waitpid(*children, 0)[1] == 0


def interrupted_soon(action=tuple):
    def interrupt(number, frame):
        action()
        raise KeyboardInterrupt

    return alarm(interrupt, after=0.05)


def spin(b, flag):
    """Loop until `flag[0]` is set."""
    body = Region()
    node = ir.Loop(regions=[body])
    with b.inside(b.new_scope(body, repeats=True)):
        b.branch(b.at(flag, 0), lambda: [b.jump(ir.Break, node)], list)
        b.jump(ir.Continue, node)
    b.add(node)


def counted(b, flag):
    b.for_loop(10**17, [], lambda i, _: b.set(flag, 1, b.at(flag, 0)) or [])


def summed(b, flag):
    def term(i):
        return [b.fn("sqrt", b.fn("convert", b.size_value(i), dtype="f8"))]

    b.set(flag, 1, b.fn("less", b.forall(10**17, term, [("add", "f8")], parallel=True)[0], 0))


def spin_on_a_worker(b, flag):
    def body(i):
        b.branch(b.compare("equal", i, 7), lambda: spin(b, flag) or [], list)

    b.forall(8, body, vector=False, parallel=True, work=10**7)


def spin_in_lanes(b, flag):
    def body(i):
        region = Region([Value(PY_INT)])
        node = ir.Loop([b.size_value(i)], [Value(PY_INT)], regions=[region])
        with b.inside(b.new_scope(region, repeats=True)):
            done = b.fn("equal", region.params[0], -1)
            b.branch(done, lambda: [b.jump(ir.Break, node, region.params)], list)
            b.jump(ir.Continue, node, [b.size_value(size_of(region.params[0]) * 3 + 1)])
        return b.add(node).results

    b.set(flag, 1, b.fn("less", b.forall(16, body, [("add", "i8")])[0], 0))


@pytest.mark.parametrize("endless", [spin, counted, summed, spin_on_a_worker, spin_in_lanes])
def test_a_signal_stops_any_loop(endless, threads):
    threads(2)
    b = Nest(np.zeros(2, bool))
    endless(b, b.args[0])
    function = b.compiled()
    with pytest.raises(KeyboardInterrupt), interrupted_soon():
        function(np.zeros(2, bool))


def test_other_threads_run_during_long_work():
    flag = np.zeros(2, bool)
    b = Nest(flag)
    spin(b, b.args[0])
    function = b.compiled()
    threading.Timer(0.02, flag.fill, [True]).start()
    assert function(flag) == (0,)


def test_the_thread_count_follows_the_option_and_threadpoolctl(threads):
    threadpoolctl = pytest.importorskip("threadpoolctl")
    process.configure()
    threads(5)
    assert _runtime.threads() == 5
    threads(0)
    with threadpoolctl.threadpool_limits(1):
        assert _runtime.threads() == 1
    assert _runtime.threads() == process.default_threads()


@pytest.mark.parametrize(("text", "expected"), [("1", 1), ("1,4", 1), ("", 6), ("x", 6), ("99", 6)])
def test_omp_num_threads(text, expected, monkeypatch):
    monkeypatch.setattr(process, "usable_cores", lambda: 6)
    monkeypatch.setenv("OMP_NUM_THREADS", text)
    assert process.default_threads() == expected


def test_the_tightest_control_group_counts(tmp_path):
    (tmp_path / "jobs/mine").mkdir(parents=True)
    (tmp_path / "jobs/mine/cpu.max").write_text("max 100000\n")
    (tmp_path / "jobs/cpu.max").write_text("250000 100000\n")
    (tmp_path / "membership").write_text("0::/jobs/mine\n")
    assert cores.cgroup_cores(tmp_path, tmp_path / "membership") == 2.5


@pytest.mark.parametrize("reaches_checkpoint", [True, False])
def test_an_interrupt_waits_a_little_for_a_checkpoint(reaches_checkpoint):
    b = Nest(np.zeros(2, bool))

    def step(i, _):
        b.checkpoint(Snapshot(5, [i]))
        spin(b, b.args[0])
        return []

    b.for_loop(10**17, [], step)
    function, flag = b.compiled(), np.full(2, reaches_checkpoint)
    with interrupted_soon():
        if reaches_checkpoint:
            number, steps, error = function(flag)
            assert number == 5 and steps > 0 and type(error) is KeyboardInterrupt
        else:
            with pytest.raises(KeyboardInterrupt):
                function(flag)


def test_an_interrupt_that_meets_no_checkpoint_follows_the_result():
    flag = np.zeros(2, bool)
    b = Nest(flag)
    b.checkpoint(Snapshot(5, []))
    spin(b, b.args[0])
    function, results = b.compiled(), []
    with pytest.raises(KeyboardInterrupt), interrupted_soon(lambda: flag.fill(True)):
        results.extend(map(function, [flag]))
        for _ in range(10**6):
            pass
    assert results == [(0,)]
