"""Numba rewrite of driven_cavity: two pressure buffers take turns."""

import numpy as np
from numba import njit


@njit(fastmath=True)
def sweep(old, new, source, tol):
    """Gives whether any cell has changed by more than tol."""
    n, m = old.shape
    moved = 0
    for i in range(1, n - 1):
        above, row, below, out, load = old[i - 1], old[i], old[i + 1], new[i], source[i]
        for j in range(m - 2):
            out[j + 1] = (row[j + 2] + row[j] + below[j + 1] + above[j + 1] - load[j + 1]) * 0.25
            moved += abs(out[j + 1] - row[j + 1]) > tol
        out[m - 1], out[0] = out[m - 2], out[1]
        moved += max(abs(out[0] - row[0]), abs(out[m - 1] - row[m - 1])) > tol
    for j in range(m):
        new[0, j], new[n - 1, j] = new[1, j], 0
        moved += max(abs(new[0, j] - old[0, j]), abs(old[n - 1, j])) > tol
    return moved > 0


@njit(fastmath=True, inline="always")
def advanced(f, i, j, u, v, push, h, dt, viscosity):
    east, west, south, north = f[i, j + 2], f[i, j], f[i + 1, j + 1], f[i - 1, j + 1]
    carried = (u * (east - west) + v * (south - north) + push) * (0.5 / h)
    friction = (east + west + south + north - 4 * f[i, j + 1]) * (viscosity / h**2)
    return f[i, j + 1] + dt * (friction - carried)


@njit(fastmath=True, error_model="numpy")
def run(u, v, pressure, h, dt, viscosity, steps):
    n, m = u.shape
    p, spare, source = pressure.copy(), pressure.copy(), np.zeros((n, m))
    for _ in range(steps):
        for i in range(1, n - 1):
            for j in range(m - 2):
                outflow = u[i, j + 2] - u[i, j] + v[i + 1, j + 1] - v[i - 1, j + 1]
                source[i, j + 1] = outflow * (h / (2 * dt))
        for _ in range(60):
            moved = sweep(p, spare, source, 1e-3)
            p, spare = spare, p
            if not moved:
                break
        un, vn = u.copy(), v.copy()
        for i in range(1, n - 1):
            for j in range(m - 2):
                x, y = un[i, j + 1], vn[i, j + 1]
                across, down = p[i, j + 2] - p[i, j], p[i + 1, j + 1] - p[i - 1, j + 1]
                u[i, j + 1] = advanced(un, i, j, x, y, across, h, dt, viscosity)
                v[i, j + 1] = advanced(vn, i, j, x, y, down, h, dt, viscosity)
    pressure[:] = p
