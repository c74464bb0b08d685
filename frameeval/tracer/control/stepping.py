"""Running one path, a step at a time, up to where it may meet another.

These are the steps that jump, call, return, yield and raise, and the ways a step can end early:
by forking the path, or by leaving the graph to CPython.
"""

from __future__ import annotations

import contextlib
import types
from typing import Any

import numpy as np

from framejit import ir
from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.resume import polyfills
from framejit.frameeval.tracer import (
    escapes,
    identities,
    lifetimes,
    limits,
    object_code,
    path_state,
    snapshots,
)
from framejit.frameeval.tracer.control import instructions, object_ops, poll_points, speculation
from framejit.frameeval.tracer.data_model import call
from framejit.frameeval.tracer.handlers import Traceback, passed_on
from framejit.frameeval.tracer.path_state import Ending, Frame, Result, State
from framejit.frameeval.tracer.real_objects import real_tables
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values import callables, iterators, realisation
from framejit.frameeval.tracer.values.callables import Generator
from framejit.frameeval.tracer.values.containers.table_iterators import TableIterator
from framejit.frameeval.tracer.values.instances import Instance
from framejit.frameeval.tracer.variables import (
    Fields,
    Obj,
    Outside,
    Union,
    Var,
)
from framejit.guards.sources import EMPTY
from framejit.ir import Region, Unsupported, Value
from framejit.ir.dataflow import reachable

# The steps that CPython can finish by pushing what an inner frame returns.
_RESUMABLE_CALLERS = frozenset(
    {StepOp.CALL, StepOp.CALL_UNPACKED, StepOp.UNARY, StepOp.BINARY}
    | {StepOp.GET_ATTRIBUTE, StepOp.GET_SUPER_ATTRIBUTE, StepOp.GET_ITEM}
)
_MAY_NEED_CONSTANTS = ("data-dependent-value", "unstable-loop", "unsupported-object")


def advance(t: Trace, state: State) -> list[State]:
    """Run a path, and return the paths that it has become at the next places to meet."""
    reached: list[State] = []
    pending: list[tuple[State, bool, dict[Any, Any]]] = [(state, False, {})]
    while pending:
        state, must_stop, reads = pending.pop()
        try:
            while True:
                t.resume(state)
                t.step_reads, reads = reads, {}
                must_stop |= not _run_or_operate(t, state)
                state.at_iteration = state.has_next = False
                if not state.frames:
                    break
                escapes.settle(t, state)
                if t.mortal_slots:
                    identities.note_dropped_slots(t, state)
                if t.before.frame.step.handler is not None:
                    poll_points.after_step(t, state)
                frame = state.frame
                must_stop |= frame.pc in frame.program.joins
                if must_stop and not _is_decided(frame):
                    reached.append(state)
                    break
        except path_state.Fork as fork:
            if len(pending) > limits.SELECTED_ITEMS or len(reached) > limits.CASES:
                leave(t, Unsupported("limit", "One operation has too many cases"))
            else:
                arms = split(t, t.before, fork.condition)
                pending += [(arm, True, dict(t.step_reads)) for arm in reversed(arms)]
        except Unsupported as refusal:
            leave(t, refusal)
        except RecursionError:
            leave(t, Unsupported("limit", "Objects or calls are nested too deeply"))
    return reached


def _is_decided(frame: Frame) -> bool:
    """Whether it is about to branch on a constant, which merging would turn into a variable."""
    if frame.stack and type(frame.stack[-1]) is Ending:
        return True
    tests = frame.step.op in (StepOp.TRUTH, StepOp.NEGATE, StepOp.BRANCH)
    return tests and type(frame.stack[-1]) is bool and frame.pc not in frame.program.loops


def split(t: Trace, state: State, condition: Value) -> list[State]:
    fork = ir.If([condition], regions=[Region(), Region()])
    fork.origin = t.b.origin
    arms = state.scope.end_with(fork)
    for arm, holds in zip(arms, (True, False), strict=True):
        t.b.assume(condition, holds, arm)
    return [state.copy(arm) for arm in arms]


def leave(t: Trace, refusal: Unsupported) -> None:
    """End the path: CPython runs the step that was being traced."""
    if refusal.reason in _MAY_NEED_CONSTANTS:
        t.retry_with_constants()
        object_code.retry_in_registers(t, refusal)
    t.state, t.b.scope = t.before, t.before.scope
    if refusal.reason == "raises":
        t.b.add(ir.Exit(why=refusal.detail, snapshot=t.b.replay_snapshot()))
    else:
        t.b.exit(snapshots.at_break(t, t.before, refusal))


def _run_or_operate(t: Trace, state: State) -> bool:
    """Return whether the path simply goes on."""
    try:
        return _run_step(t, state)
    except Unsupported as refusal:
        if not object_ops.begin_again(t, refusal):
            raise
        frame = state.frame
        if speculation.type_operands(t, frame):
            t.resume(state)
            return _run_or_operate(t, state)
        if (outcome := object_ops.attempt(t, refusal)) is None:
            raise
    if frame.step.op is not StepOp.FOR_ITER:
        object_ops.finish(t, outcome)
        return True
    _give_item(frame, outcome.results[0]) if t.decide(outcome.is_true) else exhaust(frame)
    object_ops.confirm(t, outcome)
    return False


def _run_step(t: Trace, state: State) -> bool:
    """Return whether the path simply goes on to the next step."""
    frame = state.frame
    step = frame.step
    if frame.stack and type(ending := frame.stack[-1]) is Ending:
        return _finish_call(t, frame, ending)
    t.steps += 1
    if t.steps % 16 == 0:
        t.check_effort()
        object_code.begin_if_long(t)
    if step.first:
        if refusal := t.feedback.breaks.get(frame.site):
            raise refusal
        if t.only_loop and t.is_in_entry_frame and frame.pc not in t.only_loop.body:
            with contextlib.suppress(path_state.Restart):  # or else at a later step
                t.b.exit(snapshots.at_loop_end(t, state))
                state.frames.clear()
                return False
        if frame.pc in frame.program.doomed and not state.catches:
            will_raise("The code raises an exception")
        if t.steps > limits.STEPS or (t.steps % 64 == 0 and t.graph_size() > limits.VALUES):
            t.steps = max(t.steps, limits.STEPS)
            refuse("The graph has reached its largest size", "limit")
    if t.has_object_ops and step.op in speculation.STORES:
        speculation.before_store(t, frame)
    if step.op is StepOp.POP and object_ops.leaves_to_drop(t, frame):
        state.frames.clear()
        return False
    try:
        if producer := instructions.PRODUCERS.get(step.op):
            return _deliver(t, frame, producer(t, frame, step.arg))
        if action := instructions.ACTIONS.get(step.op):
            action(t, frame, step.arg)
            frame.pc = frame.next_pc
            return True
        _CONTROL[step.op](t, frame, step.arg)
    except path_state.Thrown as thrown:
        exception = t.new(Instance(thrown.cls), Fields(("args",), (thrown.arguments,)))
        is_local = frame.role is path_state.Role.USER and step.handler is not None
        _raise_exception(t, exception, is_local)
    return False


def _can_finish(frame: Frame, is_last: bool) -> bool:
    """Whether CPython could go on after a frame within this step: see `resume/continuations`."""
    step = frame.step
    if frame.generator is not None and not is_last:
        return False
    if step.op is StepOp.TO_SEQUENCE:
        after = frame.program.steps[frame.next_pc]
        is_list = after.op is StepOp.ADD_TO_COLLECTION and after.arg[0] == "extend"
        return is_list or after.op is StepOp.UNPACK
    is_store = step.op is StepOp.SET_ATTRIBUTE or (step.op is StepOp.SET_ITEM and not step.arg)
    return step.first and (is_store or (step.op is StepOp.CONTAINS and is_last))


def _deliver(t: Trace, frame: Frame, result: Result) -> bool:
    step = frame.step
    if isinstance(result, path_state.Inline):
        is_last = frame.program.steps[frame.next_pc].first
        if not (step.op in _RESUMABLE_CALLERS and step.resumable and is_last):
            result.frame.resumable &= t.feedback.resumes_anywhere and _can_finish(frame, is_last)
            result.frame.only_replays = True
        if (called := t.enter(t, result.frame)) is not Frame:
            if type(called) is Ending:  # A fork has to wait, since it repeats its step.
                frame.stack.append(called)
                return True
            return bool(t.state.frames) and _deliver(t, frame, called)
        if not (result.frame.resumable and frame.resumable):
            snapshots.anchor(t)
        t.state.frames.append(result.frame)
        return True
    object_code.end_at_array(t, result)
    result = real_tables.as_born(t, result)
    depth = step.arg if step.op == StepOp.TO_SEQUENCE else 1
    frame.stack.insert(len(frame.stack) - depth + 1, result)
    frame.pc = frame.next_pc
    return True


def _finish_call(t: Trace, frame: Frame, ending: Ending) -> bool:
    frame.stack.pop()
    if t.is_present(ending.result):
        return _deliver(t, frame, t.narrow(ending.result))
    if t.is_present(ending.exception):
        _unwind(t, t.look_as(ending.exception, Obj), has_effects=True)
    else:
        t.b.add(ir.Unreachable())
        t.state.frames.clear()
    return False


def _pop_frame(t: Trace) -> Frame:
    """Go back to the caller, and return its frame."""
    t.state.frames[-2:] = [t.state.frames[-2].copy()]
    return t.state.frame


# Jumps


def _jump(t: Trace, frame: Frame, _: None) -> None:
    frame.pc = frame.next_pc if frame.step.target is None else frame.step.target


def _is_about_integers(condition: Value) -> bool:
    sources = reachable([condition], lambda value: value.node.args if value.node else ())
    return all(value.dtype.kind in "biu" for value in sources if value.is_scalar)


def specialise(t: Trace, condition: Value, why: str) -> None:
    """Guard a condition on the arguments, unless it has been seen to go both ways."""
    if condition.hint is None or t.entered_in_loop or t.b.truth(condition) is not None:
        return
    program, offset = t.site()
    if not t.inputs.has_changed((program.code, offset, why), bool(condition.hint)):
        t.b.guard(condition, why)


def _branch(t: Trace, frame: Frame, when: bool) -> None:
    condition = t.look(frame.stack.pop())
    if type(condition) is Value and condition.hint is not None and _is_about_integers(condition):
        # The first frame of a recursion is to serve for its base case too.
        is_recursive = t.options.is_recursive or frame.program in t.feedback.called
        if not ((is_recursive and t.is_in_entry_frame) or t.heap_types.is_object_code):
            specialise(t, condition, "a branch")
    assert frame.step.target is not None
    frame.pc = frame.step.target if t.decide(condition) == when else frame.next_pc


# Iteration and generators


def iterator_of(t: Trace, frame: Frame) -> Var:
    """The iterator of the loop whose header the frame is at."""
    program, step = frame.program, frame.step
    program.iterator_slots[frame.pc] = len(frame.stack) - step.arg
    # As in `for ... in enumerate(...)`, where nothing else can have the iterator.
    earlier = [each.op for each in program.steps[max(0, frame.pc - 3) : frame.pc]]
    temporary = program.names[:1] == (".0",) or (
        StepOp.CALL in earlier and not {"enumerate", "zip"}.isdisjoint(frame.code.co_names)
    )
    iterator = t.look(frame.stack[-step.arg])
    is_shared = _may_be_shared(t, frame, iterator)
    if not (is_shared and t.feedback.shares_iterators):
        realisation.adopt(t, iterator, temporary)
        t.shares_iterators |= is_shared and iterators.is_iterator(t, iterator)
    return iterator


def _may_be_shared(t: Trace, frame: Frame, iterator: Var) -> bool:
    """Whether an object op's code could move this iterator on. A bar's is kept up to date."""
    if not isinstance(iterator, Obj) or not iterator.source or iterator.cls is types.GeneratorType:
        return False
    program = frame.program
    steps = [x for x in program.steps[max(0, frame.pc - 3) : frame.pc] if x.arg is not EMPTY][-2:]
    if [step.op for step in steps] == [StepOp.CALL, StepOp.GET_ITER]:
        return not (iterator.cls is type(iter(range(0))) and "range" in frame.code.co_names)
    if [step.op for step in steps] == [StepOp.LOAD_LOCAL, StepOp.GET_ITER]:
        source = frame.locals[steps[0].arg]
        loop = program.loops.get(frame.pc)  # None if its body always leaves it
        if type(source) is Outside and not (loop and steps[0].arg in loop.assigned):
            t.iterated.append(source)
            if t.feedback.shares_iterators:
                t.class_of(source)
            return type(source.example) not in (list, tuple, range, str, bytes, np.ndarray)
    return True


def exhaust(frame: Frame, result: Var = None) -> None:
    step = frame.step
    assert step.target is not None
    instructions.take(frame, step.arg)
    if step.op == StepOp.SEND:
        frame.stack.append(result)
    frame.pc = step.target


def _give_item(frame: Frame, item: Var) -> None:
    if frame.step.op == StepOp.SEND:
        frame.stack.pop()
    frame.stack.append(item)
    frame.pc = frame.next_pc


def _for_iter(t: Trace, frame: Frame, _: int) -> None:
    iterator = iterator_of(t, frame)
    if isinstance(iterator, Generator):
        item = iterator.resume(t)
    elif isinstance(iterator, TableIterator):
        item = iterator.next_item(t)
    elif iterators.is_iterator(t, iterator):
        item = iterators.next_item(t, iterator, t.state.has_next)
    else:
        refuse(f"The loop takes its items from a `{t.name_of(iterator)}`", "opaque-iterator")
    if isinstance(item, path_state.Inline):
        _deliver(t, frame, item)
    elif item is EMPTY:
        exhaust(frame)
    else:
        _give_item(frame, item)


def _yield(t: Trace, frame: Frame, _: None) -> None:
    item = frame.stack.pop()
    callables.suspend_generator(t, frame)
    _give_item(_pop_frame(t), item)


def _return(t: Trace, frame: Frame, _: None) -> None:
    if lifetimes.matter(t) and type(frame.stack[-1]) is not Ending:
        dropped, frame.locals = frame.locals, [EMPTY] * len(frame.locals)
        lifetimes.let_go(t, dropped)
        frame.locals = dropped  # A callee's exit may yet need its cells.
    if t.callee and len(t.state.frames) == 1:
        t.callee.returns[t.b.add(ir.Return(snapshot=ir.Snapshot(ir.RETURNED, [])))] = t.state.copy()
        t.state.frames.clear()
        return
    result = frame.stack.pop()
    if len(t.state.frames) == 1:
        t.b.exit(snapshots.at_return(t, t.state, result))
        t.state.frames.clear()
    elif not isinstance(frame.generator, Generator):
        t.copies[frame.program] = {
            **t.copies.get(frame.program, {}),
            frame.call: t.graph_size() - frame.entry_size,
        }
        _deliver(t, _pop_frame(t), result)
    else:
        frame.generator.finish(t)
        exhaust(_pop_frame(t), result)


# Exceptions


def _tracebacks(var: Var) -> list[Traceback]:
    return [x for x in (var.members if type(var) is Union else [var]) if type(x) is Traceback]


def _is_explicit(traceback: Var) -> bool:
    """Whether it is of a `raise`, which can be left to CPython if no caller catches it."""
    sites = [each.site for each in _tracebacks(traceback)]
    return bool(sites) and all(x.steps[x.index_at[at]].op is StepOp.RAISE for x, at in sites)


def _exception_of(t: Trace, var: Var) -> Obj:
    var = t.look(var)
    made = call(t, var, []) if isinstance(var, type) and issubclass(var, BaseException) else var
    if not isinstance(made, Obj) or made.source or not issubclass(made.cls, BaseException):
        will_raise("An exception from outside the graph is raised")
    return made


def _raise(t: Trace, frame: Frame, count: int) -> None:
    if count == 0:
        _raise_again(t, _exception_of(t, t.state.handling))
        return
    raised, *cause = instructions.take(frame, count)
    if frame.role is path_state.Role.POLYFILL and raised is not StopIteration:
        will_raise("A built-in raises")
    # The cause is not kept: if anything asks for it, CPython raises the exception itself.
    if cause and t.look(cause[0]) is not None:
        _exception_of(t, cause[0])
    _raise_exception(t, _exception_of(t, raised))


def _reraise(t: Trace, frame: Frame, _: None) -> None:
    _raise_again(t, _exception_of(t, frame.stack.pop()))


def _raise_exception(t: Trace, exception: Obj, is_local: bool = False) -> None:
    if not t.state.catches:
        will_raise(f"`{exception.cls.__name__}` is raised")
    snapshots.anchor(t)
    if t.field(exception, "__traceback__") is EMPTY:
        t.set_field(exception, "__traceback__", Traceback(t.site(), is_local))
        _unwind(t, exception)
    else:
        _raise_again(t, exception)


def _raise_again(t: Trace, exception: Obj) -> None:
    t.set_field(exception, "__traceback__", passed_on(t.field(exception, "__traceback__")))
    _unwind(t, exception)


def _unwind(t: Trace, exception: Obj, has_effects: bool = False) -> None:
    """After a call that has raised it, CPython could not replay from here."""
    frame, traceback = t.state.frame, t.field(exception, "__traceback__")
    while (handler := frame.step.handler) is None:
        stops_generator = frame.generator is not None and issubclass(exception.cls, StopIteration)
        if len(t.state.frames) == 1 and frame.is_caught and _is_explicit(traceback):
            frame.stack[:] = [Ending(EMPTY, exception)]
            return _return(t, frame, None)
        loses_items = frame.code is polyfills.listed_apart.__code__  # which CPython has added
        if len(t.state.frames) == 1 or stops_generator or loses_items:
            if has_effects:
                _tracebacks(traceback)[0].construction()
            will_raise(f"`{exception.cls.__name__}` is raised")
        if isinstance(frame.generator, Generator):
            frame.generator.finish(t)
        frame = _pop_frame(t)
    frame.stack[handler.depth :] = [0, exception] if handler.pushes_offset else [exception]
    frame.pc = handler.target


_CONTROL: dict[StepOp, instructions.Action] = {
    StepOp.JUMP: _jump,
    StepOp.REPEAT: _jump,
    StepOp.BRANCH: _branch,
    StepOp.FOR_ITER: _for_iter,
    StepOp.SEND: _for_iter,
    StepOp.YIELD: _yield,
    StepOp.RETURN: _return,
    StepOp.RAISE: _raise,
    StepOp.RERAISE: _reraise,
}
