"""Nests that run in another order give the same bits, and a poll finds them between two rows."""

import numpy as np
import pytest

import framejit
from framejit import ir, logs
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import likely_size
from framejit.compiler.pipeline import lower
from tests.comparison import assert_same
from tests.compiler.passes.batching.lowering import defined, nodes_after_loops
from tests.compiler.passes.loops.test_polled_loops import seen_during
from tests.compiler.passes.recurrences import generated_nests
from tests.compiler.passes.recurrences.generated_nests import lower_thresholds
from tests.support import assert_matches_numpy, copy_arguments

RNG = np.random.default_rng(0)


def check(function, *args, rtol=0.0, **options):
    """Returns the passes' log. Waves also run in the interpreter, which takes them backwards."""
    with logs.recording("loops") as messages:
        assert_matches_numpy(function, *args, rtol=rtol, atol=rtol, **options)
    log = "".join(text for _, text in messages)
    if "tiles" in log or "independent" in log:
        expected, actual = copy_arguments(args), copy_arguments(args)
        interpreted = framejit.compile(function, backend=lower, **options)
        with np.errstate(all="ignore"):
            outcomes = (function(*expected), expected), (interpreted(*actual), actual)
        assert_same(*outcomes, "interpreted", rtol=rtol, atol=rtol)
    return log


def check_seeds(generator, seeds, rtol=0.0):
    found = []
    for seed in seeds:
        source, args = generator(seed)
        print(source)
        found.append(check(defined(source), *args, rtol=rtol, dynamic=seed % 4 == 3))
    return "".join(found)


@pytest.mark.parametrize("seeds", [range(3), range(3, 6)])
def test_sweeps_in_waves(seeds, monkeypatch):
    lower_thresholds(monkeypatch)
    assert "in waves" in check_seeds(generated_nests.sweep, seeds)


@pytest.mark.parametrize("seeds", [range(10, 14), range(14, 18)])
def test_interleaved_sweeps(seeds, monkeypatch):
    lower_thresholds(monkeypatch, WAVES_FROM=2**60)
    assert "together" in check_seeds(generated_nests.sweep, seeds)


def test_tables(monkeypatch):
    lower_thresholds(monkeypatch)
    assert "few rows" in check_seeds(generated_nests.table, range(8))


def test_factorisations(monkeypatch):
    lower_thresholds(monkeypatch)
    assert "matrix product" in check_seeds(generated_nests.factorisation, range(6), rtol=1e-13)


def test_loops_with_a_pivot_or_coupled_indices(monkeypatch):
    lower_thresholds(monkeypatch, WAVES_FROM=2**60)
    assert "independent" in check_seeds(generated_nests.pivoted, range(8))


def test_shortest_paths_by_elements_get_threads_and_vectors():
    def relax(d):
        for k in range(len(d)):
            for i in range(len(d)):
                for j in range(len(d)):
                    if d[i, k] + d[k, j] < d[i, j]:
                        d[i, j] = d[i, k] + d[k, j]

    d = RNG.random((33, 33)) - 0.002  # A negative diagonal makes the pivot's own row change.
    np.fill_diagonal(d, -0.001)
    assert_matches_numpy(relax, d)
    assert sum(isinstance(node, ir.Forall) for node in nodes_after_loops(relax, d)) == 2


@pytest.mark.parametrize("dtype", [np.int16, np.float64, np.bool_])
def test_a_row_is_one_part_only_if_its_pivot_changes_nothing(dtype):
    def relax(d, first):
        for k in range(len(d)):
            for i in range(len(d)):
                for j in range(first, len(d)):
                    d[i, j] = max(d[i, j], d[i, k] * d[k, j])

    d = RNG.choice([0, 0, 0, 0, 1, -1, -0.0], (34, 34)).astype(dtype)
    assert_matches_numpy(relax, d, 1)


def warping(x, y, band):
    cost = np.full((len(x) + 1, len(y) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, len(x) + 1):
        for j in range(max(1, i - band), min(len(y), i + band) + 1):
            step = abs(x[i - 1] - y[j - 1])
            cost[i, j] = step + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return cost[-1, -1]


def test_calls_that_each_make_a_table_get_threads_and_a_window():
    def distances(series, band):
        found = np.zeros((len(series), len(series)))
        for p in range(len(series)):
            for q in range(p):
                found[p, q] = found[q, p] = warping(series[p], series[q], band)
        return found

    series = RNG.random((3, 100))
    assert_matches_numpy(distances, series, 4)
    nodes = nodes_after_loops(distances, series, 4)
    assert sum(isinstance(node, ir.Forall) for node in nodes) == 2
    arrays = [node.result for node in nodes if isinstance(node, ir.NewArray)]
    assert max(map(likely_size, arrays)) == (tuning.WINDOW_ROWS + 1) * 101


def counted_sweeps(a, steps):
    for _ in range(steps):
        for i in range(1, len(a) - 1):
            for j in range(1, len(a) - 1):
                a[i, j] = (a[i, j - 1] * 0.0 + a[i - 1, j] * 0.0 + a[i + 1, j] * 0.0) + a[i, j] + 1


@pytest.mark.parametrize("has_waves", [False, True])
def test_a_poll_finds_a_state_that_python_passes_through(has_waves, monkeypatch):
    lower_thresholds(monkeypatch, WAVES_FROM=1 if has_waves else 2**60, ROUND_COST=1 << 24)
    a = np.zeros((70, 70))
    for seen in seen_during(counted_sweeps, [a], lambda: a[1:-1, 1:-1].flatten()):
        assert (np.diff(seen) <= 0).all() and seen[0] - seen[-1] <= 1


def test_independent_filters_are_interleaved_and_pause_after_a_prefix(monkeypatch):
    def smooth(a, steps):
        for _ in range(steps):
            for row in range(len(a)):
                level = 0.0
                for t in range(a.shape[1]):
                    level = level * 0.0 + a[row, t] + 1
                    a[row, t] = level

    lower_thresholds(monkeypatch)
    assert "together" in check(smooth, np.zeros((11, 29)), 2)
    a = np.zeros((2003, 200))
    for seen in seen_during(smooth, [a], a.flatten):
        assert (np.diff(seen) <= 0).all() and seen[0] - seen[-1] <= 1


def test_the_bits_are_the_same_for_any_number_of_threads():
    def factorise(a):
        for i in range(len(a)):
            for j in range(i):
                a[i, j] = (a[i, j] - a[i, :j] @ a[j, :j]) / a[j, j]
            a[i, i] = np.sqrt(a[i, i] - a[i, :i] @ a[i, :i])

    a = RNG.random((200, 200)) + 200 * np.eye(200)
    compiled, results = framejit.compile(factorise), []
    for threads in (1, 2, 5):
        with framejit.config.patch(num_threads=threads):
            compiled(result := a.copy())
        results.append(result.tobytes())
    assert len(set(results)) == 1


@pytest.mark.parametrize(
    ("update", "has_waves"),
    [
        ("top = max(top, v)", False),
        ("top = max(top, v)", True),
        ("top = min(top, v)", True),
        ("top = min(v, top)", False),
        ("if v >= top: top = v", False),
        ("top += v", False),
    ],
)
def test_a_tally_keeps_its_type_its_zeros_and_its_nans(update, has_waves, monkeypatch):
    waits = update == "top = max(top, v)" and not has_waves
    lower_thresholds(monkeypatch, **({"WAVES_FROM": 2**60} if waits else {}))
    function = defined(
        "def f(a, terms, top):\n"
        "    for i in range(1, len(a)):\n"
        "        for j in range(1, a.shape[1]):\n"
        "            a[i, j] = (a[i, j - 1] + a[i - 1, j]) / 3\n"
        "            v = terms[i, j]\n"
        f"            {update}\n"
        "    return top\n"
    )
    log = check(function, RNG.random((19, 20)), RNG.random((19, 20)), 0.5)
    assert ("in waves" in log) if has_waves else ("together" in log and "in waves" not in log)
    compiled, odd = framejit.compile(function), ([np.nan], [-np.inf], [np.inf, np.nan])
    for values in (
        [0.0, -0.0],
        [-0.0, 0.0, -1.0],
        [0.0, -0.0, 1.0],
        [np.nan, 1.0, 2.0],
        [1.0],
        *odd,
    ):
        for top in (-5.0, 0.0, 1.0, 5.0, np.nan, -np.inf, np.inf):
            args = RNG.random((19, 20)), RNG.choice(values, (19, 20)), top
            with np.errstate(invalid="ignore"):
                assert repr(compiled(*copy_arguments(args))) == repr(function(*args))


def relax_until_settled(a, tolerance):
    for sweep in range(6):  # noqa: B007
        worst = 0.0
        for i in range(1, len(a) - 1):
            for j in range(1, a.shape[1] - 1):
                old = a[i, j]
                a[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]) / 4
                if abs(a[i, j] - old) > worst:
                    worst = abs(a[i, j] - old)
        if worst < tolerance:
            break
    return sweep, worst


@pytest.mark.parametrize(("rows", "dynamic"), [(16, False), (16, True), (64, False)])
def test_sweeps_with_a_test_of_convergence_run_in_waves(rows, dynamic, monkeypatch):
    lower_thresholds(monkeypatch, MAX_PEAKS=rows)
    a = RNG.random((37, 30))
    assert "in waves" in check(relax_until_settled, a, 0.08, dynamic=dynamic)
    nodes = nodes_after_loops(relax_until_settled, a, 0.08)
    assert any(isinstance(node, ir.Forall) and node.parallel for node in nodes)


def test_a_poll_finds_a_sweep_with_a_tally_between_two_rows(monkeypatch):
    def sweeps(a, steps):
        for _ in range(steps):
            top = 0.0
            for i in range(1, len(a)):
                for j in range(1, len(a)):
                    a[i, j] = (a[i, j - 1] * 0.0 + a[i - 1, j] * 0.0) + a[i, j] + 1
                    top = max(top, a[i, j])
            a[0, 0] = top

    lower_thresholds(monkeypatch, MAX_PEAKS=32, ROUND_COST=1 << 24)
    a = np.zeros((70, 70))
    assert "in waves" in check(sweeps, a, 2)
    for seen in seen_during(sweeps, [a], lambda: a[1:, 1:].flatten()):
        assert (np.diff(seen) <= 0).all() and seen[0] - seen[-1] <= 1


@pytest.mark.parametrize(("shape", "rows"), [((75, 70), 8), ((40, 150), 4)])
def test_a_long_chain_gets_more_rows_where_there_are_many(shape, rows):
    def over_relax(u, sweeps):
        for _ in range(sweeps):
            largest = 0.0
            for i in range(1, u.shape[0] - 1):
                for j in range(1, u.shape[1] - 1):
                    around = u[i, j - 1] + u[i - 1, j] + u[i + 1, j] + u[i, j + 1]
                    change = 1.5 * (around / 4 - u[i, j])
                    u[i, j] += change
                    largest = max(largest, abs(change))
        return largest

    assert f"through {rows} of" in check(over_relax, RNG.random(shape), 30)
