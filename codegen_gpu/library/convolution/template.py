"""The kernel: rows are filters, columns a box of positions, and steps are taps and channels.

So a thread's neighbouring sums are neighbours in the result too, whose channels come first.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import NamedTuple

from framejit import logs, shapes
from framejit.codegen_gpu.hardware import VECTOR_BYTES
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.library.convolution import boxes
from framejit.codegen_gpu.library.convolution.packing import (
    channels_last,
    common_width,
    with_space_joined,
)
from framejit.codegen_gpu.library.tensor_products import (
    Operand,
    Product,
    ProductLoop,
    Tiling,
    plan_product,
)
from framejit.codegen_gpu.tiles.accumulators import BAND, Accumulator
from framejit.codegen_gpu.tiles.epilogues import PATCH_COLUMNS, Run
from framejit.codegen_gpu.tiles.fused_nests import EpilogueNest, FindEpilogue
from framejit.codegen_gpu.tiles.global_tensors import GlobalTensor
from framejit.codegen_gpu.tiles.shared_tiles import WIDEST_LINE, TileShape
from framejit.codegen_gpu.tiles.tile_kernel import TileKernel, tile_kernel
from framejit.compiler.analysis.cost import estimate
from framejit.ir import ArrayType, Value
from framejit.shapes import Size


class Windows(NamedTuple):
    stride: Sequence[int]
    dilation: Sequence[int]
    before: Sequence[Size]  # the zeros at the start of each axis
    groups: int


class _Bordered(GlobalTensor):
    """An axis of one element is not broadcast: there are zeros on both sides of it."""

    @property
    def moving_axes(self) -> list[int]:
        return list(range(self.type.ndim))


class _Problem(NamedTuple):
    source: _Bordered  # (images, *space, groups * chunks * terms)
    filters: GlobalTensor  # (groups, filters, taps * chunks * terms)
    kernel: Sequence[int]
    chunks: int  # steps for each tap
    terms: int  # of each step
    windows: Windows
    box: Sequence[int]
    counts: Sequence[Size]  # of tiles: along the groups, the box's axes and the filters


def plan_convolution(
    b: KernelBuilder, sums: Value, x: Value, weight: Value, windows: Windows, after: FindEpilogue
) -> None:
    """Three launches, of which the first two pack the operands, unless it is a plain product."""
    if product := _as_product(sums, x, weight, windows):
        logs.log("fusion", f"The convolution at {b.origin} is one product for each image.")
        plan_product(b, product, after(product.result))
        return
    (total, channels, *kernel), groups = map(estimate, weight.shape), windows.groups
    filters, size = total // groups, x.dtype.itemsize
    line_bytes = _line_bytes(channels * size)
    chunks, terms = -(-channels * size // line_bytes), line_bytes // size
    steps, extents = math.prod(kernel) * chunks, (sums.shape[0], *sums.shape[2:])
    likely = tuple(max(estimate(extent), 1) for extent in extents)
    shape = boxes.Shape(likely, tuple(windows.stride), groups, filters, steps, line_bytes)
    tiling, box = boxes.choose(shape, b.target)
    logs.log("fusion", f"The convolution at {b.origin} takes {tiling.rows} filters by {box}.")

    weights = channels_last(b, weight, 1, channels, chunks * terms)
    source = channels_last(b, x, groups, channels, chunks * terms)
    matrices = GlobalTensor(
        weights, ArrayType.dense(weight.dtype, [groups, filters, steps * terms])
    )
    counts = [groups, *map(b.divide_up, extents, box), b.divide_up(filters, tiling.rows)]
    tensors = _Bordered(source, source.array), matrices
    problem = _Problem(*tensors, kernel, chunks, terms, windows, box, counts)
    kept = len(sums.shape) - 1 - boxes.whole_axes(box, extents)
    layout = ArrayType.dense(sums.dtype, [*sums.shape[:kept], shapes.product(sums.shape[kept:])])
    nest = after(layout)
    with tile_kernel(b, "convolution", shapes.product(counts), tiling.consumers) as k:
        tiles = (
            TileShape(tiling.rows, terms, weight.dtype),
            TileShape(tiling.columns, terms, x.dtype),
        )
        template = _Template(k, tiling, tiles, steps, problem, nest)
        k.specialise(template.produce, template.consume)


def _as_product(sums: Value, x: Value, weight: Value, windows: Windows) -> Product | None:
    """Where each window is one position, and tiles can be fetched from the input as it lies."""
    type_, groups = with_space_joined(x.array), windows.groups
    is_pointwise = {*weight.shape[2:], *windows.stride} == {1} and sums.shape[2:] == x.shape[2:]
    # Only the 16-bit instructions take an operand whose terms are not contiguous.
    if not is_pointwise or type_.ndim != 3 or x.dtype.itemsize != 2:
        return None
    (images, _, positions), (image, channel, position) = type_.shape, type_.strides
    if position != 1 or estimate(channel) * 2 % VECTOR_BYTES or estimate(positions) < BAND:
        return None
    filters, channels = estimate(weight.shape[0]) // groups, estimate(weight.shape[1])
    row, term = weight.array.strides[:2]

    def operand(array: Value, side: Size, *strides: Size) -> Operand:
        shape = images, groups, side, channels
        return Operand(array.root, ArrayType(x.dtype, shape, strides, array.array.offset), x.dtype)

    return Product(
        operand(weight, filters, 0, filters * row, row, term),
        operand(x, positions, image, channels * channel, 1, channel),
        ArrayType.dense(sums.dtype, [images, groups, filters, positions]),
        promotes=False,
    )


def _line_bytes(needed: int) -> int:
    """The shortest that takes no more steps, since a short line is fetched little faster."""
    lengths = WIDEST_LINE // 4, WIDEST_LINE // 2, WIDEST_LINE
    return min(lengths, key=lambda length: -(-needed // length))


class _Template(ProductLoop):
    def __init__(
        self,
        k: TileKernel,
        tiling: Tiling,
        tiles: Sequence[TileShape],
        steps: int,
        problem: _Problem,
        after: EpilogueNest,
    ) -> None:
        super().__init__(k, tiling, tiles, steps)
        self.problem, self.after = problem, after
        # The box and the result, without the channels, and with the axes that it covers as one.
        images, _, *space = after.cover.layout.shape
        self.extents, box = [images, *space], problem.box
        self.sides = [*box[: len(space)], math.prod(box[len(space) :])]
        self.width = common_width(after.width, self.sides[-1], self.extents[-1])

    def corner(self, item: Size) -> tuple[Size, Size, list[Size]]:
        """The group, the first filter, and the first position. Neighbours share their windows."""
        group, *numbers, band = self.b.unflatten(item, self.problem.counts)
        first = [number * side for number, side in zip(numbers, self.problem.box, strict=True)]
        return group, band * self.tiling.rows, first

    def produce(self) -> None:
        b, problem, windows = self.b, self.problem, self.problem.windows
        with self.ring.producers(), self.k.items() as (turn, item):
            group, top, (image, *first) = self.corner(item)
            steps = b.counting(self.steps)
            with steps as step, self.ring.filling(turn * self.steps + step) as slot:
                *taps, chunk = b.unflatten(step, [*problem.kernel, problem.chunks])
                axes = zip(
                    first, windows.stride, taps, windows.dilation, windows.before, strict=True
                )
                place = [
                    at * stride + tap * apart - zeros for at, stride, tap, apart, zeros in axes
                ]
                corner = [image, *place, (group * problem.chunks + chunk) * problem.terms]
                left, right = slot.tiles
                slot.load(left, problem.filters, [group, top, step * problem.terms])
                # The columns beyond the box hold anything, and their sums are dropped.
                right = right.rows(0, math.prod(problem.box))
                slot.load(right, problem.source, corner, problem.box, [1, *windows.stride])

    def finish(self, sums: Accumulator, item: Size) -> None:
        b, after, width = self.b, self.after, self.width
        (group, top, first), filters = self.corner(item), self.problem.filters.type.shape[1]
        joined = self.problem.box[len(self.sides) :]
        first = [*first[: len(self.sides) - 1], first[len(self.sides) - 1] * math.prod(joined)]
        sums = _in_whole_patches(sums)

        def placed(row: Size, column: Size, width: int) -> tuple[list[Size], list[Value]]:
            """Of a run of that width, with the tests that it has to pass to be in the result."""
            *outer, last = b.unflatten(
                b.divide(column, width), [sums.columns, *self.sides[1:-1], self.sides[-1] // width]
            )
            image, *space = (x + y for x, y in zip(first, [*outer, last * width], strict=True))
            axes = zip([image, *space], self.extents, self.sides, strict=True)
            tests = [
                b.compare("less", index, extent)
                for index, extent, side in axes
                if shapes.exact_quotient(extent, side) is None
            ]
            if (count := math.prod(self.sides)) < sums.columns:
                tests.append(b.compare("less", column, count))
            return [image, group * filters + row, *space], tests

        def visit(runs: list[Run]) -> None:
            # Runs in one column pass or fail together, so their loads can be in flight at once.
            ((_, column, values), *_) = runs
            step = min(width, len(values))
            for start in range(0, len(values), step):
                places = [placed(row, column + start, step) for row, _, _ in runs]
                parts = [own[start : start + step] for _, _, own in runs]
                with b.when(b.tree("bitwise_and", places[0][1] or [b.const(True)])):
                    after.run([(at, part) for (at, _), part in zip(places, parts, strict=True)])

        # Narrow runs are shared out among the lanes, so that a warp's stores are still neighbours.
        lanes = max(width, 2), after.together * after.width // max(width, 2)
        self.epilogue.run(sums, (top + self.top, 0), (filters, sums.columns), visit, *lanes)


def _in_whole_patches(sums: Accumulator) -> Accumulator:
    spare, bands = -sums.columns % PATCH_COLUMNS, map(sums.band, range(sums.rows // BAND))
    values = [x for band in bands for x in (*band.values, *[band.values[0]] * (spare // 2))]
    return sums._replace(columns=sums.columns + spare, values=values)
