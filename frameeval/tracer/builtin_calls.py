"""Operations on whole real containers and strings, each of which is one call of C code.

The operands' classes are known, so the result's class is too, and what it holds follows from what
they hold. That is what an object op lacks. `values/builtin_methods` has the table of methods.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, TypeVar

from framejit import ir
from framejit.frameeval.guesses import holdable, places
from framejit.frameeval.guesses.places import Referent
from framejit.frameeval.resume import heap_access, heap_checks
from framejit.frameeval.tracer import heap, variables
from framejit.frameeval.tracer.real_objects import accesses, boxing, item_types
from framejit.frameeval.tracer.real_objects.item_types import Container
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.variables import Obj, Reference, Var, Vars
from framejit.ir import Value, routines
from framejit.ir.builder import MAX_EXTENT
from framejit.ir.routines import Touches
from framejit.shapes import HIGHEST, LOWEST

_Result = TypeVar("_Result")
_Other = TypeVar("_Other")
COMPARISONS = ("lt", "le", "eq", "ne", "gt", "ge")  # in the order of their numbers in C


def or_else(t: Trace, held: Callable[[], _Result], real: Callable[[], _Other]) -> _Result | _Other:
    """Do it to what the tracer holds, unless that needs a constant where there is data."""
    before = t.state.heap
    try:
        return held()
    except ir.Unsupported as refusal:
        if refusal.reason != "data-dependent-value":
            raise
    t.state.heap = before
    t.retry_with_constants()
    return real()


def _add(
    t: Trace, routine: routines.BuiltinCall, args: Vars, results: list[ir.Type]
) -> list[Value]:
    operands = [accesses.word(t, arg) for arg in args]
    for arg, operand in zip(args, operands, strict=True):
        if isinstance(arg, Obj | Reference):
            accesses.require_unchanging(t, arg, operand)
    function = heap_checks.checked(type(routine), routine.function, bool(routine.touches))
    return t.b.extern(routine.changed(function=function), operands, results)


def read(
    t: Trace, function: Callable[..., Any], *args: Var, gives: type, touches: int = Touches.NOTHING
) -> Value:
    """A call that changes nothing. If it would raise or run the user's code, CPython makes it."""
    order, scalar = routines.in_order(len(args)), ir.types.PYTHON_SCALAR_TYPES.get(gives)
    routine = routines.BuiltinRead(
        function.__qualname__, function, order, container=gives, touches=int(touches)
    )
    (result,) = _add(t, routine, args, [ir.OBJECT if scalar else ir.ObjectType(gives)])
    return t.b.unbox(result, scalar) if scalar else result


def change(
    t: Trace, function: Callable[..., Any], obj: Container, *args: Var, touches: int = 0
) -> None:
    """The same, for one that changes its first operand and no other."""
    order = routines.in_order(1 + len(args))
    routine = routines.BuiltinWrite(
        function.__qualname__, function, order, container=obj.cls, touches=int(touches)
    )
    _add(t, routine, (obj, *args), [])
    t.step_reads.clear()


# What the results hold


def born(t: Trace, cls: type, value: Value, *sources: Container) -> Reference:
    """A container that this step has made, of the members of those."""
    made = Reference(cls, t.heap_types.labelled(t.birth(), cls), value)
    absorb(t, made, *sources)
    return made


def absorb(t: Trace, obj: Container, *sources: Container) -> None:
    """Expect to meet among its members whatever iterating over those gives."""
    known, referent = t.heap_types, heap.referent_of(t, obj)
    for source in sources:
        other = heap.referent_of(t, source)
        if isinstance(obj, Obj):
            t.item_types[obj] = item_types.types_in(t, obj) | item_types.types_in(t, source)
        if other is referent or referent.cls in holdable.BUFFERS:
            continue
        known.flow(other.members, referent.members)
        if referent.cls in holdable.MAPPINGS and other.cls in holdable.MAPPINGS:
            known.flow(other.items, referent.items)


def require_members(
    t: Trace, obj: Container, test: Callable[[places.Kind], bool], what: str
) -> None:
    """The graph checks them too, but would then leave every time."""
    if not all(map(test, t.heap_types.read(heap.referent_of(t, obj).members))):
        refuse(f"A `{obj.cls.__name__}` holds more than {what}", "opaque-call")


def real_tuple(t: Trace, items: Vars) -> Reference:
    """For an operation whose result has a length that depends on the data."""
    if any(map(variables.is_array, items)):
        refuse("The length of a tuple of arrays depends on the data", "data-dependent-value")
    referent = t.heap_types.labelled(t.birth(), tuple)
    heap.note_all(t, referent.items, items)
    return Reference(tuple, referent, boxing.box(t, items))


def real_constant(t: Trace, members: frozenset[Any]) -> Reference:
    referent: Referent = t.heap_types.referent_of(members)
    return Reference(frozenset, referent, boxing.box(t, members))


# Sequences


def _bounds(t: Trace, bounds: slice) -> list[Value]:
    """Those that are left out become the furthest that there are."""
    step = 1 if t.look(bounds.step) is None else t.size(bounds.step)
    ascends = t.b.decide(t.b.compare("greater", step, 0), True, "the direction of a slice")
    ends = (0, HIGHEST) if ascends else (HIGHEST, LOWEST)
    pairs = zip((bounds.start, bounds.stop), ends, strict=True)
    sizes = [end if t.look(bound) is None else t.size(bound) for bound, end in pairs]
    return [t.b.size_value(size) for size in (*sizes, step)]


def sliced(t: Trace, sequence: Var, cls: type, bounds: slice) -> Value:
    given = _bounds(t, bounds)
    name, order = f"{cls.__name__}.get_slice", routines.in_order(4)
    routine = routines.GetSlice(name, heap_access.get_slice, order, container=cls)
    whole = boxing.box(t, sequence)
    if isinstance(sequence, Obj | Reference):
        accesses.require_unchanging(t, sequence, whole)
    return t.b.extern(routine, [whole, *given], [ir.ObjectType(cls)])[0]


def set_slice(t: Trace, obj: Container, bounds: slice, items: Var) -> None:
    """With None for the items, it deletes."""
    accesses.access(t, routines.SetSlice, heap_access.set_slice, obj, *_bounds(t, bounds), items)


def compared(t: Trace, name: str, left: Container, right: Container) -> Value:
    """Of two lists or two tuples."""
    for each in (left, right):
        if name in ("eq", "ne"):
            require_members(t, each, places.is_plain_member, "plain data")
        else:
            require_members(t, each, places.is_ordered, "numbers, strings and tuples of them")
    accesses.require_unchanging(t, right, boxing.materialise(t, right))
    t.heap_types.minds_nan = True
    args = left, right, COMPARISONS.index(name)
    return accesses.access(t, routines.Compare, heap_access.compare, *args, gives=ir.PY_BOOL)


def compared_sets(t: Trace, name: str, left: Container, right: Container) -> Value:
    """It stops at the first member that settles the answer, and so looks at no others first."""
    accesses.require_unchanging(t, right, boxing.materialise(t, right))
    args = left, right, (*COMPARISONS, "isdisjoint").index(name)
    return accesses.access(t, routines.CompareSets, heap_access.compare, *args, gives=ir.PY_BOOL)


def find(t: Trace, obj: Container, wanted: Var, counts: bool = False) -> Value:
    """Where it first is in a sequence, or else the length. With `counts`, how often it is there."""
    require_members(t, obj, places.is_plain_member, "plain data")
    heap.mind_nan(t, wanted := t.peek(wanted))
    args = obj, counts, accesses.Key(wanted)
    found = accesses.access(t, routines.Find, heap_access.find, *args, gives=ir.PY_INT)
    found.low, found.high = 0, MAX_EXTENT
    return found
