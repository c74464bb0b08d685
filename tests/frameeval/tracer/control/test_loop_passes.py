"""A loop's body is traced again only to learn what could not have been known."""

import itertools

import numpy as np
import pytest

import framejit
from framejit.frameeval import tracer
from framejit.frameeval.state import Abandoned
from framejit.frameeval.tracer.control import loop_rolling
from tests.support import assert_matches_numpy


@pytest.fixture
def passes(monkeypatch):
    """The function and the line of each."""
    found, trace = [], loop_rolling._Pass.trace

    def noting(self, *arguments):
        found.append((self.first.frame.code.co_name, self.first.frame.step.line))
        return trace(self, *arguments)

    monkeypatch.setattr(loop_rolling._Pass, "trace", noting)
    return found


def by_comprehension(x):
    return [x[i] * 2 for i in range(len(x)) if x[i] > 3]


def by_appending(x):
    found = []
    for i in range(len(x)):
        found.append(x[i] * 2)
    return found


@pytest.mark.parametrize("function", [by_comprehension, by_appending])
def test_a_list_that_plainly_grows_takes_one_pass(function, passes):
    x = np.arange(100.0)
    assert framejit.compile(function, fullgraph=True)(x) == function(x)
    assert len(passes) == 1


def test_a_list_that_may_not_grow_stays_in_the_tracer():
    def total(x, records=False):
        history, result = [], 0.0
        for i in range(len(x)):
            result += x[i]
            if records is True:
                history.append(result)
        return result + len(history)

    assert_matches_numpy(total, np.arange(100.0))
    assert "extern" not in str(framejit.capture(total, np.arange(100.0)).graph)


def test_a_generator_in_a_nest_is_learnt_about_once(passes):
    def tagged(n):
        tags = itertools.count()
        total = next(tags)
        for i in range(n):
            for j in range(n):
                for k in range(n):
                    total += next(tags) * (i + j - k)
        return total

    assert framejit.compile(tagged, fullgraph=True)(20) == tagged(20)
    innermost = max(each for each in passes if each[0] == "tagged")
    assert passes.count(innermost) <= 4


def test_an_unrolling_that_cannot_be_afforded_is_given_up_early(monkeypatch):
    functions, steps, compile_frame = (np.cos, np.tanh) * 100, [], tracer.compile_frame

    def chain(x):
        for function in functions:
            x = function(x)
        return x

    def with_limits(points, slots, options, most_effort):
        whole = compile_frame(points, slots, options, most_effort)
        start = loop_rolling.next_serial()
        assert isinstance(compile_frame(points, slots, options, whole.effort // 2), Abandoned)
        steps.append((loop_rolling.next_serial() - start) / whole.effort)
        assert compile_frame(points, slots, options, whole.effort).effort == whole.effort
        return whole

    monkeypatch.setattr(tracer, "compile_frame", with_limits)
    with framejit.config.patch(cache=False):
        framejit.capture(chain, np.ones(3))
    assert steps[0] < 0.1


def test_a_row_of_a_table_does_not_pin_its_length():
    def last_row(count, rounds):
        row = [1] * count
        for _ in range(rounds):
            above, row = row, [0] * count
            for k in range(count):
                row[k] = (above[k] + row[k - 1]) % 1009
        return row

    compiled = framejit.compile(last_row, fullgraph=True, dynamic=True)
    for count in 12, 17, 40:
        assert compiled(count, 30) == last_row(count, 30)
    assert framejit.stats().graphs == 1
