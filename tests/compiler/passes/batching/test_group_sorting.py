"""A loop with one mask for each group reads only that group's elements, with NumPy's answer."""

import random
import warnings

import numpy as np
import pytest

import framejit
from framejit import ir
from framejit.compiler import tuning
from tests.compiler.passes.batching.lowering import defined, nodes_after_loops
from tests.support import ANY, assert_matches_numpy

RNG = np.random.default_rng(0)
X, KEYS, LABELS = *RNG.random((2, 700)), RNG.integers(-2, 26, 700)
EDGES = np.linspace(0.1, 0.9, 25)


@pytest.fixture(autouse=True)
def small_slabs(monkeypatch):
    for name, value in {"SORTED_SLAB": 256, "MIN_SORTED_GROUPS": 4, "SORTED_WORK_FROM": 1}.items():
        monkeypatch.setattr(tuning, name, value)


def is_sorted(function, *args, graphs=1, rtol=1e-12, **options):
    assert_matches_numpy(function, *args, rtol=rtol, graphs=graphs, **options)
    nodes = nodes_after_loops(function, *args, **options)
    return any(isinstance(node, ir.Empty) and node.result.dtype == np.uint16 for node in nodes)


def loop_of(mask, statement):
    return defined(
        "def f(x, keys, edges):\n"
        "    out = np.zeros(len(edges) - 1)\n"
        "    for k in range(len(out)):\n"
        f"        m = {mask}\n"
        f"        {statement}\n"
        "    return out\n"
    )


BIN, TOTAL = "(keys >= edges[k]) & (keys < edges[k + 1])", "out[k] = x[m].sum()"
STATEMENTS = [
    TOTAL,
    "out[k] = np.count_nonzero(m)",
    "out[k] = np.where(m, (x - k) ** 2, 0).sum()",
    "out[k] = x[m].max() if m.any() else -1.0",
    "v = x[m]; out[k] = v[0] - v[-1] if len(v) else 0.0",
]


@pytest.mark.parametrize("seed", range(15))
def test_generated_loops(seed):
    pick, rng = random.Random(seed).choice, np.random.default_rng(seed)
    if seed % 3:
        edges = pick([EDGES, EDGES**3, np.r_[-np.inf, EDGES, np.inf], np.sort(np.r_[EDGES, EDGES])])
        edges = edges.astype(pick("fd"))
        keys = rng.permutation(np.r_[KEYS[: -len(edges) - 3], edges, np.nan, np.inf, -np.inf])
        keys = keys.astype(edges.dtype)
        low, high = pick([("<=", "<"), ("<", "<="), ("<", "<")])
        mask = f"np.logical_and(edges[k] {low} keys, keys {high} edges[k + 1])"
    else:
        keys, edges = LABELS.astype(pick(["i8", "i4", "f8"])), np.arange(-4, 44, 2)
        mask = f"(keys == {pick(['k', 'k - 3', 'edges[k]'])})"
    shape = pick([(700,), (20, 35)])
    function = loop_of(mask + pick(["", " & (x > 0.2)"]), STATEMENTS[seed % 5])
    assert is_sorted(function, X.reshape(shape), keys.reshape(shape), edges, dynamic=seed % 4 == 1)


def test_rows_and_medians_of_the_labels_that_occur():
    def summarise(points, labels):
        centres, medians = [], []
        for label in np.unique(labels):
            members = points[labels == label]
            centres.append(members.mean(axis=0))
            medians.append(np.median(members[:, 0]))
        return centres, medians

    assert is_sorted(summarise, np.stack([X, KEYS], axis=1), LABELS * LABELS)


def test_bounds_may_overlap_where_no_key_lies():
    function = loop_of("(keys >= edges[k]) & (keys <= edges[k + 1])", TOTAL)
    assert is_sorted(function, X, KEYS, EDGES)


@pytest.mark.parametrize(
    ("mask", "edges"),
    [
        ("(keys >= edges[k]) & (keys < edges[k] + 0.2)", EDGES),
        ("(keys >= edges[k + 1]) & (keys < edges[k])", EDGES[::-1].copy()),
        (BIN, np.where(np.arange(25) == 5, np.nan, EDGES)),
    ],
)
def test_groups_that_overlap_or_are_out_of_order_are_compiled_again(mask, edges):
    assert is_sorted(loop_of(mask, TOTAL), X, KEYS, edges, graphs=2)


@pytest.mark.parametrize(
    "statement",
    [
        "out[k] = (x * m).sum()",
        "out[k] = x[~m].sum()",
        "out[k] = np.where(m, x, 1).sum()",
        "out[k] = x[m].sum() + x[m[::-1]].sum()",
        "out[k] = x[m].sum(); keys[k] = 0.85",
        "out[k] = x[m].sum(); edges[k + 1] -= 0.01",
        "m[0] = True; out[k] = x[m].sum()",
    ],
)
def test_a_loop_that_needs_more_than_its_group_is_left_alone(statement):
    assert not is_sorted(loop_of(BIN, statement), np.r_[X[1:], np.inf], KEYS, EDGES)


def test_an_empty_group_raises_or_warns_as_in_numpy():
    labels = np.where(LABELS == 7, 0, LABELS)
    assert is_sorted(loop_of("keys == k", "out[k] = x[m].min()"), X, labels, EDGES, graphs=ANY)
    means, outcomes = loop_of("keys == k", "out[k] = x[m].mean()"), []
    for function in (means, framejit.compile(means)):
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            outcomes.append((function(X, labels, EDGES), [str(each.message) for each in caught]))
    np.testing.assert_allclose(outcomes[1][0], outcomes[0][0], rtol=1e-12)
    assert outcomes[1][1] == outcomes[0][1] != []


def test_a_whole_slab_may_be_one_group(monkeypatch):
    monkeypatch.setattr(tuning, "SORTED_SLAB", 1 << 15)
    x, labels = RNG.random(70_000, np.float32), np.repeat([3, 99], [66_000, 4_000])
    assert is_sorted(loop_of("keys == k", TOTAL), x, labels, EDGES, rtol=1e-6)


def test_polls_watch_what_was_sorted():
    function = framejit.compile(loop_of(BIN, "out[k] = np.sort(x[m])[0]"))
    lowered = framejit.capture(function, X, KEYS, EDGES).lowered()
    assert sorted(value.name for value in lowered.watched) == ["edges", "keys"]


@pytest.mark.usefixtures("must_compile")
def test_bits_do_not_depend_on_the_threads(monkeypatch):
    x, keys = RNG.random((2, 60_000))
    function, results = framejit.compile(loop_of(BIN, TOTAL)), set()
    for threads in (1, 3):
        monkeypatch.setattr(framejit.config, "num_threads", threads)
        results.add(function(x, keys, EDGES).tobytes())
    assert len(results) == 1
