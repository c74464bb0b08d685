"""Constants in a saved program, and checked access to its JSON. Only plain data can be named."""

from __future__ import annotations

import importlib
from collections.abc import Sequence
from typing import Any, TypeVar

import numpy as np

from framejit.exporting.errors import LoadError, require
from framejit.ir import DType, Operand, ScalarType
from framejit.ir.types import NARROW_FLOATS, PYTHON_SCALAR_TYPES, is_supported

_T = TypeVar("_T")
_DTYPES = {
    np.dtype(code).name: np.dtype(code)
    for code in ("?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16")
}
_PYTHON_SCALARS = {f"python.{cls.__name__}": type_ for cls, type_ in PYTHON_SCALAR_TYPES.items()}
_SEQUENCES = {"tuple": tuple, "list": list}
_MAX_TEXT = 10_000


class NotLiteral(Exception):
    """An object that a file cannot hold."""


def typed(item: Any, cls: type[_T]) -> _T:
    if type(item) is not cls:
        raise LoadError(f"a {cls.__name__} is expected in place of {item!r:.40}")
    return item


def text(item: Any) -> str:
    require(len(typed(item, str)) <= _MAX_TEXT, "a string is too long")
    return item  # type: ignore[no-any-return]


def integer(item: Any, low: int = -(2**63), high: int = 2**63 - 1) -> int:
    require(low <= typed(item, int) <= high, f"{item!r:.40} is not between {low} and {high}")
    return item  # type: ignore[no-any-return]


def one_of(item: Any, choices: Sequence[_T]) -> _T:
    return choices[integer(item, 0, len(choices) - 1)]


def tagged(item: Any) -> tuple[str, Any]:
    require(len(typed(item, dict)) == 1, "a tagged value has exactly one key")
    return next(iter(item.items()))  # type: ignore[no-any-return]


def dtype_named(name: Any) -> DType:
    if text(name) in _DTYPES:
        return _DTYPES[name]
    require(name in NARROW_FLOATS, f"`{name}` is not a dtype")
    try:
        return np.dtype(getattr(importlib.import_module("ml_dtypes"), name))  # type: ignore[no-any-return]
    except ImportError:
        raise LoadError(f"it uses {name}, which needs the package ml_dtypes") from None


def scalar_name(type_: ScalarType) -> str:
    return f"python.{type_.cls.__name__}" if type_.python else type_.dtype.name


def scalar_named(name: Any) -> ScalarType:
    return _PYTHON_SCALARS.get(text(name)) or ScalarType(dtype_named(name))


def encode(item: Any) -> Any:
    cls = type(item)
    if item is None or cls in (bool, int) or (cls is str and len(item) <= _MAX_TEXT):
        return item
    if cls in (float, complex) or (isinstance(item, np.generic) and is_supported(item.dtype)):
        type_ = PYTHON_SCALAR_TYPES.get(cls) or ScalarType(item.dtype)
        return {"number": [scalar_name(type_), np.asarray(item).tobytes().hex()]}
    if cls in (tuple, list):
        return {cls.__name__: [encode(each) for each in item]}
    if cls is dict:
        return {"dict": [[encode(key), encode(each)] for key, each in item.items()]}
    if cls in (slice, range):
        return {cls.__name__: [encode(each) for each in (item.start, item.stop, item.step)]}
    if cls is Operand:
        return {"operand": item.position}
    if item is Ellipsis:
        return {"ellipsis": None}
    if isinstance(item, np.dtype) and is_supported(item):
        return {"dtype": item.name}
    if cls is type and item in PYTHON_SCALAR_TYPES:
        return {"class": scalar_name(PYTHON_SCALAR_TYPES[item])}
    if cls is type and issubclass(item, np.number | np.bool_) and is_supported(np.dtype(item)):
        return {"class": np.dtype(item).name}
    raise NotLiteral(f"a `{cls.__name__}`")


def decode(item: Any, operands: int = 0) -> Any:
    """`operands` is how many operands the literal may refer to."""
    if item is None or type(item) in (bool, int):
        return item
    if type(item) is str:
        return text(item)
    tag, content = tagged(item)
    if tag == "number":
        name, digits = typed(content, list)
        type_ = scalar_named(name)
        (number,) = np.frombuffer(bytes.fromhex(text(digits)), type_.dtype)
        return number.item() if type_.python else number
    if tag in _SEQUENCES:
        return _SEQUENCES[tag](decode(each, operands) for each in typed(content, list))
    if tag == "dict":
        return {decode(key): decode(each, operands) for key, each in typed(content, list)}
    if tag in ("slice", "range"):
        start, stop, step = (decode(each, operands) for each in typed(content, list))
        return slice(start, stop, step) if tag == "slice" else range(start, stop, step)
    if tag == "operand":
        return Operand(integer(content, 0, operands - 1))
    if tag == "dtype":
        return dtype_named(content)
    if tag == "class":
        return scalar_named(content).cls
    require(tag == "ellipsis", f"`{tag:.40}` is not a kind of constant")
    return Ellipsis
