"""Real objects in a graph behave as in CPython: identity, order, errors, finalisers and counts."""

import bisect
import collections
import dataclasses
import gc
import heapq
import math
import sys
import threading
import weakref

import numpy as np
import pytest

import framejit
from tests.alarms import alarm
from tests.support import ANY, assert_matches_numpy

KEYS = np.random.default_rng(0).integers(-9, 30, 300)
WORDS = [f"w{k % 17}" for k in KEYS.tolist()]
Point = collections.namedtuple("Point", "x y")


@dataclasses.dataclass
class Body:
    mass: float
    hits: int = 0
    link: object = None

    def hit(self, force):
        self.hits += 1
        self.mass += force
        return self.mass


class Heavy(Body):
    def hit(self, force):
        return 2 * super().hit(force)


class Node:
    __slots__ = ("key", "left", "right")

    def __init__(self, key):
        self.key, self.left, self.right = key, None, None


def bodies(count=200):
    return [Body(k / 7) for k in range(count)]


def chain(count):
    head = None
    for k in range(count):
        head = Body(float(k), link=head)
    return head


def pair_totals(keys):
    totals = {}
    for i in range(len(keys) - 1):
        totals[keys[i], int(keys[i + 1])] = totals.get((keys[i], keys[i + 1]), 0) + 0.5
    return totals, [(key, total) for key, total in totals.items()]


def groups(keys):
    found = collections.defaultdict(list)
    for i in range(len(keys)):
        found[keys[i] % 7].append(i)
    return found, sum(len(each) for each in found.values())


def nested_counts(words, keys):
    table, counts = {}, collections.Counter(words)
    for word, key in zip(words, keys, strict=True):
        inner = table.setdefault(word, {})
        inner[key] = inner.get(key, 0) + counts[word] + counts["absent"]
    return table, counts


def order_of_a_set(keys):
    seen = {(0, 0)}
    for key in keys:
        if (key, 1.5) in seen:
            seen.remove((key, 1.5))
        else:
            seen.add((key, 1.5))
        seen.add(int(key) << 58)
    return [member for member in seen]


def equal_keys_of_other_classes(keys, table):
    for key in keys:
        table[float(key)] += 1
        table[key > 0] += 1
    return table


def search(neighbours):
    distance, queue = {0: 0}, collections.deque([0])
    while queue:
        node = queue.popleft()
        for other in neighbours[node]:
            if other not in distance:
                distance[other] = distance[node] + 1
                queue.append(other)
    return distance


def events(heap, keys):
    heapq.heapify(heap)
    for key in keys:
        time, name = heapq.heappop(heap)
        heapq.heappush(heap, (time + abs(key), name))
        heapq.heapreplace(heap, (heap[0][0] + 1, "late"))


def ordered(keys):
    found, places = [], []
    for key in keys:
        bisect.insort(found, (key, 1))
        places.append(bisect.bisect_left(found, (3, 0)))
    places.sort(reverse=True)
    return found, places, sorted(found, key=lambda pair: -pair[0] % 5)


def hit_all(items, keys):
    total = 0.0
    for key in keys:
        total += items[key].hit(key / 3)
    return total


def hit_each_kind(items, keys):
    return hit_all(items, keys)


def walk(node):
    total = 0.0
    while node is not None:
        total += node.hit(1.0)
        node = node.link
    return total


def build_chain(keys):
    head = None
    for key in keys:
        head = Body(key * 0.5, link=head)
    return head.mass, walk(head), head.link.link.hits


def build_tree(keys):
    root, depths = Node(0), []
    for key in keys:
        node, depth = root, 0
        while node.key != key:
            depth += 1
            if key < node.key:
                if node.left is None:
                    node.left = Node(key)
                node = node.left
            else:
                if node.right is None:
                    node.right = Node(key)
                node = node.right
        depths.append(depth)
    return depths


def escaping(keys):
    kept = []
    for key in keys:
        body = Body(key / 2)
        if key > 3:
            kept.append(body)
        body.hits = len(kept)
    return kept, kept[0] is kept[0], kept[0] is kept[1]


def aliased(rows, row, items, item):
    for k in range(len(rows)):
        rows[k][0] += 1
        row[0] *= 2
        items[k].hits += row[0] % 5 + (items[k] is item)
        item.hits += 1
        row[0] %= 1000


def named(points, keys):
    total = 0
    for key in keys:
        total += points[key].x * points[key][1]
    return total


def missing(table, keys):
    for key in keys:
        table[key] = table[key + 1] + 1


def grows_while_iterated(table, keys):
    for key in keys:
        table[key] = 1
    for key in table:
        if key == 7:
            table[100 + key] = 0


def worklist(neighbours):
    pending, seen = [0], {0}
    for node in pending:
        for other in neighbours[node]:
            if other not in seen:
                seen.add(other)
                pending.append(other)
    return pending


def inserted(node, key):
    if node is None:
        return Node(key)
    if key < node.key:
        node.left = inserted(node.left, key)
    else:
        node.right = inserted(node.right, key)
    return node


def height(node):
    return 0 if node is None else 1 + max(height(node.left), height(node.right))


def recursive_tree(keys):
    root = None
    for key in keys:
        root = inserted(root, key)
    return height(root)


def fibonacci(n, memo):
    if n not in memo:
        memo[n] = n if n < 2 else (fibonacci(n - 1, memo) + fibonacci(n - 2, memo)) % 1009
    return memo[n]


def memoised(keys):
    return [fibonacci(int(key) + 9, {}) for key in keys]


def springs(links, steps):
    for _ in range(steps):
        for a, b in links:
            pull = 0.01 * (a[0] - b[0]) * a[1]
            a[0] -= pull
            b[1] += pull


class Unequal:
    def __eq__(self, other):
        return False


def found_by_identity(items, keys):
    return [items[key] in items for key in keys[:20]]


def read_before_the_writes(values, keys):
    first = values[0]
    for key in keys:
        values[key % 20] += 0.5
    return first


def linked_points():
    nodes = [[k / 2, 1.0] for k in range(3)]
    return [(a, b) for a in nodes for b in nodes]


def aliasing_arguments():
    rows, items = [[k, 0] for k in range(100)], bodies(100)
    return rows, rows[41], items, items[59]


CASES = [
    (pair_totals, KEYS),
    (groups, KEYS),
    (nested_counts, WORDS, KEYS),
    (order_of_a_set, KEYS % 16),
    (equal_keys_of_other_classes, KEYS, dict.fromkeys(range(-9, 30), 0)),
    (search, [[(k * j) % 90 + 1 for j in range(k % 5 + 2)] + [(k + 1) % 99] for k in range(99)]),
    (events, [(float(k % 5), f"s{k}") for k in range(12)], KEYS),
    (ordered, KEYS),
    (hit_all, bodies(), KEYS),
    (hit_each_kind, [(Heavy if k % 3 else Body)(1.0) for k in range(99)], KEYS),
    (walk, chain(90)),
    (build_chain, KEYS),
    (build_tree, KEYS),
    (escaping, KEYS),
    (aliased, *aliasing_arguments()),
    (worklist, {k: {(k * j + 1) % 500: 0 for j in range(3)} for k in range(500)}),
    (recursive_tree, KEYS),
    (memoised, KEYS),
    (read_before_the_writes, [k / 3 for k in range(20)], KEYS),
    (
        springs,
        linked_points(),
        50,
    ),
    (named, [Point(k, k / 2) for k in range(99)], KEYS),
]


def case_name(case):
    return case[0].__name__


@pytest.mark.parametrize("backend", ["native", "eager"])
@pytest.mark.parametrize("case", CASES, ids=case_name)
def test_one_graph_does_what_python_does(case, backend):
    assert_matches_numpy(*case, backend=backend)


@pytest.mark.parametrize(
    "case",
    [
        (missing, dict.fromkeys(range(-9, 29), 0), KEYS),
        (grows_while_iterated, {}, KEYS),
        (hit_all, [*bodies(29), None, *bodies(90)], KEYS),
        (events, [(1.0, "a"), (1.0, 2)] * 6, KEYS * 0),
    ],
    ids=case_name,
)
def test_errors_leave_the_same_writes_and_traceback(case):
    assert_matches_numpy(*case, graphs=ANY, breaks=ANY)


def test_what_the_sample_did_not_show():
    def with_dict(body):
        vars(body)["hit"] = abs
        return body

    compiled = framejit.compile(hit_all)
    compiled(bodies(), KEYS)
    for odd in (lambda: Heavy(1.0), lambda: Body(2**70), lambda: with_dict(Body(1.0))):
        want, got = ([*bodies(5), odd(), *bodies()] for _ in range(2))
        assert compiled(got, KEYS) == hit_all(want, KEYS)
        assert got == want


def test_aliases_that_the_first_call_did_not_have():
    compiled = framejit.compile(aliased)
    compiled([[k, 0] for k in range(100)], [1, 0], bodies(100), Body(0.0))
    want, got = aliasing_arguments(), aliasing_arguments()
    aliased(*want)
    compiled(*got)
    assert got == want


@pytest.mark.parametrize("view", [dict.keys, dict.values, dict.items, set])
def test_a_loop_goes_on_with_an_iterator_from_outside(view):
    def run(table, items):
        found = []
        for item in items:
            found.append(item)
            table[len(found) % 40] += 1
        return found, table

    want, got = (dict.fromkeys(range(40), 0) for _ in range(2))
    assert framejit.compile(run, fullgraph=True)(got, iter(view(got))) == run(
        want, iter(view(want))
    )


@pytest.mark.usefixtures("must_compile")
def test_a_search_takes_an_object_to_equal_itself():
    assert all(framejit.compile(found_by_identity)([Unequal() for _ in range(99)], KEYS))


def test_a_dict_keyed_by_pairs_is_copied_as_a_mapping():
    assert_matches_numpy(lambda keys: dict(pair_totals(keys)[0]), KEYS, graphs=ANY, breaks=ANY)


def test_a_loop_over_many_objects_stays_rolled():
    def hit_each(items, forces):
        return sum(item.hit(force) for force in forces for item in items)

    def size(count):
        return len(list(framejit.capture(hit_each, bodies(count), KEYS / 3).graph.walk()))

    assert size(70) == size(150)


@pytest.mark.usefixtures("must_compile")
def test_a_float_that_is_shared_is_not_written_over():
    items = bodies()
    masses = [body.mass for body in items]
    framejit.compile(hit_all)(items, KEYS.tolist())
    assert masses == [k / 7 for k in range(200)]


@pytest.mark.usefixtures("must_compile")
def test_a_key_with_its_own_equality_is_asked():
    class Five:
        asked = 0

        def __hash__(self):
            return 5

        def __eq__(self, other):
            self.asked += 1
            return other == 5

    def count(table, keys):
        for key in keys:
            table[key] = table.get(key, 0) + 1

    want, got = {Five(): 0}, {Five(): 0}
    count(want, KEYS)
    framejit.compile(count)(got, KEYS)
    assert list(got.values()) == list(want.values())
    assert next(iter(got)).asked == next(iter(want)).asked


@pytest.mark.usefixtures("must_compile")
def test_nan_keys_go_by_identity():
    def count(values):
        seen = set()
        for value in values:
            seen.add(value)
        return len(seen)

    values = [math.nan, 1.0, float("nan")] * 40
    assert framejit.compile(count)(values) == count(values)


@pytest.mark.usefixtures("must_compile")
def test_a_callback_runs_where_it_would():
    def unlink(items):
        for item in items:
            item.hits += 1
            item.link = None

    def run(function):
        items, seen = [Body(0.0, link=Body(1.0)) for _ in range(99)], []
        watcher = weakref.ref(items[50].link, lambda _: seen.append(sum(x.hits for x in items)))
        function(items)
        return seen, watcher()

    assert run(framejit.compile(unlink)) == run(unlink)


@pytest.mark.parametrize("case", [x for x in CASES if x[0] is not events], ids=case_name)
def test_nothing_leaks(case):
    function, *args = case
    compiled, shared = framejit.compile(function), (Body, Node, WORDS[0], np.int64)
    args = [[*x] if type(x) is list else x for x in args]

    def counts():
        for _ in range(20):
            compiled(*args)
        gc.collect()
        return np.array([sys.getallocatedblocks(), *map(sys.getrefcount, shared)])

    counts(), counts()
    before = counts()
    assert (abs(counts() - before) < 200).all()


def spin(flags, table):
    trips = 0
    while not flags[trips % 99].hits:
        trips += 1
        table[trips % 50] = trips
    return trips


def test_another_thread_is_seen_and_gets_its_turn():
    flags, table = bodies(99), {}
    compiled = framejit.compile(spin)
    compiled([*bodies(98), Body(0.0, 1)], {})

    def stop():
        while len(table) < 50:
            pass
        table.clear()
        flags[7].hits = 1

    (thread := threading.Thread(target=stop)).start()
    assert compiled(flags, table) % 99 == 7
    thread.join()


def test_an_interrupt_ends_the_loop():
    compiled, table = framejit.compile(spin), {}
    compiled([*bodies(98), Body(0.0, 1)], {})
    with pytest.raises(KeyboardInterrupt), alarm(after=0.3):
        compiled(bodies(99), table)
    assert not table or max(table.values()) - min(table.values()) == len(table) - 1
