"""Calling a program, and comparing all that a caller could observe with plain NumPy's."""

import contextlib
import copy
import io
import time
from collections.abc import Callable
from typing import Any

import numpy as np

Record = dict[str, Any]


class Mismatch(Exception):
    """An engine's outcome differs from plain NumPy's."""


def norm(values: Any) -> float:
    """Euclidean norm without BLAS, whose threads would keep spinning into the next timed call."""
    return float(np.sqrt(np.sum(np.abs(values) ** 2, dtype=np.float64)))


def check(got: Any, want: Any, where: str) -> None:
    """Require the same structure, shapes and dtypes; floats may differ by rounding only."""
    if isinstance(want, np.ndarray | np.generic | int | float | complex):
        if not isinstance(got, np.ndarray | np.generic | int | float | complex):
            raise Mismatch(f"{where}: is a {type(got).__name__}")
        got, want = np.asarray(got), np.asarray(want)
        if (got.dtype, got.shape) != (want.dtype, want.shape):
            raise Mismatch(f"{where}: {got.dtype}{got.shape}, not {want.dtype}{want.shape}")
        if np.array_equal(got, want, equal_nan=want.dtype.kind in "mM"):
            return
        if want.dtype.kind not in "fc":
            raise Mismatch(f"{where}: values differ")
        if not (finite := np.isfinite(want)).all():
            if not np.array_equal(got[~finite], want[~finite], equal_nan=True):
                raise Mismatch(f"{where}: infinities or NaNs differ")
            got, want = got[finite], want[finite]
        tolerance = 1e-9 if np.finfo(want.dtype).bits >= 64 else 1e-4
        error, size = norm(got - want), norm(want)
        if not error <= tolerance * size:
            raise Mismatch(f"{where}: error {error:.1e} against norm {size:.1e}")
    elif type(got) is not type(want):
        raise Mismatch(f"{where}: {type(got).__name__}, not {type(want).__name__}")
    elif isinstance(want, dict):
        if got.keys() != want.keys():
            raise Mismatch(f"{where}: keys differ")
        for key in want:
            check(got[key], want[key], f"{where}.{key}")
    elif isinstance(want, list | tuple):
        check(dict(enumerate(got)), dict(enumerate(want)), where)
    elif isinstance(want, np.random.Generator):
        if got.bit_generator.state != want.bit_generator.state:
            raise Mismatch(f"{where}: generator state differs")
    elif hasattr(want, "__dict__"):
        check(vars(got), vars(want), where)
    elif got != want:
        raise Mismatch(f"{where}: values differ")


def call(function: Callable[..., Any], inputs: tuple[Any, ...]) -> tuple[float, Record]:
    """Time one call on a fresh copy of the inputs; return everything a caller could observe."""
    args = copy.deepcopy(inputs)
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        start = time.perf_counter()
        result = function(*args)
        seconds = time.perf_counter() - start
    return seconds, {"result": result, "args": args, "stdout": printed.getvalue()}
