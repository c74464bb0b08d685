"""Taking very large arrays of zeros from the system, as NumPy does, instead of filling them.

Programs rely on `np.zeros` costing nothing for the pages that they never touch.
"""

from __future__ import annotations

import numpy as np

from framejit import shapes
from framejit.ir import Const, Graph, Node, Value, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.flow import regions_within
from framejit.passes.cost import estimate

# Below this, filling a cached block, often inside another kernel, beats taking fresh pages.
_LARGE_BYTES = 1 << 26


def leave_zeros_untouched(graph: Graph) -> None:
    fills = [
        node
        for node in graph.walk()
        if node.op == "fill" and _is_zero(node.args[0])
        if estimate(node.result.array.size) * node.result.dtype.itemsize >= _LARGE_BYTES
    ]
    if fills:
        leaving = {v.root for node in graph.walk() if node.snapshot for v in node.snapshot.values}
        in_memory = leaving | Aliases(graph).written()
        for node in fills:
            if node.result in in_memory:
                node.op, node.args, node.attrs = "empty", node.args[1:], {"zeroed": True}


def decide_on_zeros_at_run_time(graph: Graph) -> None:
    """An array whose size changes may be very large on a later call, so the allocator clears it.

    This follows fusion, and takes only the loops that were left with nothing else to do.
    """
    for region in regions_within(graph.body):
        untouched: set[Value] = set()
        for node in list(region.nodes):
            if (cleared := _cleared_by(node)) and untouched.issuperset(cleared):
                region.nodes.remove(node)
                for array in cleared:
                    assert array.node is not None
                    array.node.attrs = {"zeroed": True}
            untouched.difference_update(v.root for child in node.walk() for v in child.uses())
            if node.op == "empty":
                untouched.add(node.result)


def _cleared_by(loop: Node) -> list[Value]:
    if loop.op != "forall" or loop.results or not shapes.free_symbols(size_of(loop.args[0])):
        return []
    (index,), count = loop.regions[0].params, size_of(loop.args[0])
    stores = [node for node in loop.regions[0].nodes[:-1] if node.op not in ("scalar", "size")]
    only_clears = all(
        node.op == "store_at"
        and size_of(node.args[1]) == size_of(index)
        and _is_zero(node.args[2])
        and node.args[0].array.size == count
        for node in stores
    )
    return [node.args[0] for node in stores] if only_clears else []


def _is_zero(value: Value) -> bool:
    return isinstance(value, Const) and not any(np.asarray(value.value, value.dtype).tobytes())
