"""Operations that could have a floating-point error.

While tracing, each is a `HazardNote` in its place. No pass or back end ever sees one.
"""

from __future__ import annotations

from dataclasses import field

from framejit.ir import Node, Stage
from framejit.ir.fields import operand, operands
from framejit.structs import Struct, slotted


class Hazard(Struct, eq=True):
    name: str  # what NumPy's message calls the operation
    rule: str  # a ufunc's name, "cast", or "product" for any sum of products
    # What a "reduce" or an "accumulate" goes along; each operand's summed axis in a matrix product.
    axes: tuple[int, ...]
    kinds: int  # those that it can have, of which the next three are parts
    strict: int
    warns: int  # by an `np.errstate` block in the graph
    inherits: int  # these warn if the caller's state says so
    resume: int | None  # the exit from which a failed check would have CPython repeat it


class HazardNote(Node, op="hazard", stages=Stage.NONE):
    outcome, mask, sources = operand(0), operand(1), operands(2)  # the mask is NumPy's `where=`
    hazard: Hazard


@slotted
class Hazards:
    """Those of one graph that may warn, in order, each with the node that came after it."""

    placed: list[tuple[HazardNote, Node]] = field(default_factory=list)
    heeds_state: bool = False  # whether the graph is right for only one strictness
    certain: int = 0  # kinds that constants have, so that no instruction may raise their flag
