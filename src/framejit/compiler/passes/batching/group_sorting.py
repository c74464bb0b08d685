"""Sorting elements into their groups once, in place of testing them all in each iteration.

Before the loop, a counting sort lists the positions of each group's elements, in their order. The
loop stays as it is, but its selections and masked reductions read only their own group's part of
the list. So any work on a group gains, a median as much as a sum. Totalling into one accumulator
for each group would be a little faster, but serves only sums, and those less accurately.

Slabs of the array are sorted apart. That gives work to threads, stays in cache, and lets a position
take two bytes, which is about what NumPy's masks take. All the loops are scalar: vectors would gain
little on their scattered accesses, and take three times as long to compile.
"""

from __future__ import annotations

from collections.abc import Callable

import numpy as np

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.passes.batching.group_bounds import (
    MOST_GROUPS,
    BoundTables,
    ConsecutiveLabels,
    classify,
    element_of,
    require,
)
from framejit.compiler.passes.batching.group_masks import Grouping
from framejit.compiler.passes.batching.reindexing import reads_of
from framejit.ir import (
    PY_BOOL,
    PY_INT,
    Builder,
    Node,
    ScalarType,
    Snapshot,
    Value,
    size_of,
)
from framejit.shapes import Size

_SHORT = np.dtype(np.uint16)  # of a position in a slab, and of a group's number


def _spare_bytes(grouping: Grouping, groups: Size) -> Size:
    """What is left of the memory of NumPy's masks, times the length of a slab."""
    size, slab = grouping.size, tuning.SORTED_SLAB
    masks = 1 if grouping.is_equality and not grouping.filters else 2
    used = _SHORT.itemsize * (size * slab + (size + slab) * groups)
    return (masks * size + tuning.MEMORY_ALLOWANCE) * slab - used


def _repeat(b: Builder, count: Size, body: Callable[[Size], object]) -> None:
    def step(index: Value, _: list[Value]) -> list[Value]:
        body(size_of(index))
        return []

    b.for_loop(count, [], step, rolled=True)


class SortedGroups:
    """Group `k` has `positions[slab, ends[slab, k] : ends[slab, k + 1]]` of each slab."""

    @staticmethod
    def suits(grouping: Grouping, groups: int) -> bool:
        return estimate(_spare_bytes(grouping, groups)) >= 0

    def __init__(self, b: Builder, loop: ir.For, grouping: Grouping, snapshot: Snapshot) -> None:
        self.b, self.index, self.grouping = b, loop.index, grouping
        self.count = count = size_of(loop.count)
        for slack in (count - 3, MOST_GROUPS - count, _spare_bytes(grouping, count)):
            require(b, b.compare("greater_equal", slack, 0), snapshot)
        consecutive = ConsecutiveLabels.of(loop, grouping)
        self.bounds = consecutive or BoundTables(b, loop, grouping, "cpu")
        if isinstance(self.bounds, BoundTables):
            require(b, self.bounds.ascend, snapshot)
        self.slabs, self.length_of = b.blocks(grouping.size, tuning.SORTED_SLAB)
        room = b.size_function("minimum", grouping.size, tuning.SORTED_SLAB)
        self.positions = b.empty(_SHORT, (self.slabs, room))
        self.ends = b.empty(_SHORT, (self.slabs, count + 2))
        sort = b.forall(self.slabs, self.sort_slab, [("bitwise_or", PY_BOOL.dtype)], vector=False)
        if not consecutive:
            require(b, b.logical_not(sort.result), snapshot)

    def sort_slab(self, slab: Size) -> list[Value]:
        """Gives whether any element is in two groups. Those in none make one more, the last."""
        b, count, length = self.b, self.count, self.length_of(slab)
        groups = b.empty(_SHORT, [self.positions.shape[1]])

        def short(size: Size) -> Value:
            return b.scalar("convert", [b.size_value(size)], ScalarType(_SHORT))

        def advance(group: Size) -> Value:
            """Moves a group's end, and gives the old one."""
            end = b.load(self.ends, [slab, group + 1])
            b.put(self.ends, [slab, group + 1], b.combine("add", end, short(1)))
            return end

        def note_group(element: Size) -> list[Value]:
            position = slab * tuning.SORTED_SLAB + element
            group, is_shared = classify(b, self.grouping, self.bounds, position, count)
            b.put(groups, [element], short(group))
            return [is_shared]

        def start_group(group: Value, totals: list[Value]) -> list[Value]:
            members = b.load(self.ends, [slab, size_of(group) + 1])
            b.put(self.ends, [slab, size_of(group) + 1], totals[0])
            return [b.combine("add", totals[0], members)]

        def place(element: Size) -> None:
            slot = advance(b.size(b.load(groups, [element])))
            b.put(self.positions, [slab, b.size(slot)], short(element))

        _repeat(b, count + 2, lambda group: b.put(self.ends, [slab, group], short(0)))
        is_shared = b.forall(length, note_group, [("bitwise_or", PY_BOOL.dtype)], True).results
        _repeat(b, length, lambda element: advance(b.size(b.load(groups, [element]))))
        b.for_loop(count + 1, [short(0)], start_group, rolled=True)
        _repeat(b, length, place)
        return is_shared

    # In the loop

    def members(self, slab: Size) -> tuple[Size, Callable[[Size], Size]]:
        """How many of this iteration's group lie in a slab, and the flat position of each."""
        b, group = self.b, size_of(self.index)
        start, end = (b.size(b.load(self.ends, [slab, group + k])) for k in (0, 1))

        def position(member: Size) -> Size:
            offset = b.load(self.positions, [slab, start + member])
            return slab * tuning.SORTED_SLAB + b.size(offset)

        return end - start, position

    def replace(self, user: Node) -> None:
        if isinstance(user, ir.Reduce):
            self.reduce(user)
            return
        b = self.b

        def append(slab: Value, filled: list[Value]) -> list[Value]:
            (length, position), start = self.members(size_of(slab)), size_of(filled[0])
            _repeat(b, length, lambda k: b.put(user.result, [start + k], b.size_value(position(k))))
            return [b.size_value(start + length)]

        b.allocate(user.result)
        b.for_loop(self.slabs, [b.const(0)], append, rolled=True)

    def reduce(self, user: ir.Reduce) -> None:
        b, term, reduction = self.b, self.grouping.users[user], [(user.fn, user.result.dtype)]
        is_uniform = all(read.base in self.grouping.masks for read in reads_of(term))

        def reduce_slab(slab: Size) -> list[Value]:
            length, position = self.members(slab)
            if is_uniform and user.fn == "add" and term.dtype == PY_INT.dtype:
                return [
                    b.combine(
                        "multiply", element_of(b, self.grouping, term, 0), b.size_value(length)
                    )
                ]
            run = b.forall(
                length,
                lambda k: [element_of(b, self.grouping, term, position(k))],
                reduction,
                False,
            )
            return run.results

        total = b.forall(self.slabs, reduce_slab, reduction, vector=False)
        total.results, user.result.node = user.results, total
