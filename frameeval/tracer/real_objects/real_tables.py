"""Operations on real dicts, sets and instances, and what may be a key in them."""

from __future__ import annotations

import collections
import operator
import types
from collections.abc import Callable

from framejit.frameeval.guesses import holdable, places
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.resume import heap_access, rebuilding
from framejit.frameeval.tracer import heap, object_code, variables
from framejit.frameeval.tracer.real_objects.accesses import Key, access
from framejit.frameeval.tracer.real_objects.boxing import (
    allocate,
    as_read,
    materialise,
    possible_members,
)
from framejit.frameeval.tracer.real_objects.real_lists import as_reference
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.variables import Obj, Reference, Union, Var
from framejit.ir import Value, routines

_KNOWN_BY_IDENTITY = object, type, types.FunctionType


def can_be_key(t: Trace, var: Var) -> bool:
    if type(var := t.peek(var)) is Union:
        return all(can_be_key(t, member) for member in possible_members(t, var))
    if scalar := variables.scalar_type(var):
        return places.is_number(scalar)
    if type(var) is Value or var is None or variables.is_text(var):
        return not variables.is_array(var)
    if isinstance(var, Obj) and var.python_class() is None:
        return False
    if type(var) is Reference and var.cls in (tuple, frozenset):
        return places.is_plain_key(var.referent)
    if (cls := t.class_of(var)) is bytes or cls is frozenset:
        return True
    if holdable.is_tuple_class(cls):
        is_plain = class_entry(cls, "__hash__") is tuple.__hash__
        return is_plain and all(can_be_key(t, part) for part in variables.children(var))
    is_known = holdable.is_plain_class(cls) or any(cls is x for x in _KNOWN_BY_IDENTITY)
    return is_known and class_entry(cls, "__hash__") is object.__hash__


def key(t: Trace, var: Var) -> Key:
    if not can_be_key(t, var):
        refuse("A key is more than numbers, strings, plain objects and tuples of them")
    heap.mind_nan(t, var := t.peek(var))
    return Key(var)


def make_keyed(t: Trace, obj: Obj, var: Var) -> None:
    """The tracer cannot hold a dict or a set that has this key."""
    if can_be_key(t, var):
        heap.make_real_in_loop(t, obj)


def stored(t: Trace, place: places.Place, var: Var) -> Var:
    if isinstance(var := t.narrow(var), Obj) and var.source is None and var.cls is not list:
        if holdable.is_container(var.cls) or not t.feedback.may_call:
            heap.make_real(t, var)
    heap.keep_nan_whole(t, var)
    heap.note(t, place, var)
    return as_read(t, var)


def set_field(t: Trace, owner: Reference, name: str, value: Var) -> None:
    value = stored(t, t.heap_types.field(owner.cls, name), value)
    is_slot = type(class_entry(owner.cls, name)) is types.MemberDescriptorType
    args = heap.class_value(t, owner.cls), name, value
    access(t, routines.SetField, heap_access.set_field, owner, *args, is_slot=is_slot)
    heap.remember_stored(t, owner.value, name, value)


def set_entry(
    t: Trace,
    table: Reference,
    index: Var,
    value: Var,
    op: type[routines.HeapWrite] = routines.SetEntry,
    function: Callable[..., None] = operator.setitem,
) -> None:
    parts, referent = key(t, index), table.referent.root
    stored(t, referent.keys, index)
    access(t, op, function, table, parts, stored(t, referent.items, value))


def add_key(t: Trace, members: Reference, item: Var) -> None:
    parts = key(t, item)
    stored(t, members.referent.root.keys, item)
    access(t, routines.AddKey, set.add, members, parts)


def new_blank(t: Trace, cls: type, factory: type | None = None) -> Reference:
    referent = t.heap_types.labelled(t.birth(), cls)
    referent.factory = factory
    if factory:
        return Reference(cls, referent, allocate(t, cls, [t.b.const(factory)]))
    return Reference(cls, referent, allocate(t, rebuilding.blank, [heap.class_value(t, cls)]))


def as_born(t: Trace, var: Var) -> Var:
    """What the step has just made, as a reference if an earlier attempt has asked for one."""
    if not isinstance(var, Obj) or var.source is not None:
        return var
    is_wanted = var.birth in t.heap_types.real or object_code.is_born_real(t, var)
    if not (is_wanted and var.birth == t.birth()):
        return var
    contents = t.contents(var)
    if var.cls in (list, collections.deque):
        materialise(t, var)
        return as_reference(t, var)
    if not isinstance(contents, variables.Stores):
        return var
    made = new_blank(t, heap.class_of(var), var.factory)
    if isinstance(contents, variables.Fields):
        for name, value in contents.table.items():
            (set_entry if var.cls is dict else set_field)(t, made, name, value)
    else:
        for member in contents.parts:
            add_key(t, made, member)
    return made
