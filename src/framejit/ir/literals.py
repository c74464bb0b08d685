"""Constants as JSON, and checked access to JSON that may be hostile. Only plain data is named."""

from __future__ import annotations

import importlib
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

import numpy as np

from framejit.errors import LoadError
from framejit.ir import types
from framejit.ir.types import DType, ScalarType

_T = TypeVar("_T")
_DTYPE_NAMES = """
    bool int8 int16 int32 int64 uint8 uint16 uint32 uint64 float16 float32 float64 complex64
    complex128 longlong ulonglong intc uintc
""".split()  # noqa: SIM905
# The last four equal others, but their scalars may have classes of their own.
_DTYPES = {name: np.dtype(name) for name in _DTYPE_NAMES}
_NAMES_OF_CLASSES = {dtype.type: name for name, dtype in reversed(_DTYPES.items())}
_PYTHON_SCALARS = {
    f"python.{cls.__name__}": type_ for cls, type_ in types.PYTHON_SCALAR_TYPES.items()
}
_SEQUENCES = {"tuple": tuple, "list": list}
_MAX_TEXT = 10_000


class NotLiteral(Exception):
    """An object that a file cannot hold."""


def require(condition: object, problem: str) -> None:
    if not condition:
        raise LoadError(problem)


def typed(item: Any, cls: type[_T]) -> _T:
    if type(item) is not cls:
        raise LoadError(f"a {cls.__name__} is expected in place of {item!r:.40}")
    return item


def text(item: Any) -> str:
    require(len(typed(item, str)) <= _MAX_TEXT, "a string is too long")
    return item


def integer(item: Any, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    if not low <= typed(item, int) <= high:
        raise LoadError(f"{item!r:.40} is not between {low} and {high}")
    return item


def one_of(item: Any, choices: Sequence[_T]) -> _T:
    return choices[integer(item, 0, len(choices) - 1)]


def tagged(item: Any) -> tuple[str, Any]:
    require(len(typed(item, dict)) == 1, "a tagged value has exactly one key")
    return next(iter(item.items()))


def dtype_named(name: Any) -> DType:
    if text(name) in _DTYPES:
        return _DTYPES[name]
    require(name in types.NARROW_FLOATS, f"`{name}` is not a dtype")
    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))
    except ImportError:
        raise LoadError(f"it uses {name}, which needs the package ml_dtypes") from None


def dtype_name(dtype: DType) -> str:
    return _NAMES_OF_CLASSES.get(dtype.type) or dtype.name


def scalar_name(type_: ScalarType) -> str:
    return f"python.{type_.cls.__name__}" if type_.python else dtype_name(type_.dtype)


def scalar_named(name: Any) -> ScalarType:
    return _PYTHON_SCALARS.get(text(name)) or ScalarType(dtype_named(name))


def encode(item: Any, inner: Callable[[Any], Any] | None = None) -> Any:
    """`inner` encodes the items of a container, if they may be more than constants."""
    cls, inner = type(item), inner or encode
    if item is None or cls in (bool, int) or (cls is str and len(item) <= _MAX_TEXT):
        return item
    if cls in (tuple, list):
        return {cls.__name__: list(map(inner, item))}
    if cls is dict:
        return {"dict": [[inner(key), inner(each)] for key, each in item.items()]}
    if cls in (slice, range):
        return {cls.__name__: list(map(inner, (item.start, item.stop, item.step)))}
    if (type_ := types.scalar_type_of(item)) is not None:
        return {"number": [scalar_name(type_), np.asarray(item).tobytes().hex()]}
    if item is Ellipsis:
        return {"ellipsis": None}
    if issubclass(cls, np.dtype) and types.is_supported(item):
        return {"dtype": dtype_name(item)}
    if cls is type and item in types.PYTHON_SCALAR_TYPES:
        return {"class": scalar_name(types.PYTHON_SCALAR_TYPES[item])}
    if cls is type and item in _NAMES_OF_CLASSES:
        return {"class": _NAMES_OF_CLASSES[item]}
    raise NotLiteral(f"a `{cls.__name__}`")


def decode(item: Any, inner: Callable[[Any], Any] | None = None) -> Any:
    if item is None or type(item) in (bool, int):
        return item
    if type(item) is str:
        return text(item)
    (tag, content), inner = tagged(item), inner or decode
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](map(inner, typed(content, list)))
    if tag == "number":
        name, digits = typed(content, list)
        type_ = scalar_named(name)
        (number,) = np.frombuffer(bytes.fromhex(text(digits)), type_.dtype)
        return number.item() if type_.python else number
    if tag == "dict":
        return {inner(key): inner(each) for key, each in typed(content, list)}
    if tag in ("slice", "range"):
        start, stop, step = map(inner, typed(content, list))
        return slice(start, stop, step) if tag == "slice" else range(start, stop, step)
    if tag == "dtype":
        return dtype_named(content)
    if tag == "class":
        return scalar_named(content).cls
    require(tag == "ellipsis", f"`{tag:.40}` is not a kind of constant")
    return Ellipsis
