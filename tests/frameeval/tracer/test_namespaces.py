"""An object, its `__dict__`, and a module's globals may all be one namespace."""

import sys
import types

import numpy as np
import pytest

import framejit

TOTAL = 0


class Plain:
    def __init__(self, count):
        self.count = count


class Other(Plain):
    pass


class Mortal(Plain):
    def __del__(self):
        pass


def by_item(holder, table):
    table["count"] += 5
    return holder.count + 1


def by_attribute(holder, table):
    holder.count += 5
    return table["count"] + 1


def by_listing(holder, table):
    holder.extra = holder.count + 1
    return len(table) + 1


def in_a_loop(holder, table):
    total = 0
    for k in range(40):
        table["count"] = k
        holder.count += 1
        total += table["count"]
    return total


def by_chosen_key(holder, table):
    total = np.zeros(2)
    for k in range(40):
        table[("count", "other" + str(k))[k % 2]] = k
        total += holder.count
    return total.tolist()


def among_instances(holder, table, others):
    total = np.zeros(2)
    for other in others:
        other.count += 1
        total += table["count"]
    return total.tolist()


def among_dicts(holder, table, others):
    total = np.zeros(2)
    for other in others:
        other["count"] += 1
        total += holder.count
    return total.tolist()


def assert_agrees(function, arguments, first_shares):
    """The graph for either kind of call must not be taken for the other."""
    compiled = framejit.compile(function)
    for shares in (first_shares, not first_shares):
        assert compiled(*arguments(shares)) == function(*arguments(shares))
    assert framejit.stats().compile_seconds and not framejit.stats().internal_errors


def pair(cls, shares):
    holder = cls(count=1)
    return holder, vars(holder) if shares else {"count": 1}


@pytest.mark.parametrize("first_shares", [False, True])
@pytest.mark.parametrize("cls", [Plain, types.SimpleNamespace])
class TestAnInstanceAndItsDict:
    @pytest.mark.parametrize("run", [by_item, by_attribute, by_listing, in_a_loop, by_chosen_key])
    def test_as_arguments(self, run, cls, first_shares):
        assert_agrees(run, lambda shares: pair(cls, shares), first_shares)

    @pytest.mark.parametrize(("run", "side"), [(among_instances, 0), (among_dicts, 1)])
    def test_with_one_in_a_list(self, run, side, cls, first_shares):
        def arguments(shares):
            both, others = pair(cls, shares), [pair(cls, False)[side] for _ in range(99)]
            return *both, [*others[:50], both[side], *others[50:]]

        assert_agrees(run, arguments, first_shares)


@pytest.mark.parametrize("run", [by_item, by_attribute])
def test_an_instance_that_cannot_be_real(run):
    assert_agrees(run, lambda shares: pair(Mortal, shares), True)


@pytest.mark.parametrize("first_shares", [False, True])
@pytest.mark.parametrize("cls", [Plain, Other])
def test_instances_with_one_dict(cls, first_shares):
    def run(first, second):
        first.count += 5
        return second.count + 1

    def arguments(shares):
        first, second = Plain(1), cls(1)
        second.__dict__ = vars(first) if shares else {"count": 1}
        return first, second

    assert_agrees(run, arguments, first_shares)


def by_global(table, module):
    table["TOTAL"] += 5
    return TOTAL + 1


def by_module(table, module):
    table["TOTAL"] += 5
    return module.TOTAL + 1


@pytest.mark.parametrize("first_shares", [False, True])
@pytest.mark.parametrize("run", [by_global, by_module])
def test_the_globals_as_an_argument(run, first_shares):
    def arguments(shares):
        globals()["TOTAL"] = 0
        return globals() if shares else {"TOTAL": 0}, sys.modules[__name__]

    assert_agrees(run, arguments, first_shares)
