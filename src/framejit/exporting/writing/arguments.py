"""Telling what a capture read from the arguments, which stays variable, from all that is frozen."""

from __future__ import annotations

from collections.abc import Container, Iterator, Sequence
from typing import Any

from framejit.errors import ExportError
from framejit.exporting import layouts
from framejit.exporting.constraints import Constraint, class_name, layout_of, name_of
from framejit.exporting.paths import ArgumentPath
from framejit.guards import conditions as guards
from framejit.guards.program import fetch
from framejit.guards.sources import EMPTY, Attribute, Computed, Item, Slot, Source, describe
from framejit.ir import literals

ARGUMENTS_SLOT = 1


class ExampleArguments:
    """For a frame whose only parameter is `*args`."""

    def __init__(self, slots: tuple[Any, ...], names: Sequence[str]) -> None:
        self.slots, self.names = slots, names
        self.data = bytearray()

    def path(self, source: Source) -> ArgumentPath | None:
        match source:
            case Item(Slot(index), int(position)) if index == ARGUMENTS_SLOT:
                return ArgumentPath(position, self.names[position])
            case Item(Attribute(base, "__dict__"), str(name)) | Attribute(base, name):
                outer = None if name.startswith("__") else self.path(base)
                return outer and outer.then("attribute", name)
            case Item(base, key):
                outer = self.path(base)
                return outer and outer.then("item", key)
        return None

    def title(self, source: Source) -> str:
        return str(self.path(source) or describe(source))

    def example(self, source: Source) -> Any:
        """Or `EMPTY`."""
        return fetch(self.slots, [source])[0]

    def layout(self, array: layouts.Array) -> dict[str, Any]:
        strides = layouts.element_strides(array)
        return {"dtype": array.dtype.name, "shape": list(array.shape), "strides": strides}

    def freeze(self, array: layouts.Array) -> dict[str, Any]:
        self.data += bytes(-len(self.data) % 64)
        entry: dict[str, Any] = self.layout(array) | {"offset": len(self.data)}
        self.data += layouts.memory_holding(array, entry["strides"]).tobytes()
        return entry

    def constraints(
        self, conditions: Sequence[guards.Guard], inputs: Sequence[Source]
    ) -> list[Any]:
        """The guards on the arguments, less those that the types of the graph's inputs express."""
        found = []
        for guard in conditions:
            try:
                found += [each.encode() for each in self._constraints(guard, inputs)]
            except literals.NotLiteral as what:
                subject = self.title(getattr(guard, "source", Slot(0, "an argument")))
                message = f"{subject}: a saved program cannot compare with {what}."
                raise ExportError(message) from None
        return found

    def layout_constraints(
        self, conditions: Sequence[guards.Guard], names: Container[str | None]
    ) -> list[Any]:
        """That the arguments behind the inputs of these names are laid out as their examples."""
        return [
            Constraint(path, *layout_of(each.type, self.example(each.source))).encode()
            for each in conditions
            if isinstance(each, guards.IsArray) and describe(each.source) in names
            if (path := self.path(each.source))
        ]

    def _constraints(self, guard: guards.Guard, inputs: Sequence[Source]) -> Iterator[Constraint]:
        if isinstance(guard, guards.Distinct):
            paths = [path for path in map(self.path, guard.sources) if path]
            for k, later in enumerate(paths):
                yield from (Constraint(later, "distinct", earlier) for earlier in paths[:k])
            return
        source, path = guard.source, self.path(guard.source)
        if isinstance(guard, guards.SameObject):
            if (other := self.path(guard.other)) and path:
                yield Constraint(path, "same" if guard.same else "distinct", other)
            elif guard.same and (path or other):
                raise ExportError(
                    f"{path or other}: the example is the same object as "
                    f"`{describe(guard.other if path else source)}`, which the function also "
                    "reads and which is frozen. Export with a copy of it."
                )
        elif isinstance(source, Attribute) and source.name == "__code__":
            if (function := self.path(source.base)) and isinstance(guard, guards.Is):
                yield Constraint(function, "named", name_of(guard.expected))
        elif isinstance(source, Computed) and (iterator := self.path(source.base)):
            raise ExportError(f"{iterator}: a saved program cannot take an iterator.")
        elif path and (kind := self._kind(guard, source in inputs)):
            yield Constraint(path, *kind)

    @staticmethod
    def _kind(guard: guards.Guard, is_input: bool) -> tuple[str, Any] | None:
        match guard:
            case guards.HasType(_, cls):
                # An instance of the user's class is known by its attributes alone.
                for container in (tuple, list, dict):
                    if issubclass(cls, container):
                        return "type", container.__name__
                is_known = cls.__module__.partition(".")[0] in ("builtins", "numpy", "ml_dtypes")
                return ("type", class_name(cls)) if is_known else ("present", True)
            case guards.Is(Item(Attribute(_, "__dict__")), expected) if expected is EMPTY:
                return None  # It says that no attribute hides a method, and methods are frozen.
            case guards.Is(_, expected) if expected is EMPTY:
                return "present", False
            case guards.Is(_, expected) | guards.Equals(_, expected):
                try:
                    literals.encode(expected)
                except literals.NotLiteral:
                    if isinstance(expected, bytes | frozenset):
                        raise
                    return "named", name_of(expected)
                return "equals", expected
            case guards.IsPresent():
                return "present", True
            case guards.IsIntWithin() if not is_input:
                return "type", "int"
            case guards.HasLength(_, length):
                return "length", length
            case guards.HasKeys(_, keys):
                return "keys", keys
            case guards.IsArray(_, type_) if not is_input:
                # Its elements are not read, but the graph may rely on its shape and dtype.
                sizes = tuple(n if isinstance(n, int) else None for n in type_.shape)
                return "array", (type_.dtype, sizes)
            case guards.Satisfies(_, _, description):
                raise literals.NotLiteral(f"a value that {description}")
        return None
