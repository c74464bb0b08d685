"""Continuations: the stacks of paused frames at which graphs start and stop, each with its cache.

One is its innermost frame's position plus the continuation of the frames around it, so it is keyed
on the whole inline stack and is found again with one dictionary look-up. All those of one function
form a tree, which hangs from notes on its code object and dies with that: closures share it, and
nothing in it refers to a code object strongly.
"""

from __future__ import annotations

import dis
from collections.abc import Callable, Sequence
from types import CodeType
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, Protocol, TypeVar

import numpy as np

from framejit import system
from framejit.frameeval import _frames
from framejit.frameeval.resume.patches import UNIT, Patch, Patcher, counts_references
from framejit.frameeval.tiering.libraries import holds_solvers, leads_to_task, treatment_of, wraps_c
from framejit.frameeval.tiering.weights import WRAPPED_WORK, weight_of
from framejit.installation import is_polyfill_file

if TYPE_CHECKING:
    from framejit.frameeval.state import ResumePoint


class Cache(Protocol):
    """What the continuations of one tree share."""

    @property
    def budget(self) -> _frames.Budget: ...

    @property
    def called(self) -> dict[Patcher, dict[Any, Any]]:
        """The outermost continuations in each function that its graphs call natively."""


Owner = TypeVar("Owner", bound=Cache)


class Notes(NamedTuple):
    """What lives on a code object. The hook reads all but the last."""

    treatment: int
    # Whether it looks like the user's own numerical code, or the type of argument that makes it so.
    appeal: bool | type
    weight: int
    starts: dict[Any, Continuation[Any]]  # by options
    patcher: Patcher


notes_on: Callable[[CodeType], Notes] = _frames.notes_on
# An inner frame of one of these has done a store, or has paused a generator in a call of its own.
_DROPPING = {dis.opmap[name] for name in ("STORE_SUBSCR", "STORE_ATTR", "FOR_ITER")}
# Or it gives the list of an iterable's items, which the instruction can then take by itself.
_REPEATING = {
    dis.opmap[name] for name in ("UNPACK_SEQUENCE", "UNPACK_EX", "LIST_EXTEND", "FOR_ITER")
}


def _is_stand_in(code: CodeType) -> bool:
    """Making an instance takes a level of recursion in CPython too, and may have graph breaks."""
    return is_polyfill_file(code.co_filename) and code.co_name != "construct"


class Continuation(_frames.Continuation, Generic[Owner]):
    def __init__(
        self,
        owner: Owner,
        outer: Continuation[Owner] | None,
        patcher: Patcher,
        neighbours: dict[Any, Continuation[Owner]],
        offset: int,
        stack_depth: int,
    ) -> None:
        start, proper, end, opcode, _ = patcher.instruction_at(offset)
        position = start, stack_depth, proper, end, patcher.region_from(start)
        super().__init__(outer, patcher.code, neighbours, owner.budget, *position)
        self.has_loop = patcher.has_loop
        self.shuns_hook = patcher.calls_in_place
        self.is_stand_in = _is_stand_in(patcher.code)
        self.drops_result, self.repeats = opcode in _DROPPING, opcode in _REPEATING
        # Such frames only finish what a graph has begun, and no graph starts among them.
        self.is_makeshift: bool = self.is_stand_in or bool(
            outer and (outer.is_makeshift or outer.drops_result or outer.repeats)
        )
        self.closed = patcher.has_loop and holds_solvers(patcher.code.co_filename)
        self.owner, self.patcher = owner, patcher
        self._callees: dict[Patcher, dict[Any, Continuation[Owner]]] = {}

    @property
    def is_start(self) -> bool:
        return self.outer is None and self.offset == 0

    @property
    def points(self) -> tuple[ResumePoint, ...]:
        from framejit.frameeval.state import ResumePoint

        point = ResumePoint(self.patcher.code, self.offset, self.stack_depth)
        return (*self.outer.points, point) if self.outer else (point,)

    def locate(
        self, points: Sequence[ResumePoint], in_function: bool = False
    ) -> Continuation[Owner]:
        """The continuation of an exit, in the same tree."""
        outermost = self
        while outermost.outer:
            outermost = outermost.outer
        continuation, neighbours = None, outermost.neighbours
        if points[0].code is not outermost.patcher.code:
            if not in_function:
                raise ValueError(f"an exit from {outermost.patcher.code} has the frames {points}")
            neighbours = self.owner.called.setdefault(notes_on(points[0].code).patcher, {})
        for point in points:
            patcher = notes_on(point.code).patcher
            if continuation is not None:
                neighbours = continuation._callees.setdefault(patcher, {})
            # A frame inside a call has another depth than one that is paused before it.
            key = (point.offset, point.stack_depth)
            continuation = neighbours.get(key) or neighbours.setdefault(
                key, Continuation(self.owner, continuation, patcher, neighbours, *key)
            )
        assert continuation is not None
        return continuation

    def replace_entries(self, entries: Sequence[Any]) -> None:
        rate = self.rate
        self.forget()
        self.rate = rate
        for entry in entries:
            self.add(entry)
        self.gain = max(entry.gain for entry in entries)
        self.patcher.rejoin_loop(self.offset)

    # Called from C

    def neighbour(self, offset: int, stack_depth: int) -> Continuation[Owner]:
        continuation = Continuation(
            self.owner, self.outer, self.patcher, self.neighbours, offset, stack_depth
        )
        return self.neighbours.setdefault(offset, continuation)

    def patch(self, mode: int) -> Patch | None:
        if mode == _frames.STEP:
            return self.patcher.step(self.offset)
        return self.patcher.run() if mode == _frames.RUN else self.patcher.leave_loop(self.offset)


def write_notes(code: CodeType) -> Notes:
    patcher = Patcher(code)
    treatment, is_users = treatment_of(code.co_filename)
    if (
        (treatment == _frames.CATCH and counts_references(code))
        or leads_to_task(code)
        or (holds_solvers(code.co_filename) and not patcher.has_loop)
    ):
        treatment = _frames.PASS
    elif code.co_name == "__del__":  # it runs when the collector does, which compiling moves
        treatment = _frames.IGNORE
    likely = patcher.has_loop or "np" in code.co_names or "numpy" in code.co_names
    appeal = is_users and (likely or np.ndarray)
    weight = weight_of(code.co_code[::UNIT]) + WRAPPED_WORK * wraps_c(code.co_filename)
    return Notes(treatment, appeal, weight, {}, patcher)


system.at_fork(after_in_child=_frames.after_fork)
