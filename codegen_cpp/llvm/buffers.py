"""The memory of arrays, and the references that keep it and Python's objects alive.

Each root and object has a *slot*, which holds one reference and is released on `free`, when it is
set again, and when the function ends. So no path, however it leaves, needs its own clean-up.
"""

from __future__ import annotations

import functools
from collections.abc import Sequence
from typing import Protocol

from framejit import ir
from framejit.codegen_cpp.llvm.lane_state import LaneState
from framejit.codegen_cpp.llvm.runtime_calls import Runtime
from framejit.ir import Const, Node, Value
from framejit.ir.dataflow import defined_within, passed_values
from framejit.llvm.branches import Receivers
from framejit.llvm.function_printer import FunctionPrinter, PrinterPart, rule
from framejit.llvm.registers import BOOL, INT64, Register, constant
from framejit.shapes import value_range

# In the order of `csrc/runtime.h`. Signs make no difference to a product that wraps.
_MATMUL_DTYPES = ["float32", "float64", "complex64", "complex128", "float16", "bool"]
_MATMUL_DTYPES += ["int8", "int16", "int32", "int64"]


class ObjectCounter(Protocol):
    """Counts references to Python's objects with no call."""

    def retain(self, handle: str) -> None: ...

    def replace(self, slot: str, handle: str) -> None: ...


class Buffers(PrinterPart):
    def __init__(self, printer: FunctionPrinter, runtime: Runtime) -> None:
        super().__init__(printer)
        self.runtime = runtime
        self.pointers: dict[Value, str] = {}  # each root's first element
        self.slots: dict[Value, str] = {}  # where each value's buffer is found; absent for none
        self.owned: set[str] = set()  # the slots that are not the caller's
        self.views: dict[Value, list[Value]] = {}  # those with a slot, by their root
        self.constants: list[object] = []
        self.counter: ObjectCounter | None = None
        self._positions: dict[int, int] = {}  # of the constants, by identity

    def new_slot(self) -> str:
        slot = self.code.name("slot")
        self.code.at_entry(f"{slot} = getelementptr ptr, ptr %slots, i64 {len(self.owned)}")
        self.owned.add(slot)
        return slot

    def handle(self, value: Value) -> str:
        """The address of its `Buffer`, or one more than that of the Python object."""
        if isinstance(value, Const):
            return self.constant(value.value)
        slot = self.slots.get(value) or self.slots.get(value.root)
        return "null" if slot is None else self.code.load("ptr", slot)

    def constant(self, item: object) -> str:
        position = self._positions.setdefault(id(item), len(self.constants))
        self.constants += [item] * (position == len(self.constants))
        place, fixed = self.code.offset("%constants", position), self.code.module.metadata("!{}")
        return self.code.pure(f"load ptr, ptr {place}, !invariant.load {fixed}")

    def data(self, array: Value, root_pointer: str | None = None) -> str:
        pointer, offset = root_pointer or self.pointers[array.root], array.array.offset
        return self.code.element(pointer, self.printer.size(offset).text, array.dtype.itemsize)

    def retain(self, value: Value, handle: str) -> None:
        if value.is_array:
            self.code.call("void", "fj_retain", [f"ptr {handle}"])
        elif self.counter:
            self.counter.retain(handle)
        else:
            self.runtime.call("void", "fj_retain_object", f"ptr {handle}")

    def replace(self, slot: str, handle: str) -> None:
        self.runtime.call("void", "fj_replace", f"ptr {slot}", f"ptr {handle}")

    def release(self, value: Value) -> None:
        for held in [value, *self.views.get(value, ())]:
            if self.slots.get(held) in self.owned:
                self.replace(self.slots[held], "null")

    def _bytes(self, root: Value) -> str:
        size = root.array.size * root.dtype.itemsize
        if value_range(size)[1] < 2**63:
            return self.printer.size(size).text
        # A product that wraps around must not look small.
        length, wrapped = Register(INT64, str(root.dtype.itemsize)), "false"
        for extent in map(self.printer.size, root.shape):
            overflows = self.ops.apply("multiply_overflows", [length, extent], INT64).text
            wrapped = self.code.pure(f"or i1 {wrapped}, {overflows}")
            length = self.ops.binary("mul", length, extent)
        return self.code.pure(f"select i1 {wrapped}, i64 {2**63 - 1}, {length.typed}")

    def allocate(self, root: Value, zeroed: bool = False) -> None:
        runtime = self.runtime
        if (size := runtime.shared.roots.on_stack.get(root)) is not None:
            self.pointers[root] = self.code.stack(f"[{size} x i8]", 32)
            # `outlining` must see that it lives from here, even if it is first used in a loop.
            self.code.do(f"; {self.pointers[root]} is new")
            return
        length = self._bytes(root)
        slot = self.slots[root] = self.new_slot()
        function = "fj_zeros" if zeroed else "fj_empty"
        self.pointers[root] = runtime.call("ptr", function, f"ptr {slot}", f"i64 {length}")
        runtime.stop_unless(f"icmp ne ptr {self.pointers[root]}, null")
        runtime.shared.is_threaded |= zeroed

    @rule(ir.Empty)
    def empty(self, node: ir.Empty) -> None:
        self.allocate(node.result, node.zeroed)

    @rule(ir.Free)
    def free(self, node: ir.Free) -> None:
        self.release(node.value)

    @rule(ir.AnyView)
    def view(self, node: ir.AnyView) -> None:
        """A view is only its type."""

    @rule(ir.Undef)
    def undefined(self, node: ir.Undef) -> None:
        if node.result.is_scalar:
            self.values[node.result] = constant(0, node.result.dtype)
        else:
            self.pointers[node.result] = "null"

    @rule(ir.IsPublished)
    def is_published(self, node: ir.IsPublished) -> None:
        is_boxed = self.code.call("i32", "fj_is_boxed", [f"ptr {self.handle(node.array)}"])
        self.values[node.result] = Register(BOOL, self.code.value(f"icmp ne i32 {is_boxed}, 0"))

    @rule(ir.Matmul)
    def product(self, node: ir.Matmul) -> None:
        code, out, arrays = self.code, node.result, (node.left, node.right, node.result)
        self.allocate(out)
        sizes = [*out.shape, node.left.shape[-1], *(s for x in arrays for s in x.array.strides)]
        if all(isinstance(size, int) for size in sizes):
            items = ", ".join(f"i64 {size}" for size in sizes)
            text = f" = private constant [{len(sizes)} x i64] [{items}]"
            layout = code.module.define("layout", "", text)
        else:
            layout = self.runtime.scratch("layout", 8 * len(sizes))
            for position, size in enumerate(map(self.printer.size, sizes)):
                code.do(f"store {size.typed}, ptr {code.offset(layout, position)}")
        dtype = f"i64 {_MATMUL_DTYPES.index(out.dtype.name.removeprefix('u'))}"
        arguments = [f"i64 {out.array.ndim}", f"ptr {layout}"]
        arguments += [f"ptr {self.data(array)}" for array in arrays]
        if node.of_bytes:
            signs = (node.left.dtype.kind == "i") + 2 * (node.right.dtype.kind == "i")
            self.runtime.call_or_stop("fj_matmul_bytes", f"i64 {signs}", *arguments)
        elif node.absorbing is None:
            self.runtime.call_or_stop("fj_matmul", dtype, *arguments)
        else:
            arguments.append(f"i64 {node.absorbing}")
            self.runtime.call_or_stop("fj_matmul_absorbing", dtype, *arguments)
        self.runtime.shared.is_threaded = True


class CountingReceivers(Receivers):
    """Scalars on lanes; and roots and objects, whose references a jump passes on."""

    def __init__(self, printer: FunctionPrinter, lanes: LaneState, buffers: Buffers) -> None:
        super().__init__(printer)
        self.lanes, self.buffers = lanes, buffers
        self._holders: dict[Value, tuple[str, str | None]] = {}  # a slot, and an array's pointer
        self._defined_within = functools.cache(defined_within)

    def declare(self, receiver: Value) -> None:
        if receiver.is_scalar:
            self.variables[receiver] = self.lanes.variable_for(receiver)
        else:
            slot = self.buffers.new_slot()
            self._holders[receiver] = slot, self.code.stack("ptr") if receiver.is_array else None

    def assign(self, receivers: Sequence[Value], jump: Node) -> None:
        code, buffers, values = self.code, self.buffers, passed_values(jump)
        moves, unchanged = [], set()
        for receiver, value in zip(receivers, values, strict=True):
            if value.is_scalar:
                self.variables[receiver].store(self.get(value))
                continue
            place, pointer = self._holders[receiver]
            if place == buffers.slots.get(value):
                unchanged.add(place)
                continue
            moves.append((place, value, buffers.handle(value)))
            if pointer:
                code.do(f"store ptr {buffers.data(value)}, ptr {pointer}")
        for _, value, handle in moves:
            slot = buffers.slots.get(value)
            if slot in buffers.owned and slot not in unchanged and self._ends(value, jump):
                unchanged.add(slot)  # It has only one reference to hand on.
                code.do(f"store ptr null, ptr {slot}")
            elif handle != "null":
                buffers.retain(value, handle)
        for place, value, handle in moves:
            (buffers if value.is_array else buffers.counter or buffers).replace(place, handle)

    def _ends(self, value: Value, jump: Node) -> bool:
        if isinstance(jump, ir.SerialLoop):
            return any(jump.inits[position] is value for position in jump.consumes)
        return value in self._defined_within(jump.target)

    def bind(self, value: Value, receiver: Value) -> None:
        if value.is_scalar:
            super().bind(value, receiver)
            return
        self.buffers.slots[value], pointer = self._holders[receiver]
        if pointer:
            self.buffers.pointers[value] = self.code.load("ptr", pointer)
