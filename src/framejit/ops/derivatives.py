"""What a derivative rule is. Each family of rows keeps its own in its `derivatives.py`.

A rule is written in NumPy, like a row. It is given a `Use`, and returns for each of the node's
operands the derivative of the final result by that operand, or None for zero. For a complex number
that derivative is ∂/∂(real part) + i·∂/∂(imaginary part).

A zero adjoint contributes zero, although the slope beside it may be infinite or NaN, as it is at a
masked element. So whatever a rule multiplies an adjoint by, the product goes through `absorbed`. A
plain `where` would not do: the derivative of that by the adjoint is lost wherever the adjoint
happens to be zero, and with it the Hessian at a minimum.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, Generic, TypeAlias

import numpy as np

from framejit import ir
from framejit.ir import Builder, Node, ScalarType
from framejit.ir.nodes import AnyNode
from framejit.ops.common.arrays import broadcast_to
from framejit.ops.common.layout import iteration_order
from framejit.ops.common.operands import cast, operand
from framejit.ops.common.sizes import broadcast_shapes
from framejit.ops.table import Traced, wrap
from framejit.shapes import Size


@dataclass(frozen=True)
class Use(Generic[AnyNode]):
    """A node of the forward pass, which saves an operand or a result only if it is asked for."""

    b: Builder
    node: AnyNode
    operand: Callable[[int], Any]
    result: Callable[[int], Any]  # the results, and then the arrays that the node wrote
    adjoints: Sequence[Any]  # of those, with None for zero
    wanted: Sequence[bool]  # for each operand
    shapes: Sequence[tuple[Size, ...]]  # of the operands


Rule: TypeAlias = Callable[[Use[Any]], Sequence[Any]]

SCALAR_RULES: dict[str, Rule] = {}
ARRAY_RULES: dict[object, Rule] = {}  # by "matmul", "reduce.add", or a routine's function

_STEPS = frozenset({"floor", "ceil", "trunc", "rint", "floor_divide", "spacing"})


def is_piecewise_constant(node: ir.Elementwise) -> bool:
    return node.fn in _STEPS or (node.fn == "sign" and node.result.dtype.kind != "c")


def title_of(node: Node) -> str:
    if isinstance(node, ir.Extern):
        return str(node.routine.name)
    if isinstance(node, (ir.Reduce, ir.Scan)):
        return f"{node.op}.{node.fn}"
    return node.title


def array_rule(*keys: object) -> Callable[[Rule], Rule]:
    def register(rule: Rule) -> Rule:
        ARRAY_RULES.update(dict.fromkeys(keys, rule))
        return rule

    return register


def conjugate(x: Any) -> Any:
    return np.conjugate(x) if x.dtype.kind == "c" else x


def absorbed(g: Any, product: Any) -> Any:
    """A product of an adjoint, made zero wherever that is. A flag may stand for the adjoint."""
    if not isinstance(g, Traced):
        return product if g else g * 0
    b, product = g.b, operand(g.b, product)
    operands = [cast(b, g, product.dtype), product]
    if not (g.is_array or product.is_array):
        return wrap(b, b.scalar("absorb", [x.value for x in operands], ScalarType(product.dtype)))
    shape = broadcast_shapes(b, g.shape, product.shape)
    order = iteration_order([product], len(shape))
    values = [(broadcast_to(x, shape) if x.is_array else x).value for x in operands]
    return Traced(b, b.map("absorb", values, product.dtype, order))


def added_along(terms: Traced, positions: Any, axis: int) -> Traced:
    """The transpose of `take_along_axis`."""
    b, shape = terms.b, terms.shape
    total = b.fill(b.const(terms.dtype.type(0)), shape)
    indices = [positions.value if k == axis else b.iota(shape, k) for k in range(len(shape))]
    b.scatter(total, indices, terms.value, "add")
    return Traced(b, total)


def withdraw(use: Use[ir.Extern]) -> list[Any]:
    """The other side of the offer has the derivative, so that is the side that has to run."""
    use.node.routine = use.node.routine.changed(is_withdrawn=True)
    return [None] * len(use.wanted)
