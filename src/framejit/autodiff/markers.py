"""The two calls that a differentiated function is traced between.

Both are rows of the op table. The first gives the arguments new names, and the second leaves a
placeholder for the reverse of everything in between, which `expansion.py` fills in once the graph
is whole. So differentiation needs no tracer or cache of its own, and works inside a compiled
function and on its own result. The functions' bodies run only where there is no graph to
differentiate.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from framejit import ir
from framejit.compiler.analysis.strides import axis_order
from framejit.errors import GradientError
from framejit.ir import Builder, Routine, Unsupported, Value, can_hold
from framejit.ir.types import is_inexact, scalar_type_of
from framejit.ops.common import layout_uses


def is_traced() -> bool:
    return False


def watch(leaves: Sequence[Any], paths: Sequence[str]) -> Any:
    """After a failed check CPython runs the function, so that it raises its own error."""
    for leaf, path in zip(leaves, paths, strict=True):
        if not (can_hold(leaf) or scalar_type_of(leaf)):
            raise _not_a_float(path, f"a {type(leaf).__name__}")
    return tuple(leaf.copy("K") if can_hold(leaf) else leaf for leaf in leaves)


def pull_back(result: Any, watched: Any) -> Any:
    raise GradientError(
        "The differentiated function left its graph before it returned, so its derivative is "
        "unknown.\n"
        "  Cause:  a graph break, a caught exception, an int beyond 64 bits, a nearly singular "
        "matrix, or a debugger that monitors every thread.\n"
        "  Remedy: `framejit.explain` on the function shows each graph break."
    )


class ReversePass(Routine):
    """The placeholder. Its operands are the function's result, and then the watched arguments."""


_PLACEHOLDER = ReversePass("framejit.grad", pull_back, (None, None))


def _not_a_float(path: str, kind: str) -> GradientError:
    return GradientError(
        f"Cannot differentiate by {path}, which is {kind}. Pass floats or arrays of floats, in any "
        "nesting of tuples, lists, dicts and dataclasses, or choose other `argnums`."
    )


def _as_number(b: Builder, item: Any) -> Value | None:
    value = b.const(item) if scalar_type_of(item) else item
    return value if isinstance(value, Value) and (value.is_array or value.is_scalar) else None


def _describe(item: Any, value: Value | None) -> str:
    if value is None:
        return "None" if item is None else f"a {type(item).__name__}"
    if value.is_array:
        return f"an array of {value.dtype} with shape {value.shape}"
    return f"a scalar of {value.dtype}"


def _trace_watch(b: Builder, leaves: Sequence[Any], paths: Sequence[str]) -> tuple[Value, ...]:
    if isinstance(leaves, Value):  # the loop that collects them has been rolled
        raise GradientError("Cannot differentiate by so long a list or tuple. Pass an array.")
    b.checkpoint(b.replay_snapshot())
    watched = []
    for leaf, path in zip(leaves, paths, strict=True):
        value = _as_number(b, leaf)
        if value is None or not is_inexact(value.dtype):
            raise _not_a_float(path, _describe(leaf, value))
        # An array's new name is a copy, which no other name can reach. A scalar's has no hint, so
        # that nothing can take it for a constant.
        if value.is_array:
            layout_uses.consult(value)
            watched.append(b.map("identity", [value], value.dtype, axis_order(value.array)))
        else:
            watched.append(b.emit(ir.Scalar, [value], value.type, fn="identity"))
    return tuple(watched)


def _trace_pull_back(b: Builder, result: Any, watched: Sequence[Any]) -> tuple[Value, ...]:
    for value in watched:
        if not (isinstance(value, Value) and value.node and value.node.applies("identity")):
            raise Unsupported("raises", "the differentiated function is not one graph")
    value = _as_number(b, result)
    if value is None or value.shape or not is_inexact(value.dtype) or value.dtype.kind == "c":
        raise GradientError(
            f"A gradient is of a real scalar, but the function returns {_describe(result, value)}. "
            "Return one float, such as a sum; with `has_aux=True`, return it first in a pair."
        )
    if not watched:
        return ()
    scalar = b.load(value, []) if value.is_array else value
    return tuple(b.extern(_PLACEHOLDER, [scalar, *watched], [x.type for x in watched]))


vars(is_traced)["__framejit_row__"] = lambda b: True
vars(watch)["__framejit_row__"] = _trace_watch
vars(pull_back)["__framejit_row__"] = _trace_pull_back
