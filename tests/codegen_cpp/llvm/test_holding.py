"""Borrowed references and reused objects, in programs that would show a stale or a dead one."""

import gc
import heapq
import random
import weakref

import pytest

import framejit
from framejit.frameeval import _frames
from tests.support import ANY, assert_matches_numpy


class Node:
    def __init__(self, value, link=None):
        self.value, self.link = value, link


class Slotted:
    __slots__ = ("a", "b", "c")


class Loose:
    pass


def chain(length):
    head = None
    for k in range(length):
        head = Node(k + 0.5, head)
    return head


def test_what_is_only_read_is_not_counted():
    def total(rows):
        result = 0.0
        for k in range(len(rows)):
            result += rows[k].link.link.value
        return result

    def slots(function):
        rows = [chain(5) for _ in range(70)]
        return framejit.capture(function, rows).source("llvm").count("ptr %slots, i64")

    def longer(rows):
        result = 0.0
        for k in range(len(rows)):
            result += rows[k].link.link.link.link.value
        return result

    if _frames.HAS_GIL:
        assert slots(longer) == slots(total)
    assert framejit.compile(longer)([chain(5) for _ in range(70)]) == 35


def unlinked(n):
    rows, total = [chain(4) for _ in range(n)], 0.0
    for k in range(n):
        second = rows[k].link
        third = second.link
        if k % 3:
            rows[k].link = None
        elif k % 2:
            rows[k] = Node(-1.0)
        rows.append(Node(-2.0, Node(-3.0)))
        total += third.value + third.link.value
    return total


def swapped(n):
    numbers = [k + 0.25 for k in range(n)]
    for k in range(1, n):
        old = numbers[k]
        numbers[k] = numbers[k - 1] * 0.5
        numbers[k - 1] = old
    return numbers


def with_other_fields(n):
    held, kept = [None], []
    for k in range(n):
        item = Loose()
        if k % 3 == 0:
            item.x, item.y, item.z = k + 0.5, 1000 + k, [k]
        elif k % 3 == 1:
            item.z, item.x = 1000 * k, None
        else:
            item.y = k / 3
        held[0] = item
        if k % 7 == 6:
            kept.append(item)
    return kept


def with_other_slots(n):
    held, kept = [None], []
    for k in range(n):
        item = Slotted()
        if k % 2:
            item.a, item.c = k + 0.5, 1000 + k
        else:
            item.b = (k, held[0] is None)
        held[0] = item
        if k % 7 == 6:
            kept.append(item)
    return kept


def sliced(n):
    items, kept = [[k] for k in range(40)], []
    for k in range(n):
        items[: k % 37 + 1] = items[k % 37 :: -1]
        part = items[k % 5 : k % 9]
        if k % 11 == 0:
            kept.append(part)
    return items, kept


@pytest.mark.parametrize("function", [unlinked, swapped, sliced])
def test_it_agrees_with_cpython(function):
    assert_matches_numpy(function, 300, graphs=ANY, breaks=ANY)


@pytest.mark.parametrize("function", [with_other_fields, with_other_slots])
def test_a_reused_instance_has_only_its_own_fields_in_their_order(function, must_compile):
    def shown(items):
        assert all(map(gc.is_tracked, items))
        return [repr(item.__getstate__()) for item in items]

    assert shown(framejit.compile(function)(300)) == shown(function(300))


def test_no_spare_outlasts_the_call():
    def churn(cls, held, n):
        for k in range(n):
            held[k % 70] = cls(k + 0.5, [k])

    class Local(Node):
        pass

    held = [Local(0.5, [0]) for _ in range(70)]
    framejit.compile(churn)(Local, held, 500)
    assert framejit.stats().graphs
    reference = weakref.ref(Local)
    del Local, held
    framejit.reset()
    gc.collect()
    assert reference() is None


def test_a_long_chain_dies_without_deep_recursion(must_compile):
    def dropped(n):
        held = [None]
        for k in range(n):
            held[0] = Node(k + 0.5, held[0])
        for k in range(n):
            held[k % len(held)] = Node(0.5)
        return held[0].value

    assert framejit.compile(dropped)(200_000) == 0.5


@pytest.mark.parametrize("seed", range(4))
def test_a_heap_is_put_back_where_cpython_has_to_compare(seed):
    def shuffle(heap, items):
        for item in items:
            heapq.heappush(heap, item)
            heapq.heappush(heap, (item[0] + 1, item[1]))
            heapq.heappop(heap)
        return heap

    rng = random.Random(seed)
    # Only CPython compares two NaNs, which lie behind equal first items.
    items = [(rng.randrange(9), float("nan") if k % 5 == 4 else rng.random()) for k in range(150)]
    compiled = framejit.compile(shuffle)([(0, 0.5)], items)
    assert repr(compiled) == repr(shuffle([(0, 0.5)], items))
    assert framejit.stats().graphs
