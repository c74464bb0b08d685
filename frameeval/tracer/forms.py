"""Forms: one description that fits a variable on each of several paths.

A join and a loop's header need the same three things. `describe` finds the narrowest form that
fits some samples. `flatten` lists the graph values that a path has to pass for it. `build` makes
the variable that stands for them all, from a node's results or a loop's parameters. Types never
widen: where samples differ in type, the form is a union.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, Protocol, TypeAlias

import numpy as np

from framejit import shapes
from framejit.frameeval.tracer import limits, real_lists
from framejit.frameeval.tracer.context import Trace
from framejit.frameeval.tracer.machine import Heap, Mismatch, State
from framejit.frameeval.tracer.variables import (
    Compound,
    Obj,
    Outside,
    Union,
    Var,
    children,
    identity_key,
    is_scalar,
    is_text,
    leaves,
    plain,
    same,
)
from framejit.ir import PY_INT, ArrayType, DType, ObjectType, ScalarType, Type, Value, can_hold
from framejit.ir.builder import MAX_EXTENT
from framejit.ir.types import scalar_type_of
from framejit.shapes import Size, SizeExpr


@dataclass(frozen=True, eq=False)
class Kept:
    """The same on every path, and so not passed."""

    var: Var

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kept) and same(self.var, other.var)


@dataclass(frozen=True)
class Passed:
    """A scalar, or an object that the graph holds."""

    type: ScalarType | ObjectType
    nonnegative: bool = False


@dataclass(frozen=True)
class Array:
    """A size or stride that is None is passed beside the array."""

    dtype: DType
    shape: tuple[Size | None, ...]
    order: tuple[int, ...] | None  # if it is gapless
    strides: tuple[Size | None, ...]  # if it is not
    writeable: bool


@dataclass(frozen=True)
class Parts:
    kind: Any  # `tuple`, `slice` or a Compound's kind
    static: Any
    forms: tuple[Form, ...]


@dataclass(frozen=True)
class Owned:
    """A different object on each path, which nothing else refers to. They become one."""

    cls: type
    contents: Form
    examples: tuple[Obj, ...] = field(compare=False)


@dataclass(frozen=True)
class Either:
    families: tuple[Any, ...]
    forms: tuple[Form, ...]


Form: TypeAlias = Kept | Passed | Array | Parts | Owned | Either
REAL_LIST = Parts("real", None, (Passed(ObjectType(list)),))
REAL_TEXT = Passed(ObjectType(str))


class Take(Protocol):
    def __call__(self, type_: Type, low: int | None = None, high: int | None = None) -> Value:
        """The receiver of the next value that `flatten` lists."""


class Side:
    """One of the paths."""

    def __init__(self, t: Trace, state: State, roots: list[Var]) -> None:
        self.t, self.state, self.roots = t, state, roots
        self._references: Counter[Obj] | None = None

    def enter(self) -> None:
        self.t.state, self.t.b.scope = self.state, self.state.scope

    @property
    def references(self) -> Counter[Obj]:
        if self._references is None:
            self._references = Counter(self.t.reachable(self.state, self.roots))
        return self._references

    def owns(self, obj: Obj) -> bool:
        return obj.source is None and self.references[obj] == 1


Sample: TypeAlias = tuple[Var, Side]


def is_data(example: Any) -> bool:
    return type(example) is tuple or scalar_type_of(example) is not None or can_hold(example)


def bare(value: Value) -> Value:
    """The value under any conversions between the Python and NumPy scalars of one dtype."""
    while (node := value.node) and node.op == "scalar" and node.attrs["fn"] == "convert":
        if node.args[0].dtype != value.dtype:
            break
        value = node.args[0]
    return value


def constant_payload(t: Trace, constant: Any, dtype: DType) -> Value:
    with warnings.catch_warnings(), np.errstate(all="ignore"):
        warnings.simplefilter("ignore")
        return t.b.const(np.asarray(constant).astype(dtype)[()], ScalarType(dtype))


def _payload_types(form: Either) -> dict[DType, ScalarType]:
    """The type of each payload: that of its one member, or else NumPy's."""
    found: dict[DType, ScalarType] = {}
    for member in form.forms:
        if isinstance(member, Passed) and isinstance(member.type, ScalarType):
            dtype = member.type.dtype
            found[dtype] = ScalarType(dtype) if dtype in found else member.type
    return found


def _is_scalar_form(form: Form) -> bool:
    return isinstance(form, Passed) and isinstance(form.type, ScalarType)


class Describer:
    """`is_visible` says whether a value or an object can be used where the paths meet."""

    def __init__(self, t: Trace, is_visible: Callable[[Value | Obj], bool]) -> None:
        self.t, self.is_visible = t, is_visible
        self.kept_objects: dict[Obj, None] = {}

    def _kept(self, variables: Sequence[Var]) -> Kept | None:
        first = variables[0]
        if not all(same(first, other) for other in variables[1:]):
            return None
        found = list(leaves(first))
        if not all(map(self.is_visible, found)):
            return None
        self.kept_objects.update((leaf, None) for leaf in found if type(leaf) is Obj)
        return Kept(first)

    def describe(self, samples: Sequence[Sample]) -> Form:
        if kept := self._kept([var for var, _ in samples]):
            return kept
        groups: dict[Any, list[Sample]] = {}
        for var, side in samples:
            for _, member in members_of(var, side):
                groups.setdefault(family_of(member, side), []).append((member, side))
        if len(groups) > 1 and all(is_text(group[0][0]) for group in groups.values()):
            constants = all(type(group[0][0]) is str for group in groups.values())
            if not constants or len(groups) > limits.UNION_MEMBERS:
                return REAL_TEXT
        if len(groups) > limits.UNION_MEMBERS:
            raise Mismatch("it has too many different types")
        forms = [self._alike(group, len(groups) > 1) for group in groups.values()]
        if len(forms) == 1:
            return forms[0]
        shared = {form.type.dtype for form in forms if _is_scalar_form(form)}  # type: ignore[union-attr]
        for position, form in enumerate(forms):
            type_ = scalar_type_of(form.var) if isinstance(form, Kept) else None
            if type_ is not None and type_.dtype in shared:
                forms[position] = Passed(type_)
        return Either(tuple(groups), tuple(forms))

    def _alike(self, samples: list[Sample], in_union: bool) -> Form:
        first = samples[0][0]
        in_payload = in_union and type(first) is Value and first.is_scalar
        if not in_payload and (kept := self._kept([var for var, _ in samples])):
            return kept
        if is_scalar(first):
            type_ = first.type if type(first) is Value else scalar_type_of(first)
            assert isinstance(type_, ScalarType)
            counts = type_ == PY_INT and not in_union and all(map(self._is_nonnegative, samples))
            return Passed(type_, counts)
        if type(first) is Value:
            if isinstance(first.type, ObjectType):
                return Passed(first.type)
            return self._array([var.array for var, _ in samples])
        if type(first) is Obj:
            if not samples[0][1].owns(first):
                raise Mismatch(f"a `{first.cls.__name__}` made in the loop has two references")
            return Owned(first.cls, self.contents(samples), tuple(obj for obj, _ in samples))
        return self._parts(samples)

    def _is_nonnegative(self, sample: Sample) -> bool:
        sample[1].enter()
        return self.t.b.proves(self.t.b.size(sample[0]))

    def _parts(self, samples: Sequence[Sample]) -> Parts:
        first = samples[0][0]
        columns = zip(*([(p, side) for p in children(var)] for var, side in samples), strict=True)
        forms = tuple(map(self.describe, columns))
        if type(first) is Compound:
            return Parts(first.kind, first.static, forms)
        return Parts(type(first), None, forms)

    def _common(self, sizes: Sequence[Size]) -> Size | None:
        first, *others = map(self.t.b.size, sizes)
        if any(other != first for other in others):
            return None
        # As written, if possible: the guard that simplifies it may belong to a discarded pass.
        usable = (s for s in (sizes[0], first) if all(map(self.is_visible, shapes.free_symbols(s))))
        return next(usable, None)

    def _array(self, types_: list[ArrayType]) -> Array:
        b, first = self.t.b, types_[0]
        shape = tuple(map(self._common, zip(*(type_.shape for type_ in types_), strict=True)))
        types_ = [
            ArrayType(each.dtype, tuple(map(b.size, each.shape)), tuple(map(b.size, each.strides)))
            for each in types_
        ]
        axes = range(first.ndim)

        def span(axis: int) -> int:
            return -abs(shapes.evaluate(types_[-1].strides[axis], lambda symbol: 2))

        for order in (tuple(axes), tuple(sorted(axes, key=span))):
            if all(type_.is_dense(order) for type_ in types_):
                return Array(first.dtype, shape, order, (), first.writeable)
        strides = tuple(
            0 if shape[axis] == 1 else self._common([type_.strides[axis] for type_ in types_])
            for axis in axes
        )
        return Array(first.dtype, shape, None, strides, first.writeable)

    def contents(self, objects: Sequence[Sample]) -> Form:
        """The form of what these objects hold."""
        samples = [(self.t.contents(obj, side.state), side) for obj, side in objects]
        if kept := self._kept([contents for contents, _ in samples]):
            return kept
        if all(contents.kind == "fields" for contents, _ in samples):
            keys = self._keys(objects, [contents.static for contents, _ in samples])
            return self._parts([(_aligned(obj, keys, side), side) for obj, side in objects])
        layouts = [(contents.kind, contents.static, len(contents.parts)) for contents, _ in samples]
        cls = objects[0][0].cls
        if all(layout == layouts[0] for layout in layouts):
            if cls is not set:
                return self._parts(samples)
        elif cls is list:
            return REAL_LIST
        raise Mismatch(f"a `{cls.__name__}` changes its size or state")

    def _keys(self, objects: Sequence[Sample], lists: list[tuple[Any, ...]]) -> tuple[Any, ...]:
        """All the keys, if one order does for every path."""
        keys = tuple(
            dict.fromkeys(key for each in sorted(lists, key=len, reverse=True) for key in each)
        )
        obj = objects[0][0]
        if obj.cls is dict:

            def is_new(key: Any) -> bool:
                return not self.t.is_present(self.t.initial_field(obj, key))

            added = list(filter(is_new, keys))
            for each in lists:
                own = list(filter(is_new, each))
                if own != added[: len(own)]:
                    raise Mismatch("a dict has different keys")
        return keys


def _aligned(obj: Obj, keys: tuple[Any, ...], side: Side) -> Compound:
    side.enter()
    return Compound("fields", tuple(side.t.field(obj, key) for key in keys), keys)


def members_of(var: Var, side: Side) -> list[tuple[int, Var]]:
    """What a variable may be on a path, with each one's tag. Outside data is looked at."""
    found = [(0, var)]
    if type(var) is Union:
        side.enter()
        found = [(position, var.members[position]) for position in side.t.possible_members(var)]
    return [
        (
            tag,
            side.t.peek(member) if type(member) is Outside and is_data(member.example) else member,
        )
        for tag, member in found
    ]


def family_of(var: Var, side: Side) -> Any:
    """A key that is equal for the variables that one form, other than a union, can describe."""
    cls = type(var)
    if cls is Value:
        type_ = var.type
        return (type_.dtype, type_.ndim, type_.writeable) if var.is_array else type_
    if cls is tuple or cls is slice:
        return cls, len(children(var))
    if cls is Compound:
        return var.kind, var.static, len(var.parts)
    if cls is Obj and side.owns(var):
        contents = side.t.contents(var, side.state)
        return (var.cls,) if var.cls is list else (var.cls, contents.kind, contents.static)
    return scalar_type_of(var) or identity_key(var)


# Passing


def flatten(form: Form, var: Var, side: Side) -> list[Value]:
    """The values that this path passes. Call `side.enter()` first."""
    b = side.t.b
    if isinstance(form, Kept):
        return []
    if form == REAL_TEXT:
        return [real_lists.box(side.t, var)]
    members = members_of(var, side)
    if isinstance(form, Either):
        return _flatten_either(form, var, members, side)
    if len(members) > 1:
        return _by_tag(var, [(tag, flatten(form, member, side)) for tag, member in members], side)
    ((_, var),) = members
    if isinstance(form, Passed):
        return [var if type(var) is Value else b.const(var)]
    if isinstance(form, Array):
        type_ = var.array
        sizes = zip((*form.shape, *form.strides), (*type_.shape, *type_.strides), strict=False)
        return [*(b.size_value(size) for fixed, size in sizes if fixed is None), var]
    if isinstance(form, Owned):
        return flatten_contents(form.contents, var, side)
    pairs = zip(form.forms, children(var), strict=True)
    return [value for inner, part in pairs for value in flatten(inner, part, side)]


def flatten_contents(form: Form, obj: Obj, side: Side) -> list[Value]:
    if form == REAL_LIST:
        return [real_lists.materialise(side.t, obj, side.owns)]
    if isinstance(form, Parts) and form.kind == "fields":
        return flatten(form, _aligned(obj, form.static, side), side)
    return flatten(form, side.t.contents(obj, side.state), side)


def _by_tag(union: Union, options: list[tuple[int, list[Value]]], side: Side) -> list[Value]:
    """Column by column, the option that the union's tag selects."""
    t, result = side.t, options[-1][1]
    for tag, values in reversed(options[:-1]):
        result = [
            where(t, t.tag_is(union, tag), value, other) if value is not other else value
            for value, other in zip(values, result, strict=True)
        ]
    return result


def where(t: Trace, condition: Value, a: Value, b: Value) -> Value:
    if a is b or b.op == "undef":
        return a
    if a.op == "undef":
        return b
    if not isinstance(a.type, ScalarType):
        raise Mismatch("it is one of several arrays")
    if bare(a) is bare(b):
        return a
    return t.b.scalar("where", [condition, a, b], a.type)


def _flatten_either(
    form: Either, var: Var, members: list[tuple[int, Var]], side: Side
) -> list[Value]:
    t, b = side.t, side.t.b
    payload_types = _payload_types(form)
    options, positions = [], []
    for tag, member in members:
        position = form.families.index(family_of(member, side))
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
            if not _is_scalar_form(inner):
                values += flatten(inner, member, side) if index == position else absent(inner, t)
        options.append((tag, values))
    if len(options) > 1 and positions == [tag for tag, _ in members]:
        for _, values in options:
            values[0] = var.tag
    return _by_tag(var, options, side)


def absent(form: Form, t: Trace) -> list[Value]:
    """What a path passes for a union's member that it does not have."""
    if isinstance(form, Passed):
        return [t.b.undef(form.type)]
    if isinstance(form, Array):
        sizes: list[Value] = [t.b.const(0) for size in (*form.shape, *form.strides) if size is None]
        return [*sizes, t.b.undef(ArrayType.dense(form.dtype, [0] * len(form.shape)))]
    if isinstance(form, Either):
        scalars = [t.b.undef(type_) for type_ in (PY_INT, *_payload_types(form).values())]
        others = [inner for inner in form.forms if not _is_scalar_form(inner)]
        return [*scalars, *(value for inner in others for value in absent(inner, t))]
    return [value for inner in inner_forms(form) for value in absent(inner, t)]


def inner_forms(form: Form) -> tuple[Form, ...]:
    if isinstance(form, Owned):
        return (form.contents,)
    return form.forms if isinstance(form, Parts | Either) else ()


def build(form: Form, take: Take, t: Trace, heap: Heap) -> Var:
    """The variable that the form describes. New objects' contents go into `heap`."""
    if isinstance(form, Kept):
        return form.var
    if isinstance(form, Passed):
        return plain(take(form.type, 0 if form.nonnegative else None))
    if isinstance(form, Array):

        def sizes(wanted: Sequence[Size | None], low: int) -> tuple[Size, ...]:
            return tuple(
                t.b.size(take(PY_INT, low, MAX_EXTENT)) if s is None else s for s in wanted
            )

        shape, strides = sizes(form.shape, 0), sizes(form.strides, -MAX_EXTENT)
        if form.order is not None:
            strides = ArrayType.dense(form.dtype, shape, form.order).strides
        return take(ArrayType(form.dtype, shape, strides, 0, form.writeable))
    if isinstance(form, Owned):
        obj = Obj(form.cls, site=form.examples[0].site)
        heap[obj] = build(form.contents, take, t, heap)
        t.elements[obj] = frozenset().union(*(t.elements.get(old, ()) for old in form.examples))
        return obj
    if isinstance(form, Either):
        return _build_either(form, take, t, heap)
    parts = tuple(build(inner, take, t, heap) for inner in form.forms)
    if form.kind is tuple:
        return parts
    return slice(*parts) if form.kind is slice else Compound(form.kind, parts, form.static)


def _build_either(form: Either, take: Take, t: Trace, heap: Heap) -> Var:
    tag = take(PY_INT, 0, len(form.forms) - 1)
    payloads = {dtype: take(type_) for dtype, type_ in _payload_types(form).items()}
    members = []
    for inner in form.forms:
        if isinstance(inner, Passed) and isinstance(inner.type, ScalarType):
            members.append(plain(t.b.scalar("convert", [payloads[inner.type.dtype]], inner.type)))
        else:
            members.append(build(inner, take, t, heap))
    return (
        members[tag.hint]
        if tag.low == tag.high == tag.hint
        else Union(tag, tuple(members), payloads)
    )


def is_costly(form: Form) -> bool:
    """Whether code that uses it would be split, or would not know an array's layout."""
    if isinstance(form, Array):
        return any(stride is None for stride in form.strides)
    if isinstance(form, Either):
        usable = [f for f in form.forms if not isinstance(f, Kept) or _is_usable(f.var)]
        scalars = [
            f for f in usable if _is_scalar_form(f) or (isinstance(f, Kept) and is_scalar(f.var))
        ]
        if len(usable) > max(1, len(scalars)):
            return True
    return any(map(is_costly, inner_forms(form)))


def _is_usable(var: Var) -> bool:
    """Whether it is more than a marker, such as None or a string."""
    return type(var) in (Value, Obj, tuple) or is_scalar(var)


def is_portable(form: Form) -> bool:
    """Whether it mentions nothing that belongs to one pass over the code around it."""
    if isinstance(form, Kept):
        return not any(leaves(form.var))
    if isinstance(form, Array):
        return not any(isinstance(size, SizeExpr) for size in (*form.shape, *form.strides))
    return not isinstance(form, Owned) and all(map(is_portable, inner_forms(form)))
