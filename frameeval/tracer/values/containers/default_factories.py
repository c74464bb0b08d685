"""Making a `defaultdict`, and telling which function a real one calls for a missing key.

A class is told by its identity. A lambda is a new object for each dict, so a function is
told by its code and its globals, which are all that there is to one with no closure.
"""

from __future__ import annotations

import collections
import inspect
import types
from typing import Any, TypeGuard

from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.guesses import holdable
from framejit.frameeval.guesses.classes import is_builtin_class
from framejit.frameeval.tracer import builtin_calls, heap
from framejit.frameeval.tracer.data_model import handles, opaque
from framejit.frameeval.tracer.real_objects import accesses, boxing
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.callables import (
    NewFunction,
    OutsideFunction,
    running_function,
)
from framejit.frameeval.tracer.values.containers.dicts import new_dict
from framejit.frameeval.tracer.variables import Reference, Var
from framejit.ir import Value

_VARIADIC = inspect.CO_VARARGS | inspect.CO_VARKEYWORDS


def _is_only_code(factory: object) -> TypeGuard[types.FunctionType]:
    if type(factory) is not types.FunctionType:
        return False
    code = factory.__code__
    takes_any = code.co_argcount or code.co_kwonlyargcount or code.co_flags & _VARIADIC
    return not (takes_any or code.co_freevars)


def _home_of(t: Trace, function: types.FunctionType) -> OutsideFunction | None:
    """One that is running, and has the same globals."""
    for frame in t.state.frames:
        home = running_function(t, frame.function).home()
        if isinstance(home, OutsideFunction) and home.example.__globals__ is function.__globals__:
            return home
    return None


def _globals_of(t: Trace, home: OutsideFunction) -> Value:
    return t.inputs.object_input(t.inputs.attribute(home, "__globals__").source)


def _has_just_been_made(t: Trace) -> bool:
    """Then the call's argument is the only reference to it, and no exit will make a second."""
    frame = t.state.frame
    before = frame.program.steps[frame.pc - 1]
    return before.op is StepOp.MAKE_FUNCTION and frame.pc not in frame.program.joins


@handles(collections.defaultdict)
def _new_default_dict(t: Trace, factory: Var, /) -> Var:
    looked = t.look(factory)
    if known := next((each for each in holdable.FACTORIES if each is looked), None):
        return new_dict(t, {}, known)
    example: Any = looked.example if isinstance(looked, OutsideFunction) else looked
    if isinstance(looked, NewFunction) and isinstance(home := looked.maker, OutsideFunction):
        if not (_has_just_been_made(t) and all(part is None for part in looked.parts)):
            opaque("defaultdict")
        example = types.FunctionType(looked.code, home.example.__globals__)
        operands = [t.b.const(looked.code), _globals_of(t, home)]
        factory = boxing.allocate(t, types.FunctionType, operands)
    if not (t.feedback.may_call and (_is_only_code(example) or isinstance(example, type))):
        opaque("defaultdict")
    referent = t.heap_types.labelled(t.birth(), collections.defaultdict)
    referent.factory = example
    made = boxing.allocate(t, collections.defaultdict, [boxing.box(t, factory)])
    return Reference(collections.defaultdict, referent, made)


def identified(t: Trace, table: Reference, held: Value) -> Var:
    """The factory of a real dict, which holds that object. It leaves at any other."""

    def require_same(found: Value, expected: Value) -> None:
        t.b.check(accesses.is_same(t, found, expected), "a factory is as it was")

    factory: Any = table.referent.root.factory
    if any(factory is each for each in holdable.FACTORIES):
        require_same(held, t.b.const(factory))
        return factory
    if factory is not None and (source := t.inputs.source_of.get(table.value)):
        known = t.inputs.attribute(t.inputs.outside(source, None), "default_factory")
        require_same(held, t.inputs.object_input(known.source))
        return known
    if _is_only_code(factory) and (home := _home_of(t, factory)):
        function = heap.unpack_sealed(t, held, types.FunctionType)
        expected = {"__code__": t.b.const(factory.__code__), "__globals__": _globals_of(t, home)}
        for name, value in expected.items():
            require_same(builtin_calls.read(t, getattr, function, name, gives=object), value)
        return NewFunction(factory.__code__, home, None, None, None, None, None)
    if isinstance(factory, type):
        value = heap.class_value(t, factory)
        if id(factory) in t.inputs.pinned or is_builtin_class(factory):
            require_same(held, value)
            return factory
    opaque("defaultdict.__missing__")
