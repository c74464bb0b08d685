"""Structured control flow as real branches.

The parameters and results of regions are stack variables, so that LLVM places the phi nodes.
"""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from framejit import ir
from framejit.ir import Node, Value
from framejit.ir.dataflow import carried_params, passed_values
from framejit.llvm.function_printer import FunctionPrinter, PrinterPart, rule
from framejit.llvm.registers import INT64, Register, Variable


class Receivers(PrinterPart):
    """Where each parameter or result is kept between a jump and its arrival."""

    def __init__(self, printer: FunctionPrinter) -> None:
        super().__init__(printer)
        self.variables: dict[Value, Variable] = {}

    def declare(self, receiver: Value) -> None:
        self.variables[receiver] = Variable(self.code, receiver.dtype)

    def assign(self, receivers: Sequence[Value], jump: Node) -> None:
        for receiver, value in zip(receivers, passed_values(jump), strict=True):
            self.variables[receiver].store(self.get(value))

    def bind(self, value: Value, receiver: Value) -> None:
        self.values[value] = self.variables[receiver].load()


class Label(NamedTuple):
    block: str
    receivers: Sequence[Value]


class Branches(PrinterPart):
    def __init__(self, printer: FunctionPrinter, receivers: Receivers) -> None:
        super().__init__(printer)
        self.receivers = receivers
        self._labels: dict[tuple[type[ir.Jump], Node], Label] = {}

    def new_label(self, kind: type[ir.Jump], target: Node, receivers: Sequence[Value]) -> Label:
        for receiver in receivers:
            self.receivers.declare(receiver)
        label = self._labels[kind, target] = Label(self.code.label(), receivers)
        return label

    def _bind(self, values: Sequence[Value], label: Label) -> None:
        for value, receiver in zip(values, label.receivers, strict=True):
            self.receivers.bind(value, receiver)

    def _leave(self, node: Node) -> None:
        label = self._labels[ir.Break, node]
        self.code.start(label.block)
        self._bind(node.results, label)

    def run_scoped(self, nodes: Sequence[Node]) -> None:
        with self.code.scope():
            self.printer.run(nodes)

    @rule(ir.Jump)
    def jump(self, node: ir.Jump) -> None:
        label = self._labels[type(node), node.target]
        self.receivers.assign(label.receivers, node)
        self.code.jump(label.block)

    @rule(ir.Unreachable)
    def unreachable(self, node: ir.Unreachable) -> None:
        self.code.end("unreachable")

    @rule(ir.Block)
    def block(self, node: ir.Block) -> None:
        self.new_label(ir.Break, node, node.results)
        self.run_scoped(node.body.nodes)
        self._leave(node)

    @rule(ir.If)
    def branch(self, node: ir.If) -> None:
        self.branch_on(self.get(node.condition), node)

    def branch_on(self, condition: Register, node: ir.If) -> None:
        self.new_label(ir.Break, node, node.results)
        arms = self.code.label(), self.code.label()
        self.code.branch(condition.text, *arms, False if node.rare else None)
        for arm, region in zip(arms, node.regions, strict=True):
            self.code.start(arm)
            self.run_scoped(region.nodes)
        self._leave(node)

    @rule(ir.SerialLoop)
    def loop(self, node: ir.SerialLoop) -> None:
        self.enter(node)
        with self.iterations(node):
            self.printer.run(node.body.nodes)

    def enter(self, loop: ir.SerialLoop) -> None:
        again = self.new_label(ir.Continue, loop, carried_params(loop))
        if isinstance(loop, ir.For):
            self._labels[ir.Break, loop] = Label(self.code.label(), again.receivers)
        else:
            self.new_label(ir.Break, loop, loop.results)
        self.receivers.assign(again.receivers, loop)

    @contextlib.contextmanager
    def iterations(self, loop: ir.SerialLoop, copies: int | None = None) -> Iterator[None]:
        """Around the body of a loop that has been entered. LLVM unrolls a `for` to `copies`."""
        code, again = self.code, self._labels[ir.Continue, loop]
        if isinstance(loop, ir.For):
            with code.counting(0, self.get(loop.count).text, copies=copies) as index:
                self.values[loop.index] = Register(INT64, index)
                self._bind(again.receivers, again)
                with code.scope():
                    yield
                code.start(again.block)
        else:
            with code.scope():
                code.start(again.block)
                self._bind(again.receivers, again)
                yield
        self._leave(loop)
