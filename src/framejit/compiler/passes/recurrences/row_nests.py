"""Two nested loops as rows of cells, and the orders in which the cells may run.

An iteration of the outer loop is a *row*, and one of an inner loop is a *cell*. A cell's *column*
is where it writes, so the rows of a triangle or a band line up as they do in memory. What a row
does between its inner loops is one more cell, in the last column so far.

With a *skew*, each row's columns count as that much later than those of the row before. If then no
cell depends on one in a later column, any rectangle of cells may run as soon as those above it and
to its left have.
"""

from __future__ import annotations

import functools
import itertools
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis import dependence
from framejit.compiler.analysis.dependence import Access, accesses_of, can_meet
from framejit.compiler.passes.recurrences.copies import (
    Copy,
    can_poll_between_strips,
    ends_at_its_foot,
)
from framejit.compiler.passes.recurrences.loop_bounds import greatest
from framejit.ir import PY_INT, Builder, Node, Value, dataflow, size_of
from framejit.ir.aliasing import Aliases
from framejit.shapes import Size, SizeExpr

_UNBOUNDED = (ir.Loop, ir.Extern, ir.Matmul, ir.Nonzero)


class Stretch(NamedTuple):
    """A part of each row: an inner loop, or the nodes between two, which are one cell."""

    loop: ir.CountedLoop | None
    nodes: list[Node]
    start: Size  # its first column
    length: Size

    @property
    def column(self) -> Size:
        return self.start + (size_of(self.loop.index) if self.loop else 0)


def has_no_way_out(loop: ir.CountedLoop) -> bool:
    """Whether it works on arrays alone, and runs to its end in a time that its counts give."""
    nodes = list(loop.walk())
    return (
        not any(isinstance(node, _UNBOUNDED) for node in nodes)
        and all(isinstance(way, ir.Checkpoint) for way in dataflow.ways_out(loop))
        and all(x.is_scalar for node in nodes if node.regions for x in node.results)
    )


def can_reorder(loop: ir.CountedLoop, inner: Sequence[ir.CountedLoop]) -> bool:
    """Whether its control flow lets these of its inner loops be the columns of a `RowNest`."""
    return (
        ends_at_its_foot(loop)
        and not any(isinstance(x, ir.Break) and x.target in inner for x in loop.body.walk())
        and has_no_way_out(loop)
        and (not isinstance(loop, ir.For) or can_poll_between_strips(loop))
    )


def repeatable_nodes(loop: ir.CountedLoop, aliases: Aliases) -> list[Node]:
    """Those of its body that give the same whenever they run, for the same index."""
    is_written = aliases.overlap_test(aliases.changed_by(loop))
    changing, found = dataflow.defined_within(loop) - {loop.index}, []
    for node in loop.body.nodes:
        is_fixed = isinstance(node, ir.Load) and not is_written(node.array)
        if is_fixed or isinstance(node, (ir.PureScalar, ir.AnyView)):
            if changing.isdisjoint(node.uses()):
                found.append(node)
                changing.remove(node.result)
    return found


def origin_of(loop: ir.CountedLoop, changing: set[Value]) -> Size | None:
    """The column of its first iteration, if it has a write that moves along."""
    for write in (x for node in loop.body.walk() if node.writes for x in accesses_of(node)):
        for index in write.indices if write.writes else ():
            slope, rest = shapes.split_linear(index, loop.index) or (0, 0)
            if slope in (1, -1):
                if not any(map(dependence.varying_in(changing), shapes.free_symbols(rest))):
                    return slope * rest
    return None


class RowNest:
    def __init__(
        self, loop: ir.CountedLoop, columns: Sequence[ir.CountedLoop], aliases: Aliases
    ) -> None:
        self.loop, self.aliases, self.inner = loop, aliases, dataflow.defined_within(loop)
        self.setup = repeatable_nodes(loop, aliases)  # which each piece of a row runs again
        self.changing = self.inner - {loop.index, *(node.result for node in self.setup)}
        # The columns at which loops end whose counts may be negative, with their starts and counts.
        self.ends: dict[Value, tuple[Size, Size]] = {}
        self.stretches: list[Stretch] = []
        work = [x for x in loop.body.nodes[:-1] if not isinstance(x, ir.Checkpoint)]
        work = [node for node in work if node not in self.setup]
        column = self._origin(columns[0]) - 1
        for is_loop, group in itertools.groupby(work, columns.__contains__):
            if not is_loop:
                self.stretches.append(Stretch(None, list(group), column, 1))
                continue
            for inner in (x for node in group for x in columns if x is node):
                start, count = self._origin(inner), size_of(inner.count)
                self.stretches.append(Stretch(inner, [inner], start, count))
                column = self._end(start, count) - 1

    def _origin(self, loop: ir.CountedLoop) -> Size:
        origin = origin_of(loop, self.changing)
        return 0 if origin is None else origin

    def _end(self, start: Size, count: Size) -> Size:
        if shapes.value_range(count)[0] >= 0:
            return start + count
        end = Value(PY_INT)
        end.at_least = (start, start + count)
        self.ends[end] = start, count
        return SizeExpr.of(end)

    def row(self, b: Builder, index: Size) -> Copy:
        """Start a piece of a row."""
        copy = Copy(b, {self.loop.index: b.size_value(index)})
        copy.add(self.setup)
        for end, (start, count) in self.ends.items():
            length = greatest(b, copy.size(count), 0)
            copy.values[end] = b.size_value(copy.size(start) + length)
        return copy

    def has_known_columns(self) -> bool:
        """Whether a row's columns can be found before it runs."""
        loops = [stretch for stretch in self.stretches if stretch.loop]
        sizes = [size for each in loops for size in (each.start, each.start + each.length)]
        return self.changing.isdisjoint(shapes.free_symbols(*sizes))

    def handed_on(self, stretch: Stretch) -> list[Value]:
        """The values that it gives to the later stretches of its row."""
        later = self.stretches[self.stretches.index(stretch) + 1 :]
        nodes = [node for each in later for node in each.nodes]
        used = {value for node in nodes for value in dataflow.movable_operands(node)}
        return [value for node in stretch.nodes for value in node.results if value in used]

    def accesses(self) -> Iterator[tuple[Stretch, Access]]:
        """To the arrays from outside."""
        for stretch in self.stretches:
            found = (x for node in dataflow.walk(stretch.nodes) for x in accesses_of(node))
            yield from ((stretch, x) for x in dict.fromkeys(found) if x.base.root not in self.inner)

    @functools.cached_property
    def _pairs(self) -> list[tuple[Stretch, Access, Stretch, Access]] | None:
        """Those of which one writes, each way round. None if they cannot all be compared."""
        by_root: dict[Value, list[tuple[Stretch, Access]]] = defaultdict(list)
        for stretch, access in self.accesses():
            by_root[access.base.root].append((stretch, access))
        pairs = []
        for root in (x for x in self.aliases.changed_by(self.loop) if x in by_root):
            if self.aliases.any_overlap([root], by_root.keys() - {root}):
                return None
            both = itertools.product(by_root[root], repeat=2)
            pairs += [(*a, *b) for a, b in both if a[1].writes or b[1].writes]
        return pairs if len(pairs) <= tuning.MAX_ORDERED_PAIRS else None

    def least_skew(
        self, strictly: bool = False, start: int = 0, most: int = tuning.MAX_SKEW
    ) -> int | None:
        """`strictly` asks also that the cells of one column be independent."""
        if self._pairs is None or not self.has_known_columns():
            return None
        below = dependence.OtherIteration(dependence.varying_in({*self.inner, *self.ends}))
        rows, skew = below.size(size_of(self.loop.index)) - size_of(self.loop.index), start
        for first, a, second, b in self._pairs:
            is_in_order = self.stretches.index(first) < self.stretches.index(second)
            if is_in_order and can_meet(a, b, [first.column - second.column - 1]):
                return None
            lead = first.column - below.size(second.column) - (not strictly)
            while can_meet(a, below.access(b), [rows - 1, lead - skew * rows]):
                if (skew := skew + 1) > most:
                    return None
        return skew
