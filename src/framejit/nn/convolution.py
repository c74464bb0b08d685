"""Convolution as matrix products, one tile of the output at a time.

A tile's windows are copied side by side into a matrix that the filters multiply. For a whole batch
that matrix would be many times the input's size; a tile's stays in the cache. The `tiles` pass
then moves the padding before the loop, and the pointwise operations after it, into the tiles.

A GPU's tensor cores fetch the windows themselves. So for narrow dtypes the graph also gets the
convolution as one routine, and which of the two runs is decided once the target is known.
"""

from __future__ import annotations

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np

from framejit.ir.convolution import convolve
from framejit.nn.arguments import float_dtypes, per_axis, per_channel, steps, whole_numbers
from framejit.nn.tiling import (
    Array,
    block,
    block_count,
    fixed,
    for_each,
    is_compiled,
    processors,
    section,
    traced_as,
    typical,
    wants_small_tiles,
    windows,
)
from framejit.ops.library import convolution as whole_convolution

PerAxis = int | Sequence[int]
Padding = str | int | Sequence[int | tuple[int, int]]

_SMALL_TILE, _LARGE_TILE = 1 << 16, 1 << 26  # elements of windows
# Each tile reads all the filters, which repays more positions the more filters there are.
_FEWEST_POSITIONS = 96, 256


class Geometry(NamedTuple):
    stride: tuple[int, ...]
    dilation: tuple[int, ...]
    groups: int
    pads: list[tuple[int, ...]]
    counts: list[int]  # of the result's positions along each axis


def conv(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """Convolve `(batch, channels, *space)` in 1 to 3 dimensions. The kernel is not flipped.

    Args:
        weight: `(out_channels, channels // groups, *kernel)`.
        padding: Zeros on each side: a number, one number or `(before, after)` pair per axis,
            "valid" for none, or "same" for an output of `ceil(size / stride)`.
    """
    dtype, wide = float_dtypes("conv", np.result_type(x, weight))
    out = _sums(x, weight, measured(x, weight, stride, padding, dilation, groups), dtype, wide)
    return with_bias(out, bias).astype(dtype, copy=False)


def with_bias(out: Array, bias: Array | None) -> Array:
    return out if bias is None else out + per_channel("bias", bias, out).astype(out.dtype)


@traced_as(whole_convolution.offer)
def has_kernel(dtype: np.dtype[Any], shape: tuple[int, ...]) -> bool:
    return False


@traced_as(whole_convolution.whole)
def in_one_kernel(x: Array, weight: Array, *geometry: Any) -> Array:
    """CPython comes here only if compiled code has left just before."""
    stride, dilation, groups, pads, _ = geometry
    return convolve(x, weight, pads, stride=stride, dilation=dilation, groups=groups, offer=0)


@traced_as(whole_convolution.steady)
def _steady(zeros: int) -> int:
    return zeros


def _sums(x: Array, weight: Array, geometry: Geometry, dtype: Any, wide: Any) -> Array:
    """In the wide dtype, of operands that the other holds."""
    if weight.shape[0] > geometry.groups and has_kernel(dtype, x.shape):
        x, weight = x.astype(dtype, copy=False), weight.astype(dtype, copy=False)
        return in_one_kernel(x, weight, *geometry)
    x, weight = x.astype(wide, copy=False), weight.astype(wide, copy=False)
    return correlate(x, weight, geometry, np.matmul, wide)


def measured(
    x: Array, weight: Array, stride: PerAxis, padding: Padding, dilation: PerAxis, groups: int
) -> Geometry:
    dims, groups = _spatial_axes(x, weight), whole_numbers("groups", (fixed(groups),), 1)[0]
    out_channels, group_channels, *kernel = fixed(weight.shape)
    if x.shape[1] != group_channels * groups or out_channels % groups:
        raise ValueError(
            f"With {groups} groups, the weight for {x.shape[1]} channels needs the shape "
            f"(a multiple of {groups}, {x.shape[1]} / {groups}, *kernel), not {weight.shape}."
        )
    stride, dilation = steps("stride", stride, dims), steps("dilation", dilation, dims)
    spans = [(size - 1) * step + 1 for size, step in zip(kernel, dilation, strict=True)]
    pads = _pads(padding, x.shape[2:], spans, stride)
    pads = [(_steady(before), _steady(after)) for before, after in pads]
    sizes = [size + sum(pair) for size, pair in zip(x.shape[2:], pads, strict=True)]
    counts = []
    for size, span, step in zip(sizes, spans, stride, strict=True):
        if size < span:
            raise ValueError(f"The kernel spans {spans}, more than the padded {tuple(sizes)}.")
        counts.append((size - span) // step + 1)
    return Geometry(stride, dilation, groups, pads, counts)


def correlate(
    x: Array,
    weight: Array,
    geometry: Geometry,
    multiply: Callable[[Array, Array], Array],
    dtype: Any,
    border: int = 0,
) -> Array:
    """`conv` without a bias, where `multiply` is the matrix product and gives that dtype.

    The padding has the value `border`.
    """
    (stride, dilation, groups, pads, counts), dims = geometry, x.ndim - 2
    out_channels, group_channels, *kernel = fixed(weight.shape)
    padded = np.pad(x, ((0, 0), (0, 0), *pads), constant_values=border)
    if out_channels == groups and group_channels == 1 and multiply is np.matmul and is_compiled():
        # Depthwise: no window is used twice, so they are summed where they are, in one fused loop.
        taps = weight.reshape(groups, *kernel, *[1] * (1 + dims))
        products = windows(padded, kernel, counts, stride, dilation) * taps
        return products.sum(axis=tuple(range(1, 1 + dims))).swapaxes(0, 1).copy()

    batch, terms = x.shape[0], group_channels * math.prod(kernel)
    filters = weight.reshape(groups, out_channels // groups, terms)
    depth, height = _tile_shape(groups * terms, out_channels // groups, batch, counts)
    out, span = np.empty((batch, out_channels, *counts), dtype), (kernel[0] - 1) * dilation[0] + 1

    def convolve(batch_block: int, row_block: int) -> None:
        first, images = block(batch_block, depth, batch)
        top, rows = block(row_block, height, counts[0])
        source = section(padded, 0, first, images)
        source = section(source, 2, top * stride[0], (rows - 1) * stride[0] + span)
        shape = (images, rows, *counts[1:])
        columns = windows(source, kernel, shape[1:], stride, dilation).copy()
        product = multiply(filters, columns.reshape(groups, terms, math.prod(shape)))
        tile = product.reshape(out_channels, *shape).swapaxes(0, 1)
        section(section(out, 0, first, images), 2, top, rows)[...] = tile

    for_each((block_count(batch, depth), block_count(counts[0], height)), convolve)
    return out


def _spatial_axes(x: Array, weight: Array) -> int:
    if x.ndim != weight.ndim or not 3 <= x.ndim <= 5 or min(weight.shape) < 1:
        raise ValueError(
            "A convolution needs x (batch, channels, *space) and a weight that is not empty, both "
            f"with 1 to 3 spatial axes, not {x.shape} and {weight.shape}."
        )
    return x.ndim - 2


def _pads(
    padding: Padding, sizes: Sequence[int], spans: Sequence[int], stride: Sequence[int]
) -> list[tuple[int, ...]]:
    if not isinstance(padding, str):
        return _pairs(padding, len(sizes))
    if padding == "valid":
        return [(0, 0)] * len(sizes)
    if padding != "same":
        raise ValueError(f"padding must be numbers, 'valid' or 'same', not {padding!r}.")
    pads: list[tuple[int, ...]] = []
    for size, span, step in zip(sizes, spans, stride, strict=True):
        missing = span - 1 if step == 1 else max(span - 1 - (size - 1) % step, 0)
        pads.append((missing // 2, missing - missing // 2))
    return pads


def _pairs(padding: Any, dims: int) -> list[tuple[int, ...]]:
    pairs = []
    for item in per_axis("padding", padding, dims):
        pair = tuple(item) if isinstance(item, (tuple, list)) else (item, item)
        if len(pair) != 2:
            raise ValueError(f"An axis's padding is a number or (before, after), not {item!r}.")
        pairs.append(whole_numbers("padding", pair, 0))
    return pairs


def _tile_shape(stored: int, filters: int, batch: int, counts: Sequence[int]) -> tuple[int, int]:
    """The images and the rows in a tile that stores this many elements for each position."""
    height, width = typical(counts[0]), math.prod([typical(count) for count in counts[1:]])
    positions = fixed(_LARGE_TILE) // stored
    if wants_small_tiles():
        low, high = fixed(_FEWEST_POSITIONS)
        positions = max(fixed(_SMALL_TILE) // stored, low, min(filters, high))
        # A smaller tile is less of a loss than an idle thread.
        positions = min(positions, max(typical(batch) * height * width // processors(), low // 2))
    rows = max(positions // width, 1)
    if rows < height:
        return 1, _evened(rows, height)
    if rows < 2 * height or typical(batch) < 2:
        return 1, rows
    return _evened(rows // height, typical(batch)), height


def _evened(size: int, total: int) -> int:
    """The least size that takes no more blocks, so that the last is not much shorter."""
    return block_count(total, block_count(total, size))


def conv_transpose(
    x: Array,
    weight: Array,
    bias: Array | None = None,
    *,
    stride: PerAxis = 1,
    padding: int | Sequence[int | tuple[int, int]] = 0,
    output_padding: PerAxis = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """The transpose of `conv`: each input position adds a copy of the kernel to the output.

    Args:
        weight: `(channels, out_channels // groups, *kernel)`.
        padding: Positions dropped from each side of the output.
        output_padding: Positions added at the end of each axis.
    """
    dtype, wide = float_dtypes("conv_transpose", np.result_type(x, weight))
    dims, groups = _spatial_axes(x, weight), whole_numbers("groups", (fixed(groups),), 1)[0]
    channels, group_outputs, *kernel = fixed(weight.shape)
    if x.shape[1] != channels or channels % groups:
        raise ValueError(
            f"With {groups} groups, the weight for {x.shape[1]} channels needs the shape "
            f"({x.shape[1]}, out_channels / {groups}, *kernel), not {weight.shape}, and the "
            "channels must divide into the groups."
        )
    stride, dilation = steps("stride", stride, dims), steps("dilation", dilation, dims)
    crops = _pairs(padding, dims)
    extras = whole_numbers("output_padding", per_axis("output_padding", output_padding, dims), 0)

    # The outputs at each remainder of the stride are an ordinary convolution by some of the taps.
    # Running those as extra channels and interleaving them avoids multiplying inserted zeros.
    filters = weight.astype(wide, copy=False).reshape(groups, -1, group_outputs, *kernel)
    pads, spacing, kept = [], [], []
    for axis in range(dims):
        step, span = stride[axis], (kernel[axis] - 1) * dilation[axis] + 1
        filters = _split_taps(filters, 3 + 2 * axis, step, dilation[axis] if step > 1 else 1)
        reach = block_count(span, step) - 1
        pads.append((reach, reach + block_count(extras[axis], step)))
        spacing.append(1 if step > 1 else dilation[axis])
        before, after = crops[axis]
        length = (x.shape[2 + axis] - 1) * step + span + extras[axis] - before - after
        if length < 1 or x.shape[2 + axis] < 1:
            raise ValueError(f"With the padding {padding}, the input {x.shape} leaves no output.")
        kept.append((before, length))
    taps, phases = [3 + 2 * axis for axis in range(dims)], [4 + 2 * axis for axis in range(dims)]
    filters = np.flip(filters, tuple(taps)).transpose(0, 2, *phases, 1, *taps)
    filters = filters.reshape(-1, *filters.shape[2 + dims :])
    out = _sums(x, filters, measured(x, filters, 1, pads, spacing, groups), dtype, wide)

    heads, counts = (x.shape[0], groups * group_outputs), out.shape[2:]
    order = [place for axis in range(dims) for place in (2 + dims + axis, 2 + axis)]
    out = out.reshape(*heads, *stride, *counts).transpose(0, 1, *order).copy()
    out = out.reshape(*heads, *[count * step for count, step in zip(counts, stride, strict=True)])
    for axis in range(dims):
        out = section(out, 2 + axis, *kept[axis])
    return with_bias(out, bias).astype(dtype, order="C")


def _split_taps(filters: Array, axis: int, stride: int, dilation: int) -> Array:
    """Spread a kernel's axis by the dilation, and split it into (taps, remainder of the stride)."""
    before, size, after = filters.shape[:axis], filters.shape[axis], filters.shape[axis + 1 :]
    span = (size - 1) * dilation + 1
    spread = np.zeros((*before, block_count(span, stride) * stride, *after), filters.dtype)
    spread[(slice(None),) * axis + (slice(0, span, dilation),)] = filters
    return spread.reshape(*before, block_count(span, stride), stride, *after)
