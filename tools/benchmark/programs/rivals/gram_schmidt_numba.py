"""Numba rewrite of gram_schmidt, on a copy whose rows are the columns."""

import numpy as np
from numba import njit, prange


@njit(parallel=True, fastmath=True)
def project_out(columns, unit, weights, first):
    for j in prange(first, len(columns)):
        column, weight = columns[j], 0.0
        for i in range(len(unit)):
            weight += unit[i] * column[i]
        for i in range(len(unit)):
            column[i] -= weight * unit[i]
        weights[j] = weight


@njit(fastmath=True, error_model="numpy")
def run(a):
    columns = np.ascontiguousarray(a.T)
    units, r = np.empty_like(columns), np.zeros((len(columns), len(columns)))
    for k in range(len(columns)):
        r[k, k] = np.sqrt((columns[k] ** 2).sum())
        units[k] = columns[k] / r[k, k]
        project_out(columns, units[k], r[k], k + 1)
    a[:] = columns.T
    return np.ascontiguousarray(units.T), r
