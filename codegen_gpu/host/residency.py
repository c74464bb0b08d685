"""Writing the graph that the CPU runs: launches become calls of `csrc/session.c`.

An array keeps its place in the host's graph, so views, identity and exits work as they do on a CPU.
Beside it, a numbered slot holds its mirror, which knows at run time which side has the newer
elements. Each use only says where the elements must be; a copy happens if they are not there. So
data stays on the device across any control flow, and host memory that is never read is never
touched.
"""

from __future__ import annotations

import functools
import random
from collections.abc import Callable, Iterable, Sequence
from typing import Any, NamedTuple

import numpy as np

from framejit import ir
from framejit.codegen_gpu import _launch
from framejit.codegen_gpu.hardware import CELL_BYTES
from framejit.codegen_gpu.host.placement import Placement, explain
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel import Kernel
from framejit.codegen_gpu.library.matmul import blas_arguments
from framejit.compiler.analysis.strides import axis_order
from framejit.compiler.passes.nests.deallocation import insert_frees
from framejit.ir import (
    OBJECT,
    PY_INT,
    ArrayType,
    Graph,
    Node,
    Region,
    Routine,
    Value,
    dataflow,
    routines,
)
from framejit.ir.native import NativeFunction
from framejit.ir.routines import in_order
from framejit.ir.scalar_builder import Scope
from framejit.shapes import Size

_INT64 = PY_INT.dtype
_GEMM_WORDS = 21
_MADE_HERE = ir.Empty, gpu_ops.EitherArray
_HOLD_NO_ARRAYS = (str, np.dtype, random.Random)


class ExitLayout(NamedTuple):
    """csrc/calling.c knows the order."""

    number: int
    length: int  # of the original values, after which come the roots of the mirrored ones
    slots: dict[int, tuple[int, int]]  # for each mirrored value: its slot, and its root's position
    from_arrays: frozenset[int]  # the NumPy scalars that CuPy would give as 0-d arrays


class Wanted(NamedTuple):
    """A result of one of CuPy's calls, as the graph declares it."""

    slot: int | None  # None for a scalar
    type: Any
    order: list[int]  # of the axes, slowest first


class LaunchPlan(NamedTuple):
    """The host's graph takes a session and its address after the original inputs."""

    host: Graph
    kernels: list[Kernel]
    slots: dict[Value, int]
    exits: list[ExitLayout]
    reads_inputs_on_host: bool
    written: set[Value]  # the inputs, and the arrays from objects, that the device may write


@functools.cache
def _native(name: str, parameters: str) -> Routine:
    """`parameters` has an "i" for each integer and an "a" for each array, after the session."""
    dtypes = tuple(None if kind == "a" else _INT64 for kind in "i" + parameters)
    function = NativeFunction(_launch.entry_points()[name], dtypes, _INT64)
    return function.routine(f"gpu.{name}", keeps=name == "create")


def _session_method(name: str, function: Callable[..., Any], operands: int) -> Routine:
    return Routine(name, function, in_order(operands), pure=False, keeps=True)


def _may_look_into_objects(node: ir.Extern) -> bool:
    if node.routine.only_holds:
        return False
    classes = [arg.type.cls for arg in node.arguments if isinstance(arg.type, ir.ObjectType)]
    return any(
        cls is None or not (cls in _HOLD_NO_ARRAYS or cls.__module__.startswith("numpy.random"))
        for cls in classes
    )


def _is_library_given_objects(node: ir.Extern) -> bool:
    """A list holds the library's device arrays, which NumPy's own code cannot read."""
    return isinstance(node.routine, routines.LibraryCall) and _may_look_into_objects(node)


def _export(session: Any, slot: int, array: Any) -> Any:
    return session.device_array(slot, array)


def _call_on_device(routine: Routine, slots: list[Any], session: Any, *operands: Any) -> Any:
    return session.call_on_device(routine, *slots, operands)


def _launch_users_kernel(routine: Routine, slots: list[Any], session: Any, *operands: Any) -> Any:
    return session.launch_users_kernel(routine, *slots, operands)


def _call_on_host(routine: Routine, session: Any, *operands: Any) -> Any:
    return routine(*map(session.on_host, operands))


def _join(routine: Routine, wanted: Wanted, session: Any, items: Any) -> Any:
    return session.join(routine, wanted, items)


def _call_cupy(*described: Any, session: Any, operands: Sequence[Any]) -> Any:
    return session.call_cupy(*described, operands)


class Residency:
    def __init__(self, placement: Placement) -> None:
        self.placement, self.graph, self.b = placement, placement.graph, ir.Builder(placement.graph)
        self.aliases, self.mirrored = placement.b.aliases, placement.mirrored
        self.slots: dict[Value, int] = {}
        self.kernels: list[Kernel] = []
        self.exits: list[ExitLayout] = []
        self.seen_by_host: set[Value] = set()
        self._snapshots: dict[ir.Snapshot, ir.Snapshot] = {}
        self._views: dict[ir.DType, Value] = {}  # of the words
        self._first = Region()  # the nodes that the host starts with
        self.session, self.address = Value(OBJECT, "session"), Value(PY_INT, "session.address")
        self.words = Value(ArrayType.dense(np.uint8, [0]), "parameters")

    def plan(self) -> LaunchPlan:
        graph = self.graph
        for number, launch in enumerate(self.placement.launches()):
            self.kernels.append(kernel := Kernel(launch, number, self.aliases))
            call = launch.become(gpu_ops.KernelCall, number=number)
            call.parameters, call.regions = kernel.arrays + kernel.words, []
        self.written = self._written_on_device()
        insert_frees(graph)
        self._from_arrays = self.placement.numpy_scalars_from_arrays()
        self._on_host = {
            value.root
            for node in graph.walk()
            if not isinstance(node, (ir.AnyView, gpu_ops.OnDevice, ir.Free))
            for value in node.args + (node.snapshot.values if node.snapshot else [])
        }
        for value in filter(self.mirrored.__contains__, graph.inputs):
            self.slot(value)
        cells = max((len(kernel.words) for kernel in self.kernels), default=0)
        size = max(cells * CELL_BYTES, _GEMM_WORDS * 8)
        self.words.type = ArrayType.dense(np.uint8, [size])
        self.failed = self.snapshot(self.placement.failed)
        self.region(graph.body, hosted=False)
        graph.body.nodes[:0] = [ir.Empty([self.b.const(size)], [self.words]), *self._first.nodes]
        reads_inputs = not self.aliases.all_origins(self.seen_by_host).isdisjoint(graph.inputs)
        graph.inputs += [self.session, self.address]
        return LaunchPlan(graph, self.kernels, self.slots, self.exits, reads_inputs, self.written)

    def _written_on_device(self) -> set[Value]:
        arrays = [x for kernel in self.kernels for x in kernel.arrays if x in kernel.written]
        for node in self.graph.walk():
            if isinstance(node, gpu_ops.OnDevice) or self.placement.takes_device_arrays(node):
                arrays += node.writes
        return self.aliases.all_origins(arrays)

    # Calls

    def slot(self, array: Value) -> int:
        return self.slots.setdefault(array.root, len(self.slots))

    def call(self, name: str, *operands: Value | Size, may_fail: bool = False) -> None:
        b = self.b
        args = [b.size_value(operand) for operand in operands]
        routine = _native(name, "".join("a" if arg.is_array else "i" for arg in args))
        results = [Value(ir.ScalarType(_INT64))] if may_fail else []
        b.add(ir.Extern([self.address, *args], results, routine=routine, snapshot=self.failed))
        if may_fail:
            succeeded = b.scalar("equal", [*results, b.const(np.int64(0))], ir.PY_BOOL)
            b.add(ir.Check([succeeded], why="the device failed", snapshot=self.failed))

    def call_method(self, function: Any, *operands: Value | int, results: int = 0) -> list[Value]:
        args = [self.session, *map(self.b.size_value, operands)]
        routine = _session_method(f"gpu.{function.__name__}", function, len(args))
        return self.b.extern(routine, args, [OBJECT] * results, self.failed)

    def put_words(self, values: Iterable[Value], step: int) -> None:
        for position, value in enumerate(values):
            if value.dtype not in self._views:
                with self.b.inside(Scope(self._first, self.b.scope)):
                    type_ = ArrayType.dense(value.dtype, ())
                    self._views[value.dtype] = self.b.strided(self.words, type_)
            offset = self.b.const(position * step // value.dtype.itemsize)
            self.b.add(ir.StoreAt([self._views[value.dtype], offset, value]))

    def to_host(self, arrays: Iterable[Value], written: Iterable[Value]) -> None:
        changed = self.aliases.all_origins(written)
        for root in dict.fromkeys(array.root for array in arrays):
            if root in self.mirrored:
                self.seen_by_host.add(root)
                writes = not changed.isdisjoint(self.aliases.origins(root))
                self.call("to_host", self.slot(root), int(writes), may_fail=True)

    def snapshot(self, old: ir.Snapshot) -> ir.Snapshot:
        if old not in self._snapshots:
            values, slots = list(old.values), {}
            for position, value in enumerate(old.values):
                if value.is_array and value.root in self.mirrored:
                    slots[position] = self.slot(value), len(values)
                    values.append(value.root)
            scalars = frozenset(k for k, v in enumerate(old.values) if v in self._from_arrays)
            self._snapshots[old] = ir.Snapshot(len(self.exits), values)
            self.exits.append(ExitLayout(old.exit, len(old.values), slots, scalars))
        return self._snapshots[old]

    # Nodes

    def region(self, region: Region, hosted: bool, received: Sequence[Value] = ()) -> None:
        """Inside a `hosted` node, every array that it touches is already on the host."""
        nodes, region.nodes = region.nodes, []
        with self.b.inside(Scope(region, self.b.scope)):
            self.receive(received)
            for node in nodes:
                self.b.origin = node.origin
                self.node(node, hosted)

    def receive(self, values: Sequence[Value]) -> None:
        for position, value in enumerate(values):
            if value in self.mirrored:
                self.call("receive", self.slot(value), position)

    def node(self, node: Node, hosted: bool) -> None:
        if node.snapshot:
            node.snapshot = self.snapshot(node.snapshot)
        if node in self.placement.hosted:
            self.prepare_hosted(node)
            hosted = True
        for group in dataflow.receivers(node)[:1]:
            for position, value in enumerate(dataflow.passed_values(node)):
                if group[position] in self.mirrored:
                    slot = self.slot(value) if value.root in self.mirrored else -1
                    self.call("pass", position, slot, value.array.offset * value.dtype.itemsize)
        self.translate(node, hosted)

    def prepare_hosted(self, node: Node) -> None:
        touched = self.aliases.all_origins(x for n in node.walk() for x in n.reads + n.writes)
        outer = [value for value in ir.captures(node) if value.is_array]
        needed = [array for array in outer if not touched.isdisjoint(self.aliases.origins(array))]
        self.to_host(needed, self.aliases.changed_by(node))

    def has_host_memory(self, array: Value) -> bool:
        is_made_for_device = isinstance(array.root.node, _MADE_HERE) and array.root in self.mirrored
        return not is_made_for_device or array.root in self._on_host

    @functools.singledispatchmethod
    def translate(self, node: Node, hosted: bool) -> None:
        """Add a node to the host's graph, with the calls that keep its arrays' mirrors right."""
        params = dataflow.carried_params(node) if isinstance(node, ir.SerialLoop) else ()
        for region in node.regions:
            self.region(region, hosted, params)
        self.b.add(node)
        if node.regions:
            self.receive(node.results)

    @translate.register
    def at_new_array(self, node: ir.NewArray, hosted: bool) -> None:
        array = node.result
        if on_host := self.has_host_memory(array):
            self.b.add(node)
        if array in self.mirrored:
            size, is_filled = array.array.size * array.dtype.itemsize, int(on_host and hosted)
            memory = array if on_host else 0
            self.call("create", self.slot(array), memory, size, is_filled, may_fail=True)

    @translate.register
    def at_view(self, node: ir.AnyView, hosted: bool) -> None:
        if self.has_host_memory(node.result):
            self.b.add(node)

    @translate.register
    def at_free(self, node: ir.Free, hosted: bool) -> None:
        value = node.value
        if value in self.mirrored:
            self.call("release", self.slot(value))
        if not value.is_array or self.has_host_memory(value):
            self.b.add(node)

    @translate.register
    def at_load_at(self, node: ir.LoadAt, hosted: bool) -> None:
        array, offset = node.array, node.offset
        if array.root in self.mirrored and not hosted:
            self.seen_by_host.add(array.root)
            size = array.dtype.itemsize
            self.call("peek", self.slot(array), self.b.size(offset) * size, size, may_fail=True)
        self.b.add(node)

    @translate.register
    def at_store_at(self, node: ir.StoreAt, hosted: bool) -> None:
        if not hosted:
            self.to_host(node.writes, node.writes)
        self.b.add(node)

    @translate.register
    def at_checkpoint(self, node: ir.Checkpoint, hosted: bool) -> None:
        if not hosted:
            with self.b.when(self.b.emit(ir.PollDue, [], ir.PY_BOOL), rare=True):
                self.call("refresh", may_fail=True)
        self.b.add(node)

    @translate.register
    def at_kernel_call(self, node: gpu_ops.KernelCall, hosted: bool) -> None:
        for array in self.kernels[node.number].arrays:
            self.slot(array)
        self.put_words(self.kernels[node.number].words, CELL_BYTES)
        self.call("launch", node.number, node.groups, node.misaligned, self.words, may_fail=True)

    @translate.register
    def at_gemm(self, node: gpu_ops.Gemm, hosted: bool) -> None:
        self.put_words(map(self.b.size_value, blas_arguments(node, self.slot)), 8)
        self.call("gemm", self.words, may_fail=True)

    @translate.register
    def at_misalignment(self, node: gpu_ops.Misalignment, hosted: bool) -> None:
        args = [self.address, self.b.const(self.slot(node.array))]
        routine = _native("misalignment", "i")
        self.b.add(ir.Extern(args, node.results, routine=routine, snapshot=self.failed))

    @translate.register
    def at_either_array(self, node: gpu_ops.EitherArray, hosted: bool) -> None:
        slots = [self.b.const(self.slot(x)) for x in (node.then, node.otherwise)]
        chosen = self.b.scalar("where", [node.condition, *slots], PY_INT)
        self.call("alias", self.slot(node.result), chosen)

    @translate.register
    def at_vendor_call(self, node: gpu_ops.VendorCall, hosted: bool) -> None:
        slots = tuple((self.slot(x), k < node.written) for k, x in enumerate(node.reads))
        args = [self.session, *node.args[len(slots) :]]
        function = functools.partial(_launch.call_vendor, node.function, slots)
        routine = _session_method("gpu.vendor_call", function, len(args))
        self.b.add(ir.Extern(args, node.results, routine=routine, snapshot=self.failed))

    @translate.register
    def at_unbox(self, node: ir.Unbox, hosted: bool) -> None:
        self.b.add(node)
        if node.result in self.mirrored:
            is_written = int(node.result in self.written)
            self.call_method(_launch.Session.adopt, self.slot(node.result), node.result, is_written)
            if hosted:
                self.to_host(node.results, node.results)

    @translate.register
    def at_extern(self, node: ir.Extern, hosted: bool) -> None:
        routine = node.routine
        if not hosted and (twin := self.placement.cupys_routine(node)):
            self.call_cupy(node, twin)
            return
        if self.placement.is_users_kernel(node):
            groups = node.arguments, node.results
            slots = [[self.slot(x) if x.is_array else None for x in xs] for xs in groups]
            function = functools.partial(_call_on_device, routine, slots)
            if isinstance(routine, routines.CustomCall) and routine.launch is not None:
                args = ir.Operand(len(node.arguments)), *routine.args
                own = routine.changed(function=routine.launch, args=args)
                function = functools.partial(_launch_users_kernel, own, slots)
            node.arguments = [self.session, *node.arguments]
            node.routine = _session_method(routine.name, function, len(node.arguments))
            self.b.add(node)
            return
        reads_lists = self.placement.on_device and _is_library_given_objects(node)
        if reads_lists and not hosted and self.is_joined_by_cupy(node):
            self.join(node)
            return
        arrays = [arg for arg in node.reads if arg.root in self.mirrored]
        if not node.routine.only_holds and not hosted:
            if arrays:
                explain(node, f"`{routine.name}`", "there is no kernel for it")
            self.to_host(arrays, node.writes)
        for array in arrays if routine.keeps else ():
            if self.placement.on_device and node.routine.only_holds:
                (exported,) = self.call_method(_export, self.slot(array), array, results=1)
                node.arguments = [exported if x is array else x for x in node.arguments]
            else:
                self.call_method(_launch.Session.share, self.slot(array), array.root)
        if _may_look_into_objects(node):
            self.call_method(_launch.Session.flush)
            self.call("status", may_fail=True)
        if reads_lists:
            self.call_with_session(node, functools.partial(_call_on_host, routine))
        self.b.add(node)
        for result in filter(self.mirrored.__contains__, node.results):
            self.call_method(_launch.Session.own, self.slot(result), result)

    def call_with_session(self, node: ir.Extern, function: Callable[..., Any]) -> None:
        """It stays pure: if it raises, CPython makes the program's own call."""
        node.arguments = [self.session, *node.arguments]
        node.routine = Routine(node.routine.name, function, in_order(len(node.arguments)))

    def is_joined_by_cupy(self, node: ir.Extern) -> bool:
        routine = node.routine
        if not (self.placement.calls_cupy and isinstance(routine, routines.JoinList)):
            return False
        has_arrays = node.result.is_array and len(node.result.shape) > routine.stacks
        return has_arrays and len(node.arguments) == 1 and node.result in self.mirrored

    def join(self, node: ir.Extern) -> None:
        result = node.result
        wanted = Wanted(self.slot(result), result.type, axis_order(result.array))
        self.call_method(_launch.Session.flush)
        self.call("status", may_fail=True)
        self.call_with_session(node, functools.partial(_join, node.routine, wanted))
        self.b.add(node)

    def call_cupy(self, node: ir.Extern, twin: Routine) -> None:
        """It stays pure: if it raises, CPython makes the program's own call."""
        slots = [self.slot(x) if x.is_array else None for x in node.arguments]
        wanted = [
            Wanted(self.slot(x), x.type, axis_order(x.array))
            if x.is_array
            else Wanted(None, x.type, [])
            for x in node.results
        ]
        function = functools.partial(_call_cupy, (node.routine, twin), slots, wanted)
        session, *operands = in_order(1 + len(node.arguments))
        node.arguments = [self.session, *node.arguments]
        options = {"session": session, "operands": tuple(operands)}
        node.routine = Routine(twin.name, function, (), options, keeps=True)
        self.b.add(node)
