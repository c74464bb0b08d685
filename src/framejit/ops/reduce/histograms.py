"""Counting into bins."""

from __future__ import annotations

from typing import Any

import numpy as np

from framejit import ir
from framejit.ir import Builder
from framejit.ir.builder import MAX_EXTENT
from framejit.ops.common.arrays import broadcast_to, copied, section
from framejit.ops.common.dtypes import FLOAT32, FLOAT64, INT64, class_of, result_type
from framejit.ops.common.operands import apply, as_array, cast, operand, require_all, weak_operand
from framejit.ops.common.parsing import as_size
from framejit.ops.common.sizes import common_shape, require
from framejit.ops.reduce.reductions import fold
from framejit.ops.reduce.searching import insertion_points
from framejit.ops.shape.selection import taken
from framejit.ops.table import Traced, call, row, unsupported
from framejit.shapes import Size


def _binned(index: Traced, length: Size, weights: Traced | None, by_blocks: bool = False) -> Traced:
    """Totals by an index that is in range. `by_blocks` says that NumPy adds up partial ones."""
    b = index.b
    terms = cast(b, 1, INT64) if weights is None else broadcast_to(weights, index.shape)
    totals = b.fill(cast(b, 0, terms.dtype).value, [length])
    b.add(ir.Scatter([totals, terms.value, index.value], fn="add", any_order=by_blocks))
    return Traced(b, totals)


@row(np.bincount, samples="abs(i); abs(i), w[:4]; abs(i), minlength=k + 3; i; mask[0]")
def bincount(b: Builder, x: Any, /, weights: Any = None, minlength: Any = 0) -> Any:
    index, least = operand(b, x), as_size(b, minlength)
    if index.ndim != 1 or not np.can_cast(index.dtype, INT64):
        raise unsupported("`bincount` takes a vector of integers")
    limit = min(MAX_EXTENT, 256**index.dtype.itemsize)  # which the passes can see
    index = cast(b, index, INT64)
    require(b, least, "`minlength` is not negative")
    lowest, largest = (fold(fn, index, [0]) for fn in ("minimum", "maximum"))
    require_all((lowest >= 0) & (largest < MAX_EXTENT), "the counted integers are not negative")
    if weights is not None:
        weights = cast(b, operand(b, weights), FLOAT64)
        require(b, common_shape(b, weights.shape, index.shape)[0] - 1, "there are weights to add")
    highest = apply("minimum", largest, limit).value
    return _binned(index, b.size_function("maximum", b.size(highest) + 1, least), weights)


def _limits(x: Traced, limits: Any) -> tuple[Any, Any]:
    if limits is None:
        return x.min(), x.max()
    if not isinstance(limits, tuple | list) or len(limits) != 2:
        raise unsupported("a histogram's range is not a pair")
    return weak_operand(x.b, limits[0]), weak_operand(x.b, limits[1])


def _given_edges(b: Builder, bins: Any) -> Traced:
    edges = as_array(b, bins)
    if edges.ndim != 1 or edges.dtype.kind not in "iuf":
        raise unsupported("a histogram's edges are not a real vector")
    require(b, edges.size - 2, "there is a bin")
    require_all(edges[:-1] <= edges[1:], "the edges increase")
    return edges


def _bins_between(edges: Traced, x: Traced) -> Traced:
    """Each element's bin, or the number of bins if it is in none."""
    table, keys = (cast(x.b, each, result_type(edges, x)) for each in (edges, x))
    index = insertion_points(table, keys, right=True) - 1 - (x == edges[-1])
    return apply("where", index < 0, operand(x.b, edges.size - 1), index)


def _even_bins(x: Traced, count: Size, limits: Any) -> tuple[Traced, Traced]:
    """The edges of equal bins, and each element's bin, or `count` if it is in none."""
    b = x.b
    require(b, count - 1, "there is a bin")
    first, last = _limits(x, limits)
    dtype = result_type(first, last, x)
    dtype = dtype if dtype.kind == "f" else FLOAT64
    edges = call(b, np.linspace, first, last, count + 1, dtype=dtype)
    require_all(
        (edges[:-1] < edges[1:]) & np.isfinite(edges[1:] - edges[:-1]),
        "the bins have a finite width",
    )
    inside, x = (x >= first) & (x <= last), cast(b, x, dtype)
    # The estimate may be one off beside an edge. The edges decide, as they do in NumPy.
    origin, end, wide = (cast(b, each, FLOAT64) for each in (first, last, x))
    estimate = apply("where", inside, (wide - origin) * (operand(b, count) / (end - origin)), 0.0)
    index = apply("maximum", apply("minimum", cast(b, estimate, INT64), operand(b, count - 1)), 0)
    lower, upper = (taken(edges, k) for k in (index, index + 1))
    index = index - ((x < lower) & (index > 0)) + ((x >= upper) & (index < count - 1))
    return edges, apply("where", inside, index, operand(b, count))


@row(
    np.histogram,
    samples="m; v, 4, (0, 3); m, k, (-1, x), weights=n; v, [0, 1, 2.5, 9]; m, 3, density=True; "
    "v, 'auto'; m, np.sort(v), weights=n",
)
def histogram(
    b: Builder, a: Any, bins: Any = 10, range: Any = None, density: Any = None, weights: Any = None
) -> Any:
    x = operand(b, a)
    if x.dtype.kind not in "iuf" or x.dtype.itemsize < 4 * (x.dtype.kind == "f") or not x.ndim:
        raise unsupported("this histogram is not fused")
    if weights is not None:
        weights = operand(b, weights)
        common_shape(b, weights.shape, x.shape)
        if weights.dtype.kind != "f":
            raise unsupported("a histogram is fused only for real weights")
    if class_of(bins) in (list, tuple, np.ndarray):
        edges = _given_edges(b, bins)
        count = edges.size - 1
        if weights is not None:
            require_all(
                np.isfinite(weights), "the weights are finite, as NumPy subtracts their sums"
            )
        index = _bins_between(edges, x)
    else:
        count = as_size(b, bins)
        edges, index = _even_bins(x, count, range)
    wide = None if weights is None else cast(b, weights, FLOAT64)
    totals = _binned(index, count + 1, wide, by_blocks=True)
    dtype = INT64 if weights is None else weights.dtype
    totals = copied(cast(b, section(totals, 0, 0, count), dtype))
    if density:
        totals = totals / cast(b, np.diff(edges), FLOAT64) / totals.sum()
    return totals, edges


def _edges_for(x: Traced, bins: Any, limits: Any) -> Traced:
    b = x.b
    if class_of(bins) in (list, tuple, np.ndarray):
        return _given_edges(b, bins)
    count, (first, last) = as_size(b, bins), _limits(x, limits)
    require(b, count - 1, "there is a bin")
    span = cast(b, operand(b, last), FLOAT64) - cast(b, operand(b, first), FLOAT64)
    require_all(np.isfinite(span) & (span > 0), "a range is finite")
    return call(b, np.linspace, first, last, count + 1)


@row(
    np.histogram2d,
    samples="v, w, 3; v, w; v, w, (k, 4), [(0, 3), (-1, x)], weights=v; v, w, [0, 1, 2.5]; "
    "v, w, ([0, 1, 4], 2), density=True",
)
def histogram2d(
    b: Builder,
    x: Any,
    y: Any,
    bins: Any = 10,
    range: Any = None,
    density: Any = None,
    weights: Any = None,
) -> Any:
    samples = [operand(b, x), operand(b, y)]
    dtype = result_type(*samples)
    is_plain = dtype.kind in "iu" or dtype in (FLOAT32, FLOAT64)
    if not is_plain or any(each.ndim != 1 for each in samples):
        raise unsupported("this histogram is not fused")
    shape = common_shape(b, samples[0].shape, samples[1].shape)
    ranges = (None, None) if range is None else range
    if not isinstance(ranges, list | tuple) or len(ranges) != 2:
        raise unsupported("a histogram's ranges are not a pair")
    if not isinstance(bins, list | tuple) or len(bins) != 2:
        if class_of(bins) in (list, tuple, np.ndarray):
            bins = as_array(b, bins)
            require(b, bins.size - 3, "these are edges, and not a pair of counts")
        bins = bins, bins
    axes, cell, inside = [], cast(b, 0, INT64), cast(b, True, bool)
    for sample, own, limits in zip(samples, bins, ranges, strict=True):
        values = cast(b, sample, dtype)
        axes.append(edges := _edges_for(values, own, limits))
        index = _bins_between(edges, values)
        cell, inside = cell * (edges.size - 1) + index, inside & (index < edges.size - 1)
    if weights is not None:
        weights = operand(b, weights)
        if weights.ndim != 1 or not np.can_cast(weights.dtype, FLOAT64):
            raise unsupported("a histogram is fused only for a vector of real weights")
        common_shape(b, weights.shape, shape)
        weights = cast(b, weights, FLOAT64)
    rows, columns = (edges.size - 1 for edges in axes)
    cell = apply("where", inside, cell, operand(b, rows * columns))
    totals = section(_binned(cell, rows * columns + 1, weights), 0, 0, rows * columns)
    table = copied(cast(b, totals.reshape(rows, columns), FLOAT64))
    if density:
        table = table / np.diff(axes[0])[:, None] / np.diff(axes[1]) / table.sum()
    return table, *axes
