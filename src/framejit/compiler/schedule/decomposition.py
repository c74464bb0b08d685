"""Rewriting the operations that the scheduler handles better in other terms."""

from __future__ import annotations

import numpy as np

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.strides import axis_order, is_thin, is_tiny
from framejit.ir import Builder, Node, Value, ViewMap
from framejit.ir.aliasing import Aliases
from framejit.ir.views import view_source
from framejit.shapes import Size


def decompose(b: Builder, node: Node, aliases: Aliases, has_blas: bool) -> None:
    """Add the node, or what replaces it, to the builder's region."""
    if isinstance(node, ir.Store):
        node.value = _complex_part(b, node.value) or node.value
    elif isinstance(node, (ir.Map, ir.Reduce)):
        node.args = [_complex_part(b, arg) or arg for arg in node.args]
    if isinstance(node, ir.Matmul) and has_blas and _is_stack_of_vectors(node):
        _matmul_of_stacked_vectors(b, node)
    elif isinstance(node, ir.Matmul) and _is_better_as_loops(b, node, has_blas):
        _matmul_as_reduction(b, node)
    elif isinstance(node, ir.Concat) and not _is_good_index_map(node):
        _concat_as_stores(b, node)
    else:
        if isinstance(node, ir.Nonzero) and not node.mask.array.is_dense():
            node.mask = _copy(b, node.mask)
        elif isinstance(node, ir.Scatter):
            node.value, *node.indices = (
                _copy(b, arg) if arg.is_array and aliases.may_overlap(arg, node.array) else arg
                for arg in (node.value, *node.indices)
            )
        b.add(node)


def _copy(b: Builder, array: Value) -> Value:
    return b.map("identity", [array], array.dtype)


def _complex_part(b: Builder, operand: Value) -> Value | None:
    """`z.real` or `z.imag` as a function of z, which unlike a view of its memory can be fused."""
    if not operand.is_array or operand.root.dtype.kind != "c":
        return None
    (part, index_map), whole = view_source(operand), operand.root.array
    type_ = part.array
    if type_.dtype != np.finfo(whole.dtype).dtype or type_.shape != whole.shape:
        return None
    if type_.offset not in (0, 1) or type_.strides != tuple(2 * step for step in whole.strides):
        return None
    numbers = b.view(operand.root, operand.shape, index_map)
    fn = "imag" if type_.offset else "real"
    return b.map(fn, [numbers], type_.dtype, axis_order(operand.array))


def _vectors_and_matrix(node: ir.Matmul) -> tuple[Value, Value]:
    return (node.left, node.right) if node.left.shape[-2] == 1 else (node.right, node.left)


def _is_stack_of_vectors(node: ir.Matmul) -> bool:
    """Whether many rows, or many columns, are each multiplied by the same matrix."""
    shape, matrix = node.result.shape, _vectors_and_matrix(node)[1].array
    if len(shape) < 3 or 1 not in shape[-2:] or matrix.strides[-3] != 0:
        return False
    is_plain = matrix.dtype.char in "fdFD" and node.absorbing is None
    return is_plain and min(map(estimate, matrix.shape[-3:])) >= tuning.STACKED_SIDE


def _matmul_of_stacked_vectors(b: Builder, node: ir.Matmul) -> None:
    """The vectors become the rows of one matrix."""
    vectors, matrix = _vectors_and_matrix(node)
    *batch, stack, rows, columns = range(vectors.array.ndim)
    is_row = vectors is node.left and vectors.shape[rows] == 1
    terms, results = (rows, columns) if is_row else (columns, rows)
    left = b.permute(vectors, [*batch, stack, results])
    product = b.matmul(left, b.permute(matrix, [*batch, terms, results]))
    axes = [*batch, stack, *((None, rows) if is_row else (rows, None))]
    b.add(ir.Map([b.permute(product, axes)], node.results, fn="identity"))


def _is_better_as_loops(b: Builder, node: ir.Matmul, has_blas: bool) -> bool:
    """BLAS wins only by reusing operands, which needs two axes that are not tiny."""
    sides, dtype = (*node.left.shape[-2:], node.right.shape[-1]), node.left.dtype
    if node.is_narrow:
        return False
    if has_blas and (_has_short_rows(node) or _has_tiny_factor(node)):
        return True
    if not (1 in sides or is_tiny(sides) or dtype.kind not in "fc"):
        return False
    return not (has_blas and _suits_gemv(b, node))


def _has_short_rows(node: ir.Matmul) -> bool:
    """Whether it is small, and each row of its result is about one vector."""
    sides = *node.left.shape[-2:], node.right.shape[-1]
    return (
        all(isinstance(side, int) and side <= tuning.SHORT_PRODUCT_SIDE for side in sides)
        and estimate(sides[-1]) >= tuning.SHORT_LANES_FROM
        and node.right.array.strides[-1] == node.result.array.strides[-1] == 1
    )


def _has_tiny_factor(node: ir.Matmul) -> bool:
    """Whether it only mixes the few components of many points, or sums their products."""
    rows, inner, columns = (
        shapes.value_range(side)[1] for side in (*node.left.shape[-2:], node.right.shape[-1])
    )
    if rows > tuning.TINY_AXIS and columns > tuning.SHORT_AXIS:
        return False
    first, second, _ = sorted((rows, inner, columns))
    reals = first * second * (2 if node.result.dtype.kind == "c" else 1)
    return second <= tuning.TINY_AXIS and reals <= tuning.TINY_FACTOR


def _suits_gemv(b: Builder, node: ir.Matmul) -> bool:
    """Whether it only streams a stored matrix past a vector. BLAS takes several rows at once."""
    left, right = node.left, node.right
    operand = left if right.shape[-1] == 1 else right
    matrix = operand.array
    if matrix.dtype.char not in "fdFD" or matrix.ndim > 2 or 1 not in matrix.strides:
        return False
    fastest = matrix.strides.index(1)
    length, lines = estimate(matrix.shape[fastest]), estimate(matrix.shape[1 - fastest])
    if node.is_block:
        is_large = True
    elif matrix.dtype.kind == "c":
        is_large = min(length, lines) >= 8 and length * lines >= tuning.GEMV_FROM // 64
    else:
        is_large = length >= 128 and lines >= 16 and length * lines >= tuning.GEMV_FROM
    if not is_large or estimate(matrix.strides[1 - fastest]) < length:
        return False
    maker = operand.root.node
    return not (isinstance(maker, ir.Inlinable) and maker in b.scope.region.nodes)


def _matmul_as_reduction(b: Builder, node: ir.Matmul) -> None:
    left, right = node.left, node.right
    batch = list(range(left.array.ndim - 2))
    rows, inner, columns = len(batch), len(batch) + 1, len(batch) + 2
    shape = (*left.shape, right.shape[-1])
    factors = [
        b.permute(left, [*batch, rows, inner, None], shape),
        b.permute(right, [*batch, None, rows, inner], shape),
    ]
    # Follow the memory of the matrix that has two long sides.
    leader = factors[0] if shape[columns] == 1 else factors[1]
    order = batch + [axis for axis in axis_order(leader.array) if axis not in batch]
    times, plus = ("bitwise_and", "bitwise_or") if left.dtype.kind == "b" else ("multiply", "add")
    products = b.map(times, factors, left.dtype, order)
    if node.absorbing is not None:
        products = b.map("absorb", [factors[node.absorbing], products], left.dtype, order)
    b.add(ir.Reduce([products], node.results, fn=plus, axes=(inner,)))


def _is_good_index_map(node: ir.Concat) -> bool:
    """Whether choosing the part per element costs next to nothing in the users' loops."""
    axis, type_ = node.axis, node.result.array
    length = type_.shape[axis]
    if is_tiny(type_.shape):
        return False
    if isinstance(length, int) and length <= tuning.MEDIUM_AXIS:
        return True
    if len(node.parts) > tuning.MAX_INLINED_PARTS:
        return False
    if axis != axis_order(type_)[-1]:
        return True
    widths = [part.shape[axis] for part in node.parts]
    widest = max(range(len(widths)), key=lambda part: estimate(widths[part]))
    return is_thin(sum(widths[:widest])) and is_thin(sum(widths[widest + 1 :]))


def _concat_as_stores(b: Builder, node: ir.Concat) -> None:
    result, axis = node.result, node.axis
    b.allocate(result)
    start: Size = 0
    for part in node.parts:
        starts = tuple(start if k == axis else 0 for k in range(result.array.ndim))
        b.store(b.view(result, part.shape, ViewMap.box(starts)), part)
        start = start + part.shape[axis]
