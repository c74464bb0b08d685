"""Over-relaxed Gauss-Seidel sweeps for a Poisson problem, cell by cell."""

import numpy as np

FAMILY = "scalar"


def inputs(rng, scale=1):
    return np.zeros((100, 100)), rng.standard_normal((100, 100)), 1.7, 25 * scale


def run(phi, source, omega, sweeps):
    rows, cols = phi.shape
    for _ in range(sweeps):
        largest = 0.0
        for i in range(1, rows - 1):
            for j in range(1, cols - 1):
                around = phi[i - 1, j] + phi[i + 1, j] + phi[i, j + 1] + phi[i, j - 1]
                change = omega * (0.25 * (around - source[i, j]) - phi[i, j])
                phi[i, j] += change
                largest = max(largest, abs(change))
        if largest < 1e-9:
            break
    return largest
