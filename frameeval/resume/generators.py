"""Making a real generator that is paused at a given instruction, with given locals and stack.

The tracer runs generators in place, so one may be half run when CPython has to take over. Its code
gets a prologue that receives each value by `send` and then jumps to the instruction. Jumps are
relative, so the original instructions need no change.
"""

from __future__ import annotations

import dis
import inspect
import types
from collections.abc import Iterator, Sequence
from typing import Any

from framejit.frameeval.resume.patches import TRAP, UNIT, decode_handlers, encode_handler
from framejit.frameeval.state import local_names
from framejit.guards.sources import EMPTY

_NO_COLUMNS = 0x80 | 13 << 3  # a line table entry for one unit; the change of line follows


def _instruction(name: str, argument: int = 0) -> bytes:
    prefix = _instruction("EXTENDED_ARG", argument >> 8) if argument > 255 else b""
    return prefix + bytes([dis.opmap[name], argument & 255])


def _opening(code: types.CodeType) -> bytes:
    """The code's own instructions from RETURN_GENERATOR to the end of the RESUME after it."""
    opcodes = code.co_code[::UNIT]
    start = opcodes.index(dis.opmap["RETURN_GENERATOR"])
    end = opcodes.index(dis.opmap["RESUME"], start) + 1
    while opcodes[end] == dis.opmap["CACHE"]:
        end += 1
    return code.co_code[start * UNIT : end * UNIT]


class Outcome:
    """Of a call that a generator was making. Its prologue takes that by `~`, which has no cache."""

    result: object = None
    error: BaseException | None = None

    def __invert__(self) -> object:
        if self.error is None:
            return self.result
        try:
            raise self.error
        except BaseException as error:
            assert error.__traceback__ is not None
            self.error, error.__traceback__ = None, error.__traceback__.tb_next
            raise


def _line_entry(change: int) -> bytes:
    """The change is a number of six bits to a byte, whose lowest bit is its sign."""
    entry, rest = [_NO_COLUMNS], abs(change) << 1 | (change < 0)
    while rest >= 64:
        entry.append(64 | rest & 63)
        rest >>= 6
    return bytes([*entry, rest])


def paused_generator(
    function: Any, offset: int, after_yield: bool, slots: Sequence[Any], call: int | None = None
) -> Iterator[Any]:
    """`slots` holds the locals and then the stack. With `after_yield` it awaits a sent value.

    If it is to finish the instruction at the offset `call`, its stack ends with an `Outcome`.
    """
    code = function.__code__
    count = len(local_names(code))
    prologue = bytearray(_opening(code))
    for index, value in enumerate(slots):
        if value is not EMPTY:
            prologue += TRAP + (_instruction("STORE_FAST", index) if index < count else b"")
        elif index >= count:
            prologue += _instruction("PUSH_NULL")
    pause = len(prologue) // UNIT
    prologue += TRAP + _instruction("NOP" if after_yield else "POP_TOP")
    finish, lines = len(prologue) // UNIT, 0
    prologue += _instruction("NOP" if call is None else "UNARY_INVERT")
    if call is not None:
        line = next(line for start, end, line in code.co_lines() if start <= call < end)
        lines = (line or code.co_firstlineno) - code.co_firstlineno
    prologue += _instruction("JUMP_FORWARD", offset // UNIT)
    shift = len(prologue) // UNIT

    own, moved = b"", b""
    for first, size, target, depth_and_flag in decode_handlers(code.co_exceptiontable):
        moved += encode_handler(first + shift, size, target + shift, depth_and_flag)
        if after_yield and first <= offset // UNIT - 1 < first + size:
            # For `throw` and `close`, the last pause stands for the `yield`.
            own = encode_handler(pause, shift - pause, target + shift, depth_and_flag)
        elif call is not None and first <= call // UNIT < first + size:
            own = encode_handler(finish, 1, target + shift, depth_and_flag)
    changes = [*[0] * finish, lines, -lines, *[0] * (shift - finish - 2)]
    # `super()` needs to find an argument.
    arguments = int(code.co_argcount > 0 and slots[0] is not EMPTY)
    patched = code.replace(
        co_code=bytes(prologue) + code.co_code,
        co_exceptiontable=own + moved,
        co_linetable=b"".join(map(_line_entry, changes)) + code.co_linetable,
        co_stacksize=code.co_stacksize + 1,
        co_flags=code.co_flags & ~(inspect.CO_VARARGS | inspect.CO_VARKEYWORDS),
        co_argcount=arguments,
        co_posonlyargcount=0,
        co_kwonlyargcount=0,
    )
    maker = types.FunctionType(patched, function.__globals__, None, None, function.__closure__)
    generator = maker(*[None] * arguments)
    next(generator)
    for value in slots:
        if value is not EMPTY:
            generator.send(value)
    return generator
