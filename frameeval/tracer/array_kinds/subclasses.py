"""Subclasses that change no arithmetic: the graph works on the plain array under them.

What differs is the class of each result. NumPy has no one rule for that, so a function that is not
listed here is left to it.
"""

from __future__ import annotations

import operator
from collections.abc import Callable
from typing import Any, ClassVar

import numpy as np

from framejit import ops, private_numpy
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.resume import array_forms
from framejit.frameeval.tracer import variables
from framejit.frameeval.tracer.array_kinds import wrappers
from framejit.frameeval.tracer.array_kinds.records import Packed, Record, storage_of
from framejit.frameeval.tracer.array_kinds.wrappers import (
    Arguments,
    Options,
    Original,
    WrappedArray,
    call,
    functions,
    is_among,
)
from framejit.frameeval.tracer.outside_values import Inputs
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.variables import Application, Outside, Var
from framejit.guards.sources import EMPTY
from framejit.ir import DType, Value
from framejit.ir.nesting import leaves, mapped

# A class that has its own of any of these is left to CPython.
HOOKS = tuple(
    f"__{name}__"
    for name in """getitem setitem len iter reversed getattribute getattr del array array_wrap
    array_ufunc array_function array_priority""".split()  # noqa: SIM905
)
CONVERTING = functions("asarray array ascontiguousarray") | {np.copy}
_GIVE_NO_ARRAY = wrappers.SHAPE_QUERIES | {operator.truth, int, float, np.ndarray.item}
_WRITING = functions("copyto fill") | {operator.setitem}
# Those whose result is made from their first argument, as a view or as a copy.
DERIVING = functions(
    "T transpose swapaxes reshape ravel flatten asanyarray astype zeros_like ones_like empty_like"
) | {operator.getitem, np.ndarray.copy}
_TAKE_SUBOK = functions("copy astype zeros_like ones_like empty_like")
# Those that end in a ufunc, and so in `__array_wrap__`.
REDUCING = functions("sum prod min max amin amax any all cumsum")
MAPS_REDUCING = functions("mean std var ptp diff clip")
_PYTHON_METHOD = 200  # nanoseconds, for the shortest of those that NumPy's subclasses have
_NOT_UFUNCS = "item", "matmul", "index"  # the ends of the names of such operators
_MIRRORED = {"lt": "gt", "le": "ge", "gt": "lt", "ge": "le"}


def inherits(inputs: Inputs, cls: type, name: str) -> bool:
    """Whether it has `ndarray`'s entry, or like that has none. Guards keep it so."""
    if class_entry(cls, name) is not class_entry(np.ndarray, name):
        return False
    if type(entry := inputs.class_attribute(cls, name)) is Outside:
        inputs.pin(entry)
    return True


def _is_elementwise(function: Any) -> bool:
    if isinstance(function, np.ufunc):
        return function.signature is None
    is_operator = getattr(function, "__module__", None) == "_operator"
    return function is abs or (is_operator and not function.__name__.endswith(_NOT_UFUNCS))


def _wraps_plainly(row: ops.Row, args: Arguments, kwargs: Options, given: list[Subclassed]) -> bool:
    """Whether they are whole operands of one class, and at most one array is written."""
    whole = [each for each in (*args, kwargs.get("out")) if isinstance(each, Subclassed)]
    ufunc = row.functions[0]
    if isinstance(ufunc, np.ufunc) and ufunc.nout > 1 and (kwargs or len(args) > ufunc.nin):
        return False
    return len(whole) == len(given) and len({each.cls for each in given}) == 1


class Subclassed(WrappedArray):
    priority = 2
    reductions: ClassVar[frozenset[Any]] = REDUCING
    cls: type
    array: Var  # of any other kind
    parent: Var  # the `Original` that it is a view of, if any
    is_parent: Var  # whether it is that object itself

    @property
    def dtype(self) -> DType:
        return self.array.dtype if isinstance(self.array, WrappedArray) else self.storage.dtype

    @property
    def storage(self) -> Value:
        return storage_of(self.array)

    def construction(self) -> Application:
        return Application(array_forms.subclassed, (self.cls, *self.parts))

    def shaped(self, t: Trace) -> Var:
        return self.array.shaped(t) if isinstance(self.array, WrappedArray) else self.array

    def require_methods(self, t: Trace, row: ops.Row, args: Arguments) -> None:
        """Refuse if the call could reach a method of the subclass."""

    def derived(self, t: Trace, row: ops.Row, result: Var, is_view: bool) -> Var:
        """An array that NumPy makes from this one, as it is then returned."""
        return type(self)(self.cls, result, self.parent if is_view else None, False)

    def wrapped(self, t: Trace, row: ops.Row, result: Var) -> Var:
        """What `__array_wrap__` makes of a ufunc's result."""
        self.decline(row.name)

    def apply_row(self, t: Trace, row: ops.Row, args: Arguments, kwargs: Options) -> Var:
        given = [x for x in leaves((args, kwargs)) if isinstance(x, Subclassed)]
        is_wrapping = any(map(_is_elementwise, row.functions)) or is_among(row, self.reductions)
        is_listed = is_among(row, CONVERTING | _GIVE_NO_ARRAY | _WRITING | DERIVING)
        is_known = _wraps_plainly(row, args, kwargs, given) if is_wrapping else is_listed and args
        if not is_known or "subok" in kwargs or (len(args) > 2 and is_among(row, _TAKE_SUBOK)):
            self.decline(row.name)
        for each in given:
            each.require_methods(t, row, args)
        first = args[0] if args else None
        args, kwargs = mapped(lambda x: x.array if isinstance(x, Subclassed) else x, (args, kwargs))
        result = wrappers.dispatch(t, row, args, kwargs)
        if is_among(row, CONVERTING | _GIVE_NO_ARRAY | _WRITING):
            return result
        if same := next((each for each in given if each.array is result), None):
            return same
        if is_wrapping:
            is_output = any(result is each for each in leaves((args, kwargs)))
            return result if is_output else self.wrapped(t, row, result)
        if not isinstance(first, Subclassed) or t.class_of(result) is not np.ndarray:
            return result
        return first.derived(t, row, result, storage_of(result).root is first.storage.root)


class Mapped(Subclassed):
    """An `np.memmap`. A copy of one has no file, and nor have its views."""

    reductions = REDUCING | MAPS_REDUCING

    def overhead(self, row: ops.Row, result: Var) -> int:
        is_array = variables.is_array(result) or isinstance(result, WrappedArray)
        return _PYTHON_METHOD * (5 if is_array else 1)

    def attribute(self, t: Trace, name: str) -> Result:
        if name not in ("filename", "offset", "mode"):
            return super().attribute(t, name)
        parent = t.look(self.parent)
        return t.inputs.attribute(parent.outside, name) if isinstance(parent, Original) else None

    def derived(self, t: Trace, row: ops.Row, result: Var, is_view: bool) -> Var:
        parent = t.look(self.parent) if is_view else None
        has_file = isinstance(parent, Original) and _has_file(t, parent.outside)
        if has_file:  # NumPy finds that an empty view shares no memory with the map.
            for extent in storage_of(result).shape:
                t.expect("greater", t.b.size(extent), 0, "a view of a mapped file is not empty")
        elif operator.getitem in row.functions:
            return result
        return Mapped(self.cls, result, parent, False)

    def wrapped(self, t: Trace, row: ops.Row, result: Var) -> Var:
        return result


def _has_file(t: Trace, memmap: Outside) -> bool:
    if not private_numpy.is_known_release():
        refuse("This release of NumPy makes the views of a mapped file", "unsupported-argument")
    return t.class_of(t.inputs.attribute(memmap, "_mmap")) is not type(None)


class RecordArray(Subclassed):
    """An `np.recarray`."""

    def overhead(self, row: ops.Row, result: Var) -> int:
        return _PYTHON_METHOD * (2 if isinstance(result, Record) else 10)

    def _names_field(self, name: str) -> bool:
        return name in (self.dtype.names or ()) and class_entry(self.cls, name) is EMPTY

    def attribute(self, t: Trace, name: str) -> Result:
        return self.get_item(t, name) if self._names_field(name) else super().attribute(t, name)

    def set_attribute(self, t: Trace, name: str, value: Var) -> Result:
        if value is EMPTY or not self._names_field(name):
            self.decline(name)
        return self.set_item(t, name, value)

    def derived(self, t: Trace, row: ops.Row, result: Var, is_view: bool) -> Var:
        if isinstance(result, Packed) and result.element.names:
            is_record = result.element.type is np.record
            return super().derived(t, row, result if is_record else result.as_records(), is_view)
        return result if operator.getitem in row.functions else self.decline(row.name)


class UserArray(Subclassed):
    """If it has an `__array_finalize__`, nothing is compiled for which NumPy would call that."""

    is_boxable = False  # An attribute that was set on the box would be lost.

    def box(self, t: Trace, box: Callable[[Var], Value]) -> Value:
        return box(self.parent) if self.is_parent is True else super().box(t, box)

    def _inherits(self, t: Trace, name: str) -> bool:
        return inherits(t.inputs, self.cls, name)

    def attribute(self, t: Trace, name: str) -> Result:
        if not self._inherits(t, name):
            self.decline(name)
        if class_entry(np.ndarray, name) is not EMPTY:
            return super().attribute(t, name)
        if not t.decide(self.is_parent):
            self.decline(name)
        found = t.inputs.attribute(t.look_as(self.parent, Original).outside, name)
        return found if t.is_present(found) else self.decline(name)

    def require_methods(self, t: Trace, row: ops.Row, args: Arguments) -> None:
        names = {getattr(each, "__name__", "").strip("_") for each in row.functions}
        stems = {name.removeprefix("i") for name in names} | {_MIRRORED.get(x, x) for x in names}
        special = {f"__{side}{name}__" for name in names | stems for side in ("", "r")}
        for name in sorted(names | special | {"__bool__"}):
            if not self._inherits(t, name):
                self.decline(name)
        if self._inherits(t, "__array_finalize__") or is_among(row, CONVERTING | _GIVE_NO_ARRAY):
            return
        is_subscript = is_among(row, wrappers.SUBSCRIPTS)
        if not (is_subscript and wrappers.picks_element(args[1], len(self.shape(t)))):
            self.decline(row.name)

    def wrapped(self, t: Trace, row: ops.Row, result: Var) -> Var:
        if type(result) is tuple:
            return tuple(self.wrapped(t, row, each) for each in result)
        return UserArray(self.cls, call(t, np.asarray, result), None, False)
