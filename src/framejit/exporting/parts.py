"""`Program.unflatten`: the calls that were inlined into a graph, as a tree of replaceable parts.

Every node remembers the calls that it came from, so a part is a run of consecutive nodes. Its
inputs are the values that the run reads, and its outputs those that later nodes read. The tree runs
in the graph's interpreter, since compiled code has fused the parts into each other.
"""

from __future__ import annotations

import itertools
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any, TypeAlias

import numpy as np

from framejit import ir
from framejit.errors import InputError
from framejit.exporting.layouts import StandIn, laid_out
from framejit.exporting.loading.contents import Contents
from framejit.exporting.signature import conformed
from framejit.ir import Const, Node, Origin, Region, Value, captures
from framejit.ir.dataflow import walk, ways_out
from framejit.ir.interpreter import Interpreter, Left
from framejit.ir.types import free_symbols
from framejit.shapes import SizeExpr

_Call: TypeAlias = tuple[str, Origin | None, int]


def _calls(origin: Origin | None) -> list[_Call]:
    """The inlined calls that a line ran in, outermost first, below the exported function."""
    found = []
    while origin is not None:
        found.append((origin.function, origin.caller, origin.call))
        origin = origin.caller
    # The outermost two are the wrapper that `export` traces, and the function itself.
    return [call for call in found[-3::-1] if not call[0].startswith("<") or call[0] == "<lambda>"]


class _Tree:
    """Parts by name. A dotted name reaches those further down."""

    def __init__(self) -> None:
        self.parts: dict[str, Part] = {}

    def __getitem__(self, name: str) -> Part:
        first, _, rest = name.partition(".")
        if first not in self.parts:
            raise KeyError(f"there is no part `{first}` among {list(self.parts)}")
        return self.parts[first][rest] if rest else self.parts[first]

    def __setitem__(self, name: str, replacement: Callable[..., Any]) -> None:
        if not callable(replacement):
            raise TypeError(f"a part is replaced by a function, not {type(replacement).__name__}")
        part = self[name]
        part.replacement = None if replacement is part else replacement

    def _lines(self, depth: int) -> Iterator[str]:
        for part in self.parts.values():
            yield "  " * depth + repr(part)
            yield from part._lines(depth + 1)

    def __str__(self) -> str:
        return "\n".join([repr(self), *self._lines(1)])


class Part(_Tree):
    """One inlined call. `inputs` names its arguments, and it returns its outputs.

    Calling it runs its own nodes even after it has been replaced, so a replacement may wrap it.
    """

    def __init__(self, whole: Unflattened, name: str, nodes: list[Node]) -> None:
        super().__init__()
        self.name, self.nodes, self._whole = name, nodes, whole
        self.replacement: Callable[..., Any] | None = None
        inner = set(walk(nodes))
        own = {result for node in nodes for result in node.results}
        # Sizes and indices that depend on nothing that the part computes belong to nobody.
        self.incidental: list[Node] = []
        for node in nodes:
            is_whole = isinstance(node, ir.PureScalar) and node.result.dtype.kind in "bi"
            if is_whole and own.isdisjoint(node.args):
                self.incidental.append(node)
                own.remove(node.result)
        used = {x for node in whole.graph.walk() if node not in inner for x in node.uses()}
        self._outputs = [x for node in nodes for x in node.results if x in own and x in used]
        self._derived: list[Node] = []
        self._inputs = self._find_inputs()
        counts = itertools.count()
        self.inputs = [value.name or f"value{next(counts)}" for value in self._inputs]

    def _find_inputs(self) -> list[Value]:
        """Arrays, then the scalars that do not follow from their shapes; each in order of use."""
        needed = captures(ir.Block(regions=[Region(nodes=self.nodes)]))
        arrays = list(dict.fromkeys(x for x in needed if x.is_array))
        arrays += [x for x in needed if not (x.is_array or x.is_scalar)]
        viewed = (n.source.root for n in walk(self.nodes) if isinstance(n, ir.View))
        roots = {x.root for x in arrays if x.is_array}
        arrays += [x for x in dict.fromkeys(viewed) if x in roots and x not in arrays]
        sizes = (size for x in arrays if x.is_array for size in (*x.shape, *x.array.strides))
        known = {size.symbol for size in sizes if isinstance(size, SizeExpr)}
        scalars: list[Value] = []

        def resolve(value: Value) -> None:
            if value in known or isinstance(value, Const):
                return
            known.add(value)
            if value.hint is not None and isinstance(value.node, ir.Arithmetic):
                for arg in value.node.args:
                    resolve(arg)
                self._derived.append(value.node)
            else:
                scalars.append(value)

        for value in needed:
            for scalar in [value] if value.is_scalar else free_symbols(value.type):
                resolve(scalar)
        return arrays + scalars

    def __repr__(self) -> str:
        replaced = " (replaced)" if self.replacement else ""
        return f"{self.name}({', '.join(self.inputs)}) -> {len(self._outputs)} output(s){replaced}"

    def __call__(self, *args: Any) -> Any:
        if len(args) != len(self._inputs):
            raise TypeError(f"{self!r} takes {len(self._inputs)} arguments, not {len(args)}")
        machine = _PartRunner(self._whole, {})
        values = machine.values
        given_inputs = list(zip(self.inputs, self._inputs, args, strict=True))
        for name, value, given in given_inputs:
            if value.is_scalar:
                values[value] = conformed(name, value, given, values)
        for _, value, given in given_inputs:
            shape = np.shape(given) if value.is_array else ()
            for size, actual in zip(value.shape, shape, strict=False):
                if isinstance(size, SizeExpr) and size.symbol and actual >= size.symbol.low:
                    values.setdefault(size.symbol, actual)
        for node in self._derived:
            if machine.can_run(node):
                machine.run(Region(nodes=[node]))
        copies = []
        for name, value, given in given_inputs:
            if not value.is_scalar:
                values[value] = conformed(name, value, given, values)
                if values[value] is given:
                    continue
                if self._whole.program.signature.layout_matters:
                    raise InputError(
                        f"{name}.strides: expected {values[value].strides}, got {given.strides}, "
                        "and the function may depend on the layout"
                    )
                copies.append(StandIn(given, values[value], is_written=True))
        try:
            machine.run(Region(nodes=self._derived))
            self._whole.require_guards(machine)
            machine.run_nodes(self.nodes, self)
        except Left as leave:
            number, *left = leave.outcome or ()
            raise self._whole.program.failures[number].exception(left) from None
        finally:
            for copy in copies:
                copy.write_back()
        outputs = tuple(map(machine.get, self._outputs))
        for copy in copies:
            outputs = tuple(map(copy.restored, outputs))
        return outputs[0] if len(outputs) == 1 else outputs or None

    def run_replacement(self, machine: _PartRunner) -> None:
        assert self.replacement is not None
        machine.run(Region(nodes=self.incidental))
        returned = self.replacement(*map(machine.get, self._inputs))
        count = len(self._outputs)
        if count > 1 and not (isinstance(returned, tuple | list) and len(returned) == count):
            raise InputError(f"the replacement of {self.name}: expected {count} outputs")
        pairs = list(zip(self._outputs, returned if count > 1 else [returned], strict=False))
        for position, (value, given) in sorted(enumerate(pairs), key=lambda p: p[1][0].is_array):
            name = f"the output {position} of the replacement of {self.name}"
            checked = conformed(name, value, given, machine.values)
            # Later nodes may write to it, and the replacement may have kept it.
            is_root = value.is_array and value.root is value
            machine.values[value] = laid_out(checked) if is_root else checked


class _PartRunner(Interpreter):
    def __init__(self, whole: Unflattened, values: dict[Value, Any]) -> None:
        super().__init__(values)
        self._starting_at = whole.starting_at

    def can_run(self, node: Node) -> bool:
        return all(isinstance(arg, Const) or arg in self.values for arg in node.args)

    def run(self, region: Region) -> Node | None:
        return self.run_nodes(region.nodes, None)

    def run_nodes(self, nodes: Sequence[Node], inside: Part | None) -> Node | None:
        position = 0
        while position < len(nodes):
            node = nodes[position]
            parts = self._starting_at.get(node, [])
            parts = parts[parts.index(inside) + 1 :] if inside in parts else parts
            replaced = next((part for part in parts if part.replacement), None)
            if replaced is not None and nodes is not replaced.incidental:
                replaced.run_replacement(self)
                position += len(replaced.nodes)
            elif jump := super().run(Region(nodes=[node])):
                return jump
            else:
                position += 1
        return None


class Unflattened(_Tree):
    """A program whose parts can be called and replaced. It checks arguments the same way."""

    def __init__(self, program: Contents) -> None:
        super().__init__()
        self.program, self.graph = program, program.graph
        self.starting_at: dict[Node, list[Part]] = {}  # outermost first
        self._find_parts(self, self.graph.body.nodes, 0)

    def _runs(self, nodes: Sequence[Node], depth: int) -> Iterator[tuple[_Call, list[Node]]]:
        def call_of(node: Node) -> _Call | None:
            calls = _calls(node.origin)
            return calls[depth] if len(calls) > depth and not node.target else None

        for call, run in itertools.groupby(nodes, call_of):
            if call is not None:
                yield call, list(run)
                continue
            for region in (region for node in run for region in node.regions):
                yield from self._runs(region.nodes, depth)

    def _find_parts(self, owner: _Tree, nodes: Sequence[Node], depth: int) -> None:
        runs, failures = list(self._runs(nodes, depth)), self.program.failures
        pieces, seen = Counter(call for call, _ in runs), Counter[str]()
        for call, run in runs:
            exits = (way for node in run for way in ways_out(node))
            returns = (w.target or (w.snapshot and w.snapshot.exit not in failures) for w in exits)
            if pieces[call] > 1 or any(returns):
                continue  # Its control flow is interwoven with its caller's.
            function = call[0].strip("<>")
            name = f"{function}_{seen[function]}" if seen[function] else function
            seen[function] += 1
            part = owner.parts[name] = Part(self, name, run)
            self.starting_at.setdefault(run[0], []).append(part)
            self._find_parts(part, run, depth + 1)

    def require_guards(self, machine: _PartRunner) -> None:
        """Check the relations between sizes, as far as one part's arguments determine them."""
        for node in self.graph.prologue.nodes:
            if not isinstance(node, ir.Measure) and machine.can_run(node):
                if not isinstance(node, ir.Guard):
                    Interpreter.run(machine, Region(nodes=[node]))
                elif not machine.get(node.condition):
                    raise InputError(f"the arguments break the constraint that {node.why}")

    def __repr__(self) -> str:
        return f"{self.program.name}{self.program.signature.parameters}"

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        return self.program.run(self._interpret, args, kwargs)

    def _interpret(self, *inputs: Any) -> Any:
        machine = _PartRunner(self, dict(zip(self.graph.inputs, inputs, strict=True)))
        try:
            machine.run(self.graph.prologue)
            machine.run(self.graph.body)
        except Left as leave:
            return leave.outcome
