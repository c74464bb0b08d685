"""Machine code gives the very bits that the graphs define, so the other tests hold for it too."""

import numpy as np
import pytest

from framejit.mathlib import catalogue
from tests.mathlib import lanes, native
from tests.mathlib.samples import all_combinations, assert_none, differs, random_values

BOTH_PRECISIONS = ["exp", "log", "tanh", "sin", "arcsin", "power", "hypot", "remainder"]
LOOPS = [(fn, code) for fn in BOTH_PRECISIONS for code in "fd"]
LOOPS += [(fn, "d") for fn in ("tan", "arctan2", "log1p", "cbrt", "maximum", "nextafter")]
LOOPS += [("scipy.special." + name, "f") for name in ("erf", "erfc", "gammaln", "gamma")]
LOOPS += [(fn, "D") for fn in ("multiply", "divide", "exp", "sqrt", "power")]
LOOPS += [(fn, code) for fn in ("floor_divide", "remainder", "right_shift", "gcd") for code in "bl"]


@pytest.mark.parametrize(("fn", "code"), LOOPS)
def test_compiled_function_matches_its_graph(fn, code):
    dtype, rng = np.dtype(code), np.random.default_rng(0)
    dtypes = [dtype] * catalogue.rows()[fn, dtype.kind][1]
    operands = [
        np.append(edges, random_values(rng, dtype, 1001)) for edges in all_combinations(dtypes)
    ]
    actual, expected = (
        native.compiled(fn, operands, dtype)(*operands),
        lanes.apply(fn, operands, dtype),
    )
    assert_none(differs(actual, expected), operands, actual, expected)
