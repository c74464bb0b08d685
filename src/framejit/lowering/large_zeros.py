"""Taking very large arrays of zeros from the system, as NumPy does, instead of filling them.

Programs rely on `np.zeros` costing nothing for the pages that they never touch.
"""

from __future__ import annotations

import numpy as np

from framejit.ir import Const, Graph
from framejit.ir.aliasing import Aliases
from framejit.passes.cost import estimate

# Below this, filling a cached block, often inside another kernel, beats taking fresh pages.
_LARGE_BYTES = 1 << 26


def leave_zeros_untouched(graph: Graph) -> None:
    fills = [
        node
        for node in graph.walk()
        if node.op == "fill" and isinstance(value := node.args[0], Const)
        if estimate(node.result.array.size) * value.dtype.itemsize >= _LARGE_BYTES
        if not any(np.asarray(value.value, value.dtype).tobytes())
    ]
    if fills:
        leaving = {v.root for node in graph.walk() if node.snapshot for v in node.snapshot.values}
        in_memory = leaving | Aliases(graph).written()
        for node in fills:
            if node.result in in_memory:
                node.op, node.args, node.attrs = "empty", node.args[1:], {"zeroed": True}
