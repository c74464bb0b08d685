"""Cutting the work of a step into *stages*, each with a *position* on the slowest axes of a grid.

Along each of those axes a stage has a loop, or else stays in one place, as a boundary row or a
point source does. Whatever it touches of the arrays that change is a fixed way from its position.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.coordinates import accesses_in, axes_of, coordinates
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.analysis.rows import outer_accesses
from framejit.compiler.passes.recurrences.copies import Copy, ends_at_its_foot
from framejit.compiler.passes.steps.rounds import Step, has_writes, require
from framejit.ir import Builder, Node, Region, Value, dataflow, size_of
from framejit.shapes import Size


class Touch(NamedTuple):
    buffer: Value
    offsets: tuple[int, ...]  # from the position
    writes: bool


class Stage(NamedTuple):
    loops: tuple[ir.Forall | None, ...]  # along each axis, whose bodies `nodes` stands for
    nodes: list[Node]
    origins: Sequence[Size] = ()  # its first position
    touches: Sequence[Touch] = ()

    def span(self, axis: int) -> tuple[Size, Size]:
        loop = self.loops[axis]
        return self.origins[axis], self.origins[axis] + (size_of(loop.count) if loop else 1)

    @property
    def indices(self) -> list[Size]:
        return [size_of(loop.index) if loop else 0 for loop in self.loops]


def parts_of(step: Step, nodes: Sequence[Node]) -> list[list[Node]]:
    """Each node that writes, after those that compute its operands. Some may be in several."""
    effects = list(filter(has_writes, nodes))
    require(not any(node.results for node in effects), "it keeps a total of its arrays")
    require(not any(isinstance(node, ir.Empty) for node in nodes), "its rows make arrays")
    parts = [dataflow.backward_slice(nodes, {last}.__contains__) for last in effects]
    for *reads, effect in parts:
        for read in (node for node in reads if dataflow.contains(node, ir.LoadAt)):
            between = nodes[nodes.index(read) : nodes.index(effect)]
            for node in (node for node in between if node in effects):
                require(
                    not _may_change(step, node, read), "it keeps an element that it then writes"
                )
    return parts


def _may_change(step: Step, effect: Node, read: Node) -> bool:
    for store in (node for node in effect.walk() if isinstance(node, ir.StoreAt)):
        for load in (node for node in read.walk() if isinstance(node, ir.LoadAt)):
            if step.buffer_of(store.array) is step.buffer_of(load.array):
                low, high = shapes.value_range(size_of(store.offset) - size_of(load.offset))
                if low <= 0 <= high:
                    return True
    return False


def pieces_of(step: Step, node: Node) -> list[Node]:
    """A nest as one for each of its writes."""
    if not isinstance(node, ir.Forall) or not ends_at_its_foot(node):
        return [node]
    return [_with_body(node, part) for part in parts_of(step, node.body.nodes[:-1])]


def _with_body(loop: ir.Forall, nodes: Sequence[Node]) -> ir.Forall:
    """A stand-in that is only for copying, since it shares its values with the loop."""
    part = ir.Forall(loop.args, regions=[Region(loop.body.params, [*nodes])], **loop.attrs)
    part.body.nodes.append(ir.Continue([], target=part))
    part.origin = loop.origin
    return part


def along(b: Builder, node: Node, axis: int) -> ir.Forall | None:
    """The nest as a loop along that axis of what it writes, if it moves that way."""
    if not isinstance(node, ir.Forall) or not ends_at_its_foot(node):
        return None
    loop, stores = node, [x for x in outer_accesses(node) if isinstance(x, ir.StoreAt)]
    require(stores, "it has work with no effect")
    store = stores[0]
    axes, count = axes_of(store.array.root), size_of(loop.count)
    slope, _ = shapes.split_linear(size_of(store.offset), loop.index) or (0, 0)
    if len(axes) <= axis or slope not in [stride for _, stride in axes[axis:]]:
        return None
    if slope == axes[axis][1]:
        return loop
    # A flat loop over several axes.
    width = shapes.product(
        extent for extent, stride in axes[axis + 1 :] if estimate(stride) >= estimate(slope)
    )
    is_product = isinstance(width, int) or len(width.terms) == 1  # which is quick to divide by
    height = shapes.exact_quotient(count, width) if is_product else None
    if height is None or estimate(height) < 2:
        return None

    def row(number: Size) -> None:
        b.forall(width, lambda k: Copy(b, {}).add_iteration(loop, number * width + k))

    with b.rebuilding(Region()):
        b.origin = loop.origin
        return b.forall(height, row)


def _cut(b: Builder, step: Step, stage: Stage, axes: int) -> Iterator[Stage]:
    axis = len(stage.loops)
    if axis == axes:
        yield stage
        return
    for *setup, effect in parts_of(step, stage.nodes):
        if loop := along(b, effect, axis):
            yield from _cut(
                b, step, Stage((*stage.loops, loop), setup + loop.body.nodes[:-1]), axes
            )
            continue
        for piece in pieces_of(step, effect):  # The scheduler gives opposite edges one loop.
            nodes = dataflow.backward_slice([*setup, piece], has_writes)
            yield from _cut(b, step, Stage((*stage.loops, None), nodes), axes)


def stages_of(b: Builder, step: Step, axes: int) -> list[Stage]:
    stages = list(_cut(b, step, Stage((), step.work), axes))
    require(len(stages) <= tuning.MAX_TILED_STAGES, "it has too many stages")
    users = Counter(
        buffer
        for stage in stages
        for buffer in {step.buffer_of(node.array) for node, _ in accesses_in(stage.nodes)}
    )
    # One place runs its steps in order, so there a record such as a probe's needs no coordinates.
    private = {x for x in step.written if users[x] == 1 and len(step.cycles.get(x, [x])) == 1}
    return [
        _located(step, stage, step.written - (set() if any(stage.loops) else private))
        for stage in stages
    ]


def _located(step: Step, stage: Stage, buffers: set[Value]) -> Stage:
    found: dict[tuple[Value, tuple[Size, ...], bool], None] = {}
    for node, facts in accesses_in(stage.nodes, step.facts):
        if (buffer := step.buffer_of(node.array)) in buffers:
            place = coordinates(node, len(stage.loops), facts)
            require(place, "it reaches beyond the neighbouring rows")
            starts = tuple(x - index for x, index in zip(place or (), stage.indices, strict=True))
            found[buffer, starts, isinstance(node, ir.StoreAt)] = None
    _, origins, _ = max(
        found, key=lambda each: each[2], default=(None, [0] * len(stage.loops), False)
    )
    counts = (size_of(loop.count) for loop in stage.loops if loop)
    require(step.is_fixed(*origins, *counts), "its rows change from step to step")
    touches = []
    for buffer, starts, writes in found:
        gaps = [gap for x, y in zip(starts, origins, strict=True) if isinstance(gap := x - y, int)]
        require(len(gaps) == len(origins), "it reaches beyond the neighbouring rows")
        touches.append(Touch(buffer, tuple(gaps), writes))
    return stage._replace(origins=origins, touches=touches)
