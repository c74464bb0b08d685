"""Kernels that another compiler has made for NVIDIA's GPUs, with grids of up to three axes."""

from __future__ import annotations

from collections.abc import Sequence

from framejit.codegen_gpu.devices.cuda import DYNAMIC_SHARED_BYTES, CudaDevice, ffi
from framejit.errors import DeviceError

_LAUNCH = "int (*)(void *" + ", unsigned" * 7 + ", uintptr_t, char **"


class Cubin:
    """Make and launch it while its device is current."""

    def __init__(
        self,
        device: CudaDevice,
        image: bytes,
        name: str,
        threads: int,
        shared_bytes: int,
        is_cooperative: bool,
    ) -> None:
        self._device, self._name = device, name
        self._block = threads, 1, 1, shared_bytes
        if shared_bytes > (most := device.target.shared_bytes):
            raise DeviceError(
                f"`{name}` needs {shared_bytes:,} bytes of shared memory, and {device} has "
                f"{most:,}. Use smaller blocks or fewer stages."
            )
        (self._function,), self._module = device.load_image(image, [name])
        status = device.driver.cuFuncSetAttribute(
            self._function, DYNAMIC_SHARED_BYTES, shared_bytes
        )
        device.check(status, f"loading `{name}`")
        if is_cooperative:
            self._launch = ffi.cast(f"{_LAUNCH})", device.driver.cuLaunchCooperativeKernel)
        else:
            self._launch = ffi.cast(f"{_LAUNCH}, void *)", device.driver.cuLaunchKernel)
        self._extra = () if is_cooperative else (ffi.NULL,)

    def launch(self, grid: Sequence[int], stream: int, parameters: Sequence[bytes]) -> None:
        cells = [ffi.from_buffer(parameter) for parameter in parameters]
        status = self._launch(self._function, *grid, *self._block, stream, cells, *self._extra)
        self._device.check(status, f"launching `{self._name}`")
