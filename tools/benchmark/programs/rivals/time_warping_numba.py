"""Numba rewrite of time_warping."""

import numpy as np
from numba import njit, prange


@njit(parallel=True, fastmath={"nnan", "nsz"})
def distances(series, band, firsts, seconds):
    n, distance = series.shape[1], np.zeros((len(series), len(series)))
    for pair in prange(len(firsts)):
        p, q, row = firsts[pair], seconds[pair], np.full(n + 1, np.inf)
        row[0] = 0.0
        for i in range(1, n + 1):
            start, end = max(1, i - band), min(n, i + band) + 1
            diagonal, left, own = row[start - 1], np.inf, series[p, i - 1]
            row[start - 1] = np.inf
            part, other = row[start:end], series[q, start - 1 :]
            for j in range(len(part)):
                above = part[j]
                part[j] = left = (own - other[j]) ** 2 + min(min(above, diagonal), left)
                diagonal = above
        distance[p, q] = distance[q, p] = np.sqrt(row[n])
    return distance


def run(series, band):
    return distances(series, band, *np.triu_indices(len(series), 1))
