"""Incompressible flow under a moving lid, with a pressure loop that runs to convergence."""

import numpy as np

FAMILY = "stepped"


def ddx(f, h):
    return (f[1:-1, 2:] - f[1:-1, :-2]) / (2 * h)


def ddy(f, h):
    return (f[2:, 1:-1] - f[:-2, 1:-1]) / (2 * h)


def neighbours(f):
    return f[1:-1, 2:] + f[1:-1, :-2] + f[2:, 1:-1] + f[:-2, 1:-1]


def relax_pressure(p, source, h, tol):
    change, sweeps = 1.0, 0
    while change > tol and sweeps < 60:
        old = p.copy()
        p[1:-1, 1:-1] = (neighbours(old) - h**2 * source) / 4
        p[:, -1] = p[:, -2]
        p[:, 0] = p[:, 1]
        p[0, :] = p[1, :]
        p[-1, :] = 0
        change = np.abs(p - old).max()
        sweeps += 1


def inputs(rng, scale=1):
    u, v, p = np.zeros((3, 81, 81))
    u[-1] = rng.uniform(0.9, 1.1)
    return u, v, p, 0.025, 0.001, 0.1, 40 * scale


def run(u, v, p, h, dt, viscosity, steps):
    for _ in range(steps):
        relax_pressure(p, (ddx(u, h) + ddy(v, h)) / dt, h, 1e-3)
        un, vn = u.copy(), v.copy()
        for new, old, push in ((u, un, ddx(p, h)), (v, vn, ddy(p, h))):
            carried = un[1:-1, 1:-1] * ddx(old, h) + vn[1:-1, 1:-1] * ddy(old, h)
            friction = viscosity * (neighbours(old) - 4 * old[1:-1, 1:-1]) / h**2
            new[1:-1, 1:-1] = old[1:-1, 1:-1] + dt * (friction - carried - push)
