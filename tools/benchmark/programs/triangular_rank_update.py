"""Add a rank-k product to the lower triangle of a matrix, row by row."""

FAMILY = "stepped"


def inputs(rng, scale=1):
    return rng.standard_normal((200, 200)), rng.standard_normal((200, 100 * scale)), 1.5, 0.8


def run(c, a, alpha, beta):
    for i in range(c.shape[0]):
        c[i, : i + 1] *= beta
        for k in range(a.shape[1]):
            c[i, : i + 1] += alpha * a[i, k] * a[: i + 1, k]
