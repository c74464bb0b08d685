"""The ops of the graph IR. Each is declared once: its operands, its attributes and its traits.

A trait is a base class, and passes ask for those rather than for ops, so that a new op needs no
change in them. An attribute is a typed field, which may have a default. The verifier holds every
node to its declaration, and `ir/interpreter.py` defines the meaning.

Operands already have the right dtype and shape: promotion and broadcasting are explicit `convert`
and `view` nodes. Indices are non-negative and in range, because a `check` or a proof came first.
So no op but `check`, `unbox` and `extern` can fail. Sizes and scalar indices are int64 values.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from framejit.ir.fields import operand, operands
from framejit.ir.nodes import Node, Origin, Region, Snapshot, Stage, Value, size_of
from framejit.ir.routines import Append, Routine
from framejit.ir.types import PY_INT, is_narrow_float
from framejit.shapes import Size, SizeExpr

Ops = tuple[type[Node], ...]  # for `isinstance`

_UNTIL_LAUNCHED = Stage.ARRAYS | Stage.GPU_NESTS  # a GPU has its own ways to do these

# Traits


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


# Scalars


class Scalar(Arithmetic, Elementwise, op="scalar"):
    def options(self) -> tuple[Size, ...]:
        is_choice = self.fn in ("minimum", "maximum") and self.result.dtype == PY_INT.dtype
        return tuple(map(size_of, self.args)) if is_choice else ()

    def as_size(self) -> Size | None:
        is_same = self.fn == "convert" and self.args[0].dtype == PY_INT.dtype
        return size_of(self.args[0]) if is_same else None


class Polynomial(Arithmetic, op="size"):
    """Modulo 2**64. Use `Builder.size_value`, which deduplicates."""

    symbols = operands(0)
    terms: tuple[tuple[int, tuple[int, ...]], ...]  # a coefficient, and its symbols' positions

    @staticmethod
    def of(size: SizeExpr) -> Polynomial:
        symbols = list(dict.fromkeys(s for monomial, _ in size.sorted_terms() for s in monomial))
        terms = [(c, tuple(map(symbols.index, monomial))) for monomial, c in size.sorted_terms()]
        return Polynomial(symbols, [Value(PY_INT)], terms=tuple(terms))

    def products(self) -> list[tuple[int, list[Value]]]:
        """Each term's coefficient and factors."""
        return [(c, [self.args[k] for k in positions]) for c, positions in self.terms]

    def as_size(self, size_of: Callable[[Value], Size] = size_of) -> Size:
        total: Size = 0
        for coefficient, positions in self.terms:
            term: Size = coefficient
            for position in positions:
                term = term * size_of(self.args[position])
            total = total + term
        return total


class Table(PureScalar, op="table"):
    index = operand(0)
    values: tuple[Any, ...]


class Measure(PureScalar):
    """Reads from an input, or from an `unbox` or `extern` result, whose type is in its terms."""

    array = operand(0)
    axis: int


class Extent(Measure, op="extent"): ...


class Stride(Measure, op="stride"): ...


class Undef(Node, op="undef"):
    """A union's absent member, of any type. It is never read; an array or object leaves as None."""


# New arrays


class Empty(NewArray, LongWork, op="empty"):
    sizes = operands(0)
    zeroed = False
    # Whether a kernel would hand its elements one by one to a nest that reads them so.
    is_handed_on = False


class Fill(NewArray, Inlinable, op="fill", stages=Stage.ARRAYS):
    value, sizes = operand(0), operands(1)


class Iota(NewArray, Inlinable, op="iota", stages=Stage.ARRAYS):
    """The int64 index along one axis."""

    sizes = operands(0)
    axis: int


class Map(NewArray, Inlinable, Elementwise, op="map", stages=Stage.ARRAYS):
    """Each operand is a scalar or has the result's shape."""


class Reduce(NewArray, Applies, op="reduce", stages=Stage.ARRAYS):
    """By one of `REDUCTIONS`, in the operand's dtype. With no axis left, it gives a scalar."""

    source = operand(0)
    axes: tuple[int, ...]


class Scan(NewArray, Applies, op="scan", stages=_UNTIL_LAUNCHED):
    """Inclusive, and in order."""

    source = operand(0)
    axis: int


class Gather(NewArray, Inlinable, Indexed, op="gather", stages=Stage.ARRAYS):
    """Each index is a scalar, or an array of the result's shape."""


class Concat(NewArray, Inlinable, op="concat", stages=Stage.ARRAYS):
    parts = operands(0)
    axis: int


class Nonzero(NewArray, op="nonzero", stages=_UNTIL_LAUNCHED):
    """The C-order flat positions of the `count` true elements."""

    mask, count = operand(0), operand(1)


class Matmul(NewArray, LongWork, op="matmul"):
    """(..., m, k) by (..., k, n), with equal batch shapes, and equal dtypes unless `is_narrow`."""

    left, right = operand(0), operand(1)
    absorbing: int | None = None  # the operand whose zeros give zero, even times inf or NaN
    recompute = False  # whether a gradient should run it again, rather than keep its result
    is_block = False  # whether its matrix is a few rows of a large one, which suits BLAS
    is_coarse = False  # whether float8 terms may be summed with less than float32's precision

    @property
    def is_narrow(self) -> bool:
        """Whether its operands have fewer than the 32 bits in which it sums."""
        return self.of_bytes or all(is_narrow_float(x.dtype) for x in self.args)

    @property
    def of_bytes(self) -> bool:
        """Whether it sums the products of 8-bit integers in int32. Only lowering makes such."""
        are_bytes = all(x.dtype.kind in "iu" and x.dtype.itemsize == 1 for x in self.args)
        return are_bytes and self.result.dtype == "int32"


# Abstract ops


class Abstract(NewArray, stages=Stage.ARRAYS):
    """Says what to compute. `compiler/expansion` says how, once the target is known.

    Each result is in C order, or a scalar if it has no axes. The axes searched are not empty.
    """


class ArgReduce(Abstract, Applies, op="arg_reduce"):
    """The first position, along one axis or all, of a NaN or else of the "maximum" or "minimum"."""

    source = operand(0)
    axes: tuple[int, ...]
    fits_int32: bool  # whether the positions are known to


class InsertionPoints(Abstract, op="insertion_points"):
    """For each key, how many entries of a sorted vector come before it. NaNs come last."""

    table, keys = operand(0), operand(1)
    right: bool  # whether the entries equal to it count
    near: bool  # whether each key is likely to be near the one before


class OrderStatistics(Abstract, Leaves, op="order_statistics"):
    """The values at two ranks of the last axis, and one that is NaN only if its line has a NaN.

    The ranks are scalars, or vectors whose axis comes first in the values. `high` is `low` or next.
    The snapshot is for the library routines that it may become.
    """

    lines, low, high = operand(0), operand(1), operand(2)


class Offer(Arithmetic, op="offer", stages=Stage.ARRAYS):
    """Whether the target runs the `Offered` routines of this number. Both answers mean the same.

    It is the condition of an `if` that has those on one side, and general code on the other.
    """

    offer: int


class Probe(NewArray, op="probe", stages=Stage.ARRAYS):
    """Stands for values that only a routine's kernel has. Any use of it refuses the offer."""

    sizes = operands(0)
    offer: int


# Views


class AnyView(Node):
    source, sizes = operand(0), operands(1)
    is_view = True


class View(AnyView, op="view"):
    """Its sizes are a start for each axis of the source, the shape, and a step for each link.

    The source's index on axis `a` is its start plus, for each link `(a, j)`, the step times the
    result's index `j`. See `view_source`.
    """

    links: tuple[tuple[int, int], ...]


class Strided(AnyView, op="strided"):
    """Any other look at a root's memory, in any dtype: an offset, the shape, and the strides."""


# Memory


class Load(Indexed, op="load", stages=Stage.ARRAYS):
    @property
    def reads(self) -> list[Value]:
        return self.args[:1]


class Put(Assignment, Indexed, op="put", stages=Stage.ARRAYS):
    indices = operands(2)


class Store(Assignment, op="store", stages=Stage.ARRAYS):
    """The value is a scalar or has the array's shape, and is read whole before any is written."""

    masks = operands(2)  # at most one, from lowering: where it is false, nothing is touched
    padded = False  # whether to loop over all of the array under this one, so as to fuse
    apart = False  # whether the operands are known not to overlap


class Scatter(Assignment, Indexed, op="scatter", stages=_UNTIL_LAUNCHED):
    """`array[i] = fn(array[i], value)`, or `= value`, in C order of the index arrays.

    The value and the indices are scalars, or arrays of one shape, and are read first.
    """

    indices = operands(2)
    fn: str | None
    flagged = False

    @property
    def reads(self) -> list[Value]:
        return [arg for arg in self.args[self.fn is None :] if arg.is_array]

    def applies(self, *names: str) -> bool:
        return self.fn in names


# Python objects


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


# Control. A parameter or result that is an array is a root, whose sizes are static, outer symbols,
# or parameters or results beside it.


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


# Loop nests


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


def is_pure(node: Node) -> bool:
    """Whether its result follows from its operands and their elements, and it does nothing else."""
    return isinstance(node, (PureScalar, AnyView, Load, NewArray)) and not isinstance(node, Empty)


def is_poll(node: Node) -> bool:
    return isinstance(node, Checkpoint) and node.polled


def is_fresh(root: Value) -> bool:
    """Whether this root is new memory, which nothing older can overlap."""
    return isinstance(root.node, (NewArray, Extern)) and not isinstance(root.node, Call)


def is_foreign(root: Value) -> bool:
    """Whether this root comes from where the graph cannot look, and so may be any shared array."""
    return isinstance(root.node, (Unbox, Call))


def may_poll(node: Node) -> bool:
    """Whether others may change what they can reach while it, or a node inside it, runs."""
    return any(is_poll(child) or isinstance(child, Call) for child in node.walk())


def routine_of(node: Node | None) -> Routine | None:
    return node.routine if isinstance(node, Extern) else None


def only_appends(node: Node) -> bool:
    return isinstance(routine_of(node), Append)
