"""Which path to trace next, so that paths that can meet do.

A path's position lists the rank of each frame's step, outermost first. The least position always
goes first, so none overtakes another. A loop over a generator is turned inside out: its body is
placed within the generator, at the `yield`, so that it is the generator's loops that get rolled.
"""

from __future__ import annotations

import heapq
import itertools
from collections.abc import Callable, Sequence

from framejit.frameeval.bytecode import FlowGraph, NaturalLoop
from framejit.frameeval.tracer import limits
from framejit.frameeval.tracer.control import stepping
from framejit.frameeval.tracer.joins import merging
from framejit.frameeval.tracer.path_state import Mismatch, State, Suspended
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.callables import Generator
from framejit.frameeval.tracer.variables import Var
from framejit.ir import Unsupported
from framejit.structs import Struct

Position = tuple[int, ...]
# The paths at the end of a loop's body, and those that left.
Outcome = tuple[list[State], list[State]]
TraceLoop = Callable[[Trace, State], list[State]]


def _frame_position(state: State, program: FlowGraph, pc: int, stack: Sequence[Var]) -> list[int]:
    position = [program.rank[pc]]
    loop = program.loop_of.get(pc)
    while loop is not None:
        slot = program.iterator_slots.get(loop.header)
        iterator = stack[slot] if slot is not None and slot < len(stack) else None
        saved = state.heap.get(iterator) if isinstance(iterator, Generator) else None
        if isinstance(saved, Suspended):
            inside = _frame_position(state, saved.program, saved.pc, saved.stack)
            position = [program.rank[loop.header], *inside, *position]
        loop = loop.parent
    return [id(program), *position]


def position_of(state: State) -> Position:
    parts = (_frame_position(state, frame.program, frame.pc, frame.stack) for frame in state.frames)
    return tuple(itertools.chain.from_iterable(parts))


class LoopSpan(Struct, eq=True):
    """The positions inside one run of a loop."""

    prefix: Position
    first: int
    last: int

    @staticmethod
    def of(state: State, loop: NaturalLoop) -> LoopSpan:
        rank = state.frame.program.rank
        return LoopSpan(position_of(state)[:-1], rank[loop.header], rank[loop.repeat])

    def __contains__(self, position: Position) -> bool:
        size = len(self.prefix)
        if len(position) <= size or position[:size] != self.prefix:
            return False
        return self.first <= position[size] <= self.last


def _merged(t: Trace, states: list[State], crowded: bool) -> list[State]:
    """As few states as will do for these, which are at one position."""
    if len(states) == 1 and states[0].floor is None:
        return states
    try:
        return [merging.join(t, states, crowded)]
    except Mismatch:
        if len(states) == 1:
            states[0].floor = None  # it goes on inside the loop's region, and leaves that later
            return states
    groups: list[list[State]] = []
    for state in states:
        for group in groups if len(states) > 2 else ():
            if merging.can_join(t, [*group, state], crowded):
                group.append(state)
                break
        else:
            groups.append([state])
    if len(groups) == 1:
        groups = [[state] for state in states]
    return [state for group in groups for state in _merged(t, group, crowded)]


def run(t: Trace, start: list[State], span: LoopSpan | None, trace_loop: TraceLoop) -> Outcome:
    """Trace until each path has ended, reached the loop's end or left it."""
    queue: list[tuple[Position, int, State]] = []
    order = itertools.count()
    left: list[State] = []
    ready = start
    while True:
        for state in ready:
            loop = state.frame.program.loops.get(state.frame.pc)
            if len(queue) > limits.PATHS and state.frame.step.first:
                t.resume(state)
                stepping.leave(t, Unsupported("limit", "Too many paths cannot be merged"))
                continue
            at_loop = loop is not None and not state.at_iteration
            for reached in (trace_loop if at_loop else stepping.advance)(t, state):
                position = position_of(reached)
                if span is None or position in span:
                    heapq.heappush(queue, (position, next(order), reached))
                else:
                    left.append(reached)
        if not queue:
            return [], left
        position, ready = queue[0][0], []
        while queue and queue[0][0] == position:
            ready.append(heapq.heappop(queue)[2])
        is_long = span is not None and t.steps > limits.SEPARATE_STEPS
        ready = _merged(t, ready, is_long or len(ready) > limits.SEPARATE_PATHS)
        if span is not None and position == (*span.prefix, span.last):
            return ready, left
