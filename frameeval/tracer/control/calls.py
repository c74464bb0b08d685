"""Tracing a function once, to be called and not inlined.

A call is treated as a loop's header is. The callee starts from a *form* of its frame and of the
heap, in a state of its own that knows nothing of any caller, and a call that does not fit widens
the form. What it returns has a form too, which a recursive call has to assume: the first pass ends
its paths at such calls, and passes follow until the assumption holds.

Objects keep their identity, and the fields that the callee writes are passed in and returned. One
that exists only in the tracer is *given*: at an exit the caller makes it, and the callee stores to
it. An object that does not fit this scheme becomes a reference (see `heap`), and failing that the
function is inlined after all.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace
from typing import Any

import numpy as np

from framejit import ir, logs
from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.state import ExitKind
from framejit.frameeval.tracer import (
    error_modes,
    escapes,
    handlers,
    heap,
    limits,
    object_code,
    real_lists,
    snapshots,
    variables,
)
from framejit.frameeval.tracer.control import instructions, loop_strategy, path_order, poll_points
from framejit.frameeval.tracer.control.attempts import Attempt
from framejit.frameeval.tracer.joins import forms, passing
from framejit.frameeval.tracer.joins.forms import Describer, Form, Predecessor
from framejit.frameeval.tracer.joins.merging import StateForm, predecessor_of, receiver
from framejit.frameeval.tracer.path_state import (
    Callee,
    Ending,
    Frame,
    Mismatch,
    Restart,
    Retrace,
    Role,
    RolledLoop,
    State,
)
from framejit.frameeval.tracer.segments import LastPoll
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.callables import OutsideFunction
from framejit.frameeval.tracer.values.range_objects import Range, with_variable_bounds
from framejit.frameeval.tracer.variables import (
    Boxed,
    Fields,
    Obj,
    Outside,
    Reference,
    Union,
    Var,
    same,
)
from framejit.guards.conditions import SameObject
from framejit.guards.sources import EMPTY
from framejit.ir import PY_BOOL, Type, Unsupported, Value, routines

_DATA = Value, Union, Reference, Boxed, np.ndarray, np.generic, int, float, complex, range, Range
_PROLOGUE = StepOp.MAKE_CELL, StepOp.COPY_FREE_VARIABLES


class _Signature:
    """What the attempts at one function have learnt, for one class of each argument."""

    def __init__(self, error_modes: dict[int, str], objects: list[Obj | Outside]) -> None:
        self.error_modes, self.objects = error_modes, objects
        self.label: Hashable = None  # under which a later trace finds its forms, to start from
        self.entry: State | None = None  # stands for all the calls so far
        self.result: Form | None = None
        self.written: dict[tuple[Obj, Hashable], None] = {}  # fields, in the order of the results
        self.real_lists: dict[Obj, None] = {}
        self.returns_references = False  # and never a new object field by field
        self.passes = 0


class _Function(Callee):
    def __init__(self, t: Trace, signature: _Signature, layout: StateForm, like: State) -> None:
        params: list[Value] = []

        def take(type_: Type, low: int | None = None, high: int | None = None) -> Value:
            params.append(_new_value(type_, low, high))
            return params[-1]

        header = layout.build(t, like, t.b.new_root(), take)
        given = [obj for obj in layout.objects if _is_given(obj, header)]
        super().__init__(header, params, given, signature.error_modes)
        self.signature, self.layout, self.is_open = signature, layout, True
        self.result, self.written = signature.result, tuple(signature.written)
        self.real_lists, self.was_assumed = set(signature.real_lists), False


class _Outdated(Exception):
    """A function that is being traced has to start again, from a wider form."""

    def __init__(self, function: _Function) -> None:
        self.function = function


class _Uncallable(Exception):
    """Unless these objects become references."""

    def __init__(self, reason: str, *objects: Obj | Outside, is_about_data: bool = False) -> None:
        super().__init__(reason)
        self.objects, self.is_about_data = objects, is_about_data


def _new_value(type_: Type, low: int | None = None, high: int | None = None) -> Value:
    return receiver(Value(type_), low, high)


# Whether to call


def enter(t: Trace, frame: Frame) -> Var | type[Frame]:
    """Call the function whose frame this is, and give its result; or give `Frame` to inline it."""
    feedback, program = t.feedback, frame.program
    if error_modes.is_gradient(frame):
        give_up_calls(t)
    if frame.generator is not None or frame.role is Role.POLYFILL:
        return Frame
    outer = next((each for each in t.state.frames if each.program is program), None)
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
            return _call(t, frame)
        except (_Uncallable, Mismatch, Unsupported) as problem:
            if isinstance(problem, _Uncallable) and program in feedback.called:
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
    return [obj for obj in t.reachable(t.state, []) if _is_given(obj, t.state)]


def _is_given(obj: Obj, state: State) -> bool:
    contents = state.heap.get(obj)
    if contents is None or isinstance(contents, variables.Real):
        return False
    return obj.source is None or contents.replaces_object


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
    is_too_much = is_costly or is_frequent or len(t.state.frames) > 32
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


# The caller's side


def _call(t: Trace, frame: Frame) -> Var:
    caller = t.state
    frame = replace(frame, role=Role.USER, call=0, entry_depth=0, only_replays=False)
    frame.is_caught = t.heap_types.is_object_code and caller.catches
    frame.function = _argument(t, frame.function)
    live = frame.program.live[frame.pc]
    frame.locals = [_argument(t, x) if live >> k & 1 else EMPTY for k, x in enumerate(frame.locals)]
    if t.heap_types.is_object_code:
        new = [leaf for leaf in variables.leaves(tuple(frame.locals)) if isinstance(leaf, Obj)]
        heap.make_real(t, *(x for x in new if x.source is None and x.cls in (dict, set)))
        references = {x: escapes.as_reference(t, x) for x in new if escapes.can_escape(t, x)}
        frame.locals = [escapes.replaced(var, references) for var in frame.locals]
        escapes.settle(t, caller)
    signature = _signature(t, frame)
    if isinstance(running := t.callee, _Function):
        _require_same_lists(t, running)
    while True:
        _prepare_heap(t, signature)
        side = _entry_side(t, frame)
        found = [each for each in t.functions if isinstance(each, _Function)]
        function = next((each for each in reversed(found) if each.signature is signature), None)
        guess = signature.entry or _blurred_state(side.state)
        layout = _layout(t, side, function.header if function else guess)
        if function is None or function.layout != layout:
            signature.entry = layout.build(t, side.state, t.b.new_root(), _new_value)
            if function and function.is_open:
                raise _Outdated(function)
            function = _traced(t, signature, layout, side.state)
        t.state, t.b.scope = caller, caller.scope
        if function:
            return _add_call(t, function, side)


def _require_same_lists(t: Trace, running: _Function) -> None:
    """A list that changes will have to be a real one, and passing it item by item is no use."""
    lists = [obj for obj in t.state.heap if obj.cls is list and _is_kept(t, obj)]
    if changed := [x for x in lists if not same(t.contents(x), t.contents(x, running.header))]:
        for obj in changed:
            _note_reshaped(running, obj)
        raise _Outdated(running)


def _argument(t: Trace, var: Var) -> Var:
    """One variable for each thing, however a call has reached it."""
    if t.heap_types.is_object_code and type(whole := t.boxed_if_tree(var)) in (Union, Boxed):
        if type(whole) is Boxed or type(whole := t.narrow(whole)) is Union:
            return whole
    var = t.choose(var)
    try:
        var = t.peek(var)
    except Unsupported:
        return var  # which the callee may only pass on
    if isinstance(var, OutsideFunction):
        first = t.called_objects.setdefault(id(var.example), var)
        if first is not var and var.source and first.source:
            t.inputs.require(SameObject(var.source, first.source), first.source)
        return first
    return with_variable_bounds(var)


def _entry_side(t: Trace, frame: Frame) -> Predecessor:
    return predecessor_of(t, State([frame.copy()], t.state.scope, t.state.heap))


def _kind(var: Var, side: Predecessor, objects: list[Obj | Outside]) -> Hashable:
    """What calls of one signature have in common. It adds the objects that it meets to the list."""
    (_, var), *others = forms.members_of(var, side)
    is_data = var is None or type(var) in (Reference, Boxed) or variables.is_scalar(var)
    if others or (side.t.heap_types.is_object_code and (is_data or variables.is_text(var))):
        return None
    if isinstance(var, Obj | Outside):
        objects.append(var)
        return var
    if type(var) is tuple and len(var) > limits.SELECTED_ITEMS:
        return id(var)
    return forms.merge_key(var, side), *(_kind(x, side, objects) for x in variables.children(var))


def _signature(t: Trace, frame: Frame) -> _Signature:
    caller, side = t.state, _entry_side(t, frame)
    objects: list[Obj | Outside] = []
    modes = frozenset(error_modes.modes_here(t).items())
    unbound = _kind(EMPTY, side, [])
    kinds = (
        modes,
        frame.is_caught,
        *(_kind(var, side, objects) for var in (frame.function, *frame.locals)),
    )
    t.state, t.b.scope = caller, caller.scope
    known = t.signatures.setdefault(frame.program, {})
    if kinds not in known:
        # Each level of such a recursion would be a function of its own.
        running = t.callee
        if isinstance(running, _Function) and running.header.frame.program is frame.program:
            others = [x for x in objects if x not in running.signature.objects]
            heap.make_real(t, *others)
            if any(isinstance(x, Obj) and not _is_kept(t, x) for x in others):
                raise _Uncallable("it passes itself a new object")
        if len(known) == limits.SIGNATURES:
            others = [x for x in objects if any(x not in each.objects for each in known.values())]
            raise _Uncallable("it is given too many kinds of argument", *others, is_about_data=True)
        known[kinds] = _Signature(dict(modes), objects)
        if t.heap_types.is_object_code and all(
            kind is None for kind in kinds[3:] if kind != unbound
        ):
            _recall(t, known[kinds], frame)
    return known[kinds]


def _recall(t: Trace, signature: _Signature, frame: Frame) -> None:
    signature.label = frame.program, frame.is_caught
    if learnt := t.feedback.learnt_forms.get(signature.label):
        arguments, signature.result = learnt
        scope, t.b.scope = t.b.scope, t.b.new_root()
        guess = replace(frame, locals=[passing.build(x, _new_value, t, {}) for x in arguments])
        signature.entry, t.b.scope = State([guess], t.b.segment, t.state.heap), scope


def _remember(t: Trace, function: _Function) -> None:
    arguments, result = function.layout.slots[-len(function.header.frame.locals) :], function.result
    if (
        function.signature.label
        and result
        and not function.written
        and function.header.frame.locals
    ):
        if all(map(forms.outlasts_trace, (*arguments, result))):
            t.feedback.learnt_forms[function.signature.label] = arguments, result


def _is_kept(t: Trace, leaf: Value | Obj) -> bool:
    """Whether the function that is being traced shares it with its callers."""
    if isinstance(leaf, Obj):
        return leaf.source is not None or (t.callee is not None and leaf in t.callee.header.heap)
    return leaf in t.b.permanent


def _prepare_heap(t: Trace, signature: _Signature) -> None:
    """Put what the callee changes in a form that can be passed."""
    for obj in signature.real_lists:
        if obj.source is not None or obj in t.state.heap:
            real_lists.materialise(t, obj)
    for obj, key in signature.written:
        if obj.source is None:
            if obj not in t.state.heap or key not in t.fields(obj):
                raise _Uncallable("it writes to different objects")
        elif key not in t.fields(obj):
            if not t.is_present(initial := t.field(obj, key)):
                raise _Uncallable(f"it adds `{key}` to a `{obj.cls.__name__}`", obj)
            t.set_field(obj, key, initial)


def _blurred(var: Var) -> Var:
    """With other numbers, since a pass that finds out which ones vary is a pass wasted."""
    if type(var) is tuple and len(var) <= limits.SELECTED_ITEMS:
        return tuple(map(_blurred, var))
    if (type(var) is Reference or type(var) is Boxed) and var.value.node is not None:
        return var.from_parts(var.static, (Value(ir.OBJECT),))
    type_ = variables.scalar_type(var)
    is_input = type(var) is Value and var.node is None and var.hint is not None
    return var if type_ is None or is_input else Value(type_)


def _blurred_state(state: State) -> State:
    blurred = state.copy()
    blurred.frame.locals = list(map(_blurred, state.frame.locals))
    return blurred


def _layout(t: Trace, side: Predecessor, other: State) -> StateForm:
    def is_visible(leaf: Value | Obj) -> bool:
        return isinstance(leaf, Obj) or leaf in t.b.permanent

    layout = StateForm.of(t, [predecessor_of(t, other), side], is_visible, for_callee=True)
    _require_no_new_object(*layout.slots, *layout.objects.values())
    if any(obj.source is None and obj not in side.state.heap for obj in layout.objects):
        raise _Uncallable("it is given different objects")
    return layout


def _require_no_new_object(*found: Form) -> None:
    for form in found:
        if isinstance(form, forms.Owned):
            raise _Uncallable(
                f"a new `{form.cls.__name__}` passes between its calls", *form.examples
            )
        _require_no_new_object(*forms.inner_forms(form))


def _add_call(t: Trace, function: _Function, side: Predecessor) -> Var:
    caller, b = t.state, t.b
    function.was_assumed |= function.is_open
    arguments = function.layout.flatten(side)
    caller.heap, t.state, b.scope = side.state.heap, caller, caller.scope
    node = ir.Call(arguments, snapshot=snapshots.at_call(t, caller, function.given))
    node.routine = routines.Subroutine(function.header.frame.code.co_name)
    node.callee = t.functions.index(function)
    node.frames = sum(not frame.is_stand_in for frame in caller.frames)
    b.add(node)
    t.rolled_loops += 1  # so that a loop around it is seldom unrolled
    caller.scope.last_poll = LastPoll(caller.scope.last_poll.handlers)
    if function.result is None:
        b.add(ir.Unreachable())
        caller.frames.clear()
        return None

    def take(type_: Type, low: int | None = None, high: int | None = None) -> Value:
        return receiver(node.add_result(type_), low, high)

    made: variables.Heap = {}
    result, raised, *written = variables.children(passing.build(function.result, take, t, made))
    caller.heap = caller.heap | made if made else caller.heap
    for (obj, key), var in zip(function.written, written, strict=True):
        t.set_field(obj, key, var)
    return result if raised is EMPTY else Ending(result, raised)


# The callee's side


def _traced(t: Trace, signature: _Signature, layout: StateForm, like: State) -> _Function | None:
    """None if it has shown that its callers have more to prepare, or that it needs another pass."""
    signature.passes += 1
    if signature.passes > limits.FUNCTION_PASSES:
        raise _Uncallable(
            "the types of its arguments and results do not settle", is_about_data=True
        )
    saved = t.callee, t.loops, t.before, t.out_of_memory, t.assumed_item_types, t.b.origin
    operation = t.b.suspend_operation()
    function = _Function(t, signature, layout, like)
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
    except _Outdated as outdated:
        if outdated.function is not function:
            raise
    except (_Uncallable, Mismatch, Unsupported):
        attempt.discard()
        raise
    finally:
        t.callee, t.loops, t.before, t.out_of_memory, t.assumed_item_types, t.b.origin = saved
        t.b.resume_operation(operation)
    attempt.discard()
    return None


def _trace_body(t: Trace, function: _Function, state: State) -> None:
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
        raise _Uncallable("CPython could not take over at its start")
    t.b.check(has_room, "calls are not nested too deeply")
    path_order.run(t, [state], None, loop_strategy.trace)


def _finish(t: Trace, function: _Function) -> bool:
    """Give its `return` nodes their values, if all that was assumed of it holds."""
    signature, nodes = function.signature, list(function.root.walk())
    for node in nodes:
        if isinstance(node, ir.Extern) and node.routine.fence:
            raise _Uncallable("it communicates with other processes")
        if isinstance(node, ir.Exit) and not isinstance(node, ir.Return):
            if (exit_ := t.exits[node.snapshot.exit]).kind is ExitKind.BREAK and exit_.site:
                raise _Uncallable(exit_.site.detail)
    returns = {node: function.returns[node] for node in nodes if isinstance(node, ir.Return)}
    if any(state.contexts for state in returns.values()):
        raise _Uncallable("it leaves a generator unfinished, inside a `try`")
    known = len(signature.written), len(signature.real_lists)
    for obj in function.reshaped:
        _note_reshaped(function, obj)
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


def _settle_result(t: Trace, function: _Function, returns: list[State]) -> list[forms.Sample]:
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


def _note_reshaped(function: _Function, obj: Obj) -> None:
    if obj.cls is not list or obj in function.real_lists:
        raise _Uncallable(f"it changes a `{obj.cls.__name__}` by more than its fields", obj)
    function.signature.real_lists[obj] = None


def _note_changes(t: Trace, function: _Function, state: State) -> None:
    t.state = state
    if any(obj in function.given for obj in t.reachable(state, [])):
        raise _Uncallable("it stores its caller's new object in an outside one")
    for obj, now in state.heap.items():
        if not _is_kept(t, obj) or same(now, old := t.contents(obj, function.header)):
            continue
        if not (isinstance(now, Fields) and isinstance(old, Fields)):
            _note_reshaped(function, obj)
            continue
        if obj.source is None and now.keys != old.keys:
            raise _Uncallable(f"it changes the keys of a `{obj.cls.__name__}`", obj)
        for key, var in now.table.items():
            if key not in old.table or not same(var, old.table[key]):
                if any(member is EMPTY for _, member in forms.members_of(var, _side(t, state))):
                    raise _Uncallable(f"it deletes `{key}`", obj)
                function.signature.written[obj, key] = None


def _side(t: Trace, state: State) -> Predecessor:
    return Predecessor(t, state, [])


def _result_form(t: Trace, function: _Function, samples: list[forms.Sample]) -> Form:
    var, side = samples[0]
    for _, each in samples if function.signature.returns_references else ():
        for obj in variables.leaves(each.roots[0]):
            if isinstance(obj, Obj) and escapes.can_escape(t, obj):
                raise escapes.Escapes(obj, each.state)
    if (assumed := function.signature.result) is not None:
        state = function.header.copy(t.b.new_root())
        t.b.scope, state.heap = state.scope, dict(state.heap)
        built = passing.build(assumed, _new_value, t, state.heap)
        guess = built, Predecessor(t, state, [built])
    else:
        guess = (_blurred(var) if function.was_assumed else var), side
    describer = Describer(t, lambda leaf: _is_kept(t, leaf))
    describer.expects_trees = function.was_assumed
    form = describer.describe([guess, *samples])
    if not t.heap_types.is_object_code:
        _require_no_new_object(form)
    return form
