"""Python's data model, as the operations that every kind of value answers.

A kind is a subclass of `Model` that overrides what it supports. The defaults refuse, so that the
graph breaks there: they are the one place to teach the tracer something about all other objects.
Our own variables are their own models. Atoms, tuples, slices and graph values stay bare, which lets
rows of the op table take them as they are, and `model_of` wraps one for the length of an operation.

Kinds reach each other through this module alone, by `call` and `model_of`. That is why the data
model, in which everything may call everything, needs no cycle of imports.
"""

from __future__ import annotations

import enum
import operator
import types
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, NoReturn, TypeAlias, TypeVar

import numpy as np

from framejit.frameeval.guesses.classes import class_entry, package_of
from framejit.frameeval.resume import polyfills
from framejit.frameeval.tracer import variables
from framejit.frameeval.tracer.outside_values import METHOD_DESCRIPTORS
from framejit.frameeval.tracer.path_state import Inline, Result, Thrown
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.variables import Application, Compound, Obj, Symbolic, Var
from framejit.guards.sources import EMPTY
from framejit.ir import ScalarType, Value

Keywords: TypeAlias = dict[str, Var]
Handler: TypeAlias = Callable[..., Result]  # takes the trace, and then the call's arguments
Lower: TypeAlias = Callable[[Var], Any]
_Held = TypeVar("_Held", bound=Var)
_Function = TypeVar("_Function", bound=Callable[..., Any])

# Both are by identity, since comparing classes or functions could run the user's code.
_MODELS: dict[int, Callable[[Any], Model]] = {}
_HANDLERS: dict[int, Handler] = {}


class Model:
    """Its own variable has been looked at. The other arguments of an operation may not have been.

    A method of the Python class that is written in C is traced by `method_` and its name.
    """

    is_user_defined: ClassVar[bool] = False  # whether its class may have methods written in Python

    @property
    def var(self) -> Var:
        assert isinstance(self, Symbolic)
        return self

    def attribute(self, t: Trace, name: str) -> Result:
        """`getattr`, with EMPTY in place of an AttributeError."""
        cls = t.class_of(self.var)
        entry = class_entry(cls, name)
        if type(entry) in METHOD_DESCRIPTORS:
            return BuiltinMethod(name, self.var)
        if entry is EMPTY and cls in (tuple, list, dict, set, str):
            return EMPTY
        refuse(f"The attribute `{name}` of a `{t.name_of(self.var)}` is not compiled")

    def set_attribute(self, t: Trace, name: str, value: Var) -> Result:
        """`setattr`, or with EMPTY `delattr`."""
        if self.var is None:
            will_raise("An attribute of None is set")
        refuse(f"An attribute of a `{t.name_of(self.var)}` is set")

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        opaque(t.name_of(self.var))

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        """Call a method that is written in C."""
        if handler := getattr(self, f"method_{name}", None):
            return run_handler(t, handler, args, kwargs)
        cls = t.class_of(self.var)
        if name in ("__getitem__", "__setitem__") and not self.is_user_defined:
            return call(t, getattr(operator, name), [self.var, *args], kwargs)
        opaque(f"{cls.__name__}.{name}", package_of(cls) == "numpy")

    def truth(self, t: Trace) -> Result:
        return True

    def length(self, t: Trace) -> Result:
        refuse_operand(t, self.var)

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        """A binary operator, with this as one of its operands. EMPTY leaves it to the other."""
        return EMPTY

    def get_item(self, t: Trace, index: Var) -> Result:
        refuse_operand(t, self.var)

    def set_item(self, t: Trace, index: Var, value: Var) -> Result:
        refuse_operand(t, self.var)

    def delete_item(self, t: Trace, index: Var) -> Result:
        opaque(f"{t.name_of(self.var)}.__delitem__")

    def contains(self, t: Trace, item: Var) -> Result:
        wanted = operand(t, item)
        if is_foldable(self.var) and is_foldable(wanted):
            return t.fold(operator.contains, self.var, wanted)
        return self.search(t, wanted)

    def search(self, t: Trace, wanted: Var) -> Result:
        """`in`, where it cannot be folded."""
        if not self.is_plain_iterable(t):
            refuse(f"`in` looks into a `{t.name_of(self.var)}`")
        return polyfill(t, polyfills.contains, self.var, wanted)

    def is_plain_iterable(self, t: Trace) -> bool:
        """Whether iterating over it runs no Python code."""
        return False

    def needs_loop(self, t: Trace) -> bool:
        """Whether its items come from Python code, so that a built-in takes them by a polyfill."""
        return False

    def is_listed_by_loop(self, t: Trace) -> bool:
        """The same, for `list` and its kin, which first ask how much room to make."""
        return self.needs_loop(t)

    def iterate(self, t: Trace, backwards: bool = False) -> Obj:
        """`iter`, or `reversed`, of a plain iterable."""
        if self.var is None or variables.is_numeric(self.var):
            probe(t, reversed if backwards else iter, self.var)
            will_raise("A number or None is iterated")
        refuse(f"A `{t.name_of(self.var)}` is iterated", "opaque-iterator")

    def loop_iterator(self, t: Trace) -> Result:
        """What a `for` loop takes its items from: a built-in iterator or a generator."""
        return self.iterate(t)

    def as_operand(self, t: Trace, lower: Lower) -> Any:
        """What a row of the op table takes for it. `lower` does the same for a part."""
        if isinstance(self, Compound) and self.is_foldable:
            return t.constant(self, "an argument of a NumPy function")
        refuse_operand(t, self.var)

    def take_over(self, t: Trace, function: object, args: Sequence[Var], kwargs: Keywords) -> Var:
        """`__array_ufunc__` and `__array_function__`: a row's call with this among its arguments.

        EMPTY leaves the call to the row, which takes this by `as_operand`.
        """
        return EMPTY

    def box(self, t: Trace, box: Callable[[Var], Value]) -> Value:
        """The Python object as a value of the graph. `box` does the same for a part."""
        name = t.name_of(self.var)
        refuse(f"A `{name}` cannot be kept in a list whose length depends on the data")


class Wrapper(Model, Generic[_Held]):
    """The model of a variable that is not of one of our classes."""

    def __init__(self, var: _Held) -> None:
        self._var = var

    @property
    def var(self) -> _Held:
        return self._var


class Object(Obj, Model):
    """A mutable object. Of one that is of no more particular kind, only its identity is known."""

    def attribute(self, t: Trace, name: str) -> Result:
        return refuse_operand(t, self) if self.cls is np.ndarray else super().attribute(t, name)

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        if class_entry(self.cls, "__framejit_original__") is EMPTY:
            return super().call(t, args, kwargs)
        if class_entry(self.cls, "__framejit_disabled__") is True:
            refuse("The function is marked with `framejit.disable`", "explicit")
        return call(t, t.inputs.attribute(self, "__framejit_original__"), args, kwargs)

    def truth(self, t: Trace) -> Result:
        return self.source is None or refuse_operand(t, self)


class BuiltinMethod(Compound, Model):
    cls = types.BuiltinMethodType
    name: str
    receiver: Var

    def construction(self) -> Application:
        return Application(getattr, (self.receiver, self.name))

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        return model(t, self.receiver).call_method(t, self.name, args, kwargs)


def models(*classes: type) -> Callable[[_Function], _Function]:
    """Register what wraps variables of exactly these classes. `object` stands for all others."""

    def register(wrap: _Function) -> _Function:
        _MODELS.update(dict.fromkeys(map(id, classes), wrap))
        return wrap

    return register


def model_of(var: Var) -> Model:
    """Of a variable that has been looked at."""
    if isinstance(var, Model):
        return var
    return (_MODELS.get(id(type(var))) or _MODELS[id(object)])(var)


def model(t: Trace, var: Var) -> Model:
    var = t.choose(var)
    return model_of(var if t.is_varying_text(var) else t.look(var))


# Calls


def handles(*functions: object) -> Callable[[_Function], _Function]:
    """Register the tracer's version of these built-ins, or of functions with these code objects."""

    def register(handler: _Function) -> _Function:
        _HANDLERS.update(dict.fromkeys(map(id, functions), handler))
        return handler

    return register


def handler_of(function: object) -> Handler | None:
    return _HANDLERS.get(id(function))


def run_handler(t: Trace, handler: Handler, args: Sequence[Var], kwargs: Keywords) -> Result:
    """Call the tracer's version of a built-in, if it takes these arguments."""
    try:
        return handler(t, *args, **kwargs)
    except TypeError as error:
        if error.__traceback__ is None or error.__traceback__.tb_next is not None:
            raise
    refuse("A built-in is called with arguments that are not compiled", "unsupported-argument")


def call(t: Trace, callee: Var, args: Sequence[Var], kwargs: Keywords | None = None) -> Result:
    return model(t, callee).call(t, args, kwargs or {})


def polyfill(t: Trace, function: Callable[..., Any], /, *args: Var, **kwargs: Var) -> Result:
    return call(t, function, args, kwargs)


def with_list(t: Trace, function: Var, iterable: Var, /, **kwargs: Var) -> Result:
    """Call a built-in again, once a loop has put the items of an iterable in a list."""
    return polyfill(t, polyfills.call_with_list, function, iterable, **kwargs)


def change_by_list(t: Trace, method: BuiltinMethod, iterable: Var, /, **kwargs: Var) -> Result:
    """The same, for a method that would change its container as each item comes."""
    return polyfill(t, polyfills.change_by_list, method, method.receiver, iterable, **kwargs)


def immediate(result: Result, name: str) -> Var:
    """The result of an operation in the middle of a step, where no frame can run."""
    return opaque(name) if isinstance(result, Inline) else result


def opaque(name: str, numpy: bool = False) -> NoReturn:
    if numpy:
        refuse(f"`{name}` is not in the op table", "unsupported-numpy-call")
    refuse(f"`{name}` is code that only CPython can run", "opaque-call")


# Operands


def operand(t: Trace, var: Var) -> Var:
    """Look at a variable, but leave a union of scalars whole."""
    var = t.peek(var)
    return var if variables.is_scalar_union(var) else t.look(var)


def refuse_operand(t: Trace, var: Var) -> NoReturn:
    if var is None:
        will_raise("An operand is None")
    if isinstance(var, Obj) and hasattr(var.cls, "__array_interface__"):
        name = var.cls.__name__
        what = f"dtype {getattr(var.example, 'dtype', 'object')} or layout"
        what = what if name == "ndarray" else "class"
        refuse(f"A `{name}` of this {what} is not compiled", "unsupported-array")
    refuse(f"An operand is a `{t.name_of(var)}`, which is not compiled", "unsupported-argument")


def probe(t: Trace, function: Callable[..., object], var: Var, *args: object) -> None:
    """Throw what `function(var, *args)` raises for any number or array of this class and rank.

    Code asks what it has been given by trying such things. Leaving each to CPython would be right
    too, but would end the graph on every iteration.
    """
    if not t.state.catches or t.b.graph.on_device:
        return
    if variables.is_array(var):
        example: Any = np.ones((1,) * len(var.shape), var.dtype)
    elif var is None or variables.is_scalar(var):
        example = None if var is None else t.class_of(var)(1)
    else:
        return
    try:
        function(example, *args)
    except (AttributeError, IndexError, TypeError) as error:
        raise Thrown(type(error), *error.args) from None


def probe_subscript(t: Trace, var: Var, index: Var) -> None:
    if t.state.catches:
        parts = found if type(found := t.peek(index)) is tuple else (found,)
        types_ = [variables.scalar_type(t.peek(part)) for part in parts]
        if all(type_ and type_.dtype.kind in "iu" for type_ in types_):
            probe(t, operator.getitem, var, (0,) * len(parts) if parts is found else 0)


def is_numpy(var: Var) -> bool:
    if type(var) is Value:
        return var.is_array or (isinstance(var.type, ScalarType) and not var.type.python)
    return issubclass(type(var), np.generic)


def is_foldable(var: Var) -> bool:
    """Whether it is a constant whose operators are Python's own."""
    if type(var) is tuple:
        return all(map(is_foldable, var))
    if isinstance(var, type):
        return type(var) is type
    has_own_operators = isinstance(var, np.generic | enum.Enum | types.ModuleType)
    return variables.is_constant(var) and not has_own_operators
