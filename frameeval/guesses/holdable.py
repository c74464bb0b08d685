"""The classes whose real objects the graph can hold and work with in place."""

from __future__ import annotations

import array
import collections
import enum
import gc
import sys
import types
from typing import Any

import numpy as np

from framejit.frameeval.guesses.classes import class_entry, is_builtin_class, package_of
from framejit.frameeval.guesses.sample_limits import RECORD_FIELDS, SAMPLED_ITEMS
from framejit.guards.sources import EMPTY
from framejit.ir.types import scalar_type_of

MAPPINGS = dict, collections.defaultdict, collections.Counter, collections.OrderedDict
BUFFERS = bytearray, array.array
TYPECODES = tuple("bBhHiIlLqQfd")  # of the arrays whose items the graph can read
# What a `defaultdict` may call for the tracer to hold it, and for a real one to need no guard.
FACTORIES: tuple[type, ...] = (list, dict, set, int, float, collections.deque, collections.Counter)
TABLES = set, frozenset, *MAPPINGS
CONTAINER_IDS = {id(cls) for cls in (list, collections.deque, *TABLES, *BUFFERS)}

_SEQUENCE_PROTOCOL = "__iter__", "__reversed__", "__len__", "__getitem__"
_SPECIAL = "__del__", "__array_interface__", "__framejit_original__", "__framejit_row__"


def is_container(cls: type) -> bool:
    return id(cls) in CONTAINER_IDS


def is_plain_class(cls: type) -> bool:
    """Whether its instances are only their fields, and can be dropped with no code to run."""
    if cls is types.SimpleNamespace:
        return True
    is_library = package_of(cls) in ("numpy", "scipy", "pandas", "fractions")
    if is_builtin_class(cls) or issubclass(cls, enum.Enum) or is_library:
        return False
    bases = (base for base in cls.__mro__ if is_builtin_class(base))
    is_bare = all(base is object or base.__module__ == "typing" for base in bases)
    return is_bare and all(class_entry(cls, name) is EMPTY for name in _SPECIAL)


def is_list_subclass(cls: type) -> bool:
    """Whether it only adds to what a list has, apart from its `__init__`."""
    if cls is list or not issubclass(cls, list):
        return False
    bases = (base for base in cls.__mro__ if is_builtin_class(base))
    is_bare = all(base in (list, object) or base.__module__ == "typing" for base in bases)
    own = (name for name in vars(list) if class_entry(cls, name) is not vars(list)[name])
    is_special = any(class_entry(cls, name) is not EMPTY for name in _SPECIAL)
    return is_bare and not is_special and {"__init__", "__doc__", "__repr__"}.issuperset(own)


def is_tuple_class(cls: type) -> bool:
    if cls is tuple or not issubclass(cls, tuple):
        return cls is tuple
    is_plain = all(class_entry(cls, x) is class_entry(tuple, x) for x in _SEQUENCE_PROTOCOL)
    return is_plain and class_entry(cls, "_fields") is not EMPTY and not cls.__dictoffset__


def is_generator_class(cls: type) -> bool:
    """Whether it is one of the classes of random generators that the op table draws from."""
    names = ("random", "Random"), ("numpy.random", "Generator"), ("numpy.random", "RandomState")
    return any(cls is getattr(sys.modules.get(module), name, None) for module, name in names)


def has_referent(cls: type) -> bool:
    """Whether all the objects of this class that the graph reads are one kind."""
    is_instance = is_plain_class(cls) or is_list_subclass(cls)
    return is_instance or cls is types.MethodType or is_generator_class(cls)


def is_pinnable(item: object) -> bool:
    """Whether it is a function, a class or an enum's member, of which a program has few."""
    cls = type(item)
    if cls is types.BuiltinFunctionType:
        return type(getattr(item, "__self__", None)) is types.ModuleType
    return cls is types.FunctionType or cls is np.ufunc or issubclass(cls, type | enum.Enum)


def is_plain_data(item: object) -> bool:
    """Whether the graph can read it from a real object, and work with it."""
    if item is None or (cls := type(item)) is str or cls is bytes or scalar_type_of(item):
        return True
    return is_container(cls) or is_tuple_class(cls) or is_plain_class(cls) or is_list_subclass(cls)


def is_tree(item: Any, levels: int = 2) -> bool:
    """Whether it is a tuple with others like it, so many levels deep."""
    cls = type(item)
    if not is_tuple_class(cls) or (length := tuple.__len__(item)) > RECORD_FIELDS:
        return False
    alike = (x for x in tuple.__iter__(item) if type(x) is cls and tuple.__len__(x) == length)
    return not levels or any(is_tree(each, levels - 1) for each in alike)


def has_kind(item: object) -> bool:
    return is_plain_data(item) or is_pinnable(item) or has_referent(type(item))


def suits_reference(example: Any) -> bool:
    """Whether it is a container or an instance that the graph could work with in place."""
    cls = type(example)
    if cls is list or cls is dict or cls is collections.defaultdict:
        parts = list(example if cls is list else dict.values(example))
        is_fit = cls is list or "__builtins__" not in example
    else:
        is_fit = is_plain_class(cls) and package_of(cls) not in sys.stdlib_module_names
        parts = gc.get_referents(example) if is_fit else []
    return is_fit and all(map(has_kind, parts[:: 1 + len(parts) // SAMPLED_ITEMS]))


def python_class_of_number(cls: type | None) -> type | None:
    if cls is None or not issubclass(cls, bool | np.number):
        return cls
    if issubclass(cls, bool | np.integer):
        return int
    return float if issubclass(cls, np.floating) else cls


def has_own_order(cls: type) -> bool:
    entries = (class_entry(cls, name) for name in ("__lt__", "__gt__"))
    return is_plain_class(cls) and any(type(entry) is types.FunctionType for entry in entries)
