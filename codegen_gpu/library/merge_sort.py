"""A stable sort of short or few rows of unsigned keys, in far fewer launches than a radix sort.

Tiles are sorted in shared memory by a bitonic network, several rows to a tile if they are short.
Each further launch merges pairs of runs: a key's place is its own rank plus its rank in the other
run, which a bisection finds.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from framejit import shapes
from framejit.codegen_gpu.hardware import GROUP_THREADS
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.notation import Items, expr, holds, index_of
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.ir import Value
from framejit.mathlib.expression import Expr, call, where
from framejit.shapes import Size

_INDEX = np.dtype(np.uint32)


def plan_merge_sort(b: KernelBuilder, arrays: Sequence[Value]) -> None:
    """Sort the rows of `keys[0]`, and put their positions in `indices[0]`, if that is given.

    The other halves are spare.
    """
    _, *others, length = arrays[0].shape
    rows, items = shapes.product(others), [Items.of(b, array) for array in arrays]
    tile = 2 * GROUP_THREADS if estimate(length) <= 2 * GROUP_THREADS else tuning.GPU_SORTED_TILE
    passes = b.doublings(b.divide_up(length, tile))
    _sort_tiles(b, items, rows, length, tile, b.remainder(passes, 2) * rows * length)
    if passes != 0:
        with b.counting(passes) as number:
            source = b.remainder(passes - number, 2)
            _merge(b, items, rows, length, tile.bit_length() - 1 + number, source)


def _sort_tiles(
    b: KernelBuilder, arrays: list[Items], rows: Size, length: Size, tile: int, destination: Size
) -> None:
    levels = b.doublings(b.size_function("minimum", length, tile))
    per_row, per_group = b.divide_up(length, tile), index_of(expr(b, tile) >> expr(b, levels))
    with b.launch("sort_tiles", b.divide(rows * per_row + per_group - 1, per_group)) as group:
        staged = [Items.shared(b, array.dtype, tile) for array in arrays]

        def located(k: Size) -> tuple[Size, Size, Size, Value]:
            """A slot, its row and position, and whether there is a key."""
            slot = k * GROUP_THREADS + b.thread
            own = expr(b, slot) >> expr(b, levels)
            row, part = b.unflatten(group * per_group + index_of(own), [rows + tile, per_row])
            position = part * tile + slot - index_of(own << expr(b, levels))
            is_real = holds(b, "less", row, rows) & holds(b, "less", position, length)
            return slot, row, position, is_real.value

        with b.counting(tile // GROUP_THREADS) as k:
            slot, row, position, is_real = located(k)
            staged[0][slot] = -1  # the greatest key, which its position puts after any real one
            with b.when(is_real):
                staged[0][slot] = arrays[0][row * length + position]
            for positions in staged[1:]:
                positions[slot] = expr(b, position, _INDEX)
        b.barrier()
        with b.counting(levels) as level, b.counting(level + 1) as step:
            gap = expr(b, 1, _INDEX) << expr(b, level - step, _INDEX)
            # A level's first step pairs the ends of two runs, so that all runs can ascend.
            toggled = where(holds(b, "equal", step, 0), gap + gap - 1, gap)
            pairs = [expr(b, b.thread + k, _INDEX) for k in range(0, tile // 2, GROUP_THREADS)]
            lows = [pair + (pair & -gap) for pair in pairs]
            _exchange(staged, [(low, low ^ toggled) for low in lows])
            b.barrier()
        with b.counting(tile // GROUP_THREADS) as k:
            slot, row, position, is_real = located(k)
            with b.when(is_real):
                for array, items in zip(arrays, staged, strict=True):
                    array[destination + row * length + position] = items[slot]


def _exchange(staged: list[Items], pairs: list[tuple[Expr, Expr]]) -> None:
    """Put each pair of slots in order. All the loads come first, so that their waits overlap."""
    loaded = [[(items[low], items[high]) for items in staged] for low, high in pairs]
    for (low, high), (keys, *carried) in zip(pairs, loaded, strict=True):
        is_wrong = keys[0] > keys[1]
        for positions in carried:
            is_wrong = is_wrong | (keys[0] == keys[1]) & (positions[0] > positions[1])
        with low.builder.when(is_wrong.value):
            for items, (first, second) in zip(staged, (keys, *carried), strict=True):
                items[low], items[high] = second, first


def _merge(
    b: KernelBuilder, arrays: list[Items], rows: Size, length: Size, run_bits: Size, source: Size
) -> None:
    keys, half = arrays[0], rows * length
    with b.teams("sort_merge", half) as (number, _):
        row, position = b.unflatten(number, [rows, length])
        start, key = source * half + row * length, keys[source * half + number]
        own, end = expr(b, position, _INDEX), expr(b, length, _INDEX)
        run = own.like(1) << expr(b, run_bits, _INDEX)
        other = call("minimum", (own ^ run) & -run, end)
        count, follows = call("minimum", run, end - other), own & run != 0

        def bisect(k: Size, found: Sequence[Value]) -> list[Value]:
            known = Expr(b, found[0])
            tried = known + (run >> expr(b, k, _INDEX))
            rival = keys[start + index_of(call("minimum", other + tried, end) - 1)]
            is_before = (rival < key) | follows & (rival == key)
            return [where((tried <= count) & is_before, tried, known).value]

        (rank,) = b.rolled(run_bits + 1, [own.like(0).value], bisect)
        place = (1 - source) * half + row * length + index_of((own & ~run) + Expr(b, rank))
        keys[place] = key
        for positions in arrays[1:]:
            positions[place] = positions[source * half + number]
