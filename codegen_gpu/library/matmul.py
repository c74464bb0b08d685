"""Matrix products: the vendor's BLAS where it takes the layout, and otherwise a tiled kernel."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from functools import partial

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.tiles.global_tensors import aligned
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.passes.narrow_products import suits_tensor_cores
from framejit.ir import ScalarType, Value
from framejit.ir.types import computed_dtype
from framejit.shapes import Size

# cuBLAS's codes for a dtype, and for the precision that it is accumulated in.
_BLAS_TYPES = {
    "float32": (0, 68),
    "float64": (1, 70),
    "float16": (2, 68),
    "complex64": (4, 68),
    "complex128": (5, 70),
    "bfloat16": (14, 68),
}
_TF32 = 77
_SIDE, _SHARE, _DEPTH = 16, 4, 16  # threads, elements per thread, and terms, along a tile's side
_TILE = _SIDE * _SHARE


def plan_matmul(b: KernelBuilder, node: ir.Matmul) -> None:
    """For a product that `product_fusion.py` has not taken."""
    left, right, result = node.left, node.right, node.result
    b.allocate(result)
    if b.target.has_blas and result.dtype.char in "fd" and not _has_blas_types(b, left, result):
        # An old chip's BLAS is still faster than our tiles, even after two copies.
        copies = (aligned(b, x.root, x.array, result.dtype) for x in (left, right))
        left, right = (b.strided(*copy) for copy in copies)
    if layouts := _blas_layouts(b, left, right, result):
        is_tf32 = b.target.has_tf32 and left.dtype == np.float32 and suits_tensor_cores(node)
        _by_blas(b, left, right, result, layouts, is_tf32)
    else:
        _by_tiles(b, left, right, result)
    if node.absorbing is not None:
        _redo_nans(b, left, right, result, node.absorbing)


def _redo_nans(b: KernelBuilder, left: Value, right: Value, result: Value, absorbing: int) -> None:
    """Sum each NaN of a product again without its absorbed terms. The host need not wait."""
    dtype = result.dtype
    with b.teams("matmul", result.array.size) as (number, _):
        *position, row, column = b.unflatten(number, result.shape)
        offset = result.array.offset_of([*position, row, column])

        def add_term(k: Size, sums: Sequence[Value]) -> list[Value]:
            places = (left, [*position, row, k]), (right, [*position, k, column])
            factors = [b.read_element(*place) for place in places]
            term = b.combine("absorb", factors[absorbing], b.combine("multiply", *factors))
            return [b.combine("add", sums[0], term)]

        with b.when(b.scalar("isnan", b.read(result, offset, dtype), ScalarType(np.dtype(bool)))):
            b.write(result, offset, *b.rolled(left.shape[-1], [b.const(dtype.type(0))], add_term))


def _leading(b: KernelBuilder, shape: Sequence[Size], strides: Sequence[Size]) -> Size | None:
    """The distance between a matrix's rows, if each is contiguous and they do not overlap."""
    (rows, columns), (down, along) = shape, strides
    if along != 1 and columns != 1:
        return None
    return columns if rows == 1 else down if b.proves(down - columns) else None


def _has_blas_types(b: KernelBuilder, operand: Value, result: Value) -> bool:
    name = operand.dtype.name
    is_known = name in _BLAS_TYPES and (name != "bfloat16" or b.target.has_mma)
    return is_known and result.dtype in (operand.dtype, computed_dtype(operand.dtype))


def _blas_layouts(
    b: KernelBuilder, left: Value, right: Value, result: Value
) -> list[tuple[Size, bool]] | None:
    """For the result and the operands: the leading dimension, and whether it is transposed."""
    if not (b.target.has_blas and _has_blas_types(b, left, result)):
        return None
    layouts = []
    for x in (result, left, right):
        shape, strides = x.shape[-2:], x.array.strides[-2:]
        plain = _leading(b, shape, strides)
        found = _leading(b, shape[::-1], strides[::-1]) if plain is None else plain
        if found is None or (plain is None and x is result):
            return None
        layouts.append((found, plain is None))
    return layouts


def blas_takes(b: KernelBuilder, node: ir.Matmul) -> bool:
    return _blas_layouts(b, node.left, node.right, node.result) is not None


def _by_blas(
    b: KernelBuilder,
    left: Value,
    right: Value,
    result: Value,
    layouts: list[tuple[Size, bool]],
    is_tf32: bool,
) -> None:
    # The trailing batch axes that move through all three in a straight line are one call.
    arrays, batch = (result, left, right), result.shape[:-2]
    looped = len(batch)
    together: Size = 1
    steps: list[Size] = [0] * 3
    while looped:
        moves = [x.array.strides[looped - 1] for x in arrays]
        if together == 1 and all(map(b.proves, moves)):
            steps = moves
        elif batch[looped - 1] != 1 and moves != [step * together for step in steps]:
            break
        looped, together = looped - 1, together * batch[looped - 1]
    with b.counting(shapes.product(batch[:looped])) as number:
        position = b.unflatten(number, batch[:looped]) + [0] * (len(batch) - looped + 2)
        sizes = [together, *left.shape[-2:], right.shape[-1]]
        for x, (apart, _), step in zip(arrays, layouts, steps, strict=True):
            sizes += x.array.offset_of(position) * x.dtype.itemsize, apart, step
        operands = [*(x.root for x in arrays), *map(b.size_value, sizes)]
        gemm = gpu_ops.Gemm(operands, dtype=left.dtype, result_dtype=result.dtype, is_tf32=is_tf32)
        _, gemm.left_transposed, gemm.right_transposed = (layout[1] for layout in layouts)
        b.add(gemm)


def blas_arguments(node: gpu_ops.Gemm, slot: Callable[[Value], int]) -> list[Value | int]:
    """A `Product` of csrc/session.c. BLAS is column-major, so it takes the right operand first."""
    type_, precision = _BLAS_TYPES[node.dtype.name]
    return [
        *map(slot, (node.right, node.left, node.array)),
        *(node.right_start, node.left_start, node.start),
        *(type_, _BLAS_TYPES[node.result_dtype.name][0], _TF32 if node.is_tf32 else precision),
        *(node.columns, node.rows, node.depth),
        *(node.right_transposed, node.right_leading, node.left_transposed, node.left_leading),
        *(node.leading, node.right_step, node.left_step, node.step, node.batch),
    ]


def _by_tiles(b: KernelBuilder, left: Value, right: Value, result: Value) -> None:
    *batch, rows, columns = result.shape
    depth = left.shape[-1]
    dtype = computed_dtype(result.dtype)
    zero = b.const(0, ScalarType(dtype))
    counts = [*batch, b.divide_up(rows, _TILE), b.divide_up(columns, _TILE)]
    with b.launch("matmul", shapes.product(counts)) as number:
        *position, top, first_column = b.unflatten(number, counts)
        top, first_column = top * _TILE, first_column * _TILE
        tiles = [b.local(_DEPTH * (_TILE + 1) * dtype.itemsize, shared=True) for _ in range(2)]
        down, along = b.divide(b.thread, _SIDE), b.remainder(b.thread, _SIDE)

        def element(x: Value, pair: list[Size]) -> list[Value]:
            return [b.converted(b.read_element(x, [*position, *pair]), dtype)]

        def stage(x: Value, tile: Value, start: Size, extent: Size, first_term: Size) -> None:
            """Copy part of an operand to a tile, by terms and then by rows or columns."""
            terms_axis = -1 if tile is tiles[0] else -2
            terms_adjoin = abs(estimate(x.array.strides[terms_axis])) == 1
            term, place = (along, down) if terms_adjoin else (down, along)
            for k in range(0, _TILE, _SIDE):
                pair = [start + place + k, first_term + term]
                tests = [b.compare("less", pair[0], extent), b.compare("less", pair[1], depth)]
                load = partial(element, x, pair if terms_axis == -1 else pair[::-1])
                (value,) = b.branch(b.combine("bitwise_and", *tests), load, lambda: [zero])
                b.write(tile, term * (_TILE + 1) + place + k, value)

        def add_term(k: Size, sums: Sequence[Value]) -> list[Value]:
            factors = [
                [b.read(tile, k * (_TILE + 1) + own + j, dtype)[0] for j in range(0, _TILE, _SIDE)]
                for tile, own in zip(tiles, (down, along), strict=True)
            ]
            pairs = [(x, y) for x in factors[0] for y in factors[1]]
            return [
                b.scalar("fma", [x, y, total], ScalarType(dtype))
                if dtype.kind == "f"
                else b.combine("add", total, b.combine("multiply", x, y))
                for (x, y), total in zip(pairs, sums, strict=True)
            ]

        def add_tile(k: Size, sums: Sequence[Value]) -> list[Value]:
            stage(left, tiles[0], top, rows, k * _DEPTH)
            stage(right, tiles[1], first_column, columns, k * _DEPTH)
            b.barrier()
            # Summing each tile apart keeps the rounding error of a long product down.
            parts = b.rolled(_DEPTH, [zero] * len(sums), add_term)
            b.barrier()
            return [b.combine("add", *pair) for pair in zip(sums, parts, strict=True)]

        sums = b.rolled(b.divide_up(depth, _DEPTH), [zero] * _SHARE**2, add_tile)
        for k, total in enumerate(sums):
            row = top + down + k // _SHARE * _SIDE
            column = first_column + along + k % _SHARE * _SIDE
            tests = [b.compare("less", row, rows), b.compare("less", column, columns)]
            with b.when(b.combine("bitwise_and", *tests)):
                b.write_element(result, [*position, row, column], b.converted(total, result.dtype))
