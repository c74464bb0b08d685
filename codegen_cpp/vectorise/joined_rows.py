"""Running a stencil over short rows as one long row, with the elements between them masked.

The interior of a plane is rows with a gap of an element or two after each. Row by row, the masked
steps at both ends and the setting up of whole-line loads cost as much as several vectors. Joined,
they are paid once for the plane. Only with mask registers is the mask next to free.
"""

from __future__ import annotations

from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import likely_trips
from framejit.compiler.analysis.strides import varying_with
from framejit.ir import size_of
from framejit.ir.dataflow import defined_within


class JoinedRows(NamedTuple):
    row: ir.Forall  # the inner loop, whose index then runs on through the gaps
    length: int
    stride: int
    likely_trips: int

    def masks(self, lanes: int) -> list[int]:
        """The bits of the lanes that run, by the first one's place in its row."""
        period = (1 << self.length) - 1
        pattern = sum(period << start for start in range(0, self.stride + lanes, self.stride))
        return [pattern >> place & (1 << lanes) - 1 for place in range(self.stride)]


def joined_rows(rows: ir.Forall) -> JoinedRows | None:
    setup = rows.body.nodes[:-1]
    row = setup.pop() if setup else None
    if not isinstance(row, ir.Forall) or not row.vector or rows.results or rows.ordered:
        return None
    work, length = [*setup, *row.body.nodes[:-1]], size_of(row.count)
    if not all(isinstance(node, (ir.Arithmetic, ir.AtOffset)) for node in work):
        return None
    stores = [node for node in work if isinstance(node, ir.StoreAt)]
    if not stores or not isinstance(length, int) or any(x.writes or x.reads for x in setup):
        return None
    stride, _ = shapes.split_linear(size_of(stores[0].offset), rows.index) or (0, 0)
    if not isinstance(stride, int) or not 0 < stride - length <= length * tuning.MAX_GAP_SHARE:
        return None
    is_short = stride * stores[0].array.dtype.itemsize <= tuning.MAX_JOINED_ROW
    if not is_short or likely_trips(rows) < tuning.JOINED_ROWS_FROM:
        return None
    # The indices may go only into offsets, each of which has to run on from row to row.
    flat, inner = size_of(rows.index) * stride + size_of(row.index), defined_within(rows)
    moving = varying_with(rows.index, work) | varying_with(row.index, work)
    places = {rows.index, row.index}
    for node in work:
        if isinstance(node, ir.AtOffset):
            rest = size_of(node.offset) - (flat if node.offset in moving else 0)
            if not inner.isdisjoint(shapes.free_symbols(rest)) or not places.isdisjoint(
                node.args[2:]
            ):
                return None
        elif not places.isdisjoint(node.args):
            if node.as_size() is None:
                return None
            places.add(node.result)
    return JoinedRows(row, length, stride, likely_trips(rows) * stride)
