"""Sorting. The externs are `numpy.sort` and `numpy.argsort`, called as `(array, axis=, kind=)`.

The axis is not negative, and `kind` is None or one of NumPy's names.
"""

from __future__ import annotations

import functools
from typing import Any

import numpy as np

from framejit.ir import ArrayType, Builder
from framejit.ops.externs import call_routine
from framejit.ops.layout import named_order
from framejit.ops.operands import (
    INT64,
    as_array,
    require_writeable,
    store,
)
from framejit.ops.sizes import as_axis
from framejit.ops.table import EXTERN, call, constant, raises, row
from framejit.ops.views import flat


def _sorted(
    function: Any, b: Builder, a: Any, axis: Any = -1, kind: Any = None, *, stable: Any = None
) -> Any:
    x = flat(b, a) if axis is None else as_array(b, a)
    options = {"axis": as_axis(b, -1 if axis is None else axis, x.ndim), "kind": constant(kind)}
    if stable is not None:
        if kind is not None:
            raise raises("both `kind` and `stable` are given")
        options["kind"] = "stable" if stable else None
    if function is np.sort:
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
