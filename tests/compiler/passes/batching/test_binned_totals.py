"""Histograms are counted by slabs, with NumPy's counts and the same bits for any threads."""

import numpy as np
import pytest

import framejit
from tests.compiler.passes.batching.lowering import nodes_after_loops
from tests.compiler.schedule.plans import Plan
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)
X, WHOLE = RNG.normal(size=140_003), RNG.integers(-9, 10, 140_003)


def mean_by_bin(x, weights, bins):
    return np.histogram(x, bins, weights=weights)[0] / (np.histogram(x, bins)[0] + 1)


def has_slabs(function, *args):
    scatters = (node for node in nodes_after_loops(function, *args) if node.op == "scatter")
    return any(node.array.root.array.ndim == 2 for node in scatters)


def test_histograms_of_the_same_data_share_a_pass_and_store_no_index():
    plan = Plan(mean_by_bin, X, WHOLE.astype(float), 50)
    assert max(plan.buffer_sizes) < 2000 and len(plan.nodes("greater_equal")) < 8


def test_weights_have_the_same_sums_for_any_number_of_threads():
    compiled, results = framejit.compile(mean_by_bin, fullgraph=True), []
    for count in (1, 3):
        with framejit.config.patch(num_threads=count):
            results.append(compiled(X, X[::-1], 50))
    np.testing.assert_array_equal(*results)
    np.testing.assert_allclose(results[0], mean_by_bin(X, X[::-1], 50), rtol=1e-10)


def add_at(k, terms):
    totals = np.arange(40, dtype=np.int8)
    np.add.at(totals, k * 2 + 18, terms.astype(np.int8))
    return totals


def changed_meanwhile(k):
    index = (k + 9).astype(np.uint8)
    k[:] = 0
    first = np.bincount(index)
    index[::2] = 18
    return first, np.bincount(index)


@pytest.mark.parametrize("dynamic", [None, True])
@pytest.mark.parametrize(
    ("function", "args"),
    [
        (add_at, (WHOLE, WHOLE[::-1])),
        (changed_meanwhile, (WHOLE,)),
        (lambda x: np.histogram(x.T, 7, (-1, 2)), (X[:140_000].reshape(350, 400),)),
    ],
)
def test_counts_are_exact(function, args, dynamic):
    assert_matches_numpy(function, *args, dynamic=dynamic)
    assert has_slabs(function, *args)


def test_floats_keep_their_order_where_numpy_has_one():
    def weighted(k, weights):
        return np.bincount((k + 9).astype(np.uint8), weights)

    assert_matches_numpy(weighted, WHOLE, X)
    assert not has_slabs(weighted, WHOLE, X)


def test_totals_that_the_data_may_make_huge_are_not_copied():
    assert not has_slabs(lambda k: np.bincount(k + 9), WHOLE)
