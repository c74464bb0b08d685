"""Reaction and diffusion of two chemicals on a torus, with a Laplacian made of rolls."""

import numpy as np

FAMILY = "stepped"


def laplacian(f):
    return np.roll(f, 1, 0) + np.roll(f, -1, 0) + np.roll(f, 1, 1) + np.roll(f, -1, 1) - 4 * f


def inputs(rng, scale=1):
    v = 0.25 * (rng.random((200 * scale, 200)) < 0.1)
    return 1 - 2 * v, v, 0.035, 0.06, 300


def run(u, v, feed, kill, steps):
    for _ in range(steps):
        reaction = u * v * v
        u += 0.16 * laplacian(u) - reaction + feed * (1 - u)
        v += 0.08 * laplacian(v) + reaction - (feed + kill) * v
