"""Two loops around a dot product become matrix products, unless a dot needs an earlier one."""

import random

import numpy as np
import pytest

from framejit.compiler import tuning
from tests.compiler.passes.batching.lowering import defined, nodes_after_loops
from tests.support import ANY, assert_matches_numpy


def nest(columns, statement):
    return defined(
        "def f(a, b, c):\n    n = len(a)\n    for i in range(n):\n"
        f"        for j in range({columns}):\n            {statement}"
    )


def matrices(seed, n):
    """Sparse enough that the sums stay exact, whatever is fed back."""
    rng = np.random.default_rng(seed)
    return [
        (rng.integers(-2, 3, (n, n)) * (rng.random((n, n)) < 2 / n)).astype(float) for _ in "abc"
    ]


@pytest.mark.parametrize(
    ("columns", "statement", "is_batched"),
    [
        ("n", "c[i, j] = np.dot(a[i], b[:, j])", True),
        ("i, n", "c[i, j] = c[j, i] = a[i] @ a[j]", True),
        ("n", "b[i, j] += np.dot(a[i + 1 :, i], b[i + 1 :, j])", True),
        ("n", "b[i, j] = np.dot(a[i], b[:, j]) % 3", False),
        ("n", "a[i, j] = np.dot(a[i], b[:, j]) % 3", False),
        ("i + 1, n", "a[:, j] = (a[:, j] - (a[:, i] @ a[:, j]) * a[:, i]) % 3", False),
    ],
)
def test_which_nests_are_batched(columns, statement, is_batched):
    function, arrays = nest(columns, statement), matrices(0, 170)
    assert_matches_numpy(function, *arrays)
    products = [node for node in nodes_after_loops(function, *arrays) if node.op == "matmul"]
    assert any(1 not in node.result.shape for node in products) == is_batched


@pytest.mark.parametrize("seed", range(5))
def test_generated_nests_agree_with_numpy(seed, monkeypatch):
    for name, value in dict(BATCHED_WORK_FROM=0, TRIANGULAR_STRIP=4, MAX_STRIP=16).items():
        monkeypatch.setattr(tuning, name, value)
    monkeypatch.setattr(tuning, "BATCHED_MATRIX_FROM", 0)
    rng = random.Random(seed)
    terms = rng.choice([":", ":", ":i", "i + 1 :", "i:", "::-1"])
    vectors = [
        rng.choice([f"{x}[{k}, {terms}]", f"{x}[{terms}, {k}]"])
        for k, x in zip(rng.sample("ij", 2), rng.choices("aabbc", k=2), strict=True)
    ]
    target = rng.choice(["c[i, j]"] * 4 + ["c[j, i]", "b[i, j]", "a[j, i]", "c[i, 0]"])
    statement = f"{target} = ({target} + np.dot({vectors[0]}, {vectors[1]})) % 5 + 1"
    columns = rng.choice(["n", "n", "i, n", "i + 1, n", "i", "n - 1, -1, -1"])
    print(columns, statement)
    arrays = np.random.default_rng(seed).integers(1, 5, (3, 45, 45)).astype(float)
    assert_matches_numpy(nest(columns, statement), *map(np.copy, arrays), graphs=ANY)
