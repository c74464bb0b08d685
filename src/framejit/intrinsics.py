"""The public functions that mean something more inside compiled code. They need no compiler."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, TypeVar

Function = TypeVar("Function", bound=Callable[..., Any])
Result = TypeVar("Result")


def _intrinsic(fn: Function) -> Function:
    """Mark a function that the tracer knows by name. Its body is what happens in CPython."""
    vars(fn)["__framejit_intrinsic__"] = fn.__name__
    return fn


@_intrinsic
def graph_break() -> None:
    """End the graph here and start another. Outside compiled code it does nothing."""


@_intrinsic
def cond(
    pred: Any,
    true_fn: Callable[..., Result],
    false_fn: Callable[..., Result],
    operands: Sequence[Any] = (),
) -> Result:
    """`true_fn(*operands) if pred else false_fn(*operands)`, with both sides in the graph."""
    return true_fn(*operands) if pred else false_fn(*operands)


@_intrinsic
def check(cond: Any) -> None:
    """Promise that a condition holds, so that the compiler may rely on it. Raises if not."""
    if not cond:
        raise RuntimeError("framejit.check failed: its condition does not hold")
