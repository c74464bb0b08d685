"""A stable sort of short or few rows of unsigned keys, in far fewer launches than a radix sort.

Tiles are sorted in shared memory by a bitonic network, several rows to a tile if they are short.
Each further launch merges pairs of runs: a key's place is its own rank plus its rank in the other
run, which a bisection finds.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence

from framejit import shapes
from framejit.codegen_gpu.hardware import GROUP_THREADS
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.notation import Items, expr, holds, index_of
from framejit.codegen_gpu.library.sorts.group_sort import INDEX, Item, item_at, precedes, put_item
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.ir import Value
from framejit.mathlib.expression import Expr, call, where
from framejit.shapes import Size


def plan_merge_sort(b: KernelBuilder, arrays: Sequence[Value]) -> None:
    """Sort the rows of `keys[0]`, and put their positions in `indices[0]`, if that is given.

    The other halves are spare.
    """
    _, *others, length = arrays[0].shape
    rows, items = shapes.product(others), [Items.of(b, array) for array in arrays]
    tile = 2 * GROUP_THREADS if estimate(length) <= 2 * GROUP_THREADS else tuning.GPU_SORTED_TILE
    passes = b.doublings(b.divide_up(length, tile))

    def key_at(row: Size, position: Size) -> Expr:
        return items[0][row * length + position]

    sort_tiles(b, key_at, items, rows, length, tile, b.remainder(passes, 2) * rows * length)
    if passes == 0:
        return
    with b.counting(passes) as number:
        source = b.remainder(passes - number, 2)
        run = expr(b, tile, INDEX) << expr(b, number, INDEX)
        with b.teams("sort_merge", rows * length) as (place, _):
            row, position = b.unflatten(place, [rows, length])
            starts = [(half * rows + row) * length for half in (source, 1 - source)]
            merge_item(items, 1, starts[0], starts[1], length, run, position)


def sort_tiles(
    b: KernelBuilder,
    key_at: Callable[[Size, Size], Expr],
    arrays: Sequence[Items],
    rows: Size,
    length: Size,
    tile: int,
    destination: Size = 0,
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
                staged[0][slot] = key_at(row, position)
            for positions in staged[1:]:
                positions[slot] = expr(b, position, INDEX)
        b.barrier()
        with b.counting(levels) as level, b.counting(level + 1) as step:
            gap = expr(b, 1, INDEX) << expr(b, level - step, INDEX)
            # A level's first step pairs the ends of two runs, so that all runs can ascend.
            toggled = where(holds(b, "equal", step, 0), gap + gap - 1, gap)
            pairs = [expr(b, b.thread + k, INDEX) for k in range(0, tile // 2, GROUP_THREADS)]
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
    loaded = [(item_at(staged, low), item_at(staged, high)) for low, high in pairs]
    for (low, high), (first, second) in zip(pairs, loaded, strict=True):
        with low.builder.when(precedes(second, first).value):
            put_item(staged, low, second)
            put_item(staged, high, first)


def count_before(
    arrays: Sequence[Items], start: Size, count: Expr, item: Item, follows: Expr, bits: Size
) -> Expr:
    """How many of a sorted run of at most `2**bits` come before an item, which `follows` equals."""
    b = arrays[0].b

    def bisect(k: Size, found: Sequence[Value]) -> list[Value]:
        known = Expr(b, found[0])
        tried = known + (count.like(1) << expr(b, bits - k, INDEX))
        rival = item_at(arrays, start + index_of(call("minimum", tried, count)) - 1)
        is_before = precedes(rival, item) | follows & ~precedes(item, rival)
        return [where((tried <= count) & is_before, tried, known).value]

    return Expr(b, b.rolled(bits + 1, [count.like(0).value], bisect)[0])


def merge_item(
    arrays: Sequence[Items],
    compared: int,
    source: Size,
    destination: Size,
    length: Size,
    run: Expr,
    position: Size,
) -> None:
    """Move an item to its place in a pair of runs. The first `compared` arrays give the order."""
    b, item = arrays[0].b, item_at(arrays, source + position)
    own, end = expr(b, position, INDEX), expr(b, length, INDEX)
    number = call("quotient", own, run)
    follows, other = number & 1 != 0, call("minimum", (number ^ 1) * run, end)
    span = source + index_of(other), call("minimum", run, end - other)
    bits = b.doublings(index_of(run))
    rank = count_before(arrays[:compared], *span, item[:compared], follows, bits)
    put_item(arrays, destination + index_of(where(follows, own - run, own) + rank), item)
