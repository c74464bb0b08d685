"""Factor a covariance matrix by Cholesky's method and solve with it, as loops over slices."""

import numpy as np

FAMILY = "stepped"


def factor(a):
    for i in range(len(a)):
        for j in range(i):
            a[i, j] = (a[i, j] - np.dot(a[i, :j], a[j, :j])) / a[j, j]
        a[i, i] = np.sqrt(a[i, i] - np.dot(a[i, :i], a[i, :i]))


def inputs(rng, scale=1):
    n = round(300 * scale ** (1 / 3))
    samples = rng.standard_normal((n, 2 * n))
    return samples @ samples.T / n, rng.standard_normal(n)


def run(covariance, b):
    factor(covariance)
    n = len(b)
    y, x = np.empty(n), np.empty(n)
    for i in range(n):
        y[i] = (b[i] - covariance[i, :i] @ y[:i]) / covariance[i, i]
    for i in reversed(range(n)):
        x[i] = (y[i] - covariance[i + 1 :, i] @ x[i + 1 :]) / covariance[i, i]
    return x
