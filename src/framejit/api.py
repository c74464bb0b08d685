"""The core of the public surface. The compiler itself is not imported until a call needs it."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Literal, TypeVar, overload

from framejit.frameeval import _frames
from framejit.options import config
from framejit.runtime import events
from framejit.runtime.compile_options import DEFAULT_OPTIONS, Backend, CompileOptions
from framejit.runtime.counters import counters
from framejit.runtime.dynamo import without_dynamo
from framejit.runtime.functions import CompiledFunction, DisabledFunction
from framejit.runtime.stats import Stats

if TYPE_CHECKING:
    from framejit.runtime.captured import Captured

Function = TypeVar("Function", bound=Callable[..., Any])
Mode = Literal["default", "reduce-overhead"]


def _follow_compile() -> None:
    if config.dump_dir or config.logs:
        from framejit.diagnostics.dumps import follow_next_compile

        follow_next_compile()


events.before_compile.append(_follow_compile)


@overload
def compile(
    fn: Function,
    *,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    device: str | None = ...,
    backend: Backend = ...,
    mode: Mode | None = ...,
    fastmath: bool = ...,
) -> Function: ...


@overload
def compile(
    fn: None = None,
    *,
    fullgraph: bool = ...,
    dynamic: bool | None = ...,
    device: str | None = ...,
    backend: Backend = ...,
    mode: Mode | None = ...,
    fastmath: bool = ...,
) -> Callable[[Function], Function]: ...


def compile(
    fn: Any = None,
    *,
    fullgraph: bool = False,
    dynamic: bool | None = None,
    device: str | None = None,
    backend: Backend = "native",
    mode: Mode | None = None,
    fastmath: bool = False,
) -> Any:
    """Make a function fast. It behaves as before; whatever cannot be compiled runs in CPython.

    Use it as `@compile`, as `@compile(fastmath=True)`, or as `compile(fn)` on any callable.

    Args:
        fullgraph: Raise at the first graph break, with its line, cause and remedy.
        dynamic: True compiles for any sizes at once, and False anew for each. By default a size
            becomes symbolic once it has changed, as a large array's short inner axis always does.
        device: Where kernels run, such as "cpu" or "cuda". The default is `config.device`.
        backend: "native", "eager" (the graph's interpreter), or a function that takes the graph,
            and optionally its example inputs, and returns a callable that behaves like it.
        mode: "reduce-overhead" replays a GPU's launches as a whole.
        fastmath: Allow fused multiply-add, reassociation, wider float16 intermediates, and TF32
            on a GPU.
    """
    options = CompileOptions.of(fullgraph, dynamic, device, backend, mode, fastmath)

    def decorate(fn: Any) -> Any:
        if isinstance(fn, staticmethod | classmethod):
            return type(fn)(decorate(fn.__func__))
        _require_callable(fn, "compile")
        if isinstance(fn, DisabledFunction):
            return fn
        if fullgraph and _is_resumable(fn):
            raise TypeError(
                f"fullgraph=True cannot hold for {fn!r}: a generator or coroutine runs in CPython. "
                "Compile the functions that it calls instead."
            )
        if config.compare:
            from framejit.diagnostics.comparison import ComparedFunction

            return ComparedFunction(_original(fn), options)
        return CompiledFunction(_original(fn), options)

    return decorate if fn is None else decorate(fn)


@overload
def disable(fn: Function) -> Function: ...


@overload
def disable(fn: None = None) -> Callable[[Function], Function]: ...


def disable(fn: Any = None) -> Any:
    """Keep a function in CPython, with everything that it calls but is not itself decorated."""
    if fn is None:
        return disable
    if isinstance(fn, staticmethod | classmethod):
        return type(fn)(disable(fn.__func__))
    _require_callable(fn, "disable")
    return DisabledFunction(_original(fn), None)


def _require_callable(fn: object, name: str) -> None:
    if not callable(fn):
        advice = "Put @property above it." if isinstance(fn, property) else "Pass it uncalled."
        raise TypeError(f"framejit.{name} needs a function, not {type(fn).__name__}. {advice}")


def _original(fn: Any) -> Any:
    return fn.__framejit_original__ if isinstance(fn, _frames.Function) else fn


def _is_resumable(fn: object) -> bool:
    tests = inspect.isgeneratorfunction, inspect.iscoroutinefunction, inspect.isasyncgenfunction
    return any(test(fn) for test in tests)


@without_dynamo
def capture(fn: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Captured:
    """The first graph of a call, with its guards. The call is not made, and nothing is cached."""
    from framejit.runtime.captured import Captured

    _require_callable(fn, "capture")
    options = fn.__framejit_options__ if isinstance(fn, CompiledFunction) else DEFAULT_OPTIONS
    compiled = CompiledFunction(_original(fn), options)
    if _is_resumable(fn):
        raise TypeError(f"{fn!r} is a generator or coroutine, which has no graph of its own")
    slots = compiled.__framejit_bind__(*args, **kwargs)
    if slots is None:
        inspect.signature(fn).bind(*args, **kwargs)
        raise TypeError(f"the arguments do not fit {fn!r}")
    return Captured(slots, options)


def stats() -> Stats:
    """What has been compiled, and how often it was left, since the start or the last `reset`."""
    return counters.snapshot()


def reset() -> None:
    """Clear the counters and the caches in memory. The disk cache stays."""
    from framejit.runtime.code_caches import forget_all

    forget_all()
    counters.reset()
    if native := sys.modules.get("framejit.codegen_cpp._runtime"):
        native.trim()
    if gpus := sys.modules.get("framejit.codegen_gpu"):
        gpus.release_memory()
