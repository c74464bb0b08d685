"""Numba rewrite of tracer_transport: one pass, which computes each flux twice."""

import numpy as np
from numba import njit, prange


@njit(inline="always")
def minmod(a, b):
    return 0.0 if a * b <= 0 else a if abs(a) < abs(b) else b


@njit(inline="always")
def outflow(a, b, c, d, e, before, after):
    """From the third of five cells in a line, with the winds on its two faces."""
    lower, own, upper = minmod(b - a, c - b), minmod(c - b, d - c), minmod(d - c, e - d)
    enters = b + 0.5 * (1 - before) * lower if before > 0 else c - 0.5 * (1 + before) * own
    leaves = c + 0.5 * (1 - after) * own if after > 0 else d - 0.5 * (1 + after) * upper
    return after * leaves - before * enters


@njit(parallel=True)
def transport(q, wx, wy, wz, out):
    for plane in prange(out.shape[0]):
        i = np.int64(plane)
        for j in range(out.shape[1]):
            y, z = q[i + 2, j : j + 5], q[i + 2, j + 2]
            x0, x1, x3, x4 = q[i, j + 2], q[i + 1, j + 2], q[i + 3, j + 2], q[i + 4, j + 2]
            for k in range(out.shape[2]):
                m = k + 2
                c = left = z[m]
                left -= outflow(x0[m], x1[m], c, x3[m], x4[m], wx[i, j, k], wx[i + 1, j, k])
                left -= outflow(y[0, m], y[1, m], c, y[3, m], y[4, m], wy[i, j, k], wy[i, j + 1, k])
                left -= outflow(z[k], z[k + 1], c, z[k + 3], z[k + 4], wz[i, j, k], wz[i, j, k + 1])
                out[i, j, k] = left


def run(tracer, winds):
    out = np.empty(np.array(tracer.shape) - 4)
    transport(tracer, *winds, out)
    return out
