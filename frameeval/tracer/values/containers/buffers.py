"""`bytearray` and `array.array`: real objects, whose numbers the graph reads and writes in place.

They are not held as NumPy's arrays are, since they may be resized, or be found in other objects.
"""

from __future__ import annotations

import array

import numpy as np

from framejit import ir
from framejit.frameeval.guesses import holdable, places
from framejit.frameeval.resume import heap_access
from framejit.frameeval.tracer import builtin_calls, data_model, variables
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import accesses, real_lists
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values.constants import fold_call
from framejit.frameeval.tracer.values.containers import builtin_methods
from framejit.frameeval.tracer.values.containers.subscripts import checked_index
from framejit.frameeval.tracer.values.iterators import Indexed
from framejit.frameeval.tracer.variables import Reference, Var
from framejit.ir import Value, routines
from framejit.ir.routines import Touches
from framejit.shapes import HIGHEST, Size


class Buffer(builtin_methods.Tabled, Indexed):
    is_resizable = True

    def _typecode(self) -> str:
        code = "B" if self.var.cls is bytearray else self.var.referent.root.typecode
        if code not in holdable.TYPECODES:
            refuse("An `array.array` holds something other than real numbers")
        return str(code)

    def count(self, t: Trace) -> Size:
        return real_lists.length(t, self.var)

    def item_at(self, t: Trace, position: Size) -> Var:
        code = self._typecode()
        args, stored = (self.var, code, t.b.size_value(position)), ir.ScalarType(np.dtype(code))
        item = accesses.access(t, routines.GetElement, heap_access.get_element, *args, gives=stored)
        if stored.dtype.kind == "f":
            return t.b.scalar("convert", [item], ir.PY_FLOAT)
        return t.integer(t.size(item))

    def get_item(self, t: Trace, index: Var) -> Result:
        cls = self.var.cls
        if type(bounds := t.look(index)) is slice:
            return Reference(cls, self.var.referent, builtin_calls.sliced(t, self.var, cls, bounds))
        return self.item_at(t, checked_index(t, index, self.count(t), cls.__name__))

    def _element(self, t: Trace, var: Var, dtype: ir.DType) -> Value:
        if dtype.kind != "f":
            number, limits = t.size(var), np.iinfo(dtype)
            t.expect("greater_equal", number, int(limits.min), "a number fits its type code")
            t.expect("less_equal", number, min(int(limits.max), HIGHEST), "a number fits")
            return t.b.scalar("convert", [t.b.size_value(number)], ir.ScalarType(dtype))
        type_ = variables.scalar_type(var := t.look(var))
        if type_ is None or type_.dtype.kind == "c":
            data_model.refuse_operand(t, var)
        double = t.b.scalar("convert", [t.value(var)], ir.PY_FLOAT)
        return t.b.scalar("convert", [double], ir.ScalarType(dtype))

    def set_item(self, t: Trace, index: Var, value: Var) -> None:
        cls = self.var.cls
        if type(bounds := t.look(index)) is slice:
            if builtin_methods.class_of(t, value) not in (cls, bytes):
                value = self._converted(t, value)
            return builtin_calls.set_slice(t, self.var, bounds, data_model.model(t, value).var)
        code = self._typecode()
        element = self._element(t, value, np.dtype(code))
        position = t.b.size_value(
            checked_index(t, index, self.count(t), f"{cls.__name__} assignment")
        )
        accesses.access(
            t, routines.SetElement, heap_access.set_element, self.var, code, position, element
        )
        return None

    def _converted(self, t: Trace, items: Var) -> Var:
        if self.var.cls is not bytearray or builtin_methods.class_of(t, items) not in (list, tuple):
            data_model.refuse_operand(t, t.look(items))
        return builtin_methods.made_of(t, bytearray, items, Touches.CONVERTS)

    def delete_item(self, t: Trace, index: Var) -> None:
        if type(bounds := t.look(index)) is not slice:
            position = checked_index(t, index, self.count(t), self.var.cls.__name__)
            bounds = slice(t.integer(position), t.integer(position + 1))
        builtin_calls.set_slice(t, self.var, bounds, None)

    def contains(self, t: Trace, item: Var) -> Result:
        return self.call_method(t, "__contains__", [item], {})

    def method_pop(self, t: Trace, index: Var = -1, /) -> Var:
        item = self.item_at(t, position := checked_index(t, index, self.count(t), "pop"))
        self.delete_item(t, t.integer(position))
        return item


def _source(t: Trace, var: Var, *others: type) -> tuple[Var, int] | None:
    """An operand from which C code alone makes a buffer, and what it then touches."""
    cls = builtin_methods.class_of(t, var)
    if cls is list or cls is tuple:
        container = builtin_methods.as_container(t, var)
        builtin_calls.require_members(t, container, places.is_number, "numbers")
        return container, Touches.CONVERTS
    is_known = any(cls is each for each in (bytes, bytearray, *others))
    return (data_model.model(t, var).var, Touches.NOTHING) if is_known else None


def _new_bytes(t: Trace, cls: type, var: Var) -> Result:
    if (source := _source(t, var, int, array.array)) is None:
        items = data_model.model(t, var)
        # An array would give its memory, and a user's class may have `__bytes__`.
        is_special = items.is_user_defined or variables.is_numeric(items.var)
        if is_special or variables.is_text(items.var):
            data_model.opaque(cls.__name__)
        return data_model.with_list(t, cls, var)
    made = builtin_calls.read(t, cls, source[0], gives=cls, touches=source[1])
    return made if cls is bytes else builtin_calls.born(t, cls, made)


@data_model.handles(bytearray)
def _new_bytearray(t: Trace, source: Var = 0, /) -> Result:
    return _new_bytes(t, bytearray, source)


@data_model.handles(bytes)
def _bytes(t: Trace, /, *args: Var, **kwargs: Var) -> Result:
    if len(args) == 1 and not kwargs and not variables.is_constant(t.peek(args[0])):
        return _new_bytes(t, bytes, args[0])
    return fold_call(t, bytes, args, kwargs)


@data_model.handles(array.array)
def _new_array(t: Trace, typecode: Var, items: Var = (), /) -> Result:
    code = t.constant(typecode, "a type code")
    if code not in holdable.TYPECODES or (source := _source(t, items, array.array)) is None:
        data_model.opaque("array.array")
    made = builtin_calls.read(t, array.array, code, source[0], gives=array.array, touches=source[1])
    referent = t.heap_types.labelled((t.birth(), code), array.array)
    referent.typecode = code
    return Reference(array.array, referent, made)
