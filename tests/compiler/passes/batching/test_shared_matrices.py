"""Two products with one matrix take its rows together, unless one needs all of the other."""

import random

import numpy as np
import pytest

import framejit
from framejit import ir
from framejit.compiler import tuning
from tests.compiler.passes.batching.lowering import defined, nodes_after_loops
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)
A, X, Y = RNG.random((150, 150)), *RNG.random((2, 150))


@pytest.fixture(autouse=True)
def small_blocks(monkeypatch):
    monkeypatch.setattr(tuning, "SHARED_MATRIX_FROM", 1)
    monkeypatch.setattr(tuning, "SHARED_BLOCK", 1)


def is_shared(function, *args, rtol=1e-12, **options):
    assert_matches_numpy(function, *args, rtol=rtol, **options)
    nodes = nodes_after_loops(function, *args, **options)
    return any(isinstance(node, ir.Matmul) and node.is_block for node in nodes)


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        ("return a.T @ (a @ x)", True),
        ("return y @ a, a @ x", True),
        ("p = a @ x; return p, np.dot(np.tanh(p / 99) + y, a), p.sum()", True),
        ("return a @ (a.T @ y)", False),
        ("p = a @ x; return (p / p.sum()) @ a", False),
        ("return (a @ x)[::-1] @ a", False),
        ("p = a @ x; a[3] = 0; return p @ a", False),
        ("p = a @ x; p[3] = 0; return p @ a", False),
        ("p = a @ x; y += 1; return p, y @ a", False),
        ("return a[1:] @ x, y[1:] @ a[:-1]", False),
    ],
)
def test_which_products_share(body, expected):
    assert is_shared(defined(f"def f(a, x, y): {body}"), A, X, Y) == expected


@pytest.mark.parametrize("seed", range(6))
def test_generated_shapes(seed):
    draw = random.Random(seed)
    rows, columns, dtype = draw.randrange(64, 200), draw.randrange(32, 90), draw.choice("fd")
    a = (
        np.random.default_rng(seed)
        .random((rows, columns + 3))
        .astype(dtype)[:, draw.choice([0, 3]) :]
    )
    product = draw.choice(["(a @ x + 1) @ a", "a.T @ np.sqrt(x @ a.T)"])
    function = defined(f"def f(a, x):\n for _ in range(3): x = {product} / 999\n return x")
    assert is_shared(
        function, a, a[0].copy(), rtol=200 * np.finfo(dtype).eps, dynamic=seed % 2 == 1
    )


@pytest.mark.usefixtures("must_compile")
def test_bits_do_not_depend_on_the_threads(monkeypatch):
    a = RNG.random((900, 700))
    function, results = framejit.compile(lambda a, x: (a @ x) @ a), set()
    for threads in (1, 3):
        monkeypatch.setattr(framejit.config, "num_threads", threads)
        results.add(function(a, a[0]).tobytes())
    assert len(results) == 1
