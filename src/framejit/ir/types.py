"""The types of graph values. They never widen: a value has exactly the type CPython would give."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import field
from typing import Any, TypeAlias

import numpy as np

from framejit import shapes
from framejit.shapes import Size
from framejit.structs import Struct

DType: TypeAlias = np.dtype[Any]

_PYTHON_CLASSES = {"b": bool, "i": int, "f": float, "c": complex}


class ScalarType(Struct, eq=True):
    """A NumPy scalar or, with `python`, a bool, float, complex or an int that fits in 64 bits."""

    dtype: DType
    python: bool = False

    @property
    def cls(self) -> type:
        return _PYTHON_CLASSES[self.dtype.kind] if self.python else self.dtype.type


class ArrayType(Struct, eq=True):
    """An `np.ndarray` in native byte order.

    Strides and the offset count elements of `dtype`. The offset is from the first element of the
    value's root (see `Value.root`), so a root's own offset is 0.
    """

    dtype: DType
    shape: tuple[Size, ...]
    strides: tuple[Size, ...]
    offset: Size = 0
    writeable: bool = True
    symbols: list[Any] = field(init=False, compare=False, repr=False)  # see `free_symbols`

    def __post_init__(self) -> None:
        symbols = shapes.free_symbols(*self.shape, *self.strides, self.offset)
        object.__setattr__(self, "symbols", symbols)

    @staticmethod
    def dense(dtype: Any, shape: Sequence[Size], order: Sequence[int] | None = None) -> ArrayType:
        """A gapless array. `order` lists the axes from slowest to fastest; the default is C."""
        strides: list[Size] = [0] * len(shape)
        step: Size = 1
        for axis in reversed(range(len(shape)) if order is None else order):
            strides[axis] = step
            step = step * (1 if shape[axis] == 0 else shape[axis])
        return ArrayType(np.dtype(dtype), tuple(shape), tuple(strides))

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Size:
        return shapes.product(self.shape)

    def offset_of(self, indices: Sequence[Size]) -> Size:
        return sum((k * step for k, step in zip(indices, self.strides, strict=True)), self.offset)

    def is_dense(self, order: Sequence[int] | None = None) -> bool:
        """Whether it is proved gapless in that order of axes (C by default)."""
        wanted = ArrayType.dense(self.dtype, self.shape, order).strides
        return 0 in self.shape or all(
            extent == 1 or stride == want
            for extent, stride, want in zip(self.shape, self.strides, wanted, strict=True)
        )


class ObjectType(Struct, eq=True):
    """A reference to any Python object. Only `extern` and `unbox` look inside one."""

    cls: type | None = None
    # For a list: what the tracer believes its items to be. Users of it still check.
    element: Type | None = field(default=None, compare=False)


Type: TypeAlias = ScalarType | ArrayType | ObjectType

PY_BOOL = ScalarType(np.dtype(np.bool_), python=True)
PY_INT = ScalarType(np.dtype(np.int64), python=True)
PY_FLOAT = ScalarType(np.dtype(np.float64), python=True)
PY_COMPLEX = ScalarType(np.dtype(np.complex128), python=True)
OBJECT = ObjectType()
PYTHON_SCALAR_TYPES = {bool: PY_BOOL, int: PY_INT, float: PY_FLOAT, complex: PY_COMPLEX}

# Stored and converted, but never computed in: arithmetic on them goes through float32.
NARROW_FLOATS = frozenset({"float16", "bfloat16", "float8_e4m3fn", "float8_e5m2"})
_COMPUTED = frozenset(np.dtype(code) for code in "? i1 i2 i4 i8 u1 u2 u4 u8 f4 f8 c8 c16".split())  # noqa: SIM905
_FLOAT32 = np.dtype(np.float32)


def is_narrow_float(dtype: DType) -> bool:
    return dtype.itemsize <= 2 and dtype.type.__name__ in NARROW_FLOATS


def is_inexact(dtype: DType) -> bool:
    return dtype.kind in "fc" or is_narrow_float(dtype)


def sum_dtype(operand: DType) -> DType:
    """In which tensor cores add products."""
    return np.dtype(np.int32 if operand.kind in "iu" else np.float32)


def computed_dtype(dtype: DType) -> DType:
    return _FLOAT32 if is_narrow_float(dtype) else dtype


def real_dtype(dtype: DType) -> DType:
    return np.finfo(dtype).dtype if dtype.kind == "c" else dtype


def is_supported(dtype: DType) -> bool:
    """Whether graphs can hold values of this dtype."""
    # On Windows and macOS a long double equals a double, but has a class and loops of its own.
    if dtype.metadata is not None or not dtype.isnative or dtype.char in "gG":
        return False
    return dtype in _COMPUTED or is_narrow_float(dtype)


def scalar_type_of(value: object) -> ScalarType | None:
    """The type of a Python or NumPy scalar, or None if a graph cannot hold it."""
    if type(value) is int and not -(2**63) <= value < 2**63:
        return None
    if type(value) in PYTHON_SCALAR_TYPES:
        return PYTHON_SCALAR_TYPES[type(value)]
    if issubclass(type(value), np.generic):
        dtype = value.dtype  # type: ignore[attr-defined]
        if type(value) is dtype.type and is_supported(dtype):
            return ScalarType(dtype)
    return None


def free_symbols(type_: Type) -> list[Any]:
    """The values that a type's shape, strides and offset depend on."""
    return type_.symbols if isinstance(type_, ArrayType) else []


def can_hold(array: object) -> bool:
    """Whether an object can be an array value of a graph."""
    return (
        type(array) is np.ndarray
        and is_supported(array.dtype)
        and all(stride % array.itemsize == 0 for stride in array.strides)
    )
