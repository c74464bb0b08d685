"""Numba rewrite of tetrahedra_triplets."""

import numpy as np
from numba import njit, prange


@njit(inline="always")
def edge(points, a, b):
    return points[b, 0] - points[a, 0], points[b, 1] - points[a, 1], points[b, 2] - points[a, 2]


@njit(inline="always")
def cross(u, v):
    return u[1] * v[2] - u[2] * v[1], u[2] * v[0] - u[0] * v[2], u[0] * v[1] - u[1] * v[0]


@njit(inline="always")
def dot(u, v):
    return u[0] * v[0] + u[1] * v[1] + u[2] * v[2]


@njit(parallel=True, fastmath=True, error_model="numpy")
def run(points, cells):
    count = len(cells)
    rows, columns = np.empty(16 * count, np.int64), np.empty(16 * count, np.int64)
    values, volumes, mass = np.empty(16 * count), np.empty(count), np.zeros(len(points))
    for e in prange(count):
        a = cells[e, 0]
        u, v = edge(points, a, cells[e, 1]), edge(points, a, cells[e, 2])
        w = edge(points, a, cells[e, 3])
        p, q, r = cross(v, w), cross(w, u), cross(u, v)
        normals = (-p[0] - q[0] - r[0], -p[1] - q[1] - r[1], -p[2] - q[2] - r[2]), p, q, r
        volumes[e] = abs(dot(u, p)) / 6
        scale = 1 / (36 * volumes[e])
        for i in range(4):
            for j in range(4):
                k = 16 * e + 4 * i + j
                rows[k], columns[k] = cells[e, i], cells[e, j]
                values[k] = scale * dot(normals[i], normals[j])
    for e in range(count):
        for i in range(4):
            mass[cells[e, i]] += volumes[e] / 4
    return rows, columns, values, mass
