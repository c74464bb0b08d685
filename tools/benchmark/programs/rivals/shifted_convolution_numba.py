"""Numba rewrite of shifted_convolution: a row of the result takes all the taps in turn."""

import numpy as np
from numba import njit, prange


@njit(parallel=True, fastmath=True)
def blur(padded, kernel, height, width):
    blurred = np.empty((height, width), np.float32)
    for y in prange(height):
        row = blurred[y]
        row[:] = 0
        for i in range(7):
            line = padded[y + i]
            a, b, c, d, e, f, g = kernel[i]
            for x in range(width):
                left = a * line[x] + b * line[x + 1] + c * line[x + 2] + d * line[x + 3]
                row[x] += left + e * line[x + 4] + f * line[x + 5] + g * line[x + 6]
    return blurred


def run(image, kernel):
    return blur(np.pad(image, 3, mode="edge"), kernel, *image.shape)
