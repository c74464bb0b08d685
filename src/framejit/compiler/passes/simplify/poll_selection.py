"""Which checkpoints stay polls. The tracer offers one in every loop, and not all are worth it."""

from __future__ import annotations

from typing import TypeGuard

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import iteration_cost
from framejit.ir import Const, Graph, Node, Region, Snapshot, Value, size_of
from framejit.ir.dataflow import backward_slice, defined_within
from framejit.ir.rewrite import Copier


def choose_polls(graph: Graph, target: str) -> None:
    if target != "cpu":
        _keep_polls_of_open_loops(graph)
        return
    for loop in [node for node in graph.body.walk() if isinstance(node, ir.For)]:
        choose_polls_of(loop)


def choose_polls_of(loop: ir.For) -> None:
    if _ends_soon(loop):
        _remove_polls(loop.body)


def _keep_polls_of_open_loops(graph: Graph) -> None:
    """On a GPU, a poll must not wait for the device. So it only looks, and publishes nothing."""
    loops = (node.body.nodes for node in graph.body.walk() if isinstance(node, ir.Loop))
    firsts = [next(filter(ir.is_poll, body), None) for body in loops]
    kept = [node for node in firsts if isinstance(node, ir.Checkpoint) and not node.raises]
    _remove_polls(graph.body)
    for node in kept:
        node.become(ir.Checkpoint, polled=True)


def poll_counted_loops(graph: Graph) -> None:
    """On a GPU these get their polls after hoisting, or each step would read its constants anew."""
    for loop in graph.body.walk():
        if isinstance(loop, ir.For) and not _ends_soon(loop) and (first := header_checkpoint(loop)):
            first.polled = True


def remove_pauses(graph: Graph) -> None:
    """A GPU runs a `forall` to its end."""
    for node in graph.body.walk():
        if isinstance(node, ir.Forall):
            node.attrs.pop("header", None)
        elif isinstance(node, ir.Checkpoint) and node.header is not None:
            node.become(ir.Checkpoint).arguments = []


def only_raises(node: Node) -> bool:
    return isinstance(node, ir.Checkpoint) and node.raises


def _remove_polls(region: Region) -> None:
    region.nodes = [node for node in region.nodes if not only_raises(node)]
    for node in region.nodes:
        if isinstance(node, ir.Checkpoint):
            node.become(ir.Checkpoint)
        for inner in node.regions:
            _remove_polls(inner)


def _ends_soon(loop: ir.For) -> bool:
    """Whether it is short, or takes no longer than a NumPy call on the array that it walks."""
    inner = list(loop.body.walk())
    if any(isinstance(node, (ir.Loop, ir.Extern)) for node in inner):
        return False
    if any(isinstance(node, ir.For) and not isinstance(node.count, Const) for node in inner):
        return False
    cost = shapes.value_range(iteration_cost(loop))[1]
    if cost * shapes.value_range(size_of(loop.count))[1] < tuning.SHORT_LOOP_COST:
        return True
    accesses = (node for node in loop.body.nodes if isinstance(node, (ir.Load, ir.Put)))
    return cost <= tuning.LIGHT_BODY_COST and any(_moves_with(x, loop.index) for x in accesses)


def _moves_with(access: ir.Indexed, index: Value) -> bool:
    positions = [access.array.array.offset]
    for position in access.indices:
        if isinstance(position.node, ir.Scalar) and position.node.fn == "where":
            *_, position = position.node.arguments  # as it is unless it has to wrap around
        positions.append(size_of(position))
    slopes = (shapes.split_linear(position, index) for position in positions)
    return any(parts is not None and parts[0] != 0 for parts in slopes)


class LoopHeader:
    """How the snapshot at a loop's header follows from its index and the values that it carries.

    A `forall` has no header, but one that is paused after a prefix of its iterations needs that
    snapshot. This is closed, so that it stays true whatever the passes do to the graph meanwhile.
    """

    def __init__(self, params: list[Value], nodes: list[Node], values: dict[int, Value]) -> None:
        self.params = params  # the loop's, and then the outer scalars that the nodes use
        self.nodes = nodes
        self.values = values  # those that vary, by their position in the snapshot

    @staticmethod
    def of(loop: ir.For, snapshot: Snapshot) -> tuple[LoopHeader, list[Value]] | None:
        """With the outer scalars. None if more than arithmetic comes before the snapshot."""
        body, inner, shown = loop.body, defined_within(loop), set(snapshot.values)
        nodes = backward_slice(body.nodes, lambda node: not shown.isdisjoint(node.results))
        if any(not isinstance(node, ir.PureScalar) for node in nodes):
            return None
        used = dict.fromkeys(arg for node in nodes for arg in node.args)
        outer = [value for value in used if value not in inner and not isinstance(value, Const)]
        copier = Copier()
        copier.declare([*body.params, *outer, *(node.result for node in nodes)])
        varying = {k: copier.values[v] for k, v in enumerate(snapshot.values) if v in inner}
        params = copier.mapped([*body.params, *outer])
        return LoopHeader(params, list(map(copier.node, nodes)), varying), outer

    def count_in_strips(self, height: int) -> None:
        """From now on an iteration stands for so many of the loop's."""
        strip, first = Value(ir.PY_INT), self.params[0]
        self.nodes.insert(0, ir.Polynomial([strip], [first], terms=((height, (0,)),)))
        self.params[0] = strip

    def at(self, arguments: list[Value], checkpoint: ir.Checkpoint) -> list[Node]:
        """The nodes that end in a checkpoint like that one, for these values of the parameters."""
        copier = Copier()
        copier.declare([node.result for node in self.nodes])
        copier.values.update(zip(self.params, arguments, strict=True))
        for node in self.nodes:
            result = copier.values[node.result]
            result.at_least = result.at_most = ()
        values = [self.values.get(k, v) for k, v in enumerate(checkpoint.snapshot.values)]
        snapshot = Snapshot(checkpoint.snapshot.exit, copier.mapped(values))
        poll = ir.Checkpoint(snapshot=snapshot, origin=checkpoint.origin)
        if checkpoint.polled:
            poll.polled, poll.watches = True, checkpoint.watches
        if checkpoint.published is not None:
            poll.published = checkpoint.published
        return [*map(copier.node, self.nodes), poll]


def is_for_pauses(node: Node) -> bool:
    return isinstance(node, ir.Checkpoint) and node.header is not None


def is_plain_checkpoint(node: Node) -> TypeGuard[ir.Checkpoint]:
    """Whether it can be replayed from, and is not one that a threaded loop pauses by."""
    return isinstance(node, ir.Checkpoint) and not node.raises and node.header is None


def header_checkpoint(loop: ir.For) -> ir.Checkpoint | None:
    """The one that starts each iteration, if `checkpoint_at` can repeat it outside the loop."""
    first = next(node for node in loop.body.nodes if not isinstance(node, ir.PureScalar))
    return first if is_plain_checkpoint(first) and LoopHeader.of(loop, first.snapshot) else None


def checkpoint_at(loop: ir.For, checkpoint: ir.Checkpoint, params: list[Value]) -> list[Node]:
    """The nodes that end in the header's checkpoint, for these values of the loop's parameters."""
    found = LoopHeader.of(loop, checkpoint.snapshot)
    assert found
    header, outer = found
    return header.at([*params, *outer], checkpoint)
