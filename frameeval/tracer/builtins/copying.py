"""`copy.copy` and `copy.deepcopy`, of arrays and the plain containers and instances around them."""

from __future__ import annotations

import copy
import types

import numpy as np

from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.tracer import data_model, limits, variables
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values import op_calls, python_operators
from framejit.frameeval.tracer.values.containers import dicts
from framejit.frameeval.tracer.values.containers.dicts import Dict
from framejit.frameeval.tracer.values.containers.lists import List, new_list
from framejit.frameeval.tracer.values.instances import Instance, is_data_descriptor, new_instance
from framejit.frameeval.tracer.variables import Var, is_array, is_numeric
from framejit.guards.sources import EMPTY

_HOOKS = "__reduce__", "__reduce_ex__", "__getstate__", "__setstate__", "__new__", "__slots__"
_SHARED = str, bytes, types.NoneType, types.FunctionType, types.BuiltinFunctionType, type
_PER_PART = 1_200  # the nanoseconds that `deepcopy` takes


def _attributes(t: Trace, var: Var, name: str) -> data_model.Keywords:
    """Of an instance whose class leaves copying to the defaults."""
    if not isinstance(var, Instance):
        data_model.opaque(f"copy.{name}")
    for hook in (*_HOOKS, f"__{name}__"):
        if class_entry(var.cls, hook) is not class_entry(object, hook):
            data_model.opaque(f"copy.{name}")
        t.look(t.inputs.class_attribute(var.cls, hook))
    attributes = var.own_attributes(t)
    # Copying fills the `__dict__` behind a descriptor's back.
    for entry in (t.inputs.class_attribute(var.cls, each) for each in attributes):
        if entry is not EMPTY and is_data_descriptor(t, entry):
            data_model.opaque(f"copy.{name}")
    return attributes


@data_model.handles(copy.copy.__code__)
def _copy(t: Trace, original: Var, /) -> Result:
    var = t.look(original)
    if is_array(var):
        return op_calls.call(t, np.copy, var)
    if isinstance(var, List | Dict) and not var.factory:
        return data_model.call(t, var.cls, [var])
    if is_numeric(var) or type(var) in (tuple, str, types.NoneType):
        return var
    attributes = _attributes(t, var, "copy")
    return new_instance(t, t.class_of(var), attributes)


class _DeepCopier:
    """What is reached twice is copied once, so it has to be known which parts are one object."""

    def __init__(self, t: Trace) -> None:
        self.t = t
        self._copies: dict[Var, Var] = {}
        self._unfinished: list[Var] = []

    def copy(self, original: Var) -> Var:
        t = self.t
        if variables.is_scalar_union(t.narrow(original)):
            return original
        if t.class_of(original) in _SHARED or variables.is_scalar(var := t.look(original)):
            return original
        if type(var) is tuple:
            parts = tuple(map(self.copy, var))
            return original if all(map(variables.same, parts, var)) else parts
        if not (is_array(var) or isinstance(var, List | Dict | Instance)):
            data_model.opaque("copy.deepcopy")
        if var not in self._copies:
            if var in self._unfinished or len(self._copies) >= limits.GUARDED_ITEMS:
                data_model.opaque("copy.deepcopy")
            for other in (*self._copies, *self._unfinished):
                if _are_alike(t, var, other) and python_operators.is_(t, var, other):
                    data_model.opaque("copy.deepcopy")
            self._unfinished.append(var)
            self._copies[var] = self._new(var)
            self._unfinished.pop()
        return self._copies[var]

    def _new(self, var: Var) -> Var:
        t = self.t
        if is_array(var):
            made = op_calls.call(t, np.copy, var)
            t.spare(_PER_PART)
            return made
        if isinstance(var, List) and (items := var.known_items(t)) is not None:
            return new_list(t, [self.copy(item) for item in items])
        if isinstance(var, Dict) and not var.factory:
            pairs = dicts.pairs(t, var)
            if all(type(key) in (str, int) for key, _ in pairs):
                return dicts.new_dict(t, {key: self.copy(item) for key, item in pairs})
        attributes = _attributes(t, var, "deepcopy")
        copies = {name: self.copy(item) for name, item in attributes.items()}
        return new_instance(t, t.class_of(var), copies)


def _are_alike(t: Trace, first: Var, second: Var) -> bool:
    """Whether their types leave open that they are one object."""
    if not (is_array(first) and is_array(second)):
        return t.class_of(first) is t.class_of(second)
    pairs = zip(first.shape, second.shape, strict=False)
    differ = any(type(m) is type(n) is int and m != n for m, n in pairs)
    return (first.dtype, len(first.shape)) == (second.dtype, len(second.shape)) and not differ


@data_model.handles(copy.deepcopy.__code__)
def _deepcopy(t: Trace, original: Var, /) -> Var:
    return _DeepCopier(t).copy(original)
