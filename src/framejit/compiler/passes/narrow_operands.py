"""Finding the narrow array behind a product's operand, which was widened only to be multiplied."""

from __future__ import annotations

import dataclasses

from framejit import ir
from framejit.ir import Builder, DType, Graph, Node, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import nodes_within
from framejit.ir.views import view_source


class Narrower:
    def __init__(self, graph: Graph) -> None:
        self.b, aliases = Builder(graph), Aliases(graph)
        self._may_be_written = aliases.overlap_test(aliases.written())
        self._is_exposed = aliases.is_exposed
        self._regions = {node: region for region, node in nodes_within(graph.body, Node)}
        self._copies: dict[tuple[Value, DType], Value] = {}

    def source(self, operand: Value) -> Value:
        """The array of which the operand's root still holds a wider copy, or else the operand."""
        root, maker = operand.root, operand.root.node
        if isinstance(maker, ir.Map) and maker.fn == "convert" and root.dtype == operand.dtype:
            (source,) = maker.arguments
            is_wider = source.is_array and source.dtype.itemsize < root.dtype.itemsize
            if is_wider and not self._may_be_written(root):
                return source
        return operand

    def operands(self, product: ir.Matmul, dtypes: list[DType]) -> list[Value]:
        """The product's own, in dtypes that hold their sources exactly."""
        self.b.origin = product.origin
        return [self._narrowed(product, *pair) for pair in zip(product.args, dtypes, strict=True)]

    def _narrowed(self, product: Node, operand: Value, dtype: DType) -> Value:
        b, source, root = self.b, self.source(operand), operand.root
        if source is operand:
            return operand
        assert root.node is not None
        base, index_map = view_source(operand)
        if not (
            source.dtype == dtype
            and (base is root or _lies_alike(source, root))
            and self._is_unchanged(source, root.node, product)
        ):
            source = self._copy(root.node, source, dtype)
        with b.inserting(self._regions[product], product):
            if base is root:
                return source if operand is root else b.view(source, operand.shape, index_map)
            offset = source.array.offset + operand.array.offset
            return b.strided(source, dataclasses.replace(operand.array, dtype=dtype, offset=offset))

    def _is_unchanged(self, source: Value, widening: Node, product: Node) -> bool:
        """Whether nothing between the two can write the source, or let other code run."""
        nodes = self._regions[widening].nodes
        nodes = nodes[nodes.index(widening) :]
        if product in nodes and all(map(ir.is_pure, nodes[: nodes.index(product)])):
            return True
        return not (self._may_be_written(source) or self._is_exposed(source))

    def _copy(self, widening: Node, source: Value, dtype: DType) -> Value:
        """Made at the same time as the wide one, and with its strides."""
        if (key := (widening.result, dtype)) not in self._copies:
            with self.b.inserting(self._regions[widening], widening):
                type_ = dataclasses.replace(widening.result.array, dtype=dtype)
                fn = "identity" if source.dtype == dtype else "convert"
                self._copies[key] = self.b.emit(ir.Map, [source], type_, fn=fn)
        return self._copies[key]


def _lies_alike(array: Value, root: Value) -> bool:
    axes = zip(root.shape, root.array.strides, array.array.strides, strict=True)
    is_alike = all(extent == 1 or first == second for extent, first, second in axes)
    return is_alike and array.root.dtype == array.dtype
