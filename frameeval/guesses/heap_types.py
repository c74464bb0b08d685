"""What real objects are expected to hold. It is only a guess: the graph checks each item it reads.

Each of the `places` learns from a sample of the caller's objects, and from each store that is
traced. If a place learns something after it has been read, the capture is traced again, so all this
lasts from one attempt to the next.
"""

from __future__ import annotations

import collections
import gc
import itertools
import types
from collections.abc import Hashable, Iterable
from typing import Any

from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.guesses.holdable import (
    BUFFERS,
    CONTAINER_IDS,
    FACTORIES,
    MAPPINGS,
    has_referent,
    is_container,
    is_list_subclass,
    is_pinnable,
    is_plain_class,
    is_tuple_class,
)
from framejit.frameeval.guesses.places import (
    SOLES,
    Kind,
    Pinned,
    Place,
    Record,
    Referent,
    key_of_kind,
)
from framejit.frameeval.guesses.sample_limits import (
    BOXED_KINDS,
    NESTED_PLACES,
    RECORD_FIELDS,
    SAMPLED_ITEMS,
    SAMPLED_OBJECTS,
    SCANNED_ITEMS,
    TUPLE_LENGTHS,
)
from framejit.frameeval.resume.memos import WRAPPER, some_results
from framejit.guards._dispatch import lacks_finaliser
from framejit.guards.sources import EMPTY, Computed, Source
from framejit.guards.value_tests import may_hold_finaliser
from framejit.ir import ArrayType, can_hold
from framejit.ir.routines import Sole
from framejit.ir.types import scalar_type_of

_ONLY_REAL = {
    id(cls)
    for cls in (set, collections.deque, collections.Counter, collections.OrderedDict, *BUFFERS)
}


def _recursive(place: Place, key: Hashable) -> Record | Referent | None:
    """A tuple within two others like it is taken for part of a tree, and so is a deep list."""
    outer = place.enclosing(key)
    is_deep = len(outer) >= (2 if type(key) is tuple else 3) or place.depth >= NESTED_PLACES
    return outer[0] if outer and is_deep else None


class HeapTypes:
    def __init__(self, pins_closures: bool = True) -> None:
        # What is to be a reference from the start: see `key_of` and `Obj.birth`.
        self.real: set[Hashable] = set()
        self.is_object_code = False
        self.preferred: dict[Hashable, bool] = {}  # see `object_code`: whether as a reference
        self.loose = Place()  # has the tuples that are boxed only to be passed on
        self._pins_closures = pins_closures
        self.is_stale = False
        self.has_mortals = False  # whether a sample has met a finaliser: see `tracer/lifetimes`
        self.minds_nan = False  # see `heap.mind_nan`
        self.seeks_floats = self.has_stored_floats = False  # see `heap.keep_nan_whole`
        # For `surveys`: the objects that guesses start from, and the fields that are read.
        self.roots: dict[Source, object] = {}
        self.field_names: dict[tuple[str, str], None] = {}
        self.sampled: dict[int, Referent] = {}  # containers, by identity
        self._scanned: list[tuple[Place, set[int]]] = []  # more, of which only that is known
        self._labelled: dict[Hashable, Referent] = {}
        self._fields: dict[int, dict[str, Place]] = collections.defaultdict(dict)  # by class
        self._instances: dict[int, dict[int, Any]] = collections.defaultdict(dict)
        self._pending: list[tuple[Any, str, Place]] = []
        self._unsampled_lists: list[list[Any]] = []  # of subclasses
        self._read: list[Place] = []

    def begin(self) -> None:
        for place in self._read:
            place.is_read = place.root.is_read = False
        self._read, self.is_stale, self.has_stored_floats = [], False, False

    @staticmethod
    def key_of(example: object) -> Hashable:
        """Containers from outside become references one by one, and instances class by class."""
        return id(example if is_container(type(example)) else type(example))

    def make_real(self, cls: type, key: Hashable) -> bool:
        """Whether that is possible, and is news."""
        is_new = key is not None and key not in self.real
        if is_new := is_new and (is_container(cls) or is_plain_class(cls)):
            self.real.add(key)
        return is_new

    def known_as(self, container: object) -> list[Referent]:
        """All that it has been seen to be one of."""
        places = (place.root for place, found in self._scanned if id(container) in found)
        kinds = [
            self.sampled.get(id(container)),
            *(x.kinds.get(id(type(container))) for x in places),
        ]
        return [kind.root for kind in kinds if isinstance(kind, Referent)]

    def has_instances(self, cls: type) -> bool:
        return bool(self._instances[id(cls)])

    def sampled_classes(self) -> list[type]:
        return [type(next(iter(each.values()))) for each in self._instances.values() if each]

    def is_real(self, example: Any) -> bool:
        """The tracer has no other way to hold some classes."""
        if id(cls := type(example)) in _ONLY_REAL or is_list_subclass(cls):
            return True
        if cls is frozenset:
            return not all(type(item) is int or type(item) is str for item in example)
        if cls is collections.defaultdict and all(
            example.default_factory is not x for x in FACTORIES
        ):
            return True
        return (key := self.key_of(example)) in self.real or self.preferred.get(key, False)

    def read(self, place: Place) -> list[Kind]:
        place = place.root
        place.is_read = True
        self._read.append(place)
        return list(place.kinds.values())

    # Finding places

    def labelled(self, label: Hashable, cls: type) -> Referent:
        key = id(cls), label if is_container(cls) or cls is tuple else None
        if key not in self._labelled:
            self._labelled[key] = Referent(cls)
        return self._labelled[key].root

    def lists_of(self, subclass: type) -> Referent:
        """Its instances, taken as lists."""
        return self.labelled(subclass.__qualname__, list)

    def referent_of(self, example: object, source: Source | None = None) -> Referent:
        if source is not None:
            self.roots[source] = example
        found = self._referent_of(example, None)
        self._sample_fields()
        return found.root

    def referent_of_memo(self, wrapper: object, source: Source) -> Referent:
        """It is that of a list of the results."""
        if id(wrapper) not in self.sampled:
            listed = Computed(some_results, source, "the results of")
            self.sampled[id(wrapper)] = self.referent_of(some_results(wrapper), listed)
        return self.sampled[id(wrapper)].root

    def field(self, cls: type, name: str) -> Place:
        if name not in (fields := self._fields[id(cls)]):
            fields[name], self.field_names[cls.__qualname__, name] = Place(), None
            self._pending += [(x, name, fields[name]) for x in self._instances[id(cls)].values()]
            self._sample_fields()
        return fields[name].root

    def record(self, place: Place, cls: type, length: int) -> Record | None:
        """None if such a tuple is too large to be taken apart."""
        place, key = place.root, (id(cls), length)
        is_ragged = cls is tuple and id(tuple) in place.kinds
        if key not in place.kinds and not is_ragged and (outer := _recursive(place, key)):
            self.add(place, outer)
        elif key not in place.kinds and not is_ragged:
            is_long = length > RECORD_FIELDS
            if (is_long and cls is not tuple) or place.depth >= NESTED_PLACES:
                self.add(place, Sole.ANY)
                return None
            self.add(place, Referent(tuple, place) if is_long else Record(cls, length, place))
        if cls is tuple and isinstance(ragged := place.root.kinds.get(id(tuple)), Referent):
            alike = Record(tuple, 0, place)
            alike.fields = [ragged.root.items] * length
            return alike
        found = place.root.kinds[key]
        assert isinstance(found, Record)
        return found

    # Learning

    def add(self, place: Place, kind: Kind) -> None:
        place, key = place.root, key_of_kind(kind)
        known = place.kinds.get(key)
        if known is None and isinstance(kind, Record | Referent) and kind.cls is tuple:
            if place is not self.loose and self._adds_to_ragged(place, kind):
                return
        if isinstance(known, ArrayType) and isinstance(kind, ArrayType):
            shape: Any = (
                a if a == b else None for a, b in zip(known.shape, kind.shape, strict=True)
            )
            kind = ArrayType(kind.dtype, tuple(shape), ())
        if known is None or (isinstance(kind, ArrayType) and kind != known):
            place.kinds[key] = kind
            self.is_stale |= place.is_read
        elif isinstance(known, Record) and isinstance(kind, Record):
            for ours, theirs in zip(known.fields, kind.fields, strict=True):
                self.merge(ours, theirs)
        elif isinstance(known, Referent) and isinstance(kind, Referent):
            self.merge_referents(known, kind)

    def _adds_to_ragged(self, place: Place, new: Record | Referent) -> bool:
        """Tuples of many lengths in one place are not taken apart, but read as lists are."""
        records = [x for x in place.kinds.values() if isinstance(x, Record) and x.cls is tuple]
        if id(tuple) not in place.kinds:
            if isinstance(new, Record) and len(records) < TUPLE_LENGTHS:
                return False
            for record in records:
                del place.kinds[key_of_kind(record)]
            place.kinds[id(tuple)] = new if isinstance(new, Referent) else Referent(tuple, place)
            self.is_stale |= place.is_read
        ragged = place.kinds[id(tuple)]
        assert isinstance(ragged, Referent)
        for record in [*records, new] if isinstance(new, Record) else records:
            for field in record.fields:
                self.merge(ragged.root.items, field)
        return True

    def flow(self, source: Place, target: Place) -> None:
        """Items are copied from one to the other, and not back."""
        for kind in self.read(source):
            self.add(target, kind)

    def merge(self, kept: Place, other: Place) -> None:
        kept, other = kept.root, other.root
        if kept is not other:
            other.merged = kept
            self.is_stale |= other.is_read and not kept.kinds.keys() <= other.kinds.keys()
            for kind in list(other.kinds.values()):
                self.add(kept, kind)
            kept.root.is_read |= other.is_read

    def merge_referents(self, kept: Referent, other: Referent) -> None:
        kept, other = kept.root, other.root
        if kept is not other:
            other.merged = kept
            kept.length = kept.length or other.length
            kept.inherit(other)
            kept.is_worklist |= other.is_worklist
            self.merge(kept.keys, other.keys)
            self.merge(kept.items, other.items)

    def sample(self, place: Place, example: object, source: Source | None = None) -> None:
        if source is not None:
            self.roots[source] = example
        self._sample(place, example)
        self._sample_fields()

    def _sample(self, place: Place, example: Any) -> None:
        place, cls = place.root, type(example)
        if scalar := scalar_type_of(example):
            return self.add(place, scalar)
        if example is EMPTY or id(cls) in SOLES:
            return self.add(place, SOLES.get(id(cls), Sole.ABSENT))
        place.samples += 1
        if may_hold_finaliser(example) if place.samples == 1 else not lacks_finaliser(example):
            self._meet_mortal()
        key = (id(cls), tuple.__len__(example)) if issubclass(cls, tuple) else id(cls)
        if place.samples > SAMPLED_OBJECTS and key in place.kinds:
            return None
        if can_hold(example) and example.flags.c_contiguous and example.flags.writeable:
            self.add(place, ArrayType(example.dtype, example.shape, ()))
        elif is_tuple_class(cls):
            if record := self.record(place, cls, tuple.__len__(example)):
                for field, item in zip(
                    record.fields[:SAMPLED_ITEMS], tuple.__iter__(example), strict=False
                ):
                    self._sample(field, item)
        elif (
            is_container(cls) and (place.depth < NESTED_PLACES or _recursive(place, key))
        ) or has_referent(cls):
            self.add(place, self._referent_of(example, place))
        else:
            self.add(place, Pinned(example) if self._can_pin(example) else Sole.ANY)

    def _meet_mortal(self) -> None:
        self.is_stale |= not self.has_mortals
        self.has_mortals = True

    def _can_pin(self, example: Any) -> bool:
        """A closure may be made anew for each call, and its graph would then never last."""
        is_local = type(example) is types.FunctionType and "<locals>" in example.__qualname__
        return is_pinnable(example) and (self._pins_closures or not is_local)

    def _referent_of(self, example: Any, place: Place | None) -> Referent:
        cls = type(example)
        if cls is not tuple and not is_container(cls):
            if id(example) not in (seen := self._instances[id(cls)]):
                seen[id(example)] = example
                self._pending += [(example, *field) for field in self._fields[id(cls)].items()]
                self._unsampled_lists += [example] * issubclass(cls, list)
            return self.labelled(None, cls)
        if id(example) not in self.sampled:
            beside = place and (place.kinds.get(id(cls)) or _recursive(place, id(cls)))
            made = beside.root if isinstance(beside, Referent) else Referent(cls, place)
            self.sampled[id(example)] = made
            made.length = max(made.length or 0, len(example))
            if cls is collections.defaultdict:
                made.factory = example.default_factory
            if cls in BUFFERS:
                made.typecode = made.typecode or getattr(example, "typecode", None)
            elif cls in MAPPINGS:  # An `OrderedDict`'s own iterator would hash the keys.
                self._sample_items(made.keys, dict.keys(example))
                self._sample_items(made.items, dict.values(example))
            else:
                self._sample_items(made.members, example)
        return self.sampled[id(example)]

    def _sample_items(self, place: Place, items: Iterable[Any]) -> None:
        """Some from all over the container, and one of each class."""
        listed = list(itertools.islice(items, SCANNED_ITEMS))
        by_class = dict(zip(map(id, map(type, listed)), listed, strict=True))
        if any(map(is_pinnable, by_class.values())):
            pinnable = {id(item): item for item in listed if is_pinnable(item)}
            by_class |= itertools.islice(pinnable.items(), BOXED_KINDS + 1)
        if not (all(map(scalar_type_of, by_class.values())) or all(map(lacks_finaliser, listed))):
            self._meet_mortal()
        if not CONTAINER_IDS.isdisjoint(by_class):
            self._scanned.append((place, set(map(id, listed))))
        for item in (
            *listed[:: 1 + len(listed) // SAMPLED_ITEMS],
            *by_class.values(),
            *_by_length(listed),
        ):
            self._sample(place, item)

    def _sample_fields(self) -> None:
        while self._pending or self._unsampled_lists:
            if not self._pending:
                items = self._unsampled_lists.pop()
                self._sample_items(self.lists_of(type(items)).items, list.__iter__(items))
                continue
            instance, name, place = self._pending.pop()
            self._sample(place, value := _own_attribute(instance, name))
            if type(value) is type(instance):
                self.add(place, Sole.NONE)  # the end of a chain may lie beyond the sample


def _by_length(items: list[Any]) -> list[Any]:
    """A few tuples, of different lengths."""
    return list({len(x): x for x in items if type(x) is tuple}.values())[: TUPLE_LENGTHS + 1]


def _cached_attribute(instance: object, name: str, descriptor: type) -> Any:
    """What a descriptor such as `cached_property` has left in the `__dict__` that it has made."""
    may_cache = type(class_entry(descriptor, "__get__")) is types.FunctionType
    has_dict = type(class_entry(type(instance), "__dict__")) is types.GetSetDescriptorType
    if not (may_cache and has_dict and class_entry(descriptor, "__set__") is EMPTY):
        return EMPTY
    items = dict.items(object.__getattribute__(instance, "__dict__"))
    return next((value for key, value in items if type(key) is str and key == name), EMPTY)


def _own_attribute(instance: object, name: str) -> Any:
    """Asking for its `__dict__` would make one, and slow every later access, CPython's too."""
    entry = class_entry(type(instance), name)
    is_slot = type(entry) is types.MemberDescriptorType
    if not is_slot and class_entry(type(entry), "__get__") is not EMPTY:
        if type(entry) is not types.FunctionType and type(entry) is not WRAPPER:
            return _cached_attribute(instance, name, type(entry))
    try:
        found = object.__getattribute__(instance, name)
    except AttributeError:
        return EMPTY
    if found is entry:  # It may be its class's, or the same object as its class's.
        held = gc.get_referents(instance)
        is_own = any(x is found or (type(x) is dict and name in x) for x in held)
        return found if is_own else EMPTY
    is_bound = type(found) is types.MethodType and found.__func__ is entry
    return EMPTY if is_bound else found
