"""Numba rewrite of rna_folding: a transposed copy makes the inner loop contiguous."""

import numpy as np
from numba import njit


@njit
def run(bases):
    n = len(bases)
    best, turned = np.zeros((n, n), np.int32), np.zeros((n, n), np.int32)
    for span in range(2, n):
        for i in range(n - span):
            j = i + span
            most = np.int32(best[i + 1, j - 1] + (bases[i] + bases[j] == 3))
            left, right = best[i, i:], turned[j, i + 1 :]
            for k in range(span):
                most = max(most, np.int32(left[k] + right[k]))
            best[i, j] = turned[j, i] = most
    return best
