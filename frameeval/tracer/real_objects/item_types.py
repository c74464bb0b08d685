"""What the items of a real list are expected to be. Each read checks it."""

from __future__ import annotations

import collections
from typing import Any, TypeAlias

from framejit import ir, shapes
from framejit.frameeval.tracer import heap, variables
from framejit.frameeval.tracer.trace import ItemType, ItemTypes, Trace
from framejit.frameeval.tracer.variables import Obj, Outside, Reference, Union, Var
from framejit.ir import can_hold
from framejit.ir.types import scalar_type_of

Container: TypeAlias = Obj | Reference


def types_in(t: Trace, obj: Container) -> ItemTypes:
    if isinstance(obj, Reference):
        kinds = t.heap_types.read(obj.referent.root.members)
        return frozenset(x if isinstance(x, ir.ScalarType | ir.ArrayType) else None for x in kinds)
    return t.item_types.get(obj, frozenset())


def inherit_items(t: Trace, obj: Container, *sources: Container) -> None:
    """Expect in a list whatever those hold."""
    known = types_in(t, obj).union(*(types_in(t, source) for source in sources))
    if isinstance(obj, Obj):
        t.item_types[obj] = known
    for source in sources if obj.cls in (list, collections.deque) else ():
        t.heap_types.merge(heap.referent_of(t, obj).items, heap.referent_of(t, source).items)


def _note_type(t: Trace, obj: Obj, type_: ItemType) -> None:
    t.item_types[obj] = types_in(t, obj) | {type_}


def note_example(t: Trace, obj: Obj, example: Any) -> None:
    if can_hold(example):
        _note_type(t, obj, ir.ArrayType(example.dtype, example.shape, ()))
    else:
        _note_type(t, obj, scalar_type_of(example))


def note_item(t: Trace, obj: Container, var: Var) -> None:
    heap.note(t, heap.referent_of(t, obj).items, var)
    if isinstance(obj, Obj):
        _note_own_item(t, obj, var)


def _note_own_item(t: Trace, obj: Obj, var: Var) -> None:
    var = t.narrow(var)
    if type(var) is Union:
        for position in t.possible_members(var):
            _note_own_item(t, obj, var.members[position])
    elif type(var) is Outside:
        note_example(t, obj, var.example)
    elif variables.is_array(var):
        sizes = [t.b.size(size) for size in var.shape]
        shape: Any = tuple(None if t.b.hint(size) is None else size for size in sizes)
        _note_type(t, obj, ir.ArrayType(var.dtype, shape, ()))
    else:
        _note_type(t, obj, variables.scalar_type(var))


def stable_types_in(t: Trace, obj: Obj) -> ItemTypes:
    """The types of a list's items, without the sizes that a discarded pass takes with it."""

    def stable(size: Any) -> Any:
        return size if all(s in t.b.permanent for s in shapes.free_symbols(size)) else None

    return frozenset(
        ir.ArrayType(x.dtype, tuple(map(stable, x.shape)), ()) if isinstance(x, ir.ArrayType) else x
        for x in types_in(t, obj)
    )


def common_type(t: Trace, obj: Container) -> list[ir.ScalarType] | ir.Unsized | None:
    known = types_in(t, obj)
    scalars = [type_ for type_ in known if isinstance(type_, ir.ScalarType)]
    arrays = [type_ for type_ in known if isinstance(type_, ir.ArrayType)]
    if known and len(scalars) == len(known):
        return sorted(scalars, key=repr)
    if len(arrays) == len(known) and len({(a.dtype, a.ndim) for a in arrays}) == 1:
        axes = zip(*(array.shape for array in arrays), strict=True)
        return ir.Unsized(arrays[0].dtype, [a[0] if len(set(a)) == 1 else None for a in axes])
    return None
