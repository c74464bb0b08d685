"""Built-in iterators that the tracer runs as generators are real ones to whatever can see them."""

import collections
import copy
import itertools
import traceback
import types

import numpy as np
import pytest

import framejit
from tests.frameeval.tracer.object_programs import world

NAMES = {**vars(itertools), **vars(world), "types": types, "framejit": framejit}
REBUILT = [
    "map(double, xs)",
    "map(max, xs, (x * 2 for x in xs))",
    "map(double, Countdown(7))",
    "filter(None, xs)",
    "filter(lambda x: x % 2, xs)",
    "enumerate(map(double, xs), 3)",
    "zip(xs, map(double, xs), Countdown(9))",
    "zip(map(double, xs), xs[1:], strict=True)",
    "chain(xs[:2], (), Countdown(3), 'ab')",
    "count(5)",
    "count(0.5, 0.25)",
    "repeat(7)",
    "repeat(7, 5)",
    "starmap(max, zip(xs, xs[::-1]))",
    "accumulate(xs)",
    "accumulate(xs, lambda a, b: None if a else b, initial=9)",
    "pairwise(xs)",
    "islice(xs, 3)",
    "islice(count(), 2, None, 3)",
    "islice(shared, 1, 5, 3)",
    "takewhile(lambda x: x < 9, xs)",
]
ONLY_UNSTARTED = [
    "product(xs[:2], 'ab')",
    "combinations(xs, 2)",
    "np.ndindex(2, 3)",
    "np.ndenumerate(np.ones((2, 2)))",
]
# The product overflows in the second call, so that the graph leaves at a failed check.
HALF_USED = """
def run(xs, data):
    shared = iter(xs)
    items = {made}
    taken = [next(items) for _ in range({count})]
    product = int(data[0]) * 4
    return taken, product, items, shared
"""


def defined(source):
    exec(compile(source, "<program>", "exec"), names := dict(NAMES))
    return names["run"]


def rest_of(items):
    found = [type(items), repr(items) if "0x" not in repr(items) else None]
    try:
        found += itertools.islice(items, 9)
    except ValueError as error:
        found.append(str(error))
    return found


def outcome(function, *args):
    try:
        result = function(*copy.deepcopy(args))
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        return repr(error), [(frame.name, frame.lineno) for frame in frames]
    return [rest_of(x) if isinstance(x, collections.abc.Iterator) else x for x in result]


def compare(source, *calls, backend="eager", **options):
    compiled = framejit.compile(run := defined(source), backend=backend, **options)
    for args in calls:
        assert outcome(compiled, *args) == outcome(run, *args)
    assert framejit.stats().compile_seconds


CALLS = [([3, 0, 4, 1, 5, 9, 2], np.array([each])) for each in (1, 2**62)]


@pytest.mark.parametrize("count", [0, 1, 2])
@pytest.mark.parametrize("made", REBUILT)
def test_one_is_rebuilt_with_its_state_and_with_no_break(made, count):
    compare(HALF_USED.format(made=made, count=count), *CALLS, fullgraph=True)


@pytest.mark.parametrize("count", [0, 2])
@pytest.mark.parametrize("made", ONLY_UNSTARTED)
def test_one_that_cannot_be_rebuilt_is_real_from_the_start(made, count):
    compare(HALF_USED.format(made=made, count=count), *CALLS, fullgraph=not count)


@pytest.mark.parametrize("made", ONLY_UNSTARTED)
def test_one_that_only_a_loop_has_needs_no_break(made):
    source = f"""
def run(xs, data):
    items, total = {made}, 0
    for _ in items:
        data[0] += 1
        if (total := total + int(data[0]) * 4) == 20:
            total += int(data[0]) ** 2
            break
    return total, int(data[0])
"""
    compare(source, *CALLS, fullgraph=True)


BODIES = [
    # Its class
    "it = map(double, xs); return type(it), isinstance(it, types.GeneratorType)",
    "return hasattr(chain(xs), 'send'), type(zip(Countdown(1)) if data[0] > 1 else count())",
    # What its constructor does at once
    "it = product(xs, 'ab'); xs.clear(); return [it]",
    "it = combinations(xs, 6); xs.pop(); return list(it)",
    "it = map(double, table := {1: 2}); table[3] = 4; return list(it)",
    "it = filter(None, data[0]); return [1]",
    "it = zip(count(), 5); return [1]",
    "it = islice(xs, 2.0); return list(it)",
    "it = islice(xs, 1, 2, 0); return [1]",
    "return [next(count('a'))]",
    "return [repr(next(count(True)))]",
    "return [next(repeat(1, None))]",
    "return list(product(xs, repeat=-1))",
    "return list(combinations(xs, -1))",
    # After its end
    "it = iter(xs); pairs = zip(it, Countdown(1)); return list(pairs), list(pairs), list(it)",
    "it = map(double, source := Countdown(1)); return list(it), list(it), source.left",
    "it = pairwise(source := Countdown(0)); return list(it), source.left",
    "it = map(double, xs); return sum(it), it",
    """it = map(checked, [1, 6, 2])
    try:
        list(it)
    except Stop:
        return list(it)""",
]


@pytest.mark.parametrize("body", BODIES)
def test_one_behaves_as_the_real_one_does(body):
    compare(f"def run(xs, data):\n    {body}", *CALLS)


@pytest.mark.parametrize("error", ["StopIteration", "KeyError"])
@pytest.mark.parametrize("ending", ["[total]", "total, items"])
def test_leaving_in_the_middle_of_an_item_adds_no_frame(error, ending):
    source = f"""
def step(x, data):
    data[0] += 1
    if int(data[0]) * 4 > 2**64 + 9:
        raise {error}
    return x

def run(xs, data):
    items, total = map(step, xs, repeat(data)), 0
    for x in items:
        total += x
    return {ending}
"""
    compare(source, *CALLS, backend="native")
