"""Turning array code that has been traced into a formula for one element.

Tracing the user's function on scalars would be more direct, but then `np.where`, `+=` and whatever
is not elementwise would mean something else than they do on tiles.
"""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence

from framejit import ir, shapes
from framejit.ir import PY_INT, Builder, Node, ScalarType, Value, formulas
from framejit.ir.formulas import Formula, Term
from framejit.ir.functions import COMPARISONS
from framejit.ir.ranges import exact_relation
from framejit.ir.views import view_source
from framejit.shapes import Size, SizeExpr

Index = tuple[Size, ...]
_MOST_TERMS = 400
_AFFINE = ("add", "subtract", "multiply")


class NotElementwise(Exception): ...


def _is_whole(array: Value) -> bool:
    return array.array.shape == array.root.shape and array.type == array.root.type


class Scalariser:
    """Follows elements back through some nodes. What comes from before them is an operand."""

    def __init__(self, b: Builder, nodes: Sequence[Node], operands: Sequence[Value] = ()) -> None:
        self.b, self.nodes, self.operands = b, nodes, list(operands)
        self.scalars = Builder()  # which folds and merges, and knows the ranges of integers
        self.terms: list[Term] = []
        self._position = {node: number for number, node in enumerate(nodes)}
        self._given: dict[Value, tuple[Index, Value]] = {}
        self._varying: set[Value] = set()
        self._numbers: dict[Value, int] = {}
        self._parameters: dict[Value, int] = {}
        self._elements: dict[tuple[Value, Index, int], Value] = {}

    @property
    def formula(self) -> Formula:
        return Formula(tuple(self.terms))

    def declare(self, given: Mapping[Value, tuple[Index, int, Value]]) -> None:
        """Make a parameter of each scalar, or of each array's element at the only index allowed."""
        for value, (index, number, parameter) in given.items():
            base, index = self._resolved(value, index)
            self._given[base], self._parameters[parameter] = (index, parameter), number
            self._varying.add(base.root)
        for node in self.nodes:
            inner = list(node.walk())
            if any(x.root in self._varying for child in inner for x in child.args):
                self._varying.update(
                    x.root for child in inner for x in child.results + child.writes
                )

    def follow_all(self) -> None:
        """For nodes that are in no graph, so that none of their results can be an operand."""
        self._varying.update(result for node in self.nodes for result in node.results)

    def term(self, value: Value, index: Index = ()) -> int:
        """The number of the term that is this element, as it is after all the nodes."""
        try:
            return self._number(self._element(value, index, len(self.nodes)))
        except RecursionError:
            raise NotElementwise from None

    def prove_checks(self) -> None:
        """Settle the checks of indices that are in range, so that no kernel need test them."""
        for position, node in enumerate(self.nodes):
            if isinstance(node, ir.Check) and isinstance(total := node.condition.node, ir.Reduce):
                with contextlib.suppress(NotElementwise, RecursionError):
                    if total.applies("bitwise_and") and self._always_holds(total.source, position):
                        node.condition = self.b.const(True)

    def _always_holds(self, tests: Value, position: int) -> bool:
        sizes = map(self.b.size, tests.shape)
        index = tuple(0 if n == 1 else SizeExpr.of(self.b.loop_index(n)) for n in sizes)
        anywhere = Scalariser(self.b, self.nodes)
        holds = anywhere._element(tests, index, position)
        if isinstance(holds, ir.Const):
            return bool(holds.value)
        needed = exact_relation(holds)
        return bool(needed) and all(
            self.b.ensures(x, "an index is in bounds") for x in needed or ()
        )

    # From arrays to scalars

    def _resolved(self, value: Value, index: Index) -> tuple[Value, Index]:
        if value.is_scalar:
            return value, ()
        base, index_map = view_source(value)
        pairs = zip(index_map.apply(index), base.shape, strict=True)
        return base, tuple(0 if self.b.size(n) == 1 else self.b.size(at) for at, n in pairs)

    def _element(self, value: Value, index: Index, position: int) -> Value:
        base, index = self._resolved(value, index)
        earlier = enumerate(self.nodes[:position])
        writes = [k for k, node in earlier if self._writes_to(node, base)]
        if (key := (base, index, max(writes, default=-1))) not in self._elements:
            self._elements[key] = self._written(*key) if writes else self._defined(base, index)
        return self._elements[key]

    def _writes_to(self, node: Node, array: Value) -> bool:
        return any(x.root is array.root for child in node.walk() for x in child.writes)

    def _written(self, base: Value, index: Index, position: int) -> Value:
        store = self.nodes[position]
        if not (isinstance(store, ir.Store) and base.root is base and _is_whole(store.array)):
            raise NotElementwise
        return self._element(store.value, index, position)

    def _defined(self, base: Value, index: Index) -> Value:
        if base in self._given:
            allowed, parameter = self._given[base]
            if index != allowed:
                raise NotElementwise
            return parameter
        node, type_ = base.node, ScalarType(base.dtype)
        position = self._position.get(node) if node else None
        if position is not None and (base.is_array or base in self._varying):
            match node:
                case ir.Map() | ir.Scalar():
                    arguments = [self._element(x, index, position) for x in node.arguments]
                    return self._applied(node.fn, arguments, type_)
                case ir.Fill():
                    return self._element(node.value, (), position)
                case ir.Iota():
                    return self._size_value(index[node.axis])
                case ir.Gather() | ir.Load():
                    at = (self._element(x, index, position) for x in node.indices)
                    return self._element(node.array, tuple(map(self.b.size, at)), position)
        is_overwritten = base.is_array and any(self._writes_to(x, base) for x in self.nodes)
        if base.root in self._varying or is_overwritten:
            raise NotElementwise
        if base.is_scalar:
            return base
        return self.scalars.emit(ir.Load, [base, *map(self._size_value, index)], type_)

    def _size_value(self, size: Size) -> Value:
        return self._unbacked(self.scalars.size_value(size))

    def _unbacked(self, value: Value) -> Value:
        """No guard may be about a value that is not in the graph."""
        if value.node in self.scalars.graph.prologue.nodes:
            value.hint = None
        return value

    def _applied(self, fn: str, arguments: list[Value], type_: ScalarType) -> Value:
        if fn == "identity":
            return arguments[0]
        if fn == "clip" and type_.dtype.kind in "iu":  # These two have known ranges.
            raised = self._applied("maximum", arguments[:2], type_)
            return self._applied("minimum", [raised, arguments[2]], type_)
        if fn in (*_AFFINE, *COMPARISONS) and all(x.dtype == PY_INT.dtype for x in arguments):
            x, y = map(self.b.size, arguments)
            size = x + y if fn == "add" else x * y if fn == "multiply" else x - y
            if all(map(shapes.fits_int64, (x, y, size))):
                if fn in _AFFINE:
                    return self._size_value(size)
                return self._unbacked(self.scalars.compare(fn, x, y))
        return self._unbacked(self.scalars.scalar(fn, arguments, type_))

    # From scalars to terms

    def _added(self, term: Term) -> int:
        if term not in self.terms:
            self.terms.append(term)
        if len(self.terms) > _MOST_TERMS:
            raise NotElementwise
        return self.terms.index(term)

    def _operand(self, value: Value) -> int:
        if value not in self.operands:
            self.operands.append(value)
        return self.operands.index(value)

    def _number(self, value: Value) -> int:
        if value not in self._numbers:
            self._numbers[value] = self._new_number(value)
        return self._numbers[value]

    def _new_number(self, value: Value) -> int:
        node, dtype = value.node, value.dtype
        if value in self._parameters:
            return self._added(Term(formulas.PARAMETER, dtype, self._parameters[value]))
        if not any(node is own for own in self.scalars.graph.walk()):
            if value in self._varying:
                raise NotElementwise
            return self._added(Term(formulas.OPERAND, dtype, self._operand(value)))
        if isinstance(node, ir.Load):
            indices = tuple(map(self._number, node.indices))
            return self._added(Term(formulas.ELEMENT, dtype, self._operand(node.array), indices))
        if isinstance(node, ir.Scalar):
            return self._added(Term(node.fn, dtype, 0, tuple(map(self._number, node.arguments))))
        assert isinstance(node, ir.Polynomial)
        products = [
            self._folded("multiply", [*map(self._number, [*factors, self.b.const(coefficient)])])
            if coefficient != 1 or not factors
            else self._folded("multiply", list(map(self._number, factors)))
            for coefficient, factors in node.products()
        ]
        return self._folded("add", products)

    def _folded(self, fn: str, numbers: list[int]) -> int:
        total, *others = numbers
        for other in others:
            total = self._added(Term(fn, PY_INT.dtype, 0, (total, other)))
        return total
