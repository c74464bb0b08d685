"""Structured arrays, their records, and the fields that are not aligned with their elements."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from framejit import ops
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.resume import array_forms
from framejit.frameeval.tracer import error_modes, variables
from framejit.frameeval.tracer.array_kinds import text_fields, times, wrappers
from framejit.frameeval.tracer.array_kinds.wrappers import (
    Arguments,
    Options,
    Wrapped,
    WrappedArray,
    call,
    compute,
    functions,
    is_among,
)
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values import op_calls
from framejit.frameeval.tracer.values.iterators import Indexed
from framejit.frameeval.tracer.variables import Application, Var, Vars
from framejit.guards.sources import EMPTY
from framejit.ir import DType, Value
from framejit.ir.nesting import leaves, mapped
from framejit.ir.types import is_supported
from framejit.ops.encoded import packing
from framejit.shapes import Size

_ALL = slice(None)
_FIELD_TIMES: dict[type, int] = {np.void: 200, np.record: 1_500}  # NumPy's, in nanoseconds
# Under this name a cast warns as it does in NumPy's assignments.
_PUT, _PACK = (ops.Row("operator.setitem", each) for each in (packing.put, packing.packed))


def scalar_fields(dtype: DType, start: int = 0) -> Iterator[tuple[int, DType]]:
    """The offset and dtype of each field that has none of its own. It may be a subarray."""
    if not dtype.base.names:
        yield start, dtype
        return
    for offset in range(start, start + dtype.itemsize, dtype.base.itemsize or 1):
        for name in dtype.base.names:
            field, inner = _field_of(dtype.base, name)
            yield from scalar_fields(field, offset + inner)


def _field_of(dtype: DType, name: str) -> tuple[DType, int]:
    if not dtype.fields or name not in dtype.fields:
        refuse(f"There is no field `{name}`", "unsupported-argument")
    return dtype.fields[name][:2]


def is_record_dtype(dtype: DType) -> bool:
    if not dtype.names or dtype.hasobject or not dtype.itemsize or dtype.metadata is not None:
        return False
    inner = (dtype[name] for name in dtype.names)
    return (
        dtype.type in (np.void, np.record)
        and all(
            each.itemsize and (each.base.names is None or is_record_dtype(each.base))
            for each in inner
        )
        and not any(each.base.metadata for _, each in scalar_fields(dtype))
    )


def is_readable(dtype: DType) -> bool:
    """Whether it is of numbers or times."""
    return times.is_time_dtype(dtype) or (dtype.kind != "V" and is_supported(dtype))


def unit_of(dtype: DType) -> DType:
    """Fields that are all alike are the columns of one matrix, so that passes tell them apart."""
    fields = list(scalar_fields(dtype))
    first, *others = {array_forms.stored_as(each.base).type: 0 for _, each in fields}
    unit = np.dtype(first)
    if not others and unit.kind in "iuf" and all(is_readable(each.base) for _, each in fields):
        if _is_aligned(dtype, unit.itemsize) and unit.itemsize >= 4:
            return unit
    return np.dtype(np.uint8)


def _is_aligned(dtype: DType, size: int) -> bool:
    fields = (_field_of(dtype, name) for name in dtype.names or ())
    inner = (offset % size == 0 and _is_aligned(field.base, size) for field, offset in fields)
    return dtype.itemsize % size == 0 and all(inner)


class Packed(WrappedArray):
    """An array that is held as its units: see `ops/encoded/packing.py`."""

    cls = np.ndarray
    priority = 1
    signature: tuple[object, ...]  # by which two are compared
    element: DType
    units: Var
    origin: Var  # see `array_forms.Origin`
    shared_dtype: Var  # the object from outside that NumPy would give it, if there is one

    @staticmethod
    def of(dtype: DType, units: Var, origin: Var = False, shared_dtype: Var = None) -> Packed:
        return Packed(array_forms.signature(dtype), dtype, units, origin, shared_dtype)

    @property
    def dtype(self) -> DType:
        return array_forms.private_copy(self.element)

    @property
    def storage(self) -> Value:
        assert type(self.units) is Value
        return self.units

    @property
    def ndim(self) -> int:
        return len(self.storage.shape) - 1

    def construction(self) -> Application:
        return Application(array_forms.packed_array, (self.element, *self.parts))

    def shape(self, t: Trace) -> tuple[Size, ...]:
        return self.storage.shape[:-1]

    def shaped(self, t: Trace) -> Var:
        return call(t, operator.getitem, self.units, (..., 0))

    def text_units(self) -> Var:
        return self.units if text_fields.is_text_dtype(self.element) else None

    def like(self, t: Trace, units: Value) -> Packed:
        if units.shape[-1] != 1 and t.b.size(units.array.strides[-1]) != 1:
            self.decline("indexing in this order")
        return Packed.of(
            self.element, units, wrappers.is_new(units, self.storage), self.shared_dtype
        )

    def field(self, t: Trace, name: str) -> Var:
        if any(map(error_modes.is_gradient, t.state.frames)):
            refuse("A gradient does not pass through the fields of records", "unsupported-array")
        dtype, offset = _field_of(self.element, name)
        units, base = compute(t, packing.field, self.units, offset, dtype), dtype.base
        if is_readable(base):
            if view := compute(t, packing.viewed_as, units, array_forms.stored_as(base)):
                return times.wrap(base, view, False) if base.kind in "mM" else view
        return Packed.of(base, units)

    def as_records(self) -> Packed:
        """With the dtype that a `recarray` gives it."""
        return Packed.of(np.dtype((np.record, self.element)), self.units)

    def _decoded(self, t: Trace, function: Any, units: Var) -> Var:
        if not is_readable(self.element):
            self.decline("reading")
        found = compute(t, function, units, array_forms.stored_as(self.element))
        return times.wrap(self.element, found, False) if self.element.kind in "mM" else found

    def _units_at(self, t: Trace, index: Any) -> Value:
        return call(t, operator.getitem, self.units, _with_units(index))

    def read(self, t: Trace, index: Any) -> Var:
        if type(index) is str:
            return self.field(t, index)
        if type(index) is list and index and all(type(name) is str for name in index):
            return Packed.of(wrappers.tried(operator.getitem, self.element, index), self.units)
        units = self._units_at(t, index)
        if not wrappers.picks_element(index, self.ndim):
            if len(units.shape) == 1 and not wrappers.is_basic(index):
                self.decline("indexing by 0-d arrays")
            if wrappers.is_basic(index) or not is_readable(self.element):
                return self.like(t, units)
            return call(t, np.copy, self._decoded(t, packing.unpacked, units))
        if self.text_units():
            return text_fields.Text(self.element.type, self.element.str, call(t, np.copy, units))
        if not self.element.names:
            return self._decoded(t, packing.load, units)
        position = tuple(t.integer(t.size(each)) for each in wrappers.items_of(index))
        return Record(self.element.type, None, self, position)

    def write(self, t: Trace, index: Any, value: Any) -> None:
        if type(index) is str:
            return call(t, operator.setitem, self.field(t, index), ..., value)
        if any(type(each) is str for each in leaves(index)):
            self.decline("assigning to several fields")
        if self.element.names:
            return self._write_records(t, index, value)
        if self.text_units():
            return self._store(
                t, index, call(t, np.copy, text_fields.units_of(t, value, self.element))
            )
        if not is_readable(self.element):
            self.decline("assignment")
        value, dtype = _unpacked(t, value), array_forms.stored_as(self.element)
        if self.element.kind in "mM":
            value = times.assigned(t, value, self.element)
        elif any(isinstance(each, Wrapped) for each in leaves(value)):
            self.decline("assigning another kind")
        if wrappers.picks_element(index, self.ndim):
            wrappers.dispatch(t, _PUT, [self._units_at(t, index), dtype, value], {})
        else:
            self._store(t, index, wrappers.dispatch(t, _PACK, [value, dtype], {}))

    def _store(self, t: Trace, index: Any, units: Value) -> None:
        """NumPy is particular about a value with more axes than its place."""
        if len(units.shape) > 1 and len(units.shape) > len(self._units_at(t, index).shape):
            self.decline("assigning an array with more axes")
        call(t, operator.setitem, self.units, _with_units(index), units)

    def _write_records(self, t: Trace, index: Any, value: Any) -> None:
        """What lies between the fields is not touched: it may be those of a wider array."""
        if isinstance(value, Record | Packed):
            source = value.alone(t) if isinstance(value, Record) else value
            if source.element != self.element or source.storage.dtype != self.storage.dtype:
                self.decline("assigning other records")
            units = call(t, np.copy, source.units)
        else:
            units = self._made_of(t, value).storage
        ranges = _filled_ranges(self.element, self.storage.dtype.itemsize)
        if ranges == [slice(0, self.storage.shape[-1])]:
            self._store(t, index, units)
        elif wrappers.is_basic(index):
            compute(t, packing.store_ranges, self._units_at(t, index), units, ranges)
        else:
            self.decline("assigning through an array")

    def _made_of(self, t: Trace, value: Any) -> Packed:
        """One new record, from a tuple of its fields or from a number for them all."""
        names = self.element.names or ()
        if type(value) is not tuple and variables.is_scalar(value := wrappers.chosen(t, value)):
            value = (value,) * len(names)
        if type(value) is not tuple or len(value) != len(names):
            self.decline("assigning this")
        units = call(t, np.zeros, self.storage.shape[-1], self.storage.dtype)
        made = Packed.of(self.element, units)
        for name, item in zip(names, value, strict=True):
            call(t, operator.setitem, made.field(t, name), (), item)
        return made

    def apply_row(self, t: Trace, row: ops.Row, args: Arguments, kwargs: Options) -> Var:
        if args and isinstance(first := args[0], Packed):
            if is_among(row, wrappers.SHAPE_QUERIES):
                return wrappers.dispatch(t, row, [first.shaped(t), *args[1:]], kwargs)
            if operator.getitem in row.functions:
                return first.read(t, _unpacked(t, args[1]))
            if operator.setitem in row.functions:
                first.write(t, _unpacked(t, args[1]), args[2])
                return None
            if len(args) == 1 and not kwargs:
                if is_among(row, functions("asarray asanyarray")):
                    return first
                if first.element.names and is_among(row, functions("copy array")):
                    order = "C" if np.ndarray.copy in row.functions else "K"
                    return first.like(t, call(t, np.copy, first.units, order))
            if any(function in wrappers.IN_PLACE for function in row.functions):
                updated = call(t, np.copy, _unpacked(t, first))
                first.write(t, ..., wrappers.dispatch(t, row, [updated, args[1]], {}))
                return first
        if self.text_units() and is_among(row, text_fields.EQUALITIES):
            return text_fields.compared(t, row.functions[0], self.element, *args)
        if np.concatenate in row.functions and len(args) == 1 and not kwargs and self.element.names:
            return self._concatenated(t, args[0])
        return self._on_copies(t, row, args, kwargs)

    def _concatenated(self, t: Trace, parts: Any) -> Var:
        alike = type(parts) in (tuple, list) and all(
            isinstance(x, Packed) and x.ndim and x.static == self.static for x in parts
        )
        if not alike or len({x.storage.dtype for x in parts}) > 1:
            self.decline("concatenate")
        joined = wrappers.tried(np.result_type, self.element, self.element)
        if array_forms.signature(joined) != self.signature:  # as it is not where there are gaps
            self.decline("concatenate")
        return self.like(t, call(t, np.concatenate, [x.units for x in parts]))

    def _on_copies(self, t: Trace, row: ops.Row, args: Arguments, kwargs: Options) -> Var:
        """The copies are read-only, and no view of one may get out."""
        if is_among(row, functions("strides flags view")):
            self.decline(row.name)
        given = leaves((args, kwargs))
        args, kwargs = _unpacked(t, (args, kwargs))
        pairs = zip(given, leaves((args, kwargs)), strict=True)
        copies = [storage_of(new).root for old, new in pairs if new is not old]
        result = wrappers.dispatch(t, row, args, kwargs)
        found = [t.contents(result)] if isinstance(result, variables.Obj) else [result]
        for leaf in variables.leaves(tuple(found)):
            if variables.is_array(leaf) and leaf.root in copies:
                self.decline(row.name)
        return result


def storage_of(array: Var) -> Value:
    if isinstance(array, WrappedArray):
        return array.storage
    assert variables.is_array(array)
    return array


def _with_units(index: Any) -> tuple[Any, ...]:
    return *wrappers.as_view(index), _ALL


def _unpacked(t: Trace, tree: Any) -> Any:
    def unpacked(item: Any) -> Any:
        if isinstance(item, Record):
            item.decline("this use")
        return item._decoded(t, packing.unpacked, item.units) if isinstance(item, Packed) else item

    return mapped(unpacked, tree)


def _filled_ranges(dtype: DType, unit: int) -> list[slice]:
    ranges: list[slice] = []
    for offset, field in sorted(scalar_fields(dtype), key=operator.itemgetter(0)):
        start, stop = offset // unit, (offset + field.itemsize) // unit
        if ranges and start <= ranges[-1].stop:
            start, stop = ranges[-1].start, max(stop, ranges.pop().stop)
        ranges.append(slice(start, stop))
    return ranges


class Record(Wrapped, Indexed):
    """An `np.void` or an `np.record`: a place in its array, so that a loop carries only that."""

    cls: type
    original: Var  # an `Original`, if it is from outside
    array: Var
    position: Vars

    def _array(self, t: Trace) -> Packed:
        return t.look_as(self.array, Packed)

    @property
    def dtype(self) -> DType:
        if not isinstance(self.array, Packed):
            refuse("Which array a record is in depends on the data", "unsupported-array")
        return self.array.dtype

    def construction(self) -> Application:
        return Application(array_forms.record, self.parts)

    def alone(self, t: Trace) -> Packed:
        """As a 0-d array."""
        return t.look_as(self._array(t).read(t, (*self.position, ...)), Packed)

    def _field(self, t: Trace, key: Var) -> Var:
        array, name = self._array(t), t.constant(key, "a record's field")
        if type(name) is int:
            name = t.fold(operator.getitem, array.element.names, name)
        if type(name) is not str:
            self.decline("indexing")
        field = array.field(t, name)
        t.spare(_FIELD_TIMES[self.cls])
        is_nested = isinstance(field, Packed) and field.element.names and field.ndim == array.ndim
        return (
            t.look_as(field, Packed).as_records() if is_nested and self.cls is np.record else field
        )

    def get_item(self, t: Trace, index: Var) -> Result:
        return op_calls.call(t, operator.getitem, self._field(t, index), self.position)

    def set_item(self, t: Trace, index: Var, value: Var) -> Result:
        return op_calls.call(t, operator.setitem, self._field(t, index), self.position, value)

    def _names_field(self, t: Trace, name: str) -> bool:
        dtype = self._array(t).element
        if self.cls is not np.record or name not in (dtype.names or ()):
            return False
        is_array_of_records = dtype[name].subdtype and dtype[name].base.names
        return not is_array_of_records and class_entry(np.record, name) is EMPTY

    def attribute(self, t: Trace, name: str) -> Result:
        return self.get_item(t, name) if self._names_field(t, name) else super().attribute(t, name)

    def set_attribute(self, t: Trace, name: str, value: Var) -> Result:
        if value is EMPTY or not self._names_field(t, name):
            self.decline(name)
        return self.set_item(t, name, value)

    def call_method(self, t: Trace, name: str, args: Any, kwargs: Any) -> Result:
        if name != "copy" or args or kwargs:
            self.decline(name)
        alone = self.alone(t)
        return Record(self.cls, None, alone.like(t, call(t, np.copy, alone.units)), ())

    def count(self, t: Trace) -> Size:
        return len(self._array(t).element.names or will_raise("A record has no fields"))

    def item_at(self, t: Trace, position: Size) -> Var:
        return op_calls.call(
            t, operator.getitem, self._field(t, t.integer(position)), self.position
        )

    def holds_objects(self, t: Trace) -> bool:
        return True
