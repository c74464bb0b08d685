"""The arithmetic of `range`, exact for all bounds and steps that fit in 64 bits.

Its items always fit, but its span, its negated step and the place after its last item may not:
`range(0, sys.maxsize, 10)` is an ordinary way to write "until I break". Where they are proved to
fit they are polynomials, which keeps indices affine. Elsewhere they are unsigned words. A check
for overflow would be shorter, but may cost a loop its threads, and leaves these loops to CPython.
"""

from __future__ import annotations

import numpy as np

from framejit import shapes
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Var, plain
from framejit.ir import PY_BOOL, PY_INT, ScalarType, Value
from framejit.shapes import HIGHEST, LOWEST, Size, fits_int64

_WORD = ScalarType(np.dtype(np.uint64))
# With bounds and steps below these, all that a slice computes fits.
_SLICED_BOUND, _SLICED_STEP = 2**60, 2**30


def unit_pinned(t: Trace, step: Size) -> Size:
    return t.b.static(step, "the step of a range") if t.b.hint(step) in (1, -1) else step


def ascends(t: Trace, step: Size) -> bool:
    return t.b.decide(t.b.compare("greater", step, 0), True, "a range counts up")


def _ends(t: Trace, size: Size) -> tuple[int, int]:
    """What a size lies between, given that it is the value of an int."""
    low, high = shapes.value_range(size)
    return 0 if low < 0 and t.b.proves(size) else max(low, LOWEST), min(high, HIGHEST)


def _on_words(t: Trace, fn: str, *operands: Size | Value) -> Value:
    words = [t.b.scalar("convert", [t.b.size_value(each)], _WORD) for each in operands]
    return t.b.scalar(fn, words, _WORD)


def _magnitude(t: Trace, step: Size) -> Value:
    """The magnitude of a step, as a word."""
    return _on_words(t, "subtract", *((step, 0) if ascends(t, step) else (0, step)))


def count(t: Trace, start: Size, stop: Size, step: Size) -> Size:
    """The number of items, or a negative number if there are none.

    More than `sys.maxsize` count as that many, since no loop lives to see the difference.
    """
    b = t.b
    low, high, stride = (start, stop, step) if ascends(t, step) else (stop, start, -step)
    padded = high - low + stride - 1
    (least, most), (floor, ceiling) = _ends(t, high), _ends(t, low)
    longest = shapes.value_range(stride)[1]
    fits = least - ceiling >= LOWEST and most - floor + longest - 1 <= HIGHEST
    if longest <= HIGHEST and (fits or fits_int64(padded)):
        return b.size(padded) if stride == 1 else b.size_function("floor_divide", padded, stride)
    span = _on_words(t, "subtract", b.size_function("maximum", high, low), low)
    if stride != 1:
        whole = _on_words(t, "quotient", _on_words(t, "subtract", span, 1), _magnitude(t, step))
        choices = [_on_words(t, "add", whole, 1), b.const(0, _WORD)]
        span = b.scalar("where", [b.compare("less", low, high), *choices], _WORD)
    return b.size(b.scalar("convert", [_on_words(t, "minimum", span, HIGHEST)], PY_INT))


def length(t: Trace, start: Size, stop: Size, step: Size) -> Size:
    """`len` of a range, which raises beyond `sys.maxsize`."""
    found = t.b.size_function("maximum", count(t, start, stop, step), 0)
    if not t.b.proves(HIGHEST - 1 - found) and not t.b.proves(start if ascends(t, step) else stop):
        t.expect("less", found, HIGHEST, "the length of a range fits in 64 bits")
    return found


def can_pass(t: Trace, end: Size, step: Size) -> bool:
    """Whether a step from just short of this end surely stays within 64 bits."""
    low, high = _ends(t, end)
    least, most = shapes.value_range(step)
    return high - 1 + most <= HIGHEST if ascends(t, step) else low + 1 + least >= LOWEST


def reversed_bounds(
    t: Trace, start: Size, stop: Size, step: Size
) -> tuple[Size, Size, Size] | None:
    """Those of the same items in reverse, if they surely fit."""
    if not all(fits_int64(each) for each in (-step, start - step, stop - step, stop - start)):
        return None
    return start + (count(t, start, stop, step) - 1) * step, start - step, -step


def sliced(
    t: Trace, bounds: tuple[Size, Size, Size], first: Size | None, end: Size | None, pace: Size
) -> tuple[Size, Size, Size]:
    """The bounds of `range(*bounds)[first:end:pace]`, which are CPython's even if it is empty."""
    b, (start, stop, step) = t.b, bounds
    for sizes, most in (((start, stop), _SLICED_BOUND), ((step, pace), _SLICED_STEP)):
        for size in sizes:
            t.expect("less", size, most, "a range that is sliced is moderate")
            t.expect("greater", size, -most, "a range that is sliced is moderate")
    total, forwards = length(t, *bounds), ascends(t, pace)
    floor, ceiling = (0, total) if forwards else (-1, total - 1)

    def position(given: Size | None, is_upper: bool) -> Size:
        if given is None:
            return ceiling if is_upper else floor
        from_start = b.size_function("minimum", given, ceiling)
        if b.proves(given):
            return from_start
        from_end = b.size_function("maximum", b.size_function("minimum", given, 0) + total, floor)
        choices = b.compare("less", given, 0), *map(b.size_value, (from_end, from_start))
        return b.size(b.scalar("where", choices, PY_INT))

    low, high = position(first, not forwards), position(end, forwards)
    return start + low * step, start + high * step, step * pace


def contains(t: Trace, start: Size, stop: Size, step: Size, wanted: Size) -> Var:
    b = t.b
    if ascends(t, step):
        tests = [b.compare("less_equal", start, wanted), b.compare("less", wanted, stop)]
    else:
        tests = [b.compare("less_equal", wanted, start), b.compare("less", stop, wanted)]
    found = b.scalar("bitwise_and", tests, PY_BOOL)
    if step not in (1, -1):
        gap = _on_words(t, "subtract", *((wanted, start) if ascends(t, step) else (start, wanted)))
        rest = _on_words(t, "residue", gap, _magnitude(t, step))
        is_hit = b.scalar("equal", [rest, b.const(0, _WORD)], PY_BOOL)
        found = b.scalar("bitwise_and", [found, is_hit], PY_BOOL)
    return plain(found)
