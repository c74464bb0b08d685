"""Which kind of variable an object from outside becomes, if it is no constant, number or array."""

from __future__ import annotations

import array
import collections
import functools
import operator
import sys
import types
from typing import Any

import numpy as np

from framejit import ops
from framejit.frameeval.guesses.classes import class_entry, package_of
from framejit.frameeval.guesses.heap_types import HeapTypes
from framejit.frameeval.guesses.holdable import BUFFERS, is_container, is_generator_class
from framejit.frameeval.resume import rebuilding
from framejit.frameeval.resume.memos import WRAPPER
from framejit.frameeval.tracer import array_kinds, libraries, limits, object_code
from framejit.frameeval.tracer.data_model import BuiltinMethod, Object, model
from framejit.frameeval.tracer.outside_values import Inputs
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values import iterators, range_arithmetic
from framejit.frameeval.tracer.values.array_iterators import Elements, Indices
from framejit.frameeval.tracer.values.build_facts import BuildFacts
from framejit.frameeval.tracer.values.callables import BoundMethod, OutsideFunction, Partial
from framejit.frameeval.tracer.values.containers.dicts import Dict
from framejit.frameeval.tracer.values.containers.lists import List
from framejit.frameeval.tracer.values.containers.table_iterators import TableIterator
from framejit.frameeval.tracer.values.instances import Instance, NamedTuple, has_instances
from framejit.frameeval.tracer.values.iterators import Counter, Cursor, Enumerate, Iterator, Zip
from framejit.frameeval.tracer.values.memos import Memo
from framejit.frameeval.tracer.values.numpy_objects import OutsidePolynomial
from framejit.frameeval.tracer.values.progress_bars import Mirrored, ProgressBar, is_bar_class
from framejit.frameeval.tracer.values.random_generators import is_plain_twister, is_twister_class
from framejit.frameeval.tracer.values.range_objects import Range
from framejit.frameeval.tracer.values.vectorized import OutsidePythonUfunc, OutsideVectorized
from framejit.frameeval.tracer.values.wide_integers import Unsigned
from framejit.frameeval.tracer.variables import Contents, Outside, Reference, Var, children, same
from framejit.guards import conditions as guard
from framejit.guards.sources import Computed, Slot
from framejit.guards.value_tests import is_big_int, is_unsigned_int, is_unsupported_array
from framejit.ir import can_hold
from framejit.ir.builder import MAX_EXTENT
from framejit.ir.types import scalar_type_of
from framejit.shapes import LOWEST

_KINDS: dict[int, type[Object]] = {
    id(list): List,
    id(dict): Dict,
    id(WRAPPER): Memo,
    id(np.flatiter): Iterator,
    id(np.ndindex): Iterator,
    id(np.vectorize): OutsideVectorized,
    id(np.ufunc): OutsidePythonUfunc,  # any other is a constant
    id(np.poly1d): OutsidePolynomial,
}
_NUMERIC_PACKAGES = "numpy", "scipy", "ml_dtypes", "cupy"
_UNMEASURED = -2  # as a cursor's stop. No length is that, so a path that uses it leaves.
_STATE = "the state of"
_TABLE_ITERATORS = {
    id(type(iter(rebuilding.view(method, {})))): method for method in rebuilding.VIEWS
} | {id(type(iter(each))): "keys" for each in (set[int](), collections.deque[int]())}
_REDUCE = operator.methodcaller("__reduce__")
_RANGE_ITERATOR = type(iter(range(0)))
_LONG_RANGE_ITERATOR = type(iter(range(2**64)))  # also where only the place after the end is long
_SEQUENCE_ITERATORS = {
    type(iter(each)) for each in ([0], (0,), "a", "\u20ac", b"", bytearray(), array.array("b"))
}
_ARRAY_ITERATOR = type(iter(np.empty(0)))


def realise_object(known: HeapTypes, inputs: Inputs, outside: Outside) -> Var:
    value, source = outside.example, outside.source
    if type(value) is types.BuiltinMethodType or type(value) is types.MethodType:
        return _method(inputs, outside)
    if type(value) is types.FunctionType and package_of(value) in _NUMERIC_PACKAGES:
        if not libraries.support_for(value).inlines(value):
            return inputs.pin(outside)
    cls = inputs.class_of(outside)
    for realise in (libraries.support_for(cls).realise, array_kinds.realise):
        if inputs.models_host_objects and (modelled := realise(inputs, outside)) is not None:
            inputs.has_host_objects = True
            return modelled
    object_code.prefer_reference(known, outside)
    if known.is_real(value):
        inputs.references[source] = cls
        return Reference(cls, known.referent_of(value, source), inputs.object_input(source))
    if id(cls) in _TABLE_ITERATORS:
        table = rebuilding.table_under(value)
        if is_container(type(table)) and not (type(table) is dict and "__builtins__" in table):
            known.make_real(type(table), known.key_of(table))
            under = inputs.outside(Computed(rebuilding.table_under, source, "the table of"), table)
            inputs.realise(under)
            method, referent = _TABLE_ITERATORS[id(cls)], known.referent_of(table, under.source)
            return TableIterator(method, referent, inputs.object_input(source))
    if cls is tuple or NamedTuple.is_class(cls):
        inputs.require(guard.HasLength(source, tuple.__len__(value)))
        if tuple.__len__(value) > limits.TUPLE_ITEMS:
            refuse("A tuple is too long", "limit")
        items = inputs.items(outside)
        if cls is tuple and len(items) > limits.GUARDED_ITEMS and all(map(scalar_type_of, value)):
            inputs.long_tuples[id(items)] = Object(tuple, source, value)
        if cls is tuple:
            return items and _in_place_of(inputs, outside, items)
        return NamedTuple(cls, items)
    if BuildFacts.is_one(value):
        return BuildFacts(cls, outside)
    if cls is slice or cls is range:
        bounds = [inputs.attribute(outside, name) for name in ("start", "stop", "step")]
        return slice(*bounds) if cls is slice else Range(*bounds)
    if cls is functools.partial:
        return _partial(inputs, outside)
    if cls is collections.defaultdict:
        factory = inputs.pin(inputs.attribute(outside, "default_factory"))
        return inputs.intern(outside, lambda: Dict(dict, source, value, factory=factory))
    if cls is frozenset:
        return inputs.pin(outside)
    if cls is types.FunctionType:
        return OutsideFunction.of(inputs, outside)
    if cls is int:
        return _big_int(inputs, outside)
    if cls is np.ndarray:
        inputs.require(guard.Satisfies(source, is_unsupported_array, "is not a plain array"))
        return Object(cls, source, value)
    if is_plain_twister(inputs, outside) if is_twister_class(cls) else is_generator_class(cls):
        return inputs.intern(outside, lambda: inputs.object_input(source, cls))
    return inputs.intern(outside, lambda: _kind_of(cls)(cls, source, value))


def _kind_of(cls: type) -> type[Object]:
    if is_bar_class(cls):
        return ProgressBar
    if package_of(cls) == "fractions":
        return Object  # Its ints soon outgrow 64 bits, so its methods are not worth inlining.
    if id(cls) in _KINDS or has_instances(cls):
        return _KINDS.get(id(cls), Instance)
    has_next = type(class_entry(cls, "__next__")) is types.WrapperDescriptorType
    return Iterator if has_next and cls.__module__ in ("builtins", "itertools", "array") else Object


def _big_int(inputs: Inputs, outside: Outside) -> Var:
    """One that is not a variable of the frame starts as a constant, as a mask has to be."""
    value, source = outside.example, outside.source
    if inputs.options.wide_integers:
        if not isinstance(source, Slot) and not inputs.has_changed(source, hex(value)):
            inputs.require(guard.Equals(source, value))
            return value
        if is_unsigned_int(value):
            inputs.require(guard.Satisfies(source, is_unsigned_int, "needs exactly 64 bits"))
            word = inputs.outside(Computed(np.uint64, source, "uint64"), np.uint64(value))
            return Unsigned(inputs.realise(word))
    inputs.require(guard.Satisfies(source, is_big_int, "needs more than 64 bits"))
    return Object(int, source, value)


def _partial(inputs: Inputs, outside: Outside) -> Var:
    keywords = inputs.attribute(outside, "keywords")
    inputs.class_of(keywords)
    inputs.require(guard.HasKeys(keywords.source, tuple(keywords.example)))
    pairs = tuple((key, inputs.item(keywords, key)) for key in keywords.example)
    function, args = (inputs.attribute(outside, name) for name in ("func", "args"))
    return _in_place_of(inputs, outside, Partial(function, args, pairs))


def _in_place_of(inputs: Inputs, outside: Outside, parts: Var) -> Var:
    """Whoever is given this very variable gets the object, and not an equal one."""
    inputs.originals[id(parts)] = outside.source
    return parts


def _method(inputs: Inputs, outside: Outside) -> Var:
    method = outside.example
    owner, builtin = method.__self__, type(method) is types.BuiltinMethodType
    if builtin and (owner is None or type(owner) is types.ModuleType):
        return inputs.pin(outside)
    if builtin and isinstance(owner, type) and class_entry(owner, method.__name__) is method:
        return inputs.pin(outside)  # as `tuple.__new__` is
    for name in ("random", "numpy.random"):
        # Their functions are methods of one hidden generator.
        exported = vars(sys.modules[name]).values() if name in sys.modules else ()
        if any(method is each for each in exported) and ops.find_function(method):
            return inputs.pin(outside)
    # Any other bound method is a new object each time that it is fetched.
    inputs.class_of(outside)
    receiver = inputs.attribute(outside, "__self__")
    if not builtin:
        function = inputs.attribute(outside, "__func__")
        return _in_place_of(inputs, outside, BoundMethod(function, receiver))
    inputs.realise(inputs.attribute(outside, "__name__"))
    return _in_place_of(inputs, outside, BuiltinMethod(method.__name__, receiver))


# Iterators from outside: those of a loop that a graph break has interrupted.


def _is_data(sequence: Any) -> bool:
    """Whether a rolled loop can read its items, and has enough of them to be worth it."""
    if type(sequence) in (str, bytes):
        return bool(sequence)  # a finished iterator has let go of its own
    if len(sequence) <= limits.UNROLLED_COUNT:
        return False
    return type(sequence) in (list, *BUFFERS) or all(map(scalar_type_of, sequence))


def _can_adopt(t: Trace, iterator: Any, in_zip: bool = False) -> bool:
    """Nothing says which of a `zip`'s iterators has been asked for an item too many."""
    cls = type(iterator)
    if cls is types.GeneratorType:
        return not in_zip and _can_adopt(t, rebuilding.bar_iterator(iterator))
    if cls in _SEQUENCE_ITERATORS:
        sequence = _REDUCE(iterator)[1][0]
        is_plain = type(sequence) in (tuple, str, bytes) or (
            type(sequence) in (list, *BUFFERS) and not in_zip
        )
        return is_plain and _is_data(sequence)
    if cls is _ARRAY_ITERATOR or cls is reversed:
        array = _REDUCE(iterator)[1][0]
        return can_hold(array) or array_kinds.is_known(t.inputs, array)
    if cls is np.flatiter or cls is np.ndindex:
        state = rebuilding.array_progress(iterator)
        return state is not None and (cls is np.ndindex or (can_hold(state[0]) and state[0].ndim))
    if cls is _LONG_RANGE_ITERATOR:
        return rebuilding.range_progress(iterator) is not None
    if cls is enumerate and _REDUCE(iterator)[1][1] not in range(LOWEST, MAX_EXTENT):
        return False
    if cls is enumerate or cls is zip:
        inner = _REDUCE(iterator)[1][: 1 if cls is enumerate else None]
        return all(_can_adopt(t, each, in_zip or cls is zip) for each in inner)
    return cls is _RANGE_ITERATOR


def adopt(t: Trace, var: Var, temporary: bool) -> Var:
    """Look at a loop's iterator, and read its state if it is from outside and of a known kind.

    `temporary` says that only the loop refers to it: an `enumerate` cannot be moved on, so an exit
    makes a new one.
    """
    obj = t.look(var)
    if isinstance(obj, Iterator) and obj.source is not None and obj not in t.initial:
        if _can_adopt(t, obj.example) and (temporary or obj.cls not in (enumerate, zip)):
            contents = _progress(t, t.inputs.outside(obj.source, obj.example))
            t.initial = t.initial | {obj: contents}
        elif obj.cls is np.ndindex and rebuilding.array_progress(obj.example) is None:
            # One step later its place can be told, and this graph must not be taken then.
            t.look(t.inputs.outside(Computed(rebuilding.array_progress, obj.source, _STATE), None))
    _measure(t, obj)
    return obj


def _measure(t: Trace, iterator: Var) -> None:
    """Each path reads a list's length for itself, since all share what was there on entry."""
    if isinstance(iterator, Iterator) and iterator in t.initial:
        contents = t.contents(iterator)
        if (measured := _measured(t, contents)) is not contents:
            t.update(iterator, measured)
        for inner in contents.parts if isinstance(contents, Enumerate | Zip) else ():
            _measure(t, inner)


def _measured(t: Trace, contents: Contents) -> Contents:
    if isinstance(contents, Mirrored) and isinstance(inner := contents.inner, Cursor):
        measured = _measured(t, inner)
        return contents if measured is inner else Mirrored(contents.generator, measured)
    if isinstance(contents, Cursor) and same(contents.stop, _UNMEASURED):
        items = model(t, contents.sequence)
        assert isinstance(items, iterators.Indexed)
        return Cursor(items.var, contents.position, t.integer(items.count(t)), 1)
    return contents


def _progress(t: Trace, iterator: Outside) -> iterators.Progress:
    def computed(reader: Any) -> Outside:
        source = Computed(reader, iterator.source, _STATE)
        return t.inputs.outside(source, reader(iterator.example))

    cls = t.class_of(iterator)
    if cls is types.GeneratorType:
        return Mirrored(iterator, _progress(t, computed(rebuilding.bar_iterator)))
    if cls is np.flatiter or cls is np.ndindex:
        over, taken, total = children(t.look(computed(rebuilding.array_progress)))
        t.expect("greater_equal", t.size(taken), 0, "a position is not negative")
        over = t.look(over)
        return Cursor(Indices(over) if type(over) is tuple else Elements(over), taken, total, 1)
    reader = rebuilding.range_progress if cls is _LONG_RANGE_ITERATOR else _REDUCE
    read = children(t.look(computed(reader)))
    if cls is _LONG_RANGE_ITERATOR:
        start, end, step, index, count = read
        return Cursor(Range(start, end, step), index, count, 1)
    _, arguments, *state = read
    operands = children(t.look(arguments))
    if cls is _RANGE_ITERATOR:
        start, stop, step = t.look_as(operands[0], Range).parts
        assert type(start) is Outside
        # From 3.12 the range is only what is left, and there is no index into it.
        done = 0 if t.look(state[0]) is None else t.size(state[0])
        position = t.size(start) + done * range_arithmetic.unit_pinned(t, t.size(step))
        return Counter(start, t.integer(position), stop, step)
    if cls is enumerate:
        iterators.counts_safely(t, operands[1])  # as it does now, so this is a guard
        return Enumerate(adopt(t, operands[0], True), operands[1])
    if cls is zip:
        inner = tuple(adopt(t, operand, True) for operand in operands)
        return Zip(bool(state), len(set(inner)) == len(inner), inner)
    if not isinstance(items := model(t, operands[0]), iterators.Indexed):
        refuse("A loop goes over a subclass of a sequence", "opaque-iterator")
    if cls is reversed:
        return Cursor(items.var, state[0], -1, -1)
    stop = _UNMEASURED if items.is_resizable else t.integer(items.count(t))
    return Cursor(items.var, state[0], stop, 1)
