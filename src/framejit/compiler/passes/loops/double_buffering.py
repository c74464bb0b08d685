"""Swapping two buffers in a time loop, where the program updates one array from its old values.

`u[1:-1] = f(u)` needs a temporary and a copy back, and `old = u.copy(); u[1:-1] = f(old)` spells
the copy out. Either way each step makes two passes. Here the array and one spare take turns
instead: a step reads the current one and writes the other.

The two differ only in the elements that this store writes, and every other write goes to both. So
bringing the array up to date, on each way out of the loop, touches only what the program wrote. A
boundary that each step writes anew, before it reads it, counts as part of that store.

A poll needs the array itself. The one at the header waits for an even step, when the array is the
current buffer anyway. Any other has it brought up to date. Afterwards the spare is refreshed.
"""

from __future__ import annotations

from framejit import ir
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate, iteration_cost, likely_size
from framejit.compiler.analysis.dependence import reads_other_elements
from framejit.compiler.analysis.footprint import MemoryBudget, bytes_of, roots_used
from framejit.compiler.analysis.strides import axis_order, is_thin
from framejit.compiler.passes.loops.borders import Box, box_of, is_fixed, lies_in, renewed_borders
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.compiler.passes.simplify.poll_selection import is_for_pauses, is_plain_checkpoint
from framejit.ir import PY_BOOL, Builder, Graph, Node, Region, Value, ViewMap
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import defined_within, nodes_within, receivers, walk, ways_out
from framejit.ir.views import view_source


def swap_buffers(graph: Graph, budget: MemoryBudget) -> None:
    loops = nodes_within(graph.body, ir.SerialLoop)
    pending = [(*place, store) for place in loops for store in _stores_from_old_values(place[1])]
    if not pending:
        return
    while pending:
        # What is known of aliases holds until a loop, or one inside it, has been changed.
        aliases, changed, candidates, pending = Aliases(graph), set[Node](), pending, []
        for region, loop, store in candidates:
            if not changed.isdisjoint(loop.walk()):
                pending.append((region, loop, store))
            elif _can_swap(aliases, loop, store) and budget.keep_spare(loop, store):
                _Swapper(aliases, loop, store).run(region)
                changed.add(loop)
    remove_dead_code(graph)


def _stores_from_old_values(loop: ir.SerialLoop) -> list[ir.Store]:
    """For each outer array, the first large store whose value needs other elements of it."""
    found: dict[Value, ir.Store] = {}
    stores = [node for node in loop.body.nodes if isinstance(node, ir.Store)]
    inner, nodes = defined_within(loop) if stores else set(), set(loop.body.nodes)
    for store in stores:
        root, size = store.array.root, likely_size(store.array)
        if root not in inner and root not in found and root.array.is_dense(axis_order(root.array)):
            large = size >= max(tuning.SWAPPED_FROM, likely_size(root) * 3 // 4)
            if large and reads_other_elements(store, nodes):
                found[root] = store
    return list(found.values())


def _can_swap(aliases: Aliases, loop: ir.SerialLoop, store: ir.Store) -> bool:
    root, inner = store.array.root, defined_within(loop)
    if not all(x.is_array and is_fixed(x, inner) for x in (store.array, *store.masks)):
        return False
    if box_of(store.array) is None or aliases.any_overlap(store.masks, aliases.changed_by(loop)):
        return False
    ways = [way for way in ways_out(loop) if not ir.only_appends(way)]
    calls_python = any(isinstance(way, (ir.Extern, ir.Unbox)) for way in ways)
    if calls_python or len(ways) > tuning.SWAP_MAX_EXITS:
        return False
    # A threaded Python loop could no longer pause.
    if any(map(is_for_pauses, ways)) and estimate(iteration_cost(loop)) > tuning.SWAP_MAX_UNPAUSED:
        return False
    for node in loop.walk():
        passed = receivers(node) or isinstance(node, ir.Extern)
        if passed and any(arg.root is root for arg in node.args):
            return False
        for array in node.reads + node.writes:
            if array.root is not root and aliases.may_overlap(array, root):
                return False
        # Such a write would change what tells its copy where to go.
        if isinstance(node, ir.Assignment) and node.array.root is root:
            if any(selector.root is root for selector in node.selectors):
                return False
    return True


def _writes(node: Node, root: Value) -> bool:
    return any(array.root is root for array in node.writes)


class _Swapper:
    def __init__(self, aliases: Aliases, loop: ir.SerialLoop, store: ir.Store) -> None:
        self.b = Builder(aliases.graph)
        self.loop, self.store, self.aliases = loop, store, aliases
        self.destination, self.masks = store.array, store.masks
        self.root = root = self.destination.root
        self.leaving = {way for way in ways_out(loop) if not ir.only_appends(way)}
        self.order = axis_order(root.array)
        self.is_exposed = aliases.is_exposed(root)
        self.whole: Box = [(0, extent) for extent in root.shape]
        self.box = box_of(self.destination) or self.whole
        body = loop.body.nodes
        before = walk(body[: body.index(store)])
        self.always_swaps = not any(isinstance(x, ir.Continue) and x.target is loop for x in before)
        first = next(node for node in body if not isinstance(node, (ir.PureScalar, ir.PollDue)))
        self.header_poll: ir.Checkpoint | ir.If | None = None
        if is_plain_checkpoint(first) or (isinstance(first, ir.If) and first.on_even_steps):
            self.header_poll = first
        self.later = body[body.index(store) + 1 :]
        gaps = (n - m for n, m in zip(root.shape, self.destination.shape, strict=True))
        self.has_thin_border = self.box != self.whole and not self.masks and all(map(is_thin, gaps))
        may_write_border = not self.is_exposed or self.is_overwritten_next()
        self.carries_border = self.has_thin_border and may_write_border
        if self.carries_border:
            self.box = self.whole
        self.renewed: list[ir.Store] = []  # writes that the other buffer can do without
        self.differing = self.box  # in which the two buffers may differ
        if not self.masks and self.box != self.whole:
            self.renewed, self.differing = renewed_borders(loop, store, self.is_exposed)
        # The state, which the loop carries. The spare is made when it is first needed.
        self.current, self.other = Value(root.type), Value(root.type)
        self.is_swapped, self.lacks_spare = Value(PY_BOOL), Value(PY_BOOL)
        self.was_polled: Value = self.b.const(False)  # in this step, before `needs_spare`
        self.pending_writes: list[ir.Assignment] = []  # writes that the other buffer has yet to get

    def is_overwritten_next(self) -> bool:
        """Whether the step goes on to write every element, as in `u *= damping`."""
        for node in self.later:
            if ways_out(node):
                break
            if isinstance(node, ir.Store) and not node.masks and node.array.root is self.root:
                if box_of(node.array) == self.whole:
                    return True
        return False

    def is_read_whole_next(self) -> bool:
        for node in self.later:
            if node.regions or _writes(node, self.root):
                break
            if any(x.root is self.root and x.shape == self.root.shape for x in node.reads):
                return True
        return False

    @property
    def state(self) -> list[Value]:
        return [self.current, self.other, self.is_swapped, self.lacks_spare]

    @state.setter
    def state(self, values: list[Value]) -> None:
        self.current, self.other, self.is_swapped, self.lacks_spare = values

    def run(self, outer: Region) -> None:
        b, loop = self.b, self.loop
        with b.inserting(outer, loop, replace=True):
            b.origin = self.store.origin
            loop.body.params += self.state
            loop.inits += [self.root, b.undef(self.root.type), b.const(False), b.const(True)]
            self.rewrite(loop.body)
            b.add(loop)
            self.state = [loop.add_result(value.type) for value in self.state]
            self.write_back()

    def part(self, buffer: Value, box: Box) -> Value:
        if box == self.whole:
            return buffer
        index_map = ViewMap.box([start for start, _ in box])
        return self.b.view(buffer, [end - start for start, end in box], index_map)

    def write_back(self) -> None:
        b = self.b
        with b.when(self.is_swapped):
            masks = [b.view(base, m.shape, at) for m in self.masks for base, at in [view_source(m)]]
            ends = [self.part(buffer, self.differing) for buffer in (self.root, self.current)]
            b.add(ir.Store([*ends, *masks], apart=True))

    def make_spare(self) -> None:
        b, is_stale = self.b, self.lacks_spare
        arms = lambda: [b.empty(self.root.dtype, self.root.shape, self.order)], lambda: [self.other]
        (self.other,) = b.branch(self.lacks_spare, *arms, rare=True)
        assert isinstance(self.other.node, ir.If)
        self.other.node.reserved = True
        self.lacks_spare = b.const(False)
        if self.masks or self.box != self.whole:
            if self.is_exposed:
                is_stale = b.scalar("bitwise_or", [is_stale, self.was_polled], PY_BOOL)
            with b.when(is_stale, rare=True):
                self.copy_border()

    def copy_border(self) -> None:
        """Gives the other buffer the elements that the store will leave alone."""
        b, rest = self.b, list(self.whole)
        if self.masks or bytes_of(self.root) <= tuning.SWAP_COPIED_WHOLE:
            b.store(self.other, self.current)
            return
        for axis, (start, end) in enumerate(self.box):
            length = self.root.shape[axis]
            start, end = (b.size_function("minimum", x, length) for x in (start, end))
            for edge in ((0, start), (end, length)):
                if edge[0] != edge[1]:
                    slab = [*rest[:axis], edge, *rest[axis + 1 :]]
                    b.store(self.part(self.other, slab), self.part(self.current, slab))
            rest[axis] = start, end

    def add_header_poll(self, poll: ir.Checkpoint | ir.If) -> None:
        """The first step has it too, to reserve the memory that the steps need."""
        b = self.b
        if isinstance(poll, ir.Checkpoint):
            can_serve = [b.emit(ir.PollDue, [], PY_BOOL), b.logical_not(self.is_swapped)]
            either = [b.scalar("bitwise_and", can_serve, PY_BOOL), self.lacks_spare]
            with b.when(b.scalar("bitwise_or", either, PY_BOOL), rare=True) as branch:
                b.add(poll)
            branch.on_even_steps, self.was_polled = True, branch.condition
        else:
            b.add(poll)
            self.was_polled = poll.condition

    def add_poll(self, poll: Node) -> None:
        b = self.b

        def refresh() -> list[Value]:
            (spare,) = b.branch(self.is_swapped, lambda: [self.current], lambda: [self.other])
            b.add(ir.Store([spare, self.root], apart=True))
            return []

        with b.when(b.emit(ir.PollDue, [], PY_BOOL), rare=True):
            self.write_back()
            b.add(poll)
            if self.is_exposed:
                b.branch(self.lacks_spare, list, refresh)

    def shows_root(self, poll: Node) -> bool:
        shown = (root for child in poll.walk() for root in roots_used(child))
        return self.is_exposed or self.aliases.any_overlap([self.root], shown)

    def rebased(self, value: Value, buffer: Value) -> Value:
        if value.root is not self.root:
            return value
        if not isinstance(value.node, ir.AnyView):
            return buffer
        args = [self.rebased(value.node.source, buffer), *value.node.sizes]
        return self.b.emit(type(value.node), args, value.type, **value.node.attrs)

    def rewrite(self, region: Region) -> None:
        nodes, is_top = region.nodes, region is self.loop.body
        if is_top:
            # At once, unless the step may end first: nothing fuses across a branch.
            first = next(n for n in nodes if any(_writes(c, self.root) for c in n.walk()))
            stops = [k for k, node in enumerate(nodes[: nodes.index(first)], 1) if ways_out(node)]
            self.needs_spare = nodes[max(stops, default=0)]
        with self.b.rebuilding(region):
            for node in nodes:
                if node is self.header_poll and self.always_swaps and self.shows_root(node):
                    self.add_header_poll(self.header_poll)
                    continue
                if node is self.needs_spare:
                    self.make_spare()
                # As late as may be, since the step may still read the old values.
                if not is_top or node is self.store or node.regions or ways_out(node):
                    self.mirror()
                if node is self.store:
                    self.swap()
                    continue
                written = None
                if isinstance(node, ir.Assignment) and self.needs_mirroring(node):
                    written = type(node)(node.args, origin=node.origin, **node.attrs)
                if not isinstance(node, ir.AnyView):  # Those stay as they are, for the snapshots.
                    node.args = [self.rebased(arg, self.current) for arg in node.args]
                for inner in node.regions:
                    self.rewrite(inner)
                self.add(node)
                if written:
                    self.pending_writes.append(written)
                    if written.selectors and not isinstance(node, ir.Put):
                        self.mirror()  # while its masks or indices hold

    def needs_mirroring(self, write: ir.Assignment) -> bool:
        if write.array.root is not self.root or write in self.renewed:
            return False
        return bool(self.masks) or not (self.box == self.whole or lies_in(self.box, write.array))

    def mirror(self) -> None:
        b = self.b
        for write in self.pending_writes:
            written, where = write.array, write.selectors
            new, old = (self.rebased(written, buffer) for buffer in (self.current, self.other))
            if isinstance(write, ir.Store):
                b.store(old, new, *where)
            elif any(index.is_array for index in where):
                b.scatter(old, where, b.gather(new, where))
            else:
                b.put(old, where, b.load(new, where))
        self.pending_writes = []

    def swap(self) -> None:
        b, store = self.b, self.store
        source = self.rebased(store.value, self.current)
        if self.carries_border:
            bordered = b.map("identity", [self.current], self.root.dtype, self.order)
            b.store(self.rebased(self.destination, bordered), source)
            store.args = [self.other, bordered]
        else:
            store.args = [self.rebased(self.destination, self.other), source, *self.masks]
            if self.has_thin_border and self.is_read_whole_next():
                store.padded = True
        b.add(store)
        self.current, self.other = self.other, self.current
        self.is_swapped = b.logical_not(self.is_swapped)

    def add(self, node: Node) -> None:
        b = self.b
        if isinstance(node, ir.Check):
            with b.when(b.logical_not(node.condition), rare=True):
                self.write_back()
                b.exit(node.snapshot)
        elif isinstance(node, ir.Checkpoint) and self.shows_root(node):
            if not is_for_pauses(node):
                self.add_poll(node)
        else:
            if node.target is self.loop:
                node.args += self.state
            elif node in self.leaving and not isinstance(node, ir.Checkpoint):
                self.write_back()
            b.add(node)
