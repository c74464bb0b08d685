"""Numba rewrite of shortest_paths, in place and by rows."""

import numpy as np
from numba import njit, prange


@njit(parallel=True)
def relax(distance):
    for via in range(len(distance)):
        onward = distance[via].copy()
        for i in prange(len(distance)):
            row, first = distance[i], distance[i, via]
            for j in range(len(row)):
                row[j] = min(row[j], np.int32(first + onward[j]))


def run(distance):
    relax(distance)
    return distance.max()
