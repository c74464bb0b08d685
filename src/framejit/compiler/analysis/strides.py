"""How loops move through memory: the best order for an array, and the steps of a nest."""

from __future__ import annotations

import math
from collections.abc import Iterable, Set

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.ir import ArrayType, Node, Value, size_of
from framejit.ir.dataflow import walk
from framejit.shapes import Size


def axis_order(type_: ArrayType) -> list[int]:
    """The axes from slowest to fastest. Those that do not move through memory come first."""

    def pace(axis: int) -> float:
        stride = abs(estimate(type_.strides[axis]))
        return -stride if stride and type_.shape[axis] != 1 else float("-inf")

    return sorted(range(type_.ndim), key=pace)


def is_tiny(shape: tuple[object, ...]) -> bool:
    """Whether operations over this shape are written out element by element."""
    short = [extent for extent in shape if isinstance(extent, int) and extent <= tuning.TINY_AXIS]
    return len(short) == len(shape) and math.prod(short) <= tuning.TINY_ELEMENTS


def is_thin(width: object) -> bool:
    return isinstance(width, int) and width <= tuning.THIN_BORDER


def square_side(dtype: ir.DType) -> int:
    """Of the squares in which such elements are transposed, or 0 if they are not."""
    is_plain = dtype.kind in "fiu" and dtype.itemsize in (4, 8)
    return tuning.SQUARE_BYTES // dtype.itemsize if is_plain else 0


def varying_with(index: Value, nodes: Iterable[Node]) -> set[Value]:
    """The values that change with an index. Inner parameters and results are assumed to."""
    varying = {index}
    for node in walk(nodes):
        if isinstance(node, ir.Structured):
            varying.update(node.results, node.body.params[isinstance(node, ir.CountedLoop) :])
        elif not varying.isdisjoint(node.args):
            varying.update(node.results)
    return varying


def varying_values(loop: ir.CountedLoop) -> set[Value]:
    return varying_with(loop.index, loop.body.nodes)


def stride_along(offset: Size, index: Value, varying: Set[Value]) -> Size | None:
    """How far an offset moves as the index advances by one, or None if that is irregular."""
    parts = shapes.split_linear(offset, index)
    return parts[0] if parts and varying.isdisjoint(shapes.free_symbols(*parts)) else None


def count_accesses(loop: ir.CountedLoop, nodes: Iterable[Node]) -> tuple[int, int]:
    """How many of these nodes access memory contiguously along the loop, and how many jump."""
    index, varying = loop.index, varying_values(loop)
    offsets = [n.offset for n in nodes if isinstance(n, ir.AtOffset) and n.offset in varying]
    strides = [stride_along(size_of(offset), index, varying) for offset in offsets]
    contiguous = sum(isinstance(s, int) and abs(s) <= tuning.NEAR_STRIDE for s in strides)
    return contiguous, len(strides) - contiguous
