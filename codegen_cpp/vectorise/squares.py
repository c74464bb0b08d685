"""Finding the accesses of a vector loop that `llvm/squares.py` transposes together."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator
from typing import TypeVar

from framejit import ir
from framejit.codegen_cpp.vectorise.access_patterns import AliasClasses, may_meet
from framejit.compiler import tuning
from framejit.compiler.analysis.dependence import split_constant
from framejit.compiler.analysis.strides import square_side, stride_along, varying_values
from framejit.ir import Value, size_of
from framejit.shapes import Size

_Access = TypeVar("_Access", ir.LoadAt, ir.StoreAt)


def square_loads(loop: ir.Forall, alias_classes: AliasClasses) -> dict[ir.LoadAt, list[ir.LoadAt]]:
    """Loads that are transposed together, from the lowest address up, by the first of them."""
    written = {alias_classes[x.array.root] for x in loop.body.nodes if isinstance(x, ir.StoreAt)}
    found = _squares(loop, ir.LoadAt, tuning.NEAR_STRIDE)
    return {
        min(loads, key=loop.body.nodes.index): loads
        for loads in found
        if alias_classes[loads[0].array.root] not in written
    }


def square_stores(
    loop: ir.Forall, alias_classes: AliasClasses
) -> dict[ir.StoreAt, list[ir.StoreAt]]:
    """Such stores, in the form of `records`."""
    found: dict[ir.StoreAt, list[ir.StoreAt]] = {}
    for stores in _squares(loop, ir.StoreAt, tuning.MAX_RECORD_FIELDS):
        others = [x for x in loop.body.walk() if isinstance(x, ir.AtOffset) and x not in stores]
        if not any(may_meet(store, other, alias_classes) for store in stores for other in others):
            last = max(stores, key=loop.body.nodes.index)
            found |= {store: stores if store is last else [] for store in stores}
    return found


def _squares(loop: ir.Forall, op: type[_Access], near: int) -> Iterator[list[_Access]]:
    """Accesses to adjacent elements, whose lanes are far apart, in a body with no branch."""
    if any(node.regions for node in loop.body.nodes):
        return
    runs: dict[tuple[Value, ir.DType, Size], dict[int, _Access]] = defaultdict(dict)
    for node in loop.body.nodes:
        if isinstance(node, op):
            start, place = split_constant(size_of(node.offset))
            runs[node.array.root, node.array.dtype, start].setdefault(place, node)
    for (_, dtype, start), run in runs.items():
        if not 0 < (side := square_side(dtype)) <= len(run):
            continue
        stride = stride_along(start, loop.index, varying_values(loop))
        if stride is None or (isinstance(stride, int) and abs(stride) <= near):
            continue
        for first in sorted(run):
            if all(first + k in run for k in range(side)):
                yield [run.pop(first + k) for k in range(side)]
