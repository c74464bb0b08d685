"""What only a real object shows: who it is, what its class runs, and when it is dropped."""

import collections
import io
import math

import numpy as np
import pytest
import tqdm

import framejit
from tests.frameeval.tracer.mortals import Holder, Mortal, mortal_by_reference
from tests.support import ANY, IS_FREE_THREADED, assert_matches_numpy

Point = collections.namedtuple("Point", "x y")


def assert_same_result(function, arguments):
    """Each call gets new arguments, since a copy would not keep their identities."""
    framejit.reset()
    compiled, expected = framejit.compile(function), function(*arguments())
    assert [compiled(*arguments()) for _ in range(2)] == [expected] * 2
    stats = framejit.stats()
    assert stats.compile_seconds and not stats.internal_errors


@pytest.mark.parametrize("base", [list, set, dict, collections.deque])
def test_a_base_fills_what_a_subclass_has_made(base):
    class Tagged(base):
        def __new__(cls, items):
            return super().__new__(cls)

    assert_same_result(lambda n: (n + 1, list(Tagged([(1, 2), (3, n)]))), lambda: (4,))


class Shape:
    def __new__(cls, side):
        return object.__new__(Square)


class Square(Shape):
    def __init__(self, side):
        self.side = side


def test_a_subclass_that_new_chooses_is_initialised():
    assert_matches_numpy(lambda n: Shape(n + 1).side, 3, graphs=ANY, breaks=ANY)


def moved(items):
    listed, inner, keys, table = [], [], set(), {}
    for i in range(len(items)):
        item = items[i]
        listed.append(item)
        inner.append(item[1])
        keys.add(item)
        table[i] = item
    same = 0
    for i in range(len(items)):
        same += table[i] is items[i]
    return listed, inner, keys, same, items[same - 1]


@pytest.mark.parametrize("backend", [{}, {"backend": "eager"}])
@pytest.mark.parametrize("cls", [lambda *parts: parts, Point])
def test_tuples_keep_their_identity(cls, backend):
    items = [cls(k, (k, k + 1)) for k in range(300)]
    listed, inner, keys, same, last = framejit.compile(moved, **backend)(items)
    assert list(map(id, listed)) == list(map(id, items))
    assert list(map(id, inner)) == [id(item[1]) for item in items]
    assert set(map(id, keys)) == set(map(id, items))
    assert same == len(items) and last is items[-1]
    assert framejit.stats().graphs and not framejit.stats().graph_breaks


def least(items, start):
    best = items[0] if start else None
    for item in items:
        if best is None or item[0] < best[0]:
            best = item
    return best


@pytest.mark.parametrize("start", [True, False])
def test_a_tuple_that_a_loop_chooses_is_itself(start):
    items = [(abs(k - 77), k) for k in range(300)]
    framejit.reset()
    assert framejit.compile(least)(items, start) is items[77]
    assert framejit.stats().graphs == 1 and not framejit.stats().graph_breaks


def test_a_tuple_repeated_once_is_itself():
    assert_same_result(lambda s, n: (n + 1, id(s * 1) == id(s)), lambda: ((1, 2), 3))


def tally(values):
    counts, kept = {}, []
    for x in values:
        counts[x] = counts.get(x, 0) + 1
    for x in values:
        kept.append(x)
    return list(counts.values()), sum([counts[x] for x in counts]), kept == values


def copy_all(values):
    kept = []
    for x in values:
        kept.append(x)
    return kept == values


def with_gaps(values):
    kept, table = [], {}
    for x in values:
        if x > 2:
            kept.append(math.nan)
            table[len(kept)] = math.nan
        else:
            kept.append(0.5)
    return kept.count(math.nan), math.nan in table.values()


def test_a_stored_nan_from_outside_is_itself():
    assert_same_result(with_gaps, lambda: ([1.5, 2.5] * 100,))


@pytest.mark.parametrize("repeats", [1, 100])
@pytest.mark.parametrize(
    "function",
    [
        tally,
        copy_all,
        lambda values: math.nan in values,
        lambda values: values.count(math.nan),
        lambda values: sum([x in values for x in values]),
        lambda values: values[:3] == [1.5, math.nan, 2.5],
    ],
)
def test_a_nan_is_found_by_its_identity(function, repeats):
    assert_same_result(function, lambda: ([1.5, math.nan, 2.5] * repeats,))


def test_a_set_from_outside_is_updated():
    def update(add, n):
        add(["a", "b", n])
        return n + 1

    def arguments():
        return {"a"}.update, 3

    assert_same_result(update, arguments)


def test_a_key_is_compared_only_when_the_program_does():
    log = []

    class Loud(str):
        __hash__ = str.__hash__

        def __eq__(self, other):
            log.append(other)
            return False

    assert_same_result(lambda d, n: (n + 1, "a" in d), lambda: ({Loud("a"): 1}, 2))
    before = len(log)
    assert "a" not in {Loud("a"): 1}
    assert before == 3 * (len(log) - before)


def overwrite(holder):
    holder[0] = None


def delete(holder):
    del holder[0]


@pytest.mark.parametrize("remove", [overwrite, delete, lambda holder: holder.clear()])
@pytest.mark.parametrize("hold", [lambda x: [x], lambda x: {0: x}, lambda x: [x, *range(2000)]])
def test_a_finaliser_runs_at_the_removal(hold, remove):
    def run(holder, log):
        log.append("before")
        remove(holder)
        log.append("after")
        return tuple(log)

    assert_same_result(run, lambda: (hold(Mortal(log := [])), log))


@pytest.mark.parametrize("wrap", [iter, enumerate])
def test_a_bar_is_closed_at_the_break(wrap):
    def run(log):
        class Bar(tqdm.tqdm):
            def close(self):
                if not self.disable:
                    log.append("closed")
                super().close()

        for _ in wrap(Bar(range(99), file=io.StringIO())):
            log.append("trip")
            if len(log) > 50:
                break
        log.append("after")
        return tuple(log)

    assert_same_result(run, lambda: ([],))


def emptied(holders, log, remove):
    for i in range(len(holders)):
        log.append(i)
        remove(holders[i])
    return tuple(log)


def clear(holder):
    holder.clear()


def push_out(holder):
    holder.append(0)


def cut(holder):
    holder[:1] = ()


@pytest.mark.parametrize("make", [Mortal, mortal_by_reference])
@pytest.mark.parametrize(
    ("hold", "remove"),
    [
        (lambda x: [[x, x]], overwrite),
        (lambda x: [{"a": [(x,)]}], delete),
        (lambda x: [0, x], clear),
        (lambda x: {0: Holder(x)}, clear),
        (lambda x: [Holder(Holder(x))], cut),
        (lambda x: collections.deque([x], 1), push_out),
    ],
)
def test_a_finaliser_that_was_not_foreseen_runs_in_its_place(hold, remove, make):
    compiled = framejit.compile(emptied)

    def outcome(function, mortal_at):
        log = []
        function_args = [hold(make(log) if k == mortal_at else k) for k in range(80)], log, remove
        return function(*function_args)

    assert outcome(compiled, None) == outcome(emptied, None)
    assert outcome(compiled, 50) == outcome(emptied, 50)
    assert framejit.stats().graphs


@pytest.mark.parametrize("make", [Mortal, mortal_by_reference, lambda log: [Mortal(log)]])
def test_a_finaliser_runs_when_a_local_lets_go(make):
    def run(log):
        held = framejit.disable(make)(log)
        log.append("before")
        held = None
        log.append("after")
        return held, tuple(log)

    assert_same_result(run, lambda: ([],))


@pytest.mark.skipif(IS_FREE_THREADED, reason="references cannot be taken away on trial")
def test_an_object_that_others_hold_keeps_no_code_from_compiling():
    def run(owner, x):
        held = framejit.disable(lambda: owner[0])()
        held = x * 2
        return held

    owner = [mortal_by_reference([])]
    assert framejit.compile(run)(owner, np.ones(9)).sum() == 18
    assert framejit.stats().graphs and not framejit.stats().side_exits


@pytest.mark.parametrize("make", [Mortal, mortal_by_reference, lambda log: (0, Mortal(log))])
def test_a_field_that_once_held_a_number_may_hold_a_finaliser(make):
    def run(holder, log):
        log.append("before")
        holder.item = None
        log.append("after")
        return tuple(log)

    compiled = framejit.compile(run)
    assert compiled(Holder(1), []) == ("before", "after")
    holder = Holder(make(log := []))
    assert compiled(holder, log) == ("before", "dropped", "after")


def test_a_finaliser_changes_the_dict_that_is_iterated():
    class Clearing(int):
        def __del__(self):
            table.clear()

    def run():
        for pair in table.items():
            if pair[0] == 2:
                table[2] = None

    table = {k: Clearing(k) for k in range(8)}
    with pytest.raises(RuntimeError, match="changed size"):
        framejit.compile(run)()


def regrouped(rows, filler):
    last, kept = 0.0, []
    for name, value in rows:
        last = value if name % 2 else last
        kept.append([last, filler])
    return kept, last


def test_a_nan_that_passes_through_is_itself():
    compiled = framejit.compile(regrouped)
    compiled([(k, 0.5) for k in range(100)], 1.5)
    rows, filler = [(k, float("nan") if k % 9 == 0 else k / 2) for k in range(100)], float("nan")
    assert compiled(rows, filler) == regrouped(rows, filler)
    assert framejit.stats().graphs


def test_a_number_or_a_tuple_that_is_stored_as_it_came_is_itself():
    def run(numbers, pair, out):
        for i in range(len(numbers)):
            out[i] = numbers[i]
            out.append(pair)
        return pair[0]

    numbers, pair, out = [10**9 + k for k in range(99)], (1, 2), [0] * 99
    framejit.compile(run, fullgraph=True)(numbers, pair, out)
    assert list(map(id, out)) == list(map(id, numbers + [pair] * 99))


@pytest.mark.parametrize("hold", [list, collections.deque, lambda x: dict(enumerate(x))])
def test_a_finaliser_in_a_loop_sees_what_is_in_registers(hold):
    class Witness:
        def __del__(self):
            seen.append(progress.step)

    def run(holder, progress):
        for k in range(len(holder)):
            progress.step = k
            holder[k] = None

    seen, progress = [], Square(0)
    progress.step = -1
    framejit.compile(run)(
        hold([Witness() if k % 700 == 699 else None for k in range(2000)]), progress
    )
    assert seen == [699, 1399] and framejit.stats().graphs


def test_a_list_that_a_join_puts_in_another_keeps_its_identity():
    def run(things, k):
        xs = [1, 2, 3]
        things.append(xs)
        if k % 2:
            things.append(4)
        return xs

    compiled = framejit.compile(run)
    for k in range(4):
        things = [None] * 5
        assert compiled(things, k) is things[5]
    assert framejit.stats().graphs
