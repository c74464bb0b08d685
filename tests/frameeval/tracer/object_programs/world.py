"""The classes and functions that generated programs use."""

import array
import bisect
import collections
import contextlib
import copy
import dataclasses
import enum
import functools
import heapq
import itertools
import json
import operator
import random
import re
import weakref
from collections import Counter, OrderedDict, defaultdict, deque
from decimal import Decimal
from fractions import Fraction

import numpy as np

import framejit

EVENTS = []  # what has happened, in an order that compiled code must keep
FINALISED = []  # in an order that it need not keep


class Stop(Exception):
    pass


class Colour(enum.Enum):
    RED, GREEN, BLUE = range(3)


class Node:
    scale = 2

    def __init__(self, value, link=None):
        self.value, self.link, self.count = value, link, 0

    def bump(self, by=1):
        self.count += by
        return self.count % 3

    def depth(self, most):
        return 0 if self.link is None or most <= 0 else 1 + self.link.depth(most - 1)

    def __lt__(self, other):
        return self.value < other.value


class Derived(Node):
    scale = 3

    def bump(self, by=1):
        self.value += 1
        return super().bump(by * self.scale) + 1


class Slotted:
    __slots__ = ("__weakref__", "count", "link", "value")
    scale = 5
    __init__, bump, depth, __lt__ = Node.__init__, Node.bump, Node.depth, Node.__lt__


@dataclasses.dataclass(eq=False)
class Record:
    value: float
    link: object = None
    count: int = 0
    scale = 0.5
    bump, depth, __lt__ = Node.bump, Node.depth, Node.__lt__


class Guarded(Node):
    @property
    def count(self):
        return self._count + 1

    @count.setter
    def count(self, count):
        self._count = count - 1
        if count == 11:
            raise Stop(count)


class Mortal(Node):
    def __del__(self):
        FINALISED.append(repr(vars(self).get("count")))


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __add__(self, other):
        if not isinstance(other, Vector):
            return NotImplemented
        return Vector(self.x + other.x, self.y + other.y)

    def __rmul__(self, factor):
        return Vector(self.x * factor % 7, self.y)

    def __isub__(self, other):
        self.x -= other.y
        self.y -= other.x
        return self

    def __eq__(self, other):
        return isinstance(other, Vector) and self.x == other.x

    def __hash__(self):
        return 7

    def __bool__(self):
        return bool(self.x > 2)

    def __getitem__(self, axis):
        return (self.x, self.y)[axis]


@dataclasses.dataclass(frozen=True, order=True, slots=True)
class Frozen:
    x: int
    y: float


Point = collections.namedtuple("Point", "x y")


class Meddler:
    """As a key, an operand or an item, it changes a list that the program may be using."""

    def __init__(self, items, number):
        self.items, self.number = items, number

    def _meddle(self):
        EVENTS.append(len(self.items))
        self.items.append(self.number) if len(self.items) < 6 else self.items.pop()
        return self.number

    def __hash__(self):
        return self._meddle()

    def __eq__(self, other):
        return self._meddle() == other

    def __lt__(self, other):
        return self._meddle() < other

    def __gt__(self, other):
        return self._meddle() > other

    def __radd__(self, other):
        return other + self._meddle()

    __index__ = __len__ = __call__ = __hash__


class Countdown:
    def __init__(self, left):
        self.left = left

    def __iter__(self):
        return self

    def __next__(self):
        self.left -= 1
        if self.left < 0:
            raise StopIteration
        return self.left


class Noting:
    """Notes that its block has ended, and swallows `Stop`."""

    def __enter__(self):
        return 1

    def __exit__(self, cls, error, traceback):
        EVENTS.append(cls is None)
        return cls is Stop


def checked(number):
    if number % 7 == 6:
        raise Stop(number)
    return number


def pause(value):
    framejit.graph_break()
    return value


def double(number):
    return number * 2


def halve(number):
    return number / 2


def chain_from(node, most):
    while node is not None and most > 0:
        yield node
        node, most = node.link, most - 1


def tidy_up(count):
    try:
        yield from range(count)
    finally:
        FINALISED.append("a generator")


def walk(node, most):
    yield node.value
    if node.link is not None and most:
        yield from walk(node.link, most - 1)


def length_of(node):
    """Of a cycle, it is a `RecursionError`."""
    return 0 if node is None else 1 + length_of(node.link)


def watching(items, count):
    """Reads and writes a container that its consumer may be changing."""
    for step in range(count):
        EVENTS.append(len(items))
        if step % 3 == 2 and isinstance(items, list):
            items.append(step)
        yield step


def summing(items):
    total = 0
    while True:
        try:
            total += (yield total % 9) or 0
        except Stop:
            items.append(total)


def primed(generator):
    next(generator)
    return generator


@contextlib.contextmanager
def entered(items):
    items.append(1)
    try:
        yield len(items)
    finally:
        EVENTS.append(items.pop())


def counting(items=()):
    count = 0

    def counter(by=1):
        nonlocal count
        count += by
        return (count + len(items)) % 9

    return counter


def gathered(first, *others, last=0, **named):
    return first + len(others) + last + len(named)


class Own(Node):
    """Programs change the class itself."""

    def __init__(self, value):
        super().__init__(value)
        type(self).instances += 1

    @classmethod
    def made(cls):
        return cls.instances % 9

    @classmethod
    def anew(cls):
        for name in {"extra", "bump"} & vars(cls).keys():
            delattr(cls, name)
        cls.scale, cls.instances = 5, 0
        return cls


def linked(classes, count, seed):
    rng = random.Random(seed)
    nodes = [rng.choice(classes)(rng.randrange(9)) for _ in range(count)]
    for node in nodes:
        node.link = rng.choice([None, *nodes[:9]])
    return nodes


def numbers(count, seed, *others):
    rng = random.Random(seed)
    pool = [*range(12), *others]
    return [rng.choice(pool) for _ in range(count)]
