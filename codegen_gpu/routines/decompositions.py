"""Eigenvalues of Hermitian matrices, singular values, QR and least squares, by cuSOLVER."""

from __future__ import annotations

import functools

import numpy as np

from framejit.codegen_gpu.devices import cusolver
from framejit.codegen_gpu.hardware import NeedsHost
from framejit.codegen_gpu.routines.matrices import (
    Stack,
    above_diagonal,
    adjoint,
    along_last,
    transposed,
)
from framejit.codegen_gpu.routines.site import Algorithm, Site, mapped_to, option, resized
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.ir import Value
from framejit.ir.types import real_dtype
from framejit.ops.common.arrays import permuted
from framejit.ops.common.operands import apply, cast, operand
from framejit.ops.table import Traced, call
from framejit.shapes import Size


def _iterated_on(site: Site, a: object, *others: Traced, is_square: bool = False) -> Stack:
    """cuSOLVER's iterations wait for the device too, and on a small matrix take far longer."""
    if not site.library and estimate(site.array(a, "biufc").size) <= tuning.GPU_SMALL_DECOMPOSITION:
        raise NeedsHost("LAPACK is faster on so small a matrix")
    return Stack(site, a, *others, is_square=is_square)


def _hermitian(with_vectors: bool, site: Site, a: object, UPLO: object = "L") -> list[Traced]:
    is_upper = option(UPLO, "L", "U") == "U"
    stack = _iterated_on(site, a, is_square=True)
    vectors, statuses = stack.copy(), stack.statuses()
    values = stack.empty(stack.rows, dtype=real_dtype(stack.dtype))
    function = functools.partial(stack.library.eigenvalues, stack.dtype, with_vectors, is_upper)
    site.call(function, [vectors, values, statuses], sizes=[stack.count, stack.rows])
    stack.require(
        lambda: (statuses == 0) & call(site.b, np.isfinite, values), "it did not converge"
    )
    return [values, vectors][: 1 + with_vectors]


def _singular(stack: Stack, with_vectors: bool, is_full: bool) -> list[Traced]:
    """The values, and then perhaps the left vectors and the adjoint of the right ones."""
    site, b, real = stack.site, stack.site.b, real_dtype(stack.dtype)
    least = b.size_function("minimum", stack.rows, stack.columns)
    stack.require(lambda: call(site.b, np.isfinite, stack.x), "it is not finite")
    widths = (stack.rows, stack.columns) if is_full else (least, least)
    shapes = [[least], [stack.rows, widths[0]], [widths[1], stack.columns]][: 1 + 2 * with_vectors]
    are_small = all(b.proves(cusolver.MOST_ROTATED - size) for size in stack.x.shape[-2:])
    are_many = bool(stack.batch) and are_small

    def of_tall(x: Traced) -> list[Traced]:
        rows, columns = x.shape[-2:]
        width = (rows if is_full or are_many else columns) if with_vectors or are_many else 1
        site.require_within(1, rows * width)
        values, left = stack.empty(columns, dtype=real), stack.empty(rows, width)
        right, statuses = stack.empty(columns, columns), stack.statuses()
        if are_many:
            function = functools.partial(stack.library.rotate, stack.dtype, with_vectors)
        else:
            job = b"N" if not with_vectors else b"A" if is_full else b"S"
            function = functools.partial(stack.library.singular_values, stack.dtype, job)
        site.call(
            function,
            [stack.copy(x), values, left, right, statuses],
            (),
            [stack.count, rows, columns],
        )
        stack.require(lambda: statuses == 0, "it did not converge")
        return [values, left, adjoint(right) if are_many else right]

    def arm(is_tall: bool) -> list[Value]:
        values, left, right = of_tall(stack.x if is_tall else transposed(stack.x))
        found = (values, left, right) if is_tall else (values, transposed(right), transposed(left))
        parts = [
            resized(x, [*stack.batch, *shape]) for x, shape in zip(found, shapes, strict=False)
        ]
        return [mapped_to("identity", x, x.dtype).value for x in parts]

    is_tall = b.compare("greater_equal", stack.rows, stack.columns)
    return [Traced(b, x) for x in b.branch(is_tall, lambda: arm(True), lambda: arm(False))]


def _svd(
    site: Site, a: object, full_matrices: object = True, compute_uv: object = True
) -> list[Traced]:
    flags = (option(flag, False, True) for flag in (compute_uv, full_matrices))
    values, *vectors = _singular(_iterated_on(site, a), *flags)
    return [*vectors[:1], values, *vectors[1:]]


def _svdvals(site: Site, x: object, /) -> list[Traced]:
    return _svd(site, x, False, False)


def _qr(site: Site, a: object, mode: object = "reduced") -> list[Traced]:
    option(mode, "reduced", "complete", "r")
    b, stack = site.b, Stack(site, a)
    batch, rows, columns = stack.batch, stack.rows, stack.columns
    least = b.size_function("minimum", rows, columns)
    width = rows if mode == "complete" else least
    reflectors, scales = stack.copy(), stack.empty(least)
    function = functools.partial(stack.library.find_reflectors, stack.dtype)
    site.call(function, [reflectors, scales], sizes=[stack.count, rows, columns])
    top = resized(reflectors, [*batch, width, columns])
    triangle = apply("where", above_diagonal(top) < 0, 0, top)
    if mode == "r":
        return [triangle]
    site.require_within(1, rows * width)
    basis, used = stack.empty(rows, width), [*batch, rows, least]
    b.store(resized(basis, used).value, resized(reflectors, used).value)
    function = functools.partial(stack.library.multiply_reflectors, stack.dtype)
    site.call(function, [basis], [scales], [stack.count, rows, width, least])
    return [basis, triangle]


def _least_squares(site: Site, a: object, b: object, rcond: object = None) -> list[Traced]:
    """By the singular values, with LAPACK's rule for which of them count."""
    builder, given = site.b, site.array(b, "biufc")
    stack = _iterated_on(site, a, given)
    rows, columns, real = stack.rows, stack.columns, real_dtype(stack.dtype)
    if (
        stack.batch
        or given.ndim > 2
        or not (rcond is None or isinstance(rcond, int | float | Traced))
    ):
        raise NeedsHost("there is no kernel for these operands")
    site.require(builder.compare("equal", given.shape[0], rows), "the sizes differ")
    sides = resized(given, [rows, *given.shape[1:]])
    sides = stack.copy(sides if given.ndim == 2 else permuted(sides, [0, None]))
    stack.require(lambda: call(site.b, np.isfinite, sides), "it is not finite")
    epsilon = float(np.finfo(real).eps)
    if rcond is None:
        rcond = operand(builder, builder.size_function("maximum", rows, columns)) * epsilon
    cutoff = cast(builder, operand(builder, rcond), real)
    cutoff = apply("where", (cutoff <= 0) | (cutoff >= 1), epsilon / 2, cutoff)

    def product(left: Traced, right: Traced) -> Traced:
        return Traced(builder, builder.matmul(left.value, right.value))

    values, left, right = _singular(stack, True, False)
    counts = values > cutoff * Traced(builder, builder.load(values.value, [0]))
    weights = permuted(apply("where", counts, 1 / values, 0.0), [0, None])
    solution = product(adjoint(right), weights * product(adjoint(left), sides))
    rank = along_last("add", mapped_to("convert", counts, np.int64))
    errors = abs(sides - product(stack.copy(), solution))
    residuals = along_last("add", transposed(errors * errors))
    is_overdetermined = (rank == operand(builder, columns)) & (operand(builder, rows - columns) > 0)
    kept: Size = builder.size(is_overdetermined.value) * residuals.size
    solution = solution if given.ndim == 2 else permuted(solution, [0])
    return [solution, resized(residuals, [kept]), rank, values]


ALGORITHMS: dict[object, Algorithm] = {
    np.linalg.eigh: functools.partial(_hermitian, True),
    np.linalg.eigvalsh: functools.partial(_hermitian, False),
    np.linalg.svd: _svd,
    np.linalg.svdvals: _svdvals,
    np.linalg.qr: _qr,
    np.linalg.lstsq: _least_squares,
}
