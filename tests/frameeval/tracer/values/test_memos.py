"""Functions under `lru_cache`: the graph and CPython share each one's table, order and counts."""

import functools
import gc
import random
import sys

import pytest

import framejit
from framejit.frameeval import _frames

BIG = 2**70  # No graph expects one among ints, and so each leaves where it meets this.
OPTIONS = [{"maxsize": None}, {"maxsize": 16}, {"maxsize": 0}, {"maxsize": 5, "typed": True}]


def assert_compiled_alike(outcome, options, breaks=0):
    """`outcome` takes the decorator for a memo, and the one that compiles."""
    memoise = functools.lru_cache(**options)
    assert outcome(memoise, framejit.compile) == outcome(memoise, lambda function: function)
    if _frames.HAS_GIL or options["maxsize"] is None:
        assert framejit.stats().graphs and framejit.stats().graph_breaks <= breaks


def entries(memo):
    """Its keys and results, which the collector is shown from the oldest on."""
    return [x for x in gc.get_referents(memo) if type(x) in (int, float, str, tuple)]


@pytest.mark.parametrize(
    ("options", "size"), [*((x, 7) for x in OPTIONS), *((x, 14) for x in OPTIONS[:2])]
)
def test_a_recursion_fills_the_wrappers_own_table(options, size):
    """The larger size raises in the middle."""

    def outcome(memoise, wrap):
        @memoise
        def paths(right, down):
            if right == 0 or down == 0:
                return 1000 // (right + down - 13)
            return (paths(right - 1, down) + paths(right, down - 1)) % 1009

        try:
            result = wrap(lambda: [paths(size, k) for k in range(size)])()
        except ZeroDivisionError:
            result = None
        return result, paths.cache_info(), entries(paths), paths(5, 5), paths.cache_info()

    assert_compiled_alike(outcome, options)


@pytest.mark.parametrize("options", OPTIONS)
def test_keys_are_cpythons(options):
    numbers = random.Random(1).choices([1, 1.0, True, 2, 2.0, *range(3, 20)], k=300)

    def outcome(memoise, wrap):
        power = memoise(lambda x, exponent=2: x * exponent)
        found = wrap(lambda xs: [(power(x), power(x, exponent=3)) for x in xs])(numbers)
        later = power(numbers[-1]), power(numbers[-1], exponent=3), power(numbers[-1], 3)
        return repr(found), later, power.cache_info()

    assert_compiled_alike(outcome, options)


@pytest.mark.parametrize("options", OPTIONS)
def test_cpython_finishes_the_calls_that_a_graph_has_begun(options):
    def outcome(memoise, wrap):
        @memoise
        def chain(count, last):
            return count * chain(count - 1, last) if count else last

        lasts = [3, 4, 3, 5, 4] * 4 + [2**55, 3, 2**55]  # which overflows half way up
        found = wrap(lambda: [chain(9, last) for last in lasts])()
        return found, chain.cache_info(), entries(chain)

    assert_compiled_alike(outcome, options, breaks=1)  # at the integer that has outgrown a word


@pytest.mark.parametrize("options", OPTIONS[:2])
def test_a_call_may_add_its_own_key(options):
    def outcome(memoise, wrap):
        visits = [0]

        @memoise
        def twice(key):
            visits[0] += 1
            return twice(key) + 1 if visits[0] % 2 else visits[0]

        return wrap(lambda: [twice(k % 7) for k in range(40)])(), twice.cache_info()

    assert_compiled_alike(outcome, options)


def test_a_method_keeps_its_instances_until_they_are_pushed_out():
    def outcome(memoise, wrap):
        log = []

        class Cell:
            def __init__(self, size):
                self.size = size

            @memoise
            def area(self):
                return self.size**2

        class Mortal(Cell):
            def __del__(self):
                log.append("died")

        def measure(cells):
            for cell in cells:
                log.append(cell.area())

        Cell(1).area(), Cell(2).area(), Mortal(3).area()
        wrap(measure)([Cell(k) for k in range(100)])
        return log, Cell.area.cache_info()

    assert_compiled_alike(outcome, {"maxsize": 8})


def test_a_result_that_is_pushed_out_dies_in_its_place():
    def outcome(memoise, wrap):
        log = []

        class Mortal:
            def __del__(self):
                log.append("died")

        def run(count):
            for k in range(count):
                log.append(made(k))

        made = memoise(lambda k: k if k >= 0 else [Mortal()])
        made(-1)
        wrap(run)(30)
        return log

    assert_compiled_alike(outcome, {"maxsize": 8}, breaks=3)


@pytest.mark.parametrize("maxsize", [None, 50])
def test_a_deep_memo_has_no_more_frames_than_in_cpython(maxsize):
    @functools.lru_cache(maxsize)
    def depth(count):
        return 1 + depth(count - 1) if count else (count + 2**35) * 2**35  # leaves at the bottom

    count = sys.getrecursionlimit() * 2 // 5
    assert framejit.compile(lambda: depth(count))() == BIG + count
    assert framejit.stats().side_exits and not framejit.stats().graph_breaks


@pytest.mark.usefixtures("must_compile")
def test_entries_that_are_pushed_out_are_freed():
    pair = functools.lru_cache(8)(lambda a, b: (a * 0.5, b + 1000))
    run = framejit.compile(lambda count: sum(pair(k + 1000, k % 5)[0] for k in range(count)))

    def blocks():
        run(2000)
        gc.collect()
        return sys.getallocatedblocks()

    counts = [blocks() for _ in range(4)]
    assert counts[-1] - counts[-2] < 10 and pair.cache_info().currsize == 8
