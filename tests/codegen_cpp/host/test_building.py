"""LLVM in the background and on several pieces at once, in real processes where that matters."""

import dataclasses
import os
import platform
import subprocess
import sys
import textwrap
import threading
from pathlib import Path

import numpy as np
import pytest

import framejit
from framejit.codegen_cpp.host import building, elf_linker
from framejit.runtime import backends
from framejit.runtime.compile_options import DEFAULT_OPTIONS
from tests.alarms import needs_fork
from tests.comparison import assert_same

C_EXIT = f"import ctypes; ctypes.CDLL({'ucrtbase' if sys.platform == 'win32' else None!r}).exit(3)"
PROGRAM = """
import faulthandler, os, signal, sys, time
import numpy as np
from framejit.codegen_cpp.host import building
from framejit.llvm import toolchain
from tests.codegen_cpp.host.test_building import X, layers, start

faulthandler.dump_traceback_later(100, exit=True)

def is_right(pending):
    return np.allclose(pending.result()(X)[1], layers(X))

def occupy(lines, count=1):
    '''Long work for LLVM, which nobody will use.'''
    build = building.Build(toolchain.host_target())
    for k in range(count):
        steps = (
            f"%a{n + 1} = call double @g(double %a{n}, double %a{n // 2})" for n in range(lines)
        )
        head = f"declare double @g(double, double)\\ndefine double @f{k}(double %a0) {{"
        build.add("\\n".join([head, *steps, f"ret double %a{lines}", "}"]))
    build.leave_in_background()
    return build
"""
X = np.linspace(0.0, 1.0, 100_000)


def layers(x):
    for function in (np.exp, np.sin, np.tanh, np.log1p, np.arctan):
        x = function(x - x.min())
    return x


def start(backend="native"):
    graph = framejit.capture(layers, X).graph
    return backends.compile_graph(
        graph, dataclasses.replace(DEFAULT_OPTIONS, backend=backend), in_background=True
    )


@pytest.fixture
def folder(tmp_path):
    with framejit.config.patch(cache_dir=str(tmp_path / "cache")):
        yield tmp_path / "cache"


@pytest.fixture
def run(folder):
    def run(body, status=0):
        done = subprocess.run(
            [sys.executable, "-W", "ignore", "-c", PROGRAM + textwrap.dedent(body)],
            capture_output=True,
            text=True,
            cwd=Path(__file__).parents[3],
            env=os.environ | {"FRAMEJIT_CACHE_DIR": str(folder)},
        )
        assert (done.returncode, done.stderr) == (status, "")
        assert not list(folder.glob("*.partial"))
        return done.stdout.split()

    return run


def test_what_is_known_at_the_start_holds_for_the_result(folder):
    for disk_hit in (False, True):
        pending = start()
        facts = pending.kernel_count, pending.disk_hit
        function = pending.result()
        assert facts == (function.kernel_count, disk_hit) and function.disk_hit == disk_hit
        assert pending.is_done() and pending.result() is function
        np.testing.assert_allclose(function(X)[1], layers(X), atol=1e-14)


def test_any_back_end_can_be_asked():
    assert_same(layers(X), start("eager").result()(X)[1])


def test_one_missing_piece_is_all_that_is_compiled_again(folder):
    start().result()
    pieces = [path for path in folder.iterdir() if b"\x7fELF" in path.read_bytes()[:40]]
    if sys.platform == "linux":
        assert len(pieces) > 2
        pieces[0].unlink()
        others = {path: path.stat().st_ino for path in pieces[1:]}
        assert not start().result().disk_hit and start().disk_hit
        assert others == {path: path.stat().st_ino for path in others}


def test_llvms_linker_joins_the_pieces_too(monkeypatch):
    ours = start().result()(X)[1]

    def refuse(*arguments):
        raise elf_linker.Unusual

    monkeypatch.setattr(elf_linker, "link", refuse)
    assert start().result()(X)[1].tobytes() == ours.tobytes()


def test_the_code_is_the_same_on_any_number_of_threads(run, folder):
    seen = []
    for threads in (1, 8):
        run(f"building._threads = lambda: {threads}; start().result()")
        seen.append({path.name: path.read_bytes() for path in folder.iterdir()})
        for path in folder.iterdir():
            path.unlink()
    assert seen[0] == seen[1]


def test_code_that_nobody_asks_for_is_stored(run):
    run("""
        start()
        while building._in_background:
            time.sleep(0.01)
        os._exit(0)
    """)
    assert run("pending = start(); print(pending.disk_hit, is_right(pending))") == ["True"] * 2


def test_exit_stores_what_ends_in_time(run):
    run("building.EXIT_SECONDS = 90; start()")
    assert run("print(start().disk_hit)") == ["True"]


@pytest.mark.skipif(sys.platform == "darwin", reason="there exit waits for running jobs")
@pytest.mark.parametrize("leave", ["sys.exit(3)", C_EXIT])
@pytest.mark.parametrize("work", ["200_000", "100, 1000"])
def test_exit_neither_waits_nor_crashes(work, leave, run, folder):
    (key,) = run(
        f"""
        building.EXIT_SECONDS = 0
        build = occupy({work})
        key = occupy(200_001).keys[0]
        print(key, flush=True)
        {leave}
        """,
        status=3,
    )
    assert not list(folder.glob(key + "*"))


@pytest.mark.slow
@pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="needs its destructors of threads")
@needs_fork
def test_c_may_exit_at_any_moment_of_the_first_jobs(run):
    output = run("""
        import ctypes
        building._threads = lambda: 4
        building.config.cache = False
        for milliseconds in range(40):
            if os.fork() == 0:
                signal.alarm(30)
                build = occupy(20, 40)
                time.sleep(milliseconds / 1000)
                ctypes.CDLL(None).exit(0)
            print(os.wait()[1], flush=True)
    """)
    assert output == ["0"] * 40


@pytest.mark.parametrize("ask", ["", "while not pending.is_done(): time.sleep(0.01)"])
@needs_fork
def test_parent_and_child_both_get_their_code(ask, run):
    output = run(f"""
        start("eager")
        occupy(300, 40)
        pending = start()
        child = os.fork()
        if child:
            assert os.wait()[1] == 0
        else:
            signal.alarm(100)
        {ask}
        print(is_right(pending), flush=True)
        if not child:
            os._exit(0)
    """)
    assert output == ["True", "True"]


def test_ctrl_c_ends_a_wait_and_a_later_one_works(run):
    output = run("""
        building._threads = lambda: 1
        occupy(3000)
        pending = start()
        occupy(3001)
        from tests.alarms import alarm
        try:
            with alarm(after=0.002):
                pending.result()
        except KeyboardInterrupt:
            print("interrupted")
        print(is_right(pending))
    """)
    assert output == ["interrupted", "True"]


def test_the_program_sees_no_thread_of_ours(folder):
    before = threading.enumerate()
    pending = start()
    assert threading.enumerate() == before
    pending.result()
    assert not building._in_background
