import itertools
import random
import subprocess
import sys

import pytest

from framejit import shapes
from framejit.ir import PY_INT, Value
from framejit.shapes import Facts, SizeExpr


def symbol(low, high, at_most=()):
    value = Value(PY_INT)
    value.low, value.high, value.at_most = low, high, at_most
    return SizeExpr.of(value)


def test_polynomials_have_one_form():
    n, m = symbol(0, 9), symbol(0, 9)
    assert (n + 1) * (m - 1) == m * n + m - n - 1
    assert hash(n * m + 2) == hash(2 + m * n)
    assert (n + 3) - n == 3
    with pytest.raises(TypeError, match="no truth value"):
        bool(n)


def test_exact_division():
    n, m = symbol(2, 99), symbol(2, 99)
    assert shapes.exact_quotient(6 * n * m + 2 * n, 2 * n) == 3 * m + 1
    assert shapes.exact_quotient(n * m + 1, n) is None
    assert shapes.exact_quotient((n - 1) * (m + 2), n - 1) == m + 2
    assert shapes.exact_quotient(n * m + 1, n - 1) is None


def test_usual_sizes_do_not_import_sympy():
    program = (
        "import sys; from framejit import ir, shapes\n"
        "n = shapes.SizeExpr.of(ir.Value(ir.PY_INT))\n"
        "assert shapes.exact_quotient(900 - n * n, n + 2) is None\n"
        "assert shapes.exact_quotient(4 * n * n, 2 * n) == 2 * n and 'sympy' not in sys.modules"
    )
    subprocess.run([sys.executable, "-c", program], check=True)


def test_triangular_indices_are_proved_in_bounds():
    n = symbol(2, 2**40)
    i = symbol(0, 2**40, (n - 1,))
    j = symbol(0, 2**40, (i - 1,))
    assert Facts().nonnegative(n - 2 - j)
    assert Facts().nonnegative(n * n - 1 - (i * n + j))
    assert not Facts().nonnegative(n - 2 - i)
    assert Facts().with_nonnegative(n - 3 - i).nonnegative(n - 2 - i)
    assert shapes.least_in_terms_of(n - 2 - i, lambda s: s is n.symbol) == -1


@pytest.mark.parametrize("seed", range(40))
def test_proved_ranges_hold_for_every_value(seed):
    rng = random.Random(seed)
    n = symbol(rng.randint(-2, 2), 5)
    i = symbol(rng.randint(-1, 1), 6, (n + rng.randint(-1, 1),))
    j = symbol(0, 6, (i,))
    size = sum(rng.randint(-3, 3) * term for term in (1, n, i, j, n * i, i * j, j * j))
    low, high = shapes.value_range(size)
    symbols = [s.symbol for s in (n, i, j)]
    for point in itertools.product(*(range(s.low, s.high + 1) for s in symbols)):
        value_of = dict(zip(symbols, point, strict=True)).get
        if all(value_of(s) <= shapes.evaluate(b, value_of) for s in symbols for b in s.at_most):
            assert low <= shapes.evaluate(size, value_of) <= high
