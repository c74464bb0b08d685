"""The state of one path through the program, and the signals that interrupt a step."""

from __future__ import annotations

import enum
from dataclasses import field
from types import CodeType
from typing import TypeAlias

from framejit.frameeval.bytecode import FlowGraph, Step, StepOp
from framejit.frameeval.resume.generators import paused_generator
from framejit.frameeval.resume.stand_ins import Frameless, real_iterator, stand_in_of
from framejit.frameeval.tracer.segments import Segment
from framejit.frameeval.tracer.variables import (
    Application,
    Compound,
    Contents,
    Heap,
    Obj,
    Site,
    Var,
    Vars,
)
from framejit.guards.sources import EMPTY
from framejit.ir import Node, Origin, Unsupported, Value
from framejit.structs import mutable, slotted

_IDLE = StepOp.POP, StepOp.JUMP, StepOp.REPEAT


class Role(enum.Enum):
    USER = "user"
    # A break inside either of these is moved out to the call that the user wrote.
    LIBRARY = "library"
    POLYFILL = "polyfill"


class Suspended(Contents):
    """Of a generator: its frame, which is to go on at step `pc`."""

    program: FlowGraph
    pc: int
    has_yielded: bool  # or else a snapshot has paused it in the middle
    function: Var
    slots: Vars

    @property
    def locals(self) -> Vars:
        return self.slots[: len(self.program.names)]

    @property
    def stack(self) -> Vars:
        return self.slots[len(self.program.names) :]

    def _is_between_items(self) -> bool:
        pc, steps, loops = self.pc, self.program.steps, self.program.loops
        while pc not in loops and steps[pc].op in _IDLE:
            step = steps[pc]
            pc = step.target or step.next or 0
        body = loops[pc].body if pc in loops else ()
        return self.has_yielded or any(steps[index].op is StepOp.YIELD for index in body)

    def keeps_class(self) -> bool:
        stand_in = stand_in_of(self.function)
        return stand_in is None or (not stand_in.only_unstarted and self._is_between_items())

    def _paused(self) -> Application:
        offset = self.program.steps[self.pc].offset
        return Application(paused_generator, (self.function, offset, self.has_yielded, self.slots))

    def construction(self) -> Application:
        stand_in = stand_in_of(self.function)
        if stand_in is None or stand_in.only_unstarted:
            return self._paused()
        if not self.keeps_class():
            return Application(Frameless, (self._paused(),))
        parameters = self.locals[: self.program.code.co_argcount]
        return Application(real_iterator, (self.function, parameters, self.stack))


class Calling(Suspended):
    """For a snapshot: the generator is inside step `pc`, and its last slot will get the outcome."""

    def _is_between_items(self) -> bool:
        return False

    def _paused(self) -> Application:
        step = self.program.steps[self.pc]
        assert step.next is not None
        place = self.program.steps[step.next].offset, False, self.slots, step.offset
        return Application(paused_generator, (self.function, *place))


@slotted
class Frame:
    program: FlowGraph
    function: Var
    locals: list[Var]
    stack: list[Var]
    pc: int = 0
    role: Role = Role.USER
    # Whether CPython could go on in this frame, and then hand its result to the caller's step.
    resumable: bool = True
    generator: Obj | None = None
    caller: Origin | None = None
    call: int = 0
    entry_depth: int = 0  # of the segment in which it was called
    entry_step: int = 0  # how many had been traced by then
    entry_size: int = 0  # of the graph
    arguments: Vars = ()  # as it was called
    is_stand_in: bool = False  # for a built-in, which would have had no frame
    only_replays: bool = False  # whether a graph break in it is moved out, though it is resumable
    is_caught: bool = False  # of a called function: whether it returns what it raises

    @property
    def step(self) -> Step:
        return self.program.steps[self.pc]

    @property
    def next_pc(self) -> int:
        following = self.program.steps[self.pc].next
        assert following is not None
        return following

    @property
    def code(self) -> CodeType:
        return self.program.code

    @property
    def site(self) -> Site:
        return self.program, self.program.steps[self.pc].offset

    def saved(self, pc: int, has_yielded: bool) -> Suspended:
        """The contents of the generator whose frame this is, when it is to go on at that step."""
        live = self.program.live[pc]
        locals_ = [var if live >> index & 1 else EMPTY for index, var in enumerate(self.locals)]
        return Suspended(self.program, pc, has_yielded, self.function, (*locals_, *self.stack))

    def copy(self) -> Frame:
        return Frame(
            self.program, self.function, self.locals[:], self.stack[:], self.pc, self.role,
            self.resumable, self.generator, self.caller, self.call, self.entry_depth,
            self.entry_step, self.entry_size, self.arguments, self.is_stand_in,
            self.only_replays, self.is_caught,
        )  # fmt: skip


@slotted
class State:
    """Only the innermost frame is changed in place: outer frames and the heap may be shared."""

    frames: list[Frame]
    scope: Segment
    heap: Heap = field(default_factory=dict)
    handling: Var = None  # the exception of the `except` or `finally` block that is running
    # Entered `np.errstate`s, and generators that are suspended inside a `try`.
    contexts: tuple[Obj, ...] = ()
    # The owner of a rolled loop that this path has left, but is still inside in the graph.
    floor: Segment | None = None
    at_iteration: bool = False  # whether the loop whose header this is has been dealt with
    has_next: bool = False  # whether that loop's iterator is known to have another item

    @property
    def frame(self) -> Frame:
        return self.frames[-1]

    @property
    def catches(self) -> bool:
        """Whether an exception here may be handled, and not just cleaned up after."""
        handlers = ((frame.step.handler, frame.program.doomed) for frame in self.frames)
        is_handled = any(handler and handler.target not in doomed for handler, doomed in handlers)
        return is_handled or self.frames[0].is_caught

    def copy(self, scope: Segment | None = None) -> State:
        frames = self.frames[:]
        frames[-1] = frames[-1].copy()
        return State(
            frames, scope or self.scope, self.heap, self.handling, self.contexts, self.floor,
            self.at_iteration, self.has_next,
        )  # fmt: skip


class Callee:
    """A function that is traced to be called. See `control/calls`."""

    is_callback = False  # see `control/callbacks.py`

    def __init__(
        self, header: State, params: list[Value], given: list[Obj], error_modes: dict[int, str]
    ) -> None:
        self.error_modes = error_modes  # that its callers' `np.errstate` blocks have set
        self.header, self.root, self.params, self.given = header, header.scope, params, given
        self.start = header  # the same, once its cells have been made
        self.returns: dict[Node, State] = {}  # with the result on the stack
        # Given objects that some exit could not put right by storing to their fields.
        self.reshaped: dict[Obj, None] = {}


class Ending(Compound):
    """How a call has ended, which the next step looks at. One of the two is EMPTY."""

    result: Var
    exception: Var


class Inline:
    """What an operation gives when its result is whatever this new frame returns."""

    def __init__(self, frame: Frame) -> None:
        self.frame = frame


Result: TypeAlias = Var | Inline


@mutable
class RolledLoop:
    """A loop whose body is being traced."""

    index: Value | None
    can_unroll: bool


class Fork(Exception):
    """The step needs to know a condition that only the run will tell: trace it both ways."""

    def __init__(self, condition: Value) -> None:
        self.condition = condition


class Thrown(Exception):
    """The traced program raises `cls(*arguments)`."""

    def __init__(self, cls: type[Exception], *arguments: Var) -> None:
        self.cls, self.arguments = cls, arguments


class Restart(Exception):
    """CPython cannot take over here. Trace again from the start, with a break at this site."""

    def __init__(self, site: Site, refusal: Unsupported) -> None:
        self.site, self.refusal = site, refusal


class NotResumable(Unsupported):
    """A check has no place to replay from."""


class OutOfEffort(Exception):
    """The capture has cost all that it may."""


class Retrace(Exception):
    """Trace again from the start, with what has just been added to the feedback."""

    keeps_plans = False


class Stale(Retrace):
    """Real objects may hold more than they were read as. The loops will be much the same."""

    keeps_plans = True


class Mismatch(Exception):
    """Some paths' states cannot be described as one."""


class NeedsUnrolling(Exception):
    """The index of a short rolled loop is needed as a constant."""

    def __init__(self, loop: RolledLoop) -> None:
        self.loop = loop
