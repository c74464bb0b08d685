"""The host's side of a device loop: it launches a stretch of steps, and sees how that ended.

A stretch is as long as a driver's queue of launches, so a loop is as quick to interrupt as before.
If only the run time can tell whether the loop's sizes suit one kernel, the host keeps its own
version of the loop too. Both give the same bits.
"""

from __future__ import annotations

import functools

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.hardware import GROUP_THREADS, NeedsHost
from framejit.codegen_gpu.host.device_loops.barriers import Barriers
from framejit.codegen_gpu.host.device_loops.bounds import Bounds, Unbounded
from framejit.codegen_gpu.host.device_loops.buffers import Buffers
from framejit.codegen_gpu.host.device_loops.loop_kernel import LoopKernel, Way, is_size
from framejit.codegen_gpu.host.device_loops.survey import StaysOnHost, Survey
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel import require_support
from framejit.compiler import tuning
from framejit.compiler.analysis.cost import estimate
from framejit.ir import (
    PY_BOOL,
    PY_INT,
    Node,
    Region,
    ScalarType,
    Snapshot,
    Value,
    dataflow,
    size_of,
)
from framejit.ir.rewrite import Copier, substitute_type
from framejit.shapes import Size


def run_on_device(survey: Survey, region: Region) -> None:
    b, loop = survey.placement.b, survey.loop
    position, results = region.nodes.index(loop), loop.results
    with b.rebuilding(Region()):
        b.origin = loop.origin
        try:
            stretches = _Stretches(survey)
        except Unbounded:
            raise StaysOnHost("nothing bounds the size of its arrays") from None
        if not stretches.suits.hint and stretches.suits.hint is not None:
            raise StaysOnHost("its arrays are too large, or its steps too long")
        (copier := Copier()).declare(list(survey.inner))
        region.nodes[position] = on_host = copier.node(loop)
        whole = ir.Block((), results, regions=[Region()], origin=loop.origin)
        try:
            with b.inside(b.new_scope(whole.body)):
                with b.when(stretches.suits):
                    stretches.write(whole)
                if not b.terminated:
                    b.jump(ir.Break, whole, b.add(on_host).results)
        except NeedsHost as reason:
            on_host.results = results
            for result in results:
                result.node = on_host
            raise StaysOnHost(reason) from None
        region.nodes[position : position + 1] = [*b.scope.region.nodes, whole]


class _Stretches:
    def __init__(self, survey: Survey) -> None:
        """Builds the host's tests and counts, and leaves the loop as it is."""
        self.survey, self.loop, self.placement = survey, survey.loop, survey.placement
        self.b = b = self.placement.b
        bounds = Bounds(b, survey.inner)
        self.buffers = Buffers(survey, bounds)
        self.barriers = Barriers(survey, self.buffers)
        self.from_arrays = self.placement.scalars_from_arrays()

        groups = [bounds.most(size_of(launch.groups)) for launch in survey.launches]
        widest = functools.reduce(functools.partial(b.size_function, "maximum"), groups)
        is_tiny = b.compare("less_equal", widest, tuning.GPU_ROUNDS_ALONE)
        self.groups = b.scalar("where", [is_tiny, b.const(1), b.size_value(widest)], PY_INT)
        likeliest = estimate(widest)
        self.sharing = min(-(-likeliest // b.target.processors), tuning.GPU_LOOP_SHARING)

        def trips(loop: ir.For) -> Size:
            """Clipped, so that a product of them fits."""
            count = b.size_function("maximum", bounds.most(size_of(loop.count)), 1)
            return b.size_function("minimum", count, tuning.GPU_STEP_PHASES + 1)

        phases: Size = 1
        for node, loops, is_rare in survey.placed:
            if isinstance(node, ir.For) or (isinstance(node, gpu_ops.Launch) and not is_rare):
                times: Size = 1
                for each in (*loops, node) if isinstance(node, ir.For) else loops:
                    times = b.size_function(
                        "minimum", times * trips(each), tuning.GPU_STEP_PHASES + 1
                    )
                phases += times
        stretch = b.target.resident // tuning.GPU_THREADS_PER_PHASE
        # Odd, since a loop whose two buffers take turns polls only after an even number.
        self.steps = 2 * b.size_function("floor_divide", stretch, 2 * phases) + 1

        room = b.const(np.float64(tuning.GPU_LOOP_BYTES))
        tests = [
            b.scalar("less_equal", [self.buffers.total_bytes, room], PY_BOOL),
            b.compare("less_equal", phases, tuning.GPU_STEP_PHASES),
            b.compare("less_equal", widest, max(4 * likeliest, b.target.resident // GROUP_THREADS)),
            *(b.compare("greater_equal", length, 0) for length in self.buffers.lengths),
        ]
        open_ = [test for test in tests if not b.truth(test)] or [b.const(True)]
        self.suits = functools.reduce(lambda x, y: b.scalar("bitwise_and", [x, y], PY_BOOL), open_)

    def write(self, whole: ir.Block) -> None:
        b, loop, buffers = self.b, self.loop, self.buffers
        self.whole, self.params = whole, list(loop.body.params)
        self.poll = self._copy_of_header()
        buffers.allocate()
        meeting = b.empty(np.uint32, [1])
        with b.teams("elements", 1):
            b.write(meeting, 0, b.const(np.uint32(0)))
        misaligned = functools.reduce(
            lambda x, y: b.scalar("bitwise_or", [x, y], PY_INT),
            dict.fromkeys(launch.misaligned for launch in self.survey.launches),
        )
        inits = [buffers.number_of_outer(x) if x.is_array else x for x in loop.inits]
        inits = [b.const(0), *inits] if isinstance(loop, ir.For) else inits
        state = [Value(init.type) for init in inits]
        self.stretches = ir.Loop(inits, regions=[Region(list(state))])
        kernel = LoopKernel(self.survey, buffers, self.barriers)
        with b.inside(b.new_scope(self.stretches.body)):
            launch = gpu_ops.Launch([self.groups, misaligned], regions=[Region()], kind="loop")
            launch.threads, launch.sharing = GROUP_THREADS, max(self.sharing, 1)
            kernel.write(launch, meeting, state, self.steps)
            require_support(launch, b.target)
            b.origin = loop.origin
            b.add(launch)
            taken = size_of(self._loaded(kernel.way_taken, PY_INT, is_from_array=False))
            for number, way in enumerate(kernel.ways.values()):
                with b.when(b.compare("equal", taken, number), rare=True):
                    self._finish(way)
            b.add(ir.Unreachable())
        b.add(self.stretches)
        b.add(ir.Unreachable())

    def _copy_of_header(self) -> Region:
        """With parameters of its own, since the kernel is about to take the loop's."""
        nodes, copier = self.survey.header, Copier()
        copier.declare([*self.params, *(x for n in nodes for x in dataflow.defined_within(n))])
        return copier.region(Region(self.params, nodes))

    # Ways out

    def _loaded(self, cell: tuple[Value, Value], type_: ir.Type, is_from_array: bool) -> Value:
        assert isinstance(type_, ScalarType)
        loaded = self.b.emit(ir.LoadAt, cell, ScalarType(type_.dtype))
        if not is_from_array:
            self.placement.reported.add(loaded)
        return self.b.scalar("convert", [loaded], type_)

    def _finish(self, way: Way) -> None:
        b, node = self.b, way.node
        read = {
            x: self._loaded(cell, PY_INT if x.is_array else x.type, x in self.from_arrays)
            for x, cell in way.cells.items()
        }
        if node is None:
            if self.poll.nodes:
                with b.when(b.emit(ir.PollDue, [], PY_BOOL), rare=True):
                    self._run_header(self._rebuilt(way.values, read, trims=False))
            b.jump(ir.Continue, self.stretches, [read[param] for param in way.values])
            return
        b.origin, values = node.origin, self._rebuilt(way.values, read, trims=True)
        if isinstance(node, ir.Jump):
            b.jump(type(node), self.whole if node.target is self.loop else node.target, values)
        elif node.snapshot:
            b.exit(Snapshot(node.snapshot.exit, values))

    def _run_header(self, values: list[Value]) -> None:
        nodes: list[Node] = self.poll.nodes
        (copier := Copier()).values.update(zip(self.poll.params, values, strict=True))
        copier.declare([x for node in nodes for x in dataflow.defined_within(node)])
        self.b.scope.region.nodes += map(copier.node, nodes)

    def _rebuilt(self, values: list[Value], read: dict[Value, Value], trims: bool) -> list[Value]:
        """The host's values for some of the loop's, given those that the kernel has reported."""
        b, buffers = self.b, self.buffers
        sizes = {x: size_of(read[x]) for x in read if x.is_scalar and is_size(x)}
        found = {x: read[x] for x in read if x.is_scalar}
        roots = [x for x in read if x.is_array]
        for root in roots:
            type_ = substitute_type(root.type, sizes)
            assert isinstance(type_, ir.ArrayType)
            found[root] = buffers.recovered(root, read[root], type_)
            is_alone = not any(x is not root and b.aliases.may_overlap(x, root) for x in roots)
            if trims and is_alone and buffers.has_room_to_spare(root):
                found[root] = buffers.trimmed(found[root], read[root])
        for x in values:
            if x in found or self.survey.is_outer(x):
                continue
            if isinstance(type_ := substitute_type(x.type, sizes), ir.ArrayType):
                found[x] = b.strided(found.get(x.root, x.root), type_)
            else:
                assert isinstance(type_, ScalarType)
                size = b.size_value(shapes.substitute(size_of(x), sizes))
                found[x] = b.scalar("convert", [size], type_)
        return [found.get(x, x) for x in values]
