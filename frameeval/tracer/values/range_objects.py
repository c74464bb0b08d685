"""Ranges, whose bounds may not be known until the program runs."""

from __future__ import annotations

import operator

import numpy as np

from framejit.frameeval.tracer.data_model import handles, models
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace, will_raise
from framejit.frameeval.tracer.values import op_calls, range_arithmetic
from framejit.frameeval.tracer.values.constants import Constant
from framejit.frameeval.tracer.values.containers.subscripts import checked_index
from framejit.frameeval.tracer.values.iterators import Counter, Cursor, Indexed, new_iterator
from framejit.frameeval.tracer.variables import (
    Compound,
    Obj,
    Var,
    children,
    is_atom,
    is_numeric,
    is_scalar_union,
)
from framejit.shapes import Size, fits_int64


class AnyRange(Indexed):
    def bounds(self, t: Trace) -> tuple[Size, Size, Size]:
        names = "start", "stop", "step"
        start, stop, step = (t.size(getattr(self.var, name)) for name in names)
        return start, stop, range_arithmetic.unit_pinned(t, step)

    def count(self, t: Trace) -> Size:
        return range_arithmetic.length(t, *self.bounds(t))

    def item_at(self, t: Trace, position: Size) -> Var:
        start, stop, step = self.bounds(t)
        found, ascends = start + position * step, range_arithmetic.ascends(t, step)
        t.b.assume(t.b.compare("less" if ascends else "greater", found, stop))
        return t.integer(found)

    def get_item(self, t: Trace, index: Var) -> Result:
        if type(bounds := t.look(index)) is slice:
            return self._sliced(t, *map(t.look, children(bounds)))
        return self.item_at(t, checked_index(t, index, self.count(t), "range object"))

    def _sliced(self, t: Trace, first: Var, end: Var, stride: Var) -> Var:
        if type(self.var) is range and all(map(is_atom, (first, end, stride))):
            return t.fold(operator.getitem, self.var, slice(first, end, stride))
        pace = 1 if stride is None else t.size(stride)
        t.expect("not_equal", pace, 0, "the step of a slice is not zero")
        low, high = (None if each is None else t.size(each) for each in (first, end))
        return Range(*map(t.integer, range_arithmetic.sliced(t, self.bounds(t), low, high, pace)))

    def search(self, t: Trace, wanted: Var) -> Result:
        if is_numeric(wanted) and issubclass(t.class_of(wanted), int | np.integer):
            position = t.size(wanted)
            return range_arithmetic.contains(t, *self.bounds(t), position)
        return super().search(t, wanted)

    def iterate(self, t: Trace, backwards: bool = False) -> Obj:
        """It holds its next item, or its next index if the item after the last may not fit."""
        bounds = self.bounds(t)
        ordered = range_arithmetic.reversed_bounds(t, *bounds) if backwards else bounds
        if ordered is not None and range_arithmetic.can_pass(t, *ordered[1:]):
            return new_iterator(t, Counter(None, *map(t.integer, ordered)))
        whole = Range(*map(t.integer, bounds))
        if backwards:
            return new_iterator(t, Cursor(whole, t.integer(self.count(t) - 1), -1, -1))
        count = t.b.size_function("maximum", range_arithmetic.count(t, *bounds), 0)
        return new_iterator(t, Cursor(whole, 0, t.integer(count), 1))


@models(range)
class ConstantRange(AnyRange, Constant):
    def length(self, t: Trace) -> Result:
        return t.fold(len, self.var)


class Range(Compound, AnyRange):
    cls = range
    is_foldable = is_boxable = True
    start: Var
    stop: Var
    step: Var

    def attribute(self, t: Trace, name: str) -> Result:
        is_bound = name in ("start", "stop", "step")
        return getattr(self, name) if is_bound else super().attribute(t, name)


def with_variable_bounds(var: Var) -> Var:
    """A constant range as one that a function can take with others, bound by bound."""
    bounds = (var.start, var.stop, var.step) if type(var) is range else ()
    return Range(*bounds) if bounds and all(map(fits_int64, bounds)) else var


@handles(range)
def _new_range(t: Trace, *args: Var) -> Var:
    if not 1 <= len(args) <= 3:
        will_raise("`range` takes one to three arguments")
    sizes = [
        t.size(op_calls.call(t, operator.index, arg) if is_scalar_union(t.peek(arg)) else arg)
        for arg in args
    ]
    if all(isinstance(size, int) for size in sizes):
        return t.fold(range, *sizes)
    start, stop, step = (0, sizes[0], 1) if len(sizes) == 1 else (*sizes, 1)[:3]
    t.expect("not_equal", step, 0, "the step of a range is not zero")
    return Range(*map(t.integer, (start, stop, step)))
