"""Finding which words of a stream NumPy's normal draws come from, without going through in order.

An attempt at a draw takes one word, or in one case of 70 a few, and may then be rejected. Every
position is first taken for the start of an attempt. One that no earlier attempt could reach really
is a start, and there is always such a one close behind, from which a thread can walk forwards.

Our `exp` and `log1p` may differ from the C library's in the last bit. So a test that nearly ties
is not decided: the position gets the span `UNDECIDED`, and NumPy makes the whole draw.
"""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np

from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.notation import Items, expr, index_of
from framejit.interop.numpy_generators import NEARLY_EQUAL, Ziggurat
from framejit.ir import Builder, Value
from framejit.mathlib.expression import Expr, branch, call, repeat, table, where
from framejit.shapes import Size

LONGEST_SPAN = 17  # words of one attempt. One in 10**13 is longer.
UNDECIDED = 255
_FLOAT64 = np.dtype(np.float64)


def plan_attempts(layers: Ziggurat, b: KernelBuilder, arrays: Sequence[Value]) -> None:
    """Fill `spans` and `yields`. There are `LONGEST_SPAN` more words than either has elements."""
    spans, yields, words = (Items.of(b, array) for array in arrays)
    count = arrays[0].array.size
    with b.teams("attempts", count) as (position, _):
        outcome = _attempt(layers, words, position)
        spans[position], yields[position] = abs(outcome).to(spans.dtype), outcome > 0
    with b.teams("attempt_starts", count) as (position, _):
        span = spans[position]
        with b.when((span > 1).value), b.when(_is_start(spans, position).value):
            rest = b.size_function("minimum", index_of(span), count - position) - 1
            with b.counting(rest) as k:
                yields[position + 1 + k] = False


def in_layer(layers: Ziggurat, b: Builder, first_word: Value) -> Value:
    """The draw from an attempt that yields one, unless that is in the tail."""
    word = Expr(b, first_word)
    size = _fraction(word) * table(layers.widths, word & 255, _FLOAT64)
    return where(word & 256 != 0, -size, size).value


def _fraction(word: Expr) -> Expr:
    return (word >> 9 & 2**52 - 1).to(_FLOAT64)


def _unit(word: Expr) -> Expr:
    return (word >> 11).to(_FLOAT64) * 2.0**-53


def _unless_tied(left: Expr, right: Expr, outcome: Expr) -> Expr:
    return where(abs(left - right) <= right * NEARLY_EQUAL, UNDECIDED, outcome)


def _attempt(layers: Ziggurat, words: Items, position: Size) -> Expr:
    """How many words it takes, negated if it is rejected."""
    word, one = words[position], expr(words.b, 1, np.int32)
    layer, fraction = word & 255, _fraction(word)
    limit = table(layers.limits, layer, _FLOAT64)

    def in_wedge() -> Expr:
        x = fraction * table(layers.widths, layer, _FLOAT64)
        top, bottom = (table(layers.heights, k, _FLOAT64) for k in (layer - 1, layer))
        height = (top - bottom) * _unit(words[position + 1]) + bottom
        curve = call("exp", -0.5 * x * x)
        return _unless_tied(height, curve, where(height < curve, one + 1, -2))

    def try_tail(span: Expr, _: Expr) -> list[Expr]:
        x, y = (-call("log1p", -_unit(words[position + index_of(span) + k])) for k in range(2))
        x, span = x * layers.inverse_edge, span + 2
        otherwise = where(span < LONGEST_SPAN, one - 1, UNDECIDED)
        return [span, _unless_tied(y + y, x * x, where(y + y > x * x, span, otherwise))]

    def in_tail() -> Expr:
        return repeat(lambda _, outcome: outcome == 0, try_tail, one, one - 1)[1]

    outcome = branch(fraction < limit, lambda: one, lambda: branch(layer == 0, in_tail, in_wedge))
    return _unless_tied(fraction, limit, outcome)


def _is_start(spans: Items, position: Size) -> Expr:
    def look_back(start: Expr, distance: Expr) -> list[Expr]:
        reaches = spans[start - distance].to(np.int64) > distance
        return [where(reaches, start - distance, start), where(reaches, 1, distance + 1)]

    own = expr(spans.b, position)
    start, _ = repeat(
        lambda k, back: (back < LONGEST_SPAN) & (back <= k), look_back, own, own.like(1)
    )
    return repeat(lambda k: k < own, lambda k: [k + spans[k].to(np.int64)], start)[0] == own
