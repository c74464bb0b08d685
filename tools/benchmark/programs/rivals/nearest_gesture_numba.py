"""Numba rewrite of nearest_gesture."""

import numpy as np
from numba import njit, prange


@njit(parallel=True, fastmath={"nnan", "nsz"})
def mismatches(path, templates):
    rows, columns, scores = len(path), templates.shape[1], np.empty(len(templates))
    slack = max(30, abs(rows - columns))
    for k in prange(len(templates)):
        row = np.full(columns + 1, np.inf)
        row[0] = 0.0
        for r in range(rows):
            start, end = max(0, r - slack), min(columns, r + slack + 1)
            diagonal, left, x, y = row[start], np.inf, path[r, 0], path[r, 1]
            row[start] = np.inf
            part, points = row[start + 1 : end + 1], templates[k, start:end]
            for c in range(len(part)):
                above, gap = part[c], abs(x - points[c, 0]) + abs(y - points[c, 1])
                part[c] = left = gap + min(min(above, diagonal), left)
                diagonal = above
        scores[k] = row[columns] / (rows + columns)
    return scores


def run(path, templates):
    scores = mismatches(path, templates)
    return np.argmin(scores), scores.min()
