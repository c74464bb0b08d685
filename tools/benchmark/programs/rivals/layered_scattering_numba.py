"""Numba rewrite of layered_scattering: a block of energies goes through all the layers."""

import numpy as np
from numba import njit, prange

BLOCK = 32


@njit(parallel=True, fastmath=True)
def run(layers, phases):
    depth, energies = layers.shape[:2]
    out = np.empty(energies)
    for block in prange((energies + BLOCK - 1) // BLOCK):
        start, stop = block * BLOCK, min(block * BLOCK + BLOCK, energies)
        totals = np.zeros((BLOCK, 3, 3), np.complex128)
        for e in range(BLOCK):
            totals[e, 0, 0] = totals[e, 1, 1] = totals[e, 2, 2] = 1
        for layer in range(depth):
            for e in range(start, stop):
                t, m, p = totals[e - start], layers[layer, e], phases[layer, e]
                first = complex(np.cos(p[0]), np.sin(p[0]))
                second = complex(np.cos(p[1]), np.sin(p[1]))
                third = complex(np.cos(p[2]), np.sin(p[2]))
                for j in range(3):
                    a, b, c = first * t[0, j], second * t[1, j], third * t[2, j]
                    for i in range(3):
                        t[i, j] = m[i, 0] * a + m[i, 1] * b + m[i, 2] * c
        for e in range(start, stop):
            t = totals[e - start]
            out[e] = abs(t[0, 0] + t[1, 1] + t[2, 2]) ** 2
    return out
