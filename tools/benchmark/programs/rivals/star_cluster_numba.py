"""Numba rewrite of star_cluster: coordinates in rows, and a square root for the power."""

import numpy as np
from numba import njit, prange


@njit(parallel=True, fastmath=True, error_model="numpy")
def kick(x, y, z, mass, velocity, dt):
    for i in prange(len(mass)):
        ax = ay = az = 0.0
        for j in range(len(mass)):
            dx, dy, dz = x[j] - x[i], y[j] - y[i], z[j] - z[i]
            square = dx * dx + dy * dy + dz * dz + 0.1**2
            pull = mass[j] / (square * np.sqrt(square))
            ax += pull * dx
            ay += pull * dy
            az += pull * dz
        velocity[i, 0] += dt * ax
        velocity[i, 1] += dt * ay
        velocity[i, 2] += dt * az


@njit
def run(position, velocity, mass, dt, steps):
    for _ in range(steps):
        position += 0.5 * dt * velocity
        rows = np.ascontiguousarray(position.T)
        kick(rows[0], rows[1], rows[2], mass, velocity, dt)
        position += 0.5 * dt * velocity
