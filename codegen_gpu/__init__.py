"""The GPU back ends: one kernel plan, emitted as PTX, HIP or Metal.

`routines/` rewrites calls of NumPy's own code as work for the device, `kernels/` lays loop nests
over threads, `tiles/` builds kernels for the tensor cores, `library/` has the ops that are done
whole, `host/` writes the graph that launches them, `emitters/` prints them, `devices/` loads them,
`custom/` launches users' Triton kernels, and `csrc/` is what the host's native code calls. Of the
CPU back end, only `compile_graph` is used: for the host's graph, and for a call that cannot go to
the device. See `docs/gpu-back-end.md`.
"""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from framejit import codegen_cpp, ir, logs
from framejit.codegen_gpu.devices import describe_devices as describe_devices
from framejit.codegen_gpu.devices import open_device, opened
from framejit.codegen_gpu.emitters import emit
from framejit.codegen_gpu.gpu_function import GpuFunction, Observer, RecordedGraph, functions
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.host import make_plan
from framejit.codegen_gpu.routines import expand_routines, takes_offer
from framejit.compiler.pipeline import lower
from framejit.errors import DeviceError as DeviceError
from framejit.interop.array_libraries import library_named
from framejit.ir import Graph
from framejit.ir.rewrite import copy_graph


def compile_graph(
    graph: Graph,
    device: str,
    *,
    mode: str | None = None,
    fastmath: bool = False,
    observe: Observer | None = None,
) -> GpuFunction:
    """A callable that behaves as the captured graph does, and runs its loops on the device."""

    def on_cpu() -> Callable[..., Any]:
        return codegen_cpp.compile_graph(lower(graph, fastmath=fastmath), fastmath=fastmath)

    gpu = open_device(device)
    expand = functools.partial(expand_routines, device=gpu, library=graph.array_library)
    target = dataclasses.replace(gpu.target, fastmath=fastmath)
    takes = functools.partial(takes_offer, target=target)
    lowered = lower(
        graph, "gpu", fastmath=fastmath, observe=observe, expand_routines=expand, takes_offer=takes
    )
    with gpu.current():
        products = [node for node in lowered.walk() if isinstance(node, ir.Matmul)]
        has_blas = bool(products) and gpu.find_blas()
        if has_blas and any(node.left.dtype.itemsize == 2 for node in products):
            has_blas = gpu.widen_blas_sums()
        replays = mode == "reduce-overhead"
        target = dataclasses.replace(target, has_blas=has_blas)
        # The graphs are the user's to edit, with a node for each kernel.
        target = dataclasses.replace(target, runs_loops=False) if replays else target
        plan = make_plan(lowered, target, graph.array_library)
        logs.log("device", f"{graph.name} has {len(plan.kernels)} kernel(s) on {gpu}.")
        if replays and gpu.kind != "cuda":
            logs.log("device", f"Kernels are launched one by one: {gpu} does not replay graphs.")
        library = library_named(graph.array_library) if graph.on_device else None
        return GpuFunction(plan, gpu, library, on_cpu, replays, fastmath, observe)


def source(lowered: Graph, target: str, wave: int | None = None) -> str:
    """The kernels as "ptx", "hip" or "metal" text, on any machine. HIP's `wave` is 32 or 64."""
    if target not in ("ptx", "hip", "metal"):
        raise ValueError(f"target must be 'ptx', 'hip' or 'metal', not {target!r}")
    if wave not in (None, 32) and (target, wave) != ("hip", 64):
        raise ValueError(f"wave must be 32, or 64 for 'hip', not {wave!r}")
    machine = GpuTarget(target, wave or (64 if target == "hip" else 32))
    machine = dataclasses.replace(machine, runs_loops=target == "ptx")
    return emit(make_plan(copy_graph(lowered), machine).kernels, machine)


def counters(device: str = "gpu") -> dict[str, int]:
    """How many copies, launches, graph replays and allocations a device has made so far."""
    return open_device(device).launcher.counters()


def recorded_graphs() -> list[RecordedGraph]:
    """The CUDA graphs of all functions with `mode="reduce-overhead"`."""
    return [RecordedGraph(p, handle) for p in list(functions) for handle in p.kernels.graphs()]


def release_memory() -> None:
    """Give the drivers back the device memory that is kept for reuse."""
    for device in list(opened.values()):
        if not device.is_inherited:
            with device.current():
                for release in device.releasers:
                    release()
                device.launcher.trim()
