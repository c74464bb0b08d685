"""Turning the Python loops whose iterations are independent into `forall`s.

One that still has checks runs as a transaction: see `transactions.py`.
"""

from __future__ import annotations

import contextlib
from collections import defaultdict

import numpy as np

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, is_irregular, iteration_cost, likely_size
from framejit.compiler.analysis.dependence import Access, accesses_of, conflicts, meet_across
from framejit.compiler.passes.loops.hoisting import snapshot_before
from framejit.compiler.passes.loops.loop_splitting import has_small_matrices, split_off_head
from framejit.compiler.passes.loops.pivot_splitting import pivots_of, split_at
from framejit.compiler.passes.loops.transactions import Undo, run_as_transaction
from framejit.compiler.passes.simplify.poll_selection import LoopHeader
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Graph, Node, Region, Value, dataflow, size_of
from framejit.ir.aliasing import Aliases, OverlapTable
from framejit.ir.rewrite import replace_uses
from framejit.shapes import Size

_DEPENDENT = "an iteration may use an element that another writes"


class _Serial(Exception):
    """Why a loop has to run in order."""


def mark_independent_loops(graph: Graph, on_cpu: bool) -> None:
    _Converter(graph, on_cpu).visit(graph.body)


class _Converter:
    def __init__(self, graph: Graph, on_cpu: bool) -> None:
        self.b, self.aliases, self.on_cpu = Builder(graph), Aliases(graph), on_cpu

    def visit(self, region: Region, in_forall: bool = False, in_transaction: bool = False) -> None:
        for node in list(region.nodes):
            if isinstance(node, ir.For) and not node.stays_serial:
                try:
                    self.convert(region, node, in_forall, in_transaction)
                    log_verdict(node, "has independent iterations")
                    continue
                except _Serial as reason:
                    log_verdict(node, f"runs in order: {reason}")
                if not in_forall and self.split(region, node):
                    continue
            for inner in node.regions:
                self.visit(inner, in_forall or isinstance(node, ir.Forall), in_transaction)

    def split(self, region: Region, loop: ir.For) -> bool:
        # Beside a loop of matrix products any head is negligible, though its trips are not known.
        if any(isinstance(node, ir.For) and node.stays_serial for node in loop.body.walk()):
            return False
        parts = None
        if self.on_cpu and has_small_matrices(loop):
            parts = split_off_head(self.b, region, loop, self.aliases, with_arrays=True)
        if not (parts := parts or split_off_head(self.b, region, loop, self.aliases)):
            return False
        head, tail = parts
        log_verdict(loop, "has an independent part, which runs ahead in blocks")
        if any(value.is_array for value in dataflow.incoming_values(loop.walk())):
            self.aliases = Aliases(self.b.graph)
        if dataflow.ways_out(head):
            with contextlib.suppress(_Serial):
                self.convert(loop.body, head, in_forall=False, in_transaction=False)
        else:
            self.visit(head.body, in_forall=True)
            self.rewrite(head)
        self.visit(tail.body)
        return True

    def convert(self, region: Region, loop: ir.For, in_forall: bool, in_transaction: bool) -> None:
        checks = [way for way in dataflow.ways_out(loop) if not isinstance(way, ir.Checkpoint)]
        breaks = any(isinstance(node, ir.Break) and node.target is loop for node in loop.walk())
        if breaks or not all(isinstance(way, ir.Check) for way in checks):
            raise _Serial("it may stop early, or calls Python")
        variables = zip(dataflow.carried_params(loop), loop.results, strict=True)
        if not all(_only_accumulates(loop, param, result) for param, result in variables):
            raise _Serial("a variable carries a value from one iteration to the next")
        is_long = estimate(size_of(loop.count)) >= tuning.PIVOTED_FROM
        may_split = self.on_cpu and is_long and not (checks or loop.results)
        written, pivot = self.require_independent_accesses(loop, may_split)
        if pivot is not None:
            region = split_at(self.b, region, loop, pivot)
        undos = None
        # Inside a transaction any snapshot does, since the outermost loop's will replace it.
        snapshot = checks[0].snapshot if checks else None
        if checks and not in_transaction:
            snapshot = snapshot_before(region, loop)
            if snapshot is None or loop.resumed:
                raise _Serial("an iteration may raise")
            undos = self.undos(region, loop, written)
        start = None if in_forall else self.add_start(region, loop)
        irregular = is_irregular(loop)
        self.visit(loop.body, True, in_transaction or bool(checks))
        forall = self.rewrite(loop)
        if start:
            forall.header = start.header
            snapshot = snapshot and start.snapshot  # which also takes back what a pause has stored
        if not in_forall and irregular:
            forall.irregular = True
        if snapshot:
            run_as_transaction(self.b, region, forall, undos, snapshot)

    def add_start(self, region: Region, loop: ir.For) -> ir.Checkpoint | None:
        """Move the poll at the loop's header to before it, from where it can serve for pauses."""
        poll = next((node for node in loop.body.nodes if node.snapshot), None)
        if not isinstance(poll, ir.Checkpoint) or not poll.polled or poll.raises:
            return None
        if not (found := LoopHeader.of(loop, poll.snapshot)):
            return None
        header, outer = found
        *nodes, start = header.at([self.b.const(0), *loop.inits, *outer], poll)
        assert isinstance(start, ir.Checkpoint)
        start.arguments, start.header = outer, header
        position = region.nodes.index(loop)
        region.nodes[position:position] = [*nodes, start]
        return start

    def require_independent_accesses(
        self, loop: ir.For, may_split: bool
    ) -> tuple[dict[Value, list[Access]], Size | None]:
        """Return its writes to each outer root, and the iteration to split it around, if any."""
        inner = dataflow.defined_within(loop)
        by_root = OverlapTable(self.aliases, dict[Access, None])
        written: dict[Value, dict[Access, None]] = defaultdict(dict)
        for node in loop.walk():
            for access in accesses_of(node):
                root = access.base.root
                if root not in inner:
                    by_root[root][access] = None
                    if access.writes:
                        written[root][access] = None
                elif ir.is_foreign(root) or not self.aliases.origins(root) <= inner:
                    raise _Serial("it picks its arrays as it goes")
        pivots: list[Size] | None = None if may_split else []
        solved = 0
        for root, writes in written.items():
            if len(by_root.overlapping([root])) > 1:
                raise _Serial("it writes an array that may overlap another")
            if any(write.base in inner for write in writes):
                raise _Serial(_DEPENDENT)
            for write, other in conflicts(by_root[root], loop.index, inner):
                if (solved := solved + 1) > tuning.MAX_SOLVED_PAIRS:
                    raise _Serial(_DEPENDENT)
                if meet_across(write, other, loop.index, inner):
                    found = pivots_of(write, other, loop.index, inner)
                    if not (pivots := [x for x in found if pivots is None or x in pivots]):
                        raise _Serial(_DEPENDENT)
        pivot = pivots[0] if pivots else None
        return {root: list(writes) for root, writes in written.items()}, pivot

    def rewrite(self, loop: ir.For) -> ir.Forall:
        b, params = self.b, dataflow.carried_params(loop)
        dataflow.remove_nodes(loop.body, lambda node: isinstance(node, ir.Checkpoint))
        loop.args = [loop.count, b.const(0), *loop.inits]
        del loop.body.params[1:]
        replace_uses(loop.body, {param: b.const(0, param.type) for param in params})
        hints = {"trips": loop.trips} if loop.trips else {}
        sums = ("add",) * len(params)
        return loop.become(ir.Forall, reductions=sums, parallel=None, vector=None, **hints)

    def undos(
        self, region: Region, loop: ir.For, written: dict[Value, list[Access]]
    ) -> dict[Value, Undo]:
        earlier = region.nodes[: region.nodes.index(loop)]
        contents = {root: self.contents_before(earlier, root) for root in written}
        copied = sum(likely_size(root) for root, was in contents.items() if was is root)
        work = estimate(size_of(loop.count)) * estimate(iteration_cost(loop))
        if copied > work * tuning.MAX_BACKUP_SHARE:
            raise _Serial("an iteration may raise, and undoing the others would cost too much")
        return {root: Undo(contents[root], writes) for root, writes in written.items()}

    def contents_before(self, earlier: list[Node], root: Value) -> Value | None:
        """What to restore a root from: a scalar, nothing, or (a copy of) the root itself."""
        if isinstance(root.node, (ir.Fill, ir.Empty)) and root.node in earlier:
            changed = self.aliases.changed_by(*earlier[earlier.index(root.node) :])
            if not self.aliases.any_overlap([root], changed):
                return root.node.value if isinstance(root.node, ir.Fill) else None
        return root


def _only_accumulates(loop: ir.For, param: Value, result: Value) -> bool:
    """Whether an integer is only ever added to, which is exact in any order."""
    if not param.is_scalar or param.dtype != np.int64:
        return False
    nodes = list(loop.body.walk())
    incoming = dataflow.incoming_values(nodes)
    sums = {param}
    while True:
        count = len(sums)
        sums.update(r for r, edges in incoming.items() if not sums.isdisjoint(edges.values()))
        for node in nodes:
            if node.target or isinstance(node, ir.SerialLoop) or sums.isdisjoint(node.args):
                continue
            if not _adds_to(node, [arg for arg in node.args if arg in sums]):
                return False
            sums.add(node.result)
        if len(sums) == count:
            break
    others = {*dataflow.carried_params(loop), *loop.results} - {param, result}
    return (
        sums.isdisjoint(others)
        and all(sums.issuperset(incoming[value].values()) for value in sums if value in incoming)
        and not any(isinstance(node, ir.For) and node.count in sums for node in nodes)
    )


def _adds_to(node: Node, totals: list[Value]) -> bool:
    if len(totals) != 1 or not isinstance(node, ir.Arithmetic):
        return False
    if isinstance(node, ir.Polynomial):
        parts = shapes.split_linear(size_of(node.result), totals[0])
        return parts is not None and parts[0] == 1
    return node.applies("add", "convert") and node.result.dtype == np.int64
