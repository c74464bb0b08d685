"""Ranges whose bounds are data: their slices, and their use as an array's index."""

import random

import numpy as np
import pytest

import framejit
from tests.support import assert_matches_numpy


@pytest.mark.parametrize("direction", [1, -1])
@pytest.mark.parametrize("stride", [1, -2])
def test_a_slice_has_cpythons_bounds(direction, stride):
    def slices(cases):
        found = []
        for start, stop, step, first, end in cases:
            whole = range(start, stop, 1 + step % 3 if direction > 0 else -1 - step % 3)
            for part in (whole[first:end:stride], whole[first::stride], whole[:end:stride]):
                found.append((part.start, part.stop, part.step))
        return found

    rng = random.Random(3)
    numbers = [*range(-12, 13), 2**63 - 1, -(2**63)]
    cases = [
        (*rng.choices(numbers[:-2], k=2), rng.randint(1, 3), *rng.choices(numbers, k=2))
        for _ in range(400)
    ]
    cases.append((2**63 - 9, 2**63 - 1, 2, 1, 9))
    assert framejit.compile(slices, fullgraph=True)(cases) == slices(cases)
    assert framejit.stats().side_exits == 1


def halved(items):
    if len(items) == 1:
        return items[0] ** 2 % 7
    middle = len(items) // 2
    return halved(items[:middle]) + halved(items[middle:])


@pytest.mark.parametrize("whole", [lambda n: halved(range(n)), lambda n: n + halved(range(500))])
def test_a_recursion_over_slices_is_one_graph(whole):
    compiled = framejit.compile(whole, fullgraph=True)
    assert [compiled(n) for n in (300, 77, 1000)] == [whole(n) for n in (300, 77, 1000)]
    assert framejit.stats().graphs == 1


def test_a_range_from_the_data_indexes_an_array():
    def picked(scores, labels):
        total = 0.0
        for count in labels:
            total += scores[range(count), labels[:count]].sum() + scores[range(count, 0, -2)].size
            scores[range(1, count), 0] = count
        return total

    labels = np.array([3, 0, 5, 1, 2, 4] * 4)
    assert_matches_numpy(picked, np.arange(36.0).reshape(6, 6), labels)
