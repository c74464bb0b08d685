"""The launchers against a fake driver: errors, memory, graph replay and device arrays."""

import ctypes
import gc
import os
import sys

import numpy as np
import pytest

import framejit
from framejit import codegen_gpu, logs
from framejit.codegen_gpu import devices
from framejit.codegen_gpu.devices import hip
from framejit.codegen_gpu.devices.cuda import CudaDevice
from framejit.errors import DeviceError
from tests.codegen_gpu import emulator
from tests.codegen_gpu.emulator import emulated, fake_cupy, settings
from tests.codegen_gpu.programs import normal, whole
from tests.support import assert_matches_numpy


@pytest.fixture(params=["cuda", "hip64", "metal"])
def device(request):
    framejit.reset()
    with emulated(request.param) as opened:
        yield opened


@pytest.fixture
def fake_cuda():
    with emulated("cuda") as opened:
        framejit.reset()
        yield opened


@pytest.fixture
def cupy(fake_cuda, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cupy)
    return fake_cupy


def grow(x, count):
    x += 1
    return np.arange(count, dtype=np.int32).cumsum(dtype=np.int32)[::100] + 0


@pytest.mark.parametrize("name", ["cuda:99", "hip:99", "metal:99", "gpu:99", "tpu", "cuda:x"])
def test_a_missing_device_is_a_clear_error(name):
    x = np.zeros(100)
    with pytest.raises((DeviceError, ValueError), match=r"device.*'cpu'|cpu, gpu"):
        framejit.compile(grow, device=name)(x, 500)
    assert not x.any()
    assert framejit.compile(grow)(x, 500)[1] == 5050


def test_a_driver_that_is_missing_or_has_no_gpu(monkeypatch):
    with pytest.raises(DeviceError, match="driver is not installed"):
        CudaDevice(0, "libno-such-driver.so")
    with pytest.raises(DeviceError, match="sees 1 GPU"):
        CudaDevice(1, emulator.driver_path())
    monkeypatch.setattr(settings(), "devices", 0)
    with pytest.raises(DeviceError, match=r"did not start \(no device"):
        CudaDevice(0, emulator.driver_path())
    with pytest.raises(DeviceError, match=r"did not start \(no device"):
        hip.HipDevice(0, hip.ffi.dlopen(emulator.driver_path()))


def test_devices_describe_themselves():
    assert "\n" not in codegen_gpu.describe_devices()
    with emulated("hip32") as opened:
        assert (opened.target.architecture, opened.target.wave) == ("gfx1201", 32)
        assert "hip:0 Emulator" in codegen_gpu.describe_devices()
    with emulated("hip64") as opened:
        assert (opened.target.architecture, opened.target.wave) == ("gfx90a", 64)
    with emulated("cuda") as opened:
        assert opened.target.architecture == "sm_90" and devices.open_device("gpu") is opened


def test_running_out_of_memory_leaves_the_arguments_whole(device):
    compiled, x = framejit.compile(grow, device=device.kind), np.zeros(100, np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings(), "capacity", 1 << 20)
        with pytest.raises(MemoryError, match=rf"{device} has no room for [\d,]+ more bytes"):
            compiled(x, 10**6)
    assert not x.any()
    assert compiled(x, 500)[1] == 5050 and x.all()


def test_a_failed_launch_leaves_the_arguments_whole(device):
    compiled, x = framejit.compile(grow, device=device.kind), np.zeros(100, np.float32)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(settings(), "fail_launches", 1)
        with pytest.raises(DeviceError, match=f"{device} failed while .*it went wrong"):
            compiled(x, 500)
    assert not x.any()
    assert compiled(x, 500)[1] == 5050


def test_listed_arrays_move_to_the_host_when_the_device_is_full(fake_cuda, monkeypatch):
    def record(u, steps):
        frames = []
        for _ in range(steps):
            u = u + 1
            frames.append(u)
        return frames

    monkeypatch.setattr(settings(), "capacity", 1 << 20)
    assert_matches_numpy(record, whole(20_000), 30, device="cuda")


def test_memory_is_reused_and_can_be_given_back(fake_cuda):
    compiled, x = framejit.compile(lambda x: x * 2, device="cuda"), normal(9000)
    before = framejit.cuda.counters("cuda")
    for _ in range(3):
        compiled(x)
    assert framejit.cuda.counters("cuda")["allocations"] == before["allocations"] + 2
    framejit.cuda.release_memory()
    assert framejit.cuda.counters("cuda")["reserved_bytes"] == before["reserved_bytes"]


def test_a_large_copy_goes_in_pieces(fake_cuda):
    def corners(x):
        x[:: 1 << 16] += 1

    assert_matches_numpy(corners, np.arange(5_000_003.0), device="cuda")


def test_unaligned_arguments(fake_cuda):
    def function(a, b, raw):
        return a * 2 + b, raw + 1

    memory = whole(4000, dtype=np.uint8)
    odd, even = memory[1:801].view(np.int32), memory[1000:1800].view(np.int32)
    assert_matches_numpy(function, odd, even, memory[999:1100], device="cuda")
    with logs.recording("device") as messages:
        assert_matches_numpy(function, odd, even, memory[:900], device="cuda")
    assert any("unaligned argument overlaps" in text for _, text in messages)


def test_float64_on_metal_runs_on_the_cpu():
    def function(x, y):
        return (x * 2).astype(np.float64).cumsum() / 3 + y, x[:30].sum() > x[:30]

    with emulated("metal") as opened, logs.recording("device") as messages:
        before = opened.launcher.counters()["launches"]
        assert_matches_numpy(function, normal(50), normal(50, dtype="f8"), device="metal")
        assert opened.launcher.counters()["launches"] > before
    assert any("no float64" in text for _, text in messages)


def test_more_scalars_than_metal_has_slots():
    source = "lambda x, c: " + "(" * 35 + "x" + "".join(f" * x + c[{k}])" for k in range(35))
    with emulated("metal"):
        assert_matches_numpy(eval(source), normal(50) / 4, tuple(normal(35)), device="metal")


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_is_told_why_it_cannot_go_on(fake_cuda):
    compiled, x = framejit.compile(lambda x: x + 1, device="cuda"), normal(50)
    compiled(x)
    if (child := os.fork()) == 0:
        try:
            compiled(x)
        except DeviceError as error:
            os._exit("spawn" not in str(error))
        finally:
            os._exit(1)
    assert os.waitpid(child, 0)[1] == 0


def step_twice(x, steps, increment):
    for _ in range(steps):
        x += increment
        x[:] = np.roll(x, 1) - x.min()


def test_launches_are_replayed_as_a_graph(cuda):
    framejit.reset()
    compiled = framejit.compile(step_twice, device="cuda", mode="reduce-overhead")
    before = cuda.launcher.counters()["replays"]
    for steps, increment in [(20, 1), (20, 1), (20, 5), (90, 2)]:
        got, want = whole(300), whole(300)
        compiled(got, steps, increment), step_twice(want, steps, increment)
        np.testing.assert_array_equal(got, want)
    assert cuda.launcher.counters()["replays"] >= before + 5


def test_a_recorded_graph_can_be_changed_and_is_destroyed_with_its_function(cupy):
    def count(x):
        x[1:] *= 2
        x[:-7] += 1

    live, x = settings().live_graphs, cupy.asarray(np.zeros(100, np.int32))
    compiled = framejit.compile(count, mode="reduce-overhead")
    compiled(x)
    updates = settings().node_updates
    compiled(x)
    assert x.get()[0] == 2 and settings().node_updates == updates
    (graph,) = [each for each in framejit.cuda.recorded_graphs() if "count" in each.function]
    emulator.driver().repeat_last_node(ctypes.c_void_p(graph.handle))
    graph.instantiate()
    compiled(x)
    assert x.get()[0] == 4
    del graph, compiled
    framejit.reset()
    gc.collect()
    assert settings().live_graphs <= live


def test_device_arrays_are_used_in_place_on_their_stream(cupy):
    def function(x, out, kept):
        out += x[::-1]
        y = x * 2
        kept.append(y)
        return x, x[1:], y, isinstance(x, np.ndarray), cupy.arange(40) + 1

    x, out, kept = cupy.asarray(whole(100)), cupy.asarray(np.ones(100, np.int32)), []
    before = framejit.cuda.counters("cuda")
    same, view, fresh, is_numpy, made = framejit.compile(function)(x, out, kept)
    after = framejit.cuda.counters("cuda")
    assert (after["uploads"], after["downloads"]) == (before["uploads"], before["downloads"])
    assert same is x and view.data.ptr == x.data.ptr + 4 and kept == [fresh] and not is_numpy
    assert settings().last_stream == cupy.STREAM
    np.testing.assert_array_equal(out.get(), 1 + whole(100)[::-1])
    np.testing.assert_array_equal(fresh.get(), 2 * whole(100))
    np.testing.assert_array_equal(made.get(), np.arange(1, 41))


def test_a_loop_over_device_arrays_is_the_graph_that_numpys_give(cupy):
    def function(x, mask, steps):
        for _ in range(steps):
            kept = x[mask]
            x += 1
            x[mask] = kept

    args = whole(100), whole(100) > 50
    graphs = [framejit.capture(function, *xs, 30).graph for xs in (args, map(cupy.asarray, args))]
    assert [node.op for node in graphs[0].walk()] == [node.op for node in graphs[1].walk()]


@pytest.mark.usefixtures("must_compile")
def test_the_cpu_can_work_on_overlapping_device_arrays(cupy):
    def function(a, b, host):
        a += host
        for k in range(1, len(a)):
            a[k] += b[k - 1] // 2
        return np.resize(b, len(b)) * 2, a.sum()

    x, host = whole(300), whole(200)
    moved = cupy.asarray(x)
    got = framejit.compile(function)(moved[100:], moved[:200], host)
    for result, want in zip((*got, moved), (*function(x[100:], x[:200], host), x), strict=True):
        np.testing.assert_array_equal(result.get(), want)


def test_a_misaligned_device_array_gets_other_kernels(cupy):
    compiled, x = framejit.compile(lambda x: x * 3), whole(20_001)
    moved = cupy.asarray(x)
    for part in (slice(0, -1), slice(1, None)):
        np.testing.assert_array_equal(compiled(moved[part]).get(), x[part] * 3)
    assert framejit.stats().graphs == 1
