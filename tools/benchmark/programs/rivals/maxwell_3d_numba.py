"""Numba rewrite of maxwell_3d: one pass for each half step."""

from numba import njit, prange


@njit(parallel=True, fastmath=True)
def advance(ex, ey, ez, hx, hy, hz, c, steps):
    nx, ny, nz = ex.shape
    for _ in range(steps):
        for i in prange(nx):
            for j in range(ny):
                for k in range(nz - 1 if j < ny - 1 else 0):
                    curl = ez[i, j + 1, k] - ez[i, j, k] - ey[i, j, k + 1] + ey[i, j, k]
                    hx[i, j, k] -= c * curl
                for k in range(nz - 1 if i < nx - 1 else 0):
                    curl = ex[i, j, k + 1] - ex[i, j, k] - ez[i + 1, j, k] + ez[i, j, k]
                    hy[i, j, k] -= c * curl
                for k in range(nz if i < nx - 1 and j < ny - 1 else 0):
                    curl = ey[i + 1, j, k] - ey[i, j, k] - ex[i, j + 1, k] + ex[i, j, k]
                    hz[i, j, k] -= c * curl
        for i in prange(nx):
            for j in range(ny):
                for k in range(nz - 1 if j > 0 else 0):
                    curl = hz[i, j, k + 1] - hz[i, j - 1, k + 1] - hy[i, j, k + 1] + hy[i, j, k]
                    ex[i, j, k + 1] += c * curl
                for k in range(nz - 1 if i > 0 else 0):
                    curl = hx[i, j, k + 1] - hx[i, j, k] - hz[i, j, k + 1] + hz[i - 1, j, k + 1]
                    ey[i, j, k + 1] += c * curl
                for k in range(nz if i > 0 and j > 0 else 0):
                    curl = hy[i, j, k] - hy[i - 1, j, k] - hx[i, j, k] + hx[i, j - 1, k]
                    ez[i, j, k] += c * curl
    return (ex**2 + ey**2 + ez**2 + hx**2 + hy**2 + hz**2).sum()


def run(electric, magnetic, c, steps):
    return advance(*electric, *magnetic, c, steps)
