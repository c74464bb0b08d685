"""The algebra on sizes that needs sympy, which takes most of a second to import."""

from __future__ import annotations

from functools import lru_cache

from framejit.shapes.size import Size, SizeExpr, free_symbols, from_terms

_Powers = tuple[tuple[tuple[int, ...], int], ...]


@lru_cache(maxsize=1024)
def _divide(dividend: _Powers, divisor: _Powers, symbol_count: int) -> _Powers | None:
    import sympy

    generators = sympy.symbols(f"s:{symbol_count}")
    top, bottom = (sympy.Poly.from_dict(dict(p), *generators) for p in (dividend, divisor))
    quotient, remainder = top.div(bottom)
    if not remainder.is_zero or not all(c.is_integer for c in quotient.coeffs()):
        return None
    return tuple((powers, int(c)) for powers, c in quotient.terms())


def divide_polynomials(dividend: Size, divisor: Size) -> Size | None:
    """Exact division by a sum, as `reshape(n - 1, -1)` needs."""
    symbols = free_symbols(dividend, divisor)

    def powers(size: Size) -> _Powers:
        assert isinstance(size, SizeExpr)
        return tuple((tuple(m.count(s) for s in symbols), c) for m, c in size.sorted_terms())

    quotient = _divide(powers(dividend), powers(divisor), len(symbols))
    if quotient is None:
        return None
    return from_terms(
        {
            tuple(s for s, power in zip(symbols, exponents, strict=True) for _ in range(power)): c
            for exponents, c in quotient
        }
    )
