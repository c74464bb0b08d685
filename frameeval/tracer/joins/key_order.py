"""One order for the keys of a dict, or the attributes of an instance, on several paths.

An exit adds the keys that a path has in that order, which iteration and `vars` then show.
"""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, TypeAlias

from framejit.frameeval.tracer import variables
from framejit.frameeval.tracer.path_state import Mismatch
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Obj

Keys: TypeAlias = tuple[Any, ...]


def common_keys(t: Trace, obj: Obj, lists: Sequence[Keys]) -> Keys:
    """All the keys. Raises `Mismatch` unless one order does for every path."""
    lists = sorted(lists, key=len, reverse=True)
    keys = {key: key for each in reversed(lists) for key in each}
    every = tuple(dict.fromkeys(key for each in lists for key in each))

    def added(own: Keys) -> Keys:
        return tuple(key for key in own if not t.is_present(t.initial_field(obj, key)))

    if obj.cls is dict:
        order = added(every)
        if any((own := added(each)) != order[: len(own)] for each in lists):
            raise Mismatch("a dict has different keys")
        if not all(variables.same(key, keys[key]) for each in lists for key in each):
            raise Mismatch("a dict has equal keys of different types")
        return every
    if not obj.cls.__dictoffset__:
        return every
    # Asking which are new takes guards, and is seldom needed.
    if (merged := _interleaved(lists)) is None:
        if (merged := _interleaved([added(each) for each in lists])) is None:
            raise Mismatch(f"a `{obj.cls.__name__}` gets its attributes in different orders")
    return tuple(dict.fromkeys((*merged, *every)))


def _interleaved(lists: Sequence[Keys]) -> Keys | None:
    """An order in which each list is a subsequence, if this simple search finds one."""
    merged = list(lists[0])
    for each in lists[1:]:
        position = 0
        for key in each:
            if key not in merged:
                merged.insert(position, key)
            elif merged.index(key) < position:
                return None
            position = merged.index(key) + 1
    return tuple(merged)
