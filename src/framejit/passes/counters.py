"""Dropping the overflow checks of counters.

A Python int that starts small and only ever moves by small steps would need centuries to leave 64
bits. Without its check, a loop that counts has no way out and can be vectorised and threaded.
"""

from __future__ import annotations

from framejit import shapes
from framejit.ir import Const, Graph, Value, size_of
from framejit.ir.flow import incoming_values, regions_within
from framejit.ir.ranges import range_of

_MAX_START = 2**60
_MAX_STEP = 4


def remove_counter_checks(graph: Graph) -> None:
    incoming = incoming_values(graph.walk())

    def is_counter(value: Value) -> bool:
        seen, pending = set(), [value]
        while pending:
            value = pending.pop()
            if value in seen or max(map(abs, range_of(value))) <= _MAX_START:
                continue
            seen.add(value)
            if value in incoming:
                pending += incoming[value].values()
            elif (before := _before_step(value)) is not None:
                pending.append(before)
            else:
                return False
        return True

    def cannot_fail(condition: Value) -> bool:
        if condition.node is None or condition.node.attrs.get("fn") not in (
            "invert",
            "logical_not",
        ):
            return False
        test = condition.node.args[0].node
        if test is None or test.attrs.get("fn") not in ("add_overflows", "subtract_overflows"):
            return False
        return all(map(is_counter, test.args))

    for region in regions_within(graph.body):
        region.nodes = [n for n in region.nodes if not (n.op == "check" and cannot_fail(n.args[0]))]


def _before_step(value: Value) -> Value | None:
    """The value that this one is a small step away from."""
    node = value.node
    if node is None:
        return None
    if node.op == "size":
        size = size_of(value)
        for symbol in shapes.free_symbols(size):
            if max(map(abs, shapes.value_range(size - shapes.SizeExpr.of(symbol)))) <= _MAX_STEP:
                return symbol  # type: ignore[no-any-return]
    elif node.op == "scalar" and node.attrs["fn"] in ("add", "subtract"):
        before, step = node.args
        if isinstance(step, Const) and abs(step.value) <= _MAX_STEP:
            return before
    return None
