"""Evaluating the fitted polynomials."""

from __future__ import annotations

from collections.abc import Sequence

from framejit.mathlib.expression import Expr, fma

_LONGEST_CHAIN = 7


def polynomial(x: Expr, coefficients: Sequence[float]) -> Expr:
    """The sum of `coefficients[k] * x**k`.

    A long one is split into its even and odd terms, which run side by side. That cuts the latency
    nearly as much as Estrin's scheme, but each instruction still needs only one constant.
    """
    if len(coefficients) > _LONGEST_CHAIN:
        square = x * x
        return fma(polynomial(square, coefficients[1::2]), x, polynomial(square, coefficients[::2]))
    total = x.like(coefficients[-1])
    for coefficient in reversed(coefficients[:-1]):
        total = fma(total, x, coefficient)
    return total


def odd_series(x: Expr, square: Expr, coefficients: Sequence[float]) -> Expr:
    """x + x³ P(x²). The sign of a zero x may be lost."""
    return fma(x * square, polynomial(square, coefficients), x)
