"""Gives NumPy's floating-point warnings for a graph that has raised a status flag.

Two things cost time: saving what a graph overwrites, in case it raises a flag, and searches that
show the user nothing new. Each has an allowance, and beyond that a small share of the graph's own
time. The clock may decide this, since no result depends on it.
"""

from __future__ import annotations

import contextlib
import functools
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np

from framejit import ir
from framejit.float_errors.blame import are_finite, blamed
from framejit.float_errors.replicas import GraphEffects, Saved
from framejit.float_errors.warning import warn
from framejit.frameeval import _frames
from framejit.frameeval.resume.entries import Entry
from framejit.frameeval.state import Capture, ExitKind
from framejit.frameeval.tiering import compile_time
from framejit.ir import Graph, Origin
from framejit.locks import compile_lock
from framejit.options import config
from framejit.runtime import backends
from framejit.runtime.compile_options import CompileOptions
from framejit.runtime.counters import counters
from framejit.runtime.environment import Modes
from framejit.signals import reraise_interrupt

if TYPE_CHECKING:
    from framejit.float_errors.shadows import Shadow

_SHARE = 0.02
_SAVING_SECONDS, _SAVED_CALLS = 0.001, 3  # the allowance for saving is whichever lasts longer
_MOST_SAVED_BYTES = 8 << 20  # until there has been an error, so as not to raise the peak of memory
_MOST_SCANNED_BYTES = 8 << 20  # a longer look for NaNs is free only beside the first compile
_SEARCHING_SECONDS = 0.005
_PATIENCE_SECONDS = 0.001  # with a loop that only repeats its errors
# Whoever asks to see every repeat gets this times the patience, and its square times the allowance.
_EAGERNESS = 10
_INTERPRETED_SECONDS, _INTERPRETED_ELEMENTS = 0.03, 1 << 18  # of a shadow, before it is compiled
_SHORTEST_CALL = 1e-6


def watched(function: Callable[..., Any], capture: Capture, options: CompileOptions) -> Any:
    """The function itself, if nothing in its graph could warn."""
    hazards = [node.hazard for node, _ in capture.hazards.placed]
    if not any(hazard.warns | hazard.inherits for hazard in hazards):
        return function
    if function is capture.graph:
        function = functools.partial(interpreted, capture.graph)
    elif callable(options.backend) or backends.device_of(options) != "cpu":
        return function
    keeper = _Keeper(capture, options)
    watch = _frames.Watch(function, keeper)
    watch.is_timed = keeper.has_loops
    watch.certain = capture.hazards.certain
    watch.unsaved_calls = 0 if keeper.needs_saving else -1
    return watch


def replace_function(entry: Entry, function: Callable[..., Any]) -> None:
    if isinstance(watch := entry.guarded.program.function, _frames.Watch):
        watch.function = function
    else:
        entry.set_function(function)


def interpreted(graph: Graph, *inputs: Any) -> Any:
    """Runs a graph in the interpreter, where NumPy takes the flags, and raises them all anew."""
    outcome = graph(*inputs)
    _frames.raise_flags()
    return outcome


class _Keeper:
    """All that a watch does in Python. It is passed the watch, since a cycle would outlive code."""

    def __init__(self, capture: Capture, options: CompileOptions) -> None:
        self._graph, self._hazards = capture.graph, capture.hazards
        self._options = replace(options, backend="native", device="cpu")
        self._replays = {n for n, exit_ in capture.exits.items() if exit_.kind is ExitKind.REPLAY}
        externs = (x for x in capture.graph.walk_with_functions() if isinstance(x, ir.Extern))
        self._raises = {node.snapshot.exit for node in externs if node.snapshot} - self._replays
        self._calls = {n for n, exit_ in capture.exits.items() if exit_.kind is ExitKind.CALL}
        self._footprint = footprint = GraphEffects(capture.graph)
        self.needs_saving = bool(footprint.consumed or footprint.streams)
        self.has_loops = any(
            isinstance(node, ir.SerialLoop | ir.Invokes) for node in capture.graph.walk()
        )
        self._own = self._inherited = 0
        for node, _ in self._hazards.placed:
            self._own |= node.hazard.warns
            self._inherited |= node.hazard.inherits
        self._shadows: dict[int, Shadow] = {}  # by the kinds that the caller has warn
        self._compiled: dict[Shadow, Callable[..., Any]] = {}
        self._most_saved: float = _MOST_SAVED_BYTES
        self._saving, self._saved_calls = _SAVING_SECONDS, _SAVED_CALLS
        self._owed = 0.0  # for such a look, until the call's own time is known
        self._searching, self._interpreting = _SEARCHING_SECONDS, _INTERPRETED_SECONDS

    def _wanted(self, modes: Modes) -> int:
        return self._own | self._inherited & modes.warned if modes.are_shown else 0

    def save(self, watch: Any, modes: Modes, inputs: Sequence[Any]) -> Saved | bool:
        """What the graph is about to change; or else whether all of that is known to be finite."""
        earned = _SHARE * max(watch.duration * 1e-9, _SHORTEST_CALL / 4)
        if self._owed:
            watch.unsaved_calls, self._owed = int(self._owed / earned), 0.0
            return False
        started, is_long = time.thread_time(), False
        saved: Saved | bool = False
        if self._wanted(modes):
            with contextlib.suppress(MemoryError):
                if (size := self._footprint.bytes_to_save(inputs)) <= self._most_saved:
                    saved = self._footprint.save(inputs)
                else:
                    is_long = size > _MOST_SCANNED_BYTES
                    saved = are_finite([inputs[k] for k in self._footprint.consumed])
        cost = time.thread_time() - started + _SHORTEST_CALL
        self._saved_calls -= 1
        self._saving = min(max(self._saving + earned - cost, -cost), _SAVING_SECONDS)
        if is_long:
            self._owed = cost
        elif self._saving < 0 and self._saved_calls <= 0:
            watch.unsaved_calls = int(cost / earned)
        return saved

    def search(
        self,
        watch: Any,
        flagged: int,
        modes: Modes,
        inputs: Sequence[Any],
        saved: Saved | bool,
        outcome: tuple[Any, ...],
    ) -> None:
        kinds, duration = flagged & self._wanted(modes), max(watch.duration * 1e-9, _SHORTEST_CALL)
        if not kinds:
            return self._calm(watch, modes, flagged, sys.maxsize)
        if outcome[0] in self._calls:
            outcome = outcome[-1][0]
        if isinstance(outcome[-1], BaseException) and outcome[0] not in self._raises:
            return None  # the user has interrupted the call, and will not want to wait for it again
        eagerness = _EAGERNESS if modes.shows_repeats else 1
        # A graph that has left early may have left a loop that never ends by itself.
        limit = 1 + duration * (3 if outcome[0] in self._replays else 50)
        limits = limit, max(_PATIENCE_SECONDS * eagerness, duration / 8)
        try:
            shadow, run = self._prepared(modes.warned, inputs)
            started = time.thread_time()
            found = self._found(shadow, run, kinds, limits, inputs, saved, outcome[0])
        except MemoryError:
            return self._calm(watch, modes, flagged, sys.maxsize)
        cost = time.thread_time() - started
        if run is shadow.graph:
            self._interpreting, cost = self._interpreting - cost, 0
        if sum(warn(*each) for each in found):
            self._most_saved, self._owed = float("inf"), 0.0
            self._saving, self._saved_calls = _SAVING_SECONDS, _SAVED_CALLS
            watch.unsaved_calls = min(watch.unsaved_calls, 0)
            return None
        self._searching -= cost / eagerness**2
        if self._searching < 0:
            self._calm(watch, modes, flagged, int(cost / (_SHARE * duration)))
        return None

    @staticmethod
    def _calm(watch: Any, modes: Modes, kinds: int, calls: int) -> None:
        watch.calm_modes, watch.calm_kinds, watch.calm_calls = modes, kinds, calls

    def _prepared(self, warned: int, inputs: Sequence[Any]) -> tuple[Shadow, Callable[..., Any]]:
        if warned not in self._shadows:
            from framejit.float_errors.shadows import Shadow

            self._shadows[warned] = Shadow(self._graph, self._hazards, self._footprint, warned)
        shadow = self._shadows[warned]
        if shadow not in self._compiled:
            from framejit.compiler.analysis.cost import likely_size

            elements = sum(x.size for x in inputs if type(x) is np.ndarray)
            made = (x for node in self._graph.walk() for x in node.results if x.is_array)
            elements = max([elements, *map(likely_size, made)])
            if self.has_loops or elements > _INTERPRETED_ELEMENTS or self._interpreting < 0:
                self._compiled[shadow] = self._compile(shadow.graph)
        return shadow, self._compiled.get(shadow, shadow.graph)

    def _compile(self, graph: Graph) -> Callable[..., Any]:
        """Failing that, the interpreter does what it can in the time that a search has."""
        if compile_time.of_lowering(graph) > compile_time.limit():
            return graph.__call__
        try:
            with compile_lock:
                return backends.compile_graph(graph, self._options)
        except Exception as error:
            reraise_interrupt(error)
            if config.strict:
                raise
            counters.internal_errors += 1
        return graph.__call__

    def _found(
        self,
        shadow: Shadow,
        run: Callable[..., Any],
        kinds: int,
        limits: tuple[float, float],
        inputs: Sequence[Any],
        saved: Saved | bool,
        exit_: int,
    ) -> list[tuple[int, str, Origin]]:
        from framejit.float_errors.shadows import ErrorLog

        is_exact = isinstance(saved, Saved) or not self.needs_saving
        state = saved if isinstance(saved, Saved) else self._footprint.save(inputs)
        ledger = ErrorLog(shadow, kinds, *limits)
        ledger.search(run, *self._footprint.replicas(inputs, state))
        errors = ledger.unless_replayed(exit_) if exit_ in self._replays else ledger.errors
        found = [(e.kind, e.hazard.name, e.origin) for e in errors if is_exact or e.kind & kinds]
        if ledger.unexplained and not (is_exact and ledger.is_complete):
            written = [inputs[k] for k in self._footprint.changed]
            kept = [x for k, x in enumerate(inputs) if k not in self._footprint.changed]
            were_finite = saved is True and are_finite(kept)
            found += blamed(self._graph, self._hazards, ledger.unexplained, written, were_finite)
        return found
