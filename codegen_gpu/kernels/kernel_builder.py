"""Building launches, and the pieces that threads use to work together."""

from __future__ import annotations

import contextlib
import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.hardware import CELL_BYTES, GROUP_THREADS, VECTOR_BYTES, GpuTarget
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.ir import PY_INT, ArrayType, Builder, DType, Graph, Node, Region, ScalarType, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.scalar_builder import Scope
from framejit.shapes import Size, SizeExpr

# HIP counts a grid's threads in 32 bits. Larger launches go round again.
MAX_GROUPS = 1 << 23
_UINT32 = ScalarType(np.dtype(np.uint32))

# From an index and the carried values to their next values.
Step = Callable[[Size, Sequence[Value]], list[Value]]


class Team(NamedTuple):
    """The threads that share one row: one, a wave, or a whole group."""

    size: int
    rank: Size


ALONE = Team(1, 0)


class KernelBuilder(Builder):
    def __init__(self, graph: Graph, target: GpuTarget) -> None:
        super().__init__(graph)
        self.target = target
        self.aliases = Aliases(graph)
        # Scalars that stay on the device each have a fixed place in this array.
        self.cells = Value(ArrayType.dense(np.uint8, [0]))
        self.cells_node = ir.Empty([self.const(0)], [self.cells])
        # These describe the launch that is being built.
        self.host_scope = self.scope
        self.thread: Size = 0
        self.group: Size = 0
        self.grid: Size = 0
        self._multiples: dict[Value, int] = {}

    # Sizes. Operands are never negative, and divisors are positive wherever the result is used.

    def _at_most(self, value: Value, high: int) -> Size:
        if not isinstance(size := self.size(value), int):
            value.low, value.high = max(value.low, 0), min(value.high, max(high, 0))
        return size

    def divide(self, a: Size, b: Size) -> Size:
        if isinstance(b, int) and (exact := shapes.exact_quotient(a, b or 1)) is not None:
            return exact
        quotient = self.scalar("quotient", [self.size_value(a), self.size_value(b)], PY_INT)
        return self._at_most(quotient, shapes.value_range(a)[1] // max(shapes.value_range(b)[0], 1))

    def divide_up(self, a: Size, b: int) -> Size:
        exact = shapes.exact_quotient(a, b)
        return self.divide(a + b - 1, b) if exact is None else exact

    def remainder(self, a: Size, b: Size) -> Size:
        if b == 1 or b == 0:
            return 0
        residue = self.scalar("residue", [self.size_value(a), self.size_value(b)], PY_INT)
        return self._at_most(residue, shapes.value_range(b)[1] - 1)

    def where(self, condition: Value, then: Size, otherwise: Size) -> Size:
        if (known := self.truth(condition)) is not None or then == otherwise:
            return then if known else otherwise
        options = self.size_value(then), self.size_value(otherwise)
        return self.size(self.scalar("where", [condition, *options], PY_INT))

    def unflatten(self, flat: Size, counts: Sequence[Size]) -> list[Size]:
        """The indices, slowest first, of a position that is known to be in range."""
        indices: list[Size] = []
        for axis in reversed(range(len(counts))):
            if all(count == 1 for count in counts[:axis]):
                return [*[0] * axis, flat if counts[axis] != 1 else 0, *indices]
            indices.insert(0, self.remainder(flat, counts[axis]))
            flat = self.divide(flat, counts[axis])
        return indices

    def is_multiple(self, offset: Size, width: int, rely: bool = True) -> bool:
        """Whether it divides by `width`, given sizes that divide as they do in this call.

        With `rely`, the launch checks those sizes.
        """
        needed: dict[Value, int] = {}
        for symbols, factor in offset.terms.items() if isinstance(offset, SizeExpr) else ():
            missing = width // math.gcd(factor, width)
            fits = [s for s in symbols if s.hint is not None and s.hint % missing == 0]
            if missing > 1:
                if not fits:
                    return False
                needed[fits[0]] = max(needed.get(fits[0], 1), missing)
        if isinstance(offset, int) and offset % width:
            return False
        for symbol, multiple in needed.items() if rely else ():
            self._multiples[symbol] = max(self._multiples.get(symbol, 1), multiple)
        return True

    # Control flow

    @contextlib.contextmanager
    def collecting(self) -> Iterator[list[Node]]:
        """Build nodes that are not placed yet."""
        region = Region()
        with self.inside(Scope(region, self.scope, self.scope.facts)):
            yield region.nodes

    @contextlib.contextmanager
    def counting(self, count: Size) -> Iterator[Size]:
        if count == 1:
            yield 0
            return
        region = Region([self.loop_index(count)])
        node = ir.For([self.size_value(count)], rolled=True, regions=[region])
        with self.inside(self.new_scope(region)):
            yield SizeExpr.of(region.params[0])
            self.jump(ir.Continue, node)
        self.add(node)

    def rolled(self, count: Size, inits: Sequence[Value], body: Step) -> list[Value]:
        """A `for` whose body is as unrolled as it should be."""
        if count == 0 or count == 1:
            return body(0, inits) if count == 1 else list(inits)
        return self.for_loop(count, inits, lambda k, sums: body(SizeExpr.of(k), sums), rolled=True)

    # Launches

    def _position(self, op: type[Node], count: Size) -> Size:
        if count == 1:
            return 0
        position = self.emit(op, [], PY_INT)
        return self._at_most(position, shapes.value_range(count)[1] - 1)

    @contextlib.contextmanager
    def launch(
        self, kind: str, groups: Size, threads: int = GROUP_THREADS, most: int = MAX_GROUPS
    ) -> Iterator[Size]:
        """The body runs once for each of `groups` numbers, on at most `most` real groups."""
        self.host_scope, self._multiples = self.scope, {}
        self.grid = self.size_function("minimum", groups, most)
        operands = self.size_value(self.grid), self.const(0)
        node = gpu_ops.Launch(operands, regions=[Region()], kind=kind, threads=threads)
        with self.inside(self.new_scope(node.body)):
            self.thread = self._position(gpu_ops.ThreadId, threads)
            self.group = self._position(gpu_ops.GroupId, self.grid)
            rounds = 1 if self.grid == groups else self.divide_up(groups - self.group, most)
            with self.counting(rounds) as round_:
                yield self.group + round_ * most
            self.jump(ir.Break, node)
        for symbol, multiple in self._multiples.items():
            bits = [self.size_value(SizeExpr.of(symbol)), self.const(multiple - 1)]
            excess = self.scalar("bitwise_and", bits, PY_INT)
            node.misaligned = self.scalar("bitwise_or", [node.misaligned, excess], PY_INT)
        self.add(node)

    @contextlib.contextmanager
    def teams(
        self, kind: str, count: Size, size: int = 1, most: int = MAX_GROUPS
    ) -> Iterator[tuple[Size, Team]]:
        """A launch whose body is run by each of `count` teams, with the team's number."""
        per_group = GROUP_THREADS // size
        threads = size if count == 1 else GROUP_THREADS
        with self.launch(kind, self.divide_up(count, per_group), threads, most) as group:
            if size == threads:
                yield group, Team(size, self.thread)
                return
            number = group * per_group + self.divide(self.thread, size)
            full = isinstance(count, int) and count % per_group == 0
            with self.when(self.const(True) if full else self.compare("less", number, count)):
                yield number, Team(size, self.remainder(self.thread, size))

    def vendor_call(
        self,
        function: Callable[..., int | None],
        arrays: Sequence[Value],
        written: int,
        sizes: Sequence[Value],
        results: Sequence[ScalarType] = (),
    ) -> list[Value]:
        starts = [self.size_value(x.array.offset * x.dtype.itemsize) for x in arrays]
        operands, given = [*(x.root for x in arrays), *starts, *sizes], list(map(Value, results))
        return self.add(
            gpu_ops.VendorCall(operands, given, function=function, written=written)
        ).results

    # Memory

    def local(self, size: int, shared: bool) -> Value:
        size = max(-(-size // VECTOR_BYTES), 1) * VECTOR_BYTES
        return self.emit(gpu_ops.LocalBuffer, [], ArrayType.dense(np.uint8, [size]), shared=shared)

    def read(self, root: Value, offset: Size, dtype: DType, width: int = 1) -> list[Value]:
        results = [Value(ScalarType(dtype)) for _ in range(width)]
        return self.add(gpu_ops.KernelLoad([root, self.size_value(offset)], results)).results

    def write(self, root: Value, offset: Size, *values: Value) -> None:
        self.add(gpu_ops.KernelStore([root, self.size_value(offset), *values]))

    def read_element(self, array: Value, indices: Sequence[Size]) -> Value:
        return self.read(array.root, array.array.offset_of(indices), array.dtype)[0]

    def write_element(self, array: Value, indices: Sequence[Size], value: Value) -> None:
        self.write(array.root, array.array.offset_of(indices), value)

    def atomic(self, fn: str, root: Value, offset: Size, value: Value) -> Value:
        """Gives what the element held before."""
        operands = [root, self.size_value(offset), value]
        return self.emit(gpu_ops.AtomicUpdate, operands, value.type, fn=fn)

    def new_cell(self, dtype: DType) -> tuple[Value, Value]:
        """The operands of a `load_at` or `store_at` of a scalar that lives on the device."""
        (start,) = self.cells.shape
        assert isinstance(start, int)
        self.cells.type = ArrayType.dense(np.uint8, [start + CELL_BYTES])
        self.cells_node.sizes = [self.const(start + CELL_BYTES)]
        view = self.strided(self.cells, ArrayType.dense(dtype, ()))
        return view, self.const(start // dtype.itemsize)

    # Teamwork

    def identities(self, fns: Sequence[str], like: Sequence[Value]) -> list[ir.Const]:
        return [self.identity(fn, x.dtype) for fn, x in zip(fns, like, strict=True)]

    def converted(self, value: Value, dtype: DType, fn: str = "convert") -> Value:
        return value if value.dtype == dtype else self.scalar(fn, [value], ScalarType(dtype))

    def barrier(self, team_size: int = GROUP_THREADS) -> None:
        if team_size > 1:
            self.add(gpu_ops.Barrier(wave=team_size == self.target.wave))

    def shuffle(self, value: Value, lane: Size) -> Value:
        dtype = value.dtype
        if dtype.kind == "c":
            real = ScalarType(np.finfo(dtype).dtype)
            parts = [self.shuffle(self.scalar(fn, [value], real), lane) for fn in ("real", "imag")]
            return self.scalar("complex", parts, ScalarType(dtype))
        unsigned = np.dtype(f"u{dtype.itemsize}")

        def moved(bits: Value) -> Value:
            operands = [self.converted(bits, _UINT32.dtype), self.size_value(lane)]
            return self.converted(self.emit(gpu_ops.Shuffle, operands, _UINT32), unsigned)

        bits = self.converted(value, unsigned, "bitcast")
        result = moved(bits)
        if dtype.itemsize == 8:
            half = self.const(np.uint64(32))
            high = moved(self.combine("shift_right", bits, half))
            result = self.combine("bitwise_or", result, self.combine("shift_left", high, half))
        return self.converted(result, dtype, "bitcast")

    def ballot(self, condition: Value) -> Value:
        lanes = ScalarType(np.dtype(f"u{self.target.wave // 8}"))
        return self.emit(gpu_ops.Ballot, [condition], lanes)

    def tree(self, fn: str, terms: Sequence[Value]) -> Value:
        if len(terms) == 1:
            return terms[0]
        half = len(terms) // 2
        return self.combine(fn, self.tree(fn, terms[:half]), self.tree(fn, terms[half:]))

    def team_totals(self, team: Team, fns: Sequence[str], values: Sequence[Value]) -> list[Value]:
        """Each value combined over the team, in a fixed order. Every thread gets the same bits."""
        wave = self.target.wave
        if team.size == 1 or not values:
            return list(values)
        lane, totals = self.remainder(self.thread, wave), []
        for fn, value in zip(fns, values, strict=True):
            for step in range(wave.bit_length() - 1):
                pair = [self.size_value(lane), self.const(1 << step)]
                partner = self.size(self.scalar("bitwise_xor", pair, PY_INT))
                value = self.combine(fn, value, self.shuffle(value, partner))
            totals.append(value)
        if team.size == wave:
            return [self.shuffle(total, 0) for total in totals]
        waves = team.size // wave
        buffers = [self.local(waves * total.dtype.itemsize, shared=True) for total in totals]
        with self.when(self.compare("equal", lane, 0)):
            for buffer, total in zip(buffers, totals, strict=True):
                self.write(buffer, self.divide(self.thread, wave), total)
        self.barrier(team.size)
        parts = [
            [self.read(buffer, k, total.dtype)[0] for k in range(waves)]
            for buffer, total in zip(buffers, totals, strict=True)
        ]
        self.barrier(team.size)
        return [self.tree(fn, terms) for fn, terms in zip(fns, parts, strict=True)]
