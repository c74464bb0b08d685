"""Scalar functions on a CPU: on many lanes, by a call if they are large, and with status flags."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import NamedTuple

from framejit import ir
from framejit.codegen_cpp.llvm.lane_state import LaneState
from framejit.codegen_cpp.llvm.reciprocals import Reciprocal
from framejit.codegen_cpp.llvm.status_flags import StatusFlags
from framejit.codegen_cpp.vectorise.divergence import library_divergence
from framejit.codegen_cpp.vectorise.function_plan import FunctionPlan
from framejit.compiler import tuning
from framejit.compiler.analysis import cost
from framejit.ir import DType, Graph
from framejit.llvm.function_printer import FunctionPrinter
from framejit.llvm.primitives import Bounds
from framejit.llvm.registers import FLOAT64, Register, spread
from framejit.llvm.scalars import Scalars

# Outside any `forall` these go to the C library: it is quicker for one value, and Python uses it.
_LIBM = {
    **{name: name for name in ("exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "cbrt")},
    **{name: name for name in ("sin", "cos", "tan", "sinh", "cosh", "tanh", "hypot")},
    **{f"arc{name}": f"a{name}" for name in ("sin", "cos", "tan", "tan2", "sinh", "cosh", "tanh")},
    "power": "pow",
}


class LibraryFunction(NamedTuple):
    name: str
    returned: str  # the type
    dtype: DType


class LaneScalars(Scalars):
    def __init__(
        self,
        printer: FunctionPrinter,
        plan: FunctionPlan,
        lanes: LaneState,
        define: Callable[[Graph, tuple[Register, ...]], LibraryFunction],
    ) -> None:
        super().__init__(printer)
        self.lanes, self._extremes, self._define = lanes, plan.extremes, define
        self.status_flags = StatusFlags(self.ops, lanes, plan.in_short_arms)
        self.inlines_library = False
        self.reciprocals: dict[ir.Scalar, Reciprocal] = {}  # for these divisions
        self._in_library = False

    def scalar(self, node: ir.Scalar) -> None:
        if extreme := self._extremes.get(node):
            result, *rest = map(self.get, extreme.operands)
            for operand in rest:
                result = self.ops.apply(extreme.fn, [result, operand], node.result.dtype)
        elif reciprocal := self.reciprocals.get(node):
            result = reciprocal.divide(self.get(node.arguments[0]))
        elif self._in_library:
            result = self.evaluate(node, [*map(self.get, node.arguments)])
        else:
            operands = self.status_flags.prepared(node, [*map(self.get, node.arguments)])
            result = self.evaluate(node, operands)
            self.status_flags.test(node, operands, result)
        self.values[node.result] = result

    def apply(
        self, fn: str, operands: Sequence[Register], dtype: DType, bounds: Bounds = (None, None)
    ) -> Register:
        if fn in _LIBM and not self.lanes.in_forall:
            if dtype == FLOAT64 and all(operand.dtype == FLOAT64 for operand in operands):
                arguments = [operand.typed for operand in operands]
                attributes = "nounwind nobuiltin willreturn memory(none)"
                return Register(dtype, self.code.call("double", _LIBM[fn], arguments, attributes))
        return super().apply(fn, operands, dtype, bounds)

    def inline(self, graph: Graph, operands: Sequence[Register]) -> Register:
        divergence = library_divergence(graph, tuple(operand.lanes > 1 for operand in operands))
        nested, self._in_library = self._in_library, True
        with self.lanes.on(self.lanes.count, divergence, self.lanes.mask):
            result = super().library(graph, operands)
        self._in_library = nested
        return result

    def library(self, graph: Graph, operands: Sequence[Register]) -> Register:
        if self.inlines_library or cost.library_size(graph) < tuning.LIBRARY_CALLED_FROM:
            return self.inline(graph, operands)
        code, lanes = self.code, max(operand.lanes for operand in operands)
        arguments = [spread(code, operand, operand.lanes) for operand in operands]
        # Garbage in an idle lane could send the function down a slow path.
        arguments = list(map(self.lanes.ones_where_idle, arguments))
        parameters, passed = [], []
        for k, x in enumerate(arguments):
            if x.text[0] == "%" or x.imaginary:  # Real constants are built into the function.
                passed += [part.typed for part in x.parts]
                x = x._replace(text=f"%x{k}", imaginary=x.imaginary and f"%y{k}")
            parameters.append(x)
        name, returned, dtype = self._define(graph, tuple(parameters))
        convention = self.ops.target.vector_convention
        text = code.pure(f"call {convention} {returned} {name}({', '.join(passed)})")
        if dtype.kind != "c":
            return Register(dtype, text, lanes)
        real, imaginary = (code.pure(f"extractvalue {returned} {text}, {k}") for k in (0, 1))
        return Register(dtype, real, lanes, imaginary)
