"""Dicts, whose keys are constants, and their views."""

from __future__ import annotations

import collections
import contextlib
import functools
import itertools
import types
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, ClassVar, NoReturn

from framejit.frameeval.guesses import holdable, sample_limits
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.resume import container_polyfills, rebuilding
from framejit.frameeval.tracer import builtin_calls, heap, limits, snapshots
from framejit.frameeval.tracer.data_model import (
    BuiltinMethod,
    Lower,
    Object,
    call,
    change_by_list,
    handles,
    immediate,
    model,
    model_of,
    opaque,
    polyfill,
    with_list,
)
from framejit.frameeval.tracer.path_state import NeedsUnrolling, Result, Thrown
from framejit.frameeval.tracer.real_objects import accesses, real_tables
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values.containers import builtin_methods
from framejit.frameeval.tracer.values.containers.subscripts import choose_item
from framejit.frameeval.tracer.values.iterators import View, is_iterated, require_apart, unpack
from framejit.frameeval.tracer.variables import (
    Application,
    Compound,
    Fields,
    Obj,
    Reference,
    Union,
    Var,
)
from framejit.guards.conditions import HasKeys
from framejit.guards.sources import EMPTY
from framejit.ir import Unsupported, Value
from framejit.ir.routines import Touches
from framejit.shapes import Size

_SAMPLE: dict[None, None] = {}
_KEY_CLASSES = (str, int, float, bool, bytes, type(None))


def _has_nan(key: Var) -> bool:
    return any(map(_has_nan, key)) if type(key) is tuple else heap.may_be_nan(key)


def key_of(t: Trace, var: Var) -> Any:
    key = t.constant(var, "a dict's key")
    if type(key) is slice:
        refuse("A slice is used as a key")
    if _has_nan(key):
        refuse("A NaN, which is found only by its identity, is used as a key")
    return key


@contextlib.contextmanager
def or_real(t: Trace, obj: Obj, key: Var = None) -> Iterator[None]:
    """What the tracer refuses to do with a dict or a set here, the graph can do with a real one."""
    try:
        yield
    except NeedsUnrolling:
        if obj.cls is set or heap.is_in_use(t):
            real_tables.make_keyed(t, obj, key)
        raise
    except Unsupported as refusal:
        if refusal.reason != "raises":
            real_tables.make_keyed(t, obj, key)
        raise


def _is_plain_key(key: object) -> bool:
    return all(map(_is_plain_key, key)) if type(key) is tuple else type(key) in _KEY_CLASSES


def _any_compares_in_python(keys: Iterable[Any]) -> bool:
    """Whether searching among these keys could run the user's code."""
    listed = list(itertools.islice(keys, sample_limits.SCANNED_ITEMS))
    classes = {id(cls): cls for cls in map(type, listed)}.values()
    if any(type(class_entry(cls, "__eq__")) is not types.WrapperDescriptorType for cls in classes):
        return True
    tuples = [key for key in listed if issubclass(type(key), tuple)]
    return bool(tuples) and _any_compares_in_python(x for k in tuples for x in tuple.__iter__(k))


class Dict(Object):
    def python_class(self) -> type:
        return collections.defaultdict if self.factory else dict

    @functools.cached_property
    def _compares_in_python(self) -> bool:
        return self.source is not None and _any_compares_in_python(self.example)

    def _require_plain_equality(self) -> None:
        if self._compares_in_python:
            refuse("A dict has a key with an `__eq__` of its own", "opaque-call")

    def keys(self, t: Trace) -> tuple[Any, ...]:
        accesses.require_unchanging(t, self)
        written = t.fields(self)
        original = () if self.source is None else tuple(self.example)
        if self.source is not None:
            if len(original) > limits.VIRTUAL_ITEMS or not all(map(_is_plain_key, original)):
                heap.make_real_in_loop(t, self)
                refuse("A dict is too large, or has keys other than strings and numbers")
            if t.keeps_changing((self.source, "keys"), original):
                heap.make_real_in_loop(t, self)
                refuse("The keys of a dict keep changing", "data-dependent-value")
            t.inputs.require(HasKeys(self.source, original))
        unsure = (var for var in map(t.narrow, written.values()) if type(var) is Union)
        if sum(map(snapshots.may_be_absent, unsure)) > limits.UNSURE_KEYS:
            heap.make_real_in_loop(t, self)
            refuse("Which keys a dict has depends on the data", "data-dependent-value")
        found = dict.fromkeys((*original, *written))
        return tuple(key for key in found if key not in written or t.is_present(written[key]))

    def lookup(self, t: Trace, key: Var) -> Var:
        """An item, or EMPTY."""
        with or_real(t, self, key):
            return self._lookup(t, key)

    def _lookup(self, t: Trace, key: Var) -> Var:
        self._require_plain_equality()
        accesses.require_unchanging(t, self)
        key = t.look(key)
        if type(key) is Value and key.is_scalar and key.dtype.kind in "iu" and key.hint is None:
            t.prefer_constant_index(t.size(key))
            keys = self.keys(t)
            if all(type(k) in (int, bool) and abs(k) < 2**63 for k in keys):
                tests = [t.b.compare("equal", t.size(key), int(k)) for k in keys]
                found = choose_item(t, tests, [*(t.field(self, k) for k in keys), EMPTY])
                return t.narrow(found) if t.is_present(found) else EMPTY
        found = t.field(self, key_of(t, key))
        return found if t.is_present(found) else EMPTY

    def _resize_in_place(self, t: Trace) -> NoReturn:
        """An iterator that an exit makes would not know that the size has changed."""
        heap.make_real(t, self)
        refuse("A dict changes its size while it is iterated", "opaque-call")

    def _remove(self, t: Trace, key: Any) -> None:
        if is_iterated(t, self):
            self._resize_in_place(t)
        t.set_field(self, key, EMPTY)

    def update(self, t: Trace, other: Var, /, **keywords: Var) -> None:
        require_apart(t, other, self)
        for key, value in [*pairs(t, other), *keywords.items()]:
            self.set_item(t, key, value)

    def length(self, t: Trace) -> Result:
        return len(self.keys(t))

    def truth(self, t: Trace) -> Result:
        return bool(self.keys(t))

    def contains(self, t: Trace, item: Var) -> Result:
        return self.lookup(t, item) is not EMPTY

    def get_item(self, t: Trace, index: Var) -> Result:
        if (found := self.lookup(t, index)) is not EMPTY:
            return found
        if self.factory is None:
            raise Thrown(KeyError, index)
        found = real_tables.as_born(t, immediate(call(t, self.factory, []), "defaultdict"))
        self.set_item(t, index, found)
        return found

    def set_item(self, t: Trace, index: Var, value: Var) -> None:
        with or_real(t, self, index):
            self._require_plain_equality()
            key, fields = key_of(t, index), t.fields(self)
        if is_iterated(t, self) and not t.is_present(t.field(self, key)):
            self._resize_in_place(t)
        if key in fields and not t.is_present(fields[key]):
            if t.is_present(t.initial_field(self, key)):
                refuse("A key of an outside dict is deleted and then set again")
            others = dict(fields)
            del others[key]  # it goes to the end
            t.update(self, Fields.of(others))
        t.set_field(self, key, value)

    def delete_item(self, t: Trace, index: Var) -> None:
        self.method_pop(t, index)

    def is_plain_iterable(self, t: Trace) -> bool:
        return True

    def iterate(self, t: Trace, backwards: bool = False) -> Obj:
        return Keys(self).iterate(t, backwards)

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        are_dicts = all(isinstance(each, Dict) and not each.factory for each in (left, right))
        if name not in ("or", "ior") or not are_dicts:
            return builtin_methods.operate(t, name, left, right)
        result = self if name == "ior" else copy_dict(t, self)
        result.update(t, right)
        return result

    def as_operand(self, t: Trace, lower: Lower) -> Any:
        return {key: lower(t.field(self, key)) for key in self.keys(t)}

    def method_get(self, t: Trace, key: Var, default: Var = None, /) -> Var:
        return default if (found := self.lookup(t, key)) is EMPTY else found

    def method_pop(self, t: Trace, key: Var, default: Var = EMPTY, /) -> Var:
        with or_real(t, self, key):
            constant = key_of(t, key)
        t.splits_method |= self.source is not None
        if (found := self.lookup(t, constant)) is not EMPTY:
            self._remove(t, constant)
        elif default is EMPTY:
            raise Thrown(KeyError, key)
        return default if found is EMPTY else found

    def method_setdefault(self, t: Trace, key: Var, default: Var = None, /) -> Var:
        t.splits_method |= self.source is not None
        if self.lookup(t, key) is EMPTY:
            self.set_item(t, key, default)
        return self.lookup(t, key)

    def method_update(self, t: Trace, other: Var = (), /, **keywords: Var) -> Result:
        if is_real_dict(t, other):
            heap.make_real(t, self)
        if _yields_pairs(t, other):
            return change_by_list(t, BuiltinMethod("update", self), other, **keywords)
        with or_real(t, self):
            self.update(t, other, **keywords)
        return None

    def method_merge(self, t: Trace, other: Var, /) -> None:
        """Only the interpreter calls this, for `f(**a, **b)`."""
        if any(key in t.fields(self) for key, _ in pairs(t, other)):
            will_raise("A keyword argument is given twice")
        self.update(t, other)

    def method_copy(self, t: Trace) -> Var:
        return opaque("defaultdict.copy") if self.factory else copy_dict(t, self)

    def method_clear(self, t: Trace) -> None:
        for key in self.keys(t):
            self._remove(t, key)

    def method_keys(self, t: Trace) -> Var:
        return Keys(self)

    def method_values(self, t: Trace) -> Var:
        return Values(self)

    def method_items(self, t: Trace) -> Var:
        return Pairs(self)


class DictView(Compound, View):
    method: ClassVar[str]
    mapping: Var

    def construction(self) -> Application:
        return Application(rebuilding.view, (self.method, self.mapping))

    def entry(self, t: Trace, position: Size) -> tuple[Var, Var]:
        mapping = t.look_as(self.mapping, Dict)
        key = mapping.keys(t)[t.constant(t.integer(position), "a position in a dict")]
        return key, t.field(mapping, key)

    def count(self, t: Trace) -> Size:
        return len(t.look_as(self.mapping, Dict).keys(t))

    def holds_objects(self, t: Trace) -> bool:
        return True


class Keys(DictView):
    cls = type(_SAMPLE.keys())
    method = "keys"

    def item_at(self, t: Trace, position: Size) -> Var:
        return self.entry(t, position)[0]

    def contains(self, t: Trace, item: Var) -> Result:
        return model(t, self.mapping).contains(t, item)


class Values(DictView):
    cls = type(_SAMPLE.values())
    method = "values"

    def item_at(self, t: Trace, position: Size) -> Var:
        return self.entry(t, position)[1]

    def search(self, t: Trace, wanted: Var) -> Result:
        return model_of(unpack(t, self)).search(t, wanted)


class Pairs(DictView):
    cls = type(_SAMPLE.items())
    method = "items"
    item_at = DictView.entry

    def search(self, t: Trace, wanted: Var) -> Result:
        return polyfill(t, container_polyfills.contains_pair, self.mapping, wanted)


def new_dict(t: Trace, table: Mapping[Any, Var], factory: type | None = None) -> Dict:
    return t.new(Dict(dict, factory=factory), Fields.of(table))


def pairs(t: Trace, var: Var) -> list[tuple[Any, Var]]:
    """What `dict(var)` would hold."""
    if isinstance(var := t.look(var), Dict):
        return [(key, t.field(var, key)) for key in var.keys(t)]
    found = [unpack(t, pair) for pair in unpack(t, var)]
    if any(len(pair) != 2 for pair in found):
        will_raise("An item of a dict's update is not a pair")
    return [(key_of(t, key), value) for key, value in found]


def copy_dict(t: Trace, other: Var, /, **keywords: Var) -> Dict:
    return new_dict(t, dict(pairs(t, other)) | keywords)


def dict_display(t: Trace, entries: tuple[tuple[Var, Var], ...]) -> Var:
    made = real_tables.as_born(t, new_dict(t, {}))
    for key, value in entries:
        model_of(made).set_item(t, key, value)
    return made


def is_real_dict(t: Trace, var: Var) -> bool:
    return type(var := t.look(var)) is Reference and var.cls in holdable.MAPPINGS


def _yields_pairs(t: Trace, other: Var) -> bool:
    """Whether a dict would take pairs from Python code. From a mapping it takes keys instead."""
    source = model(t, other)
    if not source.needs_loop(t):
        return False
    if is_real_dict(t, other):
        refuse("A dict whose keys depend on the data is copied", "data-dependent-value")
    if source.is_user_defined and source.attribute(t, "keys") is not EMPTY:
        opaque(f"{t.name_of(other)}.keys")
    return True


@handles(dict)
def _new_dict(t: Trace, other: Var = (), /, **keywords: Var) -> Result:
    if keywords:
        if _yields_pairs(t, other):
            return with_list(t, dict, other, **keywords)
        return copy_dict(t, other, **keywords)
    if is_real_dict(t, other):
        return builtin_methods.made_of(t, dict, other, Touches.HASHES)

    def by_loop() -> Result:
        return polyfill(t, container_polyfills.to_dict, other)

    if isinstance(t.look(other), Dict):
        return copy_dict(t, other)
    return (
        by_loop()
        if _yields_pairs(t, other)
        else builtin_calls.or_else(t, lambda: copy_dict(t, other), by_loop)
    )


def from_keys(t: Trace, keys: Var, value: Var) -> Result:
    def held() -> Var:
        return copy_dict(t, tuple((key, value) for key in unpack(t, keys)))

    def by_loop() -> Result:
        return polyfill(t, container_polyfills.from_keys, keys, value)

    return by_loop() if model(t, keys).needs_loop(t) else builtin_calls.or_else(t, held, by_loop)
