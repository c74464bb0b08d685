"""Products of float8 and int8 arrays, in which each term is exact."""

from __future__ import annotations

from typing import Any

import numpy as np

from framejit.nn.arguments import float_dtypes, per_channel
from framejit.nn.convolution import (
    Geometry,
    Padding,
    PerAxis,
    correlate,
    has_kernel,
    in_one_kernel,
    measured,
    with_bias,
)
from framejit.nn.tiling import Array, coarse, fixed, wants_small_tiles

# A float32 holds any sum of this many products of a 9-bit and an 8-bit integer: 512 * 255 * 128.
_EXACT_TERMS = 512


def scaled_mm(
    a: Array,
    b: Array,
    scale_a: Array | float,
    scale_b: Array | float,
    bias: Array | None = None,
    *,
    out_dtype: Any = np.float32,
) -> Array:
    """`(a * scale_a) @ (b * scale_b) + bias` of float8 matrices, summed in float32.

    Each scale's own shape says what it is. A scalar or `(1, 1)` is tensor-wise. `(rows, 1)` for a,
    or `(1, columns)` for b, is row-wise.
    """
    for x in (a, b):
        if x.dtype.itemsize != 1 or x.dtype.kind not in "fV":
            raise TypeError(f"scaled_mm needs float8 arrays, from `ml_dtypes`, not {x.dtype}.")
    if a.ndim != 2 or b.ndim != 2 or a.shape[1] != b.shape[0]:
        raise ValueError(
            f"scaled_mm needs (m, k) and (k, n) matrices, not {a.shape} and {b.shape}."
        )
    dtype, _ = float_dtypes("The out_dtype of scaled_mm", np.dtype(out_dtype))
    left = _scale("scale_a", scale_a, (a.shape[0], 1))
    right = _scale("scale_b", scale_b, (1, b.shape[1]))
    out = coarse(a.astype(np.float32) @ b.astype(np.float32)) * left * right
    return with_bias(out, bias).astype(dtype, copy=False)


def _scale(name: str, given: Array | float, row_wise: tuple[int, int]) -> Array:
    scale = np.asarray(given, np.float32)
    if scale.ndim <= 2 and scale.size == 1:
        return scale.reshape(())
    if scale.shape != row_wise:
        raise ValueError(
            f"{name} has the shape {scale.shape}. It must be a scalar or (1, 1) to scale the whole "
            f"tensor, or {row_wise} to be row-wise."
        )
    return scale


def quantize(x: Array, scale: Array | float, zero_point: int = 0, dtype: Any = np.int8) -> Array:
    """`round(x / scale) + zero_point`, saturated to int8 or uint8. Ties go to even."""
    low, high = _byte_range("The dtype of quantize", np.dtype(dtype))
    levels = np.rint(x.astype(np.float32, copy=False) / np.asarray(scale, np.float32))
    return np.clip(levels + int(zero_point), low, high).astype(dtype)


def _byte_range(name: str, dtype: np.dtype[Any]) -> tuple[int, int]:
    if dtype not in (np.int8, np.uint8):
        raise TypeError(f"{name} must be int8 or uint8, not {dtype}.")
    return (-128, 127) if dtype == np.int8 else (0, 255)


def quantized_conv(
    x: Array,
    weight: Array,
    x_scale: float,
    weight_scale: Array | float,
    bias: Array | None = None,
    *,
    zero_point: int = 0,
    stride: PerAxis = 1,
    padding: Padding = 0,
    dilation: PerAxis = 1,
    groups: int = 1,
) -> Array:
    """`conv((x - zero_point) * x_scale, weight * weight_scale, bias)` as float32.

    x is int8 or uint8 and the weight int8; their products are summed exactly, in int32.
    `weight_scale` is a scalar, or has one item per output channel.
    """
    low, high = _byte_range("The input of quantized_conv", x.dtype)
    if weight.dtype != np.int8:
        raise TypeError(f"The weight of quantized_conv must be int8, not {weight.dtype}.")
    if not low <= zero_point <= high:
        raise ValueError(f"zero_point must be a value of {x.dtype}, not {zero_point}.")
    geometry, zero = measured(x, weight, stride, padding, dilation, groups), int(zero_point)
    # x less its zero point would not fit in a byte, so that is taken from the sums instead.
    if wants_small_tiles():
        sums, offset = correlate(x, weight, geometry, _byte_product, np.int32, border=zero), zero
    elif has_kernel(x.dtype, x.shape):
        sums, offset = _with_border(x, weight, geometry, zero), zero
    else:
        centred, filters = x.astype(np.float32) - zero, weight.astype(np.float32)
        sums, offset = correlate(centred, filters, geometry, _exact_product, np.int32), 0
    totals = weight.reshape(len(weight), -1).sum(axis=1, dtype=np.int32)
    sums = sums - per_channel("weight", totals * np.int32(offset), sums)
    scale = np.asarray(weight_scale, np.float32) * np.float32(x_scale)
    if scale.ndim:
        scale = per_channel("weight_scale", scale, sums)
    return with_bias(sums.astype(np.float32) * scale, bias)


def _with_border(x: Array, weight: Array, geometry: Geometry, border: int) -> Array:
    """The kernel pads only with zeros."""
    stride, dilation, groups, pads, counts = geometry
    if border:
        x, pads = np.pad(x, ((0, 0), (0, 0), *pads), constant_values=border), [(0, 0)] * len(pads)
    return in_one_kernel(x, weight, stride, dilation, groups, pads, counts)


def _byte_product(a: Array, b: Array) -> Array:
    """The compiler multiplies the bytes themselves, on a CPU."""
    return a.astype(np.int32) @ b.astype(np.int32)


def _exact_product(a: Array, b: Array) -> Array:
    """BLAS has no integer product, but float32 is exact over a few hundred terms at a time."""
    most = fixed(_EXACT_TERMS)
    total = (a[..., :most] @ b[..., :most, :]).astype(np.int32)
    for start in range(most, a.shape[-1], most):
        terms = slice(start, start + most)
        total = total + (a[..., terms] @ b[..., terms, :]).astype(np.int32)
    return total
