"""The functions of the standard library, of NumPy and of framejit that the tracer knows itself."""

from __future__ import annotations

import dataclasses
import functools
import operator
import sys
import types
from collections.abc import Sequence

import numpy as np

from framejit.frameeval.resume import numpy_polyfills, polyfills
from framejit.frameeval.tracer import data_model, libraries
from framejit.frameeval.tracer.data_model import Handler, Keywords, Model
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values import python_operators
from framejit.frameeval.tracer.values.callables import RECOGNISERS
from framejit.frameeval.tracer.values.containers.dicts import new_dict
from framejit.frameeval.tracer.values.iterators import unpack
from framejit.frameeval.tracer.variables import Compound, Obj, Outside, Var
from framejit.guards.conditions import Satisfies
from framejit.guards.value_tests import is_silent

_QUIET_LOGGING = {"Logger.debug": 10, "Logger.info": 20}


@data_model.handles(np.ndindex)
def _ndindex(t: Trace, /, *shape: Var) -> Result:
    """NumPy objects to a negative size, where a range would be empty."""
    is_packed = len(shape) == 1 and issubclass(t.class_of(shape[0]), tuple)
    for size in unpack(t, shape[0]) if is_packed else shape:
        t.expect("greater_equal", t.size(size), 0, "a size is not negative")
    return data_model.polyfill(t, numpy_polyfills.ndindex, *shape)


class ItemGetter(Compound, Model):
    cls = operator.itemgetter
    key: Var

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        if kwargs or len(args) != 1:
            data_model.opaque("itemgetter")
        return data_model.model(t, args[0]).get_item(t, self.key)


class AttributeGetter(Compound, Model):
    cls = operator.attrgetter
    name: Var

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        name = t.constant(self.name, "an attribute's name")
        if kwargs or len(args) != 1 or "." in name:
            data_model.opaque("attrgetter")
        return python_operators.get_attribute(t, args[0], name)


data_model.handles(operator.itemgetter)(lambda t, key, /: ItemGetter(key))
data_model.handles(operator.attrgetter)(lambda t, name, /: AttributeGetter(name))


@data_model.handles(dataclasses.replace.__code__)
def _replace(t: Trace, instance: Var, /, **changes: Var) -> Result:
    table = t.inputs.class_attribute(t.class_of(instance), "__dataclass_fields__")
    fields = t.inputs.pin(table) if type(table) is Outside else {}
    if not fields or not all(f.init and f._field_type.name == "_FIELD" for f in fields.values()):
        data_model.opaque("dataclasses.replace")
    return data_model.polyfill(t, polyfills.replace, instance, tuple(fields), new_dict(t, changes))


def _log(level: int, t: Trace, logger: Var, /, *args: Var, **kwargs: Var) -> None:
    """A message that the logger would drop is dropped here."""
    var = t.look(logger)
    if not isinstance(var, Obj) or var.source is None or var.cls.__module__ != "logging":
        data_model.opaque("logging")
    if not is_silent(level, var.example):
        data_model.opaque("logging")
    silent = Satisfies(var.source, functools.partial(is_silent, level), "drops the message")
    t.inputs.require(silent, level)
    t.inputs.has_hidden_state = True


def _graph_break(t: Trace) -> Var:
    refuse("`framejit.graph_break` is called", "explicit")


def _check(t: Trace, /, *args: Var, **kwargs: Var) -> None:
    truth = python_operators.truth(t, (*args, *kwargs.values(), False)[0])
    t.b.check(t.value(data_model.immediate(truth, "framejit.check")), "`framejit.check` holds")


_INTRINSICS: dict[str, Handler] = {"graph_break": _graph_break, "check": _check}


def _recognise(function: types.FunctionType) -> Handler | None:
    if function.__globals__ is getattr(sys.modules.get("logging"), "__dict__", None):
        level = _QUIET_LOGGING.get(function.__code__.co_qualname)
        return None if level is None else functools.partial(_log, level)
    if handler := libraries.support_for(function).recognise(function):
        return handler
    name = function.__code__.co_name
    return _INTRINSICS.get(name) if vars(function).get("__framejit_intrinsic__") == name else None


RECOGNISERS.append(_recognise)
