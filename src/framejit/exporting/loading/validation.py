"""Rebuilding a graph from JSON that nobody vouches for.

Every node goes through the builder, which derives its type and what is known of its range, so a
file cannot lie about either. `bounds.py` keeps its accesses in range, and the verifier runs at the
end. Each way to fail gets an exit of its own, since there is no CPython frame to go back to.
"""

from __future__ import annotations

import math
from collections.abc import Sequence
from typing import Any

from framejit import ir, shapes
from framejit.exporting import allowed_routines
from framejit.exporting.container import ATTRIBUTES
from framejit.exporting.loading import array_validation
from framejit.exporting.loading.array_validation import ArrayValidator, is_int, require_function
from framejit.exporting.loading.attention_validation import require_attention
from framejit.exporting.raising import FailureExit
from framejit.ir import Builder, Node, Region, Snapshot, Value, literals
from framejit.ir.attention import Attention
from framejit.ir.builder import MAX_EXTENT
from framejit.ir.dataflow import passed_values, receivers
from framejit.ir.literals import integer, one_of, require, text, typed
from framejit.ir.serialiser import Entry, Reader
from framejit.ir.verifier import declaration
from framejit.shapes import Size, SizeExpr

MAX_NODES, MAX_DEPTH, MAX_TERMS, MAX_DEGREE = 200_000, 100, 256, 12


class ValidatingReader(Reader):
    def __init__(
        self, b: Builder, inputs: Sequence[Value], origins: Any, returns: Sequence[int]
    ) -> None:
        """`returns` has the number of values of each way to return. Later exits are failures."""
        super().__init__(origins)
        self.b, self.returns = b, returns
        self.failures: dict[int, FailureExit] = {}
        self.arrays = ArrayValidator(b, self._check_bounds)
        self._values: dict[int, Value] = dict(enumerate(inputs))
        self._enclosing: list[Node] = []
        self._left: set[Node] = set()
        self._count = 0
        depths: list[int] = []
        for *_, caller, _ in origins:
            depths.append(0 if caller is None else depths[caller] + 1)
        require(max(depths, default=0) <= MAX_DEPTH, "calls are nested too deeply")

    def read(self, prologue: Any, body: Any) -> None:
        for entry in typed(prologue, list):
            node = self._declared(entry)
            is_pure = isinstance(node, ir.Scalar | ir.Polynomial | ir.Measure | ir.Guard)
            require(is_pure, "the prologue has an effect")
            self._add(node, entry)
        self._nodes(body)

    # Values and types

    def value(self, item: Any) -> Value:
        if type(item) is dict:
            return self.b.const(literals.decode(item["const"]))
        require(integer(item) in self._values, f"value {item} is not in scope")
        return self._values[item]

    def _define(self, numbers: Any, values: Sequence[Value]) -> None:
        for number, value in zip(typed(numbers, list), values, strict=True):
            require(integer(number) not in self._values, f"value {number} is defined twice")
            self._values[number] = value

    def _polynomial(self, terms: Sequence[tuple[Any, Sequence[Value]]]) -> Size:
        require(len(terms) <= MAX_TERMS, "a size is too complex")
        total: Size = 0
        for coefficient, symbols in terms:
            require(all(map(is_int, symbols)), "a size is no int")
            factors = [self.b.size(symbol) for symbol in symbols]
            polynomials = [factor.terms for factor in factors if isinstance(factor, SizeExpr)]
            degree = sum(max(map(len, each)) for each in polynomials)
            simple = degree <= MAX_DEGREE and math.prod(map(len, polynomials)) <= MAX_TERMS
            require(simple and len(factors) <= MAX_DEGREE, "a size is too complex")
            total = total + integer(coefficient) * shapes.product(factors)
        for coefficient in total.terms.values() if isinstance(total, SizeExpr) else [total]:
            integer(coefficient)
        return total

    def size(self, item: Any) -> Size:
        terms = [[item]] if type(item) is int else typed(item, list)
        return self._polynomial([(c, list(map(self.value, rest))) for c, *rest in terms])

    def sizes(self, items: Any) -> tuple[Size, ...]:
        array_validation.require_rank(typed(items, list))
        return super().sizes(items)

    def type(self, item: Any) -> ir.Type:
        type_ = super().type(item)
        if isinstance(type_, ir.ArrayType):
            require(len(type_.strides) == type_.ndim and type_.offset == 0, "a bad array type")
        return type_

    def _receivers(self, numbers: Any, types: Any, index: Value | None = None) -> list[Value]:
        """Parameters or results, whose arrays may have sizes that are given beside them."""
        values = [Value(self.type(x) if type(x) is str else ir.OBJECT) for x in typed(types, list)]
        if index is not None:
            values[0] = index
        self._define(numbers, values)
        for value, type_ in zip(values, types, strict=True):
            if type(type_) is not str:
                require(value is not index, "a loop's index is an array")
                value.type = self.type(type_)
        for number in numbers:
            del self._values[number]
        for extent in (extent for value in values for extent in value.shape):
            # Each jump has to give it the length of a real array.
            symbol = extent.symbol if isinstance(extent, SizeExpr) else None
            if symbol is not None and symbol in values and symbol is not index:
                symbol.low, symbol.high = 0, MAX_EXTENT
        return values

    # Nodes

    def _nodes(self, entries: Any) -> None:
        node = None
        for entry in typed(entries, list):
            node = self._declared(entry)
            require(not (self.b.terminated or isinstance(node, ir.Guard)), "a node is out of place")
            self._add(node, entry)
        require(isinstance(node, ir.Terminator), "a region has no end")

    def _rule_for(self, op: str) -> Any:
        """An op without one, such as those of loop nests, cannot be in a file."""
        return getattr(self, f"read_{op}", None) or getattr(self.arrays, f"read_{op}", None)

    def _declared(self, entry: Entry) -> Node:
        """A node as the file has it, which is in no graph and whose attributes may be anything."""
        self._count += 1
        require(self._count <= MAX_NODES, f"it has more than {MAX_NODES} nodes")
        require(self._rule_for(op := text(entry["op"])), f"`{op:.40}` is not an op")
        typed(entry["args"], list)
        if "origin" in entry:
            one_of(entry["origin"], self.origins)
        self.fill(node := Node.declared[op](), entry, ATTRIBUTES)
        fits = declaration(op).takes(len(node.args)) or isinstance(node, ir.Exit)
        require(fits, f"`{op}` has the wrong number of operands")
        return node

    def _add(self, node: Node, entry: Entry) -> None:
        self.b.origin = node.origin or self.b.origin
        self.b.begin_operation()
        results = self._rule_for(node.op)(node, entry)
        values = [results] if isinstance(results, Value) else results or []
        self._define(entry.get("results", []), values)

    def _scalar_type(self, entry: Entry) -> ir.ScalarType:
        (name,) = entry["types"]
        return literals.scalar_named(name)

    def read_scalar(self, node: ir.Scalar, entry: Entry) -> Value:
        type_ = self._scalar_type(entry)
        require(all(arg.is_scalar for arg in node.arguments), "a scalar's operand is an array")
        require_function(node.fn, node.arguments, type_.dtype)
        return self.b.scalar(node.fn, node.arguments, type_)

    def read_size(self, node: ir.Polynomial, entry: Entry) -> Value:
        symbols = node.symbols
        terms = [(c, [one_of(k, symbols) for k in positions]) for c, positions in node.terms]
        return self.b.size_value(self._polynomial(terms))

    def read_extent(self, node: ir.Extent, entry: Entry) -> Value:
        return self.b.size_value(one_of(node.axis, node.array.shape))

    def read_stride(self, node: ir.Stride, entry: Entry) -> Value:
        return self.b.size_value(one_of(node.axis, node.array.array.strides))

    def read_table(self, node: ir.Table, entry: Entry) -> Value:
        type_, b = self._scalar_type(entry), self.b
        values = [b.const(each, type_).value for each in typed(node.values, tuple)]
        require(values and node.index.is_scalar and node.index.dtype.kind in "biu", "a bad table")
        (index,) = self.arrays.bounds.indices([len(values)], [b.size_value(b.size(node.index))])
        return b.table(values, index, type_)

    def read_offer(self, node: ir.Offer, entry: Entry) -> Value:
        return self.b.emit(ir.Offer, [], ir.PY_BOOL, offer=integer(node.offer))

    def read_undef(self, node: ir.Undef, entry: Entry) -> Value:
        (type_,) = entry["types"]
        # An absent array becomes real memory where it is passed on; see `_passed`.
        is_number = type(type_) is str and type_ != "object"
        return self.b.const(0, self.type(type_)) if is_number else self.b.const(None)

    # Ways out

    def _failing(self, failure: FailureExit, values: Sequence[Value] = ()) -> Snapshot:
        number = len(self.returns) + len(self.failures)
        self.failures[number] = failure
        return Snapshot(number, list(values))

    def _condition(self, node: ir.Conditional) -> Value:
        condition = node.condition
        require(condition.is_scalar and condition.dtype.kind == "b", "a condition is not a bool")
        return condition

    def _check(self, condition: Value, failure: FailureExit) -> None:
        self.b.add(ir.Check([condition], why=failure.why, snapshot=self._failing(failure)))
        self.b.assume(condition)

    def _check_bounds(self, condition: Value, why: str) -> None:
        self._check(condition, FailureExit("IndexError", why, self.b.origin))

    def read_check(self, node: ir.Check, entry: Entry) -> None:
        self._check(self._condition(node), FailureExit.read(entry, self.b.origin))

    def read_guard(self, node: ir.Guard, entry: Entry) -> None:
        require(self._condition(node).hint, "the example breaks a constraint")
        self.b.guard(node.condition, text(node.why))

    def read_exit(self, node: ir.Exit, entry: Entry) -> None:
        if "returns" in entry:
            count = one_of(entry["returns"], self.returns)
            require(count == len(node.args), "a return lacks values")
            self.b.exit(Snapshot(entry["returns"], node.args))
        else:
            self.b.exit(self._failing(FailureExit.read(entry, self.b.origin)))

    def read_unreachable(self, node: ir.Unreachable, entry: Entry) -> None:
        failure = FailureExit("RuntimeError", "this is never reached", self.b.origin)
        self.b.exit(self._failing(failure))

    # Python

    def _from_python(self, item: Any) -> ir.Type | ir.Unsized:
        if type(item) is str:
            return self.type(item)
        array_validation.require_rank(typed(item["shape"], list))
        shape = [None if size is None else self.size(size) for size in item["shape"]]
        self.arrays.bounds.shape([size for size in shape if size is not None])
        order = self.arrays.order(item, len(shape))
        return ir.Unsized(literals.dtype_named(item["dtype"]), shape, order)

    def read_extern(self, node: ir.Extern, entry: Entry) -> list[Value]:
        def argument(item: Any) -> Any:
            if type(item) is dict and list(item) == ["operand"]:
                return ir.Operand(integer(item["operand"], 0, len(args) - 1))
            return literals.decode(item, argument)

        args = node.arguments
        template, options = argument(entry["call"])
        routine = allowed_routines.routine_named(
            text(entry["routine"]), typed(template, tuple), typed(options, dict)
        )
        require(all(args[k].array.writeable for k in routine.writes), "a call writes a constant")
        types = list(map(self._from_python, typed(entry["types"], list)))
        if isinstance(routine, Attention):
            require_attention(routine, args, len(types))
        why = f"`{routine.name}` gives what it gave when exported"
        failure = FailureExit("ValueError", why, self.b.origin, routine=routine)
        snapshot = self._failing(failure, args if routine.pure else ())
        self.b.scope.resume = snapshot
        return self.b.extern(routine, args, types, snapshot)

    def read_unbox(self, node: ir.Unbox, entry: Entry) -> Value:
        value, (type_,) = node.source, map(self._from_python, entry["types"])
        require(not (value.is_scalar or value.is_array), "only an object can be unboxed")
        why = "the items of a list are of one kind"
        self.b.scope.resume = self._failing(FailureExit("TypeError", why, self.b.origin))
        return self.b.unbox(value, type_)

    # Control flow

    def read_block(self, node: ir.Structured, entry: Entry) -> list[Value]:
        b, entries, index = self.b, typed(entry["regions"], list), None
        count = 2 if isinstance(node, ir.If) else 1
        require(len(entries) == count, f"`{node.op}` has the wrong number of regions")
        require(len(self._enclosing) < MAX_DEPTH, "regions are nested too deeply")
        if isinstance(node, ir.If):
            typed(node.rare, bool)
        elif isinstance(node, ir.For):
            require(is_int(node.count), "a count is not an int")
            index = b.loop_index(b.size(node.count))
        node.origin = b.origin
        node.results = self._receivers(entry.get("results", []), entry["types"])
        for result in node.results:
            result.node = node
        node.regions = [Region(self._receivers(x["params"], x["types"], index)) for x in entries]
        if isinstance(node, ir.SerialLoop):
            node.inits = self._passed(node)
        else:
            require(not any(region.params for region in node.regions), "a bad region")
        self._enclosing.append(node)
        falls_through = []
        for side, (region, each) in enumerate(zip(node.regions, entries, strict=True)):
            outer = len(self._values)
            self._left.discard(node)
            with b.inside(b.new_scope(region, repeats=True)):
                if isinstance(node, ir.If):
                    b.assume(self._condition(node), side == 0)
                self._define(each["params"], region.params)
                self._nodes(each["nodes"])
            falls_through.append(node in self._left)
            while len(self._values) > outer:
                self._values.popitem()
        b.add(self._enclosing.pop())
        if isinstance(node, ir.If) and falls_through[0] != falls_through[1]:
            b.assume(node.condition, falls_through[0])
        return node.results

    read_if = read_loop = read_for = read_block

    def read_break(self, node: ir.Jump, entry: Entry) -> None:
        node.target = one_of(entry["target"], self._enclosing[::-1])
        fits = isinstance(node, ir.Break) or isinstance(node.target, ir.SerialLoop)
        require(fits, "`continue` outside a loop")
        node.values = self._passed(node)
        self._left.add(node.target)
        self.b.add(node)

    read_continue = read_break

    def _passed(self, node: Node) -> list[Value]:
        """The values that a jump passes, once each has exactly the layout of its receivers."""
        b, values = self.b, passed_values(node)
        for group in receivers(node):
            pairs = list(zip(values, group, strict=True))
            for value, receiver in pairs:
                same = value.is_scalar == receiver.is_scalar
                alike = same and (not value.is_scalar or value.dtype == receiver.dtype)
                require(alike, "a value changes its type")
            beside = {receiver: b.size(value) for value, receiver in pairs if is_int(receiver)}
            for position, (value, receiver) in enumerate(pairs):
                if receiver.is_array:
                    values[position] = self.arrays.fitted(value, receiver.array, beside)
        return values
