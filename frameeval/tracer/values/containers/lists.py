"""Lists.

The tracer holds a list's items one by one for as long as it can, and `real_lists` takes over then.
"""

from __future__ import annotations

import functools
import gc
import operator
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from framejit.frameeval.guesses import holdable, places
from framejit.frameeval.resume import container_polyfills, heap_access, polyfills
from framejit.frameeval.tracer import builtin_calls, data_model, heap, limits, variables
from framejit.frameeval.tracer.builtin_calls import or_else
from framejit.frameeval.tracer.data_model import Lower, Object, Wrapper
from framejit.frameeval.tracer.joins import merging
from framejit.frameeval.tracer.path_state import Result, Retrace
from framejit.frameeval.tracer.real_objects import accesses, boxing, item_types, real_lists
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values.containers.sequences import (
    AnySequence,
    RealSequence,
    is_found_in_c,
    position_or_count,
)
from framejit.frameeval.tracer.values.containers.subscripts import checked_index, choose_item
from framejit.frameeval.tracer.values.iterators import is_iterator, progress, require_apart, unpack
from framejit.frameeval.tracer.variables import Appended, Items, Outside, Real, Reference, Var, Vars
from framejit.guards.conditions import HasLength
from framejit.ir import ArrayType, Unsupported, Value, can_hold, routines
from framejit.ir.types import scalar_type_of
from framejit.shapes import Size

_INDEX = "an index into a list"


class AnyList(RealSequence):
    is_resizable = True

    def set_items(self, t: Trace, new: Sequence[Var]) -> None:
        raise NotImplementedError

    def _change(self, t: Trace, function: Callable[..., Any], *args: Any) -> Var:
        """Apply a list operation that does not look at the items."""
        copy = list(self.items(t))
        result = t.fold(function, copy, *args)
        self.set_items(t, copy)
        return result

    def made_of(self, t: Trace, items: Vars) -> Var:
        return new_list(t, items)

    def real_result(self, t: Trace, made: Value, *sources: item_types.Container) -> Var:
        return real_list(t, made, *sources)

    def end(self, t: Trace, count: Size) -> Size:
        # It may grow while it is iterated.
        return count if self.is_real(t) and not self.is_worklist(t) else self.count(t)

    def is_worklist(self, t: Trace) -> bool:
        return self.is_real(t) and heap.referent_of(t, self.var).is_worklist

    def _note_if_iterated(self, t: Trace) -> None:
        held = (x for frame in t.state.frames for x in frame.stack if is_iterator(t, x))
        if any(variables.same(part, self.var) for x in held for part in progress(t, x).parts):
            if not (referent := heap.referent_of(t, self.var)).is_worklist:
                referent.is_worklist = True
                raise Retrace

    def item_at(self, t: Trace, position: Size) -> Var:
        if self.is_real(t):
            return real_lists.read(t, self.var, position)
        if self.var.source and t.b.hint(position) is None and _has_many_objects(self.var.example):
            t.prefer_constant_index(position)
            heap.make_real_in_loop(t, self.var)
        try:
            return super().item_at(t, position)
        except Unsupported as refusal:
            if refusal.reason == "data-dependent-value":
                heap.make_real_in_loop(t, self.var)
            raise

    def _to_compare(self, t: Trace) -> item_types.Container:
        """One that the tracer holds stays there."""
        return (self if self.is_real(t) else new_list(t, self.items(t))).as_real(t)

    def _held_or_real(
        self, t: Trace, held: Callable[[], Var], real: Callable[[], Result]
    ) -> Result:
        """`real` is given the list once it has become so."""
        return real() if self.is_real(t) else or_else(t, held, real)

    def _set_slice(self, t: Trace, bounds: slice, value: Var) -> Result:
        source = data_model.model(t, value)
        by_list = polyfills.set_slice_by_list, self.var, bounds, value
        if source.is_listed_by_loop(t):
            return data_model.polyfill(t, *by_list)

        def held() -> Var:
            constant = t.constant(bounds, "a slice of a list")
            return self._change(t, list.__setitem__, constant, unpack(t, value))

        def real() -> Result:
            if not isinstance(source, AnySequence):
                return data_model.polyfill(t, *by_list)
            whole, items = self.as_real(t), source.known_items(t)
            new = source.as_real(t) if items is None else builtin_calls.real_tuple(t, items)
            builtin_calls.absorb(t, whole, new)
            builtin_calls.set_slice(t, whole, bounds, new)
            return None

        return self._held_or_real(t, held, real)

    def set_item(self, t: Trace, index: Var, value: Var) -> Result:
        if type(bounds := t.look(index)) is slice:
            return self._set_slice(t, bounds, value)
        is_own = isinstance(self, List) and self.source is None
        value = t.choose(value) if self.is_real(t) and is_own else value
        position = checked_index(t, index, self.count(t), "list assignment")
        if (old := self.known_items(t)) is not None:
            dynamic = t.b.size_value(position)
            t.prefer_constant_index(position)
            if isinstance(position, int) or _is_worth_pinning(t, dynamic, (*old, value)):
                return self._change(t, list.__setitem__, t.b.static(dynamic, _INDEX), value)
            is_short = len(old) <= limits.UNROLLED_COUNT
            if is_short and all(variables.is_scalar(t.peek(x)) for x in (*old, value)):
                tests = [t.b.compare("equal", position, k) for k in range(len(old))]
                pairs = zip(tests, old, strict=True)
                self.set_items(t, [choose_item(t, [test], [value, x]) for test, x in pairs])
                return None
        at = t.b.size_value(position)
        real_lists.put(t, routines.SetItem, list.__setitem__, self.var, at, value)
        return None

    def delete_item(self, t: Trace, index: Var) -> Result:
        def real() -> None:
            if type(bounds := t.look(index)) is slice:
                return builtin_calls.set_slice(t, self.as_real(t), bounds, None)
            return self._drop(t, checked_index(t, index, self.count(t), "list assignment"))

        return self._held_or_real(
            t, lambda: self._change(t, list.__delitem__, t.constant(index, _INDEX)), real
        )

    def _drop(self, t: Trace, position: Size) -> None:
        accesses.access(t, routines.DropItem, list.pop, self.as_real(t), t.b.size_value(position))

    def repeated(self, t: Trace, count: Size) -> Var:
        if (parts := self.known_items(t)) is None:
            return super().repeated(t, count)
        total = count * len(parts)
        # Pinning the length repays a recompile for each other one only if the list is tiny.
        is_pinned = t.is_short(total) and not (
            t.feedback.may_call and (t.b.hint(total) or 0) > limits.LONGEST_SHAPE
        )
        if (isinstance(total, int) and total <= limits.VIRTUAL_ITEMS) or is_pinned:
            return super().repeated(t, count)
        result = new_list(t, parts)
        real_lists.change(t, result, "__imul__", t.b.size_value(count))
        return result

    def joined(self, t: Trace, other: AnySequence) -> Var:
        if self.is_real(t) and t.options.polls:
            items = other.known_items(t)
            return super().joined(t, other if items is None else new_list(t, items))
        result = copy_list(t, self.var)
        result.extend(t, other.var)
        return result

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        if name == "iadd" and left is self.var and not data_model.is_numpy(right):
            self.extend(t, right)
            return self.var
        return super().operate(t, name, left, right)

    def as_operand(self, t: Trace, lower: Lower) -> Any:
        if not self.is_real(t):
            return [*map(lower, self.items(t))]
        # Rows that a loop has filtered may be none, and their array then has another rank.
        has_rows = any(isinstance(x, ArrayType) for x in item_types.types_in(t, self.var))
        if has_rows and t.loops and not t.decide(data_model.immediate(self.truth(t), "list")):
            return []
        own = self if isinstance(self, List) else real_lists.copied(t, self.var, List(list))
        return real_lists.as_operand(t, own)

    def extend(self, t: Trace, iterable: Var) -> None:
        other = data_model.model(t, iterable)
        if isinstance(other, RealSequence) and other.is_real(t):
            whole, added = self.as_real(t), other.as_real(t)
            accesses.require_unchanging(t, added, boxing.materialise(t, added))
            real_lists.change(t, whole, "extend", boxing.materialise(t, added))
            item_types.inherit_items(t, whole, added)
            return
        if isinstance(self, List):
            require_apart(t, other.var, self)
        new = unpack(t, other.var)
        if self._is_materialised(t):
            for item in new:
                item_types.note_item(t, self.var, item)
            real_lists.change(t, self.var, "extend", boxing.box(t, new))
        else:
            contents = t.contents(self.var)
            t.update(self.var, contents.from_parts((), contents.parts + new))

    def _is_materialised(self, t: Trace) -> bool:
        return not isinstance(self, List) or isinstance(t.contents(self), Real)

    def method_extend(self, t: Trace, iterable: Var, /) -> Result:
        def by_list() -> Result:
            return data_model.polyfill(t, polyfills.extend, self.var, iterable)

        if data_model.model(t, iterable).is_listed_by_loop(t):
            return by_list()
        return or_else(t, lambda: self.extend(t, iterable), by_list)

    def method_append(self, t: Trace, item: Var, /) -> None:
        if self._is_materialised(t):
            self._note_if_iterated(t)
            real_lists.change(t, self.var, "append", item=boxing.chosen(t, item))
        else:
            heap.keep_nan_whole(t, item)
            self.extend(t, (item,))

    def method_pop(self, t: Trace, index: Var = -1, /) -> Result:
        def real() -> Var:
            position = checked_index(t, index, real_lists.length(t, self.as_real(t)), "pop")
            item = real_lists.read(t, self.var, position)
            self._drop(t, position)
            return item

        return self._held_or_real(
            t, lambda: self._change(t, list.pop, t.constant(index, _INDEX)), real
        )

    def method_insert(self, t: Trace, index: Var, item: Var, /) -> Result:
        def real() -> None:
            real_lists.change(t, self.var, "insert", t.b.size_value(t.size(index)), item=item)

        return self._held_or_real(
            t, lambda: self._change(t, list.insert, t.constant(index, _INDEX), item), real
        )

    def method_remove(self, t: Trace, item: Var, /) -> Result:
        whole, wanted = self.as_real(t), data_model.operand(t, item)
        if variables.is_numeric(wanted) or is_found_in_c(t, whole, wanted):
            self._drop(t, t.size(position_or_count(t, whole, "index", wanted)))
            return None
        return data_model.polyfill(t, container_polyfills.remove_object, whole, item)

    def method_copy(self, t: Trace) -> Var:
        return copy_list(t, self.var)

    def method_clear(self, t: Trace) -> None:
        if self.is_real(t) and t.options.polls:
            builtin_calls.change(t, list.clear, self.as_real(t), touches=routines.Touches.EMPTIES)
        else:
            self._rearrange(t, list.clear)

    def method_reverse(self, t: Trace) -> None:
        self._rearrange(t, list.reverse)

    def _rearrange(self, t: Trace, method: Callable[[list[Var]], None]) -> None:
        if self.is_real(t):
            real_lists.change(t, self.var, method)
        else:
            self._change(t, method)

    def method_sort(self, t: Trace, *, key: Var = None, reverse: Var = False) -> Result:
        if t.look(key) is not None:
            return data_model.polyfill(t, polyfills.sort_in_place, self.as_real(t), key, reverse)
        return self._held_or_real(
            t,
            lambda: self.set_items(t, sort(t, self.items(t), self.items(t), reverse)),
            lambda: self.sort_by(t, self.var, reverse),
        )

    def require_ordered(self, t: Trace) -> None:
        """Refuse a real list whose items would compare by code of their own."""
        boxing.materialise(t, self.var)
        for kind in t.heap_types.read(heap.referent_of(t, self.var).items):
            if not places.is_ordered(kind):
                refuse("Only numbers, strings and tuples of them are put in order", "opaque-call")

    def sort_by(self, t: Trace, keys: Var, reverse: Var) -> None:
        data_model.model_of(keys).require_ordered(t)  # type: ignore[attr-defined]
        backwards = _is_backwards(t, reverse)
        accesses.access(t, routines.SortBy, heap_access.sort_by, self.var, keys, backwards)


def _is_worth_pinning(t: Trace, index: Value, items: Vars) -> bool:
    """An index from outside, at which a list is stored to. In `shape[axis] = 1` it must be pinned,
    but on a board of numbers each of its values would only take a graph of its own."""
    if index.hint is None or t.entered_in_loop:
        return False
    if t.feedback.shuns_object_code or not t.feedback.may_call:
        return True
    examples = (x.example if type(x) is Outside else x for x in items)
    if not all(variables.is_scalar(x) or variables.is_scalar_union(x) for x in examples):
        return True
    program, offset = t.site()
    has_changed = t.inputs.has_changed((program.code, offset, _INDEX), index.hint)
    return not has_changed and len(items) <= limits.LONGEST_SHAPE


class ListReference(Wrapper[Reference], AnyList): ...


class List(AnyList, Object):
    def is_real(self, t: Trace) -> bool:
        """Whether only the graph can read it. One from outside that is long or grows is so."""
        accesses.require_unchanging(t, self)
        contents = t.contents(self)
        if not isinstance(contents, Appended):
            return isinstance(contents, Real)
        example = self.example
        changed = t.inputs.has_changed((self.source, "length"), len(example))
        if len(example) > limits.VIRTUAL_ITEMS:
            return True
        # A hot loop is entered early, when the lists that it fills are still short.
        longest, tries = (limits.UNROLLED_COUNT, 0) if t.only_loop else (limits.GUARDED_ITEMS, 1)
        if len(example) <= longest and not (changed and t.options.recompiles > tries):
            return False
        return self._is_uniform

    @functools.cached_property
    def _is_uniform(self) -> bool:
        """Whether a rolled loop can read its items."""
        kinds = set(map(_kind_of_data, self.example))
        is_long = len(self.example) > limits.GUARDED_ITEMS
        return (len(kinds) == 1 and None not in kinds) or (
            is_long and _are_plain_objects(self.example)
        )

    def items(self, t: Trace) -> Vars:
        if self.is_real(t):
            return super().items(t)
        contents = t.contents(self)
        if self.source is None or isinstance(contents, Items):
            return contents.parts
        t.inputs.require(HasLength(self.source, len(self.example)))
        return t.inputs.items(self) + contents.parts

    def set_items(self, t: Trace, new: Sequence[Var]) -> None:
        if self.source is not None:
            old, kept = self.items(t), set(map(id, new))
            for item in old:
                if id(item) not in kept:
                    t.let_go(item)
            if len(new) != len(old):
                t.resized.add(self)
        t.update(self, Items(tuple(new)))


def _has_many_objects(items: list[Any]) -> bool:
    """Whether selecting one of them would cost more than reading it from the list."""
    are_objects = (holdable.is_plain_data(x) and not scalar_type_of(x) for x in items)
    return len(items) > limits.SELECTED_OBJECTS and all(are_objects)


def _kind_of_data(item: Any) -> object:
    """What the items of a list must have in common for the graph to read them."""
    if can_hold(item):
        return (item.dtype, item.ndim) if item.flags.c_contiguous and item.flags.writeable else None
    if type(item) is tuple:
        fields = tuple(map(scalar_type_of, item))
        return fields if len(fields) > 1 and all(fields) else None
    return "number" if scalar_type_of(item) else None


def _are_plain_objects(items: list[Any]) -> bool:
    """Whether they hold no array or function, for which unrolling gives better code."""
    found = items[:: 1 + len(items) // 8]
    for _ in range(3):
        if not all(map(holdable.is_plain_data, found)):
            return False
        found = [x for x in gc.get_referents(*found) if not isinstance(x, type)][:256]
    return True


def new_list(t: Trace, items: Iterable[Var]) -> List:
    return t.new(List(list), Items(tuple(items)))


def real_list(t: Trace, made: Value, *sources: item_types.Container) -> List:
    """One that this step has made, of the members of those."""
    builtin_calls.absorb(t, result := t.new(List(list), Real(made)), *sources)
    return result


def split_real(t: Trace, source: AnySequence, before: int, after: int) -> list[Var]:
    """What a starred assignment gives."""
    count, whole = source.count(t), source.as_real(t)
    t.expect("greater_equal", count, before + after, "there are enough items to unpack")
    first = [source.item_at(t, k) for k in range(before)]
    last = [source.item_at(t, count - after + k) for k in range(after)]
    rest = builtin_calls.sliced(t, whole, whole.cls, slice(before, -after or None))
    if whole.cls is not list:
        rest = builtin_calls.read(t, list, rest, gives=list)
    return [*first, real_list(t, rest, whole), *last]


def copy_list(t: Trace, iterable: Var) -> List:
    if isinstance(source := data_model.model(t, iterable), AnyList) and source.is_real(t):
        whole = source.as_real(t)
        return real_list(t, builtin_calls.sliced(t, whole, list, slice(None)), whole)
    result = new_list(t, ())
    result.extend(t, iterable)
    return result


def _is_real_number(var: Var) -> bool:
    if type(var) is Value:
        return (type_ := variables.scalar_type(var)) is not None and type_.dtype.kind != "c"
    return type(var) in (int, float, bool)


def _is_backwards(t: Trace, reverse: Var) -> bool:
    direction = t.constant(reverse, "the direction of a sort")
    t.fold(sorted, (), reverse=direction)  # Python 3.11 takes only an integer.
    return bool(direction)


def sort(t: Trace, items: Sequence[Var], keys: Sequence[Var], reverse: Var) -> list[Var]:
    """The items in the order of their keys."""
    backwards = _is_backwards(t, reverse)
    keys = [t.look(key) for key in keys]
    if not any(type(key) is Value for key in keys):
        order = t.constant(tuple(keys), "what is sorted")
        if not all(type(key) in (int, float, str, tuple) for key in order):
            refuse("Only numbers and strings are sorted")
        positions = t.fold(sorted, range(len(items)), key=order.__getitem__, reverse=backwards)
        return [items[position] for position in positions]
    are_scalars = (variables.is_scalar(t.peek(item)) for item in items)
    is_simple = all(map(_is_real_number, keys)) and all(are_scalars)
    is_mixed = is_simple and any(
        len({t.class_of(t.peek(x)) for x in side}) > 1 for side in (keys, items)
    )
    if not is_simple or len(keys) > (limits.SORTED_MIXED if is_mixed else limits.UNROLLED_COUNT):
        refuse("A long list, or one of objects, is sorted by the data", "data-dependent-value")

    def holds(compare: Callable[..., Any], a: Var, b: Var) -> Value:
        answer = data_model.immediate(data_model.call(t, compare, [a, b]), "sorted")
        return t.value(data_model.immediate(data_model.call(t, operator.truth, [answer]), "sorted"))

    # Any stable sort gives Python's order, unless there is a NaN.
    for key in keys:
        t.b.check(holds(operator.eq, key, key), "no NaN is sorted")
    pairs: list[Var] = list(zip(keys, items, strict=True))
    for sweep in range(len(pairs)):
        for k in range(sweep % 2, len(pairs) - 1, 2):
            a, b = map(variables.children, pairs[k : k + 2])
            swap = holds(operator.gt if backwards else operator.lt, b[0], a[0])
            pairs[k : k + 2] = variables.children(merging.select(t, [swap], [(b, a), (a, b)]))
    return [variables.children(pair)[1] for pair in pairs]
