"""The ops of loop nests, which stand for the array ops once those are lowered."""

from __future__ import annotations

from typing import Any

from framejit.ir.fields import operand, operands
from framejit.ir.nodes import Node, Stage, Value
from framejit.ir.ops.control import CountedLoop
from framejit.ir.ops.traits import AtOffset, Write


class LoadAt(AtOffset, op="load_at"):
    bits: int | None = None  # outside vector loops, 64 packs so many bools into an int

    @property
    def reads(self) -> list[Value]:
        return self.args[:1]


class StoreAt(Write, AtOffset, op="store_at"):
    value = operand(2)


class Forall(CountedLoop, op="forall"):
    """Iterations touch no memory that another writes, so they may run in any order.

    `continue` ends one with a term per reduction. Each result is its init combined with all the
    terms, in any fixed order that is as accurate as pairwise summation. The body holds no Python
    object and no way out; a `vector` one holds no `empty` or `matmul` either.
    """

    work = operand(1)  # of one iteration, in 1/16 cycles, so that threads are woken only if it pays
    inits = operands(2)
    reductions: tuple[str, ...]
    parallel: bool | None = None  # the choices for a CPU, once they are made
    vector: bool | None = None
    tiled = False
    # Of a Python loop:
    transaction = False  # whether its last reduction says that an iteration has failed
    irregular = False  # whether the data may decide how long an iteration takes
    header: Any = None  # that of the checkpoint before it, by which it could pause
    ordered = False  # whether its iterations start in order
    pauses = False  # whether it may stop after a prefix of them: see `Progress`


class Progress(Node, op="progress", stages=Stage.LOWERED):
    """Where the `forall` before it has paused, and will start when it is run again; 0 if done."""


class Abandon(Node, op="abandon"):
    """In an `ordered` transaction: the other iterations may stop."""


class Free(Node, op="free", stages=Stage.LOWERED):
    """This root, or object, is not used again before it is redefined."""

    value = operand(0)
