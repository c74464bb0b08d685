"""What a cache remembers besides the compiled code, in forms that keep no user object alive."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from framejit.guards import _dispatch
from framejit.guards.failures import Failure, Prologue, expectation, finding
from framejit.guards.program import GuardProgramBuilder
from framejit.guards.sources import EMPTY, Fixed, Slot, Source
from framejit.ir import Graph


class GuardedGraph:
    """A program for the C evaluator, and the means to say why it refused a call."""

    def __init__(
        self,
        builder: GuardProgramBuilder,
        graph: Graph,
        inputs: Sequence[int],
        constants: Sequence[Any],
        exits: Sequence[Any],
    ) -> None:
        self._inputs = tuple(inputs)
        self.program = _dispatch.GuardProgram(
            builder.slot_count, tuple(builder.steps), self._inputs, tuple(constants), tuple(exits)
        )
        self._prologue = Prologue(graph)
        self._weak_objects = list(builder.pinned.values())
        self._tests = {
            step: (type(guard), builder.steps[step][1], *expectation(guard))
            for step, guard in builder.guard_at.items()
        }

    @property
    def is_dead(self) -> bool:
        """Whether an object that it was compiled for is gone, so that it can never apply again."""
        return any(reference() is None for reference in self._weak_objects)

    def conditions(self) -> list[str]:
        tests = [f"`{subject}` is {expected}" for _, _, subject, expected in self._tests.values()]
        return tests + self._prologue.conditions()

    def inputs(self, slots: tuple[Any, ...]) -> list[Any] | None:
        """The graph's inputs, or None if a guard outside its prologue fails."""
        step, registers = self.program.inspect(slots)
        return [registers[register] for register in self._inputs] if step is None else None

    def failure(self, slots: tuple[Any, ...]) -> Failure:
        step, registers = self.program.inspect(slots)
        if step is None:
            return self._prologue.failure([registers[register] for register in self._inputs])
        kind, register, subject, expected = self._tests[min(s for s in self._tests if s >= step)]
        value = registers[register] if register < len(registers) else EMPTY
        return Failure(subject, expected, finding(kind, value))


class Observations:
    """The tracer's notes from earlier captures at one place, by source."""

    def __init__(self) -> None:
        self._notes: dict[Source, Any] = {}

    def update(self, notes: Mapping[Source, Any]) -> None:
        self._notes = {
            _with_root(source, _weakened): note
            for source, note in {**self.recall(), **notes}.items()
        }

    def recall(self) -> dict[Source, Any]:
        return {_with_root(source, _strengthened): note for source, note in self._notes.items()}


class _WeakRoot(weakref.ref[object]):
    pass


def _weakened(value: Any) -> Any:
    try:
        return _WeakRoot(value)
    except TypeError:
        return value


def _strengthened(value: Any) -> Any:
    return value() if type(value) is _WeakRoot else value


def _with_root(source: Any, change: Callable[[Any], Any]) -> Any:
    """A source, or a tuple with some in it, with the `Fixed` objects at their roots changed."""
    if type(source) is tuple:
        return tuple(_with_root(item, change) for item in source)
    if isinstance(source, Fixed):
        return Fixed(change(source.value), source.name)
    if isinstance(source, Slot) or not isinstance(source, Source):
        return source
    parts = {field.name: getattr(source, field.name) for field in dataclasses.fields(source)}
    return type(source)(**{name: _with_root(part, change) for name, part in parts.items()})
