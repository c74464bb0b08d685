"""Scheduling a graph, one region at a time."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Sequence
from itertools import pairwise

from framejit import ir, logs
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.compiler.schedule.buffer_reuse import ReuseCandidate, find_candidates, reuse_buffers
from framejit.compiler.schedule.decomposition import decompose
from framejit.compiler.schedule.fusion import Fuser, Item, SharedLoop, has_own_nest
from framejit.compiler.schedule.inlining import choose_inlined
from framejit.compiler.schedule.load_forwarding import ForwardingMemory
from framejit.compiler.schedule.memory_pressure import MemoryPressure
from framejit.compiler.schedule.nest_writer import NestWriter, flat_lengths
from framejit.compiler.schedule.nonzero import write_nonzero
from framejit.compiler.schedule.private_stores import absorb_private_stores
from framejit.compiler.schedule.special_nests import write_special
from framejit.compiler.schedule.stages import ComputeStage, stages_of
from framejit.ir import ArrayType, Builder, Graph, Node, Region, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import regions_within, remove_nodes, walk
from framejit.shapes import Size, SizeExpr

_EVERYWHERE = (ir.Inlinable, ir.Reduce, ir.Store, ir.Load, ir.Put)
# A GPU has its own ways to scan, scatter and compact, so those ops reach its back end as they are.
_FUSABLE: dict[str, ir.Ops] = {"cpu": (*_EVERYWHERE, ir.Scan, ir.Scatter), "gpu": _EVERYWHERE}


def schedule(graph: Graph, target: str, fastmath: bool, has_blas: bool) -> None:
    b, aliases = Builder(graph), Aliases(graph)
    for region in regions_within(graph.body):
        with b.rebuilding(region) as nodes:
            for node in nodes:
                b.origin = node.origin
                decompose(b, node, aliases, has_blas)
    remove_dead_code(graph)
    for region in regions_within(graph.body):
        region.nodes = absorb_private_stores(region.nodes, _FUSABLE[target])
    # A new builder, since dead-code removal may have dropped values that the first remembers.
    b = Builder(graph)
    b.fastmath = fastmath
    scheduler = _Scheduler(b, Aliases(graph), target)
    scheduler.region(graph.body)
    if overwritten := scheduler.memory.overwritten:
        remove_nodes(graph.body, overwritten.__contains__)
    remove_dead_code(graph)
    reuse_buffers(graph, scheduler.candidates)


def _keep_epilogues_rolled(items: Sequence[Item]) -> None:
    """A kernel can take in a nest only if that has one iteration for each of its elements."""
    handed_on = {x.result for x in items if isinstance(x, ir.Empty) and x.is_handed_on}
    for stage in items if handed_on else ():
        if isinstance(stage, ComputeStage) and not stage.folded:
            if any(access.base.root in handed_on for access in stage.accesses):
                stage.components, stage.loops = [], list(stage.axes)
                handed_on.update(stage.results)


class _Scheduler:
    def __init__(self, builder: Builder, aliases: Aliases, target: str) -> None:
        self.b, self.aliases, self.target, self.fusable = builder, aliases, target, _FUSABLE[target]
        self.memory = ForwardingMemory(builder, aliases)
        self.candidates: list[ReuseCandidate] = []

    def items(self, nodes: Sequence[Node], inlined: set[Value]) -> list[Item]:
        items: list[Item] = []
        for node in nodes:
            if not isinstance(node, self.fusable):
                if not isinstance(node, ir.View) or node.result.root not in inlined:
                    items.append(node)
            elif not isinstance(node, ir.Inlinable) or node.result not in inlined:
                items += stages_of(node, inlined, self.aliases, self.target == "cpu")
        for item in items:
            if isinstance(item, ComputeStage) and isinstance(item.node, ir.Reduce):
                if self.target == "gpu" or not item.folds_columns:
                    item.put_folded_loops_last()
        if self.target == "gpu":
            _keep_epilogues_rolled(items)
        return items

    def arrange(self, region: Region, fuser: Fuser) -> tuple[list[Item], list[SharedLoop | Item]]:
        """The region's items, and the same in their loops and their order."""
        nodes, on_cpu = region.nodes[:-1], self.target == "cpu"
        inlined = choose_inlined(region.nodes, self.fusable, self.aliases, on_cpu)
        items = self.items(nodes, inlined)
        arranged = fuser.arrange(items)
        pressure = MemoryPressure(region, arranged)
        starts, stored = pressure.cuts(inlined)
        if starts:
            inlined = choose_inlined(region.nodes, self.fusable, self.aliases, on_cpu, stored)
            edges = pairwise([0, *map(nodes.index, starts), len(nodes)])
            parts = [self.items(nodes[start:end], inlined) for start, end in edges]
            in_parts = [entry for part in parts for entry in fuser.arrange(part)]
            if MemoryPressure(region, in_parts).peak < pressure.peak:
                if (origin := starts[0].origin) and logs.enabled("fusion"):
                    logs.log("fusion", f"Fusion stops at {origin}, to save memory.")
                return [item for part in parts for item in part], in_parts
        return items, arranged

    def region(self, region: Region) -> None:
        terminator, fuser = region.nodes[-1], Fuser(self.aliases)
        items, arranged = self.arrange(region, fuser)
        writer = NestWriter(self.memory, self.contract(fuser, [*items, terminator], arranged))
        region.nodes = []
        for entry in [*arranged, terminator]:
            if isinstance(entry, Node):
                self.node(entry)
                continue
            stages = entry.stages if isinstance(entry, SharedLoop) else [entry]
            start = len(region.nodes)
            for stage in stages:
                if stage.new_array and stage.new_array not in self.memory.contracted:
                    self.b.origin = stage.node.origin
                    self.b.allocate(stage.new_array)
            if isinstance(entry, ComputeStage) and has_own_nest(entry):
                write_special(self.memory, entry)
            else:
                writer.write(entry)
            self.b.graph.fusions.append(([stage.node for stage in stages], region.nodes[start:]))
            if isinstance(entry, SharedLoop) and self.target == "cpu":
                self.candidates += find_candidates(fuser, entry, region.nodes[start:])
            if stages[0].loops and logs.enabled("fusion"):
                parts = ", ".join(f"`{stage.node.op}` at {stage.node.origin}" for stage in stages)
                logs.log("fusion", f"One kernel computes {parts}.")

    def node(self, node: Node) -> None:
        b = self.b
        if isinstance(node, ir.Nonzero) and self.target == "cpu":
            write_nonzero(self.memory, node)
            return
        if isinstance(node, ir.View) and node.result.root in self.memory.contracted:
            return
        if isinstance(node, (ir.Arithmetic, ir.View)):
            b.add(node)
            return
        written = self.aliases.changed_by(node)
        self.memory.observe()
        if ir.may_poll(node):
            self.memory.forget_exposed()
        for position, region in enumerate(node.regions):
            with self.memory.nested(written), b.inside(b.new_scope(region)):
                if isinstance(node, ir.If):
                    b.assume(node.condition, position == 0)
                self.region(region)
        self.memory.forget(written)
        b.add(node)

    def contract(
        self, fuser: Fuser, items: Sequence[Item], arranged: Sequence[SharedLoop | Item]
    ) -> dict[SharedLoop, list[Value]]:
        """Shrink each array that lives within one iteration of outer loops to that slice of it."""
        nests = [x for x in arranged if isinstance(x, SharedLoop) and x.inner_loops]
        if not nests:
            return {}
        nodes = (item for item in items if isinstance(item, Node) and not isinstance(item, ir.View))
        needed_whole = {value.root for node in walk(nodes) for value in node.uses()}
        touching: dict[Value, set[ComputeStage]] = defaultdict(set)
        for stage in (item for item in items if isinstance(item, ComputeStage)):
            for access in stage.accesses:
                touching[access.base.root].add(stage)
        scratch: dict[SharedLoop, list[Value]] = defaultdict(list)
        for nest in nests:
            for stage in () if flat_lengths(nest.stages) else nest.stages:
                if (array := stage.new_array) and array not in needed_whole:
                    if home := self.contract_array(fuser, nest, stage, touching[array]):
                        scratch[home].append(self.memory.contracted[array][0])
        return scratch

    def contract_array(
        self, fuser: Fuser, nest: SharedLoop, maker: ComputeStage, users: set[ComputeStage]
    ) -> SharedLoop | None:
        """Returns the loop whose iterations each make the smaller buffer, if there is one."""
        (array,) = maker.written
        indices = [a.indices for user in users for a in fuser.accesses(user) if a.base is array]
        kept, home = list(range(array.array.ndim)), None
        loop: SharedLoop | None = nest
        # The innermost loop's axis stays, since vector lanes could not share one element.
        while loop and users.issubset(loop.stages) and loop.inner_loops:
            variable = SizeExpr.of(fuser.variable(loop.depth))
            sliced = [axis for axis in kept if all(index[axis] == variable for index in indices)]
            if not sliced:
                break
            kept.remove(sliced[0])
            home = loop
            loop = next((inner for inner in loop.inner_loops if maker in inner.stages), None)
        if home is None:
            return None
        # Components go first, so that each is contiguous along the vector loop.
        order = enumerate(maker.components + maker.loops)
        rank: dict[Size, int] = {SizeExpr.of(axis): k for k, axis in order}
        kept.sort(key=lambda axis: rank.get(maker.accesses[-1].indices[axis], -1))
        buffer = Value(ArrayType.dense(array.dtype, [array.shape[axis] for axis in kept]))
        self.memory.contracted[array] = buffer, kept
        return home
