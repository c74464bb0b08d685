"""The symbolic bytecode interpreter: from a paused stack of frames to a graph, guards and exits.

Each layer imports only those above it:

    variables, path_state, trace    what a path holds, and the questions a step may ask of it
    outside_values                  guards and graph inputs
    known_reads                     fields that need not be read again
    segments                        the place of forks and joins in the graph
    data_model                      the operations that every kind of value answers
    object_code                     tracing for size, where there are objects and no arrays
    lifetimes                       what a dead local has to keep alive
    named_objects                   what the program can get hold of after an exit
    handlers                        an exit from inside an `except` block
    snapshots, heap, real_objects/  real objects, at an exit and in the graph
    escapes, namespaces             new objects that become real; an object beside its `__dict__`
    builtin_calls, identities       C calls on whole containers; NaNs and finalisers
    error_modes, atomic_updates, fences     what NumPy's warnings, threads and processes need
    subgraphs                       a graph for each function that is called
    joins/                          one state for several paths
    values/                         the kinds of value, one class each
    array_kinds/                    records, times, subclasses and masked arrays
    builtins/                       the functions that apply to many kinds
    libraries/                      the same for pandas and SciPy, loaded when first met
    control/                        steps, paths, loops, calls, callbacks, polls and object ops

It runs none of the user's code and changes none of the user's objects.
"""

from __future__ import annotations

import sys
from collections.abc import Iterator, Mapping, Sequence
from functools import partial
from typing import Any

from framejit.float_errors.checks import lower_hazards
from framejit.frameeval.guesses.heap_types import HeapTypes
from framejit.frameeval.guesses.surveys import survey_of
from framejit.frameeval.state import Abandoned, Capture, ExitKind, ResumePoint, TraceOptions
from framejit.frameeval.tracer import (
    atomic_updates,
    error_modes,
    gpu_arrays,
    heap,
    identities,
    limits,
    namespaces,
    snapshots,
    subgraphs,
)
from framejit.frameeval.tracer.builtins import builtin_functions, copying, library_calls  # noqa: F401  (they register handlers)
from framejit.frameeval.tracer.control import (
    callbacks,  # noqa: F401  (it registers a handler)
    calls,
    loop_strategy,
    object_ops,
    path_order,
    poll_points,
)
from framejit.frameeval.tracer.path_state import (
    Frame,
    NotResumable,
    OutOfEffort,
    Restart,
    Retrace,
    State,
)
from framejit.frameeval.tracer.segments import RegionAssembler
from framejit.frameeval.tracer.trace import Feedback, Trace
from framejit.frameeval.tracer.values import graph_values  # noqa: F401  (it registers models)
from framejit.frameeval.tracer.values.containers import heaps, references  # noqa: F401  (likewise)
from framejit.frameeval.tracer.values.realisation import realise_object
from framejit.guards.sources import Slot
from framejit.ir import RETURNED, Graph, InvalidGraph, Region, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.rewrite import Copier

__all__ = ["compile_frame"]


def compile_frame(
    points: Sequence[ResumePoint], slots: Sequence[Any], options: TraceOptions, most_effort: int
) -> Capture | Abandoned:
    feedback = Feedback(may_call=options.polls and options.device == "cpu", most_effort=most_effort)
    feedback.heap_types = HeapTypes(pins_closures=not options.recompiles)
    restarts, looked_at, handled = 0, [], sys.exception()
    # A trace, and a refusal's traceback, are cycles that hold the call's arguments. Those must not
    # wait for the collector: the code that runs next may count their references, as pandas does.
    try:
        while restarts <= limits.RESTARTS:
            t = Trace(points[0], options, feedback, partial(realise_object, feedback.heap_types))
            looked_at.append(t.inputs)
            try:
                return _capture(t, points, slots)
            except OutOfEffort:
                return Abandoned(t.inputs.guards, most_effort, survey_of(feedback.heap_types))
            except Retrace as retrace:
                _drop_tracebacks(retrace, handled)
                if not retrace.keeps_plans:
                    feedback.plans.clear()
            except Restart as restart:
                _drop_tracebacks(restart, handled)
                if isinstance(restart.refusal, NotResumable) and feedback.resume_anywhere():
                    feedback.plans.clear()
                    continue
                program = feedback.program(points[-1].code)
                start = program, program.steps[program.index_at[points[-1].offset]].offset
                stuck = restart.site in feedback.breaks or restarts == limits.RESTARTS - 1
                feedback.breaks[start if stuck else restart.site] = restart.refusal
                restarts += 1
            finally:
                t.release()
    finally:
        for refusal in feedback.breaks.values():
            refusal.__traceback__ = refusal.__context__ = None
        for inputs in looked_at:
            inputs.release()
        vars(feedback.heap_types).clear()
    raise InvalidGraph("the tracer found no place to hand over to CPython")


def _drop_tracebacks(error: BaseException | None, handled: BaseException | None) -> None:
    """One that a context manager has replaced is in a cycle with the frames that hold the slots.

    The chain of contexts goes on to what the program is handling, which has to stay as it is.
    """
    while error is not None and error is not handled:
        error.__traceback__, error = None, error.__context__


def _name_on_stack(cls: type, line: int) -> str:
    what = "loop around" if issubclass(cls, Iterator) else "value of an expression at"
    return f"the {what} line {line}"


def _entry_state(t: Trace, points: Sequence[ResumePoint], slots: Sequence[Any]) -> State:
    state = State([], t.b.root)
    start = 0
    for point in points:
        program = t.feedback.program(point.code)
        line = program.steps[program.index_at[point.offset]].line
        stack = slots[start + 1 + len(program.names) : start + point.slot_count]
        operands = [_name_on_stack(type(item), line) for item in stack]
        names = [point.code.co_name, *program.names, *operands]
        function, *values = (
            t.inputs.outside(Slot(index, name), slots[index])
            for index, name in enumerate(names, start)
        )
        start += len(names)
        pc, count = program.index_at[point.offset], len(program.names)
        if point is not points[-1]:
            # The frame is inside the instruction, whose last step gives its result.
            while not program.steps[pc + 1].first:
                pc += 1
        caller = t.origin(state.frame) if state.frames else None
        state.frames.append(
            Frame(program, function, [*values[:count]], [*values[count:]], pc, caller=caller)
        )
        state.frame.arguments = tuple(values[:count])
        if point.offset:
            t.paused_locals[program] = values[:count]
        t.is_continuation |= point.offset > 0
        t.entered_in_loop |= pc in program.loop_of
        if t.options.one_loop and len(points) == 1:
            t.only_loop = program.loop_of.get(pc)
    return state


def _confirm_apart(t: Trace, graph: Graph, renamed: Mapping[Value, Value]) -> None:
    if t.b.assumed_apart:
        aliases = Aliases(graph)
        pairs = ((renamed.get(x, x), renamed.get(y, y), at) for x, y, at in t.b.assumed_apart)
        if places := {place for x, y, place in pairs if aliases.may_overlap(x, y)}:
            t.feedback.overlapping_at |= places
            raise Retrace


def _extract_functions(t: Trace, assembler: RegionAssembler) -> list[Copier]:
    bodies = {
        number: (each.header.frame.code.co_name, Region(each.params, assembler.assemble(each.root)))
        for number, each in enumerate(t.functions)
    }
    copiers = subgraphs.extract(t.b.graph, bodies)
    if t.b.graph.on_device or subgraphs.writes_unseen(t.b.graph):
        calls.give_up_calls(t)
    return copiers


def _capture(t: Trace, points: Sequence[ResumePoint], slots: Sequence[Any]) -> Capture:
    t.b.take_snapshot = lambda: snapshots.replay(t, t.before)
    t.b.raise_snapshot = lambda: snapshots.at_raise(t, t.before)
    t.b.note_hazard = partial(error_modes.note, t)
    t.b.strict_errors = partial(error_modes.strict_here, t)
    t.enter, t.unbox = calls.enter, partial(heap.opened, t)
    state = _entry_state(t, points, slots)
    if any(map(error_modes.is_gradient, state.frames)):
        calls.give_up_calls(t)
    t.resume(state)
    first_site = state.frame.site
    first = poll_points.checkpoint(t, state)
    start = first.snapshot if first else snapshots.replay(t, state)  # whose `Restart` says why not
    identities.watch_slots(t, state)
    t.b.before_node = lambda node: poll_points.before_node(t, node)
    path_order.run(t, [state], None, loop_strategy.trace)
    replays, returns = (
        {number for number, exit_ in t.exits.items() if exit_.kind in kinds}
        for kinds in ([ExitKind.REPLAY], [ExitKind.RETURN, ExitKind.LOOP_END])
    )
    graph = t.b.graph
    assembler = RegionAssembler(replays, returns | {RETURNED})
    graph.body.nodes = assembler.assemble(t.b.root)
    gpu_arrays.review(t)
    heap.keep_apart(t)
    namespaces.keep_apart(t, first_site)
    object_ops.review(t)
    copiers = _extract_functions(t, assembler) if t.functions else []
    identities.leave_nans(t, graph, start)
    for function in graph.functions:
        identities.leave_nans(t, function)
    if t.options.polls and t.options.device == "cpu" and not graph.on_device:
        identities.leave_finalisers(t, start)
    graph.is_atomic, sums = atomic_updates.find_updates(t)
    guards, inputs = t.inputs.finish()
    subgraphs.note_overlaps(graph)
    _confirm_apart(t, graph, {})
    for function, copier in zip(graph.functions, copiers, strict=True):
        _confirm_apart(t, function, copier.values)
    noted = lower_hazards(graph)
    numbers = (node.snapshot.exit for node in graph.walk_with_functions() if node.snapshot)
    exits = {number: t.exits[number] for number in numbers if number >= 0}
    observed, effort = t.inputs.observed, max(t.feedback.effort, t.feedback.foreseen_effort)
    spared = {node: t.spared[node] for node in graph.walk() if node in t.spared}
    notes = t.assumptions, noted, sums, effort, spared, atomic_updates.needs_solitude(t)
    return Capture(graph, guards, inputs, exits, observed, *notes, survey_of(t.heap_types))
