"""The named logs of `FRAMEJIT_LOGS`, which are the loggers `framejit.<name>`.

`config.logs` alone switches a log on, so a program whose root logger is at DEBUG is not flooded
with assembly. Messages go to the program's handlers if it has any, and otherwise to standard error.
"""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Iterator
from contextvars import ContextVar

from framejit.options import config

Message = tuple[str, str]  # the log's name and the text
_recordings: ContextVar[tuple[tuple[tuple[str, ...], list[Message]], ...]] = ContextVar(
    "recordings", default=()
)


def enabled(name: str) -> bool:
    """Ask this before formatting anything costly."""
    return name in config.logs or any(name in names for names, _ in _recordings.get())


def log(name: str, message: str) -> None:
    for names, messages in _recordings.get():
        if name in names:
            messages.append((name, message))
    if name in config.logs:
        _emit(name, message)


@contextlib.contextmanager
def recording(*names: str) -> Iterator[list[Message]]:
    """Collect this thread's messages to the named logs, whether or not they are switched on."""
    messages: list[Message] = []
    token = _recordings.set((*_recordings.get(), (names, messages)))
    try:
        yield messages
    finally:
        _recordings.reset(token)


def _emit(name: str, message: str) -> None:
    import logging  # a fifth of the import time that framejit allows itself

    logger = logging.getLogger(f"framejit.{name}")
    if logger.level == logging.NOTSET:
        logger.setLevel(logging.INFO)
    if logger.hasHandlers():
        logger.info("%s", message, stacklevel=3)
    elif logger.isEnabledFor(logging.INFO) and sys.stderr is not None:
        print(f"[{logger.name}] {message}", file=sys.stderr)
