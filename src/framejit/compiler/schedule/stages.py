"""Stages: the units that the scheduler places. Each computes one array, store or reduction.

A stage's axes are either loops, ordered to follow memory, or components: short axes that are
written out, so that the vector loop runs along a long axis and the short one lives in registers.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from functools import cached_property

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis import dependence
from framejit.compiler.analysis.cost import estimate, function_cost
from framejit.compiler.analysis.dependence import Access, Axis, access_to, whole
from framejit.compiler.analysis.strides import axis_order, is_tiny
from framejit.compiler.schedule import element_expressions as exprs
from framejit.compiler.schedule.element_expressions import Expr, Indices
from framejit.ir import PY_BOOL, ArrayType, Const, Node, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.views import view_source
from framejit.shapes import Size


def is_local(symbol: Value) -> bool:
    """Whether a symbol changes from one element of a stage to the next."""
    return isinstance(symbol, Axis | exprs.DataIndex)


class ComputeStage:
    """`target = expr` over `axes` (slowest first), combined by `fn` along the `folded` ones.

    The target is an element of an array, or a scalar result of the node. Where a `mask` is false,
    `expr` is the target's old value, which must not be written back. `expr` has all that it reads.
    """

    def __init__(
        self,
        node: Node,
        axes: Sequence[Axis],
        expr: Expr,
        target: Access | Value,
        folded: Sequence[Axis] = (),
        new_array: Value | None = None,
        mask: Expr | None = None,
    ) -> None:
        self.node, self.axes, self.expr, self.target = node, list(axes), expr, target
        self.folded, self.mask, self.is_jammed = list(folded), mask, False
        self.new_array = new_array  # the target's, if this stage is what makes it
        self.results = [value for value in (target, new_array) if isinstance(value, Value)]
        self.fn = node.fn or "" if isinstance(node, (ir.Reduce, ir.Scan, ir.Scatter)) else ""
        writes = [target] if isinstance(target, Access) else []
        places = [exprs.Index(size) for write in writes for size in write.indices]
        self.parts = [part for part in exprs.subexpressions(expr, *places) if part not in places]
        reads = (Access(x.base, x.indices) for x in self.parts if isinstance(x, exprs.Read))
        self.accesses, self.written = [*dict.fromkeys(reads), *writes], [x.base for x in writes]
        self.components = self._short_axes() if not isinstance(node, (ir.Scan, ir.Scatter)) else []
        self.loops = [axis for axis in self.axes if axis not in self.components]

    @cached_property
    def element_cost(self) -> int:
        calls = [part for part in self.parts if isinstance(part, exprs.Apply)]
        costs = (function_cost(x.fn, [arg.dtype for arg in x.args], x.dtype) for x in calls)
        return 1 + sum(costs) + len(self.parts) - len(calls)

    def cost_below(self, depth: int) -> int:
        """The cost of one iteration of the loop at this depth."""
        extents = (axis.extent for axis in (*self.loops[depth + 1 :], *self.components))
        return self.element_cost * math.prod(map(estimate, extents))

    @property
    def folds_columns(self) -> bool:
        """Whether it reduces across its fastest loop, instead of along it."""
        folded = [axis in self.folded for axis in self.loops]
        return isinstance(self.node, ir.Reduce) and any(folded) and not folded[-1]

    def put_folded_loops_last(self) -> None:
        self.loops.sort(key=lambda axis: axis in self.folded)

    @cached_property
    def uses(self) -> list[Value]:
        """The values of the graph that it needs."""
        sizes = [axis.extent for axis in self.axes]
        for part in self.parts:
            sizes += exprs.sizes_in(part)
        values = [part.value for part in self.parts if isinstance(part, exprs.Invariant)]
        for access in self.accesses:
            sizes += access.indices
            values += (access.base, *access.base.array.symbols)
        return values + [symbol for symbol in shapes.free_symbols(*sizes) if not is_local(symbol)]

    def _short_axes(self) -> list[Axis]:
        if not self.axes:
            return []
        extents = tuple(axis.extent for axis in self.axes)
        room = tuning.MAX_UNROLLED_NODES // len(self.parts)
        if is_tiny(extents) and (count := estimate(shapes.product(extents))) <= room:
            if count <= tuning.SHORT_AXIS or self.element_cost < tuning.TINY_LOOPED_FROM:
                return list(self.axes)
        room, chosen = min(room, tuning.MAX_UNROLLED_ELEMENTS), []
        longest = max(self.axes, key=lambda axis: estimate(axis.extent))
        for axis in reversed(self.axes):
            extent = axis.extent
            if axis is longest or not isinstance(extent, int) or not 0 < extent <= room:
                continue
            fastest = all(later in chosen for later in self.axes[self.axes.index(axis) + 1 :])
            is_short = fastest and extent <= tuning.SHORT_AXIS
            if is_short or (extent <= tuning.MEDIUM_AXIS and self._mixes(axis, fastest)):
                chosen.append(axis)
                room //= extent
        return chosen[::-1]

    def _mixes(self, axis: Axis, fastest: bool) -> bool:
        """Whether writing the axis out lets its elements share work or settles a choice."""
        long_axes = {other for other in self.axes if estimate(other.extent) > tuning.MEDIUM_AXIS}
        for part in self.parts:
            symbols = shapes.free_symbols(*exprs.sizes_in(part))
            if isinstance(part, exprs.Piecewise) and axis in symbols:
                return True
            if isinstance(part, exprs.Read) and axis not in symbols and any(map(is_local, symbols)):
                if fastest or (part.base.node is not None and long_axes.issubset(symbols)):
                    return True
        return axis in self.folded

    def independent_along(self, axis: Axis) -> bool:
        """Whether a scatter's writes differ between any two positions on this axis."""
        assert isinstance(self.target, Access)
        for index in self.target.indices:
            symbol = None if isinstance(index, int) else index.symbol
            if isinstance(symbol, exprs.DataIndex) and isinstance(symbol.expr, exprs.Read):
                if isinstance(symbol.expr.base.node, ir.Nonzero):
                    (index,) = symbol.expr.indices
            if dependence.selects_slice(index, axis, is_local):
                return True
        return False

    def clobbered_reads(self, aliases: Aliases) -> list[exprs.Read]:
        """The reads whose elements it might overwrite before it has read them."""
        write = self.target
        if not isinstance(write, Access) or not self.loops:
            return []

        def is_safe(read: Access) -> bool:
            return (
                not aliases.may_overlap(read.base, write.base)
                or (read.base is write.base and read.indices == write.indices)
                or all(dependence.share_slice(read, write, axis, is_local) for axis in self.loops)
                or dependence.never_meet(read, write, is_local)
            )

        reads = (part for part in self.parts if isinstance(part, exprs.Read))
        return [read for read in reads if not is_safe(Access(read.base, read.indices))]


def _space(type_: ArrayType, order: Sequence[int] | None = None) -> tuple[Indices, list[Axis]]:
    """An index over a whole array, and its axes from slowest to fastest."""
    index = whole(type_.shape)
    ordered = [index[axis] for axis in (axis_order(type_) if order is None else order)]
    return index, [size.symbol for size in ordered if not isinstance(size, int)]


def stages_of(
    node: Node, inlined: set[Value], aliases: Aliases, on_cpu: bool
) -> list[ComputeStage]:
    stages = _stages_of(node, inlined, aliases, on_cpu)
    for stage in filter(_is_tiny_but_complex, stages) if on_cpu else ():
        stage.components, stage.loops = [], list(stage.axes)
    return stages


def _is_tiny_but_complex(stage: ComputeStage) -> bool:
    if stage.loops or stage.expr.dtype.kind != "c":
        return False
    count = math.prod(estimate(axis.extent) for axis in stage.axes)
    return isinstance(stage.node, (ir.Map, ir.Store)) and count >= tuning.TINY_COMPLEX_LOOPED_FROM


def _stages_of(
    node: Node, inlined: set[Value], aliases: Aliases, on_cpu: bool
) -> list[ComputeStage]:
    expander = exprs.Expander(inlined)
    if isinstance(node, ir.Load):
        return [ComputeStage(node, (), expander.definition(node, ()), node.result)]
    if isinstance(node, (ir.Put, ir.Scatter)):
        shape = max((arg.shape for arg in (node.value, *node.indices)), key=len)
        index, axes = _space(ArrayType.dense(node.value.dtype, shape), range(len(shape)))
        position = [expander.position(at, index) for at in node.indices]
        target = access_to(node.array, position, writes=True)
        return [ComputeStage(node, axes, expander.element(node.value, index), target)]
    if isinstance(node, ir.Store):
        return _store_stages(node, expander, aliases)
    result = node.result
    if not isinstance(node, (ir.Reduce, ir.Scan)):
        index, axes = _space(result.array)
        target = access_to(result, index, writes=True)
        return [ComputeStage(node, axes, expander.definition(node, index), target, (), result)]

    stage = _folding(node, expander, *_space(node.source.array))
    if on_cpu and _has_short_lanes(stage):
        _write_out_other_axes(stage)
        return [stage]
    return [(on_cpu and _jammed(stage, expander)) or stage]


def _folding(
    node: ir.Reduce | ir.Scan, expander: exprs.Expander, index: Indices, axes: list[Axis]
) -> ComputeStage:
    result = node.result
    along = node.axes if isinstance(node, ir.Reduce) else (node.axis,)
    folded = shapes.free_symbols(*(index[axis] for axis in along))
    term = expander.element(node.source, index)
    if result.is_scalar:
        return ComputeStage(node, axes, term, result, folded)
    kept = [at for axis, at in enumerate(index) if isinstance(node, ir.Scan) or axis not in along]
    return ComputeStage(node, axes, term, access_to(result, kept, writes=True), folded, result)


def _has_short_lanes(stage: ComputeStage) -> bool:
    """Whether it is like a small matrix product, where a row of results best fills a vector."""
    if not isinstance(stage.node, ir.Reduce) or not stage.axes or stage.axes[-1] in stage.folded:
        return False
    row, dtype = stage.axes[-1], stage.expr.dtype
    if dtype.kind not in "fc" or not isinstance(row.extent, int):
        return False
    if not tuning.SHORT_LANES_FROM <= row.extent <= tuning.MEDIUM_AXIS:
        return False
    if any(isinstance(x, exprs.Piecewise) or exprs.data_indices(x) for x in stage.parts):
        return False
    offsets = [access.base.array.offset_of(access.indices) for access in stage.accesses]

    def moves_by(axis: Axis, most: int, among: list[Size]) -> bool:
        slopes = (shapes.split_linear(offset, axis) for offset in among)
        return all(x and isinstance(x[0], int) and 0 <= x[0] <= most for x in slopes)

    kept = (axis for axis in stage.axes if axis not in stage.folded)
    long = [axis for axis in kept if estimate(axis.extent) > tuning.MEDIUM_AXIS]
    terms = math.prod(estimate(axis.extent) for axis in stage.axes if axis not in long)
    return (
        terms * (4 if dtype.kind == "c" else 1) >= tuning.SHORT_LANES_TERMS
        and moves_by(row, 1, offsets)
        and not any(moves_by(axis, tuning.NEAR_STRIDE, offsets[:-1]) for axis in long)
    )


def _write_out_other_axes(stage: ComputeStage) -> None:
    """As far as there is room; the terms first, so that the sums stay in registers."""
    room, chosen = tuning.SHORT_LANES_UNROLLED, []
    for axis in sorted(stage.axes[-2::-1], key=lambda axis: axis not in stage.folded):
        if isinstance(axis.extent, int) and 0 < axis.extent <= min(room, tuning.MEDIUM_AXIS):
            chosen.append(axis)
            room //= axis.extent
    stage.components = [axis for axis in stage.axes if axis in chosen]
    stage.loops = [axis for axis in stage.axes if axis not in chosen]


def _jammed(stage: ComputeStage, expander: exprs.Expander) -> ComputeStage | None:
    """A reduction across rows that is like a matrix product, with a few rows of results at once.

    Their totals hide each other's latency, and what they all read is loaded once.
    """
    node, axes = stage.node, stage.axes
    if not isinstance(node, ir.Reduce) or not axes or axes[-1] in stage.folded:
        return None
    terms = math.prod(estimate(axis.extent) for axis in stage.folded)
    if terms < tuning.JAMMED_TERMS_FROM or stage.element_cost > tuning.MAX_JAMMED_COST:
        return None
    read = [shapes.free_symbols(*x.indices) for x in stage.parts if isinstance(x, exprs.Read)]
    vectors = [symbols for symbols in read if axes[-1] in symbols]
    if not vectors or estimate(axes[-1].extent) <= tuning.MEDIUM_AXIS:
        return None
    index, axes = _space(node.source.array)
    for position, (old, axis) in enumerate(zip(stage.axes, axes, strict=True)):
        if old in stage.folded or not isinstance(extent := axis.extent, int):
            continue
        height = next((k for k in tuning.JAMMED_ROWS if extent and extent % k == 0), None)
        if height and not any(old in symbols for symbols in vectors):
            strip, row = whole((extent // height, height))
            index = tuple(shapes.substitute(at, {axis: height * strip + row}) for at in index)
            axes[position : position + 1] = shapes.free_symbols(strip, row)
            jammed = _folding(node, expander, index, axes)
            jammed.components, jammed.is_jammed = shapes.free_symbols(row), True
            jammed.loops = [each for each in axes if each not in jammed.components]
            return jammed
    return None


def _store_stages(node: ir.Store, expander: exprs.Expander, aliases: Aliases) -> list[ComputeStage]:
    destination = node.array
    if node.padded and not (stage := _padded(node, expander)).clobbered_reads(aliases):
        return [stage]
    index, axes = _space(destination.array)
    target = access_to(destination, index, writes=True)
    operands = [expander.element(operand, index) for operand in (node.value, *node.masks)]

    def storing(value: Expr, mask: Expr | None = None) -> ComputeStage:
        if mask is not None:
            old = exprs.Read(target.base, target.indices)
            value = exprs.Apply("where", (mask, value, old), destination.dtype)
        return ComputeStage(node, axes, value, target, mask=mask)

    stage = storing(*operands)
    if node.apart or not (clobbered := stage.clobbered_reads(aliases)):
        return [stage]
    spans = [[axis for axis in axes if axis in shapes.free_symbols(*r.indices)] for r in clobbered]
    plain = not any(isinstance(x, exprs.Piecewise) or exprs.data_indices(x) for x in stage.parts)
    if plain and all(len(span) < len(axes) for span in spans):
        # Only rows or columns that are broadcast are in the way: copy those, not the whole result.
        copies = [_set_aside(node, read, span) for read, span in zip(clobbered, spans, strict=True)]
        return [*copies, storing(*operands)]
    order, copies = axis_order(destination.array), []
    for position, expr in enumerate(operands):
        if not set(clobbered).isdisjoint(exprs.subexpressions(expr)):
            temporary = Value(ArrayType.dense(expr.dtype, destination.shape, order))
            written = access_to(temporary, index, writes=True)
            copies.append(ComputeStage(node, axes, expr, written, (), temporary))
            operands[position] = exprs.Read(temporary, index)
    return [*copies, storing(*operands)]


def _padded(node: ir.Store, expander: exprs.Expander) -> ComputeStage:
    """A store into a box, as a stage over the whole array that passes over the rest."""
    base, index_map = view_source(node.array)
    index, axes = _space(base.array)
    box = index_map, node.array.shape, index
    inside, outside = Const(PY_BOOL, True), exprs.Invariant(Const(PY_BOOL, False))
    expr = expander.overlaid(node.value, *box, exprs.Read(base, index))
    mask = expander.overlaid(inside, *box, outside)
    return ComputeStage(node, axes, expr, Access(base, index, writes=True), mask=mask)


def _set_aside(node: Node, read: exprs.Read, axes: list[Axis]) -> ComputeStage:
    """A stage that copies what a read covers. The read is redirected to the copy."""
    copy = Value(ArrayType.dense(read.base.dtype, [axis.extent for axis in axes]))
    original = exprs.Read(read.base, read.indices)
    read.base, read.indices = copy, tuple(map(shapes.SizeExpr.of, axes))
    return ComputeStage(node, axes, original, Access(copy, read.indices, writes=True), (), copy)
