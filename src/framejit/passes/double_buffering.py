"""Swapping two buffers in a time loop, where the program updates one array from its old values.

`u[1:-1] = f(u)` needs a temporary and a copy back, and `old = u.copy(); u[1:-1] = f(old)` spells
the copy out. Either way each step makes two passes. Here the loop carries the array's current
contents instead, each step writes a new version in one pass, and the array itself is brought up to
date on every way out of the loop.
"""

from __future__ import annotations

from framejit.ir import PY_BOOL, Builder, Graph, Node, Region, Value, size_of
from framejit.ir.aliasing import Aliases
from framejit.ir.flow import defined_within, iteration_number, receivers, regions_within, ways_out
from framejit.ir.ops import VIEW_OPS, arrays_read, arrays_written, view_source
from framejit.ir.scalar_builder import Scope
from framejit.passes.cost import estimate
from framejit.passes.dependence import Access, Axis, never_meet, whole

_WORTH_SWAPPING = 2048  # elements
_MAX_WAYS_OUT = 4
# Ctrl-C is the one way out that cannot write back, so the array is never many steps behind.
_WRITE_BACK_PERIOD = 64
_LAZY_OPS = ("map", "concat", "gather")


def swap_buffers(graph: Graph) -> None:
    for region in regions_within(graph.body):
        for loop in [node for node in region.nodes if node.op in ("for", "loop")]:
            for store in _stores_from_old_values(loop):
                if _can_swap(Aliases(graph), loop, store):
                    _Swapper(graph, loop, store).run(region)


def _stores_from_old_values(loop: Node) -> list[Node]:
    """For each outer array, the first large store whose value needs other elements of it."""
    found: dict[Value, Node] = {}
    body = loop.regions[0].nodes
    stores = [node for node in body if node.op == "store" and node.args[1].is_array]
    inner = defined_within(loop) if stores else set()
    for store in stores:
        root, size = store.args[0].root, estimate(store.args[0].array.size)
        if root not in inner and root not in found and root.array.is_dense():
            large = size >= max(_WORTH_SWAPPING, estimate(root.array.size) * 3 // 4)
            if large and _needs_neighbours(store, set(body)):
                found[root] = store
    return list(found.values())


def _needs_neighbours(store: Node, body: set[Node]) -> bool:
    destination, source = store.args
    index = whole(destination.shape)
    base, index_map = view_source(destination)
    written = Access(base, index_map.apply(index))
    seen: set[Access] = set()
    pending = [(source, index)]
    while pending and len(seen) < 500:
        value, index = pending.pop()
        under, index_map = view_source(value)
        read = Access(under, index_map.apply(index))
        if read in seen:
            continue
        seen.add(read)
        if under is base:
            broadcast = any(step == 0 for step in value.array.strides)
            if read != written and not broadcast:
                if not never_meet(read, written, lambda symbol: isinstance(symbol, Axis)):
                    return True
        elif under.node in body and under.op in _LAZY_OPS:
            assert under.node is not None
            for arg in arrays_read(under.node):
                pending.append((arg, read.index if under.op == "map" else whole(arg.shape)))
    return False


def _can_swap(aliases: Aliases, loop: Node, store: Node) -> bool:
    root = store.args[0].root
    ways = [way for way in ways_out(loop) if not _only_appends(way)]
    if len(ways) > _MAX_WAYS_OUT or any(
        way.op in ("extern", "unbox", "checkpoint") for way in ways
    ):
        return False
    for node in loop.walk():
        passed = receivers(node) or node.op == "extern"
        if passed and any(arg.root is root for arg in node.args):
            return False
        for array in arrays_read(node) + arrays_written(node):
            if array.root is not root and aliases.may_overlap(array, root):
                return False
    return True


def _only_appends(node: Node) -> bool:
    """Such a node runs none of the user's code, and fails only for lack of memory."""
    return node.op == "extern" and node.attrs["routine"].name == "list.append"


class _Swapper:
    def __init__(self, graph: Graph, loop: Node, store: Node) -> None:
        self.b = Builder(graph)
        self.prologue = self.b.scope.parent
        self.loop, self.store, self.root = loop, store, store.args[0].root
        self.leaving = {way for way in ways_out(loop) if not _only_appends(way)}
        self.current = Value(self.root.type)

    def run(self, outer: Region) -> None:
        b, loop = self.b, self.loop
        b.origin = self.store.origin
        self.iteration = iteration_number(loop)
        loop.regions[0].params.append(self.current)
        loop.args.append(self.root)
        self.rewrite(loop.regions[0])
        b.scope = Scope(Region(), self.prologue)
        self.current = loop.add_result(self.root.type)
        self.write_back()
        position = outer.nodes.index(loop) + 1
        outer.nodes[position:position] = b.scope.region.nodes

    def write_back(self) -> list[Value]:
        # The current version is the array itself or lies apart from it, never shifted against it.
        self.b.add(Node("store", [self.root, self.current], (), {"aligned": True}))
        return []

    def rebased(self, value: Value) -> Value:
        if value.root is not self.root:
            return value
        if value.node is None or value.op not in VIEW_OPS:
            return self.current
        args = [self.rebased(value.node.args[0]), *value.node.args[1:]]
        return self.b.emit(value.node.op, args, value.type, **value.node.attrs)

    def rewrite(self, region: Region) -> None:
        b, nodes = self.b, region.nodes
        region.nodes = []
        with b.inside(Scope(region, self.prologue)):
            for node in nodes:
                if node is self.store:
                    source = self.rebased(node.args[1])
                    self.current = b.map("identity", [self.current], self.root.dtype)
                    node.args[1] = source
                if node.op not in VIEW_OPS:  # Those stay as they are, for the snapshots.
                    node.args = [self.rebased(arg) for arg in node.args]
                for inner in node.regions:
                    self.rewrite(inner)
                self.add(node)

    def add(self, node: Node) -> None:
        b = self.b
        if node.target is self.loop:
            node.args.append(self.current)
            if node.op == "continue":
                phase = b.size_function(
                    "remainder", size_of(self.iteration) + 1, _WRITE_BACK_PERIOD
                )
                b.branch(b.compare("equal", phase, 0), self.write_back, list, rare=True)
        elif node.op == "check":

            def leave() -> list[Value]:
                self.write_back()
                b.add(Node("exit", snapshot=node.snapshot))
                return []

            b.branch(b.scalar("invert", node.args, PY_BOOL), leave, list, rare=True)
            return
        elif node in self.leaving:
            self.write_back()
        b.add(node)
