"""Finding the row of a callable, a method or an attribute, and a node's derivative rule.

Families of rows load on first use, and those of a module such as `numpy.random` only once the
user's program has imported it. Importing a family adds its rows to the table.
"""
# ruff: noqa: F401

from __future__ import annotations

import functools
import inspect
import sys
from types import BuiltinMethodType
from typing import TYPE_CHECKING, Any

import numpy as np

from framejit import ir
from framejit.interop import device_arrays
from framejit.ir import ArrayType, Const, ObjectType, Value, routines
from framejit.ops.table import FALLBACKS, FINDERS, ROWS, Row, find_function

if TYPE_CHECKING:
    from framejit.ops.derivatives import Rule

_ALWAYS_INSTALLED = ("numpy.fft", "numpy.polynomial", "numpy.random", "random")
_DESCRIPTIONS = (np.dtype, np.finfo, np.iinfo)


@functools.cache
def _load_families() -> None:
    from framejit.ops import externs
    from framejit.ops.elementwise import math_functions, operators, other_functions, ufuncs
    from framejit.ops.library import decompositions, einsum, linalg, products, sorting
    from framejit.ops.reduce import histograms, quantiles, searching, statistics, ufunc_methods
    from framejit.ops.shape import creation, indexing, joining, matrices, queries, selection, views


@functools.cache
def _load_rows_of(module: str) -> None:
    match module:
        case "numpy.fft":
            from framejit.ops.library import fft
        case "numpy.polynomial":
            from framejit.ops.elementwise import polynomials
        case "numpy.random":
            from framejit.ops.library import random
        case "random":
            from framejit.ops.library import standard_random


@functools.cache
def load_derivatives() -> None:
    import framejit.ops.elementwise.derivatives
    import framejit.ops.library.attention
    import framejit.ops.library.convolution
    import framejit.ops.library.derivatives
    import framejit.ops.reduce.derivatives


def _registered(function: Any) -> Row | None:
    if id(function) not in ROWS:
        _load_families()
    if id(function) not in ROWS:
        for module in filter(sys.modules.__contains__, _ALWAYS_INSTALLED):
            _load_rows_of(module)
    if id(function) not in ROWS and "mpi4py.MPI" in sys.modules:
        from framejit.ops.interop import mpi

        return mpi.ROWS.get(id(function))
    return ROWS.get(id(function))


def all_rows() -> list[Row]:
    """Every row, with those of another library only if the tracer has loaded its support."""
    for module in _ALWAYS_INSTALLED:
        _load_rows_of(module)
    _registered(None)
    return list(dict.fromkeys(ROWS.values()))


def _by_kind(function: Any) -> Row | None:
    """The row of a callable that no family could list: there are too many, or it is not NumPy's."""
    from framejit.ops.elementwise import ufuncs
    from framejit.ops.shape import creation

    if (twin := device_arrays.numpy_twin(function)) is not None:
        return find_function(twin)
    if isinstance(function, np.ufunc):
        return ufuncs.foreign_row(function)
    if isinstance(function, BuiltinMethodType) and isinstance(function.__self__, np.ufunc):
        ufunc = function.__self__
        if method := find_method(ufunc, function.__name__):
            return Row(
                method.name, lambda b, *args, **kwargs: method.apply(b, (ufunc, *args), kwargs)
            )
    if isinstance(function, type) and issubclass(function, np.generic):
        return creation.scalar_class_row(function)
    return None


def _as_extern(function: Any) -> Row | None:
    from framejit.ops import externs

    return externs.unchanged_row(function) if externs.is_pure_function(function) else None


def _own_row(function: Any) -> Row | None:
    # A static look-up first, so that no `__getattr__` of the user's runs.
    if isinstance(function, type) or not inspect.getattr_static(function, "__framejit_row__", None):
        return None
    return function.__framejit_row__


FINDERS.extend([_registered, _by_kind, _as_extern, _own_row])
FALLBACKS.append(_as_extern)


def _class_of(value: Any) -> type | None:
    if isinstance(value, Const) or not isinstance(value, Value):
        return type(value.value if isinstance(value, Const) else value)
    if isinstance(value.type, ArrayType):
        return np.ndarray
    assert isinstance(value.type, ObjectType) or value.is_scalar
    return value.type.cls


def _member_row(value: Any, name: str, method: bool) -> Row | None:
    cls = _class_of(value)
    member = getattr(cls, name, None) if cls else None
    if cls is None or member is None or callable(member) != method:
        return None
    if issubclass(cls, np.generic):
        member = getattr(np.ndarray, name, member)
    return _registered(member)


def find_method(value: Any, name: str) -> Row | None:
    return _member_row(value, name, method=True)


def find_attribute(value: Any, name: str) -> Row | None:
    described = value.value if isinstance(value, Const) else value
    if isinstance(described, _DESCRIPTIONS):
        found = getattr(described, name, None)
        if isinstance(found, int | float | str | np.generic | np.dtype | type):
            return Row(name, lambda b, _: found)
        return None
    return _member_row(value, name, method=False)


def find_derivative(node: ir.Node) -> Rule | None:
    from framejit.ops.derivatives import ARRAY_RULES, SCALAR_RULES, title_of

    load_derivatives()
    if isinstance(node, ir.Elementwise):
        return SCALAR_RULES.get(node.fn)
    routine = ir.routine_of(node)
    if isinstance(routine, routines.CustomCall):
        return routine.derivative
    return ARRAY_RULES.get(routine.function if routine else title_of(node))
