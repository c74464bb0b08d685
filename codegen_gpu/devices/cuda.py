"""NVIDIA's GPUs, through the driver alone. It compiles our PTX for whatever chip is there."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Any

import cffi

from framejit import logs
from framejit.codegen_gpu.devices.device import (
    ModuleDevice,
    address_of,
    open_library,
)
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.kernels.kernel import Kernel
from framejit.errors import DeviceError
from framejit.system import gpu_libraries

# The launcher calls these.
ENTRY_POINTS = {
    "allocate": "cuMemAlloc_v2",
    "free": "cuMemFree_v2",
    "upload": "cuMemcpyHtoDAsync_v2",
    "download": "cuMemcpyDtoHAsync_v2",
    "launch": "cuLaunchKernel",
    "synchronise": "cuStreamSynchronize",
    "pin": "cuMemHostAlloc",
    "create_event": "cuEventCreate",
    "record_event": "cuEventRecord",
    "wait_for_event": "cuEventSynchronize",
    "wait_for_device": "cuCtxSynchronize",
    "create_graph": "cuGraphCreate",
    "add_node": "cuGraphAddKernelNode",
    "instantiate": "cuGraphInstantiateWithFlags",
    "update_node": "cuGraphExecKernelNodeSetParams",
    "launch_graph": "cuGraphLaunch",
    "destroy_executable": "cuGraphExecDestroy",
    "destroy_graph": "cuGraphDestroy",
    "encode_tensor_map": "cuTensorMapEncodeTiled",
    "launch_together": "cuLaunchCooperativeKernel",
    "count_resident": "cuOccupancyMaxActiveBlocksPerMultiprocessor",
    "get_context": "cuCtxGetCurrent",
}
ffi = cffi.FFI()
ffi.cdef(
    """
    int cuInit(unsigned flags);
    int cuGetErrorString(int status, const char **text);
    int cuDeviceGetCount(int *count);
    int cuDeviceGet(int *device, int number);
    int cuDeviceGetName(char *name, int length, int device);
    int cuDeviceGetAttribute(int *value, int attribute, int device);
    int cuDevicePrimaryCtxRetain(void **context, int device);
    int cuCtxSetCurrent(void *context);
    int cuPointerGetAttribute(void *value, int attribute, unsigned long long address);
    int cuModuleLoadData(void **module, const void *image);
    int cuModuleGetFunction(void **function, void *module, const char *name);
    int cuFuncSetAttribute(void *function, int attribute, int value);
    int cuDriverGetVersion(int *version);
    int cuMemcpyDtoDAsync_v2(uint64_t to, uint64_t from, size_t bytes, uintptr_t stream);
    int cuModuleUnload(void *module);
    int cublasCreate_v2(void **handle);
    int cublasSetMathMode(void *handle, int mode);
    int cublasSetStream_v2(void);
    int cublasGemmStridedBatchedEx_64(void);
    """
    + "".join(f"int {name}(void);" for name in ENTRY_POINTS.values())
)
MULTIPROCESSORS, THREADS_PER_MULTIPROCESSOR, MAJOR_VERSION, MINOR_VERSION = 16, 39, 75, 76
POINTER_DEVICE_ORDINAL, MOST_SHARED_BYTES, DYNAMIC_SHARED_BYTES = 9, 97, 8
COOPERATIVE_LAUNCH = 95
# By default cuBLAS may round the partial sums of a float16 product to float16.
_DISALLOW_REDUCED_PRECISION_REDUCTION = 16
# PTX for an older chip runs on any newer one.
_ARCHITECTURES = (60, 70, 75, 80, 86, 89, 90)
_HOPPER, _HOPPERS_DRIVER = 90, 12040  # sm_90a runs on that chip alone, and we write it in PTX 8.4


class CudaDevice(ModuleDevice):
    kind, prefix, ffi = "cuda", "cu", ffi

    def __init__(self, number: int, library: str = gpu_libraries.CUDA_DRIVER) -> None:
        self.number, self.driver = number, open_library(ffi, [library])
        if (driver := self.driver) is None:
            raise DeviceError(f"NVIDIA's driver is not installed ({library} was not found)")
        count, name = ffi.new("int *"), ffi.new("char[]", 256)
        status = driver.cuInit(0) or driver.cuDeviceGetCount(count)
        self.require_gpu("NVIDIA's driver", status, count[0])
        handle = self.ask("int", "DeviceGet", number)

        def attribute(which: int) -> int:
            return self.ask("int", "DeviceGetAttribute", which, handle)

        self.check(driver.cuDeviceGetName(name, len(name), handle), "starting")
        self.description = ffi.string(name).decode()
        self.capability = version = 10 * attribute(MAJOR_VERSION) + attribute(MINOR_VERSION)
        if version < _ARCHITECTURES[0]:
            raise DeviceError(f"{self.description} is older than compute capability 6.0")
        architecture = f"sm_{max(known for known in _ARCHITECTURES if known <= version)}"
        if version == _HOPPER and self.ask("int", "DriverGetVersion") >= _HOPPERS_DRIVER:
            architecture += "a"
        self.target = GpuTarget(
            "ptx",
            resident=attribute(MULTIPROCESSORS) * attribute(THREADS_PER_MULTIPROCESSOR),
            architecture=architecture,
            processors=attribute(MULTIPROCESSORS),
            shared_bytes=attribute(MOST_SHARED_BYTES),
            runs_loops=version >= 70 and bool(attribute(COOPERATIVE_LAUNCH)),
        )
        needed = dict(ENTRY_POINTS)
        if not hasattr(driver, needed["encode_tensor_map"]) and not self.target.has_wgmma:
            del needed["encode_tensor_map"]
        try:
            addresses = {k: address_of(ffi, getattr(driver, f)) for k, f in needed.items()}
        except AttributeError as missing:
            raise DeviceError(f"NVIDIA's driver is too old ({missing})") from None
        # The primary context is the one that CuPy and every other library use.
        self.context = self.ask("void *", "DevicePrimaryCtxRetain", handle)
        self._context_address = address_of(ffi, self.context)
        self.wait = driver.cuCtxSynchronize
        super().__init__(number, addresses)

    def explain(self, status: int) -> str:
        text = ffi.new("const char **")
        known = self.driver.cuGetErrorString(status, text) == 0
        return f"{ffi.string(text[0]).decode() if known else 'unknown error'}, code {status}"

    def enter(self) -> Any:
        if self.is_inherited:
            super().enter()
        if (current := self.launcher.context()) == self._context_address:
            return None
        self.check(self.driver.cuCtxSetCurrent(self.context), "starting")
        # Even if that is no context: CuPy and PyTorch take their current GPU from the thread's.
        return ffi.cast("void *", current)

    def leave(self, previous: Any) -> None:
        if previous is not None:
            self.driver.cuCtxSetCurrent(previous)

    def number_at(self, address: int) -> int:
        step = "asking where an array is"
        return self.ask("int", "PointerGetAttribute", POINTER_DEVICE_ORDINAL, address, step=step)

    def load(self, source: str, kernels: Sequence[Kernel]) -> tuple[list[int], object]:
        handles, module = super().load(source, kernels)
        for handle, kernel in zip(handles, kernels, strict=True):
            if size := kernel.arena_bytes:
                function = ffi.cast("void *", handle)
                status = self.driver.cuFuncSetAttribute(function, DYNAMIC_SHARED_BYTES, size)
                self.check(status, "loading kernels")
        return handles, module

    def image_of(self, source: str, kernels: Sequence[Kernel]) -> bytes:
        return source.encode() + b"\0"

    @functools.cache  # noqa: B019 (a device lives as long as the process)
    def find_blas(self) -> bool:
        handle = ffi.new("void **")
        # A release that is too new for the driver or the chip loads, but does not start.
        for blas in self.libraries(ffi, "cublas"):
            if not blas.cublasCreate_v2(handle):
                self.blas, self._blas_handle = blas, handle[0]  # which keeps it loaded
                parts = handle[0], blas.cublasSetStream_v2, blas.cublasGemmStridedBatchedEx_64
                self.launcher.set_blas([address_of(ffi, part) for part in parts])
                return True
        logs.log("device", "Matrix products use our own kernel: no cuBLAS 12 or 13 would start.")
        return False

    def widen_blas_sums(self) -> bool:
        mode = _DISALLOW_REDUCED_PRECISION_REDUCTION
        return not self.blas.cublasSetMathMode(self._blas_handle, mode)
