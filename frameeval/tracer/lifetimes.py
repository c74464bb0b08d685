"""A local keeps its object alive until it is overwritten, even if it is never read again.

The graph lets go of a value at its last use, and joins and exits carry only the locals that are
live. Carrying all would cost every loop over objects a count of references for each. So the dead
ones are kept only where something could tell: where object ops give what may be anything, and where
the sample of real objects has met a finaliser or a weak reference. When such a local does let go,
the graph tests whether that would start a finaliser, and leaves that to CPython.
"""

from __future__ import annotations

import contextlib
import types
from collections.abc import Iterable, Iterator

from framejit import ir
from framejit.frameeval.resume import heap_access, rebuilding
from framejit.frameeval.tracer.path_state import Restart, Role, State
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import (
    Boxed,
    Compound,
    Obj,
    Outside,
    Real,
    Reference,
    Union,
    Var,
    Vars,
    children,
)
from framejit.guards.sources import EMPTY
from framejit.guards.value_tests import may_hold_finaliser
from framejit.ir import Const, Value, routines


class Remains(Compound):
    """What a join keeps of a tuple or a new object in a dead local."""

    cls = rebuilding.Remains
    is_boxable = True
    values: Vars


def matter(t: Trace) -> bool:
    return t.feedback.may_call and (t.has_object_ops or t.heap_types.has_mortals)


def _within(t: Trace, state: State, roots: Iterable[Var]) -> Iterator[Var]:
    """The real objects that are among these, or in the tuples and new objects that are."""
    pending, seen = list(roots), set()
    while pending:
        var = pending.pop()
        if type(var) in (Value, Outside, Reference, Boxed) or isinstance(var, Real):
            yield var
        elif not isinstance(var, Obj):
            pending += children(var)
        elif var.source is None and var not in seen:
            seen.add(var)
            pending.append(t.contents(var, state))


def _mortal_value(t: Trace, var: Var) -> Value | None:
    """An input lasts as long as the graph runs."""
    if isinstance(var, Reference | Boxed | Real):
        value = var.value if t.heap_types.has_mortals else None
    else:
        value = var if type(var) is Value and var.type == ir.OBJECT else None
    return None if isinstance(value, Const) or value in t.inputs.source_of else value


def _mortal_values(t: Trace, state: State, roots: Iterable[Var]) -> list[Value]:
    found = (_mortal_value(t, var) for var in _within(t, state, roots))
    return list(dict.fromkeys(value for value in found if value is not None))


def is_missed(t: Trace, state: State, var: Var, is_break: bool = False) -> bool:
    """Whether a finaliser could tell that a dead local has let go of this."""
    if not (matter(t) or is_break or t.mortal_slots):
        return False
    return any(
        _is_mortal(t, part) if type(part) is Outside else matter(t) and _mortal_value(t, part)
        for part in _within(t, state, [var])
    )


def _is_mortal(t: Trace, outside: Outside) -> bool:
    if outside not in t.mortality:
        t.mortality[outside] = t.options.polls and may_hold_finaliser(outside.example)
    return t.mortality[outside]


def remains_of(t: Trace, state: State, var: Var) -> Var:
    """What a join passes for a dead local: something to be boxed, or EMPTY."""
    if not matter(t) or (isinstance(var, Obj) and var.cls is types.CellType):
        return EMPTY  # A frame has a cell in that place, and nothing else.
    if type(var) is Union:
        members = tuple(remains_of(t, state, member) for member in var.members)
        return Union(var.tag, members) if any(x is not EMPTY for x in members) else EMPTY
    if not (values := _mortal_values(t, state, [var])):
        return EMPTY
    return var if type(var) in (Value, Reference, Boxed) else Remains(tuple(values))


def let_go(t: Trace, dropped: Iterable[Var]) -> None:
    """The innermost frame has just lost these locals."""
    state = t.state
    if not matter(t) or state.frame.role is Role.POLYFILL:
        return
    if values := _mortal_values(t, state, dropped):
        roots = [var for frame in state.frames for var in (*frame.locals, *frame.stack)]
        roots += [contents for obj, contents in state.heap.items() if obj.source is not None]
        held = set(_mortal_values(t, state, roots))
        if values := [value for value in values if value not in held]:
            with contextlib.suppress(Restart):  # With no way out, it dies at its last use.
                t.b.replay_snapshot()
                t.b.extern(finaliser_test(len(values)), values, [])


def finaliser_test(count: int) -> routines.LetGo:
    order = routines.in_order(count)
    return routines.LetGo("object.let_go", heap_access.let_go, order, container=object)
