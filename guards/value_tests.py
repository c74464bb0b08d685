"""The tests of `Satisfies` guards. A stored guard names one without loading the tracer."""

from __future__ import annotations

import enum
import gc
from types import FunctionType, ModuleType
from typing import Any

import numpy as np

from framejit.guards import _dispatch
from framejit.ir.types import can_hold, scalar_type_of

_LASTING = type, ModuleType, FunctionType, enum.Enum
_SEARCHED_OBJECTS, _SEARCHED_PARTS = 128, 32


def may_hold_finaliser(whole: object) -> bool:
    """Whether it, or one of the first objects inside it, has a finaliser or a weak reference."""
    found = [whole]
    for item in found:
        if not _dispatch.lacks_finaliser(item):
            return True
        if not issubclass(type(item), _LASTING) and len(found) < _SEARCHED_OBJECTS:
            found += gc.get_referents(item)[:_SEARCHED_PARTS]
    return False


def is_big_int(value: object) -> bool:
    return type(value) is int and scalar_type_of(value) is None


def is_unsigned_int(value: object) -> bool:
    return type(value) is int and 2**63 <= value < 2**64


def is_unsupported_array(value: object) -> bool:
    return not can_hold(value)


def is_private(array: Any) -> bool:
    """Whether NumPy allocated its memory, which no other process can then have mapped."""
    while isinstance(array.base, np.ndarray):
        array = array.base
    return bool(array.flags.owndata)


def vectorize_options(function: Any) -> tuple[str | None, tuple[int | str, ...]] | None:
    """Its `otypes` and `excluded`, unless it has an option that only NumPy handles."""
    if function.signature or function.cache or function.pyfunc is vars(np)["_NoValue"]:
        return None
    dtypes = [np.dtype(each) for each in function.otypes or ()]
    are_names = all(type(name) in (int, str) for name in function.excluded)
    if not (are_names and all(dtype.isnative for dtype in dtypes)):
        return None
    codes = None if function.otypes is None else "".join(dtype.char for dtype in dtypes)
    return codes, tuple(sorted(function.excluded, key=repr))


def python_function_of(ufunc: Any) -> FunctionType | None:
    """If it is what `np.frompyfunc` made of one."""
    if type(ufunc) is not np.ufunc or not ufunc.__name__.endswith(" (vectorized)"):
        return None
    function = next(iter(gc.get_referents(ufunc)), None)
    return function if type(function) is FunctionType else None


def is_silent(level: int, logger: Any) -> bool:
    return not logger.isEnabledFor(level)


def is_small_part(array: Any) -> bool:
    """Whether it is a view of under half of another array."""
    return isinstance(array.base, np.ndarray) and array.size < array.base.size // 2
