"""The loop over the blocks of a run's lanes.

Where the lanes of an array lie far apart, a block works on a transposed copy of their lines, so
that every step is a few plain vectors. An array that only hands values from one sweep to the next
never has more than such a buffer. Each element goes through the same operations as before.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.dependence import split_constant
from framejit.compiler.analysis.footprint import Lifetimes, bytes_of, limit_for
from framejit.compiler.analysis.strides import axis_order
from framejit.compiler.passes.candidates import is_sweep
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.compiler.passes.sweeps.lines import Interval, Line, lines_of
from framejit.compiler.passes.sweeps.runs import (
    STATEMENTS,
    Axes,
    Placement,
    Run,
    is_passive,
    placement_of,
)
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Graph, Node, Region, Value, ViewMap
from framejit.ir.aliasing import Aliases
from framejit.ir.views import view_source
from framejit.shapes import Size


def block_sweeps(graph: Graph) -> None:
    aliases, lifetimes = Aliases(graph), Lifetimes(graph.body)
    plans = [*_plans_within(graph.body, aliases, lifetimes)]
    for plan in plans:
        _Blocks(Builder(graph), plan).replace_run()
        for loop in plan.run.loops:
            log_verdict(loop, "takes one block of its arrays at a time through all its sweeps")
    if plans:
        remove_dead_code(graph)


def _plans_within(region: Region, aliases: Aliases, lifetimes: Lifetimes) -> Iterator[_Plan]:
    free, unpolled = 0, 0.0  # the first node that is in no run, and the cost since the last poll
    for position, node in enumerate(nodes := region.nodes):
        if position < free or isinstance(node, ir.Forall):
            continue
        if is_sweep(node) and (plan := _plan_for(node, nodes[free:], aliases, lifetimes)):
            run = plan.run
            gap = nodes[free : nodes.index(run.nodes[0])]
            # A poll between two runs would need all that the first has left in its buffers.
            if free and all(map(is_passive, gap)) and unpolled + plan.cost <= tuning.MAX_RUN_COST:
                run.nodes[:0], unpolled = gap, unpolled + plan.cost
            else:
                unpolled = plan.cost
            free = nodes.index(run.nodes[-1]) + 1
            yield plan
        else:
            for inner in node.regions:
                yield from _plans_within(inner, aliases, lifetimes)


def _plan_for(
    sweep: ir.For, nodes: Sequence[Node], aliases: Aliases, lifetimes: Lifetimes
) -> _Plan | None:
    """With its neighbours, or else alone."""
    for among in (nodes, [sweep]):
        if (run := Run.around(sweep, among, aliases, lifetimes)) is None:
            break
        if (plan := _Plan(run, aliases, lifetimes)).pays():
            return plan
    return None


class _Buffer(NamedTuple):
    """Holds a block's lines of a root."""

    root: Value
    line: Line
    placement: Placement
    margin: int  # further lanes along the fastest axis, for reads of neighbours
    is_turned: bool

    def serves(self, placement: Placement) -> bool:
        *others, gap = (a - b for a, b in zip(placement.starts, self.placement.starts, strict=True))
        return all(x == 0 for x in others) and isinstance(gap, int) and 0 <= gap <= self.margin

    @property
    def bytes_per_lane(self) -> int:
        return shapes.value_range(self.root.shape[self.line.axis])[1] * self.root.dtype.itemsize


class _Plan:
    def __init__(self, run: Run, aliases: Aliases, lifetimes: Lifetimes) -> None:
        self.run, self._aliases, self._lifetimes = run, aliases, lifetimes
        self.region, self.cost = lifetimes.regions[run.nodes[0]], run.cost_per_element(run.work)
        self._span = lifetimes.spans[run.nodes[0]][0], lifetimes.spans[run.nodes[-1]][1]
        stored = {x.root for node in run.nodes for child in node.walk() for x in child.writes}
        made = [node.result for node in run.work if isinstance(node, ir.Inlinable)]
        # These get memory ahead of the run. What else its statements make, each block does.
        self.allocated = [x for x in made if x in stored or not self._ends_within(x)]
        in_blocks = {
            x.result for node in run.work for x in node.walk() if isinstance(x, ir.Inlinable)
        }
        in_blocks.difference_update(self.allocated)
        self._lines = {x: line for x, line in lines_of(run).items() if x not in in_blocks}
        self.buffers = [x for root in self._lines for x in self._buffers_of(root)]
        self.width = self._width()

    def _ends_within(self, root: Value) -> bool:
        is_private = ir.is_fresh(root) and not self._aliases.is_exposed(root)
        return is_private and self._lifetimes.lives[root][1] <= self._span[1]

    def _goes_across(self, root: Value) -> bool:
        """Whether most of its lines are used, and they are what follows memory."""
        line, placement = self._lines[root], self.run.placements[root][0]
        assert placement
        lane, step = (abs(estimate(root.array.strides[k])) for k in (placement.axes[-1], line.axis))
        return lane > step and 2 * line.touches >= estimate(root.shape[line.axis])

    def _buffers_of(self, root: Value) -> list[_Buffer]:
        line, is_turned = self._lines[root], self._goes_across(root)
        placements = [x for x in self.run.placements[root] if x]
        if not is_turned and (line.reads_old_values or not self._ends_within(root)):
            return []
        # A buffer is filled even if no step will run, so it cannot rely on their checks.
        if line.written is None or not all(self._is_in_bounds(root, x) for x in placements):
            return []
        if any(isinstance(origin.node, ir.Undef) for origin in self._aliases.origins(root)):
            return []
        buffers: list[_Buffer] = []
        for placement in sorted(placements, key=lambda x: split_constant(x.starts[-1])[1]):
            for k, buffer in enumerate(buffers):
                if buffer._replace(margin=tuning.THIN_BORDER).serves(placement):
                    margin = estimate(placement.starts[-1] - buffer.placement.starts[-1])
                    buffers[k] = buffer._replace(margin=margin)
                    break
            else:
                buffers.append(_Buffer(root, line, placement, 0, is_turned))
        return buffers

    def _is_in_bounds(self, root: Value, placement: Placement) -> bool:
        spans = zip(placement.axes, placement.starts, self.run.counts, strict=True)
        slacks = (x for k, start, n in spans for x in (start, n, root.shape[k] - start - n))
        return all(shapes.value_range(slack)[0] >= 0 for slack in slacks)

    @property
    def _is_turned(self) -> bool:
        return any(buffer.is_turned for buffer in self.buffers)

    def _width(self) -> int:
        """The lanes of a block, or 0 if none would stay in cache."""
        counts, per_lane = self.run.counts, sum(x.bytes_per_lane for x in self.buffers)
        size = max((x.root.dtype.itemsize for x in self.buffers), default=8)
        choices = tuning.TURNED_BLOCK_BYTES if self._is_turned else tuning.STRAIGHT_BLOCK_BYTES
        *wide, narrow = (max(x // size, 2) for x in choices)
        fitting = tuning.BLOCK_BUFFER_BYTES // max(per_lane, 1)
        lanes = estimate(shapes.product(counts))
        most = min(fitting // 4, lanes // tuning.MIN_BLOCKS, estimate(counts[-1]))
        last_resorts = (narrow, narrow // 2) if self._is_turned else (narrow,)
        widths = [x for x in wide if x <= most] + [x for x in last_resorts if x <= fitting]
        return next(iter(widths), 0)

    def pays(self) -> bool:
        run = self.run
        if not self.width or self.cost > tuning.MAX_RUN_COST:
            return False
        buffered = {buffer.root for buffer in self.buffers}
        if any(self._goes_across(root) for root in self._lines.keys() - buffered):
            return False
        least = tuning.TURNED_RUN_FROM if self._is_turned else tuning.STRAIGHT_RUN_FROM
        is_heavy = self._is_turned and self.cost >= tuning.LONE_SWEEP_FROM
        pays = is_heavy or (len(run.loops) > 1 and bool(buffered))
        return pays and sum(map(bytes_of, self._lines)) >= least and self._keeps_the_peak()

    def _keeps_the_peak(self) -> bool:
        """What it leaves behind is allocated at its start, while all that it reads is there."""
        made = [x.result for x in self.run.nodes if isinstance(x, ir.Empty)] + self.allocated
        left = [root for root in made if not self._ends_within(root)]
        if not left:
            return True
        (first, last), lives = self._span, self._lifetimes.lives
        older = (root for root, life in lives.items() if life[0] < first <= life[1])
        peak = self._lifetimes.numpy_bytes()[first : last + 1].max()
        return sum(map(bytes_of, (*older, *left))) <= limit_for(peak, left)


class _Blocks:
    def __init__(self, b: Builder, plan: _Plan) -> None:
        self.b, self.plan, self.run = b, plan, plan.run
        self.firsts: list[Size] = []  # of the block, on each axis of the lanes
        self.lengths: list[Size] = []
        self.own: dict[Value, Value] = {}  # the block's versions of whole arrays
        self.buffers: list[tuple[_Buffer, Value]] = []

    def replace_run(self) -> None:
        b, nodes, region = self.b, self.run.nodes, self.plan.region
        start, first_loop = region.nodes.index(nodes[0]), self.run.loops[0]
        region.nodes[start : start + len(nodes)] = [first_loop]
        with b.inserting(region, first_loop, replace=True):
            made = {x.result for x in nodes if isinstance(x, ir.Inlinable)}
            for node in nodes:
                if isinstance(node, ir.Inlinable):
                    if node.result in self.plan.allocated:
                        b.allocate(node.result)
                        made.remove(node.result)
                elif isinstance(node, ir.View) and node.result.root in made:
                    continue
                elif is_passive(node) and not isinstance(node, ir.Checkpoint):
                    b.add(node)
            saved = [b.map("identity", [root], root.dtype) for root in self.run.replicated]
            self._loop_over_lanes(saved)

    def _loop_over_lanes(self, saved: list[Value]) -> None:
        b, axis = self.b, len(self.firsts)
        if axis == len(self.run.counts):
            self._block(saved)
            return
        width = self.plan.width if axis == len(self.run.counts) - 1 else 1
        blocks, length_of = b.blocks(self.run.counts[axis], width)

        def block(index: Size) -> None:
            self.firsts.append(index * width)
            self.lengths.append(length_of(index) if width > 1 else 1)
            self._loop_over_lanes(saved)

        b.forall(blocks, block, vector=False)

    def _block(self, saved: list[Value]) -> None:
        b, run = self.b, self.run
        for root, old in zip(run.replicated, saved, strict=True):
            self.own[root] = b.map("identity", [old], old.dtype)
        for buffer in self.plan.buffers:
            self._open(buffer)
        for node in run.work:
            if isinstance(node, ir.For):
                self._steps(node)
            else:
                self._statement(node)
        for buffer, array in self.buffers:
            for interval in buffer.line.written or () if buffer.is_turned else ():
                b.store(*self._twins(buffer, array, interval))
        if run.replicated:
            with b.when(b.compare("equal", sum(self.firsts), 0)):
                for root in run.replicated:
                    b.store(root, self.own[root])

    def _open(self, buffer: _Buffer) -> None:
        b, root, axes = self.b, buffer.root, buffer.placement.axes
        lengths = [1] * (len(axes) - 1) + [self.plan.width + buffer.margin]
        array = b.empty(root.dtype, _with(root.shape, axes, lengths), _lanes_last(root, axes))
        self.buffers.append((buffer, array))
        if buffer.line.reads_old_values:
            b.store(*self._twins(buffer, array, (0, root.shape[buffer.line.axis]))[::-1])

    def _twins(self, buffer: _Buffer, array: Value, interval: Interval) -> tuple[Value, Value]:
        """That part of the block's lines, in the root and in the buffer."""
        (axes, starts), (first, end) = buffer.placement, interval
        lengths = [*self.lengths[:-1], self.lengths[-1] + buffer.margin]
        shape = _with([end - first] * array.array.ndim, axes, lengths)
        lanes = [start + own for start, own in zip(starts, self.firsts, strict=True)]
        there, here = (_with([first] * len(shape), axes, x) for x in (lanes, [0] * len(axes)))
        view = self.b.view
        return view(buffer.root, shape, ViewMap.box(there)), view(array, shape, ViewMap.box(here))

    def _steps(self, loop: ir.For) -> None:
        b, nodes = self.b, loop.body.nodes[:-1]
        steps = ir.For([loop.count], regions=[Region([loop.index])], origin=loop.origin)
        with b.inside(b.new_scope(steps.body, repeats=True)):
            for node in nodes:
                b.origin = node.origin
                if isinstance(node, STATEMENTS):
                    self._statement(node)
                elif isinstance(node, (ir.Load, ir.Put)):
                    node.array = self._view(node.array, ())
                    b.add(node)
                elif isinstance(node, ir.PureScalar):
                    b.add(node)
            b.jump(ir.Continue, steps)
        b.add(steps)

    def _statement(self, node: Node) -> None:
        b, axes = self.b, self.run.axes[node]
        b.origin = node.origin
        args = [self._view(arg, axes) if arg.is_array else arg for arg in node.args]
        if isinstance(node, ir.Store):
            b.store(*args)
            return
        result = node.result
        shape, order = _with(result.shape, axes, self.lengths), _lanes_last(result, axes)
        if isinstance(node, ir.Fill):
            block = b.fill(node.value, shape, order)
        else:
            type_ = ir.ArrayType.dense(result.dtype, shape, order)
            block = b.emit(ir.Map, args, type_, **node.attrs)
        if result in self.plan.allocated:
            b.store(self._view(result, axes), block)
        else:
            self.own[result] = block

    def _view(self, array: Value, axes: Axes) -> Value:
        """The block's part of an operand that has the lanes on these axes."""
        b, (base, index_map) = self.b, view_source(array)
        shape = _with(array.shape, axes, self.lengths[: len(axes)])
        if base in self.own:
            return b.view(self.own[base], shape, index_map)
        for buffer, block in self.buffers:
            if buffer.root is base and (found := placement_of(array, axes, set())):
                if buffer.serves(found):
                    gaps = [
                        a - b for a, b in zip(found.starts, buffer.placement.starts, strict=True)
                    ]
                    starts = tuple(_with(index_map.starts, found.axes, gaps))
                    return b.view(block, shape, ViewMap(starts, index_map.steps))
        firsts = _with([0] * len(shape), axes, self.firsts[: len(axes)])
        return b.view(base, shape, index_map.then(ViewMap.box(firsts)), array.array.writeable)


def _with(sizes: Sequence[Size], axes: Axes, replacements: Sequence[Size]) -> list[Size]:
    new = dict(zip(axes, replacements, strict=True))
    return [new.get(axis, size) for axis, size in enumerate(sizes)]


def _lanes_last(array: Value, axes: Axes) -> list[int]:
    return [*(axis for axis in axis_order(array.array) if axis not in axes), *axes]
