"""What the tracer knows of other libraries, in one folder for each.

A folder is loaded when one of its library's classes or functions is first met, so only after the
user's program has imported that library. Whatever a folder does not know is left to the library.
"""

from __future__ import annotations

import functools
import re
import sys
from collections.abc import Callable
from types import FunctionType

from framejit.frameeval.guesses.classes import package_of
from framejit.frameeval.tracer.libraries.support import Support
from framejit.structs import Struct


class Library(Struct):
    """`oldest` and `newest` are the releases that it is tested with, as (major, minor)."""

    oldest: tuple[int, int]
    newest: tuple[int, int]
    load: Callable[[], Support]
    released_with: str = ""  # the package whose version counts, if that is another


def _cupyx() -> Support:
    from framejit.frameeval.tracer.libraries.cupyx import SUPPORT

    return SUPPORT


def _pandas() -> Support:
    from framejit.frameeval.tracer.libraries.pandas import SUPPORT

    return SUPPORT


def _scipy() -> Support:
    from framejit.frameeval.tracer.libraries.scipy import SUPPORT

    return SUPPORT


LIBRARIES = {  # `tiering/libraries.py` lists the CPU's too, for stored captures
    "cupyx": Library((14, 0), (14, 99), _cupyx, "cupy"),
    "pandas": Library((2, 2), (3, 1), _pandas),
    "scipy": Library((1, 13), (1, 18), _scipy),
}
_UNKNOWN = Support()


def is_tested(package: str) -> bool:
    """Whether the program has imported a release of it that is among the tested ones."""
    library = LIBRARIES[package]
    version = getattr(sys.modules.get(library.released_with or package), "__version__", "")
    return library.oldest <= tuple(map(int, re.findall(r"\d+", version)[:2])) <= library.newest


@functools.cache
def _load(package: str) -> Support:
    return LIBRARIES[package].load()


def support_for(thing: type | FunctionType) -> Support:
    package = package_of(thing)
    return _load(package) if package in LIBRARIES and is_tested(package) else _UNKNOWN
