"""What the program can do with a reference to a real dict, set or instance."""

from __future__ import annotations

import _collections
import collections
import operator
import types
from collections.abc import Sequence
from typing import Any

from framejit import ir
from framejit.frameeval.guesses import holdable
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.resume import container_polyfills, heap_access, polyfills, rebuilding
from framejit.frameeval.tracer import builtin_calls, data_model, heap, variables
from framejit.frameeval.tracer.data_model import BuiltinMethod, Model, Wrapper, handles
from framejit.frameeval.tracer.path_state import Result, Thrown
from framejit.frameeval.tracer.real_objects import accesses, real_lists, real_tables
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values.containers import builtin_methods, default_factories
from framejit.frameeval.tracer.values.containers.buffers import Buffer
from framejit.frameeval.tracer.values.containers.lists import ListReference
from framejit.frameeval.tracer.values.containers.queues import DequeReference
from framejit.frameeval.tracer.values.containers.sequences import TupleReference
from framejit.frameeval.tracer.values.containers.table_iterators import new_table_iterator
from framejit.frameeval.tracer.values.instances import AnyInstance
from framejit.frameeval.tracer.variables import Application, Compound, Reference, Var
from framejit.guards.sources import EMPTY
from framejit.ir import routines
from framejit.ir.routines import Touches

_COUNTING = builtin_methods.Row(
    vars(_collections)["_count_elements"],
    builtin_methods.Gives.MORE,
    Touches.HASHES | Touches.REPLACES | Touches.COUNTS,
)
# What the operations on a list use, or the polyfills behind them.
_LIST_PROTOCOL = (
    *("__bool__", "__len__", "__contains__", "__iter__"),
    *("__getitem__", "__setitem__", "__delitem__", "append"),
)
handles(container_polyfills.as_stored)(real_lists.as_reference)


def _own_field(t: Trace, owner: Reference, name: str) -> Any:
    """The object, not yet unpacked."""
    is_slot = type(class_entry(owner.cls, name)) is types.MemberDescriptorType
    args = heap.class_value(t, owner.cls), name
    function = heap_access.get_field
    return accesses.access(
        t, routines.GetField, function, owner, *args, gives=ir.OBJECT, is_slot=is_slot
    )


class InstanceReference(AnyInstance, Wrapper[Reference]):
    def own_attribute(self, t: Trace, name: str, shadows: bool) -> Var:
        cls = self.var.cls
        is_slot = type(class_entry(cls, name)) is types.MemberDescriptorType
        if not (is_slot or cls.__dictoffset__):
            return EMPTY
        place = t.heap_types.field(cls, name)
        may_lack = not place.kinds or (shadows and not t.heap_types.has_instances(cls))

        def read() -> Var:
            return heap.unpack(t, _own_field(t, self.var, name), place, may_lack)

        return heap.if_present(t, heap.remembered(t, self.var.value, name, read))

    def store(self, t: Trace, name: str, value: Var) -> None:
        if value is EMPTY:
            refuse("An attribute is deleted from an object that is chosen at run time")
        real_tables.set_field(t, self.var, name, value)


class ListSubclassReference(InstanceReference):
    """An instance, but for what it inherits from `list`, which is done to it as to any list."""

    def _as_list(self, t: Trace) -> ListReference:
        cls = self.var.cls
        for name in _LIST_PROTOCOL:
            entry = t.inputs.class_attribute(cls, name)
            if class_entry(cls, name) is not class_entry(list, name):
                refuse(f"`{cls.__name__}` has its own `{name}`")
            if entry is not EMPTY:
                t.look(entry)
        return ListReference(Reference(list, t.heap_types.lists_of(cls), self.var.value))

    def call_method(
        self, t: Trace, name: str, args: Sequence[Var], kwargs: data_model.Keywords
    ) -> Result:
        return self._as_list(t).call_method(t, name, args, kwargs)

    def call_inherited(self, t: Trace, method: Any, args: Sequence[Var]) -> Result:
        if method is not list.__init__ or len(args) > 1:
            return super().call_inherited(t, method, args)
        items = self._as_list(t)
        t.expect("equal", items.count(t), 0, "a list is initialised once")
        return items.method_extend(t, *args) if args else None

    def truth(self, t: Trace) -> Result:
        return self._as_list(t).truth(t)

    def length(self, t: Trace) -> Result:
        return self._as_list(t).length(t)

    def contains(self, t: Trace, item: Var) -> Result:
        return self._as_list(t).contains(t, item)

    def loop_iterator(self, t: Trace) -> Result:
        return self._as_list(t).loop_iterator(t)

    def get_item(self, t: Trace, index: Var) -> Result:
        return self._as_list(t).get_item(t, index)

    def set_item(self, t: Trace, index: Var, value: Var) -> Result:
        return self._as_list(t).set_item(t, index, value)

    def delete_item(self, t: Trace, index: Var) -> Result:
        return self._as_list(t).delete_item(t, index)


class MethodReference(Wrapper[Reference]):
    def call(self, t: Trace, args: Sequence[Var], kwargs: data_model.Keywords) -> Result:
        fields = InstanceReference(self.var)
        function, receiver = (fields.own_attribute(t, x, False) for x in ("__func__", "__self__"))
        return data_model.call(t, function, [receiver, *args], kwargs)


class Table(builtin_methods.Tabled):
    """What dicts and sets share."""

    def length(self, t: Trace) -> Result:
        return t.integer(real_lists.length(t, self.var))

    def truth(self, t: Trace) -> Result:
        return variables.plain(t.b.compare("greater", real_lists.length(t, self.var), 0))

    def contains(self, t: Trace, item: Var) -> Result:
        function, key = operator.contains, real_tables.key(t, item)
        return accesses.access(t, routines.HasKey, function, self.var, key, gives=ir.PY_BOOL)

    def drop(self, t: Trace, key: Var) -> None:
        function = heap_access.drop_key
        accesses.access(t, routines.DropKey, function, self.var, real_tables.key(t, key))

    def needs_loop(self, t: Trace) -> bool:
        return True

    def loop_iterator(self, t: Trace) -> Result:
        return View("keys", self.var).loop_iterator(t)

    def at_end(self, t: Trace, wants_value: bool, is_last: Var = True) -> Var:
        """Of the entry that `popitem` or `pop` would take."""
        referent, function = self.var.referent.root, heap_access.peek_end
        item = accesses.access(
            t, routines.PeekEnd, function, self.var, wants_value, is_last, gives=ir.OBJECT
        )
        return heap.unpack(t, item, referent.items if wants_value else referent.keys)


class SetReference(Table):
    def method_add(self, t: Trace, item: Var, /) -> None:
        real_tables.add_key(t, self.var, item)

    def method_update(self, t: Trace, iterable: Var, /) -> Result:
        source, is_new = t.look(iterable), accesses.is_new(t, self.var.value)
        if is_new and type(source) is tuple:  # a display's items, which need no tuple
            for item in source:
                self.method_add(t, item)
            return None
        return builtin_methods.call(t, self.var, "update", [iterable], {})

    def method_pop(self, t: Trace) -> Var:
        member = self.at_end(t, False)
        builtin_calls.change(t, set.pop, self.var)
        return member

    def method_discard(self, t: Trace, item: Var, /) -> None:
        self.drop(t, item)

    def method_remove(self, t: Trace, item: Var, /) -> None:
        if not t.decide(data_model.immediate(self.contains(t, item), "set.remove")):
            raise Thrown(KeyError, item)
        self.drop(t, item)


class DictReference(Table):
    def attribute(self, t: Trace, name: str) -> Result:
        if self.var.cls is collections.Counter and name in ("update", "most_common"):
            return BuiltinMethod(name, self.var)
        return super().attribute(t, name)

    def lookup(self, t: Trace, index: Var) -> Var:
        """An item, or EMPTY."""
        key, function = real_tables.key(t, index), heap_access.look_up
        item = accesses.access(t, routines.LookUp, function, self.var, key, gives=ir.OBJECT)
        return heap.unpack_found(t, item, self.var.referent.root.items)

    def get_item(self, t: Trace, index: Var) -> Result:
        if (found := self.lookup(t, index)) is not EMPTY:
            return found
        if self.var.cls is collections.Counter:
            return 0
        if self.var.cls is not collections.defaultdict:
            raise Thrown(KeyError, index)
        held = _own_field(t, self.var, "default_factory")
        factory = default_factories.identified(t, self.var, held)
        if not any(factory is each for each in holdable.FACTORIES):
            return data_model.polyfill(t, container_polyfills.missing, self.var, factory, index)
        made = data_model.immediate(data_model.call(t, factory, []), "defaultdict")
        return self._inserted(t, index, real_tables.as_born(t, made))

    def _inserted(self, t: Trace, key: Var, value: Var) -> Var:
        self.set_item(t, key, value)
        return real_lists.as_reference(t, value)

    def set_item(self, t: Trace, index: Var, value: Var) -> None:
        real_tables.set_entry(t, self.var, index, value)

    def delete_item(self, t: Trace, index: Var) -> None:
        self.method_pop(t, index, None if self.var.cls is collections.Counter else EMPTY)

    def method_get(self, t: Trace, key: Var, default: Var = None, /) -> Var:
        return default if (found := self.lookup(t, key)) is EMPTY else found

    def method_pop(self, t: Trace, key: Var, default: Var = EMPTY, /) -> Var:
        if (found := self.lookup(t, key)) is not EMPTY:
            self.drop(t, key)
        elif default is EMPTY:
            raise Thrown(KeyError, key)
        return default if found is EMPTY else found

    def method_setdefault(self, t: Trace, key: Var, default: Var = None, /) -> Var:
        t.splits_method = True
        found = self.lookup(t, key)
        return self._inserted(t, key, default) if found is EMPTY else found

    def method_popitem(self, t: Trace) -> Var:
        pair = self.at_end(t, False), self.at_end(t, True)
        builtin_calls.change(t, dict.popitem, self.var)
        return pair

    def method_update(self, t: Trace, other: Var, /) -> Result:
        is_mapping = builtin_methods.class_of(t, other) in holdable.MAPPINGS
        if self.var.cls is not collections.Counter and is_mapping:
            return builtin_methods.call(t, self.var, "update", [other], {})
        if is_mapping or data_model.model(t, other).is_user_defined or t.look(other) is None:
            data_model.opaque(f"{self.var.cls.__name__}.update")
        if self.var.cls is not collections.Counter:
            return data_model.polyfill(t, container_polyfills.update_by_pairs, self.var, other)
        if not builtin_methods.is_whole(t, other):
            return data_model.change_by_list(t, BuiltinMethod("update", self.var), other)
        heap.note(t, self.var.referent.root.items, 1)
        return builtin_methods.apply(t, _COUNTING, self.var, [other])

    def method_most_common(self, t: Trace, n: Var = None) -> Result:
        count = None if t.look(n) is None else t.integer(t.size(n))
        return data_model.polyfill(t, container_polyfills.most_common, self.var, count)

    def method_keys(self, t: Trace) -> Var:
        return View("keys", self.var)

    def method_values(self, t: Trace) -> Var:
        return View("values", self.var)

    def method_items(self, t: Trace) -> Var:
        return View("items", self.var)


class OrderedDictReference(DictReference):
    def method_move_to_end(self, t: Trace, key: Var, last: Var = True) -> None:
        is_last = _as_bool(t, last)
        if not t.decide(data_model.immediate(self.contains(t, key), "move_to_end")):
            raise Thrown(KeyError, key)
        builtin_calls.change(t, collections.OrderedDict.move_to_end, self.var, key, is_last)

    def method_popitem(self, t: Trace, last: Var = True) -> Var:
        is_last = _as_bool(t, last)
        pair = self.at_end(t, False, is_last), self.at_end(t, True, is_last)
        builtin_calls.change(t, collections.OrderedDict.popitem, self.var, is_last)
        return pair


def _as_bool(t: Trace, flag: Var) -> bool:
    return t.decide(t.look(data_model.immediate(data_model.call(t, bool, [flag]), "bool")))


class View(Compound, Model):
    """Of a dict. Only for its iterator, a set has a view of its "keys" too."""

    method: str
    table: Var

    @property
    def cls(self) -> type:  # type: ignore[override]
        is_ordered = getattr(self.table, "cls", None) is collections.OrderedDict
        return type(rebuilding.view(self.method, collections.OrderedDict() if is_ordered else {}))

    def construction(self) -> Application:
        return Application(rebuilding.view, (self.method, self.table))

    def length(self, t: Trace) -> Result:
        return data_model.model(t, self.table).length(t)

    def truth(self, t: Trace) -> Result:
        return data_model.model(t, self.table).truth(t)

    def contains(self, t: Trace, item: Var) -> Result:
        if self.method == "items":
            return data_model.polyfill(t, container_polyfills.contains_pair, self.table, item)
        if self.method == "values":
            heap.leave_nan(t, item)
            return data_model.polyfill(t, polyfills.contains, self, item)
        return data_model.model(t, self.table).contains(t, item)

    def needs_loop(self, t: Trace) -> bool:
        return True

    def loop_iterator(self, t: Trace) -> Result:
        table = t.look_as(self.table, Reference)
        accesses.require_unchanging(t, table, table.value)
        return new_table_iterator(t, self.method, table.referent.root, table.value)


_MODELS: dict[int, Any] = {
    id(list): ListReference,
    id(types.MethodType): MethodReference,
    id(tuple): TupleReference,
    id(set): SetReference,
    id(frozenset): Table,
    **{id(cls): Buffer for cls in holdable.BUFFERS},
    id(collections.deque): DequeReference,
    **{id(cls): DictReference for cls in holdable.MAPPINGS},
    id(collections.OrderedDict): OrderedDictReference,
}


@data_model.models(Reference)
def _model_of_reference(reference: Reference) -> Model:
    other = ListSubclassReference if issubclass(reference.cls, list) else InstanceReference
    return _MODELS.get(id(reference.cls), other)(reference)


@handles(collections.Counter)
def _new_counter(t: Trace, iterable: Var = None, /) -> Result:
    if t.look(iterable) is None:
        return real_tables.new_blank(t, collections.Counter)
    is_mapping = builtin_methods.class_of(t, iterable) in holdable.MAPPINGS
    if is_mapping or data_model.model(t, iterable).is_user_defined:
        data_model.opaque("Counter")
    return data_model.polyfill(t, polyfills.counted, collections.Counter, iterable)


@handles(polyfills.count_one)
def _count_one(t: Trace, counts: Var, item: Var) -> None:
    table = data_model.model(t, counts)
    count = data_model.immediate(table.get_item(t, item), "Counter")
    more = data_model.immediate(data_model.call(t, operator.add, [count, 1]), "Counter")
    table.set_item(t, item, more)


@handles(collections.OrderedDict)
def _new_ordered_dict(t: Trace, other: Var = EMPTY, /) -> Result:
    if other is EMPTY:
        return real_tables.new_blank(t, collections.OrderedDict)
    return data_model.polyfill(t, container_polyfills.updated, collections.OrderedDict, other)
