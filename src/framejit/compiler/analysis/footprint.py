"""Keeping arrays alive for longer only while the peak of memory stays within NumPy's.

Hoisting, merging and swapping buffers all trade memory for time. Each asks one `MemoryBudget`,
which has the bytes in use at every node: a low estimate for NumPy, which makes each array and drops
it after its last use, and an estimate for us, who never store what is fused.
"""

from __future__ import annotations

import functools
import math
from collections import defaultdict
from collections.abc import Iterable, Sequence

import numpy as np

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.dependence import reads_other_elements
from framejit.ir import Graph, Node, Region, Value

_FUSING_OPS = (ir.Inlinable, ir.Assignment, ir.Load, ir.Reduce, ir.Scan)
# The operators for which NumPy writes over a temporary operand.
_ELIDED = frozenset(
    {"add", "subtract", "multiply", "divide", "floor_divide", "negative", "square", "absolute"}
    | {"bitwise_and", "bitwise_or", "bitwise_xor", "invert", "left_shift", "right_shift"}
)

Span = tuple[int, int]  # the first and the last position


def bytes_of(array: Value) -> int:
    return math.prod(max(estimate(extent), 0) for extent in array.shape) * array.dtype.itemsize


def is_always_small(arrays: Iterable[Value]) -> bool:
    most = (shapes.value_range(x.array.size)[1] * x.dtype.itemsize for x in arrays)
    return sum(most) <= tuning.MEMORY_ALLOWANCE


def limit_for(numpy_bytes: float, arrays: Iterable[Value]) -> float:
    """The most memory that may be in use for the sake of these arrays."""
    return numpy_bytes * tuning.MEMORY_TOLERANCE + tuning.MEMORY_ALLOWANCE * is_always_small(arrays)


class Lifetimes:
    """Numbers the nodes in order, and finds from where to where each array of theirs is needed."""

    def __init__(self, region: Region) -> None:
        self.nodes: list[Node] = []
        self.spans: dict[Node, Span] = {}
        self.regions: dict[Node, Region] = {}
        self.lives: dict[Value, Span] = {}
        self.users: dict[Value, list[Node]] = defaultdict(list)
        self._visit(region)

    def _visit(self, region: Region) -> set[Value]:
        """Returns the roots that the region uses."""
        self._define(region.params, len(self.nodes))
        used: set[Value] = set()
        for node in region.nodes:
            first = len(self.nodes)
            self.nodes.append(node)
            inside = {root for inner in node.regions for root in self._visit(inner)}
            last = len(self.nodes) - 1
            self.spans[node], self.regions[node] = (first, last), region
            for root in inside if isinstance(node, ir.AnyLoop) else ():
                if self.lives[root][0] < first:
                    self._extend(root, last)
            own = {root for root in roots_used(node) if root in self.lives}
            for root in own:
                self.users[root].append(node)
                self._extend(root, first)
            used |= inside | own
            self._define(node.results, last)
        return used

    def _define(self, values: Sequence[Value], position: int) -> None:
        for value in values:
            if value.is_array and value.root is value and not isinstance(value.node, ir.Undef):
                self.lives[value] = position, position

    def _extend(self, root: Value, position: int) -> None:
        first, last = self.lives[root]
        self.lives[root] = first, max(last, position)

    def overwrites_operand(self, root: Value) -> bool:
        """Whether it is a map that can take the memory of an operand which ends there."""
        return isinstance(root.node, ir.Map) and any(
            self.lives.get(arg, (0, -1))[1] == self.lives[root][0] and arg.dtype == root.dtype
            for arg in root.node.arguments
        )

    def numpy_bytes(self) -> np.ndarray:
        """At each position."""
        in_use = np.zeros(len(self.nodes))
        for root, (first, last) in self.lives.items():
            fn = root.node.fn if isinstance(root.node, ir.Applies) else None
            # Casts, index grids and constants are often parts of one NumPy call, with no array.
            if fn == "convert" or isinstance(root.node, (ir.Iota, ir.Fill)):
                if self.only_fuses(root):
                    continue
            first += fn in _ELIDED and self.overwrites_operand(root)
            in_use[first : last + 1] += bytes_of(root)
        return in_use

    def only_fuses(self, root: Value) -> bool:
        """Whether it is an expression whose users could all compute its elements as they go."""
        return root.node is not None and all(
            isinstance(root.node, ir.Inlinable)
            and isinstance(user, _FUSING_OPS)
            and self.regions[user] is self.regions[root.node]
            and not any(array.root is root for array in user.writes)
            for user in self.users[root]
        )


def roots_used(node: Node) -> set[Value]:
    """The memory that the node itself needs. A checkpoint that is not polled will be dropped."""
    if isinstance(node, ir.AnyView) or (isinstance(node, ir.Checkpoint) and not node.polled):
        return set()
    values = [*node.args, *(node.snapshot.values if node.snapshot else ())]
    return {value.root for value in values if value.is_array}


class MemoryBudget:
    """It describes the graph as captured. What a pass has added since has no room of its own."""

    def __init__(self, graph: Graph, on_cpu: bool = True) -> None:
        self._on_cpu = on_cpu
        self.lifetimes = lifetimes = Lifetimes(graph.body)
        self._numpy = lifetimes.numpy_bytes()
        self._ours = np.zeros_like(self._numpy)
        self._stored: dict[Value, Span] = {}
        self._loops = [span for x, span in lifetimes.spans.items() if isinstance(x, ir.SerialLoop)]
        self._temporaries: dict[Node, Value] = {}  # of stores that need their own old values
        # How many nodes so far may have ended a kernel.
        passive = (ir.Inlinable, ir.PureScalar, ir.AnyView)
        self._kernel_ends = np.cumsum([not isinstance(node, passive) for node in lifetimes.nodes])
        for root, (first, last) in lifetimes.lives.items():
            if not self._is_fused([root]):
                self._store(root, (first + lifetimes.overwrites_operand(root), last))
        members = functools.cache(lambda region: set(region.nodes))
        for store in (node for node in lifetimes.nodes if isinstance(node, ir.Store)):
            if reads_other_elements(store, members(lifetimes.regions[store])):
                is_expression = isinstance(store.value.root.node, ir.Inlinable)
                temporary = store.value if is_expression else Value(store.value.type)
                self._store(temporary, self._stored.get(store.value, lifetimes.spans[store]))
                self._temporaries[store] = temporary

    def _is_fused(self, roots: Sequence[Value]) -> bool:
        """Whether one expression for all these arrays is likely to stay within one kernel."""
        lifetimes = self.lifetimes
        if not all(map(lifetimes.only_fuses, roots)):
            return False
        users = [user for root in roots for user in lifetimes.users[root]]
        positions = [lifetimes.spans[user][0] for user in users] or [0]
        first, last = min(positions), max(positions)
        return bool(first == last or self._kernel_ends[first - 1] == self._kernel_ends[last - 1])

    def _store(self, array: Value, span: Span | None) -> None:
        if (old := self._stored.pop(array, None)) is not None:
            self._ours[old[0] : old[1] + 1] -= bytes_of(array)
        if span is not None:
            self._stored[array] = span
            self._ours[span[0] : span[1] + 1] += bytes_of(array)

    def _widened(self, array: Value, span: Span) -> Span:
        return _hull(self._stored.get(array, span), span)

    def _try(self, changes: dict[Value, Span | None], span: Span) -> bool:
        within = slice(span[0], span[1] + 1)
        limit = max(limit_for(self._numpy[within].max(), changes), self._ours[within].max())
        before = {array: self._stored.get(array) for array in changes}
        for array, wanted in changes.items():
            self._store(array, wanted)
        if self._ours[within].max() <= limit:
            return True
        for array, old in before.items():
            self._store(array, old)
        return False

    def keep_through(
        self, loop: Node, arrays: Sequence[Value], spent: Sequence[Value] = ()
    ) -> bool:
        """Sets memory aside for arrays of a loop during all of it, if there is room.

        The `spent` ones only go into making them. On a GPU, whose algorithms have work space that
        NumPy's peak says nothing about, their room is free once the loop starts.
        """
        span = self.lifetimes.spans.get(loop)
        if span is None or not arrays:
            return is_always_small(arrays)
        changes: dict[Value, Span | None] = {} if self._on_cpu else dict.fromkeys(spent)
        return self._try(changes | {array: self._widened(array, span) for array in arrays}, span)

    def keep_spare(self, loop: Node, store: ir.Store) -> bool:
        """Keeps a store's temporary during all of its loop, if there is room."""
        return self.keep_through(loop, [self._temporaries.get(store, store.array)])

    def keep_instead(self, earlier: Value, later: Value) -> bool:
        """Sets memory aside for an array until its twin's last use, if there is room."""
        lifetimes = self.lifetimes
        assert earlier.node is not None and later.node is not None
        if lifetimes.regions[earlier.node] is lifetimes.regions[later.node]:
            if earlier not in self._stored and self._is_fused([earlier, later]):
                return True
        first, last = span = _hull(lifetimes.lives[earlier], lifetimes.lives[later])
        for loop in self._loops:
            if first < loop[0] <= last <= loop[1]:
                span = _hull(span, loop)
        return self._try({earlier: self._widened(earlier, span), later: None}, span)


def _hull(a: Span, b: Span) -> Span:
    return min(a[0], b[0]), max(a[1], b[1])
