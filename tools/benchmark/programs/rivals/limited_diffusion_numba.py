"""Numba rewrite of limited_diffusion: one pass, which computes each curvature five times."""

import numpy as np
from numba import njit, prange


@njit(inline="always")
def curve(f, i, j, k):
    return 4 * f[i, j, k] - (f[i + 1, j, k] + f[i - 1, j, k] + f[i, j + 1, k] + f[i, j - 1, k])


@njit(inline="always")
def limited(flux, slope):
    return 0.0 if flux * slope > 0 else flux


@njit(parallel=True)
def diffuse(f, strength, out):
    for row in prange(out.shape[0]):
        for column in range(out.shape[1]):
            i, j = np.int64(row) + 2, column + 2
            for k in range(out.shape[2]):
                own, here = curve(f, i, j, k), f[i, j, k]
                east = limited(curve(f, i + 1, j, k) - own, f[i + 1, j, k] - here)
                west = limited(own - curve(f, i - 1, j, k), here - f[i - 1, j, k])
                north = limited(curve(f, i, j + 1, k) - own, f[i, j + 1, k] - here)
                south = limited(own - curve(f, i, j - 1, k), here - f[i, j - 1, k])
                outflow = east - west + north - south
                out[row, column, k] = here - strength[row, column, k] * outflow


def run(field, strength):
    out = np.empty_like(strength)
    diffuse(field, strength, out)
    return out
