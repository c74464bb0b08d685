"""Splitting the costly, independent part off a loop that has to run in order.

In `total += f(x[i])` or `[g(row) for row in m]` only the last step depends on earlier iterations.
The rest, the head, runs first for a block of iterations, in vectors and threads, and leaves its
results in small buffers. The tail then consumes them in the original order, so a float sum keeps
its bits. The head changes nothing visible: if one of its checks fails it only notes that, and the
tail leaves for CPython when it reaches that iteration.

A loop that assembles finite elements has a head of small matrices, and a tail that scatters them.
Each of their elements gets a buffer, so the head takes one finite element in each lane.

An iteration that Python would not reach may never end. So a head whose iterations have no bound
runs only ahead of a tail that cannot stop, and keeps its checks, which replay the whole block.
"""

from __future__ import annotations

from collections import defaultdict

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis import cost
from framejit.compiler.analysis.strides import is_tiny
from framejit.compiler.passes.loops.transactions import branch_on_failure
from framejit.compiler.passes.simplify import poll_selection
from framejit.compiler.passes.simplify.overflow_checks import overflow_test
from framejit.ir import PY_BOOL, Builder, Node, Region, Value, ViewMap, captures, dataflow, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.rewrite import Copier
from framejit.ir.types import free_symbols
from framejit.shapes import Size


def split_off_head(
    b: Builder, region: Region, loop: ir.For, aliases: Aliases, with_arrays: bool = False
) -> tuple[ir.For, ir.For] | None:
    """Returns the loops of the head and the tail, if there is a head worth having."""
    body = loop.body
    checkpoint = next((node for node in body.nodes if isinstance(node, ir.Checkpoint)), None)
    if checkpoint is None or cost.estimate(size_of(loop.count)) < tuning.SPLIT_MIN_TRIPS:
        return None
    # A resumed loop may be entered once per iteration, and a carried size would need renaming.
    if loop.resumed or any(free_symbols(param.type) for param in body.params):
        return None
    # The later checkpoints are optional, and would tie the head's arrays to the tail.
    spare = {x for x in body.nodes if isinstance(x, ir.Checkpoint) and not x.polled} - {checkpoint}
    nodes = [node for node in body.nodes if node not in spare]
    is_header = poll_selection.header_checkpoint(loop) is checkpoint
    head = _head_nodes(loop, nodes, aliases, is_header, with_arrays)
    if cost.is_irregular(loop, head) and any(_may_stop(x, loop) for x in set(nodes) - set(head)):
        head = _head_nodes(loop, nodes, aliases, False, with_arrays)
    results, repeated = _handed_over(nodes, head)
    costly = set(head) - repeated
    arrays, tail = [x for x in results if not x.is_scalar], set(nodes) - costly
    if arrays and not (with_arrays and all(_is_ready(x, nodes, tail - repeated) for x in arrays)):
        return None
    buffers = sum(cost.likely_size(x) if x.is_array else 1 for x in results)
    most = tuning.SPLIT_MAX_ELEMENTS if with_arrays else tuning.SPLIT_MAX_RESULTS
    if not 0 < buffers <= most or not _pays(loop, costly, buffers):
        return None
    early = costly.intersection(nodes[: nodes.index(checkpoint)])
    if any(not isinstance(node, ir.PureScalar) or node.result in results for node in early):
        return None
    return _Splitter(b, loop, head, results, checkpoint).run(region, costly | spare)


def has_small_matrices(loop: ir.For) -> bool:
    """Whether a head that hands over arrays is worth looking for."""
    made = (node.result for node in loop.body.nodes if isinstance(node, ir.NewArray))
    is_long = cost.estimate(size_of(loop.count)) >= tuning.SPLIT_ARRAYS_FROM
    return is_long and any(x.is_array and is_tiny(x.shape) for x in made)


def _is_ready(root: Value, nodes: list[Node], tail: set[Node]) -> bool:
    """Whether it is a tiny array that has its last contents before the tail first needs it."""
    if not root.is_array or not isinstance(root.node, ir.NewArray) or not is_tiny(root.shape):
        return False
    for node in reversed(nodes):
        if any(x.root is root for child in node.walk() for x in child.writes):
            earlier = tail.intersection(nodes[: nodes.index(node) + 1])
            return not any(x.root is root for each in earlier for x in captures(each))
    return True


def _pays(loop: ir.For, costly: set[Node], results: int) -> bool:
    """A head that is lighter than the tail already runs in its shadow."""
    moved = cost.estimate(cost.running_cost(costly, dataflow.defined_within(loop)))
    # One at a time, a function such as `cos` takes several times its vector instructions.
    functions = sum(each for each in map(cost.node_cost, costly) if each >= tuning.SPLIT_FROM)
    saved = moved + 2 * functions - tuning.SPLIT_RESULT_COST * results
    return saved >= max(tuning.SPLIT_FROM, cost.estimate(cost.iteration_cost(loop)) - moved)


def _may_stop(node: Node, loop: ir.For) -> bool:
    """Whether Python itself may leave the loop here. It goes on after an int overflows."""
    return not all(
        ir.only_appends(way)
        or overflow_test(way)
        or isinstance(way, ir.Checkpoint)
        or (isinstance(way, ir.Continue) and way.target is loop)
        for way in dataflow.ways_out(node)
    )


def _is_written_out(nodes: list[Node]) -> bool:
    """Whether they become scalar code without loops, which can run on lanes."""
    arrays = [x for node in nodes for x in node.results + node.writes if x.is_array]
    are_tiny = all(is_tiny(x.shape) or x.root is not x for x in arrays)
    return are_tiny and not any(
        isinstance(x, (ir.AnyLoop, ir.Scatter, ir.Scan, ir.Strided)) for x in nodes
    )


def _head_nodes(
    loop: ir.For, nodes: list[Node], aliases: Aliases, with_unbounded: bool, with_arrays: bool
) -> list[Node]:
    inner = dataflow.defined_within(loop)
    written = [root for root in aliases.changed_by(loop) if not aliases.origins(root) <= inner]
    is_written = aliases.overlap_test(written)
    needs = {node: dataflow.movable_operands(node) for node in nodes}
    touching: dict[Value, list[Node]] = defaultdict(list)
    for node in nodes:
        for value in (*needs[node], *node.results):
            if not value.is_scalar and value.root in inner:
                touching[value.root].append(node)

    def is_independent(node: Node) -> bool:
        children = list(node.walk())
        return (
            not isinstance(node, ir.Checkpoint)
            and all(isinstance(way, (ir.Check, ir.Checkpoint)) for way in dataflow.ways_out(node))
            and not any(map(poll_selection.only_raises, children))
            and (not with_arrays or _is_written_out(children))
            and (with_unbounded or not node.regions or not cost.is_irregular(loop, [node]))
            and inner >= aliases.all_origins(aliases.changed_by(node))
            and not any(is_written(array) for child in children for array in child.reads)
        )

    tail = {node for node in nodes if not is_independent(node)}
    while True:
        count, carried, protected = len(tail), set(dataflow.carried_params(loop)), False
        for node in nodes:
            # After the tail may have left, only what is harmless anywhere can run ahead.
            harmless = isinstance(node, ir.Arithmetic)
            if node in tail or not carried.isdisjoint(needs[node]) or (protected and not harmless):
                tail.add(node)
                carried.update(node.results)
                protected |= not all(isinstance(x, ir.Checkpoint) for x in dataflow.ways_out(node))
        for root, users in touching.items():
            if not tail.isdisjoint(users) and not (with_arrays and _is_ready(root, nodes, tail)):
                tail.update(users)
        if len(tail) == count:
            return [node for node in nodes if node not in tail]


def _handed_over(nodes: list[Node], head: list[Node]) -> tuple[list[Value], set[Node]]:
    """The head's results that the tail needs, and the nodes that it had better compute again."""
    in_head = set(head)
    pending = [value for node in nodes if node not in in_head for value in captures(node)]
    results: dict[Value, None] = {}
    repeated: set[Node] = set()
    while pending:
        value = pending.pop()
        node = value.node
        if node is None or node not in in_head or node in repeated:
            continue
        if isinstance(node, ir.AnyView) or _is_trivial(node, in_head):
            repeated.add(node)
            pending += node.uses()
        else:
            results[value] = None
    return list(results), repeated


def _is_trivial(node: Node, head: set[Node], depth: int = 2) -> bool:
    """Whether it is a size, or an instruction or two away from what the tail has anyway."""
    if not isinstance(node, ir.Scalar):
        return isinstance(node, ir.Polynomial)
    operands = (arg.node for arg in node.args if arg.node is not None and arg.node in head)
    is_cheap = depth > 0 and cost.node_cost(node) <= 1
    return is_cheap and all(_is_trivial(operand, head, depth - 1) for operand in operands)


class _Splitter:
    def __init__(
        self, b: Builder, loop: ir.For, head: list[Node], results: list[Value], first: ir.Checkpoint
    ) -> None:
        self.b, self.loop, self.head, self.results, self.checkpoint = b, loop, head, results, first
        self.has_checks = any(isinstance(node, ir.Check) for node in dataflow.walk(head))
        self.replays_block = self.has_checks and cost.is_irregular(loop, head)

    def run(self, region: Region, dropped: set[Node]) -> tuple[ir.For, ir.For]:
        b, loop, count = self.b, self.loop, size_of(self.loop.count)
        most = (
            tuning.SPLIT_BLOCK
            if all(x.is_scalar for x in self.results)
            else tuning.SPLIT_ARRAY_BLOCK
        )
        room = max(1, min(most, shapes.value_range(count)[1]))
        with b.inserting(region, loop):
            if not self.replays_block:
                self.make_buffers(room)
            blocks = b.block_count(b.size_function("maximum", count, 0), room)
            # The loop's node becomes the loop over blocks, so its results and breaks stay right.
            block = b.loop_index(blocks)
            carried = [Value(param.type) for param in dataflow.carried_params(loop)]
            with b.inside(b.new_scope(outer := Region([block, *carried]), repeats=True)):
                first = size_of(block) * room
                self.add_checkpoint([b.size_value(first), *carried], dropped)
                if self.replays_block:  # Made in the block, they need no restoring.
                    self.make_buffers(room)
                length = b.size_function("minimum", room, count - first)
                head = self.add_head(first, length)
                tail = self.add_tail(first, length, carried, dropped)
                b.jump(ir.Continue, loop, tail.results)
            loop.count, loop.regions = b.size_value(blocks), [outer]
        return head, tail

    def make_buffers(self, room: int) -> None:
        self.buffers = [self.b.empty(value.dtype, [*value.shape, room]) for value in self.results]
        self.passed = self.b.empty(PY_BOOL.dtype, [room])

    def part_of(self, buffer: Value, slot: Value) -> Value:
        *shape, _ = buffer.shape
        starts, steps = [0] * len(shape), ViewMap.box(shape).steps
        return self.b.view(buffer, shape, ViewMap((*starts, size_of(slot)), steps))

    def add_checkpoint(self, params: list[Value], dropped: set[Node]) -> None:
        """A poll before the head lets it be interrupted, and a light tail then needs none."""
        loop, checkpoint = self.loop, self.checkpoint
        if poll_selection.header_checkpoint(loop) is not checkpoint:
            return
        self.b.scope.region.nodes += poll_selection.checkpoint_at(loop, checkpoint, params)
        self.start = self.b.scope.region.nodes[-1].snapshot
        tail = [node for node in loop.body.nodes if node not in dropped]
        most = shapes.value_range(cost.running_cost(tail, dataflow.defined_within(loop)))[1]
        others = (x for x in dataflow.walk(tail) if x is not checkpoint and not ir.only_appends(x))
        may_be_long = any(ir.is_poll(node) or isinstance(node, ir.Extern) for node in others)
        if most <= tuning.SPLIT_LIGHT_TAIL and not may_be_long:
            checkpoint.become(ir.Checkpoint)

    def add_head(self, first: Size, length: Size) -> ir.For:
        b, index, copier = self.b, self.loop.index, Copier()
        region = Region([b.loop_index(length)])
        node, slot = ir.For([b.size_value(length)], regions=[region]), region.params
        copier.declare([index, *(v for each in self.head for v in dataflow.defined_within(each))])
        with b.inside(b.new_scope(region, repeats=True)):
            position = b.size_value(first + size_of(node.index))
            b.add(ir.Scalar([position], copier.mapped([index]), fn="convert"))
            b.put(self.passed, slot, b.const(True))
            region.nodes += [copier.node(each) for each in self.head]
            for buffer, value in zip(self.buffers, copier.mapped(self.results), strict=True):
                if value.is_array:
                    b.store(self.part_of(buffer, node.index), value)
                else:
                    b.put(buffer, slot, value)
            b.jump(ir.Continue, node)
        dataflow.remove_nodes(region, lambda each: isinstance(each, ir.Checkpoint))

        def give_up() -> None:
            b.put(self.passed, slot, b.const(False))
            b.jump(ir.Continue, node)

        if self.replays_block:
            assert self.start is not None
            for each in region.walk():
                each.snapshot = each.snapshot and self.start
        else:
            branch_on_failure(b, region, give_up)
        b.add(node)
        return node

    def add_tail(self, first: Size, length: Size, inits: list[Value], dropped: set[Node]) -> ir.For:
        b, body, index, nodes = self.b, self.loop.body, self.loop.index, self.loop.body.nodes
        results = [Value(init.type) for init in inits]
        tail = ir.For([b.size_value(length), *inits], results, regions=[body])
        body.params[0], body.nodes = b.loop_index(length), []
        slot = body.params[0]
        with b.inside(b.new_scope(body, repeats=True)):
            b.add(ir.Scalar([b.size_value(first + size_of(slot))], [index], fn="convert"))
            for node in nodes:
                if node not in dropped:
                    body.nodes.append(node)
                if node is not self.checkpoint:
                    continue
                if self.has_checks and not self.replays_block:
                    b.add(ir.Check([b.load(self.passed, [slot])], snapshot=node.snapshot))
                for buffer, value in zip(self.buffers, self.results, strict=True):
                    if value.is_array:
                        b.add(ir.Map([self.part_of(buffer, slot)], [value], fn="identity"))
                    else:
                        b.add(ir.Load([buffer, slot], [value]))
        for node in body.walk():
            if isinstance(node, ir.Continue) and node.target is self.loop:
                node.target = tail
        b.add(tail)
        return tail
