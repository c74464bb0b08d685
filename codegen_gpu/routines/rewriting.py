"""Finding the algorithm for each call, and putting what it computes in the place of the results."""

from __future__ import annotations

import dataclasses
import inspect
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from typing import Any

from framejit import ir
from framejit.codegen_gpu.devices.device import Device
from framejit.codegen_gpu.hardware import NeedsHost
from framejit.codegen_gpu.host.placement import explain
from framejit.codegen_gpu.routines import (
    attention,
    convolution,
    decompositions,
    draws,
    fourier,
    searching,
    sorting,
    systems,
)
from framejit.codegen_gpu.routines.fourier_chains import join_transforms
from framejit.codegen_gpu.routines.site import Algorithm, Site, resized
from framejit.compiler.analysis.strides import axis_order
from framejit.compiler.expansion import SettledBuilder
from framejit.ir import Graph, Node, Region, Unsupported, Value, ViewMap, routines
from framejit.ir.dataflow import regions_within
from framejit.ir.nesting import mapped
from framejit.ir.rewrite import replace_uses
from framejit.ops.common.operands import cast
from framejit.ops.table import Traced

# By the function that they stand for. Each takes a site, and then that function's own arguments.
ALGORITHMS: dict[Any, Algorithm] = {
    function: algorithm
    for module in (
        attention,
        convolution,
        decompositions,
        draws,
        fourier,
        searching,
        sorting,
        systems,
    )
    for function, algorithm in module.ALGORITHMS.items()
}


def rewrite_calls(graph: Graph, device: Device, library: str) -> None:
    join_transforms(graph)
    rewriter = _Rewriter(graph, device, library)
    for region in list(regions_within(graph.body)):
        nodes, region.nodes = region.nodes, []
        for node in nodes:
            if not (isinstance(node, ir.Measure) and node.array in rewriter.replaced_results):
                region.nodes += rewriter.rewritten(node)
    replace_uses(graph, rewriter.replacements)


class _Rewriter:
    def __init__(self, graph: Graph, device: Device, library: str) -> None:
        self.b, self.device, self.library = SettledBuilder(graph), device, library
        self.uses = Counter(value for node in graph.walk() for value in node.uses())
        self.replacements: dict[Value, Value] = {}
        self.replaced_results: set[Value] = set()

    def rewritten(self, node: Node) -> list[Node]:
        if not isinstance(node, ir.Extern):
            return [node]
        b, routine = self.b, node.routine
        algorithm = next((own for key, own in ALGORITHMS.items() if key is routine.function), None)
        if algorithm is None or not isinstance(routine, routines.LibraryCall | routines.Draw):
            return [node]
        operands = [Traced(b, x) for x in node.arguments]
        args, kwargs = mapped(
            lambda item: operands[item.position] if isinstance(item, ir.Operand) else item,
            (routine.args, routine.kwargs),
        )
        site, region = Site(b, node, self.device, self.library, self.uses), Region()
        b.origin, b.take_snapshot = node.origin, lambda: node.snapshot
        try:
            _require_signature(algorithm, site, *args, **kwargs)
            with b.inside(b.new_scope(region)):
                if isinstance(routine, routines.Unreplayed):
                    found = _or_by_numpy(site, lambda own: algorithm(own, *args, **kwargs))
                else:
                    found = algorithm(site, *args, **kwargs)
                self.deliver(site, found)
        except (NeedsHost, Unsupported) as reason:
            if self.library != "cupy":
                explain(node, f"`{routine.name}`", reason)
            return [node]
        return region.nodes

    def deliver(self, site: Site, found: Sequence[Traced]) -> None:
        """The results keep their declared types, by a copy that can fuse if need be."""
        b, pairs = self.b, list(zip(site.node.results, found, strict=True))
        measures: list[tuple[Value, Value]] = []
        for result, x in pairs:
            for declared, size in zip(result.shape, x.shape, strict=True):
                symbol = getattr(declared, "symbol", None)
                if symbol and isinstance(symbol.node, ir.Extent) and symbol.node.array is result:
                    measures.append((symbol, b.size_value(size)))
                else:
                    site.require(b.compare("equal", declared, size), "a result has another shape")
        for symbol, size_value in measures:
            b.add(ir.Scalar([size_value], [symbol], fn="identity"))
        for result, x in pairs:
            value, fn = x.value, "identity" if x.dtype == result.dtype else "convert"
            if result.is_scalar:
                b.add(ir.Scalar([value], [result], fn="convert"))
            elif value.root is value and value.type == result.type:
                self.replacements[result] = value
            else:
                whole = b.view(value, result.shape, ViewMap.box([0] * x.ndim))
                b.add(ir.Map([whole], [result], fn=fn))
        self.replaced_results.update(site.node.results)


def _or_by_numpy(site: Site, compute: Callable[[Site], Sequence[Traced]]) -> Sequence[Traced]:
    """Where the algorithm gives up, NumPy is called on copies, and gives a result or its error."""
    b, node, block = site.b, site.node, ir.Block(regions=[Region()])
    results = [site.empty(x.dtype, x.shape, axis_order(x.array)) for x in node.results]

    def finish(found: Iterable[Traced]) -> list[Value]:
        for result, x in zip(results, found, strict=True):
            b.store(result.value, cast(b, resized(x, result.shape), result.dtype).value)
        b.jump(ir.Break, block)
        return []

    def hand_over() -> list[Value]:
        found = b.extern(node.routine, node.arguments, [x.array for x in node.results])
        return finish(Traced(b, x) for x in found)

    with b.inside(b.new_scope(block.body)):
        finish(compute(dataclasses.replace(site, hand_over=hand_over)))
    b.add(block)
    return results


def _require_signature(algorithm: Algorithm, /, *args: object, **kwargs: object) -> None:
    try:
        inspect.signature(algorithm).bind(*args, **kwargs)
    except TypeError:
        raise NeedsHost("there is no kernel for these options") from None
