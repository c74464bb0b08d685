"""Telling that a tally only keeps the largest of its terms, or the smallest.

One step with a row's extreme then does what all the row's steps would. `largest = max(largest, x)`
is more than one operation, since a tag says whether `largest` is still the Python float that it
started as. So the steps are tried out, with each tag, on a term that wins and on one that loses.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from framejit import ir
from framejit.ir import Const, Node, Value, dataflow

_TERM, _KEPT = "term", "kept"
_Known = int | str  # a tag or a truth, or one of those two floats
_MAX_TAGS = 2


class _Unknown(Exception):
    """The tally does something else."""


class Extreme(NamedTuple):
    reduction: str
    comparison: str | None  # by which a term beats what is kept; None if NumPy's function decides


def extreme_kept(
    nodes: Sequence[Node], variables: dict[Value, Value], term: Value
) -> Extreme | None:
    """`variables` has each one's value after a step of these nodes."""
    floats = [value for value in variables if value.dtype.kind == "f"]
    if [x.dtype for x in floats] != [term.dtype] or len(variables) > 1 + _MAX_TAGS:
        return None
    operands = (arg for node in dataflow.walk(nodes) for arg in node.args)
    named = {int(x.value) for x in operands if isinstance(x, Const) and x.dtype.kind in "bi"}
    # Tags are only tested for equality, so one more stands for all the others.
    tags: list[_Known] = [*named, max(named, default=0) + 1]
    kept: list[_Known] = [_KEPT]
    starts = itertools.product(*(kept if x in floats else tags for x in variables))
    trial = _Trial(nodes, variables, term)
    try:
        outcomes = {(trial.step(start, True), trial.step(start, False)) for start in starts}
        (won,) = {tuple(_KEPT if x == _TERM else x for x in each) for each, _ in outcomes}
        is_kept = all(_TERM in a and _KEPT in b and trial.step(b, False) == b for a, b in outcomes)
        (extreme,) = trial.tests
        return extreme if is_kept and trial.step(won, False) == won else None
    except (_Unknown, ValueError):
        return None


class _Trial:
    def __init__(self, nodes: Sequence[Node], variables: dict[Value, Value], term: Value) -> None:
        self.nodes, self.variables, self.term = nodes, variables, term
        self.tests: set[Extreme] = set()

    def step(self, state: Sequence[_Known], wins: bool) -> tuple[_Known, ...]:
        self.wins = wins
        self.known = {self.term: _TERM, **dict(zip(self.variables, state, strict=True))}
        self.run(self.nodes)
        return tuple(map(self.get, self.variables.values()))

    def get(self, value: Value) -> _Known:
        if isinstance(value, Const) and value.dtype.kind in "bi":
            return int(value.value)
        if value not in self.known:
            raise _Unknown
        return self.known[value]

    def run(self, nodes: Sequence[Node]) -> None:
        for node in nodes:
            if isinstance(node, ir.Scalar):
                self.known[node.result] = self.apply(node, *map(self.get, node.arguments))
            elif isinstance(node, ir.If):
                *arm, jump = node.regions[not self.get(node.condition)].nodes
                if jump.target is not node:
                    raise _Unknown
                self.run(arm)
                self.known.update(zip(node.results, map(self.get, jump.args), strict=True))
            else:
                raise _Unknown

    def apply(self, node: ir.Scalar, *operands: _Known) -> _Known:
        fn, first = node.fn, operands[0]
        if fn in ("convert", "identity") and node.arguments[0].dtype == node.result.dtype:
            return first
        if fn == "where":
            return operands[1 if first else 2]
        if fn == "equal" and isinstance(first, int) and isinstance(node.arguments[1], Const):
            return int(first == operands[1])
        if set(operands) != {_TERM, _KEPT}:
            raise _Unknown
        if fn in ("maximum", "minimum"):
            self.tests.add(Extreme(fn, None))
            return _TERM if self.wins else _KEPT
        if not fn.startswith(("less", "greater")):
            raise _Unknown
        is_larger = fn.startswith("greater") == (first == _TERM)
        reduction, comparison = ("maximum", "greater") if is_larger else ("minimum", "less")
        self.tests.add(Extreme(reduction, comparison + "_equal" * fn.endswith("equal")))
        return int(self.wins)
