"""The stored gesture that is nearest to a new one, by time warping in the plane."""

import numpy as np

FAMILY = "scalar"


def mismatch(path, template, slack):
    rows, columns = len(path), len(template)
    slack = max(slack, abs(rows - columns))
    table = np.empty((rows + 1, columns + 1))
    table[:] = np.inf
    table[0, 0] = 0
    for r in range(rows):
        for c in range(max(0, r - slack), min(columns, r + slack + 1)):
            gap = abs(path[r, 0] - template[c, 0]) + abs(path[r, 1] - template[c, 1])
            table[r + 1, c + 1] = gap + min([table[r, c], table[r, c + 1], table[r + 1, c]])
    return table[-1, -1] / (rows + columns)


def inputs(rng, scale=1):
    return rng.normal(size=(190, 2)).cumsum(0), rng.normal(size=(24 * scale, 200, 2)).cumsum(1)


def run(path, templates):
    scores = [mismatch(path, template, slack=30) for template in templates]
    return np.argmin(scores), min(scores)
