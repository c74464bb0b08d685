"""Splitting a loop around the one iteration that writes what all the others read.

In Floyd and Warshall's algorithm or a Gauss-Jordan elimination, each row is updated from row `k`,
which is itself among them. The rows before it are independent, and so are those after it. The three
parts are turns of one more loop, so the body is compiled only once.

In a row of single elements, the parts' ends would cost more than their work. But there the pivot
seldom changes anything, as a trial of it can tell beforehand. The whole row is then one part.
"""

from __future__ import annotations

import numpy as np

from framejit import ir, shapes
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.dependence import Access
from framejit.ir import PY_BOOL, PY_INT, Builder, Region, ScalarType, Value, size_of
from framejit.ir.dataflow import nodes_within
from framejit.ir.rewrite import replace_uses
from framejit.shapes import Size

_ON_ELEMENTS = (ir.PureScalar, ir.AnyView, ir.Load, ir.Put, ir.If, ir.Block, ir.Jump, ir.Checkpoint)


def pivots_of(write: Access, other: Access, index: Value, inner: set[Value]) -> list[Size]:
    """Iterations, each of which is the only one whose write can meet the other access."""
    found = []
    pairs = zip(write.indices, other.indices, strict=True) if write.base is other.base else ()
    for mine, theirs in pairs:
        slope, rest = shapes.split_linear(mine, index) or (0, 0)
        symbols = shapes.free_symbols(rest, theirs)
        if slope in (1, -1) and all(type(x) is Value and x not in inner for x in symbols):
            found.append(slope * (theirs - rest))
    return [pivot for pivot in found if shapes.fits_int64(pivot)]


def split_at(b: Builder, region: Region, loop: ir.For, pivot: Size) -> Region:
    """Makes the loop cover one part, and returns the region that it is then in."""
    body, index = loop.body, loop.index

    def one_part(part: Value, _: list[Value]) -> list[Value]:
        is_first, is_last = (b.compare("equal", size_of(part), k) for k in (0, 2))

        def choice(*options: Size) -> Size:
            first, middle, last = map(b.size_value, options)
            later = b.scalar("where", [is_last, last, middle], PY_INT)
            return size_of(b.scalar("where", [is_first, first, later], PY_INT))

        start = choice(0, before, through)
        length = b.size_value(choice(before, through - before, count - through))
        if length.node:
            length.at_most = count, count - start
        loop.count, body.params[0] = length, b.loop_index(size_of(length))
        with b.rebuilding(body) as nodes:
            position = b.size_value(start + size_of(loop.index))
            body.nodes += nodes
        replace_uses(body, {index: position})
        b.add(loop)
        parts.append(b.scope.region)
        return []

    parts: list[Region] = []
    with b.inserting(region, loop, replace=True):
        count = b.size_function("maximum", size_of(loop.count), 0)
        before, through = (
            b.size_function("maximum", b.size_function("minimum", pivot, count - k) + k, 0)
            for k in (0, 1)
        )
        turns: Size = 3
        if all(isinstance(node, _ON_ELEMENTS) for node in body.walk()):
            has_pivot = b.compare("less", before, through)
            (is_idle,) = b.branch(
                has_pivot, lambda: _changes_nothing(b, loop, before), lambda: [b.const(True)]
            )
            turns, before = (
                size_of(b.scalar("where", [is_idle, *map(b.size_value, options)], PY_INT))
                for options in ((1, 3), (count, before))
            )
            loop.trips = max(estimate(count), 1)
        b.for_loop(turns, [], one_part, rolled=True, trips=1 if loop.trips else None)
    return parts[0]


def _changes_nothing(b: Builder, loop: ir.For, iteration: Size) -> list[Value]:
    """Runs an iteration without its writes, up to one that would change an element's bits."""
    from framejit.compiler.passes.recurrences.copies import Copy

    block = ir.Block([], [Value(PY_BOOL)], regions=[Region()])
    with b.inside(b.new_scope(block.body)):
        Copy(b, {}).add_iteration(loop, iteration)
        b.jump(ir.Break, block, [b.const(True)])
    for region, put in nodes_within(block.body, ir.Put):
        with b.inserting(region, put, replace=True):
            differs: Value = b.const(True)
            if put.value.dtype.kind != "c":
                bits = ScalarType(np.dtype(f"u{put.value.dtype.itemsize}"))
                both = b.load(put.array, put.indices), put.value
                differs = b.scalar(
                    "not_equal", [b.scalar("bitcast", [x], bits) for x in both], PY_BOOL
                )
            with b.when(differs, rare=True):
                b.jump(ir.Break, block, [b.const(False)])
    return b.add(block).results
