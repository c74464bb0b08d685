"""Keeping every access of a graph from a file inside its array.

The tracer's graphs are in bounds because it proved or checked that. A file's claims are not
believed: what cannot be proved again is checked before a view or an allocation, and clamped in an
index. Neither changes what an honest file computes.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Sequence

import numpy as np

from framejit import shapes
from framejit.ir import PY_BOOL, PY_INT, ArrayType, Builder, Value, ViewMap
from framejit.ops.common.sizes import is_modest
from framejit.shapes import Size

_WHY = "every access is inside its array"


class Bounds:
    def __init__(self, b: Builder, check: Callable[[Value, str], None]) -> None:
        self.b, self._check = b, check

    def _join(self, fn: str, conditions: Sequence[Value]) -> Value:
        b, neutral = self.b, fn == "bitwise_and"
        open_ = [each for each in conditions if b.truth(each) is not neutral]
        if any(b.truth(each) is not None for each in open_):
            return b.const(not neutral)
        join = functools.partial(b.scalar, fn, type_=PY_BOOL)
        return functools.reduce(lambda x, y: join([x, y]), open_) if open_ else b.const(neutral)

    def _require(self, conditions: Sequence[Value], unless_empty: Sequence[Size] = ()) -> None:
        b = self.b
        holds = self._join("bitwise_and", conditions)
        if b.truth(holds):
            return
        holds = self._join("bitwise_or", [holds, *(b.compare("equal", n, 0) for n in unless_empty)])
        if holds.hint:
            b.guard(holds, _WHY)
        elif not b.truth(holds):
            self._check(holds, _WHY)

    def _exact(self, fn: str, a: Size, c: Size) -> Value:
        """A comparison of sizes as they are computed. A proof holds only if they cannot wrap."""
        b = self.b
        if all(abs(end) < 2**63 for size in (a, c) for end in shapes.value_range(b.size(size))):
            return b.compare(fn, a, c)
        return b.scalar(fn, [b.size_value(a), b.size_value(c)], PY_BOOL)

    def shape(self, sizes: Sequence[Size]) -> None:
        self._require([is_modest(self.b, sizes)])
        self._require([self.b.compare("greater_equal", size, 0) for size in sizes])

    def _ends(self, start: Size, moves: Sequence[tuple[Size, Size]]) -> tuple[Size, Size]:
        """The least and the greatest of `start + sum(step * index)`, unless a length is zero."""
        b, low, high = self.b, start, start
        for step, length in moves:
            if length == 1:
                continue
            self._require([is_modest(self.b, [step, length])])
            reach = step * (length - 1)
            if b.proves(step):
                high = high + reach
            elif b.proves(-step):
                low = low + reach
            else:
                low = low + b.size_function("minimum", reach, 0)
                high = high + b.size_function("maximum", reach, 0)
        return low, high

    def _within(self, ends: tuple[Size, Size], first: Size, last: Size) -> list[Value]:
        if self.b.proves(ends[0] - first) and self.b.proves(last - ends[1]):
            return []
        return [self._exact("less_equal", *pair) for e in ends for pair in ((first, e), (e, last))]

    def view(self, source: Value, shape: Sequence[Size], index_map: ViewMap) -> None:
        self.shape(shape)
        conditions = []
        for axis, (start, extent) in enumerate(zip(index_map.starts, source.shape, strict=True)):
            moves = [(step, shape[j]) for moved, j, step in index_map.steps if moved == axis]
            conditions += self._within(self._ends(start, moves), 0, extent - 1)
        self._require(conditions, unless_empty=shape)

    def strided(self, root: Value, type_: ArrayType) -> None:
        self.shape(type_.shape)
        self._require([is_modest(self.b, [type_.offset])])
        spans = []
        for each in (root.array, type_):
            low, high = self._ends(each.offset, list(zip(each.strides, each.shape, strict=True)))
            spans.append((low * each.dtype.itemsize, (high + 1) * each.dtype.itemsize - 1))
        has_memory = [self.b.compare("greater", extent, 0) for extent in root.shape]
        if root.array.is_dense() and root.dtype == type_.dtype and type_.is_dense():
            if type_.offset == 0 and self.b.size(type_.size - root.array.size) == 0:
                return
        self._require([*has_memory, *self._within(spans[1], *spans[0])], unless_empty=type_.shape)

    def indices(
        self, extents: Sequence[Size], indices: Sequence[Value], shape: Sequence[Size] = ()
    ) -> list[Value]:
        """Indices that are surely in range. `shape` is that of the index arrays."""
        b, safe = self.b, []
        for extent, index in zip(extents, indices, strict=True):
            if index.is_scalar and b.proves(b.size(index)) and b.proves(extent - 1 - b.size(index)):
                safe.append(index)
                continue
            self._require([b.compare("greater", extent, 0)], unless_empty=shape)
            for fn, limit in (("minimum", b.size_value(extent - 1)), ("maximum", b.const(0))):
                if index.is_array:
                    index = b.map(fn, [index, limit], np.int64)
                else:
                    index = b.scalar(fn, [index, limit], PY_INT)
            safe.append(index)
        return safe

    def count(self, mask: Value, count: Value) -> None:
        """`nonzero` writes as many positions as there are, whatever its result's length."""
        b = self.b
        actual = b.reduce("add", b.map("convert", [mask], np.int64), range(mask.array.ndim))
        self._require([b.scalar("equal", [actual, count], PY_BOOL)])
        b.assume(b.compare("greater_equal", b.size(count), 0))
        b.assume(b.compare("less_equal", b.size(count), mask.array.size))
