"""Flow along a periodic duct, written as a course would: one line for each field and each wall."""

import numpy as np

FAMILY = "stepped"


def inputs(rng, scale=1):
    u, v = rng.normal(0, 0.01, (2, 128 * scale, 128))
    return u, v, np.zeros_like(u), 1 / 64, 2e-4, 0.1, 30, 40


def divergence(u, v, h):
    out = np.zeros_like(u)
    out[1:-1, 1:-1] = (u[1:-1, 2:] - u[1:-1, :-2] + v[2:, 1:-1] - v[:-2, 1:-1]) / (2 * h)
    out[1:-1, 0] = (u[1:-1, 1] - u[1:-1, -1] + v[2:, 0] - v[:-2, 0]) / (2 * h)
    out[1:-1, -1] = (u[1:-1, 0] - u[1:-1, -2] + v[2:, -1] - v[:-2, -1]) / (2 * h)
    return out


def run(u, v, p, h, dt, nu, steps, sweeps):
    drift = []
    for _ in range(steps):
        rhs = divergence(u, v, h) * (h * h / dt)
        for _ in range(sweeps):
            q = p.copy()
            p[1:-1, 1:-1] = (
                q[1:-1, 2:] + q[1:-1, :-2] + q[2:, 1:-1] + q[:-2, 1:-1] - rhs[1:-1, 1:-1]
            ) / 4
            p[1:-1, 0] = (q[1:-1, 1] + q[1:-1, -1] + q[2:, 0] + q[:-2, 0] - rhs[1:-1, 0]) / 4
            p[1:-1, -1] = (q[1:-1, 0] + q[1:-1, -2] + q[2:, -1] + q[:-2, -1] - rhs[1:-1, -1]) / 4
            p[0] = p[1]
            p[-1] = p[-2]
        a, b = u.copy(), v.copy()
        mix, push = nu * dt / h**2, dt / (2 * h)
        u[1:-1, 1:-1] += (
            mix * (a[1:-1, 2:] + a[1:-1, :-2] + a[2:, 1:-1] + a[:-2, 1:-1] - 4 * a[1:-1, 1:-1])
            - push * (p[1:-1, 2:] - p[1:-1, :-2])
            + dt
        )
        v[1:-1, 1:-1] += mix * (
            b[1:-1, 2:] + b[1:-1, :-2] + b[2:, 1:-1] + b[:-2, 1:-1] - 4 * b[1:-1, 1:-1]
        ) - push * (p[2:, 1:-1] - p[:-2, 1:-1])
        u[:, 0], u[:, -1] = u[:, -2], u[:, 1]
        v[:, 0], v[:, -1] = v[:, -2], v[:, 1]
        u[0] = u[-1] = v[0] = v[-1] = 0
        drift.append(np.abs(u - a).sum())
    return np.array(drift)
