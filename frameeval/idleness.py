"""Finds functions that compiled code cannot make faster, such as `lambda x: np.median(x[1:])`.

Such a function only takes views and hands arrays to NumPy, so testing its guards costs more than
its graph saves. Once it is hot, `frameeval/csrc/function.c` calls it as it was written. Both ways
give the same bits. No guard is tested then, so the code must be unable to turn into heavy work:
it has no branch, calls no Python function that we inline, and takes only arrays and numbers.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Sequence
from types import CodeType
from typing import Any

import numpy as np

from framejit.frameeval.state import Capture
from framejit.guards.conditions import Guard
from framejit.guards.sources import EMPTY, Attribute, Slot
from framejit.ir import Node
from framejit.ir.ops import VIEW_OPS

_NO_WORK = VIEW_OPS | {"size", "extent", "stride", "load", "check", "checkpoint", "exit"}
_EXACTLY_ROUNDED = ("add", "subtract", "multiply", "divide", "negative", "convert")
_PLAIN_ARGUMENTS = (np.ndarray, np.generic, int, float, complex, type(None))


def is_idle(slots: Sequence[Any], capture: Capture, is_native: Callable[[Node], bool]) -> bool:
    (function, *arguments), nodes = slots, capture.graph.body.nodes
    return (
        all(value is EMPTY or isinstance(value, _PLAIN_ARGUMENTS) for value in arguments)
        and all(map(_is_no_work, nodes))
        and not any(map(_is_on_a_callee, capture.guards))
        and _is_straight(function.__code__)
        and not any(node.op == "extern" and is_native(node) for node in nodes)
    )


def _is_no_work(node: Node) -> bool:
    if node.op == "scalar":
        return node.result.dtype.kind in "biu" or (
            node.result.dtype.kind == "f" and node.attrs["fn"] in _EXACTLY_ROUNDED
        )
    if node.op == "extern":
        return node.attrs["routine"].pure and node.attrs["routine"].name.startswith("numpy.")
    return node.op in _NO_WORK


def _is_on_a_callee(guard: Guard) -> bool:
    match getattr(guard, "source", None):
        case Attribute(base, "__code__"):
            return not (isinstance(base, Slot) and base.index == 0)
    return False


def _is_straight(code: CodeType) -> bool:
    has_inner_code = any(isinstance(constant, CodeType) for constant in code.co_consts)
    return not has_inner_code and not any(i.is_jump_target for i in dis.get_instructions(code))
