"""Which steps that the tracer has refused are worth an object op, and what call each one is.

A break costs more than an op, but the graph after it knows the type of the result, and the frame
hook may compile what it calls. So work on arrays, and calls of anyone's Python code but the
standard library's, stay breaks. `inert_ops.c` asks the same at run time, of operands that are
untyped here.
"""

from __future__ import annotations

import inspect
import math
import operator
import re
import time
import types
from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, TypeGuard

import numpy as np

from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.guesses.classes import class_entry, is_builtin_class, package_of
from framejit.frameeval.tracer import heap, variables
from framejit.frameeval.tracer.control.instructions import callee_of, index_of, take
from framejit.frameeval.tracer.data_model import BuiltinMethod
from framejit.frameeval.tracer.path_state import Frame
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.callables import BoundMethod
from framejit.frameeval.tracer.values.iterators import is_iterator
from framejit.frameeval.tracer.values.progress_bars import is_bar_class
from framejit.frameeval.tracer.variables import Obj, Outside, Union, Var
from framejit.guards.sources import EMPTY
from framejit.ir import PY_BOOL, PY_FLOAT, PY_INT, ObjectType, ScalarType, Value
from framejit.ir.routines import Act, ObjectOp
from framejit.structs import mutable

# Their Python code is never compiled, and does not read its callers' variables.
QUIET_MODULES = frozenset(
    {"fractions", "numbers", "statistics", "random", "copy", "heapq", "collections"}
    | {"collections.abc", "re", "string", "textwrap", "json", "pathlib", "posixpath", "ntpath"}
    | {"weakref"}
)
# These look at the interpreter, or give arrays.
_LEFT_PACKAGES = "sys", "gc", "numpy", "scipy", "pandas", "mpi4py", "cupy", "framejit"
_NEED_A_FRAME = locals, vars, dir, globals, eval, exec, breakpoint, super, __import__
_WAITING = time.sleep, input  # beside which a break costs nothing, and `explain` can time it
_COMPUTING_MODULES = "math", "cmath", "_struct", "binascii", "unicodedata", "zlib"
_COMPUTING: tuple[object, ...] = (
    *(abs, divmod, pow, round, hash, ord, chr, bin, oct, hex, repr, ascii, format, min, max, sum),
    *(sorted, any, all, int, float, complex, bool, str, bytes, tuple, list, set, range),
)
_PLAIN_CLASSES = bool, int, float, complex, str, bytes, types.NoneType
_COMPARISONS = "lt", "le", "eq", "ne", "gt", "ge"

BIG_INT, TEXT = ObjectType(int), ObjectType(str)
Gives = ScalarType | ObjectType | None
_REAL = (
    "acos acosh asin asinh atan atan2 atanh cbrt copysign cos cosh degrees dist erf erfc exp exp2"
)
_REAL += " expm1 fabs fmod fsum gamma hypot ldexp lgamma log log10 log1p log2 nextafter pow radians"
_REAL += " remainder sin sinh sqrt tan tanh ulp"
_RESULTS: dict[int, Gives] = {
    id(function): gives
    for gives, functions in (
        (PY_BOOL, (bool, isinstance, issubclass, hasattr, callable, any, all, math.isclose)),
        (PY_INT, (len, hash, id, ord, int, time.time_ns, time.perf_counter_ns)),
        (PY_FLOAT, (float, time.time, time.perf_counter, time.monotonic, time.process_time)),
        (PY_FLOAT, [getattr(math, name) for name in _REAL.split()]),
        (BIG_INT, (math.factorial, math.comb, math.perm, math.gcd, math.lcm, math.isqrt)),
        (TEXT, (str, repr, ascii, format, chr, bin, oct, hex)),
    )
    for function in functions
}
_EDITS = "capitalize casefold center expandtabs format join ljust rjust title translate"
_METHOD_RESULTS: dict[tuple[type | None, str], Gives] = {
    **{(str, name): TEXT for name in _EDITS.split()},
    **{(int, name): PY_INT for name in ("bit_length", "bit_count")},
    **{(re.Pattern, name): ObjectType(re.Match) for name in ("match", "fullmatch", "search")},
    **{(re.Match, name): PY_INT for name in ("start", "end")},
    (bytes, "decode"): TEXT,
}


@mutable
class Operation:
    act: Act
    function: Var
    arguments: list[Var]
    gives: Gives = None  # what its result is likely to be
    keywords: tuple[str, ...] = ()
    results: int = 1
    gives_truth: bool = False  # whether the truth of the result takes its place


def known_class(t: Trace, var: Var) -> type | None:
    """It adds no guard."""
    match var := t.narrow(var):
        case Outside():
            return type(var.example)
        case Union() | variables.Boxed():
            return None
        case Value():
            return np.ndarray if var.is_array else getattr(var.type, "cls", None)
        case Obj():
            return var.python_class()
    return var.cls if isinstance(var, variables.Compound) else type(var)


def is_plain(t: Trace, var: Var) -> bool:
    """Whether it is data that no op can change, and whose methods run no Python code."""
    if type(var := t.narrow(var)) is Union:
        return all(is_plain(t, var.members[k]) for k in t.possible_members(var))
    if type(var) in (tuple, slice):
        return all(is_plain(t, part) for part in variables.children(var))
    cls = known_class(t, var)
    if not (heap.is_sealed_class(cls) or any(cls is each for each in _PLAIN_CLASSES)):
        return False
    return t.class_of(var) is cls  # which guards it


def objects_in(t: Trace, var: Var) -> Iterator[Var]:
    """The variable and all that it holds, as far as the tracer knows that."""
    pending, seen = [var], set()
    while pending:
        if id(var := pending.pop()) not in seen:
            seen.add(id(var))
            yield var
            is_new = isinstance(var, Obj) and var.source is None
            pending += variables.children(t.contents(var) if is_new else var)  # type: ignore[arg-type]


def _is_for_a_break(t: Trace, var: Var) -> bool:
    """An array or the like, a function that may be called back, or what only the tracer has."""
    looked = t.inputs.realised.get(var, var) if type(var) is Outside else var
    if is_iterator(t, looked) or (cls := known_class(t, var)) is types.FunctionType:
        return True
    if cls is None or issubclass(cls, np.generic):
        return False
    return class_entry(cls, "__array_priority__") is not EMPTY or is_bar_class(cls)


def _has_own_code(cls: type | None) -> bool:
    return cls is not None and not is_builtin_class(cls) and cls.__module__ not in QUIET_MODULES


def operation_at(t: Trace, frame: Frame, was_inlined: bool) -> Operation | None:
    """It takes the operands off the stack. `was_inlined` says that its own code has a break."""
    step = frame.step
    read = _READERS.get(step.op)
    if not (operation := read and read(t, frame, step.arg)):
        return None
    if len(operation.arguments) > ObjectOp.MOST_ARGUMENTS:
        return None
    if any(type(var) is str and var == "__class__" for var in operation.arguments):
        return None  # The graph takes the class of an object to last.
    if any(_is_for_a_break(t, x) for var in operation.arguments for x in objects_in(t, var)):
        return None
    is_call = step.op in (StepOp.CALL, StepOp.FOR_ITER)
    if was_inlined and not is_call:
        if any(_has_own_code(known_class(t, var)) for var in operation.arguments):
            return None
    return operation


# Operators


def _unary(t: Trace, frame: Frame, function: Callable[..., Any]) -> Operation:
    cls = known_class(t, operand := frame.stack.pop())
    act = Act.OPAQUE_CALL if cls is bool else Act.APPLY  # `~True` warns
    return Operation(act, function, [operand], BIG_INT if cls is int else None)


def _binary(t: Trace, frame: Frame, name: str) -> Operation:
    left, right = take(frame, 2)
    stem, function = name.removeprefix("i"), getattr(operator, f"__{name}__")
    operation = Operation(Act.APPLY if stem == name else Act.UPDATE, function, [left, right])
    classes = {known_class(t, left), known_class(t, right)}
    if name in _COMPARISONS:
        is_tested = frame.program.steps[frame.next_pc].op is StepOp.TRUTH
        operation.gives_truth = is_tested or (is_plain(t, left) and is_plain(t, right))
    elif classes <= {int, bool}:
        operation.gives = PY_FLOAT if stem == "truediv" else _int_result(t, stem, left, right)
    elif classes <= {int, float}:
        operation.gives = PY_FLOAT
    elif len(others := classes - {int, bool}) == 1 and _is_decimal(cls := others.pop()):
        operation.gives = ObjectType(cls)
    elif stem == "mod" and known_class(t, left) is str:
        operation.gives = TEXT
    return operation


def _is_decimal(cls: object) -> TypeGuard[type]:
    return isinstance(cls, type) and heap.is_sealed_class(cls) and package_of(cls) == "decimal"


def _is_small(t: Trace, var: Var) -> bool:
    var = t.narrow(var)
    return variables.scalar_type(var.example if type(var) is Outside else var) == PY_INT


def _int_result(t: Trace, name: str, left: Var, right: Var) -> Gives:
    is_masked = name == "and" and any(_is_small(t, x) and _is_natural(t, x) for x in (left, right))
    return PY_INT if is_masked or (name == "mod" and _is_small(t, right)) else BIG_INT


def _is_natural(t: Trace, var: Var) -> bool:
    size = t.size(var)
    return t.b.proves(size) or (t.b.hint(size) or 0) > 0


def _truth(t: Trace, frame: Frame, _: None) -> Operation:
    return Operation(Act.TRUTH, operator.truth, take(frame, 1), gives_truth=True)


def _contains(t: Trace, frame: Frame, _: None) -> Operation:
    return Operation(Act.APPLY, operator.contains, take(frame, 2)[::-1], gives_truth=True)


def _format(t: Trace, frame: Frame, arg: tuple[Callable[..., str] | None, bool]) -> Operation:
    conversion, has_specification = arg
    operands = take(frame, 1 + has_specification)
    if conversion is None:
        return Operation(Act.APPLY, format, operands, TEXT)
    template = f"{{!{conversion.__name__[0]}{':{}' * has_specification}}}"
    return Operation(Act.METHOD, "format", [template, *operands], TEXT)


# Items and attributes


def _get_item(t: Trace, frame: Frame, is_slice: bool) -> Operation:
    index = index_of(frame, is_slice)
    return Operation(Act.ITEM, operator.getitem, [frame.stack.pop(), index])


def _set_item(t: Trace, frame: Frame, is_slice: bool) -> Operation:
    index = index_of(frame, is_slice)
    value, container = take(frame, 2)
    return Operation(Act.OPAQUE_CALL, operator.setitem, [container, index, value])


def _set_attribute(t: Trace, frame: Frame, name: str) -> Operation:
    value, owner = take(frame, 2)
    return Operation(Act.OPAQUE_CALL, setattr, [owner, name, value])


def _delete_attribute(t: Trace, frame: Frame, name: str) -> Operation:
    return Operation(Act.OPAQUE_CALL, delattr, [frame.stack.pop(), name])


def _get_attribute(t: Trace, frame: Frame, name: str) -> Operation | None:
    if known_class(t, owner := frame.stack.pop()) is types.ModuleType:
        return None  # It is about to be imported, and will then be a constant.
    return Operation(Act.LOOK, getattr, [owner, name])


def _unpack(t: Trace, frame: Frame, arg: tuple[int, int | None]) -> Operation | None:
    before, after = arg
    return Operation(Act.UNPACK, None, take(frame, 1), results=before) if after is None else None


# Calls


def _call(t: Trace, frame: Frame, arg: tuple[int, tuple[str, ...] | None]) -> Operation | None:
    count, names = arg
    if names is None:
        names = t.constant(frame.stack.pop(), "the names of keyword arguments")
    args = take(frame, count)
    callee, leading = callee_of(t, frame)
    found = _call_of(t, callee, [*leading, *args])
    return found and replace(found, keywords=names, gives_truth=found.gives == PY_BOOL)


def _call_of(t: Trace, callee: Var, args: list[Var]) -> Operation | None:
    looked = t.look(callee)
    if isinstance(looked, BoundMethod):
        return _call_of(t, looked.function, [looked.receiver, *args])
    if isinstance(looked, BuiltinMethod):
        gives = _METHOD_RESULTS.get((known_class(t, looked.receiver), looked.name))
        return Operation(Act.METHOD, looked.name, [looked.receiver, *args], gives)
    if heap.is_untyped(looked):
        # One that was in a container is most likely the user's own.
        is_method = isinstance(looked, Value) and heap.is_from_object_op(looked)
        return Operation(Act.CALL, looked, args) if is_method else None
    function = looked.example if isinstance(looked, Obj) else looked
    if not (variables.is_atom(function) and _may_be_called(function)):
        return None
    gives = ObjectType(function) if _is_decimal(function) else _RESULTS.get(id(function))
    are_ints = all(known_class(t, arg) is int for arg in args)
    if are_ints and any(function is each for each in (abs, pow, int, min, max)):
        gives = PY_INT if len(args) == 3 and function is pow and _is_small(t, args[2]) else BIG_INT
    return Operation(_act_of(t, function, args), looked, args, gives)


def _may_be_called(function: Any) -> bool:
    if type(function) is types.FunctionType:
        makes_generator = function.__code__.co_flags & inspect.CO_GENERATOR  # and runs nothing
        return bool(makes_generator) or function.__module__ in QUIET_MODULES
    if any(function is each for each in (*_NEED_A_FRAME, *_WAITING)):
        return False
    if type(function) in (types.MethodDescriptorType, types.WrapperDescriptorType):
        function = function.__objclass__
    if isinstance(function, type):
        return not _has_own_code(function) and package_of(function) not in _LEFT_PACKAGES
    is_builtin = type(function) is types.BuiltinFunctionType and type(function.__module__) is str
    return is_builtin and package_of(function) not in _LEFT_PACKAGES


def _act_of(t: Trace, function: Any, args: list[Var]) -> Act:
    if function is len or (function is isinstance and len(args) == 2 and _is_bare(t, args[1])):
        return Act.LOOK
    computes = any(function is each for each in _COMPUTING)
    if computes or getattr(function, "__module__", None) in _COMPUTING_MODULES:
        return Act.APPLY
    return Act.APPLY if _is_decimal(function) else Act.OPAQUE_CALL


def _is_bare(t: Trace, classes: Var) -> bool:
    """Whether no metaclass has a say in `isinstance`."""
    if type(classes := t.look(classes)) is tuple:
        return all(_is_bare(t, each) for each in classes)
    return type(classes) is type


_READERS: dict[StepOp, Callable[[Trace, Frame, Any], Operation | None]] = {
    StepOp.UNARY: _unary,
    StepOp.BINARY: _binary,
    StepOp.TRUTH: _truth,
    StepOp.CONTAINS: _contains,
    StepOp.FORMAT: _format,
    StepOp.GET_ITEM: _get_item,
    StepOp.SET_ITEM: _set_item,
    StepOp.DELETE_ITEM: lambda t, f, _: Operation(Act.OPAQUE_CALL, operator.delitem, take(f, 2)),
    StepOp.GET_ATTRIBUTE: _get_attribute,
    StepOp.SET_ATTRIBUTE: _set_attribute,
    StepOp.DELETE_ATTRIBUTE: _delete_attribute,
    StepOp.GET_ITER: lambda t, frame, _: Operation(Act.LOOK, iter, take(frame, 1)),
    StepOp.FOR_ITER: lambda t, frame, slots: Operation(Act.NEXT, None, [frame.stack[-slots]]),
    StepOp.UNPACK: _unpack,
    StepOp.CALL: _call,
}
