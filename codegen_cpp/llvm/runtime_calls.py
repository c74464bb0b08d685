"""Calling the run time, which may say to stop, and the fuel that makes long loops call it."""

from __future__ import annotations

import functools

from framejit import ir
from framejit.codegen_cpp.vectorise.function_plan import FunctionPlan
from framejit.codegen_cpp.vectorise.roots import Roots
from framejit.ir.ranges import range_of
from framejit.llvm.primitives import Primitives
from framejit.llvm.registers import INT64, Register, constant
from framejit.llvm.targets import Target
from framejit.llvm.writer import ModuleText
from framejit.structs import mutable

_FUEL = 1 << 17  # FJ_FUEL: estimated cycles between two looks for a poll
_SHARED_FUEL = 16  # in a `Context`, in bytes


@mutable
class GraphModule:
    """What the functions of one graph share."""

    target: Target
    roots: Roots
    fastmath: bool
    module: ModuleText
    is_threaded: bool = False


class Runtime:
    def __init__(self, ops: Primitives, shared: GraphModule, plan: FunctionPlan) -> None:
        self.shared, self.code, self._ops, self._charges = shared, ops.code, ops, plan.charges
        self.stopped = self.code.label("stopped")
        self._scratch: dict[str, tuple[int, int]] = {}

    def call(self, result: str, name: str, *arguments: str, cold: bool = False) -> str:
        attributes = "nounwind cold" if cold else "nounwind"
        return self.code.call(result, name, ["ptr %context", *arguments], attributes)

    def stop_unless(self, comparison: str) -> None:
        self.code.go_on_if(self.code.value(comparison), self.stopped)

    def call_or_stop(self, name: str, *arguments: str, cold: bool = False) -> None:
        self.stop_unless(f"icmp eq i32 {self.call('i32', name, *arguments, cold=cold)}, 0")

    def scratch(self, name: str, size: int, alignment: int = 64) -> str:
        """Stack space that all calls of one kind share."""
        self._scratch[name] = max((size, alignment), self._scratch.get(name, (0, 0)))
        return f"%{name}"

    def finish(self) -> None:
        """Leaves the function in the block by which it stops, for the caller to end."""
        for name, (size, alignment) in self._scratch.items():
            self.code.at_top(f"%{name} = alloca [{size} x i8], align {alignment}")
        self.code.start(self.stopped)

    def charge_in_advance(self, loop: ir.CountedLoop, count: Register) -> None:
        if (charge := self._charges.get(loop)) and charge.in_advance:
            steps = self._ops.intrinsic("smax", [count, constant(0, INT64)])
            if range_of(loop.count)[1] * charge.cycles > 2**62:
                steps = self._ops.intrinsic("smin", [steps, constant(_FUEL, INT64)])
            self.spend(self._ops.binary("mul", steps, charge.cycles).text, charge.polls)

    def charge_iteration(self, loop: ir.AnyLoop) -> None:
        if (charge := self._charges.get(loop)) and not charge.in_advance:
            self.spend(charge.cycles, charge.polls)

    def field(self, offset: int) -> str:
        """Of the context, as the pointer of a load or a store."""
        return self.code.offset("%context", offset, "i8") + self.code.module.alias_tag("context")

    @functools.cached_property
    def _fuel(self) -> str:
        cell = self.code.stack("i64")
        self.code.at_entry(f"store i64 {_FUEL}, ptr {cell}")
        return cell

    def hand_over_fuel(self) -> None:
        """To a callee or a caller, so that many short calls come to a poll as a long one does."""
        left = self.code.load("i64", self._fuel)
        self.code.do(f"store i64 {left}, ptr {self.field(_SHARED_FUEL)}")

    def take_over_fuel(self) -> None:
        left = self.code.load("i64", self.field(_SHARED_FUEL))
        self.code.do(f"store i64 {left}, ptr {self._fuel}")

    def spend(self, cycles: int | str, polls: bool) -> None:
        code = self.code
        left = code.value(f"sub i64 {code.load('i64', self._fuel)}, {cycles}")
        code.do(f"store i64 {left}, ptr {self._fuel}")
        if polls:
            with code.when(code.value(f"icmp slt i64 {left}, 0"), False):
                code.do(f"store i64 {_FUEL}, ptr {self._fuel}")
                self.call_or_stop("fj_poll", cold=True)
