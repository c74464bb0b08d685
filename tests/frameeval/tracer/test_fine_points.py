"""Fine points of keys, order, identity and classes that change, each compared with CPython.

Every program is called with `trial` 0 and then 1. `flags` holds `trial` and its opposite as data.
"""

import textwrap

import pytest

import framejit
from tests.frameeval.tracer.object_programs import judge, writer

PROGRAM = """
import abc, math, framejit
nan = float("nan")

class Shown:
    def __repr__(self):
        return repr(vars(self))

def change(): pass

{definitions}

def arguments(trial):
    if trial:
        change()
    {arguments}
    return np.array([trial, 1 - trial, 2]), a, b

def once(flags, a, b):
{body}

def in_a_loop(flags, a, b):
    return [once(flags, a, b) for _ in range(flags[2])]

run = {entry}
"""


def check(body, arguments="a = b = None", definitions="", backend="eager", entry="once"):
    body = textwrap.indent(textwrap.dedent(body), "    ")
    parts = {"definitions": textwrap.dedent(definitions), "arguments": arguments, "entry": entry}
    stats = judge.check(writer.HEADER + PROGRAM.format(body=body, **parts), backend)
    assert stats.compile_seconds and not stats.internal_errors


@pytest.mark.parametrize(
    "body",
    [
        "return {1: 5} if flags[0] else {1.0: 5}",
        "made = {(True,): flags[0]} if flags[0] else {(1,): flags[1]}; return list(made)",
        "made = {a: 1}; made[b] = 2; return len(made), len({a, b})",
        "return {nan: 1}.get(b), b in {(a,): 1}",
        "return b in iter([a]), b in (x for x in [a])",
        "return ([], 1) in {'a': 1}.items()",
        "return [x in {'a': a}.items() for x in (['a', a], Point('a', a), ('a', b))]",
    ],
)
def test_keys_that_are_equal_and_nans_that_are_not(body):
    check(body, "a, b = nan, nan if trial else float('nan')")


def test_a_constant_key_of_a_small_numpy_class():
    body = "a[flags[0]] = a[np.float32(3)] = 7; return np.uint64(2) in a, (np.float16(1),) in b"
    check(body, "a, b = dict.fromkeys(range(5)), {(1,)}", backend="native", entry="in_a_loop")


def test_an_object_is_found_by_its_identity_first():
    body = (
        "return a in iter(b.values()), a in (x for x in [a]), a in b.values(), (1, a) in b.items()"
    )
    definitions = "class Unequal(Shown):\n    __eq__ = lambda self, other: False"
    for table in ("{1: a}", "OrderedDict({1: a})"):
        check(body, f"a = Unequal(); b = {table}", definitions)


def test_a_nan_that_a_branch_has_chosen_is_found_again():
    check("b.append(a if flags[0] else 1.0); return a in b", "a, b = nan, [0.5] * 70")


def test_a_computed_nan_is_one_object_in_all_its_containers():
    body = """
        window, ordered = deque(), []
        for x in a:
            window.append(x)
            bisect.insort(ordered, x)
            if len(window) > 3:
                ordered.remove(window.popleft())
        b.append(x := float(flags[0]) * math.inf * 0)
        return ordered, b.index(x)
    """
    check(body, "a, b = np.array([1, 2, nan, 4, 5] * 9), [0.5] * 70", backend="native")


@pytest.mark.parametrize(
    "body",
    [
        "return [[a.update(x=a['x'] + 1), value] for value in reversed(a.values())]",
        "for key in reversed(a): a[key + '2'] = 1",
        "made = {1, 2}\nfor x in made: made.add(x + 10)",
        "return iter({1, 2}), reversed(a), iter(frozenset((1, 2))), reversed(a.items())",
        "items = reversed(a.items()); next(items); return items",
        "items = iter({64, 8, 1, 2, 3}); next(items); return items",
        "made = iter((1,)), iter(a), reversed(b), iter(flags)\nfor x in made: list(x)\nreturn made",
        "b.extend(zip(range(5), b))",
        "b += enumerate(itertools.islice(b, 4))",
        "a.update(zip('yx', a.values()))",
    ],
)
def test_an_iterator_is_tied_to_its_container(body):
    check(body, "a, b = {'x': 1, 'y': 2}, [1, 2]")


@pytest.mark.parametrize(
    ("made", "body"),
    [
        ("{1, 2}", "a.update(x + 100 for x in b)"),
        ("deque([1, 2])", "a.extend(x + 1 for x in b)"),
        ("Counter('ab')", "a.update(key + 'x' for key in b)"),
        ("OrderedDict(x=1, y=2)", "a.update(zip('yx', b.values()))"),
    ],
)
def test_a_real_container_that_is_filled_from_its_own_iterator(made, body):
    check(body, f"a = {made}; b = a if trial else {made}", backend="native")


@pytest.mark.parametrize(
    "made",
    [
        "set(dict.fromkeys((8, 0, 16, 24, 32, 1, 9)))",
        "{8, 0, 16, 24, 32, 1}",
        "set({k * 8 for k in (1, 0, 2, 3, 4)})",
        "{64, *{8: 1, 0: 1, 16: 1, 24: 1, 32: 1}, *frozenset((128, 256))}",
    ],
)
def test_a_set_that_takes_a_whole_table_has_cpythons_order(made):
    check(f"made = {made}; made.add(48); return list(made), made")


@pytest.mark.parametrize("entry", ["once", "in_a_loop"])
@pytest.mark.parametrize("owner", ["a", "Node(1)"])
@pytest.mark.parametrize(
    "stores",
    [
        "if flags[0]: p.x = 1; p.y = 2\nelse: p.y = 3; p.x = 4",
        "if flags[0]: p.x = 1\np.y = 2; p.x = 3",
        "if flags[0]: p.x = 1; p.z = 1\nelse: p.y = 1; p.z = 2",
        "if flags[0]: p.x = 1\nif flags[1]: p.y = 2\np.x = 3",
    ],
)
def test_attributes_are_in_the_order_of_their_stores(stores, owner, entry):
    check(f"p = {owner}\n{stores}\nreturn p", "a, b = Node(1), None", entry=entry)


CHANGES = {
    "a descriptor gets a setter": (
        "class Field:\n    __get__ = lambda *args: 7\nclass Own(Shown):\n    x = Field()",
        "Field.__set__ = lambda *args: None",
        "a.x = 3; return a.x",
    ),
    "a class that `super` passed over gets the name": (
        "class Top(Shown): x = 1\nclass Middle(Top): pass\n"
        "class Own(Middle):\n    def get(self): return super().x",
        "Middle.x = 5",
        "return a.get()",
    ),
    "a class is registered with an abstract one": (
        "class Abstract(abc.ABC): pass\nclass Own(Shown): pass",
        "Abstract.register(Own)",
        "return isinstance(a, Abstract)",
    ),
    "a subclass gets its own reflected operator": (
        "class Top(Shown):\n    __add__, __radd__ = lambda *args: 1, lambda *args: 2\n"
        "class Own(Top): pass",
        "Own.__radd__ = lambda *args: 3",
        "return Top() + a",
    ),
}


@pytest.mark.parametrize("name", CHANGES)
def test_a_class_changes_between_calls(name):
    classes, change, body = CHANGES[name]
    check(body, "a, b = Own(), None", f"{classes}\ndef change(): {change}")


@pytest.mark.parametrize(
    ("method", "body"),
    [
        ("__iter__ = lambda self: iter((7, 8))", "x, y = a; return x, y, list(a), sum(a)"),
        ("__getitem__ = lambda self, index: 9", "return list(reversed(a))"),
    ],
)
def test_a_named_tuple_with_its_own_items(method, body):
    check(body, "a, b = Own(1, 2), None", f"class Own(Point):\n    __slots__ = ()\n    {method}")


@pytest.mark.parametrize("body", ["return bool(Own)", "return Own == int, Own in (int,)"])
def test_a_metaclass_says_what_is_true_or_equal(body):
    definitions = """
        class Meta(type):
            __len__, __eq__, __hash__ = lambda cls: 0, lambda cls, other: True, type.__hash__
        class Own(metaclass=Meta): pass
    """
    check(body, definitions=definitions)


def test_a_counter_hashes_each_item_once():
    definitions = """
        class Key(Shown):
            __hash__ = lambda self: EVENTS.append("hashed") or 1
        def logged(items, log):
            for item in items:
                log.append(1)
                yield item
    """
    arguments = "a, b = [2] * (2**14 + 9) + [Key(), Key()], deque(maxlen=1)"
    check(
        "counts = Counter(logged(a, b)); a.clear(); return counts", arguments, definitions, "native"
    )


@pytest.mark.parametrize(
    "drop",
    [
        "for _ in closing(): break",
        "items = closing(); next(items); framejit.graph_break(); del items",
    ],
)
def test_a_generator_is_closed_where_it_is_dropped(drop):
    definitions = """
        def closing():
            try:
                yield from range(2)
            finally:
                EVENTS.append("closed")
    """
    check(f"{drop}\nEVENTS.append('after')", definitions=definitions, backend="native")


def test_a_loop_over_an_outside_iterator_that_always_breaks():
    body = "total = 0\nfor _ in range(flags[2]):\n    for x in a:\n        total += x; break"
    check(f"{body}\nreturn total", "a, b = iter(range(9)), None")


@pytest.mark.parametrize("length", ["EVENTS.append(1) or 2", "len(self.items)"])
def test_a_list_asks_an_iterable_for_its_length(length):
    definitions = f"""
        class Own(Shown):
            items = 1, 2
            __iter__, __len__ = lambda self: iter(self.items), lambda self: {length}
    """
    check("return list(a), [*a], sorted(a)", "a, b = Own(), None", definitions)
    assert bool(framejit.stats().graph_breaks) == ("EVENTS" in length)


@pytest.mark.parametrize("items", ["itertools.count()", "(a.append(x) for x in b)"])
def test_unpacking_takes_only_one_item_too_many(items):
    check(f"x, y = {items}", "a, b = deque(), list(range(70))", backend="native")
