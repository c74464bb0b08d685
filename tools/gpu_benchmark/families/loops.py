"""Python loops of many small steps, against rewrites whose loops and shapes JAX can compile."""

import numpy as np

from tools.gpu_benchmark.program import Program, Rival, rebound


def covariance_by_rows(samples):
    """Fills a matrix by one matrix-vector product for each row."""
    count, size = samples.shape
    centred = samples - samples.mean(axis=0)
    result = np.empty((size, size))
    for k in range(size):
        row = centred[:, k] @ centred[:, k:] / (count - 1)
        result[k, k:] = row
        result[k:, k] = row
    return result


def _covariance_in_jax(jax):
    def run(samples):
        centred = samples - samples.mean(axis=0)
        return centred.T @ centred / (len(samples) - 1)

    return jax.jit(run)


def binned_means(values, keys, bins):
    """One mask and one mean for each bin."""
    edges, means = np.linspace(0, 1, bins + 1) * keys.max(), np.empty(bins)
    for k in range(bins):
        means[k] = values[(keys >= edges[k]) & (keys < edges[k + 1])].mean()
    return means


def _binned_means_in_jax(jax):
    jnp = jax.numpy

    def run(values, keys, bins):
        def mean(low, high):
            return values.mean(where=(keys >= low) & (keys < high))

        edges = jnp.linspace(0, 1, bins + 1) * keys.max()
        return jax.vmap(mean)(edges[:-1], edges[1:])

    return jax.jit(run, static_argnums=2)


def escape_times(points, limit):
    """Keeps only the points that are still in play, so that its arrays shrink at every step."""
    times = np.zeros(points.size, np.int64)
    c, places = points.ravel(), np.arange(points.size)
    z = np.zeros_like(c)
    for step in range(limit):
        if len(z) == 0:
            break
        z = z * z + c
        escaped = np.abs(z) > 2
        times[places[escaped]] = step + 1
        z, c, places = z[~escaped], c[~escaped], places[~escaped]
    return times.reshape(points.shape)


def _escape_times_in_jax(jax):
    jnp = jax.numpy

    def run(points, limit):
        def advance(step, state):
            z, times = state
            z = jnp.where(times == 0, z * z + points, z)
            return z, jnp.where((times == 0) & (jnp.abs(z) > 2), step + 1, times)

        start = jnp.zeros_like(points), jnp.zeros(points.shape, np.int64)
        return jax.lax.fori_loop(0, limit, advance, start)[1]

    return jax.jit(run, static_argnums=1)


H, DT, VISCOSITY, PUSH, SWEEPS = 0.05, 0.002, 0.1, 1.0, 30


def _across(f):
    return (np.roll(f, -1, axis=1) - np.roll(f, 1, axis=1))[1:-1] / (2 * H)


def _down(f):
    return (f[2:] - f[:-2]) / (2 * H)


def _around(f):
    return (np.roll(f, -1, axis=1) + np.roll(f, 1, axis=1))[1:-1] + f[2:] + f[:-2]


def _advanced(f, u, v, force):
    friction = VISCOSITY * (_around(f) - 4 * f[1:-1]) / H**2
    return f[1:-1] + DT * (friction + force - u[1:-1] * _across(f) - v[1:-1] * _down(f))


def duct_flow(u, v, tolerance):
    """Flow between two walls, stepped until it settles, with pressure sweeps in each step."""
    u, v, p = u.copy(), v.copy(), np.zeros_like(u)
    change, steps = 1.0, 0
    while change > tolerance:
        source = (_across(u) + _down(v)) / DT
        for _ in range(SWEEPS):
            p[1:-1] = (_around(p) - H**2 * source) / 4
            p[0], p[-1] = p[1], p[-2]
        old_u, old_v = u.copy(), v.copy()
        u[1:-1] = _advanced(old_u, old_u, old_v, PUSH - _across(p))
        v[1:-1] = _advanced(old_v, old_u, old_v, -_down(p))
        change = abs(u.sum() - old_u.sum()) / u.sum()
        steps += 1
    return u, v, steps


def _duct_flow_in_jax(jax):
    jnp, helpers = jax.numpy, (_across, _down, _around, _advanced)
    across, down, around, advanced = (rebound(f, jnp) for f in helpers)

    def step(state):
        u, v, p, _, steps = state
        source = (across(u) + down(v)) / DT

        def sweep(_, p):
            return jnp.pad((around(p) - H**2 * source) / 4, ((1, 1), (0, 0)), "edge")

        p = jax.lax.fori_loop(0, SWEEPS, sweep, p)
        new_u = u.at[1:-1].set(advanced(u, u, v, PUSH - across(p)))
        new_v = v.at[1:-1].set(advanced(v, u, v, -down(p)))
        return new_u, new_v, p, abs(new_u.sum() - u.sum()) / new_u.sum(), steps + 1

    def run(u, v, tolerance):
        start = u, v, jnp.zeros_like(u), 1.0, 0
        u, v, _, _, steps = jax.lax.while_loop(lambda state: state[3] > tolerance, step, start)
        return u, v, steps

    return jax.jit(run)


def _samples(xp, rng):
    return (rng.standard_normal((1400, 1200)),)


def _scattered(xp, rng):
    return rng.random(1_000_000), rng.random(1_000_000), 1000


def _plane(xp, rng):
    return xp.linspace(-2, 0.6, 1000) + 1j * xp.linspace(-1.2, 1.2, 1000)[:, None], 100


def _at_rest(xp, rng):
    u, v = xp.zeros((2, 101, 101))
    u[1:-1] = 0.001 * rng.random((99, 101))
    return u, v, 0.005


def _program(source, inputs, rewrite, tolerance=1e-9):
    return Program(source, inputs, {"jax": Rival("jax", rewrite)}, tolerance=tolerance)


PROGRAMS = [
    _program(covariance_by_rows, _samples, _covariance_in_jax),
    _program(binned_means, _scattered, _binned_means_in_jax),
    # The rivals contract `z * z + c`, which moves a few points on the edge of the set.
    _program(escape_times, _plane, _escape_times_in_jax, tolerance=0.01),
    _program(duct_flow, _at_rest, _duct_flow_in_jax),
]
