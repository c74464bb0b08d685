"""Totalling all the groups in one pass, which is how a GPU replaces a mask for each.

Each element is scattered into its group's total, and the loop only looks its own up. Sorting, as on
a CPU, would serve medians too, but takes a GPU several times as long. A GPU's scatter sums floats
in fixed point, so the totals are the same on every run.
"""

from __future__ import annotations

import numpy as np

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.passes.batching.group_bounds import (
    MOST_GROUPS,
    BoundTables,
    ConsecutiveLabels,
    classify,
    element_of,
    holds,
    require,
)
from framejit.compiler.passes.batching.group_masks import Grouping
from framejit.ir import (
    PY_BOOL,
    Builder,
    Node,
    Snapshot,
    Value,
    ViewMap,
    size_of,
)
from framejit.shapes import Size

_MOST_COPIES = 64


class GroupTotals:
    @staticmethod
    def suits(grouping: Grouping, groups: int) -> bool:
        scratch = estimate(grouping.size) * 8 * (1 + len(grouping.users))
        return scratch <= tuning.GPU_WORKSPACE_BYTES and all(
            isinstance(user, ir.Reduce)
            and user.applies("add", "maximum", "minimum")
            and term.dtype.kind in "iuf"
            and term.dtype.itemsize in (4, 8)
            for user, term in grouping.users.items()
        )

    def __init__(self, b: Builder, loop: ir.For, grouping: Grouping, snapshot: Snapshot) -> None:
        self.b, self.index, count = b, loop.index, size_of(loop.count)
        for slack in (count - 3, MOST_GROUPS - count):
            require(b, b.compare("greater_equal", slack, 0), snapshot)
        bounds = ConsecutiveLabels.of(loop, grouping) or BoundTables(b, loop, grouping, "gpu")
        # Neighbouring elements go to different copies of the totals. Those in no group go last.
        copies = min(max(tuning.GPU_GROUP_TOTALS // max(estimate(count), 1), 1), _MOST_COPIES)
        places = b.empty(np.int64, [grouping.size])

        def place(position: Size) -> list[Value]:
            group, is_shared = classify(b, grouping, bounds, position, count)
            copy = b.size_function("remainder", position, copies)
            b.put(places, [position], b.size_value(copy * (count + 1) + group))
            return [is_shared]

        any_is_shared = b.forall(grouping.size, place, [("bitwise_or", PY_BOOL.dtype)]).result
        self.totals: dict[Node, Value] = {}
        for user, expr in grouping.users.items():
            assert isinstance(user, ir.Reduce)
            terms = element_of(b, grouping, expr)
            if terms.is_scalar and terms.dtype.kind == "f":  # or they would be added one by one
                terms = b.fill(terms, [grouping.size])
            parts = b.fill(b.identity(user.fn, expr.dtype), [copies * (count + 1)])
            b.scatter(parts, [places], terms, user.fn)
            rows = b.view(parts, [copies, count], ViewMap((0,), ((0, 0, count + 1), (0, 1, 1))))
            self.totals[user] = b.reduce(user.fn, rows, [0])
        if isinstance(bounds, BoundTables):
            are_apart = holds(b, "bitwise_and", bounds.ascend, b.logical_not(any_is_shared))
            require(b, are_apart, snapshot)

    def replace(self, user: Node) -> None:
        self.b.add(ir.Load([self.totals[user], self.index], user.results))
