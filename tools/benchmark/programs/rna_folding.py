"""The most base pairs that an RNA strand can form, by dynamic programming over a table."""

import numpy as np

FAMILY = "scalar"


def can_pair(a, b):
    return 1 if a + b == 3 else 0


def inputs(rng, scale=1):
    return (rng.integers(0, 4, round(130 * scale ** (1 / 3)), dtype=np.int32),)


def run(bases):
    n = len(bases)
    best = np.zeros((n, n), dtype=np.int32)
    for span in range(2, n):
        for i in range(n - span):
            j = i + span
            best[i, j] = best[i + 1, j - 1] + can_pair(bases[i], bases[j])
            for k in range(i, j):
                best[i, j] = max(best[i, j], best[i, k] + best[k + 1, j])
    return best
