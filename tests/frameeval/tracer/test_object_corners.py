"""Programs that once differed from CPython. Each is the body of a loop."""

import textwrap

import pytest

from tests.frameeval.tracer.object_programs import judge

PROGRAM = """
from tests.frameeval.tracer.object_programs.world import *

def arguments(trial):
    return numbers(70, trial), linked([Node, Slotted], 70, trial), [1, 2], {{1: 2}}, {{1, 9}}

def run(data, nodes, xs, table, seen):
    n, word = 0, ''.join(map(str, xs))
    for i, k in enumerate(data):
        n += 1
{}
    return n
"""
CORNERS = [
    "n += 3 * (nodes[k] == nodes[i]) + (nodes[k].link != nodes[2])",
    "word = '-'.join([word, 'x'])[:9]; n += len(word)",
    "xs.append([word]); word = (word + 'ab')[k % 3 :] if k % 2 else -k * 'a' or chr(k + 900)",
    "node = Node(k); node.__class__ = Derived; n += node.scale + sum(data[:k])",
    "n += len(type('Odd', (), {'__new__': classmethod(lambda *args: args)})(k)) if i == 9 else 0",
    "node = Node(k); ref = weakref.ref(node); n += ref() is None",
    "weak = weakref.WeakValueDictionary(); node = Node(k); weak[1] = node; n += len(weak)",
    "classes = (classes,) if i else (int,); n += isinstance(k, classes) + sum(data[:k])",
    "pair = (pair,) if i else (1,); n += len(repr(pair))",
    "pair = (k, pair) if i % 9 else (); n += len(f'{pair}') + (pair == (1, ())) + (pair in seen)",
    "n += i == 9 and [k] in {1, 2}",
    "n += i == 9 and (k, xs) in {(1, 2), 'a'}",
    "n += Meddler(xs, k) in {1, 2, 11}",
    "n += k in {1, 2.5} or (k, Colour.RED) in {(3, Colour.RED)}",
    "word = '-'.join([word if i else xs[0] * 'a', 'x'])[:9]; n += len(word)",
    "xs.append([range(k, 9, k + 1) if k % 2 else 0 if k else chr(k + 65)])",
]


@pytest.mark.parametrize("body", CORNERS)
def test_it_agrees_with_cpython(body):
    assert judge.check(PROGRAM.format(textwrap.indent(body, " " * 8))).graphs


ENTERED_MID_TRIP = """
from tests.frameeval.tracer.object_programs.world import *

def arguments(trial):
    return numbers(70, trial), [0.5, 1, 2], [4.0, 1.5], []

@functools.lru_cache(None, typed=True)
def memo(i):
    return i

def run(data, xs, ys, things):
    for i, k in enumerate(data):
        things.append(memo(i))
        if xs[k % 3] in ys and i > 9:
            break
    return i
"""


def test_a_path_that_leaves_a_resumed_loop_before_its_header():
    assert judge.check(ENTERED_MID_TRIP).graph_breaks == 1
