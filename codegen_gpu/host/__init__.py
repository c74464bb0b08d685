"""From a lowered graph to its kernels, and the graph that the CPU runs to launch them.

1. `placement` replaces each nest that the device can do with launches.
2. `device_scalars` keeps on the device the scalars that only kernels need.
3. `device_loops` makes one kernel of a loop of small launches, or of one that would wait.
4. `residency` turns launches into calls, and says where each array has to be up to date.
"""

from __future__ import annotations

from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.host.device_loops import move_loops_to_device
from framejit.codegen_gpu.host.device_loops.bounds import bound_carried_lengths
from framejit.codegen_gpu.host.device_scalars import keep_scalars_on_device
from framejit.codegen_gpu.host.placement import Placement
from framejit.codegen_gpu.host.residency import LaunchPlan, Residency
from framejit.codegen_gpu.host.waits import delay_waits
from framejit.codegen_gpu.kernels.launch_verifier import LaunchVerifier
from framejit.codegen_gpu.kernels.narrowing import narrow_indices
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.ir import Graph, Stage, verify
from framejit.options import config


def place(lowered: Graph, target: GpuTarget, library: str = "") -> Placement:
    """Give the graph launches in place of its nests."""
    bound_carried_lengths(lowered)
    placement = Placement(lowered, target, library)
    if config.strict:
        LaunchVerifier(lowered).run()
    keep_scalars_on_device(placement)
    delay_waits(placement)
    if target.runs_loops:
        move_loops_to_device(placement)
    remove_dead_code(lowered)
    for launch in placement.launches():
        narrow_indices(launch.body, {})
    if config.strict:
        LaunchVerifier(lowered).run()
    return placement


def make_plan(lowered: Graph, target: GpuTarget, library: str = "") -> LaunchPlan:
    """Takes the graph over. With a `library`, inputs may be GPU arrays, and results are its."""
    plan = Residency(place(lowered, target, library)).plan()
    if config.strict:
        verify(plan.host, Stage.CPU_NESTS)
    return plan
