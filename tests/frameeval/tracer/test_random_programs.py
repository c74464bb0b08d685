"""Generated loop nests agree with CPython on results, mutations and exceptions."""

import numpy as np
import pytest

import framejit
from framejit.runtime import driver
from tests.frameeval.tracer import random_programs
from tests.support import ANY, assert_matches_numpy


def check(seed, with_breaks=False, extremes=False, **options):
    namespace = {"__name__": "program"}
    source = random_programs.source(seed, with_breaks, extremes)
    exec(compile(source, "<program>", "exec"), namespace)
    args = random_programs.arguments(np.random.default_rng(seed), (6, 7, 5, 0, 1, 8)[seed % 6])
    breaks = ANY if with_breaks else 0
    assert_matches_numpy(namespace["run"], *args, graphs=ANY, breaks=breaks, **options)


@pytest.mark.parametrize("seed", range(60))
def test_in_the_interpreter(seed):
    check(seed, backend="eager")


@pytest.mark.parametrize("seed", range(200, 230))
def test_with_graph_breaks(seed):
    check(seed, with_breaks=True, backend="eager")


def test_paths_that_meet_inside_different_generators():
    check(90221, with_breaks=True, backend="eager")


@pytest.mark.parametrize("threads", [1, 4])
@pytest.mark.parametrize("seed", range(100, 112))
def test_in_machine_code(seed, threads):
    with framejit.config.patch(num_threads=threads):
        check(seed)


@pytest.mark.parametrize("seed", range(300, 324))
def test_with_bounds_near_the_ends_of_int64(seed):
    check(seed, seed % 3 == 0, extremes=True, backend="eager" if seed % 4 else "native")


@pytest.mark.parametrize("first", range(400, 430, 10))
def test_entered_at_the_headers_of_running_loops(first, monkeypatch):
    monkeypatch.setattr(driver, "CountedInvestment", random_programs.EveryLoop)
    graphs = []
    for seed in range(first, first + 10):
        with framejit.config.patch(warmup=True):
            check(seed, with_breaks=True, plain_because="no loop may go round")
        graphs.append(framejit.stats().graphs)
    assert np.count_nonzero(graphs) >= 5
