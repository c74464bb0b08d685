"""Elementwise nests that run inside another kernel, on the elements that it asks for.

The scheduler has already fused what is around a product, and chosen its loops. So all that is left
is to see that a nest visits each element of an array once, and to find the iteration for each.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from framejit import ir, shapes
from framejit.codegen_gpu.hardware import VECTOR_BYTES
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.nest import PURE_OPS, GridAxis, Nest
from framejit.codegen_gpu.kernels.planner import deepened
from framejit.codegen_gpu.kernels.thread_body import Lane, LaneWriter
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import instructions
from framejit.ir import ArrayType, Node, ScalarType, Value
from framejit.ir.dataflow import walk
from framejit.shapes import Size

Position = Sequence[Size]  # an index for each axis of the array
_ALLOWED = *PURE_OPS, ir.AtOffset, ir.If, ir.Block, ir.Break


class _Span(NamedTuple):
    """Axes of the array and of the nest, fastest first, that cover the same run of memory."""

    axes: list[int]
    loops: list[GridAxis]


def _gapless(lengths: Sequence[Size], strides: Sequence[Size]) -> list[tuple[int, Size]] | None:
    """The axes, fastest first, each with the elements up to it, if they fill a block of memory."""
    found: list[tuple[int, Size]] = []
    covered: Size = 1
    left = [axis for axis, length in enumerate(lengths) if length != 1]
    while left:
        if (axis := next((k for k in left if strides[k] == covered), None)) is None:
            return None
        left.remove(axis)
        found.append((axis, covered := covered * lengths[axis]))
    return found


def _unclamped(b: KernelBuilder, length: Size) -> Size:
    """A loop's length is kept from going below zero, which one that covers an array cannot."""
    node = symbol.node if (symbol := getattr(length, "symbol", None)) else None
    if isinstance(node, ir.Scalar) and node.fn == "maximum":
        count, least = map(b.size, node.arguments)
        return count if least == 0 else length
    return length


def _codes(node: Node) -> set[str]:
    return {value.dtype.char for value in node.args + node.results}


def _cut(axes: list[tuple[int, Size]], ends: set[Size]) -> Iterator[list[int]]:
    run = []
    for axis, covered in axes:
        run.append(axis)
        if covered in ends:
            yield run
            run = []


class Cover(NamedTuple):
    """A nest whose iterations are the elements of an array."""

    nest: Nest
    root: Value
    layout: ArrayType
    spans: list[_Span]

    @staticmethod
    def find(b: KernelBuilder, loop: ir.Forall, root: Value, type_: ArrayType) -> Cover | None:
        nest = deepened(Nest(b, [], [loop]))
        nest = Nest(b, [x._replace(length=_unclamped(b, x.length)) for x in nest.axes], nest.nodes)
        own = [access for access in nest.accesses if access.root is root]
        if not own or not all(isinstance(node, _ALLOWED) for node in walk(nest.nodes)):
            return None
        if any((a.offset, a.dtype) != (own[0].offset, type_.dtype) for a in own):
            return None
        found = [nest.stride(own[0], axis.variable) for axis in nest.axes]
        strides = [stride for stride in found if stride is not None]
        start = shapes.substitute(own[0].offset, {axis.variable: 0 for axis in nest.axes})
        if len(strides) < len(found) or start != type_.offset:
            return None
        loops = _gapless([axis.length for axis in nest.axes], strides)
        axes = _gapless(type_.shape, type_.strides)
        if not loops or not axes or loops[-1][1] != axes[-1][1]:
            return None
        ends = {end for _, end in axes} & {end for _, end in loops}
        pairs = zip(_cut(axes, ends), _cut(loops, ends), strict=True)
        spans = [_Span(ours, [nest.axes[k] for k in theirs]) for ours, theirs in pairs]
        return Cover(nest, root, type_, spans)

    @property
    def cost(self) -> int:
        """Of one element. Unlike some CPUs, a GPU converts float16 in one instruction."""
        nodes = list(walk(self.nest.nodes))
        halves = [x for x in nodes if x.applies("convert") and "e" in _codes(x)]
        return instructions(self.nest.nodes) - instructions(halves) + len(halves) + 1

    def widest(self, wanted: int) -> int:
        """How many elements along the fastest axis are neighbouring iterations too."""
        (axis, *_), loops = self.spans[0]
        lengths = [self.layout.shape[axis], loops[0].length] if len(loops) > 1 else []
        while any(shapes.exact_quotient(length, wanted) is None for length in lengths):
            wanted //= 2
        return wanted

    def lanes(self, position: Position, width: int) -> list[Lane]:
        """For that many elements along the fastest axis, from a multiple of it on."""
        b = self.nest.b
        indices: Lane = {axis.variable: 0 for axis in self.nest.axes}
        for number, (axes, loops) in enumerate(self.spans):
            flat: Size = 0
            for axis in reversed(axes):
                flat = flat * self.layout.shape[axis] + position[axis]
            # Counting in vectors keeps it plain that the fastest index is a multiple.
            unit = width if number == 0 and len(loops) > 1 else 1
            lengths = [b.divide(loops[0].length, unit), *(loop.length for loop in loops[1:])]
            first, *rest = b.unflatten(b.divide(flat, unit), lengths[::-1])[::-1]
            indices.update(zip((x.variable for x in loops), [first * unit, *rest], strict=True))
        fastest = self.spans[0].loops[0].variable
        return [indices | {fastest: indices[fastest] + k} for k in range(width)]

    def accesses(self, op: type[Node]) -> list[ir.AtOffset]:
        own = (access.node for access in self.nest.accesses if access.root is self.root)
        return [node for node in own if isinstance(node, op)]


class EpilogueNest:
    """A nest that is given an array's elements, which need never be stored."""

    def __init__(self, cover: Cover) -> None:
        self.cover, nest = cover, cover.nest
        self.loads, nodes = cover.accesses(ir.LoadAt), list(nest.nodes)
        first = self.loads[0]
        if not any(store in nodes for store in cover.accesses(ir.StoreAt)):
            # This store is dead code, unless something else reads the array.
            store = ir.StoreAt([first.array, first.offset, first.result])
            nodes.insert(nodes.index(first) + 1, store)
        self.nest = Nest(nest.b, nest.axes, nodes)
        stores = [a for a in nest.accesses if isinstance(a.node, ir.StoreAt)]
        wanted = VECTOR_BYTES // max(min(a.dtype.itemsize for a in stores), 2)
        self.width = cover.widest(max(wanted, 2))
        room = tuning.GPU_UNROLLED_COST // (cover.cost * self.width)
        self.together = 1 << max(room, 1).bit_length() - 1  # runs, whose loads are then in flight

    @staticmethod
    def find(
        b: KernelBuilder, loop: ir.Forall, root: Value, type_: ArrayType
    ) -> EpilogueNest | None:
        if (cover := Cover.find(b, loop, root, type_)) is None or not cover.nest.written:
            return None
        loads, order = cover.accesses(ir.LoadAt), cover.accesses(ir.AtOffset)
        reads_first = loads and loads[0] in cover.nest.nodes and order[: len(loads)] == loads
        return EpilogueNest(cover) if reads_first and cover.widest(2) == 2 else None

    @staticmethod
    def storing(b: KernelBuilder, root: Value, type_: ArrayType) -> EpilogueNest:
        """One that only fills the array, which is gapless."""

        def keep(index: Size) -> None:
            place = root, b.size_value(index)
            b.add(ir.StoreAt([*place, b.emit(ir.LoadAt, place, ScalarType(type_.dtype))]))

        loop = b.forall(type_.size, keep)
        b.scope.region.nodes.remove(loop)
        cover = Cover.find(b, loop, root, type_)
        assert cover is not None
        return EpilogueNest(cover)

    def run(self, runs: Sequence[tuple[Position, Sequence[Value]]]) -> None:
        """Each run is of neighbours along the fastest axis."""
        b, dtype = self.nest.b, self.cover.layout.dtype
        lanes = [
            lane | dict.fromkeys((load.result for load in self.loads), b.converted(value, dtype))
            for position, values in runs
            for lane, value in zip(self.cover.lanes(position, len(values)), values, strict=True)
        ]
        LaneWriter(self.nest).run(self.nest.nodes, lanes)


# For an array that a kernel is about to compute, given the layout in which it counts positions.
FindEpilogue = Callable[[ArrayType], EpilogueNest]


class PrologueNest(NamedTuple):
    """A nest that only fills an array, so that its elements can be computed where they are used."""

    cover: Cover
    store: ir.StoreAt

    @staticmethod
    def find(
        b: KernelBuilder, loop: ir.Forall, root: Value, type_: ArrayType
    ) -> PrologueNest | None:
        if (cover := Cover.find(b, loop, root, type_)) is None or cover.nest.written != [root]:
            return None
        store, *others = cover.accesses(ir.AtOffset)
        width = VECTOR_BYTES // type_.dtype.itemsize
        length = type_.shape[cover.spans[0].axes[0]]
        is_whole = cover.widest(width) == width and shapes.exact_quotient(length, width) is not None
        if others or not is_whole or store not in cover.nest.nodes:
            return None
        assert isinstance(store, ir.StoreAt)
        return PrologueNest(cover, store)

    def vectors(self, positions: Sequence[Position]) -> list[Value]:
        """The elements of the vector at each position, which are zeros beyond the array's ends."""
        nest, type_ = self.cover.nest, self.cover.layout
        b, width = nest.b, VECTOR_BYTES // type_.dtype.itemsize
        lanes, conditions = [], []
        for position in positions:
            # What is beyond an end is computed at the start, so that the loads need no branch.
            tests = [b.compare("less", *pair) for pair in zip(position, type_.shape, strict=True)]
            units = [width if k == self.cover.spans[0].axes[0] else 1 for k in range(type_.ndim)]
            inside = [
                b.where(test, b.divide(index, unit), 0) * unit
                for test, index, unit in zip(tests, position, units, strict=True)
            ]
            lanes += self.cover.lanes(inside, width)
            conditions += [b.tree("bitwise_and", tests)] * width
        writer, element = LaneWriter(nest), ScalarType(type_.dtype)
        writer.run([node for node in nest.nodes if node is not self.store], lanes)
        zero = b.const(0, element)
        return [
            b.scalar("where", [condition, writer.value(lane, self.store.value), zero], element)
            for condition, lane in zip(conditions, lanes, strict=True)
        ]
