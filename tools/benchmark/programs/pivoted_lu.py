"""Gaussian elimination with partial pivoting, by rank-one updates."""

import numpy as np

FAMILY = "stepped"


def inputs(rng, scale=1):
    n = round(350 * scale ** (1 / 3))
    return (rng.standard_normal((n, n)),)


def run(a):
    n = a.shape[0]
    order = np.arange(n)
    for k in range(n - 1):
        p = k + np.argmax(np.abs(a[k:, k]))
        if p != k:
            a[[k, p]] = a[[p, k]]
            order[k], order[p] = order[p], order[k]
        a[k + 1 :, k] /= a[k, k]
        a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
    return order
