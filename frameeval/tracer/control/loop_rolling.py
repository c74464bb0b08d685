"""Tracing a loop's body once for all its iterations.

The body is traced from a guess at what the loop carries. If the state that comes back does not fit
the guess, the guess is widened to fit both and the body is traced again.
"""

from __future__ import annotations

from collections.abc import Callable, Hashable, Iterator

from framejit import ir
from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.tracer import escapes, lifetimes, limits, snapshots, variables
from framejit.frameeval.tracer.control import poll_points, stepping
from framejit.frameeval.tracer.control.attempts import Attempt, LoopPlan
from framejit.frameeval.tracer.control.path_order import Outcome
from framejit.frameeval.tracer.joins import forms
from framejit.frameeval.tracer.joins.forms import Form, Kept, Parts, Predecessor
from framejit.frameeval.tracer.joins.merging import StateForm, predecessor_of, receiver, slots_of
from framejit.frameeval.tracer.path_state import Mismatch, RolledLoop, State, Suspended
from framejit.frameeval.tracer.real_objects import boxing, item_types
from framejit.frameeval.tracer.segments import Segment
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values import iterators
from framejit.frameeval.tracer.variables import Fields, Heap, Obj, Outside, Real, Var
from framejit.ir import PY_INT, Const, Region, Type, Value
from framejit.ir.nodes import next_serial
from framejit.shapes import Size

RunBody = Callable[[list[State]], Outcome]


class Uncounted(Exception):
    """The body takes items from the loop's own iterator."""


def _label(obj: Obj) -> Hashable:
    """A name for an object that holds from one pass over the code around the loop to the next."""
    return obj.source or obj.site


def _signature(var: Var, side: Predecessor) -> list[object]:
    return [
        member.type if variables.is_array(member) else forms.merge_key(member, side)
        for _, member in forms.members_of(var, side)
    ]


def _new_value(type_: Type, low: int | None = None, high: int | None = None) -> Value:
    return receiver(Value(type_), low, high)


def _first_guess(t: Trace, plan: LoopPlan, side: Predecessor) -> State:
    """A state that differs from the first in what the loop is expected to change."""
    state = side.state

    def remembered(place: Hashable, var: Var) -> Form:
        signature, form = plan.carried.get(place, (None, None))
        return form if form is not None and signature == _signature(var, side) else Kept(var)

    slots = [
        remembered(index, var) if live else Kept(var)
        for index, (var, live) in enumerate(slots_of(state))
    ]
    objects: dict[Obj, Form] = {obj: Kept(contents) for obj, contents in state.heap.items()}
    for obj in (*state.heap, *t.inputs.objects()):
        side.enter()
        if (keys := plan.carried.get(_label(obj))) and isinstance(t.contents(obj), Fields):
            keys = tuple(dict.fromkeys((*t.fields(obj), *(keys if obj.source else ()))))
            fields = tuple(remembered((_label(obj), key), t.field(obj, key)) for key in keys)
            objects[obj] = Parts(Fields, (keys,), fields)
        elif type(saved := t.contents(obj)) is Suspended and obj in state.heap:
            places = ((_label(obj), saved.static, index) for index in range(len(saved.parts)))
            parts = tuple(map(remembered, places, saved.parts))
            objects[obj] = Parts(Suspended, saved.static, parts)
    guess = StateForm(slots, objects).build(t, state, state.scope.child(), _new_value)
    frame, first = guess.frame, state.frame
    for index in frame.program.loops[frame.pc].assigned:
        var = frame.locals[index]
        members = forms.members_of(var, side)
        if var is first.locals[index] and len(members) == 1:
            ((_, var),) = members
            if variables.is_array(var):
                frame.locals[index] = Value(var.type)
            elif type(var) is variables.Reference or type(var) is variables.Boxed:
                frame.locals[index] = var.from_parts(var.static, (Value(ir.OBJECT),))
            elif type_ := variables.scalar_type(var):
                side.enter()
                counts = type_ == PY_INT and t.b.proves(t.size(var))
                frame.locals[index] = _new_value(type_, 0 if counts else None)
    return guess


def _remember(t: Trace, plan: LoopPlan, layout: StateForm, side: Predecessor) -> None:
    def note(place: Hashable, var: Var, form: Form) -> None:
        if not isinstance(form, Kept) and forms.is_portable(form):
            plan.carried[place] = _signature(var, side), form

    for index, (var, form) in enumerate(zip(side.roots, layout.slots, strict=True)):
        note(index, var, form)
    for obj, form in layout.objects.items():
        if isinstance(form, Parts) and form.keys is not None:
            plan.carried[_label(obj)] = form.keys
            for key, inner in zip(form.keys, form.forms, strict=True):
                side.enter()
                note((_label(obj), key), t.field(obj, key), inner)
        elif isinstance(form, Parts) and form.cls is Suspended:
            side.enter()
            for index, (part, inner) in enumerate(
                zip(t.contents(obj).parts, form.forms, strict=True)
            ):
                note((_label(obj), form.static, index), part, inner)


def _expect_growth(t: Trace, plan: LoopPlan, state: State) -> None:
    """A pass that finds out only that a list grows, as the code plainly shows, is a pass wasted."""
    frame = state.frame
    loop, steps = frame.program.loops[frame.pc], frame.program.steps
    growing = [frame.locals[index] for index in frame.program.appended_in(loop)]
    if any(
        steps[pc].op is StepOp.ADD_TO_COLLECTION and steps[pc].arg[0] == "append"
        for pc in loop.body
    ):
        growing += [var for var in frame.stack if isinstance(var, Obj) and var.cls is list][-1:]
    t.resume(state)
    for var in growing:
        if type(var) is Outside and type(var.example) is list:
            var = t.peek(var)
        if isinstance(var, Obj) and var.cls is list and not isinstance(t.contents(var), Real):
            if t.heap_types.is_object_code and escapes.can_escape(t, var):
                plan.escaping.add(var.birth)
            else:
                plan.real_lists.add(_label(var))


def _materialise_lists(t: Trace, plan: LoopPlan, state: State) -> None:
    side = predecessor_of(t, state)
    for obj in (*side.references, *t.inputs.objects()) if plan.real_lists else ():
        if obj.cls is list and _label(obj) in plan.real_lists:
            t.resume(state)
            boxing.materialise(t, obj, side.owns)
    escapes.settle(t, state)
    _let_escape(t, plan, state)


def _let_escape(t: Trace, plan: LoopPlan, state: State) -> None:
    for obj in predecessor_of(t, state).references if plan.escaping else ():
        if obj.birth in plan.escaping and obj in state.heap and escapes.can_escape(t, obj):
            escapes.escape(t, state, obj)


class _Pass:
    """One tracing of the body."""

    def __init__(self, t: Trace, first: State, iterator: Obj | None, count: Size | None) -> None:
        self.t, self.first, self.iterator, self.count = t, first, iterator, count
        self.owner: Segment = first.scope
        t.resume(first)
        self.node: ir.SerialLoop = ir.Loop(regions=[Region()], origin=t.b.origin)
        self.originals: Heap = {}
        self.again: list[State] = []
        self.checkpoint: ir.Checkpoint | None = None  # at the top of the body
        if iterator is not None and count is not None:
            self.originals = {obj: t.contents(obj) for obj in iterators.advanced(t, iterator, 0)}
            first.heap = first.heap | self.originals
            self.node = ir.For([t.b.size_value(count)], regions=[Region()], origin=t.b.origin)
            if iterator.source is not None:
                self.node.resumed = True
        poll_points.keep_identities(t, first)
        poll_points.checkpoint(t, first, polled=poll_points.is_stale(t, first))
        self.start = next_serial()
        self.side = predecessor_of(t, first)

    def is_visible(self, leaf: Value | Obj) -> bool:
        if isinstance(leaf, Obj):
            return leaf.source is not None or leaf in self.first.heap
        return leaf.serial < self.start or isinstance(leaf, Const) or leaf in self.t.b.permanent

    def layout_with(self, states: list[State]) -> StateForm:
        """Raises `Escapes` for an object that was there at the header."""
        while True:
            sides = [self.side, *(predecessor_of(self.t, state) for state in states)]
            try:
                return StateForm.of(self.t, sides, self.is_visible, for_loop=True)
            except escapes.Escapes as need:
                if need.state not in self.again or need.obj in self.first.heap:
                    raise
                escapes.escape(self.t, need.state, need.obj)

    def trace(self, layout: StateForm, run: RunBody, marker: RolledLoop, inherit: bool) -> None:
        t, params = self.t, self.node.body.params
        (body,) = self.owner.end_with(self.node)
        t.b.known_reads.clear()

        def take(type_: Type, low: int | None = None, high: int | None = None) -> Value:
            params.append(_new_value(type_, low, high))
            return params[-1]

        if self.count is not None:
            marker.index = t.b.loop_index(self.count)
            params.append(marker.index)
        header = layout.build(t, self.first, body, take)
        # The header's state is described again later, with nothing that the body has learnt.
        self.header = header.copy(body)
        state = header.copy(body.continued())
        t.resume(state)
        expected: Heap = {}
        if self.iterator is not None and self.count is not None:
            index = t.b.size(params[0])
            expected = iterators.advanced(t, self.iterator, index + 1)
            state.heap = state.heap | iterators.advanced(t, self.iterator, index)
        polled = not poll_points.is_one_operation(state)
        self.checkpoint = poll_points.checkpoint(t, state, polled)
        if self.checkpoint is None and not inherit:
            state.scope.resume = None
        if self.checkpoint is None and not (inherit and poll_points.writes_of(state)):
            poll_points.raising_checkpoint(t, state)
        # With no snapshot of its own, the body replays from before the loop if it has no effects.
        self.inherited = self.checkpoint is None and state.scope.resume is not None
        state.at_iteration, state.has_next = True, self.count is not None
        t.loops.append(marker)
        try:
            self.again, self.left = run([state])
        finally:
            t.loops.pop()
        for state in self.again:
            if not all(variables.same(t.contents(obj, state), expected[obj]) for obj in expected):
                raise Uncounted
            state.heap = state.heap | self.originals
            state.frame.pc = self.first.frame.pc

    def finish(self, layout: StateForm) -> list[State]:
        t = self.t
        self.node.inits = layout.flatten(self.side)
        passed = []
        for state in self.again:
            passed.append(layout.flatten(predecessor_of(t, state)))
            t.b.jump(ir.Continue, self.node, passed[-1])
        for state in self.left:
            state.floor = self.owner
        t.rolled_loops += 1
        poll_points.after_loop(self.first, self.checkpoint, self.header.scope)
        if self.iterator is None or self.count is None:
            return self.left
        return [*self.left, self._exhausted(layout, self.iterator, self.count, passed)]

    def _exhausted(
        self, layout: StateForm, iterator: Obj, count: Size, passed: list[list[Value]]
    ) -> State:
        t = self.t
        after = self.owner.continued()
        t.resume(self.first.copy(after))
        columns: Iterator[tuple[Value, ...]] = zip(self.node.inits, *passed, strict=True)
        if any(isinstance(form, forms.Either) for form in layout.slots):
            stepping.specialise(t, t.b.compare("greater", count, 0), "a loop runs")
        has_run = t.b.proves(count - 1)

        def take(type_: Type, low: int | None = None, high: int | None = None) -> Value:
            result = receiver(self.node.add_result(type_), low, high)
            last = list(set(next(columns)[1:]))
            is_known = has_run and len(last) == 1 and isinstance(last[0], Const)
            # The type of an array, whose sizes have a `high`, has to fit what enters the loop too.
            return last[0] if is_known and high is None else result

        state = layout.build(t, self.first, after, take)
        t.resume(state)
        taken = t.b.size_function("maximum", count, 0)
        state.heap = state.heap | iterators.advanced(t, iterator, taken)
        t.resume(state)
        iterators.progress(t, iterator).require_unchanged(t)
        iterators.finish_outside(t, iterator)
        stepping.exhaust(state.frame)
        return state


def roll(
    t: Trace,
    entry: State,
    run: RunBody,
    plan: LoopPlan,
    marker: RolledLoop,
    iterator: Obj | None,
    count: Size | None,
    may_peel: bool,
) -> list[State]:
    """Return the paths that leave the loop, or raise `Mismatch`."""
    frame = entry.frame
    for index in frame.program.loops[frame.pc].assigned:
        if not frame.program.live[frame.pc] >> index & 1:
            frame.locals[index] = lifetimes.remains_of(t, entry, frame.locals[index])
    _expect_growth(t, plan, entry)
    layout, inherit = None, True
    assumed_outside = t.assumed_item_types
    began = t.effort()
    for number in range(limits.FIXED_POINT_PASSES):
        if number:
            t.check_effort((t.effort() - began) // number)
        _materialise_lists(t, plan, entry)
        attempt = Attempt(t, entry)
        current = _Pass(t, attempt.state, iterator, count)
        guessed = layout is None
        escaped = len(t.escaped)
        try:
            layout = layout or current.layout_with([_first_guess(t, plan, current.side)])
            t.assumed_item_types = {}
            current.trace(layout, run, marker, inherit)
            plan.came_back = current.again
            for state in current.again:
                _let_escape(t, plan, state)
            wider = current.layout_with([current.header, *current.again])
        except escapes.Escapes as need:
            others = (obj for obj in list(t.escaped)[escaped:] if obj in entry.heap)
            births = {obj.birth for obj in (need.obj, *others)}
            if births <= plan.escaping:
                plan.carried.clear()
            plan.escaping |= births
            attempt.discard(is_pass=True)
            layout, t.assumed_item_types = None, assumed_outside
            continue
        # An item that is read early in the body may have been appended late in it.
        widened = {
            obj: found
            for obj, used in t.assumed_item_types.items()
            if current.is_visible(obj) and (found := item_types.stable_types_in(t, obj)) != used
        }
        t.assumed_item_types |= assumed_outside
        if current.inherited and current.owner.resume is None:
            inherit = False
        elif wider == layout and not widened:
            if count is None and not current.left and current.checkpoint is None:
                # Only another thread or a handler can end it, so CPython must be able to take over.
                snapshots.replay(t, current.header)
            return current.finish(layout)
        if guessed:
            wider = current.layout_with(current.again)  # without what was guessed wrongly
        if may_peel and wider.cost() > layout.cost():
            raise Mismatch("an array or an object has another type or layout after the first")
        _remember(t, plan, wider, current.side)
        grown = [
            obj
            for obj, form in wider.objects.items()
            if form == forms.REAL_LIST and not isinstance(t.contents(obj, entry), Real)
        ]
        plan.real_lists.update(map(_label, grown))
        attempt.discard(is_pass=True)
        t.item_types = t.item_types | widened
        layout = None if grown else wider
    raise Mismatch("the types of its variables do not settle")
