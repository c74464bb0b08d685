"""Which arguments a program must not copy into its own layout, because its meaning would change.

Layout shows in values, as through `ravel("K")` or `strides`, and in whether a reshaped array is a
view or a copy. The second matters only if one of the two is then written, or both can be reached
after the call. An array that the program makes takes its layout from others, and so in the end from
arguments.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator

from framejit import ir
from framejit.frameeval import state
from framejit.frameeval.state import Capture, Recipe
from framejit.guards.sources import describe
from framejit.ir import Graph, Value
from framejit.ir.aliasing import Aliases
from framejit.ir.dataflow import reachable
from framejit.ops.common.layout_uses import LayoutUses, ViewOrCopy


def _operands(root: Value) -> list[Value]:
    return [arg for arg in root.node.args if arg.is_array] if root.node else []


def inputs_behind(
    array: Value, aliases: Aliases, models: Callable[[Value], Iterable[Value]]
) -> set[Value]:
    """The inputs whose layout may decide an array's. That of a new vector is always the same."""

    def followed(root: Value) -> Iterator[Value]:
        if root.array.ndim > 1 or isinstance(root.node, ir.Unbox):
            yield from (origin for x in models(root) for origin in aliases.origins(x))

    return {root for root in reachable(aliases.origins(array), followed) if root.node is None}


def _mentions(exit_: state.Exit) -> Iterator[Recipe]:
    """Each output or argument, as often as the result and the effects hold it."""
    seen, pending = set(), [exit_.result, *exit_.effects]
    while pending:
        match recipe := pending.pop():
            case state.Output() | state.Original():
                yield recipe
            case state.Collect(_, parts) | state.Choice(_, parts) | state.Call(_, parts):
                pending += () if recipe in seen else parts
                seen.add(recipe)


def _can_be_told(choice: ViewOrCopy, uses: LayoutUses, capture: Capture) -> bool:
    aliases = uses.aliases
    assert aliases is not None
    results = aliases.origins(choice.result)
    either = results | aliases.origins(choice.source)

    def reaches(array: Value, roots: set[Value]) -> bool:
        return array.is_array and not roots.isdisjoint(aliases.origins(array))

    # What a jump carries may meet an earlier write in a loop's next iteration.
    is_carried = any(reaches(receiver, results) for receiver in aliases.incoming)
    writes = uses.writes[0 if is_carried else choice.earlier_writes :]
    if any(reaches(array, either) for array in (*writes, *uses.kept)):
        return True
    is_argument = any(root.node is None for root in either)
    names = {root.name for root in results if root.node is None}
    for number, exit_ in capture.exits.items():
        mentions = list(_mentions(exit_)) if exit_.kind is state.ExitKind.RETURN else []
        outputs = [uses.leaving[number][x.index] for x in mentions if isinstance(x, state.Output)]
        if (
            sum(reaches(output, either) for output in outputs) > 1
            or (is_argument and any(reaches(output, results) for output in outputs))
            or any(isinstance(x, state.Original) and describe(x.source) in names for x in mentions)
        ):
            return True
    return False


def traced_needs(uses: LayoutUses, capture: Capture) -> tuple[bool, set[str | None]]:
    """Whether any array's layout matters, and the names of the inputs for which it does."""
    aliases = uses.aliases
    assert aliases is not None

    def models(root: Value) -> Iterable[Value]:
        if isinstance(root.node, ir.Unbox):
            return uses.kept
        return uses.models.get(root, _operands(root))

    arrays = uses.shown + [x.source for x in uses.choices if _can_be_told(x, uses, capture)]
    return bool(arrays), {x.name for array in arrays for x in inputs_behind(array, aliases, models)}


def merges(graph: Graph) -> list[Value]:
    """The views that run several axes together, which is all that a bare graph shows of layout."""
    views = (node.result for node in graph.walk() if isinstance(node, ir.Strided))
    return [view for view in views if view.dtype == view.root.dtype]


def suspected_needs(graph: Graph, aliases: Aliases) -> set[Value]:
    """For a file without that record: the inputs whose layout may decide what a merge holds."""

    def models(root: Value) -> Iterable[Value]:
        if isinstance(root.node, ir.Matmul) and root.array.ndim == 2:
            return []
        alike = [x for x in graph.inputs if x.is_array and x.shape == root.shape]
        return _operands(root) or (alike if root.node else [])

    return {x for view in merges(graph) for x in inputs_behind(view, aliases, models)}
