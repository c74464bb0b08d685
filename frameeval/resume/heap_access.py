"""What the routines on real objects mean, where no built-in says it. The CPU has its own code."""

from __future__ import annotations

import bisect
import heapq
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit.guards.sources import EMPTY
from framejit.guards.value_tests import may_hold_finaliser
from framejit.ir import Operand, ScalarType
from framejit.ir.routines import Act, Alternative, ObjectOp, Pattern, Sole, payload_dtypes

_CLASSES = {Sole.NONE: type(None), Sole.TEXT: str, Sole.BYTES: bytes}


def get_field(owner: object, cls: type, name: str) -> Any:
    entry: Any = next((vars(base)[name] for base in cls.__mro__ if name in vars(base)), None)
    if not hasattr(type(entry), "__set__"):
        return object.__getattribute__(owner, "__dict__").get(name, EMPTY)
    try:
        return entry.__get__(owner)
    except AttributeError:
        return EMPTY


def set_field(owner: object, cls: type, name: str, value: object) -> None:
    object.__setattr__(owner, name, value)


def count_attributes(owner: object) -> int:
    return len(vars(owner))


def look_up(table: dict[Any, Any], key: object) -> Any:
    return dict.get(table, key, EMPTY)


def drop_key(table: Any, key: object) -> None:
    table.discard(key) if type(table) is set else type(table).pop(table, key, None)


def peek(iterator: Any, wants_value: bool, is_pair: bool) -> Any:
    left = iterator.__reduce__()[1][0]
    return EMPTY if not left else left[0][wants_value] if is_pair else left[0]


def peek_deque(iterator: Any, wants_value: bool, is_pair: bool) -> Any:
    items, position = iterator.__reduce__()[1]
    if iterator.__length_hint__() != len(items) - position:
        raise RuntimeError("the deque has changed")
    return items[position] if position < len(items) else EMPTY


def peek_end(table: Any, wants_value: bool, is_last: bool) -> Any:
    if type(table) is set:
        raise LookupError("only the set's own `pop` knows where it has come to")
    pairs = type(table).items(table)
    return next(reversed(pairs) if is_last else iter(pairs))[wants_value]


def advance(iterator: Any) -> None:
    next(iterator, None)


def _require_unshared(buffer: Any, code: str) -> None:
    if getattr(buffer, "typecode", "B") != code:
        raise TypeError("the array has another type code")
    buffer.append(0)  # which raises if the memory is exported
    buffer.pop()


def get_element(buffer: Any, code: str, index: int) -> Any:
    _require_unshared(buffer, code)
    return np.dtype(code).type(buffer[index])


def set_element(buffer: Any, code: str, index: int, number: np.generic) -> None:
    _require_unshared(buffer, code)
    buffer[index] = number.item()


def get_slice(sequence: Any, start: int, stop: int, step: int) -> Any:
    return sequence[start:stop:step]


def set_slice(sequence: Any, start: int, stop: int, step: int, items: Any) -> None:
    if items is None:
        del sequence[start:stop:step]
    else:
        sequence[start:stop:step] = items


def find(sequence: Any, counts: bool, item: object) -> int:
    if counts:
        return sequence.count(item)
    return sequence.index(item) if item in sequence else len(sequence)


def compare(left: Any, right: Any, number: int) -> bool:
    tests = operator.lt, operator.le, operator.eq, operator.ne, operator.gt, operator.ge
    return bool(tests[number](left, right)) if number < len(tests) else left.isdisjoint(right)


def let_go(*operands: object) -> None:
    if any(map(may_hold_finaliser, operands)):
        del operands  # or the traceback would keep them alive
        raise LookupError("only C can tell whether these would die")


def _on_a_copy(items: list[Any], function: Any, *args: Any) -> None:
    """A comparison that raises must leave the list as it was."""
    function(copy := items[:], *args)
    items[:] = copy


def heap_push(heap: list[Any], item: object) -> None:
    _on_a_copy(heap, heapq.heappush, item)


def heap_pop(heap: list[Any]) -> None:
    _on_a_copy(heap, heapq.heappop)


def heap_replace(heap: list[Any], item: object) -> None:
    _on_a_copy(heap, heapq.heapreplace, item)


def heapify(heap: list[Any]) -> None:
    _on_a_copy(heap, heapq.heapify)


def insertion_point(items: list[Any], right: bool, low: int, high: int, item: Any) -> int:
    return (bisect.bisect_right if right else bisect.bisect_left)(items, item, low, high)


def sort_by(items: list[Any], keys: list[Any], reverse: bool) -> None:
    items[:] = [items[k] for k in sorted(range(len(items)), key=keys.__getitem__, reverse=reverse)]


def operate(op: ObjectOp, function: Any, *args: Any) -> tuple[Any, ...]:
    """An object op of one result. No guard can be read again here, so none is said to hold."""
    if op.act is Act.METHOD:
        function, args = getattr(args[0], function), args[1:]
    names = op.keywords or ()
    count = len(args) - len(names)
    result = function(*args[:count], **dict(zip(names, args[count:], strict=True)))
    return (False, bool(result)) if op.gives_truth else (False, True, result)


def unpack(pattern: Pattern, classes: int, *operands: Any) -> Any:
    """Raises unless the first operand fits. See `routines.Unpack`."""

    def fits(option: Alternative, item: Any) -> bool:
        if isinstance(option, Sole):
            if option in _CLASSES:
                return type(item) is _CLASSES[option]
            return (item is EMPTY) == (option is Sole.ABSENT)
        if isinstance(option, ScalarType):
            return type(item) is option.cls
        if isinstance(option, Operand):
            return item is operands[option.position]
        if isinstance(option, tuple):
            return type(item) is operands[option[0]] and len(item) == len(option[1])
        return type(item) is operands[option] and all(item is not x for x in operands[classes:])

    def results(option: Alternative, item: Any, is_taken: bool) -> list[Any]:
        if isinstance(option, tuple):
            fields: Sequence[Any] = item if is_taken else option[1]
            pairs = zip(option[1], fields, strict=True)
            found = [x for inner, field in pairs for x in matched(inner, field, is_taken)]
            return [item if is_taken else ""] * option[2] + found
        if isinstance(option, Operand) or option in (Sole.ABSENT, Sole.NONE):
            return []
        if is_taken:
            return [item]
        return [
            option.cls(0) if isinstance(option, ScalarType) else b"" if option is Sole.BYTES else ""
        ]

    def matched(options: Pattern, item: Any, is_taken: bool) -> list[Any]:
        tag = [fits(option, item) for option in options].index(True) if is_taken else 0
        if len(options) == 1:
            return results(options[0], item, is_taken)
        chosen = options[tag] if is_taken else None
        found = [tag]
        for dtype in payload_dtypes(options):
            is_it = isinstance(chosen, ScalarType) and chosen.dtype == dtype
            found.append(dtype.type(item if is_it else 0))
        for position, option in enumerate(options):
            if not isinstance(option, ScalarType):
                found += results(option, item, is_taken and position == tag)
        return found

    try:
        found = matched(pattern, operands[0], True)
    finally:
        operands = ()  # The functions above are in a cycle, which would keep the object alive.
    return found[0] if len(found) == 1 else tuple(found)
