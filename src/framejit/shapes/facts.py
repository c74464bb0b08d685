"""Proving inequalities between sizes.

The prover replaces the newest symbol by one of its bounds until a number is left. Bounds mention
only older symbols, so that ends. It is incomplete by design: what it cannot prove costs a run-time
check, never a wrong answer.
"""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import Any

from framejit.shapes.size import HIGHEST, LOWEST, Size, SizeExpr, Symbol, free_symbols, split_linear
from framejit.structs import Struct

_MAX_DEPTH = 6
_MAX_CASE_DEPTH = 3
_MAX_FACTS_TRIED = 24


def _interval(size: Size) -> tuple[int, int]:
    if not isinstance(size, SizeExpr):
        return size, size
    low = high = 0
    for monomial, coefficient in size.terms.items():
        least = most = coefficient
        for symbol in monomial:
            if least == most:
                least, most = least * symbol.low, least * symbol.high
                if least > most:
                    least, most = most, least
            else:
                corners = [end * x for end in (least, most) for x in (symbol.low, symbol.high)]
                least, most = min(corners), max(corners)
        low += least
        high += most
    return low, high


def _lower_bound(size: Size, depth: int = 0) -> int:
    best = _interval(size)[0]
    if not isinstance(size, SizeExpr) or depth == _MAX_DEPTH:
        return best
    symbols = free_symbols(size)
    if len(symbols) == 1 and symbols[0].options():
        return best  # Its range was found from those of its options.
    for symbol in reversed(symbols):
        if not (symbol.at_least or symbol.at_most) or not (parts := split_linear(size, symbol)):
            continue
        slope, rest = parts
        least, most = _interval(slope)
        options = symbol.options() if depth < _MAX_CASE_DEPTH else ()
        cases = {each: _lower_bound(slope * each + rest, depth + 1) for each in options}
        best = max(best, min(cases.values(), default=best))
        if least >= 0:
            bounds = symbol.at_least or (symbol.low,)
        elif most <= 0:
            bounds = symbol.at_most or (symbol.high,)
        else:
            continue
        for bound in bounds:  # A minimum's bounds are its options, which are not tried twice.
            found = (
                cases[bound] if bound in cases else _lower_bound(slope * bound + rest, depth + 1)
            )
            best = max(best, found)
        break
    return best


def value_range(size: Size) -> tuple[int, int]:
    """Numbers that the size is proved to lie between, inclusive."""
    if not isinstance(size, SizeExpr):
        return size, size
    return _lower_bound(size), -_lower_bound(-size)


def fits_int64(size: Size) -> bool:
    low, high = value_range(size)
    return low >= LOWEST and high <= HIGHEST


def least_in_terms_of(size: Size, wanted: Callable[[Any], bool]) -> Size | None:
    """A lower bound of the size that mentions only the wanted symbols, if there is one."""
    while others := [symbol for symbol in free_symbols(size) if not wanted(symbol)]:
        symbol = others[-1]
        if not (parts := split_linear(size, symbol)):
            return None
        slope, rest = parts
        least, most = value_range(slope)
        if least < 0 < most:
            return None
        bounds = (*symbol.at_least, symbol.low) if least >= 0 else (*symbol.at_most, symbol.high)
        size = slope * bounds[0] + rest
    return size


class Facts(Struct, eq=True):
    """Sizes known to be non-negative at some point of a program."""

    known: dict[SizeExpr, frozenset[Symbol]] = field(default_factory=dict)  # with their symbols

    def with_nonnegative(self, size: Size) -> Facts:
        if not isinstance(size, SizeExpr) or size in self.known:
            return self
        return Facts(self.known | {size: frozenset(free_symbols(size))})

    def __or__(self, other: Facts) -> Facts:
        if not self.known:
            return other
        return Facts(self.known | other.known) if other.known else self

    def nonnegative(self, size: Size) -> bool:
        if not isinstance(size, SizeExpr):
            return size >= 0
        if _interval(size)[0] >= 0 or _lower_bound(size) >= 0:
            return True
        if not self.known:
            return False
        symbols = set(free_symbols(size))
        for symbol in list(symbols):
            symbols.update(free_symbols(*symbol.at_least, *symbol.at_most))
        related = [fact for fact, its in self.known.items() if not symbols.isdisjoint(its)]
        return any(_lower_bound(size - fact) >= 0 for fact in related[-_MAX_FACTS_TRIED:])
