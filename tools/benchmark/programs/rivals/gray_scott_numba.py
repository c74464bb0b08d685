"""Numba rewrite of gray_scott: one pass for each step, between two pairs of buffers."""

from numba import njit, prange


@njit(fastmath=True, inline="always")
def update(u, v, new_u, new_v, up, i, down, left, j, right, feed, kill):
    a, b = u[i, j], v[i, j]
    around_a = u[up, j] + u[down, j] + u[i, left] + u[i, right]
    around_b = v[up, j] + v[down, j] + v[i, left] + v[i, right]
    new_u[i, j] = a + (0.16 * (around_a - 4 * a) - a * b * b + feed * (1 - a))
    new_v[i, j] = b + (0.08 * (around_b - 4 * b) + a * b * b - (feed + kill) * b)


@njit(parallel=True, fastmath=True)
def step(u, v, new_u, new_v, feed, kill):
    n, m = u.shape
    for i in prange(n):
        up, down = (i + n - 1) % n, (i + 1) % n
        update(u, v, new_u, new_v, up, i, down, m - 1, 0, 1, feed, kill)
        for j in range(m - 2):
            update(u, v, new_u, new_v, up, i, down, j, j + 1, j + 2, feed, kill)
        update(u, v, new_u, new_v, up, i, down, m - 2, m - 1, 0, feed, kill)


@njit
def run(u, v, feed, kill, steps):
    other_u, other_v = u.copy(), v.copy()
    for _ in range(steps // 2):
        step(u, v, other_u, other_v, feed, kill)
        step(other_u, other_v, u, v, feed, kill)
    if steps % 2:
        step(u.copy(), v.copy(), u, v, feed, kill)
