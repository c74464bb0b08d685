"""Numba rewrite of waveguide_2d."""

from numba import njit, prange


@njit(parallel=True)
def step(ez, hx, hy, amplitude, courant):
    n, m = ez.shape
    for i in prange(n):
        e, x, y = ez[i], hx[i], hy[i]
        for j in range(m - 1):
            x[j] -= courant * (e[j + 1] - e[j])
        if i < n - 1:
            below = ez[i + 1]
            for j in range(m):
                y[j] += courant * (below[j] - e[j])
    for i in prange(n):
        e, x, y = ez[i], hx[i], hy[i]
        if i == 0:
            for j in range(m):
                e[j] = amplitude
        else:
            above = hy[i - 1]
            for j in range(m - 1):
                e[j + 1] += courant * (y[j + 1] - above[j + 1] - x[j + 1] + x[j])
        e[m - 1] = 0


@njit
def run(ez, hx, hy, drive, courant):
    for amplitude in drive:
        step(ez, hx, hy, amplitude, courant)
