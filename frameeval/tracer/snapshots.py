"""Exits: the recipes that turn a path's state back into Python objects and frames.

Changes to outside objects are not made as the graph runs. Each exit stores what its path has
written, slot by slot, and a poll does the same with its exit's first effects (`poll_points`).
"""

from __future__ import annotations

import contextlib
import functools
import operator
import types
from collections import defaultdict
from collections.abc import Hashable, Iterable, Sequence
from typing import Any, NoReturn

import numpy as np

from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.resume import (
    array_forms,
    generators,
    polyfills,
    rebuilding,
)
from framejit.frameeval.state import (
    BreakSite,
    Call,
    Choice,
    Collect,
    Constant,
    Exit,
    ExitKind,
    Given,
    Lasting,
    Original,
    Output,
    Part,
    Recipe,
    ResumePoint,
    Store,
)
from framejit.frameeval.tracer import handlers, lifetimes, variables
from framejit.frameeval.tracer.named_objects import named_objects, without_iterators
from framejit.frameeval.tracer.path_state import (
    Callee,
    Calling,
    Frame,
    NotResumable,
    Restart,
    Role,
    State,
    Suspended,
)
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Fields, Obj, Outside, Union, Var, Vars
from framejit.guards.sources import EMPTY, Slot, Source
from framejit.ir import Snapshot, Unsupported, Value

_EMPTY = Constant(EMPTY)
_NONE = Constant(None)
_output = functools.lru_cache(1024)(Output)
# Breaks after which the code that CPython runs may read the frames' locals by name.
_MAY_INTROSPECT = ("opaque-call", "library-call", "explicit")


def may_be_absent(var: Var) -> bool:
    if type(var) is Union:
        return any(map(may_be_absent, var.members))
    return var is EMPTY or (type(var) is Outside and var.example is EMPTY)


def _half_run(generator: Obj) -> Restart:
    detail = "CPython would have to take over while this generator is half run"
    assert generator.site is not None
    return Restart(generator.site, Unsupported("generator", detail))


def _is_published(t: Trace, obj: Obj, contents: variables.Contents) -> bool:
    return isinstance(contents, variables.Stores) and obj.source not in t.feedback.real_lists


def changed_items(t: Trace, obj: Obj, contents: variables.Contents) -> dict[Any, Var]:
    """What is to be stored in an object, by key or index, leaving aside any added to a list."""
    if isinstance(contents, variables.Fields):
        written = dict(contents.table)
    else:
        written = dict(enumerate(contents.parts[: _replaced_count(obj, contents)]))
    if obj in t.lasting:
        t.lasting[obj].update(dict.fromkeys(written))
        return written | {key: EMPTY for key in t.lasting[obj] if key not in written}
    if obj.source is None:
        return written
    published = t.published.get(obj, ())
    return {
        key: var
        for key, var in written.items()
        if key in published or not t.inputs.is_unchanged(t.initial_field(obj, key), var)
    }


def _replaced_count(obj: Obj, contents: variables.Contents) -> int:
    """How many of a list's parts take the places of the items that it came with."""
    return len(obj.example) if isinstance(contents, variables.Items) else 0


def appended_items(obj: Obj, contents: variables.Contents) -> Vars:
    return contents.parts[_replaced_count(obj, contents) :]


def note_published(t: Trace, state: State) -> None:
    t.published = t.published | {
        obj: t.published.get(obj, frozenset()).union(changed_items(t, obj, contents))
        for obj, contents in state.heap.items()
        if obj.source is not None and _is_published(t, obj, contents)
    }


def handlers_around(state: State) -> tuple[Hashable, ...]:
    """The `except`, `finally` and `with` blocks that an exception here would go to first."""
    found = []
    for frame in state.frames:
        if frame.step.handler is not None and frame.role is Role.USER:
            first, second = frame.program.steps[frame.step.handler.target :][:2]
            is_errstate = second.op == StepOp.EXIT_WITH_EXCEPTION and state.contexts
            if first.op == StepOp.BEGIN_HANDLER and not is_errstate:
                found.append((frame.call, frame.program, frame.step.handler.target))
    return tuple(found)


class _Recorder:
    def __init__(self, t: Trace, state: State, is_final: bool = False, waits: bool = False) -> None:
        """If the frames only wait for a callee, it is the one to store to outside objects."""
        self.t, self.state = t, state
        self.named: list[Var] = [state.handling]  # what the program goes on with, but for loops
        self._makeshift: list[Obj] = []  # that are not made as objects of their own class
        self.values: list[Value] = []
        self.effects: list[Recipe] = []
        self._unfilled: list[tuple[Obj, variables.Contents]] = []
        self._recipes: dict[int, Recipe | None] = {}  # by identity
        self._kept_alive: list[Var] = []
        self._may_be_polled = t.options.polls and not is_final
        outside = {obj: held for obj, held in state.heap.items() if obj.source is not None}
        if waits:
            outside, self._may_be_polled = {}, False
        if t.callee:
            self._take_given(t.callee)
        for obj in filter(lambda obj: _is_published(t, obj, outside[obj]), outside):
            self._write_back(obj, outside[obj])
        self._fill_new_objects()
        self._published, self._may_be_polled = (len(self.effects), len(self.values)), False
        for obj in filter(lambda obj: not _is_published(t, obj, outside[obj]), outside):
            self._write_back(obj, outside[obj])
        if t.callee:
            for obj in t.callee.given:
                self._update_given(t.callee, obj)
        for context in state.contexts:
            if context.cls is np.errstate:
                self.effects.append(Call(np.errstate.__enter__, (self.recipe(context),)))

    def _take_given(self, callee: Callee) -> None:
        self._recipes |= {id(obj): Given(index) for index, obj in enumerate(callee.given)}
        exposed = self.t.reachable(self.state, []) if callee.given else ()
        callee.reshaped |= dict.fromkeys(obj for obj in exposed if obj in callee.given)

    def _update_given(self, callee: Callee, obj: Obj) -> None:
        """Exits are rebuilt from the outermost call on, so each stores only its own changes."""
        old, new = callee.header.heap[obj], self.state.heap[obj]
        if variables.same(old, new):
            return
        if not (isinstance(old, Fields) and isinstance(new, Fields) and old.keys == new.keys):
            callee.reshaped[obj] = None
            return
        part, target = Part.ITEM if obj.cls is dict else Part.ATTRIBUTE, self.recipe(obj)
        for key, var in new.table.items():
            if not variables.same(var, old.table[key]):
                self.effects.append(Store(part, target, self.recipe(key), self.recipe(var)))

    def _fill_new_objects(self) -> None:
        while self._unfilled:
            self._write_back(*self._unfilled.pop(0))

    def finish(self, exit_: Exit) -> Snapshot:
        self._fill_new_objects()
        exit_.published, exit_.published_values = self._published
        for context in self.state.contexts:
            if id(context) not in self._recipes:
                raise _half_run(context)  # it has been dropped, and that should have run its code
        named = named_objects(self.t, self.state, self.named) if self._makeshift else ()
        for obj in self._makeshift:
            if obj in named:
                raise _half_run(obj)
        exit_.effects, exit_.in_function = tuple(self.effects), self.t.callee is not None
        number = len(self.t.exits)
        self.t.exits[number] = exit_
        return Snapshot(number, self.values)

    def recipes(self, parts: Iterable[Var]) -> tuple[Recipe, ...]:
        return tuple(map(self.recipe, parts))

    def recipe(self, var: Var) -> Recipe:
        if var is EMPTY:
            return _EMPTY
        if type(var) is Outside and type(var.example) is not enumerate:
            return self._original(var.source)
        if variables.is_atom(var):
            source = self.t.inputs.pinned.get(id(var))
            if source is None and issubclass(type(var), np.dtypes.VoidDType):
                copy = Call(array_forms.private_copy, (Constant(var),))
                return self._recipes.setdefault(id(var), copy) or copy
            return Constant(var) if source is None else self._original(source)
        if id(var) not in self._recipes:
            self._kept_alive.append(var)
            self._recipes[id(var)] = None
            self._recipes[id(var)] = self._build(var)
        found = self._recipes[id(var)]
        if found is None:
            raise self._cycle(var)
        return found

    def _original(self, source: Source) -> Original:
        known = self.t.originals
        return known.get(id(source)) or known.setdefault(id(source), Original(source))

    def _cycle(self, var: Var) -> Restart:
        site = var.site if isinstance(var, Obj) and var.site else self.t.site()
        return Restart(site, Unsupported("unsupported-object", "A container holds itself"))

    def _build(self, var: Var) -> Recipe:
        inputs = self.t.inputs
        if id(var) in self.t.real_tuples:
            return self.recipe(self.t.real_tuples[id(var)][1])
        if id(var) in inputs.originals:
            return Original(inputs.originals[id(var)])
        match var:
            case Outside():
                if type(var.example) is enumerate and var in inputs.realised:
                    return self.recipe(inputs.realise(var))  # which may have moved on
                return Original(var.source)
            case Value() if var in inputs.source_of:
                return self._original(inputs.source_of[var])
            case Value():
                self.values.append(var)
                return _output(len(self.values) - 1)
            case Union():
                if (narrowed := self.t.narrow(var)) is not var:
                    return self.recipe(narrowed)
                return Choice(self.recipe(var.tag), self.recipes(var.members))
            case variables.Reference() | variables.Boxed():
                return self.recipe(var.value)
            case variables.Compound():
                made = var.construction()
                return Call(made.function, self.recipes(made.args))
            case Obj():
                contents = self.t.contents(var, self.state)
                if var.source is not None and not contents.replaces_object:
                    return self._original(var.source)
                return self._object(var, contents)
        parts = self.recipes(variables.children(var))
        return Call(slice, parts) if type(var) is slice else Collect(tuple, parts)

    def _blank(self, obj: Obj, made: Recipe) -> Recipe:
        return Lasting(list(self.t.lasting).index(obj), made) if obj in self.t.lasting else made

    def _filled(self, obj: Obj, contents: variables.Contents) -> Recipe:
        """A new list or dict that is filled by stores, so that a poll sees what others change."""
        empty = Call(defaultdict, (Constant(obj.factory),)) if obj.factory else Collect(obj.cls, ())
        target = self._blank(obj, empty)
        if obj.cls is list:
            return Store(Part.ALL_ITEMS, target, _NONE, Collect(list, self.recipes(contents.parts)))
        in_order = Collect(tuple, (target, *self._stores(obj, contents, target)))
        return Call(operator.getitem, (in_order, Constant(0)))

    def _object(self, obj: Obj, contents: variables.Contents) -> Recipe:
        is_container = obj.cls in (list, dict) and isinstance(contents, variables.Stores)
        if is_container and (obj in self.t.lasting or self._may_be_polled):
            return self._filled(obj, contents)
        if not contents.keeps_class():
            self._makeshift.append(obj)
        match contents:
            case variables.Busy():
                raise _half_run(obj)
            case Suspended() if not self._can_be_copied(obj, contents):
                raise _half_run(obj)
            case variables.Real():
                return self.recipe(contents.value)
            case variables.Items():
                items = Collect(list, self.recipes(contents.items))
                return items if obj.cls is list else Call(obj.cls, (items,))
            case variables.Fields() if obj.cls is dict:
                made = Collect(dict, self.recipes(contents.flat()))
                gaps = any(map(may_be_absent, contents.values))
                whole = Call(rebuilding.without_absent, (made,)) if gaps else made
                return Call(defaultdict, (Constant(obj.factory), whole)) if obj.factory else whole
            case variables.Fields():
                # An instance or a cell is made first and filled later, so it may be in a cycle.
                if obj.cls is types.CellType:
                    empty = Call(types.CellType, ())
                else:
                    empty = Call(rebuilding.blank_maker(obj.cls), (self.recipe(obj.cls),))
                self._unfilled.append((obj, contents))
                return self._blank(obj, empty)
        return self._build(contents)

    def _can_be_copied(self, generator: Obj, saved: Suspended) -> bool:
        program = saved.program
        # A copy would not pass `throw` on to what it yields from.
        loop = program.loop_of.get(saved.pc)
        delegates = loop is not None and program.steps[loop.header].op == StepOp.SEND
        return not delegates or self._only_looped(generator)

    def _only_looped(self, generator: Obj) -> bool:
        """Whether nothing but a loop refers to it."""
        frames, heap = self.state.frames, self.state.heap
        looping = [var for frame in frames for var in frame.stack]
        looping += [v for c in heap.values() if isinstance(c, Suspended) for v in c.parts]
        roots = [var for frame in frames for var in (*frame.locals, *frame.stack)]
        references = sum(obj is generator for obj in self.t.reachable(self.state, roots))
        return references == 1 and any(var is generator for var in looping)

    def _write_back(self, obj: Obj, contents: variables.Contents) -> None:
        if not isinstance(contents, variables.Stores):
            if restoration := contents.restoration(obj):
                self.effects.append(self.recipe(restoration))
            return
        target = self.recipe(obj)
        if isinstance(contents, variables.Items) and obj in self.t.resized:
            items = Collect(list, self.recipes(contents.parts))
            self.effects.append(Store(Part.ALL_ITEMS, target, _NONE, items))
            return
        self.effects += self._stores(obj, contents, target)
        if obj.cls is list and (added := appended_items(obj, contents)):
            items = Collect(list, self.recipes(added))
            self.effects.append(Store(Part.APPENDED, target, _NONE, items))

    def _stores(self, obj: Obj, contents: variables.Contents, target: Recipe) -> list[Store]:
        part = Part.ITEM if obj.cls in (dict, list) else Part.ATTRIBUTE
        return [
            Store(part, target, self.recipe(key), self.recipe(var), self._initial(obj, key, var))
            for key, var in changed_items(self.t, obj, contents).items()
        ]

    def _initial(self, obj: Obj, key: Any, var: Var) -> Original | None:
        """What was there on entry, if a merge of paths may have passed that on."""
        initial, inputs = self.t.initial_field(obj, key), self.t.inputs
        if type(initial) is not Outside or not inputs.is_guarded(initial):
            return None
        old = inputs.realised.get(initial)
        if type(old) is Value and old.is_scalar and old in inputs.source_of:
            self.t.replaced.setdefault(old, []).append(var)
        return None if variables.is_atom(var) else Original(initial.source)

    def _needs_no_graph(self, var: Var) -> bool:
        """Such a local is kept even if dead: it may keep an object alive, or be read by name."""
        if type(var) is Value:
            return var in self.t.inputs.source_of
        if isinstance(var, Obj):
            return var.source is not None or self.t.contents(var, self.state).is_kept_alive()
        return type(var) is Outside or (var is not EMPTY and variables.is_atom(var))

    def _is_missed(self, var: Var, frame: Frame, is_break: bool) -> bool:
        """Whether a weak reference could tell that a dead local has let go of this object."""
        if frame.role is Role.POLYFILL:  # The built-in that it stands for has no such local.
            return False
        is_real = type(var) in (variables.Reference, variables.Boxed) or (
            type(var) is Value and not (var.is_scalar or var.is_array)
        )
        if is_real and self.t.has_object_ops:
            return True
        if lifetimes.is_missed(self.t, self.state, var, is_break):
            return True
        return (is_real or isinstance(var, Obj)) and any(var is each for each in frame.stack)

    def add_frame(self, exit_: Exit, frame: Frame, live: int, depth: int | None = None) -> None:
        """The slots on its stack from `depth` up are about to be dropped."""
        slots, is_break = [self.recipe(frame.function)], exit_.kind is ExitKind.BREAK
        cells = frame.program.cells
        for index, (name, var) in enumerate(zip(frame.program.names, frame.locals, strict=True)):
            is_kept = live >> index & 1 or self._needs_no_graph(var)
            if is_kept or (var is not EMPTY and self._is_missed(var, frame, is_break)):
                slots.append(self.recipe(var))
            else:
                slots.append(Call(types.CellType, ()) if name in cells else _EMPTY)
        kept = frame.stack[:depth]
        self.named += (var for index, var in enumerate(frame.locals) if live >> index & 1)
        self.named += (frame.function, *without_iterators(frame.program, frame.pc, (*kept,)))
        exit_.slots += (*slots, *self.recipes(kept), *[_NONE] * (len(frame.stack) - len(kept)))
        exit_.points += (ResumePoint(frame.code, frame.step.offset, len(frame.stack)),)


def _move_out(state: State, depth: int, refusal: Unsupported) -> NoReturn:
    """Break where the user's code started the frame at this depth, rather than inside it."""
    frame = state.frames[depth]
    if frame.generator is not None and frame.generator.site is not None:
        raise Restart(frame.generator.site, refusal)
    caller = next(f for f in reversed(state.frames[:depth]) if f.role is Role.USER)
    raise Restart(caller.site, refusal)


def _without_running_generators(state: State) -> State:
    """The same state, with innermost generators paused and their loops about to resume them."""
    state = state.copy()
    while (frame := state.frame).generator is not None and frame.step.resumable:
        if frame.pc <= frame.program.generator_start:
            break
        state.heap = state.heap | {frame.generator: frame.saved(frame.pc, has_yielded=False)}
        state.frames.pop()
    return state


def _with_calls_handed_over(t: Trace, state: State, waits: bool) -> State:
    """The same state, with a `finish_call` for each run of generators that waits for a call."""
    frames: list[Frame] = []
    paused: variables.Heap = {}
    for frame, callee in zip(state.frames, [*state.frames[1:], None], strict=True):
        if frame.generator is None or (callee is None and not waits):
            frames.append(frame)
            continue
        saved = frame.saved(frame.pc, has_yielded=False)
        if callee is not None and callee.generator is not None:
            paused[frame.generator] = saved
            continue
        if callee is not None and not callee.resumable:
            return state
        outcome = variables.Application(generators.Outcome, ())
        paused[frame.generator] = Calling.from_parts(saved.static, (*saved.parts, outcome))
        program = t.feedback.program(polyfills.finish_call.__code__)
        pc = next(k for k, step in enumerate(program.steps) if step.op is StepOp.CALL)
        frames.append(Frame(program, polyfills.finish_call, [outcome, None, EMPTY], [], pc))
    if not paused or (frames[-1].generator is not None):
        return state
    return State(frames, state.scope, state.heap | paused, state.handling, state.contexts)


def can_wait(t: Trace, frame: Frame) -> bool:
    """Whether it could be made at an exit of its callee's, and go on after that."""
    return frame.resumable or (frame.generator is not None and t.feedback.resumes_anywhere)


def _paused(t: Trace, state: State, exit_: Exit, refusal: Unsupported, kept: int = 0) -> Snapshot:
    """`kept` has a bit for each local that is wanted even if it is dead."""
    state = _without_running_generators(state)
    is_replay = exit_.kind is ExitKind.REPLAY
    if is_replay and t.feedback.resumes_anywhere:
        handed = _with_calls_handed_over(t, state, waits=False)
        state = handed if all(frame.resumable for frame in handed.frames) else state
    for depth, frame in enumerate(state.frames):
        if not frame.resumable or (frame.only_replays and not is_replay):
            _move_out(state, depth, refusal)
    if not state.frame.step.resumable:
        raise Restart(t.site(), refusal)
    state = handlers.with_handler_begun(t, state) if is_replay else state
    recorder = _Recorder(t, state)
    recorder.recipe(state.handling)
    for frame in state.frames:
        recorder.add_frame(exit_, frame, kept | frame.program.live[frame.pc])
    return recorder.finish(exit_)


def replay(t: Trace, state: State) -> Snapshot:
    detail = "CPython could not take over in the middle of this operation, as it may need to"
    return _paused(t, state, Exit(ExitKind.REPLAY), NotResumable("unsupported-object", detail))


def anchor(t: Trace) -> None:
    """Give the checks that follow a place to replay from, while CPython can still take over."""
    if t.b.scope.resume is None:
        with contextlib.suppress(Restart):
            t.b.replay_snapshot()


def at_break(t: Trace, state: State, refusal: Unsupported) -> Snapshot:
    in_loop = any(frame.pc in frame.program.loop_of for frame in state.frames)
    if state.frame.role is not Role.USER:
        depth = len(state.frames) - 1
        while state.frames[depth - 1].role is not Role.USER:
            depth -= 1
        if state.frames[depth].role is Role.LIBRARY:
            name = state.frames[depth].code.co_qualname
            detail = f"`{name}` is library code that only CPython can run"
            refusal = Unsupported("opaque-call", detail)
        _move_out(state, depth, refusal)
    origin = t.origin(state.frame)
    assert origin is not None
    site = BreakSite(refusal.reason, refusal.detail, origin, in_loop)
    # In a loop, keeping each dead array undoes the fusion of every trip, so it takes more cause.
    looks = refusal.reason == "reference-count" or state.frame.program.introspects
    if looks or (refusal.reason in _MAY_INTROSPECT and not t.loops):
        with contextlib.suppress(Restart):  # a dead name is not worth a second break
            return _paused(t, state, Exit(ExitKind.BREAK, site=site), refusal, kept=-1)
    return _paused(t, state, Exit(ExitKind.BREAK, site=site), refusal)


def at_step(t: Trace, state: State) -> Snapshot | None:
    """For CPython to run the next instruction in these very frames, or to raise there."""
    if all(frame.resumable for frame in state.frames):
        with contextlib.suppress(Restart):
            return _paused(t, state, Exit(ExitKind.STEP), Unsupported("limit", ""))
    return None


def at_call(t: Trace, state: State, given: Sequence[Obj]) -> Snapshot:
    """For the frames that wait at a `call`, whose innermost has given up its operands."""
    state = _with_calls_handed_over(t, handlers.with_handler_begun(t, state), waits=True)
    recorder, exit_ = _Recorder(t, state, waits=True), Exit(ExitKind.CALL)
    recorder.recipe(state.handling)
    for frame in state.frames:
        recorder.add_frame(exit_, frame, frame.program.live[frame.pc])
    recorder.named += given
    exit_.given = recorder.recipes(given)
    return recorder.finish(exit_)


def at_loop_end(t: Trace, state: State) -> Snapshot:
    refusal = Unsupported("unsupported-object", "CPython cannot take over here")
    return _paused(t, state, Exit(ExitKind.LOOP_END), refusal)


def at_return(t: Trace, state: State, result: Var) -> Snapshot:
    recorder = _Recorder(t, state, is_final=True)
    recorder.named.append(result)
    return recorder.finish(Exit(ExitKind.RETURN, result=recorder.recipe(result)))


def at_raise(t: Trace, state: State) -> Snapshot:
    """For an exception from an extern. Only what the handlers need is kept."""
    try:
        state = handlers.with_handler_begun(t, state)
        recorder, exit_ = _Recorder(t, state), Exit(ExitKind.RAISE)
        recorder.recipe(state.handling)
        for frame in state.frames:
            if not frame.resumable:
                break
            handler = frame.step.handler
            live = frame.program.live[handler.target] if handler else 0
            recorder.add_frame(exit_, frame, live, handler.depth if handler else 0)
    except Restart:
        if state.catches:
            raise
        return _unhandled(t)
    return recorder.finish(exit_)


def at_rare_raise(t: Trace) -> Snapshot:
    """For an extern that fails only when memory runs out, or when a signal's handler raises."""
    state = t.before
    has_writes = any(obj.source and _is_published(t, obj, held) for obj, held in state.heap.items())
    if t.options.polls and (has_writes or handlers_around(state)) and t.b.scope is state.scope:
        with contextlib.suppress(Restart):
            return at_raise(t, state)
    return _unhandled(t)


def never_taken(t: Trace) -> Snapshot:
    """For an extern that cannot fail."""
    return _unhandled(t)


def _unhandled(t: Trace) -> Snapshot:
    """The exception goes straight to the caller."""
    if t.out_of_memory is None and t.callee:
        recorder, exit_ = _Recorder(t, t.callee.start, waits=True), Exit(ExitKind.RAISE)
        recorder.add_frame(exit_, t.callee.start.frame, 0)
        t.out_of_memory = recorder.finish(exit_)
    elif t.out_of_memory is None:
        point = ResumePoint(t.entry.code, 0)
        slots: tuple[Recipe, ...] = (Original(Slot(0, t.entry.code.co_name)),)
        slots += (_EMPTY,) * (point.slot_count - 1)
        t.out_of_memory = Snapshot(len(t.exits), [])
        t.exits[len(t.exits)] = Exit(ExitKind.RAISE, points=(point,), slots=slots)
    return t.out_of_memory
