"""Python's operators, where they look at two operands or at a whole union.

Numbers and arrays go to the op table, and anything else to the model of an operand.
"""

from __future__ import annotations

import enum
import operator
import types
from collections.abc import Callable
from typing import Any

import numpy as np

from framejit import ir, ops
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.guesses.holdable import is_plain_class
from framejit.frameeval.guesses.places import Pinned, Referent
from framejit.frameeval.resume import polyfills
from framejit.frameeval.tracer.data_model import (
    handles,
    immediate,
    is_foldable,
    is_numpy,
    model,
    model_of,
    operand,
    polyfill,
    probe,
    refuse_operand,
)
from framejit.frameeval.tracer.path_state import Result, Thrown
from framejit.frameeval.tracer.real_objects import accesses, boxing
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values import op_calls, polymorphic, wide_integers
from framejit.frameeval.tracer.values.callables import OutsideFunction
from framejit.frameeval.tracer.values.instances import NamedTuple, UserDefined
from framejit.frameeval.tracer.variables import (
    Boxed,
    Obj,
    Outside,
    Real,
    Reference,
    Union,
    Var,
    is_array,
    is_atom,
    is_constant,
    is_numeric,
    is_scalar_union,
    is_text,
    plain,
)
from framejit.guards.conditions import SameObject
from framejit.guards.sources import EMPTY
from framejit.ir import PY_BOOL, Builder, ObjectType, Value
from framejit.ir.ops import is_fresh
from framejit.ir.routines import Sole

_SWAPPED = {"lt": "gt", "le": "ge", "eq": "eq", "ne": "ne", "gt": "lt", "ge": "le"}
_SYMBOLS = {
    "lt": "<", "le": "<=", "eq": "==", "ne": "!=", "gt": ">", "ge": ">=", "add": "+", "and": "&",
    "floordiv": "//", "lshift": "<<", "matmul": "@", "mul": "*", "mod": "%", "or": "|", "pow": "**",
    "rshift": ">>", "sub": "-", "truediv": "/", "xor": "^",
}  # fmt: skip
_ARITHMETIC = [name for name in _SYMBOLS if name not in _SWAPPED]
_MAX_FOLDED_BITS = 1 << 16


def _function_of(name: str) -> Callable[..., Any]:
    return getattr(operator, f"__{name}__")


def _fold(t: Trace, name: str, a: object, b: object) -> Var:
    grows = name.lstrip("i") in ("pow", "lshift", "mul")
    if grows and type(b) is int and abs(b) > _MAX_FOLDED_BITS:
        if type(a) in (str, bytes, tuple) or (type(a) is int and not name.endswith("mul")):
            refuse("The result is too large to be a constant", "limit")
    return t.fold(_function_of(name), a, b)


def _plain_enum(var: Var, name: str) -> Var:
    """An `IntEnum` or `StrEnum` member as the int or str whose operator it uses."""
    if isinstance(var, enum.Enum):
        method = class_entry(type(var), f"__{name.removeprefix('i')}__")
        if type(method) is types.WrapperDescriptorType and method.__objclass__ in (int, str):
            return method.__objclass__(var._value_)
    return var


def _are_varying_texts(t: Trace, name: str, left: Var, right: Var) -> bool:
    """A string that is only compared with constants is an option, and is better pinned."""
    left, right = t.narrow(left), t.narrow(right)
    for text, other in ((left, right), (right, left)):
        if t.is_varying_text(text) and t.class_of(other) is type(text.example):
            if name == "add" and type(text.example) is bytes:
                return False
            if text in t.inputs.text_lengths or t.text_keeps_changing(text):
                return True
            return not is_atom(model(t, other).var)
    return False


def binary(t: Trace, name: str, left: Var, right: Var) -> Result:
    stem = name.removeprefix("i")
    if (name in _SWAPPED or stem == "add") and _are_varying_texts(t, stem, left, right):
        left, right = model(t, left).var, model(t, right).var
    if (wide := wide_integers.binary(t, _function_of(stem), left, right)) is not EMPTY:
        return wide
    a, b = operand(t, left), operand(t, right)
    if not (is_array(a) or is_array(b)):
        a, b = _plain_enum(a, name), _plain_enum(b, name)
    if is_foldable(a) and is_foldable(b):
        return _fold(t, name, a, b)
    if is_numeric(a) and is_numeric(b):
        return op_calls.call(t, _function_of(name), a, b)
    a, b = t.look(a), t.look(b)
    first, second = model_of(a), model_of(b)
    if first.is_user_defined or second.is_user_defined:
        return _binary_by_methods(t, name, a, b)
    is_equality, has_none = name in ("eq", "ne"), a is None or b is None
    if has_none and not is_equality and not is_text(a):
        will_raise("An operand is None")
    for each in (first, second):
        if (result := each.operate(t, name, a, b)) is not EMPTY:
            return result
    if ((is_numpy(a) or is_numpy(b)) and name != "imul") or is_array(a):
        if is_equality and has_none and not (is_array(a) or is_array(b)):
            return name == "ne"
        return op_calls.call(t, _function_of(name), a, b)
    if (all if is_equality else any)(map(is_text, (a, b))):
        return _fold(t, name, *t.constant((a, b), "an operand beside a string"))
    if is_equality and _never_equal(t, a, b):
        return name == "ne"
    if is_equality and all(map(_equals_only_itself, (a, b))):
        return _by_identity(t, name, a, b)
    refuse_operand(t, b if is_numeric(a) or is_constant(a) else a)


def _equals_only_itself(var: Var) -> bool:
    if isinstance(var, type):
        return type(class_entry(type(var), "__eq__")) is types.WrapperDescriptorType
    return isinstance(var, OutsideFunction) or is_atom(var)


def _by_identity(t: Trace, name: str, a: Var, b: Var) -> Var:
    """`==` or `!=` as `object` has them."""
    same = is_(t, a, b)
    return same if name == "eq" else negate(t, same)


def _never_equal(t: Trace, a: Var, b: Var) -> bool:
    classes = {float if is_numeric(var) else t.class_of(var) for var in (a, b)}
    return len(classes) == 2 and classes <= {float, tuple, list, dict, str, types.NoneType}


def _binary_by_methods(t: Trace, name: str, a: Var, b: Var) -> Result:
    def method(var: Var, name: str, swapped: bool) -> tuple[Var, bool]:
        owner = model_of(var)
        return owner.python_method(t, name) if isinstance(owner, UserDefined) else EMPTY, swapped

    stem = name.removeprefix("i")
    reflected = f"__{_SWAPPED.get(name) or 'r' + stem}__"
    in_place = [] if name == stem else [method(a, f"__{name}__", False)]
    methods = [method(a, f"__{stem}__", False), method(b, reflected, True)]
    left, right = t.class_of(a), t.class_of(b)
    if left is right and name not in _SWAPPED:
        methods.pop()
    elif left is not right and any(base is left for base in right.__mro__):
        entry_of = t.inputs.pinned_entry
        if name in _SWAPPED or entry_of(right, reflected) is not entry_of(left, reflected):
            methods.reverse()
    found = tuple(each for each in in_place + methods if each[0] is not EMPTY)
    if not found and (isinstance(a, NamedTuple) or isinstance(b, NamedTuple)):
        return binary(t, name, *(x.fields if isinstance(x, NamedTuple) else x for x in (a, b)))
    if is_numpy(a) and found and name in _ARITHMETIC and _outranks_arrays(t, b):
        return polyfill(t, polyfills.binary, found, a, b)
    if is_numpy(a) or (is_numpy(b) and not found):
        refuse_operand(t, b if is_numpy(a) else a)
    if not found and name in ("eq", "ne"):
        return _by_identity(t, name, a, b)
    if all(is_plain_class(cls) or cls in (int, float, bool, complex) for cls in (left, right)):
        symbol = "** or pow()" if name == "pow" else _SYMBOLS[stem] + "=" * (name != stem)
        return polyfill(t, polyfills.binary_of_plain, found, a, b, symbol)
    return polyfill(t, polyfills.binary, found, a, b)


def _outranks_arrays(t: Trace, var: Var) -> bool:
    """Whether NumPy's operators give way to its reflected ones."""
    cls = t.class_of(var)
    if (hook := t.inputs.class_attribute(cls, "__array_ufunc__")) is not EMPTY:
        return t.class_of(hook) is types.NoneType
    if not isinstance(owner := model_of(var), UserDefined):
        return False
    priority = immediate(owner.generic_get(t, "__array_priority__"), "__array_priority__")
    is_number = priority is not EMPTY and t.class_of(priority) in (int, float)
    return is_number and t.constant(priority, "an array priority") > 0


def unary(t: Trace, function: Callable[..., Any], var: Var) -> Result:
    if is_foldable(var := operand(t, var)):
        return t.fold(function, var)
    if isinstance(owner := model_of(var), UserDefined):
        return owner.call_special(t, f"__{function.__name__}__")
    return op_calls.call(t, function, var)


def _has_fixed_truth(t: Trace, var: Var) -> bool:
    if type(var) is not Reference or not is_plain_class(var.cls):
        return var is None
    return all(t.inputs.class_attribute(var.cls, x) is EMPTY for x in ("__bool__", "__len__"))


@handles(operator.truth)
def truth(t: Trace, var: Var, /) -> Result:
    if t.is_varying_text(text := t.narrow(var)):
        return model(t, text).truth(t)
    if type(union := t.peek(var)) is Union and all(_has_fixed_truth(t, x) for x in union.members):
        return t.holds_for(union, lambda member: member is not None)
    var = operand(t, var)
    if type(var) is Value and var.type == PY_BOOL:
        return var
    if type(var) is tuple or is_foldable(var):
        return t.fold(bool, var)  # which raises for `NotImplemented` from 3.14
    return op_calls.call(t, operator.truth, var) if is_numeric(var) else model_of(var).truth(t)


def negate(t: Trace, condition: Var) -> Var:
    return plain(t.b.logical_not(condition)) if type(condition) is Value else not condition


@handles(operator.is_)
def is_(t: Trace, left: Var, right: Var, /) -> Var:
    a, b = t.narrow(left), t.narrow(right)
    if all(_is_instance_or_none(each) for each in (a, b)) and Boxed in (type(a), type(b)):
        if a is not None and b is not None:
            return accesses.is_same(t, boxing.box(t, a), boxing.box(t, b))
    a, b = t.open(a), t.open(b)
    if type(a) is Union and type(b) is not Union:
        return t.holds_for(a, lambda member: is_(t, member, b))
    if type(b) is Union and type(a) is not Union:
        return is_(t, b, a)
    a, b = t.choose(a), t.choose(b)
    if a is b:
        return True
    for outside, other in ((a, b), (b, a)):
        if type(outside) is Outside and is_atom(other) and t.class_of(outside) is not type(other):
            return False
    a, b = t.look(a), t.look(b)
    for value, other in ((a, b), (b, a)):
        if type(value) is Value and value.type == PY_BOOL and type(other) is bool:
            return value if other else negate(t, value)
    if isinstance(a, np.dtype) and isinstance(b, np.dtype) and a.kind in "mMV" and a == b:
        refuse("`is` compares two dtypes, of which the tracer may hold copies")
    if a is b or (is_atom(a) and is_atom(b)):
        return a is b
    if id(a) in t.real_tuples and id(b) in t.real_tuples:
        return accesses.is_same(t, boxing.box(t, a), boxing.box(t, b))
    if type(a) is Reference or type(b) is Reference:
        if any(
            type(x) in (tuple, frozenset) and type(x) is t.class_of(y) for x, y in ((a, b), (b, a))
        ):
            refuse("`is` compares a real object with one that may have been made into it")
        if not all(_may_be_referred_to(t, each) for each in (a, b)):
            return False
        return accesses.is_same(t, boxing.box(t, a), boxing.box(t, b))
    if isinstance(a, Obj) and isinstance(b, Obj):
        if a.source is None or b.source is None:
            return False
        t.inputs.require(SameObject(a.source, b.source, a.example is b.example), b.source)
        return a.example is b.example
    if is_array(a) and is_array(b):
        sources = t.inputs.source_of
        if a in sources and b in sources:
            t.inputs.require(SameObject(sources[a], sources[b], False), sources[b])
            return False
        newer = max(a, b, key=lambda value: (value not in sources, value.serial))
        if is_fresh(newer) or isinstance(newer.node, ir.AnyView):
            return False
    elif any(type(x) is Value and isinstance(x.type, ObjectType) for x in (a, b)):
        if a is None or b is None:
            return t.class_of(b if a is None else a) is None
    elif isinstance(a, Obj) or isinstance(b, Obj) or t.class_of(a) is not t.class_of(b):
        return False
    refuse("`is` compares two objects whose identity is not known until the program runs")


def _is_instance_or_none(var: Var) -> bool:
    """Whether boxing has kept its identity."""
    if type(var) is Boxed:
        return all(kind is Sole.NONE or isinstance(kind, Referent | Pinned) for kind in var.kinds)
    return var is None or type(var) is Reference


@handles(polyfills.is_one_instance)
def _is_one_instance(t: Trace, left: Var, right: Var) -> Var:
    def has_own_equality(var: Var) -> bool:
        if type(var := t.peek(var)) is Union:
            return any(map(has_own_equality, var.members))
        cls = var.cls if isinstance(var, Obj | Reference) else object
        return type(class_entry(cls, "__eq__")) is types.FunctionType

    return has_own_equality(left) and has_own_equality(right) and is_(t, left, right)


def _may_be_referred_to(t: Trace, var: Var) -> bool:
    if isinstance(var, Obj):
        return var.source is not None or isinstance(t.contents(var), Real)
    return type(var) is Reference or (type(var) is Value and isinstance(var.type, ObjectType))


def get_attribute(t: Trace, owner: Var, name: str) -> Result:
    def of_member(b: Builder, value: Value) -> Any:
        row = ops.find_attribute(value, name)
        return refuse(f"`{name}` is not compiled") if row is None else row(b, value)

    if (shared := polymorphic.get_attribute(t, owner, name)) is not EMPTY:
        return shared
    if is_scalar_union(t.peek(owner)) and name in ("real", "imag"):
        return op_calls.apply(t, of_member, [owner], {})
    if (found := model(t, owner).attribute(t, name)) is not EMPTY:
        return found
    if not (looked := model(t, owner)).is_user_defined:
        probe(t, getattr, looked.var, name)
        will_raise(f"A `{t.name_of(owner)}` has no attribute `{name}`")
    raise Thrown(AttributeError, f"'{t.name_of(owner)}' object has no attribute '{name}'")


def set_attribute(t: Trace, name: str, value: Var, owner: Var) -> Result:
    if polymorphic.set_attribute(t, owner, name, value):
        return None
    return model(t, owner).set_attribute(t, name, value)


def _handle_binary(name: str) -> None:
    handles(_function_of(name))(lambda t, left, right, /: binary(t, name, left, right))


for _name in (*_SWAPPED, *_ARITHMETIC, *(f"i{name}" for name in _ARITHMETIC)):
    _handle_binary(_name)
handles(operator.neg)(lambda t, var, /: unary(t, operator.neg, var))
handles(operator.pos)(lambda t, var, /: unary(t, operator.pos, var))
handles(operator.invert)(lambda t, var, /: unary(t, operator.invert, var))
handles(operator.not_)(lambda t, var, /: negate(t, immediate(truth(t, var), "operator.not_")))
handles(operator.is_not)(lambda t, left, right, /: negate(t, is_(t, left, right)))
handles(bool)(lambda t, var=False, /: truth(t, var))
handles(len)(lambda t, var, /: model(t, var).length(t))
handles(operator.contains)(lambda t, var, item, /: model(t, var).contains(t, item))
handles(operator.getitem)(lambda t, var, index, /: model(t, var).get_item(t, index))
handles(operator.setitem)(lambda t, var, index, new, /: model(t, var).set_item(t, index, new))
handles(operator.delitem)(lambda t, var, index, /: model(t, var).delete_item(t, index))
