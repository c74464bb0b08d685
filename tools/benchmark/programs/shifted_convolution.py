"""Blur an image with a 7 by 7 kernel, by adding shifted slices."""

import numpy as np

FAMILY = "stepped"


def inputs(rng, scale=1):
    kernel = rng.random((7, 7), dtype=np.float32)
    return rng.random((900 * scale, 1200), dtype=np.float32), kernel / kernel.sum()


def run(image, kernel):
    height, width = image.shape
    padded = np.pad(image, kernel.shape[0] // 2, mode="edge")
    blurred = np.zeros_like(image)
    for i in range(kernel.shape[0]):
        for j in range(kernel.shape[1]):
            blurred += kernel[i, j] * padded[i : i + height, j : j + width]
    return blurred
