"""Giving a GPU's floating-point products the narrow operands that were widened for them.

A float16 product is captured as one of float32 copies, which is then rounded. Tensor cores take the
narrow numbers themselves, multiply them exactly, and add in 32 bits. But they truncate each sum,
which is a bias, so the very longest sums stay as they are unless their result is rounded anyway.
"""

from __future__ import annotations

import dataclasses
import math
from collections import Counter

import numpy as np

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.passes.narrow_operands import Narrower
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.ir import DType, Graph, Region, Value
from framejit.ir.dataflow import nodes_within
from framejit.ir.rewrite import replace_uses
from framejit.ir.types import is_narrow_float


def suits_tensor_cores(node: ir.Matmul) -> bool:
    sides = [estimate(side) for side in (*node.left.shape[-2:], node.right.shape[-1])]
    is_large = math.prod(sides) >= tuning.GPU_TENSOR_PRODUCT and min(sides) > 1
    return is_large and node.absorbing is None


def narrow_float_products(graph: Graph, fastmath: bool) -> None:
    products = [
        (region, node)
        for region, node in nodes_within(graph.body, ir.Matmul)
        if node.result.dtype == np.float32 and suits_tensor_cores(node)
    ]
    if not products:
        return
    narrower, replacements = Narrower(graph), {}
    uses = Counter(value for node in graph.walk() for value in node.uses())
    for region, node in products:
        is_coarse, product = node.is_coarse or fastmath, node.result
        dtypes = _operand_dtypes([narrower.source(x).dtype for x in node.args], is_coarse)
        if dtypes is None:
            continue
        rounded = _rounded(region, product, dtypes[0]) if uses[product] == 1 else None
        if rounded or is_coarse or estimate(node.left.shape[-1]) <= tuning.GPU_TRUNCATED_TERMS:
            node.args = narrower.operands(node, dtypes)
        if rounded:
            product.type, replacements[rounded] = rounded.type, product
    replace_uses(graph, replacements)
    remove_dead_code(graph)


def _operand_dtypes(sources: list[DType], is_coarse: bool) -> list[DType] | None:
    """Dtypes that hold both operands exactly, and that the tensor cores take together."""
    if not all(is_narrow_float(x) or x.char in "bB" for x in sources):
        return None
    if is_coarse and all(x.itemsize == 1 and is_narrow_float(x) for x in sources):
        return sources
    halves = {x for x in sources if x.itemsize == 2} or {np.dtype(np.float16)}
    return [*halves] * 2 if len(halves) == 1 else None


def _rounded(region: Region, product: Value, dtype: DType) -> Value | None:
    """A copy of the product in its operands' 16 bits."""
    wanted = dataclasses.replace(product.array, dtype=dtype)
    for node in region.nodes if dtype.itemsize == 2 else ():
        if isinstance(node, ir.Map) and node.fn == "convert" and node.arguments == [product]:
            return node.result if node.result.type == wanted else None
    return None
