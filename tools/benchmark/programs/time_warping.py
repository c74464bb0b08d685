"""Dynamic time warping between all pairs of some series, within a band around the diagonal."""

import numpy as np

FAMILY = "scalar"


def warped_distance(a, b, band):
    n, m = len(a), len(b)
    cost = np.full((n + 1, m + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(1, n + 1):
        for j in range(max(1, i - band), min(m, i + band) + 1):
            step = (a[i - 1] - b[j - 1]) ** 2
            cost[i, j] = step + min(cost[i - 1, j], cost[i, j - 1], cost[i - 1, j - 1])
    return np.sqrt(cost[n, m])


def inputs(rng, scale=1):
    return rng.normal(size=(round(10 * scale**0.5), 300)).cumsum(axis=1), 20


def run(series, band):
    distance = np.zeros((len(series), len(series)))
    for p in range(len(series)):
        for q in range(p + 1, len(series)):
            distance[p, q] = distance[q, p] = warped_distance(series[p], series[q], band)
    return distance
