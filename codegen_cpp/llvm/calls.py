"""A graph's functions as native ones. See `csrc/bridge/calls.c` for how they leave.

Scalars are passed in registers, and an array or an object as its caller's reference. Results come
back in a block of the caller's, since the return value is a status.
"""

from __future__ import annotations

from framejit import ir
from framejit.codegen_cpp.llvm.crossings import Outgoing
from framejit.codegen_cpp.llvm.exits import STOPPED, Exits
from framejit.codegen_cpp.llvm.holding import is_lowered
from framejit.codegen_cpp.llvm.object_words import LAYOUTS
from framejit.compiler.analysis.cost import instructions
from framejit.ir import Graph
from framejit.ir.dataflow import contains
from framejit.llvm.function_printer import PrinterPart, rule
from framejit.llvm.registers import (
    BOOL,
    Register,
    joined,
    load_scalar,
    part_count,
    part_dtype,
    store_scalar,
)

HEAD = "define internal fastcc i32 "
_RETURNED = 0
_STACK_FLOOR = 24  # in a `Context`, in bytes
_RESULT_WORDS = 2
_CALL_CYCLES = 10


def name_of(number: int) -> str:
    return f"function.{number}"


def _parts(value: ir.Value, position: int) -> list[Register]:
    dtype = value.dtype
    return [Register(part_dtype(dtype), f"%part{position}_{k}") for k in range(part_count(dtype))]


def parameters_of(function: Graph) -> str:
    listed = ["ptr %context", "ptr %words", "ptr %constants", "ptr %results", "i64 %room"]
    for position, value in enumerate(function.inputs):
        if value.is_scalar:
            listed += [part.typed for part in _parts(value, position)]
        else:
            listed += [f"ptr %buffer{position}", f"ptr %data{position}"][: 1 + value.is_array]
    return f"({', '.join(listed)})"


class Calls(PrinterPart):
    def __init__(self, graph: Graph, exits: Exits) -> None:
        super().__init__(exits.printer)
        self.exits, self.buffers = exits, exits.outgoing.buffers
        self.runtime = exits.outgoing.runtime
        externs = (x for x in graph.body.walk() if isinstance(x, ir.Extern | ir.Unbox))
        self._binds_slots = not all(isinstance(x, ir.Call) or is_lowered(x) for x in externs)
        self._room = "%room"
        if graph.is_called:
            self._claim_slots()
        elif any(contains(node, ir.Call) for node in graph.body.nodes):
            self._room = self.runtime.call("i64", "fj_recursion_room")

    def _claim_slots(self) -> None:
        if self._binds_slots:
            place = self.code.offset("%context", LAYOUTS["slots"], "i8")
            self.code.do(f"store ptr %slots, ptr {place}")

    @rule(ir.Call)
    def call(self, node: ir.Call) -> None:
        code, buffers, runtime = self.code, self.buffers, self.runtime
        results = runtime.scratch("returned", 8 * _RESULT_WORDS * max(len(node.results), 1), 8)
        room = code.value(f"sub i64 {self._room}, {node.frames}")
        passed = ["ptr %context", "ptr %words", "ptr %constants", f"ptr {results}", f"i64 {room}"]
        for value in node.arguments:
            if value.is_scalar:
                passed += [part.typed for part in self.get(value).parts]
            else:
                passed.append(f"ptr {buffers.handle(value)}")
                passed += [f"ptr {buffers.data(value)}"] if value.is_array else []
        runtime.hand_over_fuel()
        status = code.value(f"call fastcc i32 @{name_of(node.callee)}({', '.join(passed)})")
        failed, leave = code.label(), self.exits.block(node.snapshot)
        with code.aside(failed):
            code.branch(code.value(f"icmp eq i32 {status}, {STOPPED}"), runtime.stopped, leave)
        code.go_on_if(code.value(f"icmp eq i32 {status}, {_RETURNED}"), failed)
        runtime.take_over_fuel()
        self._claim_slots()
        for position, result in enumerate(node.results):
            place = code.offset(results, _RESULT_WORDS * position)
            if result.is_scalar:
                self.values[result] = load_scalar(code, place, result.dtype)
                continue
            buffers.slots[result] = buffers.new_slot()
            with code.when(code.value(f"icmp ne ptr {buffers.handle(result)}, null"), False):
                buffers.release(result)
            code.do(f"store ptr {code.load('ptr', place)}, ptr {buffers.slots[result]}")
            if result.is_array:
                buffers.pointers[result] = code.load("ptr", place, 1)


class FunctionExits(Exits):
    """The way into a function, and those out of it."""

    def __init__(self, function: Graph, outgoing: Outgoing) -> None:
        super().__init__(outgoing)
        self.buffers, self.runtime = outgoing.buffers, outgoing.runtime
        code = self.code
        self._returning, self._unwinding = code.label("return"), code.label("unwind")
        self._status = code.stack("i32")
        for position, value in enumerate(function.inputs):
            if value.is_scalar:
                self.values[value] = joined(value.dtype, _parts(value, position))
                continue
            slot = self.buffers.slots[value] = code.stack("ptr")
            code.do(f"store ptr %buffer{position}, ptr {slot}")
            if value.is_array:
                self.buffers.pointers[value] = f"%data{position}"
        own = (x for x in function.body.walk() if not (x.regions or isinstance(x, ir.Call)))
        self._cycles = _CALL_CYCLES + instructions(own)

    def leave(self, status: object) -> None:
        self.code.do(f"store i32 {status}, ptr {self._status}")
        self.code.jump(self._unwinding)

    def charge_call(self) -> None:
        self.runtime.take_over_fuel()
        self.runtime.spend(self._cycles, polls=True)

    def unwound(self, status: str) -> object:
        """What it returns, in place of the status that a graph would have ended with."""
        return self.runtime.call("i32", "fj_unwind", f"i32 {status}", cold=True)

    @rule(ir.HasRoom)
    def has_room(self, node: ir.HasRoom) -> None:
        code, runtime = self.code, self.runtime
        self.charge_call()
        floor = code.load("ptr", runtime.field(_STACK_FLOOR))
        on_stack = code.value(f"icmp ugt ptr %results, {floor}")
        in_python = code.value("icmp sgt i64 %room, 0")
        self.values[node.result] = Register(BOOL, code.value(f"and i1 {on_stack}, {in_python}"))

    @rule(ir.Return)
    def return_(self, node: ir.Return) -> None:
        code, buffers = self.code, self.buffers
        handed_over: set[str] = set()  # the slots whose own references go to the caller
        for position, value in enumerate(node.snapshot.values):
            place = code.offset("%results", _RESULT_WORDS * position)
            if value.is_scalar:
                store_scalar(code, place, self.get(value))
                continue
            handle, slot = buffers.handle(value), buffers.slots.get(value)
            if slot in buffers.owned and slot not in handed_over:
                handed_over.add(slot)
            else:
                buffers.retain(value, handle)
            code.do(f"store ptr {handle}, ptr {place}")
            if value.is_array:
                code.do(f"store ptr {buffers.data(value)}, ptr {code.offset(place, 1)}")
        for slot in sorted(handed_over):
            code.do(f"store ptr null, ptr {slot}")
        code.jump(self._returning)

    def finish(self) -> None:
        super().finish()
        code, runtime, count = self.code, self.runtime, len(self.buffers.owned)
        code.at_top(f"%slots = alloca [{count} x ptr]")
        code.at_entry(f"store [{count} x ptr] zeroinitializer, ptr %slots")

        def end(status: object) -> None:
            if count:  # Most have been freed by now.
                words = f"<{count} x i64>"
                held = code.value(f"load {words}, ptr %slots, align 8")
                bits = code.call("i64", f"llvm.vector.reduce.or.v{count}i64", [f"{words} {held}"])
                with code.when(code.value(f"icmp ne i64 {bits}, 0")):
                    runtime.call("void", "fj_release_all", "ptr %slots", f"i64 {count}")
            code.end(f"ret i32 {status}")

        with code.aside(self._returning):
            runtime.hand_over_fuel()
            end(_RETURNED)
        with code.aside(self._unwinding):
            end(self.unwound(code.load("i32", self._status)))
