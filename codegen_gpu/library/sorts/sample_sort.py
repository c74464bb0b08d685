"""A sort of long rows that moves each key twice, where a radix sort does so for each of its bytes.

A sorted sample gives splitters, which cut a row into buckets of about half what a group can hold.
Each tile of the row is put in the order of its buckets. A group then collects one bucket's pieces
from all the tiles, and sorts them in shared memory. Equal keys are told apart by their positions,
so the buckets are even whatever the data, and the order in which atomics happen leaves no trace.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np

from framejit import shapes
from framejit.codegen_gpu.hardware import GROUP_THREADS, VECTOR_BYTES, GpuTarget
from framejit.codegen_gpu.kernels import gpu_ops, tensor_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.notation import Items, expr, holds, index_of
from framejit.codegen_gpu.library.sorts.group_sort import (
    BINS_PER_THREAD,
    INDEX,
    Group,
    Item,
    item_at,
    precedes,
    put_item,
    sort_in_group,
)
from framejit.codegen_gpu.library.sorts.merge_sort import count_before, merge_item, sort_tiles
from framejit.compiler import tuning
from framejit.ir import ArrayType, DType, Value
from framejit.mathlib.expression import Expr, call, where
from framejit.shapes import Size

LAYERS = 3  # of each array: the keys, room for merging, and the tiles in the order of their buckets
_PLACE, _PAIR = np.dtype(np.uint16), np.dtype(np.uint64)  # in a tile, and two indices in one
_SAMPLE_TILE = 4 * GROUP_THREADS
_COLLECTED = 4  # items whose loads a thread has in flight at once
_TOTALS_BYTES = 512  # of shared memory, for a group's sums


class Layout(NamedTuple):
    threads: int  # a power of two
    share: int  # items for each thread
    counters: int  # of buckets, for each thread: a power of two

    @property
    def tile(self) -> int:
        return self.threads * self.share

    @property
    def bucket(self) -> int:
        """Its mean length."""
        return self.tile // 2

    @property
    def most_buckets(self) -> int:
        """The last is for what lies past the row's end."""
        return self.threads * self.counters

    @property
    def longest_row(self) -> int:
        return (self.most_buckets - 1) * self.bucket

    def arena_bytes(self, dtypes: Sequence[DType]) -> int:
        tree = self.most_buckets * (dtypes[0].itemsize + INDEX.itemsize)
        size = max((self.tile + 1) * sum(dtype.itemsize for dtype in dtypes), tree)
        return -(-size // VECTOR_BYTES) * VECTOR_BYTES

    def shared_bytes(self, dtypes: Sequence[DType]) -> int:
        counters = self.most_buckets + BINS_PER_THREAD * self.threads
        return self.arena_bytes(dtypes) + counters * INDEX.itemsize + _TOTALS_BYTES


def layout_for(target: GpuTarget, dtypes: Sequence[DType], length: int) -> Layout | None:
    """None if the rows are too long, or if a group has too little shared memory."""
    for counters in tuning.GPU_BUCKETS_PER_THREAD if target.language == "ptx" else ():
        layout = Layout(*tuning.GPU_SAMPLE_SORT_TILE, counters)
        if length <= layout.longest_row and layout.shared_bytes(dtypes) <= target.shared_bytes:
            return layout
    return None


def plan_sample_sort(
    layout: Layout, selects: bool, b: KernelBuilder, arrays: Sequence[Value]
) -> None:
    """Sort the rows of `keys[0]`, and put their positions in `indices[0]`, if that is given.

    If it `selects`, the last array has ranks, and only the keys at those are sure to be in place.
    """
    sort = _SampleSort(b, layout, arrays[: len(arrays) - selects])
    sort.choose_splitters()
    sort.order_tiles()
    sort.sort_buckets(arrays[-1] if selects else None)


class _SampleSort:
    def __init__(self, b: KernelBuilder, layout: Layout, arrays: Sequence[Value]) -> None:
        self.b, self.layout, self.arrays = b, layout, [Items.of(b, array) for array in arrays]
        _, *others, self.length = arrays[0].shape
        self.rows, self.keys = shapes.product(others), self.arrays[0]
        self.group = Group(b, layout.threads, layout.share)
        self.tiles = b.divide_up(self.length, layout.tile)
        self.buckets = b.divide_up(self.length, layout.bucket)
        self.samples = self.buckets * tuning.GPU_SAMPLES_PER_BUCKET
        self.splitters = self.new_items(self.rows * self.buckets)  # the last before each bucket
        # By row and tile: where each bucket starts in the tile, and where the last one ends.
        self.starts = Items.of(b, b.empty(_PLACE, [self.rows * self.tiles * (self.buckets + 1)]))

    def new_items(self, count: Size) -> list[Items]:
        return [Items.of(self.b, self.b.empty(each, [count])) for each in (self.keys.dtype, INDEX)]

    def row_start(self, row: Size, layer: Size) -> Size:
        return (layer * self.rows + row) * self.length

    def in_arena(self, arena: Value, count: int, arrays: Sequence[Items]) -> list[Items]:
        """Room for so many items. Positions are no wider than the keys, which they follow."""
        skipped = count * self.keys.dtype.itemsize // INDEX.itemsize
        return [Items(self.b, arena, x.dtype, k * skipped) for k, x in enumerate(arrays)]

    @contextlib.contextmanager
    def launch(self, kind: str, groups: Size) -> Iterator[tuple[Size, Value]]:
        """Gives the group's number and its arena. It waits often, so others must run meanwhile."""
        b, dtypes = self.b, [array.dtype for array in self.arrays]
        type_ = ArrayType.dense(np.uint8, [self.layout.arena_bytes(dtypes)])
        with b.launch(kind, groups, self.layout.threads) as group:
            yield group, b.emit(tensor_ops.SharedArena, [], type_)
        launch = b.scope.region.nodes[-1]
        assert isinstance(launch, gpu_ops.Launch)
        fitting = b.target.shared_bytes // self.layout.shared_bytes(dtypes)
        launch.occupancy = min(tuning.GPU_SORTING_GROUPS, fitting)

    # Splitters

    def sampled_position(self, number: Size) -> Size:
        """An even stride would sample one column of an image, or one phase of a wave."""
        b, mixed = self.b, expr(self.b, number, INDEX) * 0x9E3779B1
        mixed = (mixed ^ mixed >> 15) * 0x85EBCA6B
        stride = b.size_function("maximum", b.divide(self.length, self.samples), 1)
        step = b.remainder(index_of(mixed ^ mixed >> 13), stride)
        return b.divide(number * self.length, self.samples) + step

    def choose_splitters(self) -> None:
        """Runs of the sample are sorted. A key's rank is the sum of its ranks in all of them."""
        b, wave, samples = self.b, self.b.target.wave, self.samples
        keys, numbers = sample = self.new_items(self.rows * samples)

        def sampled(row: Size, number: Size) -> Expr:
            return self.keys[self.row_start(row, 0) + self.sampled_position(number)]

        sort_tiles(b, sampled, sample, self.rows, samples, _SAMPLE_TILE)
        waves, parts = GROUP_THREADS // wave, b.divide_up(samples, wave)
        with b.launch("sort_splitters", self.rows * parts) as group:
            row, part = b.unflatten(group, [self.rows, parts])
            own_wave, lane = b.unflatten(b.thread, [waves, wave])
            place = b.size_function("minimum", part * wave + lane, samples - 1)
            key, own_run = keys[row * samples + place], b.divide(place, _SAMPLE_TILE)

            def add_rank(k: Size, totals: Sequence[Value]) -> list[Value]:
                run = k * waves + own_wave
                count = b.size_function("minimum", samples - run * _SAMPLE_TILE, _SAMPLE_TILE)
                span = row * samples + run * _SAMPLE_TILE, expr(b, count, INDEX)
                follows, bits = holds(b, "less", run, own_run), _SAMPLE_TILE.bit_length() - 1
                rank = count_before([keys], *span, [key], follows, bits)
                own = expr(b, b.remainder(place, _SAMPLE_TILE), INDEX)
                rank = where(holds(b, "equal", run, own_run), own, rank)
                return [(Expr(b, totals[0]) + rank).value]

            runs = b.divide(b.divide_up(samples, _SAMPLE_TILE) + waves - 1 - own_wave, waves)
            ranks = Items.shared(b, INDEX, GROUP_THREADS)
            ranks[b.thread] = Expr(b, b.rolled(runs, [expr(b, 0, INDEX).value], add_rank)[0])
            b.barrier()
            rank = b.size(b.tree("add", [ranks[k * wave + lane].value for k in range(waves)]))
            bucket, excess = b.unflatten(rank, [self.buckets + 1, tuning.GPU_SAMPLES_PER_BUCKET])
            splits = holds(b, "equal", excess, 0) & holds(b, "less", part * wave + lane, samples)
            with b.when((splits & holds(b, "equal", own_wave, 0)).value):
                position = self.sampled_position(index_of(numbers[row * samples + place]))
                splitter = key, expr(b, position, INDEX)
                put_item(self.splitters, row * self.buckets + bucket, splitter)
            b.barrier()

    # Tiles

    def buckets_of(self, arena: Value, row: Size, items: Sequence[Item]) -> list[Expr]:
        """The splitters lie level by level, since a sorted list's middles would share one bank."""
        b, threads = self.b, self.layout.threads
        tree = self.in_arena(arena, self.layout.most_buckets, self.splitters)
        levels, one = b.doublings(self.buckets), expr(b, 1, INDEX)
        leaves = one << expr(b, levels, INDEX)
        with b.counting(b.divide(index_of(leaves) + threads - 1 - b.thread, threads)) as k:
            bucket = k * threads + b.thread
            nearest = row * self.buckets + b.size_function("minimum", bucket, self.buckets - 1)
            is_real, leaf = holds(b, "less", bucket, self.buckets), leaves + expr(b, bucket, INDEX)
            splitter = [where(is_real, part, -1) for part in item_at(self.splitters, nearest)]
            put_item(tree, leaf >> call("popcount", leaf ^ leaf - 1), splitter)
        b.barrier()

        def search(parts: int) -> list[Value]:
            def descend(_: Size, nodes: Sequence[Value]) -> list[Value]:
                turns = (
                    precedes(item_at(tree[:parts], Expr(b, node)), item[:parts]).to(INDEX)
                    for node, item in zip(nodes, items, strict=True)
                )
                return [(Expr(b, x) * 2 + turn).value for x, turn in zip(nodes, turns, strict=True)]

            return b.rolled(levels, [one.value] * len(items), descend)

        # A position matters only if the key equals the splitter at which it last turned left.
        found = [Expr(b, node) for node in search(1)]
        ties = [
            (tree[0][leaf >> call("popcount", leaf ^ leaf + 1)] == key).value
            for leaf, (key, _) in zip(found, items, strict=True)
        ]
        settled = b.branch(
            b.tree("bitwise_or", ties), lambda: search(2), lambda: [leaf.value for leaf in found]
        )
        return [Expr(b, leaf) - leaves for leaf in settled]

    def order_tiles(self) -> None:
        b, layout, length = self.b, self.layout, self.length
        with self.launch("sort_into_buckets", self.rows * self.tiles) as (group, arena):
            row, tile = b.unflatten(group, [self.rows, self.tiles])
            slots = [b.thread + k for k in range(0, layout.tile, layout.threads)]
            positions = [tile * layout.tile + slot for slot in slots]
            nearest = (b.size_function("minimum", position, length - 1) for position in positions)
            items = [(self.keys[self.row_start(row, 0) + k], expr(b, k, INDEX)) for k in nearest]
            counts = Items.shared(b, INDEX, layout.most_buckets)
            for first in range(0, layout.most_buckets, layout.threads):
                counts[first + b.thread] = 0
            buckets = [
                where(holds(b, "less", position, length), bucket, expr(b, self.buckets, INDEX))
                for position, bucket in zip(
                    positions, self.buckets_of(arena, row, items), strict=True
                )
            ]
            one = b.const(INDEX.type(1))
            ranks = [Expr(b, b.atomic("add", counts.root, index_of(k), one)) for k in buckets]
            b.barrier()
            own = [b.thread * layout.counters + k for k in range(layout.counters)]
            for bucket, start in zip(
                own, self.group.scanned([counts[k] for k in own])[0], strict=True
            ):
                counts[bucket] = start
            b.barrier()
            staged = self.in_arena(arena, layout.tile + 1, self.arrays)
            for bucket_of_item, rank, item in zip(buckets, ranks, items, strict=True):
                put_item(staged, counts[bucket_of_item] + rank, item[: len(staged)])
            with self.group.each_of(self.buckets + 1) as bucket:
                self.starts[group * (self.buckets + 1) + bucket] = counts[bucket].to(_PLACE)
            b.barrier()
            for slot, position in zip(slots, positions, strict=True):
                with b.when(b.compare("less", position, length)):
                    put_item(self.arrays, self.row_start(row, 2) + position, item_at(staged, slot))
            b.barrier()

    # Buckets

    def find_pieces(self, row: Size, bucket: Size) -> tuple[list[Items], Size, Size]:
        """Tables by tile, and the bucket's first rank and length.

        They tell where the tile's piece starts in the bucket, and how much further on in the row.
        """
        b, layout = self.b, self.layout
        tiles = [b.thread * (layout.counters // 2) + k for k in range(layout.counters // 2)]
        pieces = []
        for tile in tiles:
            line = row * self.tiles + b.size_function("minimum", tile, self.tiles - 1)
            start, end = (self.starts[line * (self.buckets + 1) + bucket + k] for k in range(2))
            piece = start.to(_PAIR) << 32 | (end - start).to(_PAIR)
            pieces.append(where(holds(b, "less", tile, self.tiles), piece, 0))
        sums, total = self.group.scanned(pieces)
        tables = [Items.shared(b, INDEX, layout.most_buckets // 2) for _ in range(2)]
        for tile, piece, before in zip(tiles, pieces, sums, strict=True):
            position = expr(b, tile * layout.tile, INDEX) + (piece >> 32).to(INDEX)
            put_item(tables, tile, [before.to(INDEX), position - before.to(INDEX)])
        b.barrier()
        return tables, index_of((total >> 32).to(INDEX)), index_of(total.to(INDEX))

    def collect(
        self, tables: Sequence[Items], row: Size, first: Size, count: Size, staged: Sequence[Items]
    ) -> None:
        """So many of the bucket's items. A piece may be empty, or as long as its tile."""
        b, threads, (starts, gaps) = self.b, self.layout.threads, tables
        levels = b.doublings(self.tiles)
        with b.counting(b.divide_up(self.group.rounds(count), _COLLECTED)) as round_:
            slots = [(round_ * _COLLECTED + k) * threads + b.thread for k in range(_COLLECTED)]
            nearest = (b.size_function("minimum", slot, count - 1) for slot in slots)
            places = [expr(b, first + slot, INDEX) for slot in nearest]

            def bisect(level: Size, tiles: Sequence[Value]) -> list[Value]:
                step = expr(b, 1, INDEX) << expr(b, levels - 1 - level, INDEX)
                known = [Expr(b, tile) for tile in tiles]
                return [
                    where(starts[tile + step] <= place, tile + step, tile).value
                    for tile, place in zip(known, places, strict=True)
                ]

            tiles = b.rolled(levels, [expr(b, 0, INDEX).value] * _COLLECTED, bisect)
            items = [
                item_at(self.arrays, self.row_start(row, 2) + index_of(place + gaps[Expr(b, tile)]))
                for tile, place in zip(tiles, places, strict=True)
            ]
            for slot, item in zip(slots, items, strict=True):
                with b.when(b.compare("less", slot, count)):
                    put_item(staged, slot, item)
        b.barrier()

    def has_any(self, ranks: Value, first: Size, length: Size) -> Value:
        b = self.b

        def step(k: Size, found: Sequence[Value]) -> list[Value]:
            place = b.size(b.read_element(ranks, [k])) - first
            is_inside = holds(b, "greater_equal", place, 0) & holds(b, "less", place, length)
            return [(Expr(b, found[0]) | is_inside).value]

        return b.rolled(ranks.array.size, [b.const(np.False_)], step)[0]

    def bound(self, row: Size, bucket: Size, outermost: int) -> Expr:
        """The key between a bucket and the one before."""
        b, last = self.b, self.buckets - 1
        key = self.splitters[0][row * self.buckets + b.size_function("minimum", bucket, last)]
        is_inner = holds(b, "greater", bucket, 0) & holds(b, "less_equal", bucket, last)
        return where(is_inner, key, outermost)

    def sort_buckets(self, ranks: Value | None) -> None:
        """One bucket in a thousand is too long for the group, which sorts runs and merges those."""
        b, layout = self.b, self.layout
        with self.launch("sort_buckets", self.rows * self.buckets) as (group, arena):
            row, turn = b.unflatten(group, [self.rows, self.buckets])
            # The outermost two have no tight bounds, and take longest. So both start early.
            bucket = b.remainder(turn + self.buckets - 1, self.buckets)
            bounds = self.bound(row, bucket, 0), self.bound(row, bucket + 1, -1)
            staged = self.in_arena(arena, layout.tile + 1, self.arrays)
            tables, first, length = self.find_pieces(row, bucket)
            if ranks is not None:
                length = b.where(self.has_any(ranks, first, length), length, 0)
            runs = b.divide_up(length, layout.tile)
            passes = b.doublings(runs)

            def start(passes_left: Size) -> Size:
                return self.row_start(row, b.remainder(passes_left, 2)) + first

            with b.counting(runs) as run:
                count = b.size_function("minimum", length - run * layout.tile, layout.tile)
                self.collect(tables, row, run * layout.tile, count, staged)
                destination = start(passes) + run * layout.tile

                def deliver(rank: Size, item: Item) -> None:
                    put_item(self.arrays, destination + rank, item)

                sort_in_group(self.group, staged, count, bounds, deliver)
                b.barrier()
            with b.counting(passes) as number:
                run_length = expr(b, layout.tile, INDEX) << expr(b, number, INDEX)
                places = start(passes - number), start(passes - number - 1)
                with self.group.each_of(length) as position:
                    merge_item(self.arrays, len(self.arrays), *places, length, run_length, position)
                b.barrier()
