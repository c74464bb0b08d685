"""Heaps and sorted lists, in lists that the graph holds.

Plain data is compared in C. Where the items have an `__lt__` of their own, a polyfill makes
CPython's comparisons and moves in CPython's order, with that inlined.
"""

from __future__ import annotations

import bisect
import heapq
from typing import Any

from framejit.frameeval.guesses import places
from framejit.frameeval.resume import heap_access, heap_polyfills
from framejit.frameeval.tracer import heap as references
from framejit.frameeval.tracer.data_model import handles, model, polyfill
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import accesses, boxing, item_types, real_lists
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values.containers.lists import AnyList
from framejit.frameeval.tracer.variables import Var, children, is_scalar, is_scalar_union
from framejit.ir import PY_INT, routines


def _list_with(t: Trace, var: Var, *new: Var) -> AnyList:
    if not isinstance(items := model(t, var), AnyList):
        refuse(f"A `{t.name_of(var)}` is used as a heap or as a sorted list", "opaque-call")
    boxing.materialise(t, items.var)
    for each in new:
        references.keep_nan_whole(t, each)
        item_types.note_item(t, items.var, each)
    return items


def _compares_in_python(t: Trace, var: Var, *new: Var) -> bool:
    place = references.referent_of(t, _list_with(t, var, *new).var).items
    kinds = t.heap_types.read(place)
    return t.feedback.may_call and any(map(places.is_ordered_by_python, kinds))


def _ordered(t: Trace, var: Var, *new: Var) -> Any:
    """A real list, whose items are expected to compare as plain data does."""
    (items := _list_with(t, var, *new)).require_ordered(t)
    return items.var


def _in_parts(t: Trace, item: Var) -> Var | accesses.Key:
    """A new tuple of numbers is made by the routine that stores it."""
    is_new = (
        type(item) is tuple and id(item) not in t.real_tuples and id(item) not in t.inputs.originals
    )
    are_numbers = is_new and all(is_scalar(x) or is_scalar_union(x) for x in children(item))
    return accesses.Key(item) if are_numbers else item


@handles(heapq.heappush)
def _heap_push(t: Trace, heap: Var, new: Var, /) -> Result:
    if _compares_in_python(t, heap, new):
        return polyfill(t, heap_polyfills.heappush, heap, new)
    accesses.access(
        t, routines.HeapPush, heap_access.heap_push, _ordered(t, heap, new), _in_parts(t, new)
    )
    return None


@handles(heapq.heappop)
def _heap_pop(t: Trace, heap: Var, /) -> Result:
    if _compares_in_python(t, heap):
        return polyfill(t, heap_polyfills.heappop, heap)
    least = _least(t, items := _ordered(t, heap))
    accesses.access(t, routines.HeapPop, heap_access.heap_pop, items)
    return least


@handles(heapq.heapreplace)
def _heap_replace(t: Trace, heap: Var, new: Var, /) -> Result:
    if _compares_in_python(t, heap, new):
        return polyfill(t, heap_polyfills.heapreplace, heap, new)
    least = _least(t, items := _ordered(t, heap, new))
    accesses.access(t, routines.HeapReplace, heap_access.heap_replace, items, _in_parts(t, new))
    return least


@handles(heapq.heappushpop)
def _heap_push_pop(t: Trace, heap: Var, new: Var, /) -> Result:
    return polyfill(t, heap_polyfills.heappushpop, _list_with(t, heap, new).var, new)


def _least(t: Trace, heap: item_types.Container) -> Var:
    t.expect("greater", real_lists.length(t, heap), 0, "a heap is not empty")
    return real_lists.read(t, heap, 0)


@handles(heapq.heapify)
def _heapify(t: Trace, heap: Var, /) -> Result:
    if _compares_in_python(t, heap):
        return polyfill(t, heap_polyfills.heapify, heap)
    accesses.access(t, routines.Heapify, heap_access.heapify, _ordered(t, heap))
    return None


def _handle_bisection(search: Any, insert: Any, right: bool) -> None:
    @handles(search)
    def find(t: Trace, a: Var, x: Var, lo: Var = 0, hi: Var = None) -> Var:
        items = _ordered(t, a)
        count = real_lists.length(t, items)
        bounds = map(t.b.size_value, (t.size(lo), count if t.look(hi) is None else t.size(hi)))
        function = heap_access.insertion_point
        found = accesses.access(
            t, routines.Bisect, function, items, right, *bounds, x, gives=PY_INT
        )
        found.low = 0
        return found

    @handles(insert)
    def add(t: Trace, a: Var, x: Var, lo: Var = 0, hi: Var = None) -> None:
        x = t.choose(x)
        position: Any = find(t, a, x, lo, hi)
        real_lists.change(t, _ordered(t, a, x), "insert", position, item=x)


_handle_bisection(bisect.bisect_left, bisect.insort_left, False)
_handle_bisection(bisect.bisect_right, bisect.insort_right, True)
