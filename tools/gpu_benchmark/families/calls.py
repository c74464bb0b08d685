"""Functions of one operation, where there is nothing to fuse and the cost of a call shows."""

import numpy as np

from tools.gpu_benchmark.program import Program

SIZES = {"small": 1 << 12, "large": 1 << 24}


def add(x, y, index):
    return x + y


def total(x, y, index):
    return x.sum()


def gather(x, y, index):
    return x[index]


def scatter(x, y, index):
    x[index] = y
    return x


def select(x, y, index):
    return x[y > 0]


def _program(source, size):
    def inputs(xp, rng):
        x, y = rng.standard_normal((2, SIZES[size]), dtype=np.float32)
        return x, y, rng.random(SIZES[size]).argsort()

    return Program(source, inputs, label=f"{source.__name__}, {size}")


PROGRAMS = [_program(f, size) for f in (add, total, gather, scatter, select) for size in SIZES]
