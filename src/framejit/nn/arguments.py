"""Checks and conversions of the arguments that several operations share."""

from __future__ import annotations

from typing import Any

import numpy as np

from framejit.nn.tiling import Array, fixed


def float_dtypes(name: str, dtype: np.dtype[Any]) -> tuple[Any, Any]:
    """The dtype of a result, and the one that it is computed in."""
    # The floats of `ml_dtypes` have the kind "V".
    if dtype.kind != "f" and not (dtype.kind == "V" and dtype.itemsize <= 2):
        raise TypeError(
            f"{name} needs real floating-point arrays, not {dtype}. Use `astype` first."
        )
    return dtype, (dtype if dtype.itemsize >= 4 else np.dtype(np.float32))


def per_axis(name: str, value: Any, dims: int) -> tuple[Any, ...]:
    """One item for each spatial axis, from one for all or a sequence."""
    if not isinstance(value, (tuple, list)):
        return (value,) * dims
    if len(value) != dims:
        raise ValueError(f"{name} has {len(value)} items, but there are {dims} spatial axes.")
    return tuple(value)


def whole_numbers(name: str, values: tuple[Any, ...], least: int) -> tuple[int, ...]:
    for value in values:
        if not isinstance(value, (int, np.integer)):
            raise TypeError(f"{name} must be an integer, not {value!r}.")
        if value < least:
            raise ValueError(f"{name} must be at least {least}, not {value}.")
    return tuple([int(value) for value in values])


def steps(name: str, value: Any, dims: int) -> tuple[int, ...]:
    """A stride or a dilation."""
    return whole_numbers(name, fixed(per_axis(name, value, dims)), 1)


def along(vector: Array, later_axes: int) -> Array:
    """A vector that broadcasts along the axis before that many others."""
    return vector[(slice(None),) + (None,) * later_axes]


def per_channel(name: str, vector: Array, x: Array) -> Array:
    """A vector that broadcasts along axis 1 of x."""
    if vector.shape != (x.shape[1],):
        raise ValueError(
            f"{name} has the shape {vector.shape}, but needs one item per channel: ({x.shape[1]},)."
        )
    return along(vector, x.ndim - 2)
