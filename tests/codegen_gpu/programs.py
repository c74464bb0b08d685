"""Small programs that between them reach every kind of kernel.

Each takes `side`, which scales its arrays to the device, and gives a function and its arguments.
"""

import math

import numpy as np
import pytest

EXACT, ROUNDED = {}, {}


def exact(make):
    EXACT[make.__name__] = make
    return make


def rounded(make):
    ROUNDED[make.__name__] = make
    return make


def normal(*shape, dtype=np.float32):
    return np.random.default_rng(shape).standard_normal(shape).astype(dtype)


def whole(*shape, dtype=np.int32, high=100):
    return np.random.default_rng(shape).integers(0, high, shape).astype(dtype)


def side_for(device):
    """The side of a square array that is several times what fills the device."""
    return 1 << math.isqrt(8 * device.target.resident).bit_length() - 1


@exact
def elementwise(side):
    def function(x, y, bytes_, scale):
        return x * scale + np.sqrt(abs(y)) / (x - 3), x > y, (bytes_ * 3 + 1) >> 1

    count = 4 * side * side + 13
    return function, normal(count), normal(count)[::-1].copy(), whole(count, dtype=np.uint8), 1.5


@exact
def unaligned_and_strided(side):
    def function(x, y, out):
        out[...] = x + 1
        return y * 2

    memory = normal(2 * side * side + 8)
    return (
        function,
        memory[1 : side * side + 1],
        normal(side, 2 * side)[::-1, ::2],
        normal(side * side),
    )


@exact
def stencils(side):
    def function(u):
        inner = u[2:, 1:-1] + u[:-2, 1:-1] + u[1:-1, 2:] + u[1:-1, :-2] - 4 * u[1:-1, 1:-1]
        u[1:] += u[:-1]
        return inner, np.roll(u, 1, 1) - np.roll(u, -1, 0), np.pad(u, 1, mode="wrap")

    return function, normal(side, 2 * side)


@exact
def transposes(side):
    def function(x, y, cube):
        return x + y.T, np.ascontiguousarray(cube.transpose(0, 2, 1))

    return function, normal(side + 5, 70), normal(70, side + 5), whole(3, 40, 33, dtype=np.int16)


@exact
def integer_reductions(side):
    def function(x, wide, tall):
        rows = x.sum(1), x.max(1), wide.sum(1), wide.argmax(1), (wide > 98).any(1), tall.min(1)
        return (
            rows,
            x.sum(0),
            tall.sum(0),
            x.sum(),
            x[1:, 3:].max(),
            np.bitwise_xor.reduce(tall, None),
        )

    return function, whole(side, side + 8), whole(1, 40 * side + 1), whole(16 * side, 27)


@exact
def scans(side):
    def function(x, line):
        return x.cumsum(0), x.cumsum(1), np.maximum.accumulate(line), x[:, :5].cumsum(1)

    return function, whole(70, side + 3), whole(24 * side + 7, high=10**6)


@exact
def selections(side):
    def function(x, index, values, totals):
        chosen = x[x > 0.5]
        x[index] = values
        np.add.at(totals, index % 7, index)
        np.maximum.at(totals, index % 5, index)
        x[x < -1] = 0
        return chosen, x[index], np.nonzero(x > 1)[0].copy()

    count = 20 * side + 1
    return function, normal(count), whole(900, high=300), normal(900), whole(7)


@exact
def python_loops(side):
    def function(image, points, limit):
        for row in range(image.shape[0]):
            for column in range(image.shape[1]):
                x, steps = points[row, column], 0
                while steps < limit:
                    x = x * x - np.float32(0.3)
                    if x > 4:
                        break
                    steps += 1
                if steps == 1:
                    continue
                image[row, column] = steps

    return function, whole(40, 50), normal(40, 50), 20


@exact
def sparse_rows(side):
    def function(starts, columns, x):
        y = np.zeros(len(starts) - 1, x.dtype)
        for row in range(len(y)):
            for k in range(starts[row], starts[row + 1]):
                y[row] += x[columns[k]]
        return y

    starts = np.cumsum(whole(301, high=9))
    return function, starts, whole(int(starts[-1]), high=300), normal(300)


@exact
def narrow_floats(side):
    def function(half, brain):
        return half * half + 1, brain * brain - brain, half.astype(np.float32), brain.max()

    count, bfloat16 = side * side, pytest.importorskip("ml_dtypes").bfloat16
    return function, normal(count, dtype=np.float16), normal(count, dtype=bfloat16)


@exact
def integer_functions(side):
    def function(a, b, small):
        wide = a // b, a % b, a * b, -a, a << (b & 63), np.gcd(a, b), a.astype(np.int8)
        return wide, np.bitwise_count(a), small // 3, abs(small), small.astype(np.float32)

    edges = np.array([0, 1, -1, 7, -7, 2**31, -(2**31), 2**63 - 1, -(2**63) + 1])
    return function, edges[:, None], edges[None, :], np.arange(-128, 128).astype(np.int8)


@exact
def time_loop(side):
    def function(u, steps):
        previous, rows, peak = u * 0, [], np.float32(0)
        for step in range(steps):
            following = 2 * u - previous
            following[3, 4] += np.float32(step)
            peak = np.maximum(peak, following.max())
            previous, u = u, following / (abs(following).max() + 1)
            rows.append(u[5, ::4].copy())
        return u, np.array(rows), peak

    return function, normal(40, 64), 6


@rounded
def softmax_and_layer_norm(side):
    def softmax(x, axis):
        e = np.exp(x - x.max(axis, keepdims=True))
        return e / e.sum(axis, keepdims=True)

    def function(x, short, long_, gain):
        centred = x - x.mean(1, keepdims=True)
        normed = centred / np.sqrt((centred**2).mean(1, keepdims=True) + 1e-5) * gain
        return softmax(x, 1), softmax(short, 1), softmax(long_, 1), softmax(short, 0), normed

    return function, normal(side // 8, 1024), normal(side, 100), normal(1, 5000), normal(1024)


@rounded
def float_reductions(side):
    def function(x, z):
        return np.sqrt((x * x).sum(0)), abs(x).sum(), x.std(), (z * z.conj()).sum(1), x.min(1)

    return function, normal(2 * side, side), normal(9, 600).view(np.complex64)


@rounded
def all_pairs(side):
    def function(positions, masses):
        delta = positions[None] - positions[:, None]
        inverse = ((delta**2).sum(-1) + 0.01) ** -1.5
        return (delta * (masses * inverse)[..., None]).sum(1), inverse.sum()

    return function, normal(side + 2, 3), abs(normal(side + 2))


@rounded
def library_functions(side):
    def function(x, z):
        return np.tanh(x), np.sin(x * 1e5), np.log1p(abs(x)), abs(x) ** x, np.exp(z) / (z + 5)

    return function, normal(300), normal(300).view(np.complex64)


@rounded
def products(side):
    def function(a, b, stack, z, half):
        plain = a @ b, b.T @ a.T, a[::2, ::3] @ b[::3], a @ b[:, 0]
        return (
            plain,
            stack @ b,
            stack.transpose(1, 0, 2) @ b,
            z @ z.T,
            (half @ half).astype(np.float32),
        )

    half = whole(20, 20, dtype=np.float16, high=5)
    return (
        function,
        normal(70, 33),
        normal(33, 65),
        normal(9, 8, 33),
        normal(12, 40).view("c8"),
        half,
    )


@rounded
def float_scatter_and_scan(side):
    def function(totals, index, weights):
        np.add.at(totals, index, weights)
        return abs(weights).cumsum()

    return function, normal(10), whole(3000, high=10), normal(3000) * (whole(3000) > 5)
