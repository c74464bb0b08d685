"""A convolution layer with ReLU and pooling, one output position at a time."""

import numpy as np

FAMILY = "stepped"


def inputs(rng, scale=1):
    images = rng.standard_normal((8 * scale, 34, 34, 8), dtype=np.float32)
    return images, rng.standard_normal((3, 3, 8, 32), dtype=np.float32)


def run(images, weights):
    size = weights.shape[0]
    count, height, width = len(images), images.shape[1] - size + 1, images.shape[2] - size + 1
    out = np.empty((count, height, width, weights.shape[-1]), dtype=np.float32)
    for y in range(height):
        for x in range(width):
            patch = images[:, y : y + size, x : x + size, :, None]
            out[:, y, x] = np.sum(patch * weights, axis=(1, 2, 3))
    active = np.maximum(out, 0)
    return active.reshape(count, height // 2, 2, width // 2, 2, -1).max(axis=(2, 4))
