"""Code on objects of several classes: dispatch, escapes, trees of tuples, and exits from within."""

import dataclasses
import enum
import gc
import itertools
import math
import operator
import random
import sys
import traceback

import pytest

import framejit
from tests.support import assert_matches_numpy

BIG = 2**70  # No graph expects one in a list of ints, and so each leaves where it reads this.


def result_of(function, *args):
    try:
        return function(*args)
    except Exception as error:
        frames = traceback.extract_tb(error.__traceback__)
        return repr(error), [(frame.name, frame.lineno) for frame in frames]


class Shape:
    def __init__(self, size):
        self.size, self.uses = size, 0

    def use(self):
        self.uses += 1
        return self.area() + self.uses


class Square(Shape):
    def area(self):
        return self.size * self.size


class Disc(Shape):
    def area(self):
        return math.pi * self.size**2


class Line(Shape):
    def __init__(self, size):
        self.colour = "red"  # so that its other fields are at other offsets
        super().__init__(size)

    def area(self):
        return 0


def shapes(count=90):
    return [(Square, Disc, Line)[k % 3](k if k % 2 else k / 2) for k in range(count)]


def use_all(items):
    total = 0
    for item in items:
        if item is not None:
            total += item.use()
            item.size += 1
    return total


def test_a_list_of_mixed_subclasses_is_one_graph():
    assert_matches_numpy(use_all, [*shapes(), None, *shapes()])
    assert framejit.stats().side_exits == 0


def test_an_inherited_method_is_traced_once():
    text = str(framejit.capture(use_all, shapes()).graph)
    assert 0 < text.count("set_field") <= 2


class Blob(Shape):
    def area(self):
        return -1.5


@pytest.mark.parametrize("odd", ["class", "override", "missing", "dict"])
def test_an_object_that_the_graph_has_not_foreseen(odd):
    def made():
        items = shapes()
        if odd == "class":
            items[50] = Blob(2)
        elif odd == "override":
            items[50].area = lambda: 1000
        elif odd == "missing":
            del items[50].uses
        else:
            vars(items[50])["extra"] = 1
        return items

    def outcome(function, items):
        result = result_of(function, items)
        return result, [(item.size, getattr(item, "uses", None)) for item in items]

    compiled = framejit.compile(use_all)
    compiled(shapes())
    with framejit.config.patch(warmup=True):
        assert outcome(compiled, made()) == outcome(use_all, made())
    assert framejit.stats().graphs


class Colour(enum.Enum):
    RED = 1
    BLUE = 2


def halved(x):
    return x / 2


@dataclasses.dataclass
class Stage:
    function: object
    colour: Colour
    cls: type


def test_functions_classes_and_members_are_read_from_objects():
    def run(stages):
        x, made = 1.0, []
        for stage in stages:
            x = stage.function(x) + (stage.colour is Colour.RED) + stage.colour.value
            made.append(stage.cls(x).area())
        return made

    functions = halved, math.sqrt, operator.pos, abs
    stages = [Stage(functions[k % 4], Colour(1 + k % 2), (Square, Line)[k % 2]) for k in range(80)]
    assert_matches_numpy(run, stages)


class Account:
    def __init__(self):
        self.balance, self.pending = 0, []

    def pay(self, amount):
        self.balance += amount
        if amount > 3:
            self.pending.append((self.charge, amount - 1))

    def charge(self, amount):
        self.balance -= 1
        self.pending.append((self.pay, amount // 2))


def test_bound_methods_are_stored_and_called():
    def run(count):
        account = Account()
        for k in range(count):
            account.pay(k)
            while account.pending:
                action, amount = account.pending.pop()
                action(amount)
        return account.balance

    assert_matches_numpy(run, 100)


@dataclasses.dataclass(slots=True)
class Link:
    value: int
    next: object = None
    twin: object = None


def test_an_object_that_escapes_on_some_paths_keeps_its_identity():
    def run(count):
        kept, last, best = [], None, Link(-1)
        for k in range(count):
            link = alias = Link(k, last)
            if k % 3 == 0:
                kept.append(link)
                last = link
            if k % 5 == 0:
                best = alias
            alias.value += 100
            best.twin = link if k % 2 else None
        return [x.value for x in kept], best is kept[-1], best.twin.value, last.next is kept[-2]

    assert_matches_numpy(run, 92)


def test_a_tree_of_tuples_is_built_and_walked():
    def split(low, high):
        middle = (low + high) // 2
        return low if high - low < 2 else (split(low, middle), split(middle, high))

    def total(tree):
        return total(tree[0]) + 2 * total(tree[1]) if isinstance(tree, tuple) else tree

    def run(count):
        tree = split(0, count)
        return tree, total(tree)

    tree, _ = assert_matches_numpy(run, 300)
    assert_matches_numpy(total, tree)


def test_a_chain_of_tuples_grows_in_a_loop():
    def run(count):
        chain, total = None, 0
        for k in range(count):
            chain = k, chain
        while chain is not None:
            value, chain = chain
            total = total * 3 % 1001 + value
        return total

    assert_matches_numpy(run, 600)


class Tree:
    def __init__(self, depth, values):
        self.value, self.visits = values.pop(), 0
        self.children = [Tree(depth - 1, values) for _ in range(3 if depth else 0)]


def weights(tree):
    for child in tree.children:
        try:
            yield by_generator(child)
        except ZeroDivisionError:
            yield -1


def by_generator(tree):
    tree.visits += 1
    return 1000 // tree.value + sum(weights(tree))


def by_sum(tree):
    tree.visits += 1
    return 1000 // tree.value + sum(by_sum(child) for child in tree.children)


def by_key(tree):
    tree.visits += 1
    return 1000 // tree.value + (max(tree.children, key=by_key).value % 9 if tree.children else 0)


def by_unpacking(tree):
    tree.visits += 1
    if not tree.children:
        return 1000 // tree.value
    a, b, c = (by_unpacking(child) for child in tree.children)
    return a - b + c


@pytest.mark.parametrize("walk", [by_generator, by_sum, by_key, by_unpacking])
def test_recursion_through_a_built_in_leaves_from_any_depth(walk):
    """Zero raises, with the plain traceback. After a big int CPython goes on from the middle."""

    def outcome(function, odd):
        tree = Tree(3, [*range(1, 20), odd, *range(21, 41)])
        return result_of(function, tree), [child.visits for child in tree.children]

    compiled = framejit.compile(walk)
    assert outcome(compiled, 7) == outcome(walk, 7)
    stats = framejit.stats()
    assert (stats.graphs, stats.graph_breaks, stats.side_exits) == (1, 0, 0)
    with framejit.config.patch(warmup=True):  # What CPython takes over is not compiled in turn.
        for odd in (0, BIG):
            assert outcome(compiled, odd) == outcome(walk, odd)
    assert framejit.stats().side_exits >= 2


class Vector:
    def __init__(self, x, y):
        self.x, self.y = x, y

    def __iadd__(self, other):
        self.x += other.x
        self.y += other.y
        return self if self.y < 10_000 else NotImplemented

    def __setitem__(self, which, value):
        self.x += which
        self.y += 100 // value


@pytest.mark.parametrize("odd", [1, 0, 10_000, -BIG])
def test_special_methods_with_several_effects(odd):
    def run(vectors, steps):
        for vector, step in zip(vectors, steps, strict=True):
            vector += step
            vector[1] = step.y

    vectors, steps = ([Vector(k, k + 1) for k in range(70)] for _ in range(2))
    steps[40].y = odd
    assert_matches_numpy(run, vectors, steps, graphs=None, breaks=None if odd == -BIG else 0)


def test_a_generator_of_random_numbers_is_read_from_a_field():
    def run(holders):
        return [holder.value.randrange(1000) for holder in holders]

    def holders():
        made = [Link(random.Random(k)) for k in range(600)]  # too many to unroll
        made[30].value.randrange = lambda limit: -1
        return made

    assert framejit.compile(run)(holders()) == run(holders())
    assert framejit.stats().graphs and framejit.stats().side_exits


def test_a_field_is_read_again_after_a_store_through_an_alias():
    def run(links):
        total = 0
        for link in links:
            before = link.value
            link.twin.value += 1
            total += link.value - before
        return total

    links = [Link(k) for k in range(70)]
    for k, link in enumerate(links):
        link.twin = links[k // 2 * 2]
    assert framejit.compile(run, fullgraph=True)(links) == 35


def test_an_int_that_is_shared_is_not_written_over():
    def run(links):
        seen = []
        for link in links:
            link.value += 1000
            seen.append(link.value)
            link.twin = link.value
            link.value -= 2000
        return seen

    assert_matches_numpy(run, [Link(1000 + k, None, 5000 + k) for k in range(70)])


class DeadEnd(Exception):
    pass


def descend(tree, limit):
    tree.visits += 1
    if tree.value == limit:
        raise DeadEnd(tree.value)
    if tree.value == limit + 1000:
        raise ValueError(tree.value)
    return 1 + sum([descend(child, limit) for child in tree.children])


def test_an_exception_that_a_caller_catches_stays_in_the_graph():
    def run(tree, limits):
        total = 0
        for limit in limits:
            try:
                total += descend(tree, limit)
            except DeadEnd:
                continue
        return total

    assert_matches_numpy(run, Tree(3, [*range(40)]), [*range(20, 90)])
    assert framejit.stats().side_exits == 0
    assert_matches_numpy(run, Tree(3, [*range(40)]), [*range(20, 90), -990], graphs=None)


def test_a_member_of_an_enum_is_replaced_in_the_graph():
    def run(stages):
        for stage in stages:
            stage.colour = Colour.BLUE if stage.colour is Colour.RED else Colour.RED

    assert_matches_numpy(run, [Stage(halved, Colour(1 + k % 2), Line) for k in range(80)])
    assert framejit.stats().side_exits == 0


class Limited:
    LIMIT = 12

    def __init__(self, value):
        self.value = value


def test_a_constant_of_the_class_is_not_taken_for_a_field():
    items = [Limited(100 + k) for k in range(80)]
    assert_matches_numpy(lambda items: [x.value % x.LIMIT for x in items], items)
    assert framejit.stats().side_exits == 0


@pytest.mark.usefixtures("must_compile")
def test_object_code_leaks_nothing():
    compiled = [framejit.compile(each) for each in (use_all, by_sum)]

    def blocks():
        for odd in (7, BIG) * 5:
            compiled[0](shapes())
            compiled[1](Tree(3, [*range(1, 20), odd, *range(1, 21)]))
        gc.collect()
        return sys.getallocatedblocks()

    counts = [blocks() for _ in range(4)]
    assert min(b - a for a, b in itertools.pairwise(counts)) < 10


@pytest.mark.parametrize(("size", "graphs"), [(14, 1), (30, 1), (5, 2)])
def test_a_store_at_an_index_from_outside_takes_no_graph_for_each(size, graphs):
    def emptied(board, pit):
        board = list(board)
        stones, board[pit] = board[pit], 0
        return board, stones

    compiled, board = framejit.compile(emptied), [*range(10, 10 + size)]
    for pit in range(5):
        assert compiled(board, pit) == emptied(board, pit)
    assert framejit.stats().graphs == graphs
