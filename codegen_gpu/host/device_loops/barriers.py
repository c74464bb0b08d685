"""Which parts of a device loop have to wait for the whole grid, for their group, or not at all.

Waiting for the grid takes about as long as a small phase, so only a conflict over memory earns it.
Three things avoid some more. What a single group does needs only that group to wait. The last step
of a reduction is repeated by every group, which can then use the total at once. And independent
phases are brought together between two waits, where they take their groups from opposite ends of
the grid, so that small ones run side by side.
"""

from __future__ import annotations

import enum
import itertools
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import NamedTuple

from framejit import ir
from framejit.codegen_gpu.hardware import CELL_BYTES
from framejit.codegen_gpu.host.device_loops.buffers import Buffers
from framejit.codegen_gpu.host.device_loops.survey import Survey
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.ir import Const, Node, Value, size_of

_REORDERED = gpu_ops.Launch, *gpu_ops.ARITHMETIC, ir.AnyView, ir.Empty


class Wait(enum.IntEnum):
    NONE = 0
    GROUP = 1
    GRID = 2


class _Who(enum.Enum):
    FIRST = enum.auto()  # the first group alone
    ANY = enum.auto()
    EACH = enum.auto()  # every group writes the same value


class _Use(NamedTuple):
    source: Value  # see `Buffers.sources`
    cell: int | None
    writes: bool
    who: _Who


_Pending = frozenset[_Use]  # those since the grid last waited


class Barriers:
    def __init__(self, survey: Survey, buffers: Buffers) -> None:
        self._survey, self._buffers, self._b = survey, buffers, survey.placement.b
        self.before: dict[Node, Wait] = {}
        self.repeated: set[Node] = set()  # the launches that every group runs
        self._uses = {node: self._uses_of(node) for node, *_ in survey.placed}
        self._at_jumps: dict[tuple[type[Node], Node], _Pending] = defaultdict(frozenset)
        for region in {region for node in self._host_nodes() for region in node.regions}:
            runs = itertools.groupby(region.nodes, lambda node: isinstance(node, _REORDERED))
            region.nodes = [x for free, run in runs for x in (self._earliest(run) if free else run)]
        known = None
        while known != (known := (dict(self._at_jumps), dict(self.before))):
            self._follow([survey.loop], frozenset())
        self.from_the_end = self._every_other_neighbour()

    def _host_nodes(self) -> list[Node]:
        nodes = (node for node, *_ in self._survey.placed if not isinstance(node, gpu_ops.Launch))
        return [self._survey.loop, *nodes]

    def _earliest(self, run: Iterable[Node]) -> list[Node]:
        """Each launch after as few waits as it needs. The other nodes use nothing of theirs."""
        waits: dict[Node, int] = {}
        for node in run:
            needed = ((count, self._wait_for(self._uses[x], node)) for x, count in waits.items())
            counts = [count + (wait is Wait.GRID) for count, wait in needed if wait]
            waits[node] = max(counts, default=0) if isinstance(node, gpu_ops.Launch) else -1
        return sorted(waits, key=waits.__getitem__)

    def _every_other_neighbour(self) -> set[Node]:
        """Of the phases with no wait between them, where a step's last is next to its first."""
        found: set[Node] = set()
        nodes = [node for node in self._survey.loop.walk() if node in self.before]
        is_start_taken = False
        for node in reversed(nodes + nodes[:1]):
            if isinstance(node, gpu_ops.Launch) and size_of(node.groups) != 1:
                if is_start_taken and node is not nodes[0]:
                    found.add(node)
                is_start_taken = not is_start_taken
            is_start_taken &= self.before[node] is not Wait.GRID
        return found

    def _uses_of(self, node: Node) -> _Pending:
        if isinstance(node, ir.AtOffset):
            who = _Who.FIRST if node.writes else _Who.ANY
            return frozenset(self._accessed(node, node.array.dtype.itemsize, who))
        if not isinstance(node, gpu_ops.Launch):
            return frozenset()
        is_single = size_of(node.groups) == 1
        accesses = (n for n in node.body.walk() if isinstance(n, gpu_ops.KernelAccess))
        uses = [
            use
            for access in accesses
            if not isinstance(access.array.node, gpu_ops.LocalBuffer)
            for use in self._accessed(
                access, access.elements[0].dtype.itemsize, _Who.FIRST if is_single else _Who.ANY
            )
        ]
        written = {use.cell for use in uses if use.writes}
        read = {use.cell for use in uses if not use.writes and use.source is self._b.cells}
        is_atomic = any(isinstance(child, gpu_ops.Atomic) for child in node.body.walk())
        if not is_single or is_atomic or None in written | read or not written.isdisjoint(read):
            return frozenset(uses)
        self.repeated.add(node)
        return frozenset(use._replace(who=_Who.EACH if use.writes else _Who.ANY) for use in uses)

    def _accessed(
        self, node: ir.AtOffset | gpu_ops.KernelAccess, size: int, who: _Who
    ) -> list[_Use]:
        root, offset, cell = node.array.root, node.offset, None
        if root is self._b.cells and isinstance(offset, Const):
            cell = int(offset.value) * size // CELL_BYTES
        return [_Use(x.root, cell, bool(node.writes), who) for x in self._buffers.sources(root)]

    def _wait_for(self, pending: _Pending, node: Node) -> Wait:
        needed = (self._wait_between(a, b) for a in pending for b in self._uses[node])
        return max(needed, default=Wait.NONE)

    def _wait_between(self, first: _Use, second: _Use) -> Wait:
        if not (first.writes or second.writes) or not self._may_meet(first, second):
            return Wait.NONE
        is_alone = first.who is second.who is _Who.FIRST
        has_its_own = first.who is _Who.EACH and not second.writes
        return Wait.GROUP if is_alone or has_its_own else Wait.GRID

    def _may_meet(self, a: _Use, b: _Use) -> bool:
        if a.source is b.source:
            return a.cell == b.cell or None in (a.cell, b.cell)
        are_outer = self._survey.is_outer(a.source) and self._survey.is_outer(b.source)
        return are_outer and self._b.aliases.may_overlap(a.source, b.source)

    def _follow(self, nodes: Sequence[Node], pending: _Pending) -> _Pending:
        """Gives what is pending at their end. Waits and what reaches a jump only ever grow."""
        jumps = self._at_jumps
        for node in nodes:
            if uses := self._uses.get(node):
                needed = self._wait_for(pending, node)
                self.before[node] = wait = max(self.before.get(node, Wait.NONE), needed)
                pending = uses if wait is Wait.GRID else pending | uses
            elif isinstance(node, ir.Jump):
                jumps[type(node), node.target] |= pending
            elif node.regions and not isinstance(node, gpu_ops.Launch):
                pending |= jumps[ir.Continue, node]
                for region in node.regions:
                    self._follow(region.nodes, pending)
                ends_at_header = isinstance(node, ir.For)
                pending = jumps[ir.Break, node] | (pending if ends_at_header else frozenset())
        return pending
