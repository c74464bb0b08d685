"""Whether one kernel can do all that a loop of the host does, and whether that is faster."""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from framejit import ir, shapes
from framejit.codegen_gpu.hardware import GROUP_THREADS, REFRESHED_BYTES, SHARED_BYTES
from framejit.codegen_gpu.host.device_loops.bounds import likely
from framejit.codegen_gpu.host.placement import Placement
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import executions, node_cost
from framejit.ir import Node, Value, dataflow, size_of

_POLLING = ir.Checkpoint, ir.PollDue
_CONTROL = ir.Block, ir.If, ir.For, ir.Jump, ir.Unreachable, ir.Check, ir.Exit
_ON_HOST = *gpu_ops.ARITHMETIC, *_POLLING, *_CONTROL, ir.AnyView, ir.AtOffset, ir.Empty, ir.Undef
_POSITIONS = gpu_ops.ThreadId, gpu_ops.GroupId
_TEAMWORK = gpu_ops.LocalBuffer, gpu_ops.Shuffle, gpu_ops.Ballot, gpu_ops.Barrier
_ACCESSES = gpu_ops.KernelLoad, gpu_ops.KernelStore, gpu_ops.Atomic


class StaysOnHost(Exception):
    """The message says why."""


class Placed(NamedTuple):
    """A node of the host."""

    node: Node
    loops: tuple[ir.For, ...]  # around it, within the one that is surveyed
    is_rare: bool


def _placed(nodes: Iterable[Node], loops: tuple[ir.For, ...], is_rare: bool) -> Iterator[Placed]:
    for node in nodes:
        yield Placed(node, loops, is_rare)
        around = (*loops, node) if isinstance(node, ir.For) else loops
        for region in () if isinstance(node, gpu_ops.Launch) else node.regions:
            is_seldom = isinstance(node, ir.If) and node.rare and region is node.body
            yield from _placed(region.nodes, around, is_rare or is_seldom)


def _trips(loop: ir.AnyLoop) -> int:
    return max(likely(loop.count), 1) if isinstance(loop, ir.CountedLoop) else tuning.UNKNOWN_TRIPS


class Survey:
    """Raises `StaysOnHost` unless the loop should go to the device."""

    def __init__(self, placement: Placement, loop: ir.SerialLoop) -> None:
        self.placement, self.loop, self.target = placement, loop, placement.target
        self.inner = dataflow.defined_within(loop)
        self.placed = list(_placed(loop.body.nodes, (), False))
        self.launches = [node for node, *_ in self.placed if isinstance(node, gpu_ops.Launch)]
        for node, *_ in self.placed:
            self._admit(node)
        local = (n for n in loop.walk() if isinstance(n, gpu_ops.LocalBuffer) and n.shared)
        if sum(buffer.size for buffer in local) > SHARED_BYTES:
            raise StaysOnHost("its kernels need too much shared memory together")
        self._weigh()

    @property
    def header(self) -> list[Node]:
        """The nodes up to the poll that starts a step, which the host runs between stretches."""
        nodes, leading = self.loop.body.nodes, (*gpu_ops.ARITHMETIC, ir.AnyView, ir.PollDue)
        end, first = next((k, n) for k, n in enumerate(nodes) if not isinstance(n, leading))
        ways = dataflow.ways_out(first)
        is_poll = ways and all(map(ir.is_poll, ways)) and not first.results
        return nodes[: end + 1] if is_poll and not dataflow.contains(first, ir.AnyLoop) else []

    def _admit(self, node: Node) -> None:
        if isinstance(node, gpu_ops.Launch):
            self._admit_launch(node)
        elif isinstance(node, ir.Loop):
            raise StaysOnHost("a `while` inside it may never let it poll")
        elif not isinstance(node, _ON_HOST):
            raise StaysOnHost(f"only the host can start its `{node.title}`")
        elif isinstance(node, ir.AtOffset) and self._may_be_a_flag(node):
            raise StaysOnHost("it uses an element of a large array that others may change")
        elif isinstance(node, ir.For) and not dataflow.contains(node, gpu_ops.Launch):
            if _trips(node) > tuning.GPU_MAX_SERIAL_ACCESSES:
                raise StaysOnHost("a loop inside it is better run by the CPU")
        for group in [*dataflow.receivers(node), *dataflow.receivers(self.loop)]:
            if not all(value.is_array or value.is_scalar for value in group):
                raise StaysOnHost("it passes Python objects round")
        if isinstance(node, ir.Undef) and not node.result.is_array:
            raise StaysOnHost("it passes Python objects round")

    def _admit_launch(self, launch: gpu_ops.Launch) -> None:
        known = *_POSITIONS, *_TEAMWORK, *_ACCESSES
        inner = [node for node in launch.body.walk() if isinstance(node, gpu_ops.InKernel)]
        meets_group = any(isinstance(node, gpu_ops.Barrier) and not node.wave for node in inner)
        if (
            launch.attrs.keys() != {"kind", "threads"}
            or not all(isinstance(node, known) for node in inner)
            or launch.threads > GROUP_THREADS
            or (meets_group and launch.threads != GROUP_THREADS)
            or launch.misaligned in self.inner
        ):
            raise StaysOnHost(f"its `{launch.kind}` kernel needs a launch of its own")

    def _may_be_a_flag(self, access: ir.AtOffset) -> bool:
        """The host sees what others write to an element, but a kernel only in a small array."""
        root = access.array.root
        most_bytes = shapes.value_range(root.array.size * root.dtype.itemsize)[1]
        moves = not self.inner.isdisjoint(shapes.free_symbols(size_of(access.offset)))
        is_walked = moves and isinstance(self.loop, ir.For)
        is_shared = self.placement.b.aliases.is_shared(root)
        return is_shared and most_bytes > REFRESHED_BYTES and not is_walked

    def _weigh(self) -> None:
        """In one kernel, large phases are a little slower, and the host waits at the end."""
        launches = work = waits = 0
        for node, loops, is_rare in self.placed:
            times = 0 if is_rare else math.prod(map(_trips, loops))
            if isinstance(node, gpu_ops.Launch):
                each = sum(n * node_cost(x) for x, n, _ in executions(node.body.nodes, _trips))
                work += times * each * likely(node.groups) * node.threads // self.target.resident
                launches += times
            elif isinstance(node, ir.LoadAt) and node.array.root in self.placement.mirrored:
                waits += times
        saved = launches + min(waits, launches) * tuning.GPU_WAIT_LAUNCHES
        if work > saved * tuning.GPU_PHASE_COST:
            raise StaysOnHost("they take longer than their launches")
        if saved * _trips(self.loop) < tuning.GPU_LOOP_LAUNCHES:
            raise StaysOnHost("they are few")

    def is_outer(self, value: Value) -> bool:
        return value not in self.inner
