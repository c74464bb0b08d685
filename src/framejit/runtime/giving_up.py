"""Leaves a continuation to CPython when a limit is reached or a compile fails, and says why.

Nothing of the user's has run at that point, so whatever has gone wrong, CPython can do the work.
"""

from __future__ import annotations

import warnings
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager

from framejit import availability, logs
from framejit.errors import CompileWarning, GraphBreakError, LibraryError, UsageError
from framejit.float_errors.kinds import EVERY_KIND, WARNINGS_RAISE
from framejit.frameeval import _frames
from framejit.frameeval.resume.continuations import Continuation
from framejit.frameeval.tiering.compile_time import OutOfTime
from framejit.frameeval.tiering.policy import PutOff
from framejit.guards.failures import Failure
from framejit.installation import OWN_FILES
from framejit.ir import Unsupported
from framejit.options import config
from framejit.runtime.code_caches import CodeCache
from framejit.runtime.counters import counters
from framejit.signals import reraise_interrupt


def stop_compiling(
    continuation: Continuation[CodeCache],
    limit: str,
    failures: list[Failure],
    caught: bool,
) -> None:
    message = (
        f"framejit has reached its {limit} of {getattr(config, limit)} "
        f"for {describe(continuation)}."
    )
    if failures:
        ((subject, _),) = Counter(each.subject for each in reversed(failures)).most_common(1)
        latest = [each for each in failures if each.subject == subject][-1]
        message += f"\n  The guard that kept failing: {latest}."
    message += (
        "\n  What is compiled stays in use, and other inputs run in CPython. Keep that value out "
        f"of the function, or raise FRAMEJIT_{limit.upper()}. FRAMEJIT_LOGS=recompiles says more."
    )
    if continuation.owner.options.fullgraph and continuation.is_start:
        raise UsageError(f"fullgraph=True allows no call to run in CPython, but {message}")
    continuation.closed = True
    logs.log("recompiles", message)
    # Nobody asked for a frame that the hook caught to be compiled, or misses a graph with no work.
    if not caught and (
        continuation.is_start or not failures or any(e.is_counted for e in continuation.entries)
    ):
        _warn_once(continuation, "limit", message)


def leave_to_cpython(continuation: Continuation[CodeCache], reason: str) -> None:
    continuation.closed = True
    logs.log("graph_breaks", f"{describe(continuation)} runs in CPython: {reason}")


@contextmanager
def contained(continuation: Continuation[CodeCache]) -> Iterator[None]:
    try:
        yield
    except PutOff as reason:
        logs.log("warmup", f"{describe(continuation)} stays in CPython for now: {reason}")
    except OutOfTime as reason:
        message = f"{describe(continuation)} runs in CPython: {reason}"
        if continuation.owner.options.fullgraph:
            raise GraphBreakError(f"fullgraph=True cannot hold. {message}") from None
        continuation.closed = True
        logs.log("graph_breaks", message)
        _warn_once(continuation, "time", message)
    except Unsupported as refusal:
        if continuation.owner.options.fullgraph:
            raise GraphBreakError(
                f"{describe(continuation)} cannot be compiled: {refusal}"
            ) from None
        leave_to_cpython(continuation, str(refusal))
    except LibraryError as error:
        continuation.closed = True
        availability.run_plain(availability.cannot_load(error))
    except Exception as error:
        reraise_interrupt(error)
        if isinstance(error, UsageError | CompileWarning):
            raise
        counters.internal_errors += 1
        if config.strict:
            raise
        continuation.closed = True
        message = (
            f"framejit failed to compile {describe(continuation)}, which runs in CPython instead: "
            f"{type(error).__name__}: {error}\n  Set FRAMEJIT_STRICT=1 to see the traceback."
        )
        _warn_once(continuation, "fault", message)


def describe(continuation: Continuation[CodeCache]) -> str:
    points = [p for p in continuation.points if not p.code.co_filename.startswith(OWN_FILES)]
    return ", called from ".join(
        f"{point.code.co_qualname} at {point.code.co_filename}:{point.line}"
        for point in reversed(points or continuation.points)
    )


def _warn_once(continuation: Continuation[CodeCache], kind: str, message: str) -> None:
    if kind not in continuation.owner.warnings:
        continuation.owner.warnings.add(kind)
        point = continuation.points[-1]
        where = CompileWarning, point.code.co_filename, point.line
        try:
            warnings.warn_explicit(message, *where)
        except CompileWarning:
            # `-W error` is there for the program's own warnings, and the program has not failed.
            strictness = _frames.strictness(None)
            if not (strictness & WARNINGS_RAISE and strictness & EVERY_KIND):
                raise
            warnings.showwarning(message, *where)
