"""Loops that sum and update columns run on transposed copies, and write back only their own."""

import numpy as np
import pytest

from tests.compiler.passes.batching.lowering import nodes_after_loops
from tests.support import assert_matches_numpy

RNG = np.random.default_rng(0)


def whole_numbers(*shape):
    """Their sums are exact in any order."""
    return RNG.integers(0, 7, shape).astype(float)


def reduce_columns(a):
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]))
    for k in range(3, a.shape[1] - 2):
        q[:, k] = a[:, k] + a[0, k]
        for j in range(k + 1, a.shape[1] - 2):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] = (a[:, j] + r[k, j] * q[:, k]) % 7
    return q, r


def mix_some_pairs(a):
    for p in range(a.shape[1]):
        for q in range(p + 1, a.shape[1]):
            if a[:, p] @ a[:, q] % 4 == 0:
                old = a[:, p].copy()
                a[:, p] = (old + a[:, q]) % 7
                a[:, q] = old


def reflect(a):
    for k in range(a.shape[1]):
        for j in range(k + 1, a.shape[1]):
            a[k:, j] = (a[k:, j] + (a[k:, k] @ a[k:, j]) * a[k:, k]) % 7
    return a


def reflect_a_copy(a):
    return reflect(a.copy())


def look_up(a):
    for k in range(a.shape[1]):
        for j in range(k + 1, a.shape[1]):
            a[:, j] = (a[:, j] + a[int(a[:, k] @ a[:, j]) // 30, j]) % 7


def copies_back(function, a):
    stores = (node for node in nodes_after_loops(function, a) if node.op == "store")
    whole = (x for x in stores if len(x.value.shape) == 2)
    return [x for x in whole if x.value.array.strides.index(1) != x.array.array.strides.index(1)]


@pytest.mark.parametrize(
    ("function", "masks"),
    [
        (reduce_columns, [0, 1]),
        (mix_some_pairs, [1]),
        (reflect_a_copy, [0]),
        (reflect, []),  # It writes parts of an argument's columns.
        (look_up, []),  # It may raise.
    ],
)
def test_which_matrices_are_copied_and_which_only_by_their_written_columns(function, masks):
    a = whole_numbers(131, 97)
    assert_matches_numpy(function, a)
    assert sorted(len(store.masks) for store in copies_back(function, a)) == masks


def test_a_part_of_a_matrix_and_the_rows_of_a_column_major_one():
    assert_matches_numpy(reduce_columns, whole_numbers(140, 120)[3:-2, 5:-9])
    a = np.asfortranarray(whole_numbers(97, 131))
    assert_matches_numpy(lambda a: mix_some_pairs(a.T), a)
    assert copies_back(lambda a: mix_some_pairs(a.T), a)


def test_a_matrix_whose_copy_would_raise_the_peak_of_memory_stays():
    assert not copies_back(mix_some_pairs, whole_numbers(2000, 100))
