"""Telling an exception that a signal brought from one that the code at hand has raised.

A handler may raise anywhere in a compile, and what it usually raises, `TimeoutError`, is an
`OSError`. So code that catches those, or every `Exception`, first lets an interrupt through.
"""

from __future__ import annotations

import contextlib
import signal
from collections.abc import Iterator
from types import FrameType
from typing import Any


def reraise_interrupt(error: BaseException) -> None:
    if is_interrupt(error):
        raise error


@contextlib.contextmanager
def tolerate(*classes: type[Exception]) -> Iterator[None]:
    """As `contextlib.suppress`, but for what a signal's handler raises."""
    try:
        yield
    except classes as error:
        reraise_interrupt(error)


def is_interrupt(error: BaseException) -> bool:
    """`csrc/bridge/externs.c` calls this by its name."""
    if not isinstance(error, Exception):
        return True
    frames, entry = [], error.__traceback__
    while entry:
        frames.append(entry.tb_frame)
        entry = entry.tb_next
    if all(map(_is_ours, frames)):
        return False  # which spares asking for every signal's handler
    handlers: list[Any] = [signal.getsignal(number) for number in signal.valid_signals()]
    codes = [getattr(getattr(each, "func", each), "__code__", None) for each in handlers]
    return any(frame.f_code in codes for frame in frames) or any(
        map(_was_given, frames[1:], frames)
    )


def _is_ours(frame: FrameType) -> bool:
    name = frame.f_globals.get("__name__")
    return type(name) is str and name.startswith("framejit.")


def _was_given(frame: FrameType, caller: FrameType) -> bool:
    """A handler gets the frame that it interrupts, which shows one that has since been replaced."""
    names = frame.f_code.co_varnames[: frame.f_code.co_argcount + 1]
    arguments = [frame.f_locals.get(name) for name in names]
    arguments += [item for each in arguments if type(each) is tuple for item in each]
    return any(each is caller for each in arguments)
