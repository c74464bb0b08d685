"""One attempt at a capture: what all paths share, and the questions that any step may ask."""

from __future__ import annotations

import types
from collections import Counter
from collections.abc import Callable, Hashable, Iterator, Mapping
from dataclasses import field
from typing import Any, NoReturn, TypeAlias, TypeGuard, TypeVar

import numpy as np

from framejit import ir, shapes
from framejit.float_errors.hazards import HazardNote
from framejit.frameeval.bytecode import FlowGraph, flow_graph
from framejit.frameeval.bytecode.control_flow import NaturalLoop
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.guesses.heap_types import HeapTypes
from framejit.frameeval.guesses.holdable import is_tree
from framejit.frameeval.guesses.places import Kinds, Place, Referent
from framejit.frameeval.state import Assumption, Exit, Original, ResumePoint, TraceOptions
from framejit.frameeval.tracer import limits, path_state, variables
from framejit.frameeval.tracer.outside_values import Inputs, Realiser
from framejit.frameeval.tracer.path_state import Frame, Role, State
from framejit.frameeval.tracer.segments import Segment, TraceBuilder
from framejit.frameeval.tracer.variables import Boxed, Obj, Outside, Site, Union, Var
from framejit.guards.sources import EMPTY, Item, Slot, Source
from framejit.ir import PY_BOOL, ArrayType, Origin, ScalarType, Snapshot, Unsupported, Value
from framejit.ir.nodes import next_serial
from framejit.shapes import Size
from framejit.signals import reraise_interrupt
from framejit.structs import mutable

# What a list that the graph holds is expected to contain. An array's size is None where it varies,
# and None is anything else, of which `heap_types` knows more.
ItemType: TypeAlias = ScalarType | ArrayType | None
ItemTypes: TypeAlias = frozenset[ItemType]
AnyObj = TypeVar("AnyObj", bound=Obj)
_Expected = TypeVar("_Expected")
_NO_FIELDS = variables.Fields((), ())
_NOTHING_APPENDED = variables.Appended(())


@mutable
class Feedback:
    """What one attempt at a capture passes on to the next."""

    programs: dict[int, FlowGraph] = field(default_factory=dict)
    breaks: dict[variables.Site, Unsupported] = field(default_factory=dict)
    plans: dict[Hashable, Any] = field(default_factory=dict)  # see `attempts.LoopPlan`
    overlapping_at: set[Hashable] = field(default_factory=set)  # see `Builder.assume_apart`
    # Outside lists that the graph will change in place, so that no poll may store to them first.
    real_lists: set[Source] = field(default_factory=set)
    constant_texts: set[Source] = field(default_factory=set)  # see `Trace.retry_with_constants`
    heap_types: HeapTypes = field(default_factory=HeapTypes)
    masks_words: bool = False  # whether the code masks ints to 64 bits
    # The recursive functions that are called, and those that cannot be: see `control/calls`.
    called: set[FlowGraph] = field(default_factory=set)
    inlined: set[FlowGraph] = field(default_factory=set)
    shared: set[FlowGraph] = field(default_factory=set)  # called, since they have many callers
    learnt_forms: dict[Hashable, Any] = field(default_factory=dict)  # see `calls.signatures`
    may_call: bool = False
    shuns_object_code: bool = False
    takes_foreign_arrays: bool = True  # see `gpu_arrays.py`, for both
    models_host_objects: bool = True
    # Whether CPython may take over within a built-in, or a generator's call. Until that is needed
    # it replays from before them, which takes fewer values and lets their loops be threaded.
    resumes_anywhere: bool = False
    # For object ops: whether there may be any, whether they need the real iterators from outside,
    # and what their results are taken to be.
    may_operate: bool = True
    shares_iterators: bool = False
    confines_ops: bool = False  # to inert ones
    guesses: dict[variables.Site, Place] = field(default_factory=dict)
    most_effort: int = 0
    foreseen_effort: int = 0  # see `Trace.check_effort`
    _first_serial: int = field(default_factory=next_serial)

    @property
    def effort(self) -> int:
        """The values that all the attempts have made, which follow their time better than steps."""
        return next_serial() - self._first_serial

    def resume_anywhere(self) -> bool:
        """Whether that is possible, and is news."""
        is_news = self.may_call and not self.resumes_anywhere
        self.resumes_anywhere |= is_news
        return is_news

    def program(self, code: types.CodeType) -> FlowGraph:
        if id(code) not in self.programs:
            self.programs[id(code)] = flow_graph(code)
        return self.programs[id(code)]


class Lazy(variables.Compound):
    """Stands for another variable, which is not computed until something looks at it."""

    def evaluate(self, t: Trace) -> Var:
        raise NotImplementedError


def refuse(detail: str, reason: str = "unsupported-object") -> NoReturn:
    raise Unsupported(reason, detail)


def will_raise(detail: str) -> NoReturn:
    """The step raises, and CPython should be the one to say so."""
    raise Unsupported("raises", detail)


class Trace:
    def __init__(
        self, entry: ResumePoint, options: TraceOptions, feedback: Feedback, realiser: Realiser
    ) -> None:
        self.entry, self.options, self.feedback = entry, options, feedback
        self.b = TraceBuilder()
        self.b.graph.name = entry.code.co_name
        self.b.specialize_small = options.recompiles == 0 and not options.dynamic
        self.b.fastmath, self.b.device = options.fastmath, options.device
        self.b.overlapping_at = feedback.overlapping_at
        self.inputs = Inputs(self.b, options, realiser)
        self.inputs.takes_foreign_arrays = feedback.takes_foreign_arrays
        self.inputs.models_host_objects = feedback.models_host_objects
        # In a graph on a GPU's arrays: each of NumPy's functions that was called, and its operands.
        self.numpy_calls: list[tuple[object, list[Value]]] = []
        self.exits: dict[int, Exit] = {}
        self.originals: dict[int, Original] = {}  # that exits share, by their source's identity
        self.state: State
        self.before: State  # the state from before the step, for CPython to run it instead
        self.loops: list[path_state.RolledLoop] = []
        self.is_continuation = self.entered_in_loop = False
        self.paused_locals: dict[
            FlowGraph, list[Outside]
        ] = {}  # of the frames that CPython has run
        self.has_object_ops = False
        self._unboxed_depths: dict[tuple[Value | Obj, Site], int] = {}
        self.shares_iterators = False  # whether the graph moves on one that others may reach
        self.iterated: list[Outside] = []  # whose classes have said that it does not
        self.driven: set[Obj] = set()  # the iterators from outside that object ops move on
        self.only_loop: NaturalLoop | None = None  # see `TraceOptions.one_loop`
        self.assumptions: list[Assumption] = []
        self.spared: Counter[ir.Node] = Counter()
        self.steps = 0
        self.first_serial = next_serial()
        self.discarded_values = 0
        self.rolled_loops = 0
        self.calls = 0
        self.recursed: set[FlowGraph] = set()
        self.recursive_calls: Counter[variables.Site] = Counter()
        # Gives a call's result, or `Frame` if the frame is to be inlined. The rest are its notes.
        self.enter: Callable[[Trace, Frame], Any]
        self.functions: tuple[path_state.Callee, ...] = ()
        self.callee: path_state.Callee | None = None  # the one that is being traced
        self.signatures: dict[FlowGraph, dict[Hashable, Any]] = {}
        self.called_objects: dict[int, Obj] = {}
        self.copies: dict[FlowGraph, dict[int, int]] = {}  # the size of each inlined call
        # The contents that outside iterators had on entry.
        self.initial: variables.Heap = {}
        self.item_types: dict[Obj, ItemTypes] = {}  # of what has been put in each real list
        self.assumed_item_types: dict[Obj, ItemTypes] = {}  # by the reads in a pass over a loop
        self.heap_types = feedback.heap_types
        self.heap_types.begin()
        self.unpacked: dict[ir.Extern, list[Referent]] = {}  # what each may give references to
        # By the identity of a variable that is a tuple's items: that, and the tuple itself.
        self.real_tuples: dict[int, tuple[Var, Value]] = {}
        self.unbox: Callable[[Boxed], Var]  # see `heap.opened`
        self.opened: dict[
            Hashable, list[tuple[Segment, Var]]
        ] = {}  # what that has given, and where
        self.escaped: dict[Obj, None] = {}  # on some path: see `escapes`
        self.classes_made: set[type] = set()
        self.step_reads: dict[Hashable, Any] = {}  # see `heap.once`
        # For `identities`: the slots that may hold a finaliser, and what has been let go of.
        self.mortal_slots: list[Outside] = []
        self.mortality: dict[Outside, bool] = {}  # see `lifetimes`
        self.dropped: dict[Source, object] = {}
        self.written_names: dict[str, None] = {}  # in outside objects: see `namespaces`
        self.out_of_memory: Snapshot | None = None
        self.resized: set[Obj] = set()  # outside lists, by other means than appending
        self.splits_method = False  # of an outside object: see `atomic_updates`
        self.replaced: dict[Value, list[Var]] = {}  # for an input: what is stored in its place
        self.polled_handlers: set[Hashable] = set()
        # The keys that some poll may have stored to, and that every later exit must set right.
        self.published: dict[Obj, frozenset[Hashable]] = {}
        self.lasting: dict[Obj, dict[Hashable, None]] = {}  # with every key that each has had
        self._origins: dict[Hashable, Origin] = {}
        self._initial_fields: dict[tuple[Obj, Hashable], Outside] = {}  # which each exit asks for

    def release(self) -> None:
        vars(self.b).clear()
        vars(self).clear()

    # The place

    def resume(self, state: State) -> None:
        """Make this the path that is being traced, at the start of a step."""
        self.state, self.before = state, state.copy()
        self.b.scope, self.step_reads = state.scope, {}
        self.b.begin_operation()
        self.b.origin = self.origin(state.frame)

    def origin(self, frame: Frame) -> Origin | None:
        if frame.role is Role.POLYFILL:
            return frame.caller
        program = frame.program
        line = program.steps[frame.pc].line
        if not (origin := self._origins.get(key := (program, line, frame.call, id(frame.caller)))):
            where = program.code.co_filename, line, program.code.co_name
            origin = self._origins[key] = Origin(*where, frame.caller, frame.call)
        return origin

    @property
    def is_in_entry_frame(self) -> bool:
        return len(self.state.frames) == 1 and self.callee is None

    def site(self) -> variables.Site:
        """The instruction of the user's that is being traced."""
        return next(frame for frame in reversed(self.state.frames) if frame.role is Role.USER).site

    def commit(self) -> None:
        """What the step has done to the heap so far stands, even if CPython has to run it."""
        self.before.heap = self.state.heap
        self.b.begin_operation()

    def spare(self, nanoseconds: int) -> None:
        """Tell the warm-up policy that the latest node replaces this much of a library's code."""
        lasting = (x for x in reversed(self.b.scope.region.nodes) if type(x) is not HazardNote)
        if node := next(lasting, None):
            self.spared[node] += nanoseconds

    def effort(self) -> int:
        self.b.operations += 1  # Asking takes a serial, which must not count as a value.
        return self.feedback.effort

    def check_effort(self, repeated: int = 0) -> None:
        """Tracing that took `repeated` is to be done again, if perhaps more cheaply.

        What is foreseen counts towards the capture's effort. So a stored capture is within a limit
        only if a new trace would be.
        """
        feedback = self.feedback
        feedback.foreseen_effort = max(feedback.foreseen_effort, self.effort() + repeated * 2 // 3)
        if feedback.foreseen_effort > feedback.most_effort:
            raise path_state.OutOfEffort

    def graph_size(self) -> int:
        self.b.operations += 1  # as in `effort`
        return next_serial() - self.first_serial - self.b.operations - self.discarded_values

    # Decisions

    def decide(self, condition: Var) -> bool:
        """The value of a bool on this path. The step is traced once for each, if it has to be."""
        if not isinstance(condition, Value):
            return bool(condition)
        known = self.b.truth(condition)
        if known is None and condition.hint is not None and self.is_tracing_a_formula():
            return self.b.guard(condition, "a kernel's function keeps to one branch")
        if known is None:
            raise path_state.Fork(condition)
        return known

    def is_tracing_a_formula(self) -> bool:
        """Code on a `probe` has to be straight, so the graph is specialised on its settings."""
        scopes = self.b.scope.chain() if self.b.offers else ()
        return any(isinstance(node, ir.Probe) for scope in scopes for node in scope.region.nodes)

    def tag_is(self, union: Union, position: int) -> Value:
        return self.b.scalar("equal", [union.tag, self.b.const(position)], PY_BOOL)

    def possible_members(self, union: Union) -> list[int]:
        """The members that no fork on the way to the builder's scope has excluded."""
        positions = []
        for position in range(len(union.members)):
            known = self.b.known_tag(union.tag, position)
            if known:
                return [position]
            if known is None:
                positions.append(position)
        return positions

    def holds_for(self, union: Union, test: Callable[[Var], Var]) -> bool:
        """A question about a union's member, which forks only as far as the answers differ."""
        positions = self.possible_members(union)
        wanted = [k for k in positions if self.decide(test(union.members[k]))]
        if len(wanted) == len(positions):
            return True
        if 2 * len(wanted) > len(positions):
            others = (position for position in positions if position not in wanted)
            return not any(self.decide(self.tag_is(union, position)) for position in others)
        return any(self.decide(self.tag_is(union, position)) for position in wanted)

    def narrow(self, var: Var) -> Var:
        """A union's member, if only one is left."""
        if type(var) is Union and len(positions := self.possible_members(var)) == 1:
            return var.members[positions[0]]
        if type(var) is Boxed and (opened := self._opened(var)) is not EMPTY:
            return var if type(member := self.narrow(opened)) is Union else member
        return var

    def _opened(self, boxed: Boxed) -> Var:
        """What unpacking it has given on the way here, or EMPTY."""
        for segment, var in reversed(self.opened.get((boxed.value, boxed.kinds), ())):
            if segment.dominates(self.b.segment):
                return var
        return EMPTY

    def boxed_if_tree(self, var: Var) -> Var:
        """Object code reads a tree of tuples from outside as it goes, and guards none of it."""
        known = self.heap_types
        if not (known.is_object_code and type(var) is Outside and is_tree(var.example)):
            return var
        known.sample(known.loose, var.example, var.source)
        record = known.record(known.loose, self.inputs.class_of(var), len(var.example))
        assert record is not None
        return Boxed(Kinds([record]), self.inputs.object_input(var.source))

    def open(self, var: Var) -> Var:
        """Like `narrow`, but it gives a union in place of a boxed object."""
        if type(var := self.narrow(self.boxed_if_tree(var))) is not Boxed:
            return var
        if (opened := self._opened(var)) is EMPTY:
            opened = self._unbox_within_limit(var)
            self.opened.setdefault((var.value, var.kinds), []).append((self.b.segment, opened))
        return self.narrow(opened)

    def _unbox_within_limit(self, boxed: Boxed) -> Var:
        """A tuple that a loop nests has no end, for a step that looks all the way into it."""
        site = self.state.frame.site
        if (depth := self._unboxed_depths.get((boxed.value, site), 0)) > limits.UNBOXED_DEPTH:
            refuse("A tuple is nested too deeply", "limit")
        opened = self.unbox(boxed)
        self._unboxed_depths |= {(leaf, site): depth + 1 for leaf in variables.leaves(opened)}
        return opened

    def choose(self, var: Var) -> Var:
        """A union's member on this path."""
        if type(var := self.open(var)) is Union:
            if var.tag.hint is not None and self.is_tracing_a_formula():
                self.decide(self.tag_is(var, var.tag.hint))
                return var.members[var.tag.hint]
            raise path_state.Fork(self.tag_is(var, self.possible_members(var)[0]))
        return var

    def peek(self, var: Var) -> Var:
        """Like `look`, but it leaves a union as it is."""
        var = self.open(var)
        var = self.inputs.realise(var) if type(var) is Outside else var
        return var.evaluate(self) if isinstance(var, Lazy) else var

    def look(self, var: Var) -> Var:
        """The variable as something that is neither an `Outside` nor a `Union`."""
        return self.peek(self.choose(var))

    def look_as(self, var: Var, kind: type[_Expected]) -> _Expected:
        """Look at a variable that should be of this kind, by the way that it was made."""
        if not isinstance(found := self.look(var), kind):
            refuse(f"A `{self.name_of(found)}` is not compiled here")
        return found

    def is_present(self, var: Var) -> bool:
        var = self.narrow(var)
        if type(var) is Union:
            return not self.holds_for(var, lambda member: not self.is_present(member))
        return self.inputs.is_present(var) if type(var) is Outside else var is not EMPTY

    def class_of(self, var: Var) -> type:
        cls: type | None
        match var := self.choose(var):
            case Outside():
                cls = self.inputs.class_of(var)
            case Value():
                cls = np.ndarray if isinstance(var.type, ArrayType) else var.type.cls
            case Obj():
                cls = var.python_class()
            case variables.Compound():
                cls = var.cls
            case _:
                cls = type(var)
        if cls is None or cls is variables.UnknownClass:
            refuse("The class of this object is not known until the program runs")
        return cls

    def name_of(self, var: Var) -> str:
        """For a message: the name of the variable's class."""
        var = self.look(var)
        if type(var) is Value and not isinstance(var.type, ArrayType):
            return (var.type.cls or object).__name__
        return (var.cls if isinstance(var, Obj) else self.class_of(var)).__name__

    # Constants and sizes

    def prefer_unrolled(self, value: Value) -> None:
        """If the value is a constant once a short loop is unrolled, have that done."""
        indices = {loop.index: loop for loop in self.loops if loop.can_unroll}
        pending, seen, wanted = [value], {value}, []
        while pending and indices:
            value = pending.pop()
            if value in indices:
                wanted.append(indices[value])
            elif value.hint is None:
                if not isinstance(value.node, (ir.Scalar, ir.Polynomial, ir.Table)):
                    return
                pending += set(value.node.args) - seen
                seen.update(value.node.args)
        if wanted:
            raise path_state.NeedsUnrolling(wanted[0])

    def prefer_constant_index(self, position: Size) -> None:
        """A loop that walks through a container is short. One that takes `i % 2` may not be."""
        if self.heap_types.is_object_code:
            return
        if any(loop.index in shapes.free_symbols(position) for loop in self.loops):
            self.prefer_unrolled(self.b.size_value(position))

    def keeps_changing(self, key: Hashable, seen: object) -> bool:
        """Whether a guard on what is seen would only lead to one more recompile."""
        changed = self.inputs.has_changed(key, seen)
        patience = 1 if self.entered_in_loop else limits.PINNED_VARIANTS
        return changed and self.options.recompiles >= patience

    def is_varying_text(self, var: Var) -> TypeGuard[Outside]:
        """Whether it is a string or bytes from outside that the graph should read, and not pin."""
        if type(var) is not Outside or type(var.example) not in (str, bytes):
            return False
        if not self.options.polls or var.source in self.feedback.constant_texts:
            return False
        if var in self.inputs.text_lengths or var in self.inputs.realised:
            return var in self.inputs.text_lengths
        root = var.source
        while isinstance(root, Item):
            root = root.base
        most = limits.OPTION_LETTERS if isinstance(root, Slot) else limits.NAME_LETTERS
        return len(var.example) > most or self.text_keeps_changing(var)

    def text_keeps_changing(self, text: Outside) -> bool:
        return self.keeps_changing((text.source, "text"), text.example[: limits.VIRTUAL_ITEMS])

    def retry_with_constants(self) -> None:
        """Before a break: a short string that has been read as data may be needed as a constant."""
        short = {
            text.source
            for text in self.inputs.text_lengths
            if len(text.example) <= limits.FORCED_UNROLLED_COUNT
            if not self.text_keeps_changing(text)
        }
        if not short <= self.feedback.constant_texts:
            self.feedback.constant_texts |= short
            raise path_state.Retrace

    def constant(self, var: Var, why: str) -> Any:
        """An immutable variable's Python value, which guards then pin."""
        var = self.look(var)
        if variables.is_atom(var):
            return var
        if type(var) is tuple:
            return tuple(self.constant(item, why) for item in var)
        if type(var) is slice:
            return slice(*self.constant(variables.children(var), why))
        if isinstance(var, variables.Compound) and var.is_foldable:
            made = var.construction()
            return self.fold(made.function, *self.constant(made.args, why))
        if type(var) is Value and var.is_scalar:
            program, offset = self.site()
            if var.hint is None:
                self.prefer_unrolled(var)
            elif self.keeps_changing((program.code, offset, why), repr(var.hint)):
                refuse(f"{why[0].upper()}{why[1:]} keeps changing", "data-dependent-value")
            return self.b.static(var, why)
        refuse(f"{why[0].upper()}{why[1:]} is a `{self.name_of(var)}`, not a constant")

    def assumed(self, function: Callable[..., Any], *args: Any) -> Any:
        """A result that depends on the process, which a stored capture has to check again."""
        self.assumptions.append(Assumption(function, args, outcome := self.fold(function, *args)))
        return outcome

    @staticmethod
    def fold(function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Any:
        """Call a pure function of Python's on constants now."""
        try:
            return function(*args, **kwargs)
        except Exception as error:
            reraise_interrupt(error)
            will_raise(f"{type(error).__name__}: {error}")

    def size(self, var: Var) -> Size:
        """What `operator.index` gives."""
        var = self.look(var)
        if variables.is_array(var) and not var.shape and var.dtype.kind in "iu":
            var = self.b.load(var, ())
        if type(var) is Value and var.is_scalar:
            if var.dtype.kind in "iu" or var.type == PY_BOOL:
                size = self.b.size(var)
                if var.dtype == np.uint64:
                    self.expect("greater_equal", size, 0, "an index fits in int64")
                return size
        elif isinstance(var, int | np.integer) and shapes.fits_int64(int(var)):
            return int(var)
        if var is None:
            will_raise("None is used as an index or a count")
        refuse(f"A `{self.name_of(var)}` is used as an index or a count", "unsupported-argument")

    def integer(self, size: Size) -> Var:
        return variables.plain(self.b.size_value(self.b.size(size)))

    def value(self, scalar: Var) -> Value:
        """The inverse of `plain`."""
        return scalar if isinstance(scalar, Value) else self.b.const(scalar)

    def expect(self, comparison: str, a: Size, b: Size, why: str) -> None:
        """Check a relation between two sizes."""
        self.b.check(self.b.compare(comparison, a, b), why)

    def is_short(self, count: Size) -> bool:
        """Whether a loop of this many iterations could be unrolled."""
        most = limits.SELECTED_ITEMS if shapes.free_symbols(count) else limits.FORCED_UNROLLED_COUNT
        return (hint := self.b.hint(count)) is not None and hint <= most

    # Objects

    def birth(self) -> tuple[variables.Site, ...]:
        return tuple(frame.site for frame in self.state.frames)

    def new(self, obj: AnyObj, contents: variables.Contents) -> AnyObj:
        obj.site, obj.birth = self.site(), self.birth()
        self.classes_made.add(obj.cls)
        self.update(obj, contents)
        return obj

    def contents(self, obj: Obj, state: State | None = None) -> variables.Contents:
        found = (state or self.state).heap.get(obj) or self.initial.get(obj)
        return found or (_NOTHING_APPENDED if obj.cls is list else _NO_FIELDS)

    def update(self, obj: Obj, contents: variables.Contents) -> None:
        self.state.heap = {**self.state.heap, obj: contents}
        if obj.source is not None:
            self.inputs.mutated.add(obj.cls)

    def fields(self, obj: Obj) -> Mapping[Any, Var]:
        contents = self.contents(obj)
        if not isinstance(contents, variables.Fields):
            if self.heap_types.make_real(obj.cls, obj.birth):
                raise path_state.Retrace
            refuse(f"This `{obj.cls.__name__}` has been put in a list that grows in a loop")
        return contents.table

    def initial_field(self, obj: Obj, key: Any) -> Var:
        if obj.source is None:
            return EMPTY
        if (obj, key) not in self._initial_fields:
            self._initial_fields[obj, key] = self._outside_field(obj, key)
        return self._initial_fields[obj, key]

    def _outside_field(self, obj: Obj, key: Any) -> Outside:
        if obj.cls is dict or obj.cls is list:
            return self.inputs.item(obj, key)
        entry = class_entry(obj.cls, key)
        if entry is EMPTY or class_entry(type(entry), "__set__") is not EMPTY:
            return self.inputs.attribute(obj, key)
        return self.inputs.item(self.inputs.attribute(obj, "__dict__"), key)  # not the class's

    def field(self, obj: Obj, key: Any) -> Var:
        """A dict's item, an instance's own attribute or a cell's contents. It may be absent."""
        fields = self.fields(obj)
        return fields[key] if key in fields else self.initial_field(obj, key)

    def let_go(self, var: Var) -> None:
        """An outside object loses this item. An exit would drop it too late for a finaliser."""
        if type(var) is Outside and class_entry(cls := type(var.example), "__del__") is not EMPTY:
            refuse(f"A `{cls.__name__}`, which has a finaliser, is removed", "opaque-call")
        if type(var) is Outside and var.example is not EMPTY:
            self.dropped[var.source] = var.example

    def set_field(self, obj: Obj, key: Any, var: Var) -> None:
        if obj.source is not None and key not in self.fields(obj):
            self.let_go(self.initial_field(obj, key))
            if type(key) is str:
                self.written_names[key] = None
        fields = {**self.fields(obj), key: var}
        if var is EMPTY and obj.source is None:
            del fields[key]
        self.update(obj, variables.Fields.of(fields))

    def reachable(self, state: State, roots: list[Var]) -> Iterator[Obj]:
        """Each reference to an object from the roots, or from what they lead to."""
        seen = {obj for obj in state.heap if obj.source is not None}
        pending = [*roots, *(state.heap[obj] for obj in seen)]
        while pending:
            for leaf in variables.leaves(pending.pop()):
                if isinstance(leaf, Obj):
                    yield leaf
                    if leaf not in seen:
                        seen.add(leaf)
                        pending.append(self.contents(leaf, state))
