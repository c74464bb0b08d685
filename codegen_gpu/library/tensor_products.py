"""Matrix products on the tensor cores: the template, and the choice of its tiles by shape."""

from __future__ import annotations

import abc
import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.tensor_ops import ARENA_ALIGNMENT, MAX_RANK
from framejit.codegen_gpu.tiles import epilogues
from framejit.codegen_gpu.tiles.accumulators import (
    BAND,
    Accumulator,
    finished,
    multiply,
    wait_for_products,
)
from framejit.codegen_gpu.tiles.fused_nests import EpilogueNest, PrologueNest
from framejit.codegen_gpu.tiles.global_tensors import GlobalTensor, aligned
from framejit.codegen_gpu.tiles.rings import Baton, Ring, Slot
from framejit.codegen_gpu.tiles.shared_tiles import WIDEST_LINE, SharedTile, TileShape
from framejit.codegen_gpu.tiles.tile_kernel import (
    MBARRIER_ROOM,
    SPARING_REGISTERS,
    TileKernel,
    tile_kernel,
)
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.passes.narrow_products import suits_tensor_cores
from framejit.ir import ArrayType, DType, Value
from framejit.ir.types import sum_dtype
from framejit.shapes import Size

_MAX_SIDE = 1 << 30  # the corner of a box is in int32s


class Tiling(NamedTuple):
    rows: int
    columns: int
    cluster: int = 1  # groups that have the tile's longer side in common, and fetch it once
    # Whether each consumer takes whole tiles, so that one's epilogue runs beside the other's sums.
    alternates: bool = False

    @property
    def consumers(self) -> int:
        return 2 if self.alternates else min(self.rows // BAND, 2)

    @property
    def height(self) -> int:
        """The rows of one consumer."""
        return self.rows if self.alternates else self.rows // self.consumers

    @property
    def span(self) -> tuple[int, int]:
        """What a cluster covers."""
        if self.columns >= self.rows:
            return self.rows * self.cluster, self.columns
        return self.rows, self.columns * self.cluster


class Operand(NamedTuple):
    """`(*batch, side, terms)`, where the side is the product's rows or its columns."""

    root: Value
    type: ArrayType
    dtype: DType  # as the tensor cores take it

    @property
    def lines_are_terms(self) -> bool:
        side, terms = map(estimate, self.type.strides[-2:])
        return self.dtype.itemsize == 2 and side == 1 and terms != 1

    @property
    def stored(self) -> ArrayType:
        """With the axis last along which its tiles' lines run."""
        return _swapped(self.type) if self.lines_are_terms else self.type

    def tile(self, side: int) -> TileShape:
        terms = WIDEST_LINE // self.dtype.itemsize
        return TileShape(*((terms, side) if self.lines_are_terms else (side, terms)), self.dtype)


def _swapped(type_: ArrayType) -> ArrayType:
    shape, strides = ((*each[:-2], each[-1], each[-2]) for each in (type_.shape, type_.strides))
    return dataclasses.replace(type_, shape=shape, strides=strides)


def _stacked(type_: ArrayType) -> ArrayType | None:
    """A batch of matrices as one with all their rows, if those are evenly spaced."""
    rows, apart = type_.shape[-2], type_.strides[-2]
    for length, stride in zip(type_.shape[-3::-1], type_.strides[-3::-1], strict=True):
        if length != 1 and stride != rows * apart:
            return None
        rows *= length
    shape, strides = (rows, type_.shape[-1]), type_.strides[-2:]
    return dataclasses.replace(type_, shape=shape, strides=strides)


class Product(NamedTuple):
    left: Operand
    right: Operand
    result: ArrayType
    promotes: bool  # whether each step's sum is added to the total in true float32
    epilogue_cost: int = 0  # of one element
    has_prologue: bool = False

    @staticmethod
    def of(node: ir.Matmul, target: GpuTarget) -> Product | None:
        """None if the tensor cores cannot do it, or it is too small for them."""
        is_tf32 = target.has_tf32 and node.left.dtype == np.float32
        if not (target.has_mma and (node.is_narrow or is_tf32)):
            return None
        left, right, result = node.left.array, _swapped(node.right.array), node.result.array
        is_common = all(stride == 0 for stride in right.strides[:-2])
        if is_common and (rows := _stacked(left)) and (results := _stacked(result)):
            right = dataclasses.replace(right, shape=right.shape[-2:], strides=right.strides[-2:])
            left, result = rows, results
        fits = result.ndim <= MAX_RANK and max(map(estimate, left.shape + right.shape)) < _MAX_SIDE
        if not (
            fits and estimate(result.size) and result.strides[-1] == 1 and suits_tensor_cores(node)
        ):
            return None

        def taken(dtype: DType) -> DType:
            widens = dtype.name.startswith("float8") and not target.has_wgmma
            return np.dtype(np.float16) if widens else dtype

        # Sums are truncated: to about 14 bits for float8, and to 24 for 16-bit floats.
        shows = left.dtype.itemsize == 2 and result.dtype == np.float32 and not target.fastmath
        is_long = estimate(left.shape[-1]) > tuning.GPU_UNPROMOTED_TERMS
        promotes = left.dtype.name.startswith("float8") or (shows and is_long)
        first = Operand(node.left.root, left, taken(left.dtype))
        second = Operand(node.right.root, right, taken(right.dtype))
        return Product(first, second, result, promotes and target.has_wgmma)

    @property
    def sizes(self) -> tuple[int, int, int, int]:
        """The likely batch, rows, columns and terms."""
        *batch, rows, columns = map(estimate, self.result.shape)
        return math.prod(batch), rows, columns, estimate(self.left.type.shape[-1])

    def time(self, tiling: Tiling, target: GpuTarget) -> float:
        """In the multiply-adds of 16-bit numbers that one multiprocessor could do meanwhile."""
        (batch, rows, columns, terms), (height, width) = self.sizes, tiling.span
        items = batch * -(-rows // height) * -(-columns // width)
        waves = -(-items // max(target.processors // tiling.cluster, 1))
        speed = tuning.GPU_TILE_SPEEDS[tiling.rows, tiling.columns]
        sums = terms * self.left.dtype.itemsize / 2 / speed
        end: float = tuning.GPU_TILE_OVERHEAD + tuning.GPU_EPILOGUE_TERMS * self.epilogue_cost
        if tiling.alternates:
            end *= tuning.GPU_LONE_EPILOGUE
            total = waves * max(sums, (sums + end) / 2) + end
        else:
            total = waves * (sums + end)
        return (
            total * tiling.rows * tiling.columns / tuning.GPU_CLUSTER_GAIN ** (tiling.cluster - 1)
        )

    def tiling(self, target: GpuTarget) -> Tiling:
        choices = [Tiling(128, 128), Tiling(64, 128), Tiling(128, 64), Tiling(64, 64)]
        # The largest accumulators need the producer's registers.
        if target.has_wgmma and not self.has_prologue:
            if self.promotes:
                choices += Tiling(256, 128), Tiling(256, 128, 2)
            else:
                choices += Tiling(128, 256), Tiling(128, 256, 2), Tiling(128, 128, alternates=True)
        return min(choices, key=lambda tiling: self.time(tiling, target))


def plan_product(
    b: KernelBuilder,
    product: Product,
    after: EpilogueNest,
    before: Sequence[PrologueNest | None] = (None, None),
) -> None:
    """One launch, after copies of any operands that tiles cannot be fetched from."""
    tiling = product.tiling(b.target)
    sources = [
        nest or aligned(b, x.root, x.stored, x.dtype)
        for x, nest in zip((product.left, product.right), before, strict=True)
    ]
    *batch, rows, columns = product.result.shape
    counts = [b.divide_up(*pair) for pair in zip((rows, columns), tiling.span, strict=True)]
    items = shapes.product([*batch, *counts])
    with tile_kernel(b, "product", items, tiling.consumers, tiling.cluster) as k:
        template = _Template(k, product, tiling, counts, sources, after)
        registers = tuning.GPU_COMPUTING_REGISTERS if any(before) else SPARING_REGISTERS
        k.specialise(template.produce, template.consume, registers)


class ProductLoop(abc.ABC):
    """The consumers' side of a product: for each work item, that many steps of two tiles."""

    promotes = False
    lines_are_terms: Sequence[bool] = False, False

    def __init__(
        self,
        k: TileKernel,
        tiling: Tiling,
        tiles: Sequence[TileShape],
        steps: Size,
        by_threads: bool = False,
    ) -> None:
        self.k, self.b, self.tiling, self.steps = k, k.b, tiling, steps
        room = k.b.target.shared_bytes - MBARRIER_ROOM - k.consumers * epilogues.BYTES_PER_CONSUMER
        size = sum(-(-tile.size // ARENA_ALIGNMENT) * ARENA_ALIGNMENT for tile in tiles)
        stages = min(room // size, tuning.GPU_MAX_STAGES)
        readers = 1 if tiling.alternates else None
        self.ring = Ring(k, max(stages, 1 + k.is_hopper), tiles, by_threads, readers)
        self.baton = Baton(k) if tiling.alternates else None
        self.top = 0 if tiling.alternates else k.warpgroup * tiling.height  # in the tile
        self.epilogue = epilogues.Epilogue(k)

    @abc.abstractmethod
    def finish(self, sums: Accumulator, item: Size) -> None: ...

    def consume(self) -> None:
        k, b = self.k, self.b
        with k.items() as (turn, item):
            owner = b.remainder(turn, 2) if self.baton else k.warpgroup
            with b.when(b.compare("equal", owner, k.warpgroup)):
                self.finish(self.sums(turn), item)

    def factors(self, step: Size) -> tuple[SharedTile, SharedTile]:
        pairs = zip(self.ring.wait(step), self.lines_are_terms, strict=True)
        left, right = (tile.T if is_turned else tile for tile, is_turned in pairs)
        return left.rows(self.top, self.tiling.height), right.T

    def sums(self, turn: Size) -> Accumulator:
        k, b, ring, first = self.k, self.b, self.ring, turn * self.steps
        height, dtype = self.tiling.height, sum_dtype(ring.shapes[0].dtype)
        zeros = Accumulator.zeros(k, height, self.tiling.columns, dtype)
        overlaps = k.is_hopper and not self.promotes

        def add(step: Size, values: Sequence[Value]) -> list[Value]:
            sums = multiply(k, *self.factors(first + step), zeros.holding(values))
            if overlaps:
                wait_for_products(k, pending=1)
                with b.when(b.compare("greater", step, 0)):
                    ring.release(first + step - 1)
            else:
                ring.release(first + step)
            return list(sums.values)

        def add_promoted(step: Size, values: Sequence[Value]) -> list[Value]:
            (left, right), totals = self.factors(first + step), []
            for band in range(height // BAND):
                (part,) = finished(multiply(k, left.rows(band * BAND, BAND), right))
                if (band + 1) * BAND == height:
                    ring.release(first + step)
                pairs = zip(zeros.holding(values).band(band).values, part.values, strict=True)
                totals += [b.combine("add", *pair) for pair in pairs]
            return totals

        if self.baton:
            self.baton.take(turn)
        values = b.rolled(self.steps, zeros.values, add_promoted if self.promotes else add)
        if self.baton:
            self.baton.pass_on(turn)
        if not overlaps:
            return zeros.holding(values)
        (sums,) = finished(zeros.holding(values))
        with b.when(b.compare("greater", self.steps, 0)):
            ring.release(first + self.steps - 1)
        return sums


class _Template(ProductLoop):
    def __init__(
        self,
        k: TileKernel,
        product: Product,
        tiling: Tiling,
        counts: Sequence[Size],
        sources: Sequence[GlobalTensor | PrologueNest],
        after: EpilogueNest,
    ) -> None:
        self.product, self.counts, self.sources, self.after = product, counts, sources, after
        self.operands = product.left, product.right
        self.terms = WIDEST_LINE // product.left.dtype.itemsize  # of one step
        steps = k.b.divide_up(product.left.type.shape[-1], self.terms)
        tiles = [product.left.tile(tiling.rows), product.right.tile(tiling.columns)]
        super().__init__(k, tiling, tiles, steps, product.has_prologue)
        self.promotes = product.promotes
        self.lines_are_terms = [operand.lines_are_terms for operand in self.operands]

    def corner(self, item: Size) -> tuple[list[Size], list[Size]]:
        """The place in the batch, and this group's first row and column.

        Items run down a stripe of rows before they move on, so that those which run at one time
        are a squarish patch, whose operands stay in the cache.
        """
        b, tiling, (down, across) = self.b, self.tiling, self.counts
        *position, number = b.unflatten(item, [*self.product.result.shape[:-2], down * across])
        height = tuning.GPU_STRIPE_ROWS // tiling.span[0]
        stripe, within = b.unflatten(number, [b.divide_up(down, height), height * across])
        is_even = shapes.exact_quotient(down, height) is not None
        rows = height if is_even else b.size_function("minimum", down - stripe * height, height)
        row, column = stripe * height + b.remainder(within, rows), b.divide(within, rows)
        if tiling.columns >= tiling.rows:
            row = row * tiling.cluster + self.k.member
        else:
            column = column * tiling.cluster + self.k.member
        return position, [row * tiling.rows, column * tiling.columns]

    def produce(self) -> None:
        with self.ring.producers(), self.k.items() as (turn, item):
            position, corner = self.corner(item)
            first, steps = turn * self.steps, self.b.counting(self.steps)
            with steps as step, self.ring.filling(first + step) as slot:
                # Copies go first, so that they are under way while the other is computed.
                for side in sorted((0, 1), key=lambda n: isinstance(self.sources[n], PrologueNest)):
                    self.fetch(slot, side, position, [corner[side], step * self.terms])

    def fetch(self, slot: Slot, side: int, position: list[Size], corner: list[Size]) -> None:
        source, tile = self.sources[side], slot.tiles[side]
        line, element = corner[::-1] if self.operands[side].lines_are_terms else corner
        if isinstance(source, GlobalTensor):
            is_common = side == (self.tiling.columns >= self.tiling.rows)
            slot.load(tile, source, [*position, line, element], is_common=is_common)
            return
        slot.compute(
            tile,
            lambda places: source.vectors([[*position, line + i, element + j] for i, j in places]),
        )

    def finish(self, sums: Accumulator, item: Size) -> None:
        def visit(runs: list[epilogues.Run]) -> None:
            self.after.run([([*position, i, j], values) for i, j, values in runs])

        position, (top, left) = self.corner(item)
        *_, rows, columns = self.product.result.shape
        lanes = self.after.width, self.after.together
        self.epilogue.run(sums, (top + self.top, left), (rows, columns), visit, *lanes)
