"""Programs that once differed from CPython: bodies of one loop, and then whole ones."""

import textwrap

import pytest

from tests.frameeval.tracer.object_programs import judge, writer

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


WHOLE_PROGRAMS = {
    "a path leaves a resumed loop before its header": """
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
    """,
    "pairs read the dict that they fill": """
        def arguments(trial):
            return defaultdict(lambda: 3), 3
        def run(table, k):
            table.update((v, len(table)) for v in range(k))
    """,
    "items raise after some have been added": """
        def arguments(trial):
            return deque(range(20)), 5
        def run(queue, k):
            try:
                queue.extend(checked(v + k) for v in range(3))
            except Exception:
                k += 1
    """,
    "a callee drops a generator inside its try": """
        def arguments(trial):
            return (4,)
        def visit(i):
            return 0 if i <= 0 else visit(i - 1) + next(tidy_up(2))
        def run(n):
            return visit(n)
    """,
    "a list is stored, and then grows in a callee": """
        def arguments(trial):
            return bytes(5), [0] * 12, [[0]]
        def visit(i, data, xs, rows):
            if i < len(data):
                rows.append(xs)
                visit(i + 1, data, xs, rows)
                xs.extend(xs[:2])
        def run(data, xs, rows):
            visit(0, data, xs, rows)
    """,
    "a dict of many keys may be cleared": """
        def arguments(trial):
            return np.array(numbers(20, trial)), {v: v / 2 for v in range(70)}
        def run(data, table):
            for i in range(len(data)):
                if data[i] > 9:
                    table.clear()
    """,
    "an object op changes a list that guards have read": """
        def arguments(trial):
            return watching(xs := [1, 2], 9), xs, [], np.zeros(2)
        def run(stream, xs, rows, total):
            for _ in stream:
                total += len(xs)
                rows.append(xs)
    """,
    "the keys of a set are not hashed again": """
        class Counted(int):
            def __hash__(self):
                EVENTS.append(0)
                return int(self)
        def arguments(trial):
            return ({Counted(k) for k in range(8)},)
        def run(keys):
            return len(dict.fromkeys(keys))
    """,
    "a class restores the `__new__` of object": """
        class Base:
            def __new__(cls, *args):
                return object.__new__(cls)
        class Restored(Base):
            __new__ = object.__new__
            def __init__(self, x):
                self.x = x
        def arguments(trial):
            return (3,)
        def run(n):
            return Restored(n + 1).x
    """,
    "a dict grows while it is iterated, and then the graph breaks": """
        import framejit
        def arguments(trial):
            return ({0: 1, 1: 2},)
        def run(table):
            for key in table:
                table[7] = key
                framejit.graph_break()
    """,
    "an attribute is deleted and set again": """
        def arguments(trial):
            return (Node(1),)
        def run(node):
            del node.value
            node.value = 2
    """,
    "an inner loop that carries a number ends by leaving": """
        def arguments(trial):
            return bytes(numbers(20, trial)), defaultdict(lambda: 3), [], 0.0
        def run(data, table, things, x):
            for i, k in enumerate(data):
                for v in range(i, 0, -4):
                    x += v
                    if table:
                        things.append(min(table, key=table.get))
                if table:
                    things.append(table.popitem())
            return x
    """,
    "an object op has listed what is sorted": """
        def arguments(trial):
            return np.array(numbers(20, trial)), 'abc'
        def run(data, word):
            n, seen, i = 1, {1, 2, 9}, -1
            while i + 1 < len(data):
                i += 1
                k = data[i]
                n += next(tidy_up(2))
                try:
                    for v in seen:
                        pass
                finally:
                    word = ''.join(sorted(str(k)))
            return n, word, seen
    """,
    "an object that the data chooses is also in the caller's dict": """
        def arguments(trial):
            return {}, numbers(20, trial)
        def run(index, data):
            nodes = [Slotted(1), Slotted(2), Slotted(3)]
            for i, k in enumerate(data):
                index[0] = nodes[k % len(nodes)]
            return nodes
    """,
    "a list grows after its iterator has run out": """
        def arguments(trial):
            return (numbers(70, trial),)
        def run(xs):
            n, stream = 0, iter(xs)
            for v in stream:
                n += v
            xs.append(5)
            return n, stream
    """,
    "an object dies after the tracer has started again": """
        def arguments(trial):
            return (numbers(6, trial),)
        def run(data):
            nodes = [Derived(v) for v in range(5)]
            index, ref = dict(enumerate(nodes)), weakref.ref(nodes[0])
            for i, k in enumerate(data):
                index[k % 3] = Node(i)
                nodes.append(Mortal(k))
            return [ref]
    """,
    "the tracer has stored an object that then dies": """
        def arguments(trial):
            return (3,)
        def run(n):
            nodes = [Mortal(v) for v in range(5)]
            ref = weakref.ref(nodes[0])
            for k in range(n):
                nodes[0] = Slotted(k)
            return [ref]
    """,
    "a half-used iterator keeps its class past a break": """
        def arguments(trial):
            return ([1, 2, 3],)
        def run(xs):
            pairs, numbers = itertools.chain(xs, xs), itertools.count(5, 2)
            n = next(pairs) + next(numbers)
            framejit.graph_break()
            return n, pairs, numbers
        import framejit
    """,
    "an object op moves an iterator that a later loop goes on with": """
        def arguments(trial):
            stream = iter([*range(200)] if trial else range(200))
            return itertools.islice(stream, 30), stream
        def run(first, stream):
            n = 0
            for v in first:
                n += v
            for v in stream:
                n = 3 * n % 101 + v
            return n
    """,
    "an object op shortens a list that references are told from": """
        def arguments(trial):
            xs = numbers(20, trial, True, 2**63)
            return [[0] for _ in range(70)], xs, (xs.pop() and 5 for _ in range(19))
        def run(rows, xs, stream):
            for k in stream:
                rows[k].append(xs[k])
            return rows
    """,
    "a copy fills the dict behind a property": """
        def arguments(trial):
            vars(node := Guarded(1))['count'] = 5
            return (node,)
        def run(node):
            return copy.copy(node), copy.deepcopy(node)
    """,
    "callables come back from a recursion as themselves": """
        def arguments(trial):
            p = Slotted(1)
            return bytes(70), p, functools.partial(setattr, p, 'count'), deque().append
        def visit(i, data, p, first, second):
            if i >= len(data):
                return p, first, second
            p, first, second = visit(i + 1, data, p, first, second)
            return p, first, second
        def run(data, p, first, second):
            return visit(0, data, p, first, second)
    """,
    "an attribute is deleted only once": """
        def arguments(trial):
            node = Slotted(1)
            if trial:
                del node.value
            return (node,)
        def run(node):
            del node.value
            return pause(1)
    """,
    "equal views are objects of their own": """
        def arguments(trial):
            return np.arange(9.0), [None] * 70, numbers(20, trial)
        def run(a, things, data):
            last = a
            for k in data:
                things.append((last, a[::-1], a[k % 2 :], a[k % 2 :]))
                last = a[1:]
            return things
    """,
    "an object becomes a reference in the midst of a join": """
        def arguments(trial):
            return 5, Node(0), linked([Mortal, Derived], 70, trial), numbers(20, trial)
        def visit(i, data, n, q, nodes):
            q = min(nodes)
            return 1 + descend(2 * i + 1, data, n, q, nodes) + descend(2 * i + 2, data, n, q, nodes)
        def descend(i, data, n, q, nodes):
            if i >= len(data):
                return 0
            for node in chain_from(q, 3):
                n += node.bump()
            return visit(i, data, n, q, nodes)
        def run(n, q, nodes, data):
            return visit(0, data, n, q, nodes)
    """,
    "a sort's direction is a NumPy bool": """
        def arguments(trial):
            return numbers(70, trial), np.True_
        def run(xs, backwards):
            xs.sort(key=lambda v: -v % 3, reverse=backwards)
    """,
    "a text is formatted only where it was chosen": """
        def arguments(trial):
            return 'ab' * 20, 'a', 0, np.array(numbers(20, trial))
        def run(text, word, x, data):
            for i in range(len(data)):
                k = data[i]
                if str(k) in 'ab':
                    word = ''.join(sorted(text))
                for v in range(i, 0, -4):
                    pass
                if k % 2:
                    word = f'{k}:{x:.1f}{word[:2]!r}'
                if word and i > 9:
                    break
            return [undefined, text, word, x]
    """,
    "tracing inside a handler leaves its traceback": """
        def arguments(trial):
            return (set(),)
        def visit(seen):
            try:
                seen.remove(Colour(0))
            finally:
                seen = {v * 8 for v in range(3)}
        def run(seen):
            visit(seen)
    """,
    "a counter keeps its class past a failed check": """
        def arguments(trial):
            return (np.array([2**62 * trial]),)
        def run(data):
            numbers = itertools.count(5, 2)
            n = next(numbers) + int(data[0]) * 4
            return (n, repr(numbers)) if n > 9 else (n,)
    """,
}


@pytest.mark.parametrize("name", WHOLE_PROGRAMS)
def test_a_whole_program_agrees_with_cpython(name):
    stats = judge.check(writer.HEADER + textwrap.dedent(WHOLE_PROGRAMS[name]))
    assert stats.compile_seconds and not stats.internal_errors
