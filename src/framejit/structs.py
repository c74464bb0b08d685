"""Dataclasses that are cheap to define and to make.

`@dataclass` takes up to half a millisecond for each class, to compile methods and to work out a
signature for its docstring, and a first call imports a hundred. These compile only `__init__`.
It is mypy that keeps the fields of a `Struct` from being assigned.
"""

from __future__ import annotations

import dataclasses
import operator
import reprlib
from typing import Any, TypeVar, dataclass_transform

_Class = TypeVar("_Class", bound=type)


@reprlib.recursive_repr()
def _described(instance: Any) -> str:
    names = (field.name for field in dataclasses.fields(instance) if field.repr)
    fields = ", ".join(f"{name}={getattr(instance, name)!r}" for name in names)
    return f"{type(instance).__name__}({fields})"


def _define(cls: Any, slots: bool = False) -> Any:
    cls.__doc__ = cls.__doc__ or cls.__name__
    if cls.__repr__ is object.__repr__:
        cls.__repr__ = _described
    return dataclasses.dataclass(cls, repr=False, eq=False, slots=slots)


@dataclass_transform(eq_default=False, frozen_default=True, field_specifiers=(dataclasses.field,))
class Struct:
    """A subclass lists its fields. It compares by identity, or with `eq=True` by those."""

    def __init_subclass__(cls: Any, eq: bool = False) -> None:
        _define(cls)
        if eq:
            key = operator.attrgetter(*(f.name for f in dataclasses.fields(cls) if f.compare))
            cls.__eq__ = lambda self, other: type(other) is cls and key(self) == key(other)
            cls.__hash__ = lambda self: hash(key(self))


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def mutable(cls: _Class) -> _Class:
    """A dataclass that compares by identity."""
    made: _Class = _define(cls)
    return made


@dataclass_transform(eq_default=False, field_specifiers=(dataclasses.field,))
def slotted(cls: _Class) -> _Class:
    """The same, with no room for other attributes."""
    made: _Class = _define(cls, slots=True)
    return made
