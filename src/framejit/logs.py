"""The named logs of `FRAMEJIT_LOGS`, which are the loggers `framejit.<name>`."""

from __future__ import annotations

import sys

from framejit.options import config


def enabled(name: str) -> bool:
    """Ask this before formatting anything costly."""
    return name in config.logs or "all" in config.logs


def log(name: str, message: str) -> None:
    if enabled(name):
        print(f"[{name}] {message}", file=sys.stderr)
