"""NumPy's sorts, transforms, linear algebra and draws, rewritten as work for the device.

This comes just before scheduling: a call that a loop does not change has been hoisted by then, and
the casts, copies and scalings around a library's call can still fuse with the program's own loops.
A call that no module here takes stays as it is, for CuPy or for the CPU.
"""

from __future__ import annotations

from framejit import ir
from framejit.codegen_gpu.devices.device import Device
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.ir import Graph, routines
from framejit.ir.convolution import Convolution


def expand_routines(graph: Graph, device: Device, library: str) -> None:
    """The algorithms, and the op table in whose notation they are written, are loaded on need."""
    wanted = routines.LibraryCall | routines.GeneratorDraw
    if any(isinstance(ir.routine_of(node), wanted) for node in graph.walk()):
        from framejit.codegen_gpu.routines.rewriting import rewrite_calls

        rewrite_calls(graph, device, library)


def takes_offer(node: ir.Extern, target: GpuTarget) -> bool:
    if not target.has_mma:
        return False
    from framejit.codegen_gpu.routines import attention, convolution

    family = convolution if isinstance(node.routine, Convolution) else attention
    return bool(family.has_kernel(node, target))
