"""Looking up, picking and convolving."""

from __future__ import annotations

import functools
import operator
from typing import Any

import numpy as np

from framejit import ir, shapes
from framejit.ir import Builder
from framejit.ops.common import operands, outputs, overlaps, sizes
from framejit.ops.common.arrays import broadcast_to, copied, dense_type
from framejit.ops.common.dtypes import BOOL, FLOAT64, INT64, class_of, result_type
from framejit.ops.common.operands import apply, as_array, cast, operand, require_all
from framejit.ops.common.parsing import as_axis, as_sizes
from framejit.ops.reduce.reductions import fold
from framejit.ops.shape.indexing import along
from framejit.ops.shape.joining import pad
from framejit.ops.shape.selection import Selection, checked_positions, choose, taken, unravelled
from framejit.ops.shape.views import along_or_flat, flat, windows
from framejit.ops.table import Traced, attempt, call, is_among, raises, row, unsupported
from framejit.shapes import Size

_OMITTED = object()

_MAX_COMPARED = 8
_KERNELS = "v, w[:3]; v, w[:2], 'same'; v, [1, x, 2], 'valid'; v[:2], w, 'full'; v, w, 'same'"


@row(np.flatnonzero, samples="mask; v; s")
def flatnonzero(b: Builder, a: Any) -> Any:
    x = operand(b, a)
    return Traced(b, b.nonzero(cast(b, x if x.ndim else flat(b, x), BOOL).value))


@row(np.nonzero, np.ndarray.nonzero, samples="mask; v; t > 0")
def nonzero(b: Builder, a: Any) -> Any:
    x = operand(b, a)
    if not x.ndim:
        raise raises("a scalar has no positions")
    return tuple(unravelled(flatnonzero(b, x), x.shape))


@row(np.argwhere, samples="mask; v")
def argwhere(b: Builder, a: Any) -> Any:
    if not operand(b, a).ndim:
        raise unsupported("`argwhere` of a scalar is not fused")
    return call(b, np.stack, nonzero(b, a), 1)


@row(np.unravel_index, samples="k, m.shape; abs(i), (2, 3); m.argmax(), m.shape; 99, (2, 2)")
def unravel_index(b: Builder, indices: Any, shape: Any) -> Any:
    index, extents = _integers(b, indices), as_sizes(b, shape)
    for size in extents:
        sizes.require(b, size - 1, "a dimension is positive")
    sizes.require_modest(b, extents)
    require_all((index >= 0) & (index < shapes.product(extents)), "a flat index is in bounds")
    return tuple(copied(x) for x in unravelled(cast(b, index, INT64), extents))


@row(
    np.ravel_multi_index,
    samples="(abs(i), i * i), (2, k); abs(i)[None], (3,); (1, k), m.shape; "
    "(i, i), (9, 9), mode='wrap'; (i, i), (9, 9)",
)
def ravel_multi_index(b: Builder, multi_index: Any, dims: Any) -> Any:
    extents = as_sizes(b, dims)
    if class_of(multi_index) not in (tuple, list, np.ndarray) or not extents:
        raise unsupported("the coordinates are not a sequence")
    if isinstance(multi_index, Traced) and (multi_index.is_object or not multi_index.ndim):
        raise unsupported("the number of coordinates is not known")
    coordinates = [cast(b, _integers(b, each), INT64) for each in multi_index]
    if len(coordinates) != len(extents):
        raise raises("the coordinates and the sizes differ in number")
    position, total = cast(b, 0, INT64), cast(b, 1, FLOAT64)
    for index, size in zip(coordinates, extents, strict=True):
        sizes.require(b, size - 1, "a dimension is positive")
        require_all((index >= 0) & (index < size), "a coordinate is in bounds")
        position, total = position * size + index, total * size
    require_all(total < 2.0**62, "the sizes fit in an index")
    return outputs.like_ufunc(position, *coordinates)


def _integers(b: Builder, indices: Any) -> Traced:
    index = operand(b, indices)
    if index.dtype.kind not in "iu" or index.dtype == np.uint64:
        raise unsupported("the indices are not of a dtype that fits in int64")
    return index


def _by_mode(index: Traced, size: Size, mode: Any) -> Traced:
    if not is_among(mode, "raise", "wrap", "clip"):
        raise unsupported("this `mode` is not compiled")
    if mode == "raise":
        return index
    sizes.require(index.b, size - 1, "there is something to pick from")
    wide = cast(index.b, index, INT64)
    return wide % size if mode == "wrap" else wide.clip(0, size - 1)


@row(np.take, np.ndarray.take, samples="v, i; m, i; m, i, 1; t, k, 1; v, k; v, i * 9, mode='wrap'")
def take(
    b: Builder, a: Any, indices: Any, axis: Any = None, out: Any = None, mode: Any = "raise"
) -> Any:
    if out is not None and overlaps.may_meet(outputs.require_writeable(out), indices):
        overlaps.by_numpy(np.take, out, a, indices, axis, out, mode)
        return out
    x, axis = along_or_flat(b, a, axis)
    picked = x[along(axis, _by_mode(_integers(b, indices), x.shape[axis], mode))]
    return outputs.delivered(outputs.arranged(picked, picked.shape, None), out)


@row(np.put, np.ndarray.put, samples="v, i, 7; m, i, w[:4]; v, k * 9, s, 'clip'")
def put(b: Builder, a: Any, ind: Any, v: Any, mode: Any = "raise") -> None:
    index = flat(b, _by_mode(_integers(b, ind), outputs.require_writeable(a).size, mode))
    source = operands.assigned(b, v, a.dtype)
    if not a.ndim or outputs.may_repeat(a):
        raise unsupported("`put` into a 0-d array, or one that overlaps itself, is not compiled")
    if source.ndim:
        source = flat(b, source)
        if not sizes.is_equal(b, source.size, index.size):
            raise unsupported("`put` would repeat or cut its values")
    coordinates = unravelled(checked_positions(index, a.size), a.shape)
    b.scatter(a.value, [x.value for x in coordinates], broadcast_to(source, index.shape).value)


@row(np.putmask, samples="m, mask, 2; m, mask, n")
def putmask(b: Builder, a: Any, /, mask: Any, values: Any) -> None:
    source, chosen = operands.weak_operand(b, values), cast(b, operand(b, mask), BOOL)
    if result_type(outputs.require_writeable(a), source) != a.dtype or not a.ndim:
        raise unsupported("`putmask` is compiled for values that fit the array's dtype")
    source = cast(b, source, a.dtype)
    for x in (chosen, source) if source.ndim else (chosen,):
        if not sizes.have_one_shape(x, a):
            raise unsupported("`putmask` is compiled for arrays of one shape")
    choose(a, chosen, source)


def _along_axis(b: Builder, x: Traced, indices: Any, axis: Any) -> Selection:
    index, axis = _integers(b, indices), as_axis(b, axis, x.ndim)
    if index.ndim != x.ndim:
        raise raises("the indices and the array differ in their number of dimensions")
    lines = call(b, np.indices, [1 if k == axis else n for k, n in enumerate(x.shape)], sparse=True)
    return Selection(x, dict(enumerate(lines)) | {axis: index}, 0)


@row(np.take_along_axis, samples="m, i[None], 1; t, t.argmax(1, keepdims=True), 1; m, i, None")
def take_along_axis(b: Builder, arr: Any, indices: Any, axis: Any = _OMITTED) -> Any:
    if axis is _OMITTED:
        attempt(np.take_along_axis, np.empty(0), np.empty(0, int))  # older releases need an axis
        axis = -1
    x, axis = along_or_flat(b, arr, axis)
    return _along_axis(b, x, indices, axis).read()


@row(np.put_along_axis, samples="m, i[None], 3, 1; m, m.argmin(0)[None], v, 0")
def put_along_axis(b: Builder, arr: Any, indices: Any, values: Any, axis: Any) -> None:
    if outputs.may_repeat(outputs.require_writeable(arr)) or overlaps.may_rewrite_indices(
        arr, indices
    ):
        return overlaps.by_numpy(np.put_along_axis, arr, arr, indices, values, axis)
    _along_axis(b, arr, indices, axis).write(operands.assigned(b, values, arr.dtype))


@row(np.compress, samples="mask[0], v; mask[0], m, 1")
def compress(b: Builder, condition: Any, a: Any, axis: Any = None) -> Any:
    if operand(b, condition).ndim != 1:
        raise raises("the condition is not a vector")
    return take(b, a, flatnonzero(b, condition), axis)


@row(np.extract, samples="mask, m")
def extract(b: Builder, condition: Any, arr: Any) -> Any:
    return take(b, arr, flatnonzero(b, condition))


@row(np.ndarray.compress, samples="v, mask[0]; m, mask[0], 1")
def compress_method(b: Builder, a: Any, /, condition: Any, axis: Any = None) -> Any:
    return compress(b, condition, a, axis)


@row(np.isin, samples="m, [1, 2]; i, (k, 0), invert=True; m, v; s, [1]")
def isin(
    b: Builder, element: Any, test_elements: Any, assume_unique: Any = False, invert: Any = False
) -> Any:
    x, wanted = operand(b, element), flat(b, test_elements)
    if not isinstance(wanted.size, int) or not 0 < wanted.size <= _MAX_COMPARED:
        raise unsupported("`isin` is fused only for a few values")
    found = functools.reduce(operator.or_, (x == each for each in wanted))
    return as_array(b, outputs.arranged(~found if invert else found, x.shape, None))


@row(np.choose, samples="mask * 1, [m, n]; abs(i), (v[:4], 2)")
def choose_(b: Builder, a: Any, choices: Any) -> Any:
    index = _integers(b, a)
    if not isinstance(choices, list | tuple) or not choices:
        raise unsupported("`choose` is fused only for a list of choices")
    require_all((index >= 0) & (index < len(choices)), "each choice exists")
    masks = [index == k for k in range(len(choices))]
    return operand(b, call(b, np.select, masks, choices, choices[0]))


def insertion_points(table: Traced, keys: Traced, right: bool) -> Traced:
    b = table.b
    if not b.decide(b.compare("greater", table.size, 0), True, "a sorted array is not empty"):
        return outputs.arranged(cast(b, 0, INT64), keys.shape, None)
    b.graph.rounds_differently = True  # NumPy ends up elsewhere in a table that is not sorted.
    args, type_ = [table.value, keys.value], dense_type(INT64, keys.shape)
    return Traced(b, b.emit(ir.InsertionPoints, args, type_, right=right))


@row(
    np.searchsorted,
    np.ndarray.searchsorted,
    samples="abs(v).cumsum(), m; np.sort(v), v, 'right'; np.sort(v), x; [0, 1], k, side='right'",
)
def searchsorted(b: Builder, a: Any, v: Any, side: Any = "left") -> Any:
    table, keys = operand(b, a), operand(b, v)
    dtype = result_type(table, keys)
    if table.ndim != 1 or dtype.kind == "c" or not is_among(side, "left", "right"):
        raise unsupported("this search is not fused")
    return insertion_points(cast(b, table, dtype), cast(b, keys, dtype), side == "right")


@row(np.digitize, samples="x, [0, 1, 2]; m, np.sort(v); v, np.sort(v), True")
def digitize(b: Builder, x: Any, bins: Any, right: Any = False) -> Any:
    edges = operand(b, bins)
    if edges.ndim != 1 or "c" in (edges.dtype.kind, operand(b, x).dtype.kind):
        raise raises("the bins are not a real vector")
    require_all(edges[1:] >= edges[:-1], "the bins increase")
    return searchsorted(b, edges, x, "left" if right else "right")


@row(np.interp, samples="x, [0, 1, 2], [5, k, 1]; m, np.sort(v), w; v, np.sort(v), w, -1, x")
def interp(b: Builder, x: Any, xp: Any, fp: Any, left: Any = None, right: Any = None) -> Any:
    given = [operand(b, each) for each in (x, xp, fp)]
    if any(each.dtype.kind == "c" for each in given) or given[1].ndim != 1:
        raise unsupported("this interpolation is not fused")
    if any(end is not None and operand(b, end).ndim for end in (left, right)):
        raise raises("`left` or `right` is not a scalar")
    at, knots, values = (cast(b, each, FLOAT64) for each in given)
    (size,) = sizes.common_shape(b, knots.shape, values.shape)
    if not b.decide(b.compare("greater", size, 1), True, "there are two points"):
        raise unsupported("an interpolation between fewer than two points is not fused")
    below = apply("minimum", insertion_points(knots, at, True) - 1, operand(b, size - 2))
    below = apply("maximum", below, 0)

    x0, x1, y0, y1 = (taken(table, k) for table in (knots, values) for k in (below, below + 1))
    slope = (y1 - y0) / (x1 - x0)
    # With infinite values, NumPy tries from the other end, and then takes a flat segment's value.
    result = slope * (at - x0) + y0
    result = apply("where", result != result, slope * (at - x1) + y1, result)
    result = apply("where", ((result != result) & (y0 == y1)) | (at == x0), y0, result)
    for beyond, value in (
        (at == knots[-1], values[-1]),
        (at > knots[-1], values[-1] if right is None else right),
        (at < knots[0], values[0] if left is None else left),
        (at != at, at),
    ):
        result = apply("where", beyond, cast(b, operand(b, value), FLOAT64), result)
    return outputs.arranged(result, at.shape, None)


@row(np.convolve, samples=_KERNELS, given=[True])
@row(np.correlate, samples=_KERNELS, given=[False])
def _correlated(flip: bool, b: Builder, a: Any, v: Any, mode: Any = ...) -> Any:
    signal, kernel = operand(b, a), operand(b, v)
    mode = ("full" if flip else "valid") if mode is ... else mode
    if signal.ndim != 1 or kernel.ndim != 1 or not is_among(mode, "full", "same", "valid"):
        raise unsupported("this convolution is not fused")
    if b.decide(b.compare("less", signal.size, kernel.size), False, "the kernel is the shorter"):
        if not flip:
            raise unsupported("a correlation with the longer array second is not fused")
        signal, kernel = kernel, signal
    dtype, width = result_type(signal, kernel), kernel.size
    sizes.require(b, width - 1, "a kernel is not empty")
    signal, kernel = (operands.widened(b, x, dtype) for x in (signal, kernel))
    kernel = kernel[::-1] if flip else kernel.conj()
    if mode != "valid":
        require_all(np.isfinite(kernel), "a kernel is finite, so that padding adds nothing")
        before = width - 1 if mode == "full" else b.size_function("floor_divide", width, 2)
        signal = pad(b, signal, (before, width - 1 if mode == "full" else width - 1 - before))
    return cast(b, fold("add", windows(b, signal, width) * kernel, [1]), dtype)
