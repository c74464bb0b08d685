"""Looking inside strings and bytes that are not constants.

A character is its code point, and a slice is a place in another string, so neither is made until
something needs the object. A string from outside is read in place, as an array. One that the graph
holds is read by a routine of the run time. Whatever else is asked of them is one call of C code.
"""

from __future__ import annotations

import functools
import itertools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit import ir
from framejit.frameeval.resume import polyfills, rebuilding
from framejit.frameeval.tracer import builtin_calls, data_model, limits, variables
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import boxing
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.containers.subscripts import checked_index
from framejit.frameeval.tracer.values.iterators import Indexed
from framejit.frameeval.tracer.variables import Outside, Var, plain
from framejit.guards.sources import EMPTY
from framejit.ir import PY_BOOL, PY_INT, Value, routines
from framejit.ir.builder import MAX_EXTENT
from framejit.shapes import Size

LAST_CODE_POINT = 0x10FFFF
_COMPARISONS = {
    "eq": "equal",
    "ne": "not_equal",
    "lt": "less",
    "le": "less_equal",
    "gt": "greater",
    "ge": "greater_equal",
}


def _read(t: Trace, cls: type[routines.TextAccess], function: Any, *args: Value) -> Value:
    routine = cls(f"str.{function.__name__}", function, routines.in_order(len(args)))
    (found,) = t.b.extern(routine, args, [PY_INT])
    found.low, found.high = 0, MAX_EXTENT if function is len else LAST_CODE_POINT
    return found


def length_of(t: Trace, string: Var) -> Size:
    """Of a constant, an `Outside` or a value of the graph."""
    if isinstance(string, str | bytes):
        return len(string)
    if type(string) is Outside:
        return t.b.size(t.inputs.text_length(string))
    return t.b.size(_read(t, routines.TextLength, len, t.value(string)))


def code_in(t: Trace, string: Var, position: Size) -> Size:
    if type(string) is Outside:
        return t.b.size(t.b.load(t.inputs.code_points(string), [position]))
    if isinstance(string, str | bytes):
        if isinstance(position, int):
            return rebuilding.code_point(string, position)
        if 0 < len(string) <= limits.VIRTUAL_ITEMS:
            return from_table(t, [*(map(ord, string) if type(string) is str else string)], position)
    whole, index = boxing.box(t, string), t.b.size_value(position)
    return t.b.size(_read(t, routines.CodePoint, rebuilding.code_point, whole, index))


def from_table(t: Trace, entries: Sequence[int], position: Size) -> Size:
    found = t.b.table(entries, t.b.size_value(position), PY_INT)
    if not isinstance(found, ir.Const):
        found.low, found.high = min(entries), max(entries)
    return t.b.size(found)


def _combined(t: Trace, function: str, tests: Sequence[Value]) -> Value:
    start: Value = t.b.const(function == "bitwise_and")
    return functools.reduce(lambda a, b: t.b.scalar(function, [a, b], PY_BOOL), tests, start)


def _is_among(t: Trace, code: Size, codes: Sequence[int]) -> Value:
    tests = []
    for _, run in itertools.groupby(enumerate(sorted(set(codes))), lambda pair: pair[1] - pair[0]):
        members = [member for _, member in run]
        bounds = ("greater_equal", members[0]), ("less_equal", members[-1])
        tests.append(_combined(t, "bitwise_and", [t.b.compare(fn, code, k) for fn, k in bounds]))
    return _combined(t, "bitwise_or", tests)


def _clamped(t: Trace, bound: Var, default: Size, count: Size) -> Size:
    if t.look(bound) is None:
        return default
    b, position = t.b, t.size(bound)
    if not b.proves(position):
        from_end = b.size_function("maximum", b.size_function("minimum", position, 0) + count, 0)
        if b.proves(-position - 1):
            return from_end
        options = b.compare("less", position, 0), *map(b.size_value, (from_end, position))
        position = b.size_function("maximum", b.size(b.scalar("where", options, PY_INT)), 0)
    return b.size_function("minimum", position, count)


class Characters(Indexed):
    """A string or bytes."""

    def place(self, t: Trace) -> tuple[Var, Size, Size]:
        """A string that `code_in` can read, and the start and the length of this one within it."""
        return self.var, 0, length_of(t, self.var)

    def count(self, t: Trace) -> Size:
        return self.place(t)[2]

    def code_at(self, t: Trace, position: Size) -> Size:
        return code_in(t, self.var, position)

    def item_at(self, t: Trace, position: Size) -> Var:
        code = t.integer(self.code_at(t, position))
        is_text = t.class_of(self.var) is str
        return data_model.immediate(data_model.call(t, chr, [code]), "chr") if is_text else code

    def get_item(self, t: Trace, index: Var) -> Result:
        index, cls = t.look(index), t.class_of(self.var)
        bounds = variables.children(index) if type(index) is slice else (index,)
        if variables.is_constant((self.var, *map(t.peek, bounds))):
            return t.fold(operator.getitem, *t.constant((self.var, index), "an index"))
        if type(index) is not slice:
            name = "string" if cls is str else ""
            return self.item_at(t, checked_index(t, index, self.count(t), name))
        if t.look(index.step) is not None:
            return builtin_calls.sliced(t, self.var, cls, index)
        string, offset, count = self.place(t)
        start, stop = _clamped(t, index.start, 0, count), _clamped(t, index.stop, count, count)
        length = t.b.size_function("maximum", stop - start, 0)
        parts = [string, t.integer(offset + start), t.integer(length)]
        return data_model.call(t, rebuilding.substring, parts)

    def contains(self, t: Trace, item: Var) -> Result:
        cls, wanted = t.class_of(self.var), data_model.model(t, item)
        if variables.is_constant((self.var, wanted.var)):
            return t.fold(operator.contains, self.var, wanted.var)
        is_byte = cls is bytes and t.class_of(wanted.var) in (int, np.uint8)
        if t.class_of(wanted.var) is cls and isinstance(wanted, Characters):
            if isinstance(self.var, str) and wanted.count(t) == 1:
                return plain(_is_among(t, wanted.code_at(t, 0), list(map(ord, self.var))))
        elif is_byte and isinstance(self.var, bytes):
            code = t.size(wanted.var)
            t.expect("greater_equal", code, 0, "a byte is not negative")
            t.expect("less", code, 256, "a byte is under 256")
            return plain(_is_among(t, code, self.var))
        elif not is_byte:
            return t.fold(operator.contains, *t.constant((self.var, item), "an operand of `in`"))
        return builtin_calls.read(t, operator.contains, self.var, wanted.var, gives=bool)

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        a, b = data_model.model_of(left), data_model.model_of(right)
        if not (isinstance(a, Characters) and isinstance(b, Characters) and name in _COMPARISONS):
            return EMPTY
        if t.class_of(left) is not t.class_of(right) or isinstance(right, variables.Application):
            return EMPTY  # a string that has yet to be made answers for itself
        compare = getattr(operator, name)
        held = [x for x in (left, right) if type(x) is Value]
        if held and all(type(x) in (Value, str, bytes) for x in (left, right)):
            return builtin_calls.read(t, compare, left, right, gives=bool)
        counts = a.count(t), b.count(t)
        if counts == (1, 1):
            return plain(t.b.compare(_COMPARISONS[name], a.code_at(t, 0), b.code_at(t, 0)))
        short = [n for n in counts if isinstance(n, int) and n <= limits.UNROLLED_COUNT]
        # A step that forks is traced again, and would then measure a held string anew.
        if name not in ("eq", "ne") or not short or held:
            return data_model.polyfill(t, polyfills.compare_sequences, compare, left, right)
        if not t.decide(plain(t.b.compare("equal", *counts))):
            return name == "ne"
        tests = [t.b.compare("equal", a.code_at(t, k), b.code_at(t, k)) for k in range(short[0])]
        same = _combined(t, "bitwise_and", tests)
        return plain(same if name == "eq" else t.b.logical_not(same))
