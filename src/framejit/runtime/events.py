"""Lets the packages above the driver, such as the dumps and `grad`, take part in its compiles."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import field
from typing import TYPE_CHECKING, Any

from framejit.frameeval import _frames
from framejit.structs import mutable

if TYPE_CHECKING:
    from framejit.frameeval.resume.entries import Entry
    from framejit.frameeval.state import BreakSite, Capture, ResumePoint
    from framejit.guards.failures import Failure
    from framejit.ir import Graph
    from framejit.runtime.compile_options import CompileOptions


@mutable
class Compilation:
    """One miss. Its fields are filled in as it goes. It refers to the user's objects."""

    points: tuple[ResumePoint, ...]
    options: CompileOptions
    capture: Capture | None = None
    entry: Entry | None = None
    seconds: dict[str, float] = field(default_factory=dict)  # "trace", "lower", "codegen", "total"
    error: Exception | None = None


class Listener:
    """Override what you need. Each is called with the compile lock held."""

    def compile_started(self, compilation: Compilation) -> None:
        pass

    def stage(self, compilation: Compilation, name: str, product: Any) -> None:
        """What a pass or a back end passed to its `observe`: a graph, or emitted text."""

    def compile_finished(self, compilation: Compilation) -> None:
        """Called after a failure too."""

    def graph_break(self, compilation: Compilation, site: BreakSite) -> None:
        pass

    def recompile(self, compilation: Compilation, failures: list[Failure]) -> None:
        """`failures` has one item for each entry that the continuation already had."""


# Is told that a graph left by `entry.routes[number]`, and for how many nanoseconds it ran.
ExitObserver = Callable[["Entry", int, int], None]

listeners: list[Listener] = []
_exit_observers: list[ExitObserver] = []
before_compile: list[Callable[[], None]] = []  # each may add a listener
after_graph: list[Callable[[str], None]] = []  # each is told where a new graph starts
expansions: list[Callable[[Graph], bool]] = []  # each says whether it has rewritten a new capture


def add_listener(listener: Listener) -> None:
    listeners.append(listener)


def remove_listener(listener: Listener) -> None:
    listeners.remove(listener)


def notify(event: str, *details: Any) -> None:
    for listener in list(listeners):
        getattr(listener, event)(*details)


def add_exit_observer(observer: ExitObserver) -> None:
    _exit_observers.append(observer)
    _install_exit_observers(*_exit_observers)


def remove_exit_observer(observer: ExitObserver) -> None:
    _exit_observers.remove(observer)
    _install_exit_observers(*_exit_observers)


def _install_exit_observers(*observers: ExitObserver) -> None:
    """Calls stay free of Python if there is none."""

    def tell_all(entry: Entry, number: int, nanoseconds: int) -> None:
        for observer in observers:
            observer(entry, number, nanoseconds)

    _frames.set_exit_observer(tell_all if len(observers) > 1 else next(iter(observers), None))
