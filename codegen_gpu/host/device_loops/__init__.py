"""Running a whole loop of the host as one kernel, with a barrier where each launch was.

A small kernel takes less time than its launch, and a condition or a length that comes from the
data makes the host wait on every step. In one kernel whose groups are all resident, each thread
follows the loop's control flow by itself, and the launches are its *phases*. A phase runs the same
code on the same numbers of groups and threads as its launch, so no bit changes.

A replayed graph would be as fast for a loop of fixed launches, but has to be updated whenever an
index, a length or an address changes. Conditional nodes have that limit too, and need a new driver.

| Module | Job |
|---|---|
| `survey` | Whether a loop can go, and whether that pays |
| `bounds` | The most that a size can be, in any step |
| `buffers` | The memory of the arrays that the loop makes and passes round |
| `barriers` | Which phases have to wait for which |
| `loop_kernel` | The kernel |
| `stretches` | The host's side: it launches some steps at a time, polls, and takes the ways out |
"""

from __future__ import annotations

from framejit import ir, logs
from framejit.codegen_gpu.host.device_loops.stretches import run_on_device
from framejit.codegen_gpu.host.device_loops.survey import StaysOnHost, Survey
from framejit.codegen_gpu.host.placement import Placement
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.ir import Region
from framejit.ir.dataflow import contains


def move_loops_to_device(placement: Placement) -> None:
    if _move_within(placement, placement.graph.body):
        placement.find_mirrors_again()


def _move_within(placement: Placement, region: Region) -> bool:
    moved = False
    for node in list(region.nodes):
        if isinstance(node, gpu_ops.Launch) or not contains(node, gpu_ops.OnDevice):
            continue
        if isinstance(node, ir.SerialLoop) and _move(placement, region, node):
            moved = True
            continue
        for inner in node.regions:
            moved |= _move_within(placement, inner)
    return moved


def _move(placement: Placement, region: Region, loop: ir.SerialLoop) -> bool:
    try:
        run_on_device(Survey(placement, loop), region)
    except StaysOnHost as reason:
        logs.log("device", f"The loop at {loop.origin} launches its steps one by one: {reason}.")
        return False
    logs.log("device", f"The loop at {loop.origin} runs as one kernel.")
    return True
