"""What every kind of GPU gives the launcher."""

from __future__ import annotations

import abc
import contextlib
import functools
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

from framejit import system
from framejit.codegen_gpu import _launch
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.kernels.kernel import Kernel
from framejit.errors import DeviceError
from framejit.signals import tolerate
from framejit.system import gpu_libraries

# The `Driver` table of csrc/launch.h.
ENTRY_POINTS = """
    allocate free upload download launch synchronise pin create_event record_event wait_for_event
    wait_for_device create_graph add_node instantiate update_node launch_graph destroy_executable
    destroy_graph encode_tensor_map launch_together count_resident get_context
""".split()  # noqa: SIM905
OUT_OF_MEMORY = 2
_OWN_STATUSES = {
    -1: "the host is out of memory",
    -2: "the compiler failed, as it has just reported",
    -3: "cuBLAS reported an error",
}


class Device(abc.ABC):
    kind: str
    description: str
    target: GpuTarget

    def __init__(self, number: int, addresses: Mapping[str, int]) -> None:
        self.number, self.identity, self.is_inherited = number, (self.kind, number), False
        system.at_fork(after_in_child=lambda: setattr(self, "is_inherited", True))
        self.releasers: list[Callable[[], None]] = []  # of what vendors' libraries keep for reuse
        self.launcher = _launch.Device([addresses.get(name, 0) for name in ENTRY_POINTS])

    def __str__(self) -> str:
        return f"{self.kind}:{self.number}"

    @abc.abstractmethod
    def load(self, source: str, kernels: Sequence[Kernel]) -> tuple[list[int], object]:
        """Each kernel's handle, and an object that keeps them loaded."""

    @abc.abstractmethod
    def explain(self, status: int) -> str:
        """The driver's words for a status."""

    def enter(self) -> Any:
        """Make this the thread's device. Returns what `leave` needs to undo that."""
        if self.is_inherited:
            raise DeviceError(
                f"{self} was opened before this process was forked, which its driver does not "
                "survive. Start workers with the 'spawn' or 'forkserver' method."
            )

    def leave(self, previous: Any) -> None:  # noqa: B027
        pass

    @contextlib.contextmanager
    def current(self) -> Iterator[None]:
        previous = self.enter()
        try:
            yield
        finally:
            self.leave(previous)

    def number_at(self, address: int) -> int:
        """Of the GPU that holds this memory."""
        return self.number

    def find_blas(self) -> bool:
        return False

    def widen_blas_sums(self) -> bool:
        """Make the BLAS that was found add 16-bit products in float32, and say whether it will."""
        return False

    def check(self, status: int, step: str, size: int = 0) -> None:
        if status == OUT_OF_MEMORY:
            wanted = f" for {size:,} more bytes" if size else ""
            raise MemoryError(
                f"{self} has no room{wanted}. Work on smaller pieces, free other device arrays, "
                "or pass device='cpu'."
            )
        if status:
            words = _OWN_STATUSES[status] if status < 0 else self.explain(status)
            raise DeviceError(f"{self} failed while {step}: {words}.")


class ModuleDevice(Device):
    """CUDA and HIP, many of whose functions differ only in the prefix of their names."""

    ffi: Any
    driver: Any
    prefix: str
    wait: Any  # for all of the device's work

    def ask(self, type_: str, function: str, *arguments: Any, step: str = "starting") -> Any:
        """What a function of the driver leaves at its first parameter."""
        answer = self.ffi.new(f"{type_} *")
        self.check(getattr(self.driver, self.prefix + function)(answer, *arguments), step)
        return answer[0]

    def libraries(self, ffi: Any, stem: str) -> Iterator[Any]:
        """Each release of one of NVIDIA's libraries that loads, best first."""
        return open_libraries(ffi, gpu_libraries.nvidia(stem))

    def require_gpu(self, who: str, status: int, count: int) -> None:
        if status:
            raise DeviceError(f"{who} did not start ({self.explain(status)})")
        if self.number >= count:
            raise DeviceError(f"{who} sees {count} GPU(s), numbered from 0")

    @abc.abstractmethod
    def image_of(self, source: str, kernels: Sequence[Kernel]) -> bytes:
        """What the driver loads."""

    def load(self, source: str, kernels: Sequence[Kernel]) -> tuple[list[int], object]:
        names = [kernel.name for kernel in kernels]
        functions, module = self.load_image(self.image_of(source, kernels), names)
        return [address_of(self.ffi, function) for function in functions], module

    def load_image(self, image: bytes, names: Sequence[str]) -> tuple[list[Any], object]:
        ask = functools.partial(self.ask, "void *", step="loading kernels")
        module = self.ffi.gc(ask("ModuleLoadData", image), self._unload)
        return [ask("ModuleGetFunction", module, name.encode()) for name in names], module

    def _unload(self, module: Any) -> None:
        if not self.is_inherited and not sys.is_finalizing():
            with self.current():
                self.wait()  # Its kernels may still be running.
                getattr(self.driver, f"{self.prefix}ModuleUnload")(module)


def open_libraries(ffi: Any, names: Iterable[str]) -> Iterator[Any]:
    """Those of these that load."""
    for name in names:
        library = None
        with tolerate(OSError):
            library = ffi.dlopen(name)
        if library is not None:
            yield library


def open_library(ffi: Any, names: Iterable[str]) -> Any:
    """The first of these that loads, or None."""
    return next(open_libraries(ffi, names), None)


def address_of(ffi: Any, pointer: Any) -> int:
    return int(ffi.cast("uintptr_t", pointer))
