"""A small elementwise program that a routine takes as a constant, such as attention's `score_mod`.

A region would be the obvious form, but every pass walks into regions and would have to be kept out
of this one. A formula is plain tuples, so it is also stored and exported like any other constant.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple, TypeAlias, TypeVar

import numpy as np

from framejit.ir import functions, literals
from framejit.ir.dataflow import reachable
from framejit.ir.types import DType

T = TypeVar("T")
Encoded: TypeAlias = tuple[tuple[str, str, int, tuple[int, ...]], ...]

# What a term may be, besides a function of `ir/functions.py`. Each has a `source`.
PARAMETER = "parameter"  # which differs from element to element
OPERAND = "operand"  # a scalar of the routine's
ELEMENT = "element"  # of an array of the routine's. An index out of range is taken as the nearest.


class Term(NamedTuple):
    fn: str
    dtype: DType
    source: int = 0
    arguments: tuple[int, ...] = ()  # earlier terms


class Formula(NamedTuple):
    terms: tuple[Term, ...]

    @staticmethod
    def decoded(encoded: Encoded) -> Formula:
        return Formula(tuple(Term(x[0], literals.dtype_named(x[1]), *x[2:]) for x in encoded))

    def encoded(self) -> Encoded:
        return tuple((x.fn, x.dtype.name, x.source, x.arguments) for x in self.terms)

    def needed_for(self, results: Iterable[int]) -> list[int]:
        return sorted(reachable(results, lambda number: self.terms[number].arguments))

    def parameters_of(self, result: int) -> set[int]:
        needed = (self.terms[number] for number in self.needed_for([result]))
        return {term.source for term in needed if term.fn == PARAMETER}

    def evaluate(self, results: Iterable[int], rule: Callable[[Term, list[T]], T]) -> dict[int, T]:
        """These terms and those behind them, each from its arguments by the rule."""
        found: dict[int, T] = {}
        for number in self.needed_for(results):
            term = self.terms[number]
            found[number] = rule(term, [found[k] for k in term.arguments])
        return found

    def on_arrays(self, result: int, parameters: Sequence[Any], operands: Sequence[Any]) -> Any:
        def rule(term: Term, arguments: list[Any]) -> Any:
            if term.fn == ELEMENT:
                array = operands[term.source]
                pairs = zip(arguments, array.shape, strict=True)
                return array[tuple(np.clip(index, 0, size - 1) for index, size in pairs)]
            if term.fn in (PARAMETER, OPERAND):
                given = parameters if term.fn == PARAMETER else operands
                return np.asarray(given[term.source], term.dtype)
            return functions.evaluate(term.fn, arguments, term.dtype)

        return self.evaluate([result], rule)[result]
