"""Making operations on a matrix of a loop that does the same to each of its long columns.

A step of Gram-Schmidt or of a Householder factorisation takes a dot product with each column, and
then updates it. With a column in each lane, a few vectors cover them all, so there is nothing left
to give to threads, and each vector walks down the whole matrix. The iterations are independent, so
each statement may as well run for all the columns before the next. Then it goes row by row.
"""

from __future__ import annotations

from collections import Counter

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.dependence import Access, access_to, accesses_of
from framejit.compiler.analysis.strides import varying_values
from framejit.compiler.passes.batching.reindexing import is_viewable, view_along
from framejit.ir import PY_INT, Builder, Graph, Node, Region, Value, size_of
from framejit.shapes import Size


def lift_column_loops(graph: Graph) -> None:
    def visit(region: Region) -> None:
        for node in [node for node in region.nodes if node.regions]:
            if not isinstance(node, ir.Forall):
                for inner in node.regions:
                    visit(inner)
            elif _has_few_long_columns(node) and (columns := _Columns(node)).can_lift():
                columns.lift(Builder(graph), region)

    visit(graph.body)


def _has_few_long_columns(loop: ir.Forall) -> bool:
    count = estimate(size_of(loop.count))
    if loop.results or not tuning.INTERCHANGED_FROM <= count <= tuning.MAX_LIFTED_COLUMNS:
        return False
    views = (node.result.array for node in loop.body.nodes if isinstance(node, ir.View))
    return any(
        view.ndim == 1
        and estimate(view.shape[0]) >= tuning.LIFTED_COLUMN_FROM
        and estimate(view.strides[0]) > tuning.NEAR_STRIDE
        and (shapes.split_linear(view.offset, loop.index) or (0, 0))[0] == 1
        for view in views
    )


class _Columns:
    """What differs between the iterations gains a last axis."""

    def __init__(self, loop: ir.Forall) -> None:
        self.loop, self.row = loop, Value(PY_INT)
        self.varying = varying_values(loop)
        self.nodes = [x for x in loop.body.nodes[:-1] if not self.varying.isdisjoint(x.args)]
        self.work = [x for x in self.nodes if not isinstance(x, (ir.Polynomial, ir.View))]
        self.made = {result for node in self.work for result in node.results}
        self.lifted: dict[Value, Value] = {}

    def can_lift(self) -> bool:
        body = self.loop.body.nodes
        uses = Counter(array for node in self.work for array in node.reads if array in self.made)
        fixed = (node for node in body[:-1] if node not in self.nodes)
        # An expression that is used once, and before any write, is never stored whole.
        writes = [k for k, node in enumerate(body) if node.writes]
        pairs = ((x.node, node) for node in self.work for x in node.reads if x in self.made)
        spans = ((body.index(maker), body.index(user)) for maker, user in pairs if maker)
        return (
            all(isinstance(node, (ir.Arithmetic, ir.View)) for node in fixed)
            and all(map(self.is_liftable, self.work))
            and max(uses.values(), default=1) == 1
            and not any(first < k < last for first, last in spans for k in writes)
        )

    def is_liftable(self, node: Node) -> bool:
        if isinstance(node, ir.Applies) and node.flagged:
            return False
        if isinstance(node, (ir.Load, ir.Put)):
            is_known = isinstance(node, ir.Load) or self.is_operand(node.value)
            return is_known and self.is_regular(accesses_of(node)[0])
        if isinstance(node, ir.Store) and (node.masks or node.array in self.made):
            return False
        kinds = (ir.Scalar, ir.Map, ir.Reduce, ir.Store)
        return isinstance(node, kinds) and all(map(self.is_operand, node.args))

    def is_operand(self, value: Value) -> bool:
        if not value.is_array:
            return value in self.made or value not in self.varying
        if value.array.ndim != 1 or self.varying.intersection(shapes.free_symbols(*value.shape)):
            return False
        return value in self.made or self.is_regular(access_to(value, [size_of(self.row)]))

    def is_regular(self, access: Access) -> bool:
        used = {access.base, *shapes.free_symbols(*access.indices)} - {self.loop.index}
        return self.varying.isdisjoint(used) and is_viewable(access, [self.row, self.loop.index])

    def lift(self, b: Builder, region: Region) -> None:
        loop = self.loop
        with b.inserting(region, loop, replace=True):
            self.count = b.size_function("maximum", size_of(loop.count), 0)
            with b.when(b.compare("greater", self.count, 0)):
                b.scope.region.nodes += [x for x in loop.body.nodes[:-1] if x not in self.nodes]
                for node in self.work:
                    b.origin = node.origin
                    self.add(b, node)

    def operand(self, b: Builder, value: Value, rows: tuple[Size, ...]) -> Value:
        """`rows` has the length of the operation's vectors, if it has any."""
        if value in self.lifted:
            is_spread = rows and not value.is_array
            lifted = self.lifted[value]
            return b.permute(lifted, [None, 0], [*rows, self.count]) if is_spread else lifted
        if not value.is_array:
            return value
        axes = {self.row: (0, value.shape[0]), self.loop.index: (0, self.count)}
        return view_along(b, access_to(value, [size_of(self.row)]), axes)

    def add(self, b: Builder, node: Node) -> None:
        if isinstance(node, (ir.Load, ir.Put)):
            elements = view_along(b, accesses_of(node)[0], {self.loop.index: (0, self.count)})
            if isinstance(node, ir.Put):
                b.store(elements, self.operand(b, node.value, ()))
            else:
                self.lifted[node.result] = b.map("identity", [elements], elements.dtype)
            return
        rows = next((arg.shape for arg in node.args if arg.is_array), ())
        operands = [self.operand(b, arg, rows) for arg in node.args]
        if isinstance(node, ir.Reduce):
            self.lifted[node.result] = b.reduce(node.fn, operands[0], [0])
        elif isinstance(node, ir.Elementwise):
            self.lifted[node.result] = b.map(node.fn, operands, node.result.dtype)
        else:
            b.store(*operands)
