"""Whether some linear equations and inequalities in integers can hold together.

Fourier-Motzkin elimination, with each bound rounded to an integer. It errs one way only: a system
may be called solvable when it has only fractional solutions, or when it grows too large. A product
of symbols counts as one more unknown.
"""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence

from framejit import shapes
from framejit.compiler import tuning
from framejit.ir.dataflow import reachable
from framejit.shapes import Size, SizeExpr, Symbol
from framejit.shapes.size import Monomial

_Row = dict[Monomial, int]  # each unknown's coefficient, and the constant under `()`
_LOOSE = 2**40  # a bound beyond this tells nothing


class _Contradiction(Exception):
    pass


def can_hold(zeros: Sequence[Size], nonnegatives: Sequence[Size]) -> bool:
    """With every symbol within its own bounds."""
    try:
        equations = _solved(map(_row, zeros))
        # Most accesses are a fixed distance apart, which settles it without any bounds.
        rows = _tightest(_without(equations, _row(size)) for size in nonnegatives)
        bounds = _bounds(shapes.free_symbols(*zeros, *nonnegatives))
        rows = _tightest([*rows, *(_without(equations, _row(size)) for size in bounds)])
        while 0 < len(rows) <= tuning.MAX_INEQUALITIES:
            rows = _tightest(_projected(rows))
    except _Contradiction:
        return False
    return True


def _row(size: Size) -> _Row:
    return size.terms if isinstance(size, SizeExpr) else {(): size}


def _bounds(symbols: list[Symbol]) -> Iterator[Size]:
    related = reachable(symbols, lambda x: shapes.free_symbols(*x.at_least, *x.at_most))
    for symbol in sorted(related, key=lambda symbol: symbol.serial):
        own = SizeExpr.of(symbol)
        yield from (own - low for low in (*symbol.at_least, *[symbol.low] * (symbol.low > -_LOOSE)))
        yield from (top - own for top in (*symbol.at_most, *[symbol.high] * (symbol.high < _LOOSE)))


def _cancelled(row: _Row, other: _Row, unknown: Monomial) -> _Row:
    """A positive multiple of the row, plus the multiple of the other that removes the unknown."""
    scale = abs(other[unknown])
    times = -row[unknown] * scale // other[unknown]
    sums = {key: scale * row.get(key, 0) + times * other.get(key, 0) for key in row | other}
    return {key: coefficient for key, coefficient in sums.items() if coefficient}


def _without(equations: list[tuple[Monomial, _Row]], row: _Row) -> _Row:
    for unknown, equation in equations:
        if unknown in row:
            row = _cancelled(row, equation, unknown)
    return row


def _solved(zeros: Iterable[_Row]) -> list[tuple[Monomial, _Row]]:
    """Each equation with an unknown that none of the later ones has."""
    equations: list[tuple[Monomial, _Row]] = []
    for zero in zeros:
        zero = _without(equations, zero)
        sizes = {key: abs(coefficient) for key, coefficient in zero.items() if key}
        constant = zero.get((), 0)
        if constant % math.gcd(*sizes.values()) if sizes else constant:
            raise _Contradiction
        if sizes:
            equations.append((min(sizes, key=sizes.__getitem__), zero))
    return equations


def _tightest(rows: Iterable[_Row]) -> list[_Row]:
    """In lowest terms, and of those that differ only in their constant, the strictest."""
    found: dict[frozenset[tuple[Monomial, int]], _Row] = {}
    for row in rows:
        divisor = math.gcd(*(coefficient for key, coefficient in row.items() if key))
        constant = row.get((), 0) // (divisor or 1)
        if divisor:
            terms = {key: coefficient // divisor for key, coefficient in row.items() if key}
            direction = frozenset(terms.items())
            if direction not in found or constant < found[direction][()]:
                found[direction] = terms | {(): constant}
        elif constant < 0:
            raise _Contradiction
    return list(found.values())


def _projected(rows: list[_Row]) -> Iterator[_Row]:
    """What they imply of all the unknowns but one, which is chosen to give the fewest rows."""
    signs = Counter((key, c > 0) for row in rows for key, c in row.items() if key)
    unknown, _ = min(signs, key=lambda each: signs[each[0], True] * signs[each[0], False])
    uppers = [row for row in rows if row.get(unknown, 0) < 0]
    for row in rows:
        if unknown not in row:
            yield row
        elif row[unknown] > 0:
            yield from (_cancelled(row, upper, unknown) for upper in uppers)
