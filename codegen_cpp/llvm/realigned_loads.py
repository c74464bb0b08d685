"""Reading a stencil's operands as whole cache lines, which are shifted into place in registers.

With AVX-512 a vector is as long as a line, so nearly every load of a stencil touches two, and takes
two or three cycles. Here each line is loaded once. One permutation of it and the line before gives
the vector, wherever the row begins, and one more gives each neighbour along the row.

A line that is loaded always holds an element that the loop needs, so its page is there.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from framejit import ir
from framejit.codegen_cpp.llvm.lane_access import BasePointer, LaneAccess
from framejit.codegen_cpp.vectorise.access_patterns import Neighbours
from framejit.compiler import tuning
from framejit.llvm.registers import (
    INT64,
    Register,
    Variable,
    concatenate,
    is_float,
    listed,
    shuffle,
    spread,
)
from framejit.llvm.writer import FunctionText

_PERMUTATIONS = {(True, 8): "pd", (True, 4): "ps", (False, 8): "q", (False, 4): "d"}


def address_of(code: FunctionText, pointer: str) -> Register:
    return Register(INT64, code.pure(f"ptrtoint ptr {pointer} to i64"))


class RealignedRow:
    """Made ahead of a loop that has a full step, and whose array is aligned to its elements."""

    def __init__(
        self, access: LaneAccess, neighbours: Neighbours, row: BasePointer, begin: str, is_read: str
    ) -> None:
        """`row` is where the foremost of the neighbours is at index 0."""
        self.access, self.ops, self.code = access, access.ops, access.code
        self.neighbours, self.dtype, self.tag = neighbours, neighbours.dtype, row.tag
        ops, code, size = self.ops, self.code, self.dtype.itemsize
        self.width = width = tuning.CACHE_LINE // size
        first = code.element(row.pointer, begin, size)
        place = ops.binary("lshr", address_of(code, first), size.bit_length() - 1)
        # The line that each step loads is the one with its last element.
        ahead = ops.binary("and", ops.binary("mul", place, -1), width - 1)
        self.lines = code.element(row.pointer, ahead.text, size)
        integers = np.dtype(f"i{size}")
        shift = spread(code, ops.convert(ahead, integers), width)
        numbers = listed(f"i{8 * size}", range(width, 2 * width))
        self.picks = ops.binary("sub", Register(integers, numbers, width), shift)
        self.line = Variable(code, self.dtype, width)
        # The foremost's last vector, whose end the others start with.
        span = max(neighbours.behind.values())
        self.vector = Variable(code, self.dtype, width) if span else None
        with code.when(is_read):
            back = ops.binary("mul", ops.binary("and", place, width - 1), -1)
            self.line.store(self._load(first, back.text))
            if self.vector:
                picks = [max(lane - width + span, 0) for lane in range(width)]
                self.vector.store(shuffle(code, self._load(first, str(-span)), None, picks))

    def _load(self, pointer: str, offset: str) -> Register:
        offsets = Register(INT64, offset, self.width, step=1)
        return self.access.load(BasePointer(pointer, self.tag), offsets, self.dtype, None)

    def _permuted(self, low: Register, high: Register) -> Register:
        kind = _PERMUTATIONS[is_float(self.dtype), self.dtype.itemsize]
        arguments = [low.typed, self.picks.typed, high.typed]
        call = self.code.intrinsic(low.type, f"x86.avx512.vpermi2var.{kind}.512", arguments)
        return low._replace(text=self.code.value(call))

    def step(self, index: str, lanes: int) -> dict[ir.LoadAt, Register]:
        """What its loads give in the next full step."""
        code, width = self.code, self.width
        start = code.element(self.lines, index, self.dtype.itemsize)
        lines = [self.line.load(), *(self._load(start, str(k)) for k in range(0, lanes, width))]
        self.line.store(lines[-1])
        vectors = list(map(self._permuted, lines, lines[1:]))
        earlier = vectors
        if self.vector:
            earlier = [self.vector.load(), *vectors[:-1]]
            self.vector.store(vectors[-1])

        def shifted(by: int) -> Sequence[Register]:
            picks, pairs = range(width - by, 2 * width - by), zip(earlier, vectors, strict=True)
            return [shuffle(code, low, high, picks) for low, high in pairs] if by else vectors

        return {load: concatenate(code, shifted(by)) for load, by in self.neighbours.behind.items()}
