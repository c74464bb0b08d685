"""The most that a size can be in any step of a loop, in terms of the values outside the loop."""

from __future__ import annotations

import functools
from collections.abc import Container

from framejit import ir, shapes
from framejit.compiler.analysis.cost import estimate
from framejit.ir import PY_INT, Builder, Const, Graph, Value, dataflow, size_of
from framejit.ir.types import free_symbols
from framejit.shapes import Size, SizeExpr

_LARGEST_NUMBER = 1 << 31  # a bound beyond this only says what type a value has


class Unbounded(Exception): ...


def bound_carried_lengths(graph: Graph) -> None:
    """Note the lengths that a loop never lets grow, as when it keeps a part of its arrays."""
    for _, loop in reversed(dataflow.nodes_within(graph.body, ir.SerialLoop)):
        incoming = dataflow.incoming_values(loop.walk())
        symbols = {symbol for receiver in incoming for symbol in free_symbols(receiver.type)}
        lengths = [x for x in symbols - set(loop.results) if x in incoming and not x.at_most]
        if lengths:
            passed = {
                x: list(incoming[x].values()) for x in sorted(lengths, key=lambda x: x.serial)
            }
            _bound_by_induction(passed, dataflow.defined_within(loop))


def _bound_by_induction(passed: dict[Value, list[Value]], inner: set[Value]) -> None:
    """Suppose that none outgrows what it is first given, and drop those that may."""

    def most(value: Value) -> Size | None:
        least = shapes.least_in_terms_of(-size_of(value), lambda symbol: symbol not in inner)
        return None if least is None or -estimate(least) >= _LARGEST_NUMBER else -least

    def may_exceed(length: Value) -> bool:
        found = map(most, passed[length]) if length.at_most else ()
        return any(x is None or shapes.value_range(length.at_most[0] - x)[0] < 0 for x in found)

    for length, values in passed.items():
        limits = [limit for limit in map(most, values) if limit is not None]
        length.at_most = (max(limits, key=estimate),) if limits else ()
    while failed := next(filter(may_exceed, passed), None):
        failed.at_most = ()


class Bounds:
    """Builds what it needs on the host, ahead of the loop."""

    def __init__(self, b: Builder, inner: Container[Value]) -> None:
        self.b, self.inner = b, inner

    def most(self, size: Size) -> Size:
        while symbols := [s for s in shapes.free_symbols(size) if s in self.inner]:
            if not (parts := shapes.split_linear(size, symbols[-1])):
                size = self._most_of_square(size, symbols[-1])
                continue
            slope, rest = parts
            least, greatest = shapes.value_range(slope)
            if least < 0 < greatest or (least < 0 and symbols[-1].low < -_LARGEST_NUMBER):
                raise Unbounded
            size = slope * (symbols[-1].low if least < 0 else self._most_of(symbols[-1])) + rest
        return size

    def _most_of_square(self, size: Size, symbol: Value) -> Size:
        terms = size.terms.items() if isinstance(size, SizeExpr) else ()
        if any(
            c < 0 or min(s.low for s in factors) < 0 for factors, c in terms if symbol in factors
        ):
            raise Unbounded
        return shapes.substitute(size, {symbol: self._most_of(symbol)})

    def _most_of(self, symbol: Value) -> Size:
        node, function = symbol.node, self.b.size_function
        if isinstance(node, ir.Scalar) and all(x.dtype == PY_INT.dtype for x in node.arguments):
            first, last = node.arguments[0], node.arguments[-1]
            divides = isinstance(last, Const) and last.value > 0
            if node.applies("quotient", "floor_divide") and divides:
                return function("floor_divide", self.most(size_of(first)), size_of(last))
            if node.applies("maximum") or (node.applies("identity") and not symbol.at_most):
                found = (self.most(size_of(x)) for x in node.arguments)
                return functools.reduce(functools.partial(function, "maximum"), found)
        if symbol.at_most:
            return self.most(symbol.at_most[0])
        if symbol.high < _LARGEST_NUMBER:
            return symbol.high
        raise Unbounded


def likely(value: Value) -> int:
    """Like `estimate`, but it follows the divisions by which work is shared among threads."""

    def of_symbol(symbol: Value) -> int:
        node, guess = symbol.node, estimate(SizeExpr.of(symbol))
        if isinstance(node, ir.Scalar) and node.applies("quotient", "minimum", "maximum"):
            a, b = map(likely, node.arguments)
            guess = {"quotient": a // max(b, 1), "minimum": min(a, b), "maximum": max(a, b)}[
                node.fn
            ]
        return min(guess, symbol.high)

    return shapes.evaluate(size_of(value), of_symbol)
