"""Deques. The graph holds them, as it does a list that has grown."""

from __future__ import annotations

import collections
from collections.abc import Sequence
from typing import Any

from framejit.frameeval.tracer import heap
from framejit.frameeval.tracer.data_model import (
    Keywords,
    Lower,
    Model,
    Object,
    Wrapper,
    handles,
    model,
    operand,
    with_list,
)
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import accesses, boxing, item_types, real_lists
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.containers import builtin_methods
from framejit.frameeval.tracer.values.containers.lists import List, copy_list
from framejit.frameeval.tracer.values.containers.sequences import is_among, position_or_count
from framejit.frameeval.tracer.values.containers.subscripts import checked_index
from framejit.frameeval.tracer.values.containers.table_iterators import new_table_iterator
from framejit.frameeval.tracer.variables import Reference, Var, plain
from framejit.guards.sources import EMPTY
from framejit.ir import routines


class AnyDeque(Model):
    @property
    def var(self) -> Any:
        """A `Deque`, or a `Reference`."""
        return self

    def as_list(self, t: Trace) -> List:
        return real_lists.copied(t, self.var, List(list))

    def length(self, t: Trace) -> Result:
        return t.integer(real_lists.length(t, self.var))

    def truth(self, t: Trace) -> Result:
        return plain(t.b.compare("greater", real_lists.length(t, self.var), 0))

    def get_item(self, t: Trace, index: Var) -> Result:
        return _item(t, self.var, index)

    def set_item(self, t: Trace, index: Var, value: Var) -> None:
        position = checked_index(t, index, real_lists.length(t, self.var), "deque")
        store, at = collections.deque.__setitem__, t.b.size_value(position)
        real_lists.put(t, routines.SetItem, store, self.var, at, value)

    def contains(self, t: Trace, item: Var) -> Result:
        return is_among(t, self.var, operand(t, item))

    def needs_loop(self, t: Trace) -> bool:
        return True

    def loop_iterator(self, t: Trace) -> Result:
        whole = boxing.materialise(t, self.var)
        accesses.require_unchanging(t, self.var, whole)
        return new_table_iterator(t, "keys", heap.referent_of(t, self.var), whole)

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        if name in ("index", "count") and len(args) == 1 and not kwargs:
            return position_or_count(t, self.var, name, operand(t, args[0]))
        if (result := builtin_methods.call(t, self.var, name, args, kwargs)) is not EMPTY:
            return result
        return super().call_method(t, name, args, kwargs)

    def as_operand(self, t: Trace, lower: Lower) -> Any:
        return lower(self.as_list(t))

    def method_append(self, t: Trace, item: Var, /) -> None:
        real_lists.put(t, routines.AppendRight, collections.deque.append, self.var, item)

    def method_appendleft(self, t: Trace, item: Var, /) -> None:
        real_lists.put(t, routines.AppendLeft, collections.deque.appendleft, self.var, item)

    def method_pop(self, t: Trace) -> Var:
        return _take(t, self.var, -1)

    def method_popleft(self, t: Trace) -> Var:
        return _take(t, self.var, 0)


class Deque(AnyDeque, Object):
    """A new one."""


class DequeReference(Wrapper[Reference], AnyDeque): ...


def _item(t: Trace, obj: item_types.Container, index: Var) -> Var:
    return real_lists.read(t, obj, checked_index(t, index, real_lists.length(t, obj), "deque"))


def _take(t: Trace, obj: item_types.Container, index: int) -> Var:
    position = checked_index(t, index, real_lists.length(t, obj), "deque")
    taken, drop = real_lists.read(t, obj, position), collections.deque.__delitem__
    accesses.access(t, routines.DropItem, drop, obj, t.b.size_value(position))
    return taken


@handles(collections.deque)
def _new_deque(t: Trace, iterable: Var = (), maxlen: Var = None) -> Result:
    if model(t, iterable).needs_loop(t):
        return with_list(t, collections.deque, iterable, maxlen=maxlen)
    options = []
    if t.look(maxlen) is not None:
        options.append(t.b.size_value(t.size(maxlen)))
        t.expect("greater_equal", t.size(maxlen), 0, "a deque's length is valid")
    return real_lists.copied(t, copy_list(t, iterable), Deque(collections.deque), *options)
