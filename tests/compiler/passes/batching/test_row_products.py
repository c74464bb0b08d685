"""A loop's matrix-vector products are taken a strip at a time, where that gives the same answer."""

import random

import numpy as np
import pytest

from framejit import ir
from framejit.compiler import tuning
from tests.compiler.passes.batching.lowering import defined, nodes_after_loops
from tests.support import ANY, assert_matches_numpy

RNG = np.random.default_rng(0)
N = 23
A, X = RNG.random((2, N, N))
DOMINANT = A + A.T + N * np.eye(N)


@pytest.fixture(autouse=True)
def small_strips(monkeypatch):
    sizes = {"BATCHED_SIDE": 2, "BATCHED_MATRIX_FROM": 4, "BATCHED_WORK_FROM": 1}
    for name, value in (
        sizes | {"MAX_STRIP": 9, "TRIANGULAR_STRIP": 5, "MIN_BATCHED_SHARE": 0}
    ).items():
        monkeypatch.setattr(tuning, name, value)


def is_batched(function, *args, **options):
    assert_matches_numpy(function, *args, rtol=1e-11, atol=1e-13, graphs=ANY, **options)
    nodes = nodes_after_loops(function, *args, **options)
    return any(isinstance(node, ir.Matmul) and 1 not in node.result.shape for node in nodes)


def covariance(a, x):
    for i in range(len(a)):
        x[i:, i] = x[i, i:] = a[:, i] @ a[:, i:]


def in_place(a, x):
    for i in range(len(x)):
        x[i] = x[i] @ a


def recurrent(a, x):
    state, states = np.zeros(len(a)), []
    for row in x:
        state = 0.5 * state + a @ (row - x[0])
        states.append(state)
    return states


def cholesky(a, x):
    for j in range(len(a)):
        column = a[j:, j] - x[j:, :j] @ x[j, :j]
        x[j:, j] = column / np.sqrt(column[0])


def back_substitution(a, x):
    for i in range(len(a) - 1, -1, -1):
        x[i] = (x[i] - a[i, i + 1 :] @ x[i + 1 :]) / a[i, i]


@pytest.mark.parametrize("function", [covariance, in_place, recurrent, cholesky, back_substitution])
def test_vectors_that_are_known_ahead_are_batched(function):
    assert is_batched(function, DOMINANT, X)


def test_sizes_may_be_symbols():
    assert is_batched(back_substitution, DOMINANT, X, dynamic=True)


def test_what_lies_outside_a_triangle_does_not_matter():
    assert is_batched(back_substitution, np.where(np.tri(N, k=-1), np.inf, DOMINANT), X)


def chained(a, x):
    for i in range(1, len(x)):
        x[i] = a @ x[i - 1] / N


def changes_matrix(a, x):
    for i in range(len(x)):
        a[i] = a @ x[i] / N


def writes_first(a, x):
    for i in range(len(x)):
        x[i, 0] = 1.0
        x[i] = a @ x[i]


def stops_early(a, x):
    for i in range(N + 5):
        x[i] = a @ a[i]
        if i == 11:
            break


@pytest.mark.parametrize("function", [chained, changes_matrix, writes_first, stops_early])
def test_other_loops_are_left_alone(function):
    assert not is_batched(function, A, X)


def test_an_argument_that_overlaps_the_result_is_not_read_ahead():
    def multiply(a, x, out):
        for i in range(len(x)):
            out[i] = a @ x[i] / N

    both = X.copy()
    assert not is_batched(multiply, A, both[:-1], both[1:])


def test_an_exception_leaves_the_earlier_rows_written():
    def scatter_rows(a, x, rows):
        for i in range(len(a)):
            product = a @ a[i]
            x[rows[i]] = product

    rows = np.arange(N)
    rows[13] = N
    assert is_batched(scatter_rows, A, X, rows)


@pytest.mark.parametrize("seed", range(24))
def test_generated_loops(seed):
    pick = random.Random(seed).choice
    terms, results = (pick([":", ":i", "i:", "i + 1 :", ": i + 1", "2:-1"]) for _ in range(2))
    source, matrix = pick("aax"), pick("aax")
    vector = pick([f"{source}[i, {terms}]", f"{source}[{terms}, i]"])
    vector = pick([vector, vector, f"({vector} - a[0, {terms}])"])
    product = pick(
        [f"{vector} @ {matrix}[{terms}, {results}]", f"{matrix}[{results}, {terms}].dot({vector})"]
    )
    target = pick([f"x[i, {results}]", f"x[{results}, i]"])
    function = defined(
        f"def f(a, x):\n"
        f"    for i in {pick(['range(len(a))', 'range(len(a) - 1, -1, -1)', 'range(1, 22)'])}:\n"
        f"        {target} {pick(['=', '+='])} {product} / 32\n"
    )
    a, x = (np.asarray(z, order=pick("CF")) for z in (A, X))
    batched = is_batched(function, *((a, x) if seed % 4 else (a * 1j, x + 1j)))
    assert batched or "x" in (source, matrix)


@pytest.mark.parametrize("seed", range(6))
def test_dot_products_with_columns_are_taken_along_rows(seed):
    pick = random.Random(seed).choice
    steps, terms = [("range(len(a))", ":j"), ("range(len(a) - 1, -1, -1)", "j + 1 :")][seed % 2]
    factors = [f"x[i, {terms}]", f"a[{terms}, j]"][:: pick([1, -1])]
    dot = pick(["{} @ {}", "np.sum({} * {})"]).format(*factors)
    function = defined(
        f"def f(a, x):\n"
        f"    for i in range(len(x)):\n"
        f"        for j in {steps}:\n"
        f"            x[i, j] = (x[i, j] - {dot}) / a[j, j]\n"
    )
    assert_matches_numpy(function, DOMINANT, X, rtol=1e-11, atol=1e-14, dynamic=seed > 3)
    nodes = nodes_after_loops(function, DOMINANT, X, dynamic=seed > 3)
    assert any(isinstance(node, ir.Matmul) for node in nodes)


@pytest.mark.parametrize(
    ("steps", "terms"), [("range(len(x))", ":i"), ("range(len(x) - 1, -1, -1)", "i + 1 :")]
)
def test_a_long_substitution_takes_a_strip_of_rows_at_once(steps, terms, monkeypatch):
    monkeypatch.setattr(tuning, "BATCHED_DOT_FROM", 32)
    function = defined(
        f"def f(a, x):\n    for i in {steps}:\n"
        f"        x[i] = (x[i] - a[i, {terms}] @ x[{terms}]) / a[i, i]\n"
    )
    rng = np.random.default_rng(0)
    a, x = rng.random((300, 300)) + 300 * np.eye(300), rng.random(300)
    assert_matches_numpy(function, a, x, atol=1e-16)
    assert any(isinstance(node, ir.Matmul) for node in nodes_after_loops(function, a, x))
