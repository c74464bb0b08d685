"""The limit on the time that one compile may take.

Each stage looks at the clock between its steps. The clock is the thread's processor time, so a busy
or suspended machine does not make a program lose its compiled code.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Iterator
from contextvars import ContextVar

from framejit.options import config

_end: ContextVar[float | None] = ContextVar("end", default=None)


class OutOfTime(Exception):
    def __str__(self) -> str:
        return (
            f"compiling it took over {config.compile_time_limit} s. Split the function with "
            "`framejit.graph_break()`, or raise FRAMEJIT_COMPILE_TIME_LIMIT."
        )


@contextlib.contextmanager
def running() -> Iterator[None]:
    token = _end.set(time.thread_time() + config.compile_time_limit)
    try:
        yield
    finally:
        _end.reset(token)


def check() -> None:
    if (end := _end.get()) is not None and time.thread_time() > end:
        raise OutOfTime
