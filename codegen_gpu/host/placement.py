"""Deciding what the device does, what the CPU does, and which arrays the device has a copy of."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator

from framejit import ir, logs
from framejit.codegen_gpu.hardware import GpuTarget, NeedsHost
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel import parameters_of, require_support
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.nest import Nest
from framejit.codegen_gpu.kernels.planner import plan_loop
from framejit.codegen_gpu.library import PLANNERS, cupy_calls
from framejit.codegen_gpu.library.product_fusion import plan_fused_products
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.passes.loops.hoisting import take_invariant_arithmetic
from framejit.ir import Graph, Node, Region, Routine, Snapshot, Stage, Value, captures, routines
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import incoming_values, reachable, walk
from framejit.ir.interpreter import interpret

FAILED = -1  # the exit by which the graph leaves when the device reports an error


def explain(node: Node, what: str, why: object) -> None:
    if logs.enabled("device"):
        logs.log("device", f"{what} at {node.origin} runs on the CPU: {why}.")


class Placement:
    def __init__(self, graph: Graph, target: GpuTarget, library: str) -> None:
        self.graph, self.target, self.on_device = graph, target, bool(library)
        self.calls_cupy = library == "cupy"
        self.failed = Snapshot(FAILED, [])
        # Nodes that the CPU runs whole, on its own copies of their arrays.
        self.hosted: set[Node] = set()
        self.reported: set[Value] = set()  # loads of what the host would otherwise compute
        self.b = KernelBuilder(graph, target)
        self._visit(graph.body)
        graph.body.nodes.insert(0, self.b.cells_node)
        self._find_mirrors()

    def find_mirrors_again(self) -> None:
        self.b.aliases = Aliases(self.graph)
        self._find_mirrors()

    def _find_mirrors(self) -> None:
        self.mirrored = self._mirrored_roots()
        for region in self.mixed_regions():
            undecided = [node for node in region.nodes if node not in self.hosted]
            self.hosted.update(filter(self._is_better_on_host, undecided))

    def mixed_regions(self, region: Region | None = None) -> Iterator[Region]:
        """The regions whose nodes are placed one by one, outermost first."""
        region = region or self.graph.body
        yield region
        for node in region.nodes:
            if not isinstance(node, gpu_ops.Launch) and node not in self.hosted:
                for inner in node.regions:
                    yield from self.mixed_regions(inner)

    def launches(self) -> list[gpu_ops.Launch]:
        nodes = (node for region in self.mixed_regions() for node in region.nodes)
        return [node for node in nodes if isinstance(node, gpu_ops.Launch)]

    def _visit(self, region: Region) -> None:
        b = self.b
        nodes, region.nodes = region.nodes, []
        fused = plan_fused_products(b, nodes)
        for node in nodes:
            b.origin = node.origin
            if node in fused:
                region.nodes += fused[node]
                continue
            if isinstance(node, ir.For) and self._is_launch_bound(node):
                explain(node, "The loop", "each of its many steps is less work than a launch")
                self.hosted.add(node)
                region.nodes.append(node)
                continue
            if isinstance(node, ir.Forall):
                _end_in_one_place(node)
                if self._is_better_in_order(node):
                    _put_in_order(node)
                else:
                    region.nodes += take_invariant_arithmetic(node)
            if isinstance(node, (ir.Forall, *PLANNERS)):
                region.nodes += self._planned(node)
                continue
            for inner in node.regions:
                with b.inside(b.new_scope(inner)):
                    self._visit(inner)
            region.nodes.append(node)

    def _is_launch_bound(self, loop: ir.For) -> bool:
        """Whether a loop would be thousands of launches that each do next to nothing."""
        if any(type(node) in PLANNERS or self.takes_device_arrays(node) for node in loop.walk()):
            return False
        nest = Nest(self.b, [], [loop])
        copied = sum(estimate(root.array.size) for root in {a.root for a in nest.accesses})
        work = nest.cost_inside + nest.cost_outside + copied
        launches = nest.launches
        return launches >= tuning.GPU_MANY_LAUNCHES and work < launches * tuning.GPU_LAUNCH_COST

    def _is_better_in_order(self, loop: ir.Forall) -> bool:
        """Whether the host should run an independent loop, and launch what each iteration does."""
        inner = list(loop.body.walk())
        if any(type(node) in PLANNERS for node in inner):
            return True
        stepped: list[Node] = [node for node in inner if isinstance(node, ir.SerialLoop)]
        # A check keeps a transaction's body from being cut into launches that fill the device.
        stepped = loop.body.nodes if loop.transaction else stepped
        if not stepped:
            return False
        nest = Nest(self.b, [], [loop])
        points = [nest.points(n) for n in walk(stepped) if isinstance(n, ir.Forall)]
        is_few = 1024 * nest.trips(loop) < self.target.resident
        return max(points, default=0) >= tuning.GPU_LAUNCH_COST and (is_few or _passes_arrays(loop))

    def _planned(self, node: Node) -> list[Node]:
        try:
            if _passes_arrays(node):
                raise NeedsHost("a loop in it passes arrays from one iteration to the next")
            with self.b.collecting() as nodes:
                PLANNERS.get(type(node), plan_loop)(self.b, node)
            for launch in walk(nodes):
                if isinstance(launch, gpu_ops.Launch):
                    require_support(launch, self.target)
            return nodes
        except NeedsHost as reason:
            what = "The loop" if isinstance(node, ir.Forall) else f"`{node.op}`"
            explain(node, what, f"on this GPU, {reason}")
        if Stage.CPU_NESTS not in node.stages:
            return [_interpreted(node, self.failed)]
        for result in node.results:
            result.node = node  # The planner may have taken it over.
        self.hosted.add(node)
        return [node]

    def _mirrored_roots(self) -> set[Value]:
        """The roots that kernels use, and those that may be the same memory."""
        graph, aliases = self.graph, self.b.aliases
        pending = [self.b.cells]
        for node in graph.walk():
            if isinstance(node, gpu_ops.Launch):
                pending += parameters_of(node)
            elif isinstance(node, gpu_ops.OnDevice) or self.takes_device_arrays(node):
                pending += node.args + node.results
        if self.on_device:
            pending += aliases.shared
            pending += [v for node in graph.walk() if node.snapshot for v in node.snapshot.values]
        found = aliases.whole_groups({x.root for x in pending if x.is_array})
        return {root for root in found if not isinstance(root.node, ir.Undef)}

    def scalars_from_arrays(self) -> set[Value]:
        users: dict[Value, list[Value]] = defaultdict(list)
        pending: list[Value] = []
        for node in self.graph.walk() if self.on_device else ():
            if isinstance(node, (ir.LoadAt, ir.Extern)) and node.reads:
                pending += (x for x in node.results if x not in self.reported)
            for arg in node.args if isinstance(node, (ir.Scalar, ir.Polynomial)) else ():
                users[arg].append(node.result)
        for receiver, edges in incoming_values(self.graph.walk()).items():
            for value in edges.values():
                users[value].append(receiver)
        return reachable(pending, users.__getitem__)

    def numpy_scalars_from_arrays(self) -> set[Value]:
        """Those that a library of device arrays would give as 0-d arrays."""
        found = self.scalars_from_arrays()
        return {v for v in found if isinstance(v.type, ir.ScalarType) and not v.type.python}

    def takes_device_arrays(self, node: Node) -> bool:
        return self.is_users_kernel(node) or self.cupys_routine(node) is not None

    def cupys_routine(self, node: Node) -> Routine | None:
        return cupy_calls.on_cupy(node) if self.calls_cupy else None

    def is_users_kernel(self, node: Node) -> bool:
        """Whether it calls a user's own GPU kernel."""
        routine, is_cuda = ir.routine_of(node), self.target.language == "ptx"
        return is_cuda and isinstance(routine, routines.CustomCall) and routine.on_device

    def _is_better_on_host(self, node: Node) -> bool:
        """Whether a loop with no launch in it should have whole arrays copied to it."""
        if not isinstance(node, ir.SerialLoop):
            return False
        if any(isinstance(n, gpu_ops.OnDevice) or self.takes_device_arrays(n) for n in node.walk()):
            return False
        accesses = [a for a in Nest(self.b, [], [node]).accesses if a.root in self.mirrored]
        roots = {access.root for access in accesses}
        copied = sum(estimate(root.array.size) * root.dtype.itemsize for root in roots)
        is_open_ended = any(isinstance(child, ir.Loop) for child in node.walk())
        if not is_open_ended and sum(a.trips for a in accesses) * tuning.GPU_WAIT_BYTES < copied:
            return False
        explain(node, "The loop", "its iterations run in order, and none has work for many threads")
        return True


def _passes_arrays(node: Node) -> bool:
    return any(receiver.is_array for receiver in incoming_values(node.walk()))


def _end_in_one_place(outermost: Node) -> None:
    """Make the last node of each `forall` its only `continue`, so that bodies can be joined."""
    for loop in [node for node in outermost.walk() if isinstance(node, ir.Forall)]:
        body = loop.body
        jumps = [node for node in body.walk() if node.target is loop]
        if jumps != body.nodes[-1:]:
            results = [Value(result.type) for result in loop.results]
            block = ir.Block((), results, regions=[Region([], body.nodes)], origin=loop.origin)
            for jump in jumps:
                jump.become(ir.Break).target = block
            body.nodes = [block, ir.Continue(results, target=loop)]


def _put_in_order(loop: ir.Forall) -> None:
    body, totals = loop.body, [Value(result.type) for result in loop.results]
    steps = zip(loop.reductions, totals, body.passed_on, strict=True)
    sums = [ir.Scalar([total, term], [Value(total.type)], fn=fn) for fn, total, term in steps]
    body.params += totals
    body.nodes[-1:] = [*sums, ir.Continue([node.result for node in sums], target=loop)]
    inits = loop.inits
    loop.become(ir.For).inits = inits


def _interpreted(node: Node, failed: Snapshot) -> Node:
    """A call of NumPy, for an op that the CPU back end knows only as loops."""
    inputs, region = captures(node), Region([], [node, ir.Exit(snapshot=Snapshot(0, node.results))])

    def run(*operands: object) -> object:
        _, *results = interpret(dict(zip(inputs, operands, strict=True)), region) or ()
        return results[0] if len(results) == 1 else tuple(results)

    writes = tuple(map(inputs.index, node.writes))
    routine = Routine(node.op, run, routines.in_order(len(inputs)), pure=False, writes=writes)
    return ir.Extern(inputs, node.results, routine=routine, snapshot=failed, origin=node.origin)
