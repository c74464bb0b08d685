"""Array functions that are one or two kernels, on 32768×4096 float32 elements."""

import numpy as np

from tools.gpu_benchmark.program import Program, by_jax, by_torch

ROWS, COLUMNS = 32768, 4096


def gelu(x):
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def softmax(x):
    e = np.exp(x - np.amax(x, axis=1, keepdims=True))
    return e / e.sum(axis=1, keepdims=True)


def layer_norm(x, gain, bias):
    centred = x - x.mean(axis=1, keepdims=True)
    variance = (centred * centred).mean(axis=1, keepdims=True)
    return centred / np.sqrt(variance + 1e-5) * gain + bias


def laplacian(u):
    return u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]


def column_norms(x):
    return np.sqrt((x * x).sum(axis=0))


def _program(source, vectors=0):
    def inputs(xp, rng):
        shapes = (ROWS, COLUMNS), *[COLUMNS] * vectors
        return tuple(rng.standard_normal(shape, dtype=np.float32) for shape in shapes)

    return Program(source, inputs, {"torch": by_torch(source), "jax": by_jax(source)})


PROGRAMS = [*map(_program, (gelu, softmax, laplacian, column_norms)), _program(layer_norm, 2)]
