"""The steps that do not change where a path goes. `stepping` has the others.

A step may be abandoned half way, to fork or to break, so it changes nothing but the path's state
and the graph, and adds its effect to the graph last.
"""

from __future__ import annotations

import sys
import types
from collections.abc import Callable
from typing import Any, TypeAlias

from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.resume import polyfills
from framejit.frameeval.tracer import lifetimes
from framejit.frameeval.tracer.builtins.builtin_functions import is_instance
from framejit.frameeval.tracer.data_model import Object, call, immediate, model, polyfill
from framejit.frameeval.tracer.handlers import HandledBefore
from framejit.frameeval.tracer.path_state import Frame, Inline, Result
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values import progress_bars, python_operators
from framejit.frameeval.tracer.values.callables import NewFunction, running_function
from framejit.frameeval.tracer.values.constants import written_global
from framejit.frameeval.tracer.values.containers import dicts
from framejit.frameeval.tracer.values.containers.dicts import Dict
from framejit.frameeval.tracer.values.containers.lists import new_list, split_real
from framejit.frameeval.tracer.values.containers.sequences import AnySequence
from framejit.frameeval.tracer.values.containers.sets import new_set
from framejit.frameeval.tracer.values.instances import Super, UserDefined
from framejit.frameeval.tracer.values.iterators import unpack
from framejit.frameeval.tracer.values.strings import formatted
from framejit.frameeval.tracer.variables import Fields, Obj, Outside, Var, children
from framejit.guards.sources import EMPTY, Fixed, Global, Slot

Action: TypeAlias = Callable[[Trace, Frame, Any], Result]  # which also takes the step's argument
ACTIONS: dict[StepOp, Action] = {}
# A producer's result, which may be an `Inline`, is pushed.
PRODUCERS: dict[StepOp, Action] = {}
_CONTENTS = "cell_contents"
_PATTERN_FLAGS = {"sequence": 1 << 5, "mapping": 1 << 6}
_SELF_MATCHING = (bool, bytes, dict, float, frozenset, int, list, set, str, tuple)


def action(op: StepOp) -> Callable[[Action], Action]:
    return lambda function: ACTIONS.setdefault(op, function)


def producer(op: StepOp) -> Callable[[Action], Action]:
    return lambda function: PRODUCERS.setdefault(op, function)


def take(frame: Frame, count: int) -> list[Var]:
    taken = frame.stack[len(frame.stack) - count :]
    del frame.stack[len(frame.stack) - count :]
    return taken


def _operation(op: StepOp, count: int | None, function: Callable[..., Result]) -> None:
    """A step that gives `function(t, argument, *operands)`. With no count, its argument is that."""
    PRODUCERS[op] = lambda t, frame, arg: function(
        t, arg, *take(frame, arg if count is None else count)
    )


_operation(StepOp.PUSH, 0, lambda t, constant: constant)
_operation(StepOp.UNARY, 1, python_operators.unary)
_operation(StepOp.BINARY, 2, python_operators.binary)
_operation(StepOp.TRUTH, 1, lambda t, _, var: python_operators.truth(t, var))
_operation(StepOp.NEGATE, 1, lambda t, _, var: python_operators.negate(t, var))
_operation(StepOp.IS, 2, lambda t, _, left, right: python_operators.is_(t, left, right))
_operation(StepOp.IS_NONE, 1, lambda t, _, var: python_operators.is_(t, var, None))
_operation(StepOp.CONTAINS, 2, lambda t, _, item, var: model(t, var).contains(t, item))
_operation(StepOp.DELETE_ITEM, 2, lambda t, _, var, index: model(t, var).delete_item(t, index))
_operation(StepOp.GET_ATTRIBUTE, 1, lambda t, name, x: python_operators.get_attribute(t, x, name))
_operation(StepOp.SET_ATTRIBUTE, 2, python_operators.set_attribute)
_operation(StepOp.DELETE_ATTRIBUTE, 1, lambda t, name, x: model(t, x).set_attribute(t, name, EMPTY))
_operation(StepOp.GET_SPECIAL, 1, lambda t, name, var: _special(t, var, name))
_operation(StepOp.GET_ITER, 1, lambda t, _, var: model(t, var).loop_iterator(t))
_operation(StepOp.LIST_TO_TUPLE, 1, lambda t, _, var: call(t, tuple, [var]))
_operation(StepOp.BUILD_TUPLE, None, lambda t, _, *items: items)
_operation(StepOp.BUILD_LIST, None, lambda t, _, *items: new_list(t, items))
_operation(StepOp.BUILD_SET, None, lambda t, _, *items: new_set(t, items))
_operation(StepOp.BUILD_SLICE, None, lambda t, _, *bounds: slice(*bounds))
_operation(StepOp.BUILD_STRING, None, lambda t, _, *parts: formatted(t, str.join, "", parts))


# The stack


@action(StepOp.UNKNOWN)
def _unknown(t: Trace, frame: Frame, name: str) -> None:
    refuse(f"The instruction {name} is not compiled", "unsupported-syntax")


@action(StepOp.POP)
def _pop(t: Trace, frame: Frame, count: int) -> None:
    for var in take(frame, count):
        progress_bars.refuse_to_drop(t, var)


@producer(StepOp.COPY)
def _copy(t: Trace, frame: Frame, depth: int) -> Var:
    return frame.stack[-depth]


@action(StepOp.SWAP)
def _swap(t: Trace, frame: Frame, depth: int) -> None:
    frame.stack[-1], frame.stack[-depth] = frame.stack[-depth], frame.stack[-1]


# Variables


@producer(StepOp.LOAD_LOCAL)
def _load_local(t: Trace, frame: Frame, index: int) -> Var:
    var = frame.locals[index]
    # A call's arguments are bound, and other outside values were tested when they were fetched.
    unsure = type(var) is not Outside or (
        type(var.source) is Slot and (t.is_continuation or var.example is EMPTY)
    )
    if unsure and not t.is_present(var):
        will_raise(f"`{frame.program.names[index]}` is not bound")
    return t.narrow(var)


@action(StepOp.STORE_LOCAL)
def _store_local(t: Trace, frame: Frame, index: int) -> None:
    old, frame.locals[index] = frame.locals[index], frame.stack.pop()
    lifetimes.let_go(t, [old])


@producer(StepOp.TAKE_LOCAL)
def _take_local(t: Trace, frame: Frame, index: int) -> Var:
    var, frame.locals[index] = frame.locals[index], EMPTY
    return var


@action(StepOp.DELETE_LOCAL)
def _delete_local(t: Trace, frame: Frame, index: int) -> None:
    _load_local(t, frame, index)
    old, frame.locals[index] = frame.locals[index], EMPTY
    lifetimes.let_go(t, [old])


@action(StepOp.MAKE_CELL)
def _make_cell(t: Trace, frame: Frame, index: int) -> None:
    frame.locals[index] = t.new(Object(types.CellType), Fields.of({_CONTENTS: frame.locals[index]}))


@action(StepOp.COPY_FREE_VARIABLES)
def _copy_free_variables(t: Trace, frame: Frame, count: int) -> None:
    frame.locals[-count:] = running_function(t, frame.function).cells(t)


@producer(StepOp.LOAD_CELL)
def _load_cell(t: Trace, frame: Frame, index: int) -> Var:
    var = t.field(t.look_as(frame.locals[index], Obj), _CONTENTS)
    if not t.is_present(var):
        will_raise(f"`{frame.program.names[index]}` is not bound")
    return t.narrow(var)


@action(StepOp.STORE_CELL)
def _store_cell(t: Trace, frame: Frame, index: int) -> None:
    t.set_field(t.look_as(frame.locals[index], Obj), _CONTENTS, frame.stack.pop())


@action(StepOp.DELETE_CELL)
def _delete_cell(t: Trace, frame: Frame, index: int) -> None:
    _load_cell(t, frame, index)
    t.set_field(t.look_as(frame.locals[index], Obj), _CONTENTS, EMPTY)


@producer(StepOp.LOAD_GLOBAL)
def _load_global(t: Trace, frame: Frame, name: str) -> Var:
    home = running_function(t, frame.function).home()
    function: Any = home.example if isinstance(home, Obj) else home
    if type(function.__globals__) is not dict:
        refuse("The function's globals are not a plain dict")
    example = function.__globals__.get(name, EMPTY)
    if example is EMPTY:
        example = function.__builtins__.get(name, EMPTY)
    if not isinstance(home, Obj) or home.source is None:  # a polyfill
        return example
    found = t.inputs.outside(Global(home.source, name), example)  # first, for `namespaces`
    if (written := written_global(t, function.__globals__, name)) is not EMPTY:
        return written
    return found if t.is_present(found) else will_raise(f"`{name}` is not defined")


def _globals(t: Trace, frame: Frame) -> Dict:
    home = t.look_as(running_function(t, frame.function).home(), Obj)
    if not isinstance(namespace := t.look(t.inputs.attribute(home, "__globals__")), Dict):
        refuse("The function's globals are not a plain dict")
    return namespace


@action(StepOp.STORE_GLOBAL)
def _store_global(t: Trace, frame: Frame, name: str) -> None:
    namespace = _globals(t, frame)
    if t.fields(namespace).get(name) is EMPTY:
        namespace.set_item(t, name, frame.stack.pop())  # which moves it to the end
    else:
        t.set_field(namespace, name, frame.stack.pop())


@action(StepOp.DELETE_GLOBAL)
def _delete_global(t: Trace, frame: Frame, name: str) -> None:
    namespace = _globals(t, frame)
    # Its old value must be freed just here, and it would lose its place among the globals.
    if t.is_present(t.initial_field(namespace, name)):
        refuse(f"The global `{name}` was bound before the compiled code", "unsupported-syntax")
    if not t.is_present(t.field(namespace, name)):
        will_raise(f"`{name}` is not defined")
    t.set_field(namespace, name, EMPTY)


@producer(StepOp.IMPORT)
def _import(t: Trace, frame: Frame, name: str) -> Var:
    level, names = take(frame, 2)
    modules = Outside(Fixed(sys.modules, "sys.modules"), sys.modules)
    module = t.look(t.inputs.item(modules, name)) if level == 0 else EMPTY
    if type(module) is not types.ModuleType:
        refuse(f"`{name}` is imported for the first time", "unsupported-syntax")
    return module if names else t.inputs.item(modules, name.partition(".")[0])


# Subscripts and `super`


def index_of(frame: Frame, is_slice: bool) -> Var:
    return slice(*take(frame, 2)) if is_slice else frame.stack.pop()


@producer(StepOp.GET_ITEM)
def _get_item(t: Trace, frame: Frame, is_slice: bool) -> Result:
    index = index_of(frame, is_slice)
    return model(t, frame.stack.pop()).get_item(t, index)


@producer(StepOp.SET_ITEM)
def _set_item(t: Trace, frame: Frame, is_slice: bool) -> Result:
    index = index_of(frame, is_slice)
    value, container = take(frame, 2)
    return model(t, container).set_item(t, index, value)


@producer(StepOp.GET_SUPER_ATTRIBUTE)
def _get_super_attribute(t: Trace, frame: Frame, name: str) -> Result:
    function, cls, instance = take(frame, 3)
    if t.look(function) is not super:
        refuse("`super` is not the built-in")
    return Super(cls, instance).attribute(t, name)


# Containers and strings


@producer(StepOp.BUILD_DICT)
def _build_dict(t: Trace, frame: Frame, count: int) -> Var:
    flat = take(frame, 2 * count)
    return dicts.dict_display(t, tuple(zip(flat[::2], flat[1::2], strict=True)))


@producer(StepOp.BUILD_KEYED_DICT)
def _build_keyed_dict(t: Trace, frame: Frame, count: int) -> Var:
    keys = children(t.look(frame.stack.pop()))
    return dicts.copy_dict(t, tuple(zip(keys, take(frame, count), strict=True)))


@action(StepOp.ADD_TO_COLLECTION)
def _add_to_collection(t: Trace, frame: Frame, arg: tuple[str, int]) -> None:
    method, depth = arg
    operand = frame.stack.pop()
    collection = model(t, frame.stack[-depth])
    if isinstance(collection, Dict) and not (
        isinstance(t.look(operand), Dict) or (method == "update" and dicts.is_real_dict(t, operand))
    ):
        refuse("The operand of `**` is not a dict")
    immediate(collection.call_method(t, method, [operand], {}), method)


@action(StepOp.DICT_ADD)
def _dict_add(t: Trace, frame: Frame, depth: int) -> None:
    key, value = take(frame, 2)
    model(t, frame.stack[-depth]).set_item(t, key, value)


@producer(StepOp.TO_SEQUENCE)
def _to_sequence(t: Trace, frame: Frame, depth: int) -> Result:
    var = frame.stack.pop(-depth)
    if not model(t, var).is_listed_by_loop(t):
        return var
    following = frame.program.steps[frame.next_pc]
    if following.op is StepOp.UNPACK and following.arg[1] is None:
        return polyfill(t, polyfills.to_list_of_at_most, var, following.arg[0])
    return polyfill(t, polyfills.to_list, var)


@action(StepOp.UNPACK)
def _unpack(t: Trace, frame: Frame, arg: tuple[int, int | None]) -> None:
    before, after = arg
    source = model(t, frame.stack.pop())
    if after is not None and isinstance(source, AnySequence) and source.is_real(t):
        frame.stack += reversed(split_real(t, source, before, after))
        return
    items = list(unpack(t, source.var, before if after is None else None))
    if len(items) < before + (after or 0) or (after is None and len(items) > before):
        will_raise(f"{len(items)} items are unpacked into another number of names")
    if after is not None:
        end = len(items) - after
        items[before:end] = [new_list(t, items[before:end])]
    frame.stack += reversed(items)


@producer(StepOp.FORMAT)
def _format(t: Trace, frame: Frame, arg: tuple[Any, bool]) -> Var:
    conversion, has_specification = arg
    specification = frame.stack.pop() if has_specification else ""
    var = frame.stack.pop()
    if conversion is not None:
        var = formatted(t, conversion, var)
    return formatted(t, format, var, specification)


# Functions and calls


@producer(StepOp.MAKE_FUNCTION)
def _make_function(t: Trace, frame: Frame, _: None) -> Var:
    code = frame.stack.pop()
    code = t.inputs.pin(code) if type(code) is Outside else code
    assert isinstance(code, types.CodeType)
    home = running_function(t, frame.function).home()
    return NewFunction(code, home, None, None, None, None, None)


@producer(StepOp.SET_FUNCTION_ATTRIBUTE)
def _set_function_attribute(t: Trace, frame: Frame, flag: int) -> Var:
    value, function = take(frame, 2)
    if not isinstance(function, NewFunction):
        refuse("A function is made across a graph break")
    parts = list(function.parts)
    parts[flag.bit_length() - 1] = tuple(dicts.pairs(t, value)) if flag == 2 else t.look(value)
    return function.from_parts(function.static, tuple(parts))


def callee_of(t: Trace, frame: Frame) -> tuple[Var, list[Var]]:
    """A call has two slots: a function beside a NULL, or a function and its first argument."""
    first, second = take(frame, 2)
    if not t.is_present(first):
        return second, []
    return first, [second] if t.is_present(second) else []


@producer(StepOp.CALL)
def _call(t: Trace, frame: Frame, arg: tuple[int, tuple[str, ...] | None]) -> Result:
    count, names = arg
    if names is None:
        names = t.constant(frame.stack.pop(), "the names of keyword arguments")
    keywords = dict(zip(names, take(frame, len(names)), strict=True))
    args = take(frame, count - len(names))
    function, leading = callee_of(t, frame)
    return call(t, function, leading + args, keywords)


@producer(StepOp.CALL_UNPACKED)
def _call_unpacked(t: Trace, frame: Frame, has_keywords: bool) -> Result:
    mapping = frame.stack.pop() if has_keywords else EMPTY
    keywords = dict(dicts.pairs(t, mapping)) if t.is_present(mapping) else {}
    if not all(type(name) is str for name in keywords):
        will_raise("A keyword is not a string")
    args = unpack(t, frame.stack.pop())
    return call(t, callee_of(t, frame)[0], args, keywords)


@producer(StepOp.START_GENERATOR)
def _start_generator(t: Trace, frame: Frame, _: None) -> Var:
    if frame.generator is None:
        refuse("The function is a generator or a coroutine", "generator")
    return None


# `with`


def _special(t: Trace, var: Var, name: str) -> Var:
    if not isinstance(manager := model(t, var), UserDefined):
        refuse(f"A `{t.name_of(manager.var)}` is a context manager that only CPython can run")
    method = manager.special_method(t, name)
    return will_raise(f"The object has no `{name}`") if method is EMPTY else method


@producer(StepOp.ENTER_WITH)
def _enter_with(t: Trace, frame: Frame, _: None) -> Result:
    enter = _special(t, frame.stack[-1], "__enter__")
    frame.stack[-1] = _special(t, frame.stack[-1], "__exit__")
    return call(t, enter, [])


@producer(StepOp.EXIT_WITH_EXCEPTION)
def _exit_with_exception(t: Trace, frame: Frame, slots: int) -> Result:
    exception = t.look_as(frame.stack[-1], Obj)
    if exception.source is not None:
        refuse("An exception from outside the graph leaves a `with` block")
    function, *leading = filter(t.is_present, frame.stack[-3 - slots : -3])
    details: list[Var] = [exception.cls, exception, t.field(exception, "__traceback__")]
    return call(t, function, [*leading, *details])


# Exception handlers


@action(StepOp.BEGIN_HANDLER)
def _begin_handler(t: Trace, frame: Frame, _: None) -> None:
    if type(frame.stack[-1]) is Outside:
        refuse("An exception from outside the graph is handled")
    frame.stack.insert(-1, HandledBefore() if t.state.handling is None else t.state.handling)
    t.state.handling = frame.stack[-1]


@action(StepOp.END_HANDLER)
def _end_handler(t: Trace, frame: Frame, _: None) -> None:
    if t.state.handling is None:
        refuse("An exception from outside the graph is handled")
    outer = frame.stack.pop()
    t.state.handling = None if type(outer) is HandledBefore else outer


@producer(StepOp.MATCH_EXCEPTION)
def _match_exception(t: Trace, frame: Frame, _: None) -> Var:
    classes = t.constant(frame.stack.pop(), "the class in an `except` clause")
    classes = classes if type(classes) is tuple else (classes,)
    if not all(isinstance(cls, type) and issubclass(cls, BaseException) for cls in classes):
        will_raise("An `except` clause names something that is no exception class")
    return any(cls in t.class_of(frame.stack[-1]).__mro__ for cls in classes)


# `match`


@producer(StepOp.GET_LENGTH)
def _get_length(t: Trace, frame: Frame, _: None) -> Result:
    return model(t, frame.stack[-1]).length(t)


@producer(StepOp.MATCH_KIND)
def _match_kind(t: Trace, frame: Frame, kind: str) -> Var:
    return bool(t.class_of(frame.stack[-1]).__flags__ & _PATTERN_FLAGS[kind])


@producer(StepOp.MATCH_KEYS)
def _match_keys(t: Trace, frame: Frame, _: None) -> Var:
    subject = t.look(frame.stack[-2])
    keys = t.constant(frame.stack[-1], "a key in a pattern")
    if not isinstance(subject, Dict) or len(set(keys)) < len(keys):
        refuse(f"A `{t.name_of(subject)}` is matched as a mapping")
    found = tuple(subject.lookup(t, key) for key in keys)
    return None if any(value is EMPTY for value in found) else found


@producer(StepOp.MATCH_CLASS)
def _match_class(t: Trace, frame: Frame, positional: int) -> Var:
    subject, pattern, keywords = take(frame, 3)
    cls, names = t.constant((pattern, keywords), "a class pattern")
    if not isinstance(cls, type):
        will_raise("A class pattern names no class")
    if not is_instance(t, t.choose(subject), cls):
        return None
    found: list[Var] = []
    if positional:
        declared = t.inputs.class_attribute(cls, "__match_args__")
        if declared is EMPTY and positional == 1 and issubclass(cls, _SELF_MATCHING):
            found.append(subject)
        else:
            leading = () if declared is EMPTY else t.constant(declared, "`__match_args__`")
            if type(leading) is not tuple or any(type(name) is not str for name in leading):
                will_raise("`__match_args__` is not a tuple of strings")
            names = (*leading[:positional], *names)
            if len(leading) < positional or len(set(names)) < len(names):
                will_raise("A class pattern has the wrong arguments")
    for name in names:
        if isinstance(value := model(t, subject).attribute(t, name), Inline):
            refuse("A class pattern reads a property")
        found.append(value)
    return None if any(value is EMPTY for value in found) else tuple(found)
