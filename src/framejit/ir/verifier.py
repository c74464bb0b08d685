"""Holds a graph to the declarations of its ops, and checks scoping, jumps, dtypes and shapes."""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import NamedTuple

from framejit import shapes
from framejit.ir import ops
from framejit.ir.errors import InvalidGraph
from framejit.ir.fields import operand, operands
from framejit.ir.functions import REDUCTIONS
from framejit.ir.graph import Graph
from framejit.ir.nodes import Const, Node, Region, Stage, Value, size_of
from framejit.ir.printer import Printer
from framejit.ir.types import PY_INT, ArrayType, ObjectType, free_symbols


def verify(graph: Graph, stage: Stage = Stage.ANY) -> None:
    """Raise `InvalidGraph`, naming the faulty node, unless the graph is well formed."""
    for each in graph.with_functions:
        Verifier(each, stage, graph.functions).run()


class Declaration(NamedTuple):
    least_operands: int
    is_variadic: bool
    attributes: frozenset[str]
    required: frozenset[str]

    def takes(self, count: int) -> bool:
        return count == self.least_operands or (self.is_variadic and count > self.least_operands)


_OF_EVERY_NODE = frozenset({"op", *dir(Node)})


@functools.cache
def declaration(op: str) -> Declaration:
    traits = [cls for cls in reversed(Node.declared[op].__mro__) if cls not in Node.__mro__]
    members = {name: member for cls in traits for name, member in vars(cls).items()}
    fields = [field for field in members.values() if isinstance(field, operand | operands)]
    required = {name for cls in traits for name in cls.__annotations__} - members.keys()
    defaulted = {name for name, member in members.items() if not hasattr(member, "__get__")}
    return Declaration(
        max((field.position + isinstance(field, operand) for field in fields), default=0),
        any(isinstance(field, operands) for field in fields),
        frozenset((required | defaulted) - _OF_EVERY_NODE),
        frozenset(required - _OF_EVERY_NODE),
    )


def _kind(value: Value) -> object:
    is_object = isinstance(value.type, ObjectType)
    return None if is_object else (value.is_array, value.dtype, len(value.shape))


class Verifier:
    """After the rules for every node comes the method named `check_` and its op, if any."""

    def __init__(self, graph: Graph, stage: Stage, functions: Sequence[Graph] = ()) -> None:
        self.graph, self.stage, self.functions = graph, stage, functions
        self.visible: set[Value] = set(graph.inputs)
        self.enclosing: list[Node] = []
        self.node: Node | None = None

    def require(self, condition: object, problem: str) -> None:
        if not condition:
            if self.node:
                printer, graph = Printer(), self.graph
                text = printer.graph(graph.inputs, graph.prologue, graph.body)
                problem += f"\n  at: {printer.node(self.node)}\n{text[:6000]}"
            raise InvalidGraph(problem)

    def run(self) -> None:
        for node in self.graph.walk():
            if not all(isinstance(arg, Value) for arg in node.args):
                raise InvalidGraph(f"a `{node.op}` node has a raw size or symbol as an argument")
        for node in self.graph.prologue.nodes:
            self.node = node
            self.require(isinstance(node, (ops.PureScalar, ops.Guard)), "effect in the prologue")
            self.check_node(node)
        self.check_region(self.graph.body)

    def check_region(self, region: Region) -> None:
        self.require(region.nodes and isinstance(region.nodes[-1], ops.Terminator), "no terminator")
        self.visible.update(region.params)
        for node in region.nodes:
            self.node = node
            is_last = node is region.nodes[-1]
            self.require(is_last or not isinstance(node, ops.Terminator), "dead code")
            self.require(not isinstance(node, ops.Guard), "a guard outside the prologue")
            self.check_node(node)
        self.visible.difference_update(region.params, *(node.results for node in region.nodes))

    def check_declared(self, node: Node) -> None:
        self.require(
            node.stages & self.stage, f"the op has no place at this stage, {self.stage.name}"
        )
        declared, given = declaration(node.op), node.attrs.keys()
        self.require(declared.takes(len(node.args)), "wrong number of operands")
        if unknown := given - declared.attributes:
            self.require(False, f"undeclared attributes: {sorted(unknown)}")
        if missing := declared.required - given:
            self.require(False, f"missing attributes: {sorted(missing)}")
        self.require((node.snapshot is not None) == isinstance(node, ops.Leaves), "wrong snapshot")

    def check_node(self, node: Node) -> None:
        self.check_declared(node)
        for value in node.args + (node.snapshot.values if node.snapshot else []):
            is_visible = isinstance(value, Const) or value in self.visible
            self.require(is_visible, "operand is not in scope")
        self.enclosing.append(node)
        for region in node.regions:
            self.check_region(region)
        self.node = self.enclosing.pop()
        self.require(self.visible.isdisjoint(node.results), "a value is defined twice")
        self.visible.update(node.results)
        for result in node.results:
            self.require(result.node is node, "a result does not know its node")
            for symbol in free_symbols(result.type):
                measured = isinstance(symbol.node, ops.Extent) and symbol.node.array is result
                self.require(measured or symbol in self.visible, "a size's symbol is not in scope")
        if rule := getattr(self, f"check_{node.op}", None):
            rule(node)

    def same_size(self, a: shapes.Size, b: shapes.Size) -> bool:
        difference = a - b
        while (simpler := shapes.substitute(difference, self.graph.equalities)) is not difference:
            difference = simpler
        return difference == 0

    def same_shape(self, values: Sequence[Value], shape: Sequence[shapes.Size]) -> None:
        for value in values:
            alike = len(value.shape) == len(shape) and all(map(self.same_size, value.shape, shape))
            self.require(value.is_scalar or alike, "shapes differ")

    def indices(self, array: Value, indices: Sequence[Value]) -> None:
        self.require(len(indices) == array.array.ndim, "one index per axis is needed")
        self.require(all(index.dtype == PY_INT.dtype for index in indices), "index is not int64")

    def passes(self, values: Sequence[Value], receivers: Sequence[Value]) -> None:
        self.require(len(values) == len(receivers), "wrong number of values")
        beside = {
            receiver: size_of(value)
            for value, receiver in zip(values, receivers, strict=True)
            if receiver.is_scalar and value.is_scalar and value.dtype == PY_INT.dtype
        }
        for value, receiver in zip(values, receivers, strict=True):
            given, wanted = value.type, receiver.type
            self.require(type(given) is type(wanted), "a value changes its kind")
            if isinstance(wanted, ObjectType) or isinstance(value.node, ops.Undef):
                continue
            self.require(value.dtype == wanted.dtype, "a value changes its dtype")
            if isinstance(wanted, ArrayType):
                self.require(wanted.offset == 0, "a root has an offset")
                self.same_shape([value], [shapes.substitute(size, beside) for size in wanted.shape])

    def check_scalar(self, node: ops.Scalar) -> None:
        self.require(all(v.is_scalar for v in node.args + node.results), "operand is not a scalar")

    def check_map(self, node: ops.Map) -> None:
        self.same_shape(node.args, node.result.shape)

    def check_reduce(self, node: ops.Reduce) -> None:
        (x,), axes = node.args, node.axes
        self.require(node.fn in REDUCTIONS and x.dtype == node.result.dtype, "bad reduction")
        self.same_shape(node.results, [n for axis, n in enumerate(x.shape) if axis not in axes])

    def check_arg_reduce(self, node: ops.ArgReduce) -> None:
        shape = node.source.shape
        self.require(node.applies("maximum", "minimum"), "not an extreme")
        self.require(len(node.axes) in (1, len(shape)), "neither one axis nor all")
        self.same_shape(node.results, [n for axis, n in enumerate(shape) if axis not in node.axes])

    def check_insertion_points(self, node: ops.InsertionPoints) -> None:
        self.require(len(node.table.shape) == 1, "the table is not a vector")
        self.require(node.table.dtype == node.keys.dtype, "dtypes differ")
        self.same_shape(node.results, node.keys.shape)

    def check_order_statistics(self, node: ops.OrderStatistics) -> None:
        *ranked, last = node.results
        self.same_shape([node.high], node.low.shape)
        self.same_shape(ranked, (*node.low.shape, *node.lines.shape[:-1]))
        self.same_shape([last], node.lines.shape[:-1])

    def check_gather(self, node: Node) -> None:
        self.indices(node.args[0], node.args[1:])
        self.same_shape(node.args[1:], node.result.shape)

    check_load = check_gather

    def check_concat(self, node: ops.Concat) -> None:
        for part in node.args:
            shape = list(node.result.shape)
            shape[node.axis] = part.shape[node.axis]
            self.same_shape([part], shape)
            self.require(part.dtype == node.result.dtype, "dtypes differ")

    def check_matmul(self, node: ops.Matmul) -> None:
        a, b = node.args
        self.require((a.dtype == b.dtype or node.is_narrow) and a.array.ndim >= 2, "bad operands")
        self.same_shape([b], (*a.shape[:-2], a.shape[-1], node.result.shape[-1]))

    def check_store(self, node: Node) -> None:
        destination, source = node.args[:2]
        self.require(destination.array.writeable, "the destination is read-only")
        self.require(destination.dtype == source.dtype, "dtypes differ")
        if isinstance(node, ops.Store):
            self.same_shape(node.args[1:], destination.shape)
        else:
            self.indices(destination, node.args[2:])
            self.same_shape(node.args[1:], max((arg.shape for arg in node.args[1:]), key=len))

    check_put = check_scatter = check_store

    def check_store_at(self, node: ops.StoreAt) -> None:
        self.require(node.array.dtype == node.value.dtype, "dtypes differ")

    def check_if(self, node: Node) -> None:
        self.require(node.args[0].is_scalar and node.args[0].dtype.kind == "b", "not a bool scalar")

    check_check = check_guard = check_if

    def check_call(self, node: ops.Call) -> None:
        self.require(0 <= node.callee < len(self.functions), "there is no such function")
        callee = self.functions[node.callee]
        returns = (each for each in callee.body.walk() if isinstance(each, ops.Return))
        passed = [(each.snapshot.values, node.results) for each in returns]
        # Each side has its own symbols, so shapes cannot be compared.
        for given, wanted in [(node.args, callee.inputs), *passed]:
            self.require(list(map(_kind, given)) == list(map(_kind, wanted)), "types differ")

    def check_call_back(self, node: ops.CallBack) -> None:
        self.require(0 <= node.callee < len(self.functions), "there is no such function")
        inputs = self.functions[node.callee].inputs
        wanted = inputs[len(inputs) - len(node.shared) :]
        self.require(list(map(_kind, node.shared)) == list(map(_kind, wanted)), "types differ")

    def check_return(self, node: ops.Return) -> None:
        self.require(self.graph.is_called, "a `return` outside a function")

    def check_loop(self, node: ops.Loop) -> None:
        self.passes(node.args, node.body.params)

    def check_for(self, node: ops.For) -> None:
        self.passes(node.inits, node.body.params[1:])
        self.passes(node.inits, node.results)

    def check_forall(self, node: ops.Forall) -> None:
        self.passes(node.inits, node.results)
        inner = list(node.walk())
        self.require(not any(child.snapshot for child in inner), "a way out of a `forall`")
        self.require(all(c.target in inner for c in inner if c.target), "a jump out of a `forall`")

    def check_break(self, node: Node) -> None:
        target = node.target
        self.require(target in self.enclosing, "the target does not enclose the jump")
        assert target is not None
        if isinstance(node, ops.Break) or isinstance(target, ops.Forall):
            is_allowed = isinstance(node, ops.Continue) or not isinstance(target, ops.Forall)
            self.require(is_allowed, "break in a `forall`")
            if not (isinstance(target, ops.Block) and target.resizes):
                self.passes(node.args, target.results)
        else:
            self.require(isinstance(target, ops.SerialLoop), "the target is not a loop")
            self.passes(node.args, target.regions[0].params[isinstance(target, ops.For) :])

    check_continue = check_break
