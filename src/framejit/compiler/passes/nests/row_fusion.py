"""Fusing consecutive loop nests by rows, although their lengths differ.

A step of a simulation is a stencil on the interior, then some boundary columns and rows, and then
perhaps a norm of the whole. As separate loops each is a launch, or worse, is too short for one. The
caller then takes a line of every row from another core's cache, and the next step takes it back.

Here they become one loop over the rows that all of them have. Its first and last iterations also do
the rows beyond those, and the loops along the top and bottom edges. Whatever two nests share must
fall to one iteration, in which they keep their order.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from typing import NamedTuple

from framejit import ir, logs, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis import rows
from framejit.compiler.analysis.cost import code_size, estimate, likely_size
from framejit.compiler.analysis.footprint import bytes_of
from framejit.compiler.analysis.rows import RowAccess
from framejit.compiler.analysis.strides import is_thin
from framejit.compiler.passes.nests.nest_editing import add_row, merge_fusions, reductions_of
from framejit.ir import PY_INT, Builder, Graph, Node, Region, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import backward_slice, defined_within, movable_operands
from framejit.ir.rewrite import Copier
from framejit.shapes import Size, SizeExpr


class _Sweep(NamedTuple):
    nest: rows.Sweep
    shift: int = 0  # the fused loop's row at its first

    @property
    def loop(self) -> ir.Forall:
        return self.nest.loop

    @property
    def accesses(self) -> list[RowAccess]:
        return list(self.nest.accesses.values())


class _Edge(NamedTuple):
    """A nest that writes only rows at one end."""

    loop: ir.Forall
    accesses: list[RowAccess]
    is_top: bool


_Member = _Sweep | _Edge


def fuse_rows(graph: Graph, region: Region, aliases: Aliases) -> None:
    b = Builder(graph)
    with b.rebuilding(region) as nodes:
        group = _Group(b, aliases)
        for node in nodes:
            members = _members(node) if isinstance(node, ir.Forall) else []
            if not group.takes(node, members):
                group.write()
                group = _Group(b, aliases)
                if not group.takes(node, members):
                    region.nodes.append(node)


def _members(loop: ir.Forall) -> list[_Member]:
    roots = {node.array.root for node in rows.outer_accesses(loop)}
    if not any(map(rows.is_grid, roots)) or not rows.is_plain_nest(loop):
        return []
    if (sweep := rows.sweep_of(loop)) is None:
        return _edges(loop)
    may_stream = sweep.width != 1 and max(map(bytes_of, roots)) >= tuning.STREAMED_FROM
    return [] if may_stream else [_Sweep(sweep)]


def _edges(loop: ir.Forall) -> list[_Member]:
    """The scheduler gives the top and the bottom edge one loop, which has to be split again."""
    accesses = {node: rows.fixed_row(node) for node in rows.outer_accesses(loop)}
    sides: dict[Node, bool] = {}
    for node, (root, row, writes, _) in accesses.items():
        if writes and (row is None or not rows.is_grid(root)):
            return []
        if writes and row is not None:
            above, below = estimate(row), estimate(rows.row_count(root) - 1 - row)
            if not is_thin(min(above, below)):
                return []
            sides[node] = above <= below
    if loop.results or not sides:
        return []
    if len(set(sides.values())) == 1:
        return [_Edge(loop, list(accesses.values()), all(sides.values()))]
    if any(node.regions for node in loop.body.nodes):
        return []

    def half(is_top: bool) -> _Edge:
        kept = backward_slice(loop.body.nodes, lambda node: sides.get(node) is is_top)
        kept.append(loop.body.nodes[-1])
        copier = Copier()
        copier.declare(list(defined_within(loop)))
        copy = copier.node(loop)
        pairs = zip(loop.body.nodes, copy.body.nodes, strict=True)
        copy.body.nodes = [new for old, new in pairs if old in kept]
        return _Edge(copy, [each for node, each in accesses.items() if node in kept], is_top)

    return [half(True), half(False)]


def _tightest(bounds: Sequence[Size], is_lower: bool) -> Size | None:
    """None unless all are a few rows apart."""
    gaps = [gap for bound in bounds if isinstance(gap := bound - bounds[0], int)]
    if len(gaps) < len(bounds) or not is_thin(max(gaps) - min(gaps)):
        return None
    return bounds[0] + (max if is_lower else min)(gaps)


class _Group:
    """Nests that will share a loop, and the nodes between them, which go before or after it."""

    def __init__(self, builder: Builder, aliases: Aliases) -> None:
        self.b, self.aliases = builder, aliases
        self.nodes: list[Node] = []
        self.members: list[_Member] = []
        self.later: list[Node] = []
        self.late_values: set[Value] = set()
        self.allocated = 0  # bytes, earlier than they would be otherwise
        # The first iteration must have the rows up to each of those, and the last from each on.
        self.firsts: list[Size] = []
        self.lasts: list[Size] = []

    def takes(self, node: Node, members: list[_Member]) -> bool:
        is_late = bool(self.late_values) and not self.late_values.isdisjoint(movable_operands(node))
        if isinstance(node, ir.Forall):
            if is_late or not members or not self._joins(members):
                return False
        elif not self.members or not (
            isinstance(node, ir.Arithmetic) or self._may_lead(node, is_late)
        ):
            return False
        elif is_late:
            self.later.append(node)
        if is_late or members:
            self.late_values.update(node.results)
        self.nodes.append(node)
        return True

    def _may_lead(self, node: Node, is_late: bool) -> bool:
        if isinstance(node, ir.Empty) and not node.zeroed:
            size = node.result.array.size * node.result.dtype.itemsize
            self.allocated += shapes.value_range(size)[1]
            return not is_late and self.allocated <= tuning.ALLOCATED_EARLY
        if is_late or not isinstance(node, (ir.PureScalar, ir.AnyView, ir.LoadAt)):
            return False
        written = (each.root for member in self.members for each in member.accesses if each.writes)
        return not self.aliases.any_overlap(node.reads, written)

    def _conflicts(self, a: _Member, b: _Member) -> list[tuple[RowAccess, RowAccess]]:
        pairs = itertools.product(dict.fromkeys(a.accesses), dict.fromkeys(b.accesses))
        written = ((x, y) for x, y in pairs if (x.writes or y.writes) and not x.is_beside(y))
        return [(x, y) for x, y in written if self.aliases.may_overlap(x.root, y.root)]

    def _aligned(self, sweep: _Sweep) -> _Sweep:
        """So that it meets the others where it must, or else so that it counts its array's rows."""
        for other in self.members:
            for mine, theirs in self._conflicts(sweep, other):
                if isinstance(other, _Sweep) and mine.row is not None and theirs.row is not None:
                    gap = estimate(mine.row - theirs.row)
                    return sweep._replace(shift=other.shift + gap)
        known = (
            (each.writes, estimate(each.row)) for each in sweep.accesses if each.row is not None
        )
        return sweep._replace(shift=max(known, key=lambda pair: pair[0])[1])

    def _joins(self, new: list[_Member]) -> bool:
        members, firsts, lasts = list(self.members), list(self.firsts), list(self.lasts)
        for member in new:
            if isinstance(member, _Sweep):
                member = self._aligned(member)
                firsts.append(member.shift)
                lasts.append(member.shift + member.nest.height - 1)
            for other in members:
                for x, y in self._conflicts(member, other):
                    if x.root is not y.root or x.row is None or y.row is None:
                        return False
                    if not _keeps_together((member, x.row), (other, y.row), firsts, lasts):
                        return False
            members.append(member)
        if firsts:
            first, last = _tightest(firsts, True), _tightest(lasts, False)
            largest = max(likely_size(each.root) for x in members for each in x.accesses)
            is_large = largest > tuning.LAUNCH_BOUND_GRID
            fewest = tuning.LARGE_FUSED_ROWS_FROM if is_large else tuning.FUSED_ROWS_FROM
            if first is None or last is None or estimate(last - first) + 1 < fewest:
                return False
        if len(members) > tuning.MAX_FUSED_NESTS:
            return False
        if code_size(member.loop for member in members) > tuning.MAX_ROW_FUSED_NODES:
            return False
        self.members, self.firsts, self.lasts = members, firsts, lasts
        return True

    def write(self) -> None:
        b, region = self.b, self.b.scope.region
        loops = [node for node in self.nodes if isinstance(node, ir.Forall)]
        if len(loops) < 2 or not self.firsts:
            region.nodes += self.nodes
            return
        region.nodes += [node for node in self.nodes if node not in (*loops, *self.later)]
        first, last = _tightest(self.firsts, True), _tightest(self.lasts, False)
        assert first is not None and last is not None
        b.origin = max(loops, key=lambda loop: not rows.is_innermost(loop)).origin
        inits = [init for loop in loops for init in loop.inits]
        results = [result for loop in loops for result in loop.results]
        writer = _IterationWriter(b, self.members, first, last)
        fused = b.forall(writer.count, writer.write, reductions_of(loops), vector=False)
        fused.inits, fused.results = inits, results
        for result in results:
            result.node = fused
        region.nodes += self.later
        merge_fusions(b.graph, loops, fused)
        if logs.enabled("fusion"):
            places = ", ".join(str(loop.origin) for loop in loops)
            logs.log("fusion", f"The loops at {places} share one loop over their rows.")


def _keeps_together(
    a: tuple[_Member, Size], b: tuple[_Member, Size], firsts: list[Size], lasts: list[Size]
) -> bool:
    """Whether two accesses can be made to meet only in one iteration. Notes what that takes."""
    (one, row), (other, other_row) = sorted((a, b), key=lambda pair: isinstance(pair[0], _Sweep))
    if isinstance(other, _Edge):
        assert isinstance(one, _Edge)
        low, high = shapes.value_range(row - other_row)
        return one.is_top == other.is_top or low > 0 or high < 0
    meeting = row - (other_row - other.shift)
    if isinstance(one, _Sweep):
        return meeting == one.shift
    (firsts if one.is_top else lasts).append(meeting)
    return True


class _IterationWriter:
    def __init__(self, builder: Builder, members: list[_Member], first: Size, last: Size) -> None:
        self.b, self.members, self.first, self.last = builder, members, first, last
        # Should an array be too small to have such rows, one iteration does everything.
        self.count = builder.size_function("maximum", last - first + 1, 1)

    def write(self, index: Size) -> list[Value]:
        b = self.b
        self.index = index
        self.is_at = {
            True: b.compare("equal", index, 0),
            False: b.compare("equal", index, self.count - 1),
        }
        terms: list[Value] = []
        for member in self.members:
            if isinstance(member, _Sweep):
                terms += self._sweep(member)
            else:
                with b.when(self.is_at[member.is_top], rare=True):
                    member.loop.header = None
                    b.add(member.loop)
        return terms

    def _if_at(self, is_top: bool, size: Size) -> Size:
        if size == 0:
            return 0
        flag = self.b.scalar("convert", [self.is_at[is_top]], PY_INT)
        flag.at_most = (1,)  # which makes the cost model take it for 0
        return SizeExpr.of(flag) * size

    def _sweep(self, sweep: _Sweep) -> list[Value]:
        b, nest = self.b, sweep.nest
        above = self.first - sweep.shift
        extra_above = self._if_at(True, above)
        extra_below = self._if_at(False, sweep.nest.height - above - self.count)
        start, height = self.index + above - extra_above, 1 + extra_above + extra_below
        if height == 1:
            return add_row(b, nest, start)
        kinds = reductions_of([nest.loop])
        return b.forall(height, lambda k: add_row(b, nest, start + k), kinds, vector=False).results
