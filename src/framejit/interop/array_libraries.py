"""How each library's GPU arrays are read and made, and on which stream their work goes.

No library is imported: one is used only after the program has handed us an array of its own.
"""

from __future__ import annotations

import ctypes
import functools
import importlib
import sys
from typing import Any, NamedTuple

import numpy as np

from framejit.interop import dlpack
from framejit.interop.dlpack import Layout

Array = np.ndarray[Any, Any]
DType = np.dtype[Any]

# In place of a GPU's name, while the user records the current stream as a graph. Compiled code
# stands aside then: the graph would be replayed on memory that we have since used again.
CAPTURING = "a stream that is being captured"
_LOWEST_ADDRESS = 256  # NumPy would give an empty array with no address memory of its own.
LEGACY_STREAM = 1  # what the protocols call CUDA's stream 0
_KINDS = {dlpack.CUDA: "cuda", dlpack.CUDA_MANAGED: "cuda", dlpack.ROCM: "hip"}
# The functions that take another library's array, where that is not the package's `from_dlpack`.
_IMPORTERS = {"jaxlib": "jax.numpy.from_dlpack", "numba": "numba.cuda.as_cuda_array"}


class Borrowed(NamedTuple):
    """An argument, as its library describes it."""

    layout: Layout
    number: int | None  # of its GPU, if the library tells
    stream: int | None  # on which its elements are ready; None if they are on any
    keeper: object


class Memory(NamedTuple):
    """Where a result lies."""

    start: int
    size: int
    offset: int  # of the first element
    keeper: object


class Header:
    """Presents an address to NumPy, which must never read it."""

    __slots__ = ("__array_interface__", "keeper")

    def __init__(self, layout: Layout, keeper: object) -> None:
        self.keeper, kind = keeper, f"|V{layout.dtype.itemsize}"
        self.__array_interface__ = {
            "version": 3,
            "typestr": kind,
            "descr": [("", kind)],  # NumPy 2.1.0 crashes without it
            "data": (layout.address or _LOWEST_ADDRESS, not layout.is_writeable),
            "shape": layout.shape,
            "strides": layout.strides,
        }


class Resident(ctypes.Array[ctypes.c_char]):
    """The base of a stand-in, which keeps the device array alive.

    It is a buffer over all addresses, since NumPy takes one much faster than it does an interface.
    """

    __slots__ = ("array", "keeper", "library", "number", "stream")
    _type_, _length_ = ctypes.c_char, sys.maxsize // 2

    array: Any
    library: Library
    number: int | None  # these three as in `Borrowed`
    stream: int | None
    keeper: object

    def header(
        self, address: int, shape: tuple[int, ...], strides: tuple[int, ...] | None, dtype: DType
    ) -> Array:
        memory: Any = self  # NumPy's stubs take only a few kinds of buffer before Python 3.12.
        return np.ndarray(shape, dtype, memory, address and address - _LOWEST_ADDRESS, strides)


def behind(value: object) -> Resident | None:
    """What a stand-in presents, or None for any other object."""
    owner: object = value.base if type(value) is np.ndarray else None
    return owner if type(owner) is Resident else None


class DeviceArray:
    """A result that is ready, for any library to take through either protocol."""

    def __init__(self, layout: Layout, keeper: object, gpu: tuple[str, int]) -> None:
        self.shape, self.dtype, self._gpu = layout.shape, layout.dtype, gpu
        self._header = np.asarray(Header(layout, keeper)).view(layout.dtype)

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        described = self._header.__array_interface__
        parts = {key: described[key] for key in ("shape", "strides", "typestr")}
        address = described["data"][0] if self._header.size else 0
        return parts | {"data": (address, False), "version": 3, "stream": None}

    def __dlpack_device__(self) -> tuple[int, int]:
        return dlpack.ROCM if self._gpu[0] == "hip" else dlpack.CUDA, self._gpu[1]

    def __dlpack__(
        self,
        *,
        stream: object = None,
        max_version: object = None,
        dl_device: tuple[int, int] | None = None,
        copy: bool | None = None,
    ) -> object:
        if copy or dl_device not in (None, self.__dlpack_device__()):
            raise BufferError("This array can only be shared where it is, and not copied.")
        return dlpack.capsule_for(self._header, self.__dlpack_device__())


class Library:
    """Any that speaks DLPack or `__cuda_array_interface__`.

    Neither tells on which stream the library will use a result, or reuse an argument's memory. So
    the work goes on the default stream, and the call waits for it.
    """

    shares_its_stream = False
    is_plain = False  # whether it also takes any result as it is, and has no gradients to refuse

    def __init__(self, name: str) -> None:
        self.name = name

    def gpu_of(self, array: Any) -> str:
        """A name such as "cuda:0", or `CAPTURING`, or "" if the array is on no GPU."""
        if not hasattr(array, "__dlpack_device__"):
            return "cuda:0" if array.__cuda_array_interface__ else ""
        kind, number = array.__dlpack_device__()
        return f"{_KINDS[kind]}:{number}" if kind in _KINDS else ""

    def stream(self, number: int) -> int:
        return 0

    def borrow(self, array: Any) -> Borrowed:
        if not hasattr(array, "__dlpack_device__"):
            return _by_interface(array)
        kind, number = array.__dlpack_device__()
        stream = 0 if kind == dlpack.ROCM else LEGACY_STREAM
        try:
            capsule = array.__dlpack__(stream=stream, max_version=dlpack.VERSION)
        except TypeError:
            capsule = array.__dlpack__(stream=stream)
        layout = dlpack.layout_in(capsule)
        if self.name == "jaxlib":
            layout = layout._replace(is_writeable=False)
        return Borrowed(layout, None if kind == dlpack.CUDA_MANAGED else number, 0, capsule)

    def stand_in(self, array: object) -> Array:
        base = Resident.from_address(_LOWEST_ADDRESS)
        layout, base.number, base.stream, base.keeper = self.borrow(array)
        base.array, base.library = array, self
        header = base.header(layout.address, layout.shape, layout.strides, layout.dtype)
        if not layout.is_writeable:
            header.flags.writeable = False
        return header

    def takes_as_it_is(self, like: Array, memory: Memory) -> bool:
        """If not, `wrap` has the library read the elements. JAX has no views."""
        is_whole = like.flags.c_contiguous and (memory.start + memory.offset) % 256 == 0
        return self.name != "jaxlib" or is_whole or not like.size

    def wrap(self, like: Array, memory: Memory, gpu: tuple[str, int]) -> Any:
        """The library's array, with the shape, strides and dtype of `like`."""
        first, size = memory.start + memory.offset, like.itemsize
        if self.takes_as_it_is(like, memory):
            layout = Layout(first, like.shape, like.strides, like.dtype, True)
            return self._imported(DeviceArray(layout, memory.keeper, gpu))
        before = memory.offset // size
        count = before + (memory.size - memory.offset) // size
        layout = Layout(first - before * size, (count,), None, like.dtype, True)
        flat = self._imported(DeviceArray(layout, memory.keeper, gpu))
        arange, index = flat.__array_namespace__().arange, before
        for axis, (extent, stride) in enumerate(zip(like.shape, like.strides, strict=True)):
            steps = arange(extent) * (stride // size)
            index = index + steps.reshape(extent, *[1] * (like.ndim - 1 - axis))
        return flat[index]

    def _imported(self, array: DeviceArray) -> Any:
        if self.name in _IMPORTERS:
            module, _, function = _IMPORTERS[self.name].rpartition(".")
            return getattr(importlib.import_module(module), function)(array)
        importer = getattr(sys.modules.get(self.name), "from_dlpack", None)
        return importer(array) if importer else array


def _by_interface(array: Any) -> Borrowed:
    described = array.__cuda_array_interface__
    if described.get("mask") is not None:
        raise BufferError("the array has a mask")
    address, is_read_only = described["data"]
    shape, strides = tuple(described["shape"]), described.get("strides")
    dtype, stream = np.dtype(described["typestr"]), described.get("stream")
    layout = Layout(address, shape, strides and tuple(strides), dtype, not is_read_only)
    return Borrowed(layout, None, 0 if stream == LEGACY_STREAM else stream, array)


class CuPy(Library):
    shares_its_stream = is_plain = True

    def gpu_of(self, array: Any) -> str:
        """CuPy works on the current GPU, wherever its operands are."""
        cuda = sys.modules["cupy"].cuda
        stream = cuda.get_current_stream()
        # The default stream cannot be captured, and before CuPy 10 none could.
        if stream.ptr > LEGACY_STREAM and hasattr(stream, "is_capturing") and stream.is_capturing():
            return CAPTURING
        return f"{'hip' if cuda.runtime.is_hip else 'cuda'}:{cuda.runtime.getDevice()}"

    def stream(self, number: int) -> int:
        return sys.modules["cupy"].cuda.get_current_stream().ptr

    def stand_in(self, array: Any) -> Array:
        """Without the records of `borrow`, which would take as long as all the rest."""
        base, data = Resident.from_address(_LOWEST_ADDRESS), array.data
        base.array, base.library, base.number, base.stream = array, self, data.device_id, None
        return base.header(data.ptr, array.shape, array.strides, array.dtype)

    def takes_as_it_is(self, like: Array, memory: Memory) -> bool:
        return True

    def wrap(self, like: Array, memory: Memory, gpu: tuple[str, int]) -> Any:
        cupy = sys.modules.get("cupy") or importlib.import_module("cupy")
        cuda, (start, size, offset, keeper) = cupy.cuda, memory  # It may be a bare tuple.
        pointer = cuda.MemoryPointer(cuda.UnownedMemory(start, size, keeper, gpu[1]), offset)
        return cupy.ndarray(like.shape, like.dtype, pointer, like.strides)


class PyTorch(Library):
    shares_its_stream = True

    def gpu_of(self, array: Any) -> str:
        torch = sys.modules["torch"]
        # Other subclasses may hold no elements, or give the operators other meanings.
        if type(array) not in (torch.Tensor, torch.nn.Parameter) or not array.is_cuda:
            return ""
        if torch.cuda.is_current_stream_capturing():
            return CAPTURING
        return f"{'hip' if torch.version.hip else 'cuda'}:{array.device.index}"

    def stream(self, number: int) -> int:
        return sys.modules["torch"].cuda.current_stream(number).cuda_stream

    def borrow(self, array: Any) -> Borrowed:
        if array.layout != sys.modules["torch"].strided or array.is_conj() or array.is_neg():
            raise BufferError("the tensor's memory does not hold its values")
        dtype = np.dtype(str(array.dtype).removeprefix("torch."))
        strides = tuple(step * dtype.itemsize for step in array.stride())
        layout = Layout(array.data_ptr(), tuple(array.shape), strides, dtype, True)
        return Borrowed(layout, array.device.index, None, array)

    def takes_as_it_is(self, like: Array, memory: Memory) -> bool:
        return min(like.strides, default=0) >= 0

    def wrap(self, like: Array, memory: Memory, gpu: tuple[str, int]) -> Any:
        """A tensor has no negative strides, so those axes are turned by a copy."""
        turned = [axis for axis, stride in enumerate(like.strides) if stride < 0]
        back = sum(max(like.shape[axis] - 1, 0) * like.strides[axis] for axis in turned)
        first, strides = memory.start + memory.offset + back, tuple(map(abs, like.strides))
        layout = Layout(first, like.shape, strides, like.dtype, True)
        tensor = self._imported(DeviceArray(layout, memory.keeper, gpu))
        return tensor.flip(turned) if turned else tensor


@functools.cache
def library_named(package: str) -> Library:
    return {"cupy": CuPy, "torch": PyTorch}.get(package, Library)(package)
