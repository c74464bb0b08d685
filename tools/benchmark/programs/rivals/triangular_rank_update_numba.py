"""Numba rewrite of triangular_rank_update, as one product."""

from numba import njit


@njit(fastmath=True)
def run(c, a, alpha, beta):
    product = a @ a.T
    for i in range(len(c)):
        for j in range(i + 1):
            c[i, j] = beta * c[i, j] + alpha * product[i, j]
