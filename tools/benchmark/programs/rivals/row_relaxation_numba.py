"""Numba rewrite of row_relaxation."""

from numba import njit


@njit(fastmath=True)
def run(plate, heating, sweeps):
    rows, columns = plate.shape
    for _ in range(sweeps):
        for r in range(1, rows - 1):
            above, own, below, left = plate[r - 1], plate[r], plate[r + 1], plate[r, 0]
            for c in range(1, columns - 1):
                known = (above[c] + below[c] + own[c + 1] + heating[r, c]) * (1 / 4.1)
                own[c] = left = known + left * (1 / 4.1)
