"""Where keys go in a sorted table: the search behind `searchsorted`, `interp` and `histogram`."""

from __future__ import annotations

from collections.abc import Sequence

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.ir import Builder, Value, ViewMap
from framejit.ops.common.arrays import for_each_index, iota, tabulated
from framejit.ops.common.dtypes import FLOAT64, INT64, kind_of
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
        return searched(table, keys, right).value
    are_many = b.compare("greater_equal", 4 * (keys.size - tuning.FEWEST_KEYS), table.size)
    tests = lambda: [_is_even(table).value], lambda: [cast(b, False, bool).value]
    (is_even,) = b.branch(are_many, *tests)
    has_runs = shapes.value_range(keys.shape[-1])[1] >= tuning.FEWEST_KEYS
    return b.branch(
        is_even,
        lambda: [_computed(table, keys, right).value],
        lambda: [(_by_runs if has_runs else searched)(table, keys, right).value],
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


def _narrowed(table: Traced, key: Traced, right: bool, first: Traced, half: Traced) -> Traced:
    """The first of the places that are left, after a look at the end of the first `half`."""
    middle = first + half
    return apply("where", _is_passed(key, taken(table, middle - 1), right), middle, first)


def _bisect(table: Traced, key: Traced, right: bool) -> Traced:
    b, places = table.b, table.size + 1

    def halve(_: Value, carried: list[Value]) -> list[Value]:
        first, left = (Traced(b, value) for value in carried)
        half = apply("shift_right", left, 1)
        return [_narrowed(table, key, right, first, half).value, (left - half).value]

    inits = [cast(b, operand(b, size), INT64).value for size in (0, places)]
    return Traced(b, b.for_loop(b.doublings(places), inits, halve)[0])


def searched(table: Traced, keys: Traced, right: bool) -> Traced:
    b = table.b
    if not keys.ndim:
        return _bisect(table, keys, right)
    return tabulated(
        b, INT64, keys.shape, lambda at: _bisect(table, Traced(b, b.load(keys.value, at)), right)
    )


def _by_runs(table: Traced, keys: Traced, right: bool) -> Traced:
    """A run of keys halves its places together, and starts between those of its two extremes.

    So keys that come in order take few steps, and no others have a branch to mispredict.
    """
    b, result = table.b, table.b.empty(INT64, keys.shape)
    runs, length_of = b.blocks(keys.shape[-1], tuning.RUN_OF_KEYS)

    def search_run(index: Sequence[Size]) -> None:
        *outer, number = index
        part = ViewMap((*outer, number * tuning.RUN_OF_KEYS), ((len(outer), 0, 1),))
        run, found = (Traced(b, b.view(x, [length_of(number)], part)) for x in (keys.value, result))
        least = "fmin" if kind_of(run.dtype) == "f" else "minimum"  # NaNs come last.
        first, last = (_bisect(table, fold(fn, run, [0]), right) for fn in (least, "maximum"))
        places = apply("maximum", last - first, 0) + 1

        def halve(_: Value, carried: list[Value]) -> list[Value]:
            half = apply("shift_right", left := Traced(b, *carried), 1)
            b.store(found.value, _narrowed(table, run, right, found, half).value)
            return [(left - half).value]

        b.store(found.value, first.value)
        b.for_loop(b.doublings(b.size(places.value)), [places.value], halve, rolled=True)

    for_each_index(b, [*keys.shape[:-1], runs], search_run)
    return Traced(b, result)
