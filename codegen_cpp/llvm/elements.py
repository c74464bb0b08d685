"""`load_at` and `store_at`, with what the plan saves by looking at several of them together."""

from __future__ import annotations

from collections.abc import Callable

from framejit import ir
from framejit.codegen_cpp.llvm.buffers import Buffers
from framejit.codegen_cpp.llvm.lane_access import BasePointer, LaneAccess
from framejit.codegen_cpp.llvm.lane_scalars import LaneScalars
from framejit.codegen_cpp.llvm.realigned_loads import address_of
from framejit.codegen_cpp.llvm.squares import fills_squares, load_squares, store_squares
from framejit.codegen_cpp.vectorise.function_plan import FunctionPlan
from framejit.compiler.analysis.dependence import distance
from framejit.ir import Node, Value
from framejit.llvm.function_printer import PrinterPart, rule
from framejit.llvm.registers import INT64, Register, Variable, constant, spread


class Elements(PrinterPart):
    def __init__(self, plan: FunctionPlan, scalars: LaneScalars, buffers: Buffers) -> None:
        super().__init__(scalars.printer)
        self.plan, self.scalars, self.buffers, self.lanes = plan, scalars, buffers, scalars.lanes
        self.access = LaneAccess(self.ops)
        self.streamed: dict[ir.StoreAt, str] = {}  # aligned stores, and when they bypass the cache
        # What gives a load's value, with those of its neighbours, in place of reading it.
        self.realigned: dict[ir.LoadAt, Callable[[], dict[ir.LoadAt, Register]]] = {}
        # A forwarded load's variable, and its loop's index if the first iteration must still load.
        self._forwarded: dict[ir.LoadAt, tuple[Variable, Value | None]] = {}
        self._loaded: dict[ir.LoadAt, Register] = {}  # ahead of their turn, as parts of squares

    def _memory(self, node: ir.AtOffset) -> BasePointer:
        root = node.array.root
        tag = self.code.module.alias_tag(self.plan.alias_classes[root])
        return BasePointer(self.buffers.pointers[root], tag)

    def _load(self, node: ir.LoadAt, offset: Register) -> Register:
        return self.access.load(self._memory(node), offset, node.array.dtype, self.lanes.mask)

    @rule(ir.Table)
    def table(self, node: ir.Table) -> None:
        name, index = self.scalars.table_entry(node)
        self.values[node.result] = self.access.load(
            BasePointer(name), index, node.result.dtype, None
        )

    @rule(ir.LoadAt)
    def load(self, node: ir.LoadAt) -> None:
        offset, (variable, index) = self.get(node.offset), self._forwarded.get(node, (None, None))
        if node.bits:
            flags = self._load(node, offset._replace(lanes=node.bits, step=1))
            word = self.code.pure(f"bitcast {flags.typed} to i{node.bits}")
            self.values[node.result] = Register(node.result.dtype, word)
        elif node in self.realigned:
            value, mask = self.realigned[node]()[node], self.lanes.mask
            # Like a masked load, it gives idle lanes nothing that could raise a flag.
            zeros = constant(0, value.dtype)
            self.values[node.result] = self.ops.select(mask, value, zeros) if mask else value
        elif variable is None:
            square = self.plan.square_loads.get(node)
            if square and fills_squares(offset, len(square), self.lanes.mask):
                self._load_squares(node, offset, square)
            self.values[node.result] = (
                self._loaded.pop(node) if node in self._loaded else self._load(node, offset)
            )
        else:
            if index is not None:
                with self.code.when(self.ops.binary("icmp eq", self.get(index), 0).text, False):
                    variable.store(self._load(node, offset))
            self.values[node.result] = variable.load()

    def _load_squares(self, first: ir.LoadAt, offset: Register, loads: list[ir.LoadAt]) -> None:
        gap = constant(distance(loads[0], first), INT64)
        start = self.ops.binary("add", Register(INT64, offset.text), gap)
        lowest, dtype = offset._replace(text=start.text), first.array.dtype
        values = load_squares(self.access, self._memory(first), lowest, dtype, len(loads))
        self._loaded.update(zip(loads, values, strict=True))

    def _stored(self, node: ir.StoreAt) -> Register:
        value = self.get(node.value)
        if value.lanes == 1 or value.imaginary or self.ops.target.has_mask_registers:
            return value
        # LLVM would turn a blend with the old contents into a masked store, which is slower.
        value = spread(self.code, value, value.lanes)
        return value._replace(text=self.code.pure(f"freeze {value.typed}"))

    @rule(ir.StoreAt)
    def store(self, node: ir.StoreAt) -> None:
        if not (stores := self.plan.square_stores.get(node, self.plan.records.get(node, [node]))):
            return
        offsets, values = [self.get(each.offset) for each in stores], [*map(self._stored, stores)]
        memory, mask, lowest = self._memory(node), self.lanes.mask, offsets[0]
        if node in self.streamed and mask is None:
            value = spread(self.code, values[0], lowest.lanes)
            self.access.stream(memory, lowest, value, self.streamed[node])
        elif node in self.plan.square_stores and fills_squares(lowest, len(stores), mask):
            store_squares(self.access, memory, lowest, values)
        elif len(stores) == 1 or not self.access.store_fields(memory, lowest, values, mask):
            for offset, value in zip(offsets, values, strict=True):
                self.access.store(memory, offset, value, mask)

    def place(self, node: ir.AtOffset, offset: Register) -> BasePointer:
        memory = self._memory(node)
        pointer = self.code.element(memory.pointer, offset.text, node.array.dtype.itemsize)
        return memory._replace(pointer=pointer)

    def distance_to_boundary(self, store: ir.StoreAt, offset: Register, width: int) -> str:
        """How many elements from this offset on, a vector of that width would be aligned."""
        code, size = self.code, store.array.dtype.itemsize
        address = address_of(code, self.place(store, offset).pointer)
        elements = self.ops.binary("lshr", address, size.bit_length() - 1)
        return code.pure(f"and i64 {code.pure(f'sub i64 0, {elements.text}')}, {width - 1}")

    def start_forwarding(self, loop: ir.For) -> None:
        for load, _, first_offset in self.plan.forwarded.get(loop, ()):
            variable = self.lanes.variable_for(load.result)
            if first_offset is not None:
                with self.code.when(self.ops.binary("icmp sgt", self.get(loop.count), 0).text):
                    variable.store(self._load(load, self.printer.size(first_offset)))
            self._forwarded[load] = variable, loop.index if first_offset is None else None

    def forward_stores(self, loop: Node) -> None:
        """At the end of an iteration."""
        for load, store, _ in self.plan.forwarded.get(loop, ()):
            self._forwarded[load][0].store(self.get(store.value))
