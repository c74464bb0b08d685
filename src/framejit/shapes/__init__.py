"""Symbolic sizes, and what can be proved about them."""

from framejit.shapes.facts import Facts, least_in_terms_of, value_range
from framejit.shapes.size import (
    Size,
    SizeExpr,
    Symbol,
    evaluate,
    exact_quotient,
    free_symbols,
    product,
    split_linear,
    substitute,
)

__all__ = [
    "Facts",
    "Size",
    "SizeExpr",
    "Symbol",
    "evaluate",
    "exact_quotient",
    "free_symbols",
    "least_in_terms_of",
    "product",
    "split_linear",
    "substitute",
    "value_range",
]
