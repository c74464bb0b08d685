"""What happens when no cached graph fits a call: the policy is asked, and a graph is made."""

from __future__ import annotations

import gc
import sys
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from functools import partial
from typing import Any

from framejit import logs
from framejit.break_reasons import format_break
from framejit.errors import GraphBreakError
from framejit.frameeval import _frames
from framejit.frameeval.resume.continuations import Continuation
from framejit.frameeval.resume.entries import Entry
from framejit.frameeval.state import Abandoned, Capture, ExitKind, ResumePoint, TraceOptions
from framejit.frameeval.tiering import recursion
from framejit.frameeval.tiering.autotuning import gain_of
from framejit.frameeval.tiering.policy import Budget, CountedInvestment, Investment
from framejit.frameeval.tiering.profit import Work
from framejit.guards.conditions import Equals
from framejit.guards.failures import Failure
from framejit.guards.sources import Attribute, Computed, Fixed, Slot
from framejit.interop.device_arrays import is_device_array
from framejit.ir import Stage, verify
from framejit.options import config
from framejit.runtime import backends, events, giving_up, watches
from framejit.runtime.backends import PendingGraph
from framejit.runtime.code_caches import CodeCache, instructions_run_from
from framejit.runtime.compile_options import CompileOptions
from framejit.runtime.counters import counters
from framejit.runtime.events import Compilation
from framejit.runtime.giving_up import describe
from framejit.runtime.stored_captures import Sketch, StoredCapture, stored_capture

# What a continuation's first capture counts towards the accumulated limit if it has little work.
_CHEAP_CAPTURE = 1 / 16
_RETRACES = 3

_compiling = False  # guarded by the compile lock


class _Outdated(AssertionError):
    """Another thread or a signal handler has changed what was being traced, or we have erred."""


def trace(
    points: tuple[ResumePoint, ...],
    slots: tuple[Any, ...],
    options: TraceOptions,
    investment: Investment | None = None,
    may_be_stored: bool = False,
) -> Capture:
    """Raises `PutOff` if the investment does not stretch to it."""
    investment = investment or Investment()
    most_effort = investment.most_effort
    stored = stored_capture(points, slots, options) if may_be_stored else None
    capture: Capture | Abandoned | None = None
    sketching: StoredCapture | None = None
    if stored and not (capture := stored.load(Capture)):
        failure = stored.load(Abandoned)
        capture = failure if failure and failure.effort >= most_effort else None
    if capture is None and stored and (sketch := stored.load(Sketch)):
        if sketch.prospect is None and sketch.effort >= most_effort:
            investment.give_up()
        if sketch.prospect:
            investment.consider(sketch.prospect)
    if capture is None:
        # Importing the tracer takes longer than all the rest of a call that finds its code stored.
        from framejit.frameeval.tracer import compile_frame

        capture = compile_frame(points, slots, options, most_effort)
        if stored and not stored.save(capture):
            sketching = stored
    if isinstance(capture, Abandoned) or capture.effort > most_effort:
        if sketching:
            sketching.sketch(Abandoned(capture.guards, most_effort, capture.survey))
        investment.give_up()
    if options.fullgraph:
        for node in capture.graph.walk():
            exit_ = node.snapshot and capture.exits[node.snapshot.exit]
            if exit_ and exit_.kind is ExitKind.BREAK and exit_.site:
                raise GraphBreakError(
                    f"fullgraph=True allows no break.\n{format_break(exit_.site)}"
                )
    for expand in events.expansions:
        if expand(capture.graph):
            capture.hazards.placed.clear()  # their places have been rewritten
    if sketching:
        sketching.sketch(capture)
    if config.strict:
        verify(capture.graph, Stage.ARRAYS)
    return capture


def handle_miss(
    continuation: Continuation[CodeCache],
    slots: tuple[Any, ...],
    tried: tuple[Any, ...],
    budget: Budget,
) -> None:
    """Add an entry that accepts these slots, or else leave the entries as they are."""
    # A finaliser or a signal handler that interrupts the compiler runs in CPython.
    if _compiling or continuation.entries is not tried:
        return
    if continuation.closed or continuation.is_makeshift:
        return
    cache = continuation.owner
    history = cache.history_of(continuation)
    caught = budget is not cache.budget or budget.waits_for_heat
    investment = Investment()
    if _warms_up(cache.options, slots):
        size = partial(instructions_run_from, continuation)
        investment = CountedInvestment(
            continuation, slots, budget, history.record, not caught, size
        )
        if not investment.is_begun:
            return
    with _compiling_for(continuation):
        # Compiling allocates, and so moves the collector's runs. That must not decide a limit.
        if len(continuation.entries) >= config.recompile_limit and gc.isenabled():
            gc.collect()
        failures = [entry.guarded.failure(slots) for entry in continuation.entries]
        alive = [entry for entry in continuation.entries if not entry.guarded.is_dead]
        if len(alive) >= config.recompile_limit:
            giving_up.stop_compiling(continuation, "recompile_limit", failures, caught)
        elif cache.spent >= config.accumulated_recompile_limit:
            giving_up.stop_compiling(continuation, "accumulated_recompile_limit", failures, caught)
        elif recursion.is_too_deep(continuation.points, cache.recursion_effort):
            giving_up.leave_to_cpython(continuation, "its recursion has been compiled too often")
        else:
            entry = _compile_until_current(continuation, slots, failures, investment)
            continuation.replace_entries([*alive, entry])
            if cache.start and not continuation.is_start:
                cache.start.has_later_entries = True


@contextmanager
def _compiling_for(continuation: Continuation[CodeCache]) -> Iterator[None]:
    global _compiling
    _compiling = True
    try:
        with (
            giving_up.contained(continuation),
            logs.announcing_long_wait(continuation.patcher.code),
        ):
            yield
    finally:
        _compiling = False


def _warms_up(options: CompileOptions, slots: tuple[Any, ...]) -> bool:
    """The counters know only a CPU's work, and some options ask for more than speed."""
    is_usual = options.backend == "native" and not (options.fullgraph or options.at_once)
    is_on_cpu = backends.device_of(options) == "cpu" and not any(map(is_device_array, slots))
    return config.warmup and is_usual and is_on_cpu


def _compile_until_current(*arguments: Any) -> Entry:
    for _ in range(_RETRACES):
        with suppress(_Outdated):
            return _compile(*arguments)
    return _compile(*arguments)


def _compile(
    continuation: Continuation[CodeCache],
    slots: tuple[Any, ...],
    failures: list[Failure],
    investment: Investment,
) -> Entry:
    cache, started = continuation.owner, time.perf_counter()
    options, history = cache.options, cache.history_of(continuation)
    compilation = Compilation(continuation.points, options)
    for prepare in events.before_compile:
        prepare()
    events.notify("compile_started", compilation)
    try:
        # After a failed check there is no call left to refuse.
        fullgraph = options.fullgraph and continuation.is_start
        trace_options = TraceOptions(
            fullgraph,
            options.dynamic,
            options.fastmath,
            history.observations.recall(),
            history.captures,
            history.record.attempts,
            continuation.has_recursed,
            cache.recursion_effort < recursion.MOST_EFFORT,
            backends.device_of(options),
            strictness=_frames.strictness(None),
            one_loop=investment.is_for_one_loop,
            object_ops=options.backend == "native" and backends.device_of(options) == "cpu",
        )
        may_be_stored = options.backend == "native" and not events.listeners
        capture = trace(compilation.points, slots, trace_options, investment, may_be_stored)
        compilation.capture = capture
        compilation.seconds["trace"] = time.perf_counter() - started
        if verdict := investment.approve(capture):
            logs.log("warmup", f"Compiling {describe(continuation)}: {verdict}")
        if failures:
            counters.recompiles += 1
            reasons = "".join(f"\n  graph {n}: {each}" for n, each in enumerate(failures, 1))
            logs.log("recompiles", f"Recompiling {describe(continuation)}:{reasons}")
            events.notify("recompile", compilation, failures)
        history.observations.update(capture.observed)
        history.captures += 1
        cache.recursion_effort += recursion.repeated_effort(compilation.points, capture)
        entry = compilation.entry = _make_entry(
            continuation, slots, compilation, capture, investment.delay
        )
        entry.saving = investment.saving_per_run
        cache.spent += 1 if failures or entry.work is Work.REAL else _CHEAP_CAPTURE
        _report(cache, continuation, compilation, entry)
        return entry
    except Exception as error:
        compilation.error = error
        raise
    finally:
        compilation.seconds["total"] = time.perf_counter() - started
        counters.compile_seconds += compilation.seconds["total"]
        events.notify("compile_finished", compilation)
        del compilation  # or it, the error and this frame would keep the arguments in a cycle


def _make_entry(
    continuation: Continuation[CodeCache],
    slots: tuple[Any, ...],
    compilation: Compilation,
    capture: Capture,
    delay: int,
) -> Entry:
    options = continuation.owner.options
    if options.backend == "native" and options.device is None:
        capture.guards.append(Equals(Attribute(Fixed(config, "config"), "device"), config.device))
    if capture.hazards.heeds_state:
        state = Computed(_frames.strictness, Slot(0, ""), "strictness of np.errstate")
        capture.guards.append(Equals(state, _frames.strictness(None)))
    entry = Entry(continuation, capture)
    inputs = entry.guarded.inputs(slots)
    if inputs is None:
        raise _Outdated(f"a new graph refuses its own call: {entry.guarded.failure(slots)}")
    function: Any = capture.graph
    if entry.is_counted or (entry.work is Work.LIGHT and options.backend == "native"):
        observe = partial(events.notify, "stage", compilation) if events.listeners else None
        # A few scalars between two breaks are no work for a GPU.
        target = options if entry.is_counted else replace(options, device="cpu")
        function = backends.compile_graph(
            capture.graph, target, inputs, observe, compilation.seconds, in_background=delay > 0
        )
        counters.graphs += entry.is_counted
    if entry.work is not Work.NONE or capture.hazards.certain:
        entry.set_function(watches.watched(function, capture, options))
    if delay:
        entry.delay, entry.end_delay = delay, partial(_wait_for_llvm, continuation, function)
    elif continuation.is_start and not entry.breaks and backends.is_plain_cpu(options):
        entry.gain = gain_of(slots, capture, backends.runs_natively)
    return entry


def _wait_for_llvm(
    continuation: Continuation[CodeCache], pending: PendingGraph, entry: Entry
) -> bool:
    """Gives whether the entry can run."""
    with giving_up.contained(continuation), logs.announcing_long_wait(continuation.patcher.code):
        watches.replace_function(entry, pending.result())
        return True
    entry.delay = sys.maxsize
    return False


def _report(
    cache: CodeCache, continuation: Continuation[CodeCache], compilation: Compilation, entry: Entry
) -> None:
    for tell in events.after_graph if entry.is_counted else ():
        tell(describe(continuation))
    for route in entry.breaks:
        if route.site is not None and route.continuation not in cache.breaks:
            cache.breaks.add(route.continuation)
            counters.graph_breaks += 1
            if logs.enabled("graph_breaks"):
                logs.log("graph_breaks", format_break(route.site))
            events.notify("graph_break", compilation, route.site)
    if logs.enabled("guards"):
        conditions = "".join(f"\n  {condition}" for condition in entry.guarded.conditions())
        logs.log("guards", f"The graph for {describe(continuation)} applies if:{conditions}")
