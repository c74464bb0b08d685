"""Handing a persistent kernel's work items to its groups, when some items take longer than others.

Any fixed deal leaves some groups with far more work for some shapes. So each producer takes the
next item from a counter when it is ready for one, and tells its consumers. Who does an item has no
effect on its result.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.tensor_ops import ARENA_ALIGNMENT
from framejit.codegen_gpu.tiles.rings import Ring
from framejit.codegen_gpu.tiles.shared_tiles import TileShape
from framejit.codegen_gpu.tiles.tile_kernel import TileKernel
from framejit.ir import PY_INT, Region, Value
from framejit.shapes import Size, SizeExpr

MOST_ITEMS = 1 << 30
_STAGES = 2
QUEUE_BYTES = _STAGES * ARENA_ALIGNMENT
_INT32 = np.dtype(np.int32)


def bounded(b: KernelBuilder, size: Size | Value, low: int, high: int) -> Size:
    """A size that is known to be in this range, as one that the compiler knows to be."""
    size = b.size(size)
    least, most = shapes.value_range(size)
    if low <= least and most <= high:
        return size
    symbol = b.emit(ir.Scalar, [b.size_value(size)], PY_INT, fn="identity")
    symbol.low, symbol.high = max(low, least), min(high, most)
    return SizeExpr.of(symbol)


def agreed(b: KernelBuilder, word: Value, high: int) -> Size:
    """An int32 that a warp has read. After a shuffle, ptxas keeps it in a uniform register."""
    return bounded(b, b.shuffle(word, 0), 0, high)


def new_counter(b: KernelBuilder) -> Value:
    counter = b.empty(_INT32, [1])
    with b.launch("reset", 1, 1):
        b.write(counter, 0, b.const(np.int32(0)))
    return counter


class WorkQueue:
    """Without a counter, the groups take the items in turn."""

    def __init__(self, k: TileKernel, count: Size, counter: Value | None) -> None:
        self.k, self.count, self.counter = k, count, counter
        self.ring = Ring(k, _STAGES, [TileShape(8, 8, _INT32)], is_read=True) if counter else None

    def _take(self, turn: Size, is_producer: bool) -> Size:
        k, b, ring = self.k, self.k.b, self.ring
        if not (ring and self.counter):
            return b.group + turn * b.target.processors
        if is_producer:
            with ring.filling(turn) as slot, k.one_thread():
                taken = b.atomic("add", self.counter, 0, b.const(np.int32(1)))
                k.write(slot.tiles[0], 0, 0, taken)
        (item,) = k.read(ring.wait(turn)[0], 0, 0)
        if is_producer:
            return b.size(item)
        ring.release(turn)
        return agreed(b, item, 2 * MOST_ITEMS - 1)

    def for_each(
        self, body: Callable[[Size, Size, Size], Size], period: int, is_producer: bool
    ) -> None:
        """`body(turn, item, first)` gives the number of its steps.

        `first` is the number of those before it, but for a multiple of the period.
        """
        b, region = self.k.b, Region([Value(PY_INT), Value(PY_INT)])
        for parameter, high in zip(region.params, (MOST_ITEMS, period - 1), strict=True):
            parameter.low, parameter.high = 0, high
        turn, first = map(SizeExpr.of, region.params)
        loop = ir.Loop([b.const(0), b.const(0)], regions=[region])
        with b.inside(b.new_scope(region, repeats=True)):
            item = self._take(turn, is_producer)
            with b.when(b.compare("greater_equal", item, self.count), rare=True):
                b.jump(ir.Break, loop)
            steps = body(turn, bounded(b, item, 0, shapes.value_range(self.count)[1] - 1), first)
            following = turn + 1, b.remainder(first + steps, period)
            b.jump(ir.Continue, loop, list(map(b.size_value, following)))
        b.add(loop)
