"""Sorting. The externs are `numpy.sort` and `numpy.argsort`, called as `(array, axis=, kind=)`.

The axis is not negative, and `kind` is None or one of NumPy's names. Along a short axis of a fixed
length, `sort` and `median` are native loops instead.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit.ir import ArrayType, Builder
from framejit.ops.externs import call_routine
from framejit.ops.layout import named_order, without_axes
from framejit.ops.networks import comparisons, exchanged, sorts_before, stable_comparisons
from framejit.ops.operands import (
    FLOAT32,
    FLOAT64,
    INT64,
    apply,
    as_array,
    cast,
    for_each_index,
    operand,
    require_writeable,
    store,
)
from framejit.ops.reductions import term_count, with_axes_kept
from framejit.ops.sizes import as_axes, as_axis, as_flag
from framejit.ops.table import EXTERN, Traced, call, constant, raises, row, unsupported
from framejit.ops.views import flat
from framejit.shapes import Size

_LONGEST_SORT, _LONGEST_MEDIAN = 8, 27


def _is_short(x: Traced, axes: Sequence[int], longest: int) -> bool:
    count = term_count(x, axes)
    is_real = x.dtype.kind in "biu" or x.dtype in (FLOAT32, FLOAT64)
    return is_real and isinstance(count, int) and 0 < count <= longest


def _places(x: Traced, axes: Sequence[int], outer: Sequence[Size]) -> list[list[Size]]:
    """Each index along these axes, joined with an index of the others."""
    names = [*(axis for axis in range(x.ndim) if axis not in axes), *axes]
    lines = itertools.product(*(range(x.shape[axis]) for axis in axes))  # type: ignore[arg-type]
    indices = ([*outer, *line] for line in lines)
    return [[index[names.index(axis)] for axis in range(x.ndim)] for index in indices]


def _sort_short_axis(x: Traced, axis: int) -> Traced:
    b = x.b
    result = b.empty(x.dtype, x.shape, named_order("K", x.ndim, x))

    def sort_line(outer: Sequence[Size]) -> None:
        places = _places(x, [axis], outer)
        items = [Traced(b, b.load(x.value, place)) for place in places]
        items = exchanged(items, stable_comparisons(len(items)), sorts_before)
        for place, item in zip(places, items, strict=True):
            b.put(result, place, item.value)

    for_each_index(b, [*x.shape[:axis], *x.shape[axis + 1 :]], sort_line)
    return Traced(b, result)


def _sorted(
    function: Any, b: Builder, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    x = flat(b, a) if axis is None else as_array(b, a)
    along = as_axis(b, -1 if axis is None else axis, x.ndim)
    options = {"axis": along, "kind": constant(kind)}
    if stable is not None:
        if kind is not None:
            raise raises("both `kind` and `stable` are given")
        options["kind"] = "stable" if stable else None
    if function is np.sort:
        if options["kind"] in (None, "stable") and _is_short(x, [along], _LONGEST_SORT):
            return _sort_short_axis(x, along)
        result = ArrayType.dense(x.dtype, x.shape, named_order("K", x.ndim, x))
    else:
        result = ArrayType.dense(INT64, x.shape)
    return call_routine(b, f"numpy.{function.__name__}", function, [x], options, [result])[0]


_SAMPLES = "v; m, 0; t, None; m, kind='stable'; v, stable=True"
row(np.sort, samples=_SAMPLES, kind=EXTERN)(functools.partial(_sorted, np.sort))
row(np.argsort, np.ndarray.argsort, samples=_SAMPLES, kind=EXTERN)(
    functools.partial(_sorted, np.argsort)
)


@row(np.ndarray.sort, samples="v; m, 0", kind=EXTERN)
def sort_in_place(b: Builder, a: Any, /, axis: Any = -1, **options: Any) -> None:
    store(require_writeable(a), call(b, np.sort, a, as_axis(b, axis, a.ndim), **options))


@row(np.ndarray.argpartition, samples="v, 1; m, 0, 0", kind=EXTERN)
def argpartition_method(b: Builder, a: Any, /, *args: Any, **options: Any) -> Any:
    return call(b, np.argpartition, a, *args, **options)


@row(np.ndarray.partition, samples="v, 1; m, 0, 0", kind=EXTERN)
def partition_in_place(b: Builder, a: Any, /, kth: Any, axis: Any = -1) -> None:
    store(require_writeable(a), call(b, np.partition, a, kth, as_axis(b, axis, a.ndim)))


def _median_at(x: Traced, places: Sequence[Sequence[Size]]) -> Traced:
    b, dtype = x.b, x.dtype if x.dtype.kind == "f" else FLOAT64
    items = [Traced(b, b.load(x.value, place)) for place in places]
    ranks = range((len(items) - 1) // 2, len(items) // 2 + 1)
    ranked = exchanged(items, comparisons(len(items), ranks), operator.lt)
    middle = [cast(b, ranked[rank], dtype) for rank in ranks]
    result = sum(middle, cast(b, 0, dtype)) / len(middle)
    if x.dtype.kind != "f":
        return result
    has_nan = functools.reduce(operator.or_, (item != item for item in items))
    return apply("where", has_nan, np.nan, result)


@row(np.median, samples="m; v; m, 0; m, 1; t, -1; t, (0, 1); t, 1, keepdims=True; m[mask]; s")
def median(b: Builder, a: Any, axis: Any = None, *, keepdims: Any = False) -> Any:
    x = operand(b, a)
    axes = sorted(as_axes(b, axis, x.ndim))
    if not axes or not _is_short(x, axes, _LONGEST_MEDIAN):
        raise unsupported("`median` is fused only over a few values")
    shape = [size for k, size in enumerate(x.shape) if k not in axes]
    order = without_axes(named_order("K", x.ndim, x), axes)
    if len(axes) > 1 and order != sorted(order):
        raise unsupported("the order of this `median` depends on whether NumPy makes a copy")
    if shape:
        result = Traced(b, b.empty(x.dtype if x.dtype.kind == "f" else FLOAT64, shape, order))

        def put_median(outer: Sequence[Size]) -> None:
            b.put(result.value, outer, _median_at(x, _places(x, axes, outer)).value)

        for_each_index(b, shape, put_median)
    else:
        result = _median_at(x, _places(x, axes, ()))
    return with_axes_kept(result, x.ndim, axes) if as_flag(b, keepdims) else result
