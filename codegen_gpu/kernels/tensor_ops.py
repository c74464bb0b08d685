"""The ops of NVIDIA's tensor cores, and of the asynchronous copies that feed them.

Each is one PTX instruction. `tiles/` builds with them, `tensor_verifier.py` checks them,
`emitters/ptx_tensor.py` prints them, and the emulator runs that text. No other language has them.

A warpgroup is four neighbouring warps. Offsets in the arena count bytes.
"""

from __future__ import annotations

from typing import NamedTuple

from framejit import ir
from framejit.codegen_gpu.kernels.gpu_ops import InKernel, OnChip
from framejit.ir import DType, Value
from framejit.ir.fields import operand, operands

WARP, WARPGROUP = 32, 128  # threads
ARENA_ALIGNMENT = 1024  # bytes, after which the widest swizzle repeats
STEP_BYTES = 32  # of each row's terms, that one instruction multiplies
MAX_RANK = 5  # of a tensor map
# The operands that the tensor cores take, by PTX's names. Of a float32 they read the top 19 bits.
OPERAND_TYPES = {
    "float16": "f16",
    "bfloat16": "bf16",
    "float32": "tf32",
    "float8_e4m3fn": "e4m3",
    "float8_e5m2": "e5m2",
    "int8": "s8",
    "uint8": "u8",
}


class TensorOp(InKernel):
    """Needs compute capability 8.0."""


class OfHopper(TensorOp):
    """Needs the sm_90a target."""


class Ordered(TensorOp):
    """Keeps its place among the others of its kind, and among loads and stores."""

    has_effect = True


class SharedArena(TensorOp, OnChip, op="shared_arena"):
    """The group's dynamic shared memory, which may be far larger than a `LocalBuffer`."""


class InArena(Ordered):
    arena, offset = operand(0), operand(1)


# Barriers


class MbarrierInit(InArena, op="mbarrier_init"):
    """An mbarrier's phase ends when all have arrived, and all the bytes that it expects."""

    arrivals: int


class MbarrierArrive(InArena, op="mbarrier_arrive"): ...


class MbarrierArriveAt(InArena, OfHopper, op="mbarrier_arrive_at"):
    member = operand(2)  # the group of this cluster whose mbarrier it is


class MbarrierExpect(InArena, OfHopper, op="mbarrier_expect"):
    size: int  # further bytes of `TensorLoad`s


class MbarrierArriveAfterCopies(InArena, op="mbarrier_arrive_after_copies"):
    """Arrives once this thread's `AsyncCopy`s so far have ended. The thread goes on meanwhile."""


class MbarrierWait(InArena, op="mbarrier_wait"):
    """Until the phase of this parity has ended. In a new mbarrier, an odd one has."""

    parity = operand(2)


class NamedBarrier(Ordered, op="named_barrier"):
    """For some of a group's warps. Number 0 is the whole group's."""

    number = operand(0)
    threads: int
    waits: bool  # or else it only counts as there


class ClusterBarrier(Ordered, OfHopper, op="cluster_barrier"): ...


class ProxyFence(Ordered, OfHopper, op="proxy_fence"):
    """Lets `WarpgroupMma` and the tensor copies see what this thread has stored in the arena."""


class SetRegisters(Ordered, OfHopper, op="set_registers"):
    """Gives up registers of each thread of a warpgroup, or waits for those that others give up."""

    count: int
    grows: bool


# Copies


class AsyncCopy(InArena, op="async_copy"):
    """Starts to fill an aligned vector with `size` bytes of a root, and then zeros."""

    source, start, size = operand(2), operand(3), operand(4)


class TensorMap(NamedTuple):
    """How boxes are cut from an array. Axes are slowest first, and the last is contiguous.

    The launcher encodes it on each call, from the launch's `described` operands: the bytes before
    the array, its shape, and the bytes between the elements of each axis but the last.
    """

    first: int  # of those operands
    dtype: DType
    box: tuple[int, ...]  # in elements that are copied
    steps: tuple[int, ...]
    swizzle: int  # the bytes in one line of the box
    rounds: bool = False  # whether float32s are loaded as TF32s, which a product would truncate

    @property
    def described(self) -> slice:
        return slice(self.first, self.first + 2 * len(self.box))


class TensorCopy(Ordered, OfHopper):
    """Starts to move a box. What lies outside the array is read as zeros, and is not written."""

    array, arena, offset = operand(0), operand(1), operand(2)
    map: TensorMap


class TensorLoad(TensorCopy, op="tensor_load"):
    mbarrier, corner = operand(3), operands(4)
    members: int  # the groups of the cluster that each get the box, and its bytes on their mbarrier


class TensorStore(TensorCopy, ir.Write, op="tensor_store"):
    corner = operands(3)


class StoresCommit(Ordered, OfHopper, op="stores_commit"):
    """Closes a batch of this thread's `TensorStore`s."""


class StoresWait(Ordered, OfHopper, op="stores_wait"):
    pending: int  # batches that may still be reading the arena


# Products. In each thread, operands are packed in uint32s, and sums are float32s or int32s.


class LoadMatrices(InArena, op="load_matrices"):
    """A warp reads four matrices of 8 lines by 16 bytes. Each thread gives one line's offset."""

    transposed: bool  # as 16-bit elements


class WarpMma(TensorOp, op="warp_mma"):
    """`sums + left @ right`, for 16 rows and 8 columns."""

    registers = operands(0)  # 4 of the left, 2 of the right, and 4 sums
    left: DType
    right: DType


class Descriptor(NamedTuple):
    """Where a matrix lies in the arena, from an offset that is known only at run time."""

    start: int
    swizzle: int  # the bytes in a line. Eight lines follow each other.
    panel_bytes: int  # from a line to its continuation
    lines_are_terms: bool  # rather than rows of the left operand, or columns of the right


class WarpgroupMma(Ordered, OfHopper, op="warpgroup_mma"):
    """Starts `sums + left @ right` for 64 rows. Without sums, it starts the product alone.

    Until a `WarpgroupWait` gives them back, its results are only for another such product.
    """

    arena, right_offset, rest = operand(0), operand(1), operands(2)
    left: DType
    right: DType
    left_at: Descriptor | None  # None if it is in registers
    right_at: Descriptor

    @property
    def left_operands(self) -> list[Value]:
        """An offset, or four registers."""
        return self.rest[: 1 if self.left_at else 4]

    @property
    def sums(self) -> list[Value]:
        return self.rest[len(self.left_operands) :]


class PassesRegisters(Ordered, OfHopper):
    """Its results are its operands, so that no use of them can move across it."""

    registers = operands(0)


class WarpgroupFence(PassesRegisters, op="warpgroup_fence"):
    """Comes between writing registers and a product that takes them."""


class WarpgroupCommit(Ordered, OfHopper, op="warpgroup_commit"):
    """Closes a batch of products."""


class WarpgroupWait(PassesRegisters, op="warpgroup_wait"):
    pending: int  # batches that may still be running


class PackPair(TensorOp, op="pack_pair"):
    """Two float32s, rounded to a 16-bit dtype, as a uint32."""

    low, high = operand(0), operand(1)
    dtype: DType


class FastMaximum(TensorOp, op="fast_maximum"):
    """Of two float32s, in one instruction. It is a NaN only if both are."""

    left, right = operand(0), operand(1)


class FastDivide(TensorOp, op="fast_divide"):
    """Of two float32s, within 2 ulp. Unlike the exact division, it has no branch."""

    left, right = operand(0), operand(1)
    flushes: bool = False  # whether a subnormal operand, result or reciprocal may be zero


class FastExp2(TensorOp, op="fast_exp2"):
    """Of a float32, within 2 ulp. Subnormal results are zero."""

    power = operand(0)
