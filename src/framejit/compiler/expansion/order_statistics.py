"""The values that would stand at given ranks if each line of an array were sorted."""

from __future__ import annotations

from typing import Any

import numpy as np

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.expansion.selection import by_selection
from framejit.ir import ArrayType, Builder, Value, ViewMap, routines
from framejit.ops.common.arrays import copied, expanded, iota, permuted
from framejit.ops.common.layout import named_order
from framejit.ops.common.operands import apply, cast, operand
from framejit.ops.externs import call_routine
from framejit.ops.shape.selection import taken
from framejit.ops.table import Traced, call

_SAMPLE = 1024
_MARGIN = 48  # three standard deviations of a median's rank in the sample


def at_ranks(b: Builder, node: ir.OrderStatistics, target: str, is_in_loop: bool) -> list[Value]:
    lines, low, high = (Traced(b, value) for value in (node.lines, node.low, node.high))
    count = lines.shape[-1]
    if target != "cpu":
        return _by_sorting(lines, low, high) if lines.ndim > 1 else _by_ranks(lines, low, high)

    def of_long_lines() -> list[Value]:
        # A loop's windows are seldom long, and sampling triples the time that it takes to compile.
        if lines.ndim > 1 or low.ndim or (is_in_loop and not isinstance(count, int)):
            return _by_partition(lines, low, high)
        return _by_sampling(lines, low, high)

    are_few = isinstance(low.size, int) and 0 < low.size <= tuning.MOST_SELECTED_RANKS
    of_short_lines = by_selection if are_few else _by_sorting
    longest = tuning.SHORTEST_SAMPLED - 1 if are_few else tuning.LONGEST_SORTED
    is_short = b.compare("less_equal", count, longest)
    return b.branch(is_short, lambda: of_short_lines(lines, low, high), of_long_lines)


def _picked(lines: Traced, low: Traced, high: Traced) -> list[Value]:
    b, (*outer, count) = lines.b, lines.shape
    ordered = permuted(lines, [len(outer), *range(len(outer))])

    def at(rank: Traced) -> Value:
        if rank.ndim or not outer:
            return taken(ordered, rank).value
        steps = tuple((axis + 1, axis, 1) for axis in range(len(outer)))
        view = b.view(ordered.value, outer, ViewMap((b.size(rank.value), *[0] * len(outer)), steps))
        # It leaves a branch, where the rank is no longer known, so it cannot be a view at that.
        return copied(Traced(b, view)).value

    return [at(rank) for rank in (low, high, operand(b, count - 1))]


def _by_sorting(lines: Traced, low: Traced, high: Traced) -> list[Value]:
    return _picked(call(lines.b, np.sort, lines), low, high)


def values_at_ranks(line: np.ndarray[Any, Any], ranks: np.ndarray[Any, Any]) -> object:
    """A back end that has its own way may leave the other ranks in any order."""
    return np.partition(line, ranks)[ranks]


def _by_ranks(line: Traced, low: Traced, high: Traced) -> list[Value]:
    b, wanted = line.b, (low, high, operand(line.b, line.size - 1))
    parts = [expanded(cast(b, rank, np.int64), rank.shape or [1]).value for rank in wanted]
    ranks = Traced(b, b.concat(parts, 0))
    result = ArrayType.dense(line.dtype, ranks.shape)
    (values,) = call_routine(
        b, "numpy.partition", values_at_ranks, [line, ranks], [result], routines.LibraryCall
    )
    firsts = 0, low.size, low.size + high.size
    places = (
        iota(b, rank.shape) + operand(b, first) if rank.ndim else operand(b, first)
        for rank, first in zip(wanted, firsts, strict=True)
    )
    return [taken(values, place).value for place in places]


def _by_partition(lines: Traced, low: Traced, high: Traced) -> list[Value]:
    b = lines.b
    parts = [expanded(rank, rank.shape or [1]).value for rank in (low, high, operand(b, -1))]
    ranks = Traced(b, b.concat(parts, 0))
    result = ArrayType.dense(lines.dtype, lines.shape, named_order("K", lines.ndim, lines))
    (parted,) = call_routine(
        b, "numpy.partition", np.partition, [lines, ranks], [result], routines.LibraryCall
    )
    return _picked(parted, low, high)


def _by_sampling(line: Traced, low: Traced, high: Traced) -> list[Value]:
    """A sample brackets the ranks, so that only a tenth of the line is partitioned.

    NaNs stay within the bracket. If the ranks turn out not to, the whole line is taken.
    """
    b, count = line.b, operand(line.b, line.size)
    step, places = count // _SAMPLE, iota(b, [_SAMPLE])
    # An even stride would sample one column of an image, or one phase of a wave.
    sample = call(b, np.sort, taken(line, places * step + places * 40503 % step))
    middle = low * _SAMPLE // count
    first, last = middle - _MARGIN, middle + _MARGIN + 1
    is_under = (line < taken(sample, apply("maximum", first, 0))) & (first > 0)
    is_over = (line > taken(sample, apply("minimum", last, _SAMPLE - 1))) & (last < _SAMPLE)
    under, within = call(b, np.count_nonzero, is_under), line[~(is_under | is_over)]
    return b.branch(
        ((under <= low) & (high - under < operand(b, within.size))).value,
        lambda: _by_partition(within, low - under, high - under),
        lambda: _by_partition(line, low, high),
    )
