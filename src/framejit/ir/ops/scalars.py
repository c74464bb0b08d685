"""The ops that give one scalar."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from framejit.ir.fields import operand, operands
from framejit.ir.nodes import Node, Value, size_of
from framejit.ir.ops.traits import Arithmetic, Elementwise, PureScalar
from framejit.ir.types import PY_INT
from framejit.shapes import Size, SizeExpr


class Scalar(Arithmetic, Elementwise, op="scalar"):
    def options(self) -> tuple[Size, ...]:
        is_choice = self.fn in ("minimum", "maximum") and self.result.dtype == PY_INT.dtype
        return tuple(map(size_of, self.args)) if is_choice else ()

    def as_size(self) -> Size | None:
        is_same = self.fn == "convert" and self.args[0].dtype == PY_INT.dtype
        return size_of(self.args[0]) if is_same else None


class Polynomial(Arithmetic, op="size"):
    """Modulo 2**64. Use `Builder.size_value`, which deduplicates."""

    symbols = operands(0)
    terms: tuple[tuple[int, tuple[int, ...]], ...]  # a coefficient, and its symbols' positions

    @staticmethod
    def of(size: SizeExpr) -> Polynomial:
        symbols = list(dict.fromkeys(s for monomial, _ in size.sorted_terms() for s in monomial))
        terms = [(c, tuple(map(symbols.index, monomial))) for monomial, c in size.sorted_terms()]
        return Polynomial(symbols, [Value(PY_INT)], terms=tuple(terms))

    def products(self) -> list[tuple[int, list[Value]]]:
        """Each term's coefficient and factors."""
        return [(c, [self.args[k] for k in positions]) for c, positions in self.terms]

    def as_size(self, size_of: Callable[[Value], Size] = size_of) -> Size:
        total: Size = 0
        for coefficient, positions in self.terms:
            term: Size = coefficient
            for position in positions:
                term = term * size_of(self.args[position])
            total = total + term
        return total


class Table(PureScalar, op="table"):
    index = operand(0)
    values: tuple[Any, ...]


class Measure(PureScalar):
    """Reads from an input, or from an `unbox` or `extern` result, whose type is in its terms."""

    array = operand(0)
    axis: int


class Extent(Measure, op="extent"): ...


class Stride(Measure, op="stride"): ...


class Undef(Node, op="undef"):
    """A union's absent member, of any type. It is never read; an array or object leaves as None."""
