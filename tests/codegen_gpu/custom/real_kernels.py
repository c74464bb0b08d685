"""Kernels for the real Triton, which reads their source from this file."""

import numpy as np
import triton
import triton.language as tl

import framejit


@triton.jit
def _softmax(x, y, n, BLOCK: tl.constexpr):
    columns = tl.arange(0, BLOCK)
    at = tl.program_id(0) * n + columns
    row = tl.load(x + at, columns < n, other=-float("inf"))
    e = tl.exp(row - tl.max(row))
    tl.store(y + at, e / tl.sum(e), columns < n)


softmax = framejit.custom_op(
    _softmax,
    shape=lambda x: x,
    arguments=lambda x, y: (x, y, x.shape[1]),
    launch=lambda x, y: (x.shape[0], {"BLOCK": triton.next_power_of_2(x.shape[1]), "num_warps": 2}),
    derivative=lambda g, y, x: y * (g - (g * y).sum(axis=1, keepdims=True)),
)


@triton.autotune([triton.Config({"BLOCK": 256}, num_warps=8)], key=["n"])
@triton.heuristics({"EVEN": lambda named: named["n"] % named["BLOCK"] == 0})
@triton.jit
def _axpy(y, a, x, n, BLOCK: tl.constexpr, EVEN: tl.constexpr):
    tl.static_assert(tl.target_info.is_cuda())
    at = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    mask = None if EVEN else at < n
    tl.store(y + at, tl.load(y + at, mask) + a * tl.load(x + at, mask), mask)


axpy = framejit.custom_op(
    _axpy,
    mutates="y",
    arguments=lambda y, a, x: (y, a, x, x.size),
    launch=lambda y, a, x: lambda meta: (triton.cdiv(x.size, meta["BLOCK"]),),
)


@triton.jit
def _product(a, b, c, m, n, k, SIDE: tl.constexpr, STEP: tl.constexpr):
    left = tl.make_tensor_descriptor(a, [m, k], [k, 1], [SIDE, STEP])
    right = tl.make_tensor_descriptor(b, [k, n], [n, 1], [STEP, SIDE])
    out = tl.make_tensor_descriptor(c, [m, n], [n, 1], [SIDE, SIDE])
    i, j = tl.program_id(0) * SIDE, tl.program_id(1) * SIDE
    sums = tl.zeros((SIDE, SIDE), tl.float32)
    for first in range(0, k, STEP):
        sums = tl.dot(left.load([i, first]), right.load([first, j]), sums)
    out.store([i, j], sums.to(c.dtype.element_ty))


def product(**options):
    def launch(a, b, c):
        return [triton.cdiv(n, 128) for n in c.shape], {"SIDE": 128, "STEP": 64, **options}

    op = framejit.custom_op(
        _product,
        shape=lambda a, b: ((a.shape[0], b.shape[1]), a.dtype),
        arguments=lambda a, b, c: (a, b, c, *c.shape, a.shape[1]),
        launch=launch,
        derivative=lambda g, c, a, b: (op(g, b.T), op(a.T, g)),
    )
    return op


@triton.jit
def _echo(out, nothing, flag, one, large, pair, wide: tl.float64, half: tl.float16, small: tl.int8):
    tl.static_assert(nothing is None)
    values = flag, one, large, pair[0], pair[1], wide, half, small
    for k in tl.static_range(8):
        tl.store(out + k, tl.cast(values[k], tl.float64))


echo = framejit.custom_op(
    _echo,
    shape=lambda *numbers: (8, np.float64),
    arguments=lambda a, b, c, d, e, f, g, h, out: (out, None, a, b, c, (d, e), f, g, h),
    launch=lambda *_: (1, {"launch_cooperative_grid": True}),
)
