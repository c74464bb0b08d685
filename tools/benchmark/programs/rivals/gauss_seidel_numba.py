"""Numba rewrite of gauss_seidel."""

from numba import njit


@njit(fastmath={"contract", "nnan", "nsz"})
def run(phi, source, omega, sweeps):
    rows, cols = phi.shape
    for _ in range(sweeps):
        largest = 0.0
        for i in range(1, rows - 1):
            above, own, below, left = phi[i - 1], phi[i], phi[i + 1], phi[i, 0]
            for j in range(1, cols - 1):
                old, around = own[j], above[j] + below[j] + own[j + 1] - source[i, j]
                own[j] = left = old + omega * (0.25 * around - old) + 0.25 * omega * left
                largest = max(largest, abs(left - old))
        if largest < 1e-9:
            break
    return largest
