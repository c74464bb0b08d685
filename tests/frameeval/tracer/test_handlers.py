"""Calls and stores in an `except` block, and what CPython finds when it takes over inside one."""

import gc
import sys
import traceback

import pytest

import framejit


def chain_of(error):
    """Each exception and the one before it, with their tracebacks' places."""
    if error is None:
        return []
    frames = traceback.extract_tb(error.__traceback__)
    places = [(x.name, x.lineno, x.colno) for x in frames if x.name != "outcome"]
    return [(repr(error), places), *chain_of(error.__context__)]


def outcome(function, *args):
    try:
        result = function(memo := {}, *args)
    except Exception as error:
        result = chain_of(error)
    return result, memo, chain_of(sys.exception())


def ways(memo, n, divisor, scale):
    try:
        return memo[n]
    except KeyError:
        if n < 2:
            memo[n] = 10 // (divisor + n)
        else:
            memo[n] = ways(memo, n - 1, divisor, scale) * scale + ways(memo, n - 2, divisor, scale)
    return memo[n]


def filled(memo, count, divisor, scale):
    total = 0
    for k in range(count * 9):
        try:
            total += memo[k % 50]
        except KeyError:
            memo[k % 50] = k
            memo[-k] = (scale * k * k * scale) // (k - 20 + 100 * divisor)
    return total


def raised_again(memo, n, divisor, scale):
    try:
        return memo[n]
    except KeyError:
        memo[-n] = scale
        if n + divisor == 3:
            raise
        return n and raised_again(memo, n - 1, divisor, scale) * scale


# The first is all native, the second raises in a handler, and the third overflows there.
CASES = [(12, 5, 1), (12, 0, 1), (12, 5, 2**29)]


@pytest.mark.parametrize("function", [ways, filled, raised_again])
def test_cpython_takes_over_with_the_exception_that_it_would_have(function):
    compiled = framejit.compile(function)
    assert outcome(compiled, *CASES[0]) == outcome(function, *CASES[0])
    stats = framejit.stats()
    assert (stats.graphs, stats.graph_breaks, stats.side_exits) == (1, 0, 0)
    for args in CASES[1:]:
        assert outcome(compiled, *args) == outcome(function, *args)
        try:
            raise ValueError("the caller's own")
        except ValueError:
            assert outcome(compiled, *args) == outcome(function, *args)
    assert framejit.stats().side_exits and sys.exception() is None


def test_a_callee_that_cpython_finishes_sees_what_is_handled():
    def level(memo, n):
        try:
            return memo[n]
        except KeyError:
            memo[n] = level(memo, n - 1) * 2**20 if n else 1
            seen.append(memo[n] if memo[n] < 2**70 else repr(sys.exception()))
            return memo[n]

    def run(wrap):
        seen.clear()
        return wrap(level)({}, 6), [*seen]

    seen = []
    assert run(framejit.compile) == run(lambda function: function)
    assert framejit.stats().side_exits


@pytest.mark.usefixtures("must_compile")
def test_exits_from_handlers_leak_nothing():
    compiled = framejit.compile(ways)

    def blocks():
        for _ in range(100):
            outcome(compiled, *CASES[1])
        gc.collect()
        return sys.getallocatedblocks()

    counts = [blocks() for _ in range(4)]
    assert min(counts[-1] - counts[-2], counts[-2] - counts[-3]) < 10
