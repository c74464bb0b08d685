"""The conduction matrix of a mesh of tetrahedra as triplets, and its lumped masses."""

import numpy as np

FAMILY = "stepped"


def element(corners):
    m = np.ones((4, 4))
    m[:, 1:] = corners
    volume = abs(np.linalg.det(m)) / 6
    gradients = np.linalg.inv(m)[1:]
    return volume * (gradients.T @ gradients), volume


def inputs(rng, scale=1):
    count = 4000 * scale
    turn = 1.9 * np.arange(count + 3)
    helix = np.column_stack([np.cos(turn), np.sin(turn), 0.3 * turn])
    return helix + rng.normal(0, 0.02, helix.shape), rng.permutation(count)[:, None] + np.arange(4)


def run(points, cells):
    rows, columns = np.empty(16 * len(cells), int), np.empty(16 * len(cells), int)
    values, mass = np.empty(16 * len(cells)), np.zeros(len(points))
    for e in range(len(cells)):
        nodes = cells[e]
        local, volume = element(points[nodes])
        part = slice(16 * e, 16 * e + 16)
        rows[part], columns[part] = np.repeat(nodes, 4), np.tile(nodes, 4)
        values[part] = local.ravel()
        np.add.at(mass, nodes, volume / 4)
    return rows, columns, values, mass
