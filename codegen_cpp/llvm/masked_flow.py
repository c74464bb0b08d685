"""Control flow on many lanes: under masks where they disagree, and else by real branches.

A masked jump does not branch. It records its lanes and their values at its target, and the code
goes on with the lanes that are left. Idle lanes compute garbage, which is harmless; but whatever
touches memory without a mask, or loops, runs only if some lane is live.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from framejit import ir
from framejit.codegen_cpp.llvm.elements import Elements
from framejit.codegen_cpp.llvm.lane_state import LaneState
from framejit.codegen_cpp.llvm.runtime_calls import Runtime
from framejit.codegen_cpp.vectorise.divergence import UNIFORM
from framejit.ir import DType, Node, Value, captures
from framejit.ir.dataflow import carried_params
from framejit.llvm.branches import Branches
from framejit.llvm.function_printer import PrinterPart, rule
from framejit.llvm.registers import (
    BOOL,
    INT64,
    Register,
    Variable,
    constant,
    from_memory,
    joined,
    load_scalar,
    memory_type,
    part_dtype,
    spread,
    store_scalar,
    to_memory,
)


class _Meeting(NamedTuple):
    """The lanes that have jumped to one place so far, and their values."""

    variables: list[Variable]
    lanes: Variable | None
    overwriter: Node | None  # a jump that no other can precede, so it need not keep other lanes


class MaskedFlow(PrinterPart):
    def __init__(
        self, branches: Branches, lanes: LaneState, elements: Elements, runtime: Runtime
    ) -> None:
        super().__init__(branches.printer)
        self.branches, self.lanes, self.elements, self.runtime = branches, lanes, elements, runtime
        self._meetings: dict[tuple[type[ir.Jump], Node], _Meeting] = {}

    def _is_masked(self, node: Node) -> bool:
        return node in self.lanes.divergence.masked

    @rule(ir.Jump)
    def jump(self, node: ir.Jump) -> None:
        if isinstance(node, ir.Continue):
            self.elements.forward_stores(node.target)
        if self._is_masked(node.target):
            meeting = self._meetings[type(node), node.target]
            self._send(meeting, node.values, node is meeting.overwriter)
        else:
            self.branches.jump(node)

    @rule(ir.Unreachable)
    def unreachable(self, node: ir.Unreachable) -> None:
        """No lane gets here, but masked code that follows may."""
        if self.lanes.count == 1:
            self.branches.unreachable(node)

    @rule(ir.Block)
    def block(self, node: ir.Block) -> None:
        if not self._is_masked(node):
            return self.branches.block(node)
        with self._masked(node):
            self.printer.run(node.body.nodes)

    @rule(ir.If)
    def branch(self, node: ir.If) -> None:
        lanes, condition = self.lanes, self.get(node.condition)
        if not self._is_masked(node):
            if condition.lanes > 1:  # An optional arm, which is taken if all the lanes ask for it.
                refused = self.ops.any_lane(lanes.live_and(self.ops.binary("xor", condition, True)))
                condition = self.ops.binary("xor", Register(BOOL, refused), True)
            return self.branches.branch_on(condition, node)
        then, otherwise = (region.nodes for region in node.regions)
        taken = lanes.live_and(condition)
        with self._masked(node) as meeting:
            self._run_if_live(lanes.live_and(self.ops.binary("xor", condition, True)), otherwise)
            if node in lanes.divergence.lane_by_lane:
                with self.code.when(self.ops.any_lane(taken), False):
                    self._lane_by_lane(node, taken, meeting)
            else:
                self._run_if_live(taken, then, node.rare)

    @rule(ir.SerialLoop)
    def loop(self, node: ir.SerialLoop) -> None:
        if self._is_masked(node):
            return self._masked_loop(node)
        self.branches.enter(node)
        if isinstance(node, ir.For):
            self.elements.start_forwarding(node)
            self.runtime.charge_in_advance(node, self.get(node.count))
        with self.branches.iterations(node, self.elements.plan.copies.get(node)):
            self.runtime.charge_iteration(node)
            self.printer.run(node.body.nodes)

    def terms(self, loop: ir.Forall, nodes: Sequence[Node]) -> list[Register]:
        """Run one iteration that has several ways to end."""
        mask = self.lanes.mask
        if self._is_masked(loop):
            variables = self._meet(ir.Continue, loop, loop.results, track=False).variables
            self.printer.run(nodes)
        else:
            variables = self._run_to(ir.Continue, loop, nodes)
        self.lanes.mask = mask
        return [variable.load() for variable in variables]

    def _run_to(self, kind: type[ir.Jump], target: Node, nodes: Sequence[Node]) -> list[Variable]:
        label = self.branches.new_label(kind, target, target.results)
        self.branches.run_scoped(nodes)
        self.code.start(label.block)
        return [self.branches.receivers.variables[result] for result in target.results]

    def _run_if_live(self, mask: Register, nodes: Sequence[Node], rare: bool = False) -> None:
        self.lanes.mask = mask
        if (rare and len(nodes) > 1) or nodes[0] in self.lanes.divergence.skippable:
            with self.code.when(self.ops.any_lane(mask), False if rare else None):
                self.printer.run(nodes)
        else:
            self.printer.run(nodes)

    def _meet(
        self, kind: type[ir.Jump], node: Node, values: Sequence[Value], track: bool
    ) -> _Meeting:
        divergence = self.lanes.divergence
        first = next((j for j in divergence.jumps.get(node, ()) if isinstance(j, kind)), None)
        if first in divergence.repeated or (kind is ir.Break and isinstance(node, ir.SerialLoop)):
            first = None
        arrived = self.lanes.variable(BOOL, self.lanes.count) if track else None
        if arrived:
            arrived.store(constant(False, BOOL))
        variables = list(map(self.lanes.variable_for, values))
        meeting = self._meetings[kind, node] = _Meeting(variables, arrived, first)
        return meeting

    def _send(self, meeting: _Meeting, values: Sequence[Value], overwrite: bool = False) -> None:
        mask = self.lanes.live()
        for variable, value in zip(meeting.variables, map(self.get, values), strict=True):
            keeps = variable.lanes > 1 and not overwrite
            variable.store(self.ops.select(mask, value, variable.load()) if keeps else value)
        if arrived := meeting.lanes:
            arrived.store(mask if overwrite else self.ops.binary("or", arrived.load(), mask))

    def _bind(self, values: Sequence[Value], meeting: _Meeting) -> None:
        for value, variable in zip(values, meeting.variables, strict=True):
            self.values[value] = variable.load()

    @contextlib.contextmanager
    def _masked(self, node: Node) -> Iterator[_Meeting]:
        entry, escaped = self.lanes.mask, node in self.lanes.divergence.escaped
        meeting = self._meet(ir.Break, node, node.results, escaped)
        yield meeting
        self.lanes.mask = meeting.lanes.load() if meeting.lanes else entry
        self._bind(node.results, meeting)
        if escaped:
            self._run_if_live(self.lanes.live(), self.printer.take_rest())

    def _masked_loop(self, node: ir.SerialLoop) -> None:
        code, ops, lanes, parameters = self.code, self.ops, self.lanes, carried_params(node)
        with self._masked(node) as finished:
            again = self._meet(ir.Continue, node, parameters, track=True)
            assert again.lanes is not None
            self._send(again, node.inits, overwrite=True)
            counter, header, after = Variable(code, INT64), code.label("loop"), code.label()
            counter.store(constant(0, INT64))
            code.start(header)
            with code.scope():
                lanes.mask = live = again.lanes.load()
                again.lanes.store(constant(False, BOOL))
                self._bind(parameters, again)
                if isinstance(node, ir.For):
                    index = self.values[node.index] = counter.load()
                    counter.store(ops.binary("add", index, 1))
                    inside = ops.compare("less", index, self.get(node.count))
                    lanes.mask = lanes.live_and(ops.binary("xor", inside, True))
                    self._send(finished, parameters)
                    lanes.mask = ops.binary("and", live, inside)
                    code.go_on_if(ops.any_lane(lanes.mask), after, None)
                self.runtime.charge_iteration(node)
                self.printer.run(node.body.nodes)
                code.branch(ops.any_lane(again.lanes.load()), header, after)
            code.start(after)

    def _spill(self, value: Register) -> list[str]:
        cells, count = [], self.lanes.count
        for part in spread(self.code, value, count).parts:
            cells.append(self.code.stack(memory_type(part.dtype, count)))
            self.code.do(f"store {to_memory(self.code, part)}, ptr {cells[-1]}")
        return cells

    def _lane_by_lane(self, node: ir.If, taken: Register, meeting: _Meeting) -> None:
        """Run an `if`'s first arm as scalar code, once for each lane that takes it."""
        code, count, arm = self.code, self.lanes.count, ir.Block(regions=[node.body])
        outer = {v: self.values[v] for v in captures(arm) if v.is_scalar and v in self.values}
        inputs = {value: self._spill(held) for value, held in outer.items() if held.lanes > 1}
        outputs = [self._spill(variable.load()) for variable in meeting.variables]
        flags = self._spill(taken)

        def places(cells: list[str], dtype: DType) -> list[str]:
            return [code.offset(cell, lane, memory_type(dtype)) for cell in cells]

        def read(cells: list[str], dtype: DType) -> Register:
            parts = [load_scalar(code, place, part_dtype(dtype)) for place in places(cells, dtype)]
            return joined(dtype, parts)

        with (
            code.counting(0, count, copies=1) as lane,
            self.lanes.on(1, UNIFORM, None),
            code.when(read(flags, BOOL).text),
        ):
            for value, cells in inputs.items():
                self.values[value] = read(cells, value.dtype)
            results = self._run_to(ir.Break, node, node.body.nodes)
            for result, cells in zip(results, outputs, strict=True):
                pairs = zip(places(cells, result.dtype), result.load().parts, strict=True)
                for place, part in pairs:
                    store_scalar(code, place, part)
        self.values.update(outer)
        for variable, cells in zip(meeting.variables, outputs, strict=True):
            real = part_dtype(variable.dtype)
            texts = [code.load(memory_type(real, count), cell) for cell in cells]
            parts = [from_memory(code, text, real, count) for text in texts]
            variable.store(joined(variable.dtype, parts))
