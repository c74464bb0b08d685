"""Powers whose exponent is known when compiling."""

from __future__ import annotations

from collections.abc import Callable

from framejit.ir import DType
from framejit.mathlib.expression import Expr


def definition_for(exponent: float, dtype: DType) -> Callable[[Expr], Expr] | None:
    return (lambda x: x * x) if exponent == 2 else None
