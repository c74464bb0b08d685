"""From a call's arguments to the graph's inputs. Every kind of program checks them here."""

from __future__ import annotations

import inspect
import math
import warnings
from collections.abc import Container, Iterable, Iterator, Sequence
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import as_strided

from framejit import ir, shapes
from framejit.errors import InputError
from framejit.exporting import layouts
from framejit.exporting.constraints import Constraint, array_text, class_name, require_array
from framejit.exporting.loading.array_validation import require_rank
from framejit.exporting.paths import ArgumentPath, attribute_name
from framejit.exporting.writing.layout_needs import merges, suspected_needs
from framejit.guards.failures import Prologue
from framejit.interop.mapped_files import are_mapped_twice
from framejit.ir import ArrayType, Builder, ScalarType, Value, literals
from framejit.ir.aliasing import Aliases
from framejit.ir.builder import MAX_EXTENT
from framejit.ir.literals import integer, require, typed
from framejit.ir.types import scalar_type_of
from framejit.shapes import SizeExpr
from framejit.structs import Struct


class Input(Struct):
    value: Value
    path: ArgumentPath | None = None
    frozen: Any = None


def conformed(name: object, value: Value, given: Any, sizes: dict[Value, int]) -> Any:
    """The argument, or a copy in the graph's layout, if it has a value's type.

    `sizes` holds the symbols' values, and receives those that are seen for the first time.
    """
    type_ = value.type
    if isinstance(type_, ScalarType):
        if scalar_type_of(given) != type_:
            is_wide = type(given) is type_.cls
            found = "one of more than 64 bits" if is_wide else class_name(type(given))
            raise InputError(f"{name}: expected {class_name(type_.cls)}, got {found}")
        if type_.dtype.kind == "i" and not value.low <= given <= value.high:
            raise InputError(f"{name}: expected {value.low} to {value.high}, got {given}")
    if not isinstance(type_, ArrayType):
        return given
    require_array(name, given, type_.dtype, type_.ndim)
    for axis, (wanted, actual) in enumerate(zip(type_.shape, given.shape, strict=True)):
        symbol = wanted.symbol if isinstance(wanted, SizeExpr) else None
        if symbol is not None and symbol not in sizes:
            sizes[symbol] = actual
            if isinstance(symbol.node, ir.Extent) and not symbol.low <= actual <= symbol.high:
                low, high = symbol.low, symbol.high
                bound = f"at least {low}" if actual < low else f"at most {high}"
                bound = bound if low < high else str(low)
                raise InputError(f"{name}.shape[{axis}]: expected {bound}, got {actual}")
        elif (expected := shapes.evaluate(wanted, sizes.__getitem__)) != actual:
            raise InputError(f"{name}.shape[{axis}]: expected {expected}, got {actual}")
    for stride, step in zip(type_.strides, given.strides, strict=True):
        if isinstance(stride, SizeExpr) and stride.symbol is not None:
            sizes.setdefault(stride.symbol, step // given.itemsize)
    strides = [shapes.evaluate(stride, sizes.__getitem__) for stride in type_.strides]
    steps = tuple(stride * given.itemsize for stride in strides)
    if given.flags.aligned and layouts.has_strides(given, steps):
        return given
    if layouts.repeats_elements(given.shape, strides):
        raise InputError(f"{name}.strides: expected {steps}, got {given.strides}")
    return layouts.laid_out(given, strides)


class Signature:
    def __init__(self, b: Builder, document: dict[str, Any], data: bytes) -> None:
        """Adds the graph's inputs. `values` has what stands for each input of the file."""
        self.names = [attribute_name(name) for name in typed(document["parameters"], list)]
        kind = inspect.Parameter.POSITIONAL_OR_KEYWORD
        self.parameters = inspect.Signature([inspect.Parameter(name, kind) for name in self.names])
        constraints, inputs = typed(document["constraints"], list), typed(document["inputs"], list)
        self.constraints = [Constraint.decode(entry, self.names) for entry in constraints]
        self.graph: ir.Graph = b.graph
        self.inputs: list[Input] = []
        self.values = [self._read_input(b, entry, data) for entry in inputs]
        self.written: set[Value] = set()
        self._escaping: set[Value] = set()
        # The first files had no record of that, so their graphs have to be judged by their looks.
        self._is_unrecorded = "layout_matters" not in document
        self.layout_matters = typed(document.get("layout_matters", False), bool)
        self._fixed: set[Value] = set()  # inputs that no copy can stand in for
        self._ordered: set[Value] = set()  # and those whose axes must at least be in order

    def _read_input(self, b: Builder, entry: dict[str, Any], data: bytes) -> Value:
        if "value" in entry:
            return b.const(literals.decode(entry["value"]))
        path = ArgumentPath.decode(entry["path"], self.names) if "path" in entry else None
        frozen = None
        if path is None:
            frozen = frozen_array(entry, data)
            value = b.array_input(frozen, literals.text(entry["name"]))
        elif "example" in entry:
            example = literals.decode(entry["example"])
            type_ = scalar_type_of(example)
            require(type_ is not None, "an example is not a number")
            value = b.input(type_ or ir.OBJECT, str(path), example)
            if type_ == ir.PY_INT:
                value.low, value.high = map(integer, entry["range"])
                integer(example, value.low, value.high)
        elif "dtype" in entry:
            dtype, shape, strides = _layout(entry)
            steps = [stride * dtype.itemsize for stride in strides]
            # Only its header is looked at.
            example = as_strided(np.empty(1, f"V{dtype.itemsize}"), shape, steps).view(dtype)
            example.flags.writeable = typed(entry["writeable"], bool)
            value = b.array_input(example, str(path), [integer(k) for k in entry["dynamic"]])
        else:
            value = b.input(ir.OBJECT, str(path))
        self.inputs.append(Input(value, path, frozen))
        return value

    def finish(self, failures: Container[int]) -> None:
        """Note what the finished graph does to its inputs."""
        aliases = Aliases(self.graph)
        self.written = aliases.written() & set(self.graph.inputs)
        require(all(x.path for x in self.inputs if x.value in self.written), "it writes a constant")
        leaving: list[Value] = []
        kept: list[Value] = []
        for node in self.graph.walk():
            if node.snapshot and node.snapshot.exit not in failures:
                leaving += node.snapshot.values
            elif isinstance(node, ir.Extern) and node.routine.keeps:
                kept += node.arguments

        def origins(values: Iterable[Value]) -> set[Value]:
            return {origin for x in values if x.is_array for origin in aliases.origins(x)}

        self._escaping = origins(leaving + kept)
        # A view that leaves inside a list would stay a view of the copy.
        holders = leaving + [x for x in kept if x in self.graph.inputs]
        if any(isinstance(x.type, ir.ObjectType) for x in holders):
            self._fixed = origins(kept)
        if self._is_unrecorded:
            merged = merges(self.graph)
            self.layout_matters = bool(merged)
            self._ordered = suspected_needs(self.graph, aliases)
            self._fixed |= origins(merged) & (self.written | self._escaping)

    def _require_copyable(self, each: Input, given: Any, copy: Any) -> None:
        value = each.value
        if layouts.has_strides(given, copy.strides):
            return
        problem = f"{each.path}.strides: expected {copy.strides}, got {given.strides}"
        if value in self._fixed or (
            value in self._ordered and not layouts.keeps_order(given, copy.strides)
        ):
            remedy = "; export it again to find out" * self._is_unrecorded
            raise InputError(f"{problem}, and the function may depend on the layout{remedy}")
        if value in self.written and layouts.repeats_elements(given.shape, given.strides):
            raise InputError(f"{problem}, so that its elements overlap")
        if self._is_unrecorded and value in self.written:
            warnings.warn(
                f"{problem}. It is written as if it had the expected layout, which is wrong if "
                "the function writes through `ravel` or `ascontiguousarray`. This file does not "
                "say whether it does: export the function again.",
                stacklevel=5,
            )

    def bind(self, args: Sequence[Any], kwargs: dict[str, Any]) -> Sequence[Any]:
        if kwargs or len(args) != len(self.names):
            return self.parameters.bind(*args, **kwargs).args
        return args

    def prepare(self, args: Sequence[Any]) -> tuple[list[Any], list[layouts.StandIn]]:
        """The graph's inputs, and the copies among them that are written or may be returned."""
        for constraint in self.constraints:
            constraint.check(args)
        inputs, copies, arrays = [], [], []
        sizes: dict[Value, int] = {}
        for each in self.inputs:
            value = each.value
            if each.path is None:
                escapes = value in self._escaping
                inputs.append(layouts.laid_out(each.frozen) if escapes else each.frozen)
                continue
            given = each.path.get(args)
            used = conformed(each.path, value, given, sizes)
            if value.is_array:
                arrays.append((each, given))
                if value in self.written and not given.flags.writeable:
                    raise InputError(f"{each.path}.flags.writeable: expected True, got False")
                if used is not given:
                    self._require_copyable(each, given, used)
                if value in self._escaping and not used.flags.writeable and value.array.writeable:
                    used = layouts.laid_out(used)
                if used is not given and (value in self.written or value in self._escaping):
                    copies.append(layouts.StandIn(given, used, value in self.written))
            inputs.append(used)
        for each, array in arrays if self.written else ():
            for other, other_array in arrays if each.value in self.written else ():
                if other is not each and _overlap(array, other_array):
                    raise InputError(
                        f"{each.path}: expected memory of its own, but it overlaps {other.path}"
                    )
        return inputs, copies

    def refusal(self, inputs: Sequence[Any]) -> InputError:
        """The error for inputs that a guard of the graph has turned down."""
        known: dict[Value, Any] = dict(zip(self.graph.inputs, inputs, strict=True))
        for node in self.graph.prologue.nodes:
            if isinstance(node, ir.Extent):
                known[node.result] = known[node.array].shape[node.axis]
        for symbol, size in self.graph.equalities.items():
            if all(each in known for each in (symbol, *shapes.free_symbols(size))):
                expected, found = shapes.evaluate(size, known.__getitem__), known[symbol]
                if expected != found:
                    reason = f" ({_in_names(size)})" if isinstance(size, SizeExpr) else ""
                    return InputError(f"{symbol.name}: expected {expected}{reason}, got {found}")
        failure = Prologue(self.graph).failure(inputs)
        found = failure.found.replace("it is", "got", 1)
        return InputError(f"{failure.subject}: expected to be {failure.expected}, {found}")

    def describe(self) -> Iterator[str]:
        """One line for each constraint."""
        yield from map(str, self.constraints)
        for each in self.inputs:
            type_ = each.value.type
            if each.path is not None and isinstance(type_, ArrayType):
                written = ", written" * (each.value in self.written)
                yield f"{each.path}: {array_text(type_.dtype, type_.shape)}{written}"
            elif each.path is not None and isinstance(type_, ScalarType):
                yield f"{each.path}: {class_name(type_.cls)}"
        for symbol, size in self.graph.equalities.items():
            if symbol.name and all(x.name for x in shapes.free_symbols(size)):
                yield f"{symbol.name}: {_in_names(size)}"


def _in_names(size: shapes.Size) -> str:
    return size.format(lambda x: x.name) if isinstance(size, SizeExpr) else str(size)


def _layout(entry: dict[str, Any]) -> tuple[np.dtype[Any], list[int], list[int]]:
    require_rank(typed(entry["shape"], list))
    shape = [integer(extent, 0, MAX_EXTENT) for extent in entry["shape"]]
    strides = [integer(stride, -MAX_EXTENT, MAX_EXTENT) for stride in typed(entry["strides"], list)]
    largest = max(layouts.span_of(shape, strides)[1], math.prod(n or 1 for n in shape))
    require(len(shape) == len(strides) and largest <= MAX_EXTENT, "an array is too large")
    return literals.dtype_named(entry["dtype"]), shape, strides


def frozen_array(entry: dict[str, Any], data: bytes) -> Any:
    dtype, shape, strides = _layout(entry)
    count, start = layouts.span_of(shape, strides)[1], integer(entry["offset"], 0, len(data))
    require(start + count * dtype.itemsize <= len(data) and start % 16 == 0, "an array lacks data")
    memory = np.frombuffer(data, dtype, count, start)
    return layouts.over(memory if memory.flags.aligned else memory.copy(), shape, strides)


def _overlap(a: Any, b: Any) -> bool:
    try:
        return are_mapped_twice(a, b) or np.shares_memory(a, b, max_work=1000)  # type: ignore[arg-type]
    except np.exceptions.TooHardError:
        return True
