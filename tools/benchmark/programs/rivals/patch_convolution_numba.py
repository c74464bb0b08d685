"""Numba rewrite of patch_convolution: each row's patches are one product."""

import numpy as np
from numba import njit, prange


@njit(parallel=True, fastmath=True)
def run(images, weights):
    size, _, channels, filters = weights.shape
    count, height, width = len(images), images.shape[1] - size + 1, images.shape[2] - size + 1
    matrix, lines = weights.reshape(-1, filters), images.reshape(count, images.shape[1], -1)
    out = np.zeros((count, height // 2, width // 2, filters), np.float32)
    for task in prange(count * (height // 2)):
        image, pair = task // (height // 2), task % (height // 2)
        patches = np.empty((width, size, size * channels), np.float32)
        for y in range(2 * pair, 2 * pair + 2):
            for x in range(width):
                for dy in range(size):
                    source, target = lines[image, y + dy, x * channels :], patches[x, dy]
                    for k in range(size * channels):
                        target[k] = source[k]
            sums = patches.reshape(width, -1) @ matrix
            for x in range(width):
                pooled = out[image, pair, x // 2]
                for f in range(filters):
                    pooled[f] = max(pooled[f], sums[x, f])
    return out
