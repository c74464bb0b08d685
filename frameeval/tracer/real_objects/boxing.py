"""Turning the tracer's variables into Python objects that the graph holds."""

from __future__ import annotations

import collections
import math
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, TypeAlias

import numpy as np

from framejit import ir
from framejit.frameeval.guesses import holdable
from framejit.frameeval.guesses.classes import class_entry, is_builtin_class
from framejit.frameeval.resume import rebuilding
from framejit.frameeval.tracer import heap, snapshots, variables
from framejit.frameeval.tracer.data_model import model_of
from framejit.frameeval.tracer.path_state import Mismatch, Retrace
from framejit.frameeval.tracer.real_objects.item_types import Container, note_example, note_item
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.variables import Boxed, Obj, Outside, Reference, Union, Var
from framejit.ir import Value, can_hold, routines
from framejit.ir.types import scalar_type_of

MayEscape: TypeAlias = Callable[[Obj], bool]

# These externs keep their places in the order, and fail only if memory runs out.
_CHANGES: dict[object, type[routines.ChangeContainer]] = {
    list.append: routines.Append,
    **dict.fromkeys([list.insert, list.extend, list.reverse, list.__imul__], routines.MoveItems),
}
_MAKERS: dict[object, type[routines.NewObject]] = {
    rebuilding.list_of: routines.NewList,
    rebuilding.tuple_of: routines.NewTuple,
    rebuilding.named_of: routines.NewNamedTuple,
    rebuilding.text_of: routines.NewText,
    chr: routines.NewLetter,
    rebuilding.substring: routines.NewSubstring,
    **dict.fromkeys(
        [slice, range, list, collections.deque, collections.defaultdict, types.FunctionType],
        routines.NewByBuiltin,
    ),
    rebuilding.choice: routines.NewChoice,
    rebuilding.table_iterator: routines.NewIterator,
    rebuilding.blank: routines.NewBlank,
    types.MethodType: routines.NewMethod,
}


def routine_name(obj: Container, function: Any) -> str:
    return f"{obj.cls.__name__}.{function.__name__.strip('_')}"


def add_change(t: Trace, obj: Container, function: Any, args: list[Value]) -> None:
    cls = _CHANGES.get(function, routines.ChangeContainer)
    routine = cls(
        routine_name(obj, function), function, routines.in_order(len(args)), container=obj.cls
    )
    t.b.extern(routine, args, [], snapshots.at_rare_raise(t))
    t.step_reads.clear()


def possible_members(t: Trace, union: Union) -> list[Var]:
    possible = t.possible_members(union)
    return [member if k in possible else None for k, member in enumerate(union.members)]


def allocate(t: Trace, function: Any, args: Sequence[Value], cls: type | None = None) -> Value:
    name = "list.new" if function is rebuilding.list_of else "object.new"
    maker = _MAKERS.get(function, routines.NewObject)
    if maker is routines.NewText and isinstance(formatter := args[0], ir.Const):
        maker = maker if type(formatter.value) is types.FunctionType else routines.NewBuiltinText
    routine = maker(name, function, routines.in_order(len(args)))
    return t.b.extern(routine, args, [ir.ObjectType(cls)], snapshots.at_rare_raise(t))[0]


def format_now(t: Trace, function: Any, args: Sequence[Value]) -> Value:
    return allocate(t, rebuilding.text_of, [t.b.const(function), *args], str)


def box(t: Trace, var: Var, may_escape: MayEscape = lambda obj: True) -> Value:
    """A graph value that an extern gets as the variable's Python object."""

    def each(items: Iterable[Var]) -> list[Value]:
        return [box(t, as_read(t, item), may_escape) for item in items]

    var = t.narrow(t.inputs.long_tuples.get(id(var), var))
    if id(var) in t.real_tuples:
        return t.real_tuples[id(var)][1]
    if t.options.polls and id(var) in t.inputs.originals:
        return t.inputs.object_input(t.inputs.originals[id(var)])
    if type(var) is Outside:
        if scalar_type_of(var.example) is None and not can_hold(var.example):
            return t.inputs.object_input(var.source)
        var = t.peek(var)
    if isinstance(var, Value):
        return var
    if variables.is_atom(var):
        source = t.inputs.pinned.get(id(var))
        return t.b.const(var) if source is None else t.inputs.object_input(source)
    if type(var) is tuple:
        return allocate(t, rebuilding.tuple_of, each(var), tuple)
    if type(var) is Union:
        members = [
            _box_if(t, t.tag_is(var, position), x) if _reads_its_parts(x) else each([x])[0]
            for position, x in enumerate(possible_members(t, var))
        ]
        return allocate(t, rebuilding.choice, [*each([var.tag]), *members])
    if type(var) is Reference or type(var) is Boxed:
        return var.value
    if type(var) is slice:
        return allocate(t, slice, each(variables.children(var)), slice)
    if isinstance(var, variables.Compound) and var.is_boxable:
        call = var.construction()
        return allocate(t, call.function, each(call.args), var.cls)
    if isinstance(var, Obj):
        if var.source is not None:
            return t.inputs.object_input(var.source)
        if isinstance(contents := t.contents(var), variables.Real):
            return contents.value
        if var.cls is list and may_escape(var):
            return materialise(t, var, may_escape)
        is_instance = var.cls is types.SimpleNamespace or not is_builtin_class(var.cls)
        is_plain = is_instance or (var.cls is dict and not var.factory)
        has_arrays = any(map(variables.is_array, contents.parts))
        escapes = t.feedback.may_call and holdable.is_plain_class(var.cls)
        if escapes and (heap.is_shared(t, var) or isinstance(contents, variables.Busy)):
            heap.make_real(t, var)
        stays = escapes or has_arrays or (var.cls is dict and not t.heap_types.is_object_code)
        if var.cls is set or (t.loops and not stays) or var.factory:
            heap.make_real(t, var)
        if isinstance(contents, variables.Fields) and is_plain and may_escape(var):
            heap.note_contents(t, var, contents)
            t.update(var, variables.Busy())  # so that a cycle is refused
            flat = each(contents.flat())
            if var.cls is dict:
                made = allocate(t, rebuilding.dict_of, flat, dict)
            else:
                made = _new_instance(t, var.cls, contents, flat)
            if escapes:
                t.escaped[var] = None
            t.update(var, variables.Real(made))
            return made
    return model_of(var).box(t, lambda part: box(t, part, may_escape))


def _reads_its_parts(var: Var) -> bool:
    """Whether boxing it looks at values, which are arbitrary in a member that was not chosen."""

    def is_made(part: Var) -> bool:
        is_computed = isinstance(part, variables.Compound) and (part.is_boxable or part.cls is str)
        return is_computed or any(map(is_made, variables.children(part)))

    return is_made(var) and not any(isinstance(leaf, Obj) for leaf in variables.leaves(var))


def _box_if(t: Trace, is_chosen: Value, member: Var) -> Value:
    def boxed(var: Var) -> list[Value]:
        return [allocate(t, rebuilding.choice, [t.b.const(0), box(t, var)])]

    return t.b.branch(is_chosen, lambda: boxed(member), lambda: boxed(None))[0]


def _new_instance(t: Trace, cls: type, fields: variables.Fields, flat: list[Value]) -> Value:
    is_whole = not any(map(snapshots.may_be_absent, fields.values))
    if not (is_whole and t.feedback.may_call and holdable.is_plain_class(cls)):
        return allocate(t, rebuilding.instance_of, [box(t, cls), *flat])
    args = [heap.class_value(t, cls), *flat]
    slots = tuple(type(class_entry(cls, x)) is types.MemberDescriptorType for x in fields.keys)
    order = routines.in_order(len(args))
    routine = routines.NewInstance("object.new", rebuilding.instance_of, order, slots=slots)
    return t.b.extern(routine, args, [ir.OBJECT], snapshots.at_rare_raise(t))[0]


def materialise(t: Trace, obj: Container, may_escape: MayEscape | None = None) -> Value:
    """The real list. With `may_escape`, which is for joins, it fails by `Mismatch`."""
    if isinstance(obj, Reference):
        return obj.value
    contents, before = t.contents(obj), t.state.heap
    if isinstance(contents, variables.Real):
        return contents.value
    if isinstance(contents, variables.Busy):
        if obj.source is None and t.feedback.may_call:
            heap.make_real(t, obj)
        refuse("A list holds itself")
    if obj in t.published:
        assert obj.source is not None
        t.feedback.real_lists.add(obj.source)
        raise Retrace
    is_whole = obj.source is None or (isinstance(contents, variables.Items) and obj in t.resized)
    changed = {} if is_whole else snapshots.changed_items(t, obj, contents)
    added = contents.parts if is_whole else snapshots.appended_items(obj, contents)
    t.update(obj, variables.Busy())
    try:
        parts = (as_read(t, x) for x in (*changed.values(), *added))
        items = [box(t, part, may_escape or (lambda _: True)) for part in parts]
    except ir.Unsupported as refusal:
        t.state.heap = before
        if may_escape is None:
            raise
        raise Mismatch(refusal.detail) from None
    for item in contents.parts:
        note_item(t, obj, item)
    if obj.source is None:
        value = allocate(t, rebuilding.list_of, items, list)
        if t.heap_types.is_object_code:
            t.escaped[obj] = None
    else:
        value = t.inputs.object_input(obj.source, list)
        if is_whole:
            add_change(t, obj, list.clear, [value])
        for example in obj.example[:: 1 + len(obj.example) // 256] + obj.example[-1:]:
            note_example(t, obj, example)
        for index, item in zip(changed, items, strict=False):
            add_change(t, obj, list.__setitem__, [value, t.b.const(index), item])
        for item in items[len(changed) :]:
            add_change(t, obj, list.append, [value, item])
    t.update(obj, variables.Real(value))
    if may_escape is None and obj.source is not None:
        t.commit()
    return value


def as_read(t: Trace, var: Var) -> Var:
    """A number that is stored as it came is the object that it was. An export knows none."""
    if type(var) is float and math.isnan(var) and t.options.polls:
        return t.b.const(var, ir.OBJECT)
    source = t.inputs.source_of.get(var) if type(var) is Value else None
    if type(var) is Value and var.is_scalar and isinstance(var.node, ir.Unbox):
        is_item = isinstance(ir.routine_of(var.node.source.node), routines.GetItem)
        return var.node.source if is_item and t.options.polls else var
    if type(var) is Outside and type(var.example) in (float, np.float64):
        source = var.source
    elif not heap.is_float(var):
        return var
    return t.inputs.object_input(source) if source and t.options.polls else var


def chosen(t: Trace, var: Var) -> Var:
    """A union's member on this path, for storing it. A boxed object is stored as it is."""
    return var if type(var := t.narrow(var)) is Boxed else t.choose(var)


def one_object(t: Trace, var: Var) -> Value:
    """Like `box`, but a number too becomes an object now."""
    value = box(t, var)
    is_object = isinstance(value.type, ir.ObjectType)
    return value if is_object else allocate(t, rebuilding.choice, [t.b.const(0), value])
