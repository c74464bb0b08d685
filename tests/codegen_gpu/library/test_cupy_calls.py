"""On CuPy's arrays, what has no kernel is CuPy's own call, here that of a mock."""

import numpy as np
import pytest

import framejit
from framejit.codegen_gpu.devices import cufft, cusolver
from tests.codegen_gpu.programs import normal, whole

SQUARE = normal(12, 12, dtype=float) + 12 * np.eye(12)
CUBE = normal(4, 6, 10, dtype=float)


@pytest.fixture(autouse=True)
def _without_nvidias_libraries(monkeypatch):
    """As on ROCm."""
    for module in (cufft, cusolver):
        monkeypatch.setattr(module, "find", lambda device: None)


def spectral_steps(u):
    for _ in range(20):
        u = np.fft.irfft2(np.fft.rfft2(u) * 0.9, u.shape)
    return u


def run(cupy, function, *args, **options):
    """Compares with NumPy, and gives the number of copies between the host and the device."""
    before = framejit.cuda.counters("cuda")
    got = framejit.compile(function, **options)(*map(cupy.asarray, args))
    after, want = framejit.cuda.counters("cuda"), function(*args)
    for mine, numpys in zip(*(x if type(x) is tuple else [x] for x in (got, want)), strict=True):
        assert (type(mine), mine.dtype) == (cupy.ndarray, numpys.dtype)
        np.testing.assert_allclose(mine.get(), numpys, rtol=1e-6, atol=1e-9)
    assert (framejit.stats().graphs, framejit.stats().graph_breaks) == (1, 0)
    return sum(after[name] - before[name] for name in ("uploads", "downloads"))


@pytest.mark.parametrize(
    ("function", "args", "calls"),
    [
        (lambda x: np.sort(x * 2j, kind="heapsort") + 1, [normal(300)], ["sort"]),
        (lambda x: np.argsort(x.T * 1j, 0), [SQUARE], ["argsort"]),
        (lambda x: np.median(x, axis=1), [normal(5, 101)], []),
        (lambda a, b: np.linalg.solve(a + 1, b) * 2, [SQUARE, SQUARE[0].copy()], ["solve"]),
        (lambda a: np.linalg.svd(a, compute_uv=False), [SQUARE], ["svd"]),
        (lambda x: np.unique(x * 1j, return_counts=True), [whole(90, high=9)], ["unique"]),
        (lambda x: np.fft.fft(x.T, 9, axis=0), [CUBE], ["fft"]),
        (lambda x: np.fft.fftn(x, (3, 8), (2, 0), "ortho"), [CUBE], ["fftn"]),
        (lambda x: np.fft.fft(np.fft.ifft(x), axis=0), [CUBE], ["ifft", "fft"]),
        (spectral_steps, [SQUARE], ["rfftn", "irfftn"] * 20),
    ],
)
def test_nothing_goes_to_the_host(function, args, calls, fake_cupy):
    assert run(fake_cupy, function, *args) == 0
    assert fake_cupy.calls == calls


def recording(join):
    def record(u):
        traces = []
        for _ in range(100):
            u = u * 0.5 + 1
            traces.append(u[1, ::-2])
        return join(traces) * 2

    return record


LISTS_USES = {
    "array": (lambda xs: np.array(xs), ["array"]),
    "stack": (lambda xs: np.stack(xs, axis=1), ["stack"]),
    "concatenate": (lambda xs: np.concatenate(xs), ["concatenate"]),
    "a keyword that CuPy lacks": (lambda xs: np.stack(xs, casting="safe"), []),
    "a function that CuPy lacks": (lambda xs: np.column_stack(xs), []),
    "a reduction": (lambda xs: np.mean(xs, axis=0), ["array"]),
}


@pytest.mark.parametrize("name", LISTS_USES)
def test_numpy_takes_a_list_of_device_arrays(name, fake_cupy):
    use, calls = LISTS_USES[name]
    copies = run(fake_cupy, recording(use), SQUARE)
    assert (fake_cupy.calls, copies == 0, framejit.stats().side_exits) == (calls, bool(calls), 0)


@pytest.mark.parametrize("last", [50, 299])
@pytest.mark.usefixtures("must_compile")
def test_so_it_does_after_compiled_code_has_left_the_loop(last, fake_cupy):
    """A poll leaves in the same way, if something that the graph assumed has changed."""

    def record(u):
        traces = []
        for step in range(300):
            u = u * 0.5 + 1
            traces.append(u[1].copy())
            if step == last:
                locals()
        return np.array(traces)

    got = framejit.compile(record)(fake_cupy.asarray(SQUARE))
    np.testing.assert_array_equal(got.get(), record(SQUARE), strict=True)


def test_a_long_list_chooses_the_gpu_on_each_call(fake_cupy):
    compiled = framejit.compile(lambda rows: np.array(rows) * 2)
    for dtype in (np.float32, np.int64):
        rows = list(whole(900, 3, dtype=dtype))
        got = compiled(list(map(fake_cupy.asarray, rows)))
        np.testing.assert_array_equal(got.get(), np.array(rows) * 2, strict=True)
    assert type(compiled(rows)) is np.ndarray


def test_sizes_may_be_symbolic_and_launches_may_be_batched(fake_cupy):
    options = {"dynamic": True, "mode": "reduce-overhead"}
    assert run(fake_cupy, lambda x: np.fft.rfftn(x * 2) + 1, CUBE, **options) == 0
    assert fake_cupy.calls == ["rfftn"]


def test_cupys_own_names_and_a_scalar_result(fake_cupy):
    compiled = framejit.compile(lambda a: fake_cupy.sort(a * 1j) * fake_cupy.linalg.det(a))
    got = compiled(fake_cupy.asarray(SQUARE))
    np.testing.assert_allclose(got.get(), np.sort(SQUARE * 1j) * np.linalg.det(SQUARE))
    assert sorted(fake_cupy.calls) == ["det", "sort"] and not framejit.stats().graph_breaks


def test_what_cupy_lacks_is_numpys(fake_cupy):
    def function(a):
        return np.linalg.cholesky(a @ a.T, upper=True), np.linalg.inv(a)

    run(fake_cupy, function, SQUARE)
    assert not fake_cupy.calls


def test_an_error_is_that_of_the_programs_own_call(fake_cupy):
    compiled = framejit.compile(lambda a: fake_cupy.linalg.cholesky(a))
    with pytest.raises(np.linalg.LinAlgError):
        compiled(fake_cupy.asarray(-SQUARE))
    assert framejit.stats().graphs


@pytest.mark.parametrize("on_device", [False, True])
def test_a_users_own_kernel_gets_the_devices_copies(on_device, fake_cupy):
    class RawKernel:
        name = "twice"

        def __call__(self, grid, block, arguments):
            arguments[1]._window()[...] = 2 * arguments[0].get()

    twice = framejit.custom_op(
        RawKernel(), shape=lambda x: (x.shape, x.dtype), launch=lambda x, y: (1, x.shape[0])
    )
    compiled, x = framejit.compile(lambda x: twice(x + 1) - 2, device="cuda"), whole(100)
    before = framejit.cuda.counters("cuda")["downloads"]
    got = compiled(fake_cupy.asarray(x)).get() if on_device else compiled(x)
    np.testing.assert_array_equal(got, 2 * x)
    assert framejit.cuda.counters("cuda")["downloads"] - before == (not on_device)
