"""Where keys go in a sorted table: the search behind `searchsorted`, `interp` and `histogram`."""

from __future__ import annotations

from collections.abc import Sequence

from framejit import ir
from framejit.compiler import tuning
from framejit.ir import PY_INT, Builder, Value
from framejit.ops.common.arrays import for_each_index, iota, tabulated
from framejit.ops.common.dtypes import FLOAT64, INT64
from framejit.ops.common.operands import apply, cast, operand
from framejit.ops.common.outputs import arranged
from framejit.ops.reduce.networks import sorts_before
from framejit.ops.reduce.reductions import fold
from framejit.ops.shape.selection import taken
from framejit.ops.table import Traced
from framejit.shapes import Size

_LARGEST_DRIFT = 0.4  # of an entry from its even place, in steps; anything under a half would do


def insertion_points(b: Builder, node: ir.InsertionPoints, target: str) -> Value:
    table, keys, right = Traced(b, node.table), Traced(b, node.keys), node.right
    b.assume(b.compare("greater", table.size, 0))
    if not keys.ndim or target != "cpu":  # A GPU's neighbouring threads want neighbouring keys.
        return searched(table, keys, right, guess=False).value
    are_many = b.compare("greater_equal", 4 * (keys.size - tuning.FEWEST_KEYS), table.size)
    tests = lambda: [_is_even(table).value], lambda: [cast(b, False, bool).value]
    (is_even,) = b.branch(are_many, *tests)
    return b.branch(
        is_even,
        lambda: [_computed(table, keys, right).value],
        lambda: [searched(table, keys, right, node.near).value],
    )[0]


def _is_passed(key: Traced, entry: Traced, right: bool) -> Traced:
    return ~sorts_before(key, entry) if right else sorts_before(entry, key)


def _scale(table: Traced) -> tuple[Traced, Traced]:
    """The first entry, and how many entries there are to a unit."""
    b = table.b
    first, last = (cast(b, b.load(table.value, [k]), FLOAT64) for k in (0, table.size - 1))
    return first, operand(b, table.size - 1) / (last - first)


def _is_even(table: Traced) -> Traced:
    b, (first, density) = table.b, _scale(table)
    drift = (cast(b, table, FLOAT64) - first) * density - iota(b, table.shape)
    return fold("bitwise_and", abs(drift) < _LARGEST_DRIFT, [0]) & (density > 0)


def _computed(table: Traced, keys: Traced, right: bool) -> Traced:
    """In a grid, arithmetic finds the nearest entry, and one comparison tells which side of it.

    That is exact: rounding keeps the order of the numbers of steps, and the key's is within a half
    of that entry's place, where no other entry's is.
    """
    b, (first, density) = table.b, _scale(table)
    steps = (cast(b, keys, FLOAT64) - first) * density + 0.5
    last = cast(b, operand(b, table.size - 1), FLOAT64)
    steps = apply("where", steps < last, steps, last)  # also for a NaN
    nearest = cast(b, apply("where", steps > 0, steps, 0.0), INT64)
    return arranged(nearest + _is_passed(keys, taken(table, nearest), right), keys.shape, None)


def searched(table: Traced, keys: Traced, right: bool, guess: bool) -> Traced:
    """Keys often come in order, so with `guess` each first tries the place of the one before, and
    the next. That carries a dependence only along short runs of keys, which threads can share.
    """
    b, size = table.b, table.size
    end, zeros = operand(b, size), b.scalar("leading_zeros", [b.size_value(size - 1)], PY_INT)

    def is_passed(key: Traced, at: Traced) -> Traced:
        return _is_passed(key, taken(table, at), right)

    def bisect(key: Traced) -> Traced:
        def halve(_: Value, carried: list[Value]) -> list[Value]:
            base, length = (Traced(b, value) for value in carried)
            half = apply("shift_right", length, 1)
            middle = base + half
            return [
                apply("where", is_passed(key, middle), middle, base).value,
                (length - half).value,
            ]

        inits = [cast(b, 0, INT64).value, end.value]
        base = Traced(b, b.for_loop(64 - b.size(zeros), inits, halve)[0])
        return base + is_passed(key, base)

    def search(key: Traced, guesses: list[Traced]) -> Traced:
        if not guesses:
            return bisect(key)
        at = guesses[0]
        above = (at == 0) | is_passed(key, apply("maximum", at - 1, 0))
        below = (at == end) | ~is_passed(key, apply("minimum", at, end - 1))
        arms = lambda: [at.value], lambda: [search(key, guesses[1:]).value]
        return Traced(b, b.branch((above & below).value, *arms)[0])

    if not keys.ndim:
        return bisect(keys)
    if not guess:
        return tabulated(b, INT64, keys.shape, lambda at: bisect(Traced(b, b.load(keys.value, at))))
    result, length = b.empty(INT64, keys.shape), keys.shape[-1]

    def search_run(outer: Sequence[Size]) -> None:
        first = outer[-1] * tuning.RUN_OF_KEYS

        def step(offset: Value, carried: list[Value]) -> list[Value]:
            index, previous = [*outer[:-1], first + b.size(offset)], Traced(b, carried[0])
            guesses = [previous, apply("minimum", previous + 1, end)]
            found = search(Traced(b, b.load(keys.value, index)), guesses).value
            b.put(result, index, found)
            return [found]

        count = b.size_function("minimum", length - first, tuning.RUN_OF_KEYS)
        b.for_loop(count, [cast(b, 0, INT64).value], step)

    runs = b.block_count(length, tuning.RUN_OF_KEYS)
    for_each_index(b, [*keys.shape[:-1], runs], search_run)
    return Traced(b, result)
