"""Makes sure that the processor's status flags are raised wherever NumPy would have warned.

Arithmetic raises them by itself. Integers do not, nor do functions that blend their special values
in, so those are tested, and a function raises the flags for its tests as it returns. One flag too
many only costs a search that finds nothing (see `framejit.float_errors`); one too few loses a
warning.
"""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence, Set

import numpy as np

from framejit import ir
from framejit.codegen_cpp.llvm.lane_state import LaneState
from framejit.float_errors.kinds import DIVIDE, INVALID, OVER
from framejit.ir import Const
from framejit.ir.ranges import range_of
from framejit.ir.types import is_narrow_float
from framejit.llvm.primitives import Primitives
from framejit.llvm.registers import FLOAT64, Register, Variable, constant, halves, literal, spread
from framejit.mathlib.constant_powers import is_few_products

# The quotients that raise each flag.
_CAUSES = {DIVIDE: (1.0, 0.0), OVER: (2.0**1000, 2.0**-1000), INVALID: (0.0, 0.0)}
_POLES = {"log": 0.0, "log2": 0.0, "log10": 0.0, "log1p": -1.0}
_ARITHMETIC = ("add", "subtract", "multiply", "divide", "sqrt", "convert")
_PLAIN_ON_COMPLEX = {"add", "subtract", "multiply", "negative", "conjugate"}
_PLAIN_ON_COMPLEX |= {"identity", "where", "complex", "convert", "bitcast"}
# Those that may give a value which is not finite without a flag.
_SILENT = frozenset({"power", "float_power", "arccosh", "arctanh", "nextafter", "spacing"})
_SILENT |= {"remainder", "fmod", "floor_divide", "logaddexp", "logaddexp2"}
_ALL = DIVIDE | OVER | INVALID


def _is_plain_product(node: ir.Scalar) -> bool:
    """Whether it is a power whose multiplications and square root raise the flags themselves."""
    exponent = node.arguments[-1]
    if node.fn != "power" or not isinstance(exponent, Const):
        return False
    return exponent.value > 0 and is_few_products(float(exponent.value))


def _may_wrap(node: ir.Scalar) -> bool:
    apply = {"add": int.__add__, "subtract": int.__sub__, "multiply": int.__mul__}[node.fn]
    (left, right), info = map(range_of, node.arguments), np.iinfo(node.result.dtype)
    corners = [apply(a, b) for a in left for b in right]
    return min(corners) < info.min or max(corners) > info.max


class StatusFlags:
    def __init__(self, ops: Primitives, lanes: LaneState, in_short_arms: Set[ir.Scalar]) -> None:
        self.code, self.ops, self.lanes, self._in_short_arms = ops.code, ops, lanes, in_short_arms
        self._cells: dict[tuple[int, bool], str] = {}  # whether to raise some kinds
        # For each type of vector, an element that is negative once a sum in its lane has wrapped.
        self._signs: dict[str, Variable] = {}

    def prepared(self, node: ir.Scalar, given: Sequence[Register]) -> list[Register]:
        """A scalar node's operands, in a form that raises the flags of live lanes and no others."""
        fn, operands = node.fn, list(given)
        if node.result.dtype.kind != "f":
            return operands
        if fn == "where":
            for k in (1, 2):
                source = node.arguments[k].node
                if source is not None and source.applies(*_ARITHMETIC):
                    operands[k] = self._fenced(operands[k])
        elif fn in ("divide", "sqrt") or fn in _SILENT:
            k = 0 if fn == "power" else -1
            operands[k] = self.lanes.ones_where_idle(operands[k])
        return operands

    def _fenced(self, x: Register) -> Register:
        """LLVM would compute it only where it is chosen, but NumPy has warned of the rest too."""
        if is_narrow_float(x.dtype):
            return x
        return self.ops.intrinsic("arithmetic.fence", [spread(self.code, x, x.lanes)])

    def test(self, node: ir.Scalar, operands: list[Register], result: Register) -> None:
        type_ = node.result.type
        if isinstance(type_, ir.ScalarType) and type_.python:
            return
        is_sum = node.flagged and node.applies("add", "subtract") and result.dtype.kind == "i"
        if is_sum and result.lanes > 1:
            if _may_wrap(node):
                self._gather_signs(node.fn, operands, result)
            return
        for condition, kinds in self._conditions(node, operands, result):
            # A branch is cheapest, but would keep LLVM from making the user's own a selection.
            branches = self.lanes.count == 1 and node not in self._in_short_arms
            self._raise_if(condition, kinds, branches)

    def _gather_signs(self, fn: str, operands: list[Register], result: Register) -> None:
        """Testing each vector would take several times as long as adding it."""
        code, ops, dtype = self.code, self.ops, result.dtype
        x, y, total = (spread(code, each, result.lanes) for each in (*operands, result))
        other = ops.binary("xor", y, total if fn == "add" else x)
        signs = ops.binary("and", ops.binary("xor", x, total), other)
        if self.lanes.mask:
            signs = ops.select(self.lanes.mask, signs, constant(0, dtype))
        while signs.lanes * dtype.itemsize > ops.target.vector_bytes:
            signs = ops.binary("or", *halves(code, signs))
        if signs.type not in self._signs:
            self._signs[signs.type] = Variable(code, dtype, signs.lanes)
        gathered = self._signs[signs.type]
        gathered.store(ops.binary("or", gathered.load(), signs))

    def _conditions(
        self, node: ir.Scalar, operands: list[Register], result: Register
    ) -> Iterator[tuple[Register, int]]:
        fn, ops, x, dtype = node.fn, self.ops, operands[0], result.dtype
        if node.flagged:
            if wraps := self._wraps(node, operands, result):
                yield wraps, OVER
        elif dtype.kind in "iu" and fn in ("floor_divide", "remainder", "fmod", "reciprocal"):
            divisor, (low, high) = operands[-1], range_of(node.arguments[-1])
            if low <= 0 <= high:
                yield ops.binary("icmp eq", divisor, 0), DIVIDE
            if fn == "floor_divide" and low <= -1 <= high:
                lowest = ops.binary("icmp eq", x, np.iinfo(divisor.dtype).min)
                yield ops.binary("and", lowest, ops.binary("icmp eq", divisor, -1)), OVER
        elif dtype.kind == "c":
            if fn not in _PLAIN_ON_COMPLEX:
                yield ops.binary("or", *map(self._is_not_finite, result.parts)), _ALL
        elif dtype.kind != "f" or is_narrow_float(dtype):
            if fn == "convert" and dtype == np.float16 and x.dtype != dtype:
                magnitude = ops.binary("and", result._replace(dtype=np.dtype(np.uint16)), 0x7FFF)
                if not (ops.target.converts_float16 and x.dtype.itemsize <= 4):
                    yield ops.binary("icmp eq", magnitude, 0x7C00), OVER
        elif fn in _POLES:
            if self.lanes.in_forall or x.dtype != FLOAT64:  # The C library's raises them itself.
                yield ops.binary("fcmp oeq", x, _POLES[fn]), DIVIDE
                yield ops.binary("fcmp olt", x, _POLES[fn]), INVALID
        elif fn in _SILENT and not _is_plain_product(node):
            yield self._is_not_finite(result), _ALL

    def _is_not_finite(self, x: Register) -> Register:
        x = spread(self.code, x, x.lanes)
        return self.ops.binary("fcmp ueq", self.ops.intrinsic("fabs", [x]), math.inf)

    def _wraps(
        self, node: ir.Scalar, operands: list[Register], result: Register
    ) -> Register | None:
        ops, fn, dtype, (x, *others) = self.ops, node.fn, result.dtype, operands
        info = np.iinfo(dtype)
        if not others:
            if dtype.kind == "u":
                return ops.binary("icmp ne", x, 0) if fn == "negative" else None
            return ops.binary("icmp eq", x, info.min)
        if not _may_wrap(node):
            return None
        (y,) = others
        is_fixed = any(isinstance(arg, Const) for arg in node.arguments)
        if fn == "multiply" and result.lanes > 1 and not (is_fixed and dtype.kind == "i"):
            # No vector unit has the wide product, so any that may be too large counts.
            sizes = [ops.convert(each, FLOAT64) for each in operands]
            size = ops.intrinsic("fabs", [ops.binary("fmul", *sizes)])
            return ops.binary("fcmp oge", size, float(info.max))
        if dtype.kind == "i":
            return ops.apply(f"{fn}_overflows", operands, dtype)
        if fn == "multiply":
            return ops.binary("icmp ne", ops.apply("multiply_high", operands, dtype), 0)
        return ops.compare("less", result, x) if fn == "add" else ops.compare("less", x, y)

    def _raise_if(self, condition: Register, kinds: int, branches: bool) -> None:
        code = self.code
        if self.lanes.mask:
            condition = self.lanes.live_and(condition)
        found = self.ops.any_lane(spread(code, condition, condition.lanes))
        if (kinds, branches) not in self._cells:
            self._cells[kinds, branches] = code.stack("i1")
            code.at_entry(f"store i1 false, ptr {self._cells[kinds, branches]}")
        cell = self._cells[kinds, branches]
        if branches:
            with code.when(found, False):
                code.do(f"store volatile i1 true, ptr {cell}")
        else:
            either = code.value(f"or i1 {code.load('i1', cell)}, {found}")
            code.do(f"store i1 {either}, ptr {cell}")

    def finish(self) -> None:
        """Once all of the function's returns have been written."""
        if not self._cells and not self._signs:
            return
        code = self.code
        cell = code.stack("double")
        with code.before_returning():
            for signs in self._signs.values():
                self._raise_if(self.ops.binary("icmp slt", signs.load(), 0), OVER, branches=False)
            for (kinds, _), flag in self._cells.items():
                with code.when(code.load("i1", flag), False):
                    for cause in (cause for kind, cause in _CAUSES.items() if kind & kinds):
                        dividend, divisor = (literal(number, FLOAT64) for number in cause)
                        code.do(f"store volatile double {divisor}, ptr {cell}")
                        unknown = code.value(f"load volatile double, ptr {cell}")
                        quotient = code.value(f"fdiv double {dividend}, {unknown}")
                        code.do(f"store volatile double {quotient}, ptr {cell}")
