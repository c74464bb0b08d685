"""The solver never denies a system that has a solution, and sees through most that have none."""

import itertools
import random

from framejit import shapes
from framejit.compiler.analysis.inequalities import can_hold
from framejit.ir import PY_INT, Value, size_of


def test_random_systems_against_a_search():
    r, hopeless, denied = random.Random(0), 0, 0
    symbols = [Value(PY_INT) for _ in range(3)]
    for symbol in symbols:
        symbol.low, symbol.high = 0, 4
    symbols[2].at_most = (size_of(symbols[0]),)
    points = [dict(zip(symbols, x, strict=True)) for x in itertools.product(range(5), repeat=3)]
    points = [point for point in points if point[symbols[2]] <= point[symbols[0]]]

    def forms(count):
        terms = [size_of(symbol) for symbol in symbols]
        return [sum(r.randint(-2, 2) * x for x in terms) + r.randint(-4, 4) for _ in range(count)]

    for _ in range(300):
        zeros, nonnegatives = forms(r.randint(0, 2)), forms(r.randint(0, 3))
        is_solvable = any(
            all(shapes.evaluate(size, point.get) == 0 for size in zeros)
            and all(shapes.evaluate(size, point.get) >= 0 for size in nonnegatives)
            for point in points
        )
        verdict = can_hold(zeros, nonnegatives)
        assert verdict or not is_solvable, (zeros, nonnegatives)
        hopeless, denied = hopeless + (not is_solvable), denied + (not verdict)
    assert denied > 0.9 * hopeless > 50
