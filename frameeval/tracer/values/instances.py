"""Objects of classes written in Python, by Python's own rules for attributes and special methods.

None of the user's code is run: a property or a method becomes a frame to inline.
"""

from __future__ import annotations

import collections
import enum
import inspect
import types
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from framejit.frameeval.bytecode import FlowGraph, StepOp
from framejit.frameeval.guesses import holdable
from framejit.frameeval.guesses.classes import class_entry, is_builtin_class
from framejit.frameeval.resume import iterator_polyfills, polyfills, rebuilding
from framejit.frameeval.resume.memos import WRAPPER
from framejit.frameeval.tracer import (
    data_model,
    heap,
    outside_values,
    snapshots,
    variables,
)
from framejit.frameeval.tracer.data_model import BuiltinMethod, Keywords, Model, Object, Wrapper
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import boxing, real_tables
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values.callables import BoundMethod, Partial
from framejit.frameeval.tracer.values.containers.sequences import AnySequence
from framejit.frameeval.tracer.variables import Obj, Outside, Union, Var, Vars
from framejit.guards.conditions import HasKeys
from framejit.guards.sources import EMPTY, Attribute, Fixed
from framejit.ir import PY_BOOL, Value

_TUPLE_FIELD = type(vars(collections.namedtuple("Sample", "field"))["field"])
_GENERIC_BASES = (object, types.SimpleNamespace, BaseException, tuple, list, int, str, float)
# Exceptions whose constructors do more than keep their arguments.
_ELABORATE = (OSError, UnicodeError, SyntaxError, ImportError, SystemExit, BaseExceptionGroup)

_MEASURING = "len", "int", "min", "max", "sum"
_EFFECTS = (
    *(StepOp.SET_ATTRIBUTE, StepOp.SET_ITEM, StepOp.STORE_GLOBAL, StepOp.STORE_CELL),
    *(StepOp.DELETE_ATTRIBUTE, StepOp.DELETE_ITEM, StepOp.CALL_UNPACKED, StepOp.RAISE),
)


def has_instances(cls: type) -> bool:
    """Whether objects of this class are traced as an `Instance`."""
    return not is_builtin_class(cls) or issubclass(cls, BaseException | types.SimpleNamespace)


def has_generic(t: Trace, cls: type, name: str) -> bool:
    """Whether the class gets or sets attributes as `object` does."""
    entry = class_entry(cls, name)
    if type(entry) is not types.WrapperDescriptorType:
        return False
    t.look(t.inputs.class_attribute(cls, name))
    owner = entry.__objclass__
    return any(owner is base for base in _GENERIC_BASES) or issubclass(owner, BaseException)


def _has_descriptor_method(t: Trace, entry: Var, name: str) -> bool:
    if entry is EMPTY or is_builtin_class(cls := t.class_of(entry)):
        return entry is not EMPTY and class_entry(cls, name) is not EMPTY
    return t.is_present(t.inputs.class_attribute(cls, name))


def _is_slot(t: Trace, entry: Var) -> bool:
    if entry is EMPTY or t.class_of(entry) is not types.MemberDescriptorType:
        return False
    return not is_builtin_class(t.constant(entry, "a slot").__objclass__)


def _only_measures(program: FlowGraph) -> bool:
    """Whether it stores nothing, raises nothing itself, and calls only built-ins such as `len`."""
    counts = collections.Counter(step.op for step in program.steps)
    known = (x for x in program.steps if x.op is StepOp.LOAD_GLOBAL and x.arg in _MEASURING)
    return counts[StepOp.CALL] <= len(list(known)) and not any(counts[op] for op in _EFFECTS)


def _as_outside(entry: Var) -> Outside:
    """The entries of a built-in class come bare, since they need no guards."""
    return entry if type(entry) is Outside else Outside(Fixed(entry, "a built-in"), entry)


def bind(t: Trace, entry: Var, instance: Var, cls: type) -> Result:
    """Apply a class's entry to an instance, or with EMPTY to the class itself."""
    kind, descriptor = t.class_of(entry), _as_outside(entry)
    if not _has_descriptor_method(t, entry, "__get__"):
        return entry
    if class_entry(kind, "__framejit_original__") is not EMPTY:
        kind = t.class_of(t.inputs.attribute(descriptor, "__framejit_original__"))
        if kind is not types.FunctionType:
            return entry
    if kind is staticmethod:
        return t.inputs.attribute(descriptor, "__func__")
    if kind is classmethod:
        return BoundMethod(t.inputs.attribute(descriptor, "__func__"), cls)
    if kind is types.ClassMethodDescriptorType:
        return BuiltinMethod(t.constant(entry, "a method").__name__, cls)
    if instance is EMPTY:
        if kind in (types.FunctionType, WRAPPER, property, *outside_values.METHOD_DESCRIPTORS):
            return entry
    elif kind is types.FunctionType or kind is WRAPPER or kind in outside_values.METHOD_DESCRIPTORS:
        return BoundMethod(entry, instance)
    elif kind is property:
        return data_model.call(t, t.inputs.attribute(descriptor, "fget"), [instance])
    elif kind is _TUPLE_FIELD and isinstance(instance, NamedTuple):
        return instance.fields[t.inputs.pin(descriptor).__reduce__()[1][0]]
    if type(class_entry(kind, "__get__")) is types.FunctionType:
        args = [entry, None if instance is EMPTY else instance, cls]
        return data_model.call(t, t.inputs.class_attribute(kind, "__get__"), args)
    refuse(f"An attribute of `{cls.__name__}` is a `{kind.__name__}`, which only CPython can read")


class UserDefined(Model):
    """Each operation tries the class's Python method, and leaves the rest to the next base."""

    is_user_defined = True

    def own_attribute(self, t: Trace, name: str, shadows: bool) -> Var:
        """Its own, or EMPTY. `shadows` says that its class has one of that name."""
        return EMPTY

    def special_method(self, t: Trace, name: str) -> Var:
        """Bound, or EMPTY."""
        cls = t.class_of(self.var)
        entry = t.inputs.class_attribute(cls, name)
        if entry is EMPTY or t.class_of(entry) is types.NoneType:
            return EMPTY
        if t.class_of(entry) is property:
            refuse(f"`{cls.__name__}.{name}` is a property")
        return data_model.immediate(bind(t, entry, self.var, cls), f"{cls.__name__}.{name}")

    def call_special(self, t: Trace, name: str, /, *args: Var, **kwargs: Var) -> Result:
        if (method := self.special_method(t, name)) is EMPTY:
            refuse(f"A `{t.name_of(self.var)}` has no `{name}`")
        return data_model.call(t, method, args, kwargs)

    def python_method(self, t: Trace, name: str) -> Var:
        """An operator that the class defines in Python, unbound, or EMPTY if it has none."""
        entry = t.inputs.class_attribute(t.class_of(self.var), name)
        if entry is EMPTY or t.class_of(entry) is not types.WrapperDescriptorType:
            return entry
        is_inherited = t.constant(entry, "a method").__objclass__ is not object
        if is_inherited and not isinstance(self, NamedTuple):
            data_model.refuse_operand(t, self.var)
        if name == "__ne__" and (equal := self.python_method(t, "__eq__")) is not EMPTY:
            return Partial(polyfills.negated, (equal,), ())
        return EMPTY

    def _through(self, t: Trace, name: str, caller: Callable[..., Any], *args: Var) -> Result:
        """Have a polyfill call a Python method and check its result. EMPTY if there is none."""
        if self.python_method(t, name) is EMPTY:
            return EMPTY
        return data_model.polyfill(t, caller, self.special_method(t, name), *args)

    def generic_get(self, t: Trace, name: str, fallback: Var = EMPTY) -> Result:
        """`object.__getattribute__`, which gives EMPTY where that raises."""
        var, cls = self.var, t.class_of(self.var)
        if name == "__class__":
            return cls
        entry = t.inputs.class_attribute(cls, name)
        is_args = name == "args" and issubclass(cls, BaseException)
        if entry is EMPTY or _is_slot(t, entry) or is_args:
            return self.own_attribute(t, name, False)
        plain_entry = not _has_descriptor_method(t, entry, "__get__")
        if plain_entry or not is_data_descriptor(t, entry):
            unwritten = isinstance(var, Obj) and var.source and name not in t.fields(var)
            if (own := self.own_attribute(t, name, not (plain_entry and unwritten))) is not EMPTY:
                return own
        if t.class_of(entry) is property and fallback is not EMPTY:
            getter = t.inputs.attribute(_as_outside(entry), "fget")
            return data_model.polyfill(t, polyfills.get_or_fall_back, getter, fallback, var, name)
        return bind(t, entry, var, cls)

    def attribute(self, t: Trace, name: str) -> Result:
        cls = t.class_of(self.var)
        if hasattr(cls, "__array_interface__"):
            data_model.refuse_operand(t, self.var)
        if not has_generic(t, cls, "__getattribute__"):
            refuse(f"`{cls.__name__}` has its own `__getattribute__`")
        if (fallback := class_entry(cls, "__getattr__")) is not EMPTY:
            fallback = t.inputs.class_attribute(cls, "__getattr__")
        found = self.generic_get(t, name, fallback)
        if found is EMPTY and (method := self.special_method(t, "__getattr__")) is not EMPTY:
            return data_model.call(t, method, [name])
        return found

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        if class_entry(t.class_of(self.var), "__framejit_original__") is not EMPTY:
            return super().call(t, args, kwargs)
        return self.call_special(t, "__call__", *args, **kwargs)

    def truth(self, t: Trace) -> Result:
        if (found := self._through(t, "__bool__", polyfills.truth_from_bool)) is EMPTY:
            found = self._through(t, "__len__", polyfills.truth_from_length)
        if found is EMPTY:
            return not isinstance(self, NamedTuple) or bool(self.fields)
        return found

    def length(self, t: Trace) -> Result:
        found = self._through(t, "__len__", polyfills.length)
        return super().length(t) if found is EMPTY else found

    def contains(self, t: Trace, item: Var) -> Result:
        found = self._through(t, "__contains__", polyfills.truth_of_call, item)
        return super().contains(t, item) if found is EMPTY else found

    def loop_iterator(self, t: Trace) -> Result:
        found = self._through(t, "__iter__", iterator_polyfills.loop_over_object)
        return super().loop_iterator(t) if found is EMPTY else found

    def needs_loop(self, t: Trace) -> bool:
        return class_entry(t.class_of(self.var), "__iter__") is not EMPTY

    def is_listed_by_loop(self, t: Trace) -> bool:
        if not self.needs_loop(t):
            return False
        cls = t.class_of(self.var)
        for name in ("__len__", "__length_hint__"):  # which the polyfills do not call
            if type(entry := class_entry(cls, name)) is types.FunctionType:
                if not _only_measures(t.feedback.program(entry.__code__)):
                    refuse(f"`{cls.__name__}.{name}` may have an effect", "opaque-call")
        return True

    def get_item(self, t: Trace, index: Var) -> Result:
        if self.python_method(t, "__getitem__") is EMPTY:
            return super().get_item(t, index)
        return self.call_special(t, "__getitem__", index)

    def set_item(self, t: Trace, index: Var, value: Var) -> Result:
        if self.python_method(t, "__setitem__") is EMPTY:
            return super().set_item(t, index, value)
        return self.call_special(t, "__setitem__", index, value)

    def delete_item(self, t: Trace, index: Var) -> Result:
        return self.call_special(t, "__delitem__", index)

    def call_inherited(self, t: Trace, method: Any, args: Sequence[Var]) -> Result:
        """A method of `object` or of an exception class, as `super()` reaches them."""
        match method.__name__, args:
            case "__init__", [] if method.__objclass__ is object:
                return None
            case "__getattribute__", [name]:
                found = self.generic_get(t, t.constant(name, "a name"))
                return will_raise("An attribute is missing") if found is EMPTY else found
        data_model.opaque(method.__qualname__)


def is_data_descriptor(t: Trace, entry: Var) -> bool:
    return any(_has_descriptor_method(t, entry, each) for each in ("__set__", "__delete__"))


def _outside_attribute(t: Trace, owner: Outside | Obj, name: str, shadows: bool) -> Var:
    if not shadows:
        found = t.inputs.attribute(owner, name)
    elif not type(owner.example).__dictoffset__:
        return EMPTY
    elif type(class_entry(type(owner.example), name)) is types.FunctionType:
        found = t.inputs.override(owner, name)
    else:
        table = t.inputs.attribute(owner, "__dict__")
        if type(table.example) is not dict or not outside_values.are_names(table.example):
            refuse(f"A `{type(owner.example).__name__}` has no plain `__dict__`")
        found = t.inputs.item(table, name)
    return found if t.is_present(found) else EMPTY


class AnyInstance(UserDefined):
    def store(self, t: Trace, name: str, value: Var) -> None:
        """Set its own attribute."""
        raise NotImplementedError

    def set_attribute(self, t: Trace, name: str, value: Var) -> Result:
        method, args = ("__delattr__", []) if value is EMPTY else ("__setattr__", [value])
        if has_generic(t, t.class_of(self.var), method):
            return self.generic_set(t, name, value)
        return data_model.call(t, self.special_method(t, method), [name, *args])

    def generic_set(self, t: Trace, name: str, value: Var) -> Result:
        """`object.__setattr__`, or with EMPTY `object.__delattr__`."""
        entry = t.inputs.class_attribute(cls := t.class_of(self.var), name)
        if entry is not EMPTY and t.class_of(entry) is property:
            accessor = t.inputs.attribute(_as_outside(entry), "fdel" if value is EMPTY else "fset")
            return data_model.call(t, accessor, [self.var] if value is EMPTY else [self.var, value])
        is_slot = _is_slot(t, entry)
        if not is_slot and _has_descriptor_method(t, entry, "__set__"):
            is_python = type(class_entry(t.class_of(entry), "__set__")) is types.FunctionType
            if value is not EMPTY and is_python:
                if isinstance(setter := data_model.model(t, entry), UserDefined):
                    return setter.call_special(t, "__set__", self.var, value)
            refuse(f"`{cls.__name__}.{name}` is set through a descriptor")
        has_place = is_slot or cls.__dictoffset__
        shadows = entry is not EMPTY and not is_slot
        if not has_place or (value is EMPTY and self.own_attribute(t, name, shadows) is EMPTY):
            will_raise(f"A `{cls.__name__}` has no attribute `{name}`")
        self.store(t, name, value)
        return None

    def call_inherited(self, t: Trace, method: Any, args: Sequence[Var]) -> Result:
        match method.__name__, args:
            case "__init__", _ if issubclass(method.__objclass__, BaseException):
                self.store(t, "args", tuple(args))
                return None
            case "__setattr__", [name, value]:
                return self.generic_set(t, t.constant(name, "a name"), value)
        return super().call_inherited(t, method, args)


class Instance(AnyInstance, Object):
    def own_attribute(self, t: Trace, name: str, shadows: bool) -> Var:
        fields = t.fields(self)
        if name not in fields and self.source is not None:
            return _outside_attribute(t, self, name, shadows)
        found = fields.get(name, EMPTY)
        return t.narrow(found) if t.is_present(found) else EMPTY

    def own_attributes(self, t: Trace) -> Keywords:
        """What is in its `__dict__`."""
        names = dict.fromkeys(t.fields(self))
        if self.source is not None:
            table = t.inputs.attribute(self, "__dict__")
            t.class_of(table)
            t.inputs.require(HasKeys(table.source, tuple(table.example)))
            names = dict.fromkeys(table.example) | names
        found = {name: self.own_attribute(t, name, True) for name in names}
        return {name: own for name, own in found.items() if own is not EMPTY}

    def store(self, t: Trace, name: str, value: Var) -> None:
        held = t.narrow(t.fields(self).get(name))
        if self.source is not None and value is not EMPTY and self.cls.__dictoffset__:
            # One store would leave it in its old place among the attributes, and not at the end.
            is_deleted = held is EMPTY or (type(held) is Union and snapshots.may_be_absent(held))
            if is_deleted and t.is_present(t.initial_field(self, name)):
                refuse(f"`{name}` is deleted from an object, and set again", "opaque-call")
        if value is not EMPTY and self.cls.__dictoffset__ and name in t.fields(self):
            self._keep_in_order(t, name)
        t.set_field(self, name, value)

    def _keep_in_order(self, t: Trace, name: str) -> None:
        """An attribute that only some paths have set goes to the end on the others."""
        fields = dict(t.fields(self))
        if not snapshots.may_be_absent(held := t.narrow(fields[name])):
            return
        names = list(fields)[list(fields).index(name) + 1 :]
        later = [t.narrow(fields[x]) for x in names if not t.is_present(t.initial_field(self, x))]
        if all(map(snapshots.may_be_absent, later)):
            # Mostly they come together. A fork would give two orders, which no loop could carry.
            for var in later:
                is_in_order = _either(t, _presence(t, held), t.b.logical_not(_presence(t, var)))
                t.b.check(is_in_order, "attributes are added in one order")
        elif not t.is_present(held):
            del fields[name]
            t.update(self, variables.Fields.of(fields))


def _either(t: Trace, a: Value, b: Value) -> Value:
    return t.b.scalar("bitwise_or", [a, b], PY_BOOL)


def _presence(t: Trace, var: Var) -> Value:
    found: Value = t.b.const(type(var) is not Union and not snapshots.may_be_absent(var))
    if type(var) is Union:
        for position in t.possible_members(var):
            if not snapshots.may_be_absent(var.members[position]):
                found = _either(t, found, t.tag_is(var, position))
    return found


def new_instance(t: Trace, cls: type, fields: Mapping[str, Var]) -> Var:
    """One that no `__init__` has seen. An exit sets its fields as `object.__setattr__` does."""
    plain_bases = all(
        not is_builtin_class(base)
        or base in (object, types.SimpleNamespace)
        or issubclass(base, BaseException)
        or base.__module__ == "typing"
        for base in cls.__mro__
    )
    if not plain_bases or issubclass(cls, _ELABORATE) or inspect.isabstract(cls):
        data_model.opaque(cls.__qualname__)
    if t.inputs.class_attribute(cls, "__del__") is not EMPTY:
        detail = f"`{cls.__qualname__}` has a `__del__`, so its instances have to be real"
        refuse(detail, "opaque-call")
    made = (Instance if has_instances(cls) else Object)(cls)
    return real_tables.as_born(t, t.new(made, variables.Fields.of(fields)))


class EnumMember(UserDefined, Wrapper[enum.Enum]):
    def own_attribute(self, t: Trace, name: str, shadows: bool) -> Var:
        owner = Outside(t.inputs.source_of_pinned(self.var), self.var)
        return _outside_attribute(t, owner, name, shadows)

    def generic_get(self, t: Trace, name: str, fallback: Var = EMPTY) -> Result:
        if name in ("value", "name") and type(class_entry(type(self.var), name)) is enum.property:
            return self.own_attribute(t, f"_{name}_", False)
        return super().generic_get(t, name, fallback)


class NamedTuple(variables.Compound, UserDefined, AnySequence):
    cls: type
    fields: Vars

    @staticmethod
    def is_class(cls: object) -> bool:
        return isinstance(cls, type) and cls is not tuple and holdable.is_tuple_class(cls)

    def construction(self) -> variables.Application:
        return variables.Application(tuple.__new__, (self.cls, self.fields))

    def box(self, t: Trace, box: Callable[[Var], Value]) -> Value:
        return boxing.allocate(t, rebuilding.named_of, [*map(box, (self.cls, *self.fields))])

    def items(self, t: Trace) -> Vars:
        return self.fields

    def needs_loop(self, t: Trace) -> bool:
        return False


heap.NAMED_TUPLES.append(NamedTuple)


class Super(variables.Compound, Model):
    cls = super
    start: Var
    instance: Var

    def attribute(self, t: Trace, name: str) -> Result:
        start, instance = t.look(self.start), t.look(self.instance)
        cls = instance if isinstance(instance, type) else t.class_of(instance)
        order = cls.__mro__
        after = next((k + 1 for k, base in enumerate(order) if base is start), None)
        if after is None:
            will_raise("The arguments of `super` do not match")
        source = t.inputs.pinned.get(id(cls))
        for position, base in enumerate(order[after:], after):
            is_guarded = source is not None and not is_builtin_class(base)
            if source is not None and is_guarded:
                bases = t.inputs.outside(Attribute(source, "__mro__"), order)
                t.look(t.inputs.item(bases, position))
            if name in vars(base):
                entry = t.inputs.class_attribute(base, name)
                return bind(t, entry, EMPTY if instance is cls else instance, cls)
            if is_guarded:
                t.inputs.pinned_entry(base, name)  # which changes if it gets one of its own
        will_raise(f"`super()` has no attribute `{name}`")
