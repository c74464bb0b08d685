"""Shortening the chain that leads from one iteration of a serial loop to the next.

That chain, not the amount of work, sets the speed of a sweep, a scan or a table of dynamic
programming. LLVM leaves it going through memory, and in the order that the user wrote.
"""

from __future__ import annotations

from collections.abc import Set
from typing import NamedTuple

from framejit import ir
from framejit.codegen_cpp.vectorise.access_patterns import AliasClasses, may_meet
from framejit.compiler import tuning
from framejit.compiler.analysis.choices import Extreme, as_extreme
from framejit.ir import Node, Value, size_of
from framejit.ir.dataflow import carried_params, defined_within, ways_out
from framejit.shapes import Size, SizeExpr, free_symbols, substitute


class ForwardedLoad(NamedTuple):
    """A load that reads what the last iteration's store wrote."""

    load: ir.LoadAt
    store: ir.StoreAt
    first_offset: Size | None  # None if the first iteration might not get as far as the load


def forwarded_loads(loop: ir.For, alias_classes: AliasClasses) -> list[ForwardedLoad]:
    nodes, index = loop.body.nodes, loop.index
    stores = [(k, node) for k, node in enumerate(nodes) if isinstance(node, ir.StoreAt)]
    inner = [(k, child) for k, node in enumerate(nodes) for child in node.walk()] if stores else []
    if not stores or any(isinstance(child, (ir.Extern, ir.Forall)) for _, child in inner):
        return []
    local = defined_within(loop) - {index}
    first_repeat = min(
        (k for k, n in inner if isinstance(n, ir.Continue) and n.target is loop), default=0
    )
    first_way_out = next(k for k, node in enumerate(nodes) if ways_out(node))
    writes = [(k, child) for k, child in inner if isinstance(child, ir.StoreAt)]
    found = []
    for position, load in inner if len(writes) <= tuning.MAX_STORES_COMPARED else ():
        if not isinstance(load, ir.LoadAt) or load.array.root in local:
            continue
        offset = size_of(load.offset)
        earlier = (write for k, write in writes if k <= position)
        if not local.isdisjoint(free_symbols(offset)) or any(
            may_meet(write, load, alias_classes) for write in earlier
        ):
            continue
        following = substitute(offset, {index: SizeExpr.of(index) + 1})
        for place, store in stores:
            same_array = store.array.root is load.array.root
            if not same_array or store.value.dtype != load.result.dtype or place >= first_repeat:
                continue
            later = (write for k, write in writes if k > place)
            if size_of(store.offset) == following and not any(
                may_meet(write, store, alias_classes) for write in later
            ):
                is_certain = load is nodes[position] and position < first_way_out
                first_offset = substitute(offset, {index: 0}) if is_certain else None
                found.append(ForwardedLoad(load, store, first_offset))
    return found[: tuning.MAX_FORWARDED_LOADS]


def late_values(loop: ir.For, forwarded: list[ForwardedLoad]) -> set[Value]:
    """The values that have to wait for the previous iteration."""
    late = {*carried_params(loop), *(each.load.result for each in forwarded)}
    for node in loop.body.walk():
        if isinstance(node, (ir.Scalar, ir.Polynomial, ir.LoadAt)):
            if not late.isdisjoint(node.args):
                late.update(node.results)
    return late


def reordered_extreme(node: Node, late: Set[Value]) -> Extreme | None:
    """A nest of minima or of maxima as one, with the operands that arrive late at its end."""
    found = as_extreme(node.result)
    if found is None:
        return None
    return Extreme(found.fn, sorted(_leaves(node.result, found.fn), key=late.__contains__))


def _leaves(value: Value, fn: str, depth: int = 3) -> list[Value]:
    found = as_extreme(value) if depth else None
    if found is None or found.fn != fn:
        return [value]
    return [leaf for operand in found.operands for leaf in _leaves(operand, fn, depth - 1)]
