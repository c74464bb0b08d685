"""What each step of a loop repeats, and a loop that takes several steps in each of its *rounds*.

A step's *head* is its poll, its allocations and the scalars that no changing array goes into. It
runs once in a round. The rest is its *work*, which a pass may reorder across the round's steps.

The work sees no array come or go. A new array takes the buffer of one that the step before has
dropped, so the buffers only trade places, and are back in theirs after a *period* of a few steps.
While an array that would be dropped is the caller's, or a poll has shown it, a round has one step.
A round also ends before a step whose scalars would fail a check.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Mapping, Sequence

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis.coordinates import guarded_facts
from framejit.compiler.analysis.cost import library_graph, likely_trips
from framejit.compiler.passes.recurrences.copies import Copy, ends_at_its_foot
from framejit.compiler.passes.recurrences.loop_bounds import choice, is_less, least
from framejit.compiler.passes.simplify.poll_selection import is_for_pauses, is_plain_checkpoint
from framejit.ir import PY_BOOL, PY_INT, Builder, Const, Node, Value, dataflow, size_of
from framejit.ir.aliasing import Aliases
from framejit.shapes import Size

_IN_NESTS = (ir.PureScalar, ir.AnyView, ir.AtOffset, ir.If, ir.Block, ir.CountedLoop, ir.Jump)


class Unsuited(Exception):
    """Why a loop keeps to one step at a time."""


def require(condition: object, otherwise: str) -> None:
    if not condition:
        raise Unsuited(otherwise)


def has_writes(node: Node) -> bool:
    return any(child.writes for child in node.walk())


class Step:
    def __init__(self, loop: ir.For, aliases: Aliases) -> None:
        require(ends_at_its_foot(loop), "it may stop early")
        self.loop, self.aliases, self.inner = loop, aliases, dataflow.defined_within(loop)
        self.index, params = loop.index, dataflow.carried_params(loop)
        self.passed = dict(zip(params, loop.body.passed_on, strict=True))
        require(all(x.is_scalar or x.is_array for x in params), "it carries an object")
        self.facts = guarded_facts(aliases.graph)
        self.head: list[Node] = []
        self.work: list[Node] = []
        self.made: list[Value] = []  # the new arrays
        self.renamed: dict[Value, Value] = {}  # carried arrays, which a branch of the head hands on
        self.reuses: list[ir.If] = []  # such branches, which make a new array in the first steps
        self.written = {x.root for node in loop.body.walk() for x in node.writes}
        self.written -= self.inner - {*params, *(x for n in loop.body.nodes for x in n.results)}
        self.written |= {param for param in params if param.is_array}
        self._divide(loop.body.nodes[:-1])
        self.written = set(map(self.buffer_of, self.written))
        self._follow_buffers()
        self._follow_scalars()

    def buffer_of(self, array: Value) -> Value:
        return self.renamed.get(array.root, array.root)

    def _is_false_later(self, condition: Value) -> bool:
        """In any step but the first, if no poll is due."""
        node, passed = condition.node, self.passed.get(condition)
        if isinstance(node, ir.Scalar) and node.applies("bitwise_and", "bitwise_or"):
            return (any if node.fn == "bitwise_and" else all)(map(self._is_false_later, node.args))
        return isinstance(node, ir.PollDue) or (isinstance(passed, Const) and not passed.value)

    def _is_early(self, condition: Value) -> bool:
        """Whether it is the test by which `reuse_buffers` spares the arrays that others have."""
        node = condition.node
        if isinstance(node, ir.Scalar) and node.fn == "less":
            index, age = node.arguments
            return index is self.index and isinstance(age, Const)
        if isinstance(node, ir.Scalar) and node.fn == "bitwise_or":
            return all(map(self._is_early, node.arguments))
        return isinstance(node, ir.IsPublished)

    def _prepares(self, node: ir.If) -> bool:
        """Whether it does nothing but hand on arrays, after a round's first step."""
        usual = node.regions[1]
        if not node.rare or len(usual.nodes) > 1 or usual.nodes[0].target is not node:
            return False
        if not all(
            x.is_array and x in self.passed and x not in self.renamed for x in usual.passed_on
        ):
            return False
        if [type(x) for x in node.body.nodes] == [ir.Empty, ir.Break] and self._is_early(
            node.condition
        ):
            self.reuses.append(node)
        elif self.work or not self._is_false_later(node.condition):
            return False
        self.renamed.update(zip(usual.passed_on, node.results, strict=True))
        self.written.update(node.results)
        return True

    def _divide(self, nodes: list[Node]) -> None:
        is_written, from_work = self.aliases.overlap_test(self.written), set[Value]()
        for node in (node for node in nodes if not is_for_pauses(node)):
            if isinstance(node, ir.Empty) and not node.zeroed:
                self.made.append(node.result)
                self.written.add(node.result)
            elif isinstance(node, (ir.Checkpoint, ir.PollDue, ir.IsPublished)):
                require(not self.work, "it may be left in the midst of a step")
            elif isinstance(node, ir.Check):
                require(node.condition not in from_work, "it may raise")
                node = self._ahead_of_work(node)
            elif not (isinstance(node, ir.If) and self._prepares(node)):
                inside = [child for child in node.walk() if not is_for_pauses(child)]
                is_plain = all(isinstance(child, (*_IN_NESTS, ir.Empty)) for child in inside)
                require(is_plain, "it may raise, or calls a library")
                require(all(map(is_for_pauses, dataflow.ways_out(node))), "it may stop early")
                operands = dataflow.movable_operands(node)
                read = [x for child in inside for x in child.reads]
                if (
                    dataflow.contains(node, ir.Write, ir.Empty)
                    or not from_work.isdisjoint(operands)
                    or any(x.root in self.inner or is_written(x) for x in read)
                ):
                    self._add_work(node)
                    from_work.update(node.results)
                    continue
            require(from_work.isdisjoint(node.args), "the size of an array depends on the data")
            self.head.append(node)
        require(from_work.isdisjoint(self.passed.values()), "it keeps a total of its arrays")

    def _ahead_of_work(self, check: ir.Check) -> ir.Check:
        """If it fails there, CPython replays the whole step."""
        if not self.work:
            return check
        for node in self.head:
            if is_plain_checkpoint(node):
                snapshot, origin = node.snapshot, check.origin
                return ir.Check(check.args, snapshot=snapshot, origin=origin, **check.attrs)
        raise Unsuited("it may raise")

    def _add_work(self, node: Node) -> None:
        in_nests = set(dataflow.walk(x for x in node.walk() if isinstance(x, ir.Forall)))
        for child in node.walk():
            # Outside a nest such a function is the C library's, whose last bit may differ.
            require(child in in_nests or not library_graph(child), "it has a costly scalar")
            require(child in in_nests or not isinstance(child, ir.Empty), "it makes arrays")
            if isinstance(child, ir.Forall):
                require(not child.transaction and not child.irregular, "its work is irregular")
            if isinstance(child, ir.AtOffset):
                is_plain = child.array.dtype == child.array.root.dtype
                require(is_plain, "it views an array as another dtype")
            elif child.regions:
                require(all(x.is_scalar for x in child.results), "it picks its arrays as it goes")
        self.work.append(node)

    def _follow_buffers(self) -> None:
        arrays = {param: passed for param, passed in self.passed.items() if param.is_array}
        # Whose buffer each has in the next step.
        self.following = {self.buffer_of(x): self.buffer_of(y) for x, y in arrays.items()}
        buffers, kept = [*self.following, *self.made], list(self.following.values())
        are_whole = all(x.root is x and x.type == param.type for param, x in arrays.items())
        are_whole = are_whole and len(set(kept)) == len(kept) and set(kept) <= set(buffers)
        require(are_whole, "its arrays do more than trade places")
        dropped = [buffer for buffer in buffers if buffer not in kept]
        for new in sorted(self.made, key=lambda new: new not in dropped):
            alike = [x for x in dropped if x.type == new.type]
            require(alike, "its arrays change their shapes")
            self.following[new] = new if new in alike else alike[0]
            dropped.remove(self.following[new])
        self.cycles = {x: dataflow.reachable([x], lambda y: [self.following[y]]) for x in buffers}
        self.period = math.lcm(*map(len, self.cycles.values()))
        require(self.period <= tuning.MAX_STEP_PERIOD, "too many of its arrays trade places")
        renewed = {*self.made, *(node.result for node in self.reuses)}
        self.dropped = [x for x in arrays if not renewed.isdisjoint(self.cycles[self.buffer_of(x)])]
        used = {x.array.root for x in dataflow.walk(self.work) if isinstance(x, ir.AtOffset)}
        donors = {x for node in self.reuses for x in node.regions[1].passed_on}
        require(used.intersection(self.renamed) <= donors, "it reads a spare array")
        for root in used:
            others = (x for x in self.written if x is not self.buffer_of(root))
            require(not self.aliases.any_overlap([root], others), "its arrays may overlap")

    def _follow_scalars(self) -> None:
        self.varying = {self.index, *self.passed}
        for node in self.head:
            if isinstance(node, ir.PollDue) or not self.varying.isdisjoint(
                dataflow.movable_operands(node)
            ):
                self.varying.update(node.results)
        self.varying = {value for value in self.varying if value.is_scalar}
        types = (x.array.symbols for x in self.passed if x.is_array)
        require(all(map(self.varying.isdisjoint, types)), "its arrays change their shapes")
        used = dict.fromkeys(x for node in self.work for x in dataflow.movable_operands(node))
        # Those that the work needs, of which a round makes tables.
        self.listed = [x for x in used if x in self.varying and x is not self.index]
        wanted = {*self.listed, *(x for x in self.passed.values() if x.is_scalar)}
        changing = [x for x in self.head if isinstance(x, ir.Check) or self.varying & {*x.results}]
        self.scalars = dataflow.backward_slice(
            changing, lambda x: isinstance(x, ir.Check) or not wanted.isdisjoint(x.results)
        )
        is_pure = all(
            isinstance(node, (*_IN_NESTS, ir.Check)) for node in dataflow.walk(self.scalars)
        )
        require(is_pure, "its work depends on its polls")
        self._fixed = {x for node in self.head for x in node.results} - self.varying
        self._copies_from = Value(PY_INT).serial  # Newer values belong to copies of the work.

    def is_fixed(self, *sizes: Size) -> bool:
        """Whether they are the same throughout a round."""
        return all(
            x in self._fixed or (x not in self.inner and x.serial < self._copies_from)
            for x in shapes.free_symbols(*sizes)
        )


class Round:
    """For writing the work of its steps, which count from 0."""

    def __init__(self, b: Builder, step: Step, first: Size, count: Size, most: int) -> None:
        self.b, self.step, self.first, self.count = b, step, first, count
        self.tables = {value: b.empty(value.dtype, [most]) for value in step.listed}

    def advance(self) -> list[Value]:
        """Fills the tables, settles the count, and gives what the loop carries afterwards."""
        b, step = self.b, self.step
        moving = (x for x in step.following if len(step.cycles[x]) > 1)
        carried = [*(param for param in step.passed if param.is_scalar), *moving]
        stops: list[Node] = []

        def one_step(number: Value, values: list[Value]) -> list[Value]:
            index = b.size_value(self.first + size_of(number))
            copy = Copy(b, {step.index: index, **dict(zip(carried, values[1:], strict=True))})
            for node in step.scalars:
                if not isinstance(node, ir.Check):
                    copy.add([node])
                    continue
                with b.when(b.logical_not(*copy.get([node.condition])), rare=True):
                    stops.append(b.add(ir.Break(values)))
            for value, table in self.tables.items():
                b.add(ir.StoreAt([table, number, *copy.get([value])]))
            passed = (step.passed[x] if x.is_scalar else step.following[x] for x in carried)
            return [b.size_value(size_of(number) + 1), *copy.get(passed)]

        done, *results = b.for_loop(self.count, [b.const(0), *carried], one_step, rolled=True)
        for stop in stops:
            stop.target = done.node
        self.count = size_of(done) if stops else self.count
        after = dict(zip(carried, results, strict=True))
        return [after.get(x, x) for x in (step.renamed.get(param, param) for param in step.passed)]

    def copy(self, nodes: Sequence[Node], number: Size) -> Copy:
        """With the scalars that these nodes need in that step."""
        b = self.b
        copy = Copy(b, {self.step.index: b.size_value(self.first + number)})
        for value in dict.fromkeys(x for node in nodes for x in dataflow.movable_operands(node)):
            if value in self.tables:
                at = [self.tables[value], b.size_value(number)]
                copy.values[value] = b.emit(ir.LoadAt, at, value.type)
        return copy

    def add(
        self, nodes: Sequence[Node], number: Size, turn: int, indices: Mapping[Value, Value]
    ) -> None:
        """Some work of a step, whose number is `turn` modulo the period."""
        b, step, copy = self.b, self.step, self.copy(nodes, number)
        copy.values |= indices
        start = len(b.scope.region.nodes)
        copy.add(nodes)
        for node in dataflow.walk(b.scope.region.nodes[start:]):
            if isinstance(node, ir.AtOffset):
                node.array = step.buffer_of(node.array) if turn else node.array.root
                for _ in range(turn):
                    node.array = step.following.get(node.array, node.array)


def run_in_rounds(b: Builder, step: Step, most: int, add_work: Callable[[Round], None]) -> None:
    """`most` is a multiple of the period, so that a poll finds each array in its own buffer."""
    loop, index = step.loop, step.index
    total, b.origin = size_of(loop.count), loop.origin
    loop.trips = max(likely_trips(loop) // most, 1)
    # Only the count's bound is kept, since the rounds differ in length.
    loop.body.params[0] = b.loop_index(total)
    loop.body.params.append(index)
    loop.inits += [b.const(0)]
    loop.add_result(PY_INT)
    with b.rebuilding(loop.body):
        loop.body.nodes += step.head
        first = size_of(index)
        count = least(b, most - b.size_function("remainder", first, most), total - first)
        spared = [node.condition for node in step.reuses]
        if step.dropped:
            spared.append(
                is_less(b, first, max(len(step.cycles[step.buffer_of(x)]) for x in step.dropped))
            )
        for array in step.dropped:
            if not step.aliases.published.isdisjoint(step.aliases.origins(array)):
                spared.append(b.emit(ir.IsPublished, [array], PY_BOOL))
        if spared:
            count = choice(
                b, functools.reduce(functools.partial(b.combine, "bitwise_or"), spared), 1, count
            )
        each = Round(b, step, first, count, most)
        passed = [*each.advance(), b.size_value(first + each.count)]
        add_work(each)
        with b.when(b.logical_not(is_less(b, first + each.count, total))):
            b.jump(ir.Break, loop, passed)
        b.jump(ir.Continue, loop, passed)
