"""Mean intensity of a diffraction image in rings, with one mask per ring."""

import numpy as np

FAMILY = "mixed"


def inputs(rng, scale=1):
    return rng.random((500 * scale, 600)), (rng.uniform(240, 260), rng.uniform(290, 310)), 100


def run(image, centre, rings):
    y, x = np.indices(image.shape)
    radius = np.hypot(y - centre[0], x - centre[1])
    edges = np.linspace(0, radius.max(), rings + 1)
    profile = np.zeros(rings)
    for k in range(rings):
        ring = (radius >= edges[k]) & (radius < edges[k + 1])
        profile[k] = image[ring].mean()
    return profile
