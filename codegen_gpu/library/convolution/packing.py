"""Copying `(images, channels, *space)` with the channels last, and padded with zeros.

A thread reads a few neighbouring positions of one vector's worth of channels, and turns that block
round in its registers. Both sides are then wide accesses, and no shared memory is needed.
"""

from __future__ import annotations

import math

from framejit import shapes
from framejit.codegen_gpu.hardware import VECTOR_BYTES
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.compiler import tuning
from framejit.ir import ArrayType, ScalarType, Value
from framejit.shapes import Size


def channels_last(b: KernelBuilder, x: Value, groups: int, channels: int, padded: int) -> Value:
    """A dense `(images, *space, groups * padded)`, where each group has `channels` of its own."""
    type_, dtype, depth = with_space_joined(x.array), x.dtype, VECTOR_BYTES // x.dtype.itemsize
    packed = b.empty(dtype, [x.shape[0], *x.shape[2:], groups * padded])
    width = _neighbours(type_, tuning.GPU_PACKED_BLOCK // depth)
    images, _, *space = type_.shape
    space[-1] = b.divide(space[-1], width)
    # The more positions a thread has, the more of its neighbours take further channels instead.
    lanes = math.gcd(groups * padded // depth, max(width, 2))
    counts = [images, groups * padded // depth // lanes, shapes.product(space), lanes]
    zero = b.const(0, ScalarType(dtype))
    with b.teams("packing", shapes.product(counts)) as (number, _):
        image, slow, block, fast = b.unflatten(number, counts)
        *position, last = b.unflatten(block, space)
        vector = slow * lanes + fast
        group, own = b.unflatten(vector, [groups, padded // depth])

        def read(channel: Size) -> list[Value]:
            # What is beyond the end is read at the start, so that the loads need no branch.
            exists = b.const(True) if channels == padded else b.compare("less", channel, channels)
            indices = [image, group * channels + b.where(exists, channel, 0), *position]
            values = b.read(x.root, type_.offset_of([*indices, last * width]), dtype, width)
            if b.truth(exists):
                return values
            return [b.scalar("where", [exists, value, zero], ScalarType(dtype)) for value in values]

        rows = [read(own * depth + k) for k in range(depth)]
        first = (image * shapes.product(space) + block) * width
        for k, column in enumerate(zip(*rows, strict=True)):
            b.write(packed, (first + k) * groups * padded + vector * depth, *column)
    return packed


def with_space_joined(type_: ArrayType) -> ArrayType:
    """As far as the last axes are evenly spaced."""
    shape, strides = list(type_.shape), list(type_.strides)
    while len(shape) > 3 and (shape[-2] == 1 or strides[-2] == shape[-1] * strides[-1]):
        shape[-2:], strides[-2:] = [shape[-2] * shape[-1]], strides[-1:]
    return ArrayType(type_.dtype, tuple(shape), tuple(strides), type_.offset)


def _neighbours(type_: ArrayType, most: int) -> int:
    """How many elements along the last axis are always one aligned access."""
    width = min(most, VECTOR_BYTES // type_.dtype.itemsize) if type_.strides[-1] == 1 else 1
    moves = [x for x, n in zip(type_.strides[:-1], type_.shape, strict=False) if n != 1]
    return common_width(width, type_.shape[-1], type_.offset, *moves)


def common_width(most: int, *sizes: Size) -> int:
    """The largest power of two, up to `most`, that is known to divide them all."""
    while any(shapes.exact_quotient(size, most) is None for size in sizes):
        most //= 2
    return most
