"""As much of CuPy as framejit touches, over the fake driver's memory."""

import contextlib
import ctypes
import types

import numpy as np

from tests.codegen_gpu.emulator import driver

STREAM = 0x5EA


class UnownedMemory:
    def __init__(self, start, size, owner, device_id):
        self.start, self.size, self.owner, self.device_id = start, size, owner, device_id


class MemoryPointer:
    def __init__(self, memory, offset):
        self.memory, self.ptr, self.device_id = memory, memory.start + offset, memory.device_id


class ndarray:
    def __init__(self, shape, dtype, data, strides):
        self.shape, self.dtype, self.data, self.strides = shape, np.dtype(dtype), data, strides
        self.itemsize, self.size = self.dtype.itemsize, int(np.prod(shape))

    def _window(self):
        memory = self.data.memory
        buffer = (ctypes.c_char * memory.size).from_address(memory.start)
        return np.ndarray(
            self.shape, self.dtype, buffer, self.data.ptr - memory.start, self.strides
        )

    def __getitem__(self, index):
        view = self._window()[index]
        pointer = MemoryPointer(self.data.memory, view.ctypes.data - self.data.memory.start)
        return ndarray(view.shape, view.dtype, pointer, view.strides)

    def __setitem__(self, index, value):
        self._window()[index] = value._window()

    def __array__(self, dtype=None, copy=None):
        raise TypeError("Implicit conversion to a NumPy array is not allowed.")

    def get(self):
        return self._window().copy()

    def item(self):
        return self._window().item()


def empty(shape, dtype):
    return asarray(np.empty(shape, dtype))


def asarray(value, order=None):
    if isinstance(value, ndarray):
        return value
    value, start = np.array(value, order="C"), ctypes.c_uint64()
    assert driver().cuMemAlloc_v2(ctypes.byref(start), ctypes.c_size_t(value.nbytes or 1)) == 0
    pointer = MemoryPointer(UnownedMemory(start.value, value.nbytes, None, 0), 0)
    result = ndarray(value.shape, value.dtype, pointer, value.strides)
    result._window()[...] = value
    return result


def arange(*args):
    raise AssertionError("compiled code does not call CuPy")


calls = []  # the names of the functions below, as they are called


def _on_host(x):
    return list(map(_on_host, x)) if type(x) is list else x.get() if type(x) is ndarray else x


def _like_numpys(function, *keywords):
    """It takes only those keywords, as CuPy's does, and its results are in C's order."""

    def twin(*args, **kwargs):
        if not set(kwargs) <= set(keywords):
            raise TypeError(f"{function.__name__}() got an unexpected keyword argument")
        if any(isinstance(x, np.ndarray) for x in args):
            raise TypeError("Unsupported type <class 'numpy.ndarray'>")
        calls.append(function.__name__)
        result = function(*map(_on_host, args), **kwargs)
        return tuple(map(asarray, result)) if isinstance(result, tuple) else asarray(result)

    twin.__name__, twin.__module__ = function.__name__, "cupy._routines"
    return twin


def _namespace(module, names, *keywords):
    twins = {name: _like_numpys(getattr(module, name), *keywords) for name in names.split()}
    return types.SimpleNamespace(**twins)


sort, argsort = _like_numpys(np.sort, "axis"), _like_numpys(np.argsort, "axis")
array, stack = _like_numpys(np.array), _like_numpys(np.stack, "axis")
concatenate = _like_numpys(np.concatenate)
unique = _like_numpys(np.unique, "return_counts")
fft = _namespace(np.fft, "fft ifft rfft irfft fftn ifftn rfftn irfftn")
linalg = _namespace(np.linalg, "solve det cholesky eigh svd lstsq", "compute_uv")
arange.__module__ = "cupy._creation.ranges"
cuda = types.SimpleNamespace(
    UnownedMemory=UnownedMemory,
    MemoryPointer=MemoryPointer,
    Stream=types.SimpleNamespace(null=contextlib.nullcontext()),
    get_current_stream=lambda: types.SimpleNamespace(ptr=STREAM, is_capturing=lambda: False),
    runtime=types.SimpleNamespace(getDevice=lambda: 0, is_hip=False),
)
