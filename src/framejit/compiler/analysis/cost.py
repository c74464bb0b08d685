"""The cost model of the passes and of both back ends. It steers choices, and decides no result.

A cost is about the number of vector instructions. `node_cost` is for one node on one element, and
the rest are sums of it: over the code as it stands (`instructions`), as it is likely to run
(`running_cost`, `executions`), or at the worst (`LoopCosts`). `code_size` is for compile time. The
thresholds that they are compared with are in `compiler/tuning.py`.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Container, Iterable, Iterator, Sequence

from framejit import ir, mathlib, shapes
from framejit.compiler import tuning
from framejit.ir import Const, DType, Graph, Node, Value, routines, size_of
from framejit.ir.dataflow import defined_within, walk
from framejit.ir.functions import is_primitive, primitive_cost
from framejit.ir.ranges import range_of
from framejit.shapes import Size, SizeExpr

_PER_ELEMENT = (ir.Concat, ir.Fill, ir.Gather, ir.Map, ir.Reduce, ir.Scan, ir.Scatter, ir.Store)
_FREE_OPS = (ir.AnyView, ir.Jump, ir.Exit, ir.Polynomial, ir.Undef)  # fold into their neighbours
_OP_COSTS = {ir.Gather: 4, ir.Extern: 200, ir.Unbox: 30, ir.Matmul: 200, ir.Empty: 30, ir.Free: 20}
_OP_COSTS |= {ir.Call: 200, ir.CallBack: 5000}
_ON_THE_HEAP, _HEAP_COST = (routines.HeapAccess, routines.Length, routines.Unpack), 20
_MOST_TRIPS = 2**30  # a higher bound is only that of a type


def estimate(size: Size) -> int:
    """A size's value in the call being compiled, with a guess for what depends on data or loops."""

    def guess(symbol: shapes.Symbol) -> int:
        hint = getattr(symbol, "hint", None)
        if hint is not None:
            return int(hint)
        if symbol.at_most:
            return max(min(estimate(symbol.at_most[0]) // 2, symbol.high), symbol.low)
        if getattr(symbol, "node", None) is None and 0 == symbol.low < symbol.high < _MOST_TRIPS:
            return (symbol.high + 1) // 2  # the index of a loop whose count is static
        return max(min(tuning.UNKNOWN_SIZE, (symbol.high + 1) // 2), symbol.low)

    return shapes.evaluate(size, guess)


def likely_size(array: Value) -> int:
    return estimate(array.array.size)


def round_trip_cost(array: Value) -> int:
    """Of storing one of its elements, and reading it back in a later loop."""
    is_large = likely_size(array) * array.dtype.itemsize > tuning.CACHED_BYTES
    return tuning.MEMORY_ROUND_TRIP if is_large else tuning.CACHE_ROUND_TRIP


def function_cost(fn: str, operands: Sequence[DType], result: DType) -> int:
    """About the vector instructions that one application takes."""
    if is_primitive(fn, operands, result):
        return max(primitive_cost(fn), int(fn != "identity"))  # a move still holds a register
    return mathlib.cost(fn, tuple(operands))


def node_cost(node: Node) -> int:
    """The cost of a node's own work on one element."""
    if isinstance(node, ir.Elementwise):
        cost = function_cost(node.fn, [arg.dtype for arg in node.args], node.result.dtype)
        is_constant_power = node.fn == "power" and isinstance(node.arguments[1], Const)
        return min(cost, tuning.CONSTANT_POWER_COST) if is_constant_power else cost
    if isinstance(ir.routine_of(node), _ON_THE_HEAP):
        return _HEAP_COST
    return _OP_COSTS.get(type(node), 1)


def iteration_cost(loop: ir.AnyLoop) -> Size:
    """The cost of one iteration of a loop, in terms of the values outside it."""
    return running_cost(loop.body.nodes, defined_within(loop))


def running_cost(nodes: Iterable[Node], inner: Container[Value] = ()) -> Size:
    """The cost of running these nodes once, in terms of values that are not `inner`."""

    def outside(size: Size) -> Size:
        local = [symbol for symbol in shapes.free_symbols(size) if symbol in inner]
        if any(not symbol.at_most for symbol in local):
            return min(tuning.UNKNOWN_TRIPS, shapes.value_range(size)[1])
        return shapes.substitute(size, {s: _likely_inner_size(s) for s in local})

    def cost_of(node: Node) -> Size:
        if node.regions:
            trips: Size = tuning.UNKNOWN_TRIPS if isinstance(node, ir.Loop) else 1
            if isinstance(node, ir.CountedLoop):
                trips = node.trips or outside(size_of(node.count))
            once = sum(cost_of(child) for nodes in common_regions(node) for child in nodes)
            return once * (trips if trips != 0 else 1)
        if isinstance(node, ir.Matmul):
            return outside(node.result.array.size * node.left.shape[-1])
        if isinstance(node, _PER_ELEMENT):
            values = node.results if isinstance(node, ir.Gather) else node.args + node.results
            values = values[isinstance(node, ir.Scatter) :]  # which touches few of its elements
            return node_cost(node) * outside(next((x.array.size for x in values if x.is_array), 1))
        return node_cost(node)

    return sum(map(cost_of, nodes))


def _likely_inner_size(symbol: shapes.Symbol) -> int:
    """The guesses can put a block past the end of a range of unknown length, but most are whole."""
    likely, node = estimate(SizeExpr.of(symbol)), getattr(symbol, "node", None)
    is_block = isinstance(node, ir.Scalar) and node.fn == "minimum" and symbol.high < _MOST_TRIPS
    return symbol.high if is_block and likely <= 0 else likely


def is_irregular(loop: ir.CountedLoop, part: Sequence[Node] | None = None) -> bool:
    """Whether the data may decide how long an iteration takes, or these nodes of it."""
    nodes = list(walk(loop.body.nodes if part is None else part))
    if any(isinstance(node, ir.Loop) for node in nodes):
        return True
    counts = [size_of(node.count) for node in nodes if isinstance(node, ir.For)]
    unbounded = {symbol for symbol in shapes.free_symbols(*counts) if not symbol.at_most}
    return bool(unbounded) and not defined_within(loop).isdisjoint(unbounded - {loop.index})


def library_graph(node: Node) -> Graph | None:
    """What a node runs, if it is a function of the library."""
    if not isinstance(node, ir.Scalar):
        return None
    signature = node.fn, [arg.dtype for arg in node.args], node.result.dtype
    return None if is_primitive(*signature) else mathlib.implementation(*signature)


def common_regions(node: Node) -> Iterator[list[Node]]:
    return (region.nodes for region in node.regions[isinstance(node, ir.If) and node.rare :])


def instructions(nodes: Iterable[Node]) -> int:
    """About how many there are on the common paths, with each loop's body counted once."""
    emitted = (node for node in nodes if not isinstance(node, _FREE_OPS))
    return sum(node_cost(node) + sum(map(instructions, common_regions(node))) for node in emitted)


def code_size(nodes: Iterable[Node]) -> int:
    """The nodes that inlining everything would emit, rare paths included."""
    inner = (child for node in nodes for child in node.walk() if not isinstance(child, _FREE_OPS))
    return sum(library_size(graph) if (graph := library_graph(node)) else 1 for node in inner)


@functools.lru_cache(maxsize=1024)
def library_size(graph: Graph) -> int:
    return code_size(graph.body.nodes)


def _usual_value(value: Value) -> Value:
    """Look through the rare branch that wraps a negative index and checks the bounds."""
    node = value.node
    if isinstance(node, ir.Scalar) and node.fn == "identity":
        return _usual_value(*node.arguments)
    if isinstance(node, ir.If) and node.rare and node.regions[1].nodes[-1].target is node:
        return _usual_value(node.regions[1].passed_on[node.results.index(value)])
    return value


class LoopCosts:
    def __init__(self) -> None:
        self._iterations: dict[Node, tuple[int, bool]] = {}

    def _measure(self, nodes: Iterable[Node]) -> tuple[int, bool]:
        cycles, bounded = 0, True
        for node in nodes:
            if isinstance(node, ir.AnyLoop):
                total = self.total(node)
                cycles += int(total) if self.is_short(node) else 4
                bounded = bounded and self.is_short(node)
            elif node.regions:
                arms = [self._measure(region.nodes) for region in node.regions]
                cycles += 1 + max(cost for cost, _ in arms)
                bounded = bounded and all(known for _, known in arms)
            else:
                cycles += instructions([node])
        return cycles, bounded

    def iteration(self, loop: Node) -> tuple[int, bool]:
        """The cycles of one iteration without its long inner loops, and whether it has none."""
        if loop not in self._iterations:
            cycles, bounded = self._measure(loop.regions[0].nodes)
            self._iterations[loop] = cycles + 1, bounded
        return self._iterations[loop]

    def total(self, loop: Node) -> float:
        """An upper bound, which is infinite if there is none."""
        cycles, bounded = self.iteration(loop)
        if not isinstance(loop, ir.CountedLoop) or not bounded:
            return math.inf
        return max(0, range_of(loop.count)[1]) * cycles

    def is_short(self, loop: Node) -> bool:
        return self.total(loop) < tuning.SHORT_LOOP_COST

    def is_one_pass(self, loop: Node) -> bool:
        """Whether this is a light pass over an array, whose length then bounds its time."""
        cycles, bounded = self.iteration(loop)
        if isinstance(loop, ir.Loop) or not bounded or cycles > tuning.LIGHT_BODY_COST:
            return False
        (body,) = loop.regions
        accesses = (node for node in body.nodes if isinstance(node, ir.AtOffset))
        offsets = (size_of(_usual_value(node.offset)) for node in accesses)
        slopes = (shapes.split_linear(offset, body.params[0]) for offset in offsets)
        return any(parts and isinstance(parts[0], int) and parts[0] for parts in slopes)


def likely_trips(loop: ir.AnyLoop, size_of: Callable[[Value], Size] = size_of) -> int:
    if isinstance(loop, ir.CountedLoop):
        return loop.trips or max(estimate(size_of(loop.count)), 1)
    return tuning.UNKNOWN_TRIPS


def executions(
    nodes: Iterable[Node],
    trips_of: Callable[[ir.AnyLoop], int] = likely_trips,
    times: int = 1,
    foralls: tuple[ir.Forall, ...] = (),
) -> Iterator[tuple[Node, int, tuple[ir.Forall, ...]]]:
    """Every node at any depth, with how often it is likely to run and the `forall`s around it."""
    for node in nodes:
        yield node, times, foralls
        for region in node.regions:
            trips = trips_of(node) if isinstance(node, ir.AnyLoop) else 1
            around = (*foralls, node) if isinstance(node, ir.Forall) else foralls
            yield from executions(region.nodes, trips_of, times * trips, around)
