"""The work of running bytecode once, in nominal nanoseconds. `csrc/counters.c` adds these up.

They are for numerical code, in which an operand is as often a NumPy scalar as a float.
Operations on arrays are counted as they allocate.
"""

from __future__ import annotations

import dis
import math
from types import CodeType

# A function of NumPy's or pandas' wraps C code, which does more than allocate.
WRAPPED_WORK = 300
_BY_PREFIX = {
    "CACHE": 0,
    "CALL": 60,
    "BINARY_SUBSCR": 35,
    "BINARY_SLICE": 60,
    "BINARY_OP": 18 if "BINARY_SUBSCR" in dis.opmap else 25,  # from 3.14 it subscripts too
    "COMPARE_OP": 12,
    "STORE_SUBSCR": 35,
    "STORE_SLICE": 100,
    "BUILD_": 20,
    "FOR_ITER": 15,
    "LOAD_ATTR": 6,
}
_WEIGHTS = bytes(
    next((weight for prefix, weight in _BY_PREFIX.items() if name.startswith(prefix)), 2)
    for name in dis.opname[:256]
)
_BRANCHES = bytes(n for n, name in enumerate(dis.opname[:256]) if name.startswith("POP_JUMP"))


def weight_of(opcodes: bytes) -> int:
    """The more branches there are, the less of the code runs."""
    branches = len(opcodes) - len(opcodes.translate(None, _BRANCHES))
    return int(sum(opcodes.translate(_WEIGHTS)) / math.sqrt(1 + branches / 4))


def instructions_in(code: CodeType, start: int = 0, end: int | None = None) -> int:
    opcodes = code.co_code[start:end:2]
    return len(opcodes) - opcodes.count(dis.opmap["CACHE"])
