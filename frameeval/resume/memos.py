"""The inside of a function that `functools.lru_cache` has wrapped: its table and its counts.

The wrapper shows neither, and its layout is private to CPython. So we try `cpython_memos.h` on a
wrapper of our own, and if that does not fit we leave all wrappers to CPython.
"""

from __future__ import annotations

import functools
import gc
from typing import Any

from framejit.frameeval import _frames
from framejit.guards.sources import EMPTY

WRAPPER = type(functools.cache(len))
_SAMPLED_RESULTS = 4096


@functools.cache
def is_layout_known() -> bool:
    probe = functools.lru_cache(11, typed=True)(abs)
    for number in (*range(5), *[0] * 7):
        probe(number)
    tables = (x for x in gc.get_referents(probe) if type(x) is dict and (4, int) in x)
    return _frames.memo_words(probe) == (id(abs), id(next(tables, None)), 7, 5, 11, 1)


def some_results(wrapper: object) -> list[Any]:
    return _frames.memo_results(wrapper, _SAMPLED_RESULTS)


def table_of(wrapper: object) -> dict[Any, Any]:
    parts = _frames.memo_parts(wrapper)
    assert parts is not None
    return parts[-1]


def recall(wrapper: object, key: object) -> Any:
    return _frames.recall(wrapper, key, EMPTY)
