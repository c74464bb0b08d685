"""PyTorch's, JAX's and other libraries' GPU arrays, by mocks whose memory is the host's."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest

import framejit
from framejit.compiler import tuning
from framejit.interop import dlpack
from framejit.interop.array_libraries import DeviceArray, Header
from tests.codegen_gpu.emulator import emulated, fake_cupy, settings
from tests.codegen_gpu.programs import normal

X = normal(20, 32)
TORCH_STREAM = 0x70C


def on_device(value):
    return fake_cupy.asarray(value)._window()


def window_on(array):
    """Through NumPy's own reader of capsules."""
    assert array.__dlpack_device__() == (dlpack.CUDA, 0)
    capsule = array.__dlpack__(stream=1)
    tensor = dlpack.Tensor.from_address(dlpack._pointer_in(capsule, b"dltensor"))
    assert (tensor.device_type, tensor.device_id) == (dlpack.CUDA, 0)
    tensor.device_type = 1
    found = np.from_dlpack(SimpleNamespace(__dlpack__=lambda **_: capsule))
    layout = dlpack.Layout(found.ctypes.data, found.shape, found.strides, found.dtype, True)
    return np.asarray(Header(layout, found)).view(found.dtype)


class Tensor:
    __module__ = "torch"
    __dlpack_device__, layout, device = None, "strided", SimpleNamespace(index=0)

    def __init__(self, values, is_cuda=True, requires_grad=False):
        assert min(values.strides, default=0) >= 0
        self.values, self.is_cuda, self.requires_grad = values, is_cuda, requires_grad
        self.shape, self.dtype = values.shape, f"torch.{values.dtype}"

    is_conj = is_neg = staticmethod(lambda: False)

    def data_ptr(self):
        return self.values.ctypes.data

    def stride(self):
        return [step // self.values.itemsize for step in self.values.strides]

    def flip(self, axes):
        return Tensor(np.flip(self.values, axes).copy())

    def std(self):
        return Tensor(np.asarray(self.values.std(ddof=1)))

    def __add__(self, other):
        return Tensor(np.asarray(self.values + other))

    def __array__(self, dtype=None, copy=None):
        if self.is_cuda:
            raise TypeError("can't convert cuda:0 device type tensor to numpy")
        return self.values


class JaxArray:
    __module__ = "jaxlib._jax"

    def __init__(self, values):
        assert values.flags.c_contiguous
        self.values, self.streams = values, []

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        self.streams.append(stream)
        return dlpack.capsule_for(self.values, self.__dlpack_device__())

    def __array_namespace__(self):
        return np

    def __getitem__(self, index):
        return JaxArray(self.values[index].copy())

    def __add__(self, other):
        return JaxArray(on_device(self.values + other))

    def __array__(self, dtype=None, copy=None):
        return self.values.copy()


class ByInterface:
    def __init__(self, values, stream=None):
        self.values, self.stream = values, stream

    @property
    def __cuda_array_interface__(self):
        return self.values.__array_interface__ | {"stream": self.stream}


class ByCapsule:
    def __init__(self, values):
        self.values = values

    def __dlpack_device__(self):
        return dlpack.CUDA, 0

    def __dlpack__(self, *, stream=None, max_version=None):
        if np.lib.NumpyVersion(np.__version__) < "2.1.0":
            return self.values.__dlpack__()
        return self.values.__dlpack__(max_version=max_version)


@pytest.fixture(autouse=True)
def libraries(monkeypatch):
    torch = SimpleNamespace(
        Tensor=Tensor,
        nn=SimpleNamespace(Parameter=None),
        strided="strided",
        version=SimpleNamespace(hip=None),
        from_dlpack=lambda array: Tensor(window_on(array)),
        cuda=SimpleNamespace(
            is_current_stream_capturing=lambda: False,
            current_stream=lambda number: SimpleNamespace(cuda_stream=TORCH_STREAM),
        ),
    )
    jax = SimpleNamespace(from_dlpack=lambda array: JaxArray(window_on(array)))
    monkeypatch.setitem(sys.modules, "torch", torch)
    monkeypatch.setitem(sys.modules, "jax.numpy", jax)
    with emulated("cuda"):
        yield


def copies():
    return sum(framejit.cuda.counters("cuda")[name] for name in ("uploads", "downloads"))


def views(x):
    y = np.maximum(x, 0) * 2
    return x, y, y.T, y[::-1, 3:], x[1:]


@pytest.mark.parametrize("cls", [Tensor, JaxArray, ByInterface, ByCapsule])
def test_arrays_go_in_and_come_out_with_no_copy(cls):
    x, before, waits = cls(on_device(X)), copies(), settings().stream_waits
    same, *results = framejit.compile(views)(x)
    assert same is x and copies() == before and not framejit.stats().graph_breaks
    is_known = cls in (Tensor, JaxArray)
    for got, want in zip(results, views(X)[1:], strict=True):
        assert type(got) is (cls if is_known else DeviceArray)
        np.testing.assert_array_equal(got.values if is_known else window_on(got), want, strict=True)
    assert settings().last_stream == (TORCH_STREAM if cls is Tensor else None)
    assert cls is Tensor or settings().stream_waits > waits
    assert cls is not JaxArray or set(x.streams) == {1}


@pytest.mark.parametrize("cls", [Tensor, ByCapsule])
def test_numpy_takes_a_list_of_them(cls):
    def record(x, steps):
        traces = []
        for _ in range(steps):
            x = np.maximum(x, 0) + 1
            traces.append(x[1, ::2])
        return np.array(traces)

    got = framejit.compile(record)(cls(on_device(X)), 90)
    got = got.values if cls is Tensor else window_on(got)
    np.testing.assert_array_equal(got, record(X, 90), strict=True)
    assert framejit.stats().side_exits == 0


@pytest.mark.usefixtures("must_compile")
def test_a_tensor_is_written_in_place_with_no_wait():
    def function(x, out):
        out += np.sqrt(abs(x.T))
        return isinstance(x, Tensor), type(out * 2)

    out, waits = Tensor(on_device(np.ones((32, 20), np.float32))), settings().stream_waits
    assert framejit.compile(function)(Tensor(on_device(X)), out) == (True, Tensor)
    assert settings().stream_waits == waits
    np.testing.assert_array_equal(out.values, 1 + np.sqrt(abs(X.T)))


@pytest.mark.parametrize("cls", [Tensor, JaxArray])
@pytest.mark.usefixtures("must_compile")
def test_a_scalar_comes_out_as_an_array(cls):
    got = framejit.compile(lambda x: np.max(x))(cls(on_device(X)))
    assert type(got) is cls and got.values.shape == () and got.values == X.max()


def test_a_tensor_that_requires_a_gradient_is_refused():
    compiled, values = framejit.compile(lambda x: np.exp(x)), on_device(X)
    compiled(Tensor(values))
    with pytest.raises(TypeError, match=r"requires a gradient.*detach"):
        compiled(Tensor(values, requires_grad=True))


def test_the_librarys_own_code_keeps_its_meaning_unless_a_gpu_is_asked_for():
    def function(x):
        return x.std() + np.sqrt(x.shape[1])

    x = Tensor(on_device(X), requires_grad=True)
    before = framejit.cuda.counters("cuda")
    assert framejit.compile(function)(x).values == function(x).values
    assert framejit.cuda.counters("cuda") == before
    got = framejit.compile(function, device="cuda")(Tensor(x.values))
    assert got.values == pytest.approx(function(X), rel=1e-6)


def test_one_function_takes_tensors_on_the_host_and_on_the_gpu():
    compiled = framejit.compile(lambda x: np.abs(x))
    for is_cuda in (False, True, False):
        got = compiled(Tensor(on_device(X), is_cuda))
        assert type(got) is (Tensor if is_cuda else np.ndarray)


@pytest.mark.usefixtures("must_compile")
def test_jaxs_array_is_never_written_and_may_be_taken_to_the_host():
    def function(x):
        x += 1
        return np.abs(x)

    x = JaxArray(on_device(X))
    np.testing.assert_array_equal(framejit.compile(function)(x).values, abs(X + 1))
    np.testing.assert_array_equal(x.values, X)
    assert type(framejit.compile(lambda x: np.asarray(x) * 2)(x)) is np.ndarray


def test_the_interfaces_stream_is_awaited_and_its_gpu_is_checked(monkeypatch):
    compiled, x = framejit.compile(lambda x: x + 1), ByInterface(on_device(X))
    counts = []
    for x.stream in (None, 0xABC):
        before = settings().stream_waits
        again = compiled(compiled(x))
        counts.append(settings().stream_waits - before)
    assert counts[1] == counts[0] + 1
    np.testing.assert_array_equal(window_on(again), X + 1 + 1)
    assert again.__cuda_array_interface__["data"] == (window_on(again).ctypes.data, False)
    monkeypatch.setattr(settings(), "pointer_device", 1)
    with pytest.raises(framejit.cuda.DeviceError, match="device='cuda:1'"):
        compiled(x)


@pytest.mark.parametrize(
    ("name", "order", "make"), [("inv", 2, Tensor), ("cholesky", 9, Tensor), ("inv", 9, JaxArray)]
)
def test_a_singular_matrix_raises_numpys_error(name, order, make):
    def attempt(a):
        try:
            return getattr(np.linalg, name)(a)
        except np.linalg.LinAlgError as error:
            return str(error)

    compiled, regular = framejit.compile(attempt), np.eye(order) + 1
    np.testing.assert_allclose(compiled(make(on_device(regular))).values, attempt(regular))
    assert compiled(make(on_device(regular * 0 + 1))) == attempt(regular * 0 + 1)


def test_numpy_takes_over_a_tensors_decomposition_with_its_own_result_or_error(monkeypatch):
    def function(a, b):
        (u, s, vh), w = np.linalg.svd(a[:5], False), np.linalg.eigvalsh(a)
        return (u * s) @ vh, w, np.linalg.qr(a)[1], np.linalg.solve(a, b)

    monkeypatch.setattr(tuning, "GPU_UNPIVOTED_ORDER", 0)
    compiled, a, b = framejit.compile(function), normal(9, 9, dtype=float), normal(9, dtype=float)
    for scale in (1, 1e-20):  # which leaves no clear pivot
        a[4] *= scale
        got = compiled(*(Tensor(on_device(x)) for x in (a, b)))
        for ours, numpys in zip(got, function(a, b), strict=True):
            np.testing.assert_allclose(ours.values, numpys, atol=1e-12)
    with pytest.raises(np.linalg.LinAlgError, match="SVD did not converge"):
        compiled(*(Tensor(on_device(x)) for x in (a * np.nan, b)))
