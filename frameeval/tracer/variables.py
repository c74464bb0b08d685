"""What the tracer holds in place of the program's values.

A variable is one of:

    an atom          itself: a number, a string, None, a dtype, or a class, module or function that
                     a guard has pinned. `EMPTY` is an unbound name or a NULL.
    tuple, slice     of variables
    Value            a scalar or array of the graph
    Outside          something from outside that nobody has looked at yet, and so has no guard
    Compound         any other immutable thing, made of variables
    Obj              the identity of a mutable object, whose `Contents` are in the path's state
    Reference        a real object that the graph reads and writes in place: see `heap`
    Boxed            a real object of one of several kinds, which nobody has looked at yet
    Union            one of several variables, chosen at run time

All are immutable, so forking a path copies only a dictionary reference and a frame. This is their
structure, which is all that joins and exits need. The subclasses in `values/` add the behaviour.
"""

from __future__ import annotations

import enum
import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import field
from types import CodeType, ModuleType, UnionType
from typing import Any, ClassVar, Self, TypeAlias, TypeGuard, dataclass_transform

import numpy as np

from framejit.frameeval.bytecode import FlowGraph
from framejit.guards.sources import Source
from framejit.ir import Const, DType, ObjectType, ScalarType, Value
from framejit.ir.types import scalar_type_of
from framejit.structs import Struct, mutable


class Symbolic:
    """A variable of one of the tracer's own classes."""

    __slots__ = ()


Number: TypeAlias = int | float | complex | np.generic
Pinned: TypeAlias = (
    type | UnionType | np.dtype | enum.Enum | ModuleType | CodeType | Callable[..., Any]
)
Atom: TypeAlias = Number | str | bytes | range | frozenset[Any] | Pinned | None
Var: TypeAlias = Atom | tuple["Var", ...] | slice | Value | Symbolic
Vars: TypeAlias = tuple[Var, ...]
Site: TypeAlias = tuple[FlowGraph, int]  # an instruction, by its offset


class Outside(Symbolic, Struct):
    source: Source
    example: Any


class Union(Symbolic, Struct):
    """Members of one dtype are conversions of one payload, which also holds a constant member.

    So code that would be the same for every member can use the payload and ignore the tag.
    """

    tag: Value
    members: Vars
    payloads: dict[DType, Value] = field(default_factory=dict)


@mutable
class Obj(Symbolic):
    cls: type
    source: Source | None = None  # of an outside object
    example: Any = None
    site: Site | None = None  # the instruction that made a new one
    birth: tuple[Site, ...] | None = None  # the same, with the calls around it
    factory: type | None = None  # of a dict that is a `defaultdict`

    def python_class(self) -> type | None:
        """What `type` gives, if that is known."""
        return self.cls


@dataclass_transform(eq_default=False)
class Compound(Symbolic):
    """A subclass lists its fields as a dataclass does, and is made from them by position.

    First come those that are known now, its `static` fields. Then come its `parts`: fields of type
    `Var`, and at most one of type `Vars`. Compounds that differ only in their parts merge at a join
    part by part. (Real dataclasses are slow to define, and the first call would pay for thirty.)
    """

    cls: type = object  # of the Python object that it stands for
    static: tuple[Any, ...]
    parts: Vars
    is_foldable: ClassVar[bool] = False  # whether constant parts make it a constant
    is_boxable: ClassVar[bool] = False  # whether the graph can make it as an exit does
    may_grow: ClassVar[bool] = False  # whether it is an int that a loop carries boxed
    is_letter: ClassVar[bool] = False  # whether it is a string that joins pass as one number
    _names: ClassVar[tuple[str, ...]] = ()
    _types: ClassVar[tuple[str, ...]] = ()
    _static_count: ClassVar[int] = 0
    _maker: ClassVar[Callable[..., Any] | None] = None

    def __init_subclass__(cls, made_by: Callable[..., Any] | None = None) -> None:
        """An exit calls `made_by`, or else `cls.cls`, with the parts."""
        cls._maker = made_by or cls._maker
        own = {
            name: "Var" if type_ is Var else "Vars" if type_ is Vars else str(type_)
            for name, type_ in cls.__annotations__.items()
            if "ClassVar" not in str(type_)
        }
        if own:
            cls._names, cls._types = tuple(own), tuple(own.values())
            cls._static_count = sum(type_ not in ("Var", "Vars") for type_ in cls._types)
            assert set(cls._types[cls._static_count : -1]) <= {"Var"}, "the fields are out of order"

    def __init__(self, *fields: Any) -> None:
        vars(self).update(zip(self._names, fields, strict=True))
        self.static, self.parts = fields[: self._static_count], fields[self._static_count :]
        if "Vars" in self._types:
            self.parts = self.parts[:-1] + fields[-1]

    @classmethod
    def from_parts(cls, static: tuple[Any, ...], parts: Vars) -> Self:
        single = cls._types.count("Var")
        rest = (parts[single:],) if "Vars" in cls._types else ()
        return cls(*static, *parts[:single], *rest)

    @functools.cached_property
    def leaves(self) -> Sequence[Value | Obj]:
        return leaves(self.parts)

    def construction(self) -> Application:
        """How an exit makes the Python object."""
        return Application(type(self)._maker or self.cls, self.parts)


class UnknownClass:
    """The `cls` of a compound whose class only a library knows. Asking for it is a break."""


class Application(Compound):
    """`function(*args)`, for a function that runs none of the user's code."""

    function: Callable[..., Any]
    args: Vars

    def construction(self) -> Application:
        return self


class Reference(Compound):
    cls: type
    referent: Any  # what it is expected to hold: a `places.Referent`
    reference: Var

    @property
    def value(self) -> Value:
        assert isinstance(self.reference, Value)  # a `Const`, for a frozen set in the code
        return self.reference


class Boxed(Compound):
    """Looking at it gives a `Union`. Until then it is one value, whatever it may be."""

    kinds: Any  # a `places.Kinds`
    reference: Var

    @property
    def value(self) -> Value:
        assert type(self.reference) is Value
        return self.reference


class Contents(Compound):
    """What a mutable object holds on one path."""

    # Whether an exit makes a new object with these contents, in place of one from outside.
    replaces_object: ClassVar[bool] = False

    def is_kept_alive(self) -> bool:
        """Whether the object matters even in a dead local, as a view does to copy-on-write."""
        return False

    def keeps_class(self) -> bool:
        """Whether what an exit makes of it is of the class that the program expects."""
        return True

    @property
    def subjects(self) -> Vars:
        """The parts that have to be of one kind on paths that share the object."""
        return ()

    def restoration(self, obj: Obj) -> Application | None:
        """The call by which an exit gives these contents to an outside object, if one is needed."""
        return None


class Stores(Contents):
    """Contents that exits and polls store slot by slot."""


class Fields(Stores):
    """Of a dict, an instance or a cell. An outside object has only those that were written."""

    keys: tuple[Any, ...]
    values: Vars

    @staticmethod
    def of(table: Mapping[Any, Var]) -> Fields:
        return Fields(tuple(table), tuple(table.values()))

    def flat(self) -> list[Var]:
        """Each key, and then its value."""
        return [each for pair in self.table.items() for each in pair]

    @functools.cached_property
    def table(self) -> Mapping[Any, Var]:
        return dict(zip(self.keys, self.values, strict=True))


class Items(Stores):
    """Of a list or a set."""

    items: Vars


class Appended(Stores):
    """The items added to an outside list that is otherwise unchanged."""

    items: Vars


class Real(Contents):
    """The graph itself holds the object: see `real_objects`."""

    reference: Var

    @property
    def value(self) -> Value:
        assert type(self.reference) is Value
        return self.reference


class Busy(Contents):
    """Of a generator while it runs, and of a container while it is being boxed."""


Heap: TypeAlias = dict[Obj, Contents]
_COMPARED_BY_VALUE = (int, str, bytes, range, frozenset)


def is_atom(var: Var) -> bool:
    """Whether it is a constant other than a tuple or slice."""
    cls = type(var)
    return cls is not tuple and cls is not slice and not issubclass(cls, (Value, Symbolic))


def is_constant(var: Var) -> bool:
    if type(var) in (tuple, slice):
        return all(map(is_constant, children(var)))
    return is_atom(var)


def scalar_type(var: Var) -> ScalarType | None:
    if type(var) is Value:
        return var.type if isinstance(var.type, ScalarType) else None
    return scalar_type_of(var)


def is_scalar(var: Var) -> bool:
    return scalar_type(var) is not None


def is_scalar_union(var: Var) -> TypeGuard[Union]:
    return type(var) is Union and all(map(is_scalar, var.members))


def is_array(var: Var) -> TypeGuard[Value]:
    return type(var) is Value and var.is_array


def is_numeric(var: Var) -> bool:
    """Of a variable that has been peeked at: whether it is a number or an array."""
    return type(var) is int or is_scalar(var) or is_array(var) or is_scalar_union(var)


def is_text(var: Var) -> bool:
    if type(var) is Value:
        return isinstance(var.type, ObjectType) and var.type.cls is str
    return type(var) is str or (isinstance(var, Compound) and var.cls is str)


def plain(value: Value) -> Var:
    return value.value if isinstance(value, Const) else value


def children(var: Var) -> Vars:
    if type(var) is tuple:
        return var
    if type(var) is slice:
        return var.start, var.stop, var.step
    if isinstance(var, Compound):
        return var.parts
    return (var.tag, *var.members) if type(var) is Union else ()


def leaves(var: Var) -> Sequence[Value | Obj]:
    """The graph values and objects in a variable, without those inside the objects."""
    if type(var) is Value or isinstance(var, Obj):
        return (var,)
    if isinstance(var, Compound):
        return var.leaves
    return [leaf for part in children(var) for leaf in leaves(part)]


def identity_key(var: Var) -> object:
    """A key for an atom by its value, and for anything else by its identity."""
    cls = type(var)
    if cls in _COMPARED_BY_VALUE:
        return cls, var
    if cls is float or cls is complex or issubclass(cls, np.number):
        return cls, np.asarray(var).tobytes()
    return id(var)


def same(a: Var, b: Var) -> bool:
    """Whether two variables certainly stand for the same thing."""
    if a is b:
        return True
    if type(a) is not type(b):
        return False
    if isinstance(a, Fields) and isinstance(b, Fields):  # The key 1 is not the key 1.0.
        return _all_same(a.values, b.values) and _all_same(a.keys, b.keys)
    if isinstance(a, Compound) and isinstance(b, Compound):
        return a.static == b.static and _all_same(a.parts, b.parts)
    if type(a) in (tuple, slice):
        return _all_same(children(a), children(b))
    return identity_key(a) == identity_key(b)


def _all_same(left: Sequence[Var], right: Sequence[Var]) -> bool:
    return len(left) == len(right) and all(map(same, left, right))
