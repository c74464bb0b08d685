"""`extern` and `unbox`: calls of Python, of the run time's routines, and of native functions."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

import numpy as np

from framejit import ir
from framejit.codegen_cpp.host import natives
from framejit.codegen_cpp.host.sites import ANY_SIZE, Site, item_for
from framejit.codegen_cpp.llvm import heap
from framejit.codegen_cpp.llvm.crossings import Crossing, Incoming
from framejit.codegen_cpp.llvm.exits import INVALID, Exits
from framejit.codegen_cpp.llvm.holding import is_lowered
from framejit.ir import Const, DType, Graph, Operand, ScalarType, Value
from framejit.ir.native import NativeFunction
from framejit.ir.types import free_symbols as symbols_of_type
from framejit.llvm.function_printer import PrinterPart, rule
from framejit.llvm.registers import INT32, INT64, constant, from_memory, memory_type
from framejit.llvm.scalars import Scalars
from framejit.shapes import free_symbols

_EXTERN_LEAVES = 1


class ExternCalls(PrinterPart):
    def __init__(self, graph: Graph, scalars: Scalars, incoming: Incoming, exits: Exits) -> None:
        super().__init__(scalars.printer)
        self.scalars, self.incoming, self.exits = scalars, incoming, exits
        self.outgoing = outgoing = exits.outgoing
        self.buffers, self.runtime = outgoing.buffers, outgoing.runtime
        self.imports: dict[NativeFunction, str] = {}
        self.heap = heap.Heap(graph, exits)

    @rule(ir.Unbox)
    def unbox(self, node: ir.Unbox) -> None:
        if is_lowered(node):
            return self.heap.print(node)
        self.call(node, site := Site(native="unbox"), [node.source])
        self.read_results(node, site)

    @rule(ir.Extern)
    def extern(self, node: ir.Extern) -> None:
        if isinstance(node.routine.function, NativeFunction):
            self._call_directly(node, node.routine.function)
        elif is_lowered(node):
            self.heap.print(node)
        else:
            self._call_routine(node, natives.native_for(node))

    def _call_routine(self, node: ir.Extern, native: natives.Native | None) -> None:
        site, values = Site(pure=node.routine.pure or node.routine.replays), node.arguments
        positions: Sequence[int] = range(len(values))
        if native:
            own = [self._converted(value, dtype) for value, dtype in native.operands]
            site.native, site.options, site.native_operands = native.name, native.options, len(own)
            self.runtime.shared.is_threaded |= native.is_threaded
            values = own + [value for value in dict.fromkeys(values) if value not in own]
            positions = list(map(values.index, node.arguments))
        site.target = natives.callable_for(node, positions, len(values))
        shortcut, number = natives.shortcut_for(node, native), len(self.outgoing.sites)
        with self._unless_done(shortcut, number, values[: site.native_operands or None]):
            self.call(node, site, values)
        self.read_results(node, site)

    @contextlib.contextmanager
    def _unless_done(
        self, shortcut: str | None, site: int, operands: Sequence[Value]
    ) -> Iterator[None]:
        if shortcut is None:
            yield
            return
        words = [f"ptr {self.buffers.handle(operands[0])}", *map(self._word, operands[1:])]
        words += ["i64 0"] * (3 - len(words))
        done = self.runtime.call("i32", shortcut, f"i64 {site}", *words)
        with self.code.when(self.code.value(f"icmp eq i32 {done}, 0"), False):
            yield

    def _word(self, value: Value) -> str:
        if not value.is_scalar:
            return "i64 " + self.code.value(f"ptrtoint ptr {self.buffers.handle(value)} to i64")
        bits = self.ops.apply("bitcast", [self.get(value)], np.dtype(f"u{value.dtype.itemsize}"))
        return self.ops.convert(bits, INT64).typed

    def _converted(self, value: Value, dtype: DType | None) -> Value:
        """A native routine reads a scalar from the site's words, even if it is a constant."""
        if dtype is None or (value.dtype == dtype and not isinstance(value, Const)):
            return value
        converted = Value(ScalarType(dtype))
        self.values[converted] = self.scalars.apply("convert", [self.get(value)], dtype)
        return converted

    def _call_directly(self, node: ir.Extern, function: NativeFunction) -> None:
        """The address comes through the table of imports, which differs between processes."""
        name = self.imports.setdefault(function, f"framejit_native_{len(self.imports)}")
        arguments = []
        for argument, dtype in zip(node.routine.args, function.parameters, strict=True):
            value = node.arguments[argument.position] if isinstance(argument, Operand) else None
            if dtype is None:
                assert value is not None
                arguments.append(f"ptr {self.buffers.data(value)}")
                continue
            given = constant(argument, dtype) if value is None else self.get(value)
            given = self.scalars.apply("convert", [given], dtype)
            # C expects the caller to have extended what is narrower than an int.
            arguments.append(self.ops.convert(given, INT32 if dtype.itemsize < 4 else dtype).typed)
        # It may block, as a receive or a wait for a device does, and needs no GIL meanwhile.
        if not node.routine.is_brief:
            self.runtime.call("void", "fj_release_gil")
        returned = "void" if function.result is None else memory_type(function.result)
        text = self.code.call(returned, name, arguments)
        if node.results and function.result is not None:
            given = from_memory(self.code, text, function.result)
            self.values[node.result] = self.scalars.apply("convert", [given], node.result.dtype)

    def call(
        self,
        node: ir.Leaves,
        site: Site,
        operands: Sequence[Value],
        function: str = "fj_extern",
        *more: str,
    ) -> None:
        """`function` is the run time's, which takes the site and then any `more`."""
        code, buffers, crossing = self.code, self.buffers, Crossing(self.outgoing, site, operands)
        measured = self.incoming.measured(node.results)
        for result in node.results:
            site.results.append(item_for(result.type, len(site.words), len(buffers.owned)))
            if not result.is_scalar:
                buffers.slots[result] = buffers.new_slot()
            if result.is_array:
                sizes = [0, 0, *result.shape, *result.array.strides]
                crossing.sizes(
                    s if measured.isdisjoint(free_symbols(s)) else ANY_SIZE for s in sizes
                )
        status = self.runtime.call("i32", function, f"i64 {crossing.write()}", *more)
        failed, leave = code.label(), self.exits.block(node.snapshot)
        with code.aside(failed):
            leaves = code.value(f"icmp eq i32 {status}, {_EXTERN_LEAVES}")
            code.branch(leaves, leave, self.runtime.stopped)
        code.go_on_if(code.value(f"icmp eq i32 {status}, 0"), failed)

    def read_results(self, node: ir.Leaves, site: Site) -> None:
        for position, result in enumerate(node.results):
            self.incoming.read(result, "%words", position)
        measured = self.incoming.measured(node.results)
        way = node.snapshot if site.pure else INVALID
        for result in node.results:
            if not measured.isdisjoint(symbols_of_type(result.type)):
                self.code.go_on_if(self.incoming.has_layout(result), self.exits.block(way))
