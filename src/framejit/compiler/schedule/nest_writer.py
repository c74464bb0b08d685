"""Writing the loops that `fusion` arranged, with their stages inside."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial, reduce

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.dependence import Access, Axis
from framejit.compiler.analysis.strides import is_thin
from framejit.compiler.schedule.element_expressions import Index, Piecewise
from framejit.compiler.schedule.element_writer import ElementWriter, Position, Settled
from framejit.compiler.schedule.fusion import Placed, SharedLoop
from framejit.compiler.schedule.load_forwarding import ForwardingMemory
from framejit.compiler.schedule.stages import ComputeStage, is_local
from framejit.ir import PY_INT, ArrayType, Region, Value
from framejit.shapes import Size, SizeExpr

Terms = dict[ComputeStage, list[Value]]
_Passed = Sequence[Value] | None  # what an iteration ends with


def points(axes: Sequence[Axis]) -> Iterator[Position]:
    for values in itertools.product(*(range(estimate(axis.extent)) for axis in axes)):
        yield dict(zip(axes, values, strict=True))


def outputs(stage: ComputeStage) -> list[Position]:
    """The components that are not folded away: a stage gives one value for each."""
    return list(points([axis for axis in stage.components if axis not in stage.folded]))


def evaluate(
    memory: ForwardingMemory, stage: ComputeStage, at: Position, settled: Settled | None = None
) -> list[Value]:
    """The stage's value for each of its outputs, at one position of its loops."""
    folded = list(points([axis for axis in stage.components if axis in stage.folded]))
    # NumPy's sums start from +0.0, so a sum of negative zeros is positive.
    from_identity = stage.fn == "add" and not any(axis in stage.folded for axis in stage.loops)
    values = []
    for output in outputs(stage):
        # Each term is combined as soon as it is made, or all would wait in registers.
        terms = (ElementWriter(memory, at | output | p, settled).value(stage.expr) for p in folded)
        is_started = isinstance(stage.node, ir.Reduce) and (from_identity or not folded)
        first = memory.b.identity(stage.fn, stage.expr.dtype) if is_started else next(terms)
        values.append(reduce(partial(memory.b.combine, stage.fn), terms, first))
    return values


def deliver(
    memory: ForwardingMemory,
    stage: ComputeStage,
    position: Position,
    values: Sequence[Value],
    settled: Settled | None = None,
) -> None:
    """Write a stage's finished values to its target."""
    target = stage.target
    if isinstance(target, Value):
        memory.b.add(ir.Scalar(values, [target], fn="identity"))
        return
    _write(stage, [ElementWriter(memory, position | at, settled) for at in outputs(stage)], values)


def _write(stage: ComputeStage, places: Sequence[ElementWriter], values: Sequence[Value]) -> None:
    target = stage.target
    assert isinstance(target, Access)
    # All before the first write, which might change what they read.
    masks = [at.value(stage.mask) if stage.mask else at.b.const(True) for at in places]
    for at, mask, value in zip(places, masks, values, strict=True):
        at.memory.write_if(mask, target.base, at.index(target.indices), value)


class LoopBuilder:
    """Makes loops whose bodies write at most the given arrays."""

    def __init__(self, memory: ForwardingMemory, written: Iterable[Value]) -> None:
        self.b, self.memory, self.written = memory.b, memory, list(written)

    def forall(
        self,
        count: Size,
        body: Callable[[Size], _Passed],
        reductions: Sequence[str] = (),
        inits: Sequence[Value] = (),
        vector: bool | None = None,
    ) -> list[Value]:
        """`vector=None` leaves the choice, like that of threads, to `threads_and_lanes`."""
        b = self.b
        region = Region([b.loop_index(count)])
        args = [b.size_value(count), b.const(0), *inits]
        node = ir.Forall(args, [Value(init.type) for init in inits], regions=[region])
        node.reductions, node.parallel, node.vector = tuple(reductions), None, vector
        with self.memory.nested(self.written), b.inside(b.new_scope(region, repeats=True)):
            b.jump(ir.Continue, node, body(SizeExpr.of(region.params[0])) or ())
        return b.add(node).results

    def in_order(
        self, count: Size, body: Callable[[Size, list[Value]], _Passed], inits: Sequence[Value] = ()
    ) -> list[Value]:
        with self.memory.nested(self.written):
            return self.b.for_loop(count, inits, lambda k, last: body(SizeExpr.of(k), last) or ())


class NestWriter:
    def __init__(self, memory: ForwardingMemory, scratch: Mapping[SharedLoop, list[Value]]) -> None:
        self.b = memory.b
        self.memory = memory
        self.scratch = scratch  # the buffers that each iteration of a loop makes for itself

    def write(self, item: Placed) -> None:
        if isinstance(item, SharedLoop) and (lengths := flat_lengths(item.stages)):
            self._write_flat(item.stages, lengths)
        else:
            self._body([item], [], {})

    def _body(self, body: Sequence[Placed], indices: list[Size], settled: Settled) -> Terms:
        """Write one iteration, and return the terms for the reductions of the loop around it."""
        passed: Terms = {}
        for item in body:
            if isinstance(item, SharedLoop):
                finished = self._loop(item, indices)
            else:
                self.b.origin = item.node.origin
                finished = {item: evaluate(self.memory, item, _position(item, indices), settled)}
            for stage, values in finished.items():
                if indices and stage.loops[len(indices) - 1] in stage.folded:
                    passed[stage] = values
                else:
                    deliver(self.memory, stage, _position(stage, indices), values, settled)
        return passed

    def _accumulators(self, stages: Sequence[ComputeStage]) -> tuple[list[str], list[Value]]:
        each = [stage for stage in stages for _ in outputs(stage)]
        starts: list[Value] = [self.b.identity(stage.fn, stage.expr.dtype) for stage in each]
        return [stage.fn for stage in each], starts

    def _loop(self, loop: SharedLoop, indices: list[Size]) -> Terms:
        b, length = self.b, loop.stages[0].loops[loop.depth].extent
        b.origin = loop.stages[0].node.origin
        reducing = [stage for stage in loop.stages if stage.loops[loop.depth] in stage.folded]
        fns, totals = self._accumulators(reducing)
        loops = LoopBuilder(self.memory, (x for stage in loop.stages for x in stage.written))

        def iteration(index: Size, settled: Settled) -> list[Value]:
            for buffer in self.scratch.get(loop, ()):
                b.allocate(buffer)
            terms = self._body(loop.body, [*indices, index], settled)
            return [term for stage in reducing for term in terms[stage]]

        before, after, settled = _borders(loop)
        interior = b.size_function("maximum", length - before - after, 0) if settled else length
        totals = loops.forall(interior, lambda k: iteration(k + before, settled), fns, totals)
        border = length - interior
        small = sum(len(stage.parts) for stage in loop.stages) <= tuning.MAX_UNROLLED_BORDER_NODES
        if isinstance(border, int) and border <= tuning.MAX_UNROLLED_BORDER and small:
            for k in range(border):
                terms = iteration(k if k < before else k + interior, {})
                totals = [b.combine(*step) for step in zip(fns, totals, terms, strict=True)]
        elif border != 0:

            def at_border(k: Size) -> list[Value]:
                skip = [b.compare("less", k, before), b.const(0), b.size_value(interior)]
                return iteration(k + b.size(b.scalar("where", skip, PY_INT)), {})

            totals = loops.forall(border, at_border, fns, totals, vector=False)
        remaining = iter(totals)
        return {stage: [next(remaining) for _ in outputs(stage)] for stage in reducing}

    def _write_flat(self, stages: Sequence[ComputeStage], lengths: Sequence[Size]) -> None:
        """One loop for all axes: the fastest index runs on past its end into the next row."""
        reducing = [stage for stage in stages if stage.folded]
        fns, inits = self._accumulators(reducing)

        def iteration(index: Size) -> list[Value]:
            terms = []
            for stage in stages:
                self.b.origin = stage.node.origin
                position: Position = {**dict.fromkeys(stage.axes, 0), stage.axes[-1]: index}
                evaluator = ElementWriter(self.memory, position)
                value = evaluator.value(stage.expr)
                if stage.folded:
                    terms.append(value)
                else:
                    _write(stage, [evaluator], [value])
            return terms

        self.b.origin = stages[0].node.origin
        loops = LoopBuilder(self.memory, (x for stage in stages for x in stage.written))
        totals = loops.forall(shapes.product(lengths), iteration, fns, inits)
        for stage, total in zip(reducing, totals, strict=True):
            deliver(self.memory, stage, {}, [total])


def _position(stage: ComputeStage, indices: Sequence[Size]) -> Position:
    return dict(zip(stage.loops, indices, strict=False))


def flat_lengths(stages: Sequence[ComputeStage]) -> list[Size] | None:
    """The lengths of the axes, if every stage goes through every array in one straight line."""
    lengths = [axis.extent for axis in stages[0].axes]
    if len(lengths) < 2:
        return None
    steps = ArrayType.dense(PY_INT.dtype, lengths).strides
    for stage in stages:
        is_partly_folded = 0 < len(stage.folded) < len(lengths)
        if is_partly_folded or [axis.extent for axis in stage.axes] != lengths:
            return None
        if any(isinstance(part, Index | Piecewise) for part in stage.parts):
            return None
        flat = sum(SizeExpr.of(axis) * step for axis, step in zip(stage.axes, steps, strict=True))
        for access in stage.accesses:
            offset = access.base.array.offset_of(access.indices)
            if all(any(map(is_local, shapes.free_symbols(x))) for x in (offset, offset - flat)):
                return None
    return lengths


def _borders(loop: SharedLoop) -> tuple[int, int, dict[Size, bool]]:
    """The widths of an innermost loop's thin borders, and what is settled between them."""
    before = after = 0
    settled: dict[Size, bool] = {}
    if loop.inner_loops:
        return 0, 0, {}
    for stage in loop.stages:
        axis = stage.loops[loop.depth]
        for part in stage.parts:
            for condition in part.conditions if isinstance(part, Piecewise) else ():
                slope, rest = shapes.split_linear(condition, axis) or (0, 0)
                if slope not in (1, -1):
                    continue
                # From this index on, a rising condition holds and a falling one fails.
                turn = -rest if slope == 1 else rest + 1
                # It may differ between unrolled components, such as the taps of a filter.
                taps = [tap for tap in stage.components if tap in shapes.free_symbols(turn)]
                turns = [shapes.substitute(turn, point) for point in points(taps)]
                ends = [axis.extent - each for each in turns]
                if all(is_thin(k) and estimate(2 * k) <= estimate(axis.extent) for k in turns):
                    before, settled[condition] = max([before, *map(estimate, turns)]), slope == 1
                elif all(map(is_thin, ends)):
                    after, settled[condition] = max([after, *map(estimate, ends)]), slope != 1
    return before, after, settled
