"""Building the array half of a graph. Each method adds the op of its name; see `ir/ops`.

Nothing here knows NumPy's rules for promotion, broadcasting or layout: those are `framejit.ops`.
`order` always lists the new array's axes from slowest to fastest, and defaults to C order.
"""

from __future__ import annotations

from collections.abc import Collection, Sequence
from typing import Any

import numpy as np

from framejit.ir import ops
from framejit.ir.errors import Unsupported
from framejit.ir.nodes import Node, Snapshot, Value
from framejit.ir.routines import Routine
from framejit.ir.scalar_builder import ScalarBuilder
from framejit.ir.types import PY_INT, ArrayType, ScalarType, Type, can_hold
from framejit.ir.views import ViewMap, view_source
from framejit.shapes import Size, SizeExpr

Order = Sequence[int] | None
MAX_EXTENT = 2**48


def memory_order(array: np.ndarray[Any, Any]) -> list[int]:
    """A real array's axes from slowest to fastest."""
    if array.flags.c_contiguous:
        return list(range(array.ndim))
    return sorted(range(array.ndim), key=lambda axis: -abs(array.strides[axis]))


class Builder(ScalarBuilder):
    # Whether operations are noted as hazards, and whether they may warn or are only for checks.
    notes_hazards = warns = True

    def hazard(
        self,
        name: str,
        rule: str,
        result: Value,
        operands: Sequence[Value],
        mask: Value | None = None,
        axes: Sequence[int] = (),
    ) -> None:
        """Note an operation that NumPy tests for floating-point errors, if anyone is listening."""

    @property
    def has_strict_errors(self) -> bool:
        """Whether a floating-point error here would do more than warn."""
        return False

    def _sizes(self, sizes: Sequence[Size | Value]) -> list[Value]:
        return [self.size_value(size) for size in sizes]

    # Arrays from Python objects

    def array_input(
        self, example: np.ndarray[Any, Any], name: str | None = None, dynamic: Collection[int] = ()
    ) -> Value:
        """An input like `example`, with symbols for the `dynamic` axes that are longer than 1.

        The caller's guards must check the type, dtype, writeability, and every size and
        stride of the result's type: an int is that number; a symbolic size is at least 2; a
        symbolic stride is either a bare `stride` symbol, which may be any multiple of the item
        size, or the product of the faster axes' sizes. Strides of axes of length 1 do not matter.
        """
        if not can_hold(example):
            raise Unsupported(
                "unsupported-array", f"an array of dtype {example.dtype} or its layout"
            )
        value = self.input(ArrayType.dense(example.dtype, ()), name)

        def measured(op: type[ops.Measure], axis: int, hint: int, low: int) -> Size:
            symbol = Value(PY_INT, f"{name}.{'shape' if op is ops.Extent else 'strides'}[{axis}]")
            symbol.hint, symbol.low, symbol.high = hint, low, MAX_EXTENT
            self.graph.prologue.nodes.append(op([value], [symbol], axis=axis))
            return SizeExpr.of(symbol)

        shape = [
            measured(ops.Extent, axis, extent, 2) if axis in dynamic and extent > 1 else extent
            for axis, extent in enumerate(example.shape)
        ]
        strides: list[Size] = [stride // example.itemsize for stride in example.strides]
        if any(isinstance(extent, SizeExpr) for extent in shape):
            order = memory_order(example)
            if example.transpose(order).flags.c_contiguous:
                strides = list(ArrayType.dense(example.dtype, shape, order).strides)
            else:
                for axis, stride in enumerate(strides):
                    if isinstance(stride, int) and abs(stride) > 1 and shape[axis] != 1:
                        strides[axis] = measured(ops.Stride, axis, stride, -MAX_EXTENT)
        writeable = example.flags.writeable
        value.type = ArrayType(example.dtype, tuple(shape), tuple(strides), 0, writeable)
        return value

    def require_distinct_elements(self, array: Value) -> None:
        """Guard that no two indices of an input reach one element, as writes to it rely on."""
        type_ = array.array
        if type_.is_dense():
            return
        axes = [axis for axis, extent in enumerate(type_.shape) if extent != 1]
        span: Size = 0
        for axis in sorted(axes, key=lambda axis: abs(self.hint(type_.strides[axis]) or 0)):
            stride = type_.strides[axis]
            step = stride if (self.hint(stride) or 0) > 0 else -stride
            clears = self.compare("greater", step, span)
            if not self.guard(clears, "an array's elements are distinct"):
                raise Unsupported("unsupported-array", "an array that overlaps itself is written")
            span = span + step * (type_.shape[axis] - 1)

    def assume_apart(self, x: Value, y: Value) -> bool:
        """Whether two roots may be taken not to overlap, which only the whole graph can tell.

        Whoever builds it checks `assumed_apart` at the end, and starts again if need be.
        """
        place = self.origin and (self.origin.filename, self.origin.line)
        if place in self.overlapping_at:
            return False
        self.assumed_apart.append((x, y, place))
        return True

    def _measure(self, value: Value, order: Order) -> None:
        """Give each size that is None in the value's type a new unbacked symbol."""
        shape = list(value.shape)
        for axis, extent in enumerate(shape):
            if extent is None:
                symbol = self.emit(ops.Extent, [value], PY_INT, axis=axis)
                symbol.low, symbol.high = 0, MAX_EXTENT
                shape[axis] = SizeExpr.of(symbol)
        value.type = ArrayType.dense(value.dtype, shape, order)

    def from_python(self, node: Node, results: Sequence[Type | Unsized]) -> list[Value]:
        """Add a node whose results Python makes."""
        for spec in results:
            placeholder: Any = spec
            if isinstance(spec, Unsized):
                placeholder = ArrayType(np.dtype(spec.dtype), tuple(spec.shape), ())  # type: ignore[arg-type]
            node.add_result(placeholder)
        self.add(node)
        for value, spec in zip(node.results, results, strict=True):
            if isinstance(spec, Unsized):
                self._measure(value, spec.order)
        return node.results

    def extern(
        self,
        routine: Routine,
        args: Sequence[Value],
        results: Sequence[Type | Unsized],
        on_raise: Snapshot | None = None,
    ) -> list[Value]:
        """Call a routine. An impure one leaves by `on_raise`, or else by a new snapshot."""
        replays = routine.pure or routine.replays
        snapshot = self.replay_snapshot() if replays else on_raise or self.take_snapshot()
        node = ops.Extern(args, routine=routine, snapshot=snapshot)
        return self.from_python(node, results)

    def unbox(self, value: Value, result: Type | Unsized) -> Value:
        node = ops.Unbox([value], snapshot=self.replay_snapshot())
        return self.from_python(node, [result])[0]

    # New arrays

    def empty(self, dtype: Any, shape: Sequence[Size], order: Order = None) -> Value:
        return self.emit(ops.Empty, self._sizes(shape), ArrayType.dense(dtype, shape, order))

    def allocate(self, array: Value) -> None:
        """Make an `empty` the definition of an array that is in use already."""
        self.add(ops.Empty(self._sizes(array.shape), [array]))

    def fill(self, value: Value, shape: Sequence[Size], order: Order = None) -> Value:
        type_ = ArrayType.dense(value.dtype, shape, order)
        return self.emit(ops.Fill, [value, *self._sizes(shape)], type_)

    def iota(self, shape: Sequence[Size], axis: int) -> Value:
        return self.emit(ops.Iota, self._sizes(shape), ArrayType.dense(np.int64, shape), axis=axis)

    def map(self, fn: str, args: Sequence[Value], dtype: Any, order: Order = None) -> Value:
        """An elementwise function of at least one array."""
        shape = next(arg.shape for arg in args if arg.is_array)
        return self.emit(ops.Map, args, ArrayType.dense(dtype, shape, order), fn=fn)

    def reduce(self, fn: str, x: Value, axes: Collection[int], order: Order = None) -> Value:
        kept = [extent for axis, extent in enumerate(x.shape) if axis not in axes]
        type_ = ArrayType.dense(x.dtype, kept, order) if kept else ScalarType(x.dtype)
        return self.emit(ops.Reduce, [x], type_, fn=fn, axes=tuple(sorted(axes)))

    def scan(self, fn: str, x: Value, axis: int, order: Order = None) -> Value:
        return self.emit(ops.Scan, [x], ArrayType.dense(x.dtype, x.shape, order), fn=fn, axis=axis)

    def gather(self, x: Value, indices: Sequence[Value | Size], order: Order = None) -> Value:
        args = self._sizes(indices)
        shape = next(index.shape for index in args if index.is_array)
        return self.emit(ops.Gather, [x, *args], ArrayType.dense(x.dtype, shape, order))

    def concat(self, parts: Sequence[Value], axis: int, order: Order = None) -> Value:
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        type_ = ArrayType.dense(parts[0].dtype, shape, order)
        return self.emit(ops.Concat, parts, type_, axis=axis)

    def nonzero(self, mask: Value) -> Value:
        """The flat positions of a bool array's true elements; their count is an unbacked symbol."""
        count = self.reduce("add", self.map("convert", [mask], np.int64), range(mask.array.ndim))
        count.low, count.high, count.at_most = 0, MAX_EXTENT, (mask.array.size,)
        type_ = ArrayType.dense(np.int64, [SizeExpr.of(count)])
        return self.emit(ops.Nonzero, [mask, count], type_)

    def matmul(self, a: Value, b: Value, order: Order = None) -> Value:
        shape = *a.shape[:-1], b.shape[-1]
        return self.emit(ops.Matmul, [a, b], ArrayType.dense(a.dtype, shape, order))

    # Views

    def view(
        self, x: Value, shape: Sequence[Size], index_map: ViewMap, writeable: bool = True
    ) -> Value:
        source, inner = view_source(x)
        combined = inner.then(index_map)
        under = source.array
        strides: list[Size] = [0] * len(shape)
        for source_axis, axis, step in combined.steps:
            strides[axis] = strides[axis] + step * under.strides[source_axis]
        offset = under.offset_of(combined.starts)
        writeable = writeable and x.array.writeable
        type_ = ArrayType(x.dtype, tuple(shape), tuple(strides), offset, writeable)
        sizes = self._sizes([*combined.starts, *shape, *(step for _, _, step in combined.steps)])
        links = tuple(step[:2] for step in combined.steps)
        return self.emit(ops.View, [source, *sizes], type_, links=links)

    def permute(
        self, x: Value, axes: Sequence[int | None], shape: Sequence[Size] | None = None
    ) -> Value:
        """A view whose axis j is `axes[j]` of x, or is broadcast if that is None.

        Axes of x that are left out stay at index 0. Without `shape`, new axes have length 1.
        """
        if shape is None:
            shape = [1 if axis is None else x.shape[axis] for axis in axes]
        steps = tuple((source, j, 1) for j, source in enumerate(axes) if source is not None)
        return self.view(x, shape, ViewMap((0,) * x.array.ndim, steps))

    def strided(self, x: Value, type_: ArrayType) -> Value:
        """A view that no `ViewMap` expresses. It keeps x's root in memory, so prefer `view`."""
        sizes = self._sizes([type_.offset, *type_.shape, *type_.strides])
        return self.emit(ops.Strided, [x.root, *sizes], type_)

    # Memory

    def load(self, x: Value, indices: Sequence[Size | Value]) -> Value:
        return self.emit(ops.Load, [x, *self._sizes(indices)], ScalarType(x.dtype))

    def put(self, x: Value, indices: Sequence[Size | Value], value: Value) -> None:
        self.add(ops.Put([x, value, *self._sizes(indices)]))

    def store(self, destination: Value, source: Value, *mask: Value) -> None:
        self.add(ops.Store([destination, source, *mask]))

    def scatter(
        self,
        destination: Value,
        indices: Sequence[Size | Value],
        source: Value,
        fn: str | None = None,
    ) -> None:
        self.add(ops.Scatter([destination, source, *self._sizes(indices)], fn=fn))


class Unsized:
    """A gapless array from Python whose sizes, where None, are known only once it exists."""

    def __init__(self, dtype: Any, shape: Sequence[Size | None], order: Order = None) -> None:
        self.dtype, self.shape, self.order = dtype, shape, order
