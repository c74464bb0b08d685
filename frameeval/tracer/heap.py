"""References: real objects that the graph reads and writes in place.

The tracer holds an object in registers for as long as it can tell which one it is, and what is in
it. Where it cannot, `make_real` has the capture traced again with that object as a `Reference` from
the start. So no object is ever held both ways, which `keep_apart` makes sure of at run time too.
"""

from __future__ import annotations

import builtins
import functools
import sys
import types
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, TypeGuard

from framejit import ir
from framejit.frameeval.guesses import holdable, sample_limits
from framejit.frameeval.guesses.classes import is_builtin_class
from framejit.frameeval.guesses.places import Kind, Kinds, Pinned, Place, Record, Referent
from framejit.frameeval.resume import heap_access
from framejit.frameeval.tracer import limits, object_code, variables
from framejit.frameeval.tracer.known_reads import DICT_LENGTH, LENGTH
from framejit.frameeval.tracer.path_state import Retrace, Stale
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.variables import Boxed, Obj, Outside, Reference, Union, Var
from framejit.guards.conditions import SameObject
from framejit.guards.sources import EMPTY, Fixed, Global
from framejit.ir import ArrayType, ScalarType, Value, routines
from framejit.ir.routines import Alternative, Pattern, Sole

# What makes a variable of a named tuple's class and fields: see `values/instances`.
NAMED_TUPLES: list[Callable[[type, variables.Vars], Var]] = []

_SEALED = ("builtins", "int"), ("decimal", "Decimal"), ("re", "Match"), ("re", "Pattern")


# Which objects are real


def class_of(obj: Obj) -> type:
    return obj.python_class() or obj.cls


def make_real(t: Trace, *objects: Obj | Outside) -> None:
    """Trace again with these as references. It returns if that would change nothing."""
    known, is_news = t.heap_types, False
    for obj in objects:
        if isinstance(obj, Obj) and obj.source is None:
            is_news |= known.make_real(obj.cls, obj.birth)
        elif not (type(obj.example) is dict and "__builtins__" in obj.example):
            is_news |= known.make_real(type(obj.example), known.key_of(obj.example))
    if is_news:
        object_code.begin(t)
        raise Retrace


def make_real_in_loop(t: Trace, obj: Obj) -> None:
    """Elsewhere one graph break costs less than keeping the object out of registers may."""
    recurses = t.options.is_recursive or t.state.frames[0].program in t.feedback.called
    if recurses or any(frame.pc in frame.program.loop_of for frame in t.state.frames):
        make_real(t, obj)


def is_in_use(t: Trace) -> bool:
    """Whether the graph has references, beside which unrolling a loop gains little."""
    return bool(t.unpacked or t.inputs.references)


def is_shared(t: Trace, obj: Obj) -> bool:
    """Whether a poll or a caller may have made a real object of this new one already."""
    return obj in t.lasting or (t.callee is not None and obj in t.callee.header.heap)


def referent_of(t: Trace, obj: Obj | Reference) -> Referent:
    if isinstance(obj, Reference):
        return obj.referent.root
    if obj.source is not None:
        return t.heap_types.referent_of(obj.example, obj.source)
    referent = t.heap_types.labelled(obj.birth or obj.site, class_of(obj))
    referent.factory = referent.factory or obj.factory
    return referent


def _family(cls: type) -> type:
    """The class by which the tracer knows such an object."""
    return dict if issubclass(cls, dict) else cls


def all_nodes(t: Trace) -> list[ir.Node]:
    """Of the finished graph, and of the functions that it calls."""
    return [*t.b.graph.walk(), *(node for each in t.functions for node in each.root.walk())]


def exclude(node: ir.Extern, others: Sequence[Value]) -> None:
    """Have an unpacking leave at any of these objects."""
    assert isinstance(node.routine, routines.Unpack)
    node.arguments += others
    args = routines.in_order(len(node.arguments))
    node.routine = node.routine.changed(args=args, excluded=node.routine.excluded + len(others))


def keep_apart(t: Trace) -> None:
    """See that no reference in the finished graph is to an object that is also in registers.

    That matters only for the classes that are written to, in either way.
    """
    known, inputs, nodes = t.heap_types, t.inputs, all_nodes(t)
    if any(known.is_real(obj.example) for obj in inputs.objects()):
        raise Retrace
    if known.is_stale:
        raise Retrace if object_code.begin(t) else Stale
    written = set(inputs.mutated)
    for node in nodes:
        if isinstance(routine := ir.routine_of(node), routines.ChangeContainer):
            if not isinstance(ir.routine_of(node.args[0].node), routines.NewObject):
                written.add(_family(routine.container))
    held = [obj for obj in inputs.objects() if obj.cls in written]
    unpacked = {node: t.unpacked[node] for node in nodes if node in t.unpacked}
    reached = {id(each.root): each for referents in unpacked.values() for each in referents}
    for obj in held:
        if holdable.is_container(obj.cls):
            is_reached = any(id(each) in reached for each in known.known_as(obj.example))
        else:
            is_reached = any(referent.cls is obj.cls for referent in reached.values())
        if is_reached:
            make_real(t, obj)
        assert obj.source is not None
        for source, cls in inputs.references.items():
            if _family(cls) is obj.cls:
                inputs.require(SameObject(source, obj.source, False), obj.source)
    for node, referents in unpacked.items():
        families = {_family(referent.cls) for referent in referents}
        others = [inputs.object_input(x.source) for x in held if x.cls in families and x.source]
        exclude(node, others)


# Classes


def class_value(t: Trace, cls: type) -> Value:
    """A class that no guard has met is found by its name, so that the capture can be stored."""
    if id(cls) not in t.inputs.pinned and not is_builtin_class(cls):
        if not holdable.is_container(cls) and (found := _named(t, cls)):
            t.inputs.pin(found)
    source = t.inputs.pinned.get(id(cls))
    return t.b.const(cls) if source is None else t.inputs.object_input(source)


def _named(t: Trace, cls: type) -> Outside | None:
    name = cls.__name__
    for frame in t.state.frames:
        function = frame.function
        if isinstance(function, Outside | Obj) and type(function.example) is types.FunctionType:
            names = function.example.__globals__
            if function.source and type(names) is dict and names.get(name) is cls:
                return t.inputs.outside(Global(function.source, name), cls)
    module = sys.modules.get(cls.__module__) if type(cls.__module__) is str else None
    if type(module) is not types.ModuleType or vars(module).get(name) is not cls:
        return None
    t.look(t.inputs.item(Outside(Fixed(sys.modules, "sys.modules"), sys.modules), cls.__module__))
    return t.inputs.pinned_attribute(module, name)


# What is stored


def note(t: Trace, place: Place, var: Var) -> None:
    """Expect to find this variable's kind in that place. It adds no guard."""
    known = t.heap_types
    match var := t.narrow(var):
        case Union():
            for position in t.possible_members(var):
                note(t, place, var.members[position])
        case Outside():
            known.sample(place, var.example, var.source)
        case Reference():
            known.add(place, var.referent)
        case Boxed():
            for kind in var.kinds:
                known.add(place, kind)
        case variables.Compound(cls=types.MethodType) if var.is_boxable:
            known.add(place, known.labelled(None, var.cls))
            for name, part in zip(("__func__", "__self__"), var.parts, strict=True):
                note(t, known.field(var.cls, name), part)
        case Value(type=ir.ObjectType(cls=cls)) if cls and holdable.is_generator_class(cls):
            known.add(place, known.labelled(None, cls))
        case Obj(cls=types.FunctionType):
            known.sample(place, var.example, var.source)
        case Obj():
            cls = class_of(var)
            is_known = holdable.is_container(cls) or holdable.is_plain_class(cls)
            known.add(place, referent_of(t, var) if is_known else Sole.ANY)
        case Value(type=ScalarType() as scalar):
            known.add(place, scalar)
        case Value(type=ArrayType() as array):
            shape: Any = tuple(size if type(size) is int else None for size in array.shape)
            known.add(place, ArrayType(array.dtype, shape, ()))
        case _ if variables.is_text(var):
            known.add(place, Sole.TEXT)
        case variables.Compound(cls=variables.UnknownClass):
            known.add(place, Sole.ANY)
        case Value(type=ir.ObjectType(cls=builtins.bytes)) | variables.Compound(cls=builtins.bytes):
            known.add(place, Sole.BYTES)
        case tuple() | variables.Compound() if holdable.is_tuple_class(cls := t.class_of(var)):
            parts = variables.children(var)
            if record := known.record(place, cls, len(parts)):
                for field, part in zip(record.fields, parts, strict=True):
                    note(t, field, part)
        case _ if variables.is_atom(var):
            known.sample(place, var)
        case _:
            known.add(place, Sole.ANY)


def note_passed(t: Trace, place: Place, var: Var) -> None:
    """Like `note`, for a place that lasts only while some paths are described."""
    cls = var.cls if isinstance(var, variables.Compound) else type(var)
    if holdable.is_tuple_class(cls) and type(var) is not Reference:
        length = len(variables.children(var))
        if record := t.heap_types.record(t.heap_types.loose, cls, length):
            t.heap_types.add(place, record)
    note(t, place, var)


def note_all(t: Trace, place: Place, parts: Sequence[Var]) -> None:
    for part in parts:
        note(t, place, part)


def note_contents(t: Trace, obj: Obj, contents: variables.Fields) -> None:
    """Of a new dict or instance that is being boxed."""
    for key, value in contents.table.items():
        if obj.cls is dict:
            note(t, referent_of(t, obj).keys, key)
        place = referent_of(t, obj).items if obj.cls is dict else t.heap_types.field(obj.cls, key)
        note(t, place, value)


# What is read


def once(t: Trace, key: Hashable, read: Callable[[], Any]) -> Any:
    """A step that has forked on what it read is traced again, and must find the same values."""
    if key not in t.step_reads:
        t.step_reads[key] = read()
    return t.step_reads[key]


def remembered(t: Trace, owner: Value, name: Hashable, read: Callable[[], Any]) -> Any:
    """Like `once`, for a field or a length, which is kept for later steps too."""
    if name in (LENGTH, DICT_LENGTH) and not t.heap_types.is_object_code:
        return once(t, (owner, name), read)
    is_known, var = t.b.known_reads.get(t.b.segment, owner, name)
    if not is_known:
        t.b.known_reads.put(t.b.segment, owner, name, var := once(t, (owner, name), read))
    return var


def remember_stored(t: Trace, owner: Value, name: str, var: Var) -> None:
    """Not a float, since storing a NaN gives it an identity, which only a read would notice."""
    is_exact = (scalar := variables.scalar_type(var)) is not None and scalar.dtype.kind in "biu"
    if is_exact or var is None or type(var) in (Reference, Boxed):
        t.b.known_reads.put(t.b.segment, owner, name, var)


def stands_for(t: Trace, items: Var, whole: Value) -> Var:
    """Keep a tuple's object beside its items. It can be used wherever one of those can."""
    if any(type(leaf) is Value for leaf in variables.leaves(items)):
        t.real_tuples[id(items)] = items, whole
    return items


def mind_nan(t: Trace, var: Var) -> None:
    """This is searched for, and a NaN is found only by its identity: see `identities`."""
    if any(map(is_float, variables.leaves(var))):
        t.heap_types.minds_nan = True
        _seek_floats(t)


def _seek_floats(t: Trace) -> None:
    known = t.heap_types
    known.is_stale |= known.has_stored_floats and not known.seeks_floats
    known.seeks_floats = True


def keep_nan_whole(t: Trace, var: Var) -> None:
    """This is about to be stored. Each store of a NaN from a register makes another object."""
    for leaf in variables.leaves(t.narrow(var)) if t.options.polls else ():
        if is_float(leaf) and leaf not in t.inputs.source_of:
            t.heap_types.has_stored_floats = True
            if t.heap_types.seeks_floats and not t.b.operation_had_effect:
                check_not_nan(t, leaf)


def is_float(var: Var) -> TypeGuard[Value]:
    return type(var) is Value and var.is_scalar and var.dtype.kind in "fc"


def is_unknown(var: Var) -> bool:
    """Whether it is an object of the graph's whose class the tracer does not know."""
    return type(var) is Value and isinstance(var.type, ir.ObjectType) and var.type.cls is None


def check_not_nan(t: Trace, value: Value) -> None:
    t.b.check(t.b.scalar("equal", [value, value], ir.PY_BOOL), "no NaN is searched for")


def may_be_nan(var: Var) -> bool:
    if (scalar := variables.scalar_type(var)) is None or scalar.dtype.kind not in "fc":
        return False
    return type(var) is Value or var != var


def leave_nan(t: Trace, var: Var) -> None:
    """Only CPython knows whether two NaNs are one object."""
    if not may_be_nan(var := t.peek(var)):
        return
    if type(var) is not Value:
        refuse("A NaN is searched for")
    if var not in t.inputs.source_of:
        mind_nan(t, var)
    _seek_floats(t)
    check_not_nan(t, var)


def _rank(kind: Kind | Kinds) -> tuple[int, str]:
    """An absent item has no class to test, and any other is what is left."""
    is_last = kind is Sole.ANY or type(kind) is Kinds
    order = 0 if kind is Sole.ABSENT else 3 if is_last else 2 - (type(kind) is ScalarType)
    return order, repr(kind) if type(kind) is ScalarType else ""


def _is_object(kind: Kind) -> bool:
    return not (isinstance(kind, ScalarType) or kind is Sole.NONE or kind is Sole.ABSENT)


class _Unpacking:
    def __init__(self, t: Trace, item: Value, is_held: bool = False) -> None:
        """`is_held` says that the graph keeps the item anyway, so that a reference can be that."""
        self.t, self.operands, self.is_held = t, [item], is_held
        self.is_present = is_held or isinstance(ir.routine_of(item.node), routines.GetItem)
        self.referents: list[Referent] = []
        self.results: list[ir.Type] = []

    def kinds_in(
        self, place: Place, extra: Sequence[Kind], sure: bool, depth: int
    ) -> list[Kind | Kinds]:
        """`sure` says that it is under no choice, so that an array can be unboxed."""
        kinds = list(dict.fromkeys((*extra, *self.t.heap_types.read(place))))
        if not (sure and len(kinds) == 1):
            kinds = [Sole.ANY if isinstance(kind, ArrayType) else kind for kind in kinds]
        absent: list[Kind | Kinds] = [Sole.ABSENT] * (not depth and Sole.ABSENT in kinds)
        kinds = [kind for kind in dict.fromkeys(kinds) if kind is not Sole.ABSENT]
        if len(kinds) > sample_limits.BOXED_KINDS or not (kinds or absent):
            return [*absent, Sole.ANY]
        is_nested = any(isinstance(kind, Record) for kind in kinds)
        is_deep = depth > (1 if len(kinds) > 1 else sample_limits.NESTED_PLACES)
        is_varied = sum(map(_is_object, kinds)) > 1 or len(kinds) > limits.UNION_MEMBERS
        if is_varied or (is_nested and is_deep):
            return [*absent, Kinds(kinds)]
        return [*absent, *sorted(kinds, key=_rank)]

    def finish(self, kinds: Sequence[Kind | Kinds]) -> Var:
        t = self.t
        pattern, build = self.plan(kinds, True)
        count = len(self.operands)
        function = functools.partial(heap_access.unpack, pattern, count)
        order = routines.in_order(count)
        routine = routines.Unpack("object.unpack", function, order, pattern=pattern)
        results = t.b.extern(routine, self.operands, self.results)
        if self.referents:
            node = results[0].node
            assert isinstance(node, ir.Extern)
            t.unpacked[node] = self.referents
        return build(iter(results))

    def position_of(self, cls: type) -> int:
        return self._position(class_value(self.t, cls))

    def _position(self, value: Value) -> int:
        if value not in self.operands:
            self.operands.append(value)
        return self.operands.index(value)

    def plan(
        self, kinds: Sequence[Kind | Kinds], sure: bool, depth: int = 0
    ) -> tuple[Pattern, Any]:
        """The pattern, and a function from an iterator over its results to the variable."""
        if len(kinds) == 1:
            option, build = self.option(kinds[0], sure, depth)
            return [option], build
        dtypes = routines.payload_dtypes([kind for kind in kinds if isinstance(kind, ScalarType)])
        self.results += [ir.PY_INT, *map(ScalarType, dtypes)]
        plans = [
            (k, None) if type(k) is ScalarType else self.option(k, False, depth) for k in kinds
        ]

        def union(values: Iterator[Value]) -> Var:
            tag, b = next(values), self.t.b
            tag.low, tag.high = 0, len(kinds) - 1
            payloads = {dtype: next(values) for dtype in dtypes}
            members = (
                b.scalar("convert", [payloads[x.dtype]], x)
                if type(x) is ScalarType
                else make(values)  # type: ignore[misc]
                for x, make in plans
            )
            return Union(tag, tuple(members), payloads)

        return [option for option, _ in plans], union

    def option(self, kind: Kind | Kinds, sure: bool, depth: int) -> tuple[Alternative, Any]:
        if kind is Sole.ABSENT or kind is Sole.NONE:
            return kind, lambda values: EMPTY if kind is Sole.ABSENT else None
        if isinstance(kind, Record):
            shape, deeper = kind.cls, depth + 1
            is_given = bool(depth) or not self.is_present
            self.results += [ir.OBJECT] * is_given
            fields = [
                self.plan(self.kinds_in(x, (), sure, deeper), sure, deeper) for x in kind.fields
            ]

            def record(values: Iterator[Value]) -> Var:
                whole = next(values) if is_given else self.operands[0]
                parts = tuple(build(values) for _, build in fields)
                made = parts if shape is tuple else NAMED_TUPLES[0](shape, parts)
                return stands_for(self.t, made, whole)

            return (self.position_of(shape), [pattern for pattern, _ in fields], is_given), record
        if isinstance(kind, ScalarType):
            self.results.append(kind)
            return kind, next
        if isinstance(kind, Pinned):
            var, value = _pinned(self.t, kind)
            return ir.Operand(self._position(value)), lambda values: var
        if isinstance(kind, Referent) and holdable.is_generator_class(kind.cls):
            self.results.append(ir.ObjectType(kind.cls))
            return self.position_of(kind.cls), next
        cls = str if kind is Sole.TEXT else bytes if kind is Sole.BYTES else None
        self.results.append(ir.ObjectType(cls))
        if isinstance(kind, Kinds):
            return Sole.ANY, lambda values: Boxed(kind, next(values))
        if isinstance(kind, ArrayType):
            unsized = ir.Unsized(kind.dtype, kind.shape)
            return Sole.ANY, lambda values: self.t.b.unbox(next(values), unsized)
        if isinstance(kind, Sole):
            return kind, next
        self.referents.append(referent := kind.root)

        def reference(values: Iterator[Value]) -> Var:
            value = next(values)
            return Reference(kind.cls, referent, self.operands[0] if is_item else value)

        is_item = self.is_held and not depth
        return self.position_of(kind.cls), reference


def _pinned(t: Trace, kind: Pinned) -> tuple[Var, Value]:
    """The variable for an object that was sampled, and so has no source, and the object itself."""
    example = kind.example
    source = t.inputs.pinned.get(id(example)) or Fixed(example, kind.name)
    outside = t.inputs.outside(source, example)
    t.inputs.pin(outside)
    return outside if callable(example) else t.look(outside), t.inputs.object_input(source)


def opened(t: Trace, boxed: Boxed) -> Var:
    return _Unpacking(t, boxed.value, is_held=True).finish(sorted(boxed.kinds, key=_rank))


def unpack(t: Trace, item: Value, place: Place, may_lack: bool = False) -> Var:
    """The variable for an object that has just been read from that place. It may be EMPTY."""
    if not may_lack and not t.heap_types.read(place):
        will_raise("An item is read where none has been put")
    unpacking = _Unpacking(t, item)
    kinds = unpacking.kinds_in(place, [Sole.ABSENT] * may_lack, True, 0)
    if isinstance(kinds[0], ScalarType) and len(kinds) == 1:
        return t.b.unbox(item, kinds[0])
    if len(kinds) == 1 and unpacking.is_present:
        if isinstance(kinds[0], Kinds):
            return Boxed(kinds[0], item)
        if kinds[0] is Sole.ANY:
            return item
    return unpacking.finish(kinds)


def if_present(t: Trace, found: Var) -> Var:
    return t.narrow(found) if t.is_present(found) else EMPTY


def unpack_found(t: Trace, item: Value, place: Place, may_lack: bool = True) -> Var:
    """What a search has found, or EMPTY."""
    found = if_present(t, once(t, item, lambda: unpack(t, item, place, may_lack)))
    return as_array(t, found, place) if type(found) is Value else found


def unpack_kinds(t: Trace, item: Value, kinds: Sequence[Kind]) -> Var:
    """It leaves unless the object is of one of these kinds."""
    return _Unpacking(t, item).finish(kinds)


def unpack_sealed(t: Trace, item: Value, cls: type, or_none: bool = False) -> Var:
    """An object of a class that `is_sealed_class`."""
    pattern: Pattern = [1, Sole.NONE] if or_none else [1]
    function = functools.partial(heap_access.unpack, pattern, 2)
    routine = routines.Unpack("object.unpack", function, routines.in_order(2), pattern=pattern)
    types_: list[ir.Type] = [*[ir.PY_INT] * or_none, ir.ObjectType(cls)]
    *tags, found = t.b.extern(routine, [item, t.b.const(cls)], types_)
    if not or_none:
        return found
    tags[0].low, tags[0].high = 0, 1
    return Union(tags[0], (found, None))


def is_sealed_class(cls: type | None) -> bool:
    """Whether its objects stay boxed, but never change and have only methods written in C."""
    return cls is not None and is_builtin_class(cls) and (cls.__module__, cls.__name__) in _SEALED


def is_untyped(var: Var) -> TypeGuard[Value]:
    return type(var) is Value and var.type == ir.OBJECT


def is_opaque(var: Var) -> TypeGuard[Value]:
    """Whether it is a value of the graph on which only object ops work."""
    if type(var) is not Value or not isinstance(var.type, ir.ObjectType):
        return False
    return var.type.cls is None or is_sealed_class(var.type.cls)


def is_from_object_op(value: Value) -> bool:
    return is_opaque(value) and isinstance(ir.routine_of(value.node), routines.ObjectOp)


def as_array(t: Trace, item: Value, place: Place) -> Value:
    """An item that has turned out not to be absent, as an array if its place holds only those."""
    kinds = t.heap_types.read(place)
    if item.is_array or len(kinds) != 1 or not isinstance(kinds[0], ArrayType):
        return item
    return t.b.unbox(item, ir.Unsized(kinds[0].dtype, kinds[0].shape))
