"""Writing a kernel by hand: `mathlib`'s operators on scalars, and subscripts on memory."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.ir import Builder, DType, Value
from framejit.mathlib.expression import Expr, Operand
from framejit.shapes import Size


def expr(b: Builder, size: Size, dtype: DTypeLike = np.int64) -> Expr:
    return Expr(b, b.size_value(size)).to(dtype)


def index_of(x: Expr) -> Size:
    return x.builder.size(x.value)


def holds(b: Builder, comparison: str, left: Size, right: Size) -> Expr:
    return Expr(b, b.compare(comparison, left, right))


class Items:
    """A root's memory, as one row of elements."""

    def __init__(self, b: KernelBuilder, root: Value, dtype: DType) -> None:
        self.b, self.root, self.dtype = b, root, dtype

    @staticmethod
    def of(b: KernelBuilder, root: Value) -> Items:
        return Items(b, root, root.dtype)

    @staticmethod
    def shared(b: KernelBuilder, dtype: DType, count: int) -> Items:
        return Items(b, b.local(count * dtype.itemsize, shared=True), dtype)

    def __getitem__(self, index: Size | Expr) -> Expr:
        offset = index_of(index) if isinstance(index, Expr) else index
        return Expr(self.b, self.b.read(self.root, offset, self.dtype)[0])

    def __setitem__(self, index: Size | Expr, item: Operand) -> None:
        offset = index_of(index) if isinstance(index, Expr) else index
        self.b.write(self.root, offset, expr(self.b, 0, self.dtype).like(item).value)
