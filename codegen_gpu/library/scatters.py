"""Writes through arrays of indices, which may repeat."""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.hardware import GROUP_THREADS, NeedsHost
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.notation import Items
from framejit.codegen_gpu.library.order_free_sums import OrderFreeSum
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.ir import PY_BOOL, ArrayType, Region, ScalarType, Value
from framejit.ir.functions import REDUCTIONS
from framejit.shapes import Size

# The hardware's float32 addition flushes subnormals, which cannot matter beside a larger term.
_SAFE_FROM_FLUSHING = np.float32(2.0**-100)


def plan_scatter(b: KernelBuilder, node: ir.Scatter) -> None:
    destination, source, indices, fn = node.array, node.value, node.indices, node.fn
    shape = max((x.shape for x in (source, *indices)), key=len)
    count = shapes.product(shape)

    @contextlib.contextmanager
    def each() -> Iterator[tuple[Size, list[Size], Callable[[], Value]]]:
        with b.teams("scatter", count) as (number, _):
            position = b.unflatten(number, shape)

            def element(x: Value) -> Value:
                return x if x.is_scalar else b.read_element(x, position)

            yield number, [b.size(element(index)) for index in indices], lambda: element(source)

    if fn is not None:
        if fn not in REDUCTIONS | {"subtract"}:
            raise NeedsHost(f"`{fn}` at repeated indices has to be applied in order")
        # Equal terms give the same bits in any order.
        rounds = destination.dtype.kind in "fc" and fn in ("add", "subtract", "multiply")
        if rounds and source.is_array and count != 1 and not b.target.fastmath:
            if fn == "multiply":
                raise NeedsHost("a product at repeated indices has to be taken in order")
            if destination.dtype.char in "fdFD":
                OrderFreeSum(b, node, shape).plan(functools.partial(_update_by_retrying, b, "add"))
                return
        if destination.dtype.itemsize not in b.target.atomic_bytes:
            raise NeedsHost(f"it has no atomic operations on {destination.dtype}")
        if fn == "add" and source.is_scalar and _are_crowded(destination, count):
            _count_by_groups(b, node, shape)
            return
        with each() as (_, where, value):
            _update(b, fn, destination.root, destination.array.offset_of(where), value())
        return
    if source.is_scalar or count == 1:
        with each() as (_, where, value):
            b.write_element(destination, where, value())
        return

    # Among equal indices the last wins, so each element first learns which position that is,
    # counted from 1.
    rank = np.dtype(np.int32 if shapes.value_range(count)[1] < 2**31 else np.int64)
    if rank.itemsize not in b.target.atomic_bytes:
        raise NeedsHost("it has no 64-bit atomic operations, to order the repeated indices")
    winners, size = b.empty(rank, destination.shape), destination.array.size
    nobody = b.const(0, ScalarType(rank))

    def compete() -> None:
        with each() as (number, where, _):
            mine = b.converted(b.size_value(number + 1), rank)
            b.atomic("maximum", winners, winners.array.offset_of(where), mine)

    def by_indices() -> list[Value]:
        with each() as (_, where, _):
            b.write_element(winners, where, nobody)
        compete()
        with each() as (number, where, value):
            winner = b.size(b.read_element(winners, where))
            with b.when(b.compare("equal", winner, number + 1)):
                b.write_element(destination, where, value())
        return []

    def by_elements() -> list[Value]:
        """Two of the passes then go through memory in order."""
        with b.teams("scatter", size) as (number, _):
            b.write(winners, number, nobody)
        compete()
        with b.teams("scatter", size) as (number, _):
            winner = b.size(b.read(winners, number, rank)[0])
            with b.when(b.compare("greater", winner, 0)):
                value = b.read_element(source, b.unflatten(winner - 1, shape))
                b.write_element(destination, b.unflatten(number, destination.shape), value)
        return []

    is_dense = b.compare("less_equal", size, tuning.GPU_DENSE_SCATTER * count)
    b.branch(is_dense if is_dense.hint else b.const(False), by_elements, by_indices)


def _are_crowded(bins: Value, count: Size) -> bool:
    """Whether atomics on these integers would mostly wait for one another."""
    is_few = shapes.value_range(bins.array.size)[0] <= tuning.GPU_SHARED_BINS
    return bins.dtype.kind in "iu" and is_few and estimate(count) >= 16 * tuning.GPU_SHARED_BINS


def _count_by_groups(b: KernelBuilder, node: ir.Scatter, shape: Sequence[Size]) -> None:
    """A histogram. Each group counts its share in shared memory, as far as the bins fit there."""
    bins, count, unit = node.array, shapes.product(shape), np.uint32(1)
    kept = b.size_function("minimum", bins.array.size, tuning.GPU_SHARED_BINS)
    flat = ArrayType.dense(bins.dtype, bins.shape)
    share = tuning.GPU_COUNTED_PER_THREAD * GROUP_THREADS

    @contextlib.contextmanager
    def each_below(limit: Size, rounds: Size, first: Size = 0) -> Iterator[Size]:
        with (
            b.counting(rounds) as k,
            b.when(b.compare("less", first + k * GROUP_THREADS + b.thread, limit)),
        ):
            yield first + k * GROUP_THREADS + b.thread

    with b.launch("histogram", b.divide_up(count, share)) as group:
        counts = Items.shared(b, unit.dtype, tuning.GPU_SHARED_BINS)
        rounds = b.divide_up(kept, GROUP_THREADS)
        with each_below(kept, rounds) as k:
            counts[k] = 0
        b.barrier()
        with each_below(count, tuning.GPU_COUNTED_PER_THREAD, group * share) as number:
            position = b.unflatten(number, shape)
            where = [
                b.size(x if x.is_scalar else b.read_element(x, position)) for x in node.indices
            ]
            with b.when(is_kept := b.compare("less", flat.offset_of(where), kept)):
                b.atomic("add", counts.root, flat.offset_of(where), b.const(unit))
            with b.when(b.logical_not(is_kept)):
                b.atomic("add", bins.root, bins.array.offset_of(where), node.value)
        b.barrier()
        with each_below(kept, rounds) as k, b.when(((seen := counts[k]) != 0).value):
            total = b.combine("multiply", seen.to(bins.dtype).value, node.value)
            b.atomic("add", bins.root, bins.array.offset_of(b.unflatten(k, bins.shape)), total)


def _update(b: KernelBuilder, fn: str, root: Value, offset: Size, value: Value) -> None:
    dtype = value.dtype

    def by_hardware() -> list[Value]:
        b.atomic("add", root, offset, value)
        return []

    def by_retrying() -> list[Value]:
        _update_by_retrying(b, fn, root, offset, value)
        return []

    if fn != "add" or dtype.kind not in ("iuf" if b.target.adds_floats_atomically else "iu"):
        by_retrying()
    elif dtype == np.float32:
        size = b.scalar("absolute", [value], ScalarType(dtype))
        is_tiny = b.scalar("less", [size, b.const(_SAFE_FROM_FLUSHING)], PY_BOOL)
        b.branch(is_tiny, by_retrying, by_hardware)
    else:
        by_hardware()


def _update_by_retrying(b: KernelBuilder, fn: str, root: Value, offset: Size, value: Value) -> None:
    bits = np.dtype(f"u{value.dtype.itemsize}")
    seen = Value(ScalarType(bits))
    loop = ir.Loop(b.read(root, offset, bits), regions=[Region([seen])])
    with b.inside(b.new_scope(loop.body)):
        wanted = b.combine(fn, b.converted(seen, value.dtype, "bitcast"), value)
        operands = [root, b.size_value(offset), b.converted(wanted, bits, "bitcast"), seen]
        found = b.emit(gpu_ops.CompareAndSwap, operands, seen.type)
        with b.when(b.scalar("equal", [found, seen], PY_BOOL)):
            b.jump(ir.Break, loop)
        b.jump(ir.Continue, loop, [found])
    b.add(loop)
