"""Branches, loops, ways out and polls.

A parameter or result that is an array is a root, whose sizes are static, outer symbols, or
parameters or results beside it.
"""

from __future__ import annotations

from typing import Any

from framejit.ir.fields import operand, operands
from framejit.ir.nodes import Node, Origin, Region, Value
from framejit.ir.ops.traits import Conditional, Leaves, LongWork, Terminator


class Structured(Node):
    """Holds regions. A `break` that names it gives its results."""

    @property
    def body(self) -> Region:
        return self.regions[0]


class Block(Structured, op="block"):
    resizes = False  # whether it may be given a gapless array that is longer than its result


class If(Structured, Conditional, op="if"):
    rare = False  # whether the first arm seldom runs
    is_optional = False  # whether the second arm would lead to the same, so that lanes may agree
    tests_index = False  # whether it is the test that `streamline_indices` made
    # A poll in one that is `on_even_steps` reserves memory for what follows the `if`, and for the
    # first arm of a later one that is `reserved`.
    on_even_steps = reserved = False


class AnyLoop(Structured, LongWork): ...


class CountedLoop(AnyLoop):
    """Its body's first parameter runs from 0 to count - 1. The count may be negative."""

    count = operand(0)
    trips: int | None = None  # an estimate, where the count alone would mislead

    @property
    def index(self) -> Value:
        return self.regions[0].params[0]


class SerialLoop(AnyLoop):
    """A `continue` starts it again with new values for the parameters that it carries."""

    inits = operands(0)
    consumes: tuple[int, ...] = ()  # the inits that are freed on entry


class Loop(SerialLoop, op="loop"):
    """Its results need not match its parameters."""


class For(SerialLoop, CountedLoop, op="for"):
    """Its results are a `break`'s values, the last `continue`'s, or the inits if it never ran."""

    inits = operands(1)
    resumed = False  # whether CPython has run its first iterations
    stays_serial = False  # whether the threads are better spent within each iteration
    rolled = False  # whether a back end must not unroll it
    was_compiled = False  # whether it stands for a library's loop in C, and so saves nothing


class Jump(Terminator):
    """Carries values to an enclosing node, at any depth."""

    values = operands(0)
    target: Node


class Break(Jump, op="break"): ...


class Continue(Jump, op="continue"): ...


class Exit(Terminator, Leaves, op="exit"):
    why: str | None = None


RETURNED, ABANDONED = -1, -2  # in place of the number of an exit, which is not negative


class Return(Exit, op="return"):
    """From a function. Its snapshot has the results, and `RETURNED` for an exit's number."""


class Unreachable(Terminator, op="unreachable"): ...


class Check(Conditional, Leaves, op="check"):
    """Leaves unless the condition holds. Nothing visible has changed since its snapshot."""

    why = ""
    otherwise: tuple[str | None, Origin | None] | None = None  # what is raised then, and where


class Guard(Conditional, op="guard"):
    """In the prologue: the graph does not apply unless the condition holds."""

    why: str


# Polls


class Checkpoint(Leaves, op="checkpoint"):
    """Offers its snapshot to the checks that are moved here. Lowering keeps only `polled` ones.

    At a poll, signal handlers and other threads may look at the snapshot's state and at every
    shared array, and may change them. So those arrays must be up to date there, and what was read
    from them must be read again, unless they are in `Graph.watched`. The graph may then leave by
    the snapshot, with what a handler has raised after its values.
    """

    # Before a threaded loop, what its `header` needs. In the end, a number of bytes to reserve.
    arguments = operands(0)
    polled = False
    published: int | None = None  # if the exit stores to outside objects, the values that it needs
    raises = False  # whether it can only raise an exception, so that nothing replays from it
    defers = False  # whether a `try` in this loop has a poll, which should come first
    header: Any = None
    watches: tuple[int, ...] = ()  # the positions of the inputs that were read ahead of it
    opens: int | None = None  # see `LongWork`

    @property
    def published_values(self) -> list[Value]:
        return self.snapshot.values[: self.published or 0]


class PollDue(Node, op="poll_due"):
    """Whether the next poll has work to do, so that a loop can prepare for it on a rare path."""


class IsPublished(Node, op="is_published"):
    """Whether a poll has handed out this root."""

    array = operand(0)
