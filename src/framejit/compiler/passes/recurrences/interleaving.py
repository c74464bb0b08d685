"""Stepping through a few rows together, where each cell waits for the one before it.

A cell of a Gauss-Seidel sweep or of a table of distances has a chain of 10 to 20 cycles from its
left neighbour, during which the processor has nothing to do. Each of the next rows, if it stays a
column or two behind, has a chain of its own. No operation changes, so no bit does. Vectors would
need a gather for every operand, which is slower than the scalar loads on most machines.

The columns that all the rows of a strip share are one loop with a copy of the cell for each row.
What comes before and after them is two turns of a loop that has the whole row once.
"""

from __future__ import annotations

from collections.abc import Container

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, likely_trips, node_cost, running_cost
from framejit.compiler.analysis.dependence import accesses_of
from framejit.compiler.analysis.strides import is_tiny
from framejit.compiler.passes.recurrences.copies import Copy, add_strips
from framejit.compiler.passes.recurrences.loop_bounds import (
    choice,
    greatest,
    is_less,
    least,
    length_of_strip,
    usual_trips,
)
from framejit.compiler.passes.recurrences.row_nests import RowNest, Stretch
from framejit.ir import Builder, Node, Region, Value, dataflow, size_of
from framejit.shapes import Size

_CELL_WORK = (ir.PureScalar, ir.AnyView, ir.Load, ir.Put, ir.If, ir.Block, ir.Jump, ir.Checkpoint)


def _is_instruction(node: Node) -> bool:
    is_move = node.applies("convert", "identity")
    return isinstance(node, (ir.Scalar, ir.Load, ir.Put)) and not is_move


def _latency(node: Node) -> int:
    """In cycles."""
    if not isinstance(node, ir.Scalar) or not _is_instruction(node):
        return 0
    if node.applies("divide", "sqrt"):
        return tuning.DIVISION_LATENCY
    if all(arg.dtype.kind in "biu" for arg in node.arguments):
        return node_cost(node)
    is_half = node.fn == "where" or node.result.dtype.kind == "b"  # of a `min` or a `max`
    return max(node_cost(node), tuning.FLOAT_LATENCY // (1 + is_half))


def waiting_time(loop: ir.For, ignored: Container[Value] = ()) -> int:
    """The cycles of the chain from one iteration to the next, or 0 unless that sets its time."""
    nodes = [x for x in loop.body.walk() if not any(value in ignored for value in x.results)]
    on_arrays = [node for node in nodes if not isinstance(node, _CELL_WORK)]
    if not all(isinstance(x, (ir.Map, ir.Reduce)) and is_tiny(x.reads[0].shape) for x in on_arrays):
        return 0
    instructions = sum(map(node_cost, filter(_is_instruction, nodes)))
    instructions += estimate(running_cost(on_arrays))
    if instructions > tuning.MAX_INTERLEAVED_COST:
        return 0
    previous = {loop.index: size_of(loop.index) - 1}
    puts = [node for node in nodes if isinstance(node, ir.Put)]
    # How long after the start of an iteration each element and each value on the chain is ready.
    elements = {accesses_of(put)[0].substituted(previous)[:2]: 0 for put in puts}
    ready = {param: 0 for param in dataflow.carried_params(loop) if param not in ignored}
    for node in nodes:
        if isinstance(node, ir.Load) and (element := accesses_of(node)[0][:2]) in elements:
            ready[node.result] = elements[element]
        elif isinstance(node, ir.Put) and node.value in ready:
            elements[accesses_of(node)[0][:2]] = ready[node.value]
        elif isinstance(node, ir.Break):
            pairs = zip(node.target.results, node.values, strict=True)
            ready |= {result: ready[value] for result, value in pairs if value in ready}
        elif isinstance(node, ir.Scalar) and (late := [ready[x] for x in node.args if x in ready]):
            ready[node.result] = max(late) + _latency(node)
    chain = max([0, *elements.values(), *(ready.get(x, 0) for x in loop.body.passed_on)])
    return chain * (chain >= max(tuning.FLOAT_LATENCY, instructions * tuning.LATENCY_BOUND_FROM))


def can_interleave(nest: RowNest) -> bool:
    """Given a skew. What a row hands on from stretch to stretch has to fit in an array."""
    handed_on = (value for stretch in nest.stretches for value in nest.handed_on(stretch))
    return all(value.is_scalar for value in handed_on) and nest.has_known_columns()


def interleave_rows(b: Builder, region: Region, nest: RowNest, skew: int, height: int) -> None:
    """The nest has one inner loop, and carries nothing from row to row."""
    loop = nest.loop

    def strip(first: Size, rows: Size, *_: object) -> list[Value]:
        _Strip(b, nest, skew, height, first, rows).add()
        return []

    with b.inserting(region, loop, replace=True):
        if isinstance(loop, ir.For):
            add_strips(b, loop, height, strip, likely_trips(loop) // height)
            return
        assert isinstance(loop, ir.Forall)
        count = size_of(loop.count)
        strips = b.forall(
            b.block_count(count, height),
            lambda k: strip(k * height, length_of_strip(b, count - k * height, height)),
            vector=False,
        )
        if loop.header:
            loop.header.count_in_strips(height)
            strips.header = loop.header


class _Strip:
    def __init__(
        self, b: Builder, nest: RowNest, skew: int, height: int, first: Size, rows: Size
    ) -> None:
        self.b, self.nest, self.skew, self.first, self.rows = b, nest, skew, first, rows
        self.height = height
        (self.cells,) = (stretch for stretch in nest.stretches if stretch.loop)
        assert isinstance(self.cells.loop, ir.For)
        self.loop, position = self.cells.loop, nest.stretches.index(self.cells)
        self.before, self.after = nest.stretches[:position], nest.stretches[position + 1 :]
        self.params = dataflow.carried_params(self.loop)
        self.fixed = [value for stretch in self.before for value in nest.handed_on(stretch)]
        # Between its pieces, each row keeps these values in its element of an array.
        self.kept = {x: b.empty(x.dtype, [self.height]) for x in (*self.fixed, *self.params)}

    def add(self) -> None:
        b = self.b
        is_full = b.compare("equal", self.rows, self.height)
        shared = b.branch(is_full, self.shared_columns, lambda: [b.const(0), b.const(0)])
        self.start, self.length = map(size_of, shared)
        has_shared = is_less(b, 0, self.length)
        turns = choice(b, has_shared, 2, 1)

        def one_turn(turn: Value, _: list[Value]) -> list[Value]:
            is_first, is_last = is_less(b, size_of(turn), 1), is_less(b, turns - 2, size_of(turn))
            b.for_loop(
                self.rows, [], lambda k, _: self.add_row(size_of(k), is_first, is_last), rolled=True
            )
            with b.when(b.logical_not(is_last)):
                self.add_shared_columns()
            return []

        b.for_loop(turns, [], one_turn, rolled=True, trips=1)

    def start_of(self, row: Copy, k: Size) -> Size:
        return row.size(self.cells.start) + self.skew * k

    def shared_columns(self) -> list[Value]:
        """The first, and their number. What follows the loop belongs to its last column."""
        b, rows = self.b, [self.nest.row(self.b, self.first + k) for k in range(self.height)]
        starts = [self.start_of(row, k) for k, row in enumerate(rows)]
        lengths = [row.size(self.cells.length) for row in rows]
        # Only differences are compared. An empty row may start anywhere, but leaves none shared.
        start = starts[0] + greatest(b, *(each - starts[0] for each in starts))
        rests = (own + length - start for own, length in zip(starts, lengths, strict=True))
        length = greatest(b, least(b, *rests, *lengths) - len(self.after), 0)
        return [b.size_value(start), b.size_value(length)]

    def keep(self, k: Size, names: list[Value], values: list[Value]) -> None:
        for name, value in zip(names, values, strict=True):
            self.b.put(self.kept[name], [k], value)

    def restore(self, row: Copy, k: Size) -> list[Value]:
        """Returns the values that the inner loop carries."""
        for value, array in self.kept.items():
            row.values[value] = self.b.emit(ir.Load, [array, self.b.size_value(k)], value.type)
        return row.get(self.params)

    def add_row(self, k: Size, is_first: Value, is_last: Value) -> list[Value]:
        b, loop, row = self.b, self.loop, self.nest.row(self.b, self.first + k)
        if self.before or self.params:
            with b.when(is_first):
                row.add(_nodes_of(self.before))
                self.keep(k, [*self.fixed, *self.params], row.get([*self.fixed, *loop.inits]))

        ahead = self.start - self.start_of(row, k)
        first = choice(b, is_first, 0, ahead + self.length)
        end = choice(b, is_last, row.size(self.cells.length), ahead)
        results = row.add_loop(loop, first, end, self.restore(row, k), trips=self.height)
        self.keep(k, self.params, results)
        if self.after:
            row.values.update(zip(loop.results, results, strict=True))
            with b.when(is_last):
                row.add(_nodes_of(self.after))
        return []

    def add_shared_columns(self) -> None:
        b, width = self.b, len(self.params)
        rows = [self.nest.row(b, self.first + k) for k in range(self.height)]
        inits = [value for k, row in enumerate(rows) for value in self.restore(row, k)]

        def step(index: Value, carried: list[Value]) -> list[Value]:
            following = []
            for k, row in enumerate(rows):
                cell = self.start + size_of(index) - self.start_of(row, k)
                following += row.add_iteration(self.loop, cell, carried[k * width :][:width])
            return following

        trips = usual_trips(self.loop)
        results = b.for_loop(self.length, inits, step, rolled=True, trips=trips)
        for k in range(self.height):
            self.keep(k, self.params, results[k * width :][:width])


def _nodes_of(stretches: list[Stretch]) -> list[Node]:
    return [node for stretch in stretches for node in stretch.nodes]
