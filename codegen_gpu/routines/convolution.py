"""Whether a GPU takes the offer of a convolution as one routine, and the step that it becomes."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from framejit import ir, logs
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.library.convolution.boxes import LONGEST_STRIDE
from framejit.codegen_gpu.library.convolution.template import Windows, plan_convolution
from framejit.codegen_gpu.routines.site import Algorithm, Site
from framejit.codegen_gpu.tiles.fused_nests import FindEpilogue
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.ir import Value
from framejit.ir.convolution import Convolution, convolve
from framejit.ops.common.operands import operand
from framejit.ops.table import Traced

_LONGEST = 1 << 29  # a box's corner is in int32s


def has_kernel(node: ir.Extern, target: GpuTarget) -> bool:
    routine, (x, weight, *_) = node.routine, node.arguments
    assert isinstance(routine, Convolution)
    filters, channels, *kernel = map(estimate, weight.shape)
    work = estimate(node.result.array.size) * channels * math.prod(kernel)
    if not all(isinstance(size, int) for size in weight.shape):
        problem = "the weight's shape is not fixed"
    elif x.dtype == "float32" and not target.has_tf32:
        problem = "only `fastmath` may round float32"
    elif max(routine.stride) > LONGEST_STRIDE:
        problem = f"a stride is over {LONGEST_STRIDE}"
    elif filters // routine.groups < tuning.GPU_FEWEST_FILTERS or work < tuning.GPU_TENSOR_PRODUCT:
        problem = "it would fill too little of the tensor cores' tiles"
    else:
        return True
    logs.log("fusion", f"The convolution at {node.origin} copies its windows: {problem}.")
    return False


def _convolution(
    site: Site,
    x: Traced,
    weight: Traced,
    pads: Sequence[tuple[Traced, Traced]],
    *,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    offer: int,
) -> list[Traced]:
    b, result = site.b, site.node.result
    for size in (*x.shape, *result.shape):
        site.require_within(1, size, _LONGEST)
    for side in (side for pair in pads for side in pair):
        site.require_within(0, b.size(operand(b, side).value), _LONGEST)

    def plan(b: KernelBuilder, arrays: list[Value], *before: Value, after: FindEpilogue) -> None:
        sums, source, filters = arrays
        windows = Windows(stride, dilation, list(map(b.size, before)), groups)
        plan_convolution(b, sums, source, filters, windows, after)

    sums = site.empty(result.dtype, result.shape)
    site.step(plan, [sums], [x, weight], [before for before, _ in pads], has_epilogue=True)
    return [sums]


ALGORITHMS: dict[Any, Algorithm] = {convolve: _convolution}
