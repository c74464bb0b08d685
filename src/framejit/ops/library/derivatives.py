"""The derivative rules of matrix products and externs. `ops/derivatives.py` says what a rule is."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit import ir
from framejit.ir import Operand, routines
from framejit.ir.nesting import mapped
from framejit.ops.common.sizes import replaced
from framejit.ops.derivatives import Use, absorbed, added_along, array_rule, conjugate
from framejit.ops.shape.indexing import along
from framejit.ops.table import Traced, call, unsupported, wrap
from framejit.shapes import Size


def _adjoint(matrix: Any) -> Any:
    return conjugate(matrix).swapaxes(-1, -2)


def _absorbing_product(left: Traced, right: Traced, absorbing: int) -> Any:
    """`left @ right`, where operand number `absorbing` is an adjoint."""
    nodes = left.b.scope.region.nodes
    start, product = len(nodes), left @ right
    (node,) = (node for node in nodes[start:] if isinstance(node, ir.Matmul))
    node.absorbing = absorbing
    return product


@array_rule("matmul")
def _matmul(use: Use[ir.Matmul]) -> list[Any]:
    (g,) = use.adjoints
    found: list[Any] = [
        _absorbing_product(g, _adjoint(use.operand(1)), 0) if use.wanted[0] else None,
        _absorbing_product(_adjoint(use.operand(0)), g, 1) if use.wanted[1] else None,
    ]
    if (k := use.node.absorbing) is not None and use.wanted[k]:
        # As for `absorb`: a term that was dropped has no derivative.
        found[k] = np.where((use.operand(k) == 0) & ~np.isfinite(found[k]), 0, found[k])
    return found


# Externs


def _arguments(use: Use[ir.Extern]) -> tuple[tuple[Any, ...], dict[str, Any]]:
    routine = use.node.routine
    return mapped(
        lambda item: use.operand(item.position) if type(item) is Operand else item,
        (routine.args, routine.kwargs),
    )


def _only_operand(use: Use[ir.Extern]) -> Any:
    """The matrix of a call that has no other argument."""
    args, kwargs = _arguments(use)
    if len(args) != 1 or kwargs or len(use.node.arguments) != 1:
        raise unsupported("the rule is for a call with one array and no options")
    return args[0]


def _for_first(use: Use[ir.Extern], adjoint: Any) -> list[Any]:
    if any(use.wanted[1:]):
        raise unsupported("the rule is for its first argument only")
    return [adjoint, *[None] * (len(use.wanted) - 1)]


def _per_matrix(x: Any) -> Any:
    return x[..., None, None] if isinstance(x, Traced) and x.is_array else x


def _where_used(g: Any, product: Any) -> Any:
    """A stack of products, with zeros for each matrix whose adjoint `g` is all zeros."""
    return absorbed(_per_matrix((g != 0).any((-2, -1))), product)


def _inverse_for(use: Use[ir.Extern], g: Any) -> Any:
    """The slope of a determinant's logarithm. A singular matrix that is unused must not raise."""
    a = use.operand(0)
    if isinstance(g, Traced):
        is_needed = (g != 0) | (abs(use.result(0)) > 0)
        a = np.where(_per_matrix(is_needed), a, _identity(use, a))
    return _adjoint(np.linalg.inv(a))


def _identity(use: Use[ir.Extern], like: Any) -> Any:
    return call(use.b, np.eye, wrap(use.b, like.shape[-1]), dtype=like.dtype)


@array_rule(np.linalg.solve)
def _solve(use: Use[ir.Extern]) -> list[Any]:
    (g,), is_vector = use.adjoints, len(use.shapes[1]) == 1
    g = g[..., None] if is_vector else g
    by_right = np.linalg.solve(_adjoint(use.operand(0)), g)
    by_right = absorbed((g != 0).any(-2, keepdims=True), by_right)
    by_matrix = None
    if use.wanted[0]:
        x = use.result(0)
        by_matrix = _absorbing_product(-by_right, _adjoint(x[..., None] if is_vector else x), 0)
    if is_vector:
        by_right = by_right.sum((*range(by_right.ndim - 2), -1))
    return [by_matrix, by_right]


@array_rule(np.linalg.inv)
def _inverse(use: Use[ir.Extern]) -> list[Any]:
    (g,), transposed = use.adjoints, _adjoint(use.result(0))
    return [_where_used(g, -(transposed @ g @ transposed))]


@array_rule(np.linalg.det)
def _determinant(use: Use[ir.Extern]) -> list[Any]:
    (g,), determinant = use.adjoints, use.result(0)
    inverse = _inverse_for(use, g)
    return [absorbed(_per_matrix(g), _per_matrix(g * conjugate(determinant)) * inverse)]


@array_rule(np.linalg.slogdet)
def _log_determinant(use: Use[ir.Extern]) -> list[Any]:
    a, (by_sign, by_logarithm) = _only_operand(use), use.adjoints
    scale = 0 if by_logarithm is None else by_logarithm
    if by_sign is not None and a.dtype.kind == "c":
        scale = scale + 1j * absorbed(by_sign, by_sign * conjugate(use.result(0))).imag
    inverse = _inverse_for(use, scale)
    return [absorbed(_per_matrix(scale), _per_matrix(scale) * inverse)]


def _onto_lower_triangle(use: Use[ir.Extern], adjoint: Any) -> Any:
    """LAPACK reads only a Hermitian matrix's lower triangle, and its diagonal's real part."""
    return np.tril(adjoint + _adjoint(adjoint)) * (1 - 0.5 * _identity(use, adjoint))


@array_rule(np.linalg.cholesky)
def _cholesky(use: Use[ir.Extern]) -> list[Any]:
    _only_operand(use)
    upper = _adjoint(use.result(0))
    middle = np.tril(upper @ use.adjoints[0]) * (1 - 0.5 * _identity(use, upper))
    adjoint = np.linalg.solve(upper, _adjoint(np.linalg.solve(upper, middle)))
    return [_onto_lower_triangle(use, _where_used(use.adjoints[0], adjoint))]


@array_rule(np.linalg.eigh, np.linalg.eigvalsh)
def _eigenvalues(use: Use[ir.Extern]) -> list[Any]:
    a, by_values, by_vectors = _only_operand(use), *[*use.adjoints, None][:2]
    values, vectors = np.linalg.eigh(a) if len(use.adjoints) == 1 else map(use.result, (0, 1))
    identity = _identity(use, vectors)
    middle: Any = 0 if by_values is None else identity * by_values[..., None, :]
    if by_vectors is not None:
        gaps = values[..., None, :] - values[..., :, None]
        turns = _absorbing_product(_adjoint(vectors), by_vectors, 1)
        middle = middle + np.where(identity == 0, absorbed(turns, turns / gaps), 0)
    return [_onto_lower_triangle(use, _where_used(middle, vectors @ middle @ _adjoint(vectors)))]


@array_rule(np.linalg.svdvals)
def _singular_values(use: Use[ir.Extern]) -> list[Any]:
    left, _, right = np.linalg.svd(_only_operand(use), full_matrices=False)
    g = use.adjoints[0][..., None, :]
    return [_where_used(g, (left * g) @ right)]


@array_rule(np.sort)
def _sort(use: Use[ir.Extern]) -> list[Any]:
    (x,), options = _arguments(use)
    axis = options.get("axis", -1)
    if axis is None:
        raise unsupported("the rule needs an axis")
    return [added_along(use.adjoints[0], np.argsort(x, axis, kind="stable"), axis % x.ndim)]


_OPPOSITE_NORM: Any = {"backward": "forward", "ortho": "ortho", "forward": "backward"}


def _with_length(x: Any, axis: int, length: Size) -> Traced:
    """The transpose of cutting, or padding with zeros, along an axis."""
    b = x.b
    if b.size(x.shape[axis] - length) == 0:
        return x
    result = Traced(b, b.fill(b.const(x.dtype.type(0)), replaced(x.shape, axis, length)))
    common = along(axis, slice(wrap(b, b.size_function("minimum", length, x.shape[axis]))))
    result[common] = x[common]
    return result


@array_rule(np.fft.fft, np.fft.ifft, np.fft.rfft, np.fft.irfft)
def _transform(use: Use[ir.Extern]) -> Sequence[Any]:
    routine = use.node.routine
    if not isinstance(routine, routines.Fourier):
        raise unsupported("the rule does not cover these options")
    (g,), axis, points = use.adjoints, routine.axis, _arguments(use)[0][1]
    opposite = np.fft.ifft if not routine.inverse else np.fft.rfft if routine.real else np.fft.fft
    adjoint = opposite(g, points, axis, _OPPOSITE_NORM[routine.norm])
    if routine.inverse and routine.real:
        # Every frequency but the first and Nyquist's also stands for its mirror image.
        frequency = Traced(use.b, use.b.iota(adjoint.shape, axis))
        adjoint = np.where((frequency == 0) | (2 * frequency == points), adjoint, 2 * adjoint)
    return _for_first(use, _with_length(adjoint, axis, use.shapes[0][axis]))
