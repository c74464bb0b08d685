"""Makes a routine's Python call leave where it would run the user's code, as the C one does.

A finaliser or an `__eq__` that ran inside a graph would not see what is held in registers. With no
GIL the CPU makes these Python calls, so each first looks at what it will compare or drop.
"""

from __future__ import annotations

import collections
import functools
from collections.abc import Callable, Iterable
from types import FunctionType
from typing import Any

from framejit.frameeval import _frames
from framejit.frameeval.resume import heap_access, memos, rebuilding
from framejit.guards import _dispatch
from framejit.guards.sources import EMPTY
from framejit.ir import routines

Op = type[routines.HeapAccess]
_ATOMS = frozenset({int, float, bool, str, bytes, type(None)})
_CONTAINERS = list, tuple, set, frozenset, collections.deque
_OPERATORS = "__eq__", "__hash__", "__lt__", "__gt__", "__add__", "__index__", "__float__"
_KEYED = routines.LookUp, routines.HasKey, routines.SetEntry, routines.AddKey, routines.DropKey
_ON_A_MEMOS_TABLE: dict[Op, Op] = {
    routines.Recall: routines.LookUp,
    routines.Remember: routines.SetEntry,
}


def checked(op: Op, function: Callable[..., Any], touches_items: bool = True) -> Callable[..., Any]:
    return function if _frames.HAS_GIL else functools.partial(_call, op, function, touches_items)


def _is_namespace(item: object) -> bool:
    """The graph may hold an instance's attributes or a module's globals in registers."""
    first = next(iter(item), None) if type(item) is dict else None
    return _dispatch.shares_keys(item) or (type(first) is str and first == "__name__")


def _call(op: Op, function: Callable[..., Any], touches_items: bool, *args: Any) -> Any:
    if _is_safe(op, touches_items, *args):
        return function(*args)
    del args  # or the traceback would keep them alive
    raise LookupError("this might run the program's own code")


def _is_safe(op: Op, touches_items: bool, owner: Any = None, *rest: Any) -> bool:
    if op in _ON_A_MEMOS_TABLE:
        op, owner = _ON_A_MEMOS_TABLE[op], memos.table_of(owner)
    is_builtin = issubclass(op, routines.BuiltinCall)
    if any(map(_is_namespace, (owner, *rest) if is_builtin else [owner])):
        return False
    if is_builtin or issubclass(op, routines.Searching):
        return not touches_items or _are_inert([owner, *rest])
    if op is routines.Peek or op is routines.PeekEnd:
        table = rebuilding.table_under(owner) if op is routines.Peek else owner
        # Going through an `OrderedDict` hashes its keys.
        return type(table) is not collections.OrderedDict or _are_inert(dict.keys(table))
    if op in _KEYED and not _dispatch.contains_in_c(owner, rest[0]):
        return True
    dropped: Iterable[object] = ()
    if op is routines.SetField:
        dropped = [heap_access.get_field(owner, *rest[:2])]
    elif op is routines.SetItem or op is routines.DropItem:
        dropped = [owner[rest[0]]]
    elif op is routines.SetSlice:
        dropped = owner[slice(*rest[:3])]
    elif op is routines.AppendLeft or op is routines.AppendRight:
        dropped = (owner[0], owner[-1]) if owner and len(owner) == owner.maxlen else ()
    elif op in (routines.SetEntry, routines.DropKey) and isinstance(owner, dict):
        dropped = [dict.get(owner, rest[0])]
    return all(item is EMPTY or _dispatch.lacks_finaliser(item) for item in dropped)


def _are_inert(items: Iterable[object]) -> bool:
    """Whether they, and all that they hold, can be compared and dropped by C code alone."""
    left, seen = list(items), set()
    while left:
        if type(item := left.pop()) in _ATOMS or id(item) in seen:
            continue
        seen.add(id(item))
        methods = (getattr(type(item), name, None) for name in _OPERATORS)
        if FunctionType in map(type, methods) and not isinstance(item, collections.Counter):
            return False
        if not _dispatch.lacks_finaliser(item):
            return False
        if isinstance(item, dict):
            left += [*dict.keys(item), *dict.values(item)]
        elif base := next((cls for cls in _CONTAINERS if isinstance(item, cls)), None):
            left += base.__iter__(item)  # type: ignore[arg-type]
    return True
