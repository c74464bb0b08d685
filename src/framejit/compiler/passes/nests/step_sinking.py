"""Moving a serial loop inside the vector loop whose elements it updates again and again.

In `for k: row += a[k] * b[k]`, or in a block of a time loop, each step loads and stores the same
elements. A vector of them can instead take all its steps in registers, by the same operations.

If the updates are masked, as in an escape-time iteration, there is often a mask which the elements
alone decide, and without which a step changes nothing. A vector stops once all its lanes are so.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from framejit import ir, shapes
from framejit.compiler import tuning
from framejit.compiler.analysis import cost
from framejit.compiler.analysis.strides import count_accesses
from framejit.compiler.passes.nests.nest_editing import merge_fusions
from framejit.compiler.passes.recurrences.copies import Copy
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.compiler.passes.verdicts import log_verdict
from framejit.ir import Builder, Const, Graph, Node, Region, ScalarType, Value, dataflow, size_of
from framejit.ir.aliasing import Aliases
from framejit.shapes import Size

_Cell = tuple[Value, Size]  # a root and an offset
# The operand that settles each of these. With the opposite one, it gives its other operand.
_ABSORBED_BY = {"bitwise_and": False, "logical_and": False, "bitwise_or": True, "logical_or": True}


def sink_steps(graph: Graph, loops: Sequence[tuple[Region, ir.For]]) -> None:
    """Each of the loops has one `forall`, and otherwise only scalars."""
    aliases, has_changed = Aliases(graph), False
    for region, loop in loops:
        nest = _Nest(Builder(graph), loop)
        if nest.keeps_to_its_cells(aliases) and nest.pays():
            nest.sink(region)
            has_changed = True
            log_verdict(loop, "keeps its elements in registers")
    if has_changed:
        remove_dead_code(graph)


def _cell(access: ir.AtOffset) -> _Cell:
    return access.array.root, size_of(access.offset)


def _are_same(a: Value, b: Value) -> bool:
    are_exact = isinstance(a, Const) and isinstance(b, Const) and a.dtype.kind in "biu"
    return a is b or (are_exact and a.hint == b.hint)


class _Nest:
    def __init__(self, b: Builder, loop: ir.For) -> None:
        self.b, self.loop = b, loop
        (self.inner,) = (node for node in loop.body.nodes if isinstance(node, ir.Forall))
        self.setup = [node for node in loop.body.nodes[:-1] if node is not self.inner]
        self.work = self.inner.body.nodes[:-1]
        self.accesses = [x for x in self.setup + self.work if isinstance(x, ir.AtOffset)]
        self.cells = {_cell(x): x.array for x in self.accesses if isinstance(x, ir.StoreAt)}
        # What changes with the step other than through the cells.
        self.timed = set(loop.body.params)
        for node in self.setup + self.work:
            if not self.timed.isdisjoint(node.args):
                self.timed.update(node.results)
        # A step without its accesses to the cells: what it finds in them, and what it leaves.
        self.before = {cell: Value(ScalarType(array.dtype)) for cell, array in self.cells.items()}
        self.after, self.loaded = dict(self.before), dict[Value, Value]()
        self.step: list[Node] = []
        for node in self.work:
            if isinstance(node, ir.StoreAt):
                self.after[_cell(node)] = self.loaded.get(node.value, node.value)
            elif isinstance(node, ir.LoadAt) and _cell(node) in self.cells:
                self.loaded[node.result] = self.after[_cell(node)]
            else:
                self.step.append(node)
        self.stop: tuple[Value, bool] | None = None

    def operands(self, node: Node) -> list[Value]:
        return [self.loaded.get(arg, arg) for arg in node.args]

    def keeps_to_its_cells(self, aliases: Aliases) -> bool:
        """Whether each step has the same cells, and reads nothing else that is written."""
        inner, roots = self.inner, [root for root, _ in self.cells]
        within = dataflow.defined_within(self.loop)
        is_rectangle = within.isdisjoint(shapes.free_symbols(size_of(inner.count)))
        if not is_rectangle or not 0 < len(self.cells) <= tuning.MAX_SUNK_CELLS:
            return False
        for root, offset in self.cells:
            slope, start = shapes.split_linear(offset, inner.index) or (0, 0)
            if slope != 1 or not within.isdisjoint(shapes.free_symbols(start)):
                return False
            others = [(x, at) for x, at in self.cells if aliases.may_overlap(root, x)]
            if any(x is not root or not isinstance(at - offset, int) for x, at in others):
                return False
        return all(
            x.array.dtype == self.cells[_cell(x)].dtype
            if _cell(x) in self.cells
            else not aliases.any_overlap([x.array], roots)
            for x in self.accesses
        )

    def pays(self) -> bool:
        """A vector that cannot stop must not have to wait for its own last step."""
        instructions = cost.instructions(self.work)
        if cost.instructions(self.setup) > tuning.MAX_SUNK_SETUP:
            return False
        if instructions > tuning.MAX_INLINING_BODY or count_accesses(self.inner, self.work)[1]:
            return False
        self.stop = next(self.stops(), None)
        chains = dict.fromkeys(self.before.values(), 0)
        for node in self.step:
            if late := [chains[x] for x in self.operands(node) if x in chains]:
                chains[node.result] = max(late) + cost.node_cost(node)
        longest = max(chains.get(value, 0) for value in self.after.values())
        is_light = len(self.cells) <= 2 and instructions <= tuning.LIGHT_VECTOR_BODY
        return bool(self.stop) or (is_light and longest * tuning.SUNK_CHAIN_SHARE < instructions)

    # Stopping

    def stops(self) -> Iterator[tuple[Value, bool]]:
        """The masks, each with a value, at which this step and all later ones change nothing."""
        timed = self.timed.copy()
        for node in self.step:
            if not timed.isdisjoint(self.operands(node)):
                timed.add(node.result)
        masks = [x for x in self.before.values() if x.dtype.kind == "b"]
        masks += [self.operands(node)[0] for node in self.step if node.applies("where")]
        for mask in (x for x in dict.fromkeys(masks) if x not in timed):
            for truth in (False, True):
                known = self.simplified({mask: self.b.const(truth, mask.type)})
                pairs = zip(self.before.values(), self.after.values(), strict=True)
                if all(_are_same(known.get(x, x), known.get(y, y)) for x, y in pairs):
                    yield mask, truth

    def simplified(self, known: dict[Value, Value]) -> dict[Value, Value]:
        for node in self.step:
            if isinstance(node, ir.Scalar) and node.result not in known:
                if value := self.plainly(node, [known.get(x, x) for x in self.operands(node)]):
                    known[node.result] = value
        return known

    def plainly(self, node: ir.Scalar, args: list[Value]) -> Value | None:
        """The constant or the operand that a node gives for these operands, if it is one."""
        dtype, first = node.result.dtype, args[0]
        if all(isinstance(arg, Const) for arg in args):
            return self.b.scalar(node.fn, args, ScalarType(dtype))
        if node.applies("convert", "identity"):
            return first if first.dtype == dtype else None
        if node.applies("where"):
            if isinstance(first, Const):
                return args[1 if first.value else 2]
            return args[1] if _are_same(*args[1:]) else None
        for number, other in zip(args, args[::-1], strict=True):
            if isinstance(number, Const) and number.dtype == other.dtype == dtype:
                if dtype.kind == "b" and node.fn in _ABSORBED_BY:
                    return number if bool(number.value) == _ABSORBED_BY[node.fn] else other
                if dtype.kind in "iu" and node.fn == "add" and not number.value:
                    return other
        return None

    # The new nest

    def sink(self, region: Region) -> None:
        b, loop, count = self.b, self.loop, size_of(self.loop.count)
        streams = (x for x in self.accesses if x in self.work and x.offset in self.timed)
        has_rows = any(self.inner.index in shapes.free_symbols(size_of(x.offset)) for x in streams)

        def strip(number: Value, carried: list[Value]) -> list[Value]:
            return self.add_steps(
                size_of(number) * tuning.SUNK_ROWS, length_of(size_of(number)), carried
            )

        with b.inserting(region, loop, replace=True):
            if has_rows:
                strips, length_of = b.blocks(b.size_function("maximum", count, 0), tuning.SUNK_ROWS)
                results = b.for_loop(strips, loop.inits, strip, rolled=True)
            else:
                results = b.branch(
                    b.compare("greater", count, 0),
                    lambda: self.add_steps(0, count, loop.inits),
                    lambda: loop.inits,
                )
            for new, old in zip(results, loop.results, strict=True):
                b.add(ir.Scalar([new], [old], fn="identity"))

    def add_steps(self, first: Size, count: Size, inits: list[Value]) -> list[Value]:
        """There is at least one. The loop's own variables go through them in each vector too."""
        b, loop = self.b, self.loop

        def start_step(copy: Copy, index: Value, carried: list[Value]) -> list[Value]:
            position = b.size_value(first + size_of(index))
            copy.values.update(zip(loop.body.params, [position, *carried], strict=True))
            copy.add([x for x in self.setup if x.result in self.timed])
            return copy.get(loop.body.passed_on)

        def element(column: Size) -> None:
            copy = Copy(b, {self.inner.index: b.size_value(column)})
            changing = self.timed.union(self.before.values())
            for node in self.step:
                if not changing.isdisjoint(self.operands(node)):
                    changing.add(node.result)
            copy.add([x for x in self.setup if x.result not in changing])
            self.add_nodes(copy, [x for x in self.step if x.result not in changing])
            places = [[array, b.size_value(copy.size(at))] for (_, at), array in self.cells.items()]
            olds = [b.emit(ir.LoadAt, place, ScalarType(place[0].dtype)) for place in places]

            def step(index: Value, carried: list[Value]) -> list[Value]:
                following = start_step(copy, index, carried[len(olds) :])
                copy.values.update(zip(self.before.values(), carried, strict=False))
                self.add_nodes(copy, [x for x in self.step if x.result in changing])
                news = zip(copy.get(self.after.values()), olds, strict=True)
                return [b.scalar("convert", [x], ScalarType(y.dtype)) for x, y in news] + following

            news = b.for_loop(count, olds + inits, step, rolled=True)
            if self.stop:
                mask, truth = self.stop
                self.add_stop(b.scope.region.nodes[-1], copy.values.get(mask, mask), truth)
            for place, value in zip(places, news, strict=False):
                b.add(ir.StoreAt([*place, value]))

        def variables_alone(index: Value, carried: list[Value]) -> list[Value]:
            copy = Copy(b, {})
            copy.add([x for x in self.setup if x.result not in self.timed])
            return start_step(copy, index, carried)

        merge_fusions(
            b.graph, [self.inner], b.forall(size_of(self.inner.count), element, vector=True)
        )
        return b.for_loop(count, inits, variables_alone) if inits else []

    def add_nodes(self, copy: Copy, nodes: list[Node]) -> None:
        for node in nodes:
            node.args = self.operands(node)
        copy.add(nodes)

    def add_stop(self, steps: Node, mask: Value, truth: bool) -> None:
        """It comes after the step, whose unused results may have warnings to give."""
        b, (body,) = self.b, steps.regions
        with b.inserting(body, body.nodes[-1]):
            has_settled = mask if truth else b.logical_not(mask)
            with b.when(has_settled) as branch:
                branch.is_optional = True
                b.jump(ir.Break, steps, body.passed_on)
