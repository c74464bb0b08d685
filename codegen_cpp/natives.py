"""Chooses how each extern is run: by a routine of `csrc/natives.c`, or by calling Python."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from framejit.ir import Node, Operand, Routine


def callable_for(routine: Routine, operands: int) -> Callable[..., Any]:
    """What to call on the boxed operands."""
    in_order = len(routine.args) == operands and all(
        type(arg) is Operand and arg.position == k for k, arg in enumerate(routine.args)
    )
    return routine.function if in_order and not routine.kwargs else routine


def native_for(node: Node) -> tuple[str, Any, bool] | None:
    """The native routine's name, its payload, and whether it uses the pool."""
    return None
