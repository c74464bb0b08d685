"""Operations on the real lists and deques that the graph holds."""

from __future__ import annotations

import collections
import operator
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from framejit import ir, shapes
from framejit.frameeval.tracer import heap, snapshots, variables
from framejit.frameeval.tracer.known_reads import DICT_LENGTH, LENGTH
from framejit.frameeval.tracer.real_objects.accesses import access, require_unchanging
from framejit.frameeval.tracer.real_objects.boxing import (
    add_change,
    allocate,
    as_read,
    box,
    materialise,
    routine_name,
)
from framejit.frameeval.tracer.real_objects.item_types import (
    Container,
    common_type,
    inherit_items,
    note_item,
    stable_types_in,
)
from framejit.frameeval.tracer.trace import AnyObj, Trace
from framejit.frameeval.tracer.variables import Obj, Reference, Var
from framejit.guards.sources import EMPTY
from framejit.ir import Value, routines
from framejit.ir.builder import MAX_EXTENT
from framejit.ir.types import scalar_type_of
from framejit.shapes import Size

Method: TypeAlias = str | Callable[..., Any]


def long_tuple(t: Trace, items: Var) -> Obj | None:
    """If these are a long tuple of numbers from outside: that, to be read as a real list is."""
    obj = t.inputs.long_tuples.get(id(items))
    if obj is not None and obj.source is not None and obj not in t.initial:
        t.initial = t.initial | {obj: variables.Real(t.inputs.object_input(obj.source, tuple))}
        t.item_types[obj] = frozenset(map(scalar_type_of, obj.example))
    return obj


def as_operand(t: Trace, obj: Obj) -> Value:
    """The list for a row of the op table, with the type that NumPy would find for its items."""
    value = materialise(t, obj)
    element = t.inputs.device_items(obj) or common_type(t, obj)
    type_: ir.Type | None = None
    if isinstance(element, list):
        common = ir.ScalarType(np.result_type(*(each.dtype for each in element)))
        type_ = element[0] if len(element) == 1 else common
    elif element is not None:
        # A size that varies from item to item is a symbol that nothing defines.
        shape = [shapes.SizeExpr.of(Value(ir.PY_INT)) if s is None else s for s in element.shape]
        type_ = ir.ArrayType.dense(element.dtype, shape)
    value.type = ir.ObjectType(list, type_)
    return value


def length(t: Trace, obj: Container) -> Size:
    def add() -> Value:
        routine = routines.Length(
            routine_name(obj, len), len, routines.in_order(1), container=obj.cls
        )
        if seen := heap.referent_of(t, obj).length:
            routine.likely = 1 << seen.bit_length() - 1
        (count,) = t.b.extern(routine, [value], [ir.PY_INT], snapshots.never_taken(t))
        count.low, count.high = 0, MAX_EXTENT
        return count

    require_unchanging(t, obj, value := materialise(t, obj))
    name = DICT_LENGTH if obj.cls is dict else LENGTH
    return shapes.SizeExpr.of(heap.remembered(t, value, name, add))


def read(t: Trace, obj: Container, index: Size) -> Var:
    """The item at an index that is known to be in range."""
    position = t.b.size_value(index)
    item = access(t, routines.GetItem, operator.getitem, obj, position, gives=ir.OBJECT)
    return heap.once(t, item, lambda: _unpacked(t, obj, item))


def _unpacked(t: Trace, obj: Container, item: Value) -> Var:
    """What a list of the tracer's own holds is known better than what its place does."""
    if isinstance(obj, Obj):
        t.assumed_item_types.setdefault(obj, stable_types_in(t, obj))
        if isinstance(element := common_type(t, obj), ir.Unsized):
            return t.b.unbox(item, element)
        if element is not None and len(element) == 1:
            return t.b.unbox(item, element[0])
    return heap.unpack(t, item, heap.referent_of(t, obj).items)


def copied(t: Trace, obj: Container, result: AnyObj, *options: Value) -> AnyObj:
    """Fill a new list or deque as `cls(obj, *options)` does."""
    made = allocate(t, result.cls, [materialise(t, obj), *options], result.cls)
    inherit_items(t, t.new(result, variables.Real(made)), obj)
    return result


def change(t: Trace, obj: Container, method: Method, *args: Value, item: Var = EMPTY) -> None:
    """Call a method, or a function, that cannot fail here. `item` goes into the container."""
    function = getattr(obj.cls, method) if isinstance(method, str) else method
    operands = [materialise(t, obj), *args]
    if item is not EMPTY:
        heap.keep_nan_whole(t, item)
        operands.append(box(t, as_read(t, item)))
        note_item(t, obj, item)
    add_change(t, obj, function, operands)


def put(t: Trace, op: type[routines.HeapWrite], function: Any, obj: Container, *args: Var) -> None:
    """A write whose last operand goes into the list or the deque."""
    materialise(t, obj)
    heap.keep_nan_whole(t, args[-1])
    note_item(t, obj, args[-1])
    access(t, op, function, obj, *args[:-1], as_read(t, args[-1]))


def as_reference(t: Trace, var: Var) -> Var:
    """A list or a deque that has just been put in a real object, as reading it would give it."""
    is_sequence = isinstance(var, Obj) and var.cls in (list, collections.deque)
    if is_sequence and isinstance(var, Obj) and isinstance(t.contents(var), variables.Real):
        return Reference(var.cls, heap.referent_of(t, var), materialise(t, var))
    return var
