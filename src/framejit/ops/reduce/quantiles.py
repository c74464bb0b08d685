"""Medians and quantiles: by a network for a few values, and otherwise by selecting two ranks.

NaNs rank last, so the forms that skip them differ only in their count, which each line has its own.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from framejit import ir
from framejit.ir import Builder, DType, Value, ViewMap
from framejit.ops.common.arrays import dense_type, for_each_index, lying_along, permuted, tabulated
from framejit.ops.common.dtypes import FLOAT32, FLOAT64, INT64, class_of
from framejit.ops.common.layout import named_order, without_axes
from framejit.ops.common.operands import apply, cast, operand, require_all
from framejit.ops.common.outputs import arranged
from framejit.ops.common.parsing import as_axes, as_flag
from framejit.ops.common.sizes import require
from framejit.ops.library.sorting import is_short, places_along
from framejit.ops.reduce.networks import comparisons, exchanged
from framejit.ops.reduce.reductions import term_count, with_axes_kept
from framejit.ops.table import EXTERN, Traced, attempt, call, row, unsupported
from framejit.shapes import Size

_LONGEST_NETWORK = 27
_LONGEST_MASKED = 600  # NumPy's own bound, in `_nanmedian`
_row = functools.partial(row, kind=EXTERN, falls_back=True)
_MEDIANS = "m; v; m, 0; m, 1; t; t, -1; t, (0, 1); t, 1, keepdims=True; m[mask]; s"
_QUANTILES = "m, 0.3; m, [0.25, 0.5], axis=0; v, x / 10; t, [0, 0.9, 1], -1; t, 1.0, (0, 2); v, 101"
_PERCENTILES = _QUANTILES + "; m, 75, 1; v, (5, 50)"


class _Lines:
    """The values that each result is taken from."""

    def __init__(self, b: Builder, a: Any, axis: Any) -> None:
        self.x = x = operand(b, a)
        self.axes = sorted(as_axes(b, axis, x.ndim))
        if not self.axes or not (x.dtype.kind in "biu" or x.dtype in (FLOAT32, FLOAT64)):
            raise unsupported("a quantile is compiled for arrays of plain real numbers")
        self.kept = [k for k in range(x.ndim) if k not in self.axes]
        self.shape = [x.shape[k] for k in self.kept]
        self.order = without_axes(named_order("K", x.ndim, x), self.axes)
        self.count = term_count(x, self.axes)
        needed = x.size if len(self.axes) > 1 else self.count
        require(b, needed - 1, "a quantile is not of an empty array")

    def require_c_order(self) -> None:
        if self.order != sorted(self.order):
            raise unsupported("the order of this quantile depends on the copies that NumPy makes")

    def stacked(self) -> Traced:
        """With each line along the last axis."""
        lines = permuted(self.x, [*self.kept, *self.axes])
        return call(lines.b, np.reshape, lines, (*self.shape, self.count))

    def skipping_nans(
        self, extra: Sequence[Size], statistic: Callable[[Traced, Traced], Traced]
    ) -> Traced:
        """A function of each line and its count of numbers. The `extra` axes are its own."""
        b, lines = self.x.b, self.stacked()
        self.require_c_order()
        require(b, self.x.size - 1, "a quantile is not of an empty array")
        counts = call(b, np.sum, lines == lines, -1)
        require_all(counts > 0, "a line has more than NaNs")
        if not self.shape:
            return arranged(statistic(lines, counts), extra, None)
        order = [*range(len(extra), len(extra) + len(self.shape)), *range(len(extra))]
        if not b.runs_on_cpu:
            return arranged(statistic(lines, counts), [*extra, *self.shape], order)
        result = b.empty(_mean_dtype(lines), [*extra, *self.shape], order)

        def of_line(outer: Sequence[Size]) -> None:
            line = b.view(lines.value, [self.count], ViewMap((*outer, 0), ((len(outer), 0, 1),)))
            found = statistic(Traced(b, line), Traced(b, b.load(counts.value, outer)))
            for_each_index(
                b,
                extra,
                lambda k: b.put(result, [*k, *outer], b.load(found.value, k) if k else found.value),
            )

        for_each_index(b, self.shape, of_line)
        return Traced(b, result)


def _at_ranks(lines: Traced, low: Traced, high: Traced) -> list[Traced]:
    b, outer = lines.b, lines.shape[:-1]
    if lines.dtype.itemsize < 4:
        lines = cast(b, lines, np.int32)
    shapes = [(*low.shape, *outer), (*high.shape, *outer), outer]
    results = [Value(dense_type(lines.dtype, shape)) for shape in shapes]
    args = [lines.value, low.value, high.value]
    b.add(ir.OrderStatistics(args, results, snapshot=b.replay_snapshot()))
    return [Traced(b, result) for result in results]


def _at_own_ranks(lines: Traced, low: Traced, high: Traced) -> list[Traced]:
    """As `_at_ranks`, with ranks for each line. A GPU sorts all the lines at once."""
    b, ordered = lines.b, call(lines.b, np.sort, lines)
    outer = [b.iota(low.shape, axis) for axis in range(low.ndim - lines.ndim + 1, low.ndim)]
    ranked = (b.gather(ordered.value, [*outer, cast(b, rank, INT64).value]) for rank in (low, high))
    return [*(Traced(b, values) for values in ranked), ordered[..., -1]]


def _unless_nan(result: Traced, last: Traced) -> Traced:
    if last.dtype.kind != "f":
        return result
    return apply("where", last != last, cast(last.b, last, result.dtype), result)


def _mean_dtype(x: Traced) -> DType:
    return x.dtype if x.dtype.kind == "f" else FLOAT64


def _mean_of(middle: Sequence[Traced]) -> Traced:
    b, dtype = middle[0].b, _mean_dtype(middle[0])
    return sum((cast(b, item, dtype) for item in middle), cast(b, 0, dtype)) / len(middle)


def _short_median(lines: _Lines, outer: Sequence[Size]) -> Traced:
    x = lines.x
    items = [Traced(x.b, x.b.load(x.value, at)) for at in places_along(x, lines.axes, outer)]
    ranks = range((len(items) - 1) // 2, len(items) // 2 + 1)
    ranked = exchanged(items, comparisons(len(items), ranks), operator.lt)
    result = _mean_of([ranked[rank] for rank in ranks])
    if x.dtype.kind != "f":
        return result
    has_nan = functools.reduce(operator.or_, (item != item for item in items))
    return apply("where", has_nan, np.nan, result)


def _middle(lines: Traced, count: Traced, averages: Traced | bool = False) -> tuple[Traced, Traced]:
    """The median of the lowest `count`, and what is NaN if the line has one."""
    low, high, last = (_at_own_ranks if count.ndim else _at_ranks)(
        lines, (count - 1) >> 1, count >> 1
    )
    is_single = ((count & 1) == 1) & ~cast(lines.b, averages, bool)
    return apply("where", is_single, _mean_of([low]), _mean_of([low, high])), last


def _long_medians(lines: _Lines) -> Traced:
    result = _unless_nan(*_middle(lines.stacked(), operand(lines.x.b, lines.count)))
    return arranged(result, lines.shape, lines.order)


@_row(np.median, samples=_MEDIANS)
def _median(b: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    lines = _Lines(b, a, axis)
    if len(lines.axes) > 1:
        lines.require_c_order()
    if is_short(lines.x, lines.axes, _LONGEST_NETWORK):
        median = functools.partial(_short_median, lines)
        result = tabulated(b, _mean_dtype(lines.x), lines.shape, median, lines.order)
    else:
        result = _long_medians(lines)
    return with_axes_kept(result, lines.x.ndim, lines.axes) if as_flag(b, keepdims) else result


@_row(np.nanmedian, samples=_MEDIANS)
def _nanmedian(b: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    lines = _Lines(b, a, axis)
    # For many short lines NumPy averages a middle value with itself, which may overflow.
    averages = bool(lines.shape) and operand(b, lines.count) < _LONGEST_MASKED
    result = lines.skipping_nans((), lambda line, count: _middle(line, count, averages)[0])
    return with_axes_kept(result, lines.x.ndim, lines.axes) if as_flag(b, keepdims) else result


def _shares(whole: int, lines: _Lines, q: Any) -> Traced:
    share = operand(lines.x.b, q)
    lines.require_c_order()
    is_exact = lines.x.dtype == FLOAT64 or lines.x.dtype.kind in "iu"
    if not is_exact and (lines.x.dtype != FLOAT32 or lines.x.b.runs_on_cpu):
        raise unsupported("NumPy's versions differ in how they round this quantile")
    share = share if whole == 1 else share / whole
    if share.dtype != FLOAT64 or share.ndim > 1:
        raise unsupported("a quantile is compiled for a float64 or a vector of them")
    require_all((share >= 0) & (share <= 1), "a quantile is between 0 and 1")
    return share


def _rounded(result: Traced, function: Any, lines: _Lines, q: Any) -> Traced:
    """To the dtype that this NumPy gives for float32, which depends on the class of the shares."""
    if lines.x.dtype != FLOAT32:
        return result
    b, cls = result.b, class_of(q)
    share = (
        cls(0)
        if cls in (int, float)
        else np.zeros((1,) * operand(b, q).ndim, operand(b, q).dtype)[()]
    )
    return cast(b, result, attempt(function, np.ones(2, FLOAT32), share).dtype)


def _interpolated(lines: Traced, count: Traced, share: Traced) -> tuple[Traced, Traced]:
    """As `_middle`, for quantiles."""
    b, last = lines.b, count - 1
    place = last * (lying_along(share, 0, lines.ndim) if share.ndim and count.ndim else share)
    rank = apply("maximum", apply("minimum", cast(b, place, INT64), last), 0)
    select = _at_own_ranks if count.ndim else _at_ranks
    *ranked, greatest = select(lines, rank, apply("minimum", rank + 1, last))
    below, above = (cast(b, values, lines.dtype) for values in ranked)
    part, gap = place - rank, above - below
    if part.ndim and not count.ndim:
        part = lying_along(part, 0, lines.ndim)
    return apply("where", part >= 0.5, above - gap * (1 - part), below + gap * part), greatest


@_row(np.quantile, samples=_QUANTILES, given=[1])
@_row(np.percentile, samples=_PERCENTILES, given=[100])
def _quantile(whole: int, b: Builder, a: Any, q: Any, axis: Any = None) -> Any:
    lines = _Lines(b, a, axis)
    share = _shares(whole, lines, q)
    result = _unless_nan(*_interpolated(lines.stacked(), operand(b, lines.count), share))
    result = _rounded(result, np.quantile if whole == 1 else np.percentile, lines, q)
    return arranged(result, [*share.shape, *lines.shape], None)


@_row(np.nanquantile, samples=_QUANTILES, given=[1])
@_row(np.nanpercentile, samples=_PERCENTILES, given=[100])
def _nanquantile(whole: int, b: Builder, a: Any, q: Any, axis: Any = None) -> Any:
    lines = _Lines(b, a, axis)
    share = _shares(whole, lines, q)
    if lines.x.dtype == FLOAT32:
        raise unsupported("NumPy's versions differ in the dtype of this quantile")
    return lines.skipping_nans(share.shape, lambda line, n: _interpolated(line, n, share)[0])
