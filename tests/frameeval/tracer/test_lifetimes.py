"""A local that is never read again still keeps its object alive, for as long as in CPython."""

import functools
import math
import os
import tempfile
import weakref

import pytest

import framejit
from framejit.guards.value_tests import may_hold_finaliser
from tests.frameeval.tracer.mortals import Holder, Mortal, mortal_by_reference


def deep(log):
    return Holder(Holder([Holder(Holder(Mortal(log)))]))


def popped(items, log):
    while items:
        _held = items.pop()
        log.append(len(items))
        log.append(items[0] is None if items else 0)
    log.append("end")


def replaced(items, log):
    for i in range(len(items)):
        _held = items[i]
        log.append(-i)
        items[i] = None
        log.append(i)
    log.append("end")


def chosen(items, log):
    for i in range(len(items)):
        if i % 7 == 0:
            _held = items[i]
        elif i % 7 == 3:
            _held = i
        log.append(-i)
        items[i] = None
        log.append(i)


def wrapped(items, log):
    for i in range(len(items)):
        _held = Holder((i, items[i])) if i % 2 else [items[i]]
        log.append(-i)
        items[i] = None
        log.append(i)


def step(items, log):
    _held = items.pop()
    log.append(len(items))


def in_a_call(items, log):
    while items:
        step(items, log)
        log.append("returned")


def across_a_break(items, log):
    for i in range(len(items)):
        _held = (items[i],)
        framejit.disable(items.__setitem__)(i, None)
        log.append(i)


def assert_same_order(run, arguments):
    compiled = framejit.compile(run)
    for _ in range(2):
        expected, actual = [], []
        run(arguments(expected), expected)
        compiled(arguments(actual), actual)
        assert actual == expected
    assert framejit.stats().compile_seconds and not framejit.stats().internal_errors


@pytest.mark.parametrize("make", [Mortal, mortal_by_reference, deep])
@pytest.mark.parametrize("run", [popped, replaced, chosen, wrapped, in_a_call, across_a_break])
def test_what_is_taken_from_a_container(run, make):
    assert_same_order(
        run, lambda log: [make(log) if k in (35, 70) else Holder(k) for k in range(80)]
    )


def test_a_loop_stays_compiled_while_nothing_dies():
    def run(items):
        total = 0
        for k in range(1000):
            item = items[k % 80]
            total += item.item
        return total

    items = [mortal_by_reference([]) for _ in range(80)]
    assert framejit.compile(run)(items) == 0
    assert framejit.stats().graphs == 1 and not framejit.stats().side_exits


def test_a_function_that_a_guard_has_pinned_is_not_taken_for_mortal():
    compiled = framejit.compile(lambda holder: holder.item(1.0))
    assert compiled(holder := Holder(math.floor)) == 1 and weakref.getweakrefs(math.floor)
    assert not may_hold_finaliser(holder) and may_hold_finaliser(Holder(Mortal([]).__repr__))


def test_what_an_object_op_gives():
    def run(make, log):
        for i in range(30):
            if i % 4 == 0:
                _held = next(make)
            log.append(i)
        log.append("end")

    assert_same_order(run, lambda log: iter(functools.partial(Mortal, log), None))


def test_a_temporary_directory_outlasts_the_loop():
    def run(folders, log):
        for _ in range(20):
            folder = next(folders)
            name = folder.name
            log.append(os.path.isdir(name))
        log.append(os.path.isdir(name))

    with pytest.warns(ResourceWarning):
        assert_same_order(run, lambda log: iter(tempfile.TemporaryDirectory, None))


@pytest.mark.parametrize("make", [mortal_by_reference, lambda log: Holder(Mortal(log))])
@pytest.mark.parametrize("run", [replaced, chosen])
def test_a_graph_that_was_compiled_for_objects_with_no_finaliser(run, make):
    framejit.compile(run)([Holder(k) for k in range(80)], [])
    assert_same_order(run, lambda log: [make(log) for _ in range(80)])
