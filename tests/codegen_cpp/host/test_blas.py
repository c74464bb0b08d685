"""Sharing the machine with BLAS and OpenMP. What a process learns once, a new process tests."""

import os
import subprocess
import sys
import sysconfig
import textwrap
from pathlib import Path

import numpy as np
import pytest

from framejit.system import building

needs_linux = pytest.mark.skipif(sys.platform != "linux", reason="needs GCC's OpenMP")
PRELUDE = """
import ctypes, os, sys, threading
import numpy as np, threadpoolctl, framejit
from framejit.codegen_cpp import _runtime
from framejit.codegen_cpp.host import blas, process

def multiply():
    a = np.random.default_rng(0).random((500, 500))
    found = framejit.compile(lambda a: a.T @ a.T, fullgraph=True)(a)  # a layout that BLAS gets
    np.testing.assert_allclose(found[::50], np.einsum("ik,kj", a.T[::50], a.T))
"""
EIGHT_CORES = "process.system.own_cores = lambda: set(range(8)); process.usable_cores = lambda: 8\n"
MOCKED = """
mock, find = ctypes.CDLL(sys.argv[1]), blas.controls
mock.watch(ctypes.py_object(np.matmul))
blas.controls = lambda library, cores: find(mock, cores)

def value(name):
    return ctypes.c_int.in_dll(mock, name).value
"""


def run(*parts, arguments=(), **variables):
    script = PRELUDE + "".join(map(textwrap.dedent, parts))
    inherited = {name: text for name, text in os.environ.items() if "_NUM_THREADS" not in name}
    done = subprocess.run(
        [sys.executable, "-c", script, *arguments],
        env=inherited | variables,
        capture_output=True,
        text=True,
        timeout=100,
    )
    assert done.returncode == 0, done.stderr


@pytest.fixture
def run_with(tmp_path):
    def build_and_run(build, body):
        library, source = tmp_path / "mock.so", Path(__file__).with_name("mock_blas.c")
        includes = [f"-I{sysconfig.get_path('include')}", f"-I{np.get_include()}"]
        options = ["-shared", "-fPIC", "-fopenmp", f"-D{build}", *includes]
        subprocess.run([*building.compiler(), *options, source, "-o", library], check=True)
        variables = {} if build == "MKL" else {"OMP_NUM_THREADS": "8"}
        run(EIGHT_CORES, MOCKED, body, arguments=[library], **variables)

    return build_and_run


@needs_linux
@pytest.mark.parametrize("build", ["MKL", "EXPLICIT", "OLDER"])
def test_a_count_for_each_thread_is_held_and_followed(build, run_with):
    body = """
        usual = mock.count_here()
        mock.limit_here(3)
        multiply()
        assert _runtime.threads() == mock.count_here() == 3
        elsewhere = []
        thread = threading.Thread(target=lambda: elsewhere.append(_runtime.threads()))
        thread.start(), thread.join()
        assert elsewhere == [8]
        mock.limit_here(usual)  # which is how threadpoolctl ends a limit
        assert _runtime.threads() == 8
        for _ in range(5):
            multiply()
        assert mock.count_here() == usual
        assert value("products") >= 6
        assert value("threaded_products") == value("hung_products") == value("shared_writes") == 0
    """
    run_with(build, body)


@needs_linux
def test_openblas_is_held_by_its_shared_count_once_the_user_has_set_that(run_with):
    body = """
        multiply()
        mock.openblas_set_num_threads(3)
        multiply()
        assert _runtime.threads() == mock.count_here() == 3
        assert value("threaded_products") == value("hung_products") == 0
    """
    run_with("EXPLICIT", body)


@needs_linux
def test_mkls_shared_limit_is_followed(run_with):
    body = """
        mock.MKL_Set_Num_Threads(1)
        multiply()
        assert _runtime.threads() == 1
        mock.MKL_Set_Num_Threads(2)
        assert _runtime.threads() == mock.count_here() == 2
    """
    run_with("MKL", body)


@pytest.mark.parametrize(("variable", "limit"), [("8", 1), ("1", 7)])
def test_a_variable_for_blas_alone_is_no_limit_but_threadpoolctls_is(variable, limit):
    body = f"""
        process.usable_cores = lambda: 64
        with threadpoolctl.threadpool_limits({limit}):
            multiply()
            assert _runtime.threads() == {limit}
        assert _runtime.threads() == 64
    """
    run(body, OPENBLAS_NUM_THREADS=variable)


@needs_linux
@pytest.mark.parametrize("loaded", ["before", "after"])
def test_openmp_binds_the_main_thread_but_not_the_pool(loaded):
    body = f"""
        cores, others = os.sched_getaffinity(0), set(os.listdir("/proc/self/task"))
        threads = process.default_threads()
        if {loaded == "after"}:
            process.configure()
        ctypes.CDLL("libgomp.so.1")
        bound = os.sched_getaffinity(0)
        assert len(bound) == 1
        multiply()
        assert _runtime.threads() == threads and os.sched_getaffinity(0) == bound
        workers = set(os.listdir("/proc/self/task")) - others
        assert bool(workers) == (threads > 1)
        while any(os.sched_getaffinity(int(worker)) != cores for worker in workers):
            os.sched_yield()  # A worker may not have started yet, or be changing its core.
    """
    run(body, OMP_PROC_BIND="true")
