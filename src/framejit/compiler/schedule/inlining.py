"""Choosing the arrays that are never stored, but computed element by element where they are used.

An array is inlined if that repeats no work, or next to none. One that is not inlined often still
never reaches memory, because its stage fuses with its users.
"""

from __future__ import annotations

from bisect import bisect_left, bisect_right
from collections import defaultdict
from collections.abc import Iterable

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import likely_size, node_cost, round_trip_cost
from framejit.compiler.analysis.strides import is_tiny
from framejit.compiler.schedule.element_expressions import Update
from framejit.ir import Node, Value
from framejit.ir.aliasing import Aliases, OverlapTable
from framejit.ir.views import view_source

_Users = dict[Value, list[tuple[Node, Value]]]  # of an array, each with the view that it reads


def fusable_operands(node: Node, fusable: ir.Ops) -> list[Value]:
    """The arrays that a node reads element by element, in a way that the scheduler controls."""
    if not isinstance(node, fusable):
        return []
    operands = [node.value, *node.selectors] if isinstance(node, ir.Assignment) else node.args
    return [value for value in dict.fromkeys(operands) if value.is_array]


def _repeats_elements(node: Node, operand: Value) -> bool:
    source, index_map = view_source(operand)
    if isinstance(node, ir.Gather) and operand is node.array:
        return shapes.value_range(source.array.size - node.result.array.size)[0] < 0
    linked = {axis for _, axis, _ in index_map.steps}
    broadcast = any(n != 1 and axis not in linked for axis, n in enumerate(operand.shape))
    moving = [link for link in index_map.steps if operand.shape[link[1]] != 1]
    windows = len({axis for axis, _, _ in moving}) < len(moving)
    return broadcast or windows


def choose_inlined(
    nodes: list[Node], fusable: ir.Ops, aliases: Aliases, on_cpu: bool, stored: Iterable[Value] = ()
) -> set[Value]:
    if not any(isinstance(node, ir.Inlinable) for node in nodes):
        return set()
    users: _Users = defaultdict(list)
    in_memory = set(stored)
    for node in nodes:
        for operand in fusable_operands(node, fusable):
            users[view_source(operand)[0]].append((node, operand))
        if isinstance(node, fusable):
            in_memory.update(aliases.changed_by(node))
        elif not isinstance(node, (ir.View, ir.Arithmetic)):
            in_memory.update(v.root for c in node.walk() for v in c.uses() if v not in c.results)

    cost: dict[Value, int] = {}
    depth: dict[Value, int] = {}
    for node in nodes:
        if not isinstance(node, ir.Inlinable) or node.result in in_memory:
            continue
        result = node.result
        sources = [view_source(operand)[0] for operand in fusable_operands(node, fusable)]
        parts = [cost.get(source, 1) for source in sources]
        own = 1 if not on_cpu and _widens_floats(node) else node_cost(node)
        total = max(parts) if isinstance(node, ir.Concat) else own + sum(parts)
        levels = 1 + max((depth.get(source, 0) for source in sources), default=0)
        if levels < tuning.MAX_INLINED_DEPTH and _repeats_little(result, users[result], total):
            cost[result], depth[result] = total, levels
    inlined = _without_stale_reads(nodes, set(cost), users, fusable, aliases)
    if not on_cpu:
        return inlined
    maps = [x.result for x in nodes if isinstance(x, ir.Map) and x.result not in in_memory]
    return recompute_stencil_stages(inlined, nodes, maps, users, fusable, aliases)


def _widens_floats(node: Node) -> bool:
    """Of 16 bits, which takes a GPU one instruction."""
    is_conversion = node.applies("convert") and node.result.dtype == "float32"
    return is_conversion and all(x.dtype.name in ("float16", "bfloat16") for x in node.args)


def _repeats_little(array: Value, users: list[tuple[Node, Value]], cost: int) -> bool:
    if cost <= tuning.ALWAYS_INLINED_COST:
        return True
    whole = [(node, operand) for node, operand in users if not isinstance(node, ir.Load)]
    points = len(users) - len(whole)
    if points > (0 if is_tiny(array.shape) else tuning.MAX_POINT_READS):
        return False
    if any(_repeats_elements(*use) for use in whole):
        return False
    if len({operand.type for _, operand in whole}) < 2:
        return len(whole) < 2  # users of the same elements will rather share a loop
    return (len(whole) - 1) * cost <= round_trip_cost(array)


def recompute_stencil_stages(
    inlined: set[Value],
    nodes: list[Node],
    candidates: list[Value],
    users: _Users,
    fusable: ir.Ops,
    aliases: Aliases,
) -> set[Value]:
    """Adds those of the candidates that are better computed again for each neighbour."""

    def is_read_plainly(array: Value) -> bool:
        readers = ir.Map, ir.Store, ir.Reduce, Update
        return all(
            isinstance(use[0], readers) and not _repeats_elements(*use) for use in users[array]
        )

    large = [array for array in candidates if likely_size(array) >= tuning.RECOMPUTED_FROM]
    shifted = [array for array in large if len({view.type for _, view in users[array]}) > 1]
    if not shifted or len(shifted) * len(nodes) > tuning.MAX_RECOMPUTATION_SEARCH:
        return inlined
    optional = {array for array in large if array not in inlined and is_read_plainly(array)}
    if not optional:
        return inlined
    from framejit.compiler.schedule.recomputation import Recomputation

    operands = {node: found for node in nodes if (found := fusable_operands(node, fusable))}
    return Recomputation(operands, optional).choose(
        inlined, shifted, lambda trial: _without_stale_reads(nodes, trial, users, fusable, aliases)
    )


def _without_stale_reads(
    nodes: list[Node], inlined: set[Value], users: _Users, fusable: ir.Ops, aliases: Aliases
) -> set[Value]:
    """Keep in place whatever reads memory that is overwritten before its last use."""
    if not inlined:
        return inlined
    runs_at = {node: position for position, node in enumerate(nodes)}
    writes = OverlapTable(aliases, list[int])
    for position, node in enumerate(nodes):
        for root in aliases.changed_by(node):
            writes[root].append(position)
    for node in reversed(nodes):
        if not isinstance(node, ir.Inlinable) or node.result not in inlined:
            continue
        # A `store` copes with reading what it writes; a `scatter` does not.
        ends = (runs_at[user] + isinstance(user, ir.Scatter) for user, _ in users[node.result])
        last = max(ends, default=0)
        written = writes.overlapping(fusable_operands(node, fusable)).values()
        if any(bisect_right(at, runs_at[node]) < bisect_left(at, last) for at in written):
            inlined.remove(node.result)
        else:
            runs_at[node] = last
    return inlined
