"""The callee's side: one pass over its body, which finds what it writes and what it returns."""

from __future__ import annotations

from framejit import ir
from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.state import ExitKind
from framejit.frameeval.tracer import (
    escapes,
    limits,
    variables,
)
from framejit.frameeval.tracer.control import instructions, loop_strategy, path_order, poll_points
from framejit.frameeval.tracer.control.attempts import Attempt
from framejit.frameeval.tracer.control.calls.signatures import (
    Function,
    Outdated,
    Signature,
    Uncallable,
    blurred,
    is_kept,
    new_value,
    note_reshaped,
    require_no_new_object,
)
from framejit.frameeval.tracer.joins import forms, passing
from framejit.frameeval.tracer.joins.forms import Describer, Form, Predecessor
from framejit.frameeval.tracer.joins.merging import StateForm
from framejit.frameeval.tracer.path_state import (
    Ending,
    Mismatch,
    RolledLoop,
    State,
)
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import (
    Fields,
    Obj,
    same,
)
from framejit.guards.sources import EMPTY
from framejit.ir import PY_BOOL, Unsupported

_PROLOGUE = StepOp.MAKE_CELL, StepOp.COPY_FREE_VARIABLES


def _remember(t: Trace, function: Function) -> None:
    arguments, result = function.layout.slots[-len(function.header.frame.locals) :], function.result
    if (
        function.signature.label
        and result
        and not function.written
        and function.header.frame.locals
    ):
        if all(map(forms.outlasts_trace, (*arguments, result))):
            t.feedback.learnt_forms[function.signature.label] = arguments, result


def traced(t: Trace, signature: Signature, layout: StateForm, like: State) -> Function | None:
    """None if it has shown that its callers have more to prepare, or that it needs another pass."""
    signature.passes += 1
    if signature.passes > limits.FUNCTION_PASSES:
        raise Uncallable("the types of its arguments and results do not settle", is_about_data=True)
    saved = t.callee, t.loops, t.before, t.out_of_memory, t.assumed_item_types, t.b.origin
    operation = t.b.suspend_operation()
    function = Function(t, signature, layout, like)
    attempt = Attempt(t, function.header)
    t.functions += (function,)
    # As in a loop, one variable stands for another object each time.
    t.callee, t.loops, t.out_of_memory = function, [RolledLoop(None, False)], None
    t.assumed_item_types = {}
    try:
        _trace_body(t, function, attempt.state)
        if _finish(t, function):
            function.is_open, signature.passes = False, 0
            attempt.set_aside()
            _remember(t, function)
            return function
    except Outdated as outdated:
        if outdated.function is not function:
            raise
    except (Uncallable, Mismatch, Unsupported):
        attempt.discard()
        raise
    finally:
        t.callee, t.loops, t.before, t.out_of_memory, t.assumed_item_types, t.b.origin = saved
        t.b.resume_operation(operation)
    attempt.discard()
    return None


def _trace_body(t: Trace, function: Function, state: State) -> None:
    frame = state.frame
    t.resume(state)
    # A frame whose cells are yet to be made could not be shown to a signal's handler.
    while frame.step.op in _PROLOGUE:
        instructions.ACTIONS[frame.step.op](t, frame, frame.step.arg)
        frame.pc = frame.next_pc
    t.resume(state)
    function.start = state.copy()
    # A poll in one call may have stored what another call finds unchanged.
    t.published = t.published | {
        obj: t.published.get(obj, frozenset()).union(contents.keys)
        for obj, contents in state.heap.items()
        if obj.source is not None and isinstance(contents, Fields)
    }
    has_room = t.b.emit(ir.HasRoom, [], PY_BOOL)
    if poll_points.checkpoint(t, state) is None:
        raise Uncallable("CPython could not take over at its start")
    t.b.check(has_room, "calls are not nested too deeply")
    path_order.run(t, [state], None, loop_strategy.trace)


def _finish(t: Trace, function: Function) -> bool:
    """Give its `return` nodes their values, if all that was assumed of it holds."""
    signature, nodes = function.signature, list(function.root.walk())
    for node in nodes:
        if isinstance(node, ir.Extern) and node.routine.fence:
            raise Uncallable("it communicates with other processes")
        if isinstance(node, ir.Exit) and not isinstance(node, ir.Return):
            if (exit_ := t.exits[node.snapshot.exit]).kind is ExitKind.BREAK and exit_.site:
                raise Uncallable(exit_.site.detail)
    returns = {node: function.returns[node] for node in nodes if isinstance(node, ir.Return)}
    if any(state.contexts for state in returns.values()):
        raise Uncallable("it leaves a generator unfinished, inside a `try`")
    known = len(signature.written), len(signature.real_lists)
    for obj in function.reshaped:
        note_reshaped(function, obj)
    for state in returns.values():
        _note_changes(t, function, state)
    if known != (len(signature.written), len(signature.real_lists)):
        signature.result = None
        return False

    for node, state in returns.items():  # They go back in once their values have been made.
        state.scope.region.nodes.remove(node)
    samples = _settle_result(t, function, list(returns.values()))
    if function.was_assumed and signature.result != function.result:
        return False
    function.result = signature.result
    for node, (var, side) in zip(returns, samples, strict=True):
        assert function.result is not None
        t.resume(side.state)
        node.snapshot.values = passing.flatten(function.result, var, side)
        side.state.scope.region.nodes.append(node)
    return True


def _settle_result(t: Trace, function: Function, returns: list[State]) -> list[forms.Sample]:
    """Find the signature's form for the results, and give each state's."""
    signature = function.signature
    while True:
        samples: list[forms.Sample] = []
        for state in returns:
            t.state = state
            last = state.frame.stack[-1]
            ending = last.parts if type(last) is Ending else (last, EMPTY)
            found = (*ending, *(t.field(obj, key) for obj, key in function.written))
            samples.append((found, Predecessor(t, state, [found])))
        try:
            signature.result = _result_form(t, function, samples) if samples else signature.result
        except escapes.Escapes as need:
            if need.state in returns:
                escapes.escape(t, need.state, need.obj)
            else:  # What was assumed has a new object where a reference is needed.
                signature.result, signature.returns_references = None, True
        else:
            return samples


def _note_changes(t: Trace, function: Function, state: State) -> None:
    t.state = state
    if any(obj in function.given for obj in t.reachable(state, [])):
        raise Uncallable("it stores its caller's new object in an outside one")
    for obj, now in state.heap.items():
        if not is_kept(t, obj) or same(now, old := t.contents(obj, function.header)):
            continue
        if not (isinstance(now, Fields) and isinstance(old, Fields)):
            note_reshaped(function, obj)
            continue
        if obj.source is None and now.keys != old.keys:
            raise Uncallable(f"it changes the keys of a `{obj.cls.__name__}`", obj)
        for key, var in now.table.items():
            if key not in old.table or not same(var, old.table[key]):
                if any(member is EMPTY for _, member in forms.members_of(var, _side(t, state))):
                    raise Uncallable(f"it deletes `{key}`", obj)
                function.signature.written[obj, key] = None


def _side(t: Trace, state: State) -> Predecessor:
    return Predecessor(t, state, [])


def _result_form(t: Trace, function: Function, samples: list[forms.Sample]) -> Form:
    var, side = samples[0]
    for _, each in samples if function.signature.returns_references else ():
        for obj in variables.leaves(each.roots[0]):
            if isinstance(obj, Obj) and escapes.can_escape(t, obj):
                raise escapes.Escapes(obj, each.state)
    if (assumed := function.signature.result) is not None:
        state = function.header.copy(t.b.new_root())
        t.b.scope, state.heap = state.scope, dict(state.heap)
        built = passing.build(assumed, new_value, t, state.heap)
        guess = built, Predecessor(t, state, [built])
    else:
        guess = (blurred(var) if function.was_assumed else var), side
    describer = Describer(t, lambda leaf: is_kept(t, leaf))
    describer.expects_trees = function.was_assumed
    form = describer.describe([guess, *samples])
    if not t.heap_types.is_object_code:
        require_no_new_object(form)
    return form
