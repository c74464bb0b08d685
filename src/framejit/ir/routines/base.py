"""What every routine declares, and the traits for which passes ask."""

from __future__ import annotations

import enum
from collections.abc import Callable
from typing import Any, Self

from framejit.ir.nesting import mapped
from framejit.structs import Struct


class Operand(Struct, eq=True):
    """Where an `extern` node's operand goes among its routine's arguments."""

    position: int


def in_order(count: int) -> tuple[Operand, ...]:
    """The arguments of a routine that takes its node's operands as they are."""
    return tuple(map(Operand, range(count)))


class Fence(enum.IntEnum):
    """The memory whose accesses a call orders against those of other processes."""

    NONE = 0
    MAPPED = 1  # what NumPy did not allocate, such as a shared window
    ALL = 2


class Routine:
    """A call that stays in the graph: `function(*args, **kwargs)`, with operands filled in.

    The node has no result (the return value is dropped), one, or one per item of the returned
    tuple. Array results are new memory.

    A pure routine may be dropped, merged or run again. If it raises, or returns anything but the
    results' types, the node leaves as a failed `check` does and CPython runs it again. An impure
    one runs exactly once, in order, and must return its results' types. If it raises, the node
    leaves by its snapshot with the exception after the snapshot's values, unless it `replays`.
    """

    pure = True
    is_repeatable = (
        False  # whether equal operands give equal results, so that one call serves a loop
    )
    replays = False  # whether an impure one fails only before its effect, and so as a pure one does
    writes: tuple[int, ...] = ()  # the operands that an impure routine writes into
    keeps = False  # whether it may keep a reference to an operand, as `list.append` does
    only_holds = False  # whether it passes references around, and looks at no array's elements
    fence = Fence.NONE  # the tracer adds those arrays to its operands and `writes`
    is_brief = False  # of a C function: whether it is too quick to release the GIL for
    # If the CPU runs it with no Python call: the nanoseconds that this saves, and that it takes.
    native_times: tuple[int, int] | None = None
    hides_float_errors = False  # whether a back end may run it without reporting those
    # For a function that may return views, gaps or nested results: given its result and the
    # operands, this makes them flat, gapless and new. A result that plainly is may skip it.
    renew: Callable[..., Any] | None = None

    def __init__(
        self,
        name: str,
        function: Callable[..., Any],
        args: tuple[Any, ...],
        kwargs: dict[str, Any] | None = None,
        **attributes: Any,
    ) -> None:
        self.name, self.function = name, function
        # Constants and `Operand`s, in any nesting of tuples, lists, dicts and slices.
        self.args, self.kwargs = args, kwargs or {}
        for attribute, value in attributes.items():
            declared = (getattr(cls, "__annotations__", ()) for cls in type(self).__mro__)
            if not (hasattr(self, attribute) or any(attribute in names for names in declared)):
                raise TypeError(f"{type(self).__name__} declares no `{attribute}`")
            setattr(self, attribute, value)

    def changed(self, **changes: Any) -> Self:
        """Nodes share routines, so none is changed in place."""
        return type(self)(**(vars(self) | changes))

    def __call__(self, *operands: Any) -> Any:
        def filled(item: Any) -> Any:
            return operands[item.position] if type(item) is Operand else item

        returned = self.function(*mapped(filled, self.args), **mapped(filled, self.kwargs))
        return self.renew(returned, *operands) if self.renew else returned

    def __repr__(self) -> str:
        return f"<{type(self).__name__} {self.name}>"


class Subroutine(Routine):
    """The effects of a `call`. It is the one routine that Python cannot run."""

    pure, keeps = False, True

    def __init__(self, name: str, writes: tuple[int, ...] = (), **_: Any) -> None:
        super().__init__(name, NotImplementedError, (), writes=writes)


# Traits. An impure routine with none of them may change anything.


class Harmless(Routine):
    """Keeps its place in the order, but changes nothing that came before it."""

    pure = False


class Constructor(Routine):
    """Gives a new object, and changes no other."""

    pure = False


class Mutator(Routine):
    """Changes the object that is its first operand, the arrays in `writes`, and nothing else."""

    pure = False


class InPlace(Routine):
    """Changes the arrays in `writes` and nothing else, so it can be run again on copies."""

    pure = False
