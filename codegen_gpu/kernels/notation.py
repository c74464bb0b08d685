"""Writing a kernel by hand: `mathlib`'s operators on scalars, and subscripts on memory."""

from __future__ import annotations

import numpy as np
from numpy.typing import DTypeLike

from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder, Team
from framejit.ir import Builder, DType, Value
from framejit.mathlib.expression import Expr, Operand, where
from framejit.shapes import Size


def expr(b: Builder, size: Size, dtype: DTypeLike = np.int64) -> Expr:
    return Expr(b, b.size_value(size)).to(dtype)


def index_of(x: Expr) -> Size:
    return x.builder.size(x.value)


def holds(b: Builder, comparison: str, left: Size, right: Size) -> Expr:
    return Expr(b, b.compare(comparison, left, right))


class Items:
    """A root's memory, as one row of elements, less the first `start` of them."""

    def __init__(self, b: KernelBuilder, root: Value, dtype: DType, start: int = 0) -> None:
        self.b, self.root, self.dtype, self.start = b, root, dtype, start

    @staticmethod
    def of(b: KernelBuilder, root: Value) -> Items:
        return Items(b, root, root.dtype)

    @staticmethod
    def shared(b: KernelBuilder, dtype: DType, count: int) -> Items:
        return Items(b, b.local(count * dtype.itemsize, shared=True), dtype)

    def __getitem__(self, index: Size | Expr) -> Expr:
        offset = self.start + (index_of(index) if isinstance(index, Expr) else index)
        return Expr(self.b, self.b.read(self.root, offset, self.dtype)[0])

    def __setitem__(self, index: Size | Expr, item: Operand) -> None:
        offset = self.start + (index_of(index) if isinstance(index, Expr) else index)
        self.b.write(self.root, offset, expr(self.b, 0, self.dtype).like(item).value)


def sums_before(b: KernelBuilder, team: Team, term: Expr) -> tuple[Expr, Expr]:
    """The total of the team's earlier threads, and that of all of them.

    In a loop, a barrier has to come before the next turn, which writes the same shared memory.
    """
    wave, total = b.target.wave, term
    lane = b.remainder(b.thread, wave)
    for gap in (1 << bit for bit in range(wave.bit_length() - 1)):
        earlier = Expr(b, b.shuffle(total.value, b.size_function("maximum", lane - gap, 0)))
        total = where(holds(b, "greater_equal", lane, gap), total + earlier, total)
    before = total - term
    if team.size == wave:
        return before, Expr(b, b.shuffle(total.value, wave - 1))
    waves, own = team.size // wave, b.divide(b.thread, wave)
    parts = Items.shared(b, term.dtype, waves)
    with b.when(b.compare("equal", lane, wave - 1)):
        parts[own] = total
    b.barrier()
    total = term.like(0)
    for k in range(waves):
        before = before + where(holds(b, "less", k, own), part := parts[k], 0)
        total = total + part
    return before, total
