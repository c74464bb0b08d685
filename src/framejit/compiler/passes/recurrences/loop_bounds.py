"""Arithmetic on the bounds of new loops, with nothing proved about the results.

The builder's own would try to prove each minimum, through all those that it is made of. For the
edges of tiles that takes longer than the rest of the pass, and never succeeds.
"""

from __future__ import annotations

import functools

from framejit import ir, shapes
from framejit.compiler.analysis.cost import likely_trips
from framejit.compiler.analysis.dependence import split_constant
from framejit.ir import PY_BOOL, PY_INT, Builder, Value, size_of
from framejit.shapes import Size, SizeExpr, free_symbols


def _apply(b: Builder, fn: str, *operands: Size | Value) -> Value:
    return b.emit(ir.Scalar, list(map(b.size_value, operands)), PY_INT, fn=fn)


def _extreme(b: Builder, fn: str, sizes: tuple[Size, ...]) -> Size:
    pick, offsets = min if fn == "minimum" else max, dict[Size, int]()
    for symbolic, constant in map(split_constant, sizes):
        offsets[symbolic] = pick(offsets.get(symbolic, constant), constant)
    first, *others = (symbolic + constant for symbolic, constant in offsets.items())
    if not others:
        return first
    result = functools.reduce(functools.partial(_apply, b, fn), others, b.size_value(first))
    if fn == "minimum":
        result.high = offsets.get(0, result.high)
    else:
        result.low = offsets.get(0, result.low)
    return size_of(result)


def least(b: Builder, *sizes: Size) -> Size:
    return _extreme(b, "minimum", sizes)


def greatest(b: Builder, *sizes: Size) -> Size:
    return _extreme(b, "maximum", sizes)


def length_of_strip(b: Builder, left: Size, height: Size) -> Size:
    """Where at least one iteration is `left`."""
    length = least(b, left, height)
    if isinstance(length, SizeExpr) and length not in (left, height):
        length.symbol.low = 1
    return length


def rounded_down(b: Builder, size: Size, divisor: int) -> Size:
    """The quotient, for a positive divisor."""
    if isinstance(size, int) or divisor == 1:
        return size // divisor if isinstance(size, int) else size
    if divisor.bit_count() == 1:
        return size_of(_apply(b, "shift_right", size, divisor.bit_length() - 1))
    return size_of(_apply(b, "floor_divide", size, divisor))


def is_less(b: Builder, one: Size, other: Size) -> Value:
    if isinstance(one, int) and isinstance(other, int):
        return b.const(one < other)
    return b.emit(ir.Scalar, [b.size_value(one), b.size_value(other)], PY_BOOL, fn="less")


def choice(b: Builder, condition: Value, taken: Size, otherwise: Size) -> Size:
    if (known := b.truth(condition)) is not None:
        return taken if known else otherwise
    return size_of(_apply(b, "where", condition, taken, otherwise))


def named(b: Builder, size: Size) -> Size:
    """As one symbol, so that the sizes that are made of it stay short."""
    return size if len(free_symbols(size)) < 2 else size_of(_apply(b, "identity", size))


def usual_trips(loop: ir.CountedLoop) -> int:
    """Those of a band, such as `range(max(0, i - w), min(n, i + w))`, are from its middle."""

    def unclipped(count: Value) -> Size:
        size, inside = size_of(count), {}
        for symbol in free_symbols(size):
            moving = [x for x in symbol.options() if any(s.hint is None for s in free_symbols(x))]
            if len(moving) == 1:
                inside[symbol] = moving[0]
        width = shapes.substitute(size, inside)
        return width if len(inside) == 2 and all(s.hint for s in free_symbols(width)) else size

    return likely_trips(loop, unclipped)
