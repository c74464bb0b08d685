"""Constants: numbers, modules, classes, and the functions that are not inlined.

Calling one means, in this order, a handler, a polyfill, a row of the op table, or a break.
"""

from __future__ import annotations

import enum
import operator
import types
from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit import ops
from framejit.frameeval.guesses import holdable
from framejit.frameeval.guesses.classes import class_entry, is_builtin_class, package_of
from framejit.frameeval.resume import polyfills
from framejit.frameeval.tracer import array_kinds, heap, outside_values
from framejit.frameeval.tracer.data_model import (
    BuiltinMethod,
    Keywords,
    Lower,
    Model,
    Wrapper,
    call,
    handler_of,
    immediate,
    is_foldable,
    model,
    model_of,
    models,
    opaque,
    probe,
    probe_subscript,
    refuse_operand,
    run_handler,
)
from framejit.frameeval.tracer.path_state import Result, Role
from framejit.frameeval.tracer.real_objects import real_tables
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values import op_calls, wide_integers
from framejit.frameeval.tracer.values.callables import Polyfill, is_polyfill, recognised
from framejit.frameeval.tracer.values.containers.dicts import from_keys
from framejit.frameeval.tracer.values.instances import EnumMember, UserDefined, bind, new_instance
from framejit.frameeval.tracer.variables import Obj, Outside, Var, is_constant, is_scalar
from framejit.guards.sources import EMPTY, Attribute, is_lazy
from framejit.ir import Unsupported

_PURE = (bin, hex, oct, np.dtype, np.finfo, np.iinfo)
_PLAIN_RESULTS = (int, float, str, tuple, np.generic, np.dtype, type, types.NoneType)
_PLAIN_MODULES = ("builtins", "numpy", "math", "scipy", "ml_dtypes", "mpi4py")
_CLASSES_WITH_ROWS = ("numpy", "ml_dtypes", "random")  # by package
_CONSTANT_MODULES = ("numpy", "numpy.ma", "math", "cmath", "scipy.constants")


def _is_pure(function: object) -> bool:
    """Whether it may be called now, on constants."""
    if type(function) is types.BuiltinFunctionType and function.__module__ in ("math", "cmath"):
        return True
    return any(function is each for each in _PURE)


def fold_call(t: Trace, function: Any, args: Sequence[Var], kwargs: Keywords) -> Var:
    why = f"an argument of `{function.__name__}`"
    constants = {name: t.constant(value, why) for name, value in kwargs.items()}
    return op_calls.lift(t, t.fold(function, *t.constant(tuple(args), why), **constants))


class Constant(Wrapper[Any]):
    """It wraps a real Python object, which may be of any class that a guard can pin."""

    def attribute(self, t: Trace, name: str) -> Result:
        constant = self.var
        if is_scalar(constant) or package_of(type(constant)) == "mpi4py":
            return op_calls.attribute(t, constant, name)
        found = getattr(constant, name, EMPTY)
        if found is EMPTY or isinstance(found, _PLAIN_RESULTS):
            return found
        if callable(found) and getattr(found, "__self__", None) is constant:
            return BuiltinMethod(name, constant)
        refuse(f"The attribute `{name}` of a `{type(constant).__name__}` is not compiled")

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        function = self.var
        if len(args) == 1 and not kwargs:
            if (converted := wide_integers.converted(t, function, args[0])) is not EMPTY:
                return converted
        if handler := handler_of(function) or array_kinds.handler_of(t, function, args):
            return run_handler(t, handler, args, kwargs)
        if is_polyfill(function):
            return Polyfill(function).call(t, args, kwargs)
        # SciPy's transforms choose a back end in C, around a Python function that names them.
        named = function.__wrapped__ if package_of(type(function)) == "uarray" else function
        if type(named) is types.FunctionType and (handler := recognised(named)):
            return run_handler(t, handler, args, kwargs)
        if stand_in := polyfills.STANDS_FOR.get(id(function)):
            if t.has_object_ops and any(heap.is_untyped(t.narrow(arg)) for arg in args):
                opaque(function.__name__)  # One op does what a polyfill could not.
            try:
                return Polyfill(stand_in).call(t, args, kwargs)
            except Unsupported:  # the built-in may take arguments that the polyfill does not
                opaque(function.__name__)
        return self.call_unhandled(t, args, kwargs)

    def call_unhandled(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        function = self.var
        if not callable(function):
            will_raise(f"A `{type(function).__name__}` is called")
        is_pure = _is_pure(function)
        if not (is_pure and all(is_constant(t.peek(x)) for x in (*args, *kwargs.values()))):
            if row := ops.find_function(function):
                return op_calls.apply_function(t, function, row, args, kwargs)
        if is_pure:
            return fold_call(t, function, args, kwargs)
        module = getattr(function, "__module__", None) or ""
        name = getattr(function, "__qualname__", "") or getattr(function, "__name__", "a function")
        qualified = name if module in ("", "builtins") else f"{module}.{name}"
        opaque(qualified, module.startswith(("numpy", "scipy")))

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        if row := ops.find_method(self.var, name):
            return op_calls.apply_function(t, self.var, row, [self.var, *args], kwargs)
        if is_scalar(self.var) or type(self.var) in (int, bytes, range, frozenset):
            return fold_call(t, getattr(self.var, name), args, kwargs)
        return super().call_method(t, name, args, kwargs)

    def length(self, t: Trace) -> Result:
        probe(t, len, self.var)
        return t.fold(len, self.var) if is_foldable(self.var) else op_calls.call(t, len, self.var)

    def get_item(self, t: Trace, index: Var) -> Result:
        probe_subscript(t, self.var, index)
        if self.var is None:
            will_raise("None is indexed")
        if self.var is np.s_:
            return index
        if row := ops.find_method(self.var, "__getitem__"):
            return op_calls.apply(t, row, [self.var, index], {})
        return op_calls.call(t, operator.getitem, self.var, index)

    def as_operand(self, t: Trace, lower: Lower) -> Any:
        owner = self.var if isinstance(self.var, type) else type(self.var)
        return self.var if package_of(owner) in _PLAIN_MODULES else refuse_operand(t, self.var)


@models(*outside_values.METHOD_DESCRIPTORS)
class UnboundMethod(Constant):
    def call_unhandled(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        owner, name = self.var.__objclass__, self.var.__name__
        if args and (owner in (object, BaseException, Exception) or name == "__init__"):
            if not isinstance(instance := model(t, args[0]), UserDefined) or kwargs:
                opaque(self.var.__qualname__)
            return instance.call_inherited(t, self.var, args[1:])
        if args and issubclass(cls := t.class_of(args[0]), owner):
            if holdable.is_container(cls) and class_entry(cls, name) is not self.var:
                opaque(self.var.__qualname__)  # as `dict.items` of an `OrderedDict`
            return model(t, args[0]).call_method(t, name, args[1:], kwargs)
        return super().call_unhandled(t, args, kwargs)


def written_global(t: Trace, namespace: dict[str, Any], name: str) -> Var:
    """What the traced code has bound a global to, or EMPTY."""
    obj = t.inputs.interned.get(id(namespace))
    if not isinstance(obj, Obj) or name not in t.fields(obj):
        return EMPTY
    if not t.is_present(found := t.field(obj, name)):
        refuse(f"The global `{name}` is not always bound")
    return found


@models(types.ModuleType)
class Module(Constant):
    def attribute(self, t: Trace, name: str) -> Result:
        module, names = self.var, vars(self.var)
        if t.state.frame.role is Role.POLYFILL:
            return getattr(module, name)
        if (written := written_global(t, names, name)) is not EMPTY:
            t.inputs.pinned_attribute(module, name)  # which `namespaces` has to know of
            return written
        package = names.get("__name__")
        if is_lazy(package, name):
            getattr(module, name, None)
        found = t.inputs.pinned_attribute(module, name)
        if name not in names:
            t.look(found)
            refuse(f"The module has no attribute `{name}` yet")
        t.is_present(found)
        return t.inputs.library_constant(found) if package in _CONSTANT_MODULES else found


class Class(Constant):
    def attribute(self, t: Trace, name: str) -> Result:
        cls, meta = self.var, type(self.var)
        if name in ("__name__", "__qualname__") and class_entry(meta, name) is vars(type)[name]:
            if is_builtin_class(cls):
                return getattr(cls, name)
            source = Attribute(t.inputs.source_of_pinned(cls), name)
            return t.inputs.outside(source, getattr(cls, name))
        hidden = class_entry(type(class_entry(meta, name)), "__set__") is not EMPTY
        if hidden or class_entry(meta, "__getattribute__") is not vars(type)["__getattribute__"]:
            refuse(f"`{cls.__name__}.{name}` is read through its metaclass")
        if (entry := t.inputs.class_attribute(cls, name)) is not EMPTY:
            return bind(t, entry, EMPTY, cls)
        if class_entry(meta, name) is not EMPTY or class_entry(meta, "__getattr__") is not EMPTY:
            refuse(f"`{cls.__name__}.{name}` belongs to its metaclass")
        return EMPTY

    def truth(self, t: Trace) -> Result:
        if any(class_entry(type(self.var), name) is not EMPTY for name in ("__bool__", "__len__")):
            refuse(f"The metaclass of `{self.var.__name__}` says whether it is true")
        return True

    def method_fromkeys(self, t: Trace, keys: Var, value: Var = None, /) -> Result:
        if self.var is not dict:
            opaque(f"{self.var.__name__}.fromkeys")
        return from_keys(t, keys, value)

    def call_unhandled(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        cls = self.var
        is_python = not is_builtin_class(cls) and package_of(cls) not in _CLASSES_WITH_ROWS
        is_exception = issubclass(cls, BaseException)
        if not (is_python or is_exception or cls is types.SimpleNamespace):
            return super().call_unhandled(t, args, kwargs)
        if class_entry(type(cls), "__call__") is not vars(type)["__call__"]:
            opaque(cls.__qualname__)
        if cls is types.SimpleNamespace and not args:
            return new_instance(t, cls, kwargs)
        new, init = (t.inputs.class_attribute(cls, name) for name in ("__new__", "__init__"))
        has_init = t.class_of(init) is not types.WrapperDescriptorType
        if t.class_of(new) is staticmethod:
            if has_init or t.constant(init, "a method") is not object.__init__:
                opaque(cls.__qualname__)  # a built-in `__init__` may fill it, as a list's does
            make = immediate(bind(t, new, EMPTY, cls), "__new__")
            if issubclass(cls, tuple) and "_fields" in vars(cls):  # as `namedtuple` made it
                return call(t, make, [cls, *args], kwargs)
            return call(t, polyfills.construct_by_new, [make, cls, *args], kwargs)
        if t.class_of(new) is not types.BuiltinFunctionType:
            opaque(cls.__qualname__)
        if holdable.is_list_subclass(cls) and t.feedback.may_call and (has_init or not kwargs):
            made = real_tables.new_blank(t, cls)
            if not (has_init or args):
                return made
            return call(t, polyfills.construct, [made, init, *args], kwargs)
        base = class_entry(cls, "__new__").__self__
        is_plain = base is object or (is_exception and base.__module__ == "builtins")
        # `object.__new__` refuses arguments if the class has inherited the slot of another.
        is_restored = base is object and any("__new__" in vars(x) for x in cls.__mro__[:-1])
        if not is_plain or is_restored or (args and issubclass(cls, StopIteration)):
            opaque(cls.__qualname__)
        instance = new_instance(t, cls, {"args": tuple(args)} if is_exception else {})
        if has_init:
            return call(t, polyfills.construct, [instance, init, *args], kwargs)
        if kwargs or (args and not is_exception):
            opaque(cls.__qualname__)
        return instance


class EnumClass(Class):
    def _member(self, t: Trace, name: str) -> Var:
        members = t.inputs.class_attribute(self.var, "_member_map_")
        assert type(members) is Outside
        return t.inputs.item(members, name)

    def attribute(self, t: Trace, name: str) -> Result:
        is_member = name in self.var._member_map_
        return self._member(t, name) if is_member else super().attribute(t, name)

    def call_unhandled(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        if len(args) == 1 and not kwargs:
            value = t.constant(args[0], "the value of an enum's member")
            for name, member in self.var._member_map_.items():
                if type(member._value_) is type(value) and member._value_ == value:
                    return self._member(t, name)
        return super().call_unhandled(t, args, kwargs)

    def needs_loop(self, t: Trace) -> bool:
        return True

    def loop_iterator(self, t: Trace) -> Result:
        return model_of(tuple(self._member(t, name) for name in self.var._member_names_)).iterate(t)


@models(object)
def _model_of_constant(constant: object) -> Model:
    if isinstance(constant, type):
        return EnumClass(constant) if isinstance(constant, enum.EnumType) else Class(constant)
    return EnumMember(constant) if isinstance(constant, enum.Enum) else Constant(constant)
