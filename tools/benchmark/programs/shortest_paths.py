"""All-pairs shortest paths, relaxing the whole table through one vertex at a time."""

import numpy as np

FAMILY = "stepped"


def inputs(rng, scale=1):
    n = round(400 * scale ** (1 / 3))
    return (rng.integers(1, 1000, (n, n), dtype=np.int32),)


def run(distance):
    for via in range(len(distance)):
        distance[:] = np.minimum(distance, distance[:, via, None] + distance[via])
    return distance.max()
