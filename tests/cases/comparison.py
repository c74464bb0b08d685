"""Compares what a case returns with and without the compiler, allowing only for rounding."""

from collections.abc import Iterator
from typing import Any

import numpy as np

RTOL = {2: 4e-3, 4: 2e-5, 8: 1e-11}  # by the float's size in bytes


def type_name(cls: type) -> str:
    """Name a type. Each run loads its module afresh, so classes are compared by name."""
    return f"{cls.__module__}.{cls.__qualname__}".removeprefix("builtins.")


def float_mismatches(want: np.ndarray, got: np.ndarray) -> np.ndarray:
    """Mark where two real arrays differ by more than rounding."""
    rtol = RTOL[min(want.itemsize, 8)]
    want, got = want.astype(np.longdouble), got.astype(np.longdouble)
    finite = np.isfinite(want)
    with np.errstate(all="ignore"):
        # Elements that cancel to nearly zero are judged against the array's typical size.
        typical = np.median(np.abs(want[finite])) if finite.any() else 0.0
        close = np.abs(got - want) <= rtol * np.maximum(np.abs(want), typical)
    same = np.where(finite, close, (want == got) | (np.isnan(want) & np.isnan(got)))
    return ~same | ((want == 0) & (got == 0) & (np.signbit(want) != np.signbit(got)))


def array_differences(want: np.ndarray, got: np.ndarray, where: str) -> Iterator[str]:
    if want.dtype != got.dtype:
        yield f"{where}: expected dtype {want.dtype}, got {got.dtype}"
    elif want.shape != got.shape:
        yield f"{where}: expected shape {want.shape}, got {got.shape}"
    elif want.dtype.names:
        for field in want.dtype.names:
            yield from array_differences(want[field], got[field], f"{where}[{field!r}]")
    elif want.dtype.kind == "O":
        yield from differences(want.tolist(), got.tolist(), where)
    else:
        if want.dtype.kind == "f":
            bad = float_mismatches(want, got)
        elif want.dtype.kind == "c":
            bad = float_mismatches(want.real, got.real) | float_mismatches(want.imag, got.imag)
        elif want.dtype.kind in "mM":
            bad = (want != got) & ~(np.isnat(want) & np.isnat(got))
        else:
            bad = np.asarray(want != got)
        if bad.any():
            at = tuple(int(i) for i in np.unravel_index(bad.argmax(), bad.shape))
            extent = f" at {at} ({bad.sum()} of {bad.size} differ)" if at else ""
            yield f"{where}: expected {want[at]}, got {got[at]}{extent}"


def differences(want: Any, got: Any, where: str = "result") -> Iterator[str]:
    """Describe each way in which ``got`` differs from ``want``."""
    if type_name(type(want)) != type_name(type(got)):
        yield f"{where}: expected type {type_name(type(want))}, got {type_name(type(got))}"
    elif isinstance(want, np.ndarray | np.generic | float | complex):
        yield from array_differences(np.asarray(want), np.asarray(got), where)
    elif isinstance(want, dict):
        yield from differences(list(want.items()), list(got.items()), f"{where}.items()")
    elif isinstance(want, tuple | list):
        if len(want) != len(got):
            yield f"{where}: expected {len(want)} items, got {len(got)}"
        for i, (w, g) in enumerate(zip(want, got, strict=False)):
            yield from differences(w, g, f"{where}[{i}]")
    elif isinstance(want, type):
        yield from differences(type_name(want), type_name(got), where)
    elif want != got:
        yield f"{where}: expected {want!r}, got {got!r}"
