"""The memory behind the arrays that a device loop makes, and those that it passes round.

A kernel cannot allocate, so each `empty` gets its buffers before the loop: one, and one more for
each variable that may still hold what it made in an earlier step. An array that varies is then a
number, which says which of the buffers or of the outer arrays it is.
"""

from __future__ import annotations

import functools

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.host.device_loops.bounds import Bounds
from framejit.codegen_gpu.host.device_loops.survey import StaysOnHost, Survey
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.ir import PY_INT, ArrayType, Node, Region, Value, dataflow, size_of
from framejit.ir.types import free_symbols
from framejit.shapes import Size

UNDEFINED = -1  # the number of a union's absent member


class Buffers:
    def __init__(self, survey: Survey, bounds: Bounds) -> None:
        self.b: KernelBuilder = survey.placement.b
        self.survey, loop = survey, survey.loop
        edges = dataflow.incoming_values(loop.walk())
        own = (x for x in edges if x.is_array and x in survey.inner and x not in loop.results)
        self._incoming = {x: list(edges[x].values()) for x in own}
        # The arrays of the host, by their numbers. Until `allocate`, buffers have only a type.
        self.arrays: list[Value] = []
        self._numbers: dict[Value, list[int]] = {}  # of each outer array, and each `empty`
        self._holders: dict[Value, list[Value]] = {}
        self._unallocated: list[Value] = []
        self._roomy: set[Value] = set()
        for value in (x for passed in self._incoming.values() for x in passed if _is_defined(x)):
            if survey.is_outer(value) and value not in self._numbers:
                self._add(value, [value])
            elif not survey.is_outer(value) and value.root is not value:
                raise StaysOnHost("it passes a view from one step to the next")
        self.first_buffer = len(self.arrays)
        for node, loops, _ in survey.placed:
            if isinstance(node, ir.Empty):
                self._plan(node, bounds, [loop, *loops])

    def _add(self, source: Value, arrays: list[Value]) -> None:
        self._numbers[source] = list(range(len(self.arrays), len(self.arrays) + len(arrays)))
        self.arrays += arrays

    def _plan(self, node: ir.Empty, bounds: Bounds, loops: list[ir.SerialLoop]) -> None:
        array, type_ = node.result, node.result.array
        carried = (x for loop in loops for x in dataflow.carried_params(loop) if x.is_array)
        self._holders[array] = [x for x in carried if array in self.sources(x)]
        if not all(map(self.survey.is_outer, free_symbols(type_))):
            lengths = [bounds.most(size_of(size)) for size in node.sizes]
            type_ = ArrayType.dense(array.dtype, lengths)
            self._roomy.add(array)
        buffers = [Value(type_) for _ in range(len(self._holders[array]) + 1)]
        self._unallocated += buffers
        self._add(array, buffers)

    def sources(self, root: Value) -> set[Value]:
        """The outer arrays, and the results of `empty`, that it may be."""
        found = dataflow.reachable([root], lambda value: self._incoming.get(value, ()))
        return {value for value in found if value not in self._incoming and _is_defined(value)}

    def numbers(self, root: Value) -> list[int]:
        return sorted(number for source in self.sources(root) for number in self._numbers[source])

    def has_room_to_spare(self, root: Value) -> bool:
        """Whether its buffer may be longer than it is."""
        return not self._roomy.isdisjoint(self.sources(root))

    def may_be_undefined(self, root: Value) -> bool:
        found = dataflow.reachable([root], lambda value: self._incoming.get(value, ()))
        return not all(map(_is_defined, found))

    # On the host

    @property
    def lengths(self) -> list[Size]:
        return list(dict.fromkeys(length for x in self._unallocated for length in x.shape))

    @property
    def total_bytes(self) -> Value:
        """As a float, since lengths that no step reaches may be huge."""
        b = self.b
        total: Value = b.const(np.float64(0))
        for buffer in self._unallocated:
            sizes = (b.size_value(x) for x in (buffer.dtype.itemsize, *buffer.shape))
            factors = (b.converted(size, total.dtype) for size in sizes)
            size = functools.reduce(functools.partial(b.combine, "multiply"), factors)
            total = b.combine("add", total, size)
        return total

    def allocate(self) -> None:
        for number, array in enumerate(self.arrays):
            if array in self._unallocated:
                self.b.allocate(array)
            elif array.root is not array:  # A kernel takes only roots.
                type_ = array.array
                root = Value(ArrayType(type_.dtype, type_.shape, type_.strides, 0, type_.writeable))
                block = self.b.add(ir.Block((), [root], regions=[Region()]))
                block.regions[0].nodes.append(ir.Break([array], target=block))
                self.arrays[number] = root

    def number_of_outer(self, array: Value) -> Value:
        return self.b.const(self._numbers[array][0] if _is_defined(array) else UNDEFINED)

    def recovered(self, root: Value, number: Value, type_: ArrayType) -> Value:
        """The host's array for a root of the kernel."""
        b, numbers = self.b, self.numbers(root)
        block = ir.Block((), [Value(type_)], regions=[Region()], resizes=True)
        with b.inside(b.new_scope(block.body)):
            for each in numbers if self.may_be_undefined(root) else numbers[:-1]:
                with b.when(b.compare("equal", size_of(number), each)):
                    b.jump(ir.Break, block, [self.arrays[each]])
            last = b.undef(type_) if self.may_be_undefined(root) else self.arrays[numbers[-1]]
            b.jump(ir.Break, block, [last])
        return b.add(block).result

    def trimmed(self, array: Value, number: Value) -> Value:
        """A copy in place of a buffer, which the result would otherwise keep alive whole."""
        b = self.b

        def copied() -> list[Value]:
            b.allocate(copy := Value(array.type))
            with b.teams("elements", shapes.product(array.shape)) as (k, _):
                b.write(copy, k, *b.read(array, k, array.dtype))
            return [copy]

        is_buffer = b.compare("greater_equal", size_of(number), self.first_buffer)
        return b.branch(is_buffer, copied, lambda: [array])[0]

    # In the kernel

    def unused(self, array: Value, held: dict[Value, Value]) -> Value:
        """The number of a buffer for an `empty`, given those of the variables."""
        b, (*others, last) = self.b, self._numbers[array]
        chosen: Value = b.const(last)
        for each in reversed(others):
            tests = [b.compare("not_equal", size_of(held[x]), each) for x in self._holders[array]]
            chosen = b.scalar(
                "where", [b.tree("bitwise_and", tests), b.const(each), chosen], PY_INT
            )
        return chosen

    def define(self, root: Value, number: Value) -> None:
        b, numbers = self.b, self.numbers(root)
        chosen = self.arrays[numbers[0]] if numbers else b.cells
        node: Node = gpu_ops.ChooseArray([b.const(True), chosen, chosen])
        for each in numbers[1:]:
            chosen = b.add(node).add_result(root.type)
            condition = b.compare("equal", size_of(number), each)
            node = gpu_ops.ChooseArray([condition, self.arrays[each], chosen])
        b.add(gpu_ops.ChooseArray(node.args, [root]))


def _is_defined(array: Value) -> bool:
    return not isinstance(array.node, ir.Undef)
