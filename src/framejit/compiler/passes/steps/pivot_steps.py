"""Seeing a step as work on one row, its *pivot*, and updates of each row from itself and that.

In a step that has only one update along the rows, a column other than the pivot's own needs nothing
of its row but its element and a few scalars. `Update` describes that.
"""

from __future__ import annotations

from collections.abc import Container
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.coordinates import accesses_in, axes_of, coordinates
from framejit.compiler.analysis.cost import instructions
from framejit.compiler.analysis.rows import is_innermost
from framejit.compiler.analysis.strides import varying_with
from framejit.compiler.passes.recurrences.copies import Copy, ends_at_its_foot
from framejit.compiler.passes.steps.rounds import Step, Unsuited, has_writes, require
from framejit.compiler.passes.steps.stages import parts_of, pieces_of
from framejit.ir import Builder, Const, Node, Region, Value, dataflow, size_of
from framejit.shapes import Facts, Size

_MIXES_ROWS = "a row needs more than itself and a pivot"
_NO_UPDATE = "its columns need each other"


class Part(NamedTuple):
    """A nest over the rows, or work on the pivot alone, after the nodes that it needs."""

    region: Region  # a copy of its own
    rows: ir.Forall | None
    origin: Size  # its first row
    pivot_reads: list[ir.AtOffset]


class Turns(NamedTuple):
    """Parts that run once, or a few times: as for the rows before the pivot, it, and the rest."""

    parts: list[Part]
    loop: ir.For | None = None

    @property
    def times(self) -> int:
        count = size_of(self.loop.count) if self.loop else 1
        assert isinstance(count, int)
        return count


def _coordinate(node: ir.AtOffset, facts: Facts, axis: int) -> Size:
    if (found := coordinates(node, axis + 1, facts)) is None:
        raise Unsuited(_MIXES_ROWS)
    return found[axis]


class PivotStep:
    def __init__(self, b: Builder, step: Step) -> None:
        require(step.period == 1 and not step.renamed, "its arrays trade places")
        self.b, self.step = b, step
        self.grids = sorted(step.written - set(step.made), key=lambda root: root.serial)
        self._pivots: set[Size] = set()  # the rows that it takes for the pivot: there must be one
        # A new array is the pivot's, or else has a row for each of the matrix's, so far behind.
        self.shifts: dict[Value, set[Size | None]] = {new: set() for new in step.made}
        self._in_use: set[Value] = set()  # those that the rows have read so far
        self.turns = [self._turns(setup, effect) for *setup, effect in parts_of(step, step.work)]
        self.parts = [part for turns in self.turns for part in turns.parts]
        require(len(self._pivots) == 1 and any(part.rows for part in self.parts), _MIXES_ROWS)
        (self.pivot,) = self._pivots
        slope, rest = shapes.split_linear(self.pivot, step.index) or (0, 0)
        require(slope in (1, -1) and step.is_fixed(rest), _MIXES_ROWS)
        require(all(len(found) == 1 for found in self.shifts.values()), _MIXES_ROWS)

    def follows_step(self, size: Size) -> bool:
        """Whether it moves evenly with the step, if at all."""
        parts = shapes.split_linear(size, self.step.index)
        return parts is not None and self.step.is_fixed(*parts)

    def _turns(self, setup: list[Node], effect: Node) -> Turns:
        if not isinstance(effect, ir.For):
            return Turns(self._parts(setup, effect))
        count = effect.count
        is_short = isinstance(count, Const) and 0 < count.value <= tuning.MAX_PIVOTED_TURNS
        require(is_short and ends_at_its_foot(effect) and not setup, _MIXES_ROWS)
        self._in_use.update(self.shifts)
        nodes = [node for node in effect.body.nodes[:-1] if not isinstance(node, ir.Checkpoint)]
        found = parts_of(self.step, nodes)
        return Turns([x for *before, last in found for x in self._parts(before, last)], effect)

    def _parts(self, setup: list[Node], effect: Node) -> list[Part]:
        # The scheduler gives a row and a column of one length one loop.
        is_flat = isinstance(effect, ir.Forall) and is_innermost(effect)
        pieces = pieces_of(self.step, effect) if is_flat else [effect]
        return [self._part(dataflow.backward_slice([*setup, x], has_writes)) for x in pieces]

    def _part(self, nodes: list[Node]) -> Part:
        with self.b.rebuilding(region := Region()):
            Copy(self.b, {}).add(nodes)
        loop, accesses = region.nodes[-1], dict(accesses_in(region.nodes, self.step.facts))
        rows = {x: _coordinate(x, accesses[x], 0) for x in accesses if x.array.root in self.grids}
        on_new = [node for node in accesses if node.array.root in self.shifts]
        is_nest = isinstance(loop, ir.Forall) and ends_at_its_foot(loop)
        index = loop.regions[0].params[0] if is_nest else None
        own = {row for row in rows.values() if index in shapes.free_symbols(row)}
        pivot_reads = [node for node, row in rows.items() if row not in own]
        self._pivots.update(rows[node] for node in pivot_reads)
        if not own or not isinstance(loop, ir.Forall):
            for node in on_new:
                require(not node.writes or node.array.root not in self._in_use, _MIXES_ROWS)
                self.shifts[node.array.root].add(None)
            return Part(region, None, 0, [])
        position = own.pop()
        origin = position - size_of(loop.index)
        is_even = dataflow.defined_within(loop).isdisjoint(shapes.free_symbols(origin))
        require(is_even and not own and not any(x.writes for x in pivot_reads), _MIXES_ROWS)
        for node in on_new:
            self._in_use.add(root := node.array.root)
            if node.writes or self.shifts[root] != {None}:
                shift = position - _coordinate(node, accesses[node], 0)
                require(self.follows_step(shift), _MIXES_ROWS)
                self.shifts[root].add(shift)
        return Part(region, loop, origin, pivot_reads)


class Update:
    """The one loop along the rows of a matrix, which replaces each element from its old value."""

    def __init__(self, plan: PivotStep, matrix: Value) -> None:
        require(len(axes_of(matrix)) == 2 and not any(x.loop for x in plan.turns), _NO_UPDATE)
        self.plan = plan
        elsewhere = {  # than in the pivot's column
            node: (part, column)
            for part in plan.parts
            for node, facts in accesses_in(part.region.nodes, plan.step.facts)
            if part.rows and node.array.root is matrix and node not in part.pivot_reads
            if (column := _coordinate(node, facts, 1)) != plan.pivot
        }
        stores = [node for node in elsewhere if isinstance(node, ir.StoreAt)]
        require(len(stores) == 1, _NO_UPDATE)
        (self.store,) = stores
        self.part, column = elsewhere[self.store]
        assert self.part.rows is not None
        self.rows = self.part.rows
        loops = (x for x in self.rows.body.nodes if isinstance(x, ir.Forall))
        found = [x for x in loops if x.body.nodes[-2:-1] == stores and not x.results]
        require(found, _NO_UPDATE)
        (self.columns,) = found
        self.origin, nodes = column - size_of(self.columns.index), self.columns.body.nodes[:-2]
        self.olds = [node for node in elsewhere if node is not self.store]
        require(all(x in nodes and elsewhere[x][1] == column for x in self.olds), _NO_UPDATE)
        require(all(isinstance(node, (ir.Arithmetic, ir.LoadAt)) for node in nodes), _NO_UPDATE)
        require(instructions(nodes) <= tuning.MAX_JAMMED_UPDATE, _NO_UPDATE)
        for origin, loop in ((self.part.origin, self.rows), (self.origin, self.columns)):
            require(
                all(map(self._is_even_edge, (origin, origin + size_of(loop.count)))), _NO_UPDATE
            )
        moving = self._moving()
        require(all(self._can_wait(x) for x in nodes if x.reads and x.result in moving), _NO_UPDATE)

    def _moving(self) -> set[Value]:
        return varying_with(self.columns.index, self.columns.body.nodes)

    def _is_even_edge(self, edge: Size) -> bool:
        """Whether it stays where it is, or among a round's pivots."""
        return self.plan.step.is_fixed(edge) or edge - self.plan.pivot in (0, 1)

    def _can_wait(self, load: Node) -> bool:
        """Whether it gives the same after the round's other work."""
        (root,), step = (array.root for array in load.reads), self.plan.step
        if load in self.olds or load in self.part.pivot_reads:
            return True
        is_unwritten = root not in step.written and root not in dataflow.defined_within(self.rows)
        return is_unwritten or self.plan.shifts.get(root) == {None}

    def nodes(self) -> list[Node]:
        """All that comes before the store in one row and column."""
        in_row = self.rows.body.nodes[: self.rows.body.nodes.index(self.columns)]
        return [*self.part.region.nodes[:-1], *in_row, *self.columns.body.nodes[:-2]]

    def scalars(self) -> list[Value]:
        """What the columns need that comes from arrays, and is the same for all of them."""
        loaded, moving = set[Value](), self._moving()
        for node in self.nodes():
            if node.regions or node.reads or not loaded.isdisjoint(node.args):
                loaded.update(node.results)
        users = [node for node in self.nodes() if not moving.isdisjoint(node.results)]
        used = dict.fromkeys(arg for node in (*users, self.store) for arg in node.args)
        return [x for x in used if x in loaded and x not in moving and x.is_scalar]

    def needed_for(self, values: list[Value], known: Container[Value] = ()) -> list[Node]:
        nodes = [x for x in self.nodes() if not any(value in known for value in x.results)]
        return dataflow.backward_slice(nodes, lambda node: any(x in values for x in node.results))
