"""Kernels as C++, for the languages that are dialects of it.

Metal has no `goto`, so a jump out of several loops sets `leaving`, which each of them tests.
"""

from __future__ import annotations

import contextlib
import functools
import itertools
from collections.abc import Iterator, Sequence
from typing import Any, Protocol

import numpy as np

from framejit import ir
from framejit.codegen_gpu.emitters.cpp_expressions import (
    PRELUDE,
    literal,
    primitive,
    stored_type_of,
    type_of,
)
from framejit.codegen_gpu.hardware import VECTOR_BYTES
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel import Kernel, definition_of
from framejit.ir import Const, DType, Graph, Node, Value
from framejit.ir.dataflow import carried_params


class Dialect(Protocol):
    # Defines the scalar types, FUNCTION, as_type, shuffle, the atomics and the float functions.
    prelude: str
    table: str  # what comes before a constant array's type
    shared: str  # and before a shared one's
    spaces: dict[str, str]  # the qualifier of a pointer to "global", "shared" or "private" memory
    thread_id: str
    group_id: str
    barrier: str
    wave_barrier: str

    def head(self, kernel: Kernel, names: dict[Value, str]) -> list[str]:
        """The lines that open a kernel and define its parameters."""


def module(kernels: Sequence[Kernel], dialect: Dialect, aligned: bool) -> str:
    unit = _TranslationUnit(dialect, aligned)
    for kernel in kernels:
        unit.definitions.append(_FunctionWriter(unit).kernel(kernel))
    return "\n".join([dialect.prelude + PRELUDE, *unit.definitions])


class _TranslationUnit:
    def __init__(self, dialect: Dialect, aligned: bool) -> None:
        self.dialect, self.aligned = dialect, aligned
        self.definitions: list[str] = []
        self.names: dict[object, str] = {}

    def function(self, graph: Graph) -> str:
        if graph not in self.names:
            stem = "".join(c if c.isalnum() else "_" for c in graph.name.rpartition("special.")[2])
            self.names[graph] = name = f"math_{stem.strip('_')}_{len(self.names)}"
            self.definitions.append(_FunctionWriter(self).function(name, graph))
        return self.names[graph]

    def table(self, entries: Sequence[object], dtype: DType) -> str:
        text = ", ".join(literal(entry, dtype) for entry in entries)
        if text not in self.names:
            self.names[text] = name = f"table_{len(self.names)}"
            array = f"{self.dialect.table} {type_of(dtype)} {name}[]"
            self.definitions.append(f"{array} = {{{text}}};\n")
        return self.names[text]


class _FunctionWriter:
    def __init__(self, unit: _TranslationUnit) -> None:
        self.unit, self.dialect = unit, unit.dialect
        self.lines: list[str] = []
        self.top: list[str] = []
        self.depth = 1
        self.names: dict[Value, str] = {}
        self.spaces: dict[Value, str] = {}
        self._numbers = itertools.count()
        self._variables: dict[tuple[type[Node], Node], list[str]] = {}
        # The nodes that are C++ loops, each with the jumps that leave through it.
        self._loops: list[tuple[Node, dict[tuple[type[Node], Node], None]]] = []
        self._codes: dict[tuple[type[Node], Node], int] = {}

    def kernel(self, kernel: Kernel) -> str:
        self.names.update({array: f"array_{k}" for k, array in enumerate(kernel.arrays)})
        self.names.update({scalar: f"scalar_{k}" for k, scalar in enumerate(kernel.scalars)})
        head = self.dialect.head(kernel, self.names)
        self.run(kernel.body.nodes[:-1])
        return self.text(head)

    def function(self, name: str, graph: Graph) -> str:
        *nodes, end = graph.body.nodes
        assert isinstance(end, ir.Exit)
        parameters = ", ".join(f"{type_of(x.dtype)} {self.declare(x)}" for x in graph.inputs)
        self.run([*graph.prologue.nodes, *nodes])
        (result,) = end.snapshot.values
        self.line(f"return {self.get(result)};")
        return self.text([f"FUNCTION {type_of(result.dtype)} {name}({parameters}) {{"])

    def text(self, head: list[str]) -> str:
        top = ["    " + line for line in self.top + ["int leaving = 0;"] * bool(self._codes)]
        return "\n".join([*head, *top, *self.lines, "}\n"])

    def line(self, text: str) -> None:
        self.lines.append("    " * self.depth + text)

    @contextlib.contextmanager
    def braces(self, opening: str, closing: str = "") -> Iterator[None]:
        self.line(f"{opening} {{")
        self.depth += 1
        yield
        self.depth -= 1
        self.line("}" + closing)

    def declare(self, value: Value) -> str:
        self.names[value] = name = f"v{next(self._numbers)}"
        return name

    def get(self, value: Value) -> str:
        return literal(value.value, value.dtype) if isinstance(value, Const) else self.names[value]

    def define(self, value: Value, expression: str) -> None:
        self.line(f"const {type_of(value.dtype)} {self.declare(value)} = {expression};")

    def run(self, nodes: Sequence[Node]) -> None:
        write = self.write
        for node in nodes:
            write(node)

    @functools.singledispatchmethod
    def write(self, node: Node) -> None:
        raise ir.InvalidGraph(f"`{node.op}` has no place in a kernel")

    # Scalars

    @write.register
    def write_scalar(self, node: ir.Scalar) -> None:
        operands, result = [self.get(x) for x in node.arguments], node.result
        if (graph := definition_of(node)) is not None:
            text = f"{self.unit.function(graph)}({', '.join(operands[: len(graph.inputs)])})"
        else:
            text = primitive(node.fn, operands, node.arguments[-1].dtype, result.dtype)
        self.define(result, text)

    @write.register
    def write_polynomial(self, node: ir.Polynomial) -> None:
        products = (
            " * ".join([f"u64({factor % 2**64}u)", *(f"u64({self.get(x)})" for x in symbols)])
            for factor, symbols in node.products()
        )
        self.define(node.result, f"i64({' + '.join(products)})")

    @write.register
    def write_table(self, node: ir.Table) -> None:
        entries, index, dtype = node.values, self.get(node.index), node.result.dtype
        at = f"[u64({index}) < {len(entries)} ? u32({index}) : 0u]"

        def element(values: np.ndarray[Any, Any]) -> str:
            if np.isfinite(values).all():
                return self.unit.table(list(values), values.dtype) + at
            # inf and NaN have no literals, and a table's entries must be constant expressions.
            bits = values.view(f"u{values.itemsize}")
            return f"as_type<{type_of(values.dtype)}>({element(bits)})"

        if dtype.char in "fd":
            text = element(np.array(entries, dtype))
        elif dtype.kind == "c":
            numbers = np.array(entries, dtype)
            text = f"{type_of(dtype)}{{{element(numbers.real)}, {element(numbers.imag)}}}"
        else:
            text = self.unit.table(entries, dtype) + at
        self.define(node.result, text)

    @write.register
    def write_thread_id(self, node: gpu_ops.ThreadId) -> None:
        self.define(node.result, f"i64({self.dialect.thread_id})")

    @write.register
    def write_group_id(self, node: gpu_ops.GroupId) -> None:
        self.define(node.result, f"i64({self.dialect.group_id})")

    @write.register
    def write_shuffle(self, node: gpu_ops.Shuffle) -> None:
        self.define(node.result, f"shuffle({self.get(node.value)}, int({self.get(node.lane)}))")

    @write.register
    def write_ballot(self, node: gpu_ops.Ballot) -> None:
        self.define(
            node.result, f"{type_of(node.result.dtype)}(lanes_where({self.get(node.condition)}))"
        )

    @write.register
    def write_barrier(self, node: gpu_ops.Barrier) -> None:
        self.line(self.dialect.wave_barrier if node.wave else self.dialect.barrier)

    # Memory

    @write.register
    def write_local(self, node: gpu_ops.LocalBuffer) -> None:
        self.spaces[node.result] = "shared" if node.shared else "private"
        array = f"{self.declare(node.result)}[{node.size // VECTOR_BYTES}]"
        self.top.append(f"{self.dialect.shared * node.shared}Pack<u32, 4> {array};")

    def pointer(self, node: gpu_ops.KernelAccess, dtype: DType, width: int = 1) -> str:
        array, offset = node.array, node.offset
        space, type_ = self.dialect.spaces[self.spaces.get(array, "global")], stored_type_of(dtype)
        element = f"({space}{type_}*){self.names[array]} + {self.get(offset)}"
        return f"({element})" if width == 1 else f"({space}Pack<{type_}, {width}>*)({element})"

    @write.register
    def write_load(self, node: gpu_ops.KernelLoad) -> None:
        dtype, width = node.results[0].dtype, len(node.results)
        place = self.pointer(node, dtype)
        if width > 1 and self.unit.aligned:
            name = f"v{next(self._numbers)}"
            pack = f"Pack<{stored_type_of(dtype)}, {width}>"
            self.line(f"const {pack} {name} = *{self.pointer(node, dtype, width)};")
            place = f"{name}.at"
        for k, result in enumerate(node.results):
            self.define(result, f"{place}[{k}]" + " != 0" * (dtype.kind == "b"))

    @write.register
    def write_store(self, node: gpu_ops.KernelStore) -> None:
        dtype, values = node.values[0].dtype, [self.get(arg) for arg in node.values]
        if len(values) > 1 and self.unit.aligned:
            pack = f"Pack<{stored_type_of(dtype)}, {len(values)}>{{{{{', '.join(values)}}}}}"
            self.line(f"*{self.pointer(node, dtype, len(values))} = {pack};")
            return
        for k, value in enumerate(values):
            self.line(f"{self.pointer(node, dtype)}[{k}] = {value};")

    def atomic(self, node: gpu_ops.Atomic, name: str, *values: Value) -> None:
        dtype = node.result.dtype
        # Sums wrap, and maxima are of positions, so integers can all be taken as unsigned.
        plain = dtype if dtype.kind == "f" else np.dtype(f"u{dtype.itemsize}")
        operands = [f"{type_of(plain)}({self.get(x)})" for x in values]
        call = f"atomic_{name}_at({self.pointer(node, plain)}, {', '.join(operands)})"
        self.define(node.result, f"{type_of(dtype)}({call})")

    @write.register
    def write_atomic_update(self, node: gpu_ops.AtomicUpdate) -> None:
        is_shared = self.spaces.get(node.array) == "shared"
        self.atomic(node, f"shared_{node.fn}" if is_shared else node.fn, node.value)

    @write.register
    def write_compare_and_swap(self, node: gpu_ops.CompareAndSwap) -> None:
        self.atomic(node, "exchange", node.value, node.expected)

    # Control flow

    def variables(self, values: Sequence[Value], inits: Sequence[Value] = ()) -> list[str]:
        names = [f"v{next(self._numbers)}" for _ in values]
        for name, value, init in itertools.zip_longest(names, values, inits):
            start = "{}" if init is None else self.get(init)
            self.line(f"{type_of(value.dtype)} {name} = {start};")
        return names

    @contextlib.contextmanager
    def loop(self, node: Node, opening: str, closing: str = "") -> Iterator[None]:
        self._loops.append((node, {}))
        with self.braces(opening, closing):
            yield
        for jump, target in self._loops.pop()[1]:
            code = self._codes[jump, target]
            if target is self._loops[-1][0]:
                self.line(f"if (leaving == {code}) {{ leaving = 0; {jump.op}; }}")
            else:
                self.line(f"if (leaving == {code}) break;")
                self._loops[-1][1][jump, target] = None

    @write.register
    def write_jump(self, node: ir.Jump) -> None:
        key = type(node), (target := node.target)
        for name, value in zip(self._variables[key], node.values, strict=True):
            self.line(f"{name} = {self.get(value)};")
        is_last = any(node is region.nodes[-1] for region in target.regions)
        if is_last and isinstance(node, ir.Continue) == isinstance(target, ir.SerialLoop):
            return
        if target is self._loops[-1][0]:
            self.line(f"{node.op};")
            return
        self._loops[-1][1][key] = None
        self.line(f"leaving = {self._codes.setdefault(key, len(self._codes) + 1)};")
        self.line("break;")

    @write.register
    def write_unreachable(self, node: ir.Unreachable) -> None:
        self.line("// Not reached.")

    @write.register
    def write_block(self, node: ir.Block | ir.If) -> None:
        names = self._variables[ir.Break, node] = self.variables(node.results)
        ends = [region.nodes[-1] for region in node.regions]
        leaves_early = any(child.target is node and child not in ends for child in node.walk())
        with self.loop(node, "do", " while (false);") if leaves_early else contextlib.nullcontext():
            if isinstance(node, ir.Block):
                self.run(node.body.nodes)
            else:
                with self.braces(f"if ({self.get(node.condition)})"):
                    self.run(node.body.nodes)
                if node.results or node.regions[1].nodes != ends[1:] or ends[1].target is not node:
                    with self.braces("else"):
                        self.run(node.regions[1].nodes)
        self.names.update(zip(node.results, names, strict=True))

    @write.register
    def write_loop(self, node: ir.SerialLoop) -> None:
        params, opening = carried_params(node), "while (true)"
        carried = self._variables[ir.Continue, node] = self.variables(params, node.inits)
        results = carried if isinstance(node, ir.For) else self.variables(node.results)
        self._variables[ir.Break, node] = results
        if isinstance(node, ir.For):
            index, count = self.declare(node.index), self.get(node.count)
            opening = f"for (i64 {index} = 0; {index} < {count}; {index}++)"
            if node.rolled:
                self.line("#pragma unroll 1")
        with self.loop(node, opening):
            for param, name in zip(params, carried, strict=True):
                self.define(param, name)
            self.run(node.body.nodes)
        self.names.update(zip(node.results, results, strict=True))
