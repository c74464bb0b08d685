"""Indexes, and the position of a label in one.

An integer is found by arithmetic in a `RangeIndex`, and by bisection in any other. A constant
string is found by a guard. A date or a string that was itself taken from the index is never made:
it carries its position along. A label that is missing fails a check, and pandas then raises or
adds the row.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import NoReturn

import numpy as np
import pandas as pd

from framejit.frameeval.tracer import variables
from framejit.frameeval.tracer.data_model import Model, Object
from framejit.frameeval.tracer.libraries.pandas import objects, storage
from framejit.frameeval.tracer.libraries.pandas.objects import PandasObject
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import boxing
from framejit.frameeval.tracer.trace import Lazy, Trace
from framejit.frameeval.tracer.values import op_calls, range_arithmetic
from framejit.frameeval.tracer.values.iterators import Indexed
from framejit.frameeval.tracer.variables import Application, Obj, Outside, Var
from framejit.guards.conditions import SameObject
from framejit.interop import pandas_objects
from framejit.ir import Value
from framejit.shapes import Size

_FOUND = "a label is in the index"
_TAKING_A_LABEL, _MAKING_A_TIMESTAMP = 400, 3_000  # nanoseconds


class Unmade(Lazy, Model):
    """An object that only pandas can make. It can be passed on, but looking at it is a break."""

    cls = variables.UnknownClass

    def box(self, t: Trace, box: Callable[[Var], Value]) -> Value:
        made = self.construction()
        return boxing.allocate(t, made.function, list(map(box, made.args)))

    def evaluate(self, t: Trace) -> NoReturn:
        objects.leave("a label or an element that is not a number")


class Label(Unmade):
    index: Index
    position: Var

    def construction(self) -> Application:
        return Application(operator.getitem, (self.index, self.position))


def integer_in(t: Trace, key: Var) -> Size | None:
    """A bool is not an integer to pandas."""
    if isinstance(t.narrow(key), Unmade):
        return None
    cls = t.class_of(key)
    is_integer = cls is int or (issubclass(cls, np.integer) and np.dtype(cls).kind in "iu")
    return t.size(key) if is_integer else None


def _length(t: Trace, index: Outside | Obj) -> Size:
    count = t.size(objects.read(t, len, index, "len"))
    t.expect("greater_equal", count, 0, "a length is not negative")
    return count


class Index(PandasObject, Indexed, Object):
    def count(self, t: Trace) -> Size:
        return _length(t, self)

    def _range(self, t: Trace) -> tuple[Size, int]:
        """The start and the step of a `RangeIndex`."""
        whole = t.inputs.attribute(self, "_range")
        t.class_of(whole)
        start, step = (t.inputs.attribute(whole, name) for name in ("start", "step"))
        # Most start at 0, which as a constant keeps a label and its position one and the same.
        is_usual = start.example == 0 and not t.inputs.has_changed(start.source, 0)
        first = t.constant(start, "the start of an index") if is_usual else t.size(start)
        return first, t.constant(step, "the step of an index")

    def _numbers(self, t: Trace) -> Value | None:
        objects.options(t)
        array = t.look(objects.read(t, pandas_objects.index_array, self, "values"))
        return array if variables.is_array(array) else None

    def label_at(self, t: Trace, position: Size, is_iterated: bool) -> Var:
        """The position is in range. Iterating gives Python's numbers in place of NumPy's."""
        if self.cls is pd.RangeIndex:
            start, step = self._range(t)
            return t.integer(start + position * step)
        if (array := self._numbers(t)) is not None:
            return (storage.python_element if is_iterated else storage.element)(t, array, position)
        if not self._finds_own_labels(t):
            self.leave("__getitem__")
        return Label(self, t.integer(position))

    def _finds_own_labels(self, t: Trace) -> bool:
        return bool(t.look(objects.read(t, pandas_objects.finds_own_labels, self, "is_simple")))

    def item_at(self, t: Trace, position: Size) -> Var:
        return self.label_at(t, position, is_iterated=True)

    def can_be_iterated(self, t: Trace) -> bool:
        is_numeric = self.cls is pd.RangeIndex or self._numbers(t) is not None
        return is_numeric or self._finds_own_labels(t)

    def iterate(self, t: Trace, backwards: bool = False) -> Obj:
        objects.require_own(t, self.cls, "__iter__")
        if backwards or not self.can_be_iterated(t):
            self.leave("__iter__")
        return Indexed.iterate(self, t)

    def length(self, t: Trace) -> Result:
        objects.require_own(t, self.cls, "__len__")
        return t.integer(self.count(t))

    def in_range(self, t: Trace, position: Size) -> Size:
        """A position that may count from the end, as one that does not."""
        count, why = self.count(t), "a position is in range"
        t.expect("greater_equal", position, -count, why)
        t.expect("less", position, count, why)
        if t.b.ensures(position, "a position is not negative"):
            return position
        return t.b.size_function("remainder", position, count)

    def get_item(self, t: Trace, index: Var) -> Result:
        objects.require_own(t, self.cls, "__getitem__")
        if (position := integer_in(t, index)) is None:
            self.leave("__getitem__")
        label = self.label_at(t, self.in_range(t, position), is_iterated=False)
        t.spare(_TAKING_A_LABEL)
        return label

    def has_same_labels(self, t: Trace, other: Index) -> bool:
        """False may also mean that only comparing every label would tell."""
        if self is other:
            return True
        if self.cls is other.cls is pd.RangeIndex:
            (start, step), (other_start, other_step) = self._range(t), other._range(t)
            pairs = (start, other_start), (self.count(t), other.count(t))
            tests = (t.b.compare("equal", *pair) for pair in pairs)
            why = "two indexes are equal"
            return step == other_step and all(t.b.decide(test, True, why) for test in tests)
        # An index shares this token with its views.
        own, others = (t.inputs.attribute(each, "_id") for each in (self, other))
        are_same = own.example is others.example
        t.inputs.require(SameObject(own.source, others.source, are_same), others.source)
        return are_same and t.class_of(own) is object

    def position_of(self, t: Trace, label: Var) -> Size | None:
        """None if it is for pandas to find."""
        label = t.choose(label)
        if isinstance(label, Label):
            t.spare(_MAKING_A_TIMESTAMP)
            return t.size(label.position) if self.has_same_labels(t, label.index) else None
        if (number := integer_in(t, label)) is not None:
            find = self._in_range_index if self.cls is pd.RangeIndex else self._by_bisection
            return find(t, number)
        if type(label) is str or (type(label) is Outside and t.class_of(label) is str):
            text = str(objects.constant_key(t, label, "Index.get_loc"))
            found = objects.read(t, pandas_objects.LabelPosition(text), self, f"{text!r} in ")
            return None if t.look(found) is None else t.size(found)
        return None

    def _in_range_index(self, t: Trace, label: Size) -> Size:
        (start, step), count = self._range(t), self.count(t)
        if step != 1:
            is_in = range_arithmetic.contains(t, start, start + count * step, step, label)
            t.b.check(t.value(is_in), _FOUND)
            return t.b.size_function("floor_divide", label - start, step)
        t.expect("greater_equal", label, start, _FOUND)
        t.expect("less", label, start + count, _FOUND)
        return label - start

    def _by_bisection(self, t: Trace, label: Size) -> Size | None:
        table = t.look(objects.read(t, pandas_objects.sorted_labels, self, "sorted"))
        if not variables.is_array(table):
            return None
        ordered = op_calls.call(t, operator.getitem, table, 0)
        place = t.size(op_calls.call(t, np.searchsorted, ordered, t.integer(label)))
        t.expect("equal", t.size(storage.element(t, table, 0, place)), label, _FOUND)
        return t.size(storage.element(t, table, 1, place))


def index_of(t: Trace, table: Obj | None) -> Index | None:
    """None for a kind that is not known, such as a `MultiIndex`."""
    index = table and t.look(storage.axis(t, table, -1))
    return index if isinstance(index, Index) else None


def row_count(t: Trace, table: Obj) -> Size:
    index = storage.axis(t, table, -1)
    if not t.class_of(index).__module__.startswith("pandas"):
        objects.leave("len")
    return _length(t, index)


def position_in(t: Trace, table: Obj | None, way: str, key: Var) -> Size | None:
    """Of one row. It may count from the end, and may be out of range, only if the key is one."""
    if objects.is_by_position(way):
        return integer_in(t, key)
    index = index_of(t, table)
    return index.position_of(t, key) if index else None
