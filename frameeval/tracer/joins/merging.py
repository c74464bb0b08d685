"""One state for several paths: at a join, at a loop's header, or for a choice between values."""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace

from framejit import ir
from framejit.frameeval.tracer import escapes, lifetimes
from framejit.frameeval.tracer.joins import forms, passing
from framejit.frameeval.tracer.joins.forms import Describer, Either, Form, Kept, Predecessor
from framejit.frameeval.tracer.joins.passing import Take
from framejit.frameeval.tracer.path_state import Mismatch, State
from framejit.frameeval.tracer.segments import Segment, common_dominator
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Heap, Obj, Var, children, leaves, same
from framejit.guards.sources import EMPTY
from framejit.ir import PY_INT, Const, Type, Value
from framejit.ir.ranges import range_of
from framejit.structs import Struct

_UNBOUND = Kept(EMPTY)
_REMAINS = forms.Passed(ir.OBJECT)  # see `lifetimes`


def slots_of(state: State) -> list[tuple[Var, bool]]:
    """Every variable that the state holds itself, and whether it is live."""
    found: list[tuple[Var, bool]] = [(state.handling, True), (state.contexts, True)]
    for frame in state.frames:
        live = frame.program.live[frame.pc]
        found += [(frame.function, True), (frame.generator, True)]
        found += [(var, bool(live >> index & 1)) for index, var in enumerate(frame.locals)]
        found += [(var, True) for var in frame.stack]
    return found


def _generator_slots(state: State) -> Iterator[int]:
    """Where `slots_of` has each frame's generator."""
    start = 2
    for frame in state.frames:
        yield start + 1
        start += 2 + len(frame.locals) + len(frame.stack)


def predecessor_of(t: Trace, state: State) -> Predecessor:
    roots = [var if live else lifetimes.remains_of(t, state, var) for var, live in slots_of(state)]
    return Predecessor(t, state, roots)


class StateForm(Struct, eq=True):
    """The form of a whole state."""

    slots: list[Form]
    objects: dict[Obj, Form]  # the contents of those that keep their identity

    @staticmethod
    def of(
        t: Trace,
        sides: Sequence[Predecessor],
        is_visible: Callable[[Value | Obj], bool],
        for_callee: bool = False,
        for_loop: bool = False,
    ) -> StateForm:
        describer = Describer(t, is_visible, passes_tuples=not for_callee)
        describer.boxes_ints = (for_loop or for_callee) and t.options.object_ops
        if t.callee and not for_callee:  # Its callers will see these again.
            describer.kept_objects |= dict.fromkeys(t.callee.header.heap)
        slots: list[Form] = []
        columns = [slots_of(side.state) for side in sides]
        if len({len(column) for column in columns}) > 1:
            raise Mismatch("the stacks differ")
        for index, row in enumerate(zip(*columns, strict=True)):
            first, live = row[0]
            if live:
                samples = [(var, side) for (var, _), side in zip(row, sides, strict=True)]
                slots.append(describer.describe(samples))
                continue
            form: Form = _UNBOUND
            if first is not EMPTY and all(same(first, var) for var, _ in row):
                if isinstance(first, Obj) and _is_kept_alive(t, first, sides[0].state):
                    form = describer.describe([(first, side) for side in sides])
                elif all(type(leaf) is Value and is_visible(leaf) for leaf in leaves(first)):
                    form = Kept(first)
            has_remains = form is _UNBOUND and any(x.roots[index] is not EMPTY for x in sides)
            slots.append(_REMAINS if has_remains and not for_callee else form)
        if any(isinstance(slots[k], Either) for k in _generator_slots(sides[0].state)):
            raise Mismatch("the paths are inside different generators")
        contexts = slots[1]
        if any(isinstance(form, Either) for form in (contexts, *forms.inner_forms(contexts))):
            raise Mismatch("the paths are inside different contexts")
        wanted = describer.kept_objects
        for side in sides:
            wanted.update((obj, None) for obj in side.state.heap if obj.source is not None)
        objects: dict[Obj, Form] = {}
        done: set[Obj] = set()
        while pending := [obj for obj in wanted if obj not in done]:
            done.update(pending)
            for obj in pending:
                if any(obj in side.state.heap for side in sides):
                    holders = [side for side in sides if _holds(side, obj)]
                    objects[obj] = describer.contents([(obj, side) for side in holders])
        return StateForm(slots, objects)

    def cost(self) -> int:
        passed = (form for form in self.slots if type(form) is not Kept)
        return sum(map(forms.is_costly, [*passed, *self.objects.values()]))

    def flatten(self, side: Predecessor) -> list[Value]:
        side.enter()
        values = []
        for form, var in zip(self.slots, side.roots, strict=True):
            if type(form) is not Kept:
                values += passing.flatten(form, var, side)
        for obj, form in self.objects.items():
            if not _holds(side, obj):
                values += passing.absent(form, side.t)
            elif type(form) is not Kept:
                values += passing.flatten_contents(form, obj, side)
        return values

    def build(self, t: Trace, like: State, scope: Segment, take: Take) -> State:
        t.b.scope = scope
        heap: Heap = {}
        variables = iter([passing.build(form, take, t, heap) for form in self.slots])
        for obj, form in self.objects.items():
            passing.build_contents(obj, form, take, t, heap)
        state = State([], scope, heap, next(variables), _objects(next(variables)))
        for frame in like.frames:
            function, generator = next(variables), next(variables)
            assert generator is None or isinstance(generator, Obj)
            locals_ = [next(variables) for _ in frame.locals]
            stack = [next(variables) for _ in frame.stack]
            state.frames.append(
                replace(frame, function=function, generator=generator, locals=locals_, stack=stack)
            )
        return state


def _is_kept_alive(t: Trace, obj: Obj, state: State) -> bool:
    """Of a dead local. A cell has no remains, and so stays whole."""
    if obj.cls is types.CellType:
        return lifetimes.is_missed(t, state, obj)
    return t.contents(obj, state).is_kept_alive()


def _objects(contexts: Var) -> tuple[Obj, ...]:
    return tuple(each for each in children(contexts) if isinstance(each, Obj))


def _holds(side: Predecessor, obj: Obj) -> bool:
    return obj.source is not None or obj in side.state.heap


def receiver(value: Value, low: int | None, high: int | None) -> Value:
    value.low = value.low if low is None else max(value.low, low)
    value.high = value.high if high is None else min(value.high, high)
    return value


def _plan_join(
    t: Trace, states: Sequence[State], at_any_cost: bool
) -> tuple[Segment, list[Predecessor], StateForm, Callable[[Value | Obj], bool]]:
    floors = [state.floor for state in states if state.floor is not None]
    dominator = common_dominator([*(state.scope for state in states), *floors])

    def is_visible(leaf: Value | Obj) -> bool:
        if isinstance(leaf, Obj) or leaf.hint is not None or leaf in t.b.permanent:
            return True
        return leaf.serial < dominator.fork_serial

    while True:
        sides = [predecessor_of(t, state) for state in states]
        try:
            layout = StateForm.of(t, sides, is_visible)
            break
        except escapes.Escapes as need:
            escapes.escape(t, need.state, need.obj)
    if not at_any_cost and len(states) > 1 and layout.cost():
        raise Mismatch("it is better to trace them apart")
    return dominator, sides, layout, is_visible


def can_join(t: Trace, states: Sequence[State], at_any_cost: bool) -> bool:
    try:
        _plan_join(t, states, at_any_cost)
    except Mismatch:
        return False
    return True


def join(t: Trace, states: Sequence[State], at_any_cost: bool) -> State:
    """Merge paths that are at the same step, outside any rolled loop that they have left."""
    dominator, sides, layout, is_visible = _plan_join(t, states, at_any_cost)
    columns = zip(*[layout.flatten(side) for side in sides], strict=True)
    target, scope = dominator.add_join()
    passed: dict[tuple[Value, ...], Value] = {}

    def take(type_: Type, low: int | None = None, high: int | None = None) -> Value:
        column = next(columns)
        first = column[0]
        if len(set(column)) == 1 and (isinstance(first, Const) or is_visible(first)):
            if not isinstance(first.node, ir.Undef):
                return first
        if column not in passed:
            passed[column] = receiver(target.add_result(type_), low, high)
            if type_ == PY_INT:
                lows, highs = zip(*map(range_of, column), strict=True)
                receiver(passed[column], min(lows), max(highs))
        return passed[column]

    merged = layout.build(t, states[0], scope, take)
    for position, side in enumerate(sides):
        side.enter()
        t.b.jump(ir.Break, target, [column[position] for column in passed])
    return merged


class _Chooser(Predecessor):
    """A path that goes on with all that it has, so that no object can be passed as a copy."""

    def owns(self, obj: Obj) -> bool:
        return False


def select(t: Trace, conditions: Sequence[Value], options: Sequence[Var]) -> Var:
    """The option of the first condition that holds, or else the last, with no branch.

    Raises `Mismatch` unless the options differ only in scalars and constants.
    """
    side = _Chooser(t, t.state.copy(t.b.segment), [])
    state = t.state
    try:
        form = Describer(t, lambda leaf: True, boxes=False).describe(
            [(option, side) for option in options]
        )
        side.enter()
        *rows, result = [passing.flatten(form, option, side) for option in options]
    finally:
        t.state = state
    for condition, row in reversed(list(zip(conditions, rows, strict=True))):
        result = [passing.where(t, condition, a, b) for a, b in zip(row, result, strict=True)]
    values = iter(result)
    return passing.build(form, lambda type_, low=None, high=None: next(values), t, {})
