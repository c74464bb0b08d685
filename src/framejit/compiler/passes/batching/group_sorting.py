"""Sorting elements into their groups once, in place of testing them all in each iteration.

Before the loop, a counting sort lists the positions of each group's elements, in their order. The
loop stays as it is, but its selections and masked reductions read only their own group's part of
the list. So any work on a group gains, a median as much as a sum. Totalling into one accumulator
for each group would be a little faster, but serves only sums, and those less accurately.

Slabs of the array are sorted apart. That gives work to threads, stays in cache, and lets a position
take two bytes, which is about what NumPy's masks take. All the loops are scalar: vectors would gain
little on their scattered accesses, and take three times as long to compile.

The groups have to come in ascending order and share no element. If they do not, a check hands the
loop to CPython. It is then captured again from its second iteration, and left alone as `resumed`.
"""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from framejit import ir, logs, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.expansion.insertion import insertion_points
from framejit.compiler.passes.batching.group_masks import GroupFinder, Grouping
from framejit.compiler.passes.batching.reindexing import reads_of, rebuilt
from framejit.compiler.passes.loops.hoisting import Watcher, snapshot_before
from framejit.compiler.schedule.element_expressions import Expr, Read
from framejit.ir import (
    PY_BOOL,
    PY_FLOAT,
    PY_INT,
    Builder,
    Graph,
    Node,
    Region,
    ScalarType,
    Snapshot,
    Value,
    dataflow,
    size_of,
)
from framejit.ir.aliasing import Aliases
from framejit.ir.rewrite import Copier
from framejit.shapes import Size

_SHORT = np.dtype(np.uint16)  # of a position in a slab, and of a group's number
_MOST_GROUPS = np.iinfo(_SHORT).max
_LEAST_SPAN = 1e-30  # of the bounds, so that a guess divides by no zero


def sort_into_groups(graph: Graph, can_watch: bool) -> None:
    for region, loop in dataflow.nodes_within(graph.body, ir.For):
        maps = (node.result for node in loop.body.nodes if isinstance(node, ir.Map))
        masks = [x for x in maps if x.dtype.kind == "b" and _may_pay(loop, x)]
        if not masks or not (snapshot := snapshot_before(region, loop)):
            continue
        aliases = Aliases(graph)
        finder, watcher = GroupFinder(loop, aliases), Watcher(graph, aliases, can_watch)
        grouping = next(filter(None, map(finder.grouping, masks)), None)
        if grouping is None or estimate(_spare_bytes(grouping, _likely_groups(loop))) < 0:
            continue
        polls = dataflow.polls_within(loop)
        if polls and any(map(watcher.must_be_read_again, grouping.prelude)):
            continue
        b, read_ahead = Builder(graph), Region()
        with b.rebuilding(read_ahead):
            b.origin = loop.origin
            groups = _SortedGroups(b, loop, grouping, snapshot)
        watcher.watch(polls, read_ahead.nodes)
        position = region.nodes.index(loop)
        region.nodes[position:position] = read_ahead.nodes
        for inner in dataflow.regions_within(loop.body):
            for user in [node for node in inner.nodes if node in grouping.users]:
                with b.inserting(inner, user, replace=True):
                    groups.replace(user)
        if loop.origin and logs.enabled("loops"):
            logs.log("loops", f"The loop at {loop.origin} has its groups sorted in one pass.")


def _likely_groups(loop: ir.For) -> int:
    count = size_of(loop.count)
    is_backed = all(symbol.hint is not None for symbol in shapes.free_symbols(count))
    return estimate(count) if is_backed else min(estimate(count), tuning.UNKNOWN_GROUPS)


def _may_pay(loop: ir.For, mask: Value) -> bool:
    groups, size = _likely_groups(loop), estimate(mask.array.size)
    return (
        not loop.resumed
        and tuning.MIN_SORTED_GROUPS <= groups <= min(size, _MOST_GROUPS)
        and groups * size >= tuning.SORTED_WORK_FROM
        and not any(isinstance(node, ir.Break) and node.target is loop for node in loop.walk())
    )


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


def _test(b: Builder, fn: str, *operands: Value) -> Value:
    """A comparison, or a logical function of any number of conditions."""
    return functools.reduce(lambda x, y: b.scalar(fn, [x, y], PY_BOOL), operands)


def _require(b: Builder, condition: Value, snapshot: Snapshot) -> None:
    if not b.truth(condition):
        holds = b.scalar("convert", [condition], PY_BOOL)
        b.add(ir.Check([holds], snapshot=snapshot, why="the groups can be sorted"))
        b.assume(holds)


class _Found(NamedTuple):
    """The group that a key is in, if it is in any."""

    group: Value
    is_member: Value
    is_shared: Value  # whether it is in another as well


class _ConsecutiveLabels(NamedTuple):
    first: Size
    last: Size

    @staticmethod
    def of(loop: ir.For, grouping: Grouping) -> _ConsecutiveLabels | None:
        label = grouping.lower.value
        if not grouping.is_equality or label.dtype != PY_INT.dtype:
            return None
        slope, first = shapes.split_linear(size_of(label), loop.index) or (None, 0)
        is_fixed = dataflow.defined_within(loop).isdisjoint(shapes.free_symbols(first))
        if slope != 1 or not is_fixed or not shapes.fits_int64(size_of(label)):
            return None
        return _ConsecutiveLabels(first, first + size_of(loop.count) - 1)

    def find(self, b: Builder, key: Value) -> _Found:
        first, last = map(b.size_value, self)
        inside = _test(b, "greater_equal", key, first), _test(b, "less_equal", key, last)
        group = b.scalar("subtract", [key, first], PY_INT)
        return _Found(group, _test(b, "bitwise_and", *inside), b.const(False))


class _BoundTables:
    """Any other bounds, computed for all the iterations."""

    def __init__(self, b: Builder, loop: ir.For, grouping: Grouping, snapshot: Snapshot) -> None:
        self.grouping, self.count = grouping, size_of(loop.count)
        bounds = (grouping.lower.value, grouping.upper.value)
        tables = {bound: b.empty(bound.dtype, [self.count]) for bound in dict.fromkeys(bounds)}

        def tabulate(group: Value, ascends: list[Value]) -> list[Value]:
            copier, before = Copier(), b.size_function("maximum", size_of(group) - 1, 0)
            copier.values[loop.index] = group
            copier.declare([node.result for node in grouping.prelude])
            b.scope.region.nodes += map(copier.node, grouping.prelude)
            for bound, table in zip(copier.mapped(list(tables)), tables.values(), strict=True):
                b.put(table, [group], bound)
                ascends = [*ascends, _test(b, "less_equal", b.load(table, [before]), bound)]
            return [_test(b, "bitwise_and", *ascends)]

        (ascend,) = b.for_loop(self.count, [b.const(True)], tabulate, rolled=True)
        _require(b, ascend, snapshot)
        self.lows, self.highs = (tables[bound] for bound in bounds)
        # A guess assumes even steps. It goes by the second bound, since the first may be infinite.
        self.second, last = (_as_float(b, b.load(self.lows, [k])) for k in (1, self.count - 1))
        span = b.combine("fmax", b.combine("subtract", last, self.second), b.const(_LEAST_SPAN))
        self.density = b.combine("divide", _as_float(b, b.size_value(self.count - 2)), span)

    def find(self, b: Builder, key: Value) -> _Found:
        lower, upper, count = self.grouping.lower.fn, self.grouping.upper.fn, self.count

        def passes(fn: str, table: Value, group: Size) -> Value:
            nearest = b.size_function("minimum", b.size_function("maximum", group, 0), count - 1)
            return _test(b, fn, key, b.load(table, [nearest]))

        def search() -> list[Value]:
            node = ir.InsertionPoints([self.lows, key], right=lower == "greater_equal", near=False)
            return [b.scalar("convert", [insertion_points(b, node, "cpu")], PY_INT)]

        def holds(group: Size) -> Value:
            exists = b.compare("greater_equal", group, 0)
            return _test(b, "bitwise_and", exists, passes(upper, self.highs, group))

        guess = self.guess(b, key)
        sides = (
            (b.compare("equal", guess, 0), passes(lower, self.lows, guess - 1)),
            (b.compare("equal", guess, count), b.logical_not(passes(lower, self.lows, guess))),
        )
        is_right = _test(b, "bitwise_and", *(_test(b, "bitwise_or", *side) for side in sides))
        passed = size_of(
            *b.branch(b.logical_not(is_right), search, lambda: [b.size_value(guess)], rare=True)
        )
        # Bounds such as `low + width` often overlap by a rounding error, in which no key lies.
        return _Found(b.size_value(passed - 1), holds(passed - 1), holds(passed - 2))

    def guess(self, b: Builder, key: Value) -> Size:
        """How many lower bounds the key passes. It leans upwards, for a key that equals one."""
        distance = b.combine("subtract", _as_float(b, key), self.second)
        steps = b.combine("add", b.combine("multiply", distance, self.density), b.const(2.000001))
        for fn, limit in (("greater", 0), ("less", self.count)):
            end = _as_float(b, b.size_value(limit))
            steps = b.scalar("where", [_test(b, fn, steps, end), steps, end], PY_FLOAT)
        return size_of(b.scalar("convert", [steps], PY_INT))


def _as_float(b: Builder, number: Value) -> Value:
    return b.scalar("convert", [number], PY_FLOAT)


class _SortedGroups:
    """Group `k` has `positions[slab, ends[slab, k] : ends[slab, k + 1]]` of each slab."""

    def __init__(self, b: Builder, loop: ir.For, grouping: Grouping, snapshot: Snapshot) -> None:
        self.b, self.index, self.grouping = b, loop.index, grouping
        self.count = count = size_of(loop.count)
        for slack in (count - 3, _MOST_GROUPS - count, _spare_bytes(grouping, count)):
            _require(b, b.compare("greater_equal", slack, 0), snapshot)
        consecutive = _ConsecutiveLabels.of(loop, grouping)
        self.bounds = consecutive or _BoundTables(b, loop, grouping, snapshot)
        self.slabs, self.length_of = b.blocks(grouping.size, tuning.SORTED_SLAB)
        room = b.size_function("minimum", grouping.size, tuning.SORTED_SLAB)
        self.positions = b.empty(_SHORT, (self.slabs, room))
        self.ends = b.empty(_SHORT, (self.slabs, count + 2))
        sort = b.forall(self.slabs, self.sort_slab, [("bitwise_or", PY_BOOL.dtype)], vector=False)
        if not consecutive:
            _require(b, b.logical_not(sort.result), snapshot)
        b.add(ir.Checkpoint(snapshot=snapshot))  # for the passes that look before the loop

    def element(self, expr: Expr, position: Size) -> Value:
        """Its value at an element. Any mask in it is true there."""

        def read(each: Read) -> Value:
            if each.base in self.grouping.masks:
                return self.b.const(np.True_)
            return self.b.load(self.grouping.flattened(self.b, each), [position])

        return rebuilt(self.b, expr, read)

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

        def classify(element: Size) -> list[Value]:
            position = slab * tuning.SORTED_SLAB + element
            found = self.bounds.find(b, self.element(self.grouping.key, position))
            filters = (self.element(each, position) for each in self.grouping.filters)
            is_member = _test(b, "bitwise_and", found.is_member, *filters)
            group = size_of(
                b.scalar("where", [is_member, found.group, b.size_value(count)], PY_INT)
            )
            b.put(groups, [element], short(group))
            return [found.is_shared]

        def start_group(group: Value, totals: list[Value]) -> list[Value]:
            members = b.load(self.ends, [slab, size_of(group) + 1])
            b.put(self.ends, [slab, size_of(group) + 1], totals[0])
            return [b.combine("add", totals[0], members)]

        def place(element: Size) -> None:
            slot = advance(b.size(b.load(groups, [element])))
            b.put(self.positions, [slab, b.size(slot)], short(element))

        _repeat(b, count + 2, lambda group: b.put(self.ends, [slab, group], short(0)))
        is_shared = b.forall(length, classify, [("bitwise_or", PY_BOOL.dtype)], True).results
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
                return [b.combine("multiply", self.element(term, 0), b.size_value(length))]
            run = b.forall(length, lambda k: [self.element(term, position(k))], reduction, False)
            return run.results

        total = b.forall(self.slabs, reduce_slab, reduction, vector=False)
        total.results, user.result.node = user.results, total
