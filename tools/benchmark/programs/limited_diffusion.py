"""Fourth-order horizontal diffusion with flux limiters, as in a weather model."""

import numpy as np

FAMILY = "fused"


def limited(flux, slope):
    return np.where(flux * slope > 0, 0.0, flux)


def inputs(rng, scale=1):
    shape = (132 * scale, 132, 80)
    return rng.random(shape), rng.uniform(0.01, 0.03, (shape[0] - 4, 128, 80))


def run(field, strength):
    centre = field[1:-1, 1:-1]
    curve = 4 * centre - (field[2:, 1:-1] + field[:-2, 1:-1] + field[1:-1, 2:] + field[1:-1, :-2])
    east = limited(curve[1:, 1:-1] - curve[:-1, 1:-1], centre[1:, 1:-1] - centre[:-1, 1:-1])
    north = limited(curve[1:-1, 1:] - curve[1:-1, :-1], centre[1:-1, 1:] - centre[1:-1, :-1])
    outflow = east[1:] - east[:-1] + north[:, 1:] - north[:, :-1]
    return field[2:-2, 2:-2] - strength * outflow
