"""Matrices in shared memory, in the swizzled layout that both TMA and the tensor cores know.

A tile is stored as *lines*, which are its rows unless it is transposed. Lines longer than 128 bytes
are cut into *panels*, which follow each other. Within a panel, the place of each 16-byte vector is
XORed with its line's number, so that one vector of eight lines lies in all the banks.
"""

from __future__ import annotations

import dataclasses
from typing import NamedTuple

from framejit import shapes
from framejit.codegen_gpu.hardware import VECTOR_BYTES
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.ir import PY_INT, DType
from framejit.shapes import Size, SizeExpr
from framejit.shapes.size import from_terms

WIDEST_LINE = 128  # bytes


def split(b: KernelBuilder, size: Size, unit: int) -> tuple[Size, Size]:
    """`divmod` of a sum of terms that are not negative. Multiples of the unit stay as terms."""
    if not isinstance(size, SizeExpr):
        return divmod(size, unit)
    whole = from_terms({symbols: c // unit for symbols, c in size.terms.items()})
    rest = size - whole * unit
    if shapes.value_range(rest)[1] < unit:
        return whole, rest
    return whole + b.divide(rest, unit), b.remainder(rest, unit)


def exclusive_or(b: KernelBuilder, x: Size, y: Size) -> Size:
    return b.size(b.scalar("bitwise_xor", [b.size_value(x), b.size_value(y)], PY_INT))


class TileShape(NamedTuple):
    lines: int  # a multiple of 8
    length: int  # a multiple of 32 bytes
    dtype: DType

    @property
    def size(self) -> int:
        return self.lines * self.length * self.dtype.itemsize

    def at(self, start: Size) -> SharedTile:
        line_bytes = self.length * self.dtype.itemsize
        assert self.lines % 8 == line_bytes % 32 == 0, "a tile is not whole blocks"
        swizzle = min(line_bytes & -line_bytes, WIDEST_LINE)
        return SharedTile(start, *self, swizzle, self.lines * swizzle)


@dataclasses.dataclass(frozen=True)
class SharedTile:
    start: Size  # in the arena
    lines: int
    length: int
    dtype: DType
    swizzle: int  # the bytes of a line that are in one panel
    panel_bytes: int
    # Of a part: the lines, and the elements of each, that come before it.
    first_line: int = 0
    first_element: int = 0
    is_transposed: bool = False

    @property
    def shape(self) -> tuple[int, int]:
        return (self.length, self.lines) if self.is_transposed else (self.lines, self.length)

    @property
    def panel_length(self) -> int:
        return self.swizzle // self.dtype.itemsize

    @property
    def T(self) -> SharedTile:
        return dataclasses.replace(self, is_transposed=not self.is_transposed)

    def rows(self, first: Size, count: int) -> SharedTile:
        """Some of its rows. If `first` is not fixed, it moves by 8 lines or by whole panels."""
        change = dataclasses.replace
        if isinstance(first, int):
            if self.is_transposed:
                return change(self, length=count, first_element=self.first_element + first)
            assert first % 8 == 0, "a part starts within a block of lines"
            return change(self, lines=count, first_line=self.first_line + first)
        blocks = shapes.exact_quotient(first, self.panel_length if self.is_transposed else 8)
        assert blocks is not None, "a part starts within a block"
        if self.is_transposed:
            return change(self, length=count, start=self.start + blocks * self.panel_bytes)
        return change(self, lines=count, start=self.start + first * self.swizzle)

    def columns(self, first: Size, count: int) -> SharedTile:
        return self.T.rows(first, count).T

    @property
    def corner(self) -> int:
        """The bytes from `start` to its first element, but for the swizzle."""
        panel, within = divmod(self.first_element, self.panel_length)
        lines = panel * self.panel_bytes + self.first_line * self.swizzle
        return lines + within * self.dtype.itemsize

    def offset(self, b: KernelBuilder, line: Size, element: Size) -> Size:
        """The bytes from the arena's start to an element of a line."""
        size, line = self.dtype.itemsize, line + self.first_line
        vector, within = split(b, element + self.first_element, VECTOR_BYTES // size)
        panel, vector = split(b, vector, self.swizzle // VECTOR_BYTES)
        turn = split(b, split(b, line, 8)[1], WIDEST_LINE // self.swizzle)[0]
        place = exclusive_or(b, vector, turn) * VECTOR_BYTES + within * size
        return self.start + panel * self.panel_bytes + line * self.swizzle + place
