"""Lets functions that arrive by value find the caches of their earlier copies.

Dask sends a function from a script or a notebook with every task, and each copy that cloudpickle
makes has a new code object, as do its callees. Caches and guards go by the identity of code, so a
worker would compile for each task. Swapping in an equal code object changes nothing else.
"""

from __future__ import annotations

import functools
import sys
from types import CellType, CodeType, FunctionType, MethodType
from typing import Any

from framejit.frameeval import _frames

_MOST_ITEMS = 256  # a longer container is data


@functools.lru_cache(maxsize=1024)
def _first_equal(code: CodeType, *ignored_by_equality: object) -> CodeType:
    return code


def intern_code(root: object) -> None:
    """Swap the code of each function sent by value that can be reached from `root`."""
    seen: dict[int, object] = {}
    pending = [root]
    while pending:
        value = pending.pop()
        if id(value) not in seen:
            seen[id(value)] = value
            if type(value) is FunctionType and _came_by_value(value):
                code = value.__code__
                value.__code__ = _first_equal(
                    code, code.co_filename, code.co_qualname, code.co_linetable
                )
            pending.extend(_parts(value))


def _came_by_value(function: FunctionType) -> bool:
    module = sys.modules.get(function.__module__)
    return getattr(module, "__dict__", None) is not function.__globals__


def _parts(value: Any) -> list[Any]:
    cls = type(value)
    if cls is FunctionType:
        if not _came_by_value(value):
            return [value.__closure__]
        return [
            *value.__globals__.values(),
            value.__closure__,
            value.__defaults__,
            value.__kwdefaults__,
        ]
    if cls in (tuple, list, dict):
        return [] if len(value) > _MOST_ITEMS else list(value.values() if cls is dict else value)
    if cls is CellType:
        try:
            return [value.cell_contents]
        except ValueError:
            return []
    if issubclass(cls, _frames.Function):
        return [value.__framejit_original__]
    if cls is MethodType:
        return [value.__func__, value.__self__]
    if cls in (staticmethod, classmethod):
        return [value.__func__]
    if cls is property:
        return [value.fget, value.fset]
    if cls is functools.partial:
        return [value.func, value.args, value.keywords]
    if issubclass(cls, type):
        return [*vars(value).values(), value.__bases__] if value.__module__ == "__main__" else []
    return [cls, getattr(value, "__dict__", None)] if cls.__module__ == "__main__" else []
