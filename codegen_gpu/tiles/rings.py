"""Tiles on their way from the producer to the consumers, and from a consumer back to an array.

A ring has a few slots, which the *steps* of a kernel's loops take in turn. Both sides count steps
alike, from 0 and across work items, and a step's number gives its slot and its mbarriers' phase.
"""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence

from framejit.codegen_gpu.hardware import VECTOR_BYTES
from framejit.codegen_gpu.kernels import tensor_ops
from framejit.codegen_gpu.kernels.tensor_ops import ARENA_ALIGNMENT, WARP, WARPGROUP
from framejit.codegen_gpu.tiles.global_tensors import GlobalTensor
from framejit.codegen_gpu.tiles.shared_tiles import SharedTile, TileShape, split
from framejit.codegen_gpu.tiles.tile_kernel import MBARRIER_BYTES, TileKernel
from framejit.ir import Value
from framejit.shapes import Size

Place = tuple[Size, Size]  # a line of a tile, and an element of it


def vector_places(k: TileKernel, tile: SharedTile) -> Iterator[tuple[Value, Place]]:
    """This thread's share of a tile's vectors, each with whether it exists."""
    b, width = k.b, VECTOR_BYTES // tile.dtype.itemsize
    across = tile.panel_length // width
    line, vector = split(b, k.rank, across)
    for first in range(0, tile.lines, WARPGROUP // across):
        exists = b.compare("less", first + line, tile.lines)
        for panel in range(0, tile.length, tile.panel_length):
            yield exists, (first + line, panel + vector * width)


class Ring:
    """With `by_threads`, the whole producer fills it. Otherwise, on Hopper, one thread may.

    Each step is for all the consumers, or for that many `readers`. It `is_read` if their threads
    read a tile themselves, and not only by products.
    """

    def __init__(
        self,
        k: TileKernel,
        stages: int,
        shapes: Sequence[TileShape],
        by_threads: bool = False,
        readers: int | None = None,
        is_read: bool = False,
    ) -> None:
        self.k, self.stages, self.shapes = k, stages, shapes
        self.by_threads = by_threads or not k.is_hopper
        self.has_async_copies = False
        self._sizes = [-(-shape.size // ARENA_ALIGNMENT) * ARENA_ALIGNMENT for shape in shapes]
        self._start = k.allocate(stages * sum(self._sizes))
        self._full = k.mbarriers(stages, 2 * WARPGROUP if self.by_threads else 1)
        # One lane can speak for its warp, but compute-sanitizer follows that only for `wgmma`.
        self._all_release = (self.by_threads or is_read) and k.cluster == 1
        releases = WARPGROUP if self._all_release else k.cluster * WARPGROUP // WARP
        self._empty = k.mbarriers(stages, (readers or k.consumers) * releases)

    def _tiles(self, step: Size) -> list[SharedTile]:
        start = self._start + self.k.b.remainder(step, self.stages) * sum(self._sizes)
        return [shape.at(start + sum(self._sizes[:n])) for n, shape in enumerate(self.shapes)]

    def _mbarrier(self, first: int, step: Size) -> tuple[Value, Size]:
        return self.k.arena, first + MBARRIER_BYTES * self.k.b.remainder(step, self.stages)

    def _wait(self, first: int, step: Size, lap: int) -> None:
        b = self.k.b
        parity = b.remainder(b.divide(step, self.stages) + lap, 2)
        self.k.add(tensor_ops.MbarrierWait, *self._mbarrier(first, step), parity)

    def producers(self) -> contextlib.AbstractContextManager[None]:
        """Around the producer's loops: only the threads that fill this ring go in."""
        return contextlib.nullcontext() if self.by_threads else self.k.one_thread()

    @contextlib.contextmanager
    def filling(self, step: Size) -> Iterator[Slot]:
        k, full = self.k, self._mbarrier(self._full, step)
        self._wait(self._empty, step, 1)
        slot = Slot(self, self._tiles(step), full[1])
        yield slot
        if self.by_threads:
            k.add(tensor_ops.MbarrierArriveAfterCopies, *full)
        if slot.has_writes:
            k.publish()
        k.add(tensor_ops.MbarrierArrive, *full)

    def wait(self, step: Size) -> list[SharedTile]:
        """The step that was in this slot before has to be one that somebody has waited for."""
        self._wait(self._full, step, 0)
        if self.has_async_copies:
            self.k.publish()
        return self._tiles(step)

    def release(self, step: Size) -> None:
        """The products that read the step's tiles have to be finished."""
        k, b, empty = self.k, self.k.b, self._mbarrier(self._empty, step)
        if self._all_release:
            k.add(tensor_ops.MbarrierArrive, *empty)
            return
        b.barrier(WARP)
        with b.when(b.compare("less", k.lane, k.cluster)):
            if k.cluster == 1:
                k.add(tensor_ops.MbarrierArrive, *empty)
            else:
                k.add(tensor_ops.MbarrierArriveAt, *empty, k.lane)


class Baton:
    """Lets two consumers take turns at something. Turn 0 is the first one's, and they alternate."""

    def __init__(self, k: TileKernel) -> None:
        self.k, self._first = k, k.mbarriers(2, WARPGROUP)

    def _mbarrier(self, turn: Size) -> tuple[Value, Size]:
        return self.k.arena, self._first + MBARRIER_BYTES * self.k.b.remainder(turn, 2)

    def take(self, turn: Size) -> None:
        b = self.k.b
        parity = b.remainder(b.divide(turn + 3, 2), 2)
        self.k.add(tensor_ops.MbarrierWait, *self._mbarrier(turn + 1), parity)

    def pass_on(self, turn: Size) -> None:
        self.k.add(tensor_ops.MbarrierArrive, *self._mbarrier(turn))


class Slot:
    """The tiles of one step, while they are being filled."""

    def __init__(self, ring: Ring, tiles: list[SharedTile], mbarrier: Size) -> None:
        self.k, self.tiles, self._ring, self._mbarrier = ring.k, tiles, ring, mbarrier
        self.has_writes = False

    def load(
        self,
        tile: SharedTile,
        tensor: GlobalTensor,
        corner: Sequence[Size],
        lines: Sequence[int] = (),
        steps: Sequence[int] = (),
        is_common: bool = False,
    ) -> None:
        """Fill a tile with a box of an array, and with zeros where that is outside it.

        The corner may be negative, and its last index is a whole number of vectors. `lines` is the
        box's shape but for the last axis, by default along the last but one, and `steps` are the
        distances between its elements. If the whole cluster wants this same box, `is_common` has
        each group fetch a part for all. A float32 tile is for products, and may be rounded.
        """
        k, outer = self.k, tensor.type.ndim - 1
        lines, steps = list(lines or [*[1] * (outer - 1), tile.lines]), steps or [1] * outer
        if not k.is_hopper:
            self.gather(tile, tensor.root, lambda at: _source(k, tensor, corner, lines, steps, at))
            return
        members = k.cluster if is_common else 1
        axis = next((axis for axis, count in enumerate(lines) if count > 1), 0)
        lines[axis] //= members
        own, corner = k.member if members > 1 else 0, list(corner)
        corner[axis] += own * lines[axis] * steps[axis]
        start = tile.start + tile.corner + own * math.prod(lines) * tile.swizzle
        described = k.map_of(tensor, tile, lines, steps, rounds=tile.dtype == "float32")
        with k.one_thread() if self._ring.by_threads else contextlib.nullcontext():
            size = tile.lines * tile.length * tile.dtype.itemsize
            k.add(tensor_ops.MbarrierExpect, k.arena, self._mbarrier, size=size)
            for offset, indices in _panels(tile, tensor, corner):
                operands = tensor.root, k.arena, start + offset, self._mbarrier, *indices
                k.add(tensor_ops.TensorLoad, *operands, map=described, members=members)

    def gather(
        self, tile: SharedTile, root: Value, source: Callable[[Place], tuple[Size, Size]]
    ) -> None:
        """For each vector, `source` gives an aligned offset in the root and how many elements to
        take from there, perhaps none. The rest are zeros."""
        k, size = self.k, tile.dtype.itemsize
        assert self._ring.by_threads, "one thread fills this ring"
        self._ring.has_async_copies = True
        for exists, place in vector_places(k, tile):
            with k.b.when(exists):
                (start, count), offset = source(place), tile.offset(k.b, *place)
                k.add(tensor_ops.AsyncCopy, k.arena, offset, root, start * size, count * size)

    def compute(self, tile: SharedTile, elements: Callable[[list[Place]], list[Value]]) -> None:
        """Fill a tile with what `elements` gives for the vectors that start at these places."""
        k, width = self.k, VECTOR_BYTES // tile.dtype.itemsize
        assert self._ring.by_threads, "one thread fills this ring"
        self.has_writes = True
        shares = list(vector_places(k, tile))
        assert all(k.b.truth(exists) for exists, _ in shares), "the threads do not divide the tile"
        values = elements([place for _, place in shares])
        for number, (_, place) in enumerate(shares):
            k.write(tile, *place, *values[number * width : (number + 1) * width])


def _panels(
    tile: SharedTile, tensor: GlobalTensor, corner: Sequence[Size]
) -> Iterator[tuple[int, list[Size]]]:
    """Each panel's distance from the first, and its corner on the axes of the tensor map."""
    for number, first in enumerate(range(0, tile.length, tile.panel_length)):
        indices = [*corner[:-1], corner[-1] + first]
        yield number * tile.panel_bytes, [indices[axis] for axis in tensor.moving_axes]


def _source(
    k: TileKernel,
    tensor: GlobalTensor,
    corner: Sequence[Size],
    lines: Sequence[int],
    steps: Sequence[int],
    place: Place,
) -> tuple[Size, Size]:
    """The offset in an array of one vector of a box, and how many of its elements are inside."""
    b, type_ = k.b, tensor.type
    moves = [index * step for index, step in zip(b.unflatten(place[0], lines), steps, strict=True)]
    indices = [first + move for first, move in zip(corner, [*moves, place[1]], strict=True)]
    tests = [
        test
        for axis in tensor.moving_axes
        for test in (
            b.compare("greater_equal", indices[axis], 0),
            b.compare("less", indices[axis], type_.shape[axis]),
        )
    ]
    width, is_inside = VECTOR_BYTES // type_.dtype.itemsize, b.tree("bitwise_and", tests)
    length = type_.shape[-1]
    is_whole = isinstance(length, int) and length % width == 0
    count = width if is_whole else b.size_function("minimum", length - indices[-1], width)
    return b.where(is_inside, type_.offset_of(indices), type_.offset), b.where(is_inside, count, 0)


@contextlib.contextmanager
def storing(
    k: TileKernel, tile: SharedTile, tensor: GlobalTensor, corner: Sequence[Size]
) -> Iterator[None]:
    """A consumer writes its own tile in the body, and then all that is inside the array goes there.

    The array's lines are whole vectors. Call `finish_stores` before the consumer ends.
    """
    b, outer = k.b, tensor.type.ndim - 1
    lines, steps = [*[1] * (outer - 1), tile.lines], [1] * outer
    finish_stores(k)
    k.warpgroup_barrier()
    yield
    k.publish()
    k.warpgroup_barrier()
    if k.is_hopper:
        described = k.map_of(tensor, tile, lines, steps)
        with k.one_thread():
            for offset, indices in _panels(tile, tensor, corner):
                operands = tensor.root, k.arena, tile.start + tile.corner + offset, *indices
                k.add(tensor_ops.TensorStore, *operands, map=described)
            k.add(tensor_ops.StoresCommit)
        return
    for exists, place in vector_places(k, tile):
        start, count = _source(k, tensor, corner, lines, steps, place)
        with b.when(b.combine("bitwise_and", exists, b.compare("greater", count, 0))):
            b.write(tensor.root, start, *k.read(tile, *place, VECTOR_BYTES // tile.dtype.itemsize))


def finish_stores(k: TileKernel) -> None:
    if k.is_hopper:
        with k.one_thread():
            k.add(tensor_ops.StoresWait, pending=0)
