"""`scipy.linalg`, whose checks take ten times as long as LAPACK does on a small matrix.

Tiny real systems are solved in registers. Other single matrices in double precision become `Lapack`
routines. Both leave to CPython whatever SciPy would raise or warn about.
"""

from __future__ import annotations

import math
import sys
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from framejit.frameeval.tracer.libraries.scipy.rows import (
    example,
    length_of,
    like,
    require_finite,
    scipy_row,
    tried,
)
from framejit.ir import ArrayType, Builder, ScalarType, Type, routines
from framejit.ir.builder import memory_order
from framejit.ops.common.arrays import broadcast_to, copied, iota, section
from framejit.ops.common.dtypes import FLOAT64, result_type
from framejit.ops.common.operands import apply, as_array, cast, operand
from framejit.ops.common.outputs import arranged, python_scalar
from framejit.ops.common.parsing import as_int
from framejit.ops.common.sizes import assures, common_size
from framejit.ops.externs import call_routine
from framejit.ops.library import decompositions, linalg
from framejit.ops.library import tiny_systems as tiny
from framejit.ops.table import EXTERN, Traced, call, constant, is_among, raises, unsupported, wrap
from framejit.shapes import Size

_linalg = sys.modules["scipy.linalg"]

_FORTRAN = (1, 0)
_TRANSPOSITIONS = {0: 0, 1: 1, 2: 2, "N": 0, "T": 1, "C": 2}
_WORST_CONDITION = 1e14  # SciPy warns from 4.5e15, by an estimate that is never too high


def _flag(option: Any) -> bool:
    if type(value := constant(option)) not in (bool, int, np.bool_) or value not in (0, 1):
        raise unsupported("an option is not a flag")
    return bool(value)


def _operands(
    b: Builder, matrix: Any, *others: Any, overwrites: Sequence[Any] = ()
) -> list[Traced]:
    """A matrix, and vectors or matrices, none of them empty, in one dtype of double precision."""
    if any(map(_flag, overwrites)):
        raise unsupported("SciPy may overwrite an argument")
    given = [operand(b, x) for x in (matrix, *others)]
    if given[0].ndim != 2 or not all(x.ndim in (1, 2) and x.dtype.char in "dDilq" for x in given):
        raise unsupported("only single matrices in double precision are compiled")
    if not all(assures(b, size - 1) for x in given for size in x.shape):
        raise unsupported("an operand may be empty")
    return [cast(b, x, np.result_type(FLOAT64, *(y.dtype for y in given))) for x in given]


def _with_rows(x: Traced, rows: Size) -> Traced:
    return broadcast_to(x, (common_size(x.b, rows, x.shape[0]), *x.shape[1:]))


def _system(b: Builder, matrix: Any, *sides: Any, overwrites: Sequence[Any] = ()) -> list[Traced]:
    x, *rights = _operands(b, matrix, *sides, overwrites=overwrites)
    x, size, _ = linalg.square_matrices(b, x)
    return [x, *(_with_rows(right, size) for right in rights)]


def _is_tiny(limit: int, x: Traced, *rights: Traced) -> bool:
    widths = (right.shape[1] for right in rights if right.ndim == 2)
    return tiny.fits(x, x.shape[0], limit) and all(
        tiny.fits(x, n, tiny.MAX_COLUMNS) for n in widths
    )


def _type_like(x: Traced, order: Sequence[int] = _FORTRAN) -> ArrayType:
    """SciPy's wrappers of LAPACK give Fortran order."""
    return ArrayType.dense(x.dtype, x.shape, order if x.ndim == 2 else None)


def _lapack(
    b: Builder,
    name: str,
    args: Sequence[Any],
    results: Sequence[Type],
    kwargs: Mapping[str, bool | str],
    driver: str = "",
) -> list[Traced]:
    """A call of SciPy's function, with the arguments that the driver takes."""
    function, title, cls = getattr(_linalg, name), f"scipy.linalg.{name}", routines.Lapack
    return call_routine(b, title, function, args, results, cls, dict(kwargs), driver=driver or name)


def _checking(check_finite: Any) -> dict[str, bool]:
    """It follows the arguments of a driver, which passes what is not finite on to SciPy."""
    return {"check_finite": _flag(check_finite)}


def _factor(x: Traced, lower: bool, check_finite: Any, order: Sequence[int]) -> Traced:
    if not _is_tiny(tiny.MAX_SOLVE, x):
        return _lapack(
            x.b, "cholesky", [x, lower], [_type_like(x, order)], _checking(check_finite)
        )[0]
    if _flag(check_finite):
        require_finite(x)
    return tiny.cholesky(x if lower else x.T, order, transposed=not lower)


@scipy_row(
    _linalg.cholesky, 6000, "square; square, True; np.kron(np.eye(2), square); -square", EXTERN
)
def cholesky(
    b: Builder, a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> Traced:
    (x,), lower = _system(b, a, overwrites=[overwrite_a]), _flag(lower)
    return _factor(
        x, lower, check_finite, memory_order(tried(_linalg.cholesky, example(b, a), lower))
    )


@scipy_row(_linalg.cho_factor, 6000, "square; square.T, True; np.kron(np.eye(2), square)", EXTERN)
def cho_factor(
    b: Builder, a: Any, lower: Any = False, overwrite_a: Any = False, check_finite: Any = True
) -> tuple[Traced, Any]:
    if not isinstance(a, Traced) or type(lower := constant(lower)) is not bool:
        raise unsupported("the matrix is not an array, or `lower` is not a bool")
    (x,) = _system(b, a, overwrites=[overwrite_a])
    model, flag = tried(_linalg.cho_factor, given := example(b, a), lower)
    factor = _factor(x, lower, check_finite, memory_order(model))
    unused = (0, 1) if lower else (1, 0)
    if model[unused] == given[unused]:
        is_used = apply("less_equal", *(iota(b, x.shape, axis) for axis in unused[::-1]))
        factor = apply("where", is_used, factor, x, order=memory_order(model))
    elif model[unused] != 0:
        raise unsupported("this release of SciPy leaves something else in the other triangle")
    return factor, flag if type(flag) is bool else like(flag, operand(b, lower))


def _substitute(triangle: Traced, right: Traced, forwards: bool, backwards: bool) -> Traced:
    columns = right if right.ndim == 2 else right[:, None]
    result = tiny.substitute(triangle, columns, forwards, backwards, _FORTRAN)
    return result if right.ndim == 2 else copied(result[:, 0])


def _pair(factors: Any) -> Sequence[Any]:
    if type(factors) not in (tuple, list) or len(factors) != 2:
        raise unsupported("the factors are not a pair")
    return factors


@scipy_row(
    _linalg.cho_solve,
    9000,
    "(square, True), v; (square, flag), m.T; (np.eye(7), False), np.ones(7) * x",
    EXTERN,
)
def cho_solve(
    builder: Builder,
    /,
    c_and_lower: Any,
    b: Any,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Traced:
    factor, lower = _pair(c_and_lower)
    x, right = _system(builder, factor, b, overwrites=[overwrite_b])
    if isinstance(lower, Traced) and lower.is_array and not lower.ndim and lower.dtype == bool:
        lower = operand(builder, lower)  # as `cho_factor` gives it from SciPy 1.18
    else:
        lower = _flag(lower)
    if not _is_tiny(tiny.MAX_SOLVE, x, right):
        args = [(x, lower), right]
        return _lapack(builder, "cho_solve", args, [_type_like(right)], _checking(check_finite))[0]
    if _flag(check_finite):
        require_finite(x)
    triangle: Any = np.where(lower, x, x.T) if isinstance(lower, Traced) else x if lower else x.T
    return _substitute(triangle, right, forwards=True, backwards=True)


@scipy_row(
    _linalg.solve_triangular,
    12_000,
    "square, v; square, m.T, 'T', True; square, v, 1; square, v, lower=True; "
    "square, m.T, 2, unit_diagonal=True",
    EXTERN,
)
def solve_triangular(
    builder: Builder,
    /,
    a: Any,
    b: Any,
    trans: Any = 0,
    lower: Any = False,
    unit_diagonal: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Traced:
    x, right = _system(builder, a, b, overwrites=[overwrite_b])
    trans, lower, is_unit = _transposition(trans), _flag(lower), _flag(unit_diagonal)
    if is_unit or not _is_tiny(tiny.MAX_SOLVE, x, right):
        args, types = [x, right, trans, lower, is_unit], [_type_like(right)]
        return _lapack(builder, "solve_triangular", args, types, _checking(check_finite))[0]
    if _flag(check_finite):
        require_finite(x)
    forwards = lower == (trans == 0)
    return _substitute(x if lower else x.T, right, forwards, not forwards)


def _transposition(trans: Any) -> int:
    if type(trans := constant(trans)) not in (int, str) or trans not in _TRANSPOSITIONS:
        raise unsupported("`trans` is not compiled")
    return _TRANSPOSITIONS[trans]


@scipy_row(_linalg.lu_factor, 6000, "square; square[::-1]; 0 * square", EXTERN)
def lu_factor(b: Builder, a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Any:
    (x,) = _system(b, a, overwrites=[overwrite_a])
    if tried(_linalg.lu_factor, example(b, a))[1].dtype != np.int32:
        raise unsupported("this build of SciPy has 64-bit pivots")
    types = [_type_like(x), ArrayType.dense(np.int32, x.shape[:1])]
    return tuple(_lapack(b, "lu_factor", [x], types, _checking(check_finite)))


@scipy_row(
    _linalg.lu_solve,
    12_000,
    "(square[:2, :2], abs(i[:2]).astype(np.int32)), v[:2]; "
    "(square[:2, :2], abs(i[2:]).astype(np.int32)), m.T[:2], 1",
    EXTERN,
)
def lu_solve(
    builder: Builder,
    /,
    lu_and_piv: Any,
    b: Any,
    trans: Any = 0,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Traced:
    factors, pivots = _pair(lu_and_piv)
    if not (isinstance(factors, Traced) and isinstance(pivots, Traced)) or isinstance(trans, str):
        raise unsupported("the factors are not arrays, or `trans` is not a number")
    if pivots.ndim != 1 or pivots.dtype != np.int32:
        raise unsupported("the pivots are not those of `lu_factor`")
    x, right = _system(builder, factors, b, overwrites=[overwrite_b])
    args = [(x, _with_rows(pivots, x.shape[0])), right, _transposition(trans)]
    return _lapack(builder, "lu_solve", args, [_type_like(right)], _checking(check_finite))[0]


def _require_good_condition(x: Traced, inverse: Traced) -> None:
    bound = abs(x).sum() * abs(inverse).sum()
    x.b.check((bound < _WORST_CONDITION).value, "a matrix is finite and well conditioned")


@scipy_row(
    _linalg.solve,
    20_000,
    "square, v; square, m.T; square[:2, :2], m.T[:2]; square, v, True, assume_a='pos'; "
    "square[:3, :3], v[:3], transposed=True",
    EXTERN,
)
def solve(
    builder: Builder,
    /,
    a: Any,
    b: Any,
    lower: Any = False,
    overwrite_a: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
    *,
    assume_a: Any = "gen",
    transposed: Any = False,
) -> Traced:
    x, right = _system(builder, a, b, overwrites=[overwrite_a, overwrite_b])
    if not is_among(assume_a, "gen", "pos") or (
        _flag(transposed) and (assume_a, x.dtype) != ("gen", FLOAT64)
    ):
        raise unsupported("this structure is not compiled")
    options = {"lower": _flag(lower), "assume_a": assume_a} if assume_a == "pos" else {}
    model = tried(
        _linalg.solve,
        example(builder, a),
        example(builder, b),
        transposed=_flag(transposed),
        **options,
    )
    x, types = x.T if transposed else x, [_type_like(right, memory_order(model))]
    if options or not _is_tiny(tiny.MAX_INVERSE, x, right):
        driver = "solve_positive" if options else "solve"
        options = options | _checking(check_finite)
        return _lapack(builder, "solve", [x, right], types, options, driver)[0]
    size = x.shape[0]
    both = tiny.solve(x, call(builder, np.column_stack, [call(builder, np.eye, size), right]))
    _require_good_condition(x, both[:, :size])
    require_finite(solution := both[:, size:] if right.ndim == 2 else both[:, size])
    return like(model, solution)


@scipy_row(_linalg.inv, 8000, "square; square[:2, :2]; square[:1, :1]; m[:2, :2] * 0", EXTERN)
def inv(b: Builder, a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Traced:
    (x,) = _system(b, a, overwrites=[overwrite_a])
    model, checking = tried(_linalg.inv, example(b, a)), _checking(check_finite)
    if not _is_tiny(tiny.MAX_INVERSE, x):
        return _lapack(b, "inv", [x], [_type_like(x, memory_order(model))], checking, "inverse")[0]
    _require_good_condition(x, inverse := tiny.solve(x, None))
    return like(model, inverse)


@scipy_row(_linalg.det, 5000, "square; square[:3, :3]", EXTERN)
def det(b: Builder, a: Any, overwrite_a: Any = False, check_finite: Any = True) -> Traced:
    (x,), checking = _system(b, a, overwrites=[overwrite_a]), _checking(check_finite)
    if x.dtype != FLOAT64 or not assures(b, x.shape[0] - 2):
        raise unsupported("this determinant is not compiled")
    if not _is_tiny(tiny.MAX_INVERSE, x):
        return _lapack(b, "det", [x], [ScalarType(FLOAT64)], checking, "determinant")[0]
    require_finite(x)
    return tiny.determinant(x)


def _banded_system(b: Builder, band: Any, side: Any, overwrites: Sequence[Any]) -> list[Traced]:
    x, right = _operands(b, band, side, overwrites=overwrites)
    return [x, _with_rows(right, x.shape[1])]


@scipy_row(
    _linalg.solve_banded,
    20_000,
    "(1, 1), np.stack([v, w + 40, v]), w; (0, 2), np.stack([v, v, w + 40]), m.T",
    EXTERN,
)
def solve_banded(
    builder: Builder,
    /,
    l_and_u: Any,
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    check_finite: Any = True,
) -> Traced:
    below, above = (as_int(builder, count) for count in _pair(l_and_u))
    x, right = _banded_system(builder, ab, b, [overwrite_ab, overwrite_b])
    if min(below, above) < 0:
        raise raises("a number of diagonals is negative")
    args = [(below, above), _with_rows(x, below + above + 1), right]
    return _lapack(builder, "solve_banded", args, [_type_like(right)], _checking(check_finite))[0]


@scipy_row(
    _linalg.solveh_banded,
    15_000,
    "np.stack([v, w + 40]), w; np.stack([w + 40, v, v]), m.T, lower=True",
    EXTERN,
)
def solveh_banded(
    builder: Builder,
    /,
    ab: Any,
    b: Any,
    overwrite_ab: Any = False,
    overwrite_b: Any = False,
    lower: Any = False,
    check_finite: Any = True,
) -> Traced:
    x, right = _banded_system(builder, ab, b, [overwrite_ab, overwrite_b])
    if x.dtype != FLOAT64:
        raise unsupported("a complex band is not compiled")
    options = {"lower": _flag(lower), **_checking(check_finite)}
    return _lapack(builder, "solveh_banded", [x, right], [_type_like(right)], options)[0]


@scipy_row(_linalg.eigh, 20_000, "square; square, lower=False; square, eigvals_only=True", EXTERN)
def eigh(
    b: Builder, /, a: Any, *, lower: Any = True, eigvals_only: Any = False, check_finite: Any = True
) -> Any:
    (x,), options = _system(b, a), {"lower": _flag(lower), **_checking(check_finite)}
    if x.dtype != FLOAT64:
        raise unsupported("a complex matrix is not compiled")
    values = ArrayType.dense(FLOAT64, x.shape[:1])
    if _flag(eigvals_only):
        return _lapack(b, "eigvalsh", [x], [values], options, "eigh")[0]
    return tuple(_lapack(b, "eigh", [x], [values, _type_like(x)], options))


@scipy_row(_linalg.eigvalsh, 20_000, "square; square, lower=False", EXTERN)
def eigvalsh(b: Builder, /, a: Any, *, lower: Any = True, check_finite: Any = True) -> Any:
    return eigh(b, a, lower=lower, eigvals_only=True, check_finite=check_finite)


@scipy_row(
    _linalg.expm,
    15_000,
    "square / 50; square / 2000; square * 0.2j; np.tril(square) / 30; square",
    EXTERN,
)
def expm(b: Builder, A: Any) -> Traced:
    (x,) = _system(b, A)
    order = memory_order(tried(_linalg.expm, example(b, A)))
    return _lapack(b, "expm", [x], [_type_like(x, order)], {}, "exponential")[0]


@scipy_row(_linalg.pinv, 30_000, "m; m.T, rtol=0.3; np.outer(v, w), atol=x / 1e9", EXTERN)
def pinv(
    b: Builder, a: Any, *, atol: Any = None, rtol: Any = None, check_finite: Any = True
) -> Traced:
    (x,) = _operands(b, a)
    absolute = decompositions.tolerance(b, 0.0 if atol is None else atol)
    relative = (
        decompositions.default_tolerance(x) if rtol is None else decompositions.tolerance(b, rtol)
    )
    b.check(((absolute >= 0) & (relative >= 0)).value, "a tolerance is not negative")
    require_finite(x)
    model = tried(_linalg.pinv, example(b, a), **_checking(check_finite))
    return like(model, decompositions.pseudo_inverse(x, relative, absolute))


@scipy_row(_linalg.lstsq, 25_000, "m.T, v; m, n; m.T, n.T, x / 1e9", EXTERN)
def lstsq(
    builder: Builder, /, a: Any, b: Any, cond: Any = None, *, check_finite: Any = True
) -> Any:
    x, right = _operands(builder, a, b)
    if x.dtype != FLOAT64 or not isinstance(a, Traced):
        raise unsupported("the matrix is not a real array")
    is_tall = builder.decide(builder.compare("greater", *x.shape), True, "a matrix is tall")
    examples = (
        example(builder, a, 3 + is_tall, 3),
        example(builder, b, 3 + is_tall, *[2] * (right.ndim - 1)),
    )
    models = tried(_linalg.lstsq, *examples, **_checking(check_finite))
    require_finite(x, right)
    cutoff = decompositions.EPSILON if cond is None else cond
    solution, _, rank, values = decompositions.lstsq(builder, x, right, cutoff)
    if is_tall:  # The type of the residuals depends on the rank.
        builder.check((rank == wrap(builder, x.shape[1])).value, "a matrix has full rank")
        residuals = np.square(right - x @ solution).sum(0)
    else:
        residuals = call(builder, np.zeros, 0)
    return tuple(map(like, models, (solution, residuals, rank, values)))


@scipy_row(_linalg.norm, 3000, "v; m; m, axis=1; v, 1; t, None, (0, 2), True")
def norm(
    b: Builder,
    a: Any,
    ord: Any = None,
    axis: Any = None,
    keepdims: Any = False,
    check_finite: Any = True,
) -> Traced:
    x, order, is_whole = operand(b, a), constant(ord), axis is None and not _flag(keepdims)
    if x.dtype.char not in "dD" or not all(assures(b, size - 1) for size in x.shape):
        raise unsupported("this norm is not fused")
    if is_whole and x.ndim == 2 and order in (1, math.inf):
        raise unsupported("the type of this norm depends on the layout")
    if is_whole and x.ndim == 1 and order in (None, 2):
        return python_scalar(length_of(x))
    require_finite(x, result := linalg.norm(b, x, order, axis, keepdims))
    return result


@scipy_row(_linalg.block_diag, 25_000, "m, square; v, x, m; [[1, 2], [3, 4]], s")
def block_diag(b: Builder, *arrs: Any) -> Traced:
    blocks = [as_array(b, block) for block in arrs]
    if not blocks or any(block.ndim > 2 or block.dtype.kind not in "biufc" for block in blocks):
        raise unsupported("these blocks are not fused")
    blocks = [call(b, np.atleast_2d, block) for block in blocks]
    dtype, shape = result_type(*blocks), [sum(x.shape[k] for x in blocks) for k in (0, 1)]
    result = arranged(cast(b, 0, dtype), shape, None)
    top: Size = 0
    left: Size = 0
    for block in blocks:
        height, width = block.shape
        section(section(result, 0, top, height), 1, left, width)[...] = block
        top, left = top + height, left + width
    return result
