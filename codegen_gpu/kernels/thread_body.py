"""Writing a nest's body for one thread, which may take several iterations at once: its lanes.

Each node is written for all lanes before the next one, so that their loads are in flight together
and neighbouring ones become a single wide access. A team runs the body in step, every thread with
the same values, and shares out the iterations of its inner `forall`s. What a thread has read or
written stays in its registers, which is how a row is read once however many passes it takes.
"""

from __future__ import annotations

import contextlib
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.hardware import GROUP_THREADS, SHARED_BYTES, VECTOR_BYTES, NeedsHost
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel_builder import ALONE, KernelBuilder, Step, Team
from framejit.codegen_gpu.kernels.nest import Nest, loops_among
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import instructions
from framejit.ir import Const, DType, Node, Region, ScalarType, Value
from framejit.ir.dataflow import carried_params, walk, ways_out
from framejit.shapes import Size

# For each value of the nest, this lane's value or size; for each region node, its copy.
Lane = dict[Any, Any]
Terms = Callable[[list[Size]], list[list[Value]]]

_RUN = 64  # terms that one accumulator takes, before it is added to another


def lanes_for(nodes: Sequence[Node], width: int, wanted: int) -> tuple[int, int]:
    """The vector width and the number of vectors that keep the code small."""
    if any(isinstance(node, (ir.SerialLoop, ir.Empty)) for node in walk(nodes)):
        return 1, 1
    room = max(tuning.GPU_UNROLLED_COST // max(instructions(nodes), 1), 1)
    while width > 2 * room:
        width //= 2
    return width, 1 << max(min(wanted, room) // width, 1).bit_length() - 1


class LaneWriter:
    def __init__(self, nest: Nest, team: Team = ALONE) -> None:
        self.b, self.nest, self.team = nest.b, nest, team
        self._versions: Counter[Value] = Counter()
        self._shared_bytes = 0
        self._repeats = False  # inside a loop whose iterations depend on each other

    def value(self, lane: Lane, value: Value) -> Value:
        return self.b.size_value(lane.get(value, value))

    def size(self, lane: Lane, value: Value) -> Size:
        return self.b.size(lane.get(value, value))

    def run(self, nodes: Sequence[Node], lanes: Sequence[Lane], team: Team = ALONE) -> None:
        b = self.b
        for node in nodes:
            if isinstance(node, ir.AnyView) or (node.results and node.results[0] in lanes[0]):
                continue
            if isinstance(node, ir.LoadAt):
                self._load(node, lanes)
            elif isinstance(node, ir.StoreAt):
                self._store(node, lanes, team)
            elif isinstance(node, ir.Forall):
                self._forall(node, lanes, team)
            elif isinstance(node, ir.Structured):
                self._control(node, lanes, team)
            elif isinstance(node, ir.Jump):
                values = [self.value(lane, arg) for lane in lanes for arg in node.values]
                b.jump(type(node), lanes[0][node.target], values)
            elif isinstance(node, ir.Unreachable):
                b.add(ir.Unreachable())
            else:
                for lane in lanes:
                    lane[node.result] = self._compute(node, lane, team)

    def _compute(self, node: Node, lane: Lane, team: Team) -> Any:
        if isinstance(node, ir.Polynomial):
            return node.as_size(lambda symbol: self.size(lane, symbol))
        if isinstance(node, gpu_ops.Subbuffer):
            return node.buffer, self.size(lane, node.start)
        if isinstance(node, ir.Empty):
            return self._allocate(node, team)
        type_ = node.result.type
        assert isinstance(type_, ScalarType)
        if isinstance(node, ir.Table):
            return self.b.table(node.values, self.value(lane, node.index), type_)
        assert isinstance(node, ir.Scalar)
        if node.fn == "identity":
            return lane.get(node.arguments[0], node.arguments[0])
        return self.b.scalar(node.fn, [self.value(lane, x) for x in node.arguments], type_)

    # Memory

    def _allocate(self, node: ir.Empty, team: Team) -> tuple[Value, Size]:
        b, size = self.b, self.nest.bytes_of(node)
        if not self.nest.is_invariant(size):
            raise NeedsHost("each iteration makes an array of another size")
        copies = GROUP_THREADS // team.size
        mine = b.divide(b.thread, team.size) if copies > 1 else 0
        if isinstance(size, int):
            units = -(-size // VECTOR_BYTES)
            if team.size == 1 and size <= tuning.GPU_PRIVATE_BYTES:
                return b.local(size, shared=False), 0
            needed = units * VECTOR_BYTES * copies
            if team.size > 1 and self._shared_bytes + needed <= SHARED_BYTES:
                self._shared_bytes += needed
                return b.local(needed, shared=True), mine * units
        with b.inside(b.host_scope):
            padded, count = b.divide_up(size, VECTOR_BYTES), b.grid * copies
            if team == self.team and node not in walk(self.nest.inner_loops):
                count = b.size_function("minimum", count, self.nest.count)
            workspace = b.empty(np.uint8, [count * padded * VECTOR_BYTES])
        return workspace, (b.group * copies + mine) * padded

    def _place(self, node: ir.AtOffset, lanes: Sequence[Lane]) -> tuple[Value, list[Size]]:
        array, offsets = node.array, []
        for lane in lanes:
            root, start = lane.get(array.root, (array.root, 0))
            start *= VECTOR_BYTES // array.dtype.itemsize
            offsets.append(start + self.size(lane, node.offset))
        return root, offsets

    def _vectors(self, offsets: Sequence[Size], dtype: DType) -> list[range]:
        """The lanes, in runs that are each one access."""
        width = VECTOR_BYTES // dtype.itemsize if dtype.kind != "c" else 1
        while width > 1 and not (
            len(offsets) % width == 0
            and all(at - offsets[k - k % width] == k % width for k, at in enumerate(offsets))
            and all(self.b.is_multiple(first, width) for first in offsets[::width])
        ):
            width //= 2
        return [range(k, k + width) for k in range(0, len(offsets), width)]

    def _key(self, node: ir.AtOffset, root: Value, offset: Size) -> tuple[Any, ...]:
        return root, self._versions[node.array.root], node.array.dtype, offset

    def _recall(self, key: tuple[Any, ...]) -> Value | None:
        return next((s.values[key] for s in self.b.scope.chain() if key in s.values), None)

    def _forget(self, node: Node) -> None:
        """Drop what is remembered of the arrays that a node writes."""
        is_written = self.b.aliases.overlap_test(self.b.aliases.changed_by(node))
        self._versions.update(filter(is_written, {a.node.array.root for a in self.nest.accesses}))

    def _load(self, node: ir.LoadAt, lanes: Sequence[Lane]) -> None:
        (root, offsets), dtype = self._place(node, lanes), node.result.dtype
        keys = [self._key(node, root, offset) for offset in offsets]
        for run in self._vectors(offsets, dtype):
            if any(self._recall(keys[k]) is None for k in run):
                values = self.b.read(root, offsets[run[0]], dtype, len(run))
                self.b.scope.values.update(zip(keys[run.start : run.stop], values, strict=True))
            for k in run:
                lanes[k][node.result] = self._recall(keys[k])

    def _store(self, node: ir.StoreAt, lanes: Sequence[Lane], team: Team) -> None:
        b, (root, offsets) = self.b, self._place(node, lanes)
        values = [self.value(lane, node.value) for lane in lanes]
        with self._exclusive(node, team), b.when(b.compare("equal", team.rank, 0)):
            for run in self._vectors(offsets, node.array.dtype):
                b.write(root, offsets[run[0]], *values[run.start : run.stop])
        for offset, value in zip(offsets, values, strict=True):
            b.scope.values[self._key(node, root, offset)] = value

    @contextlib.contextmanager
    def _exclusive(self, node: Node, team: Team) -> Iterator[None]:
        """Keep what a node writes apart from the team's other accesses to the same arrays."""
        self._forget(node)
        inside = set(node.walk()) if team.size > 1 else set()
        written = {child.array.root for child in inside if isinstance(child, ir.StoreAt)}
        others = {a.node.array.root for a in self.nest.accesses if a.node not in inside}
        contended = bool(written) and (self._repeats or self.b.aliases.any_overlap(written, others))
        if contended:
            self.b.barrier(team.size)
        yield
        if contended:
            self.b.barrier(team.size)

    # Control flow

    def _control(self, node: ir.Structured, lanes: Sequence[Lane], team: Team) -> None:
        b, inits = self.b, node.inits if isinstance(node, ir.SerialLoop) else []
        fixed = [node.condition] if isinstance(node, ir.If) else []
        fixed += [node.count] if isinstance(node, ir.For) else []
        if len(lanes) > 1 and not self._in_step(node, fixed, lanes):
            for lane in lanes:
                self._control(node, [lane], team)
            return
        args = [self.value(lanes[0], arg) for arg in fixed]
        args += [self.value(lane, arg) for lane in lanes for arg in inits]
        copy = type(node)(args, regions=[Region() for _ in node.regions], **node.attrs)
        repeats = self._repeats
        if isinstance(node, ir.SerialLoop):
            self._forget(node)
            self._repeats = True
        for old, new in zip(node.regions, copy.regions, strict=True):
            inner = [lane | {node: copy} for lane in lanes]
            index = [b.loop_index(b.size(args[0]))] if isinstance(node, ir.For) else []
            new.params += index
            for lane in inner:
                carried = [Value(param.type) for param in carried_params(node)]
                lane.update(zip(old.params, index + carried, strict=True))
                new.params += carried
            with b.inside(b.new_scope(new)):
                self.run(old.nodes, inner, team)
        self._repeats = repeats
        for lane in lanes:
            lane.update({result: copy.add_result(result.type) for result in node.results})
        b.add(copy)

    def _in_step(self, node: Node, fixed: Sequence[Value], lanes: Sequence[Lane]) -> bool:
        """Whether all lanes take the same way through a node."""
        ends = [region.nodes[-1] for region in node.regions]
        return (
            not isinstance(node, ir.Loop)
            and all(len({self.value(lane, arg) for lane in lanes}) == 1 for arg in fixed)
            and not ways_out(node)
            and all(child in ends for child in node.walk() if child.target is node)
        )

    def _forall(self, node: ir.Forall, lanes: Sequence[Lane], team: Team) -> None:
        b, nest = self.b, self.nest
        counts = {self.size(lane, node.count) for lane in lanes}
        if len(counts) > 1:
            for lane in lanes:
                self._forall(node, [lane], team)
            return
        variable, body, ends = node.index, node.body.nodes[:-1], node.body.passed_on
        deeper = max(map(nest.points, loops_among(body)), default=0)
        passes_team_on = deeper >= min(team.size, nest.trips(node) + 1)
        sharers, inner_team = (ALONE, team) if passes_team_on else (team, ALONE)

        def terms(indices: list[Size]) -> list[list[Value]]:
            inner = [[lane | {variable: index} for lane in lanes] for index in indices]
            self.run(body, [lane for group in inner for lane in group], inner_team)
            return [[self.value(lane, x) for lane in group for x in ends] for group in inner]

        count = b.size_function("maximum", counts.pop(), 0)
        width, vectors = 1, 1
        if not deeper:
            width = nest.vector_width(variable) if len(lanes) == 1 else 1
            width, vectors = lanes_for(body * len(lanes), width, max(2 * width, 8))
            if isinstance(count, int) and lanes_for(body, 1, 2) != (1, 1):
                share = count // sharers.size
                most = max(share // width, 1)
                is_unrolled = _stays_in_registers(body, share * len(lanes))
                vectors = most if is_unrolled else min(vectors, most)
            elif node.trips:  # A step that is too long would leave all to single iterations.
                while width * vectors > max(node.trips // sharers.size, 1):
                    width, vectors = (width, vectors // 2) if vectors > 1 else (width // 2, 1)
        fns = list(node.reductions) * len(lanes)
        inits = [self.value(lane, init) for lane in lanes for init in node.inits]
        starts = b.identities(fns, inits)
        with self._exclusive(node, sharers):
            only_loads = all(isinstance(each, (ir.LoadAt, ir.Polynomial)) for each in body)
            fold = _Totals(b, fns, starts, only_loads and bool(node.trips)).fold
            totals = fold(count, sharers, width, vectors, terms)
        totals = b.team_totals(sharers, fns, totals)
        places = [(lane, result) for lane in lanes for result in node.results]
        reductions = zip(places, fns, inits, starts, totals, strict=True)
        for (lane, result), fn, init, start, total in reductions:
            # A sum starts from +0.0, which makes a sum of negative zeros positive.
            is_neutral = isinstance(init, Const) and init.value == start.value and fn != "add"
            lane[result] = total if is_neutral else b.combine(fn, init, total)


def _stays_in_registers(body: Sequence[Node], copies: int) -> bool:
    """Whether a thread's part of a row is short enough to be written out whole."""
    is_short = copies <= tuning.GPU_UNROLLED_ROW_LANES
    return is_short and copies * instructions(body) <= tuning.GPU_UNROLLED_ROW_COST


class _Totals(NamedTuple):
    """The reductions of a loop, each with its identity."""

    b: KernelBuilder
    fns: Sequence[str]
    starts: Sequence[Value]
    are_partial: bool  # whether the terms are a first pass's totals, so that latency is all

    def fold(self, count: Size, team: Team, width: int, vectors: int, terms: Terms) -> list[Value]:
        """This thread's share of a loop: whole steps of all its lanes, then single iterations."""
        b, step = self.b, team.size * width * vectors

        def added(totals: Sequence[Value], indices: list[Size]) -> list[Value]:
            found = zip(*terms(indices), strict=True)
            return self._combined(totals, map(b.tree, self.fns, found))

        def whole_step(k: Size, totals: Sequence[Value]) -> list[Value]:
            return added(totals, spread(k * step, team, width, vectors))

        steps = b.divide(count, step)
        totals = self._accumulate(steps, whole_step)
        if steps * step == count:
            return totals
        first = steps * step + team.rank
        rest = b.divide(b.remainder(count, step) + team.size - 1 - team.rank, team.size)

        def all_at_once() -> list[Value]:
            """The loads are in flight together. Those beyond the end repeat the last."""
            sums, lanes = list(totals), range(width * vectors)
            indices = [first + b.size_function("minimum", k, rest - 1) * team.size for k in lanes]
            for k, found in enumerate(terms(indices)):
                counts = b.compare("less", k, rest)
                pairs = zip(self._combined(sums, found), sums, strict=True)
                sums = [b.scalar("where", [counts, *x], ScalarType(x[0].dtype)) for x in pairs]
            return sums

        if self.are_partial and width * vectors > 1:
            return b.branch(b.compare("greater", rest, 0), all_at_once, lambda: totals)
        return b.rolled(rest, totals, lambda k, sums: added(sums, [first + k * team.size]))

    def _combined(self, totals: Sequence[Value], terms: Iterable[Value]) -> list[Value]:
        return [
            term if total is start else self.b.combine(fn, total, term)
            for fn, total, term, start in zip(self.fns, totals, terms, self.starts, strict=True)
        ]

    def _accumulate(self, count: Size, step: Step) -> list[Value]:
        b, fns, starts, _ = self

        def run(first: Size, length: Size) -> list[Value]:
            return b.rolled(length, starts, lambda k, sums: step(first + k, sums))

        def add_run(k: Size, totals: Sequence[Value]) -> list[Value]:
            first = k * _RUN
            terms = run(first, b.size_function("minimum", count - first, _RUN))
            return self._combined(totals, terms)

        pairs = zip(fns, starts, strict=True)
        rounds = any(f == "add" and s.dtype.kind not in "biu" for f, s in pairs)
        if not rounds or shapes.value_range(count)[1] <= _RUN:
            return run(0, count)
        return b.rolled(b.divide_up(count, _RUN), starts, add_run)


def spread(first: Size, team: Team, width: int, vectors: int) -> list[Size]:
    """A thread's iterations, among those that its team takes from `first` on."""
    starts = (first + (vector * team.size + team.rank) * width for vector in range(vectors))
    return [start + k for start in starts for k in range(width)]
