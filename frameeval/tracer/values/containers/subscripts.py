"""Indices into Python's containers, which may not be known until the program runs."""

from __future__ import annotations

from collections.abc import Sequence

from framejit.frameeval.tracer import limits
from framejit.frameeval.tracer.joins import merging
from framejit.frameeval.tracer.path_state import Mismatch, Thrown
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.variables import Var
from framejit.ir import PY_INT, Value
from framejit.shapes import Size


def checked_index(t: Trace, index: Var, count: Size, name: str) -> Size:
    b, position = t.b, t.size(index)
    if isinstance(position, int) and isinstance(count, int):
        if not -count <= position < count:
            raise Thrown(IndexError, f"{name} index out of range".lstrip())
        return position % count
    if b.proves(-position - 1):
        position = position + count
    elif not b.ensures(position, "an index is not negative"):
        wrapped = [b.compare("less", position, 0), *map(b.size_value, (position + count, position))]
        position = b.size(b.scalar("where", wrapped, PY_INT))
    why = f"a {name} index is in range"
    for fn, bound in (("greater_equal", 0), ("less", count)):
        holds = b.compare(fn, position, bound)
        # What follows may use the index's hint, so that has to be in range too.
        if holds.hint is not None and not b.guard(holds, why):
            raise Thrown(IndexError, f"{name} index out of range".lstrip())
        b.check(holds, why)
    return position


def choose_item(t: Trace, conditions: Sequence[Value], options: Sequence[Var]) -> Var:
    """The option of the condition that holds, or else the last."""
    if len(options) > limits.SELECTED_ITEMS:
        refuse("An index into a long container depends on the data", "data-dependent-value")
    possible = [k for k, condition in enumerate(conditions) if t.b.truth(condition) is not False]
    for k in possible:
        if t.b.truth(conditions[k]):
            return options[k]
    try:
        chosen = [*(options[k] for k in possible), options[-1]]
        return merging.select(t, [conditions[k] for k in possible], chosen)
    except Mismatch:
        if len(options) > limits.SELECTED_OBJECTS:
            refuse("An index into many objects depends on the data", "data-dependent-value")
        return next((options[k] for k in possible if t.decide(conditions[k])), options[-1])
