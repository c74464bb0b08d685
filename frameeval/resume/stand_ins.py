"""Turning a generator that stands in for a built-in iterator into one of the real class.

That can be done between two items. In the middle of one, the generator itself has to go on, and the
tracer allows that only if nothing but a loop has it (`tracer/named_objects`).
"""

from __future__ import annotations

import types
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple, TypeVar

from framejit.guards.sources import EMPTY
from framejit.installation import is_polyfill_file

_Function = TypeVar("_Function", bound=Callable[..., Any])


class StandIn(NamedTuple):
    cls: type | None  # None if the program never sees it
    # Takes the generator's parameters as they are now, with None for a dead one. The iterator of
    # its outer loop takes the place of the first, and that of an inner loop comes after the last.
    make: Callable[..., Iterator[Any]]
    only_unstarted: bool  # Such a one raises nothing, and runs none of the program's code.


def iterates_as(
    cls: type | None, make: Callable[..., Iterator[Any]], only_unstarted: bool = False
) -> Callable[[_Function], _Function]:
    def mark(function: _Function) -> _Function:
        vars(function)["__framejit_stand_in__"] = StandIn(cls, make, only_unstarted)
        return function

    return mark


def stand_in_of(function: object) -> StandIn | None:
    is_function = type(function) is types.FunctionType
    return vars(function).get("__framejit_stand_in__") if is_function else None


def real_iterator(function: Any, parameters: Sequence[Any], stack: Sequence[Any]) -> Iterator[Any]:
    stand_in = stand_in_of(function)
    assert stand_in is not None
    first, *others = (None if value is EMPTY else value for value in parameters)
    outer, *inner = [value for value in stack if value is not None and value is not EMPTY] or [
        first
    ]
    return stand_in.make(outer, *others, *inner)


class Frameless:
    """Goes on with a stand-in, and raises as the built-in would, which has no frame."""

    def __init__(self, generator: Iterator[Any]) -> None:
        self._generator = generator

    def __iter__(self) -> Frameless:
        return self

    def __next__(self) -> Any:
        try:
            return next(self._generator)
        except BaseException as error:
            rest = error.__traceback__ and error.__traceback__.tb_next
            # Only a generator turns this into an error.
            if rest is None and isinstance(error.__cause__, StopIteration):
                raise StopIteration from None
            while rest and is_polyfill_file(rest.tb_frame.f_code.co_filename):
                rest = rest.tb_next
            error.__traceback__ = rest
            raise
