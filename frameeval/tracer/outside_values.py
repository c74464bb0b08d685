"""Looking at values from outside: the guards that this takes, and the graph's inputs.

Nothing is guarded until it is looked at, and then only as far as it was: its presence, its class or
its value. A mutable object or an array is one variable however it was reached, and guards say so.
"""

from __future__ import annotations

import enum
import types
from collections.abc import Callable, Hashable, Iterable
from typing import Any, TypeAlias

import numpy as np

from framejit import ir, logs
from framejit.frameeval.guesses.classes import class_entry, is_builtin_class, package_of
from framejit.frameeval.state import TraceOptions
from framejit.frameeval.tracer import fences, limits
from framejit.frameeval.tracer.segments import TraceBuilder
from framejit.frameeval.tracer.variables import Obj, Outside, Var, Vars, is_atom
from framejit.guards import _dispatch, sources, value_tests
from framejit.guards import conditions as guard
from framejit.guards.sources import EMPTY, Source
from framejit.interop import device_arrays
from framejit.interop.array_libraries import CAPTURING
from framejit.interop.mapped_files import are_mapped_twice
from framejit.ir import ObjectType, Unsupported, Value, can_hold
from framejit.ir.aliasing import written_inputs
from framejit.ir.builder import MAX_EXTENT
from framejit.ir.types import PY_INT, free_symbols, scalar_type_of

_SMALL_INT = 2**31
_SINGLETONS = (types.NoneType, bool, types.EllipsisType, types.NotImplementedType)
METHOD_DESCRIPTORS = (types.MethodDescriptorType, types.WrapperDescriptorType)
_DATA_DESCRIPTORS = (types.MemberDescriptorType, types.GetSetDescriptorType)
_DESCRIPTORS = (*METHOD_DESCRIPTORS, *_DATA_DESCRIPTORS, types.ClassMethodDescriptorType)
_MPI_CONSTANTS = ("Comm", "Op", "Datatype", "InPlaceType")
_FUNCTION_CLASSES = ("ufunc", "_ArrayFunctionDispatcher", "cython_function_or_method", "_Function")
_CHANGED = "changed"
# What makes a variable of an object that is no constant, number or array: see `values/realisation`.
Realiser: TypeAlias = Callable[["Inputs", Outside], Var]

_MOST_COMPONENTS = 4  # elements of an axis that `dynamic=True` leaves static until it changes
_COMPONENTS_FROM = 1 << 14  # elements of an array for which that repays compiling again
_POINTS_FROM = 128  # rows of a matrix for which it does, as the work may be on all their pairs
_IMPLY_PRESENCE = {
    *(guard.HasType, guard.Is, guard.Equals, guard.IsIntWithin),
    *(guard.HasLength, guard.HasKeys, guard.IsArray),
}


def are_names(keys: Iterable[object]) -> bool:
    """Whether a namespace can be searched without running the `__eq__` of a key."""
    return set(map(type, keys)) <= {str}


class Inputs:
    def __init__(self, b: TraceBuilder, options: TraceOptions, realiser: Realiser) -> None:
        self.b, self.options, self._realiser = b, options, realiser
        self.guards: list[guard.Guard] = []
        self.observed = dict(options.observed)
        self.source_of: dict[Value, Source] = {}
        # For each input that is on a GPU: the source of the NumPy header that stands in for it.
        self.stand_ins: dict[Value, Source] = {}
        # What a graph on a GPU's arrays may hold, and whether it does: see `gpu_arrays.py`.
        self.takes_foreign_arrays = self.models_host_objects = True
        self.has_host_objects = False
        self.pinned: dict[int, Source] = {}  # by identity: what a recipe must not keep alive
        self.interned: dict[int, Obj | Value] = {}
        # By the identity of the tuple of their items: the long tuples of numbers.
        self.long_tuples: dict[int, Obj] = {}
        # By their identity too: the tuples and callables that the tracer has taken apart.
        self.originals: dict[int, Source] = {}
        self.mutated: set[type] = set()
        # Whether guards call functions to look into a mutable object. Those are not called again.
        self.has_hidden_state = False
        self.references: dict[Source, type] = {}  # the inputs that are a `Reference`
        self._examples: dict[Value, Any] = {}
        self._outsides: dict[Source, Outside] = {}
        self.realised: dict[Outside, Var] = {}
        self._items: dict[Outside | Obj, Vars] = {}
        self._objects: dict[Source, Value] = {}
        self._guarded: set[tuple[Any, ...]] = set()
        self._read_only: set[Source] = set()
        self.text_lengths: dict[Outside, Value] = {}  # of the strings that the graph reads
        self._code_points: dict[Outside, Value] = {}

    def release(self) -> None:
        """Variables linger in cycles until the collector runs, and must keep no object alive."""
        for var in (*self._outsides.values(), *self.objects()):
            object.__setattr__(var, "example", None)
        vars(self).clear()

    # Sources

    def outside(self, source: Source, example: Any) -> Outside:
        return self._outsides.setdefault(source, Outside(source, example))

    def known(self, source: Source) -> Outside | None:
        return self._outsides.get(source)

    def sources(self) -> list[Source]:
        """All that have been fetched."""
        return list(self._outsides)

    def attribute(self, owner: Outside | Obj, name: str) -> Outside:
        """An attribute that is known to take no Python code to read."""
        assert owner.source is not None
        try:
            example = object.__getattribute__(owner.example, name)
        except (AttributeError, ValueError):  # the second is an empty cell's
            example = EMPTY
        return self.outside(sources.Attribute(owner.source, name), example)

    def computed(self, base: Outside, reader: Callable[[Any], Any]) -> Outside:
        """`reader(base)`, for a function of ours that has no effects."""
        source = sources.Computed(reader, base.source, reader.__name__)
        self.has_hidden_state = True
        return self.outside(source, reader(base.example))

    def override(self, owner: Outside | Obj, name: str) -> Outside:
        """What an instance has in the place of its class's method, found without its `__dict__`."""
        assert owner.source is not None
        first, second = (object.__getattribute__(owner.example, name) for _ in range(2))
        source = sources.Item(sources.Attribute(owner.source, "__dict__"), name)
        return self.outside(source, first if first is second else EMPTY)

    def item(self, owner: Outside | Obj, key: Any) -> Outside:
        assert owner.source is not None
        container = owner.example
        if isinstance(container, dict):
            example = dict.get(container, key, EMPTY)
        else:
            example = (list if isinstance(container, list) else tuple).__getitem__(container, key)
        return self.outside(sources.Item(owner.source, key), example)

    def items(self, owner: Outside | Obj) -> Vars:
        """Of a tuple or a list."""
        if owner not in self._items:
            count = (list if isinstance(owner.example, list) else tuple).__len__(owner.example)
            self._items[owner] = tuple(self.item(owner, index) for index in range(count))
        return self._items[owner]

    def class_attribute(self, cls: type, name: str) -> Var:
        """A class's raw entry for a name, or EMPTY."""
        bases = type.__dict__["__mro__"].__get__(cls)
        namespaces = map(type.__dict__["__dict__"].__get__, bases)
        if not (is_builtin_class(cls) or all(map(are_names, namespaces))):
            raise Unsupported("unsupported-object", "A class has a key that is not a string")
        entry = class_entry(cls, name)
        if is_builtin_class(cls):
            return entry
        found = self.outside(sources.ClassAttribute(self.source_of_pinned(cls), name), entry)
        return self.realise(found) if entry is EMPTY else found

    def pinned_entry(self, cls: type, name: str) -> Any:
        """The same, as the object itself."""
        entry = self.class_attribute(cls, name)
        return self.pin(entry) if type(entry) is Outside else entry

    # Guards

    def require(self, condition: guard.SourceGuard, *key: Any) -> None:
        """Add a guard, unless one of its kind is already on its source."""
        key = (type(condition), condition.source, *key)
        if key not in self._guarded:
            self._guarded.add(key)
            self.guards.append(condition)

    def is_present(self, outside: Outside) -> bool:
        if outside.example is EMPTY:
            self.realise(outside)
        elif outside not in self.realised:
            self.require(guard.IsPresent(outside.source))
        return outside.example is not EMPTY

    def class_of(self, outside: Outside) -> type:
        cls = type(outside.example)
        if outside.example is EMPTY:
            self.realise(outside)
        else:
            self.require(guard.HasType(outside.source, cls))
            if not is_builtin_class(cls):
                self.pinned.setdefault(id(cls), sources.TypeOf(outside.source))
        return cls

    def pin(self, outside: Outside) -> Any:
        """Make it a constant by its identity."""
        self.require(guard.Is(outside.source, outside.example))
        value = outside.example
        if value is not EMPTY and type(value) not in _SINGLETONS:
            self.pinned.setdefault(id(value), outside.source)
        return value

    def source_of_pinned(self, constant: Any) -> Source:
        """What no guard has pinned is a library's: a class that a row has returned, say."""
        return self.pinned.get(id(constant)) or sources.Fixed(constant, type(constant).__name__)

    def pinned_attribute(self, constant: Any, name: str) -> Outside:
        return self.attribute(Outside(self.source_of_pinned(constant), constant), name)

    def has_changed(self, key: Hashable, seen: object) -> bool:
        """Note what is seen now, and say whether any capture at this place saw something else."""
        before = self.options.observed.get(key, seen)
        if self.observed.get(key) != _CHANGED:
            self.observed[key] = seen if before == seen else _CHANGED
        return before != seen

    # Realisation

    def is_guarded(self, outside: Outside) -> bool:
        return outside in self.realised or (guard.IsPresent, outside.source) in self._guarded

    def has_known_class(self, source: Source) -> bool:
        kinds = guard.HasType, guard.IsIntWithin, guard.Equals, guard.Is
        return any((kind, source) in self._guarded for kind in kinds)

    def is_unchanged(self, initial: Var, var: Var) -> bool:
        """Whether the variable is certain to be the object that was there on entry."""
        if var is initial or is_atom(var) or type(initial) is not Outside:
            return var is initial
        return var is self.realised.get(initial)

    def realise(self, outside: Outside) -> Var:
        if outside not in self.realised:
            self.realised[outside] = self._realise(outside, outside.example)
        return self.realised[outside]

    def _realise(self, outside: Outside, value: Any) -> Var:
        cls, source = type(value), outside.source
        if value is EMPTY or cls in _SINGLETONS or cls in _DESCRIPTORS:
            return self.pin(outside)
        if cls is str or cls is bytes:
            self.require(guard.Equals(source, value))
            return value
        if cls is types.ModuleType or issubclass(cls, type | np.dtype | enum.Enum):
            if issubclass(cls, enum.Enum):
                self.class_of(outside)
            return self.pin(outside)
        if scalar_type_of(value) is not None:
            return self._scalar(outside, value)
        if can_hold(value):
            return self.intern(outside, lambda: self._array(source, value))
        if (found := self._device_array(outside)) is not None:
            return found
        if device_arrays.numpy_twin(value) is not None:
            function = self.pin(outside)  # first, since the next guard needs CuPy to be there
            self._use_gpu("cupy", self._guard_gpu(outside, "cupy"))
            return function
        if self._is_library_constant(value):
            if package_of(cls) == "mpi4py" and class_entry(cls, "Get_rank") is not EMPTY:
                # Freeing a communicator changes the handle of the same object.
                self.require(guard.Equals(sources.Attribute(source, "handle"), value.handle))
            return self.pin(outside)
        return self._realiser(self, outside)

    @staticmethod
    def _is_library_constant(value: Any) -> bool:
        cls = type(value)
        if cls is types.FunctionType:
            return "__framejit_row__" in vars(value)
        if class_entry(cls, "__framejit_row__") is not EMPTY or cls is np.finfo:
            return True
        if package_of(cls) == "mpi4py":
            return any(base.__name__ in _MPI_CONSTANTS for base in cls.__mro__)
        if package_of(cls) == "numpy" and cls.__module__.endswith("index_tricks_impl"):
            return cls.__name__ not in ("ndindex", "ndenumerate")
        return cls.__name__ in _FUNCTION_CLASSES and not value_tests.python_function_of(value)

    def intern(self, outside: Outside, make: Callable[[], Obj | Value]) -> Var:
        """The one variable for an object, however it is reached."""
        key = id(outside.example)
        if key not in self.interned:
            self.interned[key] = make()
            return self.interned[key]
        known = self.interned[key]
        first = known.source if isinstance(known, Obj) else self.source_of[known]
        assert first is not None
        self.require(guard.SameObject(outside.source, first), first)
        return known

    def objects(self) -> list[Obj]:
        """The mutable ones that have been looked at."""
        return [each for each in self.interned.values() if isinstance(each, Obj)]

    def lists_read_and_passed(self) -> list[Obj]:
        """Those that guards look into, and that the graph is also given whole."""
        read = {source.base for source in self._outsides if isinstance(source, sources.Item)}
        read |= {each.source for each in self.guards if isinstance(each, guard.HasLength)}
        lists = (obj for obj in self.objects() if obj.cls is list)
        return [obj for obj in lists if obj.source in read and obj.source in self._objects]

    def _add_input(self, value: Value, source: Source) -> Value:
        self.source_of[value] = source
        for kept in (value, *free_symbols(value.type)):
            self.b.keep(kept)
        return value

    def object_input(self, source: Source, cls: type | None = None) -> Value:
        if source not in self._objects:
            self._objects[source] = self.b.input(ObjectType(cls), sources.describe(source))
            self._add_input(self._objects[source], source)
        return self._objects[source]

    def _scalar(self, outside: Outside, value: Any) -> Var:
        source, type_ = outside.source, scalar_type_of(value)
        assert type_ is not None
        if self._is_default(source) and not self.has_changed(source, repr(value)):
            self.require(guard.Equals(source, value))
            return value
        result = self.b.input(type_, sources.describe(source), value)
        if type_ == PY_INT:
            small = -_SMALL_INT <= value <= _SMALL_INT
            if not self.has_changed((source, "small"), small) and small:
                result.low, result.high = -_SMALL_INT, _SMALL_INT
            self.require(guard.IsIntWithin(source, result.low, result.high))
        else:
            self.require(guard.HasType(source, type(value)))
        return self._add_input(result, source)

    def _is_default(self, source: Source) -> bool:
        """Whether it is a default argument or one of NumPy's numbers, which start as constants."""
        match source:
            case sources.Item(sources.Attribute(_, "__defaults__" | "__kwdefaults__")):
                return True
        return source in self._read_only

    def library_constant(self, outside: Outside) -> Outside:
        self._read_only.add(outside.source)
        return outside

    def _array(self, source: Source, array: np.ndarray[Any, Any]) -> Value:
        changed = [
            self.has_changed((source, array.ndim, axis), extent)
            for axis, extent in enumerate(array.shape)
        ]
        if changed and self.options.is_recursive and isinstance(source, sources.Slot):
            changed[0] = True  # The call that is traced may be at any depth of a division.
        dynamic = self.options.dynamic
        axes = [
            axis
            for axis, has in enumerate(changed)
            if (has and dynamic is not False) or (dynamic and not _holds_components(array, axis))
        ]
        if axes:
            logs.log("shapes", f"axes {axes} of {sources.describe(source)} are symbolic")
        value = self.b.array_input(array, sources.describe(source), axes)
        self.require(guard.IsArray(source, value.array))
        self._examples[value] = array
        return self._add_input(value, source)

    def example_of(self, array: Value) -> Any:
        """What an input is in the call that is being traced."""
        return self._examples[array]

    def text_length(self, text: Outside) -> Value:
        """A short one has no hint, or lists of that length would be unrolled, for each length."""
        if text not in self.text_lengths:
            self.class_of(text)
            source, count = sources.Computed(len, text.source, "len"), len(text.example)
            hint = count if count > limits.SELECTED_ITEMS else None
            length = self.b.input(PY_INT, sources.describe(source), hint)
            length.low, length.high = 0, MAX_EXTENT
            self.text_lengths[text] = self._add_input(length, source)
        return self.text_lengths[text]

    def code_points(self, text: Outside) -> Value:
        if text not in self._code_points:
            self.text_length(text)
            source = sources.Computed(_dispatch.code_points, text.source, "characters")
            array = _dispatch.code_points(text.example)
            value = self.b.array_input(array, sources.describe(source), [0])
            self.require(guard.IsArray(source, value.array))
            self._examples[value] = array
            self._code_points[text] = self._add_input(value, source)
        return self._code_points[text]

    def _device_array(self, outside: Outside) -> Var:
        """None unless it is on a GPU, and the graph is to take it as an array."""
        source, array = outside.source, outside.example
        if (library := device_arrays.library_of(array)) is None:
            return None
        if library.name != "cupy" and not self.takes_foreign_arrays:
            return None
        self.class_of(outside)
        gpu = self._guard_gpu(outside, library.name)
        if not gpu or (example := device_arrays.stand_in(array)) is None or not can_hold(example):
            return None

        def make() -> Value:
            header = sources.Computed(device_arrays.stand_in, source, "device_array")
            value = self._array(header, example)
            self.source_of[value], self.stand_ins[value] = source, header
            return value

        self._use_gpu(library.name, gpu)
        return self.intern(outside, make)

    def device_items(self, obj: Obj) -> ir.Unsized | None:
        """What a list from outside holds, if it starts with a GPU's array that the graph may take.

        A loop that has been resumed finds its own earlier results so.
        """
        if obj.source is None or not (kind := device_arrays.kind_of_first(obj.example)):
            return None
        is_cupys = kind.startswith("cupy ")
        if not (is_cupys or self.b.graph.on_device):
            return None
        source = sources.Computed(device_arrays.kind_of_first, obj.source, "the first array of")
        self.require(guard.Equals(source, kind))
        if is_cupys:
            self._use_gpu("cupy", self._guard_gpu(obj, "cupy"))
        header = device_arrays.header_of(obj.example[0])
        return ir.Unsized(header.dtype, [None] * header.ndim)

    def _guard_gpu(self, outside: Outside | Obj, library: str) -> str:
        if library == "cupy":
            source = sources.Computed(device_arrays.cupys_gpu, sources.Slot(0, ""), "CuPy's GPU")
        else:
            assert outside.source is not None
            source = sources.Computed(device_arrays.gpu_of, outside.source, "the GPU of")
        self.require(guard.Equals(source, gpu := source.function(outside.example)))
        if gpu == CAPTURING:
            raise Unsupported("unsupported-array", "The current stream is being captured")
        return gpu

    def _use_gpu(self, library: str, gpu: str) -> None:
        if not (graph := self.b.graph).on_device:
            graph.array_library, graph.gpu = library, gpu

    # The finished graph

    def finish(self) -> tuple[list[guard.Guard], list[Source]]:
        """Drop the unused inputs, and return all the guards and the other inputs' sources."""
        graph = self.b.graph
        used = {value for node in graph.walk() for value in node.uses()}
        graph.inputs = [value for value in graph.inputs if value in used]
        self._separate_arrays()
        on_host = [x for x in graph.inputs if x.is_array and x not in self.stand_ins]
        fences.add_fences(graph, on_host, self._stays_private)
        for cls in self.mutated:
            alike = [x.source for x in self.objects() if x.cls is cls and x.source is not None]
            if len(alike) > 1:
                self.guards.append(guard.Distinct(tuple(alike)))
        known = {key[1] for key in self._guarded if key[0] in _IMPLY_PRESENCE}
        guards = [g for g in self.guards if not (type(g) is guard.IsPresent and g.source in known)]
        sources = self.source_of | self.stand_ins
        return guards, [sources[value] for value in graph.inputs]

    def _stays_private(self, array: Value) -> bool:
        if is_private := value_tests.is_private(self._examples[array]):
            source, test = self.source_of[array], value_tests.is_private
            self.require(guard.Satisfies(source, test, "is in memory that NumPy allocated"), test)
        return is_private

    def _separate_arrays(self) -> None:
        graph, sources = self.b.graph, self.source_of | self.stand_ins
        others = [value for value in graph.inputs if value.is_array]
        for written in written_inputs(graph):
            self.b.require_distinct_elements(written)
            others.remove(written)
            apart = []
            for other in others:
                pair = self._examples[written], self._examples[other]
                if np.may_share_memory(*pair) or are_mapped_twice(*pair):
                    graph.may_overlap.add(frozenset((written, other)))
                else:
                    apart.append(sources[other])
            if apart:
                self.guards.append(guard.Disjoint(sources[written], tuple(apart)))


def _holds_components(array: np.ndarray[Any, Any], axis: int) -> bool:
    """Whether it is like the colours of an image, which seldom change and are best written out."""
    is_large = array.size >= _COMPONENTS_FROM or (array.ndim == 2 and len(array) >= _POINTS_FROM)
    return axis > 0 and array.shape[axis] <= _MOST_COMPONENTS and is_large
