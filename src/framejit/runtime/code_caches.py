"""A code cache is everything compiled for one code object under one set of options."""

from __future__ import annotations

import weakref
from dataclasses import field
from types import CodeType
from typing import Any

from framejit.frameeval.resume.continuations import Continuation, notes_on
from framejit.frameeval.tiering.libraries import wraps_c
from framejit.frameeval.tiering.policy import Budget, Record
from framejit.frameeval.tiering.weights import instructions_in
from framejit.guards.cache import Observations
from framejit.locks import compile_lock
from framejit.runtime.compile_options import CompileOptions
from framejit.structs import mutable

_in_use: weakref.WeakSet[CodeCache] = weakref.WeakSet()


def start_of(
    code: CodeType, options: CompileOptions, budget: Budget | None = None
) -> Continuation[CodeCache]:
    """Called from C, the first time that this code runs under these options."""
    notes = notes_on(code)
    budget = budget or Budget(None if options.fullgraph else options)
    cache = CodeCache(options, notes.starts, budget, _instructions_to_trace(code))
    start = Continuation(cache, None, notes.patcher, {}, 0, 0)
    return notes.starts.setdefault(options, start)


def _instructions_to_trace(code: CodeType) -> int:
    """Code with no file may live only until the collector runs, which must decide nothing.

    SciPy's counts for less, since the tracer has models of much of it.
    """
    if code.co_filename.startswith("<"):
        return 0
    return instructions_in(code) // (4 if wraps_c(code.co_filename) else 1)


@mutable
class History:
    observations: Observations = field(default_factory=Observations)
    captures: int = 0
    record: Record = field(default_factory=Record)


class CodeCache:
    def __init__(
        self,
        options: CompileOptions,
        home: dict[Any, Continuation[Any]],
        budget: Budget,
        instructions: int,
    ) -> None:
        self.options = options
        self.instructions = instructions
        self.budget = budget
        self._home = home
        _in_use.add(self)
        self._start_afresh()

    def _start_afresh(self) -> None:
        self._histories: dict[Continuation[CodeCache], History] = {}
        self.breaks: set[Continuation[CodeCache] | None] = set()
        self.called: dict[Any, dict[Any, Continuation[CodeCache]]] = {}
        self.warnings: set[str] = set()  # the kinds that have been given
        self.spent = 0.0  # of the accumulated limit
        self.recursion_effort = 0  # see `tiering/recursion.py`

    def history_of(self, continuation: Continuation[CodeCache]) -> History:
        return self._histories.setdefault(continuation, History())

    @property
    def start(self) -> Continuation[CodeCache] | None:
        return self._home.get(self.options)

    def forget(self) -> None:
        for continuation in filter(None, [self.start, *self._histories]):
            continuation.forget()
            continuation.has_later_entries = False
            continuation.neighbours.clear()
        self._start_afresh()
        self.budget.refill()
        # The garbage collector cannot see through a code object to a back end that refers to it.
        if callable(self.options.backend):
            self._home.pop(self.options, None)


def instructions_run_from(at: Continuation[CodeCache]) -> int:
    """In its last call or run: its own, and those of each function that was last called then."""
    if not (at.is_start or at.loop_end):
        return 0
    starts = (cache.start for cache in list(_in_use) if cache.options is at.owner.options)
    callees = (x for x in starts if x and x is not at and at.began <= x.began < x.ended <= at.ended)
    own = instructions_in(at.patcher.code, at.offset, at.loop_end or None)
    return own + sum(callee.owner.instructions for callee in callees)


def forget_all() -> None:
    with compile_lock:
        for cache in list(_in_use):
            cache.forget()
