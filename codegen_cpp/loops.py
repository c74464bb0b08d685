"""Loop nests: `forall` on one lane or many, and polling for signals.

We vectorise by ourselves. The scheduler has proved what LLVM's vectoriser would have to guess, and
that one handles neither outer loops nor lanes with their own trip counts.
"""

from __future__ import annotations

from collections.abc import Sequence

from framejit.codegen_cpp import costs
from framejit.codegen_cpp.elements import ElementEmitter
from framejit.codegen_cpp.lanes import LaneEmitter
from framejit.codegen_cpp.reductions import BLOCK_STEPS, Accumulator, combine
from framejit.codegen_cpp.registers import (
    BOOL,
    FLOAT64,
    INT32,
    INT64,
    Register,
    constant,
    integer_in,
    listed,
    spread,
)
from framejit.codegen_cpp.targets import Target
from framejit.codegen_cpp.widths import (
    VectorPlan,
    can_vectorise,
    plan_vector_loop,
    power_of_two_above,
    sole_terms,
)
from framejit.codegen_cpp.writer import Module
from framejit.ir import DType, Node, Value
from framejit.ir.ranges import range_of

FUEL = 1 << 17  # estimated cycles between two polls
# Outside any `forall` these go to the C library: it is quicker for one value, and Python uses it.
_LIBM = {
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}


class LoopEmitter(ElementEmitter):
    def __init__(self, module: Module, target: Target, fastmath: bool = False) -> None:
        super().__init__(module, target, fastmath)
        self.loop_costs = costs.LoopCosts()
        self.foralls = 0  # that enclose the current point
        self.stopped = self.code.label("stopped")
        self._fuel: str | None = None
        self._polled: set[Node] = set()

    def library_emitter(self) -> LaneEmitter:
        emitter = LoopEmitter(self.module, self.target)
        emitter.foralls = 1
        return emitter

    def apply(self, fn: str, operands: Sequence[Register], dtype: DType, *rest) -> Register:  # type: ignore[no-untyped-def]
        doubles = dtype == FLOAT64 and all(operand.dtype == FLOAT64 for operand in operands)
        if fn in _LIBM and doubles and not self.foralls:
            arguments = [operand.typed for operand in operands]
            attributes = "nounwind nobuiltin willreturn memory(none)"
            return Register(dtype, self.code.call("double", _LIBM[fn], arguments, attributes))
        return super().apply(fn, operands, dtype, *rest)

    # Polling

    def _spend(self, cycles: object, poll: bool) -> None:
        code = self.code
        if self._fuel is None:
            self._fuel = code.stack("i64")
            code.at_entry(f"store i64 {FUEL}, ptr {self._fuel}")
        left = code.value(f"sub i64 {code.value(f'load i64, ptr {self._fuel}')}, {cycles}")
        code.do(f"store i64 {left}, ptr {self._fuel}")
        if poll:
            with code.when(code.value(f"icmp slt i64 {left}, 0"), False):
                code.do(f"store i64 {FUEL}, ptr {self._fuel}")
                status = code.call("i32", "fj_poll", ["ptr %context"], "nounwind cold")
                code.go_on_if(code.value(f"icmp eq i32 {status}, 0"), self.stopped)

    def before_loop(self, node: Node, count: Register | None) -> None:
        super().before_loop(node, count)
        self._polled.discard(node)
        if self.in_library or self.loop_costs.is_short(node):
            return
        if count is not None and count.lanes == 1 and self.loop_costs.is_one_pass(node):
            # Counting in each iteration would slow such a loop, so it pays in advance.
            steps = self.ops.intrinsic("smax", [count, constant(0, INT64)])
            cycles = self.ops.binary("mul", steps, self.loop_costs.iteration(node)[0])
            self._spend(cycles.text, poll=not self.foralls and not self._polled)
        else:
            self._polled.add(node)

    def each_iteration(self, node: Node) -> None:
        if node in self._polled:
            self._spend(self.loop_costs.iteration(node)[0], poll=True)

    # forall

    def emit_forall(self, node: Node) -> None:
        totals = self.forall(node, "0", self.get(node.args[0]))
        self.finish_forall(node, totals)

    def finish_forall(self, node: Node, totals: Sequence[Register]) -> None:
        steps = zip(node.results, node.attrs["reductions"], node.args[2:], totals, strict=True)
        for result, fn, start, total in steps:
            self.values[result] = combine(self, fn, self.get(start), total)

    def forall(self, node: Node, begin: str, end: Register) -> list[Register]:
        """Run the iterations from `begin` to `end`, and give their reductions without the inits."""
        self.before_loop(
            node, end if begin == "0" else self.ops.binary("sub", end, Register(INT64, begin))
        )
        self.foralls += 1
        if self.lanes == 1 and node.attrs.get("vector") and can_vectorise(node):
            plan = plan_vector_loop(node, self.target, lambda a: self.alias_classes[a.root])
            totals = self._vector_loop(node, plan, begin, end.text)
        else:
            totals = self._plain_loop(node, begin, end)
        self.foralls -= 1
        self._polled.discard(node)
        return totals

    def _terms(self, node: Node, narrow: Sequence[Value | None] = ()) -> list[Register]:
        """Run one iteration's body."""
        nodes, mask = node.regions[0].nodes, self.mask
        jumps = [jump for jump in node.regions[0].walk() if jump.target is node]
        if (terms := sole_terms(node, jumps)) is not None:
            self.run(nodes[:-1])
            self.flush_fields()
            terms = [source or term for source, term in zip(narrow or terms, terms, strict=True)]
            return [self.get(term) for term in terms]
        if node in self.plan.masked:
            places = self.meet("continue", node, node.results, track=False).places
            self.run(nodes)
        else:
            block, places = self.new_label("continue", node, node.results)
            with self.code.scope():
                self.run(nodes)
            self.code.start(block)
        self.mask = mask
        return [place.load() for place in places]

    def _flush_when_due(self, accumulators: Sequence[Accumulator], index: str, lanes: int) -> None:
        if any(accumulator.totals for accumulator in accumulators):
            bits = (BLOCK_STEPS - 1) * lanes
            position = self.code.pure(f"and i64 {index}, {bits}")
            with self.code.when(self.code.pure(f"icmp eq i64 {position}, {bits}")):
                for accumulator in accumulators:
                    accumulator.flush()

    def _plain_loop(self, node: Node, begin: str, end: Register) -> list[Register]:
        """One iteration at a time, for every lane of an enclosing vector loop if there is one."""
        most, outer, last = range_of(node.args[0])[1], self.mask, end.text
        accumulators = [
            Accumulator(self, fn, result.dtype, self.place(result).lanes, most_steps=most)
            for fn, result in zip(node.attrs["reductions"], node.results, strict=True)
        ]
        if end.lanes > 1:
            counts = self.ops.select(self.live(), end, constant(0, INT64))
            last = self.code.call("i64", f"llvm.vector.reduce.smax.v{end.lanes}i64", [counts.typed])
        with self.code.counting(begin, last) as index:
            self.values[node.regions[0].params[0]] = Register(INT64, index)
            own = None
            if end.lanes > 1:
                own = self.mask = self.live_and(
                    self.ops.compare("less", Register(INT64, index), end)
                )
            self.each_iteration(node)
            for accumulator, term in zip(accumulators, self._terms(node), strict=True):
                accumulator.add(term, own)
            self._flush_when_due(accumulators, index, 1)
        self.mask = outer
        return [accumulator.result() for accumulator in accumulators]

    def _lanes_below(self, limit: str, lanes: int) -> Register:
        """The mask of the lanes whose number is less than `limit`, which is small."""
        if (number := integer_in(limit)) is not None:
            return Register(
                BOOL, listed("i1", (int(lane < number) for lane in range(lanes))), lanes
            )
        numbers = Register(INT32, listed("i32", range(lanes)), lanes)
        return self.ops.compare(
            "less", numbers, self.ops.cast("trunc", Register(INT64, limit), INT32)
        )

    def _vector_loop(self, node: Node, plan: VectorPlan, begin: str, end: str) -> list[Register]:
        code, lanes, count = self.code, plan.lanes, plan.count
        self.choose_masks(plan.item_bytes)
        most = range_of(node.args[0])[1] // lanes
        accumulators = [
            Accumulator(
                self, fn, r.dtype, lanes, most_steps=most, across=True, narrow=n and n.dtype
            )
            for fn, r, n in zip(
                node.attrs["reductions"], node.results, plan.narrow_terms, strict=True
            )
        ]

        def step(
            first: str, width: int, mask: Register | None = None, repeated: str | None = None
        ) -> None:
            """`repeated` counts the first lanes, which an earlier step has already summed."""
            index = Register(INT64, first, width, step=1 if width > 1 else None)
            self.values[node.regions[0].params[0]] = index
            with self.on_lanes(width, plan.divergence if width > 1 else self.plan, mask):
                terms = [spread(code, term, width) for term in self._terms(node, plan.narrow_terms)]
            if repeated is not None and terms:
                mask = self.ops.binary("xor", self._lanes_below(repeated, width), True)
            with self.on_lanes(lanes, self.plan, None):
                for accumulator, term in zip(accumulators, terms, strict=True):
                    accumulator.add(term, mask)

        rest = None if count is None else max(count, 0) % lanes
        can_overlap = plan.can_repeat and count is not None and count >= lanes
        # A heavy body is compiled once: its last step moves back to end where the loop does.
        slides = bool(rest) and can_overlap and not plan.is_light
        if begin == "0" and count is not None:
            whole = str(max(count, 0) - (rest or 0))
        else:
            whole = code.pure(f"and i64 {end}, {-lanes}")
        if (
            begin == "0"
            and count is not None
            and count // lanes <= (4 if plan.is_light else not slides)
        ):
            for start in range(0, count - (rest or 0), lanes):
                step(str(start), lanes)
        elif count is None or count >= lanes:
            with code.counting(begin, end if slides else whole, lanes, unroll=False) as index:
                self.each_iteration(node)
                if slides:
                    bounds = [Register(INT64, index), constant(count - lanes, INT64)]  # type: ignore[operator]
                    first = self.ops.intrinsic("smin", bounds).text
                    step(first, lanes, repeated=code.pure(f"sub i64 {index}, {first}"))
                else:
                    step(index, lanes)
                if most > BLOCK_STEPS:
                    self._flush_when_due(accumulators, index, lanes)

        if count is None:
            self._dynamic_tail(plan, step, whole, end)
        elif rest and not slides:
            with code.when(code.pure(f"icmp eq i64 {end}, {count}")):
                width, first_left = power_of_two_above(rest), count - rest
                if width == rest:
                    step(str(first_left), width)
                elif plan.can_repeat and count >= width:
                    step(str(count - width), width, repeated=str(width - rest))
                elif plan.is_light:
                    for bit in reversed(range(rest.bit_length())):
                        if rest >> bit & 1:
                            step(str(count - rest % (2 << bit)), 1 << bit)
                else:
                    step(str(first_left), width, self._lanes_below(str(rest), width))
        return [accumulator.result() for accumulator in accumulators]

    def _dynamic_tail(self, plan: VectorPlan, step, whole: str, end: str) -> None:  # type: ignore[no-untyped-def]
        code, width = self.code, plan.native
        # A negative count must not look like a partial step.
        whole = self.ops.intrinsic("smax", [Register(INT64, whole), constant(0, INT64)]).text
        if plan.can_mask or not plan.is_light:
            width = width if plan.can_mask else min(width, 8)
            with code.counting(whole, end, width, unroll=False) as index:
                step(index, width, self._lanes_below(code.pure(f"sub i64 {end}, {index}"), width))
            return
        width = min(width, 8)
        if 1 < width < plan.lanes:
            begin, whole = whole, code.pure(f"and i64 {end}, {-width}")
            with code.counting(begin, whole, width, unroll=False) as index:
                step(index, width)
            whole = self.ops.intrinsic("smax", [Register(INT64, whole), constant(0, INT64)]).text
        with code.counting(whole, end, unroll=False) as index:
            step(index, 1)
