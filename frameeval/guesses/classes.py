"""Questions about a class that run none of its code."""

from __future__ import annotations

import types
from typing import Any

from framejit.guards.sources import EMPTY

_HEAP_TYPE = 1 << 9
_IMMUTABLE_TYPE = 1 << 8
_mro_of, _entries_of = (vars(type)[name].__get__ for name in ("__mro__", "__dict__"))


def is_builtin_class(cls: type) -> bool:
    """Whether a class is written in C and cannot be changed, so that it needs no guards."""
    return not cls.__flags__ & _HEAP_TYPE or bool(cls.__flags__ & _IMMUTABLE_TYPE)


def class_entry(cls: type, name: str) -> Any:
    for base in _mro_of(cls):
        if name in (entries := _entries_of(base)):
            return entries[name]
    return EMPTY


def package_of(thing: type | types.FunctionType) -> str:
    module = thing.__module__
    return module.partition(".")[0] if type(module) is str else ""
