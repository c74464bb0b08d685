"""Fields and lengths that have been read or written on the way here, and need not be read again.

Each read costs the tracer and LLVM far more than it costs to run, and methods read `self.x` again
and again. A pass could merge them too, but only after the tracer had forked on each.

All that precedes a step on its path has been traced before it. So it is enough to forget, for all
paths at once, whatever a new node may change, and everything at the header of a loop.
"""

from __future__ import annotations

from collections.abc import Hashable
from typing import Generic, Protocol, Self, TypeVar

from framejit import ir
from framejit.frameeval.tracer.variables import Var
from framejit.guards.sources import EMPTY
from framejit.ir import Node, Value, routines

LENGTH, DICT_LENGTH = len, dict  # in the place of a field's name


class Scope(Protocol):
    def dominates(self, other: Self) -> bool: ...


_Scope = TypeVar("_Scope", bound=Scope)


class KnownReads(Generic[_Scope]):
    def __init__(self) -> None:
        self._by_name: dict[Hashable, dict[Value, tuple[_Scope, Var]]] = {}

    def get(self, here: _Scope, owner: Value, name: Hashable) -> tuple[bool, Var]:
        """Whether it is known, and as what."""
        where, var = self._by_name.get(name, {}).get(owner, (None, EMPTY))
        return where is not None and where.dominates(here), var

    def put(self, here: _Scope, owner: Value, name: Hashable, var: Var) -> None:
        self._by_name.setdefault(name, {})[owner] = here, var

    def clear(self) -> None:
        self._by_name.clear()

    def note(self, node: Node) -> None:
        """Forget what this may change. At a poll, other threads may change anything."""
        routine = ir.routine_of(node)
        if isinstance(routine, routines.SetField):
            _, _, name, _ = routine.args
            constant = node.args[name.position]
            assert isinstance(constant, ir.Const)
            self._by_name.pop(constant.value, None)
            self._by_name.pop(DICT_LENGTH, None)  # It may be that instance's.
        elif isinstance(routine, routines.ChangeContainer):
            if issubclass(routine.container, dict):  # It may be an instance's.
                self.clear()
            elif not isinstance(routine, routines.SetItem):
                self._by_name.pop(LENGTH, None)
        elif ir.is_poll(node) or not (routine is None or routine.pure or _is_inert(routine)):
            self.clear()


def _is_inert(routine: routines.Routine) -> bool:
    return isinstance(routine, routines.Harmless | routines.TwisterDraw)
