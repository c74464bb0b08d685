"""The indices on an array's slowest axes, recovered from the flat offset of an access in a nest.

An offset is split by a guess from the sizes of the call that is being compiled. What is left has
then to lie within one row for all sizes, or the access has no known coordinates.
"""

from __future__ import annotations

import functools
from collections.abc import Iterable, Iterator, Sequence

from framejit import ir, shapes
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.strides import axis_order
from framejit.ir import Graph, Node, Value, size_of
from framejit.ir.ranges import relation_of
from framejit.shapes import Facts, Size, SizeExpr
from framejit.shapes.size import from_terms


def axes_of(root: Value) -> list[tuple[Size, Size]]:
    """The extent and the stride of each, from the slowest. It has none unless it is gapless."""
    array = root.array
    order = axis_order(array)
    axes = [(array.shape[k], array.strides[k]) for k in order if array.shape[k] != 1]
    return axes if array.is_dense(order) else []


def guarded_facts(graph: Graph) -> Facts:
    guards = (node for node in graph.prologue.nodes if isinstance(node, ir.Guard))
    sizes = (size for guard in guards for size in relation_of(guard.condition, True))
    return functools.reduce(Facts.with_nonnegative, sizes, Facts())


def accesses_in(
    nodes: Iterable[Node], facts: Facts | None = None
) -> Iterator[tuple[ir.AtOffset, Facts]]:
    """Each with what the branches around it say of the sizes."""
    facts = facts or Facts()
    for node in nodes:
        if isinstance(node, ir.AtOffset):
            yield node, facts
        for region in node.regions:
            known = facts
            if isinstance(node, ir.If):
                for size in relation_of(node.condition, region is node.body):
                    known = known.with_nonnegative(size)
            yield from accesses_in(region.nodes, known)


def coordinates(node: ir.AtOffset, count: int, facts: Facts) -> list[Size] | None:
    """On so many of the slowest axes."""
    axes, rest, found = axes_of(node.array.root), size_of(node.offset), []
    if len(axes) < count or any(estimate(stride) <= 0 for _, stride in axes):
        return None
    for position, (_, stride) in enumerate(axes[:count], 1):
        index, rest = _divided(rest, stride)
        if not _is_within(rest, axes[position:], stride, facts):
            return None
        found.append(index)
    return found


def _divided(offset: Size, stride: Size) -> tuple[Size, Size]:
    quotient: Size = 0
    if isinstance(offset, SizeExpr) and isinstance(stride, int):
        # Each symbol moves by the nearest whole number of rows, as along a diagonal.
        rows = ((key, round(times / stride)) for key, times in offset.terms.items() if key)
        quotient = from_terms(dict(rows))
    elif isinstance(offset, SizeExpr) and isinstance(stride, SizeExpr) and len(stride.terms) == 1:
        terms = (from_terms({key: times}) for key, times in offset.terms.items() if key)
        quotient = sum(
            x for term in terms if (x := shapes.exact_quotient(term, stride)) is not None
        )
    quotient += estimate(offset - quotient * stride) // estimate(stride)
    return quotient, offset - quotient * stride


def _is_within(offset: Size, axes: Sequence[tuple[Size, Size]], size: Size, facts: Facts) -> bool:
    """Of the elements, of which these axes have `size`."""
    if facts.nonnegative(offset) and facts.nonnegative(size - 1 - offset):
        return True
    if len(axes) < 2:
        return False
    extent, stride = axes[0]
    index, rest = _divided(offset, stride)
    return _is_within(index, (), extent, facts) and _is_within(rest, axes[1:], stride, facts)
