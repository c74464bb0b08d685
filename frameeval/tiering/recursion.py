"""A bound on compiling one recursion again and again.

A continuation is keyed on all its frames. So a break in a recursion that is inlined has one for
each chain of calls that leads to it, and each inlines more. And every continuation in a function
that is called natively gets its own copy of that function. Both are best while they are few. Once
they have cost too much, a recursive call is a break, and all levels share the same graphs. The
levels that are already inlined then return in CPython.
"""

from __future__ import annotations

from collections.abc import Sequence

from framejit import ir
from framejit.frameeval.state import Capture, ResumePoint

MOST_EFFORT = 10_000  # in one code cache
_LEAST_EFFORT = 1_700  # that such a capture counts for, since each may lead to several more
_SHALLOW = 3  # repeated frames, as one decorator on several functions gives with no recursion


def is_too_deep(points: Sequence[ResumePoint], spent_effort: int) -> bool:
    """Whether compiling from there would be one more copy of many levels, past the bound."""
    repeats = len(points) - len({id(point.code) for point in points})
    return spent_effort >= MOST_EFFORT and repeats > _SHALLOW


def repeated_effort(points: Sequence[ResumePoint], capture: Capture) -> int:
    """What the capture counts for, which is nothing unless it starts within a recursion."""
    codes = {id(point.code) for point in points}
    called = (x for exit_ in capture.exits.values() if exit_.in_function for x in exit_.points)
    is_called = points[-1].offset > 0 and any(id(point.code) in codes for point in called)
    recurses = any(isinstance(node, ir.Call) and node.recurses for node in capture.graph.walk())
    is_repeat = len(codes) < len(points) or (is_called and recurses)
    return max(capture.effort, _LEAST_EFFORT) if is_repeat else 0
