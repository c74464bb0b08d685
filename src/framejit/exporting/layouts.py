"""Arrays in a given memory layout, which is part of a graph's types but not of its constraints."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit.ir import ArrayType
from framejit.shapes import Size

Array = np.ndarray[Any, Any]


def dense_order(type_: ArrayType) -> list[int] | None:
    """The order of axes, from slowest to fastest, in which a type is gapless."""
    order: list[int] = []
    left, step = list(range(type_.ndim)), 1
    while left:
        fitting = [axis for axis in left if type_.strides[axis] == step]
        trivial = [axis for axis in left if type_.shape[axis] in (0, 1)]
        chosen = [axis for axis in fitting if axis in trivial] or fitting or trivial
        if not chosen:
            return list(range(type_.ndim)) if 0 in type_.shape else None
        left.remove(axis := chosen[-1])
        order.insert(0, axis)
        extent: Any = type_.shape[axis]
        step = step * (1 if extent == 0 else extent)
    return order


def span_of(shape: Sequence[int], strides: Sequence[int]) -> tuple[int, int]:
    """How many elements an array's memory has before its first one, and in all."""
    if 0 in shape:
        return 0, 0
    reaches = [(extent - 1) * stride for extent, stride in zip(shape, strides, strict=True)]
    return -sum(reach for reach in reaches if reach < 0), sum(map(abs, reaches)) + 1


def over(memory: Array, shape: Sequence[int], strides: Sequence[int]) -> Array:
    """An array with these strides, in elements, that spans the memory."""
    size = memory.itemsize
    offset = span_of(shape, strides)[0] * size
    return np.ndarray(shape, memory.dtype, memory, offset, [stride * size for stride in strides])


def memory_holding(array: Array, strides: Sequence[int]) -> Array:
    """New memory for an array's elements at these strides. Its gaps are zero."""
    memory = np.zeros(span_of(array.shape, strides)[1], array.dtype)
    over(memory, array.shape, strides)[...] = array
    return memory


def has_strides(array: Array, strides: Sequence[Size]) -> bool:
    steps = zip(array.shape, array.strides, strides, strict=True)
    return array.flags.aligned and (
        not array.size
        or all(n == 1 or step == stride * array.itemsize for n, step, stride in steps)
    )


def repeats_elements(shape: Sequence[int], strides: Sequence[int]) -> bool:
    reach = 0
    for stride, extent in sorted(zip(map(abs, strides), shape, strict=True)):
        if extent > 1 and stride <= reach:
            return True
        reach += stride * (extent - 1)
    return False
