"""Telling the minimum or maximum of two integers, however the program spells it."""

from __future__ import annotations

from typing import NamedTuple

from framejit import ir
from framejit.ir import Value

_ORDERS = {"less": True, "less_equal": True, "greater": False, "greater_equal": False}


class Extreme(NamedTuple):
    fn: str  # "minimum" or "maximum"
    operands: list[Value]


def plain(value: Value) -> Value:
    """The value as it was before any moves that keep its dtype."""
    while isinstance(node := value.node, ir.Scalar) and node.applies("identity", "convert"):
        if node.arguments[0].dtype != value.dtype:
            break
        (value,) = node.arguments
    return value


def as_extreme(value: Value) -> Extreme | None:
    """Also as Python's `min` and `max` spell it."""
    node = plain(value).node
    if not isinstance(node, ir.Scalar) or value.dtype.kind not in "iu":
        return None
    if node.applies("minimum", "maximum"):
        return Extreme(node.fn, node.arguments)
    condition, *choices = node.arguments
    return extreme_chosen(condition, choices) if node.applies("where") else None


def extreme_chosen(condition: Value, choices: list[Value]) -> Extreme | None:
    """Of two integers, the first of which is taken if the condition holds."""
    test = plain(condition).node
    if not isinstance(test, ir.Scalar) or not test.applies(*_ORDERS):
        return None
    compared, chosen = list(map(plain, test.arguments)), list(map(plain, choices))
    if compared not in (chosen, chosen[::-1]):
        return None
    takes_lesser = _ORDERS[test.fn] == (compared == chosen)
    return Extreme("minimum" if takes_lesser else "maximum", choices)
