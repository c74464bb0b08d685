"""A kernel whose warpgroups have roles: the last one fetches tiles, and the others multiply.

With roles of their own, fetches run ahead across the ends of loops and of work items, and on Hopper
the producer's registers go to the consumers.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from framejit.codegen_gpu.hardware import NeedsHost
from framejit.codegen_gpu.kernels import gpu_ops, tensor_ops
from framejit.codegen_gpu.kernels.kernel_builder import MAX_GROUPS, KernelBuilder
from framejit.codegen_gpu.kernels.tensor_ops import ARENA_ALIGNMENT, WARP, WARPGROUP, TensorMap
from framejit.codegen_gpu.tiles.global_tensors import GlobalTensor
from framejit.codegen_gpu.tiles.shared_tiles import SharedTile, TileShape
from framejit.ir import ArrayType, Node, Value
from framejit.shapes import Size

MBARRIER_BYTES = 8
MBARRIER_ROOM = ARENA_ALIGNMENT  # bytes at the arena's start
SPARING_REGISTERS = 40  # for each thread of a producer that only starts copies
_REGISTERS = 1 << 16  # of a multiprocessor
_UINT32 = np.dtype(np.uint32)


@contextlib.contextmanager
def tile_kernel(
    b: KernelBuilder,
    kind: str,
    count: Size,
    consumers: int,
    cluster: int = 1,
    is_persistent: bool = True,
) -> Iterator[TileKernel]:
    """A launch for `count` work items, each of which a cluster of groups takes.

    If it is persistent there is one group for each multiprocessor, which takes items in turn.
    """
    most = max((b.target.processors if is_persistent else MAX_GROUPS) // cluster, 1)
    clusters = b.size_function("minimum", count, most)
    with b.launch(kind, clusters * cluster, (consumers + 1) * WARPGROUP):
        kernel = TileKernel(b, count, most, consumers, cluster)
        yield kernel
    if kernel.arena_bytes > b.target.shared_bytes:
        raise NeedsHost("the tiles do not fit in shared memory")
    kernel.arena.type = ArrayType.dense(np.uint8, [kernel.arena_bytes])
    launch = b.scope.region.nodes.pop()
    assert isinstance(launch, gpu_ops.Launch)
    launch.cluster, launch.described = cluster, list(map(b.size_value, kernel.described))
    b.add(launch)


class TileKernel:
    """Make its rings and tiles first, and then call `specialise`."""

    def __init__(
        self, b: KernelBuilder, count: Size, most: int, consumers: int, cluster: int
    ) -> None:
        self.b, self.consumers, self.cluster = b, consumers, cluster
        self.is_hopper = b.target.has_wgmma
        self.arena = b.emit(tensor_ops.SharedArena, [], ArrayType.dense(np.uint8, [0]))
        self.arena_bytes = MBARRIER_ROOM
        self.described: list[Size] = []
        self.rank = b.remainder(b.thread, WARPGROUP)  # of this thread in its warpgroup
        self.warp, self.lane = b.divide(self.rank, WARP), b.remainder(self.rank, WARP)
        # After a shuffle ptxas knows that the warp agrees, and uses its uniform registers.
        agreed = b.shuffle(b.converted(b.size_value(b.divide(b.thread, WARPGROUP)), _UINT32), 0)
        agreed.low, agreed.high = 0, consumers
        self.warpgroup = b.size(agreed)
        self.member = b.remainder(b.group, cluster)  # this group's number in its cluster
        self._count, self._most = count, most
        self._mbarriers: list[int] = []  # the arrivals of each
        self._maps: dict[tuple[ArrayType, TensorMap], TensorMap] = {}

    def add(self, op: type[Node], *operands: Value | Size, **attrs: object) -> None:
        """Add an op that has no results."""
        node = op([self.b.size_value(operand) for operand in operands])
        node.attrs.update(attrs)
        self.b.add(node)

    # Shared memory

    def allocate(self, size: int) -> int:
        start = self.arena_bytes
        self.arena_bytes += -(-size // ARENA_ALIGNMENT) * ARENA_ALIGNMENT
        return start

    def tile(self, shape: TileShape, for_each_consumer: bool = False) -> SharedTile:
        """One for the group, or this consumer's own."""
        starts = [
            self.allocate(shape.size) for _ in range(self.consumers if for_each_consumer else 1)
        ]
        apart = starts[1] - starts[0] if len(starts) > 1 else 0
        return shape.at(starts[0] + apart * self.warpgroup)

    def mbarriers(self, count: int, arrivals: int) -> int:
        start = MBARRIER_BYTES * len(self._mbarriers)
        self._mbarriers += [arrivals] * count
        assert MBARRIER_BYTES * len(self._mbarriers) <= MBARRIER_ROOM, "too many mbarriers"
        return start

    def read(self, tile: SharedTile, line: Size, element: Size, width: int = 1) -> list[Value]:
        return self.b.read(self.arena, self._index(tile, line, element), tile.dtype, width)

    def write(self, tile: SharedTile, line: Size, element: Size, *values: Value) -> None:
        """Elements of the tile's dtype, or uint32s that hold several."""
        self.b.write(
            self.arena, self._index(tile, line, element, values[0].dtype.itemsize), *values
        )

    def _index(self, tile: SharedTile, line: Size, element: Size, size: int = 0) -> Size:
        return self.b.divide(tile.offset(self.b, line, element), size or tile.dtype.itemsize)

    # Roles

    def specialise(
        self,
        produce: Callable[[], None],
        consume: Callable[[], None],
        producer_registers: int = SPARING_REGISTERS,
    ) -> None:
        b = self.b
        with b.when(b.compare("equal", b.thread, 0)):
            for number, arrivals in enumerate(self._mbarriers):
                place = self.arena, number * MBARRIER_BYTES
                self.add(tensor_ops.MbarrierInit, *place, arrivals=arrivals)
            self.publish()
        if self.cluster > 1:
            self.add(tensor_ops.ClusterBarrier)
        else:
            b.barrier()
        at_first = _REGISTERS // WARPGROUP // (self.consumers + 1) // 8 * 8
        spare = (at_first - producer_registers) // self.consumers // 8 * 8

        def role(body: Callable[[], None], registers: int) -> list[Value]:
            if self.is_hopper and self.consumers > 1 and spare > 0:
                self.add(tensor_ops.SetRegisters, count=registers, grows=body is consume)
            body()
            return []

        b.branch(
            b.compare("equal", self.warpgroup, self.consumers),
            lambda: role(produce, producer_registers),
            lambda: role(consume, at_first + spare),
        )
        if self.cluster > 1:  # No group may end while another can still reach its arena.
            self.add(tensor_ops.ClusterBarrier)

    @contextlib.contextmanager
    def items(self) -> Iterator[tuple[Size, Size]]:
        """A loop over this cluster's work items. Gives how many came before, and the item."""
        b, count, most = self.b, self._count, self._most
        first = b.divide(b.group, self.cluster)
        with b.counting(1 if b.proves(most - count) else b.divide_up(count - first, most)) as turn:
            yield turn, first + turn * most

    @contextlib.contextmanager
    def one_thread(self) -> Iterator[None]:
        """Of each warpgroup that comes here."""
        with self.b.when(self.b.compare("equal", self.rank, 0)):
            yield

    def publish(self) -> None:
        """Let products and tensor copies see this thread's writes, after the next barrier."""
        if self.is_hopper:
            self.add(tensor_ops.ProxyFence)

    def warpgroup_barrier(self) -> None:
        """It takes the named barriers from 1 to the number of warpgroups."""
        self.add(tensor_ops.NamedBarrier, self.warpgroup + 1, threads=WARPGROUP, waits=True)

    # Tensor maps

    def map_of(
        self,
        tensor: GlobalTensor,
        tile: SharedTile,
        lines: Sequence[int],
        steps: Sequence[int],
        rounds: bool = False,
    ) -> TensorMap:
        """For one panel of a tile. `lines` and `steps` are for each axis but the last."""
        type_, axes = tensor.type, tensor.moving_axes
        box = tuple([*lines, tile.panel_length][axis] for axis in axes)
        assert math.prod(box[:-1]) == math.prod(lines), "a box spans a broadcast axis"
        taken = tuple([*steps, 1][axis] for axis in axes)
        wanted = TensorMap(0, type_.dtype, box, taken, tile.swizzle, rounds)
        if (type_, wanted) not in self._maps:
            self._maps[type_, wanted] = wanted._replace(first=len(self.described))
            size = type_.dtype.itemsize
            self.described += [type_.offset * size, *(type_.shape[axis] for axis in axes)]
            self.described += [type_.strides[axis] * size for axis in axes[:-1]]
        return self._maps[type_, wanted]
