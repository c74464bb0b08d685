"""The ops that make, view, read and write whole arrays."""

from __future__ import annotations

from framejit.ir.fields import operand, operands
from framejit.ir.nodes import Node, Stage, Value
from framejit.ir.ops.traits import (
    Applies,
    Arithmetic,
    Assignment,
    Elementwise,
    Indexed,
    Inlinable,
    Leaves,
    LongWork,
    NewArray,
)
from framejit.ir.types import is_narrow_float

_UNTIL_LAUNCHED = Stage.ARRAYS | Stage.GPU_NESTS  # a GPU has its own ways to do these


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
    any_order = False  # whether floats may be added in another, as the terms of a sum may

    @property
    def reads(self) -> list[Value]:
        return [arg for arg in self.args[self.fn is None :] if arg.is_array]

    def applies(self, *names: str) -> bool:
        return self.fn in names
