"""A finished launch, as the emitters and the launcher see it."""

from __future__ import annotations

import functools
import itertools
from collections.abc import Iterable

from framejit import ir, mathlib
from framejit.codegen_gpu.hardware import GpuTarget, NeedsHost
from framejit.codegen_gpu.kernels import gpu_ops, tensor_ops
from framejit.compiler.analysis.cost import library_graph
from framejit.ir import Const, Graph, Node, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import defined_within, reachable

_MAX_PARAMETERS = 240  # a driver takes 4 kB of them
_MAP_PARAMETERS = 12  # the room of a tensor map, with its alignment


def parameters_of(launch: gpu_ops.Launch) -> list[Value]:
    inner = defined_within(launch)
    used = dict.fromkeys(arg for node in launch.body.walk() for arg in node.args)
    return [value for value in used if value not in inner and not isinstance(value, Const)]


def _behind(arrays: Iterable[Value]) -> set[Value]:
    """These, and those that a kernel chooses them from."""

    def choices(array: Value) -> list[Value]:
        node = array.node
        return [node.chosen, node.otherwise] if isinstance(node, gpu_ops.ChooseArray) else []

    return reachable(arrays, choices)


class Kernel:
    """Its parameters are its arrays' addresses, then its scalars, and then its tensor maps."""

    def __init__(self, launch: gpu_ops.Launch, number: int, aliases: Aliases) -> None:
        self.launch, self.body = launch, launch.body
        self.name, self.threads = f"{launch.kind}_{number}", launch.threads
        self.sharing, self.occupancy = launch.sharing, launch.occupancy
        parameters, nodes = parameters_of(launch), list(self.body.walk())
        self.arrays = [value for value in parameters if value.is_array]
        self.scalars = [value for value in parameters if value.is_scalar]
        self.written = _behind(array for node in nodes for array in node.writes)
        self.cluster, self.described = launch.cluster, launch.described
        self.arena_bytes = sum(n.size for n in nodes if isinstance(n, tensor_ops.SharedArena))
        copies = (node for node in nodes if isinstance(node, tensor_ops.TensorCopy))
        self.maps = list(dict.fromkeys((node.array, node.map) for node in copies))
        accesses = (node for node in nodes if isinstance(node, gpu_ops.KernelAccess))
        self.vectorised = _behind(node.array for node in accesses if len(node.elements) > 1)
        # A compiler may move accesses to such an array across a barrier, so it must be read-only
        # if there is one.
        has_barrier = any(isinstance(node, gpu_ops.Barrier) for node in nodes) or launch.sharing
        self.unaliased = set(self.arrays) - (self.written if has_barrier else set())
        for pair in itertools.combinations(self.arrays, 2):
            if not self.written.isdisjoint(pair) and aliases.may_overlap(*pair):
                self.unaliased.difference_update(pair)

    @property
    def words(self) -> list[Value]:
        """What the host hands the launcher on each call."""
        return [
            *self.scalars,
            *(x for _, map_ in self.maps for x in self.described[map_.described]),
        ]


def definition_of(node: ir.Scalar) -> Graph | None:
    """The library's graph for a `scalar` node, unless it is a primitive. It may drop operands."""
    last = node.arguments[-1]
    if node.fn == "power" and isinstance(last, Const) and last.dtype.char in "fd":
        return mathlib.specialised_power(float(last.value), last.dtype) or library_graph(node)
    return library_graph(node)


def uses_float64(node: Node) -> bool:
    if any(value.is_scalar and value.dtype.char in "dD" for value in node.args + node.results):
        return True
    graph = definition_of(node) if isinstance(node, ir.Scalar) else None
    return graph is not None and _is_wide(graph)


@functools.cache
def _is_wide(graph: Graph) -> bool:
    return any(map(uses_float64, graph.walk()))


def require_support(launch: gpu_ops.Launch, target: GpuTarget) -> None:
    parameters = parameters_of(launch)
    arrays = sum(value.is_array for value in parameters)
    maps = {(n.array, n.map) for n in launch.walk() if isinstance(n, tensor_ops.TensorCopy)}
    if (
        arrays > target.max_arrays
        or len(parameters) + _MAP_PARAMETERS * len(maps) > _MAX_PARAMETERS
    ):
        raise NeedsHost("one kernel cannot take so many operands")
    if not target.has_float64 and any(map(uses_float64, launch.walk())):
        raise NeedsHost("it has no float64")
