"""Escape times of the Mandelbrot set, updating the points still inside through masks."""

import numpy as np

FAMILY = "mixed"


def inputs(rng, scale=1):
    return rng.uniform(-0.6, -0.4), 400 * scale, 500, 40


def run(centre, height, width, limit):
    c = np.linspace(centre - 1.5, centre + 1.5, width) + 1j * np.linspace(-1, 1, height)[:, None]
    z, steps = np.zeros_like(c), np.zeros(c.shape, dtype=np.int64)
    for n in range(limit):
        inside = np.abs(z) < 2
        steps[inside] = n
        z[inside] = z[inside] ** 2 + c[inside]
    return steps
