"""A rank-two update of a large matrix by outer products, then two products with it."""

import numpy as np

FAMILY = "fused"


def inputs(rng, scale=1):
    n = round(1800 * scale**0.5)
    return rng.standard_normal((n, n)), *rng.standard_normal((3, n))


def run(hessian, step, change, gradient):
    pushed = hessian @ step
    hessian += np.outer(change, change) / (change @ change) - np.outer(pushed, pushed) / len(step)
    direction = gradient @ hessian
    return direction, hessian @ direction
