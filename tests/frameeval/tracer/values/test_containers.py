"""Each operation on containers and strings, in a loop that has to compile whole."""

import array
import collections
import dataclasses
import gc
import heapq
import random
import sys
import textwrap

import numpy as np
import pytest

import framejit
from framejit.codegen_cpp.llvm import heap as emitter
from tests.support import IS_FREE_THREADED, assert_matches_numpy


class Ranked:
    def __init__(self, rank):
        self.rank = rank

    def __lt__(self, other):
        return self.rank < other.rank


@dataclasses.dataclass(order=True)
class Event:
    time: int
    kind: int


def arguments(seed=0):
    rng = random.Random(seed)
    return {
        "xs": [rng.randrange(90) for _ in range(120)],
        "words": [f"w{rng.randrange(30)} b{k % 5},é" for k in range(120)],
        "floats": array.array("d", range(120)),
        "flags": bytearray(range(120)),
        "queue": collections.deque(range(70)),
        "evens": set(range(0, 30, 2)),
        "large": {rng.randrange(900) for _ in range(300)},
        "table": {k: k * k for k in range(12)},
        "ragged": [tuple(range(rng.randrange(20))) for _ in range(120)],
        "data": b"ab cd,ef gh" * 3,
        "ranked": [Ranked(rng.randrange(50)) for _ in range(120)],
        "pairs": frozenset([(1, 2), (3, 2)]),
        "nested": collections.defaultdict(lambda: collections.defaultdict(int)),
        "cells": collections.defaultdict(lambda: [0, 1]),
    }


# What comes before the loop, and its body. `out` collects results, and `k` is from the data.
PROGRAMS = {
    "array": (
        "ints, small = array.array('q', [0] * 50), array.array('f', xs)",
        """
        floats[k] = floats[k - 1] * 0.5 + 1; ints[k % 50] -= k; small[i] /= 3
        floats.append(k); out.append((floats.pop(3), sum(ints), small[i], floats[k : k + 2]))
        """,
    ),
    "bytearray": (
        "grown, zeros = bytearray(), bytearray(100)",
        """
        flags[k] = (flags[k - 1] + 3) & 255; zeros[k] = 1; grown.append(k); grown += b"x"
        flags[k::50] = bytes(len(range(k, 120, 50))); grown.extend(xs[k : k + 2]); del grown[0]
        out.append((flags.count(0), zeros.find(1), k in flags, bytes(grown[-3:])))
        """,
    ),
    "deque": (
        "recent = collections.deque(maxlen=4)",
        """
        queue.rotate(k); queue[k % 70] = i; queue.extend((k, 1)); queue.popleft(); queue.pop()
        recent.appendleft(k); recent.extend(v for v in xs[k : k + 2]); total = 0
        for v in queue:
            total += v * k
        out.append((total, k in queue, queue.count(1), max(recent), list(recent)))
        """,
    ),
    "set algebra": (
        "own = set()",
        """
        own |= {k, 7 * k}; own -= {i}; own.update(xs[k : k + 3]); own ^= {3}
        out.append((own & large, evens | {k}, own - evens, large.intersection([k, i]), set(own)))
        out.append((own != large, own > {k}, own < large, evens >= {k}, large.isdisjoint({k, i})))
        out.append(({k} <= evens, own == evens, evens.isdisjoint(xs[k : k + 3]), own.copy()))
        """,
    ),
    "set members": (
        "seen = {}",
        """
        evens.add(k); out.append(evens.pop()); seen[frozenset((k, 1))] = i
        out.append(((k, 2) in pairs, frozenset(xs[k : k + 2]) in seen, {v % 7 for v in xs[:k]}))
        """,
    ),
    "constant sets": (
        "",
        """
        own = {1, 40, 9, 64}; own.discard(k); own |= frozenset((5, 13, 77))
        out.append((own, frozenset((1, 2)).union(own), ragged[k] in {(), (0,), (0, 1)}))
        """,
    ),
    "dict copies": (
        "own = {}",
        """
        own[k % 9] = i; table[k] = i; copy = table.copy(); copy.update(own); copy |= {k + 1: 0}
        out.append((copy, dict(own), own | table, {**own, k: 2}, table.popitem()))
        out.append((dict.fromkeys(xs[k : k + 3], 0), dict(zip(xs[k : k + 3], xs))))
        """,
    ),
    "counters and factories": (
        "counts, lines = collections.Counter(), collections.defaultdict(collections.deque)",
        """
        counts.update(xs[k : k + 3]); nested[k % 7][i % 3] += 1; cells[k % 5][0] += i
        lines[k % 4].append(i); out.append((counts.most_common(2), len(lines[1])))
        """,
    ),
    "ragged tuples": (
        "path, seen = (), {}",
        """
        path = path + (k,) if len(path) < 6 else path[2:]; key = ragged[k] + (i % 3,)
        seen[key] = seen.get(key, 0) + 1; first, *rest = key
        out.append((path, sum(key), seen[key], ragged[k] < key, key == path, rest, 5 in key))
        """,
    ),
    "made tuples": (
        "order, seen = tuple(range(9)), set()",
        """
        j = k % 9; order = order[j:] + order[:j]; seen.add(tuple(xs[k : k + j]))
        out.append((order.index(0), tuple(v for v in order if v > j), (*order, k), len(seen)))
        """,
    ),
    "slices": (
        "mixed = [1, 2.5, 3]",
        """
        xs[k : k + 2] = xs[k + 1], xs[k]; xs[k : k + 9] = reversed(xs[k : k + 9])
        xs.append(k); del xs[:1]; mixed.insert(k % 3, k if k % 2 else k / 2); mixed.pop(k % 2)
        out.append((xs[k::-7], xs[k : k + 2] == xs[:2], xs[: k % 3] * 2 + mixed))
        """,
    ),
    "searching and sorting": (
        "",
        """
        xs.append(k); xs.remove(k); part = xs[k : k + 9]; part.sort(key=lambda v: v % 7)
        moved = ranked[k]; ranked.remove(moved); ranked.append(moved)
        out.append((part, words.index(words[k]), sorted([(k, 1), (i, 2)]), "w" in words))
        """,
    ),
    "heaps of objects": (
        "plain, tied = [], []",
        """
        heapq.heappush(plain, Ranked(k % 9)); heapq.heappush(tied, (k % 3, ranked[k]))
        if i % 3 == 0:
            out.append((heapq.heappop(plain), heapq.heappop(tied), plain[:], tied[:]))
        """,
    ),
    "heaps of dataclasses": (
        "events, numbers = [Event(0, 0)], [5]",
        """
        heapq.heappush(events, Event(k % 9, i % 2))
        out.append((heapq.heapreplace(events, Event(k, 0)), heapq.heappushpop(numbers, k)))
        """,
    ),
    "keys": (
        "seen = {}",
        """
        seen[np.float32(k)] = seen[k + 0.5] = seen[data[k % 9 :][:2]] = seen[np.uint64(i)] = i
        out.append((len(seen), k in seen))
        """,
    ),
    "strings": (
        "",
        """
        word = words[k]; left, right = word.split(","); tail = data[k % 9 :]
        out.append((word.split(), right * (k % 3), word.partition(" "), left.title().ljust(9)))
        out.append(("-".join(words[k : k + 3]), word.encode(), word[::-2], f"{left}:{k}"))
        out.append((tail.find(b","), tail.split(), tail + b"x", b"".join([tail, tail]).decode()))
        """,
    ),
}
FAILURES = {
    "too large for a byte": "flags[i] = 200 + i",
    "too large for a type code": "out.append(array.array('b', xs[i : i + 2] + [3 * i]))",
    "a deque that changes": "for v in queue:\n    if i > 50: queue.append(v)",
    "an absent item": "xs.remove(1000 if i > 50 else xs[-1]); xs.append(k)",
    "an extended slice": "xs[0:6:2] = xs[: 3 + i // 50]",
    "an empty separator": "out.append(words[k].split(',' * (1 - i // 50)))",
    "unlike items": "out.append(ragged[k] < (k, k) if i < 50 else ragged[k] + (1,) < ('a',))",
}


def program(setup, body):
    source = f"""
def run({", ".join(arguments())}):
    out = []
    {setup}
    for i in range(len(words) - 30):
        k = xs[i]
{textwrap.indent(textwrap.dedent(body), " " * 8)}
    return out
"""
    names = {"array": array, "collections": collections, "heapq": heapq, "np": np}
    exec(source, names := names | {"Ranked": Ranked, "Event": Event})
    return names["run"]


def described(value):
    """With classes, and the order of dicts and sets."""
    if isinstance(value, dict):
        return type(value), [(described(key), described(item)) for key, item in value.items()]
    if isinstance(value, list | tuple | set | frozenset | collections.deque):
        return type(value), list(map(described, value))
    return described(vars(value)) if isinstance(value, Ranked | Event) else repr(value)


def outcome(function, args):
    try:
        result = function(**args)
    except Exception as error:
        result = type(error).__name__, str(error)
    return described((result, args))


def assert_same_outcomes(run, compiled, seeds=(0, 1)):
    for seed in seeds:
        assert outcome(compiled, arguments(seed)) == outcome(run, arguments(seed))
    assert framejit.stats().graphs and not framejit.stats().internal_errors


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_loop_compiles_whole(name):
    run = program(*PROGRAMS[name])
    assert isinstance(run(**arguments()), list)
    assert_same_outcomes(run, compiled := framejit.compile(run, fullgraph=True))
    if IS_FREE_THREADED and name == "set members":
        pytest.xfail("with no GIL, a graph leaves at a set's `pop`")
    assert not framejit.stats().side_exits

    def blocks():
        compiled(**arguments())
        gc.collect()
        return sys.getallocatedblocks()

    assert min(np.diff([blocks() for _ in range(3)])) < 30


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_interpreter_agrees(name):
    run = program(*PROGRAMS[name])
    assert_same_outcomes(run, framejit.compile(run, backend="eager"), seeds=[2])


@pytest.mark.parametrize("name", ["array", "dict copies", "ragged tuples"])
def test_no_object_need_be_read_in_place(name, monkeypatch):
    """As on a build of CPython that has no GIL."""
    monkeypatch.setitem(emitter.LAYOUTS, "objects_in_place", 0)
    run = program(*PROGRAMS[name])
    with framejit.config.patch(cache=False):
        assert_same_outcomes(run, framejit.compile(run), seeds=[3])


@pytest.mark.parametrize("name", FAILURES)
def test_an_error_is_pythons_own(name):
    run = program("", FAILURES[name])
    with pytest.raises((ValueError, TypeError, OverflowError, RuntimeError)):
        run(**arguments())
    assert_same_outcomes(run, framejit.compile(run), seeds=[0])


@pytest.mark.parametrize(
    "body",
    [
        "out.extend(v for v in xs[k : k + 9] if v not in out)",
        "queue.extend(v for v in (k + 70, k + 70) if v not in queue)",
        "evens.update(len(evens) for v in xs[k : k + 3])",
        "part = xs[k : k + 9]; part.sort(key=lambda v: v * len(part)); out.append(part)",
    ],
)
def test_code_that_fills_a_container_sees_it_change(body):
    run = program("", body)
    assert outcome(framejit.compile(run), arguments()) == outcome(run, arguments())
    assert framejit.stats().compile_seconds and not framejit.stats().internal_errors


@pytest.mark.usefixtures("must_compile")
def test_a_member_with_its_own_equality_is_asked_by_cpython():
    class Loud(int):
        __hash__ = int.__hash__

        def __eq__(self, other):
            asked.append(counter.steps)
            return int(self) == other

    def run(tables, counter):
        total = 0
        for table in tables:
            counter.steps += 1
            total += len(table & {counter.steps % 2, 5})
        return total

    results = []
    for function in (run, framejit.compile(run)):
        asked, counter = [], Ranked(0)
        counter.steps = 0
        function([{0, 1, k} for k in range(99)], counter)
        tables = [{0, 1, Loud(5) if k == 60 else k} for k in range(99)]
        results.append((function(tables, counter), asked))
    assert results[0] == results[1] and results[0][1] == [160]


@pytest.mark.usefixtures("must_compile")
def test_memory_that_an_array_shares_is_seen_through_both():
    def run(flags, view):
        for i in range(1, len(view)):
            flags[i] = (view[i - 1] + 1) % 7
        return view.sum()

    compiled, buffers = framejit.compile(run), [bytearray(99), bytearray(99)]
    sums = [f(x, np.frombuffer(x, "u1")) for f, x in zip((run, compiled), buffers, strict=True)]
    assert sums[0] == sums[1] and buffers[0] == buffers[1]


@pytest.mark.parametrize("is_heap", [True, False])
def test_heaps_move_their_items_as_heapq_does(is_heap):
    """With ties, and in a list that was no heap to begin with."""

    def churn(heap, times):
        seen = []
        for count, time in enumerate(times):
            heapq.heappush(heap, (time, count % 3))
            if count % 4:
                heapq.heappop(heap)
            seen.append(heap[:])
        heapq.heapify(heap)
        return seen

    times = np.random.default_rng(5).integers(0, 40, 200).astype(float).tolist()
    start = [(time, 0) for time in times[:20]]
    assert_matches_numpy(churn, sorted(start) if is_heap else start, times)
