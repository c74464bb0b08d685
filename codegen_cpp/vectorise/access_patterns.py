"""How the loads and stores of a vector loop move through memory from one lane to the next."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence, Set
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.dependence import distance, split_constant
from framejit.ir import Const, DType, Node, Value, size_of
from framejit.ir.dataflow import regions_within
from framejit.llvm.registers import INT64
from framejit.shapes import Size

AliasClasses = Mapping[Value, int]  # by root; unequal numbers never overlap


class Neighbours(NamedTuple):
    """Loads that move along one row, less than a cache line apart."""

    first_offset: Size  # of the foremost, at index 0
    behind: dict[ir.LoadAt, int]  # the elements by which each follows that one
    condition: Value | None  # under which they run, if any: the same in every iteration

    @property
    def foremost(self) -> ir.LoadAt:
        return next(iter(self.behind))

    @property
    def root(self) -> Value:
        return self.foremost.array.root

    @property
    def dtype(self) -> DType:
        return self.foremost.array.dtype


def first_offset(node: ir.AtOffset, loop: ir.Forall, changing: Set[Value]) -> Size | None:
    """At index 0, if it moves on by one element in each iteration."""
    slope, first = shapes.split_linear(size_of(node.offset), loop.index) or (0, 0)
    return first if slope == 1 and changing.isdisjoint(shapes.free_symbols(first)) else None


def neighbours_among(firsts: Mapping[ir.LoadAt, Size], condition: Value | None) -> list[Neighbours]:
    """Given each load's first offset."""
    groups: list[Neighbours] = []
    for load in sorted(firsts, key=lambda load: -split_constant(firsts[load])[1]):
        for group in groups:
            gap = distance(group.foremost, load)
            if gap is not None and gap * group.dtype.itemsize < tuning.CACHE_LINE:
                group.behind[load] = gap
                break
        else:
            groups.append(Neighbours(firsts[load], {load: 0}, condition))
    return groups


def may_meet(a: ir.AtOffset, b: ir.AtOffset, alias_classes: AliasClasses) -> bool:
    return alias_classes[a.array.root] == alias_classes[b.array.root] and not distance(a, b)


def _products(node: Node) -> Sequence[tuple[int, Sequence[Value]]]:
    """A node's int64 result as a sum of these, or none."""
    if isinstance(node, ir.Polynomial):
        return node.products()
    if not isinstance(node, ir.Scalar) or node.result.dtype != INT64:
        return []
    if node.applies("add", "subtract"):
        left, right = node.arguments
        return [(1, [left]), (1 if node.fn == "add" else -1, [right])]
    return [(1, node.arguments)] if node.applies("multiply", "identity", "convert") else []


def lane_strides(loop: ir.Forall, varying: Set[Value]) -> dict[Value, int]:
    """The values that rise by a constant from lane to lane, and that constant."""
    strides = {loop.index: 1}

    def stride(coefficient: int, factors: Sequence[Value]) -> int | None:
        if varying.isdisjoint(factors):
            return 0
        unknown = [factor for factor in factors if not isinstance(factor, Const)]
        if len(unknown) > 1 or unknown[0] not in strides:
            return None
        numbers = (int(factor.value) for factor in factors if isinstance(factor, Const))
        return coefficient * strides[unknown[0]] * math.prod(numbers)

    for node in loop.body.walk():
        terms = [stride(*product) for product in _products(node)]
        if terms and None not in terms:
            strides[node.result] = sum(filter(None, terms))
    return strides


def records(
    loop: ir.Forall, strides: Mapping[Value, int], alias_classes: AliasClasses
) -> dict[ir.StoreAt, list[ir.StoreAt]]:
    """Stores to all the fields of adjacent records, which become one.

    The last of them has all, from the lowest address up. The others wait for it, and have none.
    """
    found: dict[ir.StoreAt, list[ir.StoreAt]] = {}
    for region in regions_within(loop.body):
        waiting: list[ir.StoreAt] = []
        for node in region.nodes:
            if node.regions or (
                isinstance(node, ir.AtOffset)
                and any(may_meet(node, store, alias_classes) for store in waiting)
            ):
                waiting = []
            if not isinstance(node, ir.StoreAt):
                continue
            if not 1 < (width := abs(strides.get(node.offset, 0))) <= tuning.MAX_RECORD_FIELDS:
                continue
            waiting.append(node)
            near = {distance(store, node): store for store in waiting}
            for start in range(1 - width, 1):
                fields = [near[k] for k in range(start, start + width) if k in near]
                if len(fields) == width:
                    found |= {store: fields if store is node else [] for store in fields}
                    waiting = [store for store in waiting if store not in fields]
                    break
    return found
