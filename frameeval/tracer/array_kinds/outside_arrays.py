"""Which kind an array or a scalar from outside is, and the guards and inputs that it takes."""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any, TypeAlias

import numpy as np

from framejit.frameeval.guesses.classes import class_entry, is_builtin_class
from framejit.frameeval.resume import array_forms
from framejit.frameeval.tracer.array_kinds import records, subclasses, times
from framejit.frameeval.tracer.array_kinds.wrappers import Original
from framejit.frameeval.tracer.outside_values import Inputs
from framejit.frameeval.tracer.variables import Outside, Var
from framejit.guards.conditions import Equals
from framejit.guards.sources import Computed
from framejit.ir import can_hold

Reader: TypeAlias = Callable[[Inputs, Outside], Var]


def reader_of(value: Any) -> Reader | None:
    """For anything but a plain array."""
    cls = type(value)
    if cls is np.datetime64 or cls is np.timedelta64:
        return _times if times.is_time_dtype(value.dtype, is_scalar=True) else None
    if cls is np.void or cls is np.record:
        alone = array_forms.record_in_place(value)
        return _record if alone is not None and records.is_record_dtype(alone.dtype) else None
    if cls is np.ndarray:
        if times.is_time_dtype(value.dtype) and can_hold(array_forms.ticks(value)):
            return _times
        is_packed = records.is_record_dtype(value.dtype) or records.is_readable(value.dtype)
        return _packed if is_packed else None
    if not issubclass(cls, np.ndarray):
        return None
    if masks := sys.modules.get("numpy.ma.core"):
        if cls is vars(masks).get("MaskedArray") or value is vars(masks).get("masked"):
            from framejit.frameeval.tracer.array_kinds import masked

            return masked.read if masked.is_plain(value) else None
    array = array_forms.plain(value)
    is_known = (
        cls is np.memmap or (cls is np.recarray and array.dtype.names) or _changes_little(cls)
    )
    return _subclassed if is_known and (can_hold(array) or reader_of(array)) else None


def _changes_little(cls: type) -> bool:
    hooks = (class_entry(cls, name) is class_entry(np.ndarray, name) for name in subclasses.HOOKS)
    return all(
        is_builtin_class(base) == (base in np.ndarray.__mro__) for base in cls.__mro__
    ) and all(hooks)


def _pin_dtype(inputs: Inputs, outside: Outside) -> np.dtype[Any]:
    dtype = inputs.attribute(outside, "dtype")
    source = Computed(array_forms.signature, dtype.source, "signature")
    inputs.require(Equals(source, array_forms.signature(dtype.example)))
    return array_forms.private_copy(dtype.example)


def _times(inputs: Inputs, outside: Outside) -> Var:
    dtype = _pin_dtype(inputs, outside)
    ticks = inputs.realise(inputs.computed(outside, array_forms.ticks))
    return times.wrap(dtype, ticks, Original(outside))


def _packed(inputs: Inputs, outside: Outside) -> Var:
    dtype = _pin_dtype(inputs, outside)
    has_words = dtype.names and records.unit_of(dtype).itemsize > 1
    if has_words and can_hold(array_forms.words(outside.example)):
        units = inputs.computed(outside, array_forms.words)
    else:
        units = inputs.computed(outside, array_forms.octets)
    shared = Original(inputs.attribute(outside, "dtype"))
    return records.Packed.of(dtype, inputs.realise(units), Original(outside), shared)


def _record(inputs: Inputs, outside: Outside) -> Var:
    alone = inputs.realise(inputs.computed(outside, array_forms.record_in_place))
    return records.Record(type(outside.example), Original(outside), alone, ())


def _subclassed(inputs: Inputs, outside: Outside) -> Var:
    cls = type(outside.example)
    kind: type[subclasses.Subclassed] = subclasses.UserArray
    if cls is np.memmap or cls is np.recarray:
        kind = subclasses.Mapped if cls is np.memmap else subclasses.RecordArray
    else:
        for name in subclasses.HOOKS:
            subclasses.inherits(inputs, cls, name)
    array = inputs.realise(inputs.computed(outside, array_forms.plain))
    return kind(cls, array, Original(outside), True)
