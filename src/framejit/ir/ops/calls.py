"""The ops that call a routine or one of the graph's functions, or look into a Python object."""

from __future__ import annotations

from framejit.ir.fields import operand, operands
from framejit.ir.nodes import Node, Value
from framejit.ir.ops.traits import Leaves, LongWork
from framejit.ir.routines import Routine


class Extern(Leaves, LongWork, op="extern"):
    arguments = operands(0)
    routine: Routine

    @property
    def has_effect(self) -> bool:  # type: ignore[override]
        return not self.routine.pure

    @property
    def reads(self) -> list[Value]:
        return [arg for arg in self.args if arg.is_array]

    @property
    def writes(self) -> list[Value]:
        return [self.args[position] for position in self.routine.writes]


class Unbox(Leaves, op="unbox"):
    """Leaves unless the object has the result's type."""

    source = operand(0)


# Functions. Each is a graph of its own, in `Graph.functions`, whose inputs are its parameters.


class Invokes(Extern):
    """Runs one of the functions, whose last parameters are its last operands."""

    callee: int


class Call(Invokes, op="call"):
    """Runs a function until a `return` gives the results. Its routine only holds its effects.

    If the function leaves in any other way, this leaves too, by a snapshot of the frames that wait
    for it. After that snapshot's values comes a list of what each function in the chain has left
    with, innermost first. A function may poll, and an array result may be any shared array.
    """

    frames: int  # how many Python would have between the callee's and the one that the graph is in
    callee_size = 0  # in nodes, for estimates
    recurses = False  # whether the callee may reach a cycle of calls


class CallBack(Invokes, op="call_back"):
    """An extern whose routine is a `Solver`, and is given a function to call.

    The function takes what the solver passes, which is floats and vectors of them. It returns a
    float, or else fills one more vector. It writes nothing that the snapshot can see. If it leaves,
    by an `ABANDONED` snapshot, so does this, as a failed `check` does.
    """

    given_count: int
    parameter_count: int

    @property
    def given(self) -> list[Value]:
        """The routine's operands."""
        return self.args[: self.given_count]

    @property
    def lengths(self) -> list[Value]:
        """Of each of the solver's arguments, and then of the result. A float's is -1."""
        return self.args[self.given_count :][: self.parameter_count + 1]

    @property
    def shared(self) -> list[Value]:
        """What the function takes after those."""
        return self.args[self.given_count + self.parameter_count + 1 :]


class HasRoom(Node, op="has_room"):
    """Whether a function is still far from both Python's limit on recursion and the stack's end."""
