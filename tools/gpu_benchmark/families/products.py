"""Matrix products on the tensor cores, with the code around them."""

import ml_dtypes
import numpy as np

from framejit import nn
from tools.gpu_benchmark.program import Program, Rival, by_torch

E4M3 = ml_dtypes.float8_e4m3fn


def product(a, b):
    return a @ b


def relu(a, b):
    return np.maximum(a @ b, 0)


def bias_gelu(a, b, bias):
    x = a @ b + bias
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


def wide(a, b):
    return a.astype(np.float32) @ b.astype(np.float32)


def scaled(a, b, left, right):
    return nn.scaled_mm(a.view(E4M3), b.view(E4M3).T, left, right, out_dtype=np.float16)


def int8(a, b):
    return a.astype(np.int32) @ b.T.astype(np.int32)


def _halves(source, rows, terms, columns, rival=None):
    def inputs(xp, rng):
        shapes = [(rows, terms), (terms, columns), columns][: source.__code__.co_argcount]
        a, *others = (rng.standard_normal(shape, dtype=np.float32) for shape in shapes)
        return tuple(x.astype(np.float16) for x in (a / terms**0.5, *others))

    rivals, label = (
        {"torch": rival or by_torch(source)},
        f"{source.__name__} {rows}x{terms}x{columns}",
    )
    return Program(
        source, inputs, rivals, label, tolerance=2e-3, operations=2 * rows * terms * columns
    )


def _float8(kind, rows, terms, columns):
    """The operands are passed as their bytes, which every library takes."""

    def inputs(xp, rng):
        quantiles = np.random.default_rng(0).standard_normal(1 << 16).astype(E4M3).view(np.uint8)
        a, b = (
            xp.asarray(quantiles)[rng.integers(0, 1 << 16, (n, terms))] for n in (rows, columns)
        )
        shapes = ((rows, 1), (1, columns)) if kind == "rows" else ((1, 1), (1, 1))
        return a, b, *(rng.random(shape, dtype=np.float32) + 0.5 for shape in shapes)

    def reference(xp, a, b, left, right):
        numbers = xp.asarray(np.arange(256, dtype=np.uint8).view(E4M3).astype(float))
        return numbers[a] @ numbers[b].T * left * right

    def by_scaled_mm(torch):
        def call(a, b, left, right):
            a, b = (x.view(torch.float8_e4m3fn) for x in (a, b))
            half = torch.bfloat16 if kind == "rows" else torch.float16  # as each kind allows
            return torch._scaled_mm(a, b.T, left, right, out_dtype=half)

        return call

    return Program(
        scaled,
        inputs,
        {"torch": Rival("torch", by_scaled_mm)},
        f"float8 {kind} {rows}x{terms}",
        runs_on_cupy=False,
        reference=reference,
        tolerance=3e-3,
        operations=2 * rows * terms * columns,
    )


def _int8(rows, terms, columns):
    return Program(
        int8,
        lambda xp, rng: tuple(
            rng.integers(-128, 128, (n, terms)).astype(np.int8) for n in (rows, columns)
        ),
        {"torch": Rival("torch", lambda torch: lambda a, b: torch._int_mm(a, b.T))},
        f"int8 {rows}x{terms}x{columns}",
        runs_on_cupy=False,
        reference=lambda xp, a, b: a.astype(float) @ b.T.astype(float),
        tolerance=0,
        operations=2 * rows * terms * columns,
    )


_RELU = Rival("torch", lambda torch: torch.compile(lambda a, b: torch.relu(a @ b), dynamic=False))
_WIDE = Rival("torch", lambda torch: lambda a, b: torch.mm(a, b, out_dtype=torch.float32))
PROGRAMS = [
    _halves(product, 8192, 4096, 8192),
    _halves(relu, 8192, 4096, 8192, _RELU),
    _halves(relu, 16384, 768, 3072, _RELU),
    _halves(relu, 1000, 1000, 1000, _RELU),
    _halves(relu, 16, 4096, 4096, _RELU),
    _halves(bias_gelu, 8192, 4096, 8192),
    _halves(bias_gelu, 16384, 768, 3072),
    _halves(wide, 8192, 4096, 8192, _WIDE),
    _float8("tensor", 8192, 4096, 8192),
    _float8("rows", 8192, 4096, 8192),
    _int8(8192, 4096, 8192),
]
