"""The small matrices of an assembly are computed ahead, one in each lane, and added in order."""

import numpy as np
import pytest

from framejit.compiler import tuning
from tests.compiler.schedule.plans import Plan
from tests.support import ANY, assert_matches_numpy

RNG = np.random.default_rng(0)
POINTS, CELLS = RNG.random((12, 2)), np.array([RNG.permutation(12)[:3] for _ in range(45)])


@pytest.fixture(autouse=True)
def short_blocks(monkeypatch):
    monkeypatch.setattr(tuning, "SPLIT_ARRAYS_FROM", 8)
    monkeypatch.setattr(tuning, "SPLIT_ARRAY_BLOCK", 20)


def assemble(points, cells, matrix, load):
    for nodes in cells:
        x, y = points[nodes].T
        slopes = np.array([np.roll(y, 1) - np.roll(y, 2), np.roll(x, 2) - np.roll(x, 1)])
        local = (slopes[:, :, None] * slopes[:, None, :]).sum(axis=0) / np.sqrt(x * x + y * y)
        matrix[np.ix_(nodes, nodes)] += local
        np.add.at(load, nodes, local[0, 1])


def changed_after_its_use(points, cells, matrix, load):
    for nodes in cells:
        corners = points[nodes]
        local = np.sqrt(corners @ corners.T + 1) / (corners.sum() + 1)
        matrix[np.ix_(nodes, nodes)] += local
        local[1, 1] = 5.0
        load[nodes] += local[1]


def arguments(cells=CELLS):
    return POINTS, cells, np.zeros((12, 12)), np.zeros(12)


def test_the_local_algebra_runs_in_vectors():
    plan = Plan(assemble, *arguments(CELLS - 5), rtol=1e-14, atol=1e-14)
    kernels = [loop for loop in plan.kernels() if loop.vector]
    assert any(node.applies("sqrt") for loop in kernels for node in loop.walk())


def test_a_matrix_is_scattered_as_it_was_then():
    assert_matches_numpy(changed_after_its_use, *arguments(), rtol=1e-14)


def test_a_bad_node_raises_after_the_elements_before_it():
    cells = CELLS.copy()
    cells[31, 1] = 12
    error = assert_matches_numpy(assemble, *arguments(cells), atol=1e-13, graphs=ANY, breaks=ANY)
    assert isinstance(error, IndexError)
