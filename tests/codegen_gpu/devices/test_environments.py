"""Several GPUs, threads and streams, ROCm, and cuBLAS's releases: on the fake driver and CuPy."""

import ctypes
import threading
from types import SimpleNamespace

import ml_dtypes
import numpy as np
import pytest

import framejit
from framejit import ir
from framejit.codegen_gpu import devices
from framejit.codegen_gpu.devices import cuda
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.host import place
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.compiler.pipeline import lower
from framejit.system import gpu_libraries
from tests.codegen_gpu import emulator
from tests.codegen_gpu.emulator import emulated, settings
from tests.codegen_gpu.programs import normal

X = normal(4096)


def use_stream(cupy, monkeypatch, handle, is_capturing=False):
    stream = SimpleNamespace(ptr=handle, is_capturing=lambda: is_capturing)
    monkeypatch.setattr(cupy.cuda, "get_current_stream", lambda: stream)


def in_thread(function):
    results = []
    thread = threading.Thread(target=lambda: results.append(function()))
    thread.start()
    thread.join()
    return results[0]


def test_a_call_runs_on_cupys_current_gpu(fake_cupy, monkeypatch):
    monkeypatch.setattr(settings(), "devices", 2)
    monkeypatch.setitem(devices.opened, ("cuda", 1), emulator._Cuda(1, emulator.driver_path()))
    doubled = framejit.compile(lambda x: x * 2)
    made = framejit.compile(lambda: fake_cupy.arange(4096) + 1)
    for number in (0, 1, 0):
        monkeypatch.setattr(fake_cupy.cuda.runtime, "getDevice", lambda number=number: number)
        x = fake_cupy.asarray(X)
        x.data.device_id = number
        assert doubled(x).data.device_id == made().data.device_id == number
    x.data.device_id = 1
    with pytest.raises(framejit.cuda.DeviceError, match="on GPU 1, but this call runs on cuda:0"):
        doubled(x)


@pytest.mark.parametrize("device", [None, "hip"])
def test_cupy_on_rocm_runs_by_hip(device, fake_cupy, monkeypatch):
    monkeypatch.setattr(fake_cupy.cuda.runtime, "is_hip", True)
    with emulated("hip64") as gpu:
        before = gpu.launcher.counters()["launches"]
        got = framejit.compile(lambda x: x - 5, device=device)(fake_cupy.asarray(X))
        assert gpu.launcher.counters()["launches"] > before
    np.testing.assert_array_equal(got.get(), X - 5)


def test_per_thread_streams_share_no_memory(fake_cupy, monkeypatch):
    use_stream(fake_cupy, monkeypatch, 2)
    compiled, x = framejit.compile(lambda x: x * 3), fake_cupy.asarray(X)
    framejit.cuda.release_memory()
    first, second = (in_thread(lambda: [compiled(x).data.ptr for _ in range(2)]) for _ in range(2))
    assert first[0] == first[1] != second[0] == second[1]


def test_the_memory_of_past_streams_is_reused_after_a_wait(fake_cupy, monkeypatch):
    compiled, x = framejit.compile(lambda x: x * 3), fake_cupy.asarray(X)
    compiled(x)
    framejit.cuda.release_memory()
    waits, addresses = settings().device_waits, []
    for number in range(40):
        use_stream(fake_cupy, monkeypatch, 0x1000 + 16 * number)
        addresses.append(compiled(x).data.ptr)
        assert (len(set(addresses)) == len(addresses)) == (settings().device_waits == waits)
    assert len(set(addresses)) <= 8 and settings().device_waits - waits <= 5


def test_a_stream_that_is_being_captured_gets_cupys_own_calls(fake_cupy, monkeypatch):
    compiled, x = framejit.compile(lambda x: fake_cupy.sort(x[::2])[1:]), fake_cupy.asarray(X)
    made = framejit.compile(lambda: fake_cupy.arange(4096) + 1)
    compiled(x), made()
    use_stream(fake_cupy, monkeypatch, 0x5EA, is_capturing=True)
    before = framejit.cuda.counters("cuda")
    got = compiled(x)
    assert got.data.memory.owner is None and framejit.cuda.counters("cuda") == before
    np.testing.assert_array_equal(got.get(), np.sort(X[::2])[1:])
    with pytest.raises(AssertionError, match="does not call CuPy"):
        made()
    use_stream(fake_cupy, monkeypatch, 0x5EA)
    assert compiled(x).data.memory.owner is not None


@pytest.mark.parametrize("context", [None, 0x77])
def test_the_threads_context_is_put_back(context):
    def call():
        found = ctypes.c_void_p(context)
        emulator.driver().cuCtxSetCurrent(found)
        framejit.compile(lambda x: x + 1, device="cuda")(X)
        emulator.driver().cuCtxGetCurrent(ctypes.byref(found))
        return found.value

    with emulated("cuda"):
        assert in_thread(call) == context
    assert framejit.stats().kernels


def test_the_first_cublas_that_starts_is_used_at_full_precision(monkeypatch):
    text = """extern "C" {
        int mode;
        int cublasCreate_v2(void **handle) { return *handle = &mode, STATUS; }
        int cublasSetMathMode(int *handle, int wanted) { return *handle = wanted, 0; }
        int cublasSetStream_v2() { return 0; }
        int cublasGemmStridedBatchedEx_64() { return 0; }
    }"""
    paths = [emulator._link(text.replace("STATUS", status).encode(), ".cpp") for status in "10"]
    monkeypatch.setattr(gpu_libraries, "nvidia", lambda stem: ["libno-such-cublas.so", *paths])
    device = cuda.CudaDevice(0, emulator.driver_path())
    assert device.find_blas() and device.widen_blas_sums()
    assert ctypes.c_int.in_dll(ctypes.CDLL(paths[1]), "mode").value == 16


@pytest.mark.parametrize(("architecture", "by_blas"), [("sm_75", False), ("sm_80", True)])
def test_bfloat16_goes_to_cublas_only_where_the_chip_has_it(architecture, by_blas):
    b = ir.Builder()
    a = b.array_input(np.ones((64, 64), ml_dtypes.bfloat16))
    b.exit(ir.Snapshot(0, [b.matmul(a, a)]))
    graph = place(
        lower(b.graph, "gpu"), GpuTarget("ptx", architecture=architecture, has_blas=True)
    ).graph
    assert any(isinstance(node, gpu_ops.Gemm) for node in graph.walk()) == by_blas
