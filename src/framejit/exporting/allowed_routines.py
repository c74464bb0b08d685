"""The closed list of calls that a saved program can name.

A file gives only a name and constant arguments. The function, and what it may write or keep, come
from here. Each call goes through Python, which checks its operands and results, and never through
the back end's native routines, which trust the graph. Attention may become a GPU's kernel, so
`attention_validation.py` checks it.
"""

from __future__ import annotations

import importlib
import math
import operator
import random
import string
from collections.abc import Callable
from typing import Any

import numpy as np

from framejit import custom_ops, ir
from framejit.errors import LoadError
from framejit.frameeval.resume import heap_access, rebuilding
from framejit.ir import Const, Operand, Routine, Value, attention, routines
from framejit.ir.literals import require
from framejit.ir.nesting import leaves
from framejit.ir.new_results import made_new
from framejit.ops import find_function
from framejit.ops.externs import PURE_MODULES, is_pure_function

_CLASSES = (bool, int, float, complex, *np.sctypeDict.values())
_ON_NUMBERS: dict[str, Callable[..., Any]] = {
    "pow": pow,
    "round": round,
    "operator.pow": operator.pow,
    "operator.truediv": operator.truediv,
}
_LIST_METHODS = ("append", "extend", "insert", "pop", "clear", "reverse", "__setitem__", "__imul__")


class _PlainFormatter(string.Formatter):
    """`str.format` without attributes, through which a template could read any object."""

    def get_field(self, field_name: str, args: Any, kwargs: Any) -> Any:
        if "." in field_name:
            raise ValueError(f"a saved program cannot format the attribute `{field_name}`")
        return super().get_field(field_name, args, kwargs)


def _format_with(template: str, names: tuple[str, ...], *values: Any) -> str:
    count = len(values) - len(names)
    named = dict(zip(names, values[count:], strict=True))
    return _PlainFormatter().vformat(template, values[:count], named)


# By the name of the tracer's function that each stands for.
TEXTS: dict[str, Callable[..., str]] = {
    "join": rebuilding.join,
    "format_with": _format_with,
    **{f.__qualname__: f for f in (format, str, repr, ascii, str.join, str.__mod__, operator.add)},
}
_ON_OBJECTS: dict[str, Callable[..., Any]] = {
    "print": print,
    "list.new": rebuilding.list_of,
    "list.len": len,
    "list.get_slice": heap_access.get_slice,
    "list.getitem": operator.getitem,
    **{f"list.{method.strip('_')}": getattr(list, method) for method in _LIST_METHODS},
    "object.tuple_of": rebuilding.tuple_of,
    "object.dict_of": rebuilding.dict_of,
    "object.choice": rebuilding.choice,
    "object.getitem": operator.getitem,
    "object.slice": slice,
    "object.range": range,
    "object.fields": lambda record: record if type(record) is tuple else (),
    **{f"text.{name}": function for name, function in TEXTS.items()},
}


def _in_table(owner: Any, name: str) -> Any:
    """An attribute of a module or class, if the op table has a row for it."""
    found = None if name.startswith("_") else getattr(owner, name, None)
    return found if found is not None and find_function(found) else None


def _ufunc(name: str) -> Any:
    found = vars(np).get(name)
    if not isinstance(found, np.ufunc):
        try:
            found = vars(importlib.import_module("scipy.special._ufuncs")).get(name)
        except ImportError:
            return None
    return found if isinstance(found, np.ufunc) else None


def _function_named(name: str) -> tuple[Any, bool]:
    """The function, or None, and whether it is pure."""
    family, _, last = name.rpartition(".")
    if name in _ON_NUMBERS or name in _ON_OBJECTS:
        return _ON_NUMBERS.get(name) or _ON_OBJECTS[name], name in _ON_NUMBERS
    if name in attention.FUNCTIONS:
        return attention.FUNCTIONS[name], True
    if family == "ufunc":
        return _ufunc(last), True
    if family.startswith("ufunc.") and last == "at":
        return getattr(_ufunc(family.removeprefix("ufunc.")), "at", None), False
    if family in ("math", "random"):
        return _in_table(math if family == "math" else random, last), family == "math"
    if family == "random.Random":
        return _in_table(random.Random, last), False
    if family in ("numpy.random", "numpy.random.Generator", "numpy.random.RandomState"):
        module = importlib.import_module("numpy.random")
        owner = module if family == module.__name__ else vars(module)[family.rpartition(".")[2]]
        return _in_table(owner, last), False
    if family in PURE_MODULES:  # Only these are imported on a file's word.
        try:
            found = vars(importlib.import_module(family)).get(last)
        except ImportError:
            raise LoadError(f"it uses `{name}`, which needs SciPy") from None
        return found if is_pure_function(found) else None, True
    return None, True


def _is_flat(pattern: routines.Pattern) -> bool:
    """Whether it is that of a tuple of two or more scalars, each of one type."""
    first = pattern[0]
    fields = first[1] if len(pattern) == 1 and isinstance(first, tuple) and not first[2] else []
    return len(fields) > 1 and all(len(x) == 1 and type(x[0]) is ir.ScalarType for x in fields)


def saved_form(extern: ir.Extern) -> tuple[str, Routine, list[Value]] | None:
    """What a file calls an extern's routine, with its template and operands, if it can hold it."""
    routine, args = extern.routine, extern.arguments
    name, function = routine.name, routine.function
    if isinstance(routine, routines.NewText) and isinstance(formatter := args[0], Const):
        name, args = "text." + formatter.value.__qualname__, args[1:]
        routine = routine.changed(args=routine.args[:-1])
    elif isinstance(routine, routines.Unpack) and _is_flat(routine.pattern):
        name, routine, args = "object.fields", routine.changed(args=routine.args[:1]), args[:1]
    elif (
        isinstance(routine, routines.HeapAccess) and routine.args != routines.in_order(len(args))
    ) or isinstance(routine, routines.BuiltinCall):
        return None
    elif isinstance(routine, routines.NewObject) and not name.startswith("list."):
        name = "object." + function.__name__.lstrip("_")
    known = isinstance(routine, routines.CustomCall) or name in _ON_OBJECTS
    return (name, routine, args) if known or _function_named(name)[0] == function else None


def routine_named(name: str, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Routine:
    if name.startswith(custom_ops.PREFIX):
        if (op := custom_ops.REGISTERED.get(own := name.removeprefix(custom_ops.PREFIX))) is None:
            raise LoadError(
                f"it uses the custom op `{own}`, which is not registered; import the module that "
                "defines it first"
            )
        return op.routine(args)
    function, pure = _function_named(name)
    if name in attention.FUNCTIONS:
        return attention.Attention(name, function, args, kwargs)
    require(function is not None, f"`{name:.80}` is not in the op table")
    written = args[-1:] if name.endswith(".shuffle") else args[:1] if name.endswith(".at") else ()
    writes = tuple(item.position for item in written if type(item) is Operand)
    keeps = name.startswith(("list.", "object."))

    def call(*args: Any, **kwargs: Any) -> Any:
        if not keeps and any(callable(x) and x not in _CLASSES for x in leaves((args, kwargs))):
            raise TypeError(f"a saved program cannot pass a function to `{name}`")
        return function(*args, **kwargs)

    renew = made_new if pure else None
    return Routine(name, call, args, kwargs, pure=pure, writes=writes, keeps=keeps, renew=renew)
