"""Six electromagnetic fields on a staggered 3-D grid."""

import numpy as np

FAMILY = "stepped"


def inputs(rng, scale=1):
    shape = (48 * scale, 48, 48)
    return list(rng.normal(0, 1, (3, *shape))), list(np.zeros((3, *shape))), 0.4, 40


def run(electric, magnetic, c, steps):
    ex, ey, ez = electric
    hx, hy, hz = magnetic
    for _ in range(steps):
        hx[:, :-1, :-1] -= c * (np.diff(ez, axis=1)[:, :, :-1] - np.diff(ey, axis=2)[:, :-1])
        hy[:-1, :, :-1] -= c * (np.diff(ex, axis=2)[:-1] - np.diff(ez, axis=0)[:, :, :-1])
        hz[:-1, :-1] -= c * (np.diff(ey, axis=0)[:, :-1] - np.diff(ex, axis=1)[:-1])
        ex[:, 1:, 1:] += c * (hz[:, 1:, 1:] - hz[:, :-1, 1:] - hy[:, 1:, 1:] + hy[:, 1:, :-1])
        ey[1:, :, 1:] += c * (hx[1:, :, 1:] - hx[1:, :, :-1] - hz[1:, :, 1:] + hz[:-1, :, 1:])
        ez[1:, 1:] += c * (hy[1:, 1:] - hy[:-1, 1:] - hx[1:, 1:] + hx[1:, :-1])
    return sum((field**2).sum() for field in (ex, ey, ez, hx, hy, hz))
