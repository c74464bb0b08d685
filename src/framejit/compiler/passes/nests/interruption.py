"""Letting long work on a CPU be interrupted, or run out of memory, in a state that Python can take.

- A threaded Python loop is put in a loop of its own, with a poll wherever it has paused.
- Other long work is given a window: the checkpoint before it, for as long as that still holds.
- An allocation that has no such window is reserved at the checkpoint, where CPython can replay.
"""

from __future__ import annotations

import itertools
from collections.abc import Iterator
from typing import NamedTuple

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.compiler.passes.simplify.poll_selection import LoopHeader
from framejit.ir import PY_INT, Builder, Const, Graph, Node, Region, Value, routines
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import contains, regions_within
from framejit.shapes import Size

_ON_REAL_OBJECTS = routines.ContainerAccess, routines.NewObject, routines.Unpack, routines.IsSame


class _Window(NamedTuple):
    checkpoint: ir.Checkpoint
    held: set[Value]  # the roots and objects of its snapshot
    is_exact: bool = True  # whether nothing that its snapshot or others can see has been written

    @staticmethod
    def of(checkpoint: ir.Checkpoint) -> _Window:
        return _Window(checkpoint, {x.root for x in checkpoint.snapshot.values if not x.is_scalar})

    def after(self, node: Node, aliases: Aliases) -> _Window | None:
        """None once a value of the snapshot is gone."""
        if isinstance(node, ir.PureScalar):
            return self
        is_seen = not self.is_exact
        for child in node.walk():
            if isinstance(child, ir.Free) and child.value in self.held:
                return None
            if isinstance(child, ir.SerialLoop):
                if any(child.inits[position] in self.held for position in child.consumes):
                    return None
            is_seen = is_seen or (isinstance(child, ir.Extern) and child.has_effect)
        if not is_seen and (changed := aliases.changed_by(node)):
            is_shared = any(map(aliases.is_shared, changed))
            is_seen = is_shared or aliases.any_overlap(changed, self.held)
        return self._replace(is_exact=False) if is_seen and self.is_exact else self


def _has_poll(node: Node) -> bool:
    return contains(node, ir.Checkpoint, ir.Call)


# Threaded Python loops


def let_python_loops_pause(graph: Graph) -> None:
    loops = (node for node in graph.body.walk() if isinstance(node, ir.Forall))
    if any(loop.header or loop.irregular for loop in loops):
        _Pauser(graph).visit(graph.body, None)


class _Pauser:
    def __init__(self, graph: Graph) -> None:
        self.b, self.aliases = Builder(graph), Aliases(graph)

    def visit(self, region: Region, window: _Window | None) -> None:
        nodes, region.nodes = region.nodes, []
        for node in nodes:
            start = window.checkpoint if window and window.is_exact else None
            if isinstance(node, ir.Checkpoint):
                window = _Window.of(node) if node.header else None
            elif not isinstance(node, ir.Forall):
                for inner in node.regions:
                    self.visit(inner, None if isinstance(node, ir.AnyLoop) else window)
            if window and not isinstance(node, ir.Checkpoint):
                window = None if _has_poll(node) else window.after(node, self.aliases)
            region.nodes.append(self.ordered(node, start) if isinstance(node, ir.Forall) else node)

    def ordered(self, loop: ir.Forall, start: ir.Checkpoint | None) -> Node:
        header, loop.header = loop.header, None
        may_pause = header is not None and start is not None and start.header is header
        may_be_abandoned = loop.irregular and loop.transaction
        if not may_pause and not may_be_abandoned:
            loop.irregular = False
            return loop
        loop.ordered, loop.pauses = True, may_pause
        if may_be_abandoned:
            _abandon_on_failure(loop)
        return self.with_pauses(loop, header, start) if start and may_pause else loop

    def with_pauses(self, loop: ir.Forall, header: LoopHeader, start: ir.Checkpoint) -> Node:
        b, results = self.b, loop.results
        index, totals = Value(PY_INT), [Value(result.type) for result in results]
        body = Region([index, *totals])
        outer = ir.Loop([b.const(0), *loop.inits], results, regions=[body], origin=loop.origin)
        loop.inits, loop.results = totals, []
        reached = [loop.add_result(total.type) for total in totals]
        carried = totals[: len(totals) - loop.transaction]
        with b.rebuilding(body):
            body.nodes += [*header.at([index, *carried, *start.arguments], start), loop]
            progress = b.emit(ir.Progress, [], PY_INT)
            with b.when(b.compare("not_equal", b.size(progress), 0), rare=True):
                b.jump(ir.Continue, outer, [progress, *reached])
            b.jump(ir.Break, outer, reached)
        return outer


def _abandon_on_failure(loop: ir.Forall) -> None:
    """Iterations that Python would not have reached may never end."""
    for region in regions_within(loop.body):
        jump = region.nodes[-1]
        if isinstance(jump.target, ir.Forall) and jump.target.transaction:
            if isinstance(failed := region.passed_on[-1], Const) and failed.value:
                region.nodes.insert(-1, ir.Abandon(origin=jump.origin))


# Windows and reservations


def open_windows(graph: Graph) -> None:
    b, aliases, first = Builder(graph), Aliases(graph), graph.body.nodes[0]
    _open_within(graph.body, None, aliases, itertools.count(1))

    def reserve(region: Region, beyond: list[Node] | None) -> None:
        """`beyond` is what follows the region, if its poll reserves for that."""
        for position, node in enumerate(region.nodes, 1):
            for inner in node.regions:
                is_header = isinstance(node, ir.If) and node.on_even_steps
                reserve(inner, region.nodes[position:] if is_header else None)
        with b.rebuilding(region) as nodes:
            for position, node in enumerate(nodes, 1):
                if isinstance(node, ir.Checkpoint):
                    size = 0 if node.raises else _unprotected(beyond or nodes[position:])
                    node.arguments = [] if size == 0 else [b.size_value(size)]
                    # Nothing can be due at the start, and a loop that pauses has its own poll.
                    is_spare, node.header = (
                        node.header or (node is first and not graph.is_called),
                        None,
                    )
                    if is_spare and size == 0 and node.opens is None:
                        continue
                region.nodes.append(node)

    reserve(graph.body, None)
    if graph.watched:
        written, has_polls = aliases.written(), any(map(_has_poll, graph.body.nodes))
        graph.watched = [value for value in graph.watched if has_polls and value not in written]


def _may_last(node: Node) -> bool:
    """An access to a real object never polls, and a window costs a loop stores on each trip."""
    routine = ir.routine_of(node)
    is_in_place = isinstance(routine, _ON_REAL_OBJECTS) and routine.native_times is not None
    return isinstance(node, ir.LongWork) and not is_in_place


def _open_within(
    region: Region, window: _Window | None, aliases: Aliases, numbers: Iterator[int]
) -> None:
    for node in region.nodes:
        if isinstance(node, ir.Checkpoint):
            window = None if node.raises else _Window.of(node)
        elif isinstance(node, (ir.If, ir.Block)) or _has_poll(node):
            inherited = None if isinstance(node, ir.AnyLoop) else window
            for inner in node.regions:
                _open_within(inner, inherited, aliases, numbers)
            window = None if _has_poll(node) else window and window.after(node, aliases)
        elif window and (window := window.after(node, aliases)) and _may_last(node):
            assert isinstance(node, ir.LongWork)
            number = next(numbers)
            node.window = window.checkpoint.opens = window.checkpoint.opens or number
            node.exact = window.is_exact


def _unprotected(following: list[Node]) -> Size:
    """The most memory that these need at an allocation from which CPython could not replay."""
    needed: Size = 0
    most: Size = 0
    unknown: set[Value] = set()
    arms = (x.body.nodes if isinstance(x, ir.If) and x.reserved else [x] for x in following)

    def bytes_of(array: Value) -> Size:
        is_known = array.is_array and unknown.isdisjoint(array.array.symbols)
        return array.array.size * array.dtype.itemsize if is_known else 0

    for node in itertools.chain.from_iterable(arms):
        if _has_poll(node):
            break
        if isinstance(node, ir.Free):
            needed = needed - bytes_of(node.value)
        elif isinstance(node, (ir.Empty, ir.Matmul)) and (size := bytes_of(node.result)) != 0:
            needed = needed + size
            if not node.exact and estimate(needed - most) > 0:
                most = needed
        unknown.update(node.results)
    return most if shapes.value_range(most)[1] >= tuning.RESERVED_FROM else 0
