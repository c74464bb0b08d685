"""A stable radix sort of long rows of unsigned keys, from the lowest byte to the highest.

A pass counts each tile's digits, sums the counts, and then moves each tile's keys. The last kernel
first orders its tile in shared memory, so that neighbouring threads write neighbouring keys. One
kernel could do all three if each tile waited for the one before, but Metal does not promise that
the one before ever runs.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from framejit import shapes
from framejit.codegen_gpu.hardware import GROUP_THREADS
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder, Team
from framejit.codegen_gpu.kernels.notation import Items, expr, holds, index_of, sums_before
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.ir import Value
from framejit.mathlib.expression import Expr, call, where
from framejit.shapes import Size

_DIGIT_BITS = 8
_DIGITS = GROUP_THREADS  # so that each has a thread
_COUNT, _PLACE = np.dtype(np.uint32), np.dtype(np.uint16)  # in a row, and in a tile


def plan_radix_sort(
    key_bytes: int, b: KernelBuilder, arrays: Sequence[Value], low: Value, spread: Value
) -> None:
    """Sort the rows of `keys[0]`, and those of `indices[0]` with them. Layer 1 is spare.

    No key is below `low`, or more than `spread` above it. `key_bytes` is even.
    """
    with b.counting(key_bytes) as number:
        one_pass = _Pass(b, arrays, number, low, spread)
        one_pass.count()
        one_pass.sum_counts()
        one_pass.move()


class _Pass:
    def __init__(
        self, b: KernelBuilder, arrays: Sequence[Value], number: Size, low: Value, spread: Value
    ) -> None:
        self.b, self.low, self.spread = b, Expr(b, low), Expr(b, spread)
        self.keys, *self.carried = (Items.of(b, array) for array in arrays)
        _, *others, self.length = arrays[0].shape
        self.rows, dtype = shapes.product(others), self.keys.dtype
        self.share = tuning.GPU_RADIX_KEYS[dtype.itemsize]
        self.tile = self.share * GROUP_THREADS
        self.tiles = b.divide_up(self.length, self.tile)
        odd, half = b.remainder(number, 2), self.rows * self.length
        self.source, self.destination = odd * half, (1 - odd) * half
        self.shift = expr(b, number * _DIGIT_BITS, dtype)
        self.shift_of_pair = expr(b, (number - odd) * _DIGIT_BITS, dtype)
        # By row and digit, and then by tile. They become the sums of the earlier tiles'.
        self.counts = Items.of(b, b.empty(_COUNT, [self.rows * _DIGITS * self.tiles]))
        self.totals = Items.of(b, b.empty(_COUNT, [self.rows * _DIGITS]))

    def is_needed(self) -> Value:
        """Passes are skipped in pairs, so that the keys end where they began."""
        return (self.spread >> self.shift_of_pair != 0).value

    def digit(self, key: Expr) -> Expr:
        return ((key - self.low) >> self.shift).to(_COUNT) & _DIGITS - 1

    def loaded(self, items: Items, row: Size, positions: Sequence[Size]) -> list[Expr]:
        """Past the end of the row, its last."""
        start, last = self.source + row * self.length, self.length - 1
        return [items[start + self.b.size_function("minimum", k, last)] for k in positions]

    def count(self) -> None:
        b = self.b
        with b.launch("radix_count", self.rows * self.tiles) as group, b.when(self.is_needed()):
            row, tile = b.unflatten(group, [self.rows, self.tiles])
            first = tile * self.tile + b.thread
            positions = [first + k for k in range(0, self.tile, GROUP_THREADS)]
            keys, seen = self.loaded(self.keys, row, positions), Items.shared(b, _COUNT, _DIGITS)
            seen[b.thread] = 0
            b.barrier()
            for position, key in zip(positions, keys, strict=True):
                with b.when(b.compare("less", position, self.length)):
                    b.atomic("add", seen.root, index_of(self.digit(key)), b.const(_COUNT.type(1)))
            b.barrier()
            self.counts[(row * _DIGITS + b.thread) * self.tiles + tile] = seen[b.thread]

    def sum_counts(self) -> None:
        b, tiles = self.b, self.tiles
        size = GROUP_THREADS if estimate(tiles) > 2 * b.target.wave else b.target.wave
        with (
            b.teams("radix_sum", self.rows * _DIGITS, size) as (line, team),
            b.when(self.is_needed()),
        ):
            width = b.divide_up(tiles, size)
            first = line * tiles + team.rank * width
            own = b.size_function("minimum", width, tiles - team.rank * width)

            def add(k: Value, sums: list[Value]) -> list[Value]:
                return [(self.counts[first + b.size(k)] + Expr(b, sums[0])).value]

            def replace(k: Value, sums: list[Value]) -> list[Value]:
                following = add(k, sums)
                self.counts[first + b.size(k)] = Expr(b, sums[0])
                return following

            (part,) = b.for_loop(own, [b.const(_COUNT.type(0))], add)
            before, total = sums_before(b, team, Expr(b, part))
            b.for_loop(own, [before.value], replace)
            with b.when(b.compare("equal", team.rank, 0)):
                self.totals[line] = total
            b.barrier(size)

    def move(self) -> None:
        b, wave = self.b, self.b.target.wave
        with b.launch("radix_move", self.rows * self.tiles) as group, b.when(self.is_needed()):
            row, tile = b.unflatten(group, [self.rows, self.tiles])
            own_wave, lane = b.unflatten(b.thread, [GROUP_THREADS // wave, wave])
            first = tile * self.tile + own_wave * wave * self.share + lane
            positions = [first + k * wave for k in range(self.share)]
            # What lies past the end has the last digit, and so stays last in its tile.
            keys = [
                where(holds(b, "less", position, self.length), key, self.low - 1)
                for position, key in zip(
                    positions, self.loaded(self.keys, row, positions), strict=True
                )
            ]
            line = row * _DIGITS + b.thread
            total, earlier = self.totals[line], self.counts[line * self.tiles + tile]
            places, start_in_tile = self.places_in_tile(keys, own_wave, lane)
            start_in_row, _ = sums_before(b, Team(GROUP_THREADS, b.thread), total)
            offsets = Items.shared(b, _COUNT, _DIGITS)
            offsets[b.thread] = start_in_row + earlier - start_in_tile
            staging = Items.shared(b, self.keys.dtype, self.tile).root
            slots = [b.thread + k for k in range(0, self.tile, GROUP_THREADS)]
            targets: list[Expr] = []
            for items in (self.keys, *self.carried):
                staged = Items(b, staging, items.dtype)
                given = keys if items is self.keys else self.loaded(items, row, positions)
                for place, item in zip(places, given, strict=True):
                    staged[place] = item
                b.barrier()
                for k, slot in enumerate(slots):
                    item = staged[slot]
                    if items is self.keys:
                        targets.append(offsets[self.digit(item)] + expr(b, slot, _COUNT))
                    with b.when(b.compare("less", tile * self.tile + slot, self.length)):
                        items[self.destination + row * self.length + index_of(targets[k])] = item
                b.barrier()

    def places_in_tile(
        self, keys: Sequence[Expr], own_wave: Size, lane: Size
    ) -> tuple[list[Expr], Expr]:
        """Where each key goes, and where those with this thread's digit start."""
        b, waves = self.b, GROUP_THREADS // self.b.target.wave
        seen = Items.shared(b, _PLACE, waves * _DIGITS)  # by each wave, of each digit
        columns = [k * _DIGITS + b.thread for k in range(waves)]
        for column in columns:
            seen[column] = 0
        b.barrier()
        counters = [own_wave * _DIGITS + index_of(self.digit(key)) for key in keys]
        ranks = []
        for key, counter in zip(keys, counters, strict=True):
            peers = self.lanes_with(self.digit(key))
            lower_lanes = (peers.like(1) << expr(b, lane, peers.dtype)) - 1
            ahead, before = call("popcount", peers & lower_lanes).to(_PLACE), seen[counter]
            b.barrier(b.target.wave)
            with b.when((ahead == 0).value):
                seen[counter] = before + call("popcount", peers).to(_PLACE)
            b.barrier(b.target.wave)
            ranks.append(before + ahead)
        b.barrier()
        sums = [expr(b, 0, _COUNT)]
        for column in columns:
            sums.append(sums[-1] + seen[column].to(_COUNT))
        start, _ = sums_before(b, Team(GROUP_THREADS, b.thread), sums.pop())
        for column, before in zip(columns, sums, strict=True):
            seen[column] = (start + before).to(_PLACE)
        b.barrier()
        return [seen[counter] + rank for counter, rank in zip(counters, ranks, strict=True)], start

    def lanes_with(self, digit: Expr) -> Expr:
        """A bit for each lane of the wave that has the same digit."""
        b, agreements = self.b, []
        for bit in range(_DIGIT_BITS):
            is_set = digit & 1 << bit != 0
            votes = Expr(b, b.ballot(is_set.value))
            agreements.append(where(is_set, votes, ~votes).value)
        return Expr(b, b.tree("bitwise_and", agreements))
