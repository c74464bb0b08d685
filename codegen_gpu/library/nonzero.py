"""The positions of a mask's true elements, in two passes.

The first counts those of each span. In the second, a group adds up the counts before its span, and
ranks its elements a tile at a time. A thread's flags lie a wave apart, so that all accesses
coalesce, and are the bytes of one number, so that a single scan of the wave ranks them all.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence

import numpy as np

from framejit import ir
from framejit.codegen_gpu.hardware import GROUP_THREADS
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder, Team
from framejit.compiler import tuning
from framejit.ir import PY_INT, ScalarType, Value
from framejit.shapes import Size

_PACKED = np.dtype(np.uint64)
_FLAGS = _PACKED.itemsize  # of one thread in one tile
_TILE = _FLAGS * GROUP_THREADS


def plan_nonzero(b: KernelBuilder, node: ir.Nonzero) -> None:
    b.allocate(node.result)
    _Ranking(b, node.mask, node.result).plan()


class _Ranking:
    def __init__(self, b: KernelBuilder, mask: Value, positions: Value) -> None:
        self.b, self.mask, self.positions, self.size = b, mask, positions, mask.array.size
        self.tiles = b.divide_up(self.size, _TILE)
        self.spans = b.size_function("minimum", self.tiles, tuning.GPU_MASK_SPANS)
        self.tiles_each = b.divide_up(self.tiles, tuning.GPU_MASK_SPANS)

    def plan(self) -> None:
        b, zero = self.b, self.b.const(np.int64(0))
        counts = b.empty(np.int64, [self.spans])
        is_one_span = self.spans == 1

        def count_tile(k: Size, totals: Sequence[Value]) -> list[Value]:
            flags = (b.converted(flag, zero.dtype) for _, flag in self.flags(span, k))
            return [b.tree("add", [*totals, *flags])]

        def add_earlier(k: Size, totals: Sequence[Value]) -> list[Value]:
            count = b.read(counts, k * GROUP_THREADS + b.thread, zero.dtype)
            return [b.combine("add", *totals, *count)]

        if not is_one_span:
            with b.teams("nonzero", self.spans, GROUP_THREADS) as (span, team):
                (total,) = b.team_totals(
                    team, ["add"], b.rolled(self.tiles_each, [zero], count_tile)
                )
                with b.when(b.compare("equal", b.thread, 0)):
                    b.write(counts, span, total)
        with b.teams("nonzero", self.spans, GROUP_THREADS) as (span, team):
            before: Sequence[Value] = [zero]
            if not is_one_span:
                rounds = b.divide(span + GROUP_THREADS - 1 - b.thread, GROUP_THREADS)
                before = b.team_totals(team, ["add"], b.rolled(rounds, before, add_earlier))
            b.rolled(self.tiles_each, before, functools.partial(self.rank_tile, team, span))

    def flags(self, span: Size, tile: Size) -> list[tuple[Size, Value]]:
        """This thread's positions, each with whether it is in the mask and true there."""
        b, wave, mask, found = self.b, self.b.target.wave, self.mask, []
        first = (span * self.tiles_each + tile) * _TILE + b.remainder(b.thread, wave)
        first += b.divide(b.thread, wave) * wave * _FLAGS
        for position in (first + k * wave for k in range(_FLAGS)):
            nearest = b.size_function("minimum", position, self.size - 1)
            flag = b.read(mask.root, mask.array.offset + nearest, mask.dtype)[0]
            is_inside = b.compare("less", position, self.size)
            found.append((position, b.combine("bitwise_and", flag, is_inside)))
        return found

    def rank_tile(self, team: Team, span: Size, tile: Size, before: Sequence[Value]) -> list[Value]:
        """Writes its positions after those `before` it, and gives how many there are then."""
        b, wave, flags = self.b, self.b.target.wave, self.flags(span, tile)
        lane, own_wave = b.remainder(b.thread, wave), b.divide(b.thread, wave)
        shifts = [b.const(np.uint64(8 * k)) for k in range(_FLAGS)]
        bytes_ = (b.converted(flag, _PACKED) for _, flag in flags)
        ranks = b.tree("add", list(map(functools.partial(b.combine, "shift_left"), bytes_, shifts)))
        for gap in (1 << bit for bit in range(wave.bit_length() - 1)):
            earlier = b.shuffle(ranks, b.size_function("maximum", lane - gap, 0))
            choice = [
                b.compare("greater_equal", lane, gap),
                b.combine("add", ranks, earlier),
                ranks,
            ]
            ranks = b.scalar("where", choice, ScalarType(_PACKED))

        def unpacked(packed: Value) -> list[Size]:
            shifted = (b.combine("shift_right", packed, shift) for shift in shifts)
            return [b.size(b.converted(each, np.dtype(np.uint8))) for each in shifted]

        totals = unpacked(b.shuffle(ranks, wave - 1))
        of_waves = b.local(team.size // wave * PY_INT.dtype.itemsize, shared=True)
        with b.when(b.compare("equal", lane, 0)):
            b.write(of_waves, own_wave, b.size_value(sum(totals)))
        b.barrier()
        counts = [b.read(of_waves, k, PY_INT.dtype)[0] for k in range(team.size // wave)]
        b.barrier()
        start = b.size(before[0])
        for k, count in enumerate(counts):
            choice = [b.compare("less", k, own_wave), count, b.const(np.int64(0))]
            start += b.size(b.scalar("where", choice, ScalarType(count.dtype)))
        for (position, flag), rank, total in zip(flags, unpacked(ranks), totals, strict=True):
            with b.when(flag):
                b.write(self.positions, start + rank - 1, b.size_value(position))
            start += total
        return [b.tree("add", [*before, *counts])]
