"""Choosing a convolution's tiles by its shape: some filters, by a box of the result's positions.

A box that is small on every axis wastes little at the edges, and one with long lines is stored
faster. Which matters more depends on how the tiles fall on the multiprocessors, so all are tried.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from framejit.codegen_gpu.hardware import GpuTarget
from framejit.codegen_gpu.library.tensor_products import Tiling
from framejit.codegen_gpu.tiles.epilogues import PATCH_COLUMNS
from framejit.compiler import tuning

LONGEST_STRIDE, _LONGEST_SIDE = 8, 256  # that the copy engine takes; a side counts its gaps
_COLUMN_UNIT = 16
_MOST_SUMS = 1 << 14  # of one consumer


class Shape(NamedTuple):
    """The likely sizes of a convolution."""

    extents: tuple[int, ...]  # the images, and the result's spatial axes
    stride: tuple[int, ...]
    groups: int
    filters: int  # of each group
    steps: int
    line_bytes: int  # the channels that one step takes


class Choice(NamedTuple):
    tiling: Tiling
    box: tuple[int, ...]  # along the images and the spatial axes


def whole_axes(box: Sequence[int], extents: Sequence[object]) -> int:
    """How many of the last spatial axes a box covers, which so join the one before them."""
    count = 0
    while count + 2 < len(box) and box[-1 - count] == extents[-1 - count]:
        count += 1
    return count


@functools.lru_cache(256)
def choose(shape: Shape, target: GpuTarget) -> Choice:
    return min(choices(shape, target), key=lambda choice: time(shape, choice, target))


def choices(shape: Shape, target: GpuTarget) -> Iterator[Choice]:
    widest = _LONGEST_SIDE if target.has_wgmma else _LONGEST_SIDE // 2
    for box in _boxes(shape.extents, (1, *shape.stride), widest):
        columns = _rounded(math.prod(box), _COLUMN_UNIT)
        for rows in (64, 128) if shape.filters > 64 else (64,):
            yield Choice(Tiling(rows, columns), box)
            if target.has_wgmma and rows * columns <= _MOST_SUMS:
                yield Choice(Tiling(rows, columns, alternates=True), box)


def _boxes(extents: Sequence[int], steps: Sequence[int], room: int) -> Iterator[tuple[int, ...]]:
    """Their sides are powers of two, or cut an axis as evenly as they can."""
    if not extents:
        yield ()
        return
    extent, most = extents[-1], min(room, _LONGEST_SIDE // steps[-1], extents[-1])
    even = {-(-extent // -(-extent // side)) for side in range(1, most + 1)}
    for side in sorted(even | {1 << k for k in range(most.bit_length())}, reverse=True):
        for outer in _boxes(extents[:-1], steps[:-1], room // side):
            yield *outer, side


def _rounded(size: int, unit: int) -> int:
    return -(-size // unit) * unit


def time(shape: Shape, choice: Choice, target: GpuTarget) -> float:
    """In the multiply-adds of 16-bit numbers that one multiprocessor could do meanwhile."""
    (rows, columns, _, alternates), box = choice
    counts = [-(-extent // side) for extent, side in zip(shape.extents, box, strict=True)]
    items = shape.groups * -(-shape.filters // rows) * math.prod(counts)
    waves = -(-items // target.processors)
    fetching = (rows + math.prod(box)) * tuning.GPU_FETCH_TIME
    sums = shape.steps * max(rows * columns * shape.line_bytes / 2, fetching)

    joined = slice(-1 - whole_axes(box, shape.extents), None)
    line, length = math.prod(box[joined]), math.prod(shape.extents[joined])
    each = tuning.GPU_STORE_TERMS[math.gcd(line, length, 8)] + tuning.GPU_LINE_TERMS / line
    end = rows * _rounded(columns, PATCH_COLUMNS) * each
    if choice.tiling.consumers == 1 or alternates:
        end *= tuning.GPU_LONE_STORES
    return waves * max(sums, (sums + end) / 2) + end if alternates else waves * (sums + end)
