"""A class's entry comes before the instance's own only if it can both get, and set or delete."""

import functools

import numpy as np
import pytest

import framejit
from tests.support import assert_matches_numpy


def store(self, owner, value):
    vars(owner)["gain"] = value


METHODS = {"__get__": lambda *_: 5.0, "__set__": store, "__delete__": lambda *_: None}


@pytest.mark.parametrize("is_set", [False, True])
@pytest.mark.parametrize(
    "names",
    ["__get__", "__set__", "__delete__", "__get__ __set__", "__get__ __delete__"],
)
def test_each_kind_of_descriptor(names, is_set):
    descriptor = type("Descriptor", (), {name: METHODS[name] for name in names.split()})
    owner = type("Owner", (), {"gain": descriptor()})()
    if is_set:
        vars(owner)["gain"] = 2.0

    def scaled(x):
        gain = owner.gain
        return x * (gain if isinstance(gain, float) else -1.0)

    assert_matches_numpy(scaled, np.arange(5.0))


class Road:
    def __init__(self, length):
        self.length = length

    @functools.cached_property
    def toll(self):
        return self.length * 2.5


@pytest.mark.parametrize("uncached", [None, 57])
def test_a_cached_property_of_objects_chosen_at_run_time(uncached):
    def tolls(roads):
        total = 0.0
        for road in roads:
            total += road.toll
        return total

    roads = [Road(k) for k in range(200)]
    expected, compiled = tolls(roads), framejit.compile(tolls)
    assert compiled(roads) == expected
    if uncached:
        del roads[uncached].toll
    assert compiled(roads) == expected and all("toll" in vars(road) for road in roads)
    assert uncached or (framejit.stats().graphs, framejit.stats().graph_breaks) == (1, 0)
