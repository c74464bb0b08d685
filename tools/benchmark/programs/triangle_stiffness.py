"""The stiffness matrix and the load of a membrane, assembled one triangle at a time."""

import numpy as np

FAMILY = "stepped"


def inputs(rng, scale=1):
    n = round(20 * scale**0.25)
    points = np.indices((n + 1, n + 1)).reshape(2, -1).T + rng.uniform(-0.2, 0.2, ((n + 1) ** 2, 2))
    corner = (np.arange(n)[:, None] * (n + 1) + np.arange(n)).reshape(-1, 1)
    halves = np.concatenate([corner + np.array(x) for x in ([0, 1, n + 1], [1, n + 2, n + 1])])
    return np.ascontiguousarray(points), halves


def run(points, triangles):
    stiffness, load = np.zeros((len(points), len(points))), np.zeros(len(points))
    slopes = np.array([[-1.0, -1.0], [1.0, 0.0], [0.0, 1.0]])
    for nodes in triangles:
        corners = points[nodes]
        jacobian = (corners[1:] - corners[0]).T
        area = abs(np.linalg.det(jacobian)) / 2
        gradients = slopes @ np.linalg.inv(jacobian)
        stiffness[np.ix_(nodes, nodes)] += area * gradients @ gradients.T
        load[nodes] += area / 3
    return stiffness, load
