"""`numpy.linalg`'s decompositions, and what is built on them.

They are declared with their shapes, so that a back end can run NumPy's own inner loops without the
Python around them, which for a small matrix takes most of the time. Results are in C order.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from framejit.ir import ArrayType, Builder, DType, ScalarType, Unsized, routines
from framejit.ops.common.arrays import broadcast_to, dense_type
from framejit.ops.common.dtypes import FLOAT64
from framejit.ops.common.layout import is_contiguous
from framejit.ops.common.operands import cast, operand
from framejit.ops.common.sizes import assures, common_size, least
from framejit.ops.externs import call_routine
from framejit.ops.library.linalg import square_matrices
from framejit.ops.table import EXTERN, Traced, is_among, raises, row, unsupported, wrap
from framejit.shapes import Size

EPSILON = float(np.finfo(FLOAT64).eps)
_NOT_GIVEN = np._NoValue  # type: ignore[attr-defined]
_EighResult: Any = type(np.linalg.eigh(np.eye(1)))
_SlogdetResult: Any = type(np.linalg.slogdet(np.eye(1)))
_SVDResult: Any = type(np.linalg.svd(np.eye(1)))


def _matrices(b: Builder, a: Any) -> Traced:
    """In double precision, and not empty. Other operands go to NumPy's function."""
    x = operand(b, a)
    if x.ndim < 2:
        raise raises("`linalg` takes matrices")
    x = cast(b, x, FLOAT64) if x.dtype.kind in "biu" else x
    if x.dtype.char not in "dD" or (x.ndim > 3 and not is_contiguous(x)):
        raise unsupported("this dtype, or order of a stack's axes, is not compiled")
    if not all(assures(b, size - 1) for size in x.shape[-2:]):
        raise unsupported("a matrix may be empty")
    return x


def _decompose(
    function: Callable[..., Any],
    ufunc: str,
    x: Traced,
    results: Sequence[tuple[DType, Sequence[Size]]],
    *options: str | bool,
) -> list[Traced]:
    types = [ArrayType.dense(dtype, (*x.shape[:-2], *core)) for dtype, core in results]
    name = f"numpy.linalg.{function.__name__}"
    if not x.b.graph.numpy_takes_its_arrays:
        return call_routine(x.b, name, function, [x, *options], types, routines.Unreplayed)
    return call_routine(
        x.b, name, function, [x, *options], types, routines.Decomposition, ufunc=ufunc
    )


@row(
    np.linalg.eigh,
    samples="square; square, 'U'; t[:, :2, :2]",
    kind=EXTERN,
    given=[True],
    falls_back=True,
)
@row(np.linalg.eigvalsh, samples="square; square, 'U'", kind=EXTERN, given=[False], falls_back=True)
def _hermitian(with_vectors: bool, b: Builder, a: Any, UPLO: Any = "L") -> Any:
    x, size, _ = square_matrices(b, _matrices(b, a))
    if not is_among(UPLO, "L", "U"):
        raise unsupported("`UPLO` is not compiled")
    function: Callable[..., Any] = np.linalg.eigh if with_vectors else np.linalg.eigvalsh
    results = [(FLOAT64, [size]), (x.dtype, [size, size])][: 1 + with_vectors]
    ufunc, options = function.__name__ + ("_lo" if UPLO == "L" else "_up"), ["U"] * (UPLO == "U")
    found = _decompose(function, ufunc, x, results, *options)
    return _EighResult(*found) if with_vectors else found[0]


@row(np.linalg.svdvals, samples="m; t", kind=EXTERN, falls_back=True)
def svdvals(b: Builder, x: Any, /) -> Traced:
    x = _matrices(b, x)
    return _decompose(np.linalg.svdvals, "svd", x, [(FLOAT64, [least(b, *x.shape[-2:])])])[0]


@row(np.linalg.svd, samples="m; m.T, False; t, compute_uv=False", kind=EXTERN, falls_back=True)
def svd(
    b: Builder, a: Any, full_matrices: Any = True, compute_uv: Any = True, hermitian: Any = False
) -> Any:
    if hermitian:
        raise unsupported("`hermitian` is not compiled")
    if not compute_uv:
        return svdvals(b, a)
    x, is_full = _matrices(b, a), bool(full_matrices)
    rows, columns = x.shape[-2:]
    count = least(b, rows, columns)
    left, right = [rows, rows if is_full else count], [columns if is_full else count, columns]
    results = [(x.dtype, left), (FLOAT64, [count]), (x.dtype, right)]
    return _SVDResult(
        *_decompose(np.linalg.svd, "svd_f" if is_full else "svd_s", x, results, is_full)
    )


@row(np.linalg.slogdet, samples="square; t[:, :2, :2]; 0 * square", kind=EXTERN, falls_back=True)
def slogdet(b: Builder, a: Any) -> Any:
    x, _, dtype = square_matrices(b, _matrices(b, a))
    types = [dense_type(each, x.shape[:-2]) for each in (dtype, FLOAT64)]
    name, cls = "numpy.linalg.slogdet", routines.LogDeterminant
    return _SlogdetResult(*call_routine(b, name, np.linalg.slogdet, [x], types, cls))


def tolerance(b: Builder, given: Any) -> Traced:
    found = operand(b, given)
    if found.ndim or found.dtype not in (FLOAT64, np.int64):
        raise unsupported("a tolerance is not one float")
    return cast(b, found, FLOAT64)


def default_tolerance(x: Traced) -> Traced:
    return tolerance(x.b, wrap(x.b, x.b.size_function("maximum", *x.shape[-2:])) * EPSILON)


def pseudo_inverse(x: Traced, relative: Traced, absolute: Traced | float = 0.0) -> Traced:
    left, values, right = svd(x.b, np.conjugate(x) if x.dtype.kind == "c" else x, False)
    is_kept = values > absolute + relative * values.max(-1, keepdims=True)
    inverses = np.where(is_kept, 1 / values, 0)
    return right.mT @ (inverses[..., None] * left.mT)


@row(
    np.linalg.pinv,
    samples="m; m.T, 0.3; t, rtol=None; np.outer(v, w), rtol=x / 1e9",
    kind=EXTERN,
    falls_back=True,
)
def pinv(
    b: Builder, a: Any, rcond: Any = None, hermitian: Any = False, *, rtol: Any = _NOT_GIVEN
) -> Traced:
    x = _matrices(b, a)
    if hermitian or (rcond is not None and rtol is not _NOT_GIVEN):
        raise unsupported("these options are not compiled")
    if rcond is None and rtol is None and operand(b, a).dtype.kind not in "fc":
        raise raises("an integer has no precision")
    if rcond is None:
        rcond = 1e-15 if rtol is _NOT_GIVEN else default_tolerance(x) if rtol is None else rtol
    return pseudo_inverse(x, tolerance(b, rcond))


@row(
    np.linalg.lstsq,
    samples="m.T, v; m, n, x / 1e9; m.T, n.T, -1; np.outer(v, w)[:, :2], v",
    kind=EXTERN,
    falls_back=True,
)
def lstsq(builder: Builder, /, a: Any, b: Any, rcond: Any = None) -> tuple[Traced, ...]:
    given = operand(builder, b)
    if given.ndim not in (1, 2):
        raise raises("the right-hand side is not a vector or a matrix")
    x = _matrices(builder, a)
    if x.ndim != 2:
        raise raises("`lstsq` takes one matrix")
    dtype = np.result_type(x.dtype, _matrices(builder, given[None]).dtype)
    rows, columns = common_size(builder, x.shape[0], given.shape[0]), x.shape[1]
    x = broadcast_to(cast(builder, x, dtype), (rows, columns))
    right = broadcast_to(cast(builder, given, dtype), (rows, *given.shape[1:]))
    cutoff = default_tolerance(x) if rcond is None else tolerance(builder, rcond)
    types: list[ArrayType | ScalarType | Unsized] = [
        ArrayType.dense(dtype, (columns, *right.shape[1:])),
        Unsized(FLOAT64, [None]),
        ScalarType(np.dtype(np.intc)),
        ArrayType.dense(FLOAT64, [least(builder, rows, columns)]),
    ]
    name, args = "numpy.linalg.lstsq", [x, right, cutoff]
    return tuple(call_routine(builder, name, np.linalg.lstsq, args, types, routines.LeastSquares))
