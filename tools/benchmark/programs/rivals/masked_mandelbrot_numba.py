"""Numba rewrite of masked_mandelbrot: a row stays in the cache for all its steps."""

import numpy as np
from numba import njit, prange


@njit(parallel=True)
def kernel(xs, ys, limit):
    steps = np.zeros((len(ys), len(xs)), np.int64)
    for row in prange(len(ys)):
        real, imag, counts, y = np.zeros(len(xs)), np.zeros(len(xs)), steps[row], ys[row]
        for n in range(limit):
            for j in range(len(xs)):
                a, b = real[j], imag[j]
                inside = a * a + b * b < 4
                counts[j] = n if inside else counts[j]
                real[j] = a * a - b * b + xs[j] if inside else a
                imag[j] = 2 * a * b + y if inside else b
    return steps


def run(centre, height, width, limit):
    return kernel(np.linspace(centre - 1.5, centre + 1.5, width), np.linspace(-1, 1, height), limit)
