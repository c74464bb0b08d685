"""The order of the passes."""

from __future__ import annotations

from collections.abc import Callable

from framejit.ir import Graph

Observer = Callable[[str, Graph], None]


def lower(
    graph: Graph, target: str = "cpu", *, fastmath: bool = False, observe: Observer | None = None
) -> Graph:
    """A new graph of loop nests with the same inputs and exits. The given one is left as it is.

    `target` is "cpu" or "gpu". `observe` is called with each pass's name and the graph after it.
    """
    raise NotImplementedError
