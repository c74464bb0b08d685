"""Cutting arrays into tiles, and the few things that tiled code asks of the compiler.

Most functions here have two bodies: a plain one, and the row that the tracer uses in its place. The
rows of the views skip the clamps and checks of NumPy's slices. Those would hide from the compiler
that tiles are disjoint and of equal shape, and their callers keep them in range by construction.
"""

from __future__ import annotations

import os
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias, TypeVar

import numpy as np
from numpy.lib.stride_tricks import as_strided

from framejit import ir
from framejit.ir import PY_INT, Builder, Value, ViewMap
from framejit.ops import table
from framejit.ops.common import arrays
from framejit.ops.common.parsing import as_axis, as_int, as_size
from framejit.ops.table import Row, Traced
from framejit.shapes import Size, SizeExpr

Array: TypeAlias = np.ndarray[Any, Any]
_Function = TypeVar("_Function", bound=Callable[..., Any])
_Item = TypeVar("_Item")
_UNKNOWN_SIZE = 64


def traced_as(trace: Callable[..., Any]) -> Callable[[_Function], _Function]:
    def attach(function: _Function) -> _Function:
        vars(function)["__framejit_row__"] = Row(f"framejit.nn.{function.__name__}", trace)
        return function

    return attach


def _opaque(b: Builder, size: Size, low: int, high: int) -> Value:
    """The size as a symbol of which the compiler knows only these bounds."""
    symbol = b.emit(ir.Scalar, [b.size_value(size)], PY_INT, fn="identity")
    symbol.low, symbol.high = low, high
    return symbol


@traced_as(lambda b, value: table.constant(value))
def fixed(value: _Item) -> _Item:
    """A number, or a tuple of them, that compiled code is specialised on."""
    return value


def _typical(b: Builder, size: Any) -> int:
    hint = b.hint(as_size(b, size))
    return _UNKNOWN_SIZE if hint is None else hint


@traced_as(_typical)
def typical(size: int) -> int:
    """What a size was when the code was compiled. It is not guarded, so it may only steer speed."""
    return size


@traced_as(lambda b: b.runs_on_cpu)
def wants_small_tiles() -> bool:
    """Whether a tile goes to one core. A GPU, like NumPy itself, prefers few and large steps."""
    return False


@traced_as(lambda b: True)
def is_compiled() -> bool:
    return False


@traced_as(lambda b: os.cpu_count() or 1)
def processors() -> int:
    """How many threads could share small tiles. Tiles affect rounding, so not how many will."""
    return 1


def _unsaved(b: Builder, product: Traced) -> Traced:
    if isinstance(node := product.value.node, ir.Matmul):
        node.recompute = True
    return product


@traced_as(_unsaved)
def unsaved(product: Array) -> Array:
    """A matrix product that a gradient computes again, instead of keeping it from every tile."""
    return product


def _coarse(b: Builder, product: Traced) -> Traced:
    if isinstance(node := product.value.node, ir.Matmul):
        node.is_coarse = True
    return product


@traced_as(_coarse)
def coarse(product: Array) -> Array:
    """A product of widened float8 matrices that may be left to the float8 tensor cores."""
    return product


def block_count(total: int, size: int) -> int:
    return (total + size - 1) // size


def _block(b: Builder, index: Any, size: Any, total: Any) -> Any:
    size = as_int(b, size)
    start, total = as_size(b, index) * size, as_size(b, total)
    if not isinstance(total, SizeExpr) and (total <= size or total % size == 0):
        return start, min(total, size)
    if size == 1:
        return start, 1
    rest = b.size_function("minimum", total - start, size)
    return start, _opaque(b, b.size_function("maximum", rest, 1), 1, size)


@traced_as(_block)
def block(index: int, size: int, total: int) -> tuple[int, int]:
    """The start and length of one of `block_count(total, size)` blocks. The last may be short."""
    return index * size, min(size, total - index * size)


def _section(b: Builder, x: Traced, axis: Any, start: Any, length: Any) -> Traced:
    return arrays.section(x, as_axis(b, axis, x.ndim), as_size(b, start), as_size(b, length))


@traced_as(_section)
def section(x: Array, axis: int, start: int, length: int) -> Array:
    """A slice along one axis, which has to be in range."""
    return x[(*[slice(None)] * (axis % x.ndim), slice(start, start + length))]


def _windows(b: Builder, x: Traced, kernel: Any, counts: Any, stride: Any, dilation: Any) -> Traced:
    dims, (kernel, stride, dilation) = len(kernel), table.constant((kernel, stride, dilation))
    steps = [(1, 0, 1), (0, dims + 1, 1)]
    for axis in range(dims):
        steps += [(2 + axis, 1 + axis, dilation[axis]), (2 + axis, dims + 2 + axis, stride[axis])]
    shape = [x.shape[1], *kernel, x.shape[0], *(as_size(b, count) for count in counts)]
    return Traced(b, b.view(x.value, shape, ViewMap((0,) * x.ndim, tuple(steps)), writeable=False))


@traced_as(_windows)
def windows(
    x: Array,
    kernel: Sequence[int],
    counts: Sequence[int],
    stride: Sequence[int],
    dilation: Sequence[int],
) -> Array:
    """A `(channels, *kernel, batch, *counts)` view of `(batch, channels, *space)`, all in range."""
    batch, channel, *space = x.strides
    strides = channel, *np.multiply(space, dilation), batch, *np.multiply(space, stride)
    return as_strided(x, (x.shape[1], *kernel, x.shape[0], *counts), strides, writeable=False)


def _rolled(b: Builder, count: Any) -> Any:
    return count if isinstance(count, Traced) or count < 2 else _opaque(b, count, count, count)


@traced_as(_rolled)
def rolled(count: int) -> int:
    """The count of a loop over tiles. Unrolled, they would share neither memory nor threads."""
    return count


def for_each(counts: Sequence[int], body: Callable[..., None]) -> None:
    """Call `body(*index)` in a nest of loops, one per count.

    Three levels are written out, because one graph can inline only so many recursive calls.
    """
    first, second, third = [rolled(count) for count in (1, 1, *counts)[-3:]]

    def nest(*index: int) -> None:
        for i in range(first):
            for j in range(second):
                for k in range(third):
                    body(*(*index, i, j, k)[-len(counts) :])

    if len(counts) > 3:
        for_each(counts[:-3], nest)
    else:
        nest()
