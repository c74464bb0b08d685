"""Building the scalar half of a graph: inputs, sizes, decisions, checks and control flow.

Scalars are folded and merged as they are built. One that depends only on the inputs goes to the
prologue and gets a hint, so a decision about it becomes a guard instead of a run-time check.
"""

from __future__ import annotations

import contextlib
from collections.abc import Callable, Container, Hashable, Iterator, Sequence
from dataclasses import field
from typing import Any

import numpy as np

from framejit import shapes
from framejit.ir import functions, ops, types
from framejit.ir.errors import InvalidGraph, Unsupported
from framejit.ir.graph import Graph
from framejit.ir.nodes import Const, Node, Origin, Region, Snapshot, Value, next_serial, size_of
from framejit.ir.ops import is_fresh
from framejit.ir.ranges import exact_relation, infer_range, relation_of
from framejit.ir.types import OBJECT, PY_BOOL, PY_INT, DType, ScalarType, Type
from framejit.shapes import Facts, Size, SizeExpr
from framejit.structs import mutable

_SMALL_EXTENT = 16
# A product of k sums has 2**k terms, and LLVM's loop analysis can take minutes over a thousand.
_MAX_TERMS = 160


@mutable
class Scope:
    """What is known at the end of a region under construction."""

    region: Region
    parent: Scope | None = None
    facts: Facts = field(default_factory=Facts)
    values: dict[Any, Value] = field(default_factory=dict)
    truths: dict[Value, bool] = field(default_factory=dict)
    # The newest snapshot that a failing check can still replay from, and the serial from which on
    # arrays are younger than it. Writing to those changes nothing that the snapshot can see.
    resume: Snapshot | None = None
    resume_serial: int = 0

    def chain(self) -> Iterator[Scope]:
        scope: Scope | None = self
        while scope is not None:
            yield scope
            scope = scope.parent


class ScalarBuilder:
    def __init__(self, graph: Graph | None = None) -> None:
        self.graph = graph or Graph()
        self._prologue = Scope(self.graph.prologue)
        self.scope = Scope(self.graph.body, self._prologue)
        self.origin: Origin | None = None
        # Gives the state from just before the operation that is being built.
        self.take_snapshot: Callable[[], Snapshot] = lambda: Snapshot(1, [])
        # Whether `extent` may make small backed sizes static. Off once that has caused a recompile.
        self.specialize_small = True
        self.fastmath = False
        self.device = "cpu"  # where the graph is meant to run, which sizes the tiles of `nn`
        self.offers = 0  # the number of the latest `offer`
        self.has_repeating_views = False  # that are writeable, as sliding windows can be
        # See `assume_apart`. A place is a file's name and a line.
        self.assumed_apart: list[tuple[Value, Value, Hashable]] = []
        self.overlapping_at: Container[Hashable] = ()
        self._operation_serial: int | None = None
        self.operation_had_effect = False
        self._constants: dict[Any, Const] = {}

    @property
    def runs_on_cpu(self) -> bool:
        """Whether neither the `device` option nor a GPU's array sends the graph to a GPU."""
        return self.device == "cpu" and not self.graph.on_device

    # Nodes

    def add(self, node: Node) -> Node:
        node.origin = node.origin or self.origin
        self.scope.region.nodes.append(node)
        if node.has_effect:
            self._note_effect(node)
        return node

    def emit(self, op: type[Node], args: Sequence[Value], type_: Type, **attrs: Any) -> Value:
        return self.add(op(args, [Value(type_)], **attrs)).result

    def _note_effect(self, node: Node) -> None:
        oldest = -1
        if isinstance(node, ops.Write) and is_fresh(root := node.array.root):
            oldest = root.serial
        for scope in self.scope.chain():
            if oldest < scope.resume_serial:
                scope.resume = None
        if self._operation_serial is not None and oldest < self._operation_serial:
            self.operation_had_effect = True

    def _scopes_since(self, serial: int) -> Iterator[Scope]:
        """Those around this one that may know of the value with this serial, innermost first."""
        return self.scope.chain()

    def _shared(self, key: Any, make: Callable[[], Node], hint: Callable[[], Any]) -> Value:
        """The value of a pure scalar node, built only if no equal one is in scope."""
        operands = shapes.free_symbols(key) if isinstance(key, SizeExpr) else key
        newest = max([x.serial for x in operands if isinstance(x, Value)], default=0)
        for scope in self._scopes_since(newest):
            if key in scope.values:
                return scope.values[key]
        node = make()
        node.origin = self.origin
        scope = self.scope
        if all(arg.hint is not None for arg in node.args):
            scope = self._prologue
            node.result.hint = hint()
        scope.region.nodes.append(node)
        scope.values[key] = node.result
        infer_range(node)
        return node.result

    # Scalars

    def input(self, type_: Type, name: str | None = None, hint: Any = None) -> Value:
        value = Value(type_, name)
        value.hint = hint if isinstance(type_, ScalarType) else None
        self.graph.inputs.append(value)
        return value

    def const(self, value: Any, type_: Type | None = None) -> Const:
        """A constant: a scalar, converted to `type_` if one is given, or else any object."""
        type_ = type_ or types.scalar_type_of(value) or OBJECT
        key: Any = id(value)
        if isinstance(type_, ScalarType):
            if type(value) is not type_.cls:
                value = functions.boxed(value, type_)
            exact = type(value) is int or type(value) is bool
            key = (type_.cls, value if exact else np.asarray(value).tobytes())
        if key not in self._constants:
            self._constants[key] = Const(type_, value)
        return self._constants[key]

    def scalar(self, fn: str, args: Sequence[Value], type_: ScalarType) -> Value:
        def compute() -> Any:
            operands = [np.asarray(arg.hint, arg.dtype) for arg in args]
            return functions.boxed(functions.evaluate(fn, operands, type_.dtype), type_)

        if all(isinstance(arg, Const) for arg in args):
            return self.const(compute(), type_)
        if fn in ("convert", "identity") and args[0].type == type_:
            return args[0]
        if fn == "convert" and (source := self._before_round_trip(args[0], type_)):
            return self.scalar("convert", [source], type_)
        if fn == "where" and (taken := self.truth(args[0])) is not None:
            return self.scalar("convert", [args[1] if taken else args[2]], type_)
        if fn == "where" and (extreme := _extreme_chosen(*args)):
            return self.scalar(extreme, args[1:], type_)
        key = (fn, type_, *args)
        return self._shared(key, lambda: ops.Scalar(args, [Value(type_)], fn=fn), compute)

    def combine(self, fn: str, a: Value, b: Value) -> Value:
        """A function of two scalars of one dtype, which its result has too."""
        return self.scalar(fn, [a, b], ScalarType(a.dtype))

    def identity(self, reduction: str, dtype: DType) -> Const:
        return self.const(functions.identity_of(reduction, dtype), ScalarType(dtype))

    def _before_round_trip(self, value: Value, type_: ScalarType) -> Value | None:
        """The value that a conversion to or from a narrow float would merely bring back."""
        node = value.node
        if node is None or not node.applies("convert") or node.args[0].dtype != type_.dtype:
            return None
        exact = types.is_narrow_float(type_.dtype) and value.dtype == np.float32
        rounding = types.is_narrow_float(value.dtype) and type_.dtype == np.float32
        return node.args[0] if exact or (rounding and self.fastmath) else None

    def table(self, values: Sequence[Any], index: Value, type_: ScalarType) -> Value:
        entries = tuple(values)
        if isinstance(index, Const):
            return self.const(entries[index.value], type_)
        return self.emit(ops.Table, [index], type_, values=entries)

    def undef(self, type_: Type) -> Value:
        if isinstance(type_, ScalarType):
            return self.const(0, type_)
        return self.emit(ops.Undef, [], type_)

    # Sizes

    def size_value(self, size: Size | Value) -> Value:
        """The one way from a size to a node's argument: a constant, a symbol or a size node."""
        if isinstance(size, Value):
            return size
        if not isinstance(size, SizeExpr):
            return self.const(int(size))
        if len(size.terms) > _MAX_TERMS:
            raise Unsupported("limit", "an array has too many axes whose sizes all change")
        if (symbol := size.symbol) is not None:
            return self.scalar("convert", [symbol], PY_INT)
        return self._shared(
            size,
            lambda: ops.Polynomial.of(size),
            lambda: (shapes.evaluate(size, lambda s: s.hint) + 2**63) % 2**64 - 2**63,
        )

    def size(self, value: Value | Size) -> Size:
        """An integer scalar of any dtype as a size, with the guards' equalities applied."""
        if type(value) is int:
            return value
        if isinstance(value, Value) and value.dtype != PY_INT.dtype:
            value = self.scalar("convert", [value], PY_INT)
        size = size_of(value)
        while (simpler := shapes.substitute(size, self.graph.equalities)) is not size:
            size = simpler
        return size

    def size_function(self, fn: str, a: Size, b: Size) -> Size:
        """`minimum`, `maximum`, `floor_divide` or `remainder` of two sizes."""
        a, b = self.size(a), self.size(b)
        if fn in ("minimum", "maximum"):
            for lesser, greater in ((a, b), (b, a)):
                if self.proves(greater - lesser):
                    return lesser if fn == "minimum" else greater
        elif self.proves(b - 1):
            if (quotient := shapes.exact_quotient(a, b)) is not None:
                return quotient if fn == "floor_divide" else 0
            if self.proves(a):
                if self.proves(b - a - 1):
                    return 0 if fn == "floor_divide" else a
                fn = "quotient" if fn == "floor_divide" else "residue"
        return size_of(self.scalar(fn, [self.size_value(a), self.size_value(b)], PY_INT))

    def block_count(self, count: Size, width: Size) -> Size:
        """How many blocks cover a loop's iterations, of which there may be `sys.maxsize`."""
        if shapes.fits_int64(count + width - 1):
            return self.size_function("floor_divide", count + width - 1, width)
        last = self.size_function("maximum", count, 0) - 1
        return self.size_function("floor_divide", last, width) + 1

    def doublings(self, size: Size) -> Size:
        """How many take 1 to at least this size."""
        below = self.size_value(self.size_function("maximum", size - 1, 0))
        zeros = self.scalar("leading_zeros", [below], PY_INT)
        zeros.low, zeros.high = max(zeros.low, 1), min(zeros.high, 64)
        return 64 - self.size(zeros)

    def blocks(self, length: Size, width: int) -> tuple[Size, Callable[[Size], Size]]:
        """Strip-mine a range: the number of its blocks, and a function for the length of each."""
        count = self.block_count(length, width)
        if isinstance(length, int) and (length % width == 0 or count == 1):
            return count, lambda block: min(length, width)
        return count, lambda block: self.size_function("minimum", width, length - block * width)

    def hint(self, size: Size) -> int | None:
        """The size's value in the call being compiled, or None if it is unbacked."""
        if type(size) is int:
            return size
        if any(symbol.hint is None for symbol in shapes.free_symbols(size)):
            return None
        return shapes.evaluate(size, lambda symbol: symbol.hint)

    def proves(self, nonnegative: Size) -> bool:
        if not isinstance(nonnegative, SizeExpr):
            return nonnegative >= 0
        return (self._prologue.facts | self.scope.facts).nonnegative(self.size(nonnegative))

    def ensures(self, nonnegative: Size, why: str) -> bool:
        """Like `proves`, but may add a guard that covers every value of the loops' indices."""
        if self.proves(nonnegative):
            return True
        worst = shapes.least_in_terms_of(self.size(nonnegative), lambda s: s.hint is not None)
        if worst is None or not shapes.fits_int64(worst):
            return False
        holds = self.compare("greater_equal", worst, 0)
        return bool(holds.hint) and self.guard(holds, why)

    def compare(self, fn: str, a: Size, b: Size) -> Value:
        """A comparison of two sizes as a Python bool, which is constant if it can be proved."""
        a, b = self.size(a), self.size(b)
        if fn in ("equal", "not_equal"):
            if a == b or self.proves(a - b - 1) or self.proves(b - a - 1):
                return self.const((a == b) == (fn == "equal"))
        else:
            slack = (b - a if fn.startswith("less") else a - b) - (not fn.endswith("equal"))
            if self.proves(slack) or self.proves(-slack - 1):
                return self.const(self.proves(slack))
        return self.scalar(fn, [self.size_value(a), self.size_value(b)], PY_BOOL)

    # Decisions

    def truth(self, condition: Value) -> bool | None:
        """What a bool scalar is known to be here."""
        if isinstance(condition, Const):
            return bool(condition.value)
        for scope in self._scopes_since(condition.serial):
            if condition in scope.truths:
                return scope.truths[condition]
        return None

    def assume(self, condition: Value, holds: bool = True, scope: Scope | None = None) -> None:
        """Record what a branch, check or guard has established."""
        scope = scope or self.scope
        scope.truths[condition] = holds
        for size in relation_of(condition, holds):
            scope.facts = scope.facts.with_nonnegative(size)

    def logical_not(self, condition: Value) -> Value:
        return self.scalar("invert", [condition], PY_BOOL)

    def guard(self, condition: Value, why: str) -> bool:
        """Specialise the graph on a backed condition, and return which way it went."""
        holds = bool(condition.hint)
        if isinstance(condition, Const) or condition in self._prologue.truths:
            return holds
        tested = condition if holds else self.logical_not(condition)
        self.graph.prologue.nodes.append(ops.Guard([tested], why=why, origin=self.origin))
        self.assume(condition, holds, self._prologue)
        known = relation_of(condition, holds)
        for size in known:
            _tighten(size)
        if len(known) == 2 and known[0] == -known[1]:
            self._record_equality(self.size(known[0]))
        return holds

    def _record_equality(self, zero: Size) -> None:
        for symbol in shapes.free_symbols(zero)[-1:]:
            parts = shapes.split_linear(zero, symbol)
            if parts and parts[0] in (1, -1):
                self.graph.equalities[symbol] = -parts[0] * parts[1]

    def check(self, condition: Value, why: str) -> None:
        """Go on only if the condition holds; else CPython runs this operation, and may raise."""
        known = self.truth(condition)
        if known is False:
            raise Unsupported("raises", why)
        if known:
            return
        if condition.hint:
            self.guard(condition, why)
            return
        required = exact_relation(condition)
        if required is not None and all(self.ensures(size, why) for size in required):
            return
        self.add(ops.Check([condition], why=why, snapshot=self.replay_snapshot()))
        self.assume(condition)

    def decide(self, condition: Value, likely: bool, why: str) -> bool:
        """Settle a condition now: by proof, else by a guard, else by checking for `likely`."""
        if (known := self.truth(condition)) is not None:
            return known
        if condition.hint is not None:
            return self.guard(condition, why)
        self.check(condition if likely else self.logical_not(condition), why)
        self.assume(condition, likely)
        return likely

    def static(self, value: Value | Size, why: str) -> Any:
        """The Python or NumPy value of a backed scalar or size, which a guard then pins."""
        value = self.size_value(value)
        if value.hint is None:
            raise Unsupported("data-dependent-value", f"{why} depends on the data")
        if not isinstance(value, Const):
            pinned = [value, self.const(value.hint, value.type)]
            if value.dtype.kind == "c":
                real = ScalarType(np.finfo(value.dtype).dtype)
                for part in ("real", "imag"):
                    self.static(self.scalar(part, [value], real), why)
                return value.hint
            if value.dtype.kind not in "biu":
                bits = ScalarType(np.dtype(f"u{value.dtype.itemsize}"))
                pinned = [self.scalar("bitcast", [side], bits) for side in pinned]
            self.guard(self.scalar("equal", pinned, PY_BOOL), why)
        return value.hint

    def extent(self, value: Value | Size) -> Size:
        """A size for a new array. Tiny ones start static, so that such arrays can be registers."""
        size = self.size(value)
        hint = self.hint(size)
        if self.specialize_small and hint is not None and hint <= _SMALL_EXTENT:
            return int(self.static(size, "the size of a small array"))
        return size

    # Snapshots

    def begin_operation(self) -> None:
        """Start a step that CPython could run instead. All its checks must precede its effects."""
        self._operation_serial = next_serial()
        self.operation_had_effect = False

    def replay_snapshot(self) -> Snapshot:
        """A snapshot for a failing check: the last one, if nothing visible has changed since."""
        if self.operation_had_effect:
            raise InvalidGraph("a check follows an effect of the same operation")
        if self.scope.resume is None:
            self.scope.resume = self.take_snapshot()
            self.scope.resume_serial = self._operation_serial or next_serial()
        return self.scope.resume

    def replay_from(self, snapshot: Snapshot) -> None:
        self.scope.resume, self.scope.resume_serial = snapshot, next_serial()

    def checkpoint(self, snapshot: Snapshot) -> ops.Checkpoint:
        """Offer a snapshot to the checks that follow, and to those that a pass moves here."""
        self.replay_from(snapshot)
        self.add(node := ops.Checkpoint(snapshot=snapshot))
        return node

    # Control flow

    def new_scope(self, region: Region, repeats: bool = False) -> Scope:
        """A scope for a region inside the current one. `repeats` is for the body of a loop."""
        outer = self.scope
        resume = None if repeats else outer.resume
        return Scope(region, outer, outer.facts, resume=resume, resume_serial=outer.resume_serial)

    @contextlib.contextmanager
    def inside(self, scope: Scope) -> Iterator[None]:
        outer, self.scope = self.scope, scope
        try:
            yield
        finally:
            self.scope = outer

    # Editing a finished graph

    @contextlib.contextmanager
    def rebuilding(self, region: Region) -> Iterator[list[Node]]:
        """Empty a region and build in it. Gives the nodes that it had."""
        nodes, region.nodes = region.nodes, []
        with self.inside(Scope(region, self._prologue)):
            yield nodes

    @contextlib.contextmanager
    def inserting(self, region: Region, node: Node, replace: bool = False) -> Iterator[None]:
        """Build in front of one of a region's nodes, or in its place."""
        self.origin = node.origin
        with self.rebuilding(new := Region()):
            yield
        position = region.nodes.index(node)
        region.nodes[position : position + replace] = new.nodes

    @property
    def terminated(self) -> bool:
        nodes = self.scope.region.nodes
        return bool(nodes) and isinstance(nodes[-1], ops.Terminator)

    def jump(self, op: type[ops.Jump], target: Node, values: Sequence[Value] = ()) -> Node:
        return self.add(op(values, target=target))

    def exit(self, snapshot: Snapshot) -> None:
        self.add(ops.Exit(snapshot=snapshot))

    def loop_index(self, count: Size) -> Value:
        index = Value(PY_INT)
        index.low, index.high = 0, max(0, min(shapes.value_range(count)[1], 2**63 - 1) - 1)
        index.at_most = (count - 1,) if isinstance(count, SizeExpr) else ()
        return index

    def branch(
        self,
        condition: Value,
        then: Callable[[], Sequence[Value]],
        otherwise: Callable[[], Sequence[Value]],
        rare: bool = False,
    ) -> list[Value]:
        """An `if` whose arms give values of the same types."""
        if (known := self.truth(condition)) is not None:
            return list(then() if known else otherwise())
        node = ops.If([condition], rare=rare, regions=[Region(), Region()])
        for region, arm, holds in zip(node.regions, (then, otherwise), (True, False), strict=True):
            with self.inside(self.new_scope(region)):
                self.assume(condition, holds)
                values = arm()
                if not self.terminated:
                    self.jump(ops.Break, node, values)
                    for value in values[len(node.results) :]:
                        node.add_result(value.type)
        return self.add(node).results

    @contextlib.contextmanager
    def when(self, condition: Value, rare: bool = False) -> Iterator[ops.If]:
        """An `if` with one arm and no results, or just that arm if the condition is known to hold.

        A rare arm often ends in a jump, so it never joins the region around it.
        """
        node = ops.If([condition], rare=rare, regions=[Region(), Region()])
        if self.truth(condition) and not rare:
            yield node
            return
        with self.inside(self.new_scope(node.body)):
            yield node
            if not self.terminated:
                self.jump(ops.Break, node)
        node.regions[1].nodes.append(ops.Break(target=node))
        self.add(node)

    def for_loop(
        self,
        count: Size,
        inits: Sequence[Value],
        body: Callable[[Value, list[Value]], Sequence[Value]],
        **attrs: Any,
    ) -> list[Value]:
        """A `for` whose body maps the index and the carried values to their next values."""
        args = [self.size_value(count), *inits]
        region = Region([self.loop_index(count), *(Value(init.type) for init in inits)])
        node = ops.For(args, regions=[region], **attrs)
        with self.inside(self.new_scope(region, repeats=True)):
            self.jump(ops.Continue, node, body(region.params[0], region.params[1:]))
        for init in inits:
            node.add_result(init.type)
        return self.add(node).results

    def forall(
        self,
        count: Size,
        body: Callable[[Size], Sequence[Value] | None],
        reductions: Sequence[tuple[str, DType]] = (),
        vector: bool | None = None,
    ) -> ops.Forall:
        """A `forall` whose body maps the index to a term for each reduction."""
        inits = [self.identity(fn, dtype) for fn, dtype in reductions]
        args = [self.size_value(count), self.const(0), *inits]
        region = Region([self.loop_index(count)])
        node = ops.Forall(args, regions=[region], parallel=None, vector=vector)
        node.reductions = tuple(fn for fn, _ in reductions)
        with self.inside(self.new_scope(region, repeats=True)):
            terms = zip(body(size_of(node.index)) or (), inits, strict=True)
            typed = [self.scalar("convert", [term], ScalarType(x.dtype)) for term, x in terms]
            self.jump(ops.Continue, node, typed)
        for init in inits:
            node.add_result(init.type)
        self.add(node)
        return node


def _extreme_chosen(condition: Value, a: Value, b: Value) -> str | None:
    """How Python's `min` and `max` choose between ints. By its name, the result gets bounds."""
    test = condition.node
    if not isinstance(test, ops.Scalar) or not test.fn.startswith(("less", "greater")):
        return None
    if any(value.type != PY_INT for value in (a, b, *test.arguments)):
        return None
    compared, chosen = list(map(size_of, test.arguments)), [size_of(a), size_of(b)]
    if compared not in (chosen, chosen[::-1]):
        return None
    return "minimum" if test.fn.startswith("less") == (compared == chosen) else "maximum"


def _tighten(nonnegative: Size) -> None:
    """Narrow a symbol's range by a fact that holds in the whole graph."""
    symbols = shapes.free_symbols(nonnegative)
    if len(symbols) == 1 and (parts := shapes.split_linear(nonnegative, symbols[0])):
        (symbol,), (slope, rest) = symbols, parts
        assert isinstance(slope, int) and isinstance(rest, int)
        if slope > 0:
            symbol.low = max(symbol.low, -(rest // slope))
        else:
            symbol.high = min(symbol.high, rest // -slope)
