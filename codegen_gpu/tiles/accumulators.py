"""Matrices in a consumer's registers, and the products that make them.

Each warp has 16 of every 64 rows. Of those, a thread has two that are 8 apart, and of every 8
columns a pair. That is the layout of `wgmma`'s results, and of `mma`'s laid side by side.
"""

from __future__ import annotations

import itertools
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from framejit.codegen_gpu.kernels import tensor_ops
from framejit.codegen_gpu.kernels.tensor_ops import STEP_BYTES, Descriptor
from framejit.codegen_gpu.tiles.shared_tiles import SharedTile, exclusive_or, split
from framejit.codegen_gpu.tiles.tile_kernel import TileKernel
from framejit.ir import DType, Node, ScalarType, Value
from framejit.ir.types import sum_dtype
from framejit.shapes import Size

BAND, WARP_ROWS = 64, 16  # the rows of one product of a warpgroup, and of a warp
_PACKED = ScalarType(np.dtype(np.uint32))


class Accumulator(NamedTuple):
    """This thread's elements of a matrix. A loop carries its `values`."""

    k: TileKernel
    rows: int
    columns: int
    values: Sequence[Value]

    @staticmethod
    def zeros(k: TileKernel, rows: int, columns: int, dtype: DType) -> Accumulator:
        zero = k.b.const(0, ScalarType(dtype))
        return Accumulator(k, rows, columns, [zero] * (rows // BAND * columns // 2))

    def holding(self, values: Sequence[Value]) -> Accumulator:
        return self._replace(values=list(values))

    def band(self, number: int) -> Accumulator:
        count = self.columns // 2
        return self._replace(rows=BAND, values=self.values[number * count : (number + 1) * count])

    @property
    def own_rows(self) -> list[Size]:
        first = self.k.warp * WARP_ROWS + self.k.b.divide(self.k.lane, 4)
        return [first + band + half for band in range(0, self.rows, BAND) for half in (0, 8)]

    @property
    def places(self) -> list[tuple[int, Size]]:
        """For each value, which of `own_rows` it is in, and its column."""
        first = 2 * self.k.b.remainder(self.k.lane, 4)
        every = range(self.rows // BAND), range(0, self.columns, 8), (0, 1), (0, 1)
        return [(2 * band + half, first + j + n) for band, j, half, n in itertools.product(*every)]

    def map(self, function: Callable[[Value, int, Size], Value]) -> Accumulator:
        """`function` takes an element, which of `own_rows` it is in, and its column."""
        pairs = zip(self.values, self.places, strict=True)
        return self.holding([function(value, *place) for value, place in pairs])

    def own_totals(self, combine: Callable[[Value, Value], Value]) -> list[Value]:
        """Of this thread's part of each of `own_rows`. `across_row` finishes them."""
        totals: dict[tuple[int, int], Value] = {}  # two for each row, to run side by side
        for number, (value, (row, _)) in enumerate(zip(self.values, self.places, strict=True)):
            chain = row, number % 2
            totals[chain] = combine(totals[chain], value) if chain in totals else value
        return [combine(totals[row, 0], totals[row, 1]) for row in range(len(totals) // 2)]

    def as_operand(self, dtype: DType) -> Fragments:
        """Rounded to a 16-bit float, as the left operand of another product."""
        emit, pairs = self.k.b.emit, zip(self.values[::2], self.values[1::2], strict=True)
        packed = [emit(tensor_ops.PackPair, pair, _PACKED, dtype=dtype) for pair in pairs]
        return Fragments((self.rows, self.columns), dtype, packed)

    def write(self, tile: SharedTile) -> None:
        """Into a tile of its shape, whose dtype is its own or a 16-bit float."""
        k, rows = self.k, self.own_rows
        if tile.is_transposed or tile.dtype == self.values[0].dtype:
            for value, (row, column) in zip(self.values, self.places, strict=True):
                place = (column, rows[row]) if tile.is_transposed else (rows[row], column)
                k.write(tile, *place, k.b.converted(value, tile.dtype))
            return
        pairs = self.as_operand(tile.dtype).values
        for pair, (row, column) in zip(pairs, self.places[::2], strict=True):
            k.write(tile, rows[row], column, pair)


def across_row(k: TileKernel, value: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """A value combined over the four threads that share a row. All get the same bits."""
    for distance in (1, 2):
        value = combine(value, k.b.shuffle(value, exclusive_or(k.b, k.lane, distance)))
    return value


class Fragments(NamedTuple):
    """A left operand in registers: four uint32s for each band, and each step of its terms."""

    shape: tuple[int, int]
    dtype: DType
    values: Sequence[Value]

    def part(self, band: int, step: int) -> Sequence[Value]:
        first = 4 * (band * self.shape[1] * self.dtype.itemsize // STEP_BYTES + step)
        return self.values[first : first + 4]


def _results(k: TileKernel, node: Node, types: Sequence[ScalarType]) -> list[Value]:
    for type_ in types:
        node.add_result(type_)
    return k.b.add(node).results


def _load_matrices(
    k: TileKernel, tile: SharedTile, first: Size, step: int, is_left: bool
) -> list[Value]:
    """16 rows of a tile, and one step of its terms, as four matrices in the order of `mma`."""
    b, terms = k.b, STEP_BYTES // tile.dtype.itemsize
    matrix, line = split(b, k.lane, 8)
    slow, fast = split(b, matrix, 2)
    lower, later = (fast, slow) if is_left else (slow, fast)
    row, term = first + 8 * lower, step * terms + later * (terms // 2)
    offset = tile.offset(b, *((term + line, row) if tile.is_transposed else (row + line, term)))
    node = tensor_ops.LoadMatrices([k.arena, b.size_value(offset)], transposed=tile.is_transposed)
    registers = _results(k, node, [_PACKED] * 4)
    if tile.dtype == np.float32:  # Half of the last place, since the tensor cores truncate.
        return [b.combine("add", x, b.const(np.uint32(1 << 12))) for x in registers]
    return registers


def multiply(
    k: TileKernel, left: SharedTile | Fragments, right: SharedTile, onto: Accumulator | None = None
) -> Accumulator:
    """Start `onto + left @ right`, as one batch. Only 16-bit tiles may have terms for lines.

    Until it has been through `finished`, the result is good only as another product's `onto`.
    """
    (rows, terms), columns = left.shape, right.shape[1]
    assert terms == right.shape[0] and rows % BAND == 0, "the shapes do not fit"
    steps = range(terms * right.dtype.itemsize // STEP_BYTES)
    if k.is_hopper:
        return Accumulator(k, rows, columns, _by_warpgroup(k, left, right, onto, steps))
    onto = onto or Accumulator.zeros(k, rows, columns, sum_dtype(right.dtype))
    return onto.holding(_by_warps(k, left, right, list(onto.values), steps))


def finished(*products: Accumulator, pending: int = 0) -> list[Accumulator]:
    """Wait for all but the latest batches. Gives back these products, which must be older."""
    k = products[0].k
    if not k.is_hopper:
        return list(products)
    values = [value for product in products for value in product.values]
    results = iter(_passed(k, tensor_ops.WarpgroupWait(values, pending=pending)))
    return [x.holding([next(results) for _ in x.values]) for x in products]


def wait_for_products(k: TileKernel, pending: int) -> None:
    """So that the tiles of all but the latest batches may be released."""
    if k.is_hopper:
        k.add(tensor_ops.WarpgroupWait, pending=pending)


def _passed(k: TileKernel, node: tensor_ops.PassesRegisters) -> list[Value]:
    return _results(k, node, [ScalarType(value.dtype) for value in node.registers])


def _by_warps(
    k: TileKernel, left: SharedTile | Fragments, right: SharedTile, sums: list[Value], steps: range
) -> list[Value]:
    columns, types = right.shape[1], [ScalarType(sums[0].dtype)] * 4
    assert columns % 16 == 0, "matrices are loaded for 16 columns at a time"
    for step in steps:
        lefts = [
            left.part(band, step)
            if isinstance(left, Fragments)
            else _load_matrices(k, left, band * BAND + k.warp * WARP_ROWS, step, is_left=True)
            for band in range(left.shape[0] // BAND)
        ]
        for column in range(0, columns, 16):
            rights = _load_matrices(k, right.T, column, step, is_left=False)
            for (band, own), half in itertools.product(enumerate(lefts), (0, 1)):
                first = (band * columns + column) // 2 + 4 * half
                registers = [*own, *rights[2 * half : 2 * half + 2], *sums[first : first + 4]]
                node = tensor_ops.WarpMma(registers, left=left.dtype, right=right.dtype)
                sums[first : first + 4] = _results(k, node, types)
    return sums


def _descriptor(k: TileKernel, tile: SharedTile, step: int) -> tuple[Value, Descriptor]:
    """Of one step of a tile whose columns are the terms."""
    terms = STEP_BYTES // tile.dtype.itemsize
    part = tile.columns(step * terms, terms)
    place = Descriptor(part.corner, part.swizzle, part.panel_bytes, part.is_transposed)
    return k.b.size_value(part.start), place


def _by_warpgroup(
    k: TileKernel,
    left: SharedTile | Fragments,
    right: SharedTile,
    onto: Accumulator | None,
    steps: range,
) -> list[Value]:
    count, bands = right.shape[1] // 2, range(left.shape[0] // BAND)
    sums = list(onto.values) if onto else []
    packed = left.values if isinstance(left, Fragments) else []
    fenced = _passed(k, tensor_ops.WarpgroupFence([*sums, *packed]))
    if isinstance(left, Fragments):
        left = left._replace(values=fenced[len(sums) :])
    totals = [fenced[: len(sums)][band * count : (band + 1) * count] for band in bands]
    for step, band in itertools.product(steps, bands):
        right_offset, right_at = _descriptor(k, right.T, step)
        if isinstance(left, Fragments):
            own, left_at = left.part(band, step), None
        else:
            left_offset, left_at = _descriptor(k, left.rows(band * BAND, BAND), step)
            own = [left_offset]
        node = tensor_ops.WarpgroupMma([k.arena, right_offset, *own, *totals[band]])
        node.left, node.left_at = left.dtype, left_at
        node.right, node.right_at = right.dtype, right_at
        totals[band] = _results(k, node, [ScalarType(sum_dtype(right.dtype))] * count)
    k.add(tensor_ops.WarpgroupCommit)
    return [value for band in totals for value in band]
