"""Numba rewrite of duct_flow. Its grid is too small for a parallel region in each sweep."""

import numpy as np
from numba import njit


@njit
def sweep(p, q, rhs):
    n, m = q.shape
    for i in range(1, n - 1):
        up, mid, down, r, out = q[i - 1], q[i], q[i + 1], rhs[i], p[i]
        for j in range(m - 2):
            out[j + 1] = (mid[j + 2] + mid[j] + down[j + 1] + up[j + 1] - r[j + 1]) * 0.25
        out[0] = (mid[1] + mid[-1] + down[0] + up[0] - r[0]) * 0.25
        out[-1] = (mid[0] + mid[-2] + down[-1] + up[-1] - r[-1]) * 0.25
    for j in range(m):
        p[0, j], p[-1, j] = p[1, j], p[-2, j]


@njit
def advance(new, old, ahead, behind, mix, push, force):
    up, mid, down = old
    for j in range(new.size - 2):
        friction = mid[j + 2] + mid[j] + down[j + 1] + up[j + 1] - 4 * mid[j + 1]
        new[j + 1] = mid[j + 1] + (mix * friction - push * (ahead[j] - behind[j]) + force)
    new[0], new[-1] = new[-2], new[1]


@njit(fastmath={"reassoc"})
def distance(a, b):
    total = 0.0
    for k in range(a.size):
        total += abs(a[k] - b[k])
    return total


@njit(error_model="numpy")
def run(u, v, p, h, dt, nu, steps, sweeps):
    n, m = u.shape
    a, b, q, u1, v1, q1 = u.copy(), v.copy(), p.copy(), u.copy(), v.copy(), p.copy()
    rhs, drift = np.zeros_like(u), np.empty(steps)
    mix, push, scale = nu * dt / h**2, dt / (2 * h), h / (2 * dt)
    for step in range(steps):
        for i in range(1, n - 1):
            mid, up, down, r = a[i], b[i - 1], b[i + 1], rhs[i]
            for j in range(m - 2):
                r[j + 1] = (mid[j + 2] - mid[j] + down[j + 1] - up[j + 1]) * scale
            r[0] = (mid[1] - mid[-1] + down[0] - up[0]) * scale
            r[-1] = (mid[0] - mid[-2] + down[-1] - up[-1]) * scale
        for _ in range(sweeps):
            sweep(q1, q, rhs)
            q, q1 = q1, q
        for i in range(1, n - 1):
            advance(u1[i], (a[i - 1], a[i], a[i + 1]), q[i, 2:], q[i], mix, push, dt)
            advance(v1[i], (b[i - 1], b[i], b[i + 1]), q[i + 1, 1:], q[i - 1, 1:], mix, push, 0.0)
        u1[0] = u1[-1] = v1[0] = v1[-1] = 0
        drift[step] = distance(u1.ravel(), a.ravel())
        a, u1, b, v1 = u1, a, v1, b
    u[:], v[:], p[:] = a, b, q
    return drift
