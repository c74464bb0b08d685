"""Numba rewrite of triangle_stiffness."""

import numpy as np
from numba import njit


@njit(fastmath=True, error_model="numpy")
def assemble(points, triangles, stiffness, load):
    for e in range(len(triangles)):
        nodes = a, b, c = triangles[e, 0], triangles[e, 1], triangles[e, 2]
        u = points[b, 1] - points[c, 1], points[c, 1] - points[a, 1], points[a, 1] - points[b, 1]
        v = points[c, 0] - points[b, 0], points[a, 0] - points[c, 0], points[b, 0] - points[a, 0]
        area = abs(u[1] * v[2] - u[2] * v[1]) / 2
        scale = 0.25 / area
        for i in range(3):
            load[nodes[i]] += area / 3
            for j in range(3):
                stiffness[nodes[i], nodes[j]] += scale * (u[i] * u[j] + v[i] * v[j])


def run(points, triangles):
    stiffness, load = np.zeros((len(points), len(points))), np.zeros(len(points))
    assemble(points, triangles, stiffness, load)
    return stiffness, load
