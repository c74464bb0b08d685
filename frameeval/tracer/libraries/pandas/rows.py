"""A frame's rows: `itertuples`, `iterrows`, and `iloc` or `loc` with one key.

A row is its numbers, each loaded from its column, so those that the program does not use cost
nothing. Only its other elements, such as strings, stay in the frame until they are wanted: no graph
can have changed those. Where pandas gives a view of the frame, the numbers stay there too.
"""

from __future__ import annotations

import operator

import numpy as np
import pandas as pd

from framejit.frameeval.tracer import variables
from framejit.frameeval.tracer.data_model import Object
from framejit.frameeval.tracer.libraries.pandas import labels, objects, storage
from framejit.frameeval.tracer.libraries.pandas.objects import Table
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values import op_calls
from framejit.frameeval.tracer.values.containers.sequences import AnySequence
from framejit.frameeval.tracer.values.iterators import Cursor, Indexed, new_iterator
from framejit.frameeval.tracer.variables import Application, Compound, Obj, Var, Vars
from framejit.interop import pandas_objects
from framejit.interop.pandas_objects import ColumnKey
from framejit.ir import Value
from framejit.shapes import Size

_MAKING_A_TUPLE, _MAKING_A_ROW, _READING = 500, 20_000, 1_800  # nanoseconds


def column_labels(t: Trace, frame: Obj, name: str) -> tuple[str | int, ...]:
    found = objects.read_constant(t, pandas_objects.column_labels, frame, "columns")
    return found or objects.leave(f"DataFrame.{name}")


def _columns(t: Trace, frame: Obj, name: str) -> list[Value | None]:
    """The array of each that holds numbers."""
    keys = (ColumnKey(label) for label in column_labels(t, frame, name))
    return [storage.numbers_of(t, frame, key) for key in keys]


def _iterable_index(t: Trace, frame: Obj, name: str) -> labels.Index:
    index = labels.index_of(t, frame)
    return index if index and index.can_be_iterated(t) else objects.leave(f"DataFrame.{name}")


# `itertuples`


class Cell(labels.Unmade):
    frame: Obj
    number: int
    position: Var

    def construction(self) -> Application:
        return Application(pandas_objects.cell, (self.frame, self.number, self.position))


class Record(Compound, AnySequence):
    """A named tuple whose class pandas has yet to make."""

    cls = variables.UnknownClass
    name: str
    labels: tuple[str | int, ...]
    fields: Vars

    def construction(self) -> Application:
        return Application(pandas_objects.record, (self.name, self.labels, *self.fields))

    def items(self, t: Trace) -> Vars:
        return self.fields

    def attribute(self, t: Trace, name: str) -> Result:
        names = pandas_objects.record_class(self.name, self.labels)._fields
        return self.fields[names.index(name)] if name in names else objects.leave(name)


class Tuples(Compound, Indexed):
    cls = map
    frame: Obj
    has_index: bool
    name: str | None

    def construction(self) -> Application:
        method = Application(getattr, (self.frame, "itertuples"))
        return Application(operator.call, (method, self.has_index, self.name))

    def count(self, t: Trace) -> Size:
        return labels.row_count(t, self.frame)

    def item_at(self, t: Trace, position: Size) -> Var:
        names = column_labels(t, self.frame, "itertuples")
        fields = [
            Cell(self.frame, number, t.integer(position))
            if array is None
            else storage.python_element(t, array, position)
            for number, array in enumerate(_columns(t, self.frame, "itertuples"))
        ]
        if self.has_index:
            fields.insert(0, _iterable_index(t, self.frame, "itertuples").item_at(t, position))
            names = ("Index", *names)
        t.spare(_MAKING_A_TUPLE)
        return tuple(fields) if self.name is None else Record(self.name, names, tuple(fields))


def iterate_tuples(t: Trace, frame: Obj, has_index: bool, name: str | None) -> Obj:
    if has_index:
        _iterable_index(t, frame, "itertuples")
    names = column_labels(t, frame, "itertuples")
    if name is not None:
        t.fold(pandas_objects.record_class, name, names)
    return Tuples(frame, has_index, name).iterate(t)


# Rows as Series


def _is_one_block(t: Trace, frame: Obj) -> bool:
    return t.look(objects.read(t, pandas_objects.whole_array, frame, "values")) is not None


def _dtype_of_rows(t: Trace, frame: Obj, name: str) -> np.dtype[np.generic]:
    code = objects.read_constant(t, pandas_objects.row_dtype, frame, "dtype of rows")
    return np.dtype(code) if code else objects.leave(f"DataFrame.{name}")


class RowItems(storage.Sharing):
    """Of a `Row`. It has the items of the columns in `numbers`, which are none if it is a view."""

    frame: Obj
    is_iterated: bool
    shares: bool
    numbers: tuple[int, ...]
    position: Var
    items: Vars

    def construction(self) -> Application:
        make = pandas_objects.iterated_row if self.is_iterated else pandas_objects.row_at
        return Application(make, (self.frame, self.numbers, *self.parts))

    def shared_with(self) -> Obj | None:
        return self.frame if self.shares else None


class Row(Table, Object):
    def _held(self, t: Trace) -> RowItems:
        contents = t.contents(self)
        assert isinstance(contents, RowItems)
        return contents

    def get_by(self, t: Trace, way: str, key: Var) -> Result:
        held, name = self._held(t), way or "__getitem__"
        names = column_labels(t, held.frame, "iloc")
        wanted = objects.constant_key(t, key, f"Series.{name}")
        if objects.is_by_position(way):
            is_found = wanted in range(-len(names), len(names))
            number = int(wanted) % len(names) if is_found else None
        else:  # pandas 2 may take an integer as a position
            number = names.index(wanted) if type(wanted) is str and wanted in names else None
        t.spare(_MAKING_A_ROW // 2 + _READING)
        if number in held.numbers:
            return held.items[held.numbers.index(number)]
        array = None if number is None else _columns(t, held.frame, "iloc")[number]
        return (
            self.leave(name) if array is None else storage.element(t, array, t.size(held.position))
        )

    def other_attribute(self, t: Trace, name: str) -> Result:
        return self.get_item(t, name) if self.is_free_name(t, name) else self.leave(name)


def _as_in_row(t: Trace, item: Var, dtype: np.dtype[np.generic], is_iterated: bool) -> Var:
    if dtype.kind != "O":
        return op_calls.call(t, dtype.type, item)
    return op_calls.call(t, np.ndarray.item, item) if is_iterated else item


def row_at(t: Trace, frame: Obj, position: Size) -> Var:
    """The position is in range."""
    dtype, is_view = _dtype_of_rows(t, frame, "iloc"), _is_one_block(t, frame)
    items = {
        number: _as_in_row(t, storage.element(t, array, position), dtype, False)
        for number, array in enumerate(_columns(t, frame, "iloc"))
        if array is not None and not is_view
    }
    held = RowItems(frame, False, is_view, (*items,), t.integer(position), (*items.values(),))
    return t.new(Row(pd.Series), held)


class Rows(Compound, Indexed):
    """What `iterrows` goes through: the frame's `values`, which may be a copy."""

    frame: Obj
    numbers: tuple[int, ...]  # of the columns that have been copied
    copies: Vars

    def count(self, t: Trace) -> Size:
        return labels.row_count(t, self.frame)

    def item_at(self, t: Trace, position: Size) -> Var:
        frame, dtype = self.frame, _dtype_of_rows(t, self.frame, "iterrows")
        arrays = dict(zip(self.numbers, self.copies, strict=True))
        if not arrays and objects.options(t).copies_on_write:  # The row is a copy all the same.
            arrays = dict(enumerate(_columns(t, frame, "iterrows")))
        loaded = [storage.element(t, t.look_as(x, Value), position) for x in arrays.values()]
        if dtype.kind == "O":  # Beside nothing but NaNs, strings or dates set the row's dtype.
            is_mixed: Var = False
            for item in loaded:
                is_number = op_calls.call(t, operator.eq, item, item)
                is_mixed = op_calls.call(t, operator.or_, is_mixed, is_number)
            storage.check(t, is_mixed, "a row has a number")
        items = tuple(_as_in_row(t, item, dtype, True) for item in loaded)
        held = RowItems(frame, True, not self.numbers, (*arrays,), t.integer(position), items)
        label = _iterable_index(t, frame, "iterrows").item_at(t, position)
        t.spare(_MAKING_A_ROW)
        return label, t.new(Row(pd.Series), held)


class RowCursor(Cursor, storage.Sharing):
    """Making all the rows that it has passed, only to skip them, would take as long as ever."""

    @property
    def _rows(self) -> Rows:
        assert isinstance(self.sequence, Rows)
        return self.sequence

    def shared_with(self) -> Obj | None:
        return None if self._rows.numbers else self._rows.frame

    def construction(self) -> Application:
        fixed = self._rows.frame, self._rows.numbers
        return Application(pandas_objects.rows_from, (*fixed, self.position, *self._rows.copies))


def iterate_rows(t: Trace, frame: Obj) -> Obj:
    _iterable_index(t, frame, "iterrows")
    _dtype_of_rows(t, frame, "iterrows")
    columns = {k: x for k, x in enumerate(_columns(t, frame, "iterrows")) if x is not None}
    if not columns:
        objects.leave("DataFrame.iterrows")
    copied = {} if _is_one_block(t, frame) else columns
    rows = Rows(frame, (*copied,), tuple(op_calls.call(t, np.copy, x) for x in copied.values()))
    return new_iterator(t, RowCursor(rows, 0, t.integer(rows.count(t)), 1))
