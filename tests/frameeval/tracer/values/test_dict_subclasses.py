"""`OrderedDict`, and `defaultdict` with a factory of the program's own."""

import random
from collections import OrderedDict, defaultdict

import pytest

import framejit

KEYS = random.Random(2).choices(range(23), k=300)


def assert_compiled_alike(function, make_args=lambda: (KEYS,), is_whole=True):
    """A `repr` shows the classes and the order."""

    def outcome(wrap):
        args = make_args()
        try:
            return repr((wrap(function)(*args), args))
        except (KeyError, RuntimeError) as error:
            return repr((error, args))

    assert outcome(framejit.compile) == outcome(lambda function: function)
    assert framejit.stats().graphs and not (is_whole and framejit.stats().graph_breaks)


def least_recently_used(keys):
    cache, dropped = OrderedDict(), []
    for position, key in enumerate(keys):
        if key in cache:
            cache.move_to_end(key)
        else:
            cache[key] = position
            if len(cache) > 9:
                dropped.append(cache.popitem(last=False))
    return cache, dropped


def reordered(keys):
    table = OrderedDict((("k", key), 0.5) for key in keys[:5])
    for key in keys:
        table["k", key] = table.get(("k", key), 0.0) + 1
        table.move_to_end(("k", key), last=key % 2)
        table.setdefault(("j", key % 3), 1.5)
        if key % 5 == 0:
            table.pop(("k", key - 1), None)
        if key % 11 == 0:
            del table[next(iter(table))]
            table["last", key] = table.popitem()[1]
    ends = [key for key in table], list(table.values()), [(v, k) for k, v in table.items()]
    return table, ends, dict(table), table.copy(), list(table), type(table.keys())


@pytest.mark.parametrize("function", [least_recently_used, reordered])
def test_an_ordered_dict_keeps_its_own_order(function):
    assert_compiled_alike(function)


def move_each(table, keys):
    for key in keys:
        table.move_to_end(key)


def move_while_iterating(table, keys):
    for key in table:
        table.move_to_end(keys[key])


def pop_too_many(table, keys):
    for key in keys:
        table.popitem(key % 2 == 0)


def as_a_plain_dict(table, keys):
    for key in keys:
        table.move_to_end(key % 20)
    return list(dict.keys(table))


@pytest.mark.parametrize(
    "function", [move_each, move_while_iterating, pop_too_many, as_a_plain_dict]
)
def test_the_callers_ordered_dict_ends_as_in_cpython(function):
    assert_compiled_alike(function, lambda: (OrderedDict.fromkeys(range(20), 0), KEYS), False)


@pytest.mark.usefixtures("must_compile")
def test_an_ordered_dicts_keys_are_hashed_as_often_as_in_cpython():
    class Key:
        def __hash__(self):
            log.append("hash")
            return 99

    def listed(table, keys):
        for key in keys:
            table[key] = len(list(table))
            log.append(key)

    def outcome(wrap):
        log.clear()
        wrap(listed)(OrderedDict({Key(): 0}), KEYS[:20])
        return [*log]

    log = []
    assert outcome(framejit.compile) == outcome(lambda function: function)


class Tally:
    def __init__(self):
        self.count = 0


def tree():
    return defaultdict(tree)


def nested(keys):
    table = defaultdict(lambda: defaultdict(lambda: [0, 0.5]))
    for key in keys:
        table[key % 5][key][0] += 1
    return table


def by_class(keys):
    table = defaultdict(Tally)
    for key in keys:
        table[key].count += 1
    return [(key, tally.count) for key, tally in table.items()]


def by_function(keys):
    root = tree()
    for key in keys:
        root[key % 2][key % 3][key]
    return root


def two_factories(keys):
    tables = [defaultdict(lambda: 1), defaultdict(lambda: 2)]
    for key in keys:
        tables[key % 2][key] += 10
    return [dict(table) for table in tables]


@pytest.mark.parametrize("function", [by_class, by_function, two_factories])
def test_a_default_dict_calls_its_own_factory(function):
    assert_compiled_alike(function)


def test_a_lambda_that_the_graph_has_made_is_the_one_in_the_source():
    ours, theirs = framejit.compile(nested, fullgraph=True)(KEYS), nested(KEYS)
    made, expected = ours[0].default_factory, theirs[0].default_factory
    assert ours == theirs and made() == expected()
    for name in ("__code__", "__qualname__", "__module__", "__globals__"):
        assert getattr(made, name) == getattr(expected, name)


def test_a_factory_that_has_a_name_stays_one_object():
    def named(keys):
        factory = lambda: len(keys)  # noqa: E731
        plain = lambda: 0  # noqa: E731
        tables = defaultdict(factory), defaultdict(plain)
        for key in keys:
            tables[0][key] += tables[1][key]
        return (
            dict(tables[0]),
            tables[0].default_factory is factory,
            tables[1].default_factory is plain,
        )

    assert_compiled_alike(named, is_whole=False)
