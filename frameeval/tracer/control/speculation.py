"""Guessing the type of what an object op gives, so that the work on it is compiled.

The tracer runs none of the user's code, and so never sees such a result. But a loop is mostly
entered after CPython has run a trip, and the variable that the result goes into still holds the
last one. A graph that has no such example hands over to CPython, and the next graph has one. A
wrong guess costs what a break would have.
"""

from __future__ import annotations

import contextlib
import re
import types
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from framejit import ir
from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.guesses import holdable
from framejit.frameeval.guesses.places import Kind, Pinned, Place
from framejit.frameeval.tracer import heap, snapshots, variables
from framejit.frameeval.tracer.control.object_steps import BIG_INT, QUIET_MODULES, known_class
from framejit.frameeval.tracer.path_state import Frame, Role
from framejit.frameeval.tracer.trace import Trace, will_raise
from framejit.frameeval.tracer.values.callables import running_function
from framejit.frameeval.tracer.variables import Obj, Outside, Union, Var
from framejit.guards.sources import EMPTY, Global
from framejit.ir import PY_FLOAT, PY_INT, ScalarType, Value, can_hold
from framejit.ir.routines import Sole
from framejit.ir.types import scalar_type_of

STORES = StepOp.STORE_LOCAL, StepOp.STORE_CELL, StepOp.STORE_GLOBAL
_INTEGERS: list[Kind] = [PY_INT, ScalarType(np.dtype(np.int64))]
_NUMBERS: list[Kind] = [PY_FLOAT, ScalarType(np.dtype(np.float64)), *_INTEGERS]


@contextlib.contextmanager
def stepping_aside(t: Trace) -> Iterator[bool]:
    """The checks in this block leave as a break does, if that is possible here."""
    scope, snapshot = t.b.scope, snapshots.at_step(t, t.before)
    saved, scope.resume = scope.resume, snapshot
    try:
        yield snapshot is not None
    finally:
        scope.resume = saved


def typed(t: Trace, result: Value, expected: ScalarType | ir.ObjectType) -> Var:
    if isinstance(expected, ScalarType):
        return heap.unpack_kinds(t, result, [expected])
    if expected.cls is str or expected.cls is None:
        return heap.unpack_kinds(t, result, [Sole.TEXT])
    return heap.unpack_sealed(t, result, expected.cls, or_none=expected.cls is re.Match)


# Stores to variables


def before_store(t: Trace, frame: Frame) -> None:
    """Give a type to an op's result that is about to go into a variable."""
    result = frame.stack[-1]
    if not (type(result) is Value and heap.is_from_object_op(result)):
        return
    if frame.step.op is StepOp.STORE_LOCAL:
        if not frame.program.live[frame.next_pc] >> frame.step.arg & 1:
            return
    example = _last_value(t, frame)
    if not heap.is_untyped(result):
        if result.type == BIG_INT and type(example) is int and abs(example) < 2**31:
            frame.stack[-1] = _guess(t, result, [PY_INT])
    elif example is not EMPTY:
        frame.stack[-1] = _like(t, result, example)
    elif t.options.fullgraph or frame.role is not Role.USER:
        return
    elif t.is_in_entry_frame and not t.entered_in_loop and frame.pc in frame.program.loop_of:
        will_raise("CPython runs one trip of the loop, which shows the types of its variables")
    else:
        leave_if_number(t, result)


def _last_value(t: Trace, frame: Frame) -> Any:
    """What the step is likely to have stored when CPython last ran it, or EMPTY."""
    step, program, slots = frame.step, frame.program, t.paused_locals.get(frame.program)
    if slots is None:
        return EMPTY
    loop = program.loop_of.get(frame.pc)
    later = (program.steps[pc] for pc in (loop.body if loop else ()) if pc > frame.pc)
    if any(each.op is step.op and each.arg == step.arg for each in later):
        return None
    last = slots[step.arg] if step.op is not StepOp.STORE_GLOBAL else None
    if last is None:
        home = running_function(t, frame.function).home()
        if not (isinstance(home, Obj) and home.source):
            return EMPTY
        last = Outside(Global(home.source, step.arg), home.example.__globals__.get(step.arg, EMPTY))
    elif step.op is StepOp.STORE_CELL and type(last.example) is types.CellType:
        last = t.inputs.attribute(last, "cell_contents")
    t.heap_types.roots[last.source] = last.example
    return last.example


def _like(t: Trace, result: Value, example: Any) -> Var:
    cls = type(example)
    if can_hold(example) and example.flags.c_contiguous:
        if not (example.flags.writeable or example.ndim == 0):
            return result
        scalar = ir.ArrayType(example.dtype, (), (), 0, example.flags.writeable)
        sized = ir.Unsized(example.dtype, [None] * example.ndim) if example.ndim else scalar
        with stepping_aside(t) as is_possible:
            return t.b.unbox(result, sized) if is_possible else result
    if heap.is_sealed_class(cls) and not scalar_type_of(example):
        with stepping_aside(t) as is_possible:
            return typed(t, result, ir.ObjectType(cls)) if is_possible else result
    has_own_code = not holdable.is_container(cls) and cls.__module__ in QUIET_MODULES
    if example is None or has_own_code:
        return result
    t.heap_types.sample(place := t.feedback.guesses.setdefault(t.site(), Place()), example)
    kinds = t.heap_types.read(place)
    is_likely = len(kinds) == 1 and not (kinds[0] is Sole.ANY or isinstance(kinds[0], Pinned))
    return _guess(t, result, kinds) if is_likely else result


def _guess(t: Trace, result: Value, kinds: Sequence[Kind]) -> Var:
    with stepping_aside(t) as is_possible:
        return heap.unpack_kinds(t, result, kinds) if is_possible else result


def leave_if_number(t: Trace, result: Value) -> None:
    """Work on a number is worth the graph that would follow a break."""
    with stepping_aside(t) as is_possible:
        if is_possible:
            found = heap.unpack_kinds(t, result, [*_NUMBERS, Sole.ANY])
            assert type(found) is Union
            t.b.check(t.tag_is(found, len(_NUMBERS)), "an untyped object is no number")


# Operands


def type_operands(t: Trace, frame: Frame) -> bool:
    """Take an untyped index, count or element for a number. Gives whether there was one."""
    step, stack = frame.step, frame.stack
    wanted: dict[int, list[Kind]] = {}
    if step.op in (StepOp.GET_ITEM, StepOp.SET_ITEM) and not step.arg:
        cls = known_class(t, stack[-2])
        if cls in (np.ndarray, list, tuple, str, bytes):
            wanted[-1] = _INTEGERS
        if cls is np.ndarray and step.op is StepOp.SET_ITEM:
            wanted[-3] = _NUMBERS
    elif step.op is StepOp.CALL and step.arg[1] == ():
        count = step.arg[0]
        callees = (x.example if type(x) is Outside else x for x in stack[-count - 2 :][:2])
        if any(each is range for each in callees):
            wanted = {position: [PY_INT] for position in range(-count, 0)}
    elif step.op is StepOp.BINARY and t.loops and (index := t.loops[-1].index):
        for var in stack[-2:]:
            if heap.is_untyped(var) and var.serial < index.serial and not t.options.fullgraph:
                leave_if_number(t, var)

    def as_number(var: Var, kinds: list[Kind]) -> Var:
        if type(var) is tuple and any(map(heap.is_opaque, var)):
            return tuple(as_number(part, kinds) for part in var)
        if heap.is_untyped(var):
            return _guess(t, var, kinds)
        return _guess(t, var, [PY_INT]) if type(var) is Value and var.type == BIG_INT else var

    found = {
        position: as_number(t.narrow(stack[position]), kinds) for position, kinds in wanted.items()
    }
    changed = {k: var for k, var in found.items() if not variables.same(var, t.narrow(stack[k]))}
    for position, var in changed.items():
        stack[position] = var
    return bool(changed)
