"""Instances of `random.Random`, which the graph holds and the op table draws from."""

from __future__ import annotations

import functools
import sys
import types
from collections.abc import Sequence

from framejit import ir, ops
from framejit.frameeval.resume import heap_access
from framejit.frameeval.tracer import data_model, heap
from framejit.frameeval.tracer.data_model import Handler, Keywords, Wrapper
from framejit.frameeval.tracer.outside_values import Inputs
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import accesses
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values import op_calls
from framejit.frameeval.tracer.values.callables import RECOGNISERS
from framejit.frameeval.tracer.values.instances import bind
from framejit.frameeval.tracer.variables import Outside, Reference, Var
from framejit.guards.conditions import HasKeys
from framejit.guards.sources import EMPTY
from framejit.ir import Value, routines

_OWN_ATTRIBUTES = ("gauss_next",)


def is_twister_class(cls: type | None) -> bool:
    return cls is getattr(sys.modules.get("random"), "Random", EMPTY)


def is_plain_twister(inputs: Inputs, outside: Outside) -> bool:
    """Whether it is a `Random` with no method of its own, which a guard then ensures."""
    if not is_twister_class(type(outside.example)):
        return False
    own = inputs.attribute(outside, "__dict__")
    inputs.class_of(own)
    inputs.require(HasKeys(own.source, tuple(own.example)))
    return tuple(own.example) == _OWN_ATTRIBUTES


class Twister(Wrapper[Value]):
    def attribute(self, t: Trace, name: str) -> Result:
        cls = t.class_of(self.var)
        if name.startswith("__") or (entry := t.inputs.class_attribute(cls, name)) is EMPTY:
            refuse(f"The attribute `{name}` of a `Random` is not compiled")
        self._require_plain(t)
        return bind(t, entry, self.var, cls)

    def _require_plain(self, t: Trace) -> None:
        """Of one that may have been read from a real object, and so has no guard."""
        maker = ir.routine_of(self.var.node)
        if self.var in t.inputs.source_of or not isinstance(maker, routines.Unpack | None):
            return
        owner = Reference(t.class_of(self.var), None, self.var)
        function = heap_access.count_attributes
        read = functools.partial(
            accesses.access, t, routines.CountAttributes, function, owner, gives=ir.PY_INT
        )
        count = heap.remembered(t, self.var, vars, read)
        why = "a `Random` has no method of its own"
        t.expect("equal", t.size(count), len(_OWN_ATTRIBUTES), why)

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        if row := ops.find_method(self.var, name):
            return op_calls.apply(t, row, [self.var, *args], kwargs)
        return super().call_method(t, name, args, kwargs)

    def as_operand(self, t: Trace, lower: data_model.Lower) -> Value:
        return self.var


def _below(t: Trace, generator: Var, limit: Var, /) -> Var:
    """`_randbelow` is `randrange`, for the limits that the methods pass to it."""
    t.expect("greater", t.size(limit), 0, "there is something to choose from")
    if not isinstance(twister := data_model.model(t, generator), Twister):
        data_model.opaque("random.Random._randbelow")
    return op_calls.call(t, sys.modules["random"].Random.randrange, twister.var, limit)


def _apply(row: op_calls.Row, t: Trace, /, *args: Var, **kwargs: Var) -> Var:
    return op_calls.apply(t, row, args, kwargs)


def _recognise(function: types.FunctionType) -> Handler | None:
    if function.__globals__ is not getattr(sys.modules.get("random"), "__dict__", None):
        return None
    if function.__code__.co_name == "_randbelow_with_getrandbits":
        return _below
    row = ops.find_function(function)
    return row and functools.partial(_apply, row)


RECOGNISERS.append(_recognise)
