"""Linear systems, inverses, determinants and Cholesky's factors, by cuSOLVER.

Whether a pivot of a singular matrix comes out as exactly zero depends on rounding. So except on
CuPy's arrays, a matrix with a pivot that is no more than rounding error is left to NumPy.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from framejit.codegen_gpu.routines.matrices import (
    Stack,
    above_diagonal,
    adjoint,
    along_last,
    diagonal,
    transposed,
)
from framejit.codegen_gpu.routines.site import Algorithm, Site, layer, mapped_to, option, resized
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.ir import Value
from framejit.ir.types import real_dtype
from framejit.ops.common.arrays import iota, permuted
from framejit.ops.common.operands import apply, cast, operand
from framejit.ops.table import Traced

_ROUNDINGS = 16 * 2.0**-52
_LEAST_TERMS = 2.0**-960  # of an equation, in all. Smaller ones may have lost bits to underflow.
_PROBE_ERROR = 1e-6  # of a row's greatest element


class _Factors(NamedTuple):
    lu: Traced
    pointers: Traced
    pivots: Traced
    statuses: Traced


def _factorised(stack: Stack) -> _Factors:
    lu = stack.copy()
    factors = _Factors(
        lu, stack.pointers(lu), stack.empty(stack.rows, dtype=np.int32), stack.statuses()
    )
    function = functools.partial(stack.library.factorise, stack.dtype)
    stack.site.call(function, factors, sizes=[stack.count, stack.rows])
    return factors


def _rounding_error(stack: Stack) -> Traced:
    """Of a pivot, relative to the terms that it is the sum of."""
    return operand(stack.site.b, stack.rows) * float(np.finfo(stack.dtype).eps)


def _solved(stack: Stack, columns: Traced) -> Traced:
    site, (lu, pointers, pivots, statuses) = stack.site, _factorised(stack)
    result = stack.copy(columns)
    site.require_within(0, stack.rows * columns.shape[-1])
    site.call(
        functools.partial(stack.library.substitute, stack.dtype),
        [result, stack.pointers(result)],
        [lu, pointers, pivots],
        [stack.count, stack.rows, columns.shape[-1]],
    )
    _require_regular(stack, lu, statuses)
    return result


def _has_clear_pivots(stack: Stack, lu: Traced) -> Traced:
    upper = transposed(apply("where", above_diagonal(lu) >= 0, abs(lu), 0.0))
    return abs(diagonal(lu)) > along_last("maximum", upper) * _rounding_error(stack)


def _require_regular(stack: Stack, lu: Traced, statuses: Traced) -> None:
    def is_regular() -> Traced:
        return statuses == 0 if stack.site.library == "cupy" else _has_clear_pivots(stack, lu)

    stack.require(is_regular, "it is singular")


def _eliminated(
    stack: Stack, vectors: Sequence[Traced], swaps_rows: bool
) -> tuple[Traced, list[Traced], Traced]:
    """The factors, the solutions and the status. The vectors go along as more columns."""
    site, order = stack.site, stack.rows
    whole, statuses = stack.empty(order, order + len(vectors)), stack.statuses()
    lu = resized(whole, [order, order])
    columns = [layer(transposed(whole), order + k) for k in range(len(vectors))]
    for place, x in zip((lu, *columns), (stack.x, *vectors), strict=True):
        site.b.store(place.value, cast(site.b, x, stack.dtype).value)
    function = functools.partial(stack.library.eliminate, stack.dtype, swaps_rows)
    pivots = stack.empty(order, dtype=np.int32)
    site.call(function, [whole, pivots, statuses], sizes=[order, len(vectors)])
    return lu, columns, statuses


def _patternless(stack: Stack) -> Traced:
    """A number between -1 and 1 for each row."""
    mixed = mapped_to("convert", iota(stack.site.b, [stack.rows]) + 1, np.uint32)
    for factor in (0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35):
        mixed = apply("multiply", mixed, factor)
        mixed = mixed ^ apply("shift_right", mixed, 15)
    return mapped_to("convert", mixed, np.float64) * 2.0**-31 - 1


def _solved_alone(stack: Stack, vector: Traced) -> Traced:
    """Choosing pivots is six sevenths of a large solve, so it is first tried without.

    One step of refinement follows. The result is kept only if every equation then holds to a few
    roundings of its own terms, which is more than choosing pivots promises. That may also be so of
    a singular system, whose zero pivot the larger rounding errors hide. But one with a right-hand
    side that has nothing to do with the matrix has no solution then, so such a probe goes along.
    """
    site, b = stack.site, stack.site.b

    def with_pivots() -> list[Value]:
        lu, (solution,), statuses = _eliminated(stack, [vector], True)
        _require_regular(stack, lu, statuses)
        return [mapped_to("identity", solution, stack.dtype).value]

    if stack.dtype.char not in "dD" or estimate(stack.rows) < tuning.GPU_UNPIVOTED_ORDER:
        return Traced(b, with_pivots()[0])

    def terms(x: Traced) -> Traced:
        return apply("multiply", cast(b, stack.x, stack.dtype), x)

    def without_pivots() -> list[Value]:
        scales = along_last("maximum", abs(cast(b, stack.x, stack.dtype)))
        probe = scales * _patternless(stack)
        lu, (first, probed), _ = _eliminated(stack, [vector, probe], False)
        is_regular = abs(probe - along_last("add", terms(probed))) <= _PROBE_ERROR * scales
        change = mapped_to("convert", vector - along_last("add", terms(first)), stack.dtype)
        site.call(
            functools.partial(stack.library.correct, stack.dtype), [change], [lu], [stack.rows]
        )
        solution = first + change
        errors = abs(vector - along_last("add", products := terms(solution)))
        sizes = along_last("add", abs(products))
        holds = (errors <= _ROUNDINGS * sizes) & (sizes >= _LEAST_TERMS) & (sizes < np.inf)
        holds = holds & is_regular & _has_clear_pivots(stack, lu)
        return [along_last("bitwise_and", holds).value, solution.value]

    is_worth_trying = along_last("bitwise_and", diagonal(stack.x) != 0).value
    is_solved, solution = b.branch(
        is_worth_trying,
        without_pivots,
        lambda: [cast(b, False, bool).value, stack.empty(stack.rows).value],
    )
    return Traced(b, b.branch(is_solved, lambda: [solution], with_pivots)[0])


def _solve(site: Site, a: Traced, b: Traced) -> list[Traced]:
    stack = Stack(site, a, b)
    if b.ndim > 1:
        return [_solved(stack, b)]
    if not stack.batch:
        return [_solved_alone(stack, b)]
    columns = permuted(b, [*[None] * len(stack.batch), 0, None], [*stack.batch, stack.rows, 1])
    return [permuted(_solved(stack, columns), range(a.ndim - 1))]


def _inverse(site: Site, a: Traced) -> list[Traced]:
    return [_solved(Stack(site, a), above_diagonal(a) == 0)]


def _log_determinant(site: Site, a: object) -> list[Traced]:
    stack = Stack(site, a, is_square=True)
    b, (lu, _, pivots, _), real = site.b, _factorised(stack), real_dtype(stack.dtype)
    terms = diagonal(lu)
    sizes, is_swapped = abs(terms), pivots != iota(b, terms.shape, terms.ndim - 1) + 1
    signs = (
        terms / sizes
        if terms.dtype.kind == "c"
        else apply("where", terms < 0, -1.0, cast(b, 1, real))
    )
    sign = along_last("multiply", apply("where", is_swapped, -signs, signs))
    is_singular = along_last("bitwise_or", sizes == 0)
    total = along_last("add", apply("log", sizes))
    return [apply("where", is_singular, 0, sign), apply("where", is_singular, -np.inf, total)]


def _determinant(site: Site, a: object) -> list[Traced]:
    """By way of the logarithm, as NumPy's is."""
    sign, logarithm = _log_determinant(site, a)
    return [sign * apply("exp", logarithm)]


def _cholesky(site: Site, a: object, /, *, upper: object = False) -> list[Traced]:
    stack, is_upper = Stack(site, a, is_square=True), option(upper, False, True)
    factor, statuses = stack.copy(adjoint(stack.x) if is_upper else None), stack.statuses()
    site.call(
        functools.partial(stack.library.cholesky, stack.dtype),
        [factor, stack.pointers(factor), statuses],
        sizes=[stack.count, stack.rows],
    )

    def is_definite() -> Traced:
        if site.library == "cupy":
            return statuses == 0
        pivots = abs(diagonal(factor))
        given = abs(mapped_to("convert", diagonal(stack.x), stack.dtype))
        return (statuses == 0) & (pivots * pivots > given * _rounding_error(stack))

    stack.require(is_definite, "it is not positive definite")
    lower = apply("where", above_diagonal(factor) > 0, 0, factor)
    return [adjoint(lower) if is_upper else lower]


ALGORITHMS: dict[object, Algorithm] = {
    np.linalg.solve: _solve,
    np.linalg.inv: _inverse,
    np.linalg.slogdet: _log_determinant,
    np.linalg.det: _determinant,
    np.linalg.cholesky: _cholesky,
}
