"""A graph's shadow, which does the same work only to tell which hazards had errors.

It takes the graph's inputs, then an `ErrorLog` and the log's `muted` array, and its exits carry no
values. Hazards that follow each other share a word with a bit for each error, so that their
operations still fuse, and Python is called only when a word is not zero.
"""

from __future__ import annotations

import contextlib
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from framejit import ir
from framejit.float_errors.checks import builder_for, or_together
from framejit.float_errors.hazards import Hazard, HazardNote, Hazards
from framejit.float_errors.predicates import apply, errors_of
from framejit.float_errors.replicas import GraphEffects
from framejit.ir import PY_BOOL, PY_INT, Builder, Node, Routine, Snapshot, Value, routines
from framejit.ir.dataflow import contains
from framejit.ir.rewrite import Copier, copy_graph
from framejit.ir.routines import Stream

_STOPPED = 2**20  # the exit of a shadow that has not reached the graph's own
_WORD, _WORD_BITS = PY_INT.dtype, 63
# Iterations between two looks at the clock, in a loop of scalars and in any other.
_SCALAR_TRIPS, _TRIPS = 4096, 16
_MOST_REPORTS = 1000  # after which only new errors are noted


class FloatError(NamedTuple):
    hazard: Hazard
    kind: int
    origin: ir.Origin
    rank: int  # the hazard's place in the graph


class Shadow:
    def __init__(
        self, graph: ir.Graph, hazards: Hazards, effects: GraphEffects, kinds: int
    ) -> None:
        """`kinds` are those that warn in the caller's state."""
        self.words: list[list[FloatError]] = []  # what each bit of each word means
        # For each exit, the rank of the first hazard after it, and whether it is in a loop.
        self.exits: dict[int, tuple[int, bool]] = {}
        self._kinds, self._rank = kinds, 0
        copier = Copier()
        self.graph = copy_graph(graph, copier)
        self.graph.watched, self.graph.is_atomic = [], False
        twins = dict(
            zip(graph.walk_with_functions(), self.graph.walk_with_functions(), strict=True)
        )
        self._unrepeatable = {twins[node] for node in effects.unrepeatable}
        self._before: dict[Node, list[HazardNote]] = {}
        for node, following in hazards.placed:
            self._before.setdefault(twins[following], []).append(copier.node(node))
        # Its first element counts trips. The rest are, for each word, the bits not to report again.
        self.counters = len(hazards.placed) + 1
        self.calls_numpy = any(isinstance(node, ir.Extern) for node in graph.walk())
        # The functions come first, since no exit of the graph's own has CPython repeat a call.
        for part in reversed(self.graph.with_functions):
            self._part, b = part, Builder(part)
            self._log = b.input(ir.OBJECT, "log")
            self._muted = b.input(ir.ArrayType.dense(_WORD, [self.counters]), "muted")
            self._rewrite(part.body, part.is_called, part.is_called)

    def _rewrite(self, region: ir.Region, in_loop: bool, ticks: bool) -> None:
        nodes = region.nodes
        b = builder_for(self._part, region)
        if ticks:
            self._tick(b, nodes)
        word: list[FloatError] = []
        terms: list[Value] = []
        for node in nodes:
            for note in self._before.get(node, ()):
                if len(word) > _WORD_BITS - 3:
                    self._report(b, word, terms)
                self._test(b, note, word, terms)
            if node.snapshot and not isinstance(node, ir.Return):
                self.exits.setdefault(node.snapshot.exit, (self._rank, in_loop))
                node.snapshot = Snapshot(node.snapshot.exit, [])
            if node.regions or node.target or node.snapshot or node in self._unrepeatable:
                self._report(b, word, terms)
            is_loop = isinstance(node, ir.SerialLoop)
            for inner in node.regions:
                is_timed = isinstance(node, ir.Loop) or (is_loop and not in_loop)
                self._rewrite(inner, in_loop or is_loop, is_timed)
            if node in self._unrepeatable:
                stop = Snapshot(_STOPPED, [])
                b.add(ir.Check([b.const(False)], why="no effect is repeated", snapshot=stop))
            if isinstance(node, ir.Invokes) or (isinstance(node, ir.Extern) and node.has_effect):
                self._redirect(node)
            if not isinstance(node, ir.Checkpoint):
                region.nodes.append(node)

    def _redirect(self, node: ir.Extern) -> None:
        routine = node.routine
        if isinstance(node, ir.Invokes):
            node.arguments += [self._log, self._muted]
            writes = *routine.writes, len(node.arguments) - 1
            node.routine = routine.changed(pure=False, writes=writes)
        elif isinstance(routine, routines.Print):
            node.arguments, node.routine = [], Routine("framejit.skip", tuple, (), pure=False)
        elif isinstance(routine, routines.GlobalDraw):
            args = ir.Operand(len(node.arguments)), routine.stream, routine.method, *routine.args
            node.arguments += [self._log]
            draw = Routine("framejit.draw", ErrorLog.draw, args, routine.kwargs, pure=False)
            node.routine = draw.changed(writes=routine.writes)

    def _test(
        self, b: Builder, note: HazardNote, word: list[FloatError], terms: list[Value]
    ) -> None:
        hazard, b.origin = note.hazard, note.origin
        assert note.origin is not None
        for kind, had in errors_of(b, note, hazard.warns | hazard.inherits & self._kinds).items():
            bit = b.const(np.int64(1 << len(word)))
            terms.append(apply(b, "where", had, bit, 0, dtype=_WORD))
            word.append(FloatError(hazard, kind, note.origin, self._rank))
        self._rank += 1

    def _call_if(
        self, b: Builder, condition: Value, method: Callable[..., bool], *args: Value
    ) -> None:
        """The log's method says whether to go on."""

        def call() -> list[Value]:
            operands = routines.in_order(1 + len(args))
            routine = Routine(f"framejit.{method.__name__}", method, operands, pure=False)
            stop = Snapshot(_STOPPED, [])
            (goes_on,) = b.extern(routine, [self._log, *args], [PY_BOOL], stop)
            b.add(ir.Check([goes_on], why="the search goes on", snapshot=stop))
            return []

        b.branch(condition, call, list, rare=True)

    def _report(self, b: Builder, word: list[FloatError], terms: list[Value]) -> None:
        if not word:
            return
        self.words.append(word[:])
        number = len(self.words)
        bits = or_together(b, terms, _WORD)
        heeded = apply(b, "invert", b.load(self._muted, [number]), dtype=_WORD)
        news = b.scalar("bitwise_and", [bits, heeded], PY_INT)
        self._call_if(b, apply(b, "not_equal", news, 0), ErrorLog.note, b.const(number), news)
        word.clear()
        terms.clear()

    def _tick(self, b: Builder, body: list[Node]) -> None:
        """A loop may wait for what only the real run saw, so the log must be able to end it."""
        is_heavy = any(contains(node, ir.NewArray, ir.Store, ir.SerialLoop) for node in body)
        trips = apply(b, "add", b.load(self._muted, [0]), 1, dtype=_WORD)
        b.put(self._muted, [0], trips)
        period = _TRIPS if is_heavy else _SCALAR_TRIPS
        phase = apply(b, "bitwise_and", trips, period - 1, dtype=_WORD)
        self._call_if(b, apply(b, "equal", phase, 0), ErrorLog.has_time)


class ErrorLog:
    """The errors that one run of a shadow finds, in order."""

    def __init__(self, shadow: Shadow, flagged: int, limit: float, patience: float) -> None:
        """It stops after `limit` seconds. Once it has found each kind that is `flagged`, it stops
        sooner: when errors have merely repeated for `patience` seconds."""
        self.errors: list[FloatError] = []
        self.muted = np.zeros(shadow.counters, _WORD)
        self.unexplained, self.is_complete = flagged, False
        self._shadow, self._limit, self._patience = shadow, limit, patience
        self._seen: dict[int, int] = {}
        self._repeats = 0

    def search(
        self, run: Callable[..., Any], inputs: list[Any], streams: dict[Stream, Any]
    ) -> None:
        """`run` is the shadow's function, and `streams` stand in for the global generators."""
        self._streams, self._last_news = streams, time.thread_time()
        self._deadline = self._last_news + self._limit
        with np.errstate(all="ignore") if self._shadow.calls_numpy else contextlib.nullcontext():
            ended = run(*inputs, self, self.muted) or (_STOPPED,)
        if isinstance(chain := ended[-1], list):  # it has left from a function
            ended = chain[0]
        if isinstance(ended[-1], BaseException) and ended[0] == _STOPPED:
            raise ended[-1]  # a signal handler's, which ran while the log was called
        self.is_complete = ended[0] != _STOPPED

    def note(self, number: int, bits: int) -> bool:
        seen = self._seen.get(number, 0)
        self._seen[number] = seen | bits
        found = [error for k, error in enumerate(self._shadow.words[number - 1]) if bits >> k & 1]
        self.errors += found
        self._repeats += 1
        if bits & ~seen:
            self._last_news, self._repeats = time.thread_time(), 0
            for error in found:
                self.unexplained &= ~error.kind
        if len(self.errors) >= _MOST_REPORTS:
            self.muted[number] = seen | bits
        return self.has_time()

    def has_time(self) -> bool:
        now = time.thread_time()
        is_repeating = self._repeats >= _TRIPS or len(self.errors) >= _MOST_REPORTS
        if is_repeating and not self.unexplained and now - self._last_news > self._patience:
            return False
        return now < self._deadline

    def draw(self, stream: Stream, name: str, /, *args: Any, **kwargs: Any) -> Any:
        return getattr(self._streams[stream], name)(*args, **kwargs)

    def unless_replayed(self, exit_: int) -> list[FloatError]:
        """The errors that CPython will not meet again when it replays from this exit."""
        rank, in_loop = self._shadow.exits.get(exit_, (0, True))
        if not in_loop:
            return [x for x in self.errors if x.rank < rank and x.hazard.resume != exit_]
        errors, again = self.errors[:], set()
        while errors and errors[-1].hazard.resume == exit_ and errors[-1] not in again:
            again.add(errors.pop())
        return errors
