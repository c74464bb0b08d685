"""The built-in functions that apply to values of many kinds."""

from __future__ import annotations

import abc
import enum
import operator
import sys
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from framejit import ops
from framejit.frameeval.guesses.classes import class_entry, package_of
from framejit.frameeval.resume import iterator_polyfills, polyfills
from framejit.frameeval.tracer import gpu_arrays, limits, variables
from framejit.frameeval.tracer.builtin_calls import or_else
from framejit.frameeval.tracer.data_model import (
    handles,
    immediate,
    model,
    model_of,
    opaque,
    operand,
    polyfill,
    refuse_operand,
    with_list,
)
from framejit.frameeval.tracer.joins import merging
from framejit.frameeval.tracer.path_state import Inline, Mismatch, Result, Thrown
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values import iterators, op_calls, python_operators
from framejit.frameeval.tracer.values.callables import Generator, Partial, Polyfill
from framejit.frameeval.tracer.values.constants import fold_call
from framejit.frameeval.tracer.values.containers import builtin_methods
from framejit.frameeval.tracer.values.containers.lists import AnyList, copy_list, new_list, sort
from framejit.frameeval.tracer.values.containers.queues import AnyDeque
from framejit.frameeval.tracer.values.containers.sequences import AnySequence
from framejit.frameeval.tracer.values.containers.table_iterators import TableIterator
from framejit.frameeval.tracer.values.instances import NamedTuple, Super, UserDefined, new_instance
from framejit.frameeval.tracer.values.iterators import Enumerate, Zip, new_iterator, unpack
from framejit.frameeval.tracer.values.range_objects import AnyRange
from framejit.frameeval.tracer.values.strings import AnyString
from framejit.frameeval.tracer.variables import Obj, Reference, Union, Var
from framejit.guards import registrations
from framejit.guards.conditions import Equals
from framejit.guards.sources import EMPTY, Computed, Slot
from framejit.ir import Value

# Types


@handles(type)
def _type(t: Trace, var: Var, /) -> type:
    cls = t.class_of(var)
    if cls is np.ndarray and t.b.graph.on_device and variables.is_array(value := t.look(var)):
        if value in t.inputs.stand_ins or value not in t.inputs.source_of:
            return gpu_arrays.class_of(t, value)
    return cls


def _classes(t: Trace, var: Var) -> list[type]:
    var = t.look(var)
    if type(var) is tuple:
        return [cls for item in var for cls in _classes(t, item)]
    if type(var) is types.UnionType:
        return _classes(t, var.__args__)
    if not isinstance(var, type):
        refuse(f"`isinstance` is given a `{t.name_of(var)}`")
    check = class_entry(type(var), "__instancecheck__")
    if not any(check is class_entry(meta, "__instancecheck__") for meta in (type, abc.ABCMeta)):
        refuse(f"The metaclass of `{var.__name__}` has its own `__instancecheck__`")
    return [var]


def _inherits(t: Trace, cls: Any, classes: tuple[type, ...]) -> bool:
    if all(type(each) is type for each in classes):
        return t.fold(issubclass, cls, classes)
    # Classes can be registered with an abstract one. Python's own have been with its own.
    if all(package_of(each) in sys.stdlib_module_names | {"numpy"} for each in (cls, *classes)):
        return t.assumed(issubclass, cls, classes)
    if not (answer := t.assumed(registrations.inherits, cls, classes)):
        source = Computed(registrations.surprises, Slot(0, ""), "late registrations with an ABC")
        t.inputs.require(Equals(source, registrations.surprises()))
    return answer


@handles(isinstance)
def is_instance(t: Trace, var: Var, classes: Var, /) -> bool:
    wanted, var = tuple(_classes(t, classes)), t.open(var)
    if type(var) is Union:
        return t.holds_for(var, lambda member: is_instance(t, member, classes))
    cls = _type(t, var)
    intercepts = type(class_entry(cls, "__getattribute__")) is not types.WrapperDescriptorType
    intercepts &= cls is not np.recarray and cls is not np.record  # which only add their fields
    if intercepts or class_entry(cls, "__class__") is not vars(object)["__class__"]:
        refuse(f"`{cls.__name__}` has its own `__class__`")
    return _inherits(t, cls, wanted)


@handles(issubclass)
def _is_subclass(t: Trace, cls: Var, classes: Var, /) -> Var:
    return _inherits(t, t.constant(cls, "a class"), tuple(_classes(t, classes)))


@handles(super)
def _super(t: Trace, *args: Var) -> Var:
    if not args:
        frame = t.state.frame
        names = frame.program.names
        if "__class__" not in frame.code.co_freevars or not frame.code.co_argcount:
            will_raise("`super()` is used outside a method")
        instance = frame.locals[0]
        if names[0] in frame.code.co_cellvars:
            instance = t.field(t.look_as(instance, Obj), "cell_contents")
        cell = t.look_as(frame.locals[names.index("__class__")], Obj)
        args = t.field(cell, "cell_contents"), instance
    return Super(*args) if len(args) == 2 else opaque("super")


@handles(object.__new__)
def _new_object(t: Trace, cls: Var, /) -> Var:
    made = t.constant(cls, "a class")
    if not isinstance(made, type) or issubclass(made, BaseException | types.SimpleNamespace):
        will_raise("`object.__new__` is given something that it cannot make")
    return new_instance(t, made, {})


@handles(tuple.__new__)
def _new_named(t: Trace, cls: Var, items: Var, /) -> Result:
    if not NamedTuple.is_class(named := t.constant(cls, "a class")):
        opaque("tuple.__new__")
    if model(t, items).is_listed_by_loop(t):
        return with_list(t, Partial(tuple.__new__, (named,), ()), items)
    return NamedTuple(named, unpack(t, items))


# Attributes


def _name(t: Trace, name: Var) -> str:
    if type(text := t.constant(name, "an attribute's name")) is not str:
        refuse("An attribute's name is not a plain string")
    return text


@handles(getattr)
def _get_attribute(t: Trace, owner: Var, name: Var, default: Var = EMPTY, /) -> Result:
    name = _name(t, name)
    if default is EMPTY:
        return python_operators.get_attribute(t, owner, name)
    if isinstance(found := model(t, owner).attribute(t, name), Inline):
        return polyfill(t, polyfills.get_or_default, owner, name, default)
    return default if found is EMPTY else found


@handles(hasattr)
def _has_attribute(t: Trace, owner: Var, name: Var, /) -> Result:
    if variables.is_numeric(var := t.look(owner)):
        return class_entry(t.class_of(var), _name(t, name)) is not EMPTY
    if isinstance(found := model_of(var).attribute(t, _name(t, name)), Inline):
        return polyfill(t, polyfills.has_attribute, owner, name)
    return found is not EMPTY


@handles(setattr)
def _set_attribute(t: Trace, owner: Var, name: Var, value: Var, /) -> None:
    if isinstance(model(t, owner).set_attribute(t, _name(t, name), value), Inline):
        refuse("`setattr` runs a setter")


# Numbers


def _handle_conversion(function: Callable[..., Any]) -> None:
    special = f"__{function.__name__}__"

    @handles(function)
    def convert(t: Trace, /, *args: Var, **kwargs: Var) -> Result:
        if function in (int, float) and len(args) == 1 and not kwargs:
            is_text = t.is_varying_text(given := t.narrow(args[0])) or variables.is_text(given)
            if is_text and isinstance(text := model(t, given), AnyString) and text.is_data(t):
                return text.converted(t, int if function is int else float)
        operands = [operand(t, arg) for arg in args]
        first = operands[0] if operands else None
        if isinstance(first, enum.IntEnum) and function in (int, float, operator.index):
            return function(first._value_)
        if isinstance(owner := model_of(first), UserDefined) and not kwargs:
            if function not in (int, float, complex, operator.index):
                return owner.call_special(t, special, *operands[1:])
            if (method := owner.special_method(t, special)) is EMPTY or len(args) > 1:
                refuse_operand(t, first)
            cls = int if function is operator.index else function
            return polyfill(t, polyfills.converted, method, cls)
        foldable = all(variables.is_constant(x) and not isinstance(x, np.generic) for x in operands)
        if foldable or variables.is_text(first):
            return fold_call(t, function, operands, kwargs)
        row = ops.find_function(function) or opaque(function.__name__)
        return op_calls.apply(t, row, operands, kwargs)


for _function in (int, float, complex, abs, round, divmod, pow, operator.index, operator.abs):
    _handle_conversion(_function)


@handles(polyfills.pick)
def _pick(t: Trace, condition: Var, first: Var, second: Var) -> Result:
    truth = python_operators.truth(t, condition)
    if type(truth) is bool:
        return first if truth else second
    if type(truth) is Value:
        try:
            return merging.select(t, [truth], [first, second])
        except Mismatch:
            pass
    return Polyfill(polyfills.pick).call(t, [condition, first, second], {})


def _handle_extreme(function: object, name: str) -> None:
    """`min` and `max`, with no frame in the usual case of a few numbers."""

    @handles(function)
    def trace(t: Trace, /, *args: Var, **kwargs: Var) -> Result:
        operands = [operand(t, arg) for arg in args]
        are_numbers = all(variables.is_numeric(x) and not variables.is_array(x) for x in operands)
        if are_numbers and len(args) > 1 and not kwargs:
            best = operands[0]
            for item in operands[1:]:
                beats = immediate(python_operators.binary(t, name, item, best), name)
                if isinstance(picked := _pick(t, beats, item, best), Inline):
                    break
                best = picked
            else:
                return best
        return Polyfill(polyfills.STANDS_FOR[id(function)]).call(t, args, kwargs)


_handle_extreme(min, "lt")
_handle_extreme(max, "gt")


# What polyfills ask of the tracer


handles(polyfills.fail)(lambda t, *call: will_raise("A built-in raises"))
handles(polyfills.hide_frame)(lambda t, error: None)
handles(iterator_polyfills.is_traced_iterator)(lambda t, var: not model(t, var).is_user_defined)
handles(iterator_polyfills.iterator_over)(lambda t, var: model(t, var).loop_iterator(t))
handles(polyfills.is_computed)(lambda t, var: not variables.is_constant(t.peek(var)))


@handles(polyfills.decline)
def _decline(t: Trace, name: str) -> Var:
    refuse(f"`{name}` is not compiled with these arguments", "unsupported-argument")


@handles(polyfills.sorted_by)
def _sorted_by(t: Trace, items: Var, keys: Var, reverse: Var) -> Var:
    listed, by = model(t, items), model(t, keys)
    if not (isinstance(listed, AnyList) and isinstance(by, AnyList)):
        refuse("What is sorted has been listed by an object op", "opaque-call")

    def held() -> Var:
        return new_list(t, sort(t, unpack(t, items), unpack(t, keys), reverse))

    def real() -> Var:
        listed.sort_by(t, by.var, reverse)
        return items

    return real() if listed.is_real(t) else or_else(t, held, real)


# Containers and iterators


@handles(list)
def _list(t: Trace, iterable: Var = (), /) -> Result:
    source = model(t, iterable)
    if isinstance(source, AnyDeque) or (
        type(source.var) is Reference
        and not isinstance(source, AnyList)
        and builtin_methods.is_whole(t, iterable)
    ):
        return builtin_methods.made_of(t, list, iterable)
    if source.is_listed_by_loop(t):
        return polyfill(t, polyfills.to_list, iterable)
    if not isinstance(source, AnySequence) and source.is_plain_iterable(t):
        count = iterators.progress(t, source.iterate(t)).remaining(t)
        if count is not None and isinstance(source, AnyRange):
            # CPython allocates the whole list first, and so fails at once.
            t.expect("less_equal", count, 2**32, "a list fits in memory")
        if not isinstance(count, int) or count > limits.GUARDED_ITEMS:
            return polyfill(t, polyfills.to_list, source.var)
    return copy_list(t, source.var)


@handles(tuple)
def _tuple(t: Trace, iterable: Var = (), /) -> Result:
    source = model(t, iterable)
    if builtin_methods.class_of(t, iterable) is tuple:
        return iterable
    is_real = isinstance(source, AnySequence) and source.is_real(t)
    if is_real or (type(source.var) is Reference and builtin_methods.is_whole(t, iterable)):
        return builtin_methods.made_of(t, tuple, iterable)
    if source.is_listed_by_loop(t):
        return with_list(t, tuple, iterable)
    return or_else(t, lambda: unpack(t, iterable), lambda: with_list(t, tuple, iterable))


@handles(slice)
def _slice(t: Trace, *bounds: Var) -> Var:
    return t.fold(slice, *bounds)


@handles(iter)
def _iter(t: Trace, iterable: Var, /) -> Result:
    source = model(t, iterable)
    if isinstance(source, UserDefined) and not isinstance(source, NamedTuple):
        return source.call_special(t, "__iter__")
    return source.loop_iterator(t)


@handles(reversed)
def _reversed(t: Trace, sequence: Var, /) -> Result:
    source = model(t, sequence)
    if isinstance(source, UserDefined) and not isinstance(source, NamedTuple):
        return source.call_special(t, "__reversed__")
    return source.iterate(t, backwards=True)


@handles(enumerate)
def _enumerate(t: Trace, iterable: Var, start: Var = 0) -> Result:
    source = model(t, iterable)
    if source.needs_loop(t) or not iterators.counts_safely(t, start):
        return polyfill(t, iterator_polyfills.enumerate_, iterable, start)
    return new_iterator(t, Enumerate(source.iterate(t), t.integer(t.size(start))))


@handles(zip)
def _zip(t: Trace, /, *iterables: Var, strict: Var = False) -> Result:
    sources = [model(t, each) for each in iterables]
    if any(source.needs_loop(t) for source in sources):
        return polyfill(t, iterator_polyfills.zip_, *iterables, strict=strict)
    is_strict = bool(t.constant(strict, "`strict`"))
    is_private = not any(iterators.is_iterator(t, source.var) for source in sources)
    return new_iterator(t, Zip(is_strict, is_private, tuple(each.iterate(t) for each in sources)))


@handles(next)
def _next(t: Trace, iterator: Var, /, *default: Var) -> Result:
    source = model(t, iterator)
    if isinstance(source, Generator | TableIterator):
        return polyfill(t, polyfills.next_, source, *default)
    if isinstance(source, UserDefined):
        if default:
            return polyfill(t, polyfills.next_or_default, source.var, *default)
        return source.call_special(t, "__next__")
    if not iterators.is_iterator(t, source.var) or len(default) > 1:
        refuse(f"`next` is called on a `{t.name_of(iterator)}` from outside", "opaque-iterator")
    if (item := iterators.next_item(t, source.var)) is not EMPTY:
        return item
    if not default:
        raise Thrown(StopIteration)
    return default[0]
