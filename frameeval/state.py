"""What passes between the tracer and the code that runs its graphs and resumes CPython.

    compile_frame(points, slots, options, most_effort) -> Capture | Abandoned    (frameeval/tracer)

The tracer is a pure function of a paused stack of frames. Its `Capture` says when the graph applies
(guards), what to feed it (inputs), and what each exit means: recipes that rebuild the Python state
from the graph's outputs, and the place where CPython takes over.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Hashable, Mapping
from dataclasses import field
from types import CodeType
from typing import Any, TypeAlias

from framejit.float_errors.hazards import Hazards
from framejit.guards.conditions import Guard
from framejit.guards.sources import Source
from framejit.ir import Graph, Node, Origin
from framejit.structs import Struct, slotted

# Values that no program has. A paused polyfill may hold them, and so may a stored capture.
MISSING, END = object(), object()


class ResumePoint(Struct):
    """Where one frame is paused, in terms of its original code.

    The frame's state is `slot_count` values: its function, then one value per name in
    `local_names(code)`, then its stack from the bottom, exactly as CPython would hold it. `EMPTY`
    stands for an unbound local and for a NULL on the stack. Cell and free variables hold their cell
    objects, once the code's MAKE_CELL and COPY_FREE_VARS have run. A stack of frames is a tuple of
    points, outermost first, with their slots joined in one flat sequence.

    The innermost frame is about to run the instruction at `offset`. A call is one instruction:
    the offset is that of its KW_NAMES or PRECALL where it has those. Offset 0 is a function's
    entry, with the arguments bound. An outer frame is inside the instruction at `offset`, whose
    operands it has already popped; the inner frame's return value is pushed and it goes on after.
    """

    code: CodeType
    offset: int
    stack_depth: int = 0

    def __eq__(self, other: object) -> bool:
        # Code objects compare by value, and equal ones may come from different files.
        return (
            isinstance(other, ResumePoint)
            and self.code is other.code
            and (self.offset, self.stack_depth) == (other.offset, other.stack_depth)
        )

    def __hash__(self) -> int:
        return hash((id(self.code), self.offset))

    @property
    def line(self) -> int:
        lines = (line for _, end, line in self.code.co_lines() if end > self.offset and line)
        return next(lines, self.code.co_firstlineno)

    @property
    def slot_count(self) -> int:
        return 1 + len(local_names(self.code)) + self.stack_depth


def local_names(code: CodeType) -> tuple[str, ...]:
    """A frame's variables in CPython's own order, which instruction arguments index."""
    cells = tuple(name for name in code.co_cellvars if name not in code.co_varnames)
    return code.co_varnames + cells + code.co_freevars


# Recipes. Each recipe object is evaluated at most once per exit, so sharing one keeps identity.


class Output(Struct):
    """The exit's value number `index`."""

    index: int


class Original(Struct):
    """What a source gave on entry, before the graph ran and before any effect was replayed."""

    source: Source


class Given(Struct):
    """In an exit of a function: the object of this number among those that its caller has made."""

    index: int


class Constant(Struct):
    value: Any


class Collect(Struct):
    """A new `tuple` or `list` of the items, or a `dict` of alternating keys and values."""

    cls: type
    items: tuple[Recipe, ...]


class Call(Struct):
    """`function(*args)`, for a function that runs none of the user's code."""

    function: Callable[..., Any]
    args: tuple[Recipe, ...]


class Choice(Struct):
    """A union's member: the option that an int or bool tag selects. Only that one is evaluated."""

    tag: Recipe
    options: tuple[Recipe, ...]


class Lasting(Struct):
    """A new, empty object. If a poll has already made the one of this number, that one instead."""

    number: int
    made: Recipe


class Part(enum.Enum):
    ATTRIBUTE = "attribute"
    ITEM = "item"  # of a dict or a list
    ALL_ITEMS = "all items"  # of a list
    APPENDED = "appended"  # all that the graph has added to the end of a list


class Store(Struct):
    """A write to part of an object, which it gives. `EMPTY` as the value deletes that part.

    With `initial`, the path may not have written at all. So a value that is the same as that is not
    stored, where it could undo another thread's write.
    """

    part: Part
    target: Recipe
    key: Recipe
    value: Recipe
    initial: Original | None = None


Recipe: TypeAlias = Output | Original | Given | Constant | Collect | Call | Choice | Lasting | Store


class ExitKind(enum.Enum):
    # The outermost frame returns `result`.
    RETURN = "return"
    # A graph break: CPython runs the innermost frame's one instruction, and capture goes on.
    BREAK = "break"
    # A check failed: CPython runs on until it jumps back to a loop's header. Capture goes on.
    # If an exception follows the values (a signal handler's), the instruction raises it instead.
    REPLAY = "replay"
    # An object op has declined, or a guess at its result was wrong: as a BREAK, but seldom taken.
    # An exception may follow the values, as for REPLAY.
    STEP = "step"
    # An impure extern raised: the last value is the exception, which that instruction now raises.
    RAISE = "raise"
    # A function has left, and these frames wait for it. Its own exit's frames go inside them.
    CALL = "call"
    # The one loop that was to be captured has ended. CPython runs on, as for REPLAY.
    LOOP_END = "loop end"


class BreakSite(Struct, eq=True):
    reason: str  # an id in `framejit.break_reasons`
    detail: str
    origin: Origin
    in_loop: bool = False


@slotted
class Exit:
    """What an exit number means. `effects` are evaluated first, in order, for their effect alone.

    After an exception CPython runs the handlers. Capture goes on once nothing refers to the frames
    any more, or else as for REPLAY.
    """

    kind: ExitKind
    effects: tuple[Recipe, ...] = ()
    result: Recipe | None = None
    points: tuple[ResumePoint, ...] = ()
    slots: tuple[Recipe, ...] = ()
    site: BreakSite | None = None  # of a BREAK
    # How many of the first effects a poll carries out, and how many of the values those need.
    published: int = 0
    published_values: int = 0
    in_function: bool = False  # whether its outermost frame is a callee's, and not the entry's
    given: tuple[Recipe, ...] = ()  # of a CALL: see `Given`


class TraceOptions(Struct, eq=True):
    fullgraph: bool = False
    dynamic: bool | None = None
    fastmath: bool = False
    # What earlier captures at this place saw, merged: their `Capture.observed`.
    observed: Mapping[Any, Any] = field(default_factory=dict)
    recompiles: int = 0
    attempts: int = 0  # that were put off, so that each has its own place in the disk cache
    is_recursive: bool = False  # whether the counters have seen it reach itself
    repeats_recursion: bool = True  # see `tiering/recursion.py`
    device: str = "cpu"
    wide_integers: bool = True  # whether exits may make an int from its parts, as no export can
    polls: bool = True  # whether the graph may hand over to CPython at any time, as no export can
    strictness: int = 0  # of floating-point errors: see `float_errors/kinds.py`
    one_loop: bool = False  # whether to stop at the end of the loop that the trace starts in
    object_ops: bool = False  # whether the back end has them, as only the CPU's own does


class Assumption(Struct, eq=True):
    """`function(*args) == outcome`. No guard covers it, but it may not hold in another process."""

    function: Callable[..., Any]
    args: tuple[Any, ...]
    outcome: Any


class Survey(Struct, eq=True):
    """What the tracer's guesses about real objects rest on: see `guesses/surveys.py`."""

    sources: tuple[Source, ...]
    fields: tuple[tuple[str, str], ...]  # each with the name of its class
    findings: Hashable


@slotted
class Capture:
    graph: Graph
    guards: list[Guard]
    inputs: list[Source]  # one per graph input
    exits: dict[int, Exit]  # by `Snapshot.exit`
    # The tracer's notes on sizes and scalars, for the next capture at this place. Opaque to others.
    observed: dict[Any, Any] = field(default_factory=dict)
    assumptions: list[Assumption] = field(default_factory=list)
    hazards: Hazards = field(default_factory=Hazards)
    # The numbers that the graph only ever adds to, so that others' additions can be kept as well.
    sums: list[Source] = field(default_factory=list)
    effort: int = 0  # what tracing took: see `tiering/compile_time.py`
    # The nanoseconds that CPython spends in a library's Python code, by the node that replaces it.
    spared: dict[Node, int] = field(default_factory=dict)
    needs_solitude: bool = False  # see `tracer/atomic_updates.py`
    survey: Survey | None = None


class Abandoned(Struct, eq=True):
    """Wherever these guards hold, tracing takes more than this effort."""

    guards: list[Guard]
    effort: int
    survey: Survey | None = None
