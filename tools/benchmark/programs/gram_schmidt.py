"""A QR factorisation by modified Gram-Schmidt, one column at a time."""

import numpy as np

FAMILY = "stepped"


def inputs(rng, scale=1):
    return (rng.standard_normal((400 * scale, 150)),)


def run(a):
    q, r = np.zeros_like(a), np.zeros((a.shape[1], a.shape[1]))
    for k in range(a.shape[1]):
        r[k, k] = np.linalg.norm(a[:, k])
        q[:, k] = a[:, k] / r[k, k]
        for j in range(k + 1, a.shape[1]):
            r[k, j] = q[:, k] @ a[:, j]
            a[:, j] -= r[k, j] * q[:, k]
    return q, r
