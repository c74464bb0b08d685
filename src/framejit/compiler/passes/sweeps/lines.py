"""What a run reads and writes along the lines of its arrays.

A block that works on a buffer need not fill it first if the run writes each element before it reads
it. It copies back just the elements that the program wrote, since another thread may own the rest.
"""

from __future__ import annotations

from collections.abc import Iterator
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler.analysis.cost import estimate, likely_trips
from framejit.compiler.analysis.dependence import Axis, access_to, whole
from framejit.compiler.passes.sweeps.runs import STATEMENTS, Run, arrays_of
from framejit.ir import Node, Value, size_of
from framejit.ir.dataflow import defined_within
from framejit.shapes import Size

Interval = tuple[Size, Size]  # from the first up to the last, which is left out


class _Span(NamedTuple):
    """The positions that one operand takes on the line, in their order."""

    first: Size
    step: int
    length: Size
    is_stepped: bool  # whether it takes one in each iteration

    def interval(self, count: Size) -> Interval:
        """Of so many of its first positions."""
        start = self.first if self.step > 0 else self.first + 1 - count
        return start, start + count


class Line:
    """Of a root that has one axis besides the lanes."""

    def __init__(self, axis: int) -> None:
        self.axis = axis
        self.touches = 0  # about how many elements, by the operand that has the most
        self.reads_old_values = False
        self.written: list[Interval] | None = []  # None unless they are known exactly

    def read(self, span: _Span | None, stepped: list[tuple[_Span, bool]]) -> None:
        """`stepped` has its loop's writes, each with whether it comes before the read."""
        if span is None or self.written is None:
            self.reads_old_values = True
            return
        count = span.length
        for write, is_earlier in stepped if span.is_stepped else ():
            lead = (write.first - span.first) * span.step
            if write.step == span.step and isinstance(lead, int) and lead >= 1 - is_earlier:
                count = min(lead, count) if isinstance(count, int) else lead
        start, end = span.interval(count)
        if count != 0 and not any(_ascend(a, start) and _ascend(end, b) for a, b in self.written):
            self.reads_old_values = True

    def write(self, span: _Span | None) -> None:
        if span is None or self.written is None:
            self.written = None
            return
        new, apart = span.interval(span.length), []
        for old in self.written:
            if union := _union(old, new):
                new = union
            else:
                apart.append(old)
        self.written = [*apart, new]


def _ascend(a: Size, b: Size) -> bool:
    return shapes.value_range(b - a)[0] >= 0


def _union(a: Interval, b: Interval) -> Interval | None:
    starts = [x[0] for x, other in ((a, b), (b, a)) if _ascend(x[0], other[0])]
    ends = [x[1] for x, other in ((a, b), (b, a)) if _ascend(other[1], x[1])]
    touch = _ascend(a[0], b[1]) and _ascend(b[0], a[1])
    return (starts[0], ends[0]) if starts and ends and touch else None


def lines_of(run: Run) -> dict[Value, Line]:
    """Of the roots that have their lanes on the same axes at every access."""
    lines: dict[Value, Line] = {}
    for root, placements in run.placements.items():
        axes = {placement and placement.axes for placement in placements}
        if len(axes) == 1 and (lanes := axes.pop()) and root.array.ndim == len(lanes) + 1:
            lines[root] = Line(next(k for k in range(root.array.ndim) if k not in lanes))
    for node in run.work:
        uses = [*_uses(lines, node)]
        writes = [(k, line, span) for k, (line, span, is_write) in enumerate(uses) if is_write]
        for position, (line, span, is_write) in enumerate(uses):
            if not is_write:
                own = ((x, k < position) for k, its, x in writes if its is line)
                line.read(span, [(x, is_earlier) for x, is_earlier in own if x and x.is_stepped])
        for _, line, span in writes:
            line.write(span)
    return lines


def _uses(lines: dict[Value, Line], node: Node) -> Iterator[tuple[Line, _Span | None, bool]]:
    """Those of a statement or a loop, in order, each with whether it writes."""
    loop = node if isinstance(node, ir.For) else None
    inner = defined_within(loop) if loop else set()
    for statement in (x for x in node.walk() if isinstance(x, STATEMENTS)):
        *operands, _ = arrays = arrays_of(statement)
        is_masked = isinstance(statement, ir.Store) and bool(statement.masks)
        for position, array in enumerate(arrays):
            if (line := lines.get(array.root)) is None:
                continue
            is_write = position == len(operands)
            span = _span(access_to(array, whole(array.shape)).indices[line.axis], loop, inner)
            touches = estimate(span.length) if span else likely_trips(loop) if loop else 0
            line.touches = max(line.touches, touches)
            yield line, None if is_write and is_masked else span, is_write


def _span(index: Size, loop: ir.For | None, inner: set[Value]) -> _Span | None:
    moving = [x for x in shapes.free_symbols(index) if x in inner or isinstance(x, Axis)]
    is_stepped = loop is not None and moving == [loop.index]
    if loop and not _ascend(0 if is_stepped else 1, size_of(loop.count)):
        return None
    if not moving:
        return _Span(index, 1, 1, False)
    step, first = shapes.split_linear(index, moving[0]) or (0, 0)
    if len(moving) > 1 or not isinstance(step, int) or abs(step) != 1:
        return None
    if loop and is_stepped:
        return _Span(first, step, size_of(loop.count), True)
    axis = moving[0]
    if isinstance(axis, Axis) and inner.isdisjoint(shapes.free_symbols(axis.extent)):
        return _Span(first, step, axis.extent, False)
    return None
