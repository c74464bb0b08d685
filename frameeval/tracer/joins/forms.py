"""Forms: one description that fits a variable on each of several paths.

A join and a loop's header have the same need. `Describer` finds the narrowest form that
fits some samples, and `passing` gets them to the place where the paths meet. Types never widen:
where samples differ in type, the form is a union.
"""

from __future__ import annotations

import functools
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, TypeAlias, TypeGuard

import numpy as np

from framejit import shapes
from framejit.frameeval.guesses import holdable, places, sample_limits
from framejit.frameeval.tracer import escapes, heap, limits, object_code, variables
from framejit.frameeval.tracer.joins import key_order
from framejit.frameeval.tracer.path_state import Mismatch, Retrace, State
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Boxed, Obj, Outside, Reference, Union, Var, Vars
from framejit.guards.sources import EMPTY
from framejit.interop.device_arrays import is_device_array
from framejit.ir import (
    OBJECT,
    PY_INT,
    ArrayType,
    DType,
    ObjectType,
    ScalarType,
    Value,
    can_hold,
    routines,
)
from framejit.ir.types import scalar_type_of
from framejit.shapes import Size, SizeExpr
from framejit.structs import Struct, slotted


@slotted
class Kept:
    """The same on every path, and so not passed."""

    var: Var

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Kept) and variables.same(self.var, other.var)


class Passed(Struct, eq=True):
    """A scalar, or an object that the graph holds."""

    type: ScalarType | ObjectType
    nonnegative: bool = False


class Array(Struct, eq=True):
    """A size or stride that is None is passed beside the array."""

    dtype: DType
    shape: tuple[Size | None, ...]
    order: tuple[int, ...] | None  # if it is gapless
    strides: tuple[Size | None, ...]  # if it is not
    writeable: bool


class Parts(Struct, eq=True):
    """A tuple, a slice or a `Compound`, part by part."""

    cls: type
    static: tuple[Any, ...]
    forms: tuple[Form, ...]
    has_whole: bool = False  # whether the last form is not a part's, but a real tuple's own

    @property
    def keys(self) -> tuple[object, ...] | None:
        """If it describes `Fields`."""
        return self.static[0] if self.cls is variables.Fields else None

    def assemble(self, parts: Vars) -> Var:
        if issubclass(self.cls, variables.Compound):
            return self.cls.from_parts(self.static, parts)
        return slice(*parts) if self.cls is slice else parts


class Owned(Struct, eq=True):
    """A different object on each path, which nothing else refers to. They become one."""

    cls: type
    contents: Form
    examples: tuple[Obj, ...] = field(compare=False)


class Either(Struct, eq=True):
    kinds: tuple[object, ...]  # see `merge_key`
    forms: tuple[Form, ...]


Form: TypeAlias = Kept | Passed | Array | Parts | Owned | Either
REAL_LIST = Parts(variables.Real, (), (Passed(ObjectType(list)),))
REAL_TEXT = Passed(ObjectType(str))
RAGGED = Reference, tuple  # the `merge_key` of a tuple whose length is not known


class Predecessor:
    """One of the paths that meet."""

    def __init__(self, t: Trace, state: State, roots: list[Var]) -> None:
        self.t, self.state, self.roots = t, state, roots

    def enter(self) -> None:
        self.t.state, self.t.b.scope = self.state, self.state.scope

    @functools.cached_property
    def references(self) -> Counter[Obj]:
        # The callers of a function refer to what they have given it, even once it does not.
        given = self.t.callee.given if self.t.callee else ()
        return Counter(self.t.reachable(self.state, [*self.roots, *given]))

    def owns(self, obj: Obj) -> bool:
        return obj.source is None and not obj.factory and self.references[obj] == 1


Sample: TypeAlias = tuple[Var, Predecessor]


def _is_outside_data(t: Trace, var: Var) -> bool:
    if type(var) is not Outside:
        return False
    if (
        can_hold(example := var.example)
        or is_device_array(example)
        or t.heap_types.is_real(example)
    ):
        return True
    is_numpys = issubclass(type(example), np.ndarray | np.void | np.datetime64 | np.timedelta64)
    return is_numpys or type(example) is tuple or scalar_type_of(example) is not None


def _loses_little(var: Var) -> bool:
    """Whether the tracer would lose nothing but a number's type. None is worth its own path."""
    if isinstance(var, Outside | Obj):
        return var.source is not None and not (var.example is None or var.example is EMPTY)
    if isinstance(var, variables.Compound):
        return var.cls is int
    return (
        type(var) is int
        or variables.is_scalar(var)
        or variables.is_text(var)
        or heap.is_opaque(var)
    )


def passed_scalar(form: Form) -> ScalarType | None:
    return form.type if isinstance(form, Passed) and isinstance(form.type, ScalarType) else None


class Describer:
    """`is_visible` says whether a value or an object can be used where the paths meet."""

    def __init__(
        self,
        t: Trace,
        is_visible: Callable[[Value | Obj], bool],
        passes_tuples: bool = False,
        boxes: bool = True,
    ) -> None:
        self.boxes = boxes and t.feedback.may_call
        self.expects_trees = False  # whether a tuple beside a number is taken for a tree's node
        self._owners: list[type] = []  # the classes of the objects that are being described
        self.t, self.is_visible, self.passes_tuples = t, is_visible, passes_tuples
        self.boxes_ints = False  # that outgrow 64 bits, as a loop's header has to
        self.kept_objects: dict[Obj, None] = {}

    def _kept(self, candidates: Sequence[Var]) -> Kept | None:
        first = candidates[0]
        for other in candidates:
            if other is not first and not variables.same(first, other):
                return None
        if not all(map(self.is_visible, found := variables.leaves(first))):
            return None
        for leaf in found:
            if isinstance(leaf, Obj):
                self.kept_objects[leaf] = None
        return Kept(first)

    def describe(self, samples: Sequence[Sample]) -> Form:
        if kept := self._kept([var for var, _ in samples]):
            return kept
        groups: dict[object, list[Sample]] = {}
        for var, side in samples:
            for _, member in members_of(var, side):
                groups.setdefault(merge_key(member, side), []).append((member, side))
        if len(groups) > 1 and all(variables.is_text(group[0][0]) for group in groups.values()):
            firsts = (group[0][0] for group in groups.values())
            are_light = all(type(x) is str or getattr(x, "is_letter", False) for x in firsts)
            if not are_light or len(groups) > limits.UNION_MEMBERS:
                return REAL_TEXT
        if whole := self._one_object(samples, groups):
            return whole
        groups = self._with_ragged_tuples(groups)
        if self.boxes and (len(groups) > 1 or Boxed in groups):
            groups = self._with_boxes(groups)
        if len(groups) > limits.UNION_MEMBERS:
            raise Mismatch("it has too many different types")
        forms = [
            self._boxed(group)
            if key is Boxed and self.boxes
            else self._alike(group, len(groups) > 1)
            for key, group in groups.items()
        ]
        if len(forms) == 1:
            return forms[0]
        shared = {scalar.dtype for scalar in map(passed_scalar, forms) if scalar}
        for position, form in enumerate(forms):
            type_ = scalar_type_of(form.var) if isinstance(form, Kept) else None
            if type_ is not None and type_.dtype in shared:
                forms[position] = Passed(type_)
        return Either(tuple(groups), tuple(forms))

    def _with_ragged_tuples(self, groups: dict[object, list[Sample]]) -> dict[object, list[Sample]]:
        """Tuples of many lengths, or beside one whose length is not known, are passed as real."""
        lengths = [key for key, group in groups.items() if type(group[0][0]) is tuple]
        tuples = [sample for key in lengths for sample in groups[key]]
        is_ragged = RAGGED in groups or len(lengths) > sample_limits.TUPLE_LENGTHS
        if not (tuples and is_ragged and self.boxes):
            return groups
        if not all(_is_boxable(part) for var, _ in tuples for part in variables.children(var)):
            return groups
        referent = self.t.heap_types.labelled(tuples[0][1].state.frame.site, tuple)
        for var, side in tuples:
            side.enter()
            heap.note_all(self.t, referent.items, variables.children(var))
        # There are two, which differ, so that the form is one that is passed.
        real = [(Reference(tuple, referent, Value(OBJECT)), side) for _, side in tuples[:1] * 2]
        others = {key: group for key, group in groups.items() if key not in lengths}
        return others | {RAGGED: [*groups.get(RAGGED, ()), *real]}

    def _with_boxes(self, groups: dict[object, list[Sample]]) -> dict[object, list[Sample]]:
        """One object is passed in the place of many kinds, or of tuples that nest without end."""
        firsts = [group[0][0] for group in groups.values()]
        references = sum(type(var) in (Reference, Boxed) for var in firsts)
        new = [(var, side) for group in groups.values() for var, side in group if _is_new_data(var)]
        is_object_code = self.t.heap_types.is_object_code
        if references or (is_object_code and len({id(x.cls) for x, _ in new}) > 1):
            for var, side in new:
                self._let_escape(var, side)
        is_crowded = len(groups) > limits.UNION_MEMBERS and heap.is_in_use(self.t)
        is_tree = any(_is_tree(var) for group in groups.values() for var, _ in group)
        if self.expects_trees and any(map(_is_tuple, firsts)):
            is_tree |= any(map(variables.is_scalar, firsts))
        if not (Boxed in groups or references > 1 or is_crowded or is_tree):
            return groups
        fused: dict[object, list[Sample]] = {}
        for key, group in groups.items():
            for member, side in group if key is not Boxed else ():
                for leaf in variables.leaves(member):
                    self._let_escape(leaf, side)
            is_boxable = all(_is_boxable(var) for var, _ in group)
            fused.setdefault(Boxed if is_boxable else key, []).extend(group)
        return fused

    def _let_escape(self, var: Var, side: Predecessor) -> None:
        if self.boxes and isinstance(var, Obj) and var.source is None:
            if escapes.can_escape(self.t, var):
                raise escapes.Escapes(var, side.state)
            heap.make_real(self.t, var)

    def _boxed(self, samples: list[Sample]) -> Form:
        place = places.Place()
        for var, side in samples:
            side.enter()
            heap.note_passed(self.t, place, var)
        if len(place.kinds) > sample_limits.BOXED_KINDS:
            raise Mismatch("it has too many different types")
        return Parts(Boxed, (places.Kinds(place.kinds.values()),), (Passed(ObjectType()),))

    def _owned(self, samples: list[Sample]) -> Form:
        objects = [(var, side) for var, side in samples if isinstance(var, Obj)]
        first, side = objects[0]
        is_deep = first.cls in self._owners or len(self._owners) >= limits.OWNED_DEPTH
        if self.t.heap_types.is_object_code and _is_new_data(first):
            if is_deep or not side.owns(first):
                self._let_escape(*objects[-1])
        if not side.owns(first):
            raise Mismatch(f"a `{first.cls.__name__}` made in the loop has two references")
        self._owners.append(first.cls)
        contents = self.contents(objects)
        self._owners.pop()
        return Owned(first.cls, contents, tuple(obj for obj, _ in objects))

    def _one_object(
        self, samples: Sequence[Sample], groups: dict[object, list[Sample]]
    ) -> Form | None:
        """One reference for all, where some are that already, and the others need not be more."""
        firsts = [group[0][0] for group in groups.values()]
        grows = self.boxes_ints and any(getattr(var, "may_grow", False) for var in firsts)
        is_mixed = len(groups) > 1 and any(heap.is_opaque(var) for var, _ in samples)
        is_wanted = grows or (is_mixed and (self.t.has_object_ops or self.boxes_ints))
        if not (is_wanted and all(map(_loses_little, firsts))):
            return None
        if any(map(heap.is_untyped, firsts)):
            return Passed(ObjectType())
        cls, *others = map(self.t.class_of, firsts)
        return Passed(ObjectType(cls)) if all(other is cls for other in others) else None

    def _alike(self, samples: list[Sample], in_union: bool) -> Form:
        first = samples[0][0]
        in_payload = in_union and type(first) is Value and first.is_scalar
        if not in_payload and (kept := self._kept([var for var, _ in samples])):
            return kept
        if type_ := variables.scalar_type(first):
            counts = type_ == PY_INT and not in_union and all(map(self._is_nonnegative, samples))
            return Passed(type_, counts)
        if type(first) is Value:
            if isinstance(first.type, ObjectType):
                return Passed(first.type)
            return self._array([var.array for var, _ in samples if variables.is_array(var)])
        if isinstance(first, Obj):
            return self._owned(samples)
        if type(first) is Reference:
            for var, _ in samples:
                assert type(var) is Reference
                self.t.heap_types.merge_referents(first.referent, var.referent)
            return Parts(Reference, (first.cls, first.referent.root), (Passed(ObjectType()),))
        return self._parts(samples)

    def _is_nonnegative(self, sample: Sample) -> bool:
        sample[1].enter()
        return self.t.b.proves(self.t.size(sample[0]))

    def _parts(self, samples: Sequence[Sample]) -> Parts:
        first = samples[0][0]
        rows = [[(part, side) for part in variables.children(var)] for var, side in samples]
        static = first.static if isinstance(first, variables.Compound) else ()
        forms = tuple(map(self.describe, zip(*rows, strict=True)))
        # Two samples of one path would be selected between, which objects cannot be.
        if self.passes_tuples and all(id(var) in self.t.real_tuples for var, _ in samples):
            if len({id(side) for _, side in samples}) == len(samples):
                return Parts(type(first), static, (*forms, Passed(ObjectType())), True)
        return Parts(type(first), static, forms)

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

    def contents(self, objects: Sequence[tuple[Obj, Predecessor]]) -> Form:
        """The form of what these objects hold."""
        samples = [(self.t.contents(obj, side.state), side) for obj, side in objects]
        if kept := self._kept([contents for contents, _ in samples]):
            return kept
        if any(isinstance(contents, variables.Items) for contents, _ in samples):
            samples = [(item_by_item(obj, side), side) for obj, side in objects]
        first, cls = objects[0][0], objects[0][0].cls
        key_lists = [held.keys for held, _ in samples if isinstance(held, variables.Fields)]
        if len(key_lists) == len(samples):
            keys = key_order.common_keys(self.t, first, key_lists)
            return self._parts([(aligned(obj, keys, side), side) for obj, side in objects])
        if cls is list and all(isinstance(held, variables.Real) for held, _ in samples):
            return REAL_LIST  # whatever each value's type says of the list
        layouts = [merge_key(contents, side) for contents, side in samples]
        if all(layout == layouts[0] for layout in layouts):
            if cls is not set:
                return self._parts(samples)
        elif cls is list:
            for obj, side in objects if self.t.heap_types.is_object_code else ():
                if self.boxes and escapes.can_escape(self.t, obj):
                    raise escapes.Escapes(obj, side.state)
            return REAL_LIST
        raise Mismatch(f"a `{cls.__name__}` changes its size or state")


def _is_new_data(var: Var) -> TypeGuard[Obj]:
    if not isinstance(var, Obj) or var.source is not None:
        return False
    return holdable.is_container(var.cls) or holdable.is_plain_class(var.cls)


def _is_tuple(var: Var) -> bool:
    """Whether it is one whose items the tracer holds."""
    if type(var) is Reference or not isinstance(var, variables.Compound):
        return type(var) is tuple
    return holdable.is_tuple_class(var.cls)


def _is_tree(var: Var) -> bool:
    """Whether it is a tuple with a part that may or may not be a tuple like it."""
    parts = variables.children(var) if _is_tuple(var) else ()
    inner = (member for part in parts if type(part) is Union for member in part.members)
    return any(_is_tuple(each) and len(variables.children(each)) == len(parts) for each in inner)


def _is_boxable(var: Var) -> bool:
    """Whether unpacking its object would give it back."""
    if type(var) is Union:
        return all(map(_is_boxable, var.members))
    if _is_tuple(var):
        parts = variables.children(var)
        return len(parts) <= sample_limits.RECORD_FIELDS and all(map(_is_boxable, parts))
    if isinstance(var, Outside | Obj):
        return var.source is not None and holdable.has_kind(var.example)
    if type(var) in (Reference, Boxed) or variables.is_text(var):
        return True
    if scalar := variables.scalar_type(var):
        return routines.fits_a_word(scalar)
    return var is None or (var is not EMPTY and holdable.is_pinnable(var))


def item_by_item(obj: Obj, side: Predecessor) -> variables.Contents:
    """A tiny list from outside, such as a point, stays in registers when its items are replaced."""
    t, contents = side.t, side.t.contents(obj, side.state)
    if isinstance(contents, variables.Appended) and not contents.parts and obj not in t.resized:
        if len(obj.example) <= limits.CARRIED_ITEMS and all(map(scalar_type_of, obj.example)):
            return variables.Items(t.inputs.items(obj))
    return contents


def aligned(obj: Obj, keys: tuple[Any, ...], side: Predecessor) -> variables.Fields:
    side.enter()
    parts = tuple(side.t.field(obj, key) for key in keys)
    for part in parts:
        if type(part) is Outside:
            side.t.is_present(part)  # it will be written back, if the path does not change it
    return variables.Fields(keys, parts)


def members_of(var: Var, side: Predecessor) -> list[tuple[int, Var]]:
    """What a variable may be on a path, with each one's tag. Outside data is looked at."""
    found = [(0, side.t.boxed_if_tree(var))]
    if type(var) is Union:
        side.enter()
        found = [(position, var.members[position]) for position in side.t.possible_members(var)]
    for _, member in found:
        if type(member) is Outside:
            object_code.prefer_reference(side.t.heap_types, member)
            is_in_registers = isinstance(side.t.inputs.realised.get(member), Obj)
            if is_in_registers and side.t.heap_types.is_real(member.example):
                raise Retrace  # as the finished graph would, and its form would not stay the same
    return [(tag, side.t.peek(x) if _is_outside_data(side.t, x) else x) for tag, x in found]


def merge_key(var: Var, side: Predecessor) -> object:
    """A key that is equal for the variables that one form, other than a union, can describe."""
    if type(var) is Value:
        return (var.dtype, len(var.shape), var.array.writeable) if var.is_array else var.type
    if type(var) in (tuple, slice):
        return type(var), len(variables.children(var))
    if type(var) is Reference or type(var) is Boxed:
        return Boxed if type(var) is Boxed else (Reference, var.cls)
    if isinstance(var, variables.Compound):
        return type(var), var.static, len(var.parts)
    if isinstance(var, Obj) and side.owns(var):
        contents = side.t.contents(var, side.state)
        if var.cls is list:
            return (var.cls,)
        subjects = (x.cls if isinstance(x, Obj) else merge_key(x, side) for x in contents.subjects)
        return var.cls, var.python_class(), type(contents), contents.static, *subjects
    return scalar_type_of(var) or variables.identity_key(var)


def inner_forms(form: Form) -> tuple[Form, ...]:
    if isinstance(form, Owned):
        return (form.contents,)
    return form.forms if isinstance(form, Parts | Either) else ()


def is_costly(form: Form) -> bool:
    """Whether code that uses it would be split, or would not know an array's layout."""
    if isinstance(form, Array):
        return any(stride is None for stride in form.strides)
    if isinstance(form, Either):
        usable = [f for f in form.forms if not isinstance(f, Kept) or _is_usable(f.var)]
        if len(usable) > 1 and not all(map(_is_scalar, usable)):
            return True
    return any(map(is_costly, inner_forms(form)))


def _is_scalar(form: Form) -> bool:
    return variables.is_scalar(form.var) if isinstance(form, Kept) else bool(passed_scalar(form))


def _is_usable(var: Var) -> bool:
    """Whether it is more than a marker, such as None or a string."""
    return type(var) is tuple or isinstance(var, Value | Obj) or variables.is_scalar(var)


def outlasts_trace(form: Form) -> bool:
    """Whether it means the same in the next attempt at a capture."""
    if isinstance(form, Kept):
        return form.var is None or form.var is EMPTY or type(form.var) in (int, float, bool, str)
    if isinstance(form, Array) or (isinstance(form, Owned) and form.cls is list):
        return False
    return all(map(outlasts_trace, inner_forms(form)))


def is_portable(form: Form) -> bool:
    """Whether it mentions nothing that belongs to one pass over the code around it."""
    if isinstance(form, Kept):
        return not any(variables.leaves(form.var))
    if isinstance(form, Array):
        return not any(isinstance(size, SizeExpr) for size in (*form.shape, *form.strides))
    return not isinstance(form, Owned) and all(map(is_portable, inner_forms(form)))
