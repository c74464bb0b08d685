"""What all the kinds share: operators, methods and subscripts all become calls of rows."""

from __future__ import annotations

import operator
import types
import warnings
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, NoReturn, TypeAlias

import numpy as np

from framejit import ops
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.resume import rebuilding
from framejit.frameeval.tracer import variables
from framejit.frameeval.tracer.data_model import BuiltinMethod, Keywords, Lower, Model
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Lazy, Trace, refuse
from framejit.frameeval.tracer.values import op_calls
from framejit.frameeval.tracer.values.iterators import Indexed
from framejit.frameeval.tracer.variables import Application, Compound, Outside, Union, Var
from framejit.guards.sources import EMPTY
from framejit.ir import Builder, DType, Unsupported, Value
from framejit.ir.nesting import leaves, mapped
from framejit.ops.common.hazards import quietly
from framejit.shapes import Size
from framejit.signals import reraise_interrupt

Arguments: TypeAlias = Sequence[Any]  # as rows take them, but with wrappers and unions left in
Options: TypeAlias = dict[str, Any]


def functions(names: str) -> frozenset[Any]:
    """NumPy's functions, and its arrays' methods and attributes, of these names."""
    found = (getattr(owner, name, None) for name in names.split() for owner in (np, np.ndarray))
    return frozenset(each for each in found if each is not None)


SHAPE_QUERIES = functions("shape ndim size") | {len}
SUBSCRIPTS = frozenset({operator.getitem, operator.setitem})
IN_PLACE = {
    getattr(operator, f"__i{name}__"): getattr(operator, f"__{name}__")
    for name in "add sub mul truediv floordiv mod pow and or xor lshift rshift".split()  # noqa: SIM905
}


def is_among(row: ops.Row, wanted: frozenset[Any]) -> bool:
    return not wanted.isdisjoint(row.functions)


class Original(Compound):
    """An object from outside, by which a wrapper keeps its identity through joins and exits."""

    is_boxable = True
    outside: Outside

    def construction(self) -> Application:
        return Application(rebuilding.choice, (0, self.outside))


class Wrapped(Compound, Model):
    is_boxable = True
    priority: ClassVar[int] = 0  # see `dispatch`

    def apply_row(self, t: Trace, row: ops.Row, args: Arguments, kwargs: Options) -> Var:
        """A call with this among its arguments, at any depth."""
        self.decline(row.name)

    def overhead(self, row: ops.Row, result: Var) -> int:
        """The nanoseconds that NumPy takes for a call, beyond what it would for a plain array."""
        return 0

    def as_operand(self, t: Trace, lower: Lower) -> Any:
        return self

    def take_over(self, t: Trace, function: object, args: Sequence[Var], kwargs: Keywords) -> Var:
        row = ops.find_function(function) if function else None
        if row is None:
            self.decline("this function")
        return dispatch(t, row, *op_calls.lowered(t, row, args, kwargs)[:2])

    @property
    def dtype(self) -> DType:
        raise NotImplementedError

    def shaped(self, t: Trace) -> Var:
        """A plain operand of the same shape."""
        raise NotImplementedError

    def text_units(self) -> Var:
        """Of strings: their bytes, along a last axis."""
        return None

    def decline(self, name: str) -> NoReturn:
        reason = "unsupported-array" if issubclass(self.cls, np.ndarray) else "unsupported-object"
        what = f"a `{self.cls.__name__}` of dtype {self.dtype}"
        refuse(f"This is not compiled for {what}: {name}", reason)

    def attribute(self, t: Trace, name: str) -> Result:
        if name == "dtype":
            return DtypeOf(type(self.dtype), self)
        if name == "itemsize":
            return self.dtype.itemsize
        if class_entry(self.cls, name) is EMPTY or not (row := _member(name)):
            self.decline(name)
        if type(getattr(np.ndarray, name)) is types.GetSetDescriptorType:
            return op_calls.apply(t, row, [self], {})
        return BuiltinMethod(name, self)

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        return op_calls.apply(t, _member(name) or self.decline(name), [self, *args], kwargs)

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        other = right if left is self else left
        if not (isinstance(other, Wrapped | str | bytes) or variables.is_numeric(other)):
            self.decline(name)
        return op_calls.call(t, getattr(operator, f"__{name}__"), left, right)

    def truth(self, t: Trace) -> Result:
        return op_calls.call(t, operator.truth, self)

    def search(self, t: Trace, wanted: Var) -> Result:
        self.decline("in")


class DtypeOf(Lazy):
    """An exit gives the array's own, since renaming its fields has to change the array."""

    is_boxable = True
    cls: type
    array: Var

    def evaluate(self, t: Trace) -> Var:
        return t.look_as(self.array, Wrapped).dtype

    def construction(self) -> Application:
        return Application(getattr, (self.array, "dtype"))


class WrappedArray(Wrapped, Indexed):
    @property
    def storage(self) -> Value:
        """The graph's array that holds the elements."""
        raise NotImplementedError

    def shape(self, t: Trace) -> tuple[Size, ...]:
        return t.look_as(self.shaped(t), Value).shape

    def count(self, t: Trace) -> Size:
        return shape[0] if (shape := self.shape(t)) else self.decline("len")

    def item_at(self, t: Trace, position: Size) -> Var:
        return op_calls.call(t, operator.getitem, self, t.integer(position))

    def get_item(self, t: Trace, index: Var) -> Result:
        return op_calls.call(t, operator.getitem, self, index)

    def set_item(self, t: Trace, index: Var, value: Var) -> Result:
        return op_calls.call(t, operator.setitem, self, index, value)


def _member(name: str) -> ops.Row | None:
    member = EMPTY if name.startswith("_") else class_entry(np.ndarray, name)
    return None if member is EMPTY else ops.find_function(member)


def dispatch(t: Trace, row: ops.Row, args: Arguments, kwargs: Options) -> Any:
    """The outermost kind unwraps its own arguments, and comes back here with what they held."""
    wrapped = [each for each in leaves((args, kwargs)) if isinstance(each, Wrapped)]
    if not wrapped:
        return op_calls.apply_lowered(t, row, args, kwargs)
    outermost = max(wrapped, key=lambda each: each.priority)
    try:
        result = outermost.apply_row(t, row, args, kwargs)
        t.spare(outermost.overhead(row, result))
        return result
    except Unsupported:
        if (made := op_calls.fall_back(t, row, args, kwargs)) is EMPTY:
            raise
        return made


def call(t: Trace, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """One of NumPy's functions, on arguments as rows take them."""
    row = ops.find_function(function)
    assert row is not None
    return dispatch(t, row, args, kwargs)


def compute(t: Trace, function: Callable[..., Any], /, *args: Any) -> Any:
    """A trace function of our own, whose steps give no warnings."""

    def trace(b: Builder, *operands: Any) -> Any:
        with quietly(b):
            return function(b, *operands)

    return op_calls.apply_lowered(t, ops.Row(function.__name__, trace), args, {})


def chosen(t: Trace, tree: Any) -> Any:
    """With one member of each union, for a call whose meaning depends on the types."""
    return mapped(lambda item: t.choose(item) if type(item) is Union else item, tree)


def tried(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
    """Call NumPy now, on constants or stand-ins. What it objects to in any way is left to it."""
    try:
        with warnings.catch_warnings(action="error"), np.errstate(all="raise"):
            return function(*args, **kwargs)
    except Exception as error:
        reraise_interrupt(error)
        refuse(f"NumPy objects ({type(error).__name__}: {error})", "unsupported-argument")


def is_new(result: Value, *older: Value) -> bool:
    """Whether a row's result is in memory of its own."""
    return not any(result.root is each.root for each in older)


def items_of(index: Any) -> tuple[Any, ...]:
    return index if type(index) is tuple else (index,)


def is_integer(item: Any) -> bool:
    members = item.members if type(item) is Union else (item,)
    return all((x := variables.scalar_type(each)) and x.dtype.kind in "iu" for each in members)


def picks_element(index: Any, ndim: int) -> bool:
    return len(items := items_of(index)) == ndim and all(map(is_integer, items))


def is_basic(index: Any) -> bool:
    """Whether it gives a view or an element."""
    simple = slice, types.NoneType, types.EllipsisType
    return all(type(item) in simple or is_integer(item) for item in items_of(index))


def as_view(index: Any) -> tuple[Any, ...]:
    """The same index, but one that gives a 0-d view in place of an element."""
    items = items_of(index)
    return items if any(item is Ellipsis for item in items) else (*items, ...)
