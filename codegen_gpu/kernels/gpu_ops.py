"""The ops of launches and kernels. A kernel is scalar IR with these, so emitters decide nothing.

Each has a rule in `launch_verifier.py`, in both emitters, and in the emulator's interpreter.
"""

from __future__ import annotations

from collections.abc import Callable
from typing import Literal

from framejit import ir
from framejit.ir import DType, Node, Stage
from framejit.ir.fields import operand, operands

ARITHMETIC = ir.Scalar, ir.Polynomial, ir.Table  # which the host and the device can both do


class OnDevice(Node, stages=Stage.LAUNCHES):
    """Is work that the host queues on the device."""


class Launch(OnDevice, ir.Structured, op="launch"):
    """Each thread of each group runs its body, which sees the host's values."""

    groups = operand(0)
    misaligned = operand(1)  # unless it is 0, vector accesses are done element by element
    described = operands(2)  # the arrays of its tensor maps: see `tensor_ops.TensorMap`
    kind: str
    threads: int  # in a group
    cluster: int = 1  # neighbouring groups that run at one time, and reach each other's arenas
    # If not 0, all its groups run at once, at most so many on a multiprocessor. So there may be
    # fewer than `groups`.
    sharing: int = 0
    occupancy: int = 0  # if not 0, so many groups should fit in a multiprocessor's registers


class KernelCall(OnDevice, op="kernel_call", stages=Stage.NONE):
    """A launch whose body has been outlined as the kernel of this number."""

    groups, misaligned, parameters = operand(0), operand(1), operands(2)
    number: int


class Gemm(OnDevice, ir.Write, op="gemm"):
    """`array = left @ right` for a batch of matrices in three roots, by the vendor's BLAS."""

    left, right = operand(1), operand(2)
    batch, rows, depth, columns = operand(3), operand(4), operand(5), operand(6)
    # The bytes before the first matrix, the elements between its rows, and those between matrices.
    start, leading, step = operand(7), operand(8), operand(9)
    left_start, left_leading, left_step = operand(10), operand(11), operand(12)
    right_start, right_leading, right_step = operand(13), operand(14), operand(15)
    dtype: DType  # of the operands
    result_dtype: DType
    is_tf32: bool  # whether float32 operands may be rounded to 11 bits
    left_transposed: bool  # if so, it is the columns that are `left_leading` apart
    right_transposed: bool


class Misalignment(OnDevice, op="misalignment"):
    """The bytes by which a root's place on the device is past a whole vector."""

    array = operand(0)


class EitherArray(OnDevice, ir.NewArray, op="either_array"):
    """One of two roots, for kernels to read."""

    condition, then, otherwise = operand(0), operand(1), operand(2)


class WritesFirst(Node):
    """Its operands are arrays, of which it changes the first few, and then scalars."""

    has_effect = True
    arguments = operands(0)
    written: int

    @property
    def reads(self) -> list[ir.Value]:
        return [arg for arg in self.args if arg.is_array]

    @property
    def writes(self) -> list[ir.Value]:
        return self.args[: self.written]


class Step(WritesFirst, op="step", stages=Stage.ARRAYS | Stage.GPU_NESTS):
    """Part of a routine's algorithm, whose launches `plan(builder, arrays, *scalars)` makes."""

    plan: Callable[..., None]
    has_epilogue = False  # if so, `plan` also takes `after`, a `FindEpilogue` for the first array


class VendorCall(OnDevice, WritesFirst, op="vendor_call"):
    """`function(caller, *addresses, *sizes)`, which queues work and may give an int.

    The arrays are roots. After them come the bytes to add to each one's address, and the sizes.
    """

    function: Callable[..., int | None]


class Subbuffer(Node, op="subbuffer", stages=Stage.NONE):
    """While planning: an `empty` that was given a place in a larger buffer."""

    buffer, start = operand(0), operand(1)  # in units of VECTOR_BYTES


class InKernel(Node, stages=Stage.LAUNCHES):
    """Is only ever within a `Launch`."""


class ThreadId(InKernel, op="thread_id"):
    """This thread's number in its group."""


class GroupId(InKernel, op="group_id"): ...


class OnChip(InKernel, ir.NewArray):
    """Bytes in the kernel's own memory, whose number is fixed when it is compiled."""

    @property
    def size(self) -> int:
        size = self.result.array.size
        assert isinstance(size, int)
        return size


class LocalBuffer(OnChip, op="local_buffer"):
    """A whole number of vectors, which the group shares or of which each thread has its own."""

    shared: bool


class KernelAccess(InKernel):
    """Reaches neighbouring elements of a root, in any dtype, in which the offset counts too.

    They are aligned as a whole, if the root is.
    """

    array, offset = operand(0), operand(1)

    @property
    def elements(self) -> list[ir.Value]:
        return self.results


class KernelLoad(KernelAccess, op="kernel_load"): ...


class KernelStore(KernelAccess, ir.Write, op="kernel_store"):
    values = operands(2)

    @property
    def elements(self) -> list[ir.Value]:
        return self.values


class Atomic(KernelAccess, ir.Write):
    """Changes one element in one step, and gives the old one."""

    value = operand(2)


class AtomicUpdate(Atomic, op="atomic_update"):
    fn: Literal["add", "maximum"]  # the maximum is of integers that are not negative


class CompareAndSwap(Atomic, op="compare_and_swap"):
    expected = operand(3)


class Shuffle(InKernel, op="shuffle"):
    """That lane's uint32. All threads of a wave take part."""

    value, lane = operand(0), operand(1)


class Ballot(InKernel, op="ballot"):
    """A bit for each lane of the wave whose condition holds. All of them take part."""

    condition = operand(0)


class Barrier(InKernel, op="barrier"):
    """Waits for the group, or the wave, and orders their accesses."""

    has_effect = True
    wave: bool


class InLoopKernel(InKernel):
    """Is only in a launch with `sharing`, which only PTX has."""


class GroupCount(InLoopKernel, op="group_count"): ...


class GridBarrier(InLoopKernel, op="grid_barrier"):
    """Waits for all threads, and orders their accesses. Its array is a uint32 that starts at 0."""

    array = operand(0)
    has_effect = True

    @property
    def writes(self) -> list[ir.Value]:
        return [self.array]


class ChooseArray(InLoopKernel, ir.Conditional, op="choose_array"):
    """The memory of one of two roots."""

    chosen, otherwise = operand(1), operand(2)
