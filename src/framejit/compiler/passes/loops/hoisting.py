"""Moving what no iteration changes out of loops: scalars, checks, costly arrays and pure calls.

A check that moves takes the snapshot from before the loop. Failing early is always right, since it
only hands the work to CPython. Cheap array operations stay where they are: fused into their users
they cost less than reading a stored result would. So does whatever there is no room for.

Only small work is done in case it is needed. The rest, with any call of a library, runs once the
loop is known to get there: before the loop if it has a first iteration, or else in the first
iteration that comes so far.

At a poll, others may change what was read. So the run time watches the inputs that have been read
ahead. It cannot watch one that the graph writes, and a flag or a few numbers in such an array stay.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import likely_size, node_cost
from framejit.compiler.analysis.footprint import MemoryBudget, roots_used
from framejit.compiler.passes.loops.lazy_hoisting import run_if, run_once
from framejit.compiler.passes.simplify.common_values import pinned_arrays
from framejit.compiler.passes.simplify.poll_selection import only_raises
from framejit.ir import Builder, Graph, Node, Region, Snapshot, Value, dataflow, size_of
from framejit.ir.aliasing import Aliases

# Where a node can run: in any case, or at this position of the body, which 0 stands before.
_ANYWHERE = -1
_USUALLY_GO_ON = (ir.Check, ir.Checkpoint, ir.Extern)


def snapshot_before(region: Region, node: Node) -> Snapshot | None:
    """A snapshot that is still good to replay from just before the node."""
    for position in reversed(range(region.nodes.index(node))):
        earlier = region.nodes[position]
        if isinstance(earlier, (ir.Checkpoint, ir.Check)) and not only_raises(earlier):
            return earlier.snapshot
        if any(inner.has_effect for inner in earlier.walk()):
            break
        if any(poll.published is not None for poll in dataflow.polls_within(earlier)):
            break
    return None


def hoist_invariants(graph: Graph, budget: MemoryBudget, can_watch: bool) -> None:
    """`can_watch` says that polls can look at the inputs' memory, which on a GPU they cannot."""
    if loops := dataflow.nodes_within(graph.body, ir.SerialLoop):
        hoister = _Hoister(graph, budget, can_watch)
        for region, loop in loops:
            hoister.hoist(region, loop)


def take_invariant_arithmetic(loop: ir.Forall) -> list[Node]:
    """Remove, from any depth, what is the same in all iterations and safe to compute anywhere."""
    varying, moved = dataflow.defined_within(loop), dict[Node, None]()
    for node in loop.walk():
        if _is_safe_anywhere(node) and varying.isdisjoint(node.args):
            varying.remove(node.result)
            moved[node] = None
    dataflow.remove_nodes(loop.body, moved.__contains__)
    return list(moved)


def collect_watched(graph: Graph) -> None:
    """Large inputs are watched only for the polls that are left, once loops have been threaded."""
    polls = (node for node in graph.body.walk() if isinstance(node, ir.Checkpoint))
    watched = {*graph.watched, *(graph.inputs[k] for poll in polls for k in poll.watches)}
    graph.watched = [value for value in graph.inputs if value in watched]


class Watcher:
    """What it takes to read arrays ahead of a loop's polls."""

    def __init__(self, graph: Graph, aliases: Aliases, can_watch: bool) -> None:
        self.graph, self.aliases = graph, aliases
        self.watchable = set(graph.inputs) - aliases.written() if can_watch else set()

    def watch(self, polls: list[ir.Checkpoint], moved: Iterable[Node]) -> None:
        origins = self.aliases.all_origins(x for node in dataflow.walk(moved) for x in node.reads)
        for position, array in enumerate(self.graph.inputs if polls else ()):
            if array in origins and array in self.watchable:
                if likely_size(array) <= tuning.MAX_ALWAYS_WATCHED:
                    self.graph.watched.append(array)
                for poll in polls:
                    poll.watches += (position,)

    def must_be_read_again(self, node: Node) -> bool:
        """Whether it reads a little of what others may change, unnoticed, at a poll."""
        aliases = self.aliases
        return any(
            (isinstance(node, ir.Load) or likely_size(array) <= tuning.MAX_REREAD)
            and aliases.is_exposed(array)
            and not aliases.origins(array) <= self.watchable
            for array in node.reads
        )


class _Hoister:
    def __init__(self, graph: Graph, budget: MemoryBudget, can_watch: bool) -> None:
        self.b, self.aliases, self.budget = Builder(graph), Aliases(graph), budget
        self.pinned = pinned_arrays(self.aliases)
        self.watcher = Watcher(graph, self.aliases, can_watch)
        # The branches around what has left an inner loop, which may move on as one node.
        self.guarded: set[Node] = set()

    def hoist(self, region: Region, loop: ir.SerialLoop) -> None:
        b, body, snapshot = self.b, loop.body, snapshot_before(region, loop)
        reached = self.invariant_nodes(loop, snapshot is not None)
        moved = self.affordable(loop, list(reached))
        if not moved:
            return
        self.watcher.watch(dataflow.polls_within(loop), moved)
        groups = _by_place({node: at for node, at in reached.items() if node in moved})
        for child in dataflow.walk(moved):
            child.snapshot = child.snapshot and snapshot
        anchors = {at: body.nodes[at - 1] for at in groups if at > 0}
        body.nodes = [node for node in body.nodes if node not in moved]
        with b.inserting(region, loop):
            b.scope.region.nodes += groups.pop(_ANYWHERE, [])
            if nodes := groups.pop(0, []):
                count = size_of(loop.count) if isinstance(loop, ir.For) else 1
                if branch := run_if(b, b.compare("greater", count, 0), nodes):
                    self.guarded.add(branch)
            for at, nodes in groups.items():
                run_once(b, loop, anchors[at], nodes)

    def invariant_nodes(self, loop: ir.SerialLoop, can_check: bool) -> dict[Node, int]:
        """Each with the earliest position from which an iteration is certain to get to it."""
        varying = dataflow.defined_within(loop)
        is_written = self.aliases.overlap_test(self.aliases.changed_by(loop))
        found, since, is_polled = {}, 0, bool(dataflow.polls_within(loop))
        for position, node in enumerate(loop.body.nodes, 1):
            is_branch = node in self.guarded
            stays = bool(node.regions) and not is_branch
            if stays or not varying.isdisjoint(dataflow.movable_operands(node)):
                movable = False
                if not all(isinstance(way, _USUALLY_GO_ON) for way in dataflow.ways_out(node)):
                    since = position
            elif isinstance(node, ir.PureScalar):
                movable = not isinstance(node, ir.Table) or not since
            elif isinstance(node, ir.AnyView):
                movable = node.result not in self.pinned
            else:
                parts = list(node.walk())
                is_call, has_checks = _is_repeatable_call(node), _has_check(node)
                may_leave = has_checks or dataflow.contains(node, ir.Extern)
                reads = [array for part in parts for array in part.reads]
                movable = (
                    (is_branch or is_call or isinstance(node, (ir.NewArray, ir.Load, ir.Check)))
                    and self.pinned.isdisjoint(node.results)
                    and (not may_leave or can_check)
                    and (not since or all(map(_is_always_in_bounds, parts)))
                    and not any(map(is_written, reads))
                    and not (is_polled and any(map(self.watcher.must_be_read_again, parts)))
                )
                if has_checks and not movable:
                    since = position
            if movable:
                found[node] = since
                varying.difference_update(node.results)
        return found

    def affordable(self, loop: ir.SerialLoop, invariant: list[Node]) -> set[Node]:
        """What is worth moving, or as much of it as there is room for, the costliest first."""
        gains, candidates = _gains(invariant), set(invariant)
        users: dict[Value, set[Node]] = defaultdict(set)
        for node in loop.body.nodes if gains else ():
            for root in (root for child in node.walk() for root in roots_used(child)):
                users[root].add(node)

        def fits(nodes: set[Node]) -> bool:
            kept = [x for node in nodes for x in node.results if not users[x] <= nodes]
            spent = [x for node in nodes for x in node.results if x.is_array and users[x] <= nodes]
            return self.budget.keep_through(loop, kept, spent)

        if fits(moved := _with_operands(gains, candidates)):
            return moved
        moved = set()
        for node in sorted(gains, key=gains.__getitem__, reverse=True):
            if node not in moved and fits(more := moved | _with_operands([node], candidates)):
                moved = more
        # What follows a check may rely on it.
        checks = (k for k, x in enumerate(invariant) if x not in moved and _has_check(x))
        moved -= {x for x in invariant[next(checks, len(invariant)) :] if not _is_safe_anywhere(x)}
        for node in invariant:
            needed = (value.node for value in dataflow.movable_operands(node))
            if any(maker in candidates and maker not in moved for maker in needed):
                moved.discard(node)
        return moved


def _has_check(node: Node) -> bool:
    return dataflow.contains(node, ir.Check)


def _is_repeatable_call(node: Node) -> bool:
    """What is inside an object may change with no write that the graph knows of."""
    routine = ir.routine_of(node)
    takes_only_numbers = all(arg.is_scalar or arg.is_array for arg in node.args)
    return routine is not None and routine.is_repeatable and takes_only_numbers


def _is_safe_anywhere(node: Node) -> bool:
    return isinstance(node, (ir.AnyView, ir.Arithmetic, ir.Measure))


def _with_operands(nodes: Iterable[Node], candidates: set[Node]) -> set[Node]:
    def makers(node: Node) -> list[Node]:
        return [x.node for x in dataflow.movable_operands(node) if x.node and x.node in candidates]

    return dataflow.reachable(nodes, makers)


def _is_always_in_bounds(node: Node) -> bool:
    """Whether it can run whatever the checks and branches before it have established."""
    if isinstance(node, (ir.Gather, ir.Load, ir.Nonzero, ir.Check, ir.Table, ir.Extern)):
        return False
    views = [arg.node for arg in node.reads if isinstance(arg.node, ir.AnyView)]
    is_static = all(isinstance(extent, int) for view in views for extent in view.source.shape)
    return is_static and all(size.low == size.high for view in views for size in view.sizes)


def _gains(invariant: list[Node]) -> dict[Node, int]:
    """The nodes that are worth moving, each with the cost of what it saves per element."""
    cost: dict[Value, int] = {}
    gains: dict[Node, int] = {}
    for node in invariant:
        total = node_cost(node) + sum(cost.get(arg.root, 0) for arg in node.args)
        if isinstance(node, ir.Inlinable):
            cost[node.result] = total
            if total >= tuning.HOISTED_FROM:
                gains[node] = total
        elif not isinstance(node, (ir.AnyView, ir.Empty)):
            gains[node] = total + tuning.HOISTED_FROM
            cost.update(dict.fromkeys((x for x in node.results if x.is_array), gains[node]))
    return gains


def _is_large(node: Node) -> bool:
    if dataflow.contains(node, ir.Extern):
        return True
    made = (child for child in node.walk() if isinstance(child, ir.NewArray))
    values = (x for n in made for x in n.results + ([] if isinstance(n, ir.Gather) else n.reads))
    sizes = (shapes.value_range(value.array.size)[1] for value in values if value.is_array)
    return max(sizes, default=0) > tuning.MAX_SPECULATED


def _by_place(reached: dict[Node, int]) -> dict[int, list[Node]]:
    """Large work waits until it is reached, and with it what needs it or relies on its checks."""
    places: dict[Node | None, int] = {}
    groups: dict[int, list[Node]] = defaultdict(list)
    checked = _ANYWHERE
    for node, position in reached.items():
        place = max(
            position if _is_large(node) else _ANYWHERE,
            _ANYWHERE if _is_safe_anywhere(node) else checked,
            *(places.get(value.node, _ANYWHERE) for value in dataflow.movable_operands(node)),
        )
        checked = place if _has_check(node) else checked
        places[node] = place
        groups[place].append(node)
    return dict(sorted(groups.items()))
