"""Reading the device's totals as late as possible, so that one wait serves for several."""

from __future__ import annotations

from framejit import ir
from framejit.codegen_gpu.host.placement import Placement
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.ir import Node, Value

_QUEUED = gpu_ops.OnDevice, ir.Empty, ir.AnyView, *gpu_ops.ARITHMETIC


def delay_waits(placement: Placement) -> None:
    """A cell that the host reads is not written again before control next jumps or branches."""
    for region in list(placement.mixed_regions()):
        nodes, region.nodes = region.nodes, []
        delayed: list[Node] = []
        awaited: set[Value] = set()
        for node in nodes:
            needs = bool(awaited) and not awaited.isdisjoint(ir.captures(node))
            is_total = isinstance(node, ir.LoadAt) and node.array.root is placement.b.cells
            if is_total or (needs and isinstance(node, gpu_ops.ARITHMETIC)):
                delayed.append(node)
                awaited.update(node.results)
                continue
            if needs or not isinstance(node, _QUEUED):
                region.nodes += delayed
                delayed, awaited = [], set()
            region.nodes.append(node)
