"""Capturing a convolution as one routine, beside its tiled code, if it is meant for a GPU."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit import ir
from framejit.ir import PY_BOOL, ArrayType, Builder, Operand, Value
from framejit.ir.convolution import Convolution, convolve
from framejit.ir.types import sum_dtype
from framejit.ops.common.parsing import as_int, as_size
from framejit.ops.derivatives import array_rule, withdraw
from framejit.ops.table import Traced, wrap

_NARROW = "float16", "bfloat16", "int8", "uint8"


def offer(b: Builder, dtype: np.dtype[Any], shape: Sequence[Any]) -> Any:
    """For an input of this dtype and shape."""
    is_narrow = dtype.name in _NARROW or (dtype == np.float32 and b.fastmath)
    if b.runs_on_cpu or not is_narrow or any(b.hint(as_size(b, size)) == 0 for size in shape):
        return False
    b.offers += 1
    return b.emit(ir.Offer, [], PY_BOOL, offer=b.offers)


def steady(b: Builder, zeros: Any) -> Any:
    """A kernel's stores are wide only if it knows the result's shape. A recompile ends this."""
    return zeros if b.runs_on_cpu else wrap(b, b.extent(as_size(b, zeros)))


def whole(
    b: Builder,
    x: Traced,
    weight: Traced,
    stride: Sequence[Any],
    dilation: Sequence[Any],
    groups: Any,
    pads: Sequence[Sequence[Any]],
    counts: Sequence[Any],
) -> Value:
    options = {
        "stride": tuple(as_int(b, step) for step in stride),
        "dilation": tuple(as_int(b, step) for step in dilation),
        "groups": as_int(b, groups),
        "offer": b.offers,
    }
    sides = [b.size_value(as_size(b, side)) for pair in pads for side in pair]
    pairs = tuple((Operand(2 + k), Operand(3 + k)) for k in range(0, len(sides), 2))
    routine = Convolution("framejit.nn.conv", convolve, (Operand(0), Operand(1), pairs), options)
    filters = b.static(weight.shape[0], "the number of filters")
    # As `np.empty` has them on the other side, or the two would not join as one type.
    shape = [b.extent(as_size(b, size)) for size in (x.shape[0], filters, *counts)]
    type_ = ArrayType.dense(sum_dtype(x.dtype), shape)
    return b.extern(routine, [x.value, weight.value, *sides], [type_])[0]


array_rule(convolve)(withdraw)
