"""A graph that is ready to run on a GPU: what happens before and after the host's native code."""

from __future__ import annotations

import functools
import itertools
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from framejit import logs
from framejit.codegen_cpp import compile_graph as compile_for_cpu
from framejit.codegen_gpu import _launch
from framejit.codegen_gpu.devices.device import Device
from framejit.codegen_gpu.emitters import emit
from framejit.codegen_gpu.host.residency import LaunchPlan
from framejit.codegen_gpu.kernels.tensor_ops import MAX_RANK
from framejit.codegen_gpu.sessions import DeviceSession, Interface, Session
from framejit.interop.array_libraries import Library
from framejit.interop.mapped_files import are_mapped_twice
from framejit.ir.dataflow import passed_values, receivers
from framejit.signals import is_interrupt

Array = np.ndarray[Any, Any]
Observer = Callable[[str, Any], None]

_WRITTEN, _VECTORISED = 1, 2
# CUtensorMapDataType by the size of an element, and CUtensorMapSwizzle by that of a line.
_MAP_TYPES, _TF32, _SWIZZLES = {1: 0, 2: 1, 4: 2}, 11, {32: 1, 64: 2, 128: 3}
functions: weakref.WeakSet[GpuFunction] = weakref.WeakSet()


def _table(plan: LaunchPlan, processors: int) -> bytes:
    """See `Kernels` in csrc/launch.h."""
    starts: list[int] = []
    rows: list[int] = []
    for kernel in plan.kernels:
        starts.append(len(plan.kernels) + len(rows))
        rows += (kernel.threads, len(kernel.arrays), len(kernel.scalars))
        rows += (len(kernel.maps), kernel.arena_bytes, kernel.sharing, processors)
        for array in kernel.arrays:
            written, vectorised = array in kernel.written, array in kernel.vectorised
            rows += (plan.slots[array], _WRITTEN * written + _VECTORISED * vectorised)
        rows += (scalar.dtype.itemsize for scalar in kernel.scalars)
        for array, map_ in kernel.maps:
            type_ = _TF32 if map_.rounds else _MAP_TYPES[map_.dtype.itemsize]
            padding = [0] * (MAX_RANK - len(map_.box))
            rows += (kernel.arrays.index(array), type_, _SWIZZLES[map_.swizzle], len(map_.box))
            rows += (*map_.box[::-1], *padding, *map_.steps[::-1], *padding)
    return np.array(starts + rows, np.int64).tobytes()


def _aliasing_problem(arrays: Sequence[Array]) -> str | None:
    """How two arrays share memory, if it is in a way that copies on the device cannot follow."""
    borrowed = [x for x in arrays if x.base is not None]
    if any(itertools.starmap(are_mapped_twice, itertools.combinations(borrowed, 2))):
        return "two arguments are maps of one file"
    # An unaligned array is aligned by being copied, but not if it shares its copy.
    for x in arrays:
        if not x.flags.aligned and sum(np.may_share_memory(x, other) for other in arrays) > 1:
            return "an unaligned argument overlaps another"
    return None


class GpuFunction:
    """Takes the graph's inputs and returns `(exit, *values)`, or None if a guard failed.

    With a `library`, inputs may stand in for GPU arrays, and the results are that library's.
    """

    def __init__(
        self,
        plan: LaunchPlan,
        device: Device,
        library: Library | None,
        on_cpu: Callable[[], Callable[..., Any]],
        replays: bool,
        fastmath: bool,
        observe: Observer | None,
    ) -> None:
        self.name, self.device, self._library = plan.host.name, device, library
        self.kernel_count, self._exits = len(plan.kernels), plan.exits
        self._on_cpu = functools.cache(on_cpu)
        kernels, modules = plan.kernels, []

        def load(aligned: bool) -> list[int]:
            source = emit(kernels, device.target, aligned, fastmath)
            if observe is not None and aligned:
                observe(device.target.language, source)
            handles, module = device.load(source, kernels)
            modules.append(module)
            return handles

        table = _table(plan, device.target.processors)
        self.kernels = _launch.Kernels(device.launcher, len(kernels), table, load, replays)
        slots = plan.slots
        passed = (len(passed_values(node)) for node in plan.host.walk() if receivers(node))
        self._interface = Interface(
            device,
            self.kernels,
            len(slots),
            max(passed, default=0),
            [(k, slots[x]) for k, x in enumerate(plan.host.inputs) if x in slots],
            {slots[x] for x in plan.written if x in slots},
            plan.reads_inputs_on_host,
        )
        self._host = compile_for_cpu(plan.host, fastmath=fastmath, observe=observe)
        self.disk_hit = self._host.disk_hit
        functions.add(self)

    def __call__(self, *inputs: Any) -> tuple[Any, ...] | None:
        interface, library = self._interface, self._library
        if not library and (why := _aliasing_problem([inputs[k] for k, _ in interface.inputs])):
            logs.log("device", f"{self.name} runs on the CPU: {why}.")
            return self._on_cpu()(*inputs)
        previous = self.device.enter()
        try:
            session = DeviceSession(interface, library) if library else Session(interface)
            return self._run(session, inputs)
        finally:
            self.device.leave(previous)

    def _run(self, session: Session, inputs: Sequence[object]) -> tuple[Any, ...] | None:
        try:
            outcome = self._host(*session.take(inputs), session, session.address)
            return outcome and session.give(self._exits[outcome[0]], list(outcome[1:]))
        except BaseException as error:
            # A handler may also raise within a vendor's call, which has no snapshot to leave by.
            if is_interrupt(error):
                session.finish()  # As in NumPy, the arguments keep what was written so far.
            raise
        finally:
            session.close()


class RecordedGraph:
    """A CUDA graph that `mode="reduce-overhead"` replays.

    `handle` is its `CUgraph`. It belongs to framejit, and is valid while this object lives: change
    it as you like, but never destroy it.
    """

    def __init__(self, owner: GpuFunction, handle: int) -> None:
        self._owner, self.function, self.handle = owner, owner.name, handle

    def instantiate(self) -> None:
        """Make later calls run the graph as it is now."""
        device = self._owner.device
        with device.current():
            device.check(self._owner.kernels.instantiate(self.handle), "instantiating a graph")

    def __repr__(self) -> str:
        return f"<CUDA graph {self.handle:#x} of {self.function}>"
