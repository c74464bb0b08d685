"""Taking each block of a grid through several steps of a stencil, while its rows are in cache.

A block cannot go far without its neighbours, so it gives up a few rows on each side with every
stage: it is a *trapezoid*. All the blocks run at once. A second launch then fills the *wedges*
between them, which widen as the blocks have narrowed. Nothing is computed twice, and the work is in
place. Overlapping blocks would save that launch, but would need copies of the arrays.

Within either, a *front* moves down the rows, with each stage a little behind the one before. So the
cache has to hold only a few rows for each stage. Where even those are too much, as the planes of a
large volume are, the second axis is cut too, and there are four launches.
"""

from __future__ import annotations

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis import cost
from framejit.compiler.analysis.coordinates import accesses_in, axes_of
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.footprint import bytes_of
from framejit.compiler.passes.nests.nest_editing import merge_fusions
from framejit.compiler.passes.recurrences.loop_bounds import (
    choice,
    greatest,
    is_less,
    least,
    named,
    rounded_down,
)
from framejit.compiler.passes.steps.rounds import Round, Step, Unsuited, require, run_in_rounds
from framejit.compiler.passes.steps.stages import Stage, stages_of
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Value, dataflow, size_of
from framejit.shapes import Size


class _Lags(NamedTuple):
    """The rows that a block has given up on one side."""

    stages: list[int]  # in its first step
    step: int  # with each further one

    def at(self, step: Size, stage: int) -> Size:
        return step * self.step + self.stages[stage]

    def most(self, steps: int) -> int:
        return (steps - 1) * self.step + max(self.stages)


def _lags(step: Step, stages: Sequence[Stage], axis: int, side: int) -> _Lags:
    """A stage has to stay behind whatever an earlier one must have read or written by then."""

    def gaps(earlier: Stage, later: Stage, same: Callable[[Value], object]) -> Iterator[int]:
        for a, b in itertools.product(earlier.touches, later.touches):
            if (a.writes or b.writes) and same(a.buffer) == same(b.buffer):
                yield side * (b.offsets[axis] - a.offsets[axis])

    def least_lag(stage: Stage, same: Callable[[Value], object]) -> int:
        earlier = zip(stages, lags, strict=False)
        return max([0, *(lag + gap for each, lag in earlier for gap in gaps(each, stage, same))])

    lags: list[int] = []
    for stage in stages:
        lags.append(least_lag(stage, id))
    # In another step a buffer may have any of the names that it takes in turn.
    later = [least_lag(stage, lambda x: step.cycles.get(x, x)) for stage in stages]
    return _Lags(lags, max([0, *(x - lag for x, lag in zip(later, lags, strict=True))]))


class _Plan(NamedTuple):
    stages: list[Stage]
    lags: list[tuple[_Lags, _Lags]]  # at the start and at the end of each axis
    blocks: tuple[int, ...]  # along each axis
    height: int  # of the rows that a stage takes at a time
    steps: int

    def narrowest(self, axis: int) -> int:
        """The width of a block whose wedges just keep apart."""
        return max(sum(side.most(self.steps) for side in self.lags[axis]), 1)


def tile_in_time(b: Builder, step: Step) -> None:
    size = cost.code_size(step.work) * step.period
    require(size <= tuning.MAX_TIME_TILED_NODES, "it would take too long to compile")
    require(_needs_no_more_memory(step), "its arrays would all have to be there at once")
    require(all(step.is_fixed(*new.shape) for new in step.made), "its arrays change their shapes")
    plan = _plan(b, step, 1)
    if plan.steps * max(plan.lags[0][1].step, 1) < tuning.ENOUGH_TILED_ROWS:
        try:
            finer = _plan(b, step, 2)
            plan = finer if finer.steps > tuning.SECOND_AXIS_GAIN * plan.steps else plan
        except Unsuited:
            require(plan.steps, "its rows are too long")
    require(plan.steps >= tuning.MIN_TILED_STEPS, "its blocks would be too narrow")
    run_in_rounds(b, step, plan.steps, lambda each: _Tiles(each, plan).add())
    blocks = " by ".join(map(str, plan.blocks))
    log_verdict(
        step.loop, f"takes {blocks} blocks of its grid through {plan.steps} steps at a time"
    )


def _needs_no_more_memory(step: Step) -> bool:
    """Than NumPy, which has a temporary beside the arrays that are alive together."""
    users = [{x.array.root for x, _ in accesses_in([node])} for node in step.work]
    users.append(set(step.passed.values()))
    lives = [[k for k, used in enumerate(users) if new in used] or [0] for new in step.made]
    alive = max(sum(life[0] <= k <= life[-1] for life in lives) for k in range(len(users)))
    return len(step.made) <= alive + 1


def _plan(b: Builder, step: Step, axes: int) -> _Plan:
    stages = stages_of(b, step, axes)
    lags = [(_lags(step, stages, k, -1), _lags(step, stages, k, 1)) for k in range(axes)]
    extents = []
    for axis in range(axes):
        starts, ends = zip(*(map(estimate, stage.span(axis)) for stage in stages), strict=True)
        extents.append(max(max(ends) - min(starts), 1))
    largest = max((touch.buffer for x in stages for touch in x.touches), key=bytes_of, default=None)
    require(largest, "it has no grid")
    assert largest is not None
    roots = {step.buffer_of(node.array) for node, _ in accesses_in(step.work)} | set(step.following)
    row_bytes = sum(bytes_of(x) for x in roots if 4 * bytes_of(x) >= bytes_of(largest)) / extents[0]
    row_size = estimate(axes_of(largest)[0][1])
    most = min(
        tuning.MAX_TILED_STEPS,
        cost.likely_trips(step.loop),
        tuning.TILED_ROUND_COST // max(estimate(cost.running_cost(step.work)), 1),
    )

    def cut_into(*blocks: int) -> _Plan:
        strips = math.prod(blocks[1:])
        plan = _Plan(stages, lags, blocks, -(-tuning.TILED_VISIT * strips // row_size), 0)
        for steps in range(most - most % step.period, 0, -step.period):
            tried = plan._replace(steps=steps)
            rows = tried.height + lags[0][1].most(steps) + 2
            if rows * row_bytes / strips <= tuning.TILED_BYTES and all(
                count == 1 or count * tried.narrowest(k) < extents[k] + count
                for k, count in enumerate(blocks)
            ):
                return tried
        return plan

    if axes == 1:
        return cut_into(tuning.TIME_BLOCKS)
    strips = (n for n in tuning.TIME_STRIPS if row_size >= n * tuning.NARROWEST_STRIP)
    plans = [cut_into(max(tuning.TIME_BLOCKS // n, 1), n) for n in strips]
    return max(plans, key=lambda plan: plan.steps, default=_Plan(stages, lags, (), 1, 0))


class _Side(NamedTuple):
    """Of a tile: where it starts, and the factor by which each of the two lags moves it."""

    start: Size
    by_first: Size
    by_second: Size


class _Tiles:
    def __init__(self, round_: Round, plan: _Plan) -> None:
        self.b, self.round, self.plan = round_.b, round_, plan
        self.axes = range(len(plan.blocks))

    def add(self) -> None:
        b, plan = self.b, self.plan
        self.starts, self.ends, self.widths, self.counts = [], [], [], []
        for axis, blocks in enumerate(plan.blocks):
            starts, ends = zip(*(stage.span(axis) for stage in plan.stages), strict=True)
            start, end = least(b, *starts), greatest(b, *ends)
            extent = greatest(b, end - start, 1)
            width = greatest(b, rounded_down(b, extent + blocks - 1, blocks), plan.narrowest(axis))
            self.starts.append(start)
            self.ends.append(end)
            self.widths.append(width)
            self.counts.append(b.size_function("floor_divide", extent + width - 1, width))
        b.for_loop(2 ** len(self.axes), [], lambda k, _: self.add_launch(size_of(k)), rolled=True)

    def add_launch(self, number: Size) -> list[Value]:
        """The bits of its number say along which axes it has the wedges."""
        b, work = self.b, self.round.step.work
        wedges = [b.size_function("remainder", rounded_down(b, number, 2**k), 2) for k in self.axes]
        counts = [named(b, count - wedge) for count, wedge in zip(self.counts, wedges, strict=True)]

        def tile(flat: Size) -> None:
            numbers = [flat]
            if len(counts) > 1:
                numbers = [
                    b.size_function(fn, flat, counts[1]) for fn in ("floor_divide", "remainder")
                ]
            self.add_tile([self.sides(k, numbers[k], wedges[k]) for k in self.axes])

        per_step = cost.running_cost(work, self.round.step.inner) * tuning.VECTOR_WORK
        # A wedge has less, but its rows should stay with the threads that have the blocks.
        share = rounded_down(b, per_step, math.prod(self.plan.blocks)) * self.round.count
        launch = b.forall(math.prod(counts), tile, vector=False)
        launch.parallel, launch.trips = True, math.prod(self.plan.blocks)
        with b.inserting(b.scope.region, launch):
            launch.work = b.size_value(share)
        merge_fusions(b.graph, work, launch)
        return []

    def sides(self, axis: int, number: Size, is_wedge: Size) -> tuple[_Side, _Side]:
        b, width = self.b, self.widths[axis]
        end = named(b, self.starts[axis] + (number + 1) * width)
        # The grid's own edges stay where they are.
        has_before = choice(b, is_less(b, 0, number), 1 - is_wedge, 0)
        has_after = choice(b, is_less(b, number + 1, self.counts[axis]), 1 - is_wedge, 0)
        start = named(b, end - width * (1 - is_wedge))
        return _Side(start, has_before, -is_wedge), _Side(end, is_wedge, -has_after)

    def add_tile(self, sides: list[tuple[_Side, _Side]]) -> None:
        b, plan, period = self.b, self.plan, self.round.step.period
        (first, last), (low, high) = (lags.most(plan.steps) for lags in plan.lags[0]), sides[0]
        # A front's rows count as they would without the lag at the end.
        length = high.start + high.by_first * first + (1 + high.by_second) * last - low.start
        periods = rounded_down(b, self.round.count + period - 1, period)

        def one_front(number: Value, _: list[Value]) -> list[Value]:
            front = named(b, low.start + size_of(number) * plan.height)

            def one_period(count: Value, _: list[Value]) -> list[Value]:
                for turn in range(period):
                    step = size_of(count) * period + turn
                    with b.when(is_less(b, step, self.round.count) if turn else b.const(True)):
                        for stage in range(len(plan.stages)):
                            self.add_stage(sides, front, step, turn, stage)
                return []

            return b.for_loop(periods, [], one_period, rolled=True, trips=plan.steps // period)

        fronts = rounded_down(b, length + plan.height - 1, plan.height)
        trips = max(estimate(self.widths[0]) // plan.height, 1)
        b.for_loop(fronts, [], one_front, rolled=True, trips=trips)

    def add_stage(
        self, sides: list[tuple[_Side, _Side]], front: Size, step: Size, turn: int, number: int
    ) -> None:
        b, plan, stage = self.b, self.plan, self.plan.stages[number]
        ranges = []
        for axis in self.axes:
            first, second = (named(b, lags.at(step, number)) for lags in plan.lags[axis])
            low, high = ([x.start + x.by_first * first + x.by_second * second] for x in sides[axis])
            if axis == 0:
                low.append(front - second)
                high.append(front - second + plan.height)
            start, end = stage.span(axis)
            ranges.append((greatest(b, start, *low), least(b, end, *high)))
        indices: dict[Value, Value] = {}

        def add_axis(axis: int) -> None:
            if axis == len(ranges):
                self.round.add(stage.nodes, step, turn, indices)
            elif loop := stage.loops[axis]:
                start, end = ranges[axis]

                def one_row(k: Size) -> None:
                    indices[loop.index] = b.size_value(start - stage.origins[axis] + k)
                    add_axis(axis + 1)

                is_innermost = not any(stage.loops[axis + 1 :]) and not any(
                    isinstance(node, ir.AnyLoop) for node in dataflow.walk(stage.nodes)
                )
                b.origin = loop.origin
                rows = b.forall(end - start, one_row, vector=loop.vector if is_innermost else False)
                share = -(-cost.likely_trips(loop) // plan.blocks[axis])
                rows.trips = share if axis else min(share, plan.height)
            else:
                with b.when(is_less(b, *ranges[axis])):
                    add_axis(axis + 1)

        add_axis(0)
