"""What pandas' objects share: how their attributes are found, and how the rest is left to pandas.

pandas warns of a chained assignment if the object that is written has too few references. Only
real frames hold the right number, and a break that ensures those gives up every inlined call around
it. So that is kept for an object that nothing holds: for any other the count is too high anyway.
"""

from __future__ import annotations

import types
from collections.abc import Iterator, Sequence
from typing import Any, NoReturn

from framejit.frameeval.guesses.classes import package_of
from framejit.frameeval.tracer import variables
from framejit.frameeval.tracer.data_model import BuiltinMethod, Keywords, Lower, Model, run_handler
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values.callables import break_for_counts
from framejit.frameeval.tracer.variables import Application, Compound, Obj, Outside, Var
from framejit.guards.conditions import Equals
from framejit.guards.sources import EMPTY, Attribute, Computed, Slot
from framejit.interop import pandas_objects
from framejit.interop.pandas_objects import Options

_WRITING_METHODS = ("update", "__setitem__")
_ANY_VALUE = Outside(Slot(0, ""), None)  # for a reader that needs no argument


def leave(name: str) -> NoReturn:
    """Break the graph. Making pandas' call within it would hide the result's type from guards."""
    refuse(f"`{name}` is left to pandas", "library-call")


def read(t: Trace, reader: Any, owner: Outside | Obj, name: str) -> Outside:
    """What one of the readers in `pandas_objects` gives."""
    assert owner.source is not None
    source = Computed(reader, owner.source, name)
    t.inputs.has_hidden_state = True
    return t.inputs.known(source) or t.inputs.outside(source, reader(owner.example))


def read_constant(t: Trace, reader: Any, owner: Outside | Obj, name: str) -> Any:
    found = read(t, reader, owner, name)
    t.inputs.require(Equals(found.source, found.example))
    return found.example


def options(t: Trace) -> Options:
    found: Options = read_constant(t, pandas_objects.options, _ANY_VALUE, "pandas.options")
    return found if found.are_known else leave("pandas.options")


def require_own(t: Trace, cls: type, name: str) -> None:
    """Guard that the program has put nothing in the place of pandas' attribute."""
    entry = t.inputs.class_attribute(cls, name)
    if type(entry) is Outside and t.class_of(entry) is property:
        entry = t.inputs.attribute(entry, "fget")
    if type(entry) is Outside and type(entry.example) is types.FunctionType:
        is_own = str(t.inputs.pin(entry).__globals__.get("__name__")).startswith("pandas.")
    else:
        is_own = package_of(t.class_of(entry)) == "pandas"
    if not is_own:
        leave(f"{cls.__name__}.{name}")


def constant_key(t: Trace, key: Var, name: str) -> str | int:
    """A label or a column's number. A loop over many of them is better served by pandas' Series."""
    key = t.narrow(key)
    if type(key) is Outside and type(key.example) is str and t.text_keeps_changing(key):
        leave(name)
    if t.class_of(key) not in (str, int):
        leave(name)
    found: str | int = t.constant(key, "a column's label")
    return found


# Who holds an object


def _within(var: Var) -> Iterator[Var]:
    yield var
    for part in variables.children(var):
        yield from _within(part)


def variables_in_use(t: Trace, with_stacks: bool) -> Iterator[Var]:
    """All that the frames hold, and what the objects that can be reached from there do."""
    frames = t.state.frames
    roots = [var for frame in frames for var in (*frame.locals, *frame.stack * with_stacks)]
    outside = (obj for obj in t.state.heap if obj.source is not None)
    for obj in dict.fromkeys((*t.reachable(t.state, roots), *outside)):
        roots.append(t.contents(obj))
    for root in roots:
        yield from _within(root)


def _is_held(t: Trace, var: Var) -> bool:
    """Whether it is sure to be more than the temporary result of an expression."""
    source = var.source if isinstance(var, Obj) else None
    if source is None:  # An exit makes it only for a local that it keeps.
        frame = t.state.frame
        live = frame.program.live[frame.pc]
        is_kept = isinstance(var, Obj) and t.contents(var).is_kept_alive()
        return any(x is var and (is_kept or live >> k & 1) for k, x in enumerate(frame.locals))
    if not (isinstance(source, Slot) or (isinstance(source, Attribute) and source.name == "obj")):
        return True
    assert isinstance(var, Obj)
    return any(
        each is var or (type(each) is Outside and each.example is var.example and t.look(each))
        for each in variables_in_use(t, with_stacks=False)
    )


def require_held(t: Trace, target: Var, name: str) -> None:
    """Before anything else is done about a write."""
    if not _is_held(t, t.look(target)):
        break_for_counts(t, name)


def leave_method(name: str, t: Trace, receiver: Var, /, *args: Var, **kwargs: Var) -> NoReturn:
    qualified = f"{t.name_of(receiver)}.{name}"
    if name in _WRITING_METHODS or kwargs.get("inplace", False) is not False:
        require_held(t, receiver, qualified)
    leave(qualified)


class PandasObject(Model):
    """An attribute is traced by `attribute_` and its name, and a method by `method_` and its."""

    cls: type

    def leave(self, name: str) -> NoReturn:
        leave(f"{self.cls.__name__}.{name}")

    def other_attribute(self, t: Trace, name: str) -> Result:
        """One that its class does not have."""
        self.leave(name)

    def has_own_attribute(self, t: Trace, name: str) -> bool:
        if not isinstance(self, Obj) or self.source is None:
            return False
        return t.is_present(t.inputs.item(t.inputs.attribute(self, "__dict__"), name))

    def is_free_name(self, t: Trace, name: str) -> bool:
        """Whether `__getattr__` would look for it among the labels."""
        require_own(t, self.cls, "__getattr__")
        groups = ("_internal_names_set", "_metadata", "_accessors")
        is_reserved = name.startswith("_") or any(name in getattr(self.cls, x) for x in groups)
        return not (is_reserved or self.has_own_attribute(t, name))

    def attribute(self, t: Trace, name: str) -> Result:
        if (entry := t.inputs.class_attribute(self.cls, name)) is EMPTY:
            return self.other_attribute(t, name)
        if reader := getattr(self, f"attribute_{name}", None):
            require_own(t, self.cls, name)
            return reader(t)
        if t.class_of(entry) is not types.FunctionType:
            self.leave(name)
        return BuiltinMethod(name, self.var)

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        handler = getattr(self, f"method_{name}", None)
        if handler is None or self.has_own_attribute(t, name):
            leave_method(name, t, self.var, *args, **kwargs)
        require_own(t, self.cls, name)
        return run_handler(t, handler, args, kwargs)

    def set_attribute(self, t: Trace, name: str, value: Var) -> Result:
        require_held(t, self.var, "__setattr__")
        self.leave("__setattr__")

    def get_item(self, t: Trace, index: Var) -> Result:
        self.leave("__getitem__")

    def set_item(self, t: Trace, index: Var, value: Var) -> Result:
        self.leave("__setitem__")

    def delete_item(self, t: Trace, index: Var) -> Result:
        self.leave("__delitem__")

    def length(self, t: Trace) -> Result:
        self.leave("__len__")

    def truth(self, t: Trace) -> Result:
        self.leave("__bool__")

    def contains(self, t: Trace, item: Var) -> Result:
        self.leave("__contains__")

    def iterate(self, t: Trace, backwards: bool = False) -> Obj:
        self.leave("__iter__")

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        self.leave(f"__{name}__")

    def as_operand(self, t: Trace, lower: Lower) -> Any:
        self.leave("__array__")


class Table(PandasObject):
    """A Series or a frame. `way` is the name of an indexer, or "" for a plain subscript."""

    def get_by(self, t: Trace, way: str, key: Var) -> Result:
        raise NotImplementedError

    def set_by(self, t: Trace, way: str, key: Var, value: Var) -> Result:
        self.leave(way or "__setitem__")

    def get_item(self, t: Trace, index: Var) -> Result:
        require_own(t, self.cls, "__getitem__")
        return self.get_by(t, "", index)

    def set_item(self, t: Trace, index: Var, value: Var) -> Result:
        require_held(t, self.var, "__setitem__")
        require_own(t, self.cls, "__setitem__")
        return self.set_by(t, "", index, value)

    def attribute_iloc(self, t: Trace) -> Var:
        return Indexer("iloc", self.var)

    def attribute_iat(self, t: Trace) -> Var:
        return Indexer("iat", self.var)

    def attribute_loc(self, t: Trace) -> Var:
        return Indexer("loc", self.var)

    def attribute_at(self, t: Trace) -> Var:
        return Indexer("at", self.var)


def is_by_position(way: str) -> bool:
    return way in ("iloc", "iat")


class Indexer(Compound, Model):
    way: str
    table: Var

    @property
    def cls(self) -> type:  # type: ignore[override]
        return pandas_objects.INDEXERS[self.way]

    def construction(self) -> Application:
        return Application(getattr, (self.table, self.way))

    def get_item(self, t: Trace, index: Var) -> Result:
        require_own(t, self.cls, "__getitem__")
        return t.look_as(self.table, Table).get_by(t, self.way, index)

    def set_item(self, t: Trace, index: Var, value: Var) -> Result:
        require_held(t, self.table, self.way)
        require_own(t, self.cls, "__setitem__")
        return t.look_as(self.table, Table).set_by(t, self.way, index, value)
