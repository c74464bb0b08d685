"""Ranges, counters, slices and sizes near the ends of int64 mean what they do in CPython."""

import itertools
import sys

import numpy as np
import pytest

import framejit
from tests.comparison import assert_same
from tests.support import ANY, assert_matches_numpy

HIGH, LOW = sys.maxsize, -sys.maxsize - 1
BOUNDS = [LOW, LOW + 5, -7, 0, 9, HIGH - 5, HIGH]
STEPS = [1, 3, 2**62, HIGH, -1, -3, -(2**62), LOW]
X = np.arange(100.0)


def departures():
    return framejit.stats().graph_breaks + framejit.stats().side_exits


def assert_stays_compiled(function, *args, **options):
    assert_matches_numpy(function, *args, **options)
    assert framejit.stats().side_exits == 0


def first_items(items):
    out, count = np.zeros(5, np.int64), 0
    for item in items:
        out[count] = item
        count += 1
        if count == 5:
            break
    return out, count


def forwards(start, stop, step):
    return first_items(range(start, stop, step))


def backwards(start, stop, step):
    return first_items(reversed(range(start, stop, step)))


def by_hand(start, stop, step):
    items = iter(range(start, stop, step))
    return next(items, None), next(items, None), items


def measured(start, stop, step):
    items = range(start, stop, step)
    return len(items), items[-1] if items else None


def searched(start, stop, step):
    items = range(start, stop, step)
    return [each in items for each in (-(2**63), -4, 0, 2**62, 2**63 - 2, items.start, items.stop)]


@pytest.mark.parametrize("function", [forwards, backwards, by_hand, measured, searched])
@pytest.mark.parametrize("from_data", [False, True])
@pytest.mark.parametrize("step", [1, -1, "positive", "negative"])
def test_every_range(function, from_data, step):
    def run(ends, start, stop, step):
        return function(ends[0], ends[1], step) if from_data else function(start, stop, step)

    def outcome(function, start, stop, step):
        try:
            result = function(np.array([start, stop]), start, stop, step)
        except OverflowError as error:
            return str(error)
        if isinstance(result[-1], type(iter(range(0))) | type(iter(range(2**64)))):
            return *result[:2], list(itertools.islice(result[-1], 3))
        return result

    framejit.reset()
    compiled = framejit.compile(run)
    steps = {"positive": STEPS[1:4], "negative": STEPS[5:]}.get(step, [step])
    for case in itertools.product(BOUNDS, BOUNDS, steps[::-1]):
        before = departures()
        assert_same(outcome(run, *case), outcome(compiled, *case), f"range{case}")
        is_too_long = len(range(*case)[:HIGH]) == HIGH and function in (backwards, measured)
        assert is_too_long or departures() == before, case
    assert framejit.stats().graphs >= 1


def until_done(a, start, stop, step):
    for count in range(start, stop, step):  # noqa: B007
        a += 1
        if a[0] >= 50:
            break
    return count


@pytest.mark.parametrize("bounds", [(0, HIGH, 10), (LOW, HIGH, 1), (0, LOW, -2), (0, 100, HIGH)])
def test_a_loop_with_no_real_limit(bounds):
    assert_stays_compiled(until_done, X, *bounds)
    start, stop, step = bounds
    assert_stays_compiled(eval(f"lambda a: until_done(a, {start}, {stop}, {step})"), X)


@pytest.mark.parametrize("step", [10, 2**62, -3, LOW])
def test_such_a_loop_goes_on_compiled_after_a_break(step):
    def run(a, step):
        for count in range(0, HIGH if step > 0 else LOW, step):
            framejit.graph_break()
            a += count % 7 + 1
            if a[0] >= 50:
                break
        return count

    assert_matches_numpy(run, X, step, graphs=ANY, breaks=1)


def test_an_iterator_from_outside_is_left_where_the_loop_left_it():
    def run(items):
        return first_items(items)

    framejit.reset()
    compiled = framejit.compile(run)
    for bounds in [(0, HIGH, 10), (HIGH - 20, HIGH, 3), (0, 2**70, 2**59), (0, HIGH, 7)]:
        plain, ours = iter(range(*bounds)), iter(range(*bounds))
        for _ in range(2):
            assert_same(run(plain), compiled(ours))
        assert next(plain, None) == next(ours, None)
        assert bounds != (0, HIGH, 10) or framejit.stats().graph_breaks == 0


def test_a_time_loop_that_is_cut_into_blocks_runs():
    def run(a, b, steps):
        for t in range(steps):
            a[t + 1] = a[t] * 0.5 + np.sin(b[t])

    arrays = np.ones((2, 40, 8))
    assert isinstance(assert_matches_numpy(run, *arrays, HIGH, graphs=ANY, rtol=1e-12), IndexError)


def test_a_loop_whose_costly_part_runs_ahead_runs():
    def run(x, limit):
        total = 0.0
        for i in range(limit):
            total += np.exp(np.sin(x[i])) * np.cos(x[i])
        return total

    assert isinstance(assert_matches_numpy(run, X, HIGH, graphs=ANY), IndexError)


def test_independent_iterations_that_each_search_without_limit():
    def run(x):
        out = np.zeros(len(x), np.int64)
        for i in range(len(x)):
            for k in range(2**63 - 1):
                if k * 0.5 > x[i]:
                    out[i] = k
                    break
        return out

    assert_stays_compiled(run, X)
    assert "parallel" in str(framejit.capture(run, X).lowered())
    assert ".entry" in framejit.capture(run, X).source("ptx")


def test_bounds_from_data_take_no_check():
    def run(ends):
        out = np.zeros(len(ends) - 1)
        for i in range(len(out)):
            for k in range(ends[i], ends[i + 1]):
                out[i] += k % 3
        return out

    ends = np.array([HIGH - 9, HIGH, *[LOW, LOW + 4] * 20])
    assert_stays_compiled(run, ends)
    assert "check" not in str(framejit.capture(run, ends).graph).replace("checkpoint", "")


def numbered(a, start):
    for j, v in enumerate(a, start):  # noqa: B007
        a[0] += v
    return j


@pytest.mark.parametrize("start", [LOW, 2**60, HIGH - 100])
def test_enumerate_from_far_away(start):
    assert_stays_compiled(numbered, X, start)


@pytest.mark.parametrize("length", [3, 100])
def test_enumerate_beyond_int64(length):
    assert assert_matches_numpy(numbered, X[:length], HIGH - 1, graphs=ANY, breaks=ANY) > HIGH


@pytest.mark.parametrize(
    "function",
    [
        lambda a, k: (-k, a[::k]),
        lambda a, k: (k + 5, a[: k + 5]),
        lambda a, k: (k - 5, np.roll(a, k - 5)),
        lambda a, k: (2 * k, 1 if 2 * k < 20 else 2, range(2 * k, 9)[:1]),
    ],
)
def test_a_guard_on_a_result_does_not_hide_its_overflow(function):
    for calls in ([5, 6, HIGH, LOW], [LOW], [HIGH]):
        framejit.reset()
        compiled = framejit.compile(function)
        for k in calls:
            assert_same(function(X, k), compiled(X, k))
        assert framejit.stats().graphs + framejit.stats().graph_breaks >= 1


def slices(m, k):
    return m[k:], m[:k], m[::k], m[k::-1, ::k][:, ::k], m[1:k:k] + 1, np.roll(m, k, 0)


@pytest.mark.parametrize("k", [HIGH, LOW + 1, LOW, 2**50])
@pytest.mark.parametrize("dynamic", [False, True])
def test_slices_and_shifts(k, dynamic):
    m = np.arange(15000.0).reshape(3, -1)
    assert_stays_compiled(slices, m, k, dynamic=dynamic)
    assert_stays_compiled(eval(f"lambda m: slices(m, {k})"), m, dynamic=dynamic)


def test_chunks_of_any_size():
    def run(a, chunk):
        total = 0.0
        for i in range(0, len(a), chunk):
            total += (a[i : i + chunk] + 1).sum()
        return total

    assert_stays_compiled(run, X, HIGH)


@pytest.mark.parametrize(
    ("call", "k"),
    [
        ("np.zeros(k)", HIGH),
        ("np.ones((k, k)).sum()", 2**32),
        ("np.ones((k, k, k)).sum()", 2**22),
        ("a.reshape(k, 4)[0]", 2**62 + 25),
        ("a[:0].reshape(k, k, k)", 2**22),
        ("a[:0].reshape(k, k, -1)", 2**32),
        ("np.repeat(a[:4], k).sum()", 2**60),
        ("np.tile(a[:4], (k, k)).sum()", 2**56),
        ("np.pad(a, k).sum()", HIGH),
        ("np.broadcast_to(a[0], (k, k)).size", 2**32),
        ("np.roll(a, (k, k), (0, 0))", HIGH),
        ("np.triu(a.reshape(10, 10), k)", HIGH - 20),
        ("np.eye(4, k=k)", LOW),
        ("np.diag(a, k)", HIGH),
        ("np.arange(0, 2 * k + 1, k)", 2**61),
        ("np.var(a, ddof=k)", HIGH),
        ("np.unravel_index(5, (k, k))", 2**32 + 1),
        ("list(range(k))", HIGH),
        ("len(range(-2, k))", HIGH),
    ],
)
@pytest.mark.filterwarnings("ignore::RuntimeWarning")
def test_sizes_that_no_array_has(call, k):
    """CPython has to run these, also after a call with a usual size has been compiled."""

    def outcome(function, k):
        try:
            return function(X, k, np.array([k]))
        except (ValueError, OverflowError, MemoryError) as error:
            return repr(error)

    for argument in ("k", "int(data[0])", str(k)):
        function = eval(f"lambda a, k, data: (lambda k: {call})({argument})")
        counts = {"graphs": ANY, "breaks": ANY, "plain_because": "its first operation may raise"}
        assert_matches_numpy(function, X, k, np.array([k]), **counts)
        framejit.reset()
        compiled = framejit.compile(function)
        for each in (25, k):
            assert_same(outcome(function, each), outcome(compiled, each), rtol=1e-12)
        assert framejit.stats().graphs >= 1 or argument == str(k)
