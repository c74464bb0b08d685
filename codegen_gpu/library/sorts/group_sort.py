"""Sorting the items in one group's shared memory.

Keys that are spread fairly evenly are dealt into bins, a few to each, and ranked within those. Any
others are merged, which takes four times the instructions: each thread sorts its share in
registers, and then for each pair of runs bisects for where its share of the merged run begins.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder, Team
from framejit.codegen_gpu.kernels.notation import Items, expr, index_of, sums_before
from framejit.ir import Value
from framejit.mathlib.expression import Expr, call, repeat, where
from framejit.ops.reduce.networks import comparisons
from framejit.shapes import Size

INDEX = np.dtype(np.uint32)
Item = Sequence[Expr]  # a key, and perhaps the position that it came from
BINS_PER_THREAD = 4
_FRACTION_BITS = 19  # of a key's place between the bounds. Times the bins, it fits in an index.
_FULLEST_BIN = 32  # items, beyond which comparing all pairs is slower than merging
_CROWDED = 1 << 16  # stands for the size of such a bin, and is more than any group holds


def precedes(x: Item, y: Item) -> Expr:
    return x[0] < y[0] if len(x) == 1 else (x[0] < y[0]) | (x[0] == y[0]) & (x[1] < y[1])


def item_at(arrays: Sequence[Items], index: Size | Expr) -> Item:
    return [array[index] for array in arrays]


def put_item(arrays: Sequence[Items], index: Size | Expr, item: Item) -> None:
    for array, part in zip(arrays, item, strict=True):
        array[index] = part


def _either(condition: Expr, then: Item, otherwise: Item) -> Item:
    return [where(condition, x, y) for x, y in zip(then, otherwise, strict=True)]


class Group(NamedTuple):
    b: KernelBuilder
    threads: int
    share: int  # items for each thread, at most. If odd, their first ones lie in different banks.

    def rounds(self, count: Size) -> Size:
        """How many of so many items are this thread's, if they are dealt out in turn."""
        return self.b.divide(count + self.threads - 1 - self.b.thread, self.threads)

    @contextlib.contextmanager
    def each_of(self, count: Size) -> Iterator[Size]:
        with self.b.counting(self.rounds(count)) as k:
            yield k * self.threads + self.b.thread

    def scanned(self, terms: Sequence[Expr]) -> tuple[list[Expr], Expr]:
        """The sum before each term, where each thread has its own few in a row, and that of all."""
        sums = [terms[0].like(0)]
        for term in terms:
            sums.append(sums[-1] + term)
        before, total = sums_before(self.b, Team(self.threads, self.b.thread), sums.pop())
        return [before + each for each in sums], total


def sort_in_group(
    group: Group,
    staged: Sequence[Items],
    count: Size,
    bounds: tuple[Expr, Expr],
    deliver: Callable[[Size, Item], None],
) -> None:
    """Deliver each item with its rank. No key is outside the `bounds`.

    `staged` has room for one more item than the group can hold.
    """
    b, (low, high), bins = group.b, bounds, BINS_PER_THREAD * group.threads
    dropped = expr(b, b.doublings(index_of(((high - low) >> _FRACTION_BITS) + 1)), low.dtype)
    steps = ((high - low) >> dropped).to(INDEX) + 1
    scale = call("quotient", steps.like(bins << _FRACTION_BITS), steps)

    def bin_of(item: Item) -> Expr:
        return ((item[0] - low) >> dropped).to(INDEX) * scale >> _FRACTION_BITS

    # A bin counts in the next one's place, which so ends up with where that starts.
    starts = Items.shared(b, INDEX, bins + 1)
    own = [b.thread * BINS_PER_THREAD + k + 1 for k in range(BINS_PER_THREAD)]

    def take_turn(item: Item) -> Expr:
        one = b.const(INDEX.type(1))
        return Expr(b, b.atomic("add", starts.root, index_of(bin_of(item)) + 1, one))

    for number in own:
        starts[number] = 0
    with b.when(b.compare("equal", b.thread, 0)):
        starts[0] = 0
    b.barrier()
    with group.each_of(count) as slot:
        take_turn(item_at(staged, slot))
    b.barrier()
    sizes = [starts[number] for number in own]
    firsts, total = group.scanned([where(x > _FULLEST_BIN, _CROWDED, x) for x in sizes])

    def by_bins() -> list[Value]:
        for number, first in zip(own, firsts, strict=True):
            starts[number] = first
        offsets = range(0, group.share * group.threads, group.threads)
        held = [item_at(staged, b.thread + offset) for offset in offsets]
        b.barrier()
        ahead = expr(b, count - b.thread, np.int32)  # A test of each slot would take a register.
        for offset, item in zip(offsets, held, strict=True):
            with b.when((ahead > offset).value):
                put_item(staged, take_turn(item), item)
        b.barrier()
        with group.each_of(count) as slot:
            mine, place = item_at(staged, slot), expr(b, slot, INDEX)
            first, end = starts[bin_of(mine)], starts[bin_of(mine) + 1]

            def meet(other: Expr, rank: Expr) -> list[Expr]:
                rival = item_at(staged, other)
                # Equal keys that have no positions are told apart by their places.
                pair = ([rival[0], other], [mine[0], place]) if len(mine) == 1 else (rival, mine)
                return [other + 1, rank + precedes(*pair).to(INDEX)]

            deliver(index_of(repeat(lambda other, _: other < end, meet, first, first)[1]), mine)
        return []

    def by_merges() -> list[Value]:
        _merge(b, staged, count, group.share)
        with group.each_of(count) as slot:
            deliver(slot, item_at(staged, slot))
        return []

    b.branch((total < _CROWDED).value, by_bins, by_merges)


def _merge(b: KernelBuilder, staged: Sequence[Items], count: Size, share: int) -> None:
    busy = b.divide_up(count, share)
    thread, end = expr(b, b.thread, INDEX), expr(b, busy * share, INDEX)
    first = thread * share

    def replace_share(compute: Callable[[], list[Item]]) -> None:
        parts = b.branch(
            (first < end).value,
            lambda: [part.value for item in compute() for part in item],
            lambda: [expr(b, 0, array.dtype).value for _ in range(share) for array in staged],
        )
        b.barrier()
        with b.when((first < end).value):
            for k, part in enumerate(parts):
                staged[k % len(staged)][b.thread * share + k // len(staged)] = Expr(b, part)
        b.barrier()

    def by_network() -> list[Item]:
        greatest, own = [expr(b, 0, x.dtype).like(-1) for x in staged], b.thread * share
        ahead = expr(b, count - own, np.int32)
        items = [_either(ahead > k, item_at(staged, own + k), greatest) for k in range(share)]
        for low, high in comparisons(share, range(share)):
            x, y = items[low], items[high]
            swaps = precedes(y, x)
            items[low], items[high] = _either(swaps, y, x), _either(swaps, x, y)
        return items

    def by_merging(level: Size) -> list[Item]:
        width = thread.like(1) << expr(b, level, INDEX)  # of a run, in threads
        start = (thread & -(width + width)) * share
        middle = call("minimum", start + width * share, end)
        stop = call("minimum", middle + width * share, end)
        both = first + middle  # the sum of the places in the two runs

        def halve(low: Expr, high: Expr) -> list[Expr]:
            tried = (low + high) >> 1
            is_past = precedes(item_at(staged, both - 1 - tried), item_at(staged, tried))
            return [where(is_past, low, tried + 1), where(is_past, tried, high)]

        least = call("maximum", both, start + stop) - stop
        left, _ = repeat(Expr.__lt__, halve, least, call("minimum", first, middle))
        right, merged = both - left, []
        x, y = item_at(staged, left), item_at(staged, right)
        for _ in range(share):
            takes_right = (right < stop) & ((left >= middle) | precedes(y, x))
            merged.append(_either(takes_right, y, x))
            after = where(takes_right, right, left) + 1
            left, right = where(takes_right, left, after), where(takes_right, after, right)
            following = item_at(staged, after)
            x, y = _either(takes_right, x, following), _either(takes_right, following, y)
        return merged

    replace_share(by_network)
    with b.counting(b.doublings(busy)) as level:
        replace_share(functools.partial(by_merging, level))
