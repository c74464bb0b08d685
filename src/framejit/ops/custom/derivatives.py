"""The derivative rule of a custom op, made from the function that its author gave.

That function is first tried on traced values, so that it fuses with the rest of the reverse pass.
If it needs real arrays it stays in the graph as a call.

Its author need not think of zero adjoints (see `ops/derivatives.py`). In traced code, each product
of an adjoint is made to absorb. Of a call, only the result can be mended.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from framejit import ir
from framejit.errors import UsageError
from framejit.ir import ArrayType, Builder, Operand, Region, ScalarType, Value
from framejit.ir.nesting import leaves, mapped
from framejit.ops.common.arrays import broadcast_to
from framejit.ops.common.operands import operand
from framejit.ops.common.sizes import common_shape
from framejit.ops.derivatives import Use
from framejit.ops.externs import call_routine
from framejit.ops.table import Traced, unsupported
from framejit.signals import reraise_interrupt


def _zeros_like(result: Any) -> Any:
    if not isinstance(result, Traced):
        return type(result)(0)
    return np.zeros_like(result) if result.is_array else result.dtype.type(0)


def _renamed(b: Builder, adjoint: Any) -> Any:
    """A scalar under a new name, so that its products are neither folded nor shared."""
    if adjoint.is_array if isinstance(adjoint, Traced) else adjoint != 0:
        return adjoint
    value = operand(b, adjoint).value
    return Traced(b, b.emit(ir.Scalar, [value], value.type, fn="identity"))


def _absorb_in_products(region: Region, start: int, adjoints: Iterable[Value]) -> None:
    """Rewrite the nodes from `start` on that scale something which comes from an adjoint."""
    scaled = {adjoint.root for adjoint in adjoints}
    added, region.nodes[start:] = region.nodes[start:], []
    for node in added:
        region.nodes.append(node)
        sides = [k for k, arg in enumerate(node.args) if arg.root in scaled]
        if not sides:
            continue
        scaled.update(x.root for x in node.results + node.writes)
        is_scaling = node.applies("multiply") or (node.applies("divide") and sides == [0])
        if len(sides) > 1 or not isinstance(node, ir.Elementwise | ir.Matmul):
            continue
        if node.result.dtype.kind not in "fc":
            continue
        if isinstance(node, ir.Matmul):
            node.absorbing = sides[0]
        elif is_scaling:
            result, product = node.result, Value(node.result.type)
            operands = [node.arguments[sides[0]], product]
            region.nodes[-1:] = [
                type(node)(node.args, [product], origin=node.origin, **node.attrs),
                type(node)(operands, [result], fn="absorb", origin=node.origin),
            ]


@dataclass(frozen=True, eq=False)
class CustomDerivative:
    op: Any
    template: Sequence[Any]  # the op's arguments: constants and `Operand`s
    outputs: Sequence[int]  # where the op's results and written arrays are among the node's

    @staticmethod
    def of(op: Any, template: Sequence[Any], outputs: Iterable[int]) -> CustomDerivative | None:
        return op.derivative and CustomDerivative(op, template, list(outputs))

    def __call__(self, use: Use[ir.Extern]) -> list[Any]:
        if any(isinstance(item, Traced) for item in self.template):
            raise unsupported("its `arguments` must pass every computed argument on as it is")
        args = [use.operand(x.position) if type(x) is Operand else x for x in self.template]
        results = [use.result(k) for k in self.outputs]
        adjoints = [
            _zeros_like(result) if use.adjoints[k] is None else use.adjoints[k]
            for k, result in zip(self.outputs, results, strict=True)
        ]
        given = [each[0] if len(each) == 1 else tuple(each) for each in (adjoints, results)] + args
        wanted = [
            k for k, x in enumerate(self.template) if type(x) is Operand and use.wanted[x.position]
        ]
        try:
            found = self._traced(use, given, wanted)
        except UsageError:
            raise
        except Exception as error:
            reraise_interrupt(error)
            found = self._called(use, given, wanted)
        by_operand = {self.template[k].position: x for k, x in zip(wanted, found, strict=True)}
        return [by_operand.get(position) for position in range(len(use.wanted))]

    def _evaluate(self, given: Sequence[Any], wanted: Sequence[int]) -> list[Any]:
        found, count = self.op.derivative(*given), len(self.template)
        found = list(found) if isinstance(found, tuple | list) else [found]
        if len(found) != count:
            raise UsageError(
                f"The derivative of {self.op} gave {len(found)} values, but the op has {count} "
                "arguments. Give None for those that it has no derivative by."
            )
        for k in wanted:
            if found[k] is None:
                raise UsageError(
                    f"The gradient depends on argument {k} of {self.op}, but its derivative gave "
                    "None for that argument. Give the derivative, or 0.0 if it is zero."
                )
        return [found[k] for k in wanted]

    def _evaluate_mended(self, given: Sequence[Any], wanted: Sequence[int]) -> list[Any]:
        """Without the NaNs that come from zero adjoints, where that can be told from outside."""
        g, *others = given
        with np.errstate(all="ignore"):
            found = self._evaluate(given, wanted)
            if not any(np.isnan(x).any() for x in found):
                return found
            if not any(map(np.any, leaves(g))):
                return [0.0] * len(found)
            if len(set(map(np.shape, leaves(g)))) > 1:
                return found
            used = np.any([each != 0 for each in leaves(g)], 0)
            suspects = [
                np.shape(x) == used.shape and np.isnan(x).any() and not np.isnan(x)[used].any()
                for x in found
            ]
            if not any(suspects):
                return found
            # NaNs in the place of the other adjoints show what those reach. If each reaches just
            # its own element, the op is elementwise.
            marked = mapped(lambda each: np.where(used, np.nan, each), g)
            reached = self._evaluate([marked, *others], wanted)
        return [
            np.where(used, x, 0) if suspect and (np.isnan(mark) == used | np.isnan(x)).all() else x
            for x, mark, suspect in zip(found, reached, suspects, strict=True)
        ]

    def _traced(
        self, use: Use[ir.Extern], given: Sequence[Any], wanted: Sequence[int]
    ) -> list[Any]:
        b, found = use.b, []
        given = [mapped(lambda adjoint: _renamed(b, adjoint), given[0]), *given[1:]]
        start = len(b.scope.region.nodes)
        try:
            for k, adjoint in zip(wanted, self._evaluate(given, wanted), strict=True):
                adjoint, shape = operand(b, adjoint), use.shapes[self.template[k].position]
                if adjoint.ndim and shape:
                    adjoint = broadcast_to(adjoint, common_shape(b, adjoint.shape, shape))
                if adjoint.ndim not in (0, len(shape)):
                    raise unsupported("a derivative has another shape than its argument")
                found.append(adjoint)
        finally:
            older = {x.value.root for x in leaves(tuple(given)) if isinstance(x, Traced)}
            added = (child for node in b.scope.region.nodes[start:] for child in node.walk())
            if any(array.root in older for node in added for array in node.writes):
                raise UsageError(f"The derivative of {self.op} must not write to its arguments.")
        adjoints = [x.value for x in leaves(given[0]) if isinstance(x, Traced)]
        _absorb_in_products(b.scope.region, start, adjoints)
        return found

    def _called(
        self, use: Use[ir.Extern], given: Sequence[Any], wanted: Sequence[int]
    ) -> list[Any]:
        positions = [self.template[k].position for k in wanted]
        operands = [use.node.arguments[position] for position in positions]
        types = [
            ArrayType.dense(x.dtype, use.shapes[k]) if x.is_array else ScalarType(x.dtype)
            for k, x in zip(positions, operands, strict=True)
        ]
        kinds = [(x.dtype, x.is_array) for x in operands]

        def derivative(*values: Any) -> Any:
            found, adjoints = [], self._evaluate_mended(values, wanted)
            for k, adjoint, (dtype, is_array) in zip(wanted, adjoints, kinds, strict=True):
                shape = np.shape(values[2 + k])
                if np.shape(adjoint) not in ((), shape):
                    raise ValueError(
                        f"The derivative of {self.op} by argument {k} has shape "
                        f"{np.shape(adjoint)}, but the argument has {shape}."
                    )
                full = np.full(shape, adjoint, dtype)
                found.append(full if is_array else full[()])
            return found[0] if len(found) == 1 else tuple(found)

        use.b.begin_operation()
        return call_routine(use.b, f"derivative of {self.op.name}", derivative, given, types)
