"""cuFFT."""

from __future__ import annotations

import dataclasses
import functools
import math
from typing import Any, NamedTuple

import cffi
import numpy as np

from framejit import logs
from framejit.codegen_gpu.devices.device import Device, ModuleDevice
from framejit.codegen_gpu.devices.vendor import Caller, Recent, VendorLibrary
from framejit.errors import DeviceError
from framejit.ir import DType

DECLARATIONS = """
    int cufftCreate(int *plan);
    int cufftDestroy(int plan);
    int cufftSetAutoAllocation(int plan, int allocates);
    int cufftMakePlanMany64(int plan, int rank, long long *lengths,
        long long *input_shape, long long input_stride, long long input_distance,
        long long *output_shape, long long output_stride, long long output_distance,
        int type, long long count, size_t *work_bytes);
    int cufftSetStream(int plan, uintptr_t stream);
    int cufftSetWorkArea(int plan, uintptr_t work);
    int cufftXtExec(int plan, uintptr_t input, uintptr_t output, int direction);
"""
TYPES = {"C2C": 0x29, "R2C": 0x2A, "C2R": 0x2C, "Z2Z": 0x69, "D2Z": 0x6A, "Z2D": 0x6C}
FORWARD, INVERSE = -1, 1
_MOST_PLANS = 32
_ALIGNMENT = 256


class Form(NamedTuple):
    dtype: DType  # of the spectrum
    is_inverse: bool
    is_real: bool  # whether the signal is

    @property
    def type(self) -> int:
        spectrum, real = "CR" if self.dtype.itemsize == 8 else "ZD"
        ends = real if self.is_real else spectrum, spectrum
        return TYPES["2".join(ends[::-1] if self.is_inverse else ends)]


@dataclasses.dataclass
class _Plan:
    handle: int
    work_bytes: int  # a multiple of `_ALIGNMENT`
    stream: int | None = None  # the key of the one that it was last told, with this work space
    work: int | None = None


class Cufft(VendorLibrary):
    name = "cuFFT"

    def __init__(self, device: ModuleDevice, ffi: Any, library: Any) -> None:
        super().__init__(device)
        self.ffi, self.library = ffi, library
        self.plans: Recent[_Plan] = Recent(
            self, _MOST_PLANS, lambda plan: library.cufftDestroy(plan.handle)
        )

    def plan(self, form: Form, is_interleaved: bool, count: int, lengths: tuple[int, ...]) -> _Plan:
        lengths = (*(n for n in lengths[:-1] if n > 1), lengths[-1])
        ffi, library = self.ffi, self.library
        handle = ffi.new("int *")
        work_bytes = ffi.new("size_t *")
        sizes = ffi.new("long long[]", lengths)
        layout = (sizes, count, 1) if is_interleaved and count > 1 else (ffi.NULL, 1, 0)
        self.check(library.cufftCreate(handle))
        status = library.cufftSetAutoAllocation(handle[0], 0) or library.cufftMakePlanMany64(
            handle[0], len(lengths), sizes, *layout, *layout, form.type, count, work_bytes
        )
        if status:
            library.cufftDestroy(handle[0])
            self.check(status)
        return _Plan(handle[0], -(-work_bytes[0] // _ALIGNMENT) * _ALIGNMENT)

    def transform(
        self,
        form: Form,
        is_interleaved: bool,
        caller: Caller,
        result: int,
        source: int,
        count: int,
        *lengths: int,
    ) -> None:
        """`count` transforms that lie one after another, or else interleaved element by element."""
        if not count:
            return
        library, key = self.library, (form, is_interleaved, count, lengths)
        with self.lock:
            plan = self.plans.get(key, lambda: self.plan(*key))
            # Even a real signal has to be aligned as complex numbers are.
            if source % form.dtype.itemsize:
                size = count * math.prod(lengths) * (form.dtype.itemsize >> form.is_real)
                work = caller.work_space(plan.work_bytes + size)
                copy = work + plan.work_bytes
                status = self.device.driver.cuMemcpyDtoDAsync_v2(copy, source, size, caller.stream)
                self.device.check(status, "copying an array")
                source = copy
            else:
                work = caller.work_space(plan.work_bytes)
            if (plan.stream, plan.work) != (caller.stream_key, work):
                plan.stream = None
                self.check(library.cufftSetStream(plan.handle, caller.stream))
                self.check(library.cufftSetWorkArea(plan.handle, work))
                plan.stream, plan.work = caller.stream_key, work
            direction = INVERSE if form.is_inverse else FORWARD
            self.check(library.cufftXtExec(plan.handle, source, result, direction))


@functools.cache
def find(device: Device) -> Cufft | None:
    if not isinstance(device, ModuleDevice) or device.kind != "cuda":
        return None
    ffi = cffi.FFI()
    ffi.cdef(DECLARATIONS)
    with device.current():
        for library in device.libraries(ffi, "cufft"):
            found = Cufft(device, ffi, library)
            try:  # A release that is too new for the driver or the chip loads, but does not start.
                library.cufftDestroy(
                    found.plan(Form(np.dtype("F"), False, False), False, 1, (2,)).handle
                )
            except DeviceError:
                continue
            return found
    logs.log("device", "Transforms use our own kernels: no cuFFT would start.")
    return None
