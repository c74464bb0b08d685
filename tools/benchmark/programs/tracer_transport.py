"""One step of a tracer in a 3-D wind: limited slopes, then upwind fluxes, along each axis."""

import numpy as np

FAMILY = "fused"


def along(axis, start, stop):
    return (slice(None),) * axis + (slice(start, stop),)


def minmod(a, b):
    return np.where(a * b <= 0, 0.0, np.where(np.abs(a) < np.abs(b), a, b))


def inputs(rng, scale=1):
    shape = np.array([100 * scale, 100, 100])
    winds = [rng.uniform(-0.2, 0.2, shape - 4 + face) for face in np.eye(3, dtype=int)]
    return rng.random(shape), winds


def run(tracer, winds):
    result = tracer[2:-2, 2:-2, 2:-2].copy()
    for axis, wind in enumerate(winds):
        q = tracer[tuple(slice(None) if k == axis else slice(2, -2) for k in range(3))]
        lower, upper = along(axis, None, -1), along(axis, 1, None)
        jump = q[upper] - q[lower]
        slope = minmod(jump[lower], jump[upper])
        cell = q[along(axis, 1, -1)]
        from_below = cell[lower] + 0.5 * (1 - wind) * slope[lower]
        from_above = cell[upper] - 0.5 * (1 + wind) * slope[upper]
        flux = wind * np.where(wind > 0, from_below, from_above)
        result -= flux[upper] - flux[lower]
    return result
