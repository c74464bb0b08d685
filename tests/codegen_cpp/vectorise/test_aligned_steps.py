"""A loop that aligns its stores takes each element once, wherever its array starts and ends."""

import numpy as np
import pytest

import framejit
from framejit import codegen_cpp


def update(row, other):
    row += other[::-1] + np.arange(len(row), dtype=row.dtype)


def lower_to(row, other):
    for k in range(len(row)):
        if other[k] < row[k]:
            row[k] = other[k]


@pytest.mark.parametrize("dtype", ["u1", "i4", "f8"])
@pytest.mark.parametrize("function", [update, lower_to])
def test_every_start_and_length(function, dtype):
    rng, compiled = np.random.default_rng(0), framejit.compile(function, dynamic=True)
    memory, others = rng.integers(0, 100, (2, 1200)).astype(dtype)
    for length in [1000, *range(17, 140, 3)]:
        for start in range(0, 66, 5):
            expected, part = memory.copy(), slice(start, start + length)
            function(expected[part], others[:length])
            compiled(memory[part], others[:length])
            assert np.array_equal(memory, expected), (start, length)
            memory[:] = rng.integers(0, 100, len(memory))
    assert framejit.stats().graphs


def test_only_long_rows_are_aligned():
    def has_masks(length):
        lowered = framejit.capture(lambda a: np.negative(a, out=a), np.ones(length)).lowered()
        return "{%k" in codegen_cpp.assembly(lowered, "x86_64-unknown-linux-gnu:x86-64-v4")

    assert has_masks(256) and not has_masks(64)
