"""Numba rewrite of adi_diffusion: the pivots are found once, and both sweeps run along rows."""

import numpy as np
from numba import njit


@njit(fastmath=True)
def sweep(u, partial, r, upper, inverse):
    n, m = u.shape
    for i in range(n - 1):
        row, own, above = u[i], partial[i], partial[max(i - 1, 0)]
        coupling, scale = (r, inverse[i]) if i else (0.0, 1.0)
        for j in range(m - 2):
            explicit = row[j + 1] + r * (row[j + 2] - 2 * row[j + 1] + row[j])
            own[j] = (explicit + coupling * above[j]) * scale
    for i in range(n - 2, 0, -1):
        row, below, own = u[i, 1:], u[i + 1, 1:], partial[i]
        for j in range(m - 2):
            row[j] = own[j] - upper[i] * below[j]


@njit
def transpose(source, target):
    for i in range(target.shape[0]):
        for j in range(target.shape[1]):
            target[i, j] = source[j, i]


@njit
def run(plate, r, steps):
    n = len(plate)
    upper, inverse = np.zeros(n), np.zeros(n)
    turned, partial = np.empty((n, n)), np.zeros((n, n))
    for i in range(1, n - 1):
        inverse[i] = 1 / (1 + 2 * r + r * upper[i - 1])
        upper[i] = -r * inverse[i]
    for _ in range(steps):
        sweep(plate, partial, r, upper, inverse)
        transpose(plate, turned)
        sweep(turned, partial, r, upper, inverse)
        transpose(turned, plate)
    return plate.mean()
