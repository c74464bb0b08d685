"""Turns the tracer's forks and joins into the graph's nested regions.

Where paths will meet is not known when they part: it depends on exceptions, returns from inlined
calls and unrolled iterations. So code goes into straight segments that form a dominator tree. A
join hangs from the last segment that all its paths went through, and `assemble` finally wraps that
segment's fork in one `block` per join, for the paths to `break` out of.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from dataclasses import field
from typing import Any, NamedTuple

from framejit import ir
from framejit.frameeval.tracer.known_reads import KnownReads
from framejit.ir import PY_BOOL, Builder, Node, Region, ScalarType, Snapshot, Value, routines
from framejit.ir.nodes import next_serial
from framejit.ir.scalar_builder import Scope
from framejit.structs import mutable


class LastPoll(NamedTuple):
    """What the last poll on a path shows. None stands for what matches nothing."""

    handlers: tuple[Any, ...] | None = ()
    writes: list[Any] | None = None
    has_worked: bool = False  # whether heavy work has followed it


_NO_POLL = LastPoll()


@mutable
class Segment(Scope):
    depth: int = 0
    last_poll: LastPoll = _NO_POLL
    fork: Node | None = None  # the `if` or loop that ends it
    fork_serial: int = 0
    arms: list[Segment] = field(default_factory=list)  # one per region of the fork
    follow: Segment | None = None  # what comes next, or after a `for` has run out
    joins: list[tuple[Node, Segment]] = field(default_factory=list)

    def child(self) -> Segment:
        child = Segment(Region(), self, self.facts, depth=self.depth + 1, last_poll=self.last_poll)
        child.resume, child.resume_serial = self.resume, self.resume_serial
        return child

    @property
    def is_arm(self) -> bool:
        """Whether it starts a branch."""
        parent = self.parent
        return isinstance(parent, Segment) and self in parent.arms and len(parent.arms) > 1

    def walk(self) -> Iterator[Node]:
        """Every node in this segment and in those that it dominates."""
        pending = [self]
        while pending:
            segment = pending.pop()
            yield from segment.region.walk()
            if segment.fork is not None:
                yield segment.fork
            pending += [*segment.arms, *(after for _, after in segment.joins)]
            if segment.follow is not None:
                pending.append(segment.follow)

    def dominates(self, other: Segment) -> bool:
        while other.depth > self.depth and isinstance(other.parent, Segment):
            other = other.parent
        return other is self

    def is_conditional(self, depth: int) -> bool:
        """Whether it is in an arm of a fork that was made at that depth or later."""
        segment = self
        while segment.depth > depth and isinstance(segment.parent, Segment):
            if segment in segment.parent.arms:
                return True
            segment = segment.parent
        return False

    def continued(self) -> Segment:
        """A new segment after this one, in place of any that was there."""
        self.follow = self.child()
        return self.follow

    def end_with(self, fork: Node) -> list[Segment]:
        self.fork, self.fork_serial = fork, next_serial()
        self.arms = [self.child() for _ in fork.regions]
        return self.arms

    def add_join(self) -> tuple[Node, Segment]:
        """The node that paths under this segment break to, and the segment that follows it."""
        assert self.fork is not None
        own = not self.joins and not isinstance(self.fork, ir.For)
        self.joins.append((self.fork if own else ir.Block(regions=[Region()]), self.child()))
        return self.joins[-1]


def common_dominator(segments: Sequence[Segment]) -> Segment:
    found: Any = segments[0]
    other: Any
    for other in segments[1:]:
        while found is not other:
            if found.depth > other.depth:
                found = found.parent
            else:
                other = other.parent
    return found


class TraceBuilder(Builder):
    def __init__(self) -> None:
        super().__init__()
        self.root = Segment(Region(), self._prologue)
        self.scope = self.root
        self.known_reads: KnownReads[Segment] = KnownReads()
        self.operations = 0  # each takes a serial, though it is no value
        self.raise_snapshot: Callable[[], Snapshot] = self.take_snapshot
        self.before_node: Callable[[Node], None] = lambda node: None
        self.note_hazard: Callable[[str, str, Sequence[Value], Sequence[int]], None]
        self.strict_errors: Callable[[], int]
        # The inputs and their sizes, which outlive a discarded pass, with their first bounds.
        self.permanent: dict[Value, tuple[int, int]] = {}
        self._compared: set[Value] = set()  # for equality, on any path

    @property
    def segment(self) -> Segment:
        assert isinstance(self.scope, Segment)
        return self.scope

    def new_root(self) -> Segment:
        """For a function, which sees nothing but the prologue."""
        return Segment(Region(), self._prologue)

    def suspend_operation(self) -> tuple[int | None, bool]:
        return self._operation_serial, self.operation_had_effect

    def resume_operation(self, suspended: tuple[int | None, bool]) -> None:
        self._operation_serial, self.operation_had_effect = suspended

    def add(self, node: Node) -> Node:
        self.before_node(node)
        self.known_reads.note(node)
        return super().add(node)

    def is_of_operation(self, value: Value) -> bool:
        return value.serial > (self._operation_serial or 0)

    def begin_operation(self) -> None:
        self.operations += 1
        super().begin_operation()

    def extern(
        self,
        routine: ir.Routine,
        args: Sequence[Value],
        results: Sequence[Any],
        on_raise: Snapshot | None = None,
    ) -> list[Value]:
        if not routine.pure and on_raise is None:
            on_raise = self.raise_snapshot()
        return super().extern(routine, args, results, on_raise)

    def hazard(
        self,
        name: str,
        rule: str,
        result: Value,
        operands: Sequence[Value],
        mask: Value | None = None,
        axes: Sequence[int] = (),
    ) -> None:
        self.note_hazard(name, rule, [result, mask or self.const(True), *operands], axes)

    @property
    def has_strict_errors(self) -> bool:
        return bool(self.strict_errors())

    def _note_effect(self, node: Node) -> None:
        routine = ir.routine_of(node)
        if isinstance(routine, routines.Harmless):
            return
        if isinstance(routine, routines.ChangeContainer) and isinstance(node, ir.Extern):
            container, *_ = node.arguments
            if isinstance(ir.routine_of(container.node), routines.NewObject):
                # A snapshot from before the object was made does not see it.
                for scope in self.scope.chain():
                    if container.serial < scope.resume_serial:
                        scope.resume = None
                self.operation_had_effect |= container.serial < (self._operation_serial or 0)
                return
        super()._note_effect(node)

    def _scopes_since(self, serial: int) -> Iterator[Scope]:
        """Each join adds a segment to the chain, so a search of them all would be quadratic."""
        for scope in self.scope.chain():
            is_older = isinstance(scope, Segment) and 0 < scope.fork_serial < serial
            if is_older and scope is not self.scope:
                yield self._prologue
                return
            yield scope

    def scalar(self, fn: str, args: Sequence[Value], type_: ScalarType) -> Value:
        if fn == "equal":
            self._compared.add(args[0])
        return super().scalar(fn, args, type_)

    def known_tag(self, tag: Value, position: int) -> bool | None:
        """What a fork has said about `tag == position`. It adds no node."""
        if tag not in self._compared:
            return None
        key = ("equal", PY_BOOL, tag, self.const(position))
        for scope in self._scopes_since(tag.serial):
            if key in scope.values:
                return self.truth(scope.values[key])
        return None

    def keep(self, value: Value) -> None:
        self.permanent[value] = value.low, value.high

    def mark(self) -> Callable[[], None]:
        """What puts the prologue back as it is now, so that a discarded pass leaves no guard."""
        graph, prologue = self.graph, self._prologue
        length, facts = len(prologue.region.nodes), prologue.facts
        tables = dict(prologue.values), dict(prologue.truths), dict(graph.equalities)
        bounds = {x: (x.low, x.high) for x in (*self.permanent, *prologue.values.values())}

        def roll_back() -> None:
            nodes, prologue.facts = graph.prologue.nodes, facts
            nodes[length:] = [node for node in nodes[length:] if isinstance(node, ir.Measure)]
            prologue.values, prologue.truths, graph.equalities = tables
            for value, (low, high) in (self.permanent | bounds).items():
                value.low, value.high = low, high

        return roll_back


def _last(segment: Segment) -> Segment:
    while segment.fork is None and segment.follow is not None:
        segment = segment.follow
    return segment


class RegionAssembler:
    def __init__(self, replays: set[int], returns: set[int]) -> None:
        self.replays, self.returns = replays, returns

    def assemble(self, segment: Segment | None) -> list[Node]:
        nodes: list[Node] = []
        while segment is not None:
            nodes += segment.region.nodes
            if segment.fork is None:
                segment = segment.follow
                continue
            inner, rest = self._fork(segment, segment.fork)
            for target, after in segment.joins:
                if target is not segment.fork:
                    target.regions[0].nodes = inner + self.assemble(rest)
                    inner = [target]
                rest = after
            nodes += inner
            segment = rest
        return nodes

    def _fork(self, segment: Segment, fork: Node) -> tuple[list[Node], Segment | None]:
        """The fork's nodes, and the segment that goes on after them in the same region."""
        joined = bool(segment.joins) and segment.joins[0][0] is fork
        if isinstance(fork, ir.If) and not joined:
            rare = [self._is_dead_end(arm, 3) for arm in segment.arms]
            straight = [_last(arm).fork is None for arm in segment.arms]
            if any(rare) or straight[0] != straight[1]:
                lengths = [len(arm.region.nodes) for arm in segment.arms]
                side = min((0, 1), key=lambda k: (not rare[k], not straight[k], lengths[k]))
                leaving = self.assemble(segment.arms[side])
                return self._side_exit(fork, side, leaving, rare[side]), segment.arms[1 - side]
        for region, arm in zip(fork.regions, segment.arms, strict=True):
            region.nodes = self.assemble(arm)
        falls_through = joined or isinstance(fork, ir.For)
        return [fork] if falls_through else [fork, ir.Unreachable()], segment.follow

    def _is_dead_end(self, arm: Segment, forks: int) -> bool:
        """Whether all its paths soon hand over to CPython, by a break or to raise."""
        arm = _last(arm)
        if arm.fork is not None:
            simple = forks > 0 and not arm.joins and isinstance(arm.fork, ir.If)
            return simple and all(self._is_dead_end(inner, forks - 1) for inner in arm.arms)
        last = arm.region.nodes[-1]
        return last.snapshot is not None and last.snapshot.exit not in self.returns

    def _side_exit(self, fork: ir.If, side: int, arm: list[Node], rare: bool) -> list[Node]:
        """Leave if the condition takes this side: if possible by a `check`, which can be moved."""
        last, snapshot = arm[-1], arm[-1].snapshot
        as_check = (
            snapshot is not None
            and snapshot.exit in self.replays
            and not any(
                n.regions or n.has_effect or n.snapshot not in (None, snapshot) for n in arm
            )
            and {result for node in arm for result in node.results}.isdisjoint(snapshot.values)
        )
        nodes, condition = [], fork.condition
        if as_check == (side == 0):
            nodes = [ir.Scalar([condition], [Value(PY_BOOL)], fn="invert")]
            nodes[0].origin, condition = fork.origin, nodes[0].result
        if as_check:
            otherwise = last.why if isinstance(last, ir.Exit) else None, last.origin
            check = ir.Check([condition], snapshot=snapshot, origin=fork.origin)
            check.why, check.otherwise = "no exception is raised", otherwise
            return [*nodes, check]
        fork.condition, fork.rare = condition, rare
        fork.regions = [Region(nodes=arm), Region(nodes=[ir.Break(target=fork)])]
        return [*nodes, fork]
