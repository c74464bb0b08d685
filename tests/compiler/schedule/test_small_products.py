"""Small products take a vector for each row of results, and stacks of vectors make one product."""

import numpy as np
import pytest

import framejit
from framejit.compiler.analysis.cost import likely_trips
from framejit.compiler.pipeline import lower
from tests.compiler.schedule.plans import Plan
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)


def whole_numbers(dtype, *shape):
    """Their sums are exact in any order."""
    real, imaginary = RNG.integers(-9, 10, (2, *shape))
    return (real + 1j * imaginary if np.dtype(dtype).kind == "c" else real).astype(dtype)


def vector_lengths(graph):
    return {likely_trips(node) for node in graph.walk() if node.attrs.get("vector")}


def accumulate(total, left, right, weights):
    for k in range(len(weights)):
        total += left[k] @ (right[k] * weights[k])


@pytest.mark.parametrize(
    ("dtype", "side"), [("c16", 4), ("c8", 5), ("f8", 6), ("f4", 7), ("c16", 8)]
)
def test_a_row_of_a_small_product_is_a_vector(dtype, side):
    total, (left, right) = np.zeros((side, side), dtype), whole_numbers(dtype, 2, 40, side, side)
    arguments = total, left, right, whole_numbers(dtype, 40)
    assert_matches_numpy(accumulate, *arguments)
    graph = lower(framejit.capture(accumulate, *arguments).graph, has_blas=True)
    assert side in vector_lengths(graph) and not any(x.op == "matmul" for x in graph.walk())


@pytest.mark.parametrize("seed", range(12))
def test_a_product_with_one_long_side_is_a_fused_loop(seed):
    rng = np.random.default_rng(seed)
    dtype, batch = ("f8", "f4", "c16")[seed // 4], (3,) * (seed % 4 == 3)
    sides = rng.integers(2, 4 if dtype == "c16" else 5, 3)
    sides[seed % 3] = rng.integers(300, 3000)
    rows, inner, columns = map(int, sides)
    left, right = (
        np.asarray(whole_numbers(dtype, *batch, *shape), order=rng.choice(["C", "F"]))
        for shape in ((rows, inner), (inner, columns))
    )
    function = lambda left, right: (left - 1) @ right + 2  # noqa: E731
    assert_matches_numpy(function, left, right)
    graph = lower(framejit.capture(function, left, right).graph, has_blas=True)
    assert not any(node.op == "matmul" for node in graph.walk())


def test_a_convolution_with_few_filters_has_one_rolled_nest_with_a_vector_of_them():
    def convolve(x, w):
        out = np.empty((len(x), 12, 12, 6), x.dtype)
        for i in range(12):
            for j in range(12):
                out[:, i, j] = np.sum(x[:, i : i + 5, j : j + 5, :, None] * w, axis=(1, 2, 3))
        return out

    plan = Plan(convolve, whole_numbers("f4", 20, 16, 16, 1), whole_numbers("f4", 5, 5, 1, 6))
    assert vector_lengths(plan.graph) == {6} and len(plan.nodes("multiply")) == 25


@pytest.mark.parametrize(
    "function",
    [
        lambda x, m: x[:, :, None, :] @ m,
        lambda x, m: m.T @ x[:, :, :, None],
        lambda x, m: (x[0, ::-1, None, :] @ m)[:, 0] + 1,
    ],
)
def test_a_stack_of_vectors_is_one_matrix(function):
    x, m = whole_numbers("f8", 3, 17, 20), whole_numbers("f8", 20, 33)
    assert_matches_numpy(function, x, m)
    graph = lower(framejit.capture(function, x, m).graph, has_blas=True)
    assert [node.left.shape[-2:] for node in graph.walk() if node.op == "matmul"] == [(17, 20)]


def test_a_convolution_with_channels_first_has_a_vector_of_pixels():
    def convolve(x, w):
        out = np.empty((len(x), len(w), 20, 24), x.dtype)
        for i in range(20):
            for j in range(24):
                out[:, :, i, j] = np.sum(x[:, None, :, i : i + 3, j : j + 3] * w, axis=(2, 3, 4))
        return out

    plan = Plan(convolve, whole_numbers("f4", 14, 16, 22, 26), whole_numbers("f4", 18, 16, 3, 3))
    assert vector_lengths(plan.graph) == {24}
