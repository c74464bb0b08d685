"""Captures on disk, so that a new process need not even import the tracer.

A capture is valid wherever its guards hold, so they are the test of a stored one too; the key only
chooses which to try. It must also be the capture that this call would make, or the last bits of a
result would depend on the cache. What guards pin by identity is found again through their sources,
as `cache/object_identity.py` describes. That needs the guards before it to have passed, so beside
the serialised IR, the names of lazy attributes and the addresses of objects with no source, an
entry holds a series of pickles:

    (guards, source) and a digest, for each object that is found so
    (the other guards, None), and the record
    lists of the Python objects in the IR, of which the last is empty
"""

from __future__ import annotations

import itertools
import marshal
import os
import pickle
import sys
from collections.abc import Mapping, Sequence
from types import CodeType, ModuleType
from typing import Any, TypeVar

import numpy as np

from framejit import logs
from framejit.cache import files, pickling
from framejit.cache.object_identity import Described, NotStorable, address_of, at_address, name_of
from framejit.frameeval import state
from framejit.frameeval.state import Abandoned, Capture, ResumePoint, Survey, TraceOptions
from framejit.frameeval.tiering.libraries import modelled_releases
from framejit.frameeval.tiering.policy import Prospect
from framejit.guards.conditions import Guard, HasKeys, HasType, Is
from framejit.guards.failures import Prologue
from framejit.guards.program import GuardFailed, fetch
from framejit.guards.sources import EMPTY, Attribute, Computed, Fixed, Source, TypeOf, is_lazy
from framejit.ir.serialiser import ExactReader, ExactWriter
from framejit.options import config
from framejit.signals import reraise_interrupt, tolerate
from framejit.structs import Struct

_LOGS_OF_THE_TRACER = "shapes", "loops", "bytecode"
_NOT_STORED = NotStorable, pickle.PicklingError, RecursionError, ValueError
_SCANNED_ITEMS = 2**14
_GIVEN = EMPTY, state.MISSING, state.END, sys.modules, ..., NotImplemented


class Sketch(Struct):
    """Stands for a record that cannot be stored, so that no process traces only to decline again.

    It has only the first guards. For the rest, the files of the code that was traced are to be as
    they were. No code is made from it.
    """

    guards: list[Guard]
    files: dict[str, tuple[int, int] | None]
    effort: int
    prospect: Prospect | None  # None if tracing was given up
    survey: Survey | None = None


Record = TypeVar("Record", Capture, Abandoned, Sketch)


def stored_capture(
    points: Sequence[ResumePoint], slots: tuple[Any, ...], options: TraceOptions
) -> StoredCapture | None:
    if not config.cache or any(map(logs.enabled, _LOGS_OF_THE_TRACER)):
        return None
    try:
        return StoredCapture(points, slots, options)
    except (NotStorable, OSError, RecursionError) as reason:
        reraise_interrupt(reason)
        logs.log("cache", f"this function will be traced in each process: {reason}")
        return None


class StoredCapture:
    """What came of tracing one call. Each class of record has an entry of its own."""

    def __init__(
        self, points: Sequence[ResumePoint], slots: tuple[Any, ...], options: TraceOptions
    ) -> None:
        self._slots = slots
        self._described = Described(*_GIVEN)
        call = tuple(points), options, config.compile_time_limit, tuple(map(_outline, slots))
        self._call = files.versions(), *modelled_releases(), self._described.digest(call)

    def load(self, cls: type[Record]) -> Record | None:
        """A record whose guards accept this call."""
        if (data := files.read(files.key_of(cls.__name__, *self._call))) is None:
            return None
        try:
            return self._read(data)
        except (NotStorable, GuardFailed, ImportError, RecursionError) as reason:
            logs.log("cache", f"the stored capture does not apply: {reason}")
            return None

    def save(self, record: Capture | Abandoned) -> bool:
        try:
            self._write(record)
        except _NOT_STORED as reason:
            logs.log("cache", f"this function will be traced in each process: {reason}")
            return False
        return True

    def sketch(self, record: Capture | Abandoned) -> None:
        pinned = (_pinned_by(guard)[1] for guard in record.guards)
        stamps = {x.co_filename: _stamp(x.co_filename) for x in pinned if type(x) is CodeType}
        prospect = Prospect.of(record) if isinstance(record, Capture) else None
        for halvings in range(len(record.guards).bit_length() + 1):
            guards = record.guards[: len(record.guards) >> halvings]
            for survey in [record.survey, None] if record.survey else [None]:
                with tolerate(*_NOT_STORED):
                    return self._write(Sketch(guards, stamps, record.effort, prospect, survey))

    def _write(self, record: Capture | Abandoned | Sketch) -> None:
        files.write(files.key_of(type(record).__name__, *self._call), self._written(record))

    def _written(
        self, record: Capture | Abandoned | Sketch, addressed: Sequence[Any] = ()
    ) -> bytes:
        described, writer = Described(*self._described.objects), ExactWriter()
        addresses = [(address_of(item), described.digest(item)) for item in addressed]
        pickler = _Pickler(described.positions, writer)
        written = 0
        for number, guard in enumerate(record.guards):
            source, item = _pinned_by(guard)
            if not _is_known(item, described):
                pickler.dump((record.guards[written:number], source))
                pickler.dump(described.digest(item))
                written = number
        pickler.dump((record.guards[written:], None))
        pickler.dump(record)
        written, objects = 0, [None]
        while objects:  # They may refer to more of the IR.
            writer.write_rows()
            objects, written = writer.objects[written:], len(writer.objects)
            pickler.require_no_copy(tuple(objects))
            pickler.dump(objects)
        if pickler.unsourced:  # Numbered first, they are the same objects wherever they appear.
            return self._written(record, [*addressed, *pickler.unsourced])
        pickles = pickler.file.getvalue()
        return marshal.dumps((writer.document(), _lazy_attributes(record), addresses, pickles))

    def _read(self, data: bytes) -> Any:
        document, lazy_attributes, addresses, pickles = marshal.loads(data)
        for module, name in lazy_attributes:  # as the tracer would have
            getattr(sys.modules.get(module), name, None)
        described, reader = Described(*self._described.objects), ExactReader(*document)
        for address, digest in addresses:
            if described.digest(at_address(address)) != digest:
                raise NotStorable("code or a class that it used has changed")
        unpickler = pickling.Unpickler(pickles, described.objects, reader.records)
        guards, source = unpickler.load()
        while source is not None:
            (item,) = fetch(self._slots, [source], guards)
            if described.digest(item) != unpickler.load():
                raise NotStorable("code or a class that it used has changed")
            guards, source = unpickler.load()
        fetch(self._slots, [], guards)
        record = unpickler.load()
        reader.read_rows([item for objects in iter(unpickler.load, []) for item in objects])
        if isinstance(record, Capture):
            _require_same_plan(record, fetch(self._slots, record.inputs))
        if record.survey:
            _require_same_guesses(record.survey, self._slots)
        if isinstance(record, Sketch) and any(_stamp(x) != old for x, old in record.files.items()):
            raise NotStorable("a file that it used has changed")
        return record


def _stamp(filename: str) -> tuple[int, int] | None:
    with tolerate(OSError):
        status = os.stat(filename)
        return status.st_mtime_ns, status.st_size
    return None


def _outline(value: Any) -> object:
    """Enough to keep apart the usual variants of a call, so that they do not evict each other."""
    if type(value) is np.ndarray:
        return value.dtype.str, value.shape, value.strides
    if type(value) is bool or (type(value) is int and value.bit_length() < 64):
        return value
    if type(value) is list or type(value) is dict:
        items = itertools.islice(value.values() if type(value) is dict else value, _SCANNED_ITEMS)
        classes = {id(cls): cls.__name__ for cls in map(type, items)}
        return type(value).__name__, *sorted(classes.values())
    return type(value).__name__


def _keys(mapping: Any) -> tuple[Any, ...]:
    return tuple(dict.keys(mapping)) if issubclass(type(mapping), dict) else ()


def _pinned_by(guard: Guard) -> tuple[Source | None, Any]:
    match guard:
        case Is(source, expected):
            return source, expected
        case HasType(source, cls):
            return TypeOf(source), cls
        case HasKeys(source, keys):
            return Computed(_keys, source, "list"), tuple(keys)
    return None, None


def _lazy_attributes(record: Capture | Abandoned | Sketch) -> list[tuple[str, str]]:
    """Those that the guards expect, and that a new process may not have loaded yet."""
    pinned, found = dict(map(_pinned_by, record.guards)), set()
    for guard in record.guards:
        if isinstance(source := getattr(guard, "source", None), Attribute):
            owner = source.base.value if isinstance(source.base, Fixed) else pinned.get(source.base)
            if type(owner) is ModuleType and is_lazy(vars(owner).get("__name__"), source.name):
                found.add((owner.__name__, source.name))
    return sorted(found)


def _is_known(item: Any, described: Described) -> bool:
    """Whether the pickler can write it as it is."""
    if type(item) is tuple:
        return all(type(x) in (int, str) or _is_known(x, described) for x in item)
    if item is None or type(item) is bool or id(item) in described.positions:
        return True
    return pickling.is_standard(item) if isinstance(item, np.dtype) else bool(name_of(item))


def _require_same_plan(capture: Capture, inputs: Sequence[Any]) -> None:
    """A graph holds for some calls that would have had another plan, with other roundings."""
    graph, given = capture.graph, dict(zip(capture.graph.inputs, inputs, strict=True))
    overlaps = all(np.may_share_memory(given[a], given[b]) for a, b in graph.may_overlap)
    if not (overlaps and Prologue(graph).matches_hints(inputs)):
        raise NotStorable("it was made for other sizes, numbers or overlaps")
    if any(each.function(*each.args) != each.outcome for each in capture.assumptions):
        raise NotStorable("a set has another order, or an abstract class other members")


def _require_same_guesses(survey: Survey, slots: tuple[Any, ...]) -> None:
    from framejit.frameeval.guesses.surveys import findings  # which numerical code never needs

    if findings(fetch(slots, survey.sources), survey.fields) != survey.findings:
        raise NotStorable("it was made for objects that hold other classes")


class _Pickler(pickling.Pickler):
    def __init__(self, positions: Mapping[int, int], writer: ExactWriter) -> None:
        super().__init__(positions, writer)
        self.unsourced: list[Any] = []  # If there are any, the pickles are of no use.

    def reducer_override(self, item: Any) -> Any:
        if type(item) in (state.Constant, Fixed):
            self.require_no_copy(item.value)
        elif type(item) is state.Assumption:
            for arg in item.args:
                is_copy = type(arg) is frozenset and id(arg) not in self.positions
                if is_copy and any(type(member) is not int for member in arg):
                    raise NotStorable("it depends on the order of one particular set")
        try:
            return super().reducer_override(item)
        except NotStorable:
            if address_of(item) is None:
                raise
        self.unsourced.append(item)
        return tuple, ()

    def require_no_copy(self, constant: Any) -> None:
        """Pickle copies these without asking."""
        if type(constant) is tuple:
            for item in constant:
                self.require_no_copy(item)
        elif type(constant) in (list, dict, set, bytearray) and id(constant) not in self.positions:
            raise NotStorable(f"it depends on one particular {type(constant).__name__}")
