"""The derivative rule of a custom op, made from the function that its author gave.

That function is first tried on traced values, so that it fuses with the rest of the reverse pass.
If it needs real arrays it stays in the graph as a call.
"""

from __future__ import annotations

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from framejit.ir import ArrayType, Operand, ScalarType
from framejit.ir.ops import arrays_written
from framejit.ops.derivatives import Use
from framejit.ops.externs import call_routine
from framejit.ops.operands import broadcast_to, operand
from framejit.ops.sizes import common_shape
from framejit.ops.table import Traced, leaves, unsupported
from framejit.runtime.errors import UsageError


@dataclass(frozen=True, eq=False)
class CustomDerivative:
    op: Any
    template: Sequence[Any]  # the op's arguments: constants and `Operand`s
    outputs: Sequence[int]  # where the op's results and written arrays are among the node's

    @staticmethod
    def of(op: Any, template: Sequence[Any], outputs: Iterable[int]) -> CustomDerivative | None:
        return op.derivative and CustomDerivative(op, template, list(outputs))  # type: ignore[no-any-return]

    def __call__(self, use: Use) -> list[Any]:
        if any(isinstance(item, Traced) for item in self.template):
            raise unsupported("its `arguments` must pass every computed argument on as it is")
        args = [use.operand(x.position) if type(x) is Operand else x for x in self.template]
        results = [use.result(k) for k in self.outputs]
        adjoints = [
            result * 0 if use.adjoints[k] is None else use.adjoints[k]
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
        except Exception:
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

    def _traced(self, use: Use, given: Sequence[Any], wanted: Sequence[int]) -> list[Any]:
        b, found = use.b, []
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
            if any(array.root in older for node in added for array in arrays_written(node)):
                raise UsageError(f"The derivative of {self.op} must not write to its arguments.")
        return found

    def _called(self, use: Use, given: Sequence[Any], wanted: Sequence[int]) -> list[Any]:
        positions = [self.template[k].position for k in wanted]
        operands = [use.node.args[position] for position in positions]
        types = [
            ArrayType.dense(x.dtype, use.shapes[k]) if x.is_array else ScalarType(x.dtype)
            for k, x in zip(positions, operands, strict=True)
        ]
        kinds = [(x.dtype, x.is_array) for x in operands]

        def derivative(*values: Any) -> Any:
            found = []
            for k, adjoint, (dtype, is_array) in zip(
                wanted, self._evaluate(values, wanted), kinds, strict=True
            ):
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
        return call_routine(use.b, f"derivative of {self.op.name}", derivative, given, {}, types)
