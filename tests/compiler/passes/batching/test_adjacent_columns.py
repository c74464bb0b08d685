"""A loop over long columns becomes operations on the matrix, where each of its steps allows."""

import numpy as np
import pytest

from framejit import ir
from framejit.compiler import tuning
from tests.compiler.passes.batching.lowering import defined, nodes_after_loops
from tests.support import assert_matches_numpy


@pytest.mark.parametrize(
    ("body", "is_lifted"),
    [
        ("r[k, j] = a[:, k] @ a[:, j] / 50; a[:, j] -= r[k, j] * a[:, k]", True),
        ("s = r[0, j] * a[k:, j].max(); a[k:, j] = a[k:, j] / 2 + s; r[1, j] = 3.0", True),
        ("old = r[k, j]; r[k, j] = a[::2, j].sum(); a[1:, j] = a[:-1, j] - old", True),
        ("r[k, j] = j * a[:, j].sum()", False),
        ("r[k, j] = a[j:, j].sum()", False),
    ],
)
def test_columns_are_taken_together(body, is_lifted, monkeypatch):
    monkeypatch.setattr(tuning, "LIFTED_COLUMN_FROM", 16)
    loops = "for k in range(len(r)):\n        for j in range(k + 1, len(r)):"
    function = defined(f"def f(a, r):\n    {loops}\n            {body}\n")
    rng = np.random.default_rng(0)
    a, r = rng.random((50, 24)), rng.random((24, 24))
    assert_matches_numpy(function, a, r, rtol=1e-12, atol=1e-12)
    has_forall = any(isinstance(x, ir.Forall) for x in nodes_after_loops(function, a, r))
    assert has_forall != is_lifted
