"""Estimates of what a graph saves, for the accounts that `frameeval/csrc/session.c` keeps.

The figures are nanoseconds on small arrays, and only need to be right to a factor of two: they
decide the cases where a graph does so little that reaching it costs as much.
"""

from __future__ import annotations

import enum
from collections.abc import Iterable
from types import FunctionType

from framejit.guards import _dispatch as ops
from framejit.guards.program import Step
from framejit.ir import Const, Graph, Node, Region
from framejit.ir.ops import NEW_ARRAY_OPS, VIEW_OPS, WRITE_OPS

_ARRAY_OPERATION = 400
_ELEMENT_OR_VIEW = 80
_SCALAR_OPERATION = 15
_EXTERN = -100
_RETURNED_ARRAY = -120
_LAUNCH = -120
_STEP = -8  # of a guard program
_C_CALL = -80
_PYTHON_CALL = -500
_PAUSE = -150
_FRAME = -100

_SMALL_ARRAY = 1024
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
    # A loop that always leaves by an exit has no `continue`, and is no loop.
    if any(node.op == "continue" for node in nodes):
        return 400
    sizes = (v.array.size for node in nodes for v in (*node.args, *node.results) if v.is_array)
    return 10 if any(not isinstance(size, int) or size > _SMALL_ARRAY for size in sizes) else 0


def savings(graph: Graph) -> dict[int, int]:
    """For each exit that the graph has, the least that is saved on the way to it."""
    least: dict[int, int] = {}

    def visit(region: Region, saved: int) -> int:
        for node in region.nodes:
            if node.snapshot is not None:
                arrays = {v for v in node.snapshot.values if v.is_array and v.node is not None}
                here = saved + _RETURNED_ARRAY * len(arrays)
                least[node.snapshot.exit] = min(here, least.get(node.snapshot.exit, here))
            saved += _saving(node)
            ends = [visit(inner, saved) for inner in node.regions]
            saved = sum(ends) // len(ends) if ends else saved
        return saved

    visit(graph.body, 0)
    return least


def _saving(node: Node) -> int:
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
