"""One call of a graph on a GPU: how its arrays go in and come out, and its calls of CuPy."""

from __future__ import annotations

import contextlib
import importlib
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from framejit import logs
from framejit.codegen_gpu import _launch
from framejit.codegen_gpu.devices.device import Device
from framejit.codegen_gpu.host.residency import Wanted
from framejit.errors import DeviceError
from framejit.interop.array_libraries import Library, Memory, Resident, behind, library_named
from framejit.interop.device_arrays import cupy_twin, header_of
from framejit.ir import DType, Routine
from framejit.ir.nesting import leaves

Array = np.ndarray[Any, Any]
_ON_HOST = int, float, np.generic, np.ndarray  # a long list's usual items, which need no look


class Interface(NamedTuple):
    """What every call of one graph has in common. csrc/calling.c knows the order."""

    device: Device
    kernels: _launch.Kernels
    slot_count: int
    passed_count: int
    inputs: list[tuple[int, int]]  # the position and the slot of each array that is mirrored
    written: set[int]  # slots
    needs_shadows: bool  # whether the host reads an input


class Session(_launch.Session):
    """NumPy arrays go in and come out."""

    __slots__ = ()
    interface: Interface
    resident_class: type | None = None  # of the base of an input that stands for a device array

    @property
    def device(self) -> Device:
        return self.interface.device

    def check(self) -> None:
        if self.failure:
            self.device.check(*self.failure)

    # Calls of a vendor's library

    def work_space(self, size: int) -> int:
        address = self.reserve(size)
        self.check()
        return address

    def launch_users_kernel(
        self,
        routine: Routine,
        slots: Sequence[int | None],
        result_slots: Sequence[int],
        operands: Sequence[Any],
    ) -> Any:
        """The routine takes a loan of its arrays after its operands."""
        loan = Loan(self, result_slots)
        for k, (slot, x) in enumerate(zip(slots, operands, strict=True)):
            if slot is not None:
                loan.add(slot, x, writes=k in routine.writes)
        return routine(*operands, loan)

    # Calls on CuPy's arrays

    def lent(self, slot: int | None, x: Any, reads: bool = True, writes: bool = False) -> Any:
        if slot is None:
            return x
        place = self.lend(slot, x, reads, writes)
        self.check()
        assert place is not None
        return library_named("cupy").wrap(x, Memory(*place), self.device.identity)

    def kept(self, slot: int, result: Any, shadow: Array) -> Array:
        """Copy a result into memory of ours, which then mirrors `shadow`."""
        self.own(slot, shadow)
        self.lent(slot, shadow, False, True)[...] = importlib.import_module("cupy").asarray(result)
        return shadow

    @contextlib.contextmanager
    def in_order_with_cupy(self) -> Iterator[None]:
        with importlib.import_module("cupy").cuda.Stream.null:
            yield

    def call_on_device(
        self,
        routine: Routine,
        slots: Sequence[int | None],
        result_slots: Sequence[int | None],
        operands: Sequence[Any],
    ) -> Any:
        """Call a user's GPU kernel on the device's copies, and leave its results there."""

        def kept(slot: int | None, x: Any) -> Any:
            return x if slot is None else self.kept(slot, x, np.empty(x.shape, x.dtype))

        pairs = enumerate(zip(slots, operands, strict=True))
        arguments = [self.lent(slot, x, True, k in routine.writes) for k, (slot, x) in pairs]
        with self.in_order_with_cupy():
            returned = routine(*arguments)
            if len(result_slots) > 1:
                return tuple(map(kept, result_slots, returned))
            return kept(result_slots[0], returned) if result_slots else None

    def call_cupy(
        self,
        routines: tuple[Routine, Routine],
        slots: Sequence[int | None],
        wanted: Sequence[Wanted],
        operands: Sequence[Any],
    ) -> Any:
        """Call CuPy's routine in place of NumPy's, and give its results NumPy's types."""
        numpys, cupys = routines
        arguments = list(map(self.lent, slots, operands))
        try:
            returned = cupys(*arguments)
        except (TypeError, NotImplementedError) as refusal:
            logs.log("device", f"`{numpys.name}` runs on the CPU, since CuPy says: {refusal}")
            pairs = zip(slots, arguments, strict=True)
            returned = numpys(*(x if slot is None else x.get() for slot, x in pairs))
        results = []
        for result, (slot, type_, order) in zip(leaves(returned), wanted, strict=True):
            if not np.can_cast(getattr(result, "dtype", type(result)), type_.dtype, "same_kind"):
                raise TypeError("the result is of another kind, as complex eigenvalues are")
            if slot is None:
                results.append(type_.cls(result.item() if hasattr(result, "item") else result))
                continue
            results.append(self.kept(slot, result, _shadow_of(result, type_.dtype, order)))
        return results[0] if len(results) == 1 else tuple(results)


class Loan:
    """The arrays of one launch of a user's kernel. The host's stand for them, and are not read."""

    def __init__(self, session: Session, result_slots: Iterable[int]) -> None:
        self.session, self._result_slots = session, iter(result_slots)
        self._addresses: dict[int, int] = {}

    def add(self, slot: int, array: Array, writes: bool, reads: bool = True) -> None:
        place = self.session.lend(slot, array, reads, writes)
        self.session.check()
        assert place is not None and array.flags.c_contiguous
        memory = Memory(*place)
        self._addresses[id(array)] = memory.start + memory.offset

    def new(self, shape: Sequence[int], dtype: DType) -> Array:
        """The next of the results."""
        slot, array = next(self._result_slots), np.empty(shape, dtype)
        self.session.own(slot, array)
        self.add(slot, array, writes=True, reads=False)
        return array

    def address_of(self, array: Array) -> int:
        if id(array) not in self._addresses:
            raise TypeError("A kernel can be given only its op's own arrays and results.")
        return self._addresses[id(array)]


class DeviceSession(Session):
    """A library's GPU arrays go in and come out: in place, and on its current stream."""

    __slots__ = ()
    library: Library
    resident_class = Resident

    # Calls of NumPy on lists, which hold the library's arrays

    def on_host(self, value: Any) -> Any:
        """With a copy in place of each device array in it."""
        if type(value) in (list, tuple):
            return type(value)(map(self.on_host, value))
        if isinstance(value, _ON_HOST) or (header := header_of(value)) is value:
            return value
        self._admit(header)
        start, end = byte_bounds(header) if header.size else (header.ctypes.data,) * 2
        self.download(memory := np.empty(end - start, np.uint8), start)
        self.check()
        offset = header.ctypes.data - start
        return np.ndarray(header.shape, header.dtype, memory, offset, header.strides)

    def join(self, routine: Routine, wanted: Wanted, items: Any) -> Array:
        """CuPy joins a list of its own arrays on the device, and NumPy any other."""
        (slot, type_, order), twin = wanted, cupy_twin(routine.function)
        like = importlib.import_module("cupy").ndarray, type_.dtype
        assert slot is not None
        if twin and items and all((type(x), getattr(x, "dtype", None)) == like for x in items):
            with contextlib.suppress(TypeError, NotImplementedError):  # CuPy lacks a keyword
                result = Routine(routine.name, twin, routine.args, routine.kwargs)(items)
                if len(result.shape) == len(order):
                    return self.kept(slot, result, _shadow_of(result, type_.dtype, order))
        self.own(slot, result := routine(self.on_host(items)))
        return result

    # csrc/calling.c calls these for what a plain library's arrays do not need.

    def _with_shadows(self, inputs: Sequence[Any]) -> list[Any]:
        operands = list(inputs)
        on_device = [k for k, _ in self.interface.inputs if behind(inputs[k]) is not None]
        _replace_by_shadows(operands, on_device)
        return operands

    def _admit(self, stand_in: Array) -> None:
        if (resident := behind(stand_in)) is None or not stand_in.size:
            return
        number, stream, library = resident.number, resident.stream, resident.library
        if library.name == "torch" and resident.array.requires_grad:
            raise TypeError(
                "A tensor requires a gradient, but PyTorch cannot follow it through NumPy's "
                "functions. Pass `tensor.detach()`, and use `framejit.grad` for derivatives."
            )
        number = self.device.number_at(stand_in.ctypes.data) if number is None else number
        if number != self.device.number:
            raise DeviceError(
                f"An array is on GPU {number}, but this call runs on {self.device}. Move the "
                f"array, or choose its GPU with device='{self.device.kind}:{number}'."
            )
        if library is not self.library:
            self.waits = True  # or that library could reuse the memory while kernels read it
            stream = library.stream(number) if library.shares_its_stream else stream
        if stream not in (None, self.stream):
            self.wait(stream)

    def _wrapped(self, array: Array, exported: tuple[int, int, int, object]) -> Any:
        memory, library = Memory(*exported), self.library
        if not (library.shares_its_stream and library.takes_as_it_is(array, memory)):
            self.wait(self.stream)
            self.check()
        return library.wrap(array, memory, self.device.identity)

    def _deliver_scalars(self, positions: Iterable[int], values: list[Any]) -> None:
        for position in positions:
            if self.library.name == "cupy":
                values[position] = importlib.import_module("cupy").asarray(values[position])
            else:
                self.own(self.interface.slot_count, array := np.array(values[position]))
                values[position] = self.device_array(self.interface.slot_count, array)

    @contextlib.contextmanager
    def in_order_with_cupy(self) -> Iterator[None]:
        if self.library.name == "cupy":
            yield
            return
        self.wait(self.stream)
        with super().in_order_with_cupy():
            yield
        self.wait(0)


def _shadow_of(result: Any, dtype: DType, order: list[int]) -> Array:
    return np.empty([result.shape[axis] for axis in order], dtype).transpose(np.argsort(order))


def _replace_by_shadows(operands: list[Any], positions: list[int]) -> None:
    """Give stand-ins host memory to be copied to, where they overlap as on the device."""
    spans = sorted((*byte_bounds(operands[k]), k) for k in positions if operands[k].size)
    while spans:
        start, end, count = spans[0][0] // 16 * 16, spans[0][1], 1
        while count < len(spans) and spans[count][0] < end:
            end, count = max(end, spans[count][1]), count + 1
        memory = np.empty(end - start, np.uint8)
        for _, _, k in spans[:count]:
            x = operands[k]
            operands[k] = np.ndarray(x.shape, x.dtype, memory, x.ctypes.data - start, x.strides)
        del spans[:count]
