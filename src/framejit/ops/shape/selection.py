"""Indexing by arrays of integers and by masks, as gathers and scatters.

A masked assignment needs neither when each value comes from the position that it goes to, as in
`x[m] = 2 * y[m]`: that is `where(m, 2 * y, x)`, which fuses. Nor does a reduction of `y[m]`. The
tracer hands over one operation at a time, so this looks back over the newest nodes for how a value
was made.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

from framejit import ir, mathlib, shapes
from framejit.ir import Builder, Node, Value, size_of
from framejit.ops.common.arrays import broadcast_to, expanded, iota, permuted
from framejit.ops.common.dtypes import INT64
from framejit.ops.common.layout import iteration_order, named_order
from framejit.ops.common.operands import apply, cast, require_all, without_leading_ones
from framejit.ops.common.outputs import store
from framejit.ops.common.poles import safe_outside
from framejit.ops.common.sizes import broadcast_shapes
from framejit.ops.table import Traced, raises
from framejit.shapes import Size

_LOOK_BACK = 400  # nodes
_MAX_UNSELECTED_COST = 16  # vector instructions, spent also on the elements that a mask leaves out


def checked_positions(index: Traced, size: Size) -> Traced:
    """Integer indices as int64 positions along an axis, after one check that all are in range."""
    b = index.b
    limit = Traced(b, b.size_value(size))
    wide = cast(b, index, INT64)
    lowest = 0 if index.dtype.kind == "u" else Traced(b, b.size_value(-size))
    inside = apply("bitwise_and", apply("greater_equal", wide, lowest), apply("less", wide, limit))
    require_all(inside, "all indices are in bounds")
    if index.dtype.kind == "u":
        return wide
    return apply("where", apply("less", wide, 0), apply("add", wide, limit, dtype=INT64), wide)


def _unravelling(shape: Sequence[Size], axis: int) -> list[tuple[str, Size]]:
    """The steps from a flat position to its coordinate along one axis."""
    steps = [("quotient", shapes.product(shape[axis + 1 :]))] if axis < len(shape) - 1 else []
    return [*steps, ("residue", shape[axis])] if axis else steps


def unravelled(flat: Traced, shape: Sequence[Size]) -> list[Traced]:
    b, coordinates = flat.b, []
    for axis in range(len(shape)):
        coordinate = flat
        for fn, size in _unravelling(shape, axis):
            coordinate = apply(fn, coordinate, Traced(b, b.size_value(size)), dtype=INT64)
        coordinates.append(coordinate)
    return coordinates


class _MaskHistory:
    """What the newest nodes have selected by one mask, since anything else was last written."""

    def __init__(self, mask: Traced) -> None:
        self.b, self.mask = mask.b, mask
        self.positions: Value | None = None
        # For each selected array, a way to compute it at every position of the mask.
        self.unselected: dict[Value, Callable[[], Value]] = {}
        self.costs: dict[Value, int] = {}
        nodes = self.b.scope.region.nodes[-_LOOK_BACK:]
        self._order = {node: number for number, node in enumerate(nodes)}
        self._quiet_since = 0
        if any(isinstance(node, ir.Nonzero) for node in nodes):
            for node in nodes:
                self._follow(node)

    def _follow(self, node: Node) -> None:
        known = self.unselected
        if isinstance(node, ir.Store) and node.array in known and node.value in known:
            known[node.array], self.costs[node.array] = known[node.value], self.costs[node.value]
        elif node.regions or node.has_effect:
            self.positions, self._quiet_since = None, self._order[node] + 1
            known.clear()
            self.costs.clear()
        elif isinstance(node, ir.Nonzero) and self._is_same(node.mask, self.mask.value):
            self.positions = node.result
        elif isinstance(node, ir.Gather) and self._selects_by_mask(node.array, node.indices):
            known[node.result], self.costs[node.result] = lambda: node.array, 0
        elif isinstance(node, ir.Map) and all(arg in known for arg in node.reads):
            args = node.arguments
            own = mathlib.cost(node.fn, [arg.dtype for arg in args])
            self.costs[node.result] = own + sum(self.costs.get(arg, 0) for arg in set(args))
            sources = [known.get(arg, functools.partial(lambda x: x, arg)) for arg in args]

            def recompute() -> Value:
                operands = [Traced(self.b, source()) for source in sources]
                operands = safe_outside(self.mask, node.fn, operands)
                return apply(node.fn, *operands, dtype=node.result.dtype).value

            known[node.result] = functools.cache(recompute)

    def _is_same(self, first: Value, second: Value) -> bool:
        """Whether two arrays are one, or were computed alike with no write since."""
        if first is second:
            return True
        one, other = first.node, second.node
        if not (isinstance(one, ir.Map | ir.View) and isinstance(other, type(one))):
            return False
        recent = all(self._order.get(node, -1) >= self._quiet_since for node in (one, other))
        alike = one.attrs == other.attrs and first.type == second.type
        return recent and alike and all(map(self._is_same, one.args, other.args))

    def _selects_by_mask(self, source: Value, indices: Sequence[Value]) -> bool:
        shape = self.mask.shape
        if self.positions is None or tuple(map(self.b.size, source.shape)) != shape:
            return False
        for axis, index in enumerate(indices):
            for fn, size in reversed(_unravelling(shape, axis)):
                if not (isinstance(node := index.node, ir.Map) and node.fn == fn):
                    return False
                index, divisor = node.arguments
                if size_of(divisor) != size:
                    return False
            if index is not self.positions:
                return False
        return True


def unselected(x: Traced) -> tuple[Traced, Traced] | None:
    """For `x = f(y[mask])` with a cheap elementwise f: `f(y)` and the mask, to reduce over."""
    node = x.value.node
    for _ in range(_MAX_UNSELECTED_COST):
        if not isinstance(node, ir.Map | ir.Gather):
            break
        operands = node.indices if isinstance(node, ir.Gather) else node.arguments
        node = next(arg for arg in operands if arg.is_array).node
    if not isinstance(node, ir.Nonzero):
        return None
    history = _MaskHistory(Traced(x.b, node.mask))
    if history.costs.get(x.value, math.inf) > _MAX_UNSELECTED_COST:
        return None
    return Traced(x.b, history.unselected[x.value]()), history.mask


def true_positions(mask: Traced) -> Traced:
    """The flat positions of a mask, shared with an earlier selection so that the lengths agree."""
    return Traced(mask.b, _MaskHistory(mask).positions or mask.b.nonzero(mask.value))


class Selection:
    """Part of `array`, picked by an index array or a mask at each axis in `arrays`.

    The indices' common shape takes the place of those axes, starting at axis `place` of the result.
    """

    def __init__(self, array: Traced, arrays: dict[int, Traced], place: int) -> None:
        self.b: Builder = array.b
        self.array, self.arrays, self.place = array, arrays, place

    def _plan(self) -> tuple[list[Size], list[Value], list[int]]:
        """The result's shape, one index of that shape per axis of the array, and its order."""
        b, sizes, place = self.b, self.array.shape, self.place
        picked: dict[int, Traced] = {}
        for axis, index in self.arrays.items():
            if index.dtype.kind == "b":
                picked |= dict(enumerate(unravelled(true_positions(index), index.shape), axis))
            else:
                picked[axis] = checked_positions(index, sizes[axis])
        common = broadcast_shapes(b, *(index.shape for index in picked.values()))
        others = [axis for axis in range(len(sizes)) if axis not in picked]
        shape = [sizes[axis] for axis in others]
        shape[place:place] = common
        moved = {axis: k if k < place else k + len(common) for k, axis in enumerate(others)}
        indices = []
        for axis in range(len(sizes)):
            if axis in moved:
                indices.append(iota(b, shape, moved[axis]).value)
                continue
            index = picked[axis]
            if trailing := len(others) - place:
                index = permuted(index, [*range(index.ndim), *[None] * trailing])
            indices.append(broadcast_to(index, shape).value)
        given = [index for index in self.arrays.values() if index.dtype.kind != "b"]
        order = [place + axis for axis in iteration_order(given, len(common))]
        order += [moved[axis] for axis in named_order("K", len(sizes), self.array) if axis in moved]
        return shape, indices, order

    def read(self) -> Traced:
        _, indices, order = self._plan()
        return Traced(self.b, self.b.gather(self.array.value, indices, order))

    def write(self, source: Traced, fn: str | None = None) -> None:
        """Assign to the selection, or with `fn`, combine into it once for each time it is named."""
        if fn is None and self._write_by_choosing(source):
            return
        shape, indices, _ = self._plan()
        source = broadcast_to(without_leading_ones(source, len(shape)), shape)
        self.b.scatter(self.array.value, indices, source.value, fn)

    def _write_by_choosing(self, source: Traced) -> bool:
        array = self.array
        (axis, mask), *others = self.arrays.items()
        if others or mask.dtype.kind != "b":
            return False
        trailing = array.ndim - axis - mask.ndim
        if mask.ndim == array.ndim and source.ndim:
            if source.ndim > 1:
                raise raises("a masked assignment takes at most one dimension")
            recipe = _MaskHistory(mask).unselected.get(source.value)
            if recipe is None:
                return False
            source = Traced(self.b, recipe())
        elif source.ndim > trailing or (source.ndim and self.place != axis):
            return False
        if trailing:
            mask = permuted(mask, [*range(mask.ndim), *[None] * trailing])
        choose(array, mask, source)
        return True


def choose(destination: Traced, mask: Traced, source: Traced) -> None:
    """Write the source where the mask is true."""
    order = named_order("K", destination.ndim, destination)
    mask, source = (broadcast_to(x, destination.shape) for x in (mask, source))
    store(destination, apply("where", mask, source, destination, order=order))


def gathered(x: Traced, axis: int, positions: Traced, order: Any = None) -> Traced:
    """`np.take_along_axis` for positions that are in range and broadcast against the other axes."""
    b = x.b
    trimmed = [1 if a == axis else size for a, size in enumerate(x.shape)]
    shape = broadcast_shapes(b, trimmed, positions.shape)
    indices = [
        expanded(positions, shape).value if a == axis else 0 if size == 1 else b.iota(shape, a)
        for a, size in enumerate(x.shape)
    ]
    return Traced(b, b.gather(x.value, indices, order))


def taken(x: Traced, positions: Traced) -> Traced:
    """`np.take(x, positions, axis=0)` for positions in range. A scalar takes one element."""
    b = x.b
    if not positions.ndim:
        return Traced(b, b.load(x.value, [positions.value]))
    shape = (*positions.shape, *x.shape[1:])
    rows = permuted(positions, [*range(positions.ndim), *[None] * (x.ndim - 1)], shape)
    others = [b.iota(shape, axis) for axis in range(positions.ndim, len(shape))]
    return Traced(b, b.gather(x.value, [rows.value, *others]))
