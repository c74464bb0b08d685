"""A nest of independent loops that is to become a kernel, and how it moves through memory."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from framejit import ir, shapes
from framejit.codegen_gpu.hardware import VECTOR_BYTES
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, executions, likely_trips, node_cost
from framejit.compiler.analysis.strides import stride_along, varying_with
from framejit.ir import DType, Node, Value, size_of
from framejit.ir.dataflow import backward_slice, walk
from framejit.shapes import Size, SizeExpr

PURE_OPS = *gpu_ops.ARITHMETIC, ir.AnyView, gpu_ops.Subbuffer


class GridAxis(NamedTuple):
    variable: Value
    length: Size


class NestAccess(NamedTuple):
    node: ir.AtOffset
    root: Value
    offset: Size
    dtype: DType
    trips: int  # in one iteration of the nest
    loops: tuple[ir.Forall, ...]  # the inner `forall`s around it


def redefining(value: Value, op: type[Node], args: Sequence[Value], **attrs: Any) -> Node:
    """Another definition of a value, for another kernel. The first one stays as it is."""
    node = op(args, **attrs)
    node.results = [value]
    return node


def loops_among(nodes: Sequence[Node]) -> Iterator[ir.Forall]:
    """The `forall`s that are not inside another loop, even if they are in a branch."""
    for node in nodes:
        if isinstance(node, ir.Forall):
            yield node
        elif not isinstance(node, ir.SerialLoop):
            for region in node.regions:
                yield from loops_among(region.nodes)


def _has_to_run(node: Node) -> bool:
    return not isinstance(node, (*PURE_OPS, ir.LoadAt, ir.Empty))


class Nest:
    """The nodes run once for every position on the axes, in any order."""

    def __init__(self, b: KernelBuilder, axes: Sequence[GridAxis], nodes: Sequence[Node]) -> None:
        self.b, self.axes, self.nodes = b, list(axes), backward_slice(nodes, _has_to_run)
        self.accesses: list[NestAccess] = []
        self.inner_loops: list[ir.Forall] = []
        self.cost_outside = self.cost_inside = 0  # of the inner `forall`s
        self.launches = 0  # how many times one of the outermost of them starts
        self._defined = {axis.variable for axis in axes}
        self._equals: dict[Value, Size] = {}  # as the index of a loop that was cut into chunks
        self._places: dict[Value, tuple[Value, Size]] = {}
        self._varying: dict[Value, set[Value]] = {}
        for node, trips, loops in executions(self.nodes, self.trips):
            self._note(node, trips, loops)
        stores = (access for access in self.accesses if isinstance(access.node, ir.StoreAt))
        self.written = list(dict.fromkeys(access.root for access in stores))

    def _note(self, node: Node, trips: int, loops: tuple[ir.Forall, ...]) -> None:
        self._defined.update(node.results, *(region.params for region in node.regions))
        if loops:
            self.cost_inside += trips * node_cost(node)
        else:
            self.cost_outside += trips * node_cost(node)
        if isinstance(node, ir.Scalar) and node.fn == "identity" and node.result.dtype == "int64":
            self._equals[node.result] = self.size(*node.arguments)
        elif isinstance(node, gpu_ops.Subbuffer):
            self._places[node.result] = node.buffer, self.size(node.start)
        elif isinstance(node, ir.AtOffset):
            array = node.array
            root, start = self._places.get(array.root, (array.root, 0))
            offset = self.size(node.offset) + start * (VECTOR_BYTES // array.dtype.itemsize)
            self.accesses.append(NestAccess(node, root, offset, array.dtype, trips, loops))
        elif isinstance(node, ir.Forall):
            self.inner_loops.append(node)
            self.launches += 0 if loops else trips

    def size(self, value: Value) -> Size:
        return shapes.substitute(size_of(value), self._equals)

    def is_invariant(self, size: Size) -> bool:
        """Whether the host can compute it."""
        return self._defined.isdisjoint(shapes.free_symbols(size))

    def trips(self, loop: ir.AnyLoop) -> int:
        return likely_trips(loop, self.size)

    def points(self, loop: ir.Forall) -> int:
        """How many independent pieces an inner loop has, with those inside it."""
        inner = map(self.points, loops_among(loop.body.nodes))
        return self.trips(loop) * max(inner, default=1)

    @property
    def count(self) -> Size:
        return shapes.product(axis.length for axis in self.axes)

    @property
    def rows(self) -> int:
        return math.prod(max(estimate(axis.length), 1) for axis in self.axes)

    @property
    def buffers(self) -> list[ir.Empty]:
        return [node for node in walk(self.nodes) if isinstance(node, ir.Empty)]

    def bytes_of(self, buffer: ir.Empty) -> Size:
        """Enough for any iteration, if that can be told."""
        size = shapes.product(map(self.size, buffer.sizes)) * buffer.result.dtype.itemsize
        least = shapes.least_in_terms_of(-size, lambda symbol: symbol not in self._defined)
        is_bounded = least is not None and -estimate(least) <= tuning.GPU_WORKSPACE_BYTES
        return -least if least is not None and is_bounded and self.b.proves(-least) else size

    def is_written(self, root: Value) -> bool:
        return any(self.b.aliases.may_overlap(root, other) for other in self.written)

    def can_repeat(self, node: Node) -> bool:
        """Whether a node gives the same result at any time while the nest runs."""
        if isinstance(node, ir.LoadAt):
            root = node.array.root
            return not self.is_written(self._places.get(root, (root,))[0])
        return isinstance(node, PURE_OPS)

    def stride(self, access: NestAccess, variable: Value) -> Size | None:
        """Along an axis, or the index of an inner `forall`."""
        if variable not in self._varying:
            bodies = (loop.body.nodes for loop in self.inner_loops if loop.index is variable)
            self._varying[variable] = varying_with(variable, next(bodies, self.nodes))
        return stride_along(access.offset, variable, self._varying[variable])

    def is_near(self, access: NestAccess, variable: Value) -> bool:
        stride = self.stride(access, variable)
        return stride is not None and 0 < abs(estimate(stride)) <= tuning.NEAR_STRIDE

    def fastest_axis(self) -> GridAxis:
        """The axis that neighbouring threads should share, so that their accesses coalesce."""

        def score(axis: GridAxis) -> int:
            near = [a for a in self.accesses if self.is_near(a, axis.variable)]
            stores = sum(a.trips for a in near if isinstance(a.node, ir.StoreAt))
            return 2 * stores + sum(access.trips for access in near) if axis.length != 1 else -1

        return max(reversed(self.axes), key=score)

    @property
    def runs_across_rows(self) -> bool:
        """Whether memory runs along an axis, and not along the inner loops, as in a column sum."""
        along = across = 0
        for access in self.accesses:
            if access.loops and access.root not in self._defined:
                if any(self.is_near(access, loop.index) for loop in access.loops):
                    along += access.trips
                elif any(self.is_near(access, axis.variable) for axis in self.axes):
                    across += access.trips
        return across >= max(along, 1)

    def vector_width(self, variable: Value) -> int:
        """How many neighbouring iterations one thread should take, to use wide accesses.

        Where many are not aligned, it is better that neighbouring threads take them.
        """
        strides = [(access, self.stride(access, variable)) for access in self.accesses]
        moving = [(access, stride) for access, stride in strides if stride not in (0, None)]
        if not moving:
            return 1
        width = VECTOR_BYTES // max(access.dtype.itemsize for access, _ in moving)
        poor = sum(
            access.trips
            for access, stride in moving
            if stride != 1
            or access.dtype.kind == "c"
            or not self.b.is_multiple(access.offset - SizeExpr.of(variable), width, rely=False)
        )
        return width if 4 * poor <= sum(access.trips for access, _ in moving) else 1
