"""Passing variables to where paths meet.

`flatten` lists the graph values that one path passes for a form. `build` makes the variable that
stands for all the paths' from a node's results or a loop's parameters, taken in the same order.
"""

from __future__ import annotations

import copy
import warnings
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from framejit import ir
from framejit.frameeval.tracer.heap import stands_for
from framejit.frameeval.tracer.joins import forms
from framejit.frameeval.tracer.joins.forms import Either, Form, Predecessor
from framejit.frameeval.tracer.path_state import Mismatch
from framejit.frameeval.tracer.real_objects import boxing, item_types
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import (
    Boxed,
    Contents,
    Heap,
    Items,
    Obj,
    Reference,
    Union,
    Var,
    children,
    plain,
)
from framejit.ir import PY_INT, ArrayType, DType, ScalarType, Type, Value
from framejit.ir.builder import MAX_EXTENT
from framejit.ir.types import scalar_type_of
from framejit.shapes import Size

# Of an absent array. A choice between that and a real one keeps the sizes that its type names.
_NO_SIZE = ir.Const(PY_INT, 0)


class Take(Protocol):
    def __call__(self, type_: Type, low: int | None = None, high: int | None = None) -> Value:
        """The receiver of the next value that `flatten` lists."""


def bare(value: Value) -> Value:
    """The value under any conversions between the Python and NumPy scalars of one dtype."""
    while (node := value.node) and isinstance(node, ir.Scalar) and node.fn == "convert":
        (source,) = node.arguments
        if source.dtype != value.dtype:
            break
        value = source
    return value


def constant_payload(t: Trace, constant: Var, dtype: DType) -> Value:
    with warnings.catch_warnings(action="ignore"), np.errstate(all="ignore"):
        return t.b.const(np.asarray(constant).astype(dtype)[()], ScalarType(dtype))


def _payload_types(form: Either) -> dict[DType, ScalarType]:
    """The type of each payload: that of its one member, or else NumPy's."""
    found: dict[DType, ScalarType] = {}
    for type_ in filter(None, map(forms.passed_scalar, form.forms)):
        found[type_.dtype] = ScalarType(type_.dtype) if type_.dtype in found else type_
    return found


def flatten(form: Form, var: Var, side: Predecessor) -> list[Value]:
    """The values that this path passes. Call `side.enter()` first."""
    b = side.t.b
    if isinstance(form, forms.Kept):
        return []
    is_object = isinstance(form, forms.Passed) and isinstance(form.type, ir.ObjectType)
    if is_object or (isinstance(form, forms.Parts) and form.cls is Boxed):
        return [boxing.one_object(side.t, var)]
    members = forms.members_of(var, side)
    if isinstance(form, Either):
        return _flatten_either(form, var, members, side)
    if isinstance(form, forms.Parts) and form.cls is Reference and form.static[0] is tuple:
        return [boxing.box(side.t, var)]
    if len(members) > 1:
        return _by_tag(var, [(tag, flatten(form, member, side)) for tag, member in members], side)
    ((_, var),) = members
    if isinstance(form, forms.Passed):
        return [side.t.value(var)]
    if isinstance(form, forms.Array):
        assert isinstance(var, Value)
        type_ = var.array
        sizes = zip((*form.shape, *form.strides), (*type_.shape, *type_.strides), strict=False)
        return [*(b.size_value(size) for fixed, size in sizes if fixed is None), var]
    if isinstance(form, forms.Owned):
        assert isinstance(var, Obj)
        return flatten_contents(form.contents, var, side)
    whole = (boxing.box(side.t, var),) if form.has_whole else ()
    pairs = zip(form.forms, (*children(var), *whole), strict=True)
    return [value for inner, part in pairs for value in flatten(inner, part, side)]


def flatten_contents(form: Form, obj: Obj, side: Predecessor) -> list[Value]:
    if form == forms.REAL_LIST:
        # Asked first: while the list is being made, its own references to its items are hidden.
        owned = set(filter(side.owns, side.references))
        return [boxing.materialise(side.t, obj, owned.__contains__)]
    if isinstance(form, forms.Parts) and form.keys is not None:
        return flatten(form, forms.aligned(obj, form.keys, side), side)
    if isinstance(form, forms.Parts) and form.cls is Items:
        return flatten(form, forms.item_by_item(obj, side), side)
    return flatten(form, side.t.contents(obj, side.state), side)


def _by_tag(union: Var, options: list[tuple[int, list[Value]]], side: Predecessor) -> list[Value]:
    """Column by column, the option that the union's tag selects."""
    t, result = side.t, options[-1][1]
    for tag, values in reversed(options[:-1]):
        assert isinstance(union, Union)
        pairs = zip(values, result, strict=True)
        result = [a if a is b else where(t, t.tag_is(union, tag), a, b) for a, b in pairs]
    return result


def where(t: Trace, condition: Value, a: Value, b: Value) -> Value:
    if a is b or b is _NO_SIZE or isinstance(b.node, ir.Undef):
        return a
    if a is _NO_SIZE or isinstance(a.node, ir.Undef):
        return b
    if not isinstance(a.type, ScalarType):
        raise Mismatch("it is one of several arrays")
    if bare(a) is bare(b):
        return a
    return t.b.scalar("where", [condition, a, b], a.type)


def _flatten_either(
    form: Either, var: Var, members: list[tuple[int, Var]], side: Predecessor
) -> list[Value]:
    t, b = side.t, side.t.b
    payload_types = _payload_types(form)
    options, positions = [], []
    keys = {tag: forms.merge_key(member, side) for tag, member in members}
    if forms.RAGGED in form.kinds:
        tuples = (tag for tag, x in members if type(x) is tuple and keys[tag] not in form.kinds)
        keys |= dict.fromkeys(tuples, forms.RAGGED)
    boxed = {tag: member for tag, member in members if keys[tag] not in form.kinds}
    boxed |= {tag: member for tag, member in members if keys[tag] is Boxed}
    if len(boxed) > 1:  # One object for them all, since objects cannot be selected between.
        assert type(var) is Union
        one = Union(var.tag, tuple(map(boxed.get, range(len(var.members)))))
        whole = Boxed(None, boxing.one_object(t, one))
        members = [(tag, whole if tag in boxed else member) for tag, member in members]
    for tag, member in members:
        position = form.kinds.index(Boxed if tag in boxed else keys[tag])
        positions.append(position)
        values: list[Value] = [b.const(position)]
        for dtype, type_ in payload_types.items():
            payload: Value = b.undef(type_)
            if type(var) is Union and dtype in var.payloads:
                payload = var.payloads[dtype]
            elif type(member) is Value and member.is_scalar and member.dtype == dtype:
                payload = member
            elif scalar_type_of(member):
                payload = constant_payload(t, member, dtype)
            values.append(b.scalar("convert", [bare(payload)], type_))
        for index, inner in enumerate(form.forms):
            if not forms.passed_scalar(inner):
                values += flatten(inner, member, side) if index == position else absent(inner, t)
        options.append((tag, values))
    if type(var) is Union and len(options) > 1 and positions == [tag for tag, _ in members]:
        for _, values in options:
            values[0] = var.tag
    return _by_tag(var, options, side)


def absent(form: Form, t: Trace) -> list[Value]:
    """What a path passes for a union's member that it does not have."""
    if isinstance(form, forms.Passed):
        return [t.b.undef(form.type)]
    if isinstance(form, forms.Array):
        sizes: list[Value] = [_NO_SIZE for size in (*form.shape, *form.strides) if size is None]
        return [*sizes, t.b.undef(ArrayType.dense(form.dtype, [0] * len(form.shape)))]
    if isinstance(form, Either):
        scalars = [t.b.undef(type_) for type_ in (PY_INT, *_payload_types(form).values())]
        others = [inner for inner in form.forms if not forms.passed_scalar(inner)]
        return [*scalars, *(value for inner in others for value in absent(inner, t))]
    return [value for inner in forms.inner_forms(form) for value in absent(inner, t)]


def build(form: Form, take: Take, t: Trace, heap: Heap) -> Var:
    """The variable that the form describes. New objects' contents go into `heap`."""
    if isinstance(form, forms.Kept):
        return form.var
    if isinstance(form, forms.Passed):
        return plain(take(form.type, 0 if form.nonnegative else None))
    if isinstance(form, forms.Array):

        def sizes(wanted: Sequence[Size | None], low: int) -> tuple[Size, ...]:
            return tuple(
                t.b.size(take(PY_INT, low, MAX_EXTENT)) if s is None else s for s in wanted
            )

        shape, strides = sizes(form.shape, 0), sizes(form.strides, -MAX_EXTENT)
        if form.order is not None:
            strides = ArrayType.dense(form.dtype, shape, form.order).strides
        return take(ArrayType(form.dtype, shape, strides, 0, form.writeable))
    if isinstance(form, forms.Owned):
        obj = copy.copy(form.examples[0])
        build_contents(obj, form.contents, take, t, heap)
        item_types.inherit_items(t, obj, *form.examples)
        return obj
    if isinstance(form, Either):
        return _build_either(form, take, t, heap)
    parts = tuple(build(inner, take, t, heap) for inner in form.forms)
    if form.has_whole:
        assert type(parts[-1]) is Value
        return stands_for(t, form.assemble(parts[:-1]), parts[-1])
    return form.assemble(parts)


def build_contents(obj: Obj, form: Form, take: Take, t: Trace, heap: Heap) -> None:
    contents = build(form, take, t, heap)
    assert isinstance(contents, Contents)
    heap[obj] = contents


def _build_either(form: Either, take: Take, t: Trace, heap: Heap) -> Var:
    tag = take(PY_INT, 0, len(form.forms) - 1)
    payloads = {dtype: take(type_) for dtype, type_ in _payload_types(form).items()}
    members = []
    for inner in form.forms:
        if scalar := forms.passed_scalar(inner):
            members.append(plain(t.b.scalar("convert", [payloads[scalar.dtype]], scalar)))
        else:
            members.append(build(inner, take, t, heap))
    is_known = tag.low == tag.high == tag.hint
    return members[tag.hint] if is_known else Union(tag, tuple(members), payloads)
