"""Finding the group that an element is in, without testing it against each."""

from __future__ import annotations

import functools
from typing import NamedTuple

import numpy as np

from framejit import ir, shapes
from framejit.compiler.expansion.insertion import insertion_points
from framejit.compiler.passes.batching.group_masks import Grouping
from framejit.compiler.passes.batching.reindexing import rebuilt
from framejit.compiler.schedule.element_expressions import Expr, Read
from framejit.ir import (
    PY_BOOL,
    PY_FLOAT,
    PY_INT,
    Builder,
    Snapshot,
    Value,
    dataflow,
    size_of,
)
from framejit.ir.rewrite import Copier
from framejit.shapes import Size

MOST_GROUPS = 2**16 - 1
_LEAST_SPAN = 1e-30  # of the bounds, so that a guess divides by no zero


def holds(b: Builder, fn: str, *operands: Value) -> Value:
    """A comparison, or a logical function of any number of conditions."""
    return functools.reduce(lambda x, y: b.scalar(fn, [x, y], PY_BOOL), operands)


def require(b: Builder, condition: Value, snapshot: Snapshot) -> None:
    if not b.truth(condition):
        plain = b.scalar("convert", [condition], PY_BOOL)
        b.add(ir.Check([plain], snapshot=snapshot, why="the groups can be sorted"))
        b.assume(plain)


class Found(NamedTuple):
    """The group that a key is in, if it is in any."""

    group: Value
    is_member: Value
    is_shared: Value  # whether it is in another as well


class ConsecutiveLabels(NamedTuple):
    first: Size
    last: Size

    @staticmethod
    def of(loop: ir.For, grouping: Grouping) -> ConsecutiveLabels | None:
        label = grouping.lower.value
        if not grouping.is_equality or label.dtype != PY_INT.dtype:
            return None
        slope, first = shapes.split_linear(size_of(label), loop.index) or (None, 0)
        is_fixed = dataflow.defined_within(loop).isdisjoint(shapes.free_symbols(first))
        if slope != 1 or not is_fixed or not shapes.fits_int64(size_of(label)):
            return None
        return ConsecutiveLabels(first, first + size_of(loop.count) - 1)

    def find(self, b: Builder, key: Value) -> Found:
        first, last = map(b.size_value, self)
        inside = holds(b, "greater_equal", key, first), holds(b, "less_equal", key, last)
        group = b.scalar("subtract", [key, first], PY_INT)
        return Found(group, holds(b, "bitwise_and", *inside), b.const(False))


class BoundTables:
    """Any other bounds, computed for all the iterations. `find` is right only if they `ascend`."""

    def __init__(self, b: Builder, loop: ir.For, grouping: Grouping, target: str) -> None:
        self.grouping, self.count, self.target = grouping, size_of(loop.count), target
        bounds = (grouping.lower.value, grouping.upper.value)
        tables = {bound: b.empty(bound.dtype, [self.count]) for bound in dict.fromkeys(bounds)}

        def tabulate(group: Size) -> None:
            copier = Copier()
            copier.values[loop.index] = b.size_value(group)
            copier.declare([node.result for node in grouping.prelude])
            b.scope.region.nodes += map(copier.node, grouping.prelude)
            for bound, table in zip(copier.mapped(list(tables)), tables.values(), strict=True):
                b.put(table, [group], bound)

        def ascends(group: Size) -> list[Value]:
            places = b.size_function("maximum", group - 1, 0), group
            pairs = ([b.load(table, [k]) for k in places] for table in tables.values())
            return [holds(b, "bitwise_and", *(holds(b, "less_equal", *pair) for pair in pairs))]

        def step(group: Value, so_far: list[Value]) -> list[Value]:
            tabulate(size_of(group))
            return [holds(b, "bitwise_and", *so_far, *ascends(size_of(group)))]

        if target == "cpu":
            (self.ascend,) = b.for_loop(self.count, [b.const(True)], step, rolled=True)
        else:
            b.forall(self.count, tabulate)
            self.ascend = b.forall(self.count, ascends, [("bitwise_and", PY_BOOL.dtype)]).result
        self.lows, self.highs = (tables[bound] for bound in bounds)
        # A guess assumes even steps. It goes by the second bound, since the first may be infinite.
        self.second, last = (_as_float(b, b.load(self.lows, [k])) for k in (1, self.count - 1))
        span = b.combine("fmax", b.combine("subtract", last, self.second), b.const(_LEAST_SPAN))
        self.density = b.combine("divide", _as_float(b, b.size_value(self.count - 2)), span)

    def find(self, b: Builder, key: Value) -> Found:
        lower, upper, count = self.grouping.lower.fn, self.grouping.upper.fn, self.count

        def passes(fn: str, table: Value, group: Size) -> Value:
            nearest = b.size_function("minimum", b.size_function("maximum", group, 0), count - 1)
            return holds(b, fn, key, b.load(table, [nearest]))

        def search() -> list[Value]:
            node = ir.InsertionPoints([self.lows, key], right=lower == "greater_equal")
            return [b.scalar("convert", [insertion_points(b, node, self.target)], PY_INT)]

        def is_within(group: Size) -> Value:
            exists = b.compare("greater_equal", group, 0)
            return holds(b, "bitwise_and", exists, passes(upper, self.highs, group))

        guess = self.guess(b, key)
        sides = (
            (b.compare("equal", guess, 0), passes(lower, self.lows, guess - 1)),
            (b.compare("equal", guess, count), b.logical_not(passes(lower, self.lows, guess))),
        )
        is_right = holds(b, "bitwise_and", *(holds(b, "bitwise_or", *side) for side in sides))
        passed = size_of(
            *b.branch(b.logical_not(is_right), search, lambda: [b.size_value(guess)], rare=True)
        )
        # Bounds such as `low + width` often overlap by a rounding error, in which no key lies.
        return Found(b.size_value(passed - 1), is_within(passed - 1), is_within(passed - 2))

    def guess(self, b: Builder, key: Value) -> Size:
        """How many lower bounds the key passes. It leans upwards, for a key that equals one."""
        distance = b.combine("subtract", _as_float(b, key), self.second)
        steps = b.combine("add", b.combine("multiply", distance, self.density), b.const(2.000001))
        for fn, limit in (("greater", 0), ("less", self.count)):
            end = _as_float(b, b.size_value(limit))
            steps = b.scalar("where", [holds(b, fn, steps, end), steps, end], PY_FLOAT)
        return size_of(b.scalar("convert", [steps], PY_INT))


def _as_float(b: Builder, number: Value) -> Value:
    return b.scalar("convert", [number], PY_FLOAT)


def element_of(b: Builder, grouping: Grouping, expr: Expr, position: Size | None = None) -> Value:
    """Its value at an element, or else at all of them. Any mask in it is true there."""

    def read(each: Read) -> Value:
        if each.base in grouping.masks:
            return b.const(np.True_)
        vector = grouping.flattened(b, each)
        return vector if position is None else b.load(vector, [position])

    return rebuilt(b, expr, read)


def classify(
    b: Builder, grouping: Grouping, bounds: ConsecutiveLabels | BoundTables, at: Size, none: Size
) -> tuple[Size, Value]:
    """The group of the element at a position, or else `none`, and whether it is in another too."""
    found = bounds.find(b, element_of(b, grouping, grouping.key, at))
    filters = (element_of(b, grouping, each, at) for each in grouping.filters)
    is_member = holds(b, "bitwise_and", found.is_member, *filters)
    group = b.scalar("where", [is_member, found.group, b.size_value(none)], PY_INT)
    return size_of(group), found.is_shared
