"""Numba rewrite of pivoted_lu, with the rows of each update shared between threads."""

import numpy as np
from numba import njit, prange


@njit(parallel=True, fastmath=True, error_model="numpy")
def eliminate(a, k):
    for i in prange(k + 1, len(a)):
        factor = a[i, k] = a[i, k] / a[k, k]
        row, pivot_row = a[i, k + 1 :], a[k, k + 1 :]
        for j in range(len(row)):
            row[j] -= factor * pivot_row[j]


@njit
def run(a):
    n = len(a)
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        for j in range(n):
            a[k, j], a[p, j] = a[p, j], a[k, j]
        order[k], order[p] = order[p], order[k]
        eliminate(a, k)
    return order
