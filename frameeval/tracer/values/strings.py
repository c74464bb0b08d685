"""Strings, formatting and printing.

A string made from numbers stays a recipe until something needs it, so an error message or a label
costs nothing on the paths that never use it. Only plain data is formatted: anything else might run
the user's `__str__`.
"""

from __future__ import annotations

import io
import operator
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from framejit.frameeval.resume.rebuilding import format_with, substring
from framejit.frameeval.tracer import (
    builtin_calls,
    data_model,
    limits,
    snapshots,
    variables,
)
from framejit.frameeval.tracer.builtin_calls import COMPARISONS
from framejit.frameeval.tracer.data_model import BuiltinMethod, Keywords, handles
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import boxing, item_types, real_lists
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values.characters import (
    LAST_CODE_POINT,
    Characters,
    code_in,
    from_table,
    length_of,
)
from framejit.frameeval.tracer.values.constants import Constant, fold_call
from framejit.frameeval.tracer.values.containers.dicts import Dict, new_dict, pairs
from framejit.frameeval.tracer.values.containers.lists import List, new_list, real_list
from framejit.frameeval.tracer.values.containers.sequences import AnySequence
from framejit.frameeval.tracer.values.iterators import unpack
from framejit.frameeval.tracer.variables import Application, Compound, Obj, Outside, Var, Vars
from framejit.guards.sources import Computed
from framejit.ir import PY_BOOL, PY_INT, ObjectType, Operand, Value, routines
from framejit.ir.routines import Sole
from framejit.shapes import Size

_PLAIN = (str, bytes, int, float, complex, bool, range, type(None))
_LATIN = tuple(map(chr, range(256)))
_TESTS = "alnum alpha ascii decimal digit lower numeric printable space title upper"
_EDITS = """
    upper lower swapcase title capitalize casefold strip lstrip rstrip replace removeprefix
    removesuffix zfill center ljust rjust expandtabs
"""
# The methods that the graph can call, and what they give. None is the string's own class, of which
# a list or a tuple holds the parts.
_RESULTS: dict[str, type | None] = {
    **dict.fromkeys([*(f"is{kind}" for kind in _TESTS.split()), "startswith", "endswith"], bool),
    **dict.fromkeys(["find", "rfind", "index", "rindex", "count"], int),
    **dict.fromkeys(["split", "rsplit", "splitlines"], list),
    **dict.fromkeys(["partition", "rpartition"], tuple),
    **dict.fromkeys(_EDITS.split()),
    **{"encode": bytes, "decode": str, "hex": str},
}
_CODECS = "utf-8", "utf8", "ascii", "latin-1", "latin1"  # which CPython need not look up


class AnyString(Characters):
    """A string or bytes."""

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        if name in ("mod", "imod") and left is self.var and variables.is_text(left):
            return formatted(t, str.__mod__, left, right)
        if name in ("add", "iadd") and variables.is_text(left) and variables.is_text(right):
            if t.loops and left is self.var and (type(left) is Value or type(left) is Substring):
                # CPython would extend it in place, where each of our steps copies it.
                t.expect("less", self.count(t), limits.COPIED_LETTERS, "a growing string is short")
            return formatted(t, operator.add, left, right)
        cls, other = t.class_of(self.var), data_model.model_of(right if left is self.var else left)
        is_joined = (
            name in ("add", "iadd")
            and isinstance(other, AnyString)
            and t.class_of(other.var) is cls
        )
        if is_joined and t.options.polls:
            return builtin_calls.read(t, operator.add, left, right, gives=cls)
        if name in ("mul", "imul") and variables.scalar_type(other.var) == PY_INT:
            if self.is_data(t) or (type(other.var) is Value and other.var.hint is None):
                return builtin_calls.read(t, operator.mul, left, right, gives=cls)
        return super().operate(t, name, left, right)

    def is_data(self, t: Trace) -> bool:
        """Whether the graph calls its methods. Otherwise it is pinned, and they are called now."""
        return True

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        if name == "format" and variables.is_text(self.var):
            return formatted(t, format_with, self.var, tuple(kwargs), *args, *kwargs.values())
        if name == "join" and len(args) == 1 and not kwargs:
            return self._join(t, args[0])
        if name in _RESULTS and not kwargs:
            parts = [data_model.model(t, arg) for arg in args]
            texts = [each for each in (self, *parts) if isinstance(each, AnyString)]
            others = [each.var for each in parts if each not in texts]
            is_plain = all(x is None or t.class_of(x) in (int, tuple) for x in others)
            has_data = any(type(x) is Value and x.hint is None for x in others)
            if is_plain and (has_data or any(each.is_data(t) for each in texts)):
                return self._by_builtin(t, name, [each.var for each in parts])
        return fold_call(t, getattr(t.constant(self.var, "a string"), name), args, kwargs)

    def _by_builtin(self, t: Trace, name: str, args: list[Var]) -> Var:
        cls = t.class_of(self.var)
        if name in ("encode", "decode") and any(
            t.constant(x, "a codec") not in _CODECS for x in args
        ):
            data_model.opaque(f"{cls.__name__}.{name}")
        args = [t.constant(x, "an argument") if t.class_of(x) is tuple else x for x in args]
        gives = _RESULTS[name] or cls
        made = builtin_calls.read(t, t.fold(getattr, cls, name), self.var, *args, gives=gives)
        if gives is list:
            item_types.note_item(t, parts := real_list(t, made), cls())
            return parts
        if gives is tuple:
            triple = builtin_calls.born(t, tuple, made)
            item_types.note_item(t, triple, cls())
            return tuple(real_lists.read(t, triple, k) for k in range(3))
        return made

    def _join(self, t: Trace, iterable: Var) -> Result:
        cls, items = t.class_of(self.var), data_model.model(t, iterable)

        def by_list() -> Result:
            return data_model.with_list(t, BuiltinMethod("join", self.var), iterable)

        if items.is_listed_by_loop(t):
            return by_list()
        if isinstance(items, AnySequence) and (items.is_real(t) or cls is bytes):
            whole = items.as_real(t)
            builtin_calls.require_members(t, whole, lambda kind: kind is not Sole.ANY, "strings")
            return builtin_calls.read(t, vars(cls)["join"], self.var, whole, gives=cls)
        if cls is bytes:
            return by_list()
        return builtin_calls.or_else(
            t, lambda: formatted(t, str.join, self.var, unpack(t, iterable)), by_list
        )

    def converted(self, t: Trace, cls: type) -> Var:
        """`int` or `float` of it."""
        return builtin_calls.read(t, cls, self.var, gives=cls)


@data_model.models(str, bytes)
class String(AnyString, Constant):
    def is_data(self, t: Trace) -> bool:
        return False


class Letter(Compound, AnyString, made_by=chr):
    cls = str
    is_foldable = is_letter = True
    code: Var

    def box(self, t: Trace, box: Callable[[Var], Value]) -> Value:
        code = t.value(t.look(self.code))
        if not t.b.proves(255 - t.b.size(code)):
            return boxing.allocate(t, chr, [code], str)
        order, never = routines.in_order(2), snapshots.at_rare_raise(t)
        read = routines.GetLetter("letter", operator.getitem, order, container=tuple)
        return t.b.extern(read, [t.b.const(_LATIN), code], [ObjectType(str)], never)[0]

    def place(self, t: Trace) -> tuple[Var, Size, Size]:
        return boxing.box(t, self), 0, 1

    def count(self, t: Trace) -> Size:
        return 1

    def code_at(self, t: Trace, position: Size) -> Size:
        return t.size(self.code)

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        code, is_test = t.size(self.code), name.startswith("is") and name in _RESULTS
        if not (args or kwargs):
            if is_test and t.decide(variables.plain(t.b.compare("less", code, 256))):
                answers = [getattr(chr(k), name)() for k in range(256)]
                return variables.plain(t.b.table(answers, t.b.size_value(code), PY_BOOL))
            if name in ("upper", "lower") and t.b.proves(255 - code):
                t.expect("not_equal", code, 0xDF, "a letter is not the sharp s, which becomes two")
                codes = [ord(getattr(chr(k), name)()[0]) for k in range(256)]
                return _letter(t, t.integer(from_table(t, codes, code)))
        return super().call_method(t, name, args, kwargs)

    def converted(self, t: Trace, cls: type) -> Var:
        digit = t.size(self.code) - ord("0")
        if cls is int:
            tests = t.b.compare("greater_equal", digit, 0), t.b.compare("less", digit, 10)
            if all(t.decide(variables.plain(test)) for test in tests):
                return t.integer(digit)
        return super().converted(t, cls)


@handles(chr)
def _letter(t: Trace, code: Var, /) -> Var:
    if isinstance(number := t.size(code), int):
        return t.fold(chr, number)
    t.expect("greater_equal", number, 0, "a code point is not negative")
    t.expect("less_equal", number, LAST_CODE_POINT, "a code point is in range")
    return Letter(t.integer(number))


@handles(ord)
def _code_point(t: Trace, letter: Var, /) -> Var:
    text = data_model.model(t, letter)
    if not isinstance(text, Characters) or variables.is_atom(text.var):
        return fold_call(t, ord, [letter], {})
    t.expect("equal", text.count(t), 1, "`ord` is given one character")
    return t.integer(text.code_at(t, 0))


class Substring(Compound, AnyString, made_by=substring):
    """Part of what `code_in` can read. With no `span`, it is all of a string from outside."""

    is_foldable = is_boxable = True
    cls: type
    string: Var
    start: Var
    span: Var

    def place(self, t: Trace) -> tuple[Var, Size, Size]:
        string, span = t.choose(self.string), t.look(self.span)
        return string, t.size(self.start), length_of(t, string) if span is None else t.size(span)

    def code_at(self, t: Trace, position: Size) -> Size:
        return code_in(t, t.choose(self.string), t.size(self.start) + position)

    def _is_unread(self, t: Trace) -> bool:
        is_whole = self.span is None and type(self.string) is Outside
        return is_whole and self.string not in t.inputs.text_lengths

    def is_data(self, t: Trace) -> bool:
        text = self.string
        return not (self._is_unread(t) and type(text) is Outside) or t.text_keeps_changing(text)

    def attribute(self, t: Trace, name: str) -> Result:
        if self.is_data(t) or name in _RESULTS:
            return super().attribute(t, name)
        return data_model.model_of(t.look(self.string)).attribute(t, name)

    def truth(self, t: Trace) -> Result:
        text = self.string
        if self.is_data(t) or type(text) is not Outside:
            return super().truth(t)
        t.class_of(text)
        return t.look(t.inputs.outside(Computed(bool, text.source, "bool"), bool(text.example)))


@data_model.models(Outside)
def _whole(text: Outside) -> Substring:
    return Substring(type(text.example), text, 0, None)


@handles(substring)
def _substring(t: Trace, string: Var, start: Var, length: Var) -> Var:
    return Substring(t.class_of(string), string, start, length)


class Formatted(Application, AnyString):
    """A string that has not been made yet: `function(*args)`."""

    cls = str
    is_foldable = True

    def is_data(self, t: Trace) -> bool:
        return any(type(leaf) is Value and leaf.hint is None for leaf in self.leaves)

    def _made(self, t: Trace) -> Var:
        return boxing.box(t, self) if self.is_data(t) else t.constant(self, "a string")

    def place(self, t: Trace) -> tuple[Var, Size, Size]:
        return (made := self._made(t)), 0, length_of(t, made)

    def code_at(self, t: Trace, position: Size) -> Size:
        return code_in(t, self._made(t), position)

    def get_item(self, t: Trace, index: Var) -> Result:
        return data_model.model_of(self._made(t)).get_item(t, index)

    def iterate(self, t: Trace, backwards: bool = False) -> Obj:
        return data_model.model_of(self._made(t)).iterate(t, backwards)

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        if name not in COMPARISONS:
            return super().operate(t, name, left, right)
        made = [self._made(t) if x is self else x for x in (left, right)]
        return data_model.call(t, getattr(operator, name), made)

    def box(self, t: Trace, box: Callable[[Var], Value]) -> Value:
        return boxing.format_now(t, self.function, list(map(box, self.args)))


class _PlainData:
    """Plain data, copied so that it can be formatted, with examples to try the format on."""

    def __init__(self, t: Trace) -> None:
        self.t = t
        self.is_mutable = False

    def copy_all(self, parts: Sequence[Var]) -> tuple[Vars, tuple[Any, ...]]:
        copies = list(map(self.copy, parts))
        return tuple(part for part, _ in copies), tuple(example for _, example in copies)

    def copy(self, var: Var) -> tuple[Var, Any]:
        t = self.t
        var = t.narrow(var)
        if type(var) is Outside and t.class_of(var) is str:
            return var, var.example
        if variables.is_scalar_union(var):
            _, examples = self.copy_all(var.members)
            if all(isinstance(example, float) for example in examples):
                return var, examples[0]
        var = t.look(var)
        if type(var) in _PLAIN or isinstance(var, np.generic | np.dtype):
            return var, var
        if variables.is_scalar(var) or variables.is_text(var):
            return var, t.class_of(var)(1)
        if type(var) is tuple:
            return self.copy_all(var)
        self.is_mutable = True
        if variables.is_array(var):
            return var, np.ones((1,) * len(var.shape), var.dtype)
        if isinstance(var, List):
            parts, examples = self.copy_all(var.items(t))
            return new_list(t, parts), list(examples)
        if isinstance(var, Dict) and not var.factory:
            copies = {self.copy(key)[0]: self.copy(item) for key, item in pairs(t, var)}
            made = new_dict(t, {key: part for key, (part, _) in copies.items()})
            return made, {key: example for key, (_, example) in copies.items()}
        refuse(f"A `{t.name_of(var)}` is formatted, which may run its own code")


def formatted(t: Trace, function: Callable[..., str], *args: Var) -> Var:
    """The string that a pure function makes of some plain data."""
    # A format that is not constant could fail when the string is finally made.
    fixed = 1 if function is format else 0 if function in (format_with, str.__mod__) else None
    args = tuple(t.constant(a, "a format") if k == fixed else a for k, a in enumerate(args))
    data = _PlainData(t)
    parts, examples = data.copy_all(args)
    example = t.fold(function, *examples)
    if variables.is_constant(parts):
        return example
    if function is str.__mod__ and any(code in examples[0] for code in "dic*"):
        _refuse_float_as_integer(*examples)
    if data.is_mutable:
        return boxing.format_now(t, function, [boxing.box(t, part) for part in parts])
    return Formatted(function, parts)


def _refuse_float_as_integer(template: str, examples: object) -> None:
    """`"%d" % x` raises if x is NaN, which no example shows."""
    values = examples if type(examples) is tuple else (examples,)
    try:
        template % tuple(np.nan if isinstance(x, float | np.floating) else x for x in values)
    except (ValueError, TypeError):
        refuse("A float is formatted as an integer")


handles(format)(lambda t, var, specification="", /: formatted(t, format, var, specification))
handles(str)(lambda t, var="", /: formatted(t, str, var))
handles(repr)(lambda t, var, /: formatted(t, repr, var))
handles(ascii)(lambda t, var, /: formatted(t, ascii, var))


def output(
    t: Trace,
    function: Callable[..., Any],
    objects: Sequence[Var],
    args: Sequence[Var],
    kwargs: Keywords,
    **streams: Var,
) -> None:
    """Call a function that only shows plain data, with the `objects` and `streams` as they are."""
    data, _ = _PlainData(t).copy_all((*args, *kwargs.values()))
    count = len(objects) + len(args)
    keywords = {name: Operand(index) for index, name in enumerate([*kwargs, *streams], count)}
    routine = routines.Print(function.__name__, function, routines.in_order(count), keywords)
    parts = *objects, *data, *streams.values()
    t.b.extern(routine, [boxing.box(t, part) for part in parts], [])


@handles(print)
def _print(t: Trace, /, *args: Var, file: Var = None, **options: Var) -> None:
    if (stream := t.look(file)) is None:
        return output(t, print, (), args, options)
    if not isinstance(stream, Obj) or stream.cls not in (io.TextIOWrapper, io.StringIO):
        refuse(f"`print` writes to a `{t.name_of(stream)}`", "opaque-call")
    return output(t, print, (), args, options, file=stream)
