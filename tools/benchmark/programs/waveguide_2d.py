"""Microwaves in a flat guide, on a staggered grid that is driven along one edge."""

import numpy as np

FAMILY = "stepped"


def inputs(rng, scale=1):
    fields = rng.normal(0, 0.1, (3, 300 * scale, 320))
    return *(field.copy() for field in fields), np.sin(0.2 * np.arange(300)), 0.5


def run(ez, hx, hy, drive, courant):
    for amplitude in drive:
        hx[:, :-1] -= courant * (ez[:, 1:] - ez[:, :-1])
        hy[:-1] += courant * (ez[1:] - ez[:-1])
        ez[1:, 1:] += courant * (hy[1:, 1:] - hy[:-1, 1:] - hx[1:, 1:] + hx[1:, :-1])
        ez[0] = amplitude
        ez[:, -1] = 0
