"""Subclasses of `list` are instances whose inherited methods are a list's."""

import pytest

import framejit
from tests.support import ANY


class Pile(list):
    def top(self):
        return self[-1]


class Named(list):
    def __init__(self, name, items=()):
        super().__init__(items)
        self.name = name


class Doubling(list):
    def append(self, item):
        super().append(2 * item)


def queued(n):
    todo, done = Pile(), Pile([1, 2])
    todo.append(n)
    while todo:
        k = todo.pop(0)
        done.append(k + done.top() % 7)
        if k > 1 and len(done) < 200:
            todo.extend([k // 2, k - 3])
    done[1:3] = done[5:8]
    del done[0]
    return done, done[::2], 3 in done, sum(done), [x + 1 for x in done]


def named(n):
    rows = [Named(k, range(k % 4)) for k in range(n)]
    for row in rows:
        row.insert(0, row.name)
        row[-1] += len(row)
    return rows, [row.name for row in rows]


def overflowing(n):
    """CPython takes over in the middle of the loop."""
    items, total = Pile(range(n)), 1
    for item in items:
        total = total * 3 + item
    return items, total


def overriding(n):
    items = Doubling()
    for k in range(n):
        items.append(k)
    return items, sum(k * k for k in range(n))


def shown(value):
    is_nested = isinstance(value, list | tuple)
    return type(value), list(map(shown, value)) if is_nested else value


@pytest.mark.parametrize(
    ("function", "breaks"), [(queued, 0), (named, 0), (overflowing, ANY), (overriding, ANY)]
)
def test_it_agrees_with_cpython(function, breaks, must_compile):
    assert shown(framejit.compile(function)(90)) == shown(function(90))
    assert breaks is ANY or framejit.stats().graph_breaks == breaks


def test_a_method_that_the_class_gains_later_is_used(must_compile):
    class Late(list):
        pass

    @framejit.compile
    def total(items, n):
        return sum(items[k % len(items)] for k in range(n))

    assert total(Late([1, 2]), 100) == 150
    Late.__getitem__ = lambda self, index: 5
    assert total(Late([1, 2]), 100) == 500


def test_popping_from_an_empty_one_raises(must_compile):
    @framejit.compile
    def drained(items, n):
        return sum(items.pop() for _ in range(n))

    with pytest.raises(IndexError, match="pop from empty list"):
        drained(items := Pile(range(70)), 80)
    assert items == []
