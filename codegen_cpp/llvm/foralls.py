"""`forall`: as a launch of its kernel, in vector steps, or one iteration at a time."""

from __future__ import annotations

import functools
from collections.abc import Sequence

from framejit import ir
from framejit.codegen_cpp.llvm.accumulators import BLOCK_STEPS, Accumulator, combine, flush_when_due
from framejit.codegen_cpp.llvm.launches import Launches
from framejit.codegen_cpp.llvm.masked_flow import MaskedFlow
from framejit.codegen_cpp.llvm.realigned_loads import RealignedRow, address_of
from framejit.codegen_cpp.llvm.reciprocals import Reciprocal
from framejit.codegen_cpp.vectorise.divergence import UNIFORM
from framejit.codegen_cpp.vectorise.function_plan import FunctionPlan
from framejit.codegen_cpp.vectorise.joined_rows import JoinedRows
from framejit.codegen_cpp.vectorise.vector_plan import (
    AlignedSteps,
    DynamicSteps,
    StaticSteps,
    VectorPlan,
    VectorStep,
    sole_terms,
)
from framejit.ir import Node, Value
from framejit.ir.ranges import range_of
from framejit.llvm.function_printer import PrinterPart, rule
from framejit.llvm.registers import (
    BOOL,
    INT32,
    INT64,
    Register,
    constant,
    integer_in,
    listed,
    spread,
)

_IDEMPOTENT = frozenset({"minimum", "maximum", "bitwise_and", "bitwise_or"})


class Foralls(PrinterPart):
    def __init__(self, plan: FunctionPlan, flow: MaskedFlow, launches: Launches) -> None:
        super().__init__(flow.printer)
        self.plan, self.flow, self.launches = plan, flow, launches
        self.lanes, self.runtime, self.scalars = flow.lanes, flow.runtime, launches.scalars

    @rule(ir.Forall)
    def forall(self, node: ir.Forall) -> None:
        kernel = self.plan.kernels.get(node)
        totals = (
            self.launches.run(kernel) if kernel else self.totals(node, "0", self.get(node.count))
        )
        steps = zip(node.results, node.reductions, node.inits, totals, strict=True)
        for result, fn, start, total in steps:
            self.values[result] = combine(self.scalars, fn, self.get(start), total)

    def totals(self, loop: ir.Forall, begin: str, end: Register) -> list[Register]:
        """Run the iterations from `begin` to `end`, and give their reductions without the inits."""
        count = end if begin == "0" else self.ops.binary("sub", end, Register(INT64, begin))
        self.runtime.charge_in_advance(loop, count)
        nested, self.lanes.in_forall = self.lanes.in_forall, True
        if plan := self.plan.vector_loops.get(loop):
            totals = _VectorLoop(self, loop, plan, begin, end.text).run()
        elif joined := self.plan.joined_rows.get(loop):
            totals = self._as_one_row(loop, joined, begin, count)
        else:
            totals = self._one_at_a_time(loop, begin, end)
        self.lanes.in_forall = nested
        return totals

    def iteration(
        self, loop: ir.Forall, nodes: Sequence[Node], terms: Sequence[Value] | None
    ) -> list[Register]:
        if terms is None:
            return self.flow.terms(loop, nodes)
        self.printer.run(nodes[:-1])
        return list(map(self.get, terms))

    def _as_one_row(
        self, loop: ir.Forall, joined: JoinedRows, begin: str, count: Register
    ) -> list[Register]:
        ops, row = self.ops, joined.row
        self.values[loop.index] = Register(INT64, begin)
        self.printer.run(loop.body.nodes[:-2])
        end = ops.binary("mul", ops.intrinsic("smax", [count, constant(0, INT64)]), joined.stride)
        end = ops.binary("sub", end, joined.stride - joined.length)
        return _VectorLoop(self, row, self.plan.vector_loops[row], "0", end.text).run()

    def _one_at_a_time(self, loop: ir.Forall, begin: str, end: Register) -> list[Register]:
        """For every lane of an enclosing vector loop, if there is one."""
        lanes, most, last = self.lanes, range_of(loop.count)[1], end.text
        accumulators = [
            Accumulator(self.scalars, fn, result.dtype, lanes.of(result), most)
            for fn, result in zip(loop.reductions, loop.results, strict=True)
        ]
        if end.lanes > 1:
            counts = self.ops.select(lanes.live(), end, constant(0, INT64))
            last = self.code.call("i64", f"llvm.vector.reduce.smax.v{end.lanes}i64", [counts.typed])
        with self.code.counting(begin, last) as text:
            index = self.values[loop.index] = Register(INT64, text)
            own = lanes.live_and(self.ops.compare("less", index, end)) if end.lanes > 1 else None
            with lanes.on(lanes.count, lanes.divergence, own or lanes.mask):
                self.runtime.charge_iteration(loop)
                terms = self.iteration(loop, loop.body.nodes, sole_terms(loop))
                for accumulator, term in zip(accumulators, terms, strict=True):
                    accumulator.add(term, own)
                flush_when_due(accumulators, text, 1)
        return [accumulator.result() for accumulator in accumulators]


class _VectorLoop:
    def __init__(
        self, foralls: Foralls, loop: ir.Forall, plan: VectorPlan, begin: str, end: str
    ) -> None:
        self.foralls, self.code, self.ops = foralls, foralls.code, foralls.ops
        self.loop, self.plan, self.begin, self.end = loop, plan, begin, end
        foralls.lanes.choose_masks(plan.item_bytes)
        self.most_steps = most = range_of(loop.count)[1] // plan.lanes
        sums = zip(loop.reductions, loop.results, plan.terms or loop.results, strict=True)
        self.accumulators = [
            Accumulator(foralls.scalars, fn, result.dtype, plan.lanes, most, across=term.dtype)
            for fn, result, term in sums
        ]

    def run(self) -> list[Register]:
        code, plan, is_one_block = self.code, self.plan, None
        with code.when(code.pure(f"icmp slt i64 {self.begin}, {self.end}")):
            self.foralls.printer.run(plan.invariants)
            if isinstance(plan.steps, StaticSteps):
                self._static_steps(plan.steps)
            elif isinstance(plan.steps, AlignedSteps):
                self._aligned_steps(plan.steps)
            else:
                self._dynamic_steps(plan.steps)
        if isinstance(plan.steps, DynamicSteps) and self.accumulators:
            is_one_block = code.pure(f"icmp slt i64 {self.end}, {BLOCK_STEPS * plan.lanes}")
        return [accumulator.result(is_one_block) for accumulator in self.accumulators]

    def _lanes_below(self, limit: int | str, lanes: int) -> Register:
        """The mask of the lanes whose number is less than `limit`, which is at most 127."""
        if (number := integer_in(limit)) is not None:
            return Register(BOOL, listed("i1", (int(k < number) for k in range(lanes))), lanes)
        bound = self.ops.cast("trunc", Register(INT64, str(limit)), self.ops.mask_dtype or INT32)
        numbers = Register(bound.dtype, listed(bound.type, range(lanes)), lanes)
        return self.ops.compare("less", numbers, bound)

    def _lanes_in_rows(self, joined: JoinedRows, index: Register) -> Register:
        code, lanes, stride = self.code, index.lanes, joined.stride
        items = ", ".join(f"i{lanes} {bits}" for bits in joined.masks(lanes))
        table = code.module.define(
            "rows", "", f" = private constant [{stride} x i{lanes}] [{items}]"
        )
        ahead = code.pure(f"add i64 {index.text}, {stride * lanes}")  # The first step starts early.
        place = code.offset(table, code.pure(f"urem i64 {ahead}, {stride}"), f"i{lanes}")
        return Register(BOOL, code.pure(f"load <{lanes} x i1>, ptr {place}, align 1"), lanes)

    def _step(self, step: VectorStep) -> None:
        foralls, plan, width = self.foralls, self.plan, step.width
        index = Register(INT64, str(step.first), width, step=1 if width > 1 else None)
        foralls.values[self.loop.index] = index
        mask = None if step.live is None else self._lanes_below(step.live, width)
        if step.skipped is not None:
            started = self.ops.binary("xor", self._lanes_below(step.skipped, width), True)
            mask = self.ops.binary("and", mask, started) if mask else started
        if isinstance(plan.steps, AlignedSteps) and plan.steps.joined:
            in_rows = self._lanes_in_rows(plan.steps.joined, index)
            mask = self.ops.binary("and", mask, in_rows) if mask else in_rows
        with foralls.lanes.on(width, plan.divergence if width > 1 else UNIFORM, mask):
            terms = foralls.iteration(self.loop, plan.body, plan.terms)
        if step.repeated is not None and not _IDEMPOTENT.issuperset(self.loop.reductions):
            mask = self.ops.binary("xor", self._lanes_below(step.repeated, width), True)
        with foralls.lanes.on(plan.lanes, UNIFORM, None):
            for accumulator, term in zip(self.accumulators, terms, strict=True):
                accumulator.add(spread(self.code, term, width), mask)

    def _slid(self, index: str, width: int, end: int | str) -> VectorStep:
        """A step that moves back if it would pass the end."""
        last = self.ops.integer("subtract", Register(INT64, str(end)), constant(width, INT64))
        first = self.ops.intrinsic("smin", [Register(INT64, index), last]).text
        return VectorStep(first, width, repeated=self.code.pure(f"sub i64 {index}, {first}"))

    def _full_steps(
        self,
        begin: str,
        end: int | str,
        slides_at: int | None = None,
        rows: Sequence[RealignedRow] = (),
    ) -> None:
        foralls, plan, lanes = self.foralls, self.plan, self.plan.lanes
        scalars, elements = foralls.scalars, foralls.flow.elements
        streamed = {
            store: self.ops.binary("icmp sge", foralls.get(self.loop.count), least).text
            for store, least in (() if slides_at else plan.streamed.items())
        }
        reciprocals = {x: Reciprocal(self.ops, foralls.get(x.arguments[1])) for x in plan.inverted}
        with self.code.counting(begin, end, lanes, copies=1) as index:
            foralls.runtime.charge_iteration(self.loop)
            scalars.inlines_library, elements.streamed = plan.inlines_library, streamed
            scalars.reciprocals = reciprocals
            for row in rows:  # Each is read where it is first needed, which spares registers.
                read = functools.cache(functools.partial(row.step, index, lanes))
                elements.realigned |= dict.fromkeys(row.neighbours.behind, read)
            self._step(
                self._slid(index, lanes, slides_at) if slides_at else VectorStep(index, lanes)
            )
            scalars.inlines_library, scalars.reciprocals, elements.streamed = False, {}, {}
            elements.realigned = {}
            if self.most_steps > BLOCK_STEPS:
                flush_when_due(self.accumulators, index, lanes)
        for test in dict.fromkeys(streamed.values()):
            with self.code.when(test):
                self.code.call("void", "llvm.x86.sse.sfence", [], "")

    def _rounded_end(self, width: int) -> str:
        return self.code.pure(f"and i64 {self.end}, {-width}")

    def _static_steps(self, steps: StaticSteps) -> None:
        count, lanes = steps.iterations, self.plan.lanes
        for step in steps.unrolled:
            self._step(step)
        if steps.slides:
            self._full_steps(self.begin, self.end, slides_at=count)
        elif count >= lanes and not steps.unrolled:
            end = count & -lanes if self.begin == "0" else self._rounded_end(lanes)
            self._full_steps(self.begin, end)
        if steps.tail:
            with self.code.when(self.code.pure(f"icmp eq i64 {self.end}, {count}")):
                for step in steps.tail:
                    self._step(step)

    def _dynamic_steps(self, steps: DynamicSteps) -> None:
        code, end, done = self.code, self.end, self._rounded_end(self.plan.lanes)
        self._full_steps(self.begin, done)
        after = code.label()
        with code.scope():
            if width := steps.sliding:
                with code.when(code.pure(f"icmp sge i64 {end}, {width}"), True):
                    with code.counting(done, end, width, copies=1) as index:
                        self._step(self._slid(index, width, end))
                    code.jump(after)
            if width := steps.narrow:
                start, done = done, self._rounded_end(width)
                with code.counting(start, done, width, copies=1) as index:
                    self._step(VectorStep(index, width))
            self._last_steps(done, steps.last)
        code.start(after)

    def _last_steps(self, begin: str, width: int) -> None:
        with self.code.counting(begin, self.end, width, copies=1) as index:
            live = self.code.pure(f"sub i64 {self.end}, {index}") if width > 1 else None
            self._step(VectorStep(index, width, live))

    def _aligned_steps(self, steps: AlignedSteps) -> None:
        """The first step starts early: two that shared a line would wait for each other."""
        code, ops, foralls, width = self.code, self.ops, self.foralls, steps.width
        begin, end = Register(INT64, self.begin), Register(INT64, self.end)
        offset = ops.integer("add", foralls.printer.size(steps.first_offset), begin)
        head = foralls.flow.elements.distance_to_boundary(steps.store, offset, width)
        start = ops.binary("add", begin, Register(INT64, head))
        rest = ops.binary("sub", end, start)
        with code.when(code.pure(f"icmp ne i64 {head}, 0")):
            live = ops.binary("add", ops.intrinsic("smin", [rest, constant(0, INT64)]), width)
            skipped = code.pure(f"sub i64 {width}, {head}")
            first = ops.binary("sub", start, width)
            self._step(VectorStep(first.text, width, live.text, skipped=skipped))
        rest = ops.intrinsic("smax", [rest, constant(0, INT64)])
        done = ops.binary("add", start, ops.binary("and", rest, -self.plan.lanes))
        if steps.realigned:
            done = self._realigned_steps(steps, start, done)
        else:
            self._full_steps(start.text, done.text)
        self._last_steps(done.text, width)

    def _realigned_steps(self, steps: AlignedSteps, start: Register, end: Register) -> Register:
        """Gives where they have ended. They leave it all if an element lies across two lines."""
        code, ops, elements = self.code, self.ops, self.foralls.flow.elements
        starts = (elements.place(x.foremost, constant(0, INT64)) for x in steps.realigned)
        addresses = (address_of(code, each.pointer) for each in dict.fromkeys(starts))
        any_bits = functools.reduce(functools.partial(ops.binary, "or"), addresses)
        odd_bytes = ops.binary("and", any_bits, steps.store.array.dtype.itemsize - 1)
        end = ops.select(ops.binary("icmp eq", odd_bytes, 0), end, start)
        with code.when(ops.binary("icmp slt", start, end).text, True):
            rows = []
            for each in steps.realigned:
                place = elements.place(each.foremost, self.foralls.printer.size(each.first_offset))
                is_read = self.foralls.get(each.condition).text if each.condition else "true"
                rows.append(RealignedRow(elements.access, each, place, start.text, is_read))
            self._full_steps(start.text, end.text, rows=rows)
        return end
