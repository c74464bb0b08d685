"""As much of CuPy as framejit touches, over the fake driver's memory."""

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

    def get(self):
        return self._window().copy()


def asarray(value):
    value, start = np.array(value, order="C"), ctypes.c_uint64()
    assert driver().cuMemAlloc_v2(ctypes.byref(start), ctypes.c_size_t(value.nbytes)) == 0
    pointer = MemoryPointer(UnownedMemory(start.value, value.nbytes, None, 0), 0)
    result = ndarray(value.shape, value.dtype, pointer, value.strides)
    result._window()[...] = value
    return result


def arange(*args):
    raise AssertionError("compiled code does not call CuPy")


arange.__module__ = "cupy._creation.ranges"
cuda = types.SimpleNamespace(
    UnownedMemory=UnownedMemory,
    MemoryPointer=MemoryPointer,
    get_current_stream=lambda: types.SimpleNamespace(ptr=STREAM),
    runtime=types.SimpleNamespace(getDevice=lambda: 0),
)
