"""Estimates of what a graph saves, for the accounts that `frameeval/csrc/session.c` keeps.

The figures are nanoseconds on small arrays, and only need to be right to a factor of two: they
decide the cases where a graph does so little that reaching it costs as much.
"""

from __future__ import annotations

import enum
from collections import Counter
from collections.abc import Iterable
from types import FunctionType
from typing import NamedTuple

from framejit.guards import _dispatch as ops
from framejit.guards.program import Step
from framejit.ir import Const, Graph, Node, Region, Value
from framejit.ir.ops import NEW_ARRAY_OPS, VIEW_OPS, WRITE_OPS

_ARRAY_OPERATION = 400
_ELEMENT_OR_VIEW = 80
_SCALAR_OPERATION = 15
_NUMPY_SCALAR_OPERATION = 40
_TRIP = 30
_EXTERN = -100
_RETURNED_ARRAY = -120
_LAUNCH = -120
_STEP = -8  # of a guard program
_C_CALL = -80
_PYTHON_CALL = -500
_PAUSE = -150
_FRAME = -100

_MOST = 10**6
_SMALL_ARRAY = 1024
# Guesses lean towards loops: giving one up wrongly costs far more than keeping one wrongly.
_UNKNOWN_TRIPS, _FEWEST_TRIPS, _TRIPS_TO_EXIT = 64, 8, 8
_CALLS = (ops.LOAD_COMPUTED, ops.SATISFIES, ops.MAKE_CALL)


class Work(enum.Enum):
    NONE = "none"  # it only passes on inputs and constants
    LIGHT = "light"  # scalars, views and Python objects
    REAL = "real"


def work_in(graph: Graph) -> Work:
    if any(map(_is_real_work, graph.body.walk())):
        return Work.REAL
    *others, last = graph.body.nodes
    if (
        last.snapshot is not None
        and all(isinstance(value, Const) or value.node is None for value in last.snapshot.values)
        and all(node.op == "checkpoint" for node in others)
        and all(node.op != "guard" for node in graph.prologue.nodes)
    ):
        return Work.NONE
    return Work.LIGHT


def _is_real_work(node: Node) -> bool:
    if node.op == "extern":
        return any(value.is_array for value in node.results) or bool(node.attrs["routine"].writes)
    return node.op in NEW_ARRAY_OPS or node.op in WRITE_OPS or node.op in ("load", "continue")


def speedup_percent(graph: Graph) -> int:
    """What to take each nanosecond in the graph to save, or 0 if it is always over at once."""
    nodes = list(graph.body.walk())
    if any(map(_repeats, nodes)):
        return 400
    sizes = (v.array.size for node in nodes for v in (*node.args, *node.results) if v.is_array)
    return 10 if any(not isinstance(size, int) or size > _SMALL_ARRAY for size in sizes) else 0


class Saving(NamedTuple):
    fixed: int
    per_trip: int = 0  # times the exit's last value


def savings(graph: Graph) -> dict[int, Saving]:
    """For each exit that the graph has, the least that is saved on the way to it.

    An exit in a `for` may be taken on every trip or on one in a million, so the index of the
    outermost such loop is added to the graph as that exit's last value.
    """
    least: dict[int, Saving] = {}
    uses = Counter(node.snapshot.exit for node in graph.walk() if node.snapshot)

    def visit(region: Region, saved: int, index: Value | None, per_trip: int) -> None:
        for node in region.nodes:
            if snapshot := node.snapshot:
                arrays = {v for v in snapshot.values if v.is_array and v.node is not None}
                here = Saving(saved + _RETURNED_ARRAY * len(arrays))
                if index and node.op == "exit" and uses[snapshot.exit] == 1:
                    snapshot.values = [*snapshot.values, index]
                    here = Saving(here.fixed, per_trip)
                least[snapshot.exit] = min(here, least.get(snapshot.exit, here))
            for inner in node.regions:
                if index or not _repeats(node):
                    visit(inner, saved, index, per_trip)
                elif node.op == "for":
                    visit(inner, saved, inner.params[0], _TRIP + _total(inner))
                else:
                    visit(inner, saved + _TRIPS_TO_EXIT * (_TRIP + _total(inner)), None, 0)
            saved += _saving(node)

    visit(graph.body, 0, None, 0)
    return least


def _repeats(node: Node) -> bool:
    """A loop that always leaves by an exit has no `continue`, and is no loop."""
    is_loop = node.op in ("for", "loop")
    return is_loop and any(each.op == "continue" and each.target is node for each in node.walk())


def _total(region: Region) -> int:
    return max(-_MOST, min(sum(map(_saving, region.nodes)), _MOST))


def _saving(node: Node) -> int:
    if _repeats(node):
        count = node.args[0].hint if node.op == "for" else None
        trips = _UNKNOWN_TRIPS if count is None else max(int(count), _FEWEST_TRIPS)
        return max(-_MOST, min(trips * (_TRIP + _total(node.regions[0])), _MOST))
    if node.regions:
        return sum(map(_total, node.regions)) // len(node.regions)
    if node.op == "scalar" and not node.result.type.python:  # type: ignore[union-attr]
        return _NUMPY_SCALAR_OPERATION
    if node.op in NEW_ARRAY_OPS or node.op in ("store", "scatter"):
        return _ARRAY_OPERATION
    if node.op in VIEW_OPS or node.op in ("load", "put"):
        return _ELEMENT_OR_VIEW
    return {"extern": _EXTERN, "scalar": _SCALAR_OPERATION}.get(node.op, 0)


def cost_of_steps(steps: Iterable[Step]) -> int:
    """The negative saving of guards or recipes. Those that call Python are far dearer."""
    return sum(
        _STEP if op not in _CALLS else _PYTHON_CALL if type(target) is FunctionType else _C_CALL
        for op, _, target, _ in steps
    )


def overhead(work: Work, frames: int) -> int:
    """The negative saving of pausing, running a graph, and resuming so many frames after it."""
    return (0 if work is Work.NONE else _LAUNCH) + _PAUSE + _FRAME * frames
