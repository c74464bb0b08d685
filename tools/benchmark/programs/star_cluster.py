"""Leapfrog orbits of a star cluster, with the forces summed in element loops."""

import numpy as np

FAMILY = "scalar"


def accelerations(position, mass, softening):
    n = len(mass)
    result = np.zeros((n, 3))
    for i in range(n):
        ax = ay = az = 0.0
        for j in range(n):
            dx = position[j, 0] - position[i, 0]
            dy = position[j, 1] - position[i, 1]
            dz = position[j, 2] - position[i, 2]
            pull = mass[j] / (dx * dx + dy * dy + dz * dz + softening**2) ** 1.5
            ax, ay, az = ax + pull * dx, ay + pull * dy, az + pull * dz
        result[i] = ax, ay, az
    return result


def inputs(rng, scale=1):
    n = round(150 * scale**0.5)
    return rng.normal(0, 1, (n, 3)), rng.normal(0, 0.3, (n, 3)), rng.random(n) / n, 0.01, 8


def run(position, velocity, mass, dt, steps):
    for _ in range(steps):
        position += 0.5 * dt * velocity
        velocity += dt * accelerations(position, mass, 0.1)
        position += 0.5 * dt * velocity
