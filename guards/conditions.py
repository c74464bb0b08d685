"""Guards: what must hold of a call's values for a compiled graph to apply to it.

They are evaluated in order, so one may rely on those before it. Relations between sizes and other
scalars are not here: they are `guard` nodes in the graph's prologue.
"""

from __future__ import annotations

from typing import Any, TypeAlias

from framejit.guards.sources import Source
from framejit.ir import ArrayType
from framejit.structs import Struct


class SourceGuard(Struct):
    source: Source


class HasType(SourceGuard):
    """`type(value) is cls`. The class is held weakly."""

    cls: type


class Is(SourceGuard):
    """`value is expected`, which may be `EMPTY`. The object is held weakly where it can be."""

    expected: Any


class IsPresent(SourceGuard, eq=True):
    """The value is not `EMPTY`."""


class Equals(SourceGuard):
    """The same type and value as an immutable constant; floats by their bits, tuples item-wise."""

    expected: Any


class IsIntWithin(SourceGuard, eq=True):
    """Exactly an `int`, between inclusive bounds that fit in 64 bits."""

    low: int
    high: int


class HasLength(SourceGuard, eq=True):
    """Of a list, tuple, dict or set whose type is already guarded."""

    length: int


class HasKeys(SourceGuard):
    """A dict has these constant keys, in this order."""

    keys: tuple[Any, ...]


class IsArray(SourceGuard):
    """An exact `np.ndarray` of this type, as `Builder.array_input` lays down."""

    type: ArrayType


class SameObject(SourceGuard, eq=True):
    """The two values are one object, or with `same=False` are not."""

    other: Source
    same: bool = True


class Distinct(Struct, eq=True):
    """No two of these values are one object, or keep their attributes or items in one dict."""

    sources: tuple[Source, ...]


class Disjoint(SourceGuard, eq=True):
    """One array's range of bytes meets none of the others', nor are they maps of one file."""

    others: tuple[Source, ...]


class Satisfies(SourceGuard):
    """`predicate(value)`, for a Python function of ours with no effects. It is the slowest kind."""

    predicate: Any
    description: str


Guard: TypeAlias = SourceGuard | Distinct
