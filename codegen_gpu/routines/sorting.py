"""Sorts, and what follows from one, by our own kernels.

Each element becomes an unsigned key with the same order, in which NaNs come last. Making the keys,
and reading them back, fuse with the loops on either side.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from framejit.codegen_gpu.hardware import NeedsHost
from framejit.codegen_gpu.library.sorts import sample_sort
from framejit.codegen_gpu.library.sorts.merge_sort import plan_merge_sort
from framejit.codegen_gpu.library.sorts.radix_sort import plan_radix_sort
from framejit.codegen_gpu.routines.site import (
    Algorithm,
    Site,
    axis_of,
    gathered,
    layer,
    mapped_to,
    option,
    reshaped,
)
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.expansion.order_statistics import values_at_ranks
from framejit.ir import DType, Value
from framejit.ops.common.arrays import iota, permuted
from framejit.ops.common.operands import apply, cast, operand
from framejit.ops.table import Traced

_REAL = "biuf"
_UNSTABLE, _STABLE = (None, "quicksort", "heapsort"), ("stable", "mergesort")


def _bits(dtype: DType) -> tuple[DType, int]:
    """The unsigned dtype of the same size, and its highest bit."""
    return np.dtype(f"u{dtype.itemsize}"), 1 << 8 * dtype.itemsize - 1


def _nans_of_a_sign(dtype: DType) -> int:
    return 2 ** np.finfo(dtype).nmant - 1


def _keys(x: Traced, merges_equals: bool) -> Traced:
    """Unless it `merges_equals`, the two zeros differ and so do NaNs, and nothing is lost."""
    unsigned, sign = _bits(x.dtype)
    keys = mapped_to("convert" if x.dtype.kind == "b" else "bitcast", x, unsigned)
    if x.dtype.kind == "i":
        keys = keys ^ sign
    elif x.dtype.kind == "f":
        nans = _nans_of_a_sign(x.dtype)
        if merges_equals:
            size = keys & sign - 1
            keys = apply(
                "where", size > sign - 1 - nans, sign - 1, apply("where", size == 0, 0, keys)
            )
        # The negative NaNs wrap around to the end.
        keys = apply("subtract", apply("where", keys < sign, keys ^ sign, ~keys), nans)
    return mapped_to("convert", keys, np.promote_types(unsigned, np.uint32))


def _elements(keys: Traced, dtype: DType) -> Traced:
    unsigned, sign = _bits(dtype)
    keys = mapped_to("convert", keys, unsigned)
    if dtype.kind == "i":
        keys = keys ^ sign
    elif dtype.kind == "f":
        keys = apply("add", keys, _nans_of_a_sign(dtype))
        keys = apply("where", keys < sign, ~keys, keys ^ sign)
    return mapped_to("convert" if dtype.kind == "b" else "bitcast", keys, dtype)


def _sort_rows(site: Site, x: Traced, gives_indices: bool, ranks: Traced | None = None) -> Traced:
    """The elements of each row in order, or their positions. Given `ranks`, only those matter."""
    b, length, keys = site.b, x.shape[-1], _keys(x, gives_indices)
    site.require_within(0, length)
    dtypes = [keys.dtype, np.dtype(np.uint32)][: 1 + gives_indices]
    is_short = estimate(length) <= tuning.GPU_MERGED_ROW
    is_merged = is_short or estimate(x.size) <= tuning.GPU_MERGED_KEYS
    layout = None
    if not is_merged and x.dtype.itemsize > 2:  # Two bytes take a radix sort two passes.
        layout = sample_sort.layout_for(site.device.target, dtypes, int(estimate(length)))
    buffers = [site.empty(each, [sample_sort.LAYERS if layout else 2, *x.shape]) for each in dtypes]
    b.store(layer(buffers[0], 0).value, keys.value)

    def by_radix() -> list[Value]:
        for positions in buffers[1:]:
            first = mapped_to("convert", iota(b, x.shape, x.ndim - 1), np.uint32)
            b.store(layer(positions, 0).value, first.value)
        low, high = (cast(b, limit, keys.dtype) for limit in (0, np.iinfo(keys.dtype).max))
        if x.dtype.kind in "iu" and x.dtype.itemsize > 2:  # Most are far from the dtype's limits.
            stored = layer(buffers[0], 0).value if layout else keys.value
            extremes = (b.reduce(fn, stored, range(x.ndim)) for fn in ("minimum", "maximum"))
            low, high = (Traced(b, value) for value in extremes)
        plan = functools.partial(plan_radix_sort, max(x.dtype.itemsize, 2))
        site.step(plan, buffers, scalars=[low, apply("subtract", high, low)])
        return []

    def by_samples(layout: sample_sort.Layout) -> list[Value]:
        plan = functools.partial(sample_sort.plan_sample_sort, layout, ranks is not None)
        site.step(plan, buffers, [] if ranks is None else [ranks])
        return []

    if is_merged:
        site.step(plan_merge_sort, buffers)
    elif layout is None:
        by_radix()
    else:
        fits = b.compare("less_equal", length, layout.longest_row)
        b.branch(fits, functools.partial(by_samples, layout), by_radix)
    found = layer(buffers[-1], 0)
    return mapped_to("convert", found, np.int64) if gives_indices else _elements(found, x.dtype)


def _values_at_ranks(site: Site, line: Traced, ranks: Traced) -> list[Traced]:
    return [gathered(_sort_rows(site, site.array(line, _REAL), False, ranks), ranks)]


def _along_rows(x: Traced, positions: Traced) -> Traced:
    return gathered(x, *(iota(x.b, x.shape, axis) for axis in range(x.ndim - 1)), positions)


def _rows(x: Traced, axis: object) -> tuple[Traced, list[int]]:
    """With that axis last, and the permutation that puts it back."""
    if axis is None:
        return reshaped(x, [x.size]), [0]
    along = axis_of(x, axis)
    order = [*(k for k in range(x.ndim) if k != along), along]
    return permuted(x, order), [order.index(k) for k in range(x.ndim)]


def _sort(
    gives_indices: bool, site: Site, a: object, axis: object = -1, kind: object = None
) -> list[Traced]:
    rows, back = _rows(site.array(a, _REAL), axis)
    is_stable = option(kind, *_UNSTABLE, *_STABLE) in _STABLE
    if is_stable and rows.dtype.kind == "f" and not gives_indices:
        # Zeros and NaNs keep their order.
        return [permuted(_along_rows(rows, _sort_rows(site, rows, True)), back)]
    return [permuted(_sort_rows(site, rows, gives_indices), back)]


def _partition(
    gives_indices: bool, site: Site, a: object, kth: object, axis: object = -1
) -> list[Traced]:
    """What is sorted is also partitioned, at every rank."""
    b, length = site.b, _rows(site.array(a, _REAL), axis)[0].shape[-1]
    for rank in kth if isinstance(kth, list | tuple) else [kth]:
        if not (type(rank) is int or (isinstance(rank, Traced) and not rank.is_object)):
            raise NeedsHost("a rank is not an integer")
        ranks = operand(b, rank)
        if ranks.dtype.kind != "i" or ranks.ndim > 1:
            raise NeedsHost("a rank is not an integer")
        ranks, limit = cast(b, ranks, np.int64), operand(b, length)
        fits = ((ranks >= -limit) & (ranks < limit)).value
        fits = b.reduce("bitwise_and", fits, [0]) if ranks.ndim else fits
        site.require(fits, "a rank is out of bounds")
    return _sort(gives_indices, site, a, axis)


def _lexsort(site: Site, keys: object, axis: object = -1) -> list[Traced]:
    if isinstance(keys, list | tuple):
        columns = [site.array(key, _REAL) for key in keys]
    else:
        table = site.array(keys, _REAL, 2)
        columns = [layer(table, k) for k in range(option(table.shape[0], *range(9)))]
    if len({column.shape for column in columns}) != 1:
        raise NeedsHost("the keys may differ in shape")
    first, back = _rows(columns[0], axis_of(columns[0], axis))
    order = _sort_rows(site, first, True)
    for column in columns[1:]:
        order = _along_rows(
            order, _sort_rows(site, _along_rows(_rows(column, axis)[0], order), True)
        )
    return [permuted(order, back)]


def _shifted(x: Traced, distance: int, beyond: Traced) -> Traced:
    """`x[k + distance]` for each k of a vector, or `beyond` where there is no such element."""
    places, last = iota(x.b, x.shape) + distance, operand(x.b, x.size - 1)
    inside = apply("maximum", apply("minimum", places, last), 0)
    return apply("where", places == inside, gathered(x, inside), beyond)


def _unique(
    site: Site,
    ar: object,
    return_index: object = False,
    return_inverse: object = False,
    return_counts: object = False,
    axis: object = None,
    *,
    equal_nan: object = True,
) -> Sequence[Traced]:
    b, given = site.b, site.array(ar, _REAL)
    for flag in (return_index, return_inverse, return_counts, equal_nan):
        option(flag, False, True)
    option(axis, None, *((0, -1) if given.ndim == 1 else ()))
    x = reshaped(given, [given.size])
    order = _sort_rows(site, x, True) if return_index or return_inverse else None
    ordered = _sort_rows(site, x, False) if order is None else gathered(x, order)
    previous = _shifted(ordered, -1, ordered)
    differs = ordered != previous
    if equal_nan and x.dtype.kind == "f":
        differs = differs & (previous == previous)
    is_first = differs | (iota(b, x.shape) == 0)
    starts = Traced(b, b.nonzero(is_first.value))
    found = [gathered(ordered, starts)]
    if order is not None and return_index:
        found.append(gathered(order, starts))
    if order is not None and return_inverse:
        ranks = Traced(b, b.scan("add", mapped_to("convert", is_first, np.int64).value, 0)) - 1
        inverse = site.empty(np.int64, x.shape)
        b.forall(
            x.size,
            lambda k: b.put(inverse.value, [b.load(order.value, [k])], b.load(ranks.value, [k])),
        )
        found.append(reshaped(inverse, given.shape))
    if return_counts:
        found.append(_shifted(starts, 1, operand(b, x.size)) - starts)
    return found


def _unique_with(
    index: bool, inverse: bool, counts: bool, site: Site, x: object
) -> Sequence[Traced]:
    return _unique(site, x, index, inverse, counts, equal_nan=False)


ALGORITHMS: dict[object, Algorithm] = {
    np.sort: functools.partial(_sort, False),
    np.argsort: functools.partial(_sort, True),
    np.partition: functools.partial(_partition, False),
    np.argpartition: functools.partial(_partition, True),
    values_at_ranks: _values_at_ranks,
    np.lexsort: _lexsort,
    np.unique: _unique,
    np.unique_values: functools.partial(_unique_with, False, False, False),
    np.unique_counts: functools.partial(_unique_with, False, False, True),
    np.unique_inverse: functools.partial(_unique_with, False, True, False),
    np.unique_all: functools.partial(_unique_with, True, True, True),
}
