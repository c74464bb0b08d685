"""Places, and the kinds of item that one may hold.

A *place* stands for a field in all instances of a class, or for all the items of some containers.
Containers that meet in one place are not told apart any more.
"""

from __future__ import annotations

import types
from collections.abc import Hashable, Iterable, Iterator
from typing import TypeAlias

from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.guesses.holdable import BUFFERS, TABLES, has_own_order
from framejit.ir import PY_FLOAT, PY_INT, ArrayType, ScalarType
from framejit.ir.dataflow import reachable
from framejit.ir.routines import Sole

SOLES = {id(str): Sole.TEXT, id(bytes): Sole.BYTES, id(types.NoneType): Sole.NONE}


class Place:
    def __init__(self, within: Record | Referent | None = None, depth: int = 0) -> None:
        self.kinds: dict[Hashable, Kind] = {}
        self.within, self.depth, self.samples, self.is_read = within, depth, 0, False
        self.merged: Place | None = None

    def enclosing(self, key: Hashable) -> list[Record | Referent]:
        """The tuples or containers of that kind in which it was first seen, innermost first."""
        found, kind = [], self.within
        while kind is not None:
            found += [kind] * (key_of_kind(kind) == key)
            kind = kind.outer
        return found

    @property
    def root(self) -> Place:
        return self.merged.root if self.merged else self


class Record:
    """A tuple or a named tuple of one length."""

    def __init__(self, cls: type, length: int, place: Place) -> None:
        self.cls = cls
        self.outer: Record | Referent | None = place.within
        self.fields = [Place(self, place.depth + 1) for _ in range(length)]


class Referent:
    """Some containers of one class, some tuples of any length, or all the instances of a class."""

    def __init__(self, cls: type, place: Place | None = None) -> None:
        self.cls, depth = cls, place.depth if place else 0
        self.outer: Record | Referent | None = place.within if place else None
        self.keys, self.items = Place(self, depth + 1), Place(self, depth + 1)
        self.length: int | None = None  # of one that was seen
        self.is_worklist = False  # whether one is appended to by a loop that goes over it
        self.factory: object = None  # of a `defaultdict`
        self.typecode: str | None = None  # of an `array.array`
        self.merged: Referent | None = None

    @property
    def members(self) -> Place:
        """What iterating over one gives."""
        if self.cls in BUFFERS:
            number = PY_FLOAT if self.typecode in ("f", "d") else PY_INT
            self.items.root.kinds[key_of_kind(number)] = number
        return self.keys if self.cls in TABLES else self.items

    def inherit(self, other: Referent) -> None:
        self.factory, self.typecode = self.factory or other.factory, self.typecode or other.typecode

    @property
    def root(self) -> Referent:
        return self.merged.root if self.merged else self


class Pinned:
    """One particular object, which a read tells by its identity."""

    def __init__(self, example: object) -> None:
        self.example = example

    @property
    def name(self) -> str:
        attribute = "__name__" if callable(self.example) else "_name_"
        return getattr(self.example, attribute, "a constant")


Kind: TypeAlias = ScalarType | ArrayType | Sole | Record | Referent | Pinned


class Kinds:
    """What a `Boxed` may be. Where two meet, their tuples and containers are merged."""

    def __init__(self, kinds: Iterable[Kind]) -> None:
        self._kinds = {key_of_kind(kind): kind for kind in kinds}
        self._keys = frozenset(self._kinds)

    def __iter__(self) -> Iterator[Kind]:
        return iter(self._kinds.values())

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kinds) and self._keys == other._keys

    def __hash__(self) -> int:
        return hash(self._keys)


def _with_parts(kind: Kind, classes: tuple[type, ...], only_first: bool = False) -> set[Kind]:
    """With all that tuples, and containers of these classes, hold at any depth."""

    def parts(kind: Kind) -> list[Kind]:
        places = kind.fields[: 1 if only_first else None] if isinstance(kind, Record) else []
        if isinstance(kind, Referent) and kind.cls in (tuple, *classes):
            places = [kind.root.members]
        return [part for place in places for part in place.root.kinds.values()]

    return reachable([kind], parts)


def is_number(kind: Kind) -> bool:
    return isinstance(kind, ScalarType) and kind.dtype.kind in "biuf"


def _is_plain(kind: Kind, method: str, classes: tuple[type, ...]) -> bool:
    """Whether all of it has the method as `object` or a built-in container does."""

    def holds(part: Kind) -> bool:
        if isinstance(part, Record | Referent):
            entry = class_entry(part.cls, method)
            return any(entry is vars(cls)[method] for cls in (object, tuple, *classes))
        return is_number(part) or part in SOLES.values()

    return all(map(holds, _with_parts(kind, classes)))


def is_plain_key(kind: Kind) -> bool:
    return _is_plain(kind, "__hash__", (frozenset,))


def is_plain_member(kind: Kind) -> bool:
    """Whether the run time can compare it for equality."""
    parts = _with_parts(kind, classes := (frozenset, list))
    has_order = any(isinstance(part, Referent) and has_own_order(part.cls) for part in parts)
    return _is_plain(kind, "__eq__", classes) and not has_order


def is_ordered(kind: Kind) -> bool:
    """A tuple's later fields may be anything, since they are compared only on a tie."""

    def holds(part: Kind) -> bool:
        if isinstance(part, Record | Referent):
            return any(class_entry(part.cls, "__lt__") is cls.__lt__ for cls in (tuple, list))
        return is_number(part) or part in (Sole.TEXT, Sole.NONE)  # one that meets None leaves

    return all(map(holds, _with_parts(kind, (list,), only_first=True)))


def is_ordered_by_python(kind: Kind) -> bool:
    return any(isinstance(x, Referent) and has_own_order(x.cls) for x in _with_parts(kind, ()))


def key_of_kind(kind: Kind) -> Hashable:
    if isinstance(kind, ArrayType):
        return ArrayType, kind.dtype, kind.ndim
    if isinstance(kind, Record):
        return id(kind.cls), len(kind.fields)
    if isinstance(kind, Pinned):
        return Pinned, id(kind.example)
    return id(kind.cls) if isinstance(kind, Referent | ScalarType) else kind
