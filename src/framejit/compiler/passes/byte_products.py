"""Multiplying integer matrices that were widened from 8 bits, without widening them.

NumPy has no product with a result wider than its operands, so a program writes
`a.astype(np.int32) @ b.astype(np.int32)`. Processors have instructions for just that. Their 32-bit
sums wrap as NumPy's do, so they serve any result of up to 32 bits, and a wider one if no sum can
overflow them.
"""

from __future__ import annotations

import dataclasses
import math

import numpy as np

from framejit import ir, logs, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.strides import axis_order
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.ir import ArrayType, Builder, Graph, Node, Region, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import nodes_within

_MOST_EXACT_TERMS = (2**31 - 1) // (255 * 255)


def multiply_as_bytes(graph: Graph) -> None:
    products = [pair for pair in nodes_within(graph.body, ir.Matmul) if _is_suitable(pair[1])]
    if not products:
        return
    narrower = _Narrower(graph)
    b = narrower.b
    for region, node in products:
        if not all(map(narrower.is_widened, node.args)):
            continue
        b.origin, result = node.origin, node.result
        arrays = [narrower.bytes_of(operand.root, node) for operand in node.args]
        with b.inserting(region, node):
            operands = [_same_part(b, *pair) for pair in zip(node.args, arrays, strict=True)]
            if result.dtype == np.int32:
                node.args = operands
            else:
                type_ = ArrayType.dense(np.int32, result.shape, axis_order(result.array))
                b.add(ir.Map([b.emit(ir.Matmul, operands, type_)], [result], fn="convert"))
        if result.node is not node:
            region.nodes.remove(node)
        if logs.enabled("fusion"):
            logs.log("fusion", f"The product at {node.origin} reads its operands as bytes.")
    remove_dead_code(graph)


def _same_part(b: Builder, part: Value, array: Value) -> Value:
    """What `part` is of its root, of an array with that root's strides."""
    offset = array.array.offset + part.array.offset
    type_ = dataclasses.replace(part.array, dtype=array.dtype, offset=offset, writeable=False)
    return b.strided(array, type_)


def _is_suitable(node: ir.Matmul) -> bool:
    dtype, terms = node.result.dtype, node.left.shape[-1]
    if dtype.kind not in "iu":
        return False
    if dtype.itemsize > 4 and shapes.value_range(terms)[1] > _MOST_EXACT_TERMS:
        return False
    sides = [estimate(side) for side in (*node.result.shape[-2:], terms)]
    return min(sides) >= tuning.BYTE_PRODUCT_SIDE and math.prod(sides) >= tuning.BYTE_PRODUCT_TERMS


class _Narrower:
    def __init__(self, graph: Graph) -> None:
        self.b, aliases = Builder(graph), Aliases(graph)
        self.may_be_written = aliases.overlap_test(aliases.written())
        self.regions = {node: region for region, node in nodes_within(graph.body, ir.Map)}
        self.copies: dict[Value, Value] = {}

    def is_widened(self, operand: Value) -> bool:
        """Whether it is part of an array that still holds what was converted from bytes."""
        root = operand.root
        if operand.dtype.itemsize == 1:
            return root.dtype == operand.dtype
        node = root.node
        if not isinstance(node, ir.Map) or node.fn != "convert" or root.dtype != operand.dtype:
            return False
        source = node.arguments[0].dtype
        return source.kind in "biu" and source.itemsize == 1 and not self.may_be_written(root)

    def bytes_of(self, root: Value, product: Node) -> Value:
        """An array of 8-bit integers that has the root's values and strides at the product."""
        if root.dtype.itemsize == 1:
            return root
        node = root.node
        assert isinstance(node, ir.Map)
        (source,), region = node.arguments, self.regions[node]
        is_number = source.dtype.kind != "b"
        if is_number and _lies_alike(source, root) and _follows_directly(product, node, region):
            return source
        if root not in self.copies:
            fn, dtype = ("identity", source.dtype) if is_number else ("convert", np.dtype(np.int8))
            with self.b.inserting(region, node):
                type_ = dataclasses.replace(root.array, dtype=dtype)
                self.copies[root] = self.b.emit(ir.Map, [source], type_, fn=fn)
        return self.copies[root]


def _lies_alike(array: Value, root: Value) -> bool:
    axes = zip(root.shape, root.array.strides, array.array.strides, strict=True)
    is_alike = all(extent == 1 or first == second for extent, first, second in axes)
    return is_alike and array.root.dtype == array.dtype


def _follows_directly(later: Node, earlier: Node, region: Region) -> bool:
    """Whether nothing between the two can write, or let other code run."""
    nodes = region.nodes[region.nodes.index(earlier) :]
    return later in nodes and all(map(ir.is_pure, nodes[: nodes.index(later)]))
