"""Upsampling, one axis after another. Positions are rounded as PyTorch rounds them."""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit.nn.arguments import along, float_dtypes, per_axis, whole_numbers
from framejit.nn.tiling import Array


def upsample(
    x: Array,
    size: int | Sequence[int] | None = None,
    *,
    scale_factor: float | Sequence[float] | None = None,
    mode: str = "nearest",
    align_corners: bool = False,
) -> Array:
    """Resize the spatial axes of `(batch, channels, *space)`, to a size or by a factor.

    Args:
        mode: "nearest", or "linear" along every axis ("bilinear" and "trilinear" mean the same).
        align_corners: For "linear": match the centres of the corner cells, not their outer edges.
    """
    if x.ndim < 3 or min(x.shape[2:]) < 1:
        raise ValueError(
            f"upsample needs x (batch, channels, *space), not empty, but got {x.shape}."
        )
    if mode not in ("nearest", "linear", "bilinear", "trilinear"):
        raise ValueError(f"mode must be 'nearest' or 'linear', not {mode!r}.")
    if align_corners and mode == "nearest":
        raise ValueError("align_corners has a meaning only for the linear modes.")
    sizes, paces = _geometry(x.shape[2:], size, scale_factor)
    if mode == "nearest":
        for axis in range(x.ndim - 1, 1, -1):
            places = np.arange(sizes[axis - 2]).astype(np.float32) * paces[axis - 2]
            x = np.take(x, places.astype(np.int64), axis, mode="clip")
        return x
    dtype, wide = float_dtypes("Linear upsampling", x.dtype)
    x = x.astype(wide, copy=False)
    for axis in range(x.ndim - 1, 1, -1):
        x = _interpolated(x, axis, sizes[axis - 2], paces[axis - 2], align_corners)
    return x.astype(dtype, copy=False)


def _geometry(old: Sequence[int], size: Any, factor: Any) -> tuple[Sequence[int], Sequence[float]]:
    """The new sizes, and how far a step along each new axis moves along the old one."""
    if (size is None) == (factor is None):
        raise ValueError("upsample needs either size or scale_factor, and not both.")
    if factor is None:
        sizes = whole_numbers("size", per_axis("size", size, len(old)), 1)
        return sizes, [before / after for before, after in zip(old, sizes, strict=True)]
    factors = per_axis("scale_factor", factor, len(old))
    scaled = tuple([math.floor(n * each) for n, each in zip(old, factors, strict=True)])
    return whole_numbers("A scaled size", scaled, 1), [1 / float(each) for each in factors]


def _interpolated(x: Array, axis: int, size: int, pace: float, align_corners: bool) -> Array:
    places = np.arange(size).astype(x.dtype)
    if align_corners:
        places = places * ((x.shape[axis] - 1) / max(size - 1, 1))
    else:
        places = np.maximum((places + 0.5) * pace - 0.5, 0)
    below = places.astype(np.int64)
    share = along(places - below.astype(x.dtype), x.ndim - 1 - axis)
    lower, upper = np.take(x, below, axis, mode="clip"), np.take(x, below + 1, axis, mode="clip")
    return lower * (1 - share) + upper * share
