"""Reads and writes of real containers that may leave, and the operands that those take."""

from __future__ import annotations

import operator
from typing import Any, NamedTuple

import numpy as np

from framejit import ir
from framejit.frameeval.resume import heap_checks, polyfills, rebuilding
from framejit.frameeval.tracer import heap, variables
from framejit.frameeval.tracer.real_objects.boxing import (
    allocate,
    box,
    materialise,
    possible_members,
    routine_name,
)
from framejit.frameeval.tracer.real_objects.item_types import Container
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.variables import Boxed, Obj, Reference, Union, Var
from framejit.ir import Value, routines
from framejit.ir.types import scalar_type_of

_KEEPING_KEYS = routines.SetEntry, routines.AddKey, routines.Remember


class Key(NamedTuple):
    """A variable that a routine takes part by part, even if it is a tuple."""

    var: Var


def access(
    t: Trace,
    op: type[routines.HeapAccess],
    function: Any,
    obj: Container,
    *args: Var | Key,
    gives: ir.Type | None = None,
    **attributes: Any,
) -> Any:
    """Add a read or a write that may leave. A write has to be the last thing in its step."""
    operands = [materialise(t, obj)]
    require_unchanging(t, obj, operands[0])

    def operand(var: Var, is_key: bool = False) -> ir.Operand:
        operands.append(word(t, var, is_key))
        return ir.Operand(len(operands) - 1)

    def template(var: Var, in_parts: bool) -> Any:
        if type(var := t.narrow(var)) is Union:
            members = possible_members(t, var)
            if all(_is_one_word(x) and not (in_parts and _is_boxed_key(x)) for x in members):
                return list(map(operand, (var.tag, *members)))
            var = t.choose(var)
        is_kept = op in _KEEPING_KEYS and id(var) in t.real_tuples
        if in_parts and type(var) is tuple and not is_kept:
            return tuple(template(part, True) for part in var)
        return operand(var, in_parts)

    def add() -> Value | None:
        call = heap_checks.checked(op, function)
        routine = op(routine_name(obj, function), call, order, container=obj.cls, **attributes)
        return next(iter(t.b.extern(routine, operands, [gives] if gives else [])), None)

    parts = (template(x.var, True) if type(x) is Key else template(x, False) for x in args)  # type: ignore[arg-type]
    order = ir.Operand(0), *parts
    if gives:
        # What had to be boxed is boxed again if the step is traced again.
        given = (x if x.is_scalar or not is_new(t, x) else None for x in operands[1:])
        return heap.once(t, (id(op), operands[0], tuple(given)), add)
    add()
    t.step_reads.clear()
    return None


def _is_boxed_key(var: Var) -> bool:
    """Whether it is a number that the run time hashes and compares only as an object."""
    scalar = variables.scalar_type(var)
    return bool(scalar and scalar.dtype != np.float64 and not np.can_cast(scalar.dtype, np.int64))


def word(t: Trace, var: Var, is_key: bool = False) -> Value:
    """An operand for a routine on real objects."""
    value = box(t, var)
    if not routines.fits_a_word(value.type) or (is_key and _is_boxed_key(variables.plain(value))):
        return allocate(t, rebuilding.choice, [t.b.const(0), value])
    return value


def being_filled(t: Trace) -> list[Var]:
    """The containers that CPython would be adding to just now."""
    frames = (x for x in t.state.frames if x.code is polyfills.listed_apart.__code__)
    return [t.look(frame.arguments[0]) for frame in frames]


def require_unchanging(t: Trace, obj: Container, value: Value | None = None) -> None:
    """A container is looked at. It must not be one of those."""
    for receiver in being_filled(t):
        if variables.same(receiver, obj):
            refuse(f"A `{obj.cls.__name__}` is used by the code that changes it", "opaque-call")
        is_real = type(receiver) is Reference or (
            isinstance(receiver, Obj) and isinstance(t.contents(receiver), variables.Real)
        )
        if value is not None and is_real and t.class_of(receiver) is obj.cls:
            same = is_same(t, box(t, receiver), value)
            t.b.check(t.b.logical_not(same), "a container is not read while it is changed")


def word_or_choice(t: Trace, var: Var, operands: list[Value]) -> ir.Operand | list[ir.Operand]:
    """Add a variable to a routine's operands, and give the argument: see `routines.HeapAccess`."""

    def operand(var: Var) -> ir.Operand:
        operands.append(word(t, var))
        return ir.Operand(len(operands) - 1)

    if type(var := t.narrow(var)) is Union and all(
        map(_is_one_word, members := possible_members(t, var))
    ):
        return list(map(operand, (var.tag, *members)))
    return operand(var)


def is_new(t: Trace, value: Value) -> bool:
    boxes = routines.NewObject, routines.GetLetter
    return isinstance(ir.routine_of(value.node), boxes) and t.b.is_of_operation(value)


def _is_one_word(var: Var) -> bool:
    if type(var) is Value:
        return routines.fits_a_word(var.type)
    if scalar := scalar_type_of(var):
        return routines.fits_a_word(scalar)
    return var is None or type(var) in (str, Reference, Boxed)


def is_same(t: Trace, a: Value, b: Value) -> Value:
    routine = routines.IsSame("object.is", operator.is_, routines.in_order(2))
    return heap.once(t, (a, b), lambda: t.b.extern(routine, [a, b], [ir.PY_BOOL])[0])
