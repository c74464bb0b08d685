"""Numba rewrite of k_means: one pass assigns the points and sums the clusters."""

import numpy as np
from numba import njit, prange

BLOCK = 256


@njit(parallel=True, fastmath=True)
def run(points, centres, rounds):
    (n, dims), clusters = points.shape, len(centres)
    blocks = (n + BLOCK - 1) // BLOCK
    columns, labels = np.ascontiguousarray(points.T), np.zeros(n, np.int64)
    sums = np.empty((blocks, clusters, dims + 1))
    for _ in range(rounds):
        for block in prange(blocks):
            start, stop = block * BLOCK, min(block * BLOCK + BLOCK, n)
            best, distance = np.full(stop - start, 1e300), np.empty(stop - start)
            own = labels[start:stop]
            for k in range(clusters):
                distance[:] = 0
                for d in range(dims):
                    column, centre = columns[d, start:stop], centres[k, d]
                    for i in range(len(column)):
                        distance[i] += (column[i] - centre) ** 2
                for i in range(len(own)):
                    own[i] = k if distance[i] < best[i] else own[i]
                    best[i] = min(best[i], distance[i])
            sums[block] = 0
            for i in range(start, stop):
                for d in range(dims):
                    sums[block, labels[i], d] += points[i, d]
                sums[block, labels[i], dims] += 1
        for k in range(clusters):
            for block in range(1, blocks):
                for d in range(dims + 1):
                    sums[0, k, d] += sums[block, k, d]
            for d in range(dims if sums[0, k, dims] else 0):
                centres[k, d] = sums[0, k, d] / sums[0, k, dims]
    return labels
