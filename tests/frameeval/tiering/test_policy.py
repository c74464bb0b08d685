"""The policy as it is shipped: code is compiled when its work repays that, and not before."""

import functools
import gc
import importlib.util
import itertools
import json
import os
import subprocess
import sys
import traceback

import numpy as np
import pytest
from numpy._core.multiarray import get_handler_name

import framejit
from framejit import logs
from framejit.frameeval import _frames
from framejit.runtime.backends import PendingGraph
from tests.support import hook_stays, opaquely

X = np.linspace(1.0, 2.0, 50)


@pytest.fixture(autouse=True)
def decisions():
    """The lines of the `warmup` log."""
    framejit.reset()
    with framejit.config.patch(warmup=True), logs.recording("warmup") as messages:
        yield lambda start="": [text for _, text in messages if text.startswith(start)]
    assert not hook_stays()


def relax(x, steps):
    for _ in range(steps):
        x = x * 0.5 + 0.25 * x - 0.125
    return x


def main_with(work, *args):
    """As a script's would be: given no data, and beginning with what only CPython can do."""

    def main():
        json.loads("1")
        return opaquely(work, *args)

    return main


def generated(statements):
    body = "".join(
        f"    o[{i}] = x[{i * 7 % 50}] * {i}.5 - o[{i // 2}]\n" for i in range(statements)
    )
    scope = {"np": np}
    exec(f"def f(x):\n    o = np.zeros({statements})\n{body}    return o", scope)
    return scope["f"]


def test_a_small_function_is_compiled_at_its_first_call():
    np.testing.assert_array_equal(framejit.compile(relax)(X, 3), relax(X, 3))
    assert framejit.stats().graphs == 1


def test_so_are_both_sides_of_its_break():
    def halves(x):
        y = x * 2 + 1
        framejit.graph_break()
        return y * y - x

    np.testing.assert_array_equal(framejit.compile(halves)(X), halves(X))
    assert (framejit.stats().graphs, framejit.stats().graph_breaks) == (2, 1)


@pytest.mark.parametrize(("steps", "graphs"), [(300, 0), (100_000, 1)])
def test_a_loop_is_entered_only_if_enough_of_it_remains(steps, graphs):
    main = main_with(relax, X, steps)
    np.testing.assert_array_equal(framejit.compile(main)(), main())
    assert framejit.stats().graphs == graphs


def test_large_arrays_make_a_few_trips_hot():
    main = main_with(relax, np.ones(2_000_000), 40)
    np.testing.assert_array_equal(framejit.compile(main)(), main())
    assert framejit.stats().graphs == 1


def collatz_steps(limit):
    n, total = 27, 0
    while total < limit:
        n = n // 2 if n % 2 == 0 else (3 * n + 1) % 1_000_003
        total += 1
    return n


def test_a_while_loop_is_entered_once_it_has_run_for_long():
    main = main_with(collatz_steps, 1_000_000)
    assert framejit.compile(main)() == main()
    assert framejit.stats().graphs == 1


def test_so_is_a_scalar_loop_that_breaks_now_and_then():
    def count(trips):
        total = 0.0
        for i in range(trips):
            total += (i % 7) * 0.5 - total * 1e-3
            if i % 500_000 == 0:
                os.getpid()
        return total

    main = main_with(count, 2_000_000)
    assert framejit.compile(main)() == main()
    assert framejit.stats().graphs >= 1


def test_a_callback_from_c_is_compiled_once_it_has_had_many_calls():
    def step(x, _):
        return x * 0.5 + 0.25 * x - 0.125

    def main():
        return opaquely(functools.reduce, step, range(50_000), X)

    np.testing.assert_array_equal(framejit.compile(main_with(main))(), main())
    assert framejit.stats().graphs == 1


@pytest.mark.parametrize("stop", [-1, 15_000])
def test_a_hot_loop_is_compiled_without_the_code_around_it(stop):
    def search(x):
        pending, found = [[0], [1], [2]], []
        while pending:
            offset, y = pending.pop()[0], x
            for i in range(20_000):
                y = y * 0.5 + 0.25 * y + offset
                if i == stop:
                    break
            else:
                found.append("all")
            found.append(y.tolist())
        return found

    main = main_with(search, X)
    assert framejit.compile(main)() == main()
    stats = framejit.stats()
    assert (stats.graphs, stats.graph_breaks, stats.side_exits) == (1, 0, 0)


def progress_bar(iterable):
    for item in iterable:
        json.dumps(0)
        yield item


@pytest.mark.parametrize("wrap", [iter, enumerate, progress_bar])
def test_a_callee_is_compiled_early_for_the_trips_that_its_callers_loop_has_left(wrap):
    graphs_at = []

    def drive():
        x = X
        for _ in wrap(range(400)):
            x = opaquely(relax, x, 100)
            graphs_at.append(opaquely(framejit.disable(framejit.stats)).graphs)
        return x

    np.testing.assert_array_equal(framejit.compile(main_with(drive))(), relax(X, 40_000))
    assert graphs_at[20] == graphs_at[-1] == 1


def test_a_later_phase_is_found_after_one_with_nothing_to_gain():
    def fibonacci(n):
        os.getpid()
        return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

    def phases():
        return opaquely(fibonacci, 24), opaquely(relax, X, 100_000)[0]

    assert framejit.compile(main_with(phases))() == phases()
    assert framejit.stats().graphs == 1


def test_a_hot_loop_in_an_installed_package_is_compiled(tmp_path):
    path = tmp_path / "site-packages" / "solver.py"
    path.parent.mkdir()
    path.write_text(
        "import json\n"
        "def solve(x, steps):\n"
        "    json.loads('1')\n"
        "    for _ in range(steps):\n"
        "        x = x * 0.5 + 0.25 * x - 0.125\n"
        "    return x\n"
    )
    spec = importlib.util.spec_from_file_location("solver", path)
    spec.loader.exec_module(solver := importlib.util.module_from_spec(spec))
    result = framejit.compile(lambda: solver.solve(X, 100_000))()
    np.testing.assert_array_equal(result, relax(X, 100_000))
    assert framejit.stats().graphs == 1


def test_a_large_function_waits_until_it_has_been_called_often(decisions):
    plain = generated(150)
    compiled, expected = framejit.compile(plain), plain(X)
    np.testing.assert_array_equal(compiled(X), expected)
    assert framejit.stats().graphs == 0
    for calls in range(400_000):
        compiled(X)
        if calls % 1000 == 0 and framejit.stats().graphs:
            break
    np.testing.assert_array_equal(compiled(X), expected)
    assert framejit.stats().graphs == 1
    assert len(decisions()) <= 5


@pytest.mark.parametrize("options", [{"fullgraph": True}, {"backend": "eager"}])
def test_some_options_compile_at_once(options):
    plain = generated(150)
    np.testing.assert_array_equal(framejit.compile(plain, **options)(X), plain(X))
    assert framejit.stats().graphs == 1


def test_so_do_explain_and_switching_warmup_off():
    plain = generated(150)
    assert framejit.explain(plain, repeat=False)(X).graphs == 1
    framejit.reset()
    compiled = framejit.compile(plain)
    compiled(X)
    with framejit.config.patch(warmup=False):
        np.testing.assert_array_equal(compiled(X), plain(X))
    assert framejit.stats().graphs == 1


def test_attempts_that_come_to_nothing_draw_on_one_budget(decisions):
    source = (
        "def f(n):\n    d = {}\n    for i in range(n):\n        d[str(i % 7)] = i\n    return d"
    )
    functions = []
    for _ in range(200):
        exec(source, scope := {})
        functions.append(scope["f"])

    def drive():
        for _ in range(30):
            for function in functions:
                opaquely(function, 200)

    framejit.compile(main_with(drive))()
    assert 0 < len(decisions()) < 50


def test_a_counted_frame_raises_from_its_own_line_and_runs_its_handlers():
    log = []

    def fail(x):
        try:
            for i in range(100):
                log.append(x[i])
        finally:
            log.append("finally")

    lines = []
    for main in main_with(fail, X), framejit.compile(main_with(fail, X)):
        with pytest.raises(IndexError) as caught:
            main()
        lines.append([(each.name, each.lineno) for each in traceback.extract_tb(caught.tb)[1:]])
    assert lines[0] == lines[1]
    assert log == [*X, "finally"] * 2


def test_counted_arrays_are_ordinary_arrays():
    made = framejit.compile(main_with(lambda: [np.ones(3) * i for i in range(5)]))()
    made[0].resize(1000, refcheck=False)
    assert {get_handler_name(), *map(get_handler_name, made)} == {"default_allocator"}


SCRIPT = """
import json, os, random, sys, time, zlib
import numpy as np, framejit

def pause():  # calls and allocations that the clock decides on, as a progress bar's are
    if random.random() < 0.5:
        np.ones(100_000).sum()

pause.__code__ = pause.__code__.replace(co_filename="/x/site-packages/tqdm/std.py")

def step(x):
    return np.sin(x * 3) + np.tanh(x) * 0.1

def large(x):  # Its code is short, so only tracing shows its size.
    for function in FUNCTIONS:
        x = function(x) * 0.9
    return x

FUNCTIONS = (np.cos, np.tanh) * 250

@framejit.compile
def main():
    x = np.linspace(0, 1, 200)
    for _ in range(20_000):
        json.loads("1")
        pause()
        x = step(x)
    for _ in range(60):
        json.loads("1")
        x = large(x)
    return x

checksum = zlib.crc32(main())
print(json.dumps([checksum, framejit.stats().graphs, "framejit.frameeval.tracer" in sys.modules]))
"""


def test_a_warm_run_decides_as_the_cold_one_did_and_repeats_no_attempt(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(SCRIPT)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("FRAMEJIT_")}
    environment |= {"FRAMEJIT_CACHE_DIR": str(tmp_path / "cache"), "FRAMEJIT_LOGS": "warmup"}
    cold, warm = (
        subprocess.run(
            [sys.executable, script], env=environment, capture_output=True, text=True, check=True
        )
        for _ in range(2)
    )
    checksum, graphs, has_traced = json.loads(cold.stdout)
    assert graphs > 0 and has_traced
    assert json.loads(warm.stdout) == [checksum, graphs, False]
    assert "tracing it takes over" in cold.stderr
    assert warm.stderr == cold.stderr


def test_tracing_a_method_leaves_the_object_as_cpython_likes_it():
    """An instance whose `__dict__` has been asked for is slower ever after."""

    class Spring:
        def __init__(self):
            self.stiffness = 2.0

        def force(self, x):
            return -self.stiffness * x

    spring, compiled = Spring(), framejit.compile(lambda spring, x: spring.force(x))
    np.testing.assert_array_equal(compiled(spring, X), -2 * X)
    assert framejit.stats().graphs == 1
    assert not any(type(part) is dict for part in gc.get_referents(spring))
    spring.force = Spring().force
    spring.force.__self__.stiffness = 3.0
    np.testing.assert_array_equal(compiled(spring, X), -3 * X)


TRIPS = []


def settle(x):
    """Nothing says how long this loop is, so its compile is a guess."""
    while x[0] < 20_000:
        x = np.sin(x) * 0.5 + x + 1
        TRIPS.append(1)
    return x


def test_a_loop_changes_over_at_the_same_trip_however_long_llvm_takes(monkeypatch, tmp_path):
    trips_at_wait, wait = [], PendingGraph.result

    def result(pending):
        trips_at_wait.append(len(TRIPS))
        return wait(pending)

    monkeypatch.setattr(PendingGraph, "result", result)
    main, results = main_with(settle, np.linspace(0, 1, 3000)), []
    with framejit.config.patch(cache_dir=tmp_path):
        for disk_hits in 0, 1:
            framejit.reset()
            TRIPS.clear()
            results.append(framejit.compile(main)())
            assert (framejit.stats().graphs, framejit.stats().disk_hits) == (1, disk_hits)
    np.testing.assert_array_equal(*results)
    assert len(trips_at_wait) == 2 and trips_at_wait[0] == trips_at_wait[1]


@pytest.mark.parametrize("error", [KeyboardInterrupt, OSError])
def test_a_wait_for_llvm_may_be_interrupted_or_fail(monkeypatch, error):
    def result(pending):
        raise error

    monkeypatch.setattr(PendingGraph, "result", result)
    main = main_with(settle, np.linspace(0, 1, 3000))
    if error is KeyboardInterrupt:
        with pytest.raises(KeyboardInterrupt) as caught:
            framejit.compile(main)()
        assert "settle" in [entry.name for entry in caught.traceback]
    else:
        with framejit.config.patch(strict=False), pytest.warns(framejit.CompileWarning):
            np.testing.assert_array_equal(framejit.compile(main)(), main())


def foreseen_saving(verdict):
    return float(verdict.partition(" and saves ")[2].split()[0])


def test_a_while_loop_that_counts_to_a_limit_is_foreseen_like_a_for_loop(decisions):
    def simulate(x, end):
        now = 0.0
        while now < end:
            x = x * 0.5 + 0.25 * x - 0.125
            now += 0.01
        return x

    main = main_with(simulate, X, 1000.0)
    np.testing.assert_array_equal(framejit.compile(main)(), main())
    (verdict,) = decisions("Compiling")
    assert foreseen_saving(verdict) > 0.1


def test_a_loop_that_meets_another_class_is_compiled_again(decisions):
    class Filter:
        def run(self, x):
            for _ in range(40_000):
                x = self.rule(x)
            return x

    class Halving(Filter):
        def rule(self, x):
            return x * 0.5 + 0.25 * x - 0.125

    class Shifting(Filter):
        def rule(self, x):
            return (x - 1) * 0.25 + 0.5 * x

    main = main_with(lambda: [opaquely(each.run, X) for each in (Halving(), Shifting())])
    np.testing.assert_array_equal(framejit.compile(main)(), main())
    assert ["Filter.run at" in each for each in decisions("Compiling")] == [True, True]


def test_a_callees_graph_is_found_among_many_calls_that_have_none():
    exits = []

    def idle():
        pass

    def drive():
        x = X
        for _ in range(400):
            x = opaquely(relax, x, 100)
            opaquely(list, itertools.starmap(idle, [()] * 1000))
        return x

    _frames.set_exit_observer(lambda *_: exits.append(1))
    try:
        result = framejit.compile(main_with(drive))()
    finally:
        _frames.set_exit_observer(None)
    np.testing.assert_array_equal(result, relax(X, 40_000))
    assert len(exits) > 350


def test_a_phase_is_found_after_a_loop_that_used_up_the_counting():
    def nothing():
        os.getpid()

    def phases():
        for _ in range(150):
            opaquely(list, itertools.starmap(nothing, [()] * 2000))
        return opaquely(relax, X, 100_000)

    np.testing.assert_array_equal(framejit.compile(main_with(phases))(), phases())
    assert framejit.stats().graphs == 1


def test_a_long_function_without_arguments_is_not_traced_for_being_called(decisions):
    source = "def main():\n    x = np.ones(3)\n" + "    x = x + 1\n" * 20 + "    return x"
    exec(source, at := {"np": np})
    np.testing.assert_array_equal(framejit.compile(at["main"])(), at["main"]())
    assert not decisions()


def test_compiling_leaves_the_collector_as_it_was():
    before = gc.get_threshold(), gc.isenabled()
    framejit.compile(relax)(X, 3)
    assert framejit.stats().graphs == 1
    assert (gc.get_threshold(), gc.isenabled()) == before


def test_what_follows_a_break_in_a_long_call_is_compiled_when_it_is_called_again(decisions):
    def step(state):
        return (5 * state + 1) % 1009

    def orbit(state):
        while state % 50:
            state = step(state)
        return state

    def search(starts):
        opaquely(len, starts)
        total = 0
        while starts:
            total += orbit(starts.pop() % 49 + 1)
        return total

    compiled, expected = framejit.compile(search), search(list(range(5000)))
    for _ in range(4):
        assert compiled(list(range(5000))) == expected
    assert any(".search at" in line for line in decisions("Compiling")[1:])
    assert framejit.stats().graphs


def test_counting_winds_down_when_calls_bring_no_graph():
    def halved(x):
        return opaquely(np.sort, x) / 2

    @framejit.compile
    def mostly_numpy(x):
        seen = 0
        for _ in range(200):
            halved(x)
            seen += _frames.hook_is_installed()
        return seen

    x = np.arange(5000.0)
    seen = [mostly_numpy(x) for _ in range(8)]
    assert seen[0] > 150 and seen[-1] < 100


def in_a_file(source, name):
    exec(compile(source, "generated.py", "exec"), scope := {"np": np})
    return scope[name]


def test_code_that_is_plainly_too_large_is_not_traced(decisions):
    parts = "".join(
        f"def part{k}(x):\n" + "    x = x * 0.5 + 1\n" * 8 + "    return x\n" for k in range(60)
    )
    calls = "".join(f"        x = part{k}(x)\n" for k in range(60))
    source = f"{parts}def run(x):\n    for _ in range(150):\n{calls}    return x"
    main = main_with(in_a_file(source, "run"), X)
    np.testing.assert_array_equal(framejit.compile(main)(), main())
    assert not decisions("run at")


def test_a_loop_whose_trips_are_known_changes_over_at_once(monkeypatch):
    """Even if they only just repay the compile."""
    monkeypatch.setattr(PendingGraph, "result", lambda pending: pytest.fail("it went on"))

    def damp(x):
        for _ in range(500):
            x = np.sin(x) * 0.5 + np.cos(x) * 0.25 - x / 8
        return x

    main = main_with(damp, np.linspace(0, 1, 10_000))
    np.testing.assert_allclose(framejit.compile(main)(), main())
    assert framejit.stats().graphs == 1


def test_a_repeated_long_call_compiles_a_large_callee_before_its_parts(decisions):
    parts = "".join(
        f"def part{k}(x):\n" + "    x = x * 0.5 + 1\n" * 12 + "    return x\n" for k in range(20)
    )
    calls = "".join(f"    x = part{k}(x)\n" for k in range(20))
    whole = in_a_file(f"{parts}def whole(x):\n{calls}    return x", "whole")

    def drive():
        return opaquely(list, map(whole, [0.5] * 8000))

    compiled = framejit.compile(main_with(drive))
    for _ in range(3):
        assert compiled() == drive()
    assert [line.split()[1] for line in decisions("Compiling") if "generated" in line] == ["whole"]


def test_a_callee_is_not_credited_with_work_that_its_calls_never_reach(decisions):
    def check(x):
        if np.any(x[:9] * 2 > 0):
            return 0.0
        return max(x) - min(x)

    def drive():
        x = np.ones(50_000)
        return [opaquely(check, x) for _ in range(40_000)]

    assert framejit.compile(main_with(drive))() == drive()
    verdicts = [line for line in decisions() if "check at" in line and " saves " in line]
    assert verdicts
    assert all(float(line.split(" saves ")[1].split()[0]) < 1 for line in verdicts)
