"""Numba rewrite of cholesky_solve, with vector dot products and a back substitution along rows."""

import numpy as np
from numba import njit


@njit(fastmath=True, inline="always")
def dot(x, y, count):
    total = 0.0
    for k in range(count):
        total += x[k] * y[k]
    return total


@njit(fastmath=True, error_model="numpy")
def run(a, b):
    n = len(b)
    for j in range(n):
        a[j, j] = np.sqrt(a[j, j] - dot(a[j], a[j], j))
        inverse = 1 / a[j, j]
        for i in range(j + 1, n):
            a[i, j] = (a[i, j] - dot(a[i], a[j], j)) * inverse
    x = np.empty(n)
    for i in range(n):
        x[i] = (b[i] - dot(a[i], x, i)) / a[i, i]
    for i in range(n - 1, -1, -1):
        x[i] /= a[i, i]
        known = x[i]
        for k in range(i):
            x[k] -= known * a[i, k]
    return x
