"""Numba rewrite of routes_by_elements."""

from numba import njit


@njit(fastmath=True)
def run(length):
    for via in range(len(length)):
        onward = length[via].copy()
        for start in range(len(length)):
            row, first = length[start], length[start, via]
            for end in range(len(row)):
                row[end] = min(row[end], first + onward[end])
