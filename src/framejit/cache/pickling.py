"""The records around a stored graph: guards, exits, and the run time's tables.

A plain pickle would copy any object, and a copy is not the object that the program holds. So only
what has no identity is copied. Anything else has a position in a table that both processes build
alike, or a lasting name, or else the record is not stored. The IR is never pickled: a value or a
node stands by its number in `ir/serialiser.py`.
"""

from __future__ import annotations

import array
import dataclasses
import enum
import functools
import io
import operator
import pickle
import types
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from framejit.cache.object_identity import NotStorable, is_ours, recipe_for
from framejit.ir.native import NativeFunction
from framejit.ir.serialiser import ExactWriter, is_record
from framejit.ir.types import is_supported
from framejit.shapes import SizeExpr
from framejit.structs import Struct

_COPIED = frozenset(
    {slice, range, complex, SizeExpr, np.iinfo, types.GenericAlias, types.UnionType}
    | {functools.partial, operator.attrgetter, operator.itemgetter, operator.methodcaller}
)


class Pickler(pickle.Pickler):
    """Pickle asks `reducer_override` about all but the simplest built-in types."""

    def __init__(self, positions: Mapping[int, int], writer: ExactWriter | None = None) -> None:
        self.file, self.positions, self._writer = io.BytesIO(), positions, writer
        # What is known of each class, by identity: a metaclass may have its own `__hash__`.
        self._are_records: dict[int, bool] = {}
        self._arguments: dict[int, list[str]] = {}
        super().__init__(self.file)

    def persistent_id(self, item: Any) -> int | None:
        if self._writer is not None:
            if (is_one := self._are_records.get(id(type(item)))) is None:
                is_one = self._are_records[id(type(item))] = is_record(type(item))
            if is_one:
                return ~self._writer.number(item)
        return self.positions.get(id(item))

    def reducer_override(self, item: Any) -> Any:
        cls: type = type(item)
        if names := self._arguments.get(id(cls)):
            return cls, tuple([getattr(item, name) for name in names])
        if cls in _COPIED or is_ours(item):
            return NotImplemented
        if is_ours(cls) and cls is not NativeFunction:
            if self._arguments.setdefault(id(cls), _arguments_of(cls)):
                return Pickler.reducer_override(self, item)
            if dataclasses.is_dataclass(cls) or issubclass(cls, tuple | enum.Enum):
                return NotImplemented
        # NumPy's own pickles would give a copy of a dtype, and `long` for `long long`.
        if issubclass(cls, np.dtype) and is_standard(item):
            return np.dtype, (item.type,)
        if issubclass(cls, np.generic) and is_supported(item.dtype):
            return _numpy_scalar, (item.tobytes(), cls)
        if issubclass(cls, np.dtype | np.generic):
            return NotImplemented
        if cls is array.array and not item:  # generated code compares its format with others'
            return cls, (item.typecode,)
        if recipe := recipe_for(item):
            return recipe
        raise NotStorable(f"it depends on one particular {cls.__name__}")


@functools.cache
def _arguments_of(cls: Any) -> list[str]:
    """Of a frozen dataclass, which is made faster by a call than by setting its state."""
    is_frozen = issubclass(cls, Struct) or "__setattr__" in vars(cls)
    if not (dataclasses.is_dataclass(cls) and is_frozen):
        return []
    fields = [field for field in dataclasses.fields(cls) if field.init]
    return [] if any(field.kw_only for field in fields) else [field.name for field in fields]


def is_standard(dtype: Any) -> bool:
    """Whether it is the one object that `np.dtype` gives for its scalar type."""
    return bool(dtype.isbuiltin) and dtype is np.dtype(dtype.type)


def _numpy_scalar(data: bytes, cls: type) -> Any:
    return np.frombuffer(data, cls)[0]


class Unpickler(pickle.Unpickler):
    def __init__(self, data: bytes, objects: Sequence[Any], records: Sequence[Any] = ()) -> None:
        super().__init__(io.BytesIO(data))
        self._objects, self._records = objects, records

    def persistent_load(self, position: int) -> Any:
        return self._objects[position] if position >= 0 else self._records[~position]
