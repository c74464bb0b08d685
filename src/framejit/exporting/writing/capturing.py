"""From a function and example arguments to the document that a file holds."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from typing import Any

from framejit import custom_ops, ir
from framejit.compiler.expansion import expand_abstract_ops
from framejit.compiler.expansion.offers import drop_impossible_offers
from framejit.compiler.passes.simplify.dead_code import remove_dead_code
from framejit.compiler.passes.simplify.flattening import simplify_control_flow
from framejit.compiler.passes.simplify.overflow_checks import (
    examined_ints,
    remove_needless_overflow_checks,
)
from framejit.errors import ExportError, GraphBreakError
from framejit.exporting.writing.arguments import ExampleArguments
from framejit.exporting.writing.layout_needs import traced_needs
from framejit.exporting.writing.return_writer import ReturnWriter, failure_entry
from framejit.exporting.writing.saving import FileWriter
from framejit.frameeval.state import Capture, ExitKind, ResumePoint, TraceOptions
from framejit.guards.conditions import IsArray, IsIntWithin
from framejit.guards.sources import Source
from framejit.ir import Unsupported, Value, literals
from framejit.ir.aliasing import written_inputs
from framejit.locks import compile_lock
from framejit.ops.common import layout_uses
from framejit.runtime import driver
from framejit.runtime.compile_options import CompileOptions
from framejit.runtime.functions import CompiledFunction
from framejit.shapes import SizeExpr, free_symbols

Dynamic = bool | Mapping[str, int | Sequence[int]] | None


def _parameter_names(fn: Callable[..., Any], args: Sequence[Any]) -> list[str]:
    try:
        signature = inspect.signature(fn)
    except (TypeError, ValueError):
        return [f"arg{k}" for k in range(len(args))]
    signature.bind(*args)
    names = [p.name for p in signature.parameters.values() if p.kind <= p.POSITIONAL_OR_KEYWORD]
    return [names[k] if k < len(names) else f"arg{k}" for k in range(len(args))]


def _trace(slots: tuple[Any, ...], options: TraceOptions) -> tuple[Capture, layout_uses.LayoutUses]:
    try:
        with compile_lock, custom_ops.called_by_name(), layout_uses.recorded() as uses:
            capture = driver.trace((ResumePoint(slots[0].__code__, 0),), slots, options)
            layout_uses.settle(capture.graph)
            return capture, uses
    except (GraphBreakError, Unsupported) as error:
        why = str(error).removeprefix("fullgraph=True allows no break.\n")
        raise ExportError(f"Only a function that is one graph can be exported.\n{why}") from None


def _varying_axes(
    capture: Capture, examples: ExampleArguments, dynamic: Dynamic
) -> dict[Source, list[int]]:
    arrays = {
        str(path): guard
        for guard in capture.guards
        if isinstance(guard, IsArray) and (path := examples.path(guard.source))
    }
    if not isinstance(dynamic, Mapping):
        return {guard.source: list(range(guard.type.ndim)) for guard in arrays.values()}
    chosen = {}
    for name, axes in dynamic.items():
        if name not in arrays:
            raise ExportError(
                f"dynamic: `{name}` is not one of the arrays that are used: {list(arrays)}"
            )
        shape = arrays[name].type.shape
        listed = [axes] if isinstance(axes, int) else list(axes)
        for axis in listed:
            if not -len(shape) <= axis < len(shape) or shape[axis] in (0, 1):
                raise ExportError(
                    f"dynamic: axis {axis} of `{name}`, whose shape is {shape}, must exist "
                    "and be at least 2 long."
                )
        chosen[arrays[name].source] = [axis % len(shape) for axis in listed]
    return chosen


def _require_dynamic(
    capture: Capture, examples: ExampleArguments, chosen: Mapping[Source, list[int]]
) -> None:
    for guard in (each for each in capture.guards if isinstance(each, IsArray)):
        for axis in chosen.get(guard.source, ()):
            (symbol,) = free_symbols(guard.type.shape[axis])
            if symbol.low == symbol.high:
                size = f"{examples.title(guard.source)}.shape[{axis}]"
                raise ExportError(
                    f"dynamic: the function works only if {size} is {symbol.low}. Make the sizes "
                    "that it has to match dynamic too."
                )


def _input_entry(
    value: Value, source: Source, capture: Capture, examples: ExampleArguments
) -> dict[str, Any]:
    path, example = examples.path(source), examples.example(source)
    if path is None and value.is_array:
        return {"name": examples.title(source), **examples.freeze(example)}
    if path is None:
        try:
            return {"value": literals.encode(example)}
        except literals.NotLiteral as what:
            raise ExportError(
                f"The function uses `{examples.title(source)}`, {what}, which a saved program "
                "cannot hold. Pass it as an argument."
            ) from None
    entry: dict[str, Any] = {"path": path.encode()}
    own = [guard for guard in capture.guards if getattr(guard, "source", None) == source]
    if value.is_array:
        (type_,) = (guard.type for guard in own if isinstance(guard, IsArray))
        dynamic = [axis for axis, size in enumerate(type_.shape) if isinstance(size, SizeExpr)]
        entry |= examples.layout(example) | {"dynamic": dynamic, "writeable": type_.writeable}
    elif value.is_scalar:
        entry["example"] = literals.encode(example)
        for guard in own:
            entry |= {"range": [guard.low, guard.high]} if isinstance(guard, IsIntWithin) else {}
    return entry


def capture_document(
    fn: Callable[..., Any], args: Sequence[Any], dynamic: Dynamic
) -> tuple[Any, bytes]:
    def exported(*args: Any) -> Any:
        return fn(*args)

    fastmath = isinstance(fn, CompiledFunction) and fn.__framejit_options__.fastmath
    options = CompileOptions.of(True, None, None, "native", None, fastmath)
    slots = CompiledFunction(exported, options).__framejit_bind__(*args)
    assert slots is not None
    examples = ExampleArguments(slots, _parameter_names(fn, args))
    first = TraceOptions(True, False, fastmath, wide_integers=False, polls=False)
    capture, uses = _trace(slots, first)
    if capture.graph.on_device:
        raise ExportError(
            "A saved program holds NumPy arrays, but the function uses CuPy's, or others on a GPU. "
            "Export it with "
            "NumPy arrays, and set `framejit.config.device` to run it on a GPU."
        )
    if dynamic:
        chosen = _varying_axes(capture, examples, dynamic)
        # The tracer makes a size symbolic once an earlier capture has seen another.
        observed = {
            (source, examples.example(source).ndim, axis): -1
            for source, axes in chosen.items()
            for axis in axes
        }
        second = replace(first, dynamic=None, observed=observed, recompiles=1)
        capture, uses = _trace(slots, second)
        if dynamic is not True:
            _require_dynamic(capture, examples, chosen)
    layout_matters, names = traced_needs(uses, capture)
    document = {
        "name": getattr(fn, "__name__", type(fn).__name__),
        "parameters": examples.names,
        "fastmath": fastmath,
        "constraints": examples.constraints(capture.guards, capture.inputs)
        + examples.layout_constraints(capture.guards, names),
        "layout_matters": layout_matters,
        **_graph_entries(capture, examples),
    }
    return document, bytes(examples.data)


def _graph_entries(capture: Capture, examples: ExampleArguments) -> dict[str, Any]:
    graph = capture.graph
    source_of = dict(zip(graph.inputs, capture.inputs, strict=True))
    for pair in graph.may_overlap:
        names = " and ".join(sorted(examples.title(source_of[value]) for value in pair))
        raise ExportError(f"The examples {names} overlap, and one is written. Export with copies.")
    for value in written_inputs(graph):
        if examples.path(source_of[value]) is None:
            raise ExportError(
                f"The function writes to `{examples.title(source_of[value])}`, which a saved "
                "program would freeze. Pass it as an argument."
            )
    # Nothing is resumed after a failure, so what was computed only for that can go.
    for node in graph.walk():
        if node.snapshot and capture.exits[node.snapshot.exit].kind is not ExitKind.RETURN:
            node.snapshot.values = []
    drop_impossible_offers(graph)
    expand_abstract_ops(graph, "cpu")  # The file format has none.
    examined = examined_ints(graph)
    simplify_control_flow(graph)
    remove_dead_code(graph)
    remove_needless_overflow_checks(graph, examined)
    returns: list[Any] = []

    def leaving(node: ir.Exit | ir.Check) -> dict[str, Any]:
        exit_ = capture.exits[node.snapshot.exit]
        if exit_.kind is not ExitKind.RETURN:
            return failure_entry(node)
        returns.append(ReturnWriter(examples).write(exit_, len(node.snapshot.values)))
        return {"returns": len(returns) - 1}

    writer = FileWriter(graph.inputs, leaving)
    inputs = [_input_entry(value, source, capture, examples) for value, source in source_of.items()]
    prologue, body = writer.nodes(graph.prologue), writer.nodes(graph.body)
    if not returns:
        raise ExportError(
            "The function raises on the example arguments, so there is nothing to export."
        )
    nodes = {"origins": writer.origins, "prologue": prologue, "body": body}
    return {"inputs": inputs, **nodes, "returns": returns}
