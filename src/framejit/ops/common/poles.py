"""Keeping the elements that a mask leaves out away from a function's poles.

`r[r > 0] = 1 / r[r > 0]` is computed for every element, and the mask then chooses. The zeros would
raise a status flag, and a search would be compiled only to find that NumPy gives no warning.
"""

from __future__ import annotations

from collections.abc import Sequence

from framejit.ops.common.operands import apply
from framejit.ops.table import Traced

# The operand that has to be positive, or not zero.
_DELICATE = dict.fromkeys(["sqrt", "log", "log2", "log10", "reciprocal", "power"], 0) | {
    "divide": 1
}


def safe_outside(mask: Traced | None, fn: str | None, operands: Sequence[Traced]) -> list[Traced]:
    """The operands, with ones where the mask is false in place of what the function may refuse."""
    safe, position = list(operands), _DELICATE.get(fn or "")
    if mask is not None and position is not None:
        x = safe[position]
        if x.is_array and x.dtype.kind == "f" and x.shape == mask.shape:
            safe[position] = apply("where", mask, x, 1.0, dtype=x.dtype)
    return safe
