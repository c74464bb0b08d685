"""`numpy.linalg`. Norms fuse; tiny systems are solved in registers; the rest are externs.

The externs have fixed forms, with operands already cast to the result's dtype, and C-order results:

    numpy.linalg.solve(a, b)      a is (..., n, n); b is (n,), or (..., n, k) with a's batch shape
    numpy.linalg.inv(a), numpy.linalg.det(a), numpy.linalg.cholesky(a)
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit.ir import Builder, DType, routines
from framejit.ops.common.arrays import broadcast_to, dense_type, permuted
from framejit.ops.common.dtypes import FLOAT64, result_type
from framejit.ops.common.hazards import quietly
from framejit.ops.common.layout import iteration_order
from framejit.ops.common.operands import cast, operand
from framejit.ops.common.parsing import as_axes, as_int
from framejit.ops.common.sizes import broadcast_shapes, common_size
from framejit.ops.elementwise.ufuncs import multiplied_power
from framejit.ops.externs import add_unchanged_rows, call_routine, call_unchanged
from framejit.ops.library import tiny_systems as tiny
from framejit.ops.reduce.reductions import with_axes_kept
from framejit.ops.reduce.statistics import squared_magnitude
from framejit.ops.table import EXTERN, Traced, call, constant, raises, row, unsupported
from framejit.shapes import Size


@row(
    np.linalg.norm,
    samples="v; m; t; s; m, axis=1; v, 1; v, np.inf; m, -np.inf, 0; v, 0; v, 3; m, 'fro'; m, 1; "
    "m, np.inf; t, None, (0, 2), True; m, keepdims=True; m, 2",
)
def norm(b: Builder, x: Any, ord: Any = None, axis: Any = None, keepdims: Any = False) -> Any:
    x, order = operand(b, x), constant(ord)
    x = x if x.dtype.kind in "fc" else cast(b, x, FLOAT64)
    axes = as_axes(b, axis, x.ndim)
    if len(axes) not in (1, 2) and (order is not None or axis is not None):
        raise raises("a norm is of vectors or of matrices")
    over = tuple(axes)
    if order is None or order == (2 if len(axes) == 1 else "fro"):
        if axis is None:
            with quietly(b):
                squares = squared_magnitude(x).sum(over)
            b.hazard("dot", "product", squares.value, [x.value, x.value])
        else:
            squares = (x * x if x.dtype.kind == "f" else squared_magnitude(x)).sum(over)
        result = np.sqrt(squares)
    elif len(axes) == 2 and order in (1, -1, math.inf, -math.inf):
        summed, compared = axes if order in (1, -1) else axes[::-1]
        sums = abs(x).sum(summed)
        result = (sums.max if order > 0 else sums.min)(compared - (compared > summed))
    elif len(axes) == 2 or type(order) not in (int, float):
        raise unsupported("this norm is not fused")
    elif math.isinf(order):
        result = abs(x).max(over) if order > 0 else abs(x).min(over)
    elif order in (0, 1):
        result = (abs(x) if order else cast(b, x != 0, abs(x).dtype)).sum(over)
    else:
        total = (abs(x) ** order).sum(over)
        result = total ** np.reciprocal(order, dtype=total.dtype)
    return with_axes_kept(result, x.ndim, axes) if keepdims else result


def square_matrices(b: Builder, a: Any, *others: Traced) -> tuple[Traced, Size, DType]:
    x = operand(b, a)
    given = x, *others
    if x.ndim < 2 or any(y.dtype.kind not in "biufc" or y.dtype == np.float16 for y in given):
        raise raises("`linalg` takes matrices of single or double precision")
    size = common_size(b, *x.shape[-2:])
    dtype = result_type(*(y if y.dtype.kind in "fc" else cast(b, 0, FLOAT64) for y in given))
    return cast(b, broadcast_to(x, (*x.shape[:-2], size, size)), dtype), size, dtype


_DECLARED = {
    np.linalg.solve: routines.Solve,
    np.linalg.inv: routines.Inverse,
    np.linalg.cholesky: routines.Cholesky,
    np.linalg.det: routines.Determinant,
}


def _lapack(function: Any, operands: Sequence[Traced], shape: Sequence[Size]) -> Traced:
    x = operands[0]
    batch = x.ndim - 2
    leading = [permuted(each, range(batch)) for each in operands if each.ndim == x.ndim > 3]
    order = [*iteration_order(leading, batch), *range(batch, len(shape))]
    name, type_ = f"numpy.linalg.{function.__name__}", dense_type(x.dtype, shape, order)
    may_replay = x.b.graph.numpy_takes_its_arrays or function is np.linalg.det
    cls = _DECLARED[function] if may_replay else routines.Unreplayed
    return call_routine(x.b, name, function, operands, [type_], cls)[0]


@row(
    np.linalg.inv,
    samples="square; square[:2, :2]; square[:3, :3][None]; m[:2, :2] * 0; m",
    kind=EXTERN,
)
def inv(b: Builder, a: Any) -> Any:
    x, size, _ = square_matrices(b, a)
    if tiny.fits(x, size, tiny.MAX_INVERSE) and b.graph.numpy_takes_its_arrays:
        return tiny.solve(x, None)
    return _lapack(np.linalg.inv, [x], x.shape)


@row(
    np.linalg.solve,
    samples="square, v; square, m.T; square[:3, :3], v[:3]; square[:2, :2], t[:, :2]; "
    "np.stack([square, square.T]), v",
    kind=EXTERN,
)
def solve(builder: Builder, /, a: Any, b: Any) -> Any:
    right = operand(builder, b)
    x, size, dtype = square_matrices(builder, a, right)
    if not right.ndim:
        raise raises("the right-hand side is a scalar")
    is_vector = right.ndim == 1
    columns = permuted(right, [0, None]) if is_vector else right
    size = common_size(builder, size, columns.shape[-2])
    batch = broadcast_shapes(builder, x.shape[:-2], columns.shape[:-2])
    x = broadcast_to(x, (*batch, size, size))
    width = columns.shape[-1]
    columns = broadcast_to(cast(builder, columns, dtype), (*batch, size, width))
    is_tiny = tiny.fits(x, size, tiny.MAX_SOLVE) and tiny.fits(x, width, tiny.MAX_COLUMNS)
    if is_tiny and builder.graph.numpy_takes_its_arrays:
        result = tiny.solve(x, columns)
        return permuted(result, range(result.ndim - 1)) if is_vector else result
    if is_vector:
        vector = broadcast_to(cast(builder, right, dtype), [size])
        return _lapack(np.linalg.solve, [x, vector], (*batch, size))
    return _lapack(np.linalg.solve, [x, columns], columns.shape)


@row(np.linalg.det, samples="square; square[:3, :3]; t[:, :2, :2] + 9 * np.eye(2)", kind=EXTERN)
def det(b: Builder, a: Any) -> Any:
    x, size, _ = square_matrices(b, a)
    if not tiny.fits(x, size, tiny.MAX_INVERSE):
        return _lapack(np.linalg.det, [x], x.shape[:-2])
    return tiny.determinant(x)


@row(np.linalg.cholesky, samples="square; -square", kind=EXTERN)
def cholesky(b: Builder, a: Any, /, *, upper: Any = False) -> Any:
    if upper:
        return call_unchanged(b, np.linalg.cholesky, a, upper=True)
    x, _, _ = square_matrices(b, a)
    return _lapack(np.linalg.cholesky, [x], x.shape)


@row(np.linalg.matrix_power, samples="square, 3; square, k; square, -1; square, 0; square, 1")
def matrix_power(b: Builder, a: Any, n: Any) -> Any:
    x, exponent = operand(b, a), as_int(b, n)
    if x.ndim < 2 or not 0 < abs(exponent) <= 1024:
        raise unsupported("this matrix power is not fused")
    common_size(b, *x.shape[-2:])
    return multiplied_power(x if exponent > 0 else inv(b, x), abs(exponent), np.matmul)


@row(np.linalg.multi_dot, samples="[m, square, n.T]; (v, square, w); [m, v]")
def multi_dot(b: Builder, arrays: Any) -> Any:
    if not isinstance(arrays, list | tuple) or len(arrays) not in (2, 3):
        raise unsupported("`multi_dot` is fused for two or three arrays")
    items = [operand(b, x) for x in arrays]
    if len(items) == 2:
        return call(b, np.dot, *items)
    first, middle, last = items
    if middle.ndim != 2 or not {first.ndim, last.ndim} <= {1, 2}:
        raise raises("`multi_dot` takes matrices")
    ends = (first.shape[0] if first.ndim == 2 else 1, last.shape[1] if last.ndim == 2 else 1)
    p, s, q, r = (b.hint(size) or 1 for size in (*ends, *middle.shape))
    left_first = p * r * (q + s) < q * s * (p + r)
    return first.dot(middle).dot(last) if left_first else first.dot(middle.dot(last))


_NAMES_BY_SAMPLES = {
    "square": "cond",
    "square + square.T": "eig eigvals",
    "m": "qr matrix_rank",
}
add_unchanged_rows(np.linalg, _NAMES_BY_SAMPLES)
