"""Steps: the small instruction set that the tracer runs, the same on every version of CPython.

An instruction becomes one step or a few. Between instructions the stack is exactly CPython's, NULLs
included, so a frame can be handed over there.
"""

import enum
from typing import Any, NamedTuple

from framejit.structs import slotted

# What each does, and what its argument means, is in the tracer's function of the same name.
StepOp = enum.IntEnum(
    "StepOp",
    """
    UNKNOWN PUSH POP COPY SWAP
    LOAD_LOCAL STORE_LOCAL TAKE_LOCAL DELETE_LOCAL LOAD_GLOBAL STORE_GLOBAL DELETE_GLOBAL
    IMPORT
    MAKE_CELL COPY_FREE_VARIABLES LOAD_CELL STORE_CELL DELETE_CELL
    UNARY BINARY TRUTH NEGATE IS IS_NONE CONTAINS GET_ITEM SET_ITEM DELETE_ITEM
    GET_ATTRIBUTE GET_SUPER_ATTRIBUTE SET_ATTRIBUTE DELETE_ATTRIBUTE
    BUILD_TUPLE BUILD_LIST BUILD_SET BUILD_DICT BUILD_KEYED_DICT BUILD_SLICE BUILD_STRING FORMAT
    LIST_TO_TUPLE ADD_TO_COLLECTION DICT_ADD TO_SEQUENCE UNPACK
    MAKE_FUNCTION SET_FUNCTION_ATTRIBUTE CALL CALL_UNPACKED RETURN
    JUMP BRANCH REPEAT GET_ITER FOR_ITER START_GENERATOR SEND YIELD GENERATOR_CLEANUP
    RAISE RERAISE BEGIN_HANDLER END_HANDLER MATCH_EXCEPTION
    GET_SPECIAL ENTER_WITH EXIT_WITH_EXCEPTION GET_LENGTH MATCH_KIND MATCH_KEYS MATCH_CLASS
    """,
)


class Handler(NamedTuple):
    target: int
    depth: int
    pushes_offset: bool


@slotted
class Step:
    op: StepOp
    arg: Any
    offset: int  # of its instruction, prefixes included
    line: int
    first: bool = True  # of its instruction
    resumable: bool = True  # whether CPython could run the instruction on the stack as it is here
    next: int | None = None
    target: int | None = None
    handler: Handler | None = None
