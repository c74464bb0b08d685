"""What passes may ask of a node, whichever op it is."""

from __future__ import annotations

from framejit.ir.fields import operand, operands
from framejit.ir.nodes import Node, Snapshot, Stage, Value


class PureScalar(Node):
    """Gives one scalar from its operands alone, and never traps."""


class Arithmetic(PureScalar):
    """Reads nothing, so it may run anywhere, whatever has been checked."""


class Inlinable(Node):
    """Makes an array any element of which can be computed alone, where it is used."""


class NewArray(Node):
    """Makes a root, whose type gives its layout, which is gapless."""

    @property
    def reads(self) -> list[Value]:
        return [arg for arg in self.args if arg.is_array]


class Write(Node):
    """Changes the elements of an existing array."""

    array = operand(0)
    has_effect = True

    @property
    def reads(self) -> list[Value]:
        return [arg for arg in self.args[1:] if arg.is_array]

    @property
    def writes(self) -> list[Value]:
        return self.args[:1]


class Assignment(Write):
    """Writes a scalar, or the elements of an array, where its mask or its indices say."""

    value, selectors = operand(1), operands(2)


class Indexed(Node):
    """Reaches into an array with one index for each axis."""

    array = operand(0)
    indices = operands(1)


class AtOffset(Node, stages=Stage.LOWERED):
    """Reaches the element of the array's dtype that lies `offset` from its root's first."""

    array, offset = operand(0), operand(1)


class Applies(Node):
    """Names a function of `ir/functions.py`."""

    fn: str
    flagged = False  # whether it must raise the status flags where NumPy would warn

    def applies(self, *names: str) -> bool:
        return self.fn in names


class Elementwise(Applies):
    arguments = operands(0)


class Leaves(Node):
    """May end the run, by its snapshot."""

    snapshot: Snapshot


class Conditional(Node):
    condition = operand(0)


class Terminator(Node):
    """Is the last node of a region."""


class LongWork(Node):
    """May be interrupted, or lack memory. See `passes/nests/interruption.py`."""

    window: int | None = None  # the checkpoint that `opens` this number is its way out
    exact = False  # whether nothing visible has been written since that checkpoint
