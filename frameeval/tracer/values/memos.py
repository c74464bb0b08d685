"""Functions under `functools.lru_cache`. The graph uses the wrapper's own table and counts."""

from __future__ import annotations

import itertools
from collections.abc import Sequence

from framejit import ir
from framejit.frameeval import _frames
from framejit.frameeval.resume import memos, polyfills
from framejit.frameeval.tracer import data_model, heap, object_code, variables
from framejit.frameeval.tracer.data_model import Keywords, Object, handles
from framejit.frameeval.tracer.path_state import Result, Retrace
from framejit.frameeval.tracer.real_objects import accesses, real_tables
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.callables import Partial
from framejit.frameeval.tracer.variables import Reference, Var
from framejit.guards.sources import EMPTY, Computed
from framejit.ir import routines


class Memo(Object):
    def truth(self, t: Trace) -> Result:
        return True

    def call(self, t: Trace, args: Sequence[Var], kwargs: Keywords) -> Result:
        assert self.source is not None
        if not (t.feedback.may_call and memos.is_layout_known()):
            return super().call(t, args, kwargs)
        source = Computed(_frames.memo_parts, self.source, "the inside of")
        inside = t.look(t.inputs.outside(source, _frames.memo_parts(self.example)))
        if inside is None:
            return super().call(t, args, kwargs)
        if any([object_code.begin(t), t.feedback.resume_anywhere()]):
            raise Retrace
        function, is_typed, mark, _ = variables.children(inside)
        key = _key(t, args, kwargs, mark, bool(t.look(is_typed)))
        bound = Partial(function, (), tuple(kwargs.items())) if kwargs else function
        return data_model.polyfill(t, polyfills.memoised, bound, self, key, *args)

    def in_place(self, t: Trace) -> Reference:
        """Its referent's items are the results."""
        assert self.source is not None
        referent = t.heap_types.referent_of_memo(self.example, self.source)
        return Reference(self.cls, referent, t.inputs.object_input(self.source))


def _key(t: Trace, args: Sequence[Var], kwargs: Keywords, mark: Var, is_typed: bool) -> Var:
    """As CPython makes it, since its own calls use the same table."""
    if len(args) == 1 and not (kwargs or is_typed):
        if (cls := t.class_of(args[0])) is int or cls is str:
            return args[0]
    keywords = (mark, *itertools.chain(*kwargs.items())) if kwargs else ()
    classes = map(t.class_of, (*args, *kwargs.values())) if is_typed else ()
    return *args, *keywords, *classes


@handles(_frames.recall)
def _recall(t: Trace, memo: Var, key: Var, default: Var, /) -> Var:
    table, parts = t.look_as(memo, Memo).in_place(t), real_tables.key(t, key)
    item = accesses.access(t, routines.Recall, memos.recall, table, parts, gives=ir.OBJECT)
    found = heap.unpack_found(t, item, table.referent.root.items)
    return default if found is EMPTY else found


@handles(_frames.tally)
def _tally(t: Trace, memo: Var, is_hit: Var, /) -> None:
    accesses.access(t, routines.Tally, _frames.tally, t.look_as(memo, Memo).in_place(t), is_hit)


@handles(_frames.remember)
def _remember(t: Trace, memo: Var, key: Var, result: Var, /) -> None:
    table = t.look_as(memo, Memo).in_place(t)
    real_tables.set_entry(t, table, key, result, routines.Remember, _frames.remember)
