"""Putting things in real objects, and the lists that the graph itself holds.

A list starts in the tracer, as a tuple of variables. When paths disagree about its length it is
*materialised*: from then on it is a real Python list, as a `Reference` is from the start. What goes
into it is *boxed*, and a mutable object that is boxed has left the tracer for good.
"""

from __future__ import annotations

import collections
import math
import operator
import types
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from framejit import ir, shapes
from framejit.frameeval.guesses import heap_types
from framejit.frameeval.guesses.classes import class_entry, is_builtin_class
from framejit.frameeval.resume import heap_access, heap_checks, polyfills, rebuilding
from framejit.frameeval.tracer import heap, object_code, snapshots, variables
from framejit.frameeval.tracer.data_model import model_of
from framejit.frameeval.tracer.known_reads import DICT_LENGTH, LENGTH
from framejit.frameeval.tracer.path_state import Mismatch, Retrace
from framejit.frameeval.tracer.trace import AnyObj, ItemType, ItemTypes, Trace, refuse
from framejit.frameeval.tracer.variables import Boxed, Obj, Outside, Reference, Union, Var
from framejit.guards.sources import EMPTY
from framejit.ir import Value, can_hold, routines
from framejit.ir.builder import MAX_EXTENT
from framejit.ir.types import scalar_type_of
from framejit.shapes import Size

MayEscape: TypeAlias = Callable[[Obj], bool]
Method: TypeAlias = str | Callable[..., Any]
Container: TypeAlias = Obj | Reference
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
_KNOWN_BY_IDENTITY = object, type, types.FunctionType
_KEEPING_KEYS = routines.SetEntry, routines.AddKey, routines.Remember


class Key(NamedTuple):
    """A variable that a routine takes part by part, even if it is a tuple."""

    var: Var


def _name(obj: Container, function: Any) -> str:
    return f"{obj.cls.__name__}.{function.__name__.strip('_')}"


def _access(t: Trace, obj: Container, function: Any, args: list[Value]) -> None:
    cls = _CHANGES.get(function, routines.ChangeContainer)
    routine = cls(_name(obj, function), function, routines.in_order(len(args)), container=obj.cls)
    t.b.extern(routine, args, [], snapshots.at_rare_raise(t))
    t.step_reads.clear()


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
            members = _possible(t, var)
            if all(_is_one_word(x) and not (in_parts and _is_boxed_key(x)) for x in members):
                return list(map(operand, (var.tag, *members)))
            var = t.choose(var)
        is_kept = op in _KEEPING_KEYS and id(var) in t.real_tuples
        if in_parts and type(var) is tuple and not is_kept:
            return tuple(template(part, True) for part in var)
        return operand(var, in_parts)

    def add() -> Value | None:
        call = heap_checks.checked(op, function)
        routine = op(_name(obj, function), call, order, container=obj.cls, **attributes)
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
    if not routines.fits_a_word(value.type) or (is_key and _is_boxed_key(value)):
        return allocate(t, rebuilding.choice, [t.b.const(0), value])
    return value


def require_unchanging(t: Trace, obj: Container, value: Value | None = None) -> None:
    """A container is looked at. It must not be one that CPython would be filling just now."""
    for frame in t.state.frames:
        if frame.code is polyfills.listed_apart.__code__:
            receiver = t.look(frame.arguments[0])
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

    if type(var := t.narrow(var)) is Union and all(map(_is_one_word, members := _possible(t, var))):
        return list(map(operand, (var.tag, *members)))
    return operand(var)


def is_new(t: Trace, value: Value) -> bool:
    boxes = routines.NewObject, routines.GetLetter
    return isinstance(ir.routine_of(value.node), boxes) and t.b.is_of_operation(value)


def _possible(t: Trace, union: Union) -> list[Var]:
    possible = t.possible_members(union)
    return [member if k in possible else None for k, member in enumerate(union.members)]


def _is_one_word(var: Var) -> bool:
    if type(var) is Value:
        return routines.fits_a_word(var.type)
    if scalar := scalar_type_of(var):
        return routines.fits_a_word(scalar)
    return var is None or type(var) in (str, Reference, Boxed)


def is_same(t: Trace, a: Value, b: Value) -> Value:
    routine = routines.IsSame("object.is", operator.is_, routines.in_order(2))
    return heap.once(t, (a, b), lambda: t.b.extern(routine, [a, b], [ir.PY_BOOL])[0])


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
        return [box(t, _as_read(t, item), may_escape) for item in items]

    var = t.narrow(t.inputs.long_tuples.get(id(var), var))
    if id(var) in t.real_tuples:
        return t.real_tuples[id(var)][1]
    if t.options.polls and id(var) in t.inputs.tuples:
        return t.inputs.object_input(t.inputs.tuples[id(var)])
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
            for position, x in enumerate(_possible(t, var))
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
        escapes = t.feedback.may_call and heap_types.is_plain_class(var.cls)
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
        is_boxable = isinstance(part, variables.Compound) and part.is_boxable
        return is_boxable or any(map(is_made, variables.children(part)))

    return is_made(var) and not any(isinstance(leaf, Obj) for leaf in variables.leaves(var))


def _box_if(t: Trace, is_chosen: Value, member: Var) -> Value:
    def boxed(var: Var) -> list[Value]:
        return [allocate(t, rebuilding.choice, [t.b.const(0), box(t, var)])]

    return t.b.branch(is_chosen, lambda: boxed(member), lambda: boxed(None))[0]


def _new_instance(t: Trace, cls: type, fields: variables.Fields, flat: list[Value]) -> Value:
    is_whole = not any(map(snapshots.may_be_absent, fields.values))
    if not (is_whole and t.feedback.may_call and heap_types.is_plain_class(cls)):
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
        parts = (_as_read(t, x) for x in (*changed.values(), *added))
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
            _access(t, obj, list.clear, [value])
        for example in obj.example[:: 1 + len(obj.example) // 256] + obj.example[-1:]:
            _note_example(t, obj, example)
        for index, item in zip(changed, items, strict=False):
            _access(t, obj, list.__setitem__, [value, t.b.const(index), item])
        for item in items[len(changed) :]:
            _access(t, obj, list.append, [value, item])
    t.update(obj, variables.Real(value))
    if may_escape is None and obj.source is not None:
        t.commit()
    return value


def long_tuple(t: Trace, items: Var) -> Obj | None:
    """If these are a long tuple of numbers from outside: that, to be read as a real list is."""
    obj = t.inputs.long_tuples.get(id(items))
    if obj is not None and obj.source is not None and obj not in t.initial:
        t.initial = t.initial | {obj: variables.Real(t.inputs.object_input(obj.source, tuple))}
        t.item_types[obj] = frozenset(map(scalar_type_of, obj.example))
    return obj


# What the items are expected to be. Each read checks it.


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


def _note_example(t: Trace, obj: Obj, example: Any) -> None:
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
        _note_example(t, obj, var.example)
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


def _common_type(t: Trace, obj: Container) -> list[ir.ScalarType] | ir.Unsized | None:
    known = types_in(t, obj)
    scalars = [type_ for type_ in known if isinstance(type_, ir.ScalarType)]
    arrays = [type_ for type_ in known if isinstance(type_, ir.ArrayType)]
    if known and len(scalars) == len(known):
        return sorted(scalars, key=repr)
    if len(arrays) == len(known) and len({(a.dtype, a.ndim) for a in arrays}) == 1:
        axes = zip(*(array.shape for array in arrays), strict=True)
        return ir.Unsized(arrays[0].dtype, [a[0] if len(set(a)) == 1 else None for a in axes])
    return None


def as_operand(t: Trace, obj: Obj) -> Value:
    """The list for a row of the op table, with the type that NumPy would find for its items."""
    value = materialise(t, obj)
    element = t.inputs.device_items(obj) or _common_type(t, obj)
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


# Operations


def length(t: Trace, obj: Container) -> Size:
    def add() -> Value:
        routine = routines.Length(_name(obj, len), len, routines.in_order(1), container=obj.cls)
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
        if isinstance(element := _common_type(t, obj), ir.Unsized):
            return t.b.unbox(item, element)
        if element is not None and len(element) == 1:
            return t.b.unbox(item, element[0])
    return heap.unpack(t, item, heap.referent_of(t, obj).items)


def copied(t: Trace, obj: Container, result: AnyObj, *options: Value) -> AnyObj:
    """Fill a new list or deque as `cls(obj, *options)` does."""
    made = allocate(t, result.cls, [materialise(t, obj), *options], result.cls)
    inherit_items(t, t.new(result, variables.Real(made)), obj)
    return result


def _as_read(t: Trace, var: Var) -> Var:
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


def change(t: Trace, obj: Container, method: Method, *args: Value, item: Var = EMPTY) -> None:
    """Call a method, or a function, that cannot fail here. `item` goes into the container."""
    function = getattr(obj.cls, method) if isinstance(method, str) else method
    operands = [materialise(t, obj), *args]
    if item is not EMPTY:
        operands.append(box(t, _as_read(t, item)))
        note_item(t, obj, item)
    _access(t, obj, function, operands)


def put(t: Trace, op: type[routines.HeapWrite], function: Any, obj: Container, *args: Var) -> None:
    """A write whose last operand goes into the list or the deque."""
    materialise(t, obj)
    note_item(t, obj, args[-1])
    access(t, op, function, obj, *args[:-1], _as_read(t, args[-1]))


# Dicts, sets and instances


def can_be_key(t: Trace, var: Var) -> bool:
    if type(var := t.peek(var)) is Union:
        return all(can_be_key(t, member) for member in _possible(t, var))
    if scalar := variables.scalar_type(var):
        return heap_types.is_number(scalar)
    if type(var) is Value or var is None or variables.is_text(var):
        return not variables.is_array(var)
    if isinstance(var, Obj) and var.python_class() is None:
        return False
    if type(var) is Reference and var.cls in (tuple, frozenset):
        return heap_types.is_plain_key(var.referent)
    if (cls := t.class_of(var)) is bytes or cls is frozenset:
        return True
    if heap_types.is_tuple_class(cls):
        is_plain = class_entry(cls, "__hash__") is tuple.__hash__
        return is_plain and all(can_be_key(t, part) for part in variables.children(var))
    is_known = heap_types.is_plain_class(cls) or any(cls is x for x in _KNOWN_BY_IDENTITY)
    return is_known and class_entry(cls, "__hash__") is object.__hash__


def key(t: Trace, var: Var) -> Key:
    if not can_be_key(t, var):
        refuse("A key is more than numbers, strings, plain objects and tuples of them")
    heap.mind_nan(t, var := t.peek(var))
    return Key(var)


def make_keyed(t: Trace, obj: Obj, var: Var) -> None:
    """The tracer cannot hold a dict or a set that has this key."""
    if can_be_key(t, var):
        heap.make_real_in_loop(t, obj)


def stored(t: Trace, place: heap_types.Place, var: Var) -> Var:
    if isinstance(var := t.narrow(var), Obj) and var.source is None and var.cls is not list:
        if heap_types.is_container(var.cls) or not t.feedback.may_call:
            heap.make_real(t, var)
    heap.note(t, place, var)
    return _as_read(t, var)


def set_field(t: Trace, owner: Reference, name: str, value: Var) -> None:
    value = stored(t, t.heap_types.field(owner.cls, name), value)
    is_slot = type(class_entry(owner.cls, name)) is types.MemberDescriptorType
    args = heap.class_value(t, owner.cls), name, value
    access(t, routines.SetField, heap_access.set_field, owner, *args, is_slot=is_slot)
    heap.remember_stored(t, owner.value, name, value)


def set_entry(
    t: Trace,
    table: Reference,
    index: Var,
    value: Var,
    op: type[routines.HeapWrite] = routines.SetEntry,
    function: Callable[..., None] = operator.setitem,
) -> None:
    parts, referent = key(t, index), table.referent.root
    stored(t, referent.keys, index)
    access(t, op, function, table, parts, stored(t, referent.items, value))


def add_key(t: Trace, members: Reference, item: Var) -> None:
    parts = key(t, item)
    stored(t, members.referent.root.keys, item)
    access(t, routines.AddKey, set.add, members, parts)


def new_blank(t: Trace, cls: type, factory: type | None = None) -> Reference:
    referent = t.heap_types.labelled(t.birth(), cls)
    referent.factory = factory
    if factory:
        return Reference(cls, referent, allocate(t, cls, [t.b.const(factory)]))
    return Reference(cls, referent, allocate(t, rebuilding.blank, [heap.class_value(t, cls)]))


def chosen(t: Trace, var: Var) -> Var:
    """A union's member on this path, for storing it. A boxed object is stored as it is."""
    return var if type(var := t.narrow(var)) is Boxed else t.choose(var)


def one_object(t: Trace, var: Var) -> Value:
    """Like `box`, but a number too becomes an object now."""
    value = box(t, var)
    is_object = isinstance(value.type, ir.ObjectType)
    return value if is_object else allocate(t, rebuilding.choice, [t.b.const(0), value])


def as_reference(t: Trace, var: Var) -> Var:
    """A list or a deque that has just been put in a real object, as reading it would give it."""
    is_sequence = isinstance(var, Obj) and var.cls in (list, collections.deque)
    if is_sequence and isinstance(var, Obj) and isinstance(t.contents(var), variables.Real):
        return Reference(var.cls, heap.referent_of(t, var), materialise(t, var))
    return var


def as_born(t: Trace, var: Var) -> Var:
    """What the step has just made, as a reference if an earlier attempt has asked for one."""
    if not isinstance(var, Obj) or var.source is not None:
        return var
    is_wanted = var.birth in t.heap_types.real or object_code.is_born_real(t, var)
    if not (is_wanted and var.birth == t.birth()):
        return var
    contents = t.contents(var)
    if var.cls in (list, collections.deque):
        materialise(t, var)
        return as_reference(t, var)
    if not isinstance(contents, variables.Stores):
        return var
    made = new_blank(t, heap.class_of(var), var.factory)
    if isinstance(contents, variables.Fields):
        for name, value in contents.table.items():
            (set_entry if var.cls is dict else set_field)(t, made, name, value)
    else:
        for member in contents.parts:
            add_key(t, made, member)
    return made
