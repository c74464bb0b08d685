"""The caller's side: finding a function that fits the arguments, and adding the `call`."""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import replace

from framejit import ir
from framejit.frameeval.tracer import (
    error_modes,
    escapes,
    heap,
    limits,
    snapshots,
    variables,
)
from framejit.frameeval.tracer.control.calls.callee import traced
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
from framejit.frameeval.tracer.joins.forms import Predecessor
from framejit.frameeval.tracer.joins.merging import StateForm, predecessor_of, receiver
from framejit.frameeval.tracer.path_state import (
    Ending,
    Frame,
    Role,
    State,
)
from framejit.frameeval.tracer.real_objects import boxing
from framejit.frameeval.tracer.segments import LastPoll
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.callables import OutsideFunction
from framejit.frameeval.tracer.values.range_objects import with_variable_bounds
from framejit.frameeval.tracer.variables import (
    Boxed,
    Obj,
    Outside,
    Reference,
    Union,
    Var,
    same,
)
from framejit.guards.conditions import SameObject
from framejit.guards.sources import EMPTY
from framejit.ir import Type, Unsupported, Value, routines


def call(t: Trace, frame: Frame) -> Var:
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
    if isinstance(running := t.callee, Function):
        _require_same_lists(t, running)
    while True:
        _prepare_heap(t, signature)
        side = _entry_side(t, frame)
        found = [each for each in t.functions if isinstance(each, Function)]
        function = next((each for each in reversed(found) if each.signature is signature), None)
        guess = signature.entry or _blurred_state(side.state)
        layout = _layout(t, side, function.header if function else guess)
        if function is None or function.layout != layout:
            signature.entry = layout.build(t, side.state, t.b.new_root(), new_value)
            if function and function.is_open:
                raise Outdated(function)
            function = traced(t, signature, layout, side.state)
        t.state, t.b.scope = caller, caller.scope
        if function:
            return _add_call(t, function, side)


def _require_same_lists(t: Trace, running: Function) -> None:
    """A list that changes will have to be a real one, and passing it item by item is no use."""
    lists = [obj for obj in t.state.heap if obj.cls is list and is_kept(t, obj)]
    if changed := [x for x in lists if not same(t.contents(x), t.contents(x, running.header))]:
        for obj in changed:
            note_reshaped(running, obj)
        raise Outdated(running)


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


def _signature(t: Trace, frame: Frame) -> Signature:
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
        if isinstance(running, Function) and running.header.frame.program is frame.program:
            others = [x for x in objects if x not in running.signature.objects]
            heap.make_real(t, *others)
            if any(isinstance(x, Obj) and not is_kept(t, x) for x in others):
                raise Uncallable("it passes itself a new object")
        if len(known) == limits.SIGNATURES:
            others = [x for x in objects if any(x not in each.objects for each in known.values())]
            raise Uncallable("it is given too many kinds of argument", *others, is_about_data=True)
        known[kinds] = Signature(dict(modes), objects)
        if t.heap_types.is_object_code and all(
            kind is None for kind in kinds[3:] if kind != unbound
        ):
            _recall(t, known[kinds], frame)
    return known[kinds]


def _recall(t: Trace, signature: Signature, frame: Frame) -> None:
    signature.label = frame.program, frame.is_caught
    if learnt := t.feedback.learnt_forms.get(signature.label):
        arguments, signature.result = learnt
        scope, t.b.scope = t.b.scope, t.b.new_root()
        guess = replace(frame, locals=[passing.build(x, new_value, t, {}) for x in arguments])
        signature.entry, t.b.scope = State([guess], t.b.segment, t.state.heap), scope


def _prepare_heap(t: Trace, signature: Signature) -> None:
    """Put what the callee changes in a form that can be passed."""
    for obj in signature.real_lists:
        if obj.source is not None or obj in t.state.heap:
            boxing.materialise(t, obj)
    for obj, key in signature.written:
        if obj.source is None:
            if obj not in t.state.heap or key not in t.fields(obj):
                raise Uncallable("it writes to different objects")
        elif key not in t.fields(obj):
            if not t.is_present(initial := t.field(obj, key)):
                raise Uncallable(f"it adds `{key}` to a `{obj.cls.__name__}`", obj)
            t.set_field(obj, key, initial)


def _blurred_state(state: State) -> State:
    copy = state.copy()
    copy.frame.locals = list(map(blurred, state.frame.locals))
    return copy


def _layout(t: Trace, side: Predecessor, other: State) -> StateForm:
    def is_visible(leaf: Value | Obj) -> bool:
        return isinstance(leaf, Obj) or leaf in t.b.permanent

    layout = StateForm.of(t, [predecessor_of(t, other), side], is_visible, for_callee=True)
    require_no_new_object(*layout.slots, *layout.objects.values())
    if any(obj.source is None and obj not in side.state.heap for obj in layout.objects):
        raise Uncallable("it is given different objects")
    return layout


def _add_call(t: Trace, function: Function, side: Predecessor) -> Var:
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
