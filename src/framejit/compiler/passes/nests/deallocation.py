"""Freeing each buffer after its last use, so that the next one can take its place."""

from __future__ import annotations

from collections import defaultdict

from framejit import ir
from framejit.ir import Graph, Node, Region, Value, routines

_READS = routines.GetField, routines.GetItem, routines.LookUp, routines.Length, routines.Unpack


def insert_frees(graph: Graph) -> None:
    _free_within(graph.body)


def _free_within(region: Region) -> set[Value]:
    """Add the region's frees, and return the outer roots and objects that it uses."""
    last_use: dict[Value, Node | None] = dict.fromkeys(region.params)
    used_inside: dict[Node, set[Value]] = defaultdict(set)
    own = set(region.params)
    for node in region.nodes:
        if isinstance(node, ir.Arithmetic):
            continue
        used = {value.root for value in (*node.uses(), *node.results) if not value.is_scalar}
        for inner in node.regions:
            used_inside[node] |= _free_within(inner)
        used |= used_inside[node]
        own.update(node.results)
        last_use.update(dict.fromkeys(used, node))
    dying, last_reads = defaultdict(list), _last_reads(region)
    for value, last in sorted(last_use.items(), key=lambda pair: pair[0].serial):
        if value in own and not value.is_scalar and not isinstance(value.node, ir.Undef):
            after = last if value.is_array else last_reads.get(last, last)
            dying[after].append(ir.Free([value]))
            if isinstance(last, ir.SerialLoop) and value not in used_inside[last]:
                # Or the first arrays of a time loop would stay allocated for all of it.
                positions = (k for k, arg in enumerate(last.inits) if arg is value)
                last.consumes += tuple(positions)
    *body, terminator = region.nodes
    with_frees = (each for node in body for each in (node, *dying.get(node, ())))
    region.nodes = [*dying[None], *with_frees, terminator]
    return set(last_use) - own


def _last_reads(region: Region) -> dict[Node | None, Node]:
    """For each node, the end of the reads of objects that follow it with nothing changed between.

    An object is kept until then, so that what is read through it need not be counted.
    """
    found: dict[Node | None, Node] = {}
    last = None
    for node in reversed(region.nodes):
        if last:
            found[node] = last
        is_number = isinstance(node, ir.Unbox) and node.result.is_scalar
        if is_number or isinstance(ir.routine_of(node), _READS):
            last = last or node
        elif not isinstance(node, ir.Arithmetic | ir.Check):
            last = None
    return found | {None: last} if last else found
