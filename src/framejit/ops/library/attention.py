"""Capturing attention as one routine, beside its tiled code, and that routine's derivative.

The user's functions are traced once more, on a `probe` of all the scores, and become a formula.
If that fails, or anything else needs the probe, the `offer` is refused and the tiled code runs.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit import ir
from framejit.ir import PY_BOOL, PY_FLOAT, ArrayType, Builder, Node, ScalarType, Value, formulas
from framejit.ir.attention import (
    ADJOINT,
    FIRST_INDEX,
    FUNCTIONS,
    SCORE,
    Attention,
    Mods,
    attend,
    attend_backward,
)
from framejit.ir.formulas import Term
from framejit.ir.nesting import mapped
from framejit.ops.common.arrays import expanded
from framejit.ops.common.operands import cast, operand
from framejit.ops.common.parsing import as_size
from framejit.ops.common.scalarising import NotElementwise, Scalariser
from framejit.ops.derivatives import SCALAR_RULES, Use, array_rule, is_piecewise_constant, withdraw
from framejit.ops.table import Traced, wrap
from framejit.shapes import Size, SizeExpr

_FLOAT32 = np.dtype(np.float32)
_SINGLE = ScalarType(_FLOAT32)
_LEAST_SCALE = 1e-30


def offer(b: Builder, dtype: np.dtype[Any], shape: Sequence[Any], features: Sequence[Any]) -> Any:
    """For scores of this shape, and heads of these sizes."""
    if dtype.name not in ("float16", "bfloat16"):
        return False
    sizes, widths = ([as_size(b, size) for size in each] for each in (shape, features))
    if any(b.hint(size) == 0 for size in sizes) or not all(map(b.hint, widths)):
        return False
    b.replay_snapshot()  # Later ones would hold the probe.
    b.offers += 1
    return b.emit(ir.Offer, [], PY_BOOL, offer=b.offers)


def probe(b: Builder, shape: Sequence[Any]) -> Value:
    sizes = [as_size(b, size) for size in shape]
    type_ = ArrayType.dense(_FLOAT32, sizes)
    return b.emit(ir.Probe, list(map(b.size_value, sizes)), type_, offer=b.offers)


def _nodes_since(b: Builder, first: Node | None) -> list[Node]:
    nodes: list[Node] = []
    for scope in b.scope.chain():
        nodes[:0] = scope.region.nodes
        if first in nodes:
            return nodes[nodes.index(first) :]
    raise NotElementwise


def _traced_mods(
    scores: Traced, grid: Sequence[Traced], changed: Traced | None, wanted: Traced | None
) -> tuple[Mods, list[Value]]:
    b, shape = scores.b, scores.shape
    changed, wanted = (x if x is None else expanded(x, shape) for x in (changed, wanted))
    scalariser = Scalariser(b, _nodes_since(b, scores.value.node))
    symbols = list(map(b.loop_index, shape))
    index = tuple(0 if n == 1 else SizeExpr.of(x) for n, x in zip(shape, symbols, strict=True))
    given = {scores.value: (index, SCORE, Value(_SINGLE))}
    for axis, vector in enumerate(grid):
        own = (index[axis], *[0] * (vector.ndim - 1))
        given[vector.value] = own, FIRST_INDEX + axis, symbols[axis]
    scalariser.declare(given)
    score, mask = (x if x is None else scalariser.term(x.value, index) for x in (changed, wanted))
    for array in scalariser.operands:
        if not all(b.proves(size - 1) for size in array.shape):
            raise NotElementwise
    scalariser.prove_checks()
    return Mods(scalariser.formula, score, mask), scalariser.operands


def _call(
    b: Builder,
    function: Any,
    args: tuple[Any, ...],
    mods: Mods,
    number: int,
    types: list[ArrayType],
) -> list[Value]:
    operands: list[Value] = []

    def place(value: Value) -> ir.Operand:
        operands.append(value)
        return ir.Operand(len(operands) - 1)

    name = next(name for name, known in FUNCTIONS.items() if known is function)
    options = {"mods": mods.encoded(), "offer": number}
    return b.extern(Attention(name, function, mapped(place, args), options), operands, types)


def whole(
    b: Builder,
    arrays: Sequence[Traced],
    band: Sequence[Any],
    scale: Any,
    scores: Traced,
    grid: Sequence[Traced],
    changed: Any,
    wanted: Any,
) -> Value:
    q, k, v = arrays
    assert isinstance(scores.value.node, ir.Probe)
    for width in (q.shape[-1], v.shape[-1]):
        b.static(width, "the size of an attention head")
    scale = b.scalar("convert", [operand(b, scale).value], PY_FLOAT)
    is_positive = b.scalar("greater", [scale, b.const(_LEAST_SCALE)], PY_BOOL)
    if changed is None and not (is_positive.hint and b.guard(is_positive, "a scale is positive")):
        changed = scores
    type_ = ArrayType.dense(q.dtype, (*q.shape[:-1], v.shape[-1]))
    try:
        mods, captured = _traced_mods(scores, grid, changed, wanted)
    except NotElementwise:
        return b.empty(type_.dtype, type_.shape)  # An offer of no routine is never taken.
    limits = tuple(b.size_value(as_size(b, side)) for side in band)
    args = q.value, k.value, v.value, limits, scale, tuple(captured)
    rows = ArrayType.dense(_FLOAT32, q.shape[:-1])
    return _call(b, attend, args, mods, scores.value.node.offer, [type_, rows, rows])[0]


# The derivative


def _with_derivative(mods: Mods, captured: Sequence[Value]) -> tuple[Mods, list[Value]]:
    """The formula is written out as scalar nodes, reversed by the table's rules, and read back."""
    if mods.score is None:
        return mods, list(captured)
    b, terms = Builder(), mods.formula.terms
    given = {Value(_SINGLE): ADJOINT}
    varying: set[Value] = set()

    def write(term: Term, arguments: list[Value]) -> Value:
        type_ = ScalarType(term.dtype)
        if term.fn == formulas.PARAMETER:
            given[value := Value(type_)] = term.source
        elif term.fn == formulas.ELEMENT:
            value = b.emit(ir.Load, [captured[term.source], *arguments], type_)
        elif term.fn != formulas.OPERAND:
            value = b.emit(ir.Scalar, arguments, type_, fn=term.fn)
        else:
            return captured[term.source]
        if given.get(value) == SCORE or not varying.isdisjoint(arguments):
            varying.update([value] if term.dtype.kind not in "biu" else [])
        return value

    values = mods.formula.evaluate([x for x in (mods.score, mods.mask) if x is not None], write)
    adjoints: dict[Value, Any] = {values[mods.score]: Traced(b, next(iter(given)))}
    if any(terms[number].fn == "bitcast" for number in values):
        raise NotElementwise
    for node in reversed(b.graph.body.nodes[:]):
        if isinstance(node, ir.Scalar) and node.result in varying and node.result in adjoints:
            for argument, adjoint in _pulled_back(b, node, adjoints[node.result], varying):
                adjoints[argument] = (
                    adjoints[argument] + adjoint if argument in adjoints else adjoint
                )
    score = next((value for value, number in given.items() if number == SCORE), None)
    pulled = cast(b, adjoints.get(score, 0) if score else 0, _FLOAT32).value
    if any(isinstance(node, ir.Guard | ir.Leaves) for node in b.graph.walk()):
        raise NotElementwise
    scalariser = Scalariser(b, list(b.graph.walk()), captured)
    scalariser.follow_all()
    scalariser.declare({value: ((), number, value) for value, number in given.items()})
    results = values[mods.score], None if mods.mask is None else values[mods.mask], pulled
    numbers = [x if x is None else scalariser.term(x) for x in results]
    return Mods(scalariser.formula, *numbers), scalariser.operands


def _pulled_back(
    b: Builder, node: ir.Scalar, adjoint: Any, varying: set[Value]
) -> list[tuple[Value, Traced]]:
    if is_piecewise_constant(node):
        return []
    if node.fn not in SCALAR_RULES:
        raise NotElementwise
    arguments = node.arguments
    wanted = [argument in varying for argument in arguments]

    def traced(value: Value) -> Any:
        return wrap(b, b.scalar("convert", [value], ScalarType(value.dtype)))

    supplies = (lambda k: traced(arguments[k])), (lambda _: traced(node.result))
    found = SCALAR_RULES[node.fn](Use(b, node, *supplies, [adjoint], wanted, [()] * len(wanted)))
    return [
        (argument, cast(b, part, argument.dtype))
        for argument, is_wanted, part in zip(arguments, wanted, found, strict=True)
        if is_wanted and part is not None
    ]


array_rule(attend_backward)(withdraw)


@array_rule(attend)
def _attend(use: Use[ir.Extern]) -> list[Any]:
    b, routine, (adjoint, *others) = use.b, use.node.routine, use.adjoints
    assert isinstance(routine, Attention)
    if any(use.wanted[3:]) or any(x is not None for x in others):
        return withdraw(use)
    *args, captured = mapped(lambda at: operand(b, use.operand(at.position)).value, routine.args)
    try:
        mods, captured = _with_derivative(routine.mods, captured)
    except (NotElementwise, ir.Unsupported):
        return withdraw(use)
    out, peaks, totals = map(use.result, range(3))
    products = cast(b, adjoint, _FLOAT32) * cast(b, out, _FLOAT32)
    statistics = peaks.value, totals.value, b.reduce("add", products.value, [out.ndim - 1])
    shapes: list[Sequence[Size]] = list(use.shapes[:3])
    types = [ArrayType.dense(out.dtype, shape) for shape in shapes]
    more = tuple(captured), adjoint.value, statistics
    found = _call(b, attend_backward, (*args, *more), mods, routine.offer, types)
    return [*(Traced(b, x) for x in found), *[None] * (len(use.wanted) - 3)]
