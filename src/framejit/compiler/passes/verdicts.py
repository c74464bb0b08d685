"""Telling `FRAMEJIT_LOGS=loops` what has become of one of the program's loops."""

from __future__ import annotations

from framejit import logs
from framejit.ir import Node


def log_verdict(loop: Node, verdict: str) -> None:
    if loop.origin and logs.enabled("loops"):
        logs.log("loops", f"The loop at {loop.origin} {verdict}.")
