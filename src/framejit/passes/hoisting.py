"""Moving what no iteration changes out of loops: scalars, checks and costly arrays.

A check that moves takes the snapshot from before the loop. Failing early is always right, since it
only hands the work to CPython. Cheap array operations stay where they are: fused into their users
they cost less than reading a stored result would.
"""

from __future__ import annotations

from framejit.ir import Graph, Node, Region, Snapshot, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.flow import defined_within, regions_within, ways_out
from framejit.ir.ops import NEW_ARRAY_OPS, SCALAR_OPS, VIEW_OPS, arrays_read, has_effect
from framejit.passes.common_values import pinned_roots
from framejit.passes.cost import node_cost

_WORTH_STORING = 8


def snapshot_before(region: Region, node: Node) -> Snapshot | None:
    """A snapshot that is still good to replay from just before the node."""
    for earlier in reversed(region.nodes[: region.nodes.index(node)]):
        if earlier.op in ("checkpoint", "check"):
            return earlier.snapshot
        if any(map(has_effect, earlier.walk())):
            break
    return None


def hoist_invariants(graph: Graph) -> None:
    aliases = Aliases(graph)
    pinned = pinned_roots(graph, aliases)
    for region in regions_within(graph.body):
        for loop in [node for node in region.nodes if node.op in ("for", "loop")]:
            snapshot = snapshot_before(region, loop)
            moved = _worth_moving(_invariant_nodes(loop, snapshot is not None, aliases, pinned))
            body = loop.regions[0]
            position = region.nodes.index(loop)
            region.nodes[position:position] = [node for node in body.nodes if node in moved]
            body.nodes = [node for node in body.nodes if node not in moved]
            for node in moved:
                node.snapshot = node.snapshot and snapshot


def _reads_whole_arrays(node: Node) -> bool:
    """Whether it is in bounds whatever the checks and branches before it have established."""
    if node.op in ("gather", "load", "nonzero"):
        return False
    views = [arg.node for arg in arrays_read(node) if arg.node and arg.op in VIEW_OPS]
    sizes = [size for view in views for size in view.args[1:]]
    return all(size.low == size.high for size in sizes) and all(
        isinstance(extent, int) for view in views for extent in view.args[0].shape
    )


def _invariant_nodes(
    loop: Node, can_check: bool, aliases: Aliases, pinned: set[Value]
) -> list[Node]:
    varying, written = defined_within(loop), aliases.changed_by(loop)
    found = []
    # Until something may leave the iteration, whatever comes next would have run anyway.
    certain = True
    for node in loop.regions[0].nodes:
        operands = node.args if node.op == "check" else node.uses()
        if node.regions or any(v in varying and v not in node.results for v in operands):
            movable = False
            certain = certain and all(
                way.op in ("check", "checkpoint", "extern") for way in ways_out(node)
            )
        elif node.op == "check":
            movable = certain = certain and can_check
        elif node.op in SCALAR_OPS:
            movable = node.op != "table" or certain
        elif node.op in VIEW_OPS:
            movable = True
        else:
            movable = (
                (node.op in NEW_ARRAY_OPS or node.op == "load")
                and node.result not in pinned
                and (certain or _reads_whole_arrays(node))
                and not any(aliases.may_overlap(a, b) for a in arrays_read(node) for b in written)
            )
        if movable:
            found.append(node)
            varying.difference_update(node.results)
    return found


def _worth_moving(invariant: list[Node]) -> set[Node]:
    cost: dict[Value, int] = {}
    moved: set[Node] = set()
    for node in invariant:
        if node.op in ("map", "fill", "iota", "gather", "concat"):
            cost[node.result] = node_cost(node) + sum(cost.get(a.root, 0) for a in node.args)
            if cost[node.result] >= _WORTH_STORING:
                moved.add(node)
        elif node.op not in VIEW_OPS and node.op != "empty":
            moved.add(node)
    candidates = set(invariant)
    for node in reversed(invariant):
        if node in moved:
            moved.update(v.node for v in node.uses() if v.node is not None and v.node in candidates)
    return moved
