"""Taking a few rows at once through a nest that transposes.

Its inner loop follows some arrays and goes across the others, where each lane needs an access of
its own. With the body written out for adjacent rows, those accesses are side by side in memory,
and the back end moves them as short vectors. The rows that are left over keep the old nest.
"""

from __future__ import annotations

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import instructions, likely_trips
from framejit.compiler.analysis.strides import square_side, stride_along, varying_values
from framejit.ir import Builder, Node, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import defined_within
from framejit.ir.rewrite import Copier
from framejit.shapes import Size


def rows_at_once(outer: ir.Forall, inner: ir.Forall, aliases: Aliases) -> int:
    """How many rows suit a rectangle of two loops; 0 if it is no light transposition."""
    nodes = _work_of(outer, inner)
    if outer.results or not all(isinstance(x, (ir.Arithmetic, ir.AtOffset)) for x in nodes):
        return 0
    if instructions(nodes) > tuning.MAX_TRANSPOSING_BODY:
        return 0
    loads = [node.array for node in nodes if isinstance(node, ir.LoadAt)]
    stores = [node.array for node in nodes if isinstance(node, ir.StoreAt)]
    by_row, by_column, sides = varying_values(outer), varying_values(inner), set()
    for node in (node for node in nodes if isinstance(node, ir.AtOffset)):
        offset = size_of(node.offset)
        if stride_along(offset, inner.index, by_column) in (-1, 0, 1):
            continue
        if stride_along(offset, outer.index, by_row) != 1:
            return 0
        if aliases.any_overlap([node.array], loads if node.writes else stores):
            return 0
        sides.add(square_side(node.array.dtype))
    side = sides.pop() if len(sides) == 1 else 0
    return side if min(likely_trips(outer), likely_trips(inner)) >= side else 0


def jam_rows(b: Builder, outer: ir.Forall, inner: ir.Forall, side: int) -> None:
    """Leaves a nest over the groups of rows, and adds one for the rest."""
    nodes, row, column = _work_of(outer, inner), outer.index, inner.index
    local = [*(defined_within(outer) - {row, column})]
    rows, columns = b.size_function("maximum", size_of(outer.count), 0), size_of(inner.count)
    groups = b.size_function("floor_divide", rows, side)

    def add_element(i: Size, j: Size) -> None:
        copier = Copier()
        copier.values = {row: b.size_value(i), column: b.size_value(j)}
        copier.declare(local)
        b.scope.region.nodes += map(copier.node, nodes)

    def add_last_row(k: Size) -> None:
        b.forall(columns, lambda j: add_element(groups * side + k, j), vector=False)

    b.origin = outer.origin
    if (left_over := b.size_function("remainder", rows, side)) != 0:
        b.forall(left_over, add_last_row, vector=False)
    outer.count, inner.count = b.size_value(groups), b.size_value(columns)
    outer.body.params, outer.header = [b.loop_index(groups)], None
    outer.body.nodes, inner.body.nodes, end = outer.body.nodes[-2:], [], inner.body.nodes[-1]
    with b.inside(b.new_scope(inner.body, repeats=True)):
        for k in range(side):
            add_element(size_of(outer.index) * side + k, size_of(column))
        b.add(end)


def _work_of(outer: ir.Forall, inner: ir.Forall) -> list[Node]:
    return outer.body.nodes[:-2] + inner.body.nodes[:-1]
