"""What only an NVIDIA GPU can show: CuPy's arrays, cuBLAS, huge arrays and the driver's graphs."""

import ctypes
import gc

import numpy as np
import pytest
import scipy.sparse

import framejit
from tests.codegen_gpu.programs import EXACT, ROUNDED, normal, whole


@pytest.fixture
def cupy(real):
    framejit.reset()
    return pytest.importorskip("cupy")


@pytest.fixture
def much_memory(cupy):
    """Other workers share the device, so take only part of what is free, and give it back."""

    def give_back():
        gc.collect()
        framejit.cuda.release_memory()
        cupy.get_default_memory_pool().free_all_blocks()

    give_back()
    if cupy.cuda.runtime.memGetInfo()[0] < 60 << 30:
        pytest.skip("needs 60 GiB of free device memory, so as to leave most of it to others")
    yield
    give_back()


def copies():
    done = framejit.cuda.counters("cuda")
    return done["uploads"] + done["downloads"]


def test_device_arrays_choose_the_device_and_are_not_copied(cupy):
    @framejit.compile
    def function(x, out):
        out += np.tanh(x).sum(1)
        return x, x[1:].T, np.exp(x) * 2, isinstance(x, np.ndarray), type(x + 1)

    x, out, before = cupy.asarray(normal(300, 200)), cupy.ones(300, "f4"), copies()
    same, view, fresh, is_numpy, cls = function(x, out)
    assert same is x and view.data.ptr == x[1:].data.ptr and view.strides == x.T.strides
    assert (is_numpy, cls, type(fresh)) == (False, cupy.ndarray, cupy.ndarray)
    cupy.testing.assert_allclose(fresh, cupy.exp(x) * 2, rtol=1e-6)
    cupy.testing.assert_allclose(out, 1 + cupy.tanh(x).sum(1), atol=1e-4)
    assert copies() == before
    assert (framejit.stats().graphs, framejit.stats().graph_breaks) == (1, 0)


def test_cupys_own_functions_are_captured(cupy):
    def function(count, scale):
        x = cupy.arange(count, dtype=cupy.float32)
        y = cupy.where(x > 5, cupy.sqrt(x), cupy.abs(cupy.zeros_like(x) - 1)) * scale
        return cupy.maximum(y, 2), cupy.sum(y), cupy.linalg.norm(y)

    for got, want in zip(framejit.compile(function)(1000, 2.0), function(1000, 2.0), strict=True):
        assert type(got) is cupy.ndarray and (got.shape, got.dtype) == (want.shape, want.dtype)
        cupy.testing.assert_allclose(got, want, rtol=1e-5)
    assert (framejit.stats().graphs, framejit.stats().graph_breaks) == (1, 0)


@pytest.mark.parametrize("name", sorted({*EXACT, *ROUNDED} - {"time_loop", "narrow_floats"}))
def test_programs_on_device_arrays(name, cupy):
    function, *args = (EXACT | ROUNDED)[name](256)
    moved = [cupy.asarray(x) if isinstance(x, np.ndarray) else x for x in args]

    def compare(got, want):
        if isinstance(want, tuple | list):
            for pair in zip(got, want, strict=True):
                compare(*pair)
        elif isinstance(want, np.ndarray | np.generic):
            assert type(got) is cupy.ndarray
            tolerance = (name in ROUNDED) * 2e-4
            np.testing.assert_allclose(got.get(), want, tolerance, tolerance)

    with np.errstate(all="ignore"):
        compare((framejit.compile(function)(*moved), moved), (function(*args), args))
    assert framejit.stats().graphs == 1


def test_lists_mixed_arguments_and_overlap(cupy):
    def function(a, b, host, kept):
        for _ in range(20):
            a += b + host
            kept.append(a * 2)
        for k in range(1, len(a)):
            a[k] ^= b[k - 1]
        return np.sort(a)

    x, host, kept, wanted = whole(600), whole(400), [], []
    moved = cupy.asarray(x)
    got = framejit.compile(function)(moved[:400], moved[200:], host, kept)
    cupy.testing.assert_array_equal(got, function(x[:400], x[200:], host, wanted))
    cupy.testing.assert_array_equal(moved, x)
    cupy.testing.assert_array_equal(cupy.stack(kept), np.stack(wanted))


def test_work_is_queued_on_the_current_stream(cupy):
    function = framejit.compile(lambda x: x + 1)
    slow = cupy.ones((4096, 4096), "f4")
    function(slow)
    cupy.cuda.runtime.deviceSynchronize()
    with cupy.cuda.Stream(non_blocking=True) as stream:
        for _ in range(5):
            slow = slow @ slow / 4096
        result = function(slow + 32) * 2
        stream.synchronize()
    assert float(result.min()) == float(result.max()) == 68


def test_more_than_two_billion_elements(cupy, much_memory):
    @framejit.compile
    def function(x):
        y = x * 3 + 1
        return y, y.sum(), y.argmax(), np.flatnonzero(y > 100), y[::-1] + 0

    count = 2**31 + 1001
    x = cupy.zeros(count, np.uint8)
    x[-1], x[2**31] = 50, 40
    y, total, peak, found, turned = function(x)
    assert bool((y == x * 3 + 1).all()) and int(y[-1]) == int(turned[0]) == 151
    assert (int(total), int(peak), found.tolist()) == (count + 270, count - 1, [2**31, count - 1])
    del y, turned
    grid = x[: 2**31 + 512].reshape(-1, 512)
    columns, rows = framejit.compile(lambda x: (x.max(0), x.max(1)))(grid)
    assert int(columns[0]) == int(rows[-1]) == int(rows.sum()) == 40


def test_what_has_no_kernel_is_cupys_own_call(cupy):
    def function(a):
        smooth = np.fft.irfft2(np.fft.rfft2(a) * 0.5, a.shape)
        return np.linalg.solve(smooth + 99 * np.eye(len(a)), np.sort(a, axis=0))

    a, before = normal(64, 64, dtype=np.float64), copies()
    cupy.testing.assert_allclose(framejit.compile(function)(cupy.asarray(a)), function(a), 0, 1e-12)
    assert copies() == before


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_another_librarys_arrays(name, real, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")  # or JAX takes most of the device
    library, values = pytest.importorskip(name), normal(300, 200)
    x = library.asarray(values, **{"device": "cuda"} if name == "torch" else {})
    before = copies()
    doubled, turned = framejit.compile(lambda x: (np.abs(x) * 2, np.abs(x)[::-1].T))(x)
    assert type(doubled) is type(turned) is type(x) and copies() == before
    assert (doubled.tolist(), turned.tolist()) == (
        (abs(values) * 2).tolist(),
        abs(values)[::-1].T.tolist(),
    )


@pytest.mark.parametrize("name", ["torch", "jax.numpy"])
def test_routines_on_another_librarys_arrays(name, real, monkeypatch):
    def function(x):
        return np.linalg.inv(np.fft.fft2(x).real + 999 * np.eye(90, dtype="f4")), np.sort(x, 0)

    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    library, values = pytest.importorskip(name), normal(90, 90)
    x = library.asarray(values, **{"device": "cuda"} if name == "torch" else {})
    before = real.launcher.counters()
    for got, want in zip(framejit.compile(function)(x), function(values), strict=True):
        assert type(got) is type(x)
        np.testing.assert_allclose(got.tolist(), want, atol=1e-7)
    after = real.launcher.counters()
    assert [after[k] - before[k] for k in ("uploads", "downloads")] == [0, 1]  # the status


def test_routines_repeat_their_bits_on_any_stream(cupy):
    compiled = framejit.compile(lambda a: np.linalg.solve(np.fft.fft2(a).real, np.sort(a[0])))
    a, results = cupy.asarray(normal(700, 700, dtype=float)), []
    cupy.cuda.Device().synchronize()
    for stream in (streams := [cupy.cuda.Stream(non_blocking=True) for _ in range(10)]):
        with stream:
            results.append(compiled(a))
    cupy.cuda.Device().synchronize()
    assert len({x.get().tobytes() for x in results}) == 1 and len(streams) == 10


def test_cupys_sparse_products_stay_on_the_device(cupy):
    def steps(a, x):
        for _ in range(3):
            x = np.tanh(a @ x) + 1
        return x

    host = scipy.sparse.csr_matrix(np.triu(normal(50, 50, dtype=float)))
    a, x = pytest.importorskip("cupyx.scipy.sparse").csr_matrix(host), normal(50, dtype=float)
    before = copies()
    np.testing.assert_allclose(framejit.compile(steps)(a, cupy.asarray(x)).get(), steps(host, x))
    assert copies() == before and framejit.stats().graphs and not framejit.stats().graph_breaks


def test_products_go_to_cublas(real):
    framejit.reset()
    a, b = normal(3, 300, 200, dtype=np.float64), normal(200, 100, dtype=np.float64)
    got = framejit.compile(lambda a, b: a @ b, device="cuda")(a, b)
    np.testing.assert_allclose(got, a @ b, atol=1e-12)
    assert framejit.stats().kernels == 0 and real.find_blas()


def test_running_out_of_device_memory(cupy):
    @framejit.compile(device="cuda")
    def function(x, count):
        x += 1
        return np.arange(count).cumsum()[::1000].sum()

    # One request for more than the device has, so that nothing is ever taken from other workers.
    x, total = np.zeros(100), cupy.cuda.runtime.memGetInfo()[1]
    with pytest.raises(MemoryError, match="cuda:0 has no room"):
        function(x, total // 4)
    assert not x.any()
    assert function(x, 2000) == 500500 and x.all()


def test_an_expert_changes_a_recorded_graph(cupy):
    @framejit.compile(mode="reduce-overhead")
    def expert(x):
        x += x.sum()

    x, marker = cupy.zeros(5000, np.int32), cupy.zeros(4, np.uint32)
    expert(x)
    (graph,) = [each for each in framejit.cuda.recorded_graphs() if "expert" in each.function]

    class Fill(ctypes.Structure):  # CUDA_MEMSET_NODE_PARAMS
        _fields_ = [
            *(("destination", ctypes.c_uint64), ("pitch", ctypes.c_size_t)),
            *(("value", ctypes.c_uint), ("item_size", ctypes.c_uint)),
            *(("width", ctypes.c_size_t), ("height", ctypes.c_size_t)),
        ]

    driver, node, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_void_p()
    assert driver.cuCtxGetCurrent(ctypes.byref(context)) == 0
    fill, handle = Fill(marker.data.ptr, 16, 7, 4, 4, 1), ctypes.c_void_p(graph.handle)
    added = ctypes.byref(node), handle, None, ctypes.c_size_t(0), ctypes.byref(fill), context
    assert driver.cuGraphAddMemsetNode(*added) == 0
    graph.instantiate()
    x[:] = 1
    expert(x)
    assert marker.tolist() == [7] * 4 and int(x.min()) == int(x.max()) == 5001


@pytest.mark.parametrize("on_device", [False, True])
def test_a_users_own_kernel_gets_the_devices_copies(on_device, cupy):
    source = """extern "C" __global__ void twice(const float* x, float* y) {
        y[threadIdx.x] = 2 * x[threadIdx.x];
    }"""
    twice = framejit.custom_op(
        cupy.RawKernel(source, "twice"),
        shape=lambda x: (x.shape, x.dtype),
        launch=lambda x, y: (1, x.shape[0]),
    )

    @framejit.compile(device="cuda")
    def function(x):
        for _ in range(20):
            x = twice(x + 1) / 2
        return x

    x, before = whole(100, dtype=np.float32), copies()
    cupy.testing.assert_array_equal(function(cupy.asarray(x) if on_device else x), x + 20)
    assert copies() - before == (0 if on_device else 2)
