"""The iterators of real dicts, sets and deques. They are real too, for CPython to go on with.

A step first peeks at the next item, and moves the iterator on only once that has passed its checks.
"""

from __future__ import annotations

import collections

from framejit import ir
from framejit.frameeval.guesses import places
from framejit.frameeval.resume import heap_access, rebuilding
from framejit.frameeval.tracer import heap, snapshots
from framejit.frameeval.tracer.data_model import Model
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import accesses, boxing
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.variables import Application, Compound, Reference, Var
from framejit.guards.sources import EMPTY
from framejit.ir import routines


class TableIterator(Compound, Model):
    method: str  # "keys" for a set or a deque too
    referent: places.Referent
    iterator: Var

    @property
    def cls(self) -> type:  # type: ignore[override]
        table = self.referent.cls()
        return type(rebuilding.table_iterator(table, rebuilding.VIEWS.index(self.method)))

    def construction(self) -> Application:
        return Application(rebuilding.choice, (0, self.iterator))

    def needs_loop(self, t: Trace) -> bool:
        return True

    def loop_iterator(self, t: Trace) -> Result:
        return self

    def _require_unchanging(self, t: Trace) -> None:
        """It may have been made before the call that fills its container from it."""
        cls, node = self.referent.cls, t.value(self.iterator).node
        if any(t.class_of(each) is cls for each in accesses.being_filled(t)):
            if not (isinstance(node, ir.Extern) and isinstance(node.routine, routines.NewIterator)):
                refuse(f"A `{cls.__name__}` may be filled from its own iterator", "opaque-call")
            table = node.arguments[0]
            accesses.require_unchanging(t, Reference(cls, self.referent, table), table)

    def next_item(self, t: Trace) -> Var:
        """Or EMPTY."""
        referent, is_pair = self.referent.root, self.method == "items"
        owner = Reference(self.cls, referent, self.iterator)
        self._require_unchanging(t)
        is_deque = referent.cls is collections.deque
        op = routines.PeekDeque if is_deque else routines.Peek
        function = heap_access.peek_deque if is_deque else heap_access.peek

        def peek(wants_value: bool, may_lack: bool) -> Var:
            args = owner, wants_value, is_pair
            item = accesses.access(t, op, function, *args, gives=ir.OBJECT)
            place = referent.items if wants_value else referent.members
            return heap.unpack_found(t, item, place, may_lack)

        found = peek(self.method == "values", True)
        if is_pair and found is not EMPTY:
            found = found, peek(True, False)
        accesses.access(t, routines.Advance, heap_access.advance, owner)
        return found


def new_table_iterator(
    t: Trace, method: str, referent: places.Referent, table: ir.Value
) -> TableIterator:
    # Moving an iterator on does not keep CPython from replaying from before it was made.
    snapshots.anchor(t)
    args = [table, t.b.const(rebuilding.VIEWS.index(method))]
    return TableIterator(method, referent, boxing.allocate(t, rebuilding.table_iterator, args))
