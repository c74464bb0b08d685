"""Convolution as one routine, for a target that has a kernel for it."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit.ir.routines import Offered
from framejit.ir.types import sum_dtype

Array = np.ndarray[Any, Any]


class Convolution(Offered):
    """`(x, weight, pads, stride=, dilation=, groups=, offer=)`: see `convolve`."""

    @property
    def stride(self) -> Sequence[int]:
        return self.kwargs["stride"]

    @property
    def groups(self) -> int:
        return self.kwargs["groups"]


@np.errstate(all="ignore")
def convolve(
    x: Array,
    weight: Array,
    pads: Sequence[tuple[int, int]],
    *,
    stride: Sequence[int],
    dilation: Sequence[int],
    groups: int,
    offer: int,
) -> Array:
    """The sums of `nn.conv`, in 32 bits and C order. The weight's shape is fixed.

    The operands are of one floating-point dtype, or both of bytes. `pads` counts the zeros before
    and after each spatial axis.
    """
    dtype, space = sum_dtype(x.dtype), tuple(range(2, x.ndim))
    padded = np.pad(x.astype(dtype), ((0, 0), (0, 0), *pads))
    spans = [(n - 1) * step + 1 for n, step in zip(weight.shape[2:], dilation, strict=True)]
    windows = np.lib.stride_tricks.sliding_window_view(padded, spans, space)
    windows = windows[tuple(slice(None, None, step) for step in (1, 1, *stride, *dilation))]
    terms = [1, *range(x.ndim, windows.ndim)], [1, *space]
    parts = zip(np.split(windows, groups, 1), np.split(weight.astype(dtype), groups), strict=True)
    sums = np.concatenate([np.tensordot(*part, terms) for part in parts], -1)
    return np.moveaxis(sums, -1, 1).copy()
