"""Handing a kernel to the pool, and the records in which its values come and go."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator, Sequence

from framejit import ir
from framejit.codegen_cpp.llvm.accumulators import combine
from framejit.codegen_cpp.llvm.buffers import Buffers
from framejit.codegen_cpp.llvm.lane_scalars import LaneScalars
from framejit.codegen_cpp.vectorise.function_plan import KernelPlan
from framejit.ir import Value
from framejit.llvm.function_printer import PrinterPart, rule
from framejit.llvm.registers import INT64, Register, load_scalar, store_scalar

_PARTIALS_BYTES = 16384  # FJ_PARTIALS_BYTES


def _words(value: Value) -> int:
    return 2 if value.is_scalar and value.dtype.itemsize > 8 else 1


def word_count(values: Sequence[Value]) -> int:
    return sum(map(_words, values))


class Launches(PrinterPart):
    def __init__(
        self,
        scalars: LaneScalars,
        buffers: Buffers,
        define: Callable[[KernelPlan], tuple[str, list[str]]],
    ) -> None:
        super().__init__(scalars.printer)
        self.scalars, self.buffers, self.runtime = scalars, buffers, buffers.runtime
        self._define = define

    def fields(self, record: str, values: Sequence[Value]) -> Iterator[tuple[Value, str]]:
        """Each value with its place."""
        positions = itertools.accumulate(map(_words, values), initial=0)
        return ((v, self.code.offset(record, k)) for v, k in zip(values, positions, strict=False))

    @rule(ir.Abandon)
    def abandon(self, node: ir.Abandon) -> None:
        mask = self.scalars.lanes.mask
        with self.code.when(self.ops.any_lane(mask) if mask else "true"):
            self.runtime.call("void", "fj_abandon", cold=True)

    def run(self, kernel: KernelPlan) -> list[Register]:
        """Gives the reductions, without their inits."""
        runtime, loop, (function, constants) = self.runtime, kernel.loop, self._define(kernel)
        arguments = runtime.scratch("arguments", 16 * len(kernel.captured) + 8 * len(constants))
        for word, typed in enumerate(constants, word_count(kernel.captured)):
            self.code.do(f"store {typed}, ptr {self.code.offset(arguments, word)}")
        for value, place in self.fields(arguments, kernel.captured):
            if value.is_scalar:
                store_scalar(self.code, place, self.get(value))
            else:
                self.code.do(f"store ptr {self.buffers.pointers[value]}, ptr {place}")
        size = 8 * word_count(loop.results)
        partials = runtime.scratch("partials", max(_PARTIALS_BYTES, 2 * size)) if size else "null"
        count, work = (self.ops.convert(self.get(x), INT64).typed for x in (loop.count, loop.work))
        passed = [f"ptr {function}", f"ptr {arguments}", count, work, f"i64 {kernel.grain}"]
        passed += [f"i64 {int(bool(loop.parallel))}", f"ptr {partials}", f"i64 {size}"]
        passed.append(f"i64 {word_count(kernel.captured) + len(constants)}")
        if loop.ordered:
            passed.append(f"i64 {loop.pauses | loop.transaction << 1 | loop.irregular << 2}")
        launcher = "fj_launch_in_order" if loop.ordered else "fj_launch_generated"
        chunks = runtime.call("i64", launcher, *passed)
        runtime.stop_unless(f"icmp sgt i64 {chunks}, 0")
        runtime.shared.is_threaded |= bool(loop.parallel)
        return self._combined(loop, partials, chunks, size) if size else []

    def _combined(self, loop: ir.Forall, partials: str, chunks: str, size: int) -> list[Register]:
        """Combine the chunks' results pairwise: each pair's result joins the end of the queue."""
        code = self.code

        def record(index: str) -> list[tuple[Value, str]]:
            return list(self.fields(code.element(partials, index, size), loop.results))

        def read(index: str) -> list[Register]:
            return [load_scalar(code, place, result.dtype) for result, place in record(index)]

        pairs = code.pure(f"sub i64 {chunks}, 1")
        with code.counting(0, pairs, copies=1) as pair:
            first = code.pure(f"shl i64 {pair}, 1")
            left, right = read(first), read(code.pure(f"or i64 {first}, 1"))
            places = record(code.pure(f"add i64 {chunks}, {pair}"))
            for fn, a, b, (_, place) in zip(loop.reductions, left, right, places, strict=True):
                store_scalar(code, place, combine(self.scalars, fn, a, b))
        return read(code.pure(f"shl i64 {pairs}, 1"))
