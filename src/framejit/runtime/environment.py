"""Decides whether compiled code may run under NumPy's error state and the warnings filters.

Compiled code signals no floating-point errors, so where one would do more than print a warning,
the plain code runs. The C side asks only when that state has changed, and deals with debuggers.
"""

from __future__ import annotations

import sys
import warnings
from typing import Any

import numpy as np
from numpy._core import umath

from framejit import logs
from framejit.frameeval import _frames
from framejit.options import config


def install() -> None:
    by_context = getattr(sys.flags, "context_aware_warnings", False)
    filters_variable = vars(warnings)["_warnings_context"] if by_context else None
    _frames.configure_environment(
        config, vars(umath)["_extobj_contextvar"], vars(warnings), filters_variable, _judge
    )


def _judge(filters: tuple[Any, ...]) -> int:
    actions = set(np.geterr().values())
    if not actions <= {"ignore", "warn"}:
        return _blocked("np.errstate makes floating-point errors do more than warn")
    if "warn" not in actions:
        return _frames.CLEAR
    for action, message, category, module, line in filters:
        if not issubclass(RuntimeWarning, category):
            continue
        if action == "error":
            return _blocked("a warnings filter makes RuntimeWarning an error")
        if action == "always" and _is_recording():
            if category is RuntimeWarning:
                return _blocked("RuntimeWarnings are being recorded")
            # A recorder around a compiled call may be there for our own warnings. One that is
            # entered within the call stops compiled code until it is left.
            return _frames.RECORDING
        if message is None and module is None and not line:
            break
    return _frames.CLEAR


def _is_recording() -> bool:
    functions = warnings.showwarning, vars(warnings).get("_showwarnmsg_impl")
    return not all(
        getattr(f, "__module__", None) in ("warnings", "_py_warnings") for f in functions
    )


def _blocked(reason: str) -> int:
    logs.log("graph_breaks", f"Compiled functions run in CPython for as long as {reason}.")
    return _frames.BLOCKED
