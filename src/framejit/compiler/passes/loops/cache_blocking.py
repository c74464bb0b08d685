"""Running all the steps of a loop on one block of independent lanes before the next block.

Step by step, a sweep over columns uses one element of each cache line, and a time loop over a large
array streams it from memory each time. A block stays in cache from step to step, and the threads
are started once. Each element goes through the same operations, so no result changes by a bit.

A long loop runs in rounds, so that a poll finds all the blocks at one step.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, iteration_cost, likely_size, node_cost
from framejit.compiler.analysis.footprint import Lifetimes
from framejit.compiler.analysis.independent_axes import (
    IndependentAxis,
    independent_axes,
    is_used_in,
    memory_order,
    operand_axes,
)
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.compiler.passes.simplify.flattening import simplify_control_flow
from framejit.compiler.passes.simplify.poll_selection import checkpoint_at, header_checkpoint
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Graph, Node, Region, Value, ViewMap, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import carried_params, defined_within, polls_within, receivers
from framejit.ir.views import view_source
from framejit.shapes import Size


def block_for_cache(graph: Graph) -> None:
    loops = _serial_loops(graph.body)
    pending = [(loop, size) for loop in loops if (size := _elements_per_block(loop))]
    changed, inner = False, set[Node]()
    while pending:
        # No such loop holds another, so cutting one changes nothing that is known of the rest.
        aliases, candidates, pending = Aliases(graph), pending, []
        written, lifetimes = aliases.written(), Lifetimes(graph.body)
        for loop, elements in candidates:
            if blocker := _blocker_for(loop, elements, aliases, lifetimes):
                steps, changed = blocker.run(lifetimes, written), True
                if blocker.per_lane >= tuning.MIN_BLOCKS * elements:  # then along a second axis too
                    pending.append((steps, elements))
                    inner.add(steps)
                if loop not in inner:
                    how = "takes one block of its arrays at a time through all its steps"
                    log_verdict(loop, how)
    if changed:
        simplify_control_flow(graph)
        remove_dead_code(graph)


def _serial_loops(region: Region) -> Iterator[ir.For]:
    for node in region.nodes:
        if isinstance(node, ir.For):
            yield node
        for inner in node.regions if not isinstance(node, ir.Forall) else ():
            yield from _serial_loops(inner)


def _blocker_for(loop: ir.For, size: int, aliases: Aliases, lives: Lifetimes) -> _Blocker | None:
    if polls_within(loop) not in ([], [header_checkpoint(loop)]):
        return None
    for lanes in independent_axes(loop, aliases):
        count = estimate(lanes.count)
        per_lane = max(_largest(loop) // max(count, 1), 1)
        width = 1 << max((size // per_lane).bit_length() - 1, 0)
        if _follows_memory(loop, lanes):
            width = max(width, tuning.NARROWEST_BLOCK)
        if count >= tuning.MIN_BLOCKS * width:
            is_unseen = _gives_new_arrays(loop, lives)
            return _Blocker(aliases, loop, lanes, width, per_lane) if is_unseen else None
    return None


def _follows_memory(loop: ir.For, lanes: IndependentAxis) -> bool:
    """Whether the steps' vectors run along the lanes, so that narrow blocks would break them up."""
    stored = [(x.array, lanes.axes[x]) for x in loop.body.nodes if isinstance(x, ir.Store)]
    carried = [(x, lanes.axes[x]) for x in carried_params(loop) if x.is_array]
    array, axis = max(stored + carried, key=lambda pair: likely_size(pair[0]))
    return axis is not None and array.array.ndim > 1 and array.array.strides[axis] == 1


def _largest(loop: ir.For) -> int:
    """The elements of the largest array that each step passes on or stores into."""
    stored = [node.array for node in loop.body.nodes if isinstance(node, ir.Store)]
    return max((likely_size(x) for x in stored + loop.body.params if x.is_array), default=0)


def _elements_per_block(loop: ir.For) -> int:
    """0 if blocks would not pay."""
    body, steps = loop.body, estimate(size_of(loop.count))
    largest = _largest(loop)
    if steps < tuning.BLOCKED_MIN_STEPS or largest < 2 * tuning.MIN_BLOCKS:
        return 0
    operands = (x for node in body.nodes for x in node.reads + node.writes)
    large = (array for array in operands if likely_size(array) >= largest)
    moving = {array for array in large if loop.index in shapes.free_symbols(array.array.offset)}
    whole = (array for array in moving if not _is_broadcast(array))
    across = {array.root for array in whole if _least_stride_bytes(array) >= tuning.CACHE_LINE}
    if across and largest * steps * sum(a.dtype.itemsize for a in across) > tuning.BLOCKED_FROM:
        maps = (node for node in body.nodes if isinstance(node, ir.Map))
        is_costly = any(node_cost(node) >= tuning.BLOCK_COSTLY_FROM for node in maps)
        return tuning.BLOCK_FOR_COSTLY if is_costly else max(tuning.BLOCK_STREAMS // len(across), 2)
    elements = tuning.BLOCK_STREAMING if moving else tuning.BLOCK_IN_PLACE
    return elements if largest >= tuning.MIN_BLOCKS * elements else 0


def _is_broadcast(array: Value) -> bool:
    pairs = zip(array.shape, array.array.strides, strict=True)
    return any(stride == 0 and estimate(extent) > tuning.SHORT_AXIS for extent, stride in pairs)


def _least_stride_bytes(array: Value) -> int:
    pairs = zip(array.shape, array.array.strides, strict=True)
    strides = [abs(estimate(stride)) for extent, stride in pairs if extent != 1 and stride != 0]
    return min(strides, default=0) * array.dtype.itemsize


def _gives_new_arrays(loop: ir.For, lifetimes: Lifetimes) -> bool:
    """Whether nobody can tell that its results are new arrays, provided that it runs at all."""
    inner, params = defined_within(loop), carried_params(loop)
    passed = [value for value in loop.body.passed_on if value.is_array]
    if any(not inner.isdisjoint(param.array.symbols) for param in params if param.is_array):
        return False
    if len(set(passed)) < len(passed) or not inner.issuperset(passed):
        return False
    if not all(ir.is_fresh(value) or value in params for value in passed):
        return False
    if all(map(ir.is_fresh, passed)):
        return True
    # As in `a, b = f(a, b), a`, whose `b` is the first `a` after one step.
    if all(_is_private(init, loop, lifetimes) for init in loop.inits if init.is_array):
        return True
    return shapes.value_range(size_of(loop.count))[0] >= len(params) and _replaces_every_array(loop)


def _is_last_use(init: Value, loop: ir.For, lifetimes: Lifetimes) -> bool:
    """Whether an array is made beside the loop, which is the only one to get it, and the last."""
    if not (init.is_array and init.node and ir.is_fresh(init)):
        return False
    if sum(x.root is init for x in loop.inits) > 1:
        return False
    others = (user for user in lifetimes.users[init] if user is not loop)
    return (
        lifetimes.regions[init.node] is lifetimes.regions[loop]
        and lifetimes.lives[init][1] == lifetimes.spans[loop][0]
        and not any(receivers(x) or init in [y.root for y in x.published_values] for x in others)
    )


def _is_private(init: Value, loop: ir.For, lifetimes: Lifetimes) -> bool:
    others = (user for user in lifetimes.users[init] if user is not loop)
    is_unseen = all(isinstance(user, ir.Checkpoint) and user.published is None for user in others)
    return is_unseen and _is_last_use(init, loop, lifetimes)


def _replaces_every_array(loop: ir.For) -> bool:
    """Whether no array goes round the parameters for ever."""
    following = dict(zip(carried_params(loop), loop.body.passed_on, strict=True))
    kept = {param for param in following if param.is_array}
    for _ in following:
        kept = {param for param in kept if following[param] in kept}
    return not kept


def _replaced_elementwise(loop: ir.For) -> list[Value]:
    """Its arrays, if each new element can be written over the old one, in a register."""
    pairs = zip(carried_params(loop), loop.body.passed_on, strict=True)
    arrays = {param: following for param, following in pairs if param.is_array}
    users = (x for x in loop.body.nodes if not isinstance(x, (ir.PureScalar, ir.Checkpoint)))
    is_plain = all(
        isinstance(node, (ir.Map, ir.Fill, ir.Store, ir.Continue))
        or (isinstance(node, (ir.View, ir.Load)) and node.args[0].root not in arrays)
        for node in users
    )
    return list(arrays) if is_plain and all(map(ir.is_fresh, arrays.values())) else []


class _Blocker:
    def __init__(
        self, aliases: Aliases, loop: ir.For, lanes: IndependentAxis, width: int, per_lane: int
    ) -> None:
        self.b, self.aliases = Builder(aliases.graph), aliases
        self.loop, self.lanes, self.width, self.per_lane = loop, lanes, width, per_lane
        self.params = carried_params(loop)
        self.blocks: dict[Value, Value] = {}

    def run(self, lifetimes: Lifetimes, written: set[Value]) -> ir.For:
        """Returns the loop over one block's steps."""
        b, loop, self.written = self.b, self.loop, written
        count, inits, polls = size_of(loop.count), loop.inits, polls_within(loop)
        # The first arrays that nothing else needs any more, so that the loop may write over them.
        self.dead_inits = {
            init
            for param, init in zip(self.params, inits, strict=True)
            if init.type == param.type and _is_last_use(init, loop, lifetimes)
            if not self.aliases.is_shared(init)
        }
        self.is_published = any(poll.published is not None for poll in polls)
        reused = {init for init in self.dead_inits if not isinstance(init.node, ir.Fill)}
        with b.inserting(lifetimes.regions[loop], loop, replace=True):
            # A branch, because a loop that never runs gives its inits themselves.
            node = ir.If([b.compare("greater", count, 0)], loop.results)
            node.regions = [Region(), Region([], [ir.Break(inits, target=node)])]
            with b.inside(b.new_scope(node.body)):
                if polls and self.needs_polls(work := iteration_cost(loop)):
                    b.jump(ir.Break, node, self.all_rounds(polls[0], work, inits))
                else:
                    buffers = [init if init in reused else None for init in inits]
                    b.jump(ir.Break, node, self.all_blocks(0, count, inits, buffers))
            b.add(node)
        return self.steps

    def needs_polls(self, work: Size) -> bool:
        """A short loop can do without, unless others could find its lanes at different steps."""
        if shapes.value_range(work * size_of(self.loop.count))[1] > tuning.ROUND_COST:
            return True
        return any(map(self.aliases.is_exposed, self.aliases.changed_by(self.loop)))

    def all_rounds(self, poll: ir.Checkpoint, work: Size, inits: Sequence[Value]) -> list[Value]:
        """A round brings every block to the same step, and the next starts with the poll."""
        b, count = self.b, size_of(self.loop.count)
        work = b.size_function("maximum", work, 1)
        most = b.size_function("floor_divide", tuning.ROUND_COST, work)
        most = b.size_function("maximum", most, tuning.MIN_ROUND_STEPS)
        rounds = b.size_function("floor_divide", count - 1, most) + 1
        carried, results = ([Value(param.type) for param in self.params] for _ in range(2))
        body = Region([b.loop_index(rounds), *carried])
        node = ir.For([b.size_value(rounds), *inits], results, regions=[body])
        with b.inside(b.new_scope(body, repeats=True)):
            first = size_of(body.params[0]) * most
            body.nodes += checkpoint_at(self.loop, poll, [b.size_value(first), *carried])
            is_first = b.compare("equal", size_of(body.params[0]), 0)
            buffers = [self.buffer(*each, is_first) for each in zip(carried, inits, strict=True)]
            steps = b.size_function("minimum", most, count - first)
            b.jump(ir.Continue, node, self.all_blocks(first, steps, carried, buffers))
        return b.add(node).results

    def buffer(self, carried: Value, init: Value, is_first: Value) -> Value | None:
        """Where a round leaves an array: over its old values, if nobody else has those."""
        b = self.b
        if not carried.is_array:
            return None
        is_taken = b.const(False) if init in self.dead_inits else is_first
        if self.is_published:
            is_boxed = b.emit(ir.IsPublished, [carried], ir.PY_BOOL)
            is_taken = b.scalar("bitwise_or", [is_taken, is_boxed], ir.PY_BOOL)
        return b.branch(is_taken, lambda: [self.new_like(carried)], lambda: [carried])[0]

    def new_like(self, array: Value) -> Value:
        return self.b.empty(array.dtype, array.shape, memory_order(array))

    def all_blocks(
        self, first_step: Size, steps: Size, inits: Sequence[Value], buffers: Sequence[Value | None]
    ) -> list[Value]:
        b, count, width = self.b, self.lanes.count, self.width
        blocks, length_of = b.blocks(count, width)
        blocks = b.size_function("maximum", blocks, 1)  # even with no lanes, scalars move on
        results = [
            buffer or (self.new_like(param) if param.is_array else b.empty(param.dtype, [blocks]))
            for param, buffer in zip(self.params, buffers, strict=True)
        ]
        body = Region([b.loop_index(blocks)])
        node = ir.Forall([b.size_value(blocks), b.const(0)], regions=[body])
        node.reductions, node.parallel, node.vector = (), None, False
        with b.inside(b.new_scope(body, repeats=True)):
            self.first, self.length = size_of(node.index) * width, length_of(size_of(node.index))
            finals = self.all_steps(first_step, steps, inits)
            for param, result, final in zip(self.params, results, finals, strict=True):
                if param.is_array:
                    b.store(self.block_of(result, self.lanes.axes[param]), final)
                else:
                    b.put(result, body.params, final)
            b.jump(ir.Continue, node)
        b.add(node)
        return [
            b.scalar("convert", [b.load(result, [0])], param.type)
            if isinstance(param.type, ir.ScalarType)
            else result
            for param, result in zip(self.params, results, strict=True)
        ]

    def all_steps(self, first_step: Size, steps: Size, inits: Sequence[Value]) -> list[Value]:
        b, old = self.b, self.loop.body
        firsts = list(map(self.first_block, self.params, inits))
        starts = dict(zip(self.params, firsts, strict=True))
        in_place = _replaced_elementwise(self.loop)
        for param, first in starts.items():
            if param.is_array:
                self.blocks[param] = first if param in in_place else Value(first.type)
        carried = [param for param in self.params if param not in in_place]
        body = Region([old.params[0], *(self.blocks.get(param, param) for param in carried)])
        results = {param: Value(self.blocks.get(param, param).type) for param in carried}
        inits = [starts[param] for param in carried]
        node = ir.For([b.size_value(steps), *inits], [*results.values()], regions=[body])
        with b.inside(b.new_scope(body, repeats=True)):
            if first_step != 0:
                body.params[0] = b.loop_index(steps)
                index = b.size_value(first_step + size_of(body.params[0]))
                b.add(ir.Scalar([index], old.params[:1], fn="convert"))
            for each in old.nodes[:-1]:
                b.origin = each.origin
                if not isinstance(each, ir.Checkpoint):
                    self.add_block_of(each)
            passed = (self.blocks.get(value, value) for value in old.passed_on)
            following = dict(zip(self.params, passed, strict=True))
            for param in in_place:
                b.store(starts[param], following[param])
            b.jump(ir.Continue, node, [following[param] for param in carried])
        b.origin = self.loop.origin
        self.steps = node
        b.add(node)
        return list((starts | results).values())

    def first_block(self, param: Value, init: Value) -> Value:
        if not param.is_array:
            return init
        axis = self.lanes.axes[param]
        assert axis is not None
        shape, order = self.shape_of_block(param, axis), memory_order(param)
        if not is_used_in(self.loop, param):
            return self.b.empty(param.dtype, shape, order)
        if isinstance(init.node, ir.Fill) and init not in self.written:
            return self.b.fill(init.node.value, shape, order)
        return self.b.map("identity", [self.block_of(init, axis)], param.dtype, order)

    def shape_of_block(self, array: Value, axis: int) -> list[Size]:
        return [self.length if k == axis else extent for k, extent in enumerate(array.shape)]

    def block_of(self, value: Value, axis: int | None) -> Value:
        if axis is None or value in self.blocks:
            return self.blocks.get(value, value)
        (base, index_map), shape = view_source(value), self.shape_of_block(value, axis)
        if base in self.blocks:
            return self.b.view(self.blocks[base], shape, index_map, value.array.writeable)
        starts = [self.first if k == axis else 0 for k in range(len(shape))]
        return self.b.view(value, shape, ViewMap.box(starts))

    def add_block_of(self, node: Node) -> None:
        b = self.b
        axis = self.lanes.axes.get(node if isinstance(node, ir.Store) else node.result)
        if axis is None:
            if not isinstance(node, ir.AnyView) or node.result.root not in self.blocks:
                b.add(node)
            return
        args = list(map(self.block_of, node.args, operand_axes(node, axis)))
        if isinstance(node, ir.Store):
            b.store(*args)
            return
        shape = self.shape_of_block(node.result, axis)
        if isinstance(node, (ir.Empty, ir.Fill, ir.Iota)):
            args[-len(shape) :] = map(b.size_value, shape)
        type_ = ir.ArrayType.dense(node.result.dtype, shape, memory_order(node.result))
        self.blocks[node.result] = b.emit(type(node), args, type_, **node.attrs)
