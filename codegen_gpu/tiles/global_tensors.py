"""Arrays that tiles can be copied from, which demands that all their lines be aligned.

Where an argument lies is known only at run time. Compiling each kernel twice would slow every first
call, so the host tests the address, and a copy to an aligned array runs only if it has to.
"""

from __future__ import annotations

from typing import NamedTuple

from framejit import ir, shapes
from framejit.codegen_gpu.hardware import VECTOR_BYTES
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.planner import plan_loop
from framejit.ir import PY_INT, ArrayType, DType, ScalarType, Value
from framejit.shapes import Size


class GlobalTensor(NamedTuple):
    """Its last stride is 1. The others, and its start, are whole vectors."""

    root: Value
    type: ArrayType

    @property
    def moving_axes(self) -> list[int]:
        """Those that a tensor map has. The others are broadcast, or have one element."""
        shape, strides = self.type.shape, self.type.strides
        leading = [k for k in range(len(shape) - 2) if shape[k] != 1 and strides[k] != 0]
        return [*leading, len(shape) - 2, len(shape) - 1]


def aligned(
    b: KernelBuilder, root: Value, type_: ArrayType, dtype: DType | None = None
) -> GlobalTensor:
    """A view of a root as it is, if that can be, or else a copy. It has at least two axes."""
    given, dtype = GlobalTensor(root, type_), dtype or type_.dtype
    is_unfit = b.const(True) if dtype != type_.dtype else _is_unfit(b, given)
    if b.truth(is_unfit) is False:
        return given
    width, moving = VECTOR_BYTES // dtype.itemsize, given.moving_axes
    shape = [length if axis in moving else 1 for axis, length in enumerate(type_.shape)]
    padded = ArrayType.dense(dtype, [*shape[:-1], b.divide_up(shape[-1], width) * width])
    copy = b.empty(dtype, [b.where(is_unfit, padded.size, 0)])
    with b.when(is_unfit):
        _copy(b, root, type_, copy, ArrayType(dtype, tuple(shape), padded.strides))
    if not b.truth(is_unfit):
        copy = b.emit(gpu_ops.EitherArray, [is_unfit, copy, root], ArrayType.dense(dtype, [0]))
    strides = [
        b.where(is_unfit, padded.strides[axis], stride) if axis in moving else 0
        for axis, stride in enumerate(type_.strides[:-1])
    ]
    offset = b.where(is_unfit, 0, type_.offset)
    return GlobalTensor(copy, ArrayType(dtype, type_.shape, (*strides, 1), offset))


def _is_unfit(b: KernelBuilder, tensor: GlobalTensor) -> Value:
    """A bool that is constant where that can be."""
    (root, type_), size = tensor, tensor.type.dtype.itemsize
    tests = [b.compare("not_equal", type_.strides[-1], 1)]
    for stride in (type_.strides[axis] for axis in tensor.moving_axes[:-1]):
        tests += b.compare("less", stride, 1), _is_ragged(b, stride * size)
    start = type_.offset * size
    if not isinstance(root.node, (ir.Empty, ir.Matmul)):
        start += b.size(b.emit(gpu_ops.Misalignment, [root], PY_INT))
    tests.append(_is_ragged(b, start))
    if any(map(b.truth, tests)):
        return b.const(True)
    return b.tree("bitwise_or", [x for x in tests if b.truth(x) is None] or [b.const(False)])


def _is_ragged(b: KernelBuilder, size: Size) -> Value:
    if shapes.exact_quotient(size, VECTOR_BYTES) is not None:
        return b.const(False)
    excess = b.scalar("bitwise_and", [b.size_value(size), b.const(VECTOR_BYTES - 1)], PY_INT)
    return b.compare("not_equal", b.size(excess), 0)


def _copy(b: KernelBuilder, source: Value, old: ArrayType, copy: Value, new: ArrayType) -> None:
    def level(position: list[Size]) -> None:
        if len(position) < new.ndim:
            b.forall(new.shape[len(position)], lambda k: level([*position, k]))
            return
        place = [view, b.size_value(old.offset_of(position))]
        element = b.converted(b.emit(ir.LoadAt, place, ScalarType(old.dtype)), new.dtype)
        b.add(ir.StoreAt([copy, b.size_value(new.offset_of(position)), element]))

    view = b.strided(source, old)
    with b.collecting() as nodes:
        level([])
    *before, nest = nodes
    assert isinstance(nest, ir.Forall)
    b.scope.region.nodes += before
    plan_loop(b, nest)
