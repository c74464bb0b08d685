"""Multiplying integer matrices that were widened from 8 bits, without widening them.

NumPy has no product with a result wider than its operands, so a program writes
`a.astype(np.int32) @ b.astype(np.int32)`. Processors have instructions for just that. Their 32-bit
sums wrap as NumPy's do, so they serve any result of up to 32 bits, and a wider one if no sum can
overflow them.
"""

from __future__ import annotations

import math

import numpy as np

from framejit import ir, logs, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.strides import axis_order
from framejit.compiler.passes.narrow_operands import Narrower
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.ir import ArrayType, Graph
from framejit.ir.dataflow import nodes_within

_MOST_EXACT_TERMS = (2**31 - 1) // (255 * 255)
_INT8 = np.dtype(np.int8)


def multiply_as_bytes(graph: Graph) -> None:
    products = [pair for pair in nodes_within(graph.body, ir.Matmul) if _is_suitable(pair[1])]
    if not products:
        return
    narrower = Narrower(graph)
    b = narrower.b
    for region, node in products:
        sources = [narrower.source(operand).dtype for operand in node.args]
        if not all(dtype.kind in "biu" and dtype.itemsize == 1 for dtype in sources):
            continue
        operands = narrower.operands(node, [_INT8 if x.kind == "b" else x for x in sources])
        result = node.result
        with b.inserting(region, node):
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


def _is_suitable(node: ir.Matmul) -> bool:
    dtype, terms = node.result.dtype, node.left.shape[-1]
    if dtype.kind not in "iu":
        return False
    if dtype.itemsize > 4 and shapes.value_range(terms)[1] > _MOST_EXACT_TERMS:
        return False
    sides = [estimate(side) for side in (*node.result.shape[-2:], terms)]
    return min(sides) >= tuning.BYTE_PRODUCT_SIDE and math.prod(sides) >= tuning.BYTE_PRODUCT_TERMS
