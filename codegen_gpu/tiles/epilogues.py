"""Handing an accumulator's elements to elementwise code, in the order of memory.

Each warp turns its rows round in a little shared memory, a patch at a time. Then a thread has
neighbouring columns, so loads and stores are wide and coalesced, and the code is written once in a
loop instead of once for each of a hundred registers.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from framejit.codegen_gpu.hardware import VECTOR_BYTES
from framejit.codegen_gpu.kernels.tensor_ops import WARP, WARPGROUP
from framejit.codegen_gpu.tiles.accumulators import BAND, WARP_ROWS, Accumulator
from framejit.codegen_gpu.tiles.shared_tiles import exclusive_or, split
from framejit.codegen_gpu.tiles.tile_kernel import TileKernel
from framejit.ir import Value
from framejit.shapes import Size

PATCH_COLUMNS = 64
_PER_VECTOR = VECTOR_BYTES // 4
_PATCH = WARP_ROWS * PATCH_COLUMNS  # elements
BYTES_PER_CONSUMER = 4 * _PATCH * WARPGROUP // WARP

# A row, a column, and the elements from there on.
Run = tuple[Size, Size, list[Value]]


class Epilogue:
    def __init__(self, k: TileKernel) -> None:
        self.k = k
        first = k.allocate(k.consumers * BYTES_PER_CONSUMER) // 4
        self._start = first + (k.warpgroup * (WARPGROUP // WARP) + k.warp) * _PATCH

    def _index(self, row: Size, column: Size) -> Size:
        """Neither pairs from four rows, nor every second vector of one, meet in a bank."""
        b = self.k.b
        vector, within = split(b, column, _PER_VECTOR)
        turn = 2 * split(b, row, 4)[1] + split(b, vector, 8)[0]
        place = exclusive_or(b, vector, turn) * _PER_VECTOR + within
        return self._start + row * PATCH_COLUMNS + place

    def run(
        self,
        sums: Accumulator,
        corner: tuple[Size, Size],
        shape: tuple[Size, Size],
        visit: Callable[[list[Run]], None],
        width: int,
        together: int,
    ) -> None:
        """Visit the elements that are inside a matrix, in which the accumulator is at `corner`.

        `visit` gets that many runs of that width together, and at the edges single elements.
        """
        k, b, dtype = self.k, self.k.b, sums.values[0].dtype
        counts = [sums.rows // BAND, sums.columns // PATCH_COLUMNS]
        each = _PATCH // WARP
        together = min(together, each // width)

        def visit_at(places: list[tuple[Size, Size]], width: int) -> None:
            runs = []
            for row, column in places:
                starts = [self._index(row, column + j) for j in range(0, width, _PER_VECTOR)]
                parts = [b.read(k.arena, at, dtype, min(width, _PER_VECTOR)) for at in starts]
                runs.append((top + row, left + column, [x for part in parts for x in part]))
            visit(runs)

        def whole() -> list[Value]:
            down, along = split(b, k.lane, PATCH_COLUMNS // width)
            apart = WARP * width // PATCH_COLUMNS
            with b.counting(each // width // together) as turn:
                rows = [down + (turn * together + n) * apart for n in range(together)]
                visit_at([(row, along * width) for row in rows], width)
            return []

        def at_edge() -> list[Value]:
            rows = b.size_function("minimum", shape[0] - top, WARP_ROWS)
            with b.counting(rows) as row, b.counting(PATCH_COLUMNS // WARP) as turn:
                column = turn * WARP + k.lane
                with b.when(b.compare("less", left + column, shape[1])):
                    visit_at([(row, column)], 1)
            return []

        with b.counting(counts[0] * counts[1]) as patch:
            band, across = b.unflatten(patch, counts)
            top = corner[0] + band * BAND + k.warp * WARP_ROWS
            left = corner[1] + across * PATCH_COLUMNS
            for number in range(counts[0] * counts[1]):
                with b.when(b.compare("equal", patch, number)):
                    self._write(sums.values[number * each : (number + 1) * each])
            b.barrier(WARP)
            ends = (top + WARP_ROWS, shape[0]), (left + PATCH_COLUMNS, shape[1])
            b.branch(
                b.tree("bitwise_and", [b.compare("less_equal", *x) for x in ends]), whole, at_edge
            )
            b.barrier(WARP)

    def _write(self, values: Sequence[Value]) -> None:
        b = self.k.b
        row, pair = split(b, self.k.lane, 4)
        for first in range(0, len(values), 2):
            block, half = divmod(first // 2, 2)
            index = self._index(row + 8 * half, 8 * block + 2 * pair)
            b.write(self.k.arena, index, *values[first : first + 2])
