"""Numba rewrite of quasi_newton_update: the update and the next product share a pass."""

import numpy as np
from numba import get_num_threads, njit, prange


@njit(parallel=True, fastmath=True)
def times_vector(matrix, vector):
    out = np.empty(len(matrix))
    for i in prange(len(matrix)):
        total = 0.0
        for j in range(len(vector)):
            total += matrix[i, j] * vector[j]
        out[i] = total
    return out


@njit(parallel=True, fastmath=True)
def update(hessian, change, curvature, pushed, gradient, parts):
    n = len(hessian)
    partial = np.zeros((parts, n))
    for part in prange(parts):
        own = partial[part]
        for i in range(n * part // parts, n * (part + 1) // parts):
            row, up, down, weight = hessian[i], change[i] / curvature, pushed[i] / n, gradient[i]
            for j in range(n):
                row[j] += up * change[j] - down * pushed[j]
                own[j] += weight * row[j]
    return partial


def run(hessian, step, change, gradient):
    pushed, curvature = times_vector(hessian, step), (change * change).sum()
    direction = update(hessian, change, curvature, pushed, gradient, get_num_threads()).sum(axis=0)
    return direction, times_vector(hessian, direction)
