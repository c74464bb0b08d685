"""Heat flow in a plate by alternating-direction implicit sweeps."""

import numpy as np

FAMILY = "stepped"


def sweep(u, r):
    """Solve along the first axis, with the second one explicit."""
    n = u.shape[0]
    rhs = u.copy()
    rhs[:, 1:-1] += r * (u[:, 2:] - 2 * u[:, 1:-1] + u[:, :-2])
    upper, partial = np.zeros(n), np.zeros_like(u)
    partial[0] = rhs[0]
    for i in range(1, n - 1):
        pivot = 1 + 2 * r + r * upper[i - 1]
        upper[i] = -r / pivot
        partial[i] = (rhs[i] + r * partial[i - 1]) / pivot
    for i in range(n - 2, 0, -1):
        u[i, 1:-1] = partial[i, 1:-1] - upper[i] * u[i + 1, 1:-1]


def inputs(rng, scale=1):
    return rng.random((200, 200)), 0.6, 30 * scale


def run(plate, r, steps):
    for _ in range(steps):
        sweep(plate, r)
        sweep(plate.T, r)
    return plate.mean()
