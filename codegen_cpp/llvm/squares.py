"""Loads and stores of a few adjacent elements for each lane, where the lanes lie far apart.

One element at a time, each would take an access and a shuffle of its own. So each lane's elements
move as one short vector, and squares of them are transposed in registers.
"""

from __future__ import annotations

from collections.abc import Sequence

from framejit.codegen_cpp.llvm.lane_access import BasePointer, LaneAccess
from framejit.ir import DType
from framejit.llvm.registers import Register, concatenate, shuffle, spread
from framejit.llvm.writer import FunctionText


def fills_squares(offset: Register, side: int, mask: Register | None) -> bool:
    return mask is None and offset.step is not None and offset.lanes >= side


def load_squares(
    access: LaneAccess, memory: BasePointer, lowest: Register, dtype: DType, side: int
) -> list[Register]:
    """The elements at an offset, and at each of the next few."""
    places = access.places(memory, lowest, dtype)
    runs = [access.load_run(place, dtype, side, None, memory.tag) for place in places]
    return _transposed(access.code, [concatenate(access.code, runs[k::side]) for k in range(side)])


def store_squares(
    access: LaneAccess, memory: BasePointer, lowest: Register, values: Sequence[Register]
) -> None:
    code, side = access.code, len(values)
    rows = _transposed(code, [spread(code, value, lowest.lanes) for value in values])
    for lane, place in enumerate(access.places(memory, lowest, values[0].dtype)):
        start = lane - lane % side
        run = shuffle(code, rows[lane % side], None, range(start, start + side))
        access.store_run(place, run, None, memory.tag)


def _transposed(code: FunctionText, rows: list[Register]) -> list[Register]:
    """Of each square. A stage swaps one bit of an element's row with that bit of its lane."""
    side, lanes = len(rows), rows[0].lanes
    for bit in (1 << k for k in range(side.bit_length() - 1)):
        low = [lanes + k - bit if k & bit else k for k in range(lanes)]
        high = [lanes + k if k & bit else k + bit for k in range(lanes)]
        rows = [
            shuffle(code, rows[row & ~bit], rows[row | bit], high if row & bit else low)
            for row in range(side)
        ]
    return rows
