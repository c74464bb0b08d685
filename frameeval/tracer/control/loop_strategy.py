"""How to trace a loop: unrolled, rolled, rolled after a peeled iteration, or not at all."""

from __future__ import annotations

from collections.abc import Iterator
from functools import partial

from framejit import logs
from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.tracer import escapes, heap, limits, object_code
from framejit.frameeval.tracer.control import loop_rolling, object_ops, path_order, stepping
from framejit.frameeval.tracer.control.attempts import Attempt, LoopPlan
from framejit.frameeval.tracer.control.path_order import LoopSpan, Outcome
from framejit.frameeval.tracer.joins.merging import predecessor_of
from framejit.frameeval.tracer.path_state import (
    Fork,
    Mismatch,
    NeedsUnrolling,
    Retrace,
    RolledLoop,
    State,
)
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values import iterators
from framejit.frameeval.tracer.variables import Obj, Outside, Union, leaves
from framejit.ir import Unsupported
from framejit.shapes import Size

_NEEDS_CONSTANT = "its index is needed as a constant"


class _GiveUp(Exception):
    pass


def _log(t: Trace, state: State, message: str) -> None:
    if logs.enabled("loops"):
        logs.log("loops", f"The loop at {t.origin(state.frame)} {message}")


def _iterator_and_count(t: Trace, state: State) -> tuple[Obj | None, Size | None]:
    """A `for` loop's iterator, and how many items are left if that can be told."""
    t.resume(state)
    if state.frame.step.op not in (StepOp.FOR_ITER, StepOp.SEND):
        return None, None
    try:
        iterator = t.look_as(stepping.iterator_of(t, state.frame), Obj)
        if not iterators.is_iterator(t, iterator):
            return iterator, None
        return iterator, iterators.progress(t, iterator).remaining(t)
    except (Fork, Unsupported):
        return None, None


def trace(t: Trace, state: State) -> list[State]:
    """Trace the loop whose header a path has reached, and return the paths that leave it."""
    frame = state.frame
    iterator, count = _iterator_and_count(t, state)
    is_opaque = iterator is not None and not iterators.is_iterator(t, iterator)
    if is_opaque and iterator is not None and iterator.source and object_ops.are_allowed(t):
        iterator, is_opaque = None, False  # An object op fetches its items.
    if is_opaque or frame.site in t.feedback.breaks or t.steps >= limits.STEPS:
        return stepping.advance(t, state)
    span = LoopSpan.of(state, frame.program.loops[frame.pc])
    plan = t.feedback.plans.setdefault(span, LoopPlan())
    if iterator is not None and isinstance(count, int):
        forced = count <= 1 or iterators.progress(t, iterator).is_over_objects(t)
        most, lists = limits.UNROLLED_COUNT, []
        if t.heap_types.is_object_code and count > 1:
            most = limits.UNROLLED_COUNT_IN_OBJECT_CODE
            if iterators.progress(t, iterator).is_over_numbers(t):
                forced = False
            elif lists := [x for x in _containers_under(t, iterator) if x.cls is list]:
                forced = not all(escapes.can_escape(t, x) for x in lists)
        most = limits.FORCED_UNROLLED_COUNT if forced else most
        if count <= most and not (plan.too_large_if_forced if forced else plan.too_large):
            attempt = Attempt(t, state)
            try:
                left = _unroll(t, attempt, span, count, forced)
            except _GiveUp:
                attempt.discard()
                plan.too_large = True
                t.resume(state)
                can_roll = count > 1 and iterators.progress(t, iterator).is_over_numbers(t)
                plan.too_large_if_forced = forced and can_roll
            else:
                _log(t, state, f"is unrolled: it has {max(count, 0)} iterations")
                return left
        if lists and not forced and _have_escaped(t, state, lists):
            return trace(t, state)
        t.resume(state)
        if forced and not (count > 1 and iterators.progress(t, iterator).is_over_numbers(t)):
            heap.make_real(t, *_containers_under(t, iterator))
            return _leave(t, state, "limit", f"it goes over {count} Python objects")
    can_unroll = not plan.cannot_unroll and (count is None or t.is_short(count))
    can_unroll = can_unroll and (plan.must_unroll or t.steps < limits.PATIENT_STEPS)
    problem = _NEEDS_CONSTANT
    if not (plan.must_unroll and can_unroll):
        attempt, marker = Attempt(t, state), RolledLoop(None, can_unroll and count is not None)
        try:
            return _peel_and_roll(t, attempt.state, span, plan, marker, 0)
        except Mismatch as mismatch:
            problem = str(mismatch)
        except Fork:  # after the loop's last trip, and so in no step that could be traced twice
            heap.make_real(t, *(_containers_under(t, iterator) if iterator else ()))
            problem = "which keys a dict has depends on the data"
        except NeedsUnrolling as need:
            if need.loop is not marker:
                raise
        attempt.discard()
    if can_unroll and problem is not _NEEDS_CONSTANT:
        unsettled = _unsettled(t, state, plan.came_back)
        heap.make_real(
            t, *(x for x in unsettled if heap.is_in_use(t) or getattr(x, "cls", 0) is set)
        )
    if can_unroll:
        attempt = Attempt(t, state)
        try:
            t.resume(attempt.state)
            if count is not None:
                count = t.b.static(count, "the number of iterations of an unrolled loop")
            left = _unroll(t, attempt, span, count, True)
        except _GiveUp:
            attempt.discard()
            plan.cannot_unroll = True
        else:
            plan.must_unroll = True
            _log(t, state, f"is unrolled: {problem}")
            return left
    if problem is _NEEDS_CONSTANT:
        return trace(t, state)  # rolled after all, with a break where the constant is needed
    heap.make_real(t, *_unsettled(t, state, plan.came_back))
    if object_code.begin(t):
        raise Retrace
    return _leave(t, state, "unstable-loop", problem)


def _have_escaped(t: Trace, state: State, lists: list[Obj]) -> bool:
    try:
        for obj in lists:
            if obj in state.heap:
                escapes.escape(t, state, obj)
    except Mismatch:
        return False
    return True


def _containers_under(t: Trace, iterator: Obj) -> Iterator[Obj]:
    for leaf in leaves(t.contents(iterator)):
        if isinstance(leaf, Obj):
            yield from _containers_under(t, leaf) if iterators.is_iterator(t, leaf) else [leaf]


def _unsettled(t: Trace, entry: State, came_back: list[State]) -> Iterator[Obj | Outside]:
    """The objects that a trip round the loop has made, moved on to, or given other keys."""
    for state in came_back:
        side = predecessor_of(t, state)
        for obj in (*side.references, *state.heap):
            old, new = t.contents(obj, entry), t.contents(obj, state)
            if obj.source is None and obj not in entry.heap:
                yield from [obj] * (obj in side.references)
            elif obj.cls in (dict, set) and (old.static, len(old.parts)) != (
                new.static,
                len(new.parts),
            ):
                yield obj
        for before, after in zip(predecessor_of(t, entry).roots, side.roots, strict=False):
            for var in after.members if type(after) is Union else [after]:
                if var is not before and isinstance(var, Obj | Outside):
                    yield var


def _leave(t: Trace, state: State, reason: str, problem: str) -> list[State]:
    _log(t, state, f"is left to CPython: {problem}")
    t.resume(Attempt(t, state).state)
    stepping.leave(t, Unsupported(reason, f"The loop is not compiled whole, because {problem}"))
    return []


def _iterate(t: Trace, states: list[State], span: LoopSpan) -> Outcome:
    """Trace one iteration. Return the paths that are back at the header, and those that left."""
    header = states[0].frame.pc
    for state in states:
        state.at_iteration = True
    again, left = path_order.run(t, states, span, trace)
    for state in again:
        state.frame.pc = header
    return again, left


def _unroll(
    t: Trace, attempt: Attempt, span: LoopSpan, count: Size | None, forced: bool
) -> list[State]:
    """Give up once all the iterations look like costing more than the budget."""
    states, left = [attempt.state], []
    most = limits.SELECTED_ITEMS if count is None else limits.FORCED_UNROLLED_COUNT
    for done in range(1, most + 2):
        began = t.effort()
        states, leaving = _iterate(t, states, span)
        left += leaving
        if not states:
            return left
        expected = count if isinstance(count, int) else done
        if done & (done - 1) == 0:  # ever more seldom, since it reads all the code
            budget = attempt.budget(forced)
        if done < expected and attempt.cost() * expected > budget * done:
            break
        has_grown = done > expected + limits.GUARDED_ITEMS  # as a list of work to do may
        if has_grown or len(states) > limits.SEPARATE_PATHS:
            break
        if count is None and (len(left) > limits.PEELED_ITERATIONS or attempt.cost() > budget):
            break
        if done > limits.PEELED_ITERATIONS:  # The first may have found out much, once and for all.
            t.check_effort((t.effort() - began) * max(expected - done, 0))
    raise _GiveUp


def _peel_and_roll(
    t: Trace, state: State, span: LoopSpan, plan: LoopPlan, marker: RolledLoop, peeled: int
) -> list[State]:
    iterator, count = _iterator_and_count(t, state)
    while peeled >= plan.peeled:
        attempt = Attempt(t, state)
        try:
            counted = None if plan.uncounted else count
            run = partial(path_order.run, t, span=span, trace_loop=trace)
            return loop_rolling.roll(
                t, attempt.state, run, plan, marker, iterator, counted, peeled == 0
            )
        except loop_rolling.Uncounted:
            plan.uncounted = True
        except Mismatch as mismatch:
            if peeled == limits.PEELED_ITERATIONS:
                raise
            _log(t, state, f"has an iteration peeled: {mismatch}")
            plan.peeled += 1
        attempt.discard()
    state = Attempt(t, state).state
    if count is not None:
        t.resume(state)
        stepping.specialise(t, t.b.compare("greater", count, 0), f"a loop runs {peeled + 1} times")
    again, left = _iterate(t, [state], span)
    for state in again:
        left += _peel_and_roll(t, state, span, plan, marker, peeled + 1)
    return left
