"""The ops that a GPU does whole, by a vendor's library or by kernels of our own.

A planner adds the launches for one node and defines its results, or raises `NeedsHost`.
"""

import functools
from collections.abc import Callable
from typing import Any

from framejit import ir
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.library.matmul import plan_matmul
from framejit.codegen_gpu.library.nonzero import plan_nonzero
from framejit.codegen_gpu.library.scans import plan_scan
from framejit.codegen_gpu.library.scatters import plan_scatter
from framejit.codegen_gpu.tiles.fused_nests import EpilogueNest


def plan_step(b: KernelBuilder, node: gpu_ops.Step) -> None:
    """For a step that `product_fusion.py` has not taken."""
    storing = functools.partial(EpilogueNest.storing, b, node.reads[0])
    options = {"after": storing} if node.has_epilogue else {}
    node.plan(b, node.reads, *node.args[len(node.reads) :], **options)


PLANNERS: dict[type[ir.Node], Callable[[KernelBuilder, Any], None]] = {
    ir.Matmul: plan_matmul,
    ir.Nonzero: plan_nonzero,
    ir.Scan: plan_scan,
    ir.Scatter: plan_scatter,
    gpu_ops.Step: plan_step,
}
