"""Three ordinary NumPy programs, timed as they are and under `framejit.compile`."""

import sys
import time

import numpy as np

import framejit


def great_circle_km(lat1, lon1, lat2, lon2):
    """An array expression. NumPy makes a temporary for each step, and framejit makes none."""
    lat1, lon1, lat2, lon2 = np.radians(lat1), np.radians(lon1), np.radians(lat2), np.radians(lon2)
    h = (
        np.sin((lat2 - lat1) / 2) ** 2
        + np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    )
    return 2 * 6371.0 * np.arcsin(np.sqrt(h))


def diffuse_heat(initial, steps):
    """A time loop around slices and an update in place."""
    u = initial.copy()
    for _ in range(steps):
        neighbours = u[:-2, 1:-1] + u[2:, 1:-1] + u[1:-1, :-2] + u[1:-1, 2:]
        u[1:-1, 1:-1] += 0.2 * (neighbours - 4 * u[1:-1, 1:-1])
    return u


def warping_distance(a, b):
    """Python loops over single elements, which no array expression can replace."""
    cost = np.full((len(a) + 1, len(b) + 1), np.inf)
    cost[0, 0] = 0.0
    for i in range(len(a)):
        for j in range(len(b)):
            best = min(cost[i, j], cost[i, j + 1], cost[i + 1, j])
            cost[i + 1, j + 1] = abs(a[i] - b[j]) + best
    return cost[-1, -1]


def timed(function, args):
    start = time.perf_counter()
    result = function(*args)
    return 1e3 * (time.perf_counter() - start), result


def main():
    rng = np.random.default_rng(0)
    programs = [
        (great_circle_km, tuple(rng.uniform(-60, 60, (4, 2_000_000)))),
        (diffuse_heat, (rng.random((400, 400)), 200)),
        (warping_distance, (rng.random(500), rng.random(500))),
    ]
    print(f"{'':18}{'NumPy':>11}{'framejit':>11}{'speed-up':>10}{'first call':>12}  results")
    all_agree = True
    for function, args in programs:
        compiled = framejit.compile(function)
        first_ms, result = timed(compiled, args)
        expected = function(*args)
        numpy_ms = min(timed(function, args)[0] for _ in range(3))
        framejit_ms = min(timed(compiled, args)[0] for _ in range(3))
        agree = np.allclose(result, expected, rtol=1e-12, atol=0)
        all_agree &= agree
        print(
            f"{function.__name__:18}{numpy_ms:8.1f} ms{framejit_ms:8.1f} ms"
            f"{numpy_ms / framejit_ms:9.1f}x{first_ms:9.0f} ms  {'agree' if agree else 'DIFFER'}"
        )
    stats = framejit.stats()
    print(f"\n{stats.graphs} graphs, {stats.kernels} kernels, {stats.graph_breaks} graph breaks.")
    print("A first call includes compiling. The machine code is kept on disk for the next run.")
    return 0 if all_agree else 1


if __name__ == "__main__":
    sys.exit(main())
