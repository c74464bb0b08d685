"""Writing a loop's iterations out again, in other loops."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence

from framejit import ir, shapes
from framejit.compiler.passes.recurrences.loop_bounds import length_of_strip
from framejit.compiler.passes.simplify.poll_selection import checkpoint_at, header_checkpoint
from framejit.ir import Builder, Node, Region, Value, dataflow, size_of
from framejit.ir.rewrite import Copier, replace_uses
from framejit.shapes import Size


class Copy:
    """One iteration, whose nodes are added piece by piece. It has no checkpoints."""

    def __init__(self, b: Builder, values: Mapping[Value, Value]) -> None:
        self.b, self.values = b, dict(values)
        # What builds a node's result instead of a copy of it.
        self.rules: Mapping[Node, Callable[[Copy], Value]] = {}

    def get(self, values: Iterable[Value]) -> list[Value]:
        return [self.values.get(value, value) for value in values]

    def size(self, size: Size) -> Size:
        known = (symbol for symbol in shapes.free_symbols(size) if symbol in self.values)
        return shapes.substitute(size, {symbol: size_of(self.values[symbol]) for symbol in known})

    def add(self, nodes: Sequence[Node]) -> None:
        for position, node in enumerate(nodes):
            if node in self.rules:
                self.add(nodes[:position])
                self.values[node.result] = self.rules[node](self)
                self.add(nodes[position + 1 :])
                return
        copier = Copier()
        copier.declare([value for node in nodes for value in dataflow.defined_within(node)])
        region = Region([], list(map(copier.node, nodes)))
        dataflow.remove_nodes(region, lambda node: isinstance(node, ir.Checkpoint))
        replace_uses(region, self.values)
        self.b.scope.region.nodes += region.nodes
        self.values |= copier.values

    def add_iteration(
        self, loop: ir.CountedLoop, index: Size, carried: Sequence[Value] = ()
    ) -> list[Value]:
        """Of a loop that has no `break`. Returns the values that it passes on."""
        b, body = self.b, loop.body
        self.values.update(zip(body.params, [b.size_value(index), *carried], strict=True))
        if ends_at_its_foot(loop):
            self.add(body.nodes[:-1])
            return self.get(body.passed_on)
        block = ir.Block([], [Value(value.type) for value in carried], regions=[Region()])
        with b.inside(b.new_scope(block.body)):
            self.add(body.nodes)
        for node in block.body.walk():
            if node.target is loop:
                node.become(ir.Break).target = block
        return b.add(block).results

    def add_loop(
        self, loop: ir.CountedLoop, first: Size, end: Size, inits: Sequence[Value], trips: int
    ) -> list[Value]:
        """A range of its iterations, of which there are likely to be `trips`."""
        b = self.b
        if isinstance(loop, ir.Forall):
            b.forall(end - first, lambda k: self.add_iteration(loop, first + k), vector=loop.vector)
            return []

        def step(index: Value, carried: list[Value]) -> list[Value]:
            return self.add_iteration(loop, first + size_of(index), carried)

        return b.for_loop(end - first, inits, step, trips=trips, rolled=True)


def ends_at_its_foot(loop: ir.CountedLoop) -> bool:
    jumps = [node for node in loop.body.walk() if node.target is loop]
    return jumps == loop.body.nodes[-1:] and isinstance(jumps[0], ir.Continue)


def can_poll_between_strips(loop: ir.For) -> bool:
    polls = dataflow.polls_within(loop)
    return not polls or header_checkpoint(loop) is polls[0]


def add_strips(
    b: Builder,
    loop: ir.For,
    height: Size,
    strip: Callable[[Size, Size, list[Value]], Sequence[Value]],
    trips: int,
) -> None:
    """Add a loop that takes this one's place, and its poll.

    `strip` gets the first iteration, their number and the carried values, and gives the next ones.
    """
    count, polls = b.size_function("maximum", size_of(loop.count), 0), dataflow.polls_within(loop)

    def step(index: Value, carried: list[Value]) -> Sequence[Value]:
        first = size_of(index) * height
        if polls:
            b.scope.region.nodes += checkpoint_at(loop, polls[0], [b.size_value(first), *carried])
        return strip(first, length_of_strip(b, count - first, height), carried)

    if b.proves(count - 1) and b.proves(height - count):
        results = step(b.const(0), loop.inits)
    else:
        results = b.for_loop(b.block_count(count, height), loop.inits, step, trips=max(trips, 1))
    for new, old in zip(results, loop.results, strict=True):
        b.add(ir.Scalar([new], [old], fn="identity"))
