"""All-pairs gravity, in the usual ways of writing it."""

import numpy as np

from tools.gpu_benchmark.program import Program, Rival, by_jax, rebound

SOFTENING = 0.01


def differences(positions, masses):
    delta = positions[None, :, :] - positions[:, None, :]
    inverse_cubes = ((delta * delta).sum(axis=2) + SOFTENING) ** -1.5
    return (delta * (masses[None, :] * inverse_cubes)[:, :, None]).sum(axis=1)


def quotients(positions, masses):
    delta = positions[None, :, :] - positions[:, None, :]
    cubes = (np.sum(delta**2, axis=-1) + SOFTENING) ** 1.5
    return np.sum(masses[None, :, None] * delta / cubes[:, :, None], axis=1)


def _separations(positions):
    parts = [positions[:, k : k + 1].T - positions[:, k : k + 1] for k in range(3)]
    return parts, parts[0] ** 2 + parts[1] ** 2 + parts[2] ** 2 + SOFTENING


def products(positions, masses):
    """With a masked store, and a matrix-vector product for each coordinate."""
    parts, weights = _separations(positions)
    weights[weights > 0] = weights[weights > 0] ** -1.5
    return np.hstack([(part * weights) @ masses[:, None] for part in parts])


def _products_by_where(positions, masses):
    parts, squares = _separations(positions)
    weights = np.where(squares > 0, squares**-1.5, squares)
    return np.hstack([(part * weights) @ masses[:, None] for part in parts])


def orbits(positions, masses, steps):
    """Leapfrog steps, with the energy after each."""
    positions, velocities, energies = positions.copy(), np.zeros_like(positions), np.empty(steps)
    pull = products(positions, masses)
    for step in range(steps):
        velocities += 0.0005 * pull
        positions += 0.001 * velocities
        pull = products(positions, masses)
        velocities += 0.0005 * pull
        energies[step] = _energy(positions, velocities, masses)
    return positions, energies


def _energy(positions, velocities, masses):
    bonds = masses[:, None] * masses / np.sqrt(_separations(positions)[1])
    return 0.5 * np.sum(masses[:, None] * velocities**2) - np.sum(np.triu(bonds, 1))


def _orbits_in_jax(jax):
    forces, energy = (rebound(f, jax.numpy) for f in (_products_by_where, _energy))

    def run(positions, masses, steps):
        def step(state, _):
            positions, velocities, pull = state
            velocities += 0.0005 * pull
            positions += 0.001 * velocities
            pull = forces(positions, masses)
            velocities += 0.0005 * pull
            return (positions, velocities, pull), energy(positions, velocities, masses)

        start = positions, jax.numpy.zeros_like(positions), forces(positions, masses)
        (positions, _, _), energies = jax.lax.scan(step, start, length=steps)
        return positions, energies

    return jax.jit(run, static_argnums=2)


def _program(source, rival, bodies, dtype, *more):
    def inputs(xp, rng):
        positions = rng.standard_normal((bodies, 3), dtype=dtype)
        return positions, rng.random(bodies, dtype=dtype) / bodies, *more

    label = f"{source.__name__}, {bodies}, {np.dtype(dtype)}"
    return Program(source, inputs, {"jax": rival}, label, tolerance=np.finfo(dtype).eps * 1e3)


PROGRAMS = [
    _program(differences, by_jax(differences), 8192, np.float32),
    _program(differences, by_jax(differences), 4096, np.float64),
    _program(quotients, by_jax(quotients), 4096, np.float64),
    _program(products, by_jax(_products_by_where), 4096, np.float64),
    _program(orbits, Rival("jax", _orbits_in_jax), 100, np.float64, 200),
    _program(orbits, Rival("jax", _orbits_in_jax), 1000, np.float64, 100),
]
