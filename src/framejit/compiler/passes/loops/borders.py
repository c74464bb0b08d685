"""The boxes of an array that a time step writes: its interior, and the borders around that."""

from __future__ import annotations

import itertools

from framejit import ir, shapes
from framejit.compiler.analysis.dependence import Access, Axis, access_to, never_meet, whole
from framejit.ir import Value
from framejit.ir.dataflow import defined_within, ways_out
from framejit.ir.views import view_source
from framejit.shapes import Size

Box = list[tuple[Size, Size]]  # the start and the end along each axis


def box_of(array: Value) -> Box | None:
    """The part of its root that a view covers, if that is a box and has the same axes."""
    base, index_map = view_source(array)
    if base is not array.root or index_map.steps != view_source(base)[1].steps:
        return None
    if array.array.ndim != base.array.ndim:
        return None
    return [(start, start + n) for start, n in zip(index_map.starts, array.shape, strict=True)]


def _elements_of(array: Value) -> Box | None:
    """The same for a view that may lack some of the axes."""
    base, index_map = view_source(array)
    lengths = {axis: array.shape[j] for axis, j, step in index_map.steps if step == 1}
    is_box = len(lengths) == len(index_map.steps) == len({j for _, j, _ in index_map.steps})
    if base is not array.root or not is_box or len(lengths) < array.array.ndim:
        return None
    return [(start, start + lengths.get(axis, 1)) for axis, start in enumerate(index_map.starts)]


def lies_in(box: Box, array: Value) -> bool:
    inner = box_of(array)
    return inner is not None and _encloses(box, inner)


def _encloses(box: Box, inner: Box) -> bool:
    return all(
        shapes.value_range(gap)[0] >= 0
        for (start, end), (first, last) in zip(box, inner, strict=True)
        for gap in (first - start, end - last)
    )


def is_fixed(array: Value, inner: set[Value]) -> bool:
    base, index_map = view_source(array)
    sizes = [*array.shape, *index_map.starts, *(step for _, _, step in index_map.steps)]
    return inner.isdisjoint([base, *shapes.free_symbols(*sizes)])


def renewed_borders(
    loop: ir.SerialLoop, interior: ir.Store, is_exposed: bool
) -> tuple[list[ir.Store], Box]:
    """The stores after this one whose old elements no step needs, and a box around them all.

    If others can see the array, it has to be a box of which every step writes every element.
    """
    root, inner, box = interior.array.root, defined_within(loop), box_of(interior.array)
    assert box is not None

    def varies(symbol: Value) -> bool:
        return isinstance(symbol, Axis) or symbol in inner

    def elements(array: Value) -> Access:
        return access_to(array, whole(array.shape))

    read: list[Access] = []
    written, renewed = [box], dict[ir.Store, Box]()
    for node in loop.body.nodes[loop.body.nodes.index(interior) + 1 :]:
        if ways_out(node):
            break
        read += [elements(x) for child in node.walk() for x in child.reads if x.root is root]
        if isinstance(node, ir.Store) and not node.masks and node.array.root is root:
            if is_fixed(node.array, inner) and (border := _elements_of(node.array)):
                written.append(border)
                if all(never_meet(each, elements(node.array), varies) for each in read):
                    renewed[node] = border
    spans = [
        _spans(box[axis], length, [border[axis] for border in renewed.values()])
        for axis, length in enumerate(root.shape)
    ]
    parts = map(list, itertools.product(*spans))
    if is_exposed and not all(any(_encloses(x, part) for x in written) for part in parts):
        return [], box
    return list(renewed), [(each[0][0], each[-1][1]) for each in spans]


def _spans(interior: tuple[Size, Size], length: Size, borders: Box) -> Box:
    """Along one axis, the interior and those of its two sides that the borders reach into."""
    start, end = interior
    before = any(not _encloses([(start, length)], [border]) for border in borders)
    after = any(not _encloses([(0, end)], [border]) for border in borders)
    return [*[(0, start)] * before, interior, *[(end, length)] * after]
