"""Tracing a function once, to be called and not inlined.

A call is treated as a loop's header is. The callee starts from a *form* of its frame and of the
heap, in a state of its own that knows nothing of any caller, and a call that does not fit widens
the form. What it returns has a form too, which a recursive call has to assume: the first pass ends
its paths at such calls, and passes follow until the assumption holds.

Objects keep their identity, and the fields that the callee writes are passed in and returned. One
that exists only in the tracer is *given*: at an exit the caller makes it, and the callee stores to
it. An object that does not fit this scheme becomes a reference (see `heap`), and failing that the
function is inlined after all.

This module decides whether to call. `caller` and `callee` trace the two sides.
"""

from __future__ import annotations

from typing import Any

import numpy as np

from framejit import ir, logs
from framejit.frameeval.tracer import (
    error_modes,
    escapes,
    handlers,
    heap,
    limits,
    object_code,
    snapshots,
    variables,
)
from framejit.frameeval.tracer.control import poll_points
from framejit.frameeval.tracer.control.calls.caller import call
from framejit.frameeval.tracer.control.calls.signatures import Uncallable, is_given
from framejit.frameeval.tracer.path_state import (
    Frame,
    Mismatch,
    Restart,
    Retrace,
    Role,
    State,
)
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.range_objects import Range
from framejit.frameeval.tracer.variables import (
    Boxed,
    Obj,
    Outside,
    Reference,
    Union,
    Var,
)
from framejit.ir import Unsupported, Value

_DATA = Value, Union, Reference, Boxed, np.ndarray, np.generic, int, float, complex, range, Range


def enter(t: Trace, frame: Frame) -> Var | type[Frame]:
    """Call the function whose frame this is, and give its result; or give `Frame` to inline it."""
    feedback, program = t.feedback, frame.program
    if error_modes.is_gradient(frame):
        give_up_calls(t)
    if frame.generator is not None or frame.role is Role.POLYFILL:
        return Frame
    outer = next((each for each in t.state.frames if each.program is program), None)
    if outer and not t.options.repeats_recursion and t.is_continuation and not outer.call:
        raise Unsupported("limit", f"`{outer.code.co_name}` has been compiled too often")
    is_wanted = program in feedback.called or _is_repeated(t, frame)
    if outer is None and not is_wanted:
        return Frame
    if t.heap_types.is_object_code and not frame.code.co_name.endswith("comp>"):
        is_wanted = True  # A copy that has been inlined is not worth a new trace.
        (feedback.shared if outer is None else feedback.called).add(program)
    may_call = feedback.may_call and program not in feedback.inlined and _can_wait(t, frame)
    if may_call and is_wanted:
        state, contents = t.state, t.state.heap
        try:
            return call(t, frame)
        except (Uncallable, Mismatch, Unsupported) as problem:
            if isinstance(problem, Uncallable) and program in feedback.called:
                heap.make_real(t, *problem.objects)
                if problem.is_about_data and object_code.begin(t):
                    raise Retrace from None
            if logs.enabled("loops"):
                logs.log("loops", f"`{program.code.co_name}` is inlined, not called: {problem}")
            feedback.inlined.add(program)
            feedback.shared.discard(program)
            if program in feedback.called or state.heap is not contents or t.b.operation_had_effect:
                feedback.called.discard(program)
                raise Retrace from None
            t.state, t.b.scope, may_call = state, state.scope, False
    if outer is not None:
        if _limit_recursion(t, frame, outer, may_call):
            return enter(t, frame)
    return Frame


def give_up_calls(t: Trace) -> None:
    """For a trace that turns out to be for a GPU or for a gradient."""
    t.feedback.may_call = False
    if t.feedback.called or t.functions:
        t.feedback.called.clear()
        raise Retrace


def _is_repeated(t: Trace, frame: Frame) -> bool:
    """Whether copies of it have grown the graph so much that the rest are to share one."""
    sizes = t.copies.get(frame.program, {}).values()
    if t.heap_types.is_object_code:
        is_large = max(sizes, default=0) >= limits.SHARED_FUNCTION_VALUES
        return (is_large or frame.program in t.feedback.shared) and _takes_only_data(t, frame)
    if len(sizes) < 2 or sum(sizes) < len(sizes) * limits.CALLED_FUNCTION_VALUES:
        return False
    # A loop with a call in it has neither lanes nor threads.
    is_counted = any(loop.index is not None for loop in t.loops)
    most = limits.COPIED_VALUES_IN_LOOP if is_counted else limits.COPIED_VALUES
    return sum(sizes) >= most and not poll_points.is_one_operation(State([frame], t.state.scope))


def _takes_only_data(t: Trace, frame: Frame) -> bool:
    """Or else each caller would need a signature of its own."""
    leaves = variables.leaves((frame.function, *frame.arguments))
    objects = (leaf for leaf in leaves if isinstance(leaf, Obj) and leaf.source is None)
    is_data = all(escapes.can_escape(t, obj) for obj in objects)
    return is_data and frame.code.co_name != "__init__" and frame.program not in t.feedback.inlined


def _can_wait(t: Trace, callee: Frame) -> bool:
    """Whether the frames here could be made at an exit of the callee's, and go on after it."""
    state = t.state
    if t.callee and t.callee.is_callback:
        return False
    if handlers.with_handler_begun(t, state).handling is not None:
        return False
    if any(each.cls is not np.errstate for each in state.contexts):
        return False
    can_wait = callee.resumable and all(snapshots.can_wait(t, frame) for frame in state.frames)
    if not can_wait and t.feedback.resume_anywhere():
        raise Retrace
    return can_wait and not _exposed(t)


def _exposed(t: Trace) -> list[Obj]:
    """New objects in outside ones. A poll in a callee would have to store them, and could not."""
    return [obj for obj in t.reachable(t.state, []) if is_given(obj, t.state)]


def _limit_recursion(t: Trace, frame: Frame, outer: Frame, may_call: bool) -> bool:
    """Recursion is inlined only while constants and shapes end it, for then it folds and fuses.

    Gives whether it is to be called from here on, with nothing to take back.
    """
    anywhere = outer.program, -1  # a site that stands for each recursive call of the function
    if refusal := t.feedback.breaks.get(anywhere):
        raise refusal
    unsure = t.state.scope.is_conditional(outer.entry_depth)
    is_first = outer.program not in t.recursed
    t.recursed.add(outer.program)
    t.recursive_calls[t.site()] += limits.CONDITIONAL_RECURSION_COST if unsure else 1
    is_costly = unsure and t.steps - outer.entry_step > limits.CONDITIONAL_RECURSION_STEPS
    is_frequent = t.recursive_calls[t.site()] > limits.RECURSIVE_CALLS
    is_deep = len(t.state.frames) > 32 or not t.options.repeats_recursion
    is_too_much = is_costly or is_frequent or is_deep
    # One function may also serve each layer of a model, or each level of a nest of tuples.
    pairs = zip(frame.arguments, outer.arguments, strict=False)
    is_alike = all(_outline(inner) == _outline(first) for inner, first in pairs)
    if may_call and (is_too_much or (is_alike and (unsure or _will_be_long(t, frame, outer)))):
        t.feedback.called.add(outer.program)
        is_general = not any(isinstance(node, ir.Guard) for node in t.b.graph.prologue.nodes)
        if is_first and is_general and outer is t.state.frames[0] and t.callee is None:
            return True
        raise Retrace
    if is_too_much:
        if t.feedback.may_call and outer.program not in t.feedback.inlined:
            heap.make_real(t, *_exposed(t))
        refusal = Unsupported("limit", f"`{outer.code.co_name}` recurses too often")
        if not is_first:
            raise Restart(anywhere, refusal)
        t.feedback.breaks[anywhere] = refusal  # No copy of it has to be taken back.
        raise refusal
    return False


def _outline(var: Any) -> object:
    """An argument without its numbers and arrays. It adds no guard, and runs none of its code."""
    if issubclass(type(var), Outside | Obj) and var.source is not None:
        var = var.example
    if (cls := type(var)) is tuple:
        return tuple(map(_outline, var[: limits.SELECTED_ITEMS]))
    if var is None or issubclass(cls, _DATA):
        return None
    if issubclass(cls, variables.Compound):
        return cls, var.static, *map(_outline, var.parts)
    return variables.identity_key(var)


def _will_be_long(t: Trace, frame: Frame, outer: Frame) -> bool:
    values = [leaf for var in frame.locals for leaf in variables.leaves(var) if type(leaf) is Value]
    finished = sum(call > outer.call for call in t.copies.get(frame.program, ()))
    is_long = t.steps - outer.entry_step > limits.RECURSION_STEPS
    if finished >= limits.RECURSIVE_BRANCHES and (values or is_long):
        return True
    # Each value of an int from the inputs would take guards, and a graph, of its own.
    counts = any(value.hint is not None and value.dtype.kind in "iu" for value in values)
    return counts and not any(value.is_array for value in values)
