"""What a loop costs, and whether it can be rolled, shows only by tracing it.

So each way is an attempt that can be taken back. A plan remembers the outcome for the next time the
same loop is met, which keeps the work on a nest of loops about linear in its depth.
"""

from __future__ import annotations

from collections.abc import Hashable
from dataclasses import field
from typing import Any

from framejit import ir, shapes
from framejit.frameeval.tracer import limits
from framejit.frameeval.tracer.path_state import State
from framejit.frameeval.tracer.trace import Trace
from framejit.structs import mutable


@mutable
class LoopPlan:
    too_large: bool = False  # to unroll by choice
    too_large_if_forced: bool = False  # although it is over the items of a Python container
    must_unroll: bool = False
    cannot_unroll: bool = False
    peeled: int = 0
    uncounted: bool = False  # the body advances the iterator itself
    real_lists: set[Hashable] = field(default_factory=set)
    escaping: set[Hashable] = field(default_factory=set)  # new objects, by their births
    came_back: list[State] = field(default_factory=list)  # to the header, in the last pass
    carried: dict[Hashable, Any] = field(default_factory=dict)  # by place: (what came in, its form)


class Attempt:
    """Tracing that can be taken back. It goes on in `state`, a copy in a segment of its own."""

    def __init__(self, t: Trace, entry: State) -> None:
        self.t = t
        self._segment = entry.scope.continued()
        self.state = entry.copy(self._segment)
        self._roll_back, self._size = t.b.mark(), t.graph_size()
        self._saved = dict(t.item_types), t.recursive_calls.copy(), t.rolled_loops, t.initial
        self._published, self._functions, self._copies = t.published, t.functions, dict(t.copies)

    def cost(self) -> int:
        rolled = self.t.rolled_loops - self._saved[2]
        return self.t.graph_size() - self._size + rolled * limits.ROLLED_LOOP_VALUES

    def budget(self, forced: bool) -> int:
        """What unrolling may cost in all, judging by the code so far."""
        nodes = list(self._segment.walk())
        arrays = [v for node in nodes for v in (*node.args, *node.results) if v.is_array]
        if forced:
            return limits.FORCED_UNROLLED_VALUES if arrays else limits.FORCED_UNROLLED_SCALARS
        if any(isinstance(node, ir.SerialLoop) or node.has_effect for node in nodes):
            has_windows = any(map(_reduces_windows, nodes))
            return limits.WINDOWED_UNROLLED_VALUES if has_windows else limits.UNROLLED_VALUES
        if any(map(self._ends_a_kernel, nodes)):
            return limits.UNROLLED_VALUES
        # More code that only computes large arrays will still be one kernel.
        sizes = [self.t.b.hint(v.array.size) for node in nodes for v in node.results if v.is_array]
        large = any(size is None or size > limits.TINY_ARRAY for size in sizes)
        return limits.FUSING_UNROLLED_VALUES if large else limits.UNROLLED_VALUES

    def _ends_a_kernel(self, node: ir.Node) -> bool:
        """Whether what follows has to wait for all of it, as for a long sum or product."""
        if isinstance(node, ir.Reduce):
            terms = shapes.product([node.source.shape[axis] for axis in node.axes])
        elif isinstance(node, ir.Matmul):
            terms = node.left.shape[-1]
        else:
            return isinstance(node, (ir.Extern, ir.Scan, ir.Abstract))
        return (count := self.t.b.hint(terms)) is None or count > limits.UNROLLED_COUNT

    def set_aside(self) -> None:
        """Keep it, but not as part of the code around it: it is a function's body."""
        self.t.discarded_values += self.t.graph_size() - self._size
        self.t.rolled_loops, self.t.copies = self._saved[2], self._copies

    def discard(self, is_pass: bool = False) -> None:
        """A loop's next pass in object code calls the same functions, and so keeps their guards."""
        t = self.t
        if not (keeps_functions := is_pass and t.heap_types.is_object_code):
            self._roll_back()
        t.discarded_values += t.graph_size() - self._size
        t.item_types, t.recursive_calls, t.rolled_loops, t.initial = self._saved
        t.copies = self._copies
        if not keeps_functions:
            t.published, t.functions = self._published, self._functions


def _reduces_windows(node: ir.Node) -> bool:
    """As a convolution or a pooling by slices does. Each copy would be a nest of its own."""
    return isinstance(node, ir.Reduce) and len(node.axes) > 1 and node.result.is_array
