"""Compiled functions among threads, processes, debuggers and other tools."""

import gc
import os
import pickle
import signal
import subprocess
import sys
import textwrap
import threading
import tracemalloc
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import numpy as np
import pytest

import framejit
from tests.alarms import needs_fork
from tests.comparison import assert_same

X = np.linspace(1.0, 2.0, 8)
PRELUDE = """
import numpy as np, framejit

@framejit.compile
def affine(x, scale=2.0):
    y = x * scale
    return y + 1.0
"""


@pytest.fixture(autouse=True)
def fresh():
    framejit.reset()


@pytest.fixture
def run_script(tmp_path):
    def run(body, *launcher, stdin=""):
        script = tmp_path / "script.py"
        script.write_text(PRELUDE + textwrap.dedent(body))
        command = [sys.executable, *launcher, str(script)]
        done = subprocess.run(
            command, input=stdin, capture_output=True, text=True, cwd=tmp_path, timeout=100
        )
        assert done.returncode == 0, done.stderr
        return done.stdout

    return run


@framejit.compile(fastmath=True)
def decorated(x):
    return x * 2.0


def undecorated(x):
    return x * 2.0


def test_threads_share_one_compile_across_breaks():
    def run(x):
        for _ in range(50):
            x = (x * 0.5 + 1.0) * 0.25 - x * 0.125
            framejit.graph_break()
        return x

    compiled, barrier = framejit.compile(run), threading.Barrier(4)

    def work(seed):
        barrier.wait()
        return [compiled(X + seed) for _ in range(30)][-1]

    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert_same([run(X + seed) for seed in range(4)], list(pool.map(work, range(4))))
    finally:
        sys.setswitchinterval(interval)
    in_threads = framejit.stats().graphs
    framejit.reset()
    compiled(X)
    assert in_threads == framejit.stats().graphs


def test_reset_in_the_middle_of_a_call():
    def run(x):
        for _ in range(3):
            x = x * 2.0
            framejit.disable(framejit.reset)()
            gc.collect()
        return x + 1.0

    assert_same(run(X), framejit.compile(run, backend="eager")(X))


@needs_fork
def test_a_fork_waits_for_an_import_that_follows_another_threads_compile(run_script):
    output = run_script("""
        import importlib, os, signal, sys, threading, time
        from framejit.locks import compile_lock
        name, started = "framejit.compiler", threading.Event()

        class Slow:
            def find_spec(self, wanted, *_):
                spec = importlib.machinery.PathFinder.find_spec(wanted, *_)
                if wanted == name:
                    create = spec.loader.create_module
                    spec.loader.create_module = lambda spec: time.sleep(0.3) or create(spec)
                    return spec

        def other():
            with compile_lock:
                started.set()
                time.sleep(0.1)
                importer = threading.Thread(target=importlib.import_module, args=(name,))
                importer.start()
                time.sleep(0.1)

        assert name not in sys.modules
        sys.meta_path.insert(0, Slow())
        threading.Thread(target=other).start()
        started.wait()
        if os.fork() == 0:
            signal.alarm(20)
            print(affine(np.ones(2)), flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output == "[3. 3.]\n"


@needs_fork
def test_a_fork_waits_for_another_threads_compile(run_script):
    output = run_script("""
        import os, threading, time
        started = threading.Event()

        def slow(graph):
            started.set()
            time.sleep(0.2)
            return graph

        other = framejit.compile(lambda x: x - 1, backend=slow)
        threading.Thread(target=other, args=(np.ones(2),)).start()
        started.wait()
        if os.fork() == 0:
            print(affine(np.ones(2)), framejit.stats().graphs, flush=True)
            os._exit(0)
        os.wait()
    """)
    assert output == "[3. 3.] 2\n"


FORKING = """
import faulthandler, os, signal, sys, threading, time
faulthandler.dump_traceback_later(30, exit=True)
framejit.config.cache = False
sys.unraisablehook = lambda failure: print(failure.exc_value)
started = threading.Event()

def fork_and_compile_beside(work):
    thread = threading.Thread(target=work)
    thread.start()
    started.wait()
    if os.fork() == 0:
        signal.alarm(30)
        print(affine(np.ones(50_000))[0], framejit.stats().graphs > 0, flush=True)
        os._exit(0)
    os.wait()
    thread.join()

def dawdle():
    started.set()
    time.sleep(0.2)
"""


@pytest.mark.parametrize(
    "body",
    [
        pytest.param(
            """
            from framejit.codegen_cpp.llvm import entry
            framejit.compile(lambda x: x + 1)(np.ones(50_000))
            emit = entry.print_graph
            entry.print_graph = lambda *args: dawdle() or emit(*args)
            fork_and_compile_beside(lambda: framejit.compile(lambda x: x * 3)(np.ones(50_000)))
            """,
            id="before LLVM",
        ),
        *(
            pytest.param(
                f"""
                {first}
                def backend(graph):
                    dawdle()
                    import logging
                    logging.getLogger("mine")
                    return graph
                fork_and_compile_beside(lambda: framejit.compile(lambda x: -x, backend=backend)(1))
                """,
                id=first,
            )
            for first in ("import logging", "assert 'logging' not in sys.modules")
        ),
        pytest.param(
            """
            from llvmlite.binding import ffi
            ffi.register_lock_callback(lambda: started.is_set() or dawdle(), tuple)
            fork_and_compile_beside(sys.modules["llvmlite.binding"].get_process_triple)
            """,
            id="another user of llvmlite",
        ),
        *(
            pytest.param(
                f"""
                def watch(event, args):
                    if event == "exec" and args[0].co_filename.endswith("driver.py"):
                        dawdle()
                sys.addaudithook(watch)
                fork_and_compile_beside(lambda: {call})
                """,
                id=f"importing for {call}",
            )
            for call in ("affine(np.ones(2))", "framejit.capture(affine, np.ones(2))")
        ),
    ],
)
@needs_fork
def test_a_fork_leaves_no_lock_held(body, run_script):
    assert run_script(FORKING + textwrap.dedent(body)) == "3.0 True\n"


@needs_fork
def test_a_fork_from_inside_a_compile(run_script):
    output = run_script("""
        import os

        def backend(graph):
            if os.fork():
                os.wait()
            return graph

        print(framejit.compile(lambda x: -x, backend=backend)(affine(np.ones(1))), flush=True)
    """)
    assert output == "[-3.]\n" * 2


def test_pickle_goes_by_name():
    assert pickle.loads(pickle.dumps(decorated)) is decorated
    restored = pickle.loads(pickle.dumps(framejit.compile(undecorated, backend="eager")))
    assert restored.__framejit_original__ is undecorated
    assert restored.__framejit_options__.backend == "eager"


def test_spawned_workers_and_cloudpickle(run_script):
    pytest.importorskip("cloudpickle")
    output = run_script("""
        import cloudpickle, multiprocessing, subprocess, sys

        @framejit.compile
        def power(x, n):
            return x if n == 1 else x * power(affine(x), n - 1)

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(pool.map(affine, [np.ones(2)]), flush=True)
            loader = (
                "import pickle, sys, numpy, framejit; data = sys.stdin.buffer.read();"
                "copies = [pickle.loads(data) for _ in range(3)];"
                "results = [each(numpy.ones(2), 2) for each in copies];"
                "print(copies[0].__qualname__, results[-1], framejit.stats().graphs)"
            )
            subprocess.run([sys.executable, "-c", loader], input=cloudpickle.dumps(power))
    """)
    assert output == "[array([3., 3.])]\npower [3. 3.] 1\n"


def test_pdb_stops_inside_a_compiled_function(run_script):
    commands = "break 7\ncontinue\np y\ncontinue\nquit\n"
    assert "array([2., 2.])" in run_script("affine(np.ones(2))", "-m", "pdb", stdin=commands)


def test_breakpoint_inside_a_compiled_function(run_script):
    body = """
        @framejit.compile
        def run(x):
            y = affine(x)
            breakpoint()
            z = y * 2
            w = z + 1
            return w

        print(run(np.ones(2)), framejit.stats().graphs)
    """
    output = run_script(body, stdin="until 14\np z\ncontinue\n")
    assert "array([6., 6.])" in output and "[7. 7.] 1" in output


def test_a_trace_function_sees_every_line():
    lines = []

    def follow(frame, event, argument):
        if event == "line" and frame.f_code is undecorated.__code__:
            lines.append(frame.f_lineno)
        return follow

    compiled, previous = framejit.compile(undecorated), sys.gettrace()
    compiled(X)
    sys.settrace(follow)
    try:
        compiled(X)
    finally:
        sys.settrace(previous)
    assert lines == [undecorated.__code__.co_firstlineno + 1]


def test_coverage_counts_compiled_lines(run_script, tmp_path):
    coverage = pytest.importorskip("coverage")
    run_script("affine(np.ones(2))", "-m", "coverage", "run")
    data = coverage.CoverageData(str(tmp_path / ".coverage"))
    data.read()
    assert {6, 7} <= set(data.lines(os.path.realpath(tmp_path / "script.py")))


def test_ipython_cells_are_compiled_and_may_be_redefined(run_script):
    pytest.importorskip("IPython")
    output = run_script("""
        import os
        os.environ["IPYTHONDIR"] = os.getcwd()
        from IPython.core.interactiveshell import InteractiveShell

        shell = InteractiveShell.instance()
        shell.run_cell("import framejit, numpy as np")
        shell.run_cell("@framejit.compile\\ndef run(x):\\n    return helper(x)")
        for k in range(3):
            shell.run_cell(f"def helper(x):\\n    return x + {k}")
            shell.run_cell("print(run(np.ones(1)), framejit.stats().graphs)")
    """)
    assert output == "[1.] 1\n[2.] 2\n[3.] 3\n"


@pytest.mark.parametrize("call", ["os.utime", "os.fstat", "os.urandom", "pathlib.Path.replace"])
def test_a_signal_while_the_cache_is_used_is_not_taken_for_a_disk_error(call, tmp_path):
    def interrupt(number, frame):
        raise TimeoutError

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with framejit.config.patch(cache_dir=str(tmp_path)):
            if call.startswith(("os.utime", "os.fstat")):  # which only reading an entry reaches
                framejit.compile(undecorated)(X)
                framejit.reset()
            signalling = mock.patch(call, lambda *args: signal.raise_signal(signal.SIGINT))
            with pytest.raises(TimeoutError), signalling:
                framejit.compile(undecorated)(X)
    finally:
        signal.signal(signal.SIGINT, previous)


def test_a_signal_during_a_compile_is_not_taken_for_a_fault():
    def interrupt(number, frame):
        raise TimeoutError

    def backend(graph):
        signal.raise_signal(signal.SIGINT)

    previous = signal.signal(signal.SIGINT, interrupt)
    try:
        with framejit.config.patch(strict=False), pytest.raises(TimeoutError):
            framejit.compile(undecorated, backend=backend)(X)
    finally:
        signal.signal(signal.SIGINT, previous)
    assert framejit.stats().internal_errors == 0


def test_caches_keep_no_user_object_alive():
    source = """
import framejit
class Model:
    def step(self, x):
        framejit.graph_break()
        return helper(x) * self.rate
def helper(x):
    return x + 1.0
def run(x):
    return model.step(x * 2.0)
model = Model()
model.rate = 0.5
"""
    namespace = {}
    exec(source, namespace)
    x = X.copy()
    framejit.compile(namespace["run"])(x)
    assert framejit.stats().graphs == 2
    code = namespace["run"].__code__
    references = [weakref.ref(namespace[name]) for name in ("Model", "model", "helper", "run")]
    references.append(weakref.ref(x))
    del namespace, x
    gc.collect()
    assert [reference() for reference in references] == [None] * 5
    reference = weakref.ref(code)
    del code
    gc.collect()  # which alone frees code on a free-threaded build
    assert reference() is None


@pytest.mark.usefixtures("must_compile")
def test_arguments_are_released_without_the_garbage_collector():
    x = X.copy()
    reference = weakref.ref(x)
    gc.disable()
    try:
        framejit.compile(lambda x: x * 3.0)(x)
        del x
        assert reference() is None
    finally:
        gc.enable()


def growth(action, warm_ups, count):
    for _ in range(warm_ups):
        action()
    gc.collect()
    tracemalloc.start()
    try:
        for _ in range(count):
            action()
        gc.collect()
        # CPython keeps a bounded number of attribute names.
        (getattr(sys, "_clear_internal_caches", None) or sys._clear_type_cache)()
        gc.collect()  # With no GIL, some blocks are freed only at the next collection.
        return tracemalloc.get_traced_memory()[0]
    finally:
        tracemalloc.stop()


@pytest.mark.usefixtures("must_compile")
def test_memory_is_flat_over_calls_with_breaks():
    @framejit.compile
    def run(x, **more):
        y = (x * 2.0 + 1.0) * x - x
        framejit.graph_break()
        return {"y": [(y * y + 1.0) * x, more]}

    assert growth(lambda: run(X, a=1), 50, 20_000) < 10_000


def test_memory_is_flat_over_compiles_with_reset():
    def once():
        decorated(X)
        framejit.reset()

    def lasting(count):
        """A leak shows in both stretches. CPython's table of interned names moves in just one."""
        return min(growth(once, 10, count) for _ in range(2))

    assert lasting(60) < lasting(10) + 25_000
