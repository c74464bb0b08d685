"""Tuples and slices, and what lists have in common with tuples."""

from __future__ import annotations

import operator
from typing import Any

from framejit.frameeval.guesses import places
from framejit.frameeval.resume import container_polyfills, polyfills
from framejit.frameeval.tracer import builtin_calls, data_model, heap, limits, variables
from framejit.frameeval.tracer.builtin_calls import COMPARISONS, or_else
from framejit.frameeval.tracer.data_model import Lower, Object, Wrapper
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import boxing, item_types, real_lists
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values.containers.subscripts import checked_index, choose_item
from framejit.frameeval.tracer.values.iterators import Indexed
from framejit.frameeval.tracer.variables import Outside, Reference, Var, Vars
from framejit.guards.sources import EMPTY
from framejit.ir import Value
from framejit.ir.types import scalar_type_of
from framejit.shapes import Size


class AnySequence(Indexed):
    """What tuples, named tuples and lists share."""

    def items(self, t: Trace) -> Vars:
        raise NotImplementedError

    def made_of(self, t: Trace, items: Vars) -> Var:
        """What a slice or a repetition of it is."""
        return items

    def is_real(self, t: Trace) -> bool:
        """Whether only the graph can read it."""
        return False

    def as_real(self, t: Trace) -> item_types.Container:
        return builtin_calls.real_tuple(t, self.items(t))

    def real_result(self, t: Trace, made: Value, *sources: item_types.Container) -> Var:
        """A real slice or repetition of it, which holds items of those."""
        return builtin_calls.born(t, tuple, made, *sources)

    def known_items(self, t: Trace) -> Vars | None:
        return None if self.is_real(t) else self.items(t)

    def count(self, t: Trace) -> Size:
        return real_lists.length(t, self.as_real(t)) if self.is_real(t) else len(self.items(t))

    def holds_objects(self, t: Trace) -> bool:
        if (parts := self.known_items(t)) is None:
            return False
        examples = (part.example if type(part) is Outside else part for part in parts)
        if len(parts) <= limits.UNROLLED_COUNT or any(map(variables.is_array, parts)):
            return True
        return not all(map(variables.is_numeric, examples))

    def item_at(self, t: Trace, position: Size) -> Var:
        parts = self.items(t)
        if isinstance(position, int):
            return parts[position]
        index = t.b.size_value(position)
        types_ = set(map(scalar_type_of, parts))
        if len(types_) == 1 and (type_ := types_.pop()) is not None:
            return variables.plain(t.b.table(parts, index, type_))
        if not all(variables.is_scalar(t.peek(part)) for part in parts):
            t.prefer_constant_index(position)
            # The first frame of a recursion that is called has to serve for any of its calls.
            will_vary = t.entered_in_loop or t.state.frames[0].program in t.feedback.called
            if index.hint is not None and not will_vary:
                return parts[t.b.static(index, "an index into a sequence of objects")]
        tests = [t.b.compare("equal", position, k) for k in range(len(parts) - 1)]
        return choose_item(t, tests, parts)

    def get_item(self, t: Trace, index: Var) -> Result:
        if type(bounds := t.look(index)) is not slice:
            name = "list" if self.is_resizable else "tuple"
            return self.item_at(t, checked_index(t, index, self.count(t), name))

        def held() -> Var:
            parts, constant = self.items(t), t.constant(index, "a slice of a list or tuple")
            return self.made_of(t, t.fold(operator.getitem, parts, constant))

        def real() -> Var:
            whole = self.as_real(t)
            return self.real_result(t, builtin_calls.sliced(t, whole, whole.cls, bounds), whole)

        return real() if self.is_real(t) else or_else(t, held, real)

    def search(self, t: Trace, wanted: Var) -> Result:
        if self.is_real(t) and is_found_in_c(t, self.as_real(t), wanted):
            return is_among(t, self.as_real(t), wanted)
        for each in self.known_items(t) or ():
            if variables.same(t.peek(each), wanted) and type(wanted) is not Value:
                return True
            _refuse_identity_shortcut(t, each, wanted)
        items = self.known_items(t)
        if items is None or any(_may_be_old_nan(t, t.peek(each)) for each in items):
            heap.leave_nan(t, wanted)
        has_references = any(type(x) is Reference for x in (wanted, *(self.known_items(t) or ())))
        if has_references or (isinstance(wanted, Object) and self.known_items(t) is None):
            return data_model.polyfill(t, polyfills.contains_object, self.var, wanted)
        return super().search(t, wanted)

    def repeated(self, t: Trace, count: Size) -> Var:
        def held() -> Var:
            parts, times = self.items(t), t.constant(t.integer(count), "the number of repeats")
            if times * len(parts) > 16 * limits.VIRTUAL_ITEMS:
                refuse("The sequence is too long", "limit")
            return self.made_of(t, parts * times)

        def real() -> Var:
            whole = self.as_real(t)
            made = builtin_calls.read(t, operator.mul, whole, t.integer(count), gives=whole.cls)
            return self.real_result(t, made, whole)

        return real() if self.is_real(t) else or_else(t, held, real)

    def joined(self, t: Trace, other: AnySequence) -> Var:
        if not (self.is_real(t) or other.is_real(t)):
            return self.items(t) + other.items(t)
        both = self.as_real(t), other.as_real(t)
        return self.real_result(
            t, builtin_calls.read(t, operator.add, *both, gives=both[0].cls), *both
        )

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        other = right if left is self.var else left
        if name in ("mul", "imul") and not variables.is_array(other):
            in_place = name == "imul" and left is self.var and self.is_resizable
            return EMPTY if in_place else self.repeated(t, t.size(other))
        second = data_model.model_of(right)
        if left is not self.var or not isinstance(second, AnySequence):
            return EMPTY
        if self.is_resizable != second.is_resizable:
            return EMPTY
        if name not in COMPARISONS:
            return self.joined(t, second) if name in ("add", "iadd") else EMPTY
        if self.is_real(t) or second.is_real(t):
            return builtin_calls.compared(t, name, self._to_compare(t), second._to_compare(t))
        ours, theirs = self.items(t), second.items(t)
        for x, y in zip(ours, theirs, strict=False):
            _refuse_identity_shortcut(t, x, y)
        compare = getattr(operator, name)
        return data_model.polyfill(t, polyfills.compare_sequences, compare, ours, theirs)

    def _to_compare(self, t: Trace) -> item_types.Container:
        return self.as_real(t)

    def as_operand(self, t: Trace, lower: Lower) -> Any:
        return tuple(map(lower, self.items(t)))

    def _searched(self, t: Trace, method: str, args: Vars) -> Result:
        wanted = tuple(data_model.operand(t, arg) for arg in args)
        if len(wanted) == 1 and self.is_real(t):
            if is_found_in_c(t, self.as_real(t), wanted[0]):
                return position_or_count(t, self.as_real(t), method, wanted[0])
            if method == "index" and data_model.model_of(t.look(args[0])).is_user_defined:
                return data_model.polyfill(t, container_polyfills.index_of_object, self.var, *args)
        if (
            len(wanted) == 1
            and variables.is_numeric(wanted[0])
            and not variables.is_array(wanted[0])
        ):
            items = self.known_items(t)
            if items is None or not variables.is_constant((*wanted, *map(t.peek, items))):
                if items is None:
                    heap.leave_nan(t, args[0])
                search = polyfills.index_of if method == "index" else polyfills.count_of
                return data_model.polyfill(t, search, self.var, *wanted)
        constants = t.constant(self.items(t), "an item that is searched")
        return t.fold(getattr(constants, method), *t.constant(args, "what is searched for"))

    def method_index(self, t: Trace, *args: Var) -> Result:
        return self._searched(t, "index", args)

    def method_count(self, t: Trace, *args: Var) -> Result:
        return self._searched(t, "count", args)


def is_found_in_c(t: Trace, sequence: item_types.Container, wanted: Var) -> bool:
    """A loop of the graph's own is quicker for a number, and can inline an `__eq__`."""
    if variables.is_numeric(wanted) or isinstance(wanted, Object | variables.Union):
        return False
    kinds = t.heap_types.read(heap.referent_of(t, sequence).members)
    return all(map(places.is_plain_member, kinds))


def is_among(t: Trace, sequence: item_types.Container, wanted: Var) -> Var:
    position = t.size(builtin_calls.find(t, sequence, wanted))
    return variables.plain(t.b.compare("less", position, real_lists.length(t, sequence)))


def position_or_count(t: Trace, sequence: item_types.Container, method: str, wanted: Var) -> Value:
    found = builtin_calls.find(t, sequence, wanted, counts=method == "count")
    if method != "count":
        t.expect("less", t.size(found), real_lists.length(t, sequence), "an item is there")
    return found


def _refuse_identity_shortcut(t: Trace, a: Var, b: Var) -> None:
    """Containers take an object to equal itself, which `==` does not say of arrays and NaN."""
    a, b = t.peek(a), t.peek(b)
    if a is b and type(a) is Value and (a.is_array or (a.is_scalar and a.dtype.kind in "fc")):
        refuse("A container is compared by the identity of an item")
    if _may_be_old_nan(t, a) and _may_be_old_nan(t, b):
        heap.leave_nan(t, a)


def _may_be_old_nan(t: Trace, var: Var) -> bool:
    """One that the graph computes is a new object, which no other is."""
    return heap.may_be_nan(var) and (type(var) is not Value or var in t.inputs.source_of)


@data_model.models(tuple)
class Tuple(Wrapper[Vars], AnySequence):
    def items(self, t: Trace) -> Vars:
        return self.var

    def item_at(self, t: Trace, position: Size) -> Var:
        if not isinstance(position, int) and (whole := real_lists.long_tuple(t, self.var)):
            return real_lists.read(t, whole, position)
        return super().item_at(t, position)


class RealSequence(AnySequence):
    """A list, or a tuple whose length depends on the data."""

    @property
    def var(self) -> Any:
        """A `List`, or a `Reference`."""
        return self

    def is_real(self, t: Trace) -> bool:
        return True

    def as_real(self, t: Trace) -> item_types.Container:
        boxing.materialise(t, self.var)
        return self.var

    def items(self, t: Trace) -> Vars:
        detail = f"The length of this {self.var.cls.__name__} is not known until the program runs"
        refuse(detail, "data-dependent-value")


class TupleReference(Wrapper[Reference], RealSequence):
    def item_at(self, t: Trace, position: Size) -> Var:
        return real_lists.read(t, self.var, position)


@data_model.models(slice)
class Slice(Wrapper[slice]):
    def attribute(self, t: Trace, name: str) -> Result:
        is_bound = name in ("start", "stop", "step")
        return getattr(self.var, name) if is_bound else super().attribute(t, name)

    def as_operand(self, t: Trace, lower: Lower) -> Any:
        return slice(*map(lower, variables.children(self.var)))
