"""What a program raises where a compiled function would have handed over to CPython."""

from __future__ import annotations

import builtins
from collections.abc import Sequence
from typing import Any

import numpy as np

from framejit.ir import Origin, Routine
from framejit.ir.literals import require, text
from framejit.structs import Struct

_NAMES = """ArithmeticError AssertionError AttributeError FloatingPointError IndexError KeyError
LookupError NotImplementedError OverflowError RuntimeError TypeError ValueError ZeroDivisionError"""
ERRORS: dict[str, type[Exception]] = {name: getattr(builtins, name) for name in _NAMES.split()}
ERRORS["LinAlgError"] = np.linalg.LinAlgError

# The first of these that occurs in a check's wording tells what NumPy or Python would raise.
_BY_WORDING = {
    "window": "ValueError",
    "index": "IndexError",
    "indices": "IndexError",
    "fits in": "OverflowError",
    "sum to zero": "ZeroDivisionError",
    "divisor": "ZeroDivisionError",
    "singular": "LinAlgError",
    "framejit.check": "RuntimeError",
}


def error_for(why: str) -> str:
    return next((name for words, name in _BY_WORDING.items() if words in why), "ValueError")


class FailureExit(Struct):
    error: str
    why: str  # what has to hold
    origin: Origin | None
    message: str | None = None  # of the function's own `raise`
    routine: Routine | None = None

    @staticmethod
    def read(entry: dict[str, Any], origin: Origin | None) -> FailureExit:
        require(text(entry["error"]) in ERRORS, "an unknown kind of error")
        message = text(entry["message"]) if "message" in entry else None
        return FailureExit(entry["error"], text(entry["why"]), origin, message)

    def __str__(self) -> str:
        where = f" at {self.origin} in {self.origin.function}" if self.origin else ""
        if self.message is not None:
            return f"{self.message} (raised{where})"
        return f"The program requires that {self.why}, which does not hold{where}"

    def exception(self, values: Sequence[Any]) -> BaseException:
        if self.routine is not None and not self.routine.pure:
            return values[-1]
        if self.routine is not None:
            try:
                self.routine(*values)
            except Exception as error:
                return error
        return ERRORS[self.error](str(self))
