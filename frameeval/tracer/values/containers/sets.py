"""Sets of constants. They are held as the way they were filled, from which their order follows."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from framejit.frameeval.resume import polyfills, rebuilding
from framejit.frameeval.tracer import builtin_calls, data_model, heap, limits
from framejit.frameeval.tracer.data_model import Keywords, Model, Object
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import real_tables
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values.constants import Constant, fold_call
from framejit.frameeval.tracer.values.containers import builtin_methods
from framejit.frameeval.tracer.values.containers.dicts import Dict, key_of, or_real
from framejit.frameeval.tracer.values.containers.sequences import AnySequence, Tuple
from framejit.frameeval.tracer.values.iterators import View, is_iterated, unpack
from framejit.frameeval.tracer.variables import (
    Application,
    Compound,
    Contents,
    Items,
    Obj,
    Reference,
    Union,
    Var,
    Vars,
    children,
    is_array,
    is_constant,
    is_numeric,
    is_scalar,
    leaves,
)
from framejit.ir import Value
from framejit.ir.routines import Touches
from framejit.shapes import Size


class InOrder(Compound, View):
    """What a set's iterator goes through. The set does not change meanwhile."""

    cls = set
    is_resizable = False
    whole: Var
    members: Var

    def construction(self) -> Application:
        return Application(rebuilding.choice, (0, self.whole))

    def count(self, t: Trace) -> Size:
        return len(children(self.members))

    def item_at(self, t: Trace, position: Size) -> Var:
        return Tuple(children(self.members)).item_at(t, position)

    def known_items(self, t: Trace) -> Vars:
        return children(self.members)

    def holds_objects(self, t: Trace) -> bool:
        return Tuple(children(self.members)).holds_objects(t)


class Filled(Contents):
    """Of a set that has taken a whole table, for which CPython makes room at once."""

    members: Var
    steps: Var  # see `rebuilding.filled_set`

    def construction(self) -> Application:
        return Application(rebuilding.filled_set, (self.steps,))


class AnySet(Model):
    def in_order(self, t: Trace) -> tuple[Any, ...]:
        """That depends on hashes, which may be salted."""
        raise NotImplementedError

    def is_plain_iterable(self, t: Trace) -> bool:
        return True

    def iterate(self, t: Trace, backwards: bool = False) -> Obj:
        return super().iterate(t) if backwards else InOrder(self.var, self.in_order(t)).iterate(t)

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        return builtin_methods.operate(t, name, left, right)


def _hashes_as_it_compares(t: Trace, var: Var) -> bool:
    """Whether comparing it with each member gives what a set's own search would."""
    if type(var := t.peek(var)) is tuple:
        return all(_hashes_as_it_compares(t, part) for part in var)
    if type(var) is Union:
        return all(_hashes_as_it_compares(t, var.members[k]) for k in t.possible_members(var))
    return is_constant(var) or is_scalar(var) or real_tables.can_be_key(t, var)


@data_model.models(frozenset)
class FrozenSet(AnySet, Constant):
    def in_order(self, t: Trace) -> tuple[Any, ...]:
        return t.assumed(tuple, self.var)

    def search(self, t: Trace, wanted: Var) -> Result:
        if is_array(wanted):
            will_raise("An array is not hashable")
        if not _hashes_as_it_compares(t, wanted):
            refuse("A set is searched for something that may hash in its own way, or not at all")
        is_large = len(self.var) > limits.SEARCHED_CONSTANTS and not is_numeric(wanted)
        if t.options.polls and (is_large or type(wanted) is Reference):
            return data_model.model_of(builtin_calls.real_constant(t, self.var)).contains(t, wanted)
        # Any order gives the same answer, so this one need not hold in another process.
        return data_model.polyfill(t, polyfills.contains, tuple(self.var), wanted)

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        if all(is_constant(t.peek(arg)) for arg in args):
            return super().call_method(t, name, args, kwargs)
        real = builtin_methods.as_container(t, self.var)
        return data_model.model_of(real).call_method(t, name, args, kwargs)


class Set(AnySet, Object):
    def members(self, t: Trace) -> Vars:
        held = t.contents(self)
        return children(held.members) if isinstance(held, Filled) else held.parts

    def steps(self, t: Trace) -> Vars:
        held = t.contents(self)
        return children(held.steps) if isinstance(held, Filled) else (("each", held.parts),)

    def in_order(self, t: Trace) -> tuple[Any, ...]:
        return t.assumed(rebuilding.set_order, self.steps(t))

    def length(self, t: Trace) -> Result:
        return len(self.members(t))

    def truth(self, t: Trace) -> Result:
        return bool(self.members(t))

    def contains(self, t: Trace, item: Var) -> Result:
        if any(type(leaf) is Value and not leaf.is_scalar for leaf in leaves(t.peek(item))):
            real_tables.make_keyed(t, self, item)
        return FrozenSet(frozenset(self.members(t))).contains(t, item)

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        if name not in ("add", "update"):
            heap.make_real_in_loop(t, self)
        return super().call_method(t, name, args, kwargs)

    def method_add(self, t: Trace, item: Var, /) -> Result:
        return self.method_update(t, (item,))

    def method_update(self, t: Trace, iterable: Var, /) -> Result:
        source = data_model.model(t, iterable)
        if source.needs_loop(t) or _is_real(t, source):
            heap.make_real(t, self)
        added = []
        for item in unpack(t, iterable):
            with or_real(t, self, item):
                added.append(key_of(t, item))
        members = tuple(dict.fromkeys((*self.members(t), *added)))
        if len(members) > len(self.members(t)) and is_iterated(t, self):
            heap.make_real(t, self)
            refuse("A set changes its size while it is iterated", "opaque-call")
        step = _step_of(t, source, tuple(added))
        is_plain = (
            step[0] == "each"
            and not isinstance(source, AnySet)
            and isinstance(t.contents(self), Items)
        )
        t.update(self, Items(members) if is_plain else Filled(members, (*self.steps(t), step)))
        return None


def _step_of(t: Trace, source: Model, items: Vars) -> Vars:
    if isinstance(source, Set):
        return "set", source.steps(t)
    if isinstance(source, FrozenSet):
        return "each", source.var  # whose order `unpack` has assumed
    return ("dict" if isinstance(source, Dict) and not source.factory else "each"), items


def _is_real(t: Trace, source: Model) -> bool:
    is_sequence = isinstance(source, AnySequence) and source.is_real(t)
    return is_sequence or (
        type(source.var) is Reference and builtin_methods.is_whole(t, source.var)
    )


@data_model.handles(set)
def new_set(t: Trace, iterable: Var = (), /) -> Result:
    """From a dict or a set, CPython sizes the table first, and that shows in the order."""
    source = data_model.model(t, iterable)
    if _is_real(t, source):
        return builtin_methods.made_of(t, set, iterable, Touches.HASHES)

    def held() -> Var:
        made = real_tables.as_born(t, t.new(Set(set), Items(())))
        items = iterable if builtin_methods.is_whole(t, iterable) else unpack(t, iterable)
        data_model.model_of(made).call_method(t, "update", [items], {})
        return made

    def by_loop() -> Result:
        return data_model.polyfill(t, polyfills.to_set, iterable)

    return by_loop() if source.needs_loop(t) else builtin_calls.or_else(t, held, by_loop)


@data_model.handles(frozenset)
def _new_frozen_set(t: Trace, iterable: Var = (), /) -> Result:
    var = t.look(iterable)
    if is_constant(tuple(map(t.peek, var)) if type(var) is tuple else var):
        return fold_call(t, frozenset, [iterable], {})
    if builtin_methods.is_whole(t, iterable):
        return builtin_methods.made_of(t, frozenset, iterable, Touches.HASHES)
    if data_model.model_of(var).is_user_defined:
        data_model.opaque("frozenset")
    return data_model.with_list(t, frozenset, iterable)
