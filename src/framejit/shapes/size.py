"""Sizes, strides, offsets and indices as integer polynomials.

A size is a plain int when it is static and a `SizeExpr` otherwise, so static code never pays for
symbols. Polynomials have one canonical form: `==` on two sizes means "equal for all values".
Whatever is not a polynomial (a floor division, a minimum) is a symbol of its own, with bounds.

A polynomial is exact, but code computes it modulo 2**64. So one that is compared, divided, counted
up to or seen by the program has to fit. Whoever builds it proves or checks that.
"""

from __future__ import annotations

import functools
import operator
from collections.abc import Callable, Iterable, Mapping
from typing import Any, TypeAlias

LOWEST, HIGHEST = -(2**63), 2**63 - 1


class Symbol:
    """An integer known only at run time. Every graph value is one, which is its definition."""

    __slots__ = ("at_least", "at_most", "high", "low", "serial")

    def __init__(self, serial: int) -> None:
        self.serial = serial
        self.low = LOWEST
        self.high = HIGHEST
        # Bounds in terms of older symbols, such as a loop index's `count - 1`.
        self.at_least: tuple[Size, ...] = ()
        self.at_most: tuple[Size, ...] = ()

    def options(self) -> tuple[Size, ...]:
        """Sizes of which it is known to equal one, as a minimum equals one of its operands."""
        return ()


Monomial: TypeAlias = tuple[Any, ...]
_Powers: TypeAlias = tuple[tuple[tuple[int, ...], int], ...]  # exponents, and a coefficient


_serial = operator.attrgetter("serial")


class SizeExpr:
    """A polynomial with at least one symbol: a map from sorted monomials to coefficients."""

    __slots__ = ("_hash", "terms")

    def __init__(self, terms: dict[Monomial, int]) -> None:
        self.terms = terms
        self._hash: int | None = None

    @staticmethod
    def of(symbol: Symbol) -> SizeExpr:
        return SizeExpr({(symbol,): 1})

    @property
    def symbol(self) -> Any:
        """The symbol that this is, or None if it is anything more."""
        if len(self.terms) == 1:
            ((monomial, coefficient),) = self.terms.items()
            if coefficient == 1 and len(monomial) == 1:
                return monomial[0]
        return None

    def sorted_terms(self) -> list[tuple[Monomial, int]]:
        """The terms with the oldest symbols first, so that loop-invariant sums come first."""
        return sorted(self.terms.items(), key=lambda t: [s.serial for s in reversed(t[0])])

    def __add__(self, other: Size) -> Size:
        return self._plus(other, 1)

    __radd__ = __add__

    def _plus(self, other: Size, sign: int) -> Size:
        if not isinstance(other, SizeExpr) and other == 0:
            return self
        terms = self.terms.copy()
        for monomial, coefficient in _terms(other).items():
            if total := terms.get(monomial, 0) + sign * coefficient:
                terms[monomial] = total
            else:
                del terms[monomial]
        return SizeExpr(terms) if len(terms) > (() in terms) else terms.get((), 0)

    def __neg__(self) -> SizeExpr:
        return SizeExpr({monomial: -c for monomial, c in self.terms.items()})

    def __sub__(self, other: Size) -> Size:
        return self._plus(other, -1)

    def __rsub__(self, other: Size) -> Size:
        return -self + other

    def __mul__(self, other: Size) -> Size:
        if not isinstance(other, SizeExpr):
            if other == 1:
                return self
            return from_terms({monomial: c * int(other) for monomial, c in self.terms.items()})
        terms: dict[Monomial, int] = {}
        for left, a in self.terms.items():
            for right, b in other.terms.items():
                monomial = tuple(sorted(left + right, key=_serial))
                terms[monomial] = terms.get(monomial, 0) + a * b
        return from_terms(terms)

    __rmul__ = __mul__

    def __eq__(self, other: object) -> bool:
        return isinstance(other, SizeExpr) and self.terms == other.terms

    def __hash__(self) -> int:
        if self._hash is None:
            self._hash = hash(frozenset(self.terms.items()))
        return self._hash

    def __reduce__(self) -> tuple[Any, ...]:
        return SizeExpr, (self.terms,)  # the hash is of addresses, so it must not be copied

    def __bool__(self) -> bool:
        raise TypeError("a symbolic size has no truth value; ask the builder to decide it")

    def format(self, name: Callable[[Any], str]) -> str:
        parts = []
        for monomial, coefficient in reversed(self.sorted_terms()):
            factors = [name(symbol) for symbol in monomial]
            if abs(coefficient) != 1 or not factors:
                factors.insert(0, str(abs(coefficient)))
            parts.append(("- " if coefficient < 0 else "+ ") + "*".join(factors))
        text = " ".join(parts)
        return text[2:] if text[0] == "+" else "-" + text[2:]

    def __repr__(self) -> str:
        return self.format(repr)


Size: TypeAlias = "int | SizeExpr"


def _terms(size: Size) -> Mapping[Monomial, int]:
    return size.terms if isinstance(size, SizeExpr) else {(): int(size)}


def from_terms(terms: Mapping[Monomial, int]) -> Size:
    kept = {monomial: c for monomial, c in terms.items() if c}
    if not kept:
        return 0
    if len(kept) == 1 and () in kept:
        return kept[()]
    return SizeExpr(kept)


def product(sizes: Iterable[Size]) -> Size:
    result: Size = 1
    for size in sizes:
        result = result * size
    return result


def free_symbols(*sizes: Size) -> list[Any]:
    """The symbols in these sizes, oldest first."""
    found: set[Symbol] = set()
    for size in sizes:
        if isinstance(size, SizeExpr):
            found.update(*size.terms)
    return sorted(found, key=_serial)


def split_linear(size: Size, symbol: Symbol) -> tuple[Size, Size] | None:
    """Return (a, b) with `size == a * symbol + b`, or None if it is not linear in the symbol."""
    if not isinstance(size, SizeExpr):
        return 0, size
    slope: dict[Monomial, int] = {}
    rest: dict[Monomial, int] = {}
    for monomial, coefficient in size.terms.items():
        if symbol not in monomial:
            rest[monomial] = coefficient
            continue
        others = tuple([s for s in monomial if s is not symbol])
        if len(others) < len(monomial) - 1:
            return None
        slope[others] = coefficient
    return from_terms(slope), from_terms(rest)


def substitute(size: Size, replacements: Mapping[Any, Size]) -> Size:
    if not (replacements and isinstance(size, SizeExpr)):
        return size
    if not any(symbol in replacements for monomial in size.terms for symbol in monomial):
        return size
    total: Size = 0
    for monomial, coefficient in size.terms.items():
        term: Size = coefficient
        for symbol in monomial:
            term = term * (replacements[symbol] if symbol in replacements else SizeExpr.of(symbol))
        total = total + term
    return total


def evaluate(size: Size, value_of: Callable[[Any], Any]) -> int:
    if not isinstance(size, SizeExpr):
        return size
    total = 0
    for monomial, coefficient in size.terms.items():
        for symbol in monomial:
            coefficient *= int(value_of(symbol))
        total += coefficient
    return total


def exact_quotient(dividend: Size, divisor: Size) -> Size | None:
    """The polynomial q with `q * divisor == dividend`, if there is one."""
    if divisor == 0:
        return None
    if dividend == divisor:
        return 1
    if len(_terms(divisor)) > 1:
        if len(_terms(dividend)) == 1:
            return 0 if dividend == 0 else None
        return _divide_by_sum(dividend, divisor)
    ((factors, scale),) = _terms(divisor).items()
    terms = {}
    for monomial, coefficient in _terms(dividend).items():
        if not coefficient:
            continue
        remaining = list(monomial)
        for factor in factors:
            if factor not in remaining:
                return None
            remaining.remove(factor)
        if coefficient % scale:
            return None
        terms[tuple(remaining)] = coefficient // scale
    return from_terms(terms)


def _divide_by_sum(dividend: Size, divisor: Size) -> Size | None:
    """As `reshape(n - 1, -1)` needs."""
    symbols = free_symbols(dividend, divisor)
    # Most quotients are not exact, and one point shows that without the wait for sympy.
    point = {symbol: 1009 + 94 * k * k for k, symbol in enumerate(symbols)}
    top, bottom = (evaluate(size, point.__getitem__) for size in (dividend, divisor))
    if bottom and top % bottom:
        return None

    def powers(size: Size) -> _Powers:
        assert isinstance(size, SizeExpr)
        return tuple((tuple(m.count(s) for s in symbols), c) for m, c in size.sorted_terms())

    def monomial(exponents: tuple[int, ...]) -> Monomial:
        return tuple(s for s, power in zip(symbols, exponents, strict=True) for _ in range(power))

    quotient = _divide_powers(powers(dividend), powers(divisor), len(symbols))
    return None if quotient is None else from_terms({monomial(p): c for p, c in quotient})


@functools.lru_cache(maxsize=1024)
def _divide_powers(dividend: _Powers, divisor: _Powers, symbol_count: int) -> _Powers | None:
    import sympy  # which takes most of a second

    generators = sympy.symbols(f"s:{symbol_count}")
    top, bottom = (sympy.Poly.from_dict(dict(p), *generators) for p in (dividend, divisor))
    quotient, remainder = top.div(bottom)
    if not remainder.is_zero or not all(c.is_integer for c in quotient.coeffs()):
        return None
    return tuple((powers, int(c)) for powers, c in quotient.terms())
