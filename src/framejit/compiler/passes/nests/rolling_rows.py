"""Keeping only the last few rows of the arrays that the stages of a stencil hand to each other.

A stage that reads neighbouring rows of another cannot share its loop, and one that is costly should
not be computed again for each neighbour. Stored whole, it goes to memory and back. Here a block of
rows goes through all the stages, each a few rows ahead of its readers, and writes into a ring.
Blocks are independent, since each computes for itself the rows above it that it needs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable
from typing import NamedTuple

from framejit import ir, logs
from framejit.compiler import tuning
from framejit.compiler.analysis import rows
from framejit.compiler.analysis.cost import estimate, iteration_cost, likely_size
from framejit.compiler.analysis.footprint import bytes_of
from framejit.compiler.passes.nests.nest_editing import add_row, merge_fusions, redirect
from framejit.ir import PY_BOOL, Builder, Graph, Node, Region, Value, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import ways_out
from framejit.shapes import Size


class _Stage(NamedTuple):
    """A nest, with the least and the most by which its row is ahead of the last one's."""

    nest: rows.Sweep
    lowest: int = 0
    highest: int = 0

    @property
    def accesses(self) -> Iterable[rows.RowAccess]:
        return self.nest.accesses.values()

    def rows_of(self, root: Value) -> list[int | None]:
        found = (each.row for each in self.accesses if each.root is root)
        return [row if isinstance(row, int) else None for row in found]


def roll_rows(graph: Graph, region: Region, aliases: Aliases) -> None:
    made = (node.result for node in region.nodes if isinstance(node, ir.Empty) and not node.zeroed)
    large = {x for x in made if bytes_of(x) >= tuning.ROLLED_FROM and rows.is_grid(x)}
    users: dict[Value, set[Node]] = defaultdict(set)
    for node in region.nodes if large else ():
        if not isinstance(node, (ir.Empty, ir.AnyView)):
            for root in large.intersection(x.root for each in node.walk() for x in each.uses()):
                users[root].add(node)
    for node in reversed([node for node in region.nodes if any(node in x for x in users.values())]):
        if isinstance(node, ir.Forall) and node in region.nodes and (last := _stage(node)):
            earlier = region.nodes[: region.nodes.index(node)]
            _Pipeline(last, earlier, users, aliases).write_if_it_pays(Builder(graph), region)


def _stage(loop: ir.Forall) -> _Stage | None:
    sweep = rows.sweep_of(loop) if not loop.results and rows.is_plain_nest(loop) else None
    return sweep and _Stage(sweep)


class _Pipeline:
    """A nest, and those before it whose results nothing else needs."""

    def __init__(
        self, last: _Stage, earlier: list[Node], users: dict[Value, set[Node]], aliases: Aliases
    ) -> None:
        self.stages, self.users = [last], users
        self.depths: dict[Value, int] = {}  # the rows of each array that are alive at once
        changed = aliases.changed_by(last.nest.loop)
        for node in reversed(earlier):
            if ways_out(node) or ir.may_poll(node):
                break
            # It will run later than it did, and some of its rows twice.
            if isinstance(node, ir.Forall) and (stage := self._producer(node)):
                read = (each.root for each in stage.accesses if not each.writes)
                if not aliases.any_overlap(read, changed) and self._add(stage):
                    continue
            changed += aliases.changed_by(node)

    def _producer(self, loop: ir.Forall) -> _Stage | None:
        loops = {loop, *(stage.nest.loop for stage in self.stages)}
        written = {x.array.root for x in rows.outer_accesses(loop) if isinstance(x, ir.StoreAt)}
        if written and all(
            root in self.users and {loop} < self.users[root] <= loops for root in written
        ):
            return _stage(loop)
        return None

    def _add(self, stage: _Stage) -> bool:
        needed: list[int] = []
        oldest: dict[Value, int] = {}  # the first of its iterations whose row is still read
        for root in dict.fromkeys(each.root for each in stage.accesses if each.writes):
            own, *others = dict.fromkeys(stage.rows_of(root))
            if own is None or others:
                return False
            for reader in self.stages:
                if any(each.root is root and each.writes for each in reader.accesses):
                    return False
                for row in reader.rows_of(root):
                    if row is None:
                        return False
                    needed += reader.lowest + row - own, reader.highest + row - own
                    oldest[root] = min(oldest.get(root, needed[-1]), needed[-1])
        if max(needed) - min(needed) > tuning.THIN_BORDER:
            return False
        self.stages.insert(0, stage._replace(lowest=min(needed), highest=max(needed)))
        self.depths |= {root: max(needed) - first + 1 for root, first in oldest.items()}
        return True

    def write_if_it_pays(self, b: Builder, region: Region) -> None:
        last = self.stages[-1].nest
        count, lead = last.height, max(x.highest - x.lowest for x in self.stages)
        least, most = (n * max(lead, 1) for n in tuning.ROLLED_BLOCK)
        height = max(least, min(-(-estimate(count) // tuning.ROLLED_BLOCKS), most))
        if not self.depths or estimate(count) < tuning.MIN_ROLLED_BLOCKS * height:
            return
        repeated = sum(
            (x.highest - x.lowest) * iteration_cost(x.nest.loop) * x.nest.width for x in self.stages
        )
        saved = sum(map(likely_size, self.depths)) * tuning.MEMORY_ROUND_TRIP
        if estimate(repeated * count) // height > saved:
            return
        loops = [stage.nest.loop for stage in self.stages]

        def block(number: Size) -> None:
            rings = {
                root: b.empty(root.dtype, [depth, rows.row_stride(root)])
                for root, depth in self.depths.items()
            }
            start = number * height
            b.for_loop(
                height + lead, [], lambda k, _: self._step(b, rings, start, size_of(k) - lead)
            )

        with b.inserting(region, last.loop, replace=True):
            merged = b.forall(b.block_count(count, height), block, vector=False)
        region.nodes = [node for node in region.nodes if node not in loops]
        merge_fusions(b.graph, loops, merged)
        if logs.enabled("fusion"):
            places = ", ".join(str(loop.origin) for loop in loops)
            logs.log("fusion", f"The loops at {places} hand rows to each other through rings.")

    def _step(self, b: Builder, rings: dict[Value, Value], start: Size, step: Size) -> list[Value]:
        for stage in self.stages:
            index = start + step + stage.highest
            limits = step + stage.highest - stage.lowest, index, stage.nest.height - 1 - index
            is_due: Value = b.const(True)
            for limit in (limit for limit in limits if not b.proves(limit)):
                holds = b.compare("greater_equal", limit, 0)
                is_due = (
                    holds if b.truth(is_due) else b.scalar("bitwise_and", [is_due, holds], PY_BOOL)
                )
            with b.when(is_due):
                _redirect(b, stage, rings, index)
                add_row(b, stage.nest, index)
        return []


def _redirect(b: Builder, stage: _Stage, rings: dict[Value, Value], index: Size) -> None:
    """Make its accesses to the arrays that have rings go to those."""
    moves: dict[Node, tuple[Value, Size]] = {}
    for access, (root, row, *_) in stage.nest.accesses.items():
        if root in rings:
            assert row is not None
            place = b.size_function("remainder", index + row, rings[root].shape[0])
            moves[access] = rings[root], (place - index - row) * rows.row_stride(root)
    redirect(b, stage.nest.loop.body, moves)
