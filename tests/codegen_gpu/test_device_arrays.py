"""CuPy's arrays as arguments, with a mock of CuPy on the emulator, whose memory is the host's."""

import ctypes
import sys
import weakref
from types import SimpleNamespace

import numpy as np
import pytest

import framejit
from tests.codegen_gpu.emulator import emulated
from tests.codegen_gpu.programs import EXACT, ROUNDED


class DeviceArray:
    def __init__(self, shape, dtype, pointer, strides):
        self.shape, self.dtype, self.data, self.strides = shape, np.dtype(dtype), pointer, strides
        self.itemsize, self.size = self.dtype.itemsize, int(np.prod(shape))

    def get(self):
        memory = (ctypes.c_char * self.itemsize).from_address(self.data.ptr)
        first = np.frombuffer(memory, self.dtype)
        return np.lib.stride_tricks.as_strided(first, self.shape, self.strides).copy()


def pointer(address, keeper):
    return SimpleNamespace(ptr=address, device_id=0, keeper=keeper)


def moved(value):
    copy = np.array(value)
    return DeviceArray(copy.shape, copy.dtype, pointer(copy.ctypes.data, copy), copy.strides)


MOCK = SimpleNamespace(
    ndarray=DeviceArray,
    asarray=moved,
    cuda=SimpleNamespace(
        runtime=SimpleNamespace(getDevice=lambda: 0, is_hip=False),
        get_current_stream=lambda: SimpleNamespace(ptr=0),
        UnownedMemory=lambda start, size, keeper, device: (start, keeper),
        MemoryPointer=lambda memory, offset: pointer(memory[0] + offset, memory),
    ),
)


@pytest.mark.parametrize("name", sorted({*EXACT, *ROUNDED} - {"time_loop", "narrow_floats"}))
def test_programs_on_device_arrays(name, monkeypatch):
    def compare(got, want):
        if isinstance(want, tuple | list):
            for pair in zip(got, want, strict=True):
                compare(*pair)
        elif isinstance(want, np.ndarray | np.generic):
            tolerance = (name in ROUNDED) * 2e-4
            np.testing.assert_allclose(got.get(), want, tolerance, tolerance)

    function, *args = (EXACT | ROUNDED)[name](32)
    given = [moved(x) if isinstance(x, np.ndarray) else x for x in args]
    monkeypatch.setitem(sys.modules, "cupy", MOCK)
    framejit.reset()
    with emulated("cuda"), np.errstate(all="ignore"):
        compare((framejit.compile(function)(*given), given), (function(*args), args))
    assert framejit.stats().graphs == 1


def test_any_layout_goes_in_and_nothing_is_kept(fake_cupy):
    whole = fake_cupy.asarray(np.arange(12.0).reshape(3, 4))
    for x in (whole[::-1, ::-2], whole[:0], whole[1, 2, ...], whole):
        compiled = framejit.compile(lambda x: (x[..., None] * 2, x))
        compiled(x)
        references = sys.getrefcount(x)
        doubled, same = compiled(x)
        np.testing.assert_array_equal(doubled.get(), x.get()[..., None] * 2, strict=True)
        assert same is x and sys.getrefcount(x) == references + 1
        result = weakref.ref(doubled)
        del doubled, same
        assert result() is None
