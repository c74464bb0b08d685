"""Rewriting a loop of the host, in place, as the body of a kernel that runs a stretch of its steps.

Every thread computes the loop's scalars, and reads them only after a barrier, so all go the same
way. On leaving, one thread writes to cells which way it was, and the values that the host needs.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

from framejit import ir, shapes
from framejit.codegen_gpu.hardware import GROUP_THREADS
from framejit.codegen_gpu.host.device_loops.barriers import Barriers, Wait
from framejit.codegen_gpu.host.device_loops.buffers import UNDEFINED, Buffers
from framejit.codegen_gpu.host.device_loops.survey import Survey
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.ir import PY_BOOL, PY_INT, Node, Region, Value, dataflow, size_of
from framejit.ir.types import free_symbols
from framejit.shapes import Size

Cell = tuple[Value, Value]


class Way(NamedTuple):
    """Out of the kernel."""

    node: Node | None  # the jump, check or exit that the host is to finish; None for a pause
    values: list[Value]
    cells: dict[Value, Cell]  # for the scalars that those follow from, and their roots' numbers


class LoopKernel:
    def __init__(self, survey: Survey, buffers: Buffers, barriers: Barriers) -> None:
        self.survey, self.buffers, self.barriers = survey, buffers, barriers
        self.b, self.loop = survey.placement.b, survey.loop
        self.ways: dict[object, Way] = {}
        self.way_taken = self.b.new_cell(PY_INT.dtype)
        self._host_scope, self._body = self.b.scope, ir.Block(regions=[Region()])
        self._numbers: dict[Value, Value] = {}
        self._header = survey.header
        self._local = set(self.loop.body.walk())
        self._counters: list[Value] = []  # of the stretch's steps, and a `for`'s index

    def write(
        self, launch: gpu_ops.Launch, meeting: Value, state: list[Value], steps: Size
    ) -> None:
        """`state` is for the loop's parameters, with arrays as numbers. Barriers use `meeting`."""
        b, loop, self._meeting = self.b, self.loop, meeting
        with b.inside(b.new_scope(launch.body)):
            self._thread = self._position(gpu_ops.ThreadId, 0, GROUP_THREADS - 1)
            self._group = self._position(gpu_ops.GroupId, 0, 2**16 - 1)
            self._grid = self._position(gpu_ops.GroupCount, 1, 2**16)
            self._is_leader = b.compare("equal", self._thread + self._group, 0)
            with b.inside(b.new_scope(self._body.body)):
                self._write_steps(loop, state, steps)
                b.add(ir.Unreachable())
            b.add(self._body)
            b.jump(ir.Break, launch)

    def _position(self, op: type[Node], low: int, high: int) -> Size:
        position = self.b.emit(op, [], PY_INT)
        position.low, position.high = low, high
        return size_of(position)

    def _write_steps(self, loop: ir.SerialLoop, state: list[Value], steps: Size) -> None:
        b, params, step = self.b, list(loop.body.params), Value(PY_INT)
        carried, nodes = dataflow.carried_params(loop), loop.body.nodes
        self._counters = [step, *params[: len(params) - len(carried)]]
        # It is tested before it is known to be in range, which the index always is.
        self._counters[1:] = counter = [Value(PY_INT) for _ in self._counters[1:]]
        self._steps = ir.Loop([b.const(0), *state], regions=[Region([step, *counter])])
        self._steps.body.params += self._as_numbers(carried)
        with b.inside(b.new_scope(self._steps.body)):
            self._define_arrays(carried)
            if isinstance(loop, ir.For):
                with b.when(b.compare("greater_equal", size_of(*counter), size_of(loop.count))):
                    self._leave(loop, ir.Break(target=loop), carried)
                b.add(ir.Scalar(counter, [loop.index], fn="identity"))
            with b.when(b.compare("equal", size_of(step), steps)):
                self._leave(None, None, params)
            self._rewrite(nodes)
        b.add(self._steps)

    # Arrays

    def _as_numbers(self, receivers: Sequence[Value]) -> list[Value]:
        self._numbers.update({x: Value(PY_INT) for x in receivers if x.is_array})
        return [self._numbers.get(x, x) for x in receivers]

    def _define_arrays(self, receivers: Sequence[Value]) -> None:
        for array in (x for x in receivers if x.is_array):
            self.buffers.define(array, self._numbers[array])

    def _passed(self, values: Sequence[Value]) -> list[Value]:
        def passed(x: Value) -> Value:
            return self._numbers[x] if x in self._numbers else self.buffers.number_of_outer(x)

        return [passed(x) if x.is_array else x for x in values]

    # Nodes

    def _rewrite(self, nodes: Sequence[Node]) -> None:
        b = self.b
        for node in nodes:
            b.origin = node.origin
            if node in self._header[-1:] or isinstance(node, (ir.AnyView, ir.Checkpoint)):
                continue
            self._wait(self.barriers.before.get(node, Wait.NONE))
            if isinstance(node, gpu_ops.Launch):
                self._phase(node)
            elif isinstance(node, ir.Structured):
                self._structured(node)
            elif isinstance(node, ir.Jump):
                self._jump(node)
            elif isinstance(node, ir.Leaves):
                fails = b.logical_not(node.condition) if isinstance(node, ir.Check) else None
                with b.when(fails, rare=True) if fails else contextlib.nullcontext():
                    self._leave(node.snapshot, node, node.snapshot.values)
            elif isinstance(node, ir.AtOffset):
                self._access(node)
            elif isinstance(node, ir.Empty):
                self._numbers[node.result] = self.buffers.unused(node.result, self._numbers)
                self._define_arrays(node.results)
            elif isinstance(node, ir.Undef):
                self._numbers[node.result] = b.const(UNDEFINED)
            elif isinstance(node, ir.PollDue):
                # The host may have polled just before a stretch, and does at no other time.
                is_first = b.compare("equal", size_of(self._counters[0]), 0)
                is_due = is_first if node in self._header else b.const(False)
                b.add(ir.Scalar([is_due], node.results, fn="identity"))
            else:
                b.add(node)

    def _wait(self, wait: Wait) -> None:
        if wait is Wait.GRID:
            self.b.add(gpu_ops.GridBarrier([self._meeting]))
        elif wait is Wait.GROUP:
            self.b.barrier()

    def _structured(self, node: ir.Structured) -> None:
        b, results = self.b, node.results
        if isinstance(node, ir.For):
            node.inits = self._passed(node.inits)
        for region in node.regions:
            nodes, params, region.nodes = region.nodes, region.params, []
            region.params = self._as_numbers(params)
            with b.inside(b.new_scope(region)):
                self._define_arrays(params)
                self._rewrite(nodes)
        node.results = self._as_numbers(results)
        for result in node.results:
            result.node = node
        if isinstance(node, ir.For):
            node.rolled = True
        b.add(node)
        self._define_arrays(results)

    def _jump(self, node: ir.Jump) -> None:
        b = self.b
        if node.target in self._local:
            b.jump(type(node), node.target, self._passed(node.values))
        elif node.target is self.loop and isinstance(node, ir.Continue):
            counters = [b.size_value(size_of(counter) + 1) for counter in self._counters]
            b.jump(ir.Continue, self._steps, [*counters, *self._passed(node.values)])
        else:
            self._leave(node, node, node.values)

    def _access(self, node: ir.AtOffset) -> None:
        b, place = self.b, [node.array.root, node.offset]
        if isinstance(node, ir.StoreAt):
            with b.when(self._is_leader):
                b.add(gpu_ops.KernelStore([*place, node.value]))
        else:
            b.add(gpu_ops.KernelLoad(place, node.results))

    # Phases

    def _phase(self, launch: gpu_ops.Launch) -> None:
        b, inner = self.b, list(launch.body.walk())
        takes_part = b.compare("less", self._thread, launch.threads)
        with self._each_group(launch) as number:
            for node in inner:
                if isinstance(node, gpu_ops.GroupId):
                    node.become(ir.Scalar, fn="identity").arguments = [number]
            with b.when(takes_part):
                b.add(launch.become(ir.Block)).args.clear()
            if any(isinstance(node, gpu_ops.LocalBuffer) and node.shared for node in inner):
                b.barrier()

    @contextlib.contextmanager
    def _each_group(self, launch: gpu_ops.Launch) -> Iterator[Value]:
        """This group stands in for its share of the launch's."""
        b, groups = self.b, launch.groups
        if launch in self.barriers.repeated:
            yield b.const(0)
            return
        number, is_turned = Value(PY_INT), launch in self.barriers.from_the_end
        first = self._grid - 1 - self._group if is_turned else self._group
        rounds = ir.Loop([b.size_value(first)], regions=[Region([number])])
        with b.inside(b.new_scope(rounds.body)):
            with b.when(b.scalar("greater_equal", [number, groups], PY_BOOL)):
                b.jump(ir.Break, rounds)
            yield number
            b.jump(ir.Continue, rounds, [b.size_value(size_of(number) + self._grid)])
        b.add(rounds)

    # Ways out

    def _leave(self, key: object, node: Node | None, values: list[Value]) -> None:
        b = self.b
        if key not in self.ways:
            reported = needed_for(values, self.survey.is_outer)
            with b.inside(self._host_scope):
                cells = {x: b.new_cell(PY_INT.dtype if x.is_array else x.dtype) for x in reported}
            self.ways[key] = Way(node, list(values), cells)
        written = {cell: self._numbers.get(x, x) for x, cell in self.ways[key].cells.items()}
        written[self.way_taken] = b.const(list(self.ways).index(key))
        with b.when(self._is_leader):
            for (_, offset), value in written.items():
                b.add(gpu_ops.KernelStore([b.cells, offset, value]))
        b.jump(ir.Break, self._body)


def needed_for(values: Sequence[Value], is_outer: Callable[[Value], bool]) -> list[Value]:
    """The loop's own scalars and roots from which the host can make these values, roots last."""
    scalars: list[Value] = []
    roots: list[Value] = []
    for value in (x for x in values if not is_outer(x)):
        if value.is_array:
            scalars += [*free_symbols(value.type), *free_symbols(value.root.type)]
            roots.append(value.root)
        else:
            scalars += shapes.free_symbols(size_of(value)) if is_size(value) else [value]
    return [x for x in dict.fromkeys(scalars + roots) if not is_outer(x)]


def is_size(value: Value) -> bool:
    return value.dtype == PY_INT.dtype
