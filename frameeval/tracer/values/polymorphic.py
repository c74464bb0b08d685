"""Fields and methods of an instance that is of one of several classes.

Forking on its class at each attribute would copy the code once for each. Instead one read serves
all the classes that keep a field alike, and a call forks only between different functions, so that
an inherited method is traced once.
"""

from __future__ import annotations

import functools
import types
from collections.abc import Callable, Hashable, Sequence

from framejit import ir
from framejit.frameeval.guesses import holdable, places
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.resume import heap_access
from framejit.frameeval.tracer import data_model, heap
from framejit.frameeval.tracer.data_model import Keywords, Model
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import accesses, real_tables
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.instances import has_generic
from framejit.frameeval.tracer.variables import (
    Application,
    Boxed,
    Compound,
    Outside,
    Reference,
    Union,
    Var,
)
from framejit.guards.sources import EMPTY
from framejit.ir import routines
from framejit.ir.routines import Sole

_FIELD, _SLOT, _METHOD = "field", "slot", "method"
_Group = dict[int, Reference]  # by position in the union


def _groups(t: Trace, union: Union, key: Callable[[type], Hashable]) -> dict[Hashable, _Group]:
    groups: dict[Hashable, _Group] = {}
    for position in t.possible_members(union):
        member = union.members[position]
        if type(member) is Reference and holdable.is_plain_class(member.cls):
            groups.setdefault(key(member.cls), {})[position] = member
    return groups


def _treatment(t: Trace, name: str, is_set: bool, cls: type) -> str | None:
    entry = class_entry(cls, name)
    if type(entry) is types.MemberDescriptorType and not name.startswith("__"):
        return _SLOT
    kinds = t.heap_types.field(cls, name).kinds if cls.__dictoffset__ else {}
    if type(entry) is types.FunctionType:
        return _METHOD if not is_set and kinds.keys() <= {Sole.ABSENT} else None
    is_there = is_set or (kinds and Sole.ABSENT not in kinds)
    return _FIELD if entry is EMPTY and cls.__dictoffset__ and is_there else None


class _Family:
    """The classes that an object may be of on this path, all of which treat a name alike."""

    def __init__(self, t: Trace, union: Union, group: _Group, name: str, treatment: Hashable):
        self.members, self.treatment = list(group.values()), treatment
        classes = {k: heap.class_value(t, member.cls) for k, member in group.items()}
        self.classes = Union(union.tag, tuple(map(classes.get, range(len(union.members)))))
        self.place = t.heap_types.field(self.members[0].cls, name)
        for member in self.members:
            t.heap_types.merge(self.place, t.heap_types.field(member.cls, name))
            entry = t.inputs.class_attribute(member.cls, name)
            t.class_of(entry) if treatment == _METHOD else t.look(entry)


def _family(t: Trace, owner: Var, name: str, is_set: bool) -> _Family | None:
    if type(owner := t.narrow(owner)) is not Boxed or type(union := t.peek(owner)) is not Union:
        return None
    method = "__setattr__" if is_set else "__getattribute__"

    def key(cls: type) -> str | None:
        heap.class_value(t, cls)
        return _treatment(t, name, is_set, cls) if has_generic(t, cls, method) else None

    groups = [(key, group) for key, group in _groups(t, union, key).items() if key]
    treatment, group = max(groups, key=lambda each: len(each[1]), default=(None, {}))
    if len(group) < 2:
        return None
    others = (k for k in t.possible_members(union) if k not in group)
    if any(t.decide(t.tag_is(union, position)) for position in others):
        return None
    return _Family(t, union, group, name, treatment)


def get_attribute(t: Trace, owner: Var, name: str) -> Var:
    """Or EMPTY, if it has to be done class by class."""
    if (family := _family(t, owner, name, is_set=False)) is None:
        return EMPTY
    first, is_method = family.members[0], family.treatment == _METHOD

    def read() -> Var:
        args, is_slot = (first, family.classes, name), family.treatment == _SLOT
        function = heap_access.get_field
        item = accesses.access(
            t, routines.GetField, function, *args, gives=ir.OBJECT, is_slot=is_slot
        )
        return heap.unpack(t, item, family.place, may_lack=is_method or not family.place.root.kinds)

    if is_method and not any(member.cls.__dictoffset__ for member in family.members):
        return Dispatch(name, _among(family.members))
    found = heap.remembered(t, first.value, name, read)
    if t.is_present(found):
        return t.narrow(found)
    return Dispatch(name, _among(family.members)) if is_method else EMPTY


def set_attribute(t: Trace, owner: Var, name: str, value: Var) -> bool:
    """Gives whether it could be done for all the classes at once."""
    if (family := _family(t, owner, name, is_set=True)) is None:
        return False
    t.inputs.mutated.update(member.cls for member in family.members)
    args = family.members[0], family.classes, name, real_tables.stored(t, family.place, value)
    is_slot = family.treatment == _SLOT
    accesses.access(t, routines.SetField, heap_access.set_field, *args, is_slot=is_slot)
    return True


def _among(members: Sequence[Reference]) -> Var:
    first, *others = members
    kinds = places.Kinds(member.referent for member in members)
    return Boxed(kinds, first.value) if others else first


class Dispatch(Compound, Model):
    """A bound method. Its function is chosen only when it is called, after its arguments' code."""

    cls = types.MethodType
    name: str
    receiver: Var

    def construction(self) -> Application:
        return Application(getattr, (self.receiver, self.name))

    def _function(self, t: Trace, members: Sequence[Reference]) -> Var:
        """Guards say that it is the same for all."""
        first, *others = (t.inputs.class_attribute(member.cls, self.name) for member in members)
        for entry in (first, *others) if others else ():
            assert type(entry) is Outside
            t.inputs.pin(entry)
        return first

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        union = t.peek(self.receiver)
        if type(union) is Union:
            *others, chosen = _groups(
                t, union, lambda cls: id(class_entry(cls, self.name))
            ).values()
            for group in others:
                tests = (t.tag_is(union, position) for position in group)
                either = functools.partial(t.b.scalar, "bitwise_or", type_=ir.PY_BOOL)
                if t.decide(functools.reduce(lambda a, b: either([a, b]), tests)):
                    chosen = group
                    break
            members = list(chosen.values())
        else:
            members = [t.look_as(union, Reference)]
        return data_model.call(t, self._function(t, members), [_among(members), *args], kwargs)
