"""Object ops: a step in a loop that the tracer does not understand stays in the graph all the same.

An op may run Python code, which can look at all shared state and change it. Publishing the graph's
stores before each op would cost as much as a break. So the objects that are written become
references instead, which are always up to date. Where that cannot be done, as for globals, the op
runs only if its operands turn out to make it inert, and otherwise steps aside for CPython as a
break would.
"""

from __future__ import annotations

import collections
import contextlib
import operator
from collections.abc import Iterator
from typing import NamedTuple

from framejit import ir
from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.guesses import holdable
from framejit.frameeval.guesses.classes import package_of
from framejit.frameeval.resume import heap_access
from framejit.frameeval.tracer import error_modes, heap, snapshots, variables
from framejit.frameeval.tracer.control import instructions, object_steps, speculation
from framejit.frameeval.tracer.control.object_steps import BIG_INT, Operation
from framejit.frameeval.tracer.path_state import Frame, Restart, Retrace, Role
from framejit.frameeval.tracer.real_objects import accesses, boxing
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.callables import NewFunction, running_function
from framejit.frameeval.tracer.values.iterators import Progress
from framejit.frameeval.tracer.values.wide_integers import Pending
from framejit.frameeval.tracer.variables import Boxed, Obj, Outside, Real, Reference, Var
from framejit.ir import PY_BOOL, Snapshot, Unsupported, Value, routines
from framejit.ir.routines import Act, Fence, Reach, Sole

_REASONS = (
    *("opaque-call", "opaque-iterator", "generator"),
    *("data-dependent-value", "unsupported-object", "unsupported-argument"),
    "unsupported-numpy-call",  # of a scalar's rare method
)
_MAY_BE_PURE = Act.APPLY, Act.UPDATE, Act.LOOK, Act.ITEM, Act.TRUTH, Act.METHOD

# What `inert_ops.c` is likely to accept.
_INERT_PACKAGES = "builtins", "decimal", "re"
_INERT_ITERATORS = "iterator", "permutations", "combinations", "replacement", "product", "repeat"


class Outcome(NamedTuple):
    holds: Value | None  # whether the guards still do, if the op may have changed that
    is_true: Value
    results: list[Var]
    expected: object_steps.Gives = None  # of the result, which is still to be checked


def are_allowed(t: Trace) -> bool:
    frames = t.state.frames
    is_on = t.options.object_ops and t.feedback.may_operate and t.b.runs_on_cpu
    return is_on and not any(map(error_modes.is_gradient, frames))


def _is_hot(t: Trace) -> bool:
    """Elsewhere a break is taken once, and is repaid by the types that it brings."""
    frames = t.state.frames
    is_looping = any(frame.pc in frame.program.loop_of for frame in frames)
    return is_looping or bool(t.loops) or frames[-1].step.op is StepOp.GET_ITER


def begin_again(t: Trace, refusal: Unsupported) -> bool:
    """Go back to the start of a step that has been refused, if it may yet stay in the graph."""
    state, before = t.state, t.before
    if refusal.reason not in _REASONS or t.b.operation_had_effect or t.b.scope is not before.scope:
        return False
    state.frames, state.heap, state.contexts = before.copy().frames, before.heap, before.contexts
    return are_allowed(t) and _is_hot(t)


def attempt(t: Trace, refusal: Unsupported) -> Outcome | None:
    """Add an op for that step, whose operands are then off the stack."""
    frame = t.state.frame
    if frame.step.op is StepOp.FOR_ITER and not t.before.at_iteration:
        return None  # The loop is not being traced as one.
    if refusal.reason in ("data-dependent-value", "unsupported-object"):
        t.retry_with_constants()
    if frame.step.op in (StepOp.IS, StepOp.IS_NONE):
        return _identity(t, frame)
    was_inlined = t.feedback.breaks.get(frame.site) is refusal
    with contextlib.suppress(Unsupported):
        if operation := object_steps.operation_at(t, frame, was_inlined):
            return heap.once(t, StepOp.FOR_ITER, lambda: _add(t, operation))
    return None


def _identity(t: Trace, frame: Frame) -> Outcome | None:
    is_pair = frame.step.op is StepOp.IS
    operands = [t.narrow(x) for x in (*instructions.take(frame, 1 + is_pair), None)[:2]]
    if not all(heap.is_untyped(x) or type(x) is Outside or _is_sole(x) for x in operands):
        return None
    same = accesses.is_same(t, *(_as_object(t, x) for x in operands))
    return Outcome(None, same, [same])


def _is_sole(var: Var) -> bool:
    """Whether boxing gives the very object, and not an equal one."""
    if isinstance(var, Obj):
        return var.source is not None
    if type(var) in (Reference, Boxed):
        return True
    return type(var) is bool or (variables.is_atom(var) and not variables.is_scalar(var))


def _as_object(t: Trace, var: Var) -> Value:
    if type(var) is Outside:
        return t.inputs.object_input(var.source)
    return boxing.one_object(t, var)


def _add(t: Trace, operation: Operation) -> Outcome | None:
    act, arguments = operation.act, operation.arguments
    is_plain = act in _MAY_BE_PURE and all(object_steps.is_plain(t, x) for x in arguments)
    snapshot = None if is_plain else snapshots.at_step(t, t.before)
    if snapshot is None:
        # Anything else might leave on every trip, where a break would go on with compiled code.
        return _add_pure(t, operation) if is_plain or act is Act.TRUTH else None
    reach = _reach(t)
    if reach is Reach.INERT and not _may_be_inert(t, operation):
        return None
    _hand_over(t, operation)
    if act is Act.NEXT and isinstance(iterator := t.look(arguments[0]), Obj):
        t.driven.add(iterator)
    frames = list(_frames(t)) if reach is Reach.ANYTHING else []
    holds, is_true, *results = _emit(t, operation, reach, frames, snapshot)
    if operation.gives_truth:
        return Outcome(holds if frames else None, is_true, [is_true])
    return Outcome(holds if frames else None, is_true, [*results], operation.gives)


def _add_pure(t: Trace, operation: Operation) -> Outcome:
    # Only a power of ints may be something else.
    expected, is_power = operation.gives, operation.function in (pow, operator.pow, operator.ipow)
    is_sure = expected == BIG_INT and not is_power
    type_ = BIG_INT if is_sure else ir.OBJECT
    _, is_true, *results = _emit(t, operation, Reach.PURE, [], None, type_)
    if operation.gives_truth:
        return Outcome(None, is_true, [is_true])
    (result,) = results
    found = result if is_sure or expected is None else speculation.typed(t, result, expected)
    return Outcome(None, is_true, [found])


def _emit(
    t: Trace,
    operation: Operation,
    reach: Reach,
    frames: list[Var],
    snapshot: Snapshot | None,
    type_: ir.Type = ir.OBJECT,
) -> list[Value]:
    operands: list[Value] = []
    parts = [operation.function, *(_computed(t, x) for x in operation.arguments), *frames]
    args = tuple(accesses.word_or_choice(t, part, operands) for part in parts)
    cls = routines.PureObjectOp if reach is Reach.PURE else routines.ObjectOp
    routine = cls(
        f"object.{_name(operation)}",
        heap_access.operate,
        args,
        act=operation.act,
        reach=reach,
        argument_count=len(operation.arguments),
        gives_truth=operation.gives_truth,
        keywords=operation.keywords or None,
        modules=object_steps.QUIET_MODULES if operation.act is Act.CALL else None,
        fence=Fence.ALL if reach is Reach.ANYTHING else Fence.NONE,
    )
    if reach is Reach.ANYTHING and not _may_be_inert(t, operation):
        routine = routine.changed(native_times=routine.TIMES_IN_PYTHON)
    count = 0 if operation.gives_truth else operation.results
    t.has_object_ops = True
    return t.b.extern(routine, operands, [PY_BOOL, PY_BOOL, *[type_] * count], snapshot)


def _name(operation: Operation) -> str:
    function = operation.function
    if type(function) is str:
        return function
    is_named = function is not None and variables.is_atom(function)
    return function.__name__ if is_named else operation.act.name.lower()  # type: ignore[union-attr]


def _computed(t: Trace, var: Var) -> Var:
    """A product that may not fit in 64 bits is an op too."""
    if not isinstance(var := t.narrow(var), Pending):
        return var
    return _add_pure(t, Operation(Act.APPLY, var.function, [*var.parts], BIG_INT)).results[0]


# Shared state


def _reach(t: Trace) -> Reach:
    """It starts the capture again, if that would let the op go further."""
    state = t.state
    written = [
        obj
        for obj, contents in state.heap.items()
        if obj.source is not None and not isinstance(contents, Real | Progress)
    ]
    is_confined = t.callee is not None or bool(state.contexts) or t.feedback.confines_ops
    # An untyped operand may be any of the containers, and even an inert op would see it.
    heap.make_real(t, *(x for x in written if holdable.is_container(x.cls) or not is_confined))
    t.feedback.shares_iterators = True  # also for those that are first met after this op
    if t.shares_iterators:
        raise Retrace
    for iterable in t.iterated:
        t.class_of(iterable)
    return Reach.INERT if written or is_confined else Reach.ANYTHING


def _may_be_inert(t: Trace, operation: Operation) -> bool:
    if operation.act is Act.OPAQUE_CALL:
        return False
    classes = filter(None, (object_steps.known_class(t, var) for var in operation.arguments))
    if operation.act is Act.NEXT:
        return all(cls.__name__.endswith(_INERT_ITERATORS) for cls in classes)
    is_changed = operation.act in (Act.METHOD, Act.UPDATE)
    is_container = is_changed and holdable.is_container(
        object_steps.known_class(t, operation.arguments[0]) or object
    )
    return not is_container and all(package_of(cls) in _INERT_PACKAGES for cls in classes)


def _hand_over(t: Trace, operation: Operation) -> None:
    """The op may change its operands, so none may stay in registers."""
    found = [x for var in operation.arguments for x in object_steps.objects_in(t, var)]
    is_written = operation.function is setattr or operation.function is delattr
    owner = operation.arguments[:1] if is_written else []
    mutable = [
        var
        for var in found
        if isinstance(var, Obj | Outside)
        if (isinstance(var, Obj) and var.source is None)
        or holdable.is_container(type(var.example))
        or var in owner
    ]
    heap.make_real(t, *mutable)
    if any(isinstance(x, Obj) and not x.source and not _is_real(t, x) for x in mutable):
        raise Unsupported("unsupported-object", "An operand exists only in the graph")
    for var in operation.arguments[:1]:
        is_real = type(var) is Outside and t.heap_types.is_real(var.example)
        if type(var := t.peek(var) if is_real else t.narrow(var)) is Reference:
            _expect_new_items(t, var, operation)


def _is_real(t: Trace, obj: Obj) -> bool:
    return isinstance(t.contents(obj), Real)


def _expect_new_items(t: Trace, container: Reference, operation: Operation) -> None:
    """A read from a container that seems never to be filled would be taken for an error."""
    referent = container.referent.root
    if operation.function is operator.setitem and container.cls in holdable.MAPPINGS:
        heap.note(t, referent.keys, operation.arguments[1])
        heap.note(t, referent.items, operation.arguments[2])
    elif operation.act in (Act.METHOD, Act.UPDATE, Act.OPAQUE_CALL):
        counts = container.cls is collections.Counter
        for place, kind in ((referent.keys, Sole.ANY), (referent.items, counts and ir.PY_INT)):
            if not place.root.kinds:
                t.heap_types.add(place, kind or Sole.ANY)


def _frames(t: Trace) -> Iterator[Var]:
    """See `routines.ObjectOp`."""
    for frame in t.state.frames:
        if frame.role is not Role.POLYFILL:
            function = running_function(t, frame.function)
            yield function.home()
            yield function.code if isinstance(function, NewFunction) else None
            yield frame.step.offset


def review(t: Trace) -> None:
    """Start again if the finished graph turns out to be one that cannot have its ops.

    It must have all its inputs, even those that references are only compared with.
    """
    graph, feedback = t.b.graph, t.feedback
    if t.has_object_ops and graph.on_device:
        feedback.may_operate = False
        raise Retrace
    found = map(ir.routine_of, heap.all_nodes(t)) if t.has_object_ops else ()
    if any(isinstance(x, routines.ObjectOp) and x.reach is Reach.ANYTHING for x in found):
        if t.inputs.has_hidden_state:
            feedback.confines_ops = True
            raise Retrace
        # A list that is an input is not read again after an op, since the graph may change it.
        heap.make_real(t, *t.inputs.lists_read_and_passed())


# After the op


def finish(t: Trace, outcome: Outcome) -> None:
    """Go on from an op that is not a loop's, with its results."""
    frame = t.state.frame
    frame.stack += reversed(outcome.results)
    position, frame.pc = len(frame.stack) - 1, frame.next_pc
    # What is left of its instruction only moves the result about.
    while not frame.step.resumable and frame.step.op is not StepOp.BRANCH:
        step = frame.step
        if step.op in instructions.ACTIONS:
            instructions.ACTIONS[step.op](t, frame, step.arg)
        else:
            result = instructions.PRODUCERS[step.op](t, frame, step.arg)
            frame.stack.append(result)  # type: ignore[arg-type]
        frame.pc = frame.next_pc
    confirm(t, outcome, position)


def confirm(t: Trace, outcome: Outcome, position: int = -1) -> None:
    """Leave after the op's effect, unless the guards hold and its result is as expected."""
    if outcome.holds is None and outcome.expected is None:
        return
    state, before = t.state, t.before
    t.resume(state)
    try:
        with speculation.stepping_aside(t) as is_possible:
            if not is_possible:
                refusal = Unsupported("limit", "CPython could not take over after this operation")
                raise Restart(before.frame.site, refusal)
            if outcome.holds is not None:
                t.b.check(outcome.holds, "Python code has changed nothing that was read")
            if outcome.expected is not None:
                stack = state.frame.stack
                stack[position] = speculation.typed(t, t.value(stack[position]), outcome.expected)
    finally:
        t.before = before


def leaves_to_drop(t: Trace, frame: Frame) -> bool:
    """A loop that ends early closes its generator, so CPython is the one to let go of that."""
    dropped = frame.stack[len(frame.stack) - frame.step.arg :]
    found = (t.inputs.realised.get(x) if type(x) is Outside else x for x in dropped)
    outside = [x for x in found if isinstance(x, Obj) and x.source and x in t.driven]
    if all(obj.cls.__name__.endswith(_INERT_ITERATORS) for obj in outside):
        return False
    if snapshot := snapshots.at_step(t, t.before):
        t.b.exit(snapshot)
    return snapshot is not None
