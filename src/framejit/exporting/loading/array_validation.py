"""The array ops of a graph from a file. See `validation.py`."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from framejit import ir
from framejit.exporting.layouts import dense_order
from framejit.exporting.loading.bounds import Bounds
from framejit.ir import PY_INT, ArrayType, Builder, Const, DType, Value, ViewMap
from framejit.ir.functions import REDUCTIONS, is_primitive, is_well_typed
from framejit.ir.literals import dtype_named, integer, require, text, typed
from framejit.ir.rewrite import substitute_type
from framejit.ir.serialiser import Entry
from framejit.ir.types import is_narrow_float
from framejit.mathlib import catalogue
from framejit.shapes import Size

MAX_RANK = 32


def require_function(fn: str, args: Sequence[Value], result: DType) -> None:
    text(fn)
    operands = tuple(arg.dtype for arg in args)
    if operands and is_primitive(fn, operands, result):
        exists = is_well_typed(fn, operands, result)
    else:
        entry = catalogue.find(fn, operands)
        exists = entry is not None and entry.gives(result) and (fn != "convert" or len(args) == 1)
    names = ", ".join(map(str, operands))
    require(exists, f"`{fn:.40}` is not a function from {names} to {result}")


def is_int(value: Value) -> bool:
    return value.is_scalar and value.dtype == PY_INT.dtype


def require_rank(sizes: Sequence[Any]) -> None:
    require(len(sizes) <= MAX_RANK, f"an array has more than {MAX_RANK} axes")


class ArrayValidator:
    def __init__(self, b: Builder, check: Callable[[Value, str], None]) -> None:
        self.b, self.bounds = b, Bounds(b, check)

    @staticmethod
    def order(entry: Entry, rank: int) -> list[int]:
        order = [integer(axis) for axis in typed(entry["order"], list)]
        require(sorted(order) == list(range(rank)), "an order of axes is not a permutation")
        return order

    def _sizes(self, args: Sequence[Value]) -> list[Size]:
        require(all(map(is_int, args)), "a size is not an int")
        return [self.b.size(arg) for arg in args]

    def _shape(self, args: Sequence[Value]) -> list[Size]:
        require_rank(args)
        self.bounds.shape(shape := self._sizes(args))
        return shape

    def _same_shape(self, first: Sequence[Size], second: Sequence[Size]) -> None:
        require(list(map(self.b.size, first)) == list(map(self.b.size, second)), "shapes differ")

    def _common_shape(self, values: Sequence[Value]) -> tuple[Size, ...]:
        require(all(x.is_array or x.is_scalar for x in values), "an operand is not a number")
        shapes = [value.shape for value in values if value.is_array] or [()]
        for shape in shapes:
            self._same_shape(shape, shapes[0])
        return shapes[0]

    def _combining(self, fn: str, x: Value) -> str:
        require_function(fn, [x, x], x.dtype)
        return fn

    def fitted(self, value: Value, receiver: ArrayType, beside: Mapping[Value, Size]) -> Value:
        """An array for a jump to pass. It must have the layout in which its receiver is read."""
        b, wanted = self.b, substitute_type(receiver, beside)
        assert isinstance(wanted, ArrayType)
        if isinstance(value, Const) and value.value is None:
            self.bounds.shape(wanted.shape)
            value = b.empty(wanted.dtype, wanted.shape, dense_order(wanted))
        given = value.array
        require(given.dtype == wanted.dtype and given.writeable >= wanted.writeable, "types differ")
        self._same_shape(given.shape, wanted.shape)
        steps = zip(map(b.size, given.shape), given.strides, wanted.strides, strict=True)
        same = all(extent == 1 or b.size(own - other) == 0 for extent, own, other in steps)
        require(same or 0 in given.shape, "an array changes its layout")
        return value

    # New arrays

    def read_empty(self, node: ir.Empty, entry: Entry) -> Value:
        dtype, shape = dtype_named(entry["dtype"]), self._shape(node.sizes)
        return self.b.empty(dtype, shape, self.order(entry, len(shape)))

    def read_fill(self, node: ir.Fill, entry: Entry) -> Value:
        require(node.value.is_scalar, "an array is filled with something other than a scalar")
        return self.b.fill(node.value, self._shape(node.sizes), self.order(entry, len(node.sizes)))

    def read_iota(self, node: ir.Iota, entry: Entry) -> Value:
        return self.b.iota(self._shape(node.sizes), integer(node.axis, 0, len(node.sizes) - 1))

    def read_map(self, node: ir.Map, entry: Entry) -> Value:
        args = node.arguments
        dtype, shape = dtype_named(entry["dtype"]), self._common_shape(args)
        require(any(arg.is_array for arg in args), "a `map` has no array")
        require_function(node.fn, args, dtype)
        return self.b.map(node.fn, args, dtype, self.order(entry, len(shape)))

    def read_reduce(self, node: ir.Reduce, entry: Entry) -> Value:
        x, axes = node.source, typed(node.axes, tuple)
        kept = x.array.ndim - len({integer(axis, 0, x.array.ndim - 1) for axis in axes})
        require(kept == x.array.ndim - len(axes) and node.fn in REDUCTIONS, "a bad reduction")
        order = self.order(entry, kept) if kept else None
        return self.b.reduce(self._combining(node.fn, x), x, axes, order)

    def read_scan(self, node: ir.Scan, entry: Entry) -> Value:
        x, rank = node.source, node.source.array.ndim
        axis = integer(node.axis, 0, rank - 1)
        return self.b.scan(self._combining(node.fn, x), x, axis, self.order(entry, rank))

    def _indices(self, node: ir.Indexed, shape: Sequence[Size] = ()) -> list[Value]:
        require(all(x.dtype == PY_INT.dtype for x in node.indices), "an index is not an int")
        return self.bounds.indices(node.array.array.shape, node.indices, shape)

    def read_gather(self, node: ir.Gather, entry: Entry) -> Value:
        shape = self._common_shape(node.indices)
        require(any(index.is_array for index in node.indices), "a `gather` has no index array")
        return self.b.gather(node.array, self._indices(node, shape), self.order(entry, len(shape)))

    def read_concat(self, node: ir.Concat, entry: Entry) -> Value:
        parts, first = node.parts, node.parts[0].array
        axis = integer(node.axis, 0, first.ndim - 1)
        require(all(part.array.ndim == first.ndim for part in parts), "ranks differ")
        length = sum(part.shape[axis] for part in parts)
        require(len(parts) <= 64 or isinstance(length, int), "too many parts of unknown length")
        self.bounds.shape([*first.shape[:axis], length, *first.shape[axis + 1 :]])
        return self.b.concat(parts, axis, self.order(entry, first.ndim))

    def read_nonzero(self, node: ir.Nonzero, entry: Entry) -> Value:
        require(node.mask.array.dtype.kind == "b", "a mask is not of bools")
        type_ = ArrayType.dense(np.int64, self._sizes([node.count]))
        self.bounds.count(node.mask, node.count)
        return self.b.emit(ir.Nonzero, [node.mask, node.count], type_)

    def read_matmul(self, node: ir.Matmul, entry: Entry) -> Value:
        a, c = node.left.array, node.right.array
        require(a.ndim == c.ndim >= 2 and a.dtype == c.dtype, "bad operands of `matmul`")
        require(not is_narrow_float(a.dtype) or a.dtype == np.float16, "bad operands of `matmul`")
        self._same_shape((*a.shape[:-2], a.shape[-1]), c.shape[:-1])
        self.bounds.shape((*a.shape[:-1], c.shape[-1]))
        product = self.b.matmul(node.left, node.right, self.order(entry, a.ndim))
        if node.absorbing is not None and isinstance(product.node, ir.Matmul):
            require(a.dtype.char in "fdFD", "bad operands of `matmul`")
            product.node.absorbing = integer(node.absorbing, 0, 1)
        return product

    # Views

    def read_view(self, node: ir.View, entry: Entry) -> Value:
        x, sizes, links = node.source, self._sizes(node.sizes), typed(node.links, tuple)
        rank, end = x.array.ndim, len(sizes) - len(links)
        require(rank <= end and len(links) <= 2 * MAX_RANK, "a view lacks operands")
        require_rank(shape := sizes[rank:end])
        steps = tuple(
            (integer(source, 0, rank - 1), integer(axis, 0, len(shape) - 1), step)
            for (source, axis), step in zip(links, sizes[end:], strict=True)
        )
        index_map = ViewMap(tuple(sizes[:rank]), steps)
        self.bounds.view(x, shape, index_map)
        return self.b.view(x, shape, index_map, typed(entry["writeable"], bool))

    def read_strided(self, node: ir.Strided, entry: Entry) -> Value:
        root, (offset, *sizes) = node.source.root, self._sizes(node.sizes)
        rank = len(sizes) // 2
        require(len(sizes) == 2 * rank <= 2 * MAX_RANK, "a view lacks operands")
        dtype = dtype_named(entry["dtype"])
        type_ = ArrayType(dtype, tuple(sizes[:rank]), tuple(sizes[rank:]), offset)
        self.bounds.strided(root, type_)
        writeable = typed(entry["writeable"], bool) and root.array.writeable
        return self.b.strided(root, replace(type_, writeable=writeable))

    # Memory

    def read_load(self, node: ir.Load, entry: Entry) -> Value:
        self._sizes(node.indices)
        return self.b.load(node.array, self._indices(node))

    def read_put(self, node: ir.Put, entry: Entry) -> None:
        require(node.value.is_scalar, "one element is given an array")
        self._sizes(node.indices)
        self.b.put(node.array, self._indices(node), node.value)

    def read_store(self, node: ir.Store, entry: Entry) -> None:
        require(not node.masks, "a store has a mask")
        self._same_shape(self._common_shape([node.array, node.value]), node.array.array.shape)
        self.b.store(node.array, node.value)

    def read_scatter(self, node: ir.Scatter, entry: Entry) -> None:
        shape = self._common_shape([node.value, *node.indices])
        fn = None if node.fn is None else self._combining(node.fn, node.array)
        self.b.scatter(node.array, self._indices(node, shape), node.value, fn)
