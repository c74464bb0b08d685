"""One short test of each thing that differs between platforms. CI also runs these emulated."""

import ctypes
import math
import os
import subprocess
import sys
import textwrap
import threading

import numpy as np
import pytest
import threadpoolctl

import framejit
from framejit.cache import files
from framejit.codegen_cpp import _runtime
from framejit.codegen_cpp.host import loading, natives, process
from framejit.llvm import toolchain
from framejit.options import config
from tests.alarms import alarm
from tests.support import ANY, assert_matches_numpy

RNG = np.random.default_rng(0)


@pytest.fixture
def four_threads(monkeypatch):
    monkeypatch.setattr(config, "num_threads", 4)


def run_script(folder, text):
    (script := folder / "script.py").write_text(textwrap.dedent(text))
    settings = os.environ | {"FRAMEJIT_CACHE_DIR": str(folder / "cache"), "FRAMEJIT_CACHE": "1"}
    done = subprocess.run(
        [sys.executable, script], env=settings, capture_output=True, text=True, timeout=600
    )
    assert (done.returncode, done.stderr) == (0, "")
    return done.stdout.split()


def test_threaded_vector_code_calls_its_own_functions(four_threads):
    def softmax(x):
        e = np.exp(x - x.max(axis=1, keepdims=True)) + np.sin(x) ** 2
        return e / e.sum(axis=1, keepdims=True)

    assert_matches_numpy(softmax, RNG.random((200, 301)), rtol=1e-13)


def test_no_product_is_fused_with_a_sum():
    x, y = RNG.random((2, 1001))
    assert not assert_matches_numpy(lambda x, y, z: x * y - z, x, y, x * y).any()


def test_scalars_reach_the_c_library_and_keep_64_bits():
    def mix(n, x):
        state = 2**40 + 1
        for k in range(n):
            state = (state * 31 + k) % (2**52 + 7)
            x = math.atan2(math.sin(x), 1.5) + math.exp(-x) ** 0.3 + math.hypot(x, k) % 3
        return state, x, np.arange(3) * state, np.long(n) * 3

    assert_matches_numpy(mix, 50, 0.3, rtol=1e-14)


@pytest.mark.parametrize("count", [3, 500])
def test_casts_are_those_of_this_platforms_numpy(count):
    def cast(x):
        return x.astype(np.uint64), x.astype("f4").astype(np.uint32), x.astype(np.int16)

    assert_matches_numpy(cast, np.linspace(-300, 300, count))


def test_a_workers_floating_point_error_is_numpys_warning(four_threads, must_compile):
    x = np.ones(200_000)
    x[-1] = 0
    with pytest.warns(RuntimeWarning, match="divide by zero"):
        framejit.compile(lambda x: 1 / x + x)(x)


def test_recursion_stops_short_of_the_end_of_a_threads_stack(must_compile):
    def depth(n):
        return 0 if n == 0 else 1 + depth(n - 1)

    found, limit = [], sys.getrecursionlimit()
    thread = threading.Thread(target=lambda: found.append(framejit.compile(depth)(50_000)))
    usual = threading.stack_size(1 << 20)
    sys.setrecursionlimit(100_000)
    try:
        thread.start()
        thread.join()
    finally:
        sys.setrecursionlimit(limit)
        threading.stack_size(usual)
    assert found == [50_000]


def test_a_large_frame_probes_a_new_threads_stack():
    """Windows commits a stack page by page, and kills a thread that skips one."""
    source = """
    define i64 @deep(i64 %n) {
      %room = alloca [200000 x i8]
      store volatile i64 %n, ptr %room
      %back = load volatile i64, ptr %room
      ret i64 %back
    }
    """
    code = toolchain.object_code(source, toolchain.host_target())
    address, _library = loading.load([code], "deep", {})
    deep, found = ctypes.CFUNCTYPE(ctypes.c_int64, ctypes.c_int64)(address), []
    thread = threading.Thread(target=lambda: found.append(deep(2**40)))
    thread.start()
    thread.join()
    assert found == [2**40]


def test_blas_is_found_and_numpys_loops_are_called(four_threads, monkeypatch):
    def algebra(a):
        return a @ a, a[:8, :8] @ a[:8, :8], np.linalg.solve(a[:4, :4], a[0, :4]), np.fft.fft(a[0])

    assert_matches_numpy(algebra, RNG.random((300, 300)), rtol=1e-9)
    if any(each["user_api"] == "blas" for each in threadpoolctl.threadpool_info()):
        monkeypatch.setattr(config, "num_threads", 0)
        with threadpoolctl.threadpool_limits(1):
            assert _runtime.threads() == 1
        assert _runtime.threads() == process.default_threads()


def test_draws_are_native_and_in_numpys_stream():
    def draw(rng):
        return rng.random(100), rng.normal(1.7, 0.3, 100), rng.integers(0, 2**40, 9), rng.poisson(3)

    assert natives.learn_default_generator()
    assert_matches_numpy(draw, np.random.default_rng(1))


def test_the_older_generator_draws_c_longs():
    def draw(state, high):
        return (
            state.randint(high),
            state.randint(-9, 9, 5, "i4"),
            state.choice(7, 3),
            state.permutation(4),
        )

    for high in 100, 2**40:
        assert_matches_numpy(draw, np.random.RandomState(1), high, graphs=ANY)


@pytest.mark.parametrize("cls", [np.intc, np.long, np.longlong, np.longdouble])
def test_equal_dtypes_keep_their_classes(cls):
    def scale(x, y):
        return x * 2, x[1] + x[2], y * 2

    arguments = np.arange(5).astype(cls), np.ones(5)
    expected, found = scale(*arguments), framejit.compile(scale)(*arguments)
    assert [x.dtype.type for x in found] == [x.dtype.type for x in expected]
    assert all(map(np.array_equal, found, expected))


def test_a_large_array_of_zeros_is_clean_when_its_memory_is_used_again():
    def mark(k):
        out = np.zeros(5_000_000)
        out[k] = 1
        return out

    compiled = framejit.compile(mark, fullgraph=True)
    for k in 0, 4_999_999, 70_000:
        out = compiled(k)
        assert (out[0], out[-1], out[70_000]) == (k == 0, k == 4_999_999, k == 70_000)
        del out


def test_ctrl_c_stops_a_compiled_loop(must_compile):
    @framejit.compile(dynamic=True)
    def spin(progress, n):
        x = 0.0
        for k in range(n):
            x = x * 0.5 + 1.0
            progress[0] = k
        return x

    def interrupt_once_running(*_):
        if progress[0] > 3 and not interrupted:
            interrupted.append(True)
            raise KeyboardInterrupt

    progress, interrupted = np.zeros(1, np.int64), []
    spin(progress, 3)
    with pytest.raises(KeyboardInterrupt), alarm(interrupt_once_running, every=0.1):
        spin(progress, 2**31)
    assert 3 < progress[0] < 2**31 - 1


def test_the_cache_trusts_only_files_that_others_cannot_write(tmp_path):
    with config.patch(cache_dir=tmp_path):
        files.write("0" * 63 + "1", b"code\r\n\x1a")
        assert files.read("0" * 63 + "1") == b"code\r\n\x1a"
        ((path, _),) = files.entries()
        if sys.platform == "win32":
            descriptor, security = ctypes.c_void_p(), ctypes.WinDLL("advapi32")
            convert = security.ConvertStringSecurityDescriptorToSecurityDescriptorW
            assert convert("D:(A;;FA;;;WD)", 1, ctypes.byref(descriptor), None)
            assert security.SetFileSecurityW(str(path), 4, descriptor)
        else:
            path.chmod(0o666)
        assert files.read("0" * 63 + "1") is None


def test_a_spawned_child_finds_the_code_on_disk_and_exit_spares_a_busy_thread(tmp_path):
    script = """
        import multiprocessing, threading, time
        import numpy as np, framejit

        @framejit.compile
        def smooth(x, steps):
            for _ in range(steps):
                x[1:] = x[1:] * 0.5 + 1
            return x.sum()

        def work(x):
            return smooth(x, 3), framejit.stats().disk_hits

        if __name__ == "__main__":
            framejit.config.num_threads = 3
            print(*work(np.ones(300_000)))
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                print(*pool.apply(work, [np.ones(300_000)]))
            smooth(x := np.ones(300_000), 2)
            x[1] = 0
            threading.Thread(target=smooth, args=(x, 2**60), daemon=True).start()
            while not x[1]:
                time.sleep(0.01)
    """
    assert run_script(tmp_path, script) == ["562499.125", "0", "562499.125", "1"]
