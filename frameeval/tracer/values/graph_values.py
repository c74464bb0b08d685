"""The scalars, arrays and objects that the graph holds. The op table says what they can do."""

from __future__ import annotations

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit import ops
from framejit.frameeval.tracer import data_model
from framejit.frameeval.tracer.data_model import Keywords, Lower, Model, Wrapper
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace, will_raise
from framejit.frameeval.tracer.values import op_calls, wide_integers
from framejit.frameeval.tracer.values.array_iterators import new_flat_iterator
from framejit.frameeval.tracer.values.iterators import Indexed
from framejit.frameeval.tracer.values.random_generators import Twister, is_twister_class
from framejit.frameeval.tracer.values.range_objects import Range
from framejit.frameeval.tracer.values.strings import AnyString
from framejit.frameeval.tracer.variables import Var
from framejit.guards.sources import EMPTY
from framejit.ir import ObjectType, Value
from framejit.shapes import Size


class GraphValue(Wrapper[Value]):
    def attribute(self, t: Trace, name: str) -> Result:
        return op_calls.attribute(t, self.var, name)

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        if row := ops.find_method(self.var, name):
            return op_calls.apply(t, row, [self.var, *args], kwargs)
        return super().call_method(t, name, args, kwargs)

    def truth(self, t: Trace) -> Result:
        data_model.refuse_operand(t, self.var)  # numbers and arrays do not come this far

    def length(self, t: Trace) -> Result:
        data_model.probe(t, len, self.var)
        return op_calls.call(t, len, self.var)

    def get_item(self, t: Trace, index: Var) -> Result:
        data_model.probe_subscript(t, self.var, index)
        return op_calls.call(t, operator.getitem, self.var, index)

    def as_operand(self, t: Trace, lower: Lower) -> Any:
        return self.var


def _with_aranges(t: Trace, index: Var) -> Var:
    """In `p[range(len(y)), y]`, NumPy makes an array of the range, whose bounds need no pinning."""

    def converted(item: Var) -> Var:
        return op_calls.call(t, np.arange, *x.parts) if type(x := t.peek(item)) is Range else item

    if type(items := t.peek(index)) is tuple and any(type(t.peek(x)) is Range for x in items):
        return tuple(map(converted, items))
    return converted(index)


class Array(GraphValue, Indexed):
    def count(self, t: Trace) -> Size:
        return self.var.shape[0] if self.var.shape else will_raise("A 0-d array is iterated")

    def item_at(self, t: Trace, position: Size) -> Var:
        return op_calls.call(t, operator.getitem, self.var, t.integer(position))

    def get_item(self, t: Trace, index: Var) -> Result:
        return super().get_item(t, _with_aranges(t, index))

    def attribute(self, t: Trace, name: str) -> Result:
        return new_flat_iterator(t, self.var) if name == "flat" else super().attribute(t, name)

    def set_attribute(self, t: Trace, name: str, value: Var) -> Result:
        if name not in ("real", "imag") or value is EMPTY:
            return super().set_attribute(t, name, value)
        part = op_calls.attribute(t, self.var, name)
        return data_model.call(t, np.copyto, [part, value], {"casting": "unsafe"})

    def set_item(self, t: Trace, index: Var, value: Var) -> Result:
        whole = wide_integers.converted(t, self.var.dtype.type, value)
        stored = value if whole is EMPTY else whole
        return op_calls.call(t, operator.setitem, self.var, _with_aranges(t, index), stored)

    def search(self, t: Trace, wanted: Var) -> Result:
        compared = data_model.call(t, operator.eq, [self.var, wanted])
        matches = data_model.immediate(compared, "__eq__")
        return op_calls.call(t, operator.truth, op_calls.call(t, np.any, matches))


class RealString(AnyString, GraphValue): ...


@data_model.models(Value)
def _model_of_value(value: Value) -> Model:
    if isinstance(value.type, ObjectType) and is_twister_class(value.type.cls):
        return Twister(value)
    is_text = isinstance(value.type, ObjectType) and value.type.cls in (str, bytes)
    return (Array if value.is_array else RealString if is_text else GraphValue)(value)
