"""Comparing a distance with a limit without taking its square root, as in `np.abs(z) < 2`.

A correctly rounded root never falls as its operand rises, so the test is one of the square against
another limit. That is the square of the first, moved past the neighbours which have the same root.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence

from framejit import ir
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.ir import Builder, Const, Graph, Region, Value
from framejit.mathlib.expression import Expr, branch, call, fma, sqrt, where

_MIRRORED = {"less": "greater", "less_equal": "greater_equal"}
_MIRRORED |= {mirrored: fn for fn, mirrored in _MIRRORED.items()}


def compare_squares(graph: Graph, tests: Sequence[tuple[Region, ir.Scalar]]) -> None:
    """The tests each have a root and a backed limit."""
    b, uses = Builder(graph), Counter(value for node in graph.walk() for value in node.uses())
    uses.subtract(value for _, test in tests for value in test.arguments)
    has_changed = False
    for region, test in tests:
        (root, limit), fn = test.arguments, test.fn
        if root.hint is not None:
            root, limit, fn = limit, root, _MIRRORED[fn]
        assert isinstance(root.node, ir.Scalar)
        is_real = root.node.fn != "sqrt" or all(map(_is_never_negative, root.node.arguments))
        if is_real and not uses[root] and root.dtype.char in "fd":
            with b.inserting(region, test, replace=True):
                holds = _compared(fn, root.node, Expr(b, limit))
                b.add(ir.Scalar([holds.value], test.results, fn="convert"))
            has_changed = True
    if has_changed:
        remove_dead_code(graph)


def _is_never_negative(value: Value, depth: int = 12) -> bool:
    """A NaN counts as not negative. The root of any other number would have to warn."""
    node = value.node
    if isinstance(value, Const):
        return bool(value.value >= 0)
    if not isinstance(node, ir.Scalar) or value.dtype.kind != "f" or not depth:
        return False
    if node.applies("add", "convert", "identity"):
        return all(_is_never_negative(term, depth - 1) for term in node.arguments)
    first, last = node.arguments[0], node.arguments[-1]
    if node.applies("power"):
        return isinstance(last, Const) and last.value == 2
    return node.applies("square", "absolute") or (node.applies("multiply") and first is last)


def _compared(fn: str, root: ir.Scalar, limit: Expr) -> Expr:
    operands = [Expr(limit.builder, value) for value in root.arguments]
    largest = 2.0 ** (limit.format.bias // 4)
    is_ordinary = (limit >= 1 / largest) & (limit <= largest)
    bound = _square_of_limit(fn, where(is_ordinary, limit, 1))

    def as_written() -> Expr:
        return call(fn, call(root.fn, *operands, dtype=limit.dtype), limit, dtype=bool)

    def by_squares() -> Expr:
        if root.fn == "sqrt":
            return call(fn, *operands, bound, dtype=bool)
        sides = operands if root.fn == "hypot" else operands[0].parts
        x, y = (abs(side).at_most(2 * largest) for side in sides)
        holds = call(fn, fma(x, x, y * y), bound, dtype=bool)
        if fn.startswith("less"):
            return holds
        # An infinite side makes the distance infinite even beside a NaN.
        return holds | sides[0].is_infinite() | sides[1].is_infinite()

    return branch(~is_ordinary, as_written, by_squares, rare=True)


def _square_of_limit(fn: str, limit: Expr) -> Expr:
    """The lowest or the highest number whose root is the limit. There are at most three."""
    square, direction = limit * limit, -1 if fn in ("less", "greater_equal") else 1
    for _ in range(2):
        neighbour = (square.signed + direction).floating
        square = where(sqrt(neighbour) == limit, neighbour, square)
    return square
