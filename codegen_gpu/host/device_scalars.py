"""Keeping on the device the scalars that only kernels need.

Reading one element on the host waits for every kernel before it. So a total that only scales an
array, or a source term added at one point, never comes back: single loads and stores are gathered
into one-thread kernels, and arithmetic on them is repeated in each kernel that needs its result.
"""

from __future__ import annotations

from collections.abc import Iterable

from framejit import ir
from framejit.codegen_gpu.host.placement import Placement
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel import parameters_of, uses_float64
from framejit.codegen_gpu.kernels.nest import Nest, redefining
from framejit.codegen_gpu.kernels.thread_body import Lane, LaneWriter
from framejit.codegen_gpu.kernels.thread_layouts import by_elements
from framejit.compiler import tuning
from framejit.ir import Node, Region, Value, captures
from framejit.ir.dataflow import carried_params, pop_passed_value, reachable, ways_out
from framejit.ir.ranges import range_of
from framejit.ir.rewrite import Copier
from framejit.ir.scalar_builder import Scope


class _SerialKernel:
    """Loads and stores that one thread does, in order."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []


def _operands(node: Node) -> list[Value]:
    return captures(node) if node.regions else node.args


def keep_scalars_on_device(placement: Placement) -> None:
    sinker = _ScalarSinker(placement)
    sinker.carry_in_cells()
    sinker.return_as_arrays()
    sinker.run()


class _ScalarSinker:
    def __init__(self, placement: Placement) -> None:
        self.placement, self.b = placement, placement.b
        self.regions = list(placement.mixed_regions())
        # The branches that only choose a scalar, and so can move into a kernel whole.
        self.choices = {node for node in self.nodes() if self.is_choice(node)}
        self.definitions: dict[Value, Node] = {}  # of the scalars that stay on the device
        self.kernel_of: dict[Value, _SerialKernel] = {}
        self.saved: dict[Value, Node] = {}
        self.views: list[Node] = []

    def nodes(self) -> Iterable[Node]:
        return (node for region in self.regions for node in region.nodes)

    def is_choice(self, node: Node) -> bool:
        if not isinstance(node, (ir.If, ir.Block)) or not node.results or ways_out(node):
            return False
        inner = [n for n in node.walk() if not isinstance(n, (ir.If, ir.Block, ir.Break))]
        is_pure = all(self.is_movable(x) and not isinstance(x, ir.StoreAt) for x in inner)
        return is_pure and all(value.is_scalar for value in node.results)

    def settle_choices(self) -> set[Value]:
        """Look inside those whose results the host needs. Returns all that it needs."""
        while True:
            closed = {r for choice in self.choices for n in choice.walk() for r in n.regions}
            self.regions = [r for r in self.placement.mixed_regions() if r not in closed]
            needed = self.needed_on_host({})
            opened = {choice for choice in self.choices if not needed.isdisjoint(choice.results)}
            if not opened:
                return needed
            self.choices -= opened

    def is_movable(self, node: Node) -> bool:
        if isinstance(node, (ir.If, ir.Block)):
            return node in self.choices
        if isinstance(node, ir.AtOffset):
            if node.array.root not in self.placement.mirrored:
                return False
        elif not isinstance(node, gpu_ops.ARITHMETIC):
            return False
        return self.b.target.has_float64 or not uses_float64(node)

    def needed_on_host(self, exempt: dict[ir.Jump, set[int]]) -> set[Value]:
        """`exempt` has the values of some jumps that do not count, by their positions."""
        pending: list[Value] = []
        operands: dict[Value, list[Value]] = {}
        for node in self.nodes():
            if self.is_movable(node):
                operands.update(dict.fromkeys(node.results, _operands(node)))
            elif isinstance(node, ir.Jump) and node in exempt:
                pending += [arg for k, arg in enumerate(node.values) if k not in exempt[node]]
            elif not isinstance(node, ir.Checkpoint):  # which needs its values only when it is due
                for child in node.walk() if node in self.placement.hosted else [node]:
                    pending += child.uses()
        return reachable(pending, lambda value: operands.get(value, ()))

    def from_device(self, unless: set[Value]) -> dict[Value, Node]:
        found: dict[Value, Node] = {}
        for node in self.nodes():
            if node.results and self.is_movable(node) and unless.isdisjoint(node.results):
                loads = any(isinstance(child, ir.LoadAt) for child in node.walk())
                if loads or any(arg in found for arg in _operands(node)):
                    found.update(dict.fromkeys(node.results, node))
        return found

    def new_cell(self, value: Value) -> tuple[Value, Value]:
        with self.b.collecting() as nodes:
            cell = self.b.new_cell(value.dtype)
        self.views += nodes
        return cell

    # Values that a time loop carries

    def carry_in_cells(self) -> None:
        self.settle_choices()
        derived, hosted = self.from_device(set()), self.placement.hosted
        ends: dict[ir.For, list[ir.Jump]] = {}
        own = {region.nodes[-1] for region in self.regions}
        for loop in (n for n in self.nodes() if isinstance(n, ir.For) and n not in hosted):
            jumps = [n for n in loop.walk() if isinstance(n, ir.Jump) and n.target is loop]
            if all(isinstance(jump, ir.Continue) and jump in own for jump in jumps):
                ends[loop] = jumps
        chosen = {
            (loop, k): param
            for loop, jumps in ends.items()
            for k, param in enumerate(carried_params(loop))
            if any(jump.values[k] in derived for jump in jumps)
        }
        while chosen:
            exempt: dict[ir.Jump, set[int]] = {}
            for loop, k in chosen:
                for jump in ends[loop]:
                    exempt.setdefault(jump, set()).add(k)
            needed = self.needed_on_host(exempt)
            if needed.isdisjoint(chosen.values()):
                break
            chosen = {key: param for key, param in chosen.items() if param not in needed}
        parent = {node: region for region in self.regions for node in region.nodes}
        for (loop, k), param in reversed(chosen.items()):
            cell, body = self.new_cell(param), loop.body
            for node in (loop, *ends[loop]):
                nodes, value = parent[node].nodes, pop_passed_value(node, k)
                nodes.insert(nodes.index(node), ir.StoreAt([*cell, value]))
            body.nodes.insert(0, ir.LoadAt(cell, [body.params.pop(k + 1)]))
            nodes = parent[loop].nodes
            nodes.insert(nodes.index(loop) + 1, ir.LoadAt(cell, [loop.results.pop(k)]))

    def return_as_arrays(self) -> None:
        """A NumPy scalar leaves as a 0-d device array, for which nobody has to wait."""
        derived, b = self.from_device(set()), self.b
        for region in self.regions if self.placement.on_device else ():
            if not isinstance(end := region.nodes[-1], ir.Exit):
                continue
            arrays: dict[Value, Value] = {}
            with b.inserting(region, end):
                for value in dict.fromkeys(end.snapshot.values):
                    type_ = value.type
                    if value in derived and isinstance(type_, ir.ScalarType) and not type_.python:
                        arrays[value] = b.empty(value.dtype, ())
                        b.add(ir.StoreAt([arrays[value], b.const(0), value]))
            self.placement.mirrored.update(arrays.values())
            values = [arrays.get(value, value) for value in end.snapshot.values]
            end.snapshot = ir.Snapshot(end.snapshot.exit, values) if arrays else end.snapshot

    # Moving nodes into kernels

    def run(self) -> None:
        self.definitions = self.from_device(self.settle_choices())
        entries = [self.gather(region) for region in self.regions]
        everything = [entry for region in entries for entry in region]
        needs = {entry: self.rematerialised(entry) for entry in everything}
        prologue = next(s for s in self.b.scope.chain() if s.parent is None)
        for region, listed in zip(self.regions, entries, strict=True):
            region.nodes = []
            for entry in listed:
                self.b.scope = Scope(region, prologue)
                if isinstance(entry, _SerialKernel):
                    self.b.origin = entry.nodes[0].origin
                    by_elements(Nest(self.b, [], self.in_order(needs[entry], entry.nodes)))
                    continue
                if isinstance(entry, ir.Checkpoint) and needs[entry]:
                    self.fetch_when_due(entry, needs[entry])
                    continue
                if isinstance(entry, gpu_ops.Launch) and needs[entry]:
                    self.prepend(entry, needs[entry])
                region.nodes.append(entry)
        self.placement.graph.body.nodes[1:1] = self.views

    def gather(self, region: Region) -> list[Node | _SerialKernel]:
        entries: list[Node | _SerialKernel] = []
        serial = _SerialKernel()
        for node in region.nodes:
            stays = bool(node.results) and node.results[0] in self.definitions
            is_cell = isinstance(node, ir.AtOffset) and node.array.root is self.b.cells
            if stays and (isinstance(node, gpu_ops.ARITHMETIC) or is_cell):
                continue
            joins = stays or (isinstance(node, ir.StoreAt) and self.is_movable(node))
            passes = isinstance(node, (ir.AnyView, ir.Empty, *gpu_ops.ARITHMETIC))
            # The values that a loop carries are all stored by one kernel, after it has read them.
            is_full = len(serial.nodes) >= tuning.GPU_MAX_SERIAL_ACCESSES and not is_cell
            if serial.nodes and (is_full if joins else not passes):
                entries.append(serial)
                serial = _SerialKernel()
            (serial.nodes if joins else entries).append(node)
            if stays:
                self.kernel_of.update(dict.fromkeys(node.results, serial))
        return entries

    def rematerialised(self, entry: Node | _SerialKernel) -> list[Node]:
        """The nodes that compute what a kernel needs of the device's scalars."""
        if isinstance(entry, _SerialKernel):
            wanted = [arg for node in entry.nodes for arg in _operands(node)]
        elif isinstance(entry, ir.Checkpoint):
            wanted = list(entry.snapshot.values)
        else:
            wanted = parameters_of(entry) if isinstance(entry, gpu_ops.Launch) else []
        repeated: dict[Value, Node] = {}
        while wanted:
            value = wanted.pop()
            serial = self.kernel_of.get(value)
            if value in repeated or value not in self.definitions or serial is entry:
                continue
            if serial is not None and value not in self.saved:
                cell = self.new_cell(value)
                serial.nodes.append(ir.StoreAt([*cell, value]))
                self.saved[value] = redefining(value, ir.LoadAt, cell)
            repeated[value] = self.saved.get(value, self.definitions[value])
            wanted += repeated[value].args
        return list(repeated.values())

    @staticmethod
    def in_order(repeated: list[Node], accesses: list[Node]) -> list[Node]:
        """The accesses in their order, after the repeated loads, and each after what it needs."""
        waiting = {node.result: node for node in repeated}
        ordered: dict[Node, None] = {}
        loads = [node for node in repeated if isinstance(node, ir.LoadAt)]
        stack = [*loads, *accesses, *repeated][::-1]
        while stack:
            if missing := [waiting[arg] for arg in _operands(stack[-1]) if arg in waiting]:
                stack.append(missing[0])
                continue
            ordered[node := stack.pop()] = None
            for result in node.results:
                waiting.pop(result, None)
        return list(ordered)

    def fetch_when_due(self, poll: ir.Checkpoint, repeated: list[Node]) -> None:
        b, nodes, copier = self.b, self.in_order(repeated, []), Copier()
        copier.declare([node.result for node in nodes])
        with b.when(b.emit(ir.PollDue, [], ir.PY_BOOL), rare=True):
            b.scope.region.nodes += map(copier.node, [*nodes, poll])

    def prepend(self, launch: gpu_ops.Launch, repeated: list[Node]) -> None:
        b, lane, copies = self.b, Lane(), {}
        nodes = self.in_order(repeated, [])
        writer = LaneWriter(Nest(b, [], nodes))
        with b.collecting() as first:
            writer.run(nodes, [lane])
            for value in lane:
                computed = [writer.value(lane, value)]
                copies[value] = copy = b.emit(ir.Scalar, computed, value.type, fn="identity")
                copy.low, copy.high = range_of(value)
        for node in launch.body.walk():
            node.args = [copies.get(arg, arg) for arg in node.args]
        launch.body.nodes[:0] = first
