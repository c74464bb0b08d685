"""A deep copy in which arrays keep their strides, their writeability and the way they overlap."""

from __future__ import annotations

import copy
import ctypes
from typing import Any, TypeVar

import numpy as np
from numpy.lib.array_utils import byte_bounds

Tree = TypeVar("Tree")
_ALIGNMENT = 64


def faithful_copy(tree: Tree) -> Tree:
    # A first copy finds the arrays: its memo keeps every original alive under its own id.
    memo: dict[int, Any] = {}
    copy.deepcopy(tree, memo)
    arrays = [
        each
        for each in memo.get(id(memo), ())
        if type(each) is np.ndarray and each.nbytes and not each.dtype.hasobject
    ]
    memo.clear()
    for low, high, members in _overlapping_groups(arrays):
        memory = np.empty(high - low + _ALIGNMENT, np.uint8)
        start = (low - memory.ctypes.data) % _ALIGNMENT
        ctypes.memmove(memory.ctypes.data + start, low, high - low)
        for array in members:
            offset = start + array.ctypes.data - low
            twin = memo[id(array)] = np.ndarray(
                array.shape, array.dtype, memory, offset, array.strides
            )
            twin.flags.writeable = array.flags.writeable
    return copy.deepcopy(tree, memo)


def _overlapping_groups(arrays: list[Any]) -> list[tuple[int, int, list[Any]]]:
    groups: list[tuple[int, int, list[Any]]] = []
    for array in sorted(arrays, key=byte_bounds):
        low, high = byte_bounds(array)
        members = [array]
        if groups and low < groups[-1][1]:
            low, end, earlier = groups.pop()
            high, members = max(high, end), [*earlier, array]
        groups.append((low, high, members))
    return groups
