"""Which rows of each array an iteration of a loop nest touches.

A row is all that shares an index on an array's slowest axis, so in three dimensions it is a plane.
The offsets of a nest are flat, and the rows are recovered from them: guessed from the sizes of the
call that is being compiled, and then proved for all sizes.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, likely_size, running_cost
from framejit.compiler.analysis.dependence import Axis
from framejit.compiler.analysis.strides import axis_order, count_accesses
from framejit.ir import Value, size_of
from framejit.ir.dataflow import contains, defined_within
from framejit.shapes import Size, SizeExpr


class RowAccess(NamedTuple):
    root: Value
    row: Size | None  # None if it is not one known row
    writes: bool
    columns: tuple[Size, Size] = 0, 0  # the first and the last that it may touch in that row

    def is_beside(self, other: RowAccess) -> bool:
        """Whether the two keep to different columns of one array."""
        if self.root is not other.root or self.row is None or other.row is None:
            return False
        gaps = self.columns[0] - other.columns[1], other.columns[0] - self.columns[1]
        return any(shapes.value_range(gap)[0] > 0 for gap in gaps)


class Sweep(NamedTuple):
    """A nest that goes down the rows. A flat loop takes `width` iterations for each."""

    loop: ir.Forall
    accesses: dict[ir.AtOffset, RowAccess]  # each with the rows by which it is ahead of the sweep
    height: Size
    width: Size = 1


def row_stride(root: Value) -> Size:
    return root.array.strides[axis_order(root.array)[0]] if root.shape else 0


def row_count(root: Value) -> Size:
    return root.shape[axis_order(root.array)[0]] if root.shape else 1


def has_long_rows(root: Value) -> bool:
    return estimate(row_stride(root)) >= tuning.LONG_ROW


def is_grid(root: Value) -> bool:
    return likely_size(root) >= tuning.FUSED_GRID_FROM and has_long_rows(root)


def is_plain_nest(loop: ir.Forall) -> bool:
    """Whether it is array work that follows memory or an edge, whose loops may be rearranged."""
    if loop.transaction or loop.irregular or loop.vector:
        return False
    if loop.header and shapes.value_range(running_cost([loop]))[1] > tuning.MAX_UNPAUSED_NEST:
        return False
    for node in loop.body.walk():
        if node.target is loop and node is not loop.body.nodes[-1]:
            return False
        if isinstance(node, ir.SerialLoop) or (node.reads and not isinstance(node, ir.AtOffset)):
            return False
        if isinstance(node, ir.Forall) and is_innermost(node) and node.vector is not False:
            inner = list(node.body.walk())
            if count_accesses(node, inner)[1] and count_accesses(loop, inner)[0]:
                return False  # It is for `loop_order` to turn round.
    return True


def is_innermost(loop: ir.Forall) -> bool:
    return not any(contains(node, ir.AnyLoop) for node in loop.body.nodes)


def outer_accesses(loop: ir.Forall) -> list[ir.AtOffset]:
    """Those to the arrays that it does not make for itself."""
    inner = defined_within(loop)
    accesses = (node for node in loop.body.walk() if isinstance(node, ir.AtOffset))
    return [node for node in accesses if node.array.root not in inner]


def _extremes(offset: Size) -> tuple[Size, Size] | None:
    """In terms of what stays the same throughout the call."""
    least, negated = (
        shapes.least_in_terms_of(sign * offset, lambda symbol: symbol.hint is not None)
        for sign in (1, -1)
    )
    return None if least is None or negated is None else (least, -negated)


def _located(node: ir.AtOffset, offset: Size | None, from_either_end: bool = False) -> RowAccess:
    root, writes = node.array.root, isinstance(node, ir.StoreAt)
    stride, count = row_stride(root), row_count(root)
    extremes = None if offset is None else _extremes(offset)
    if extremes is None or node.array.dtype != root.dtype or estimate(stride) <= 0:
        return RowAccess(root, None, writes)
    row: Size = estimate(extremes[0]) // estimate(stride)
    if from_either_end and 2 * estimate(row) >= estimate(count):
        row = count - (estimate(count) - row)
    first, last = (extreme - row * stride for extreme in extremes)
    if any(shapes.value_range(gap)[0] < 0 for gap in (first, stride - 1 - last)):
        return RowAccess(root, None, writes)
    return RowAccess(root, row, writes, (first, last))


def _moving_row(node: ir.AtOffset, index: Value, renamed: Mapping[Value, Size]) -> RowAccess:
    offset = shapes.substitute(size_of(node.offset), renamed)
    slope, rest = shapes.split_linear(offset, index) or (None, 0)
    return _located(node, rest if slope == row_stride(node.array.root) else None)


def sweep_of(loop: ir.Forall) -> Sweep | None:
    """None unless a plain nest goes down the rows of a grid, and may take them one at a time."""
    accesses, count = outer_accesses(loop), size_of(loop.count)
    grids = [node.array.root for node in accesses if is_grid(node.array.root)]
    moving = {node: _moving_row(node, loop.index, {}) for node in accesses if grids}
    known = [access.root for access in moving.values() if access.row is not None]
    if any(map(is_grid, known)):
        # A loop down a column has nothing to lose, but one along vectors too would lose its lanes.
        has_lanes = is_innermost(loop) and not all(map(has_long_rows, known))
        return None if has_lanes else Sweep(loop, moving, count)
    if not grids or not is_innermost(loop):
        return None
    # Short rows would spoil a flat loop's vectors.
    width = row_stride(grids[0])
    is_product = isinstance(width, int) or len(width.terms) == 1  # which is quick to divide by
    if not is_product or not 2 * tuning.LONG_ROW <= estimate(width) < estimate(count):
        return None
    if (height := shapes.exact_quotient(count, width)) is None:
        return None
    row = Axis(height)
    split = {loop.index: SizeExpr.of(row) * width + SizeExpr.of(Axis(width))}
    moving = {node: _moving_row(node, row, split) for node in accesses}
    is_known = any(access.row is not None for access in moving.values())
    return Sweep(loop, moving, height, width) if is_known else None


def fixed_row(node: ir.AtOffset) -> RowAccess:
    """With its row, if that is the same throughout, counted from the nearer end."""
    return _located(node, size_of(node.offset), from_either_end=True)
