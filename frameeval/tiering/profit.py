"""Estimates of what a graph saves, for the accounts that `frameeval/csrc/activation.c` keeps.

The figures are nanoseconds, and only need to be right to a factor of two: they decide the cases
where a graph does so little that reaching it costs as much. They come from counts of operations,
elements and trips. A clock would be more accurate, but compiled and plain code may round
differently, so a program's results would then change from run to run.
"""

from __future__ import annotations

import enum
from collections.abc import Callable, Iterable, Mapping
from functools import cache
from types import FunctionType
from typing import NamedTuple

from framejit import ir, shapes
from framejit.frameeval import _frames
from framejit.frameeval.state import Capture, ExitKind
from framejit.guards import _dispatch as ops
from framejit.guards.program import Step
from framejit.ir import Const, Graph, Node, Region, size_of
from framejit.ir.dataflow import defined_within, iteration_number
from framejit.ir.functions import is_primitive

_ARRAY_OPERATION = 400
_PER_ELEMENT, _PER_ELEMENT_OF_MATH = 0.2, 1.5
_PER_ELEMENT_IN_MEMORY, _CACHED_ELEMENTS = 0.7, 1 << 16
_RANKING = 15_000  # in the Python code of a median or a quantile
_ELEMENT_OR_VIEW = 80
_SCALAR_OPERATION = 15
_NUMPY_SCALAR_OPERATION = 40
_TRIP, _CALL = 30, 60
_TRIP_IN_C = 5
_EXTERN, _KEPT = -100, 300
_UNBOX = -15
_RETURNED_ARRAY = -120
_LAUNCH = -120
_STEP = -8  # of a guard program
_C_CALL = -80
_PYTHON_CALL = -500
_PAUSE = -150
_FRAME = -100

_MOST = 10**6
# Guesses lean towards graphs: giving one up wrongly costs far more than keeping one wrongly.
_UNKNOWN_TRIPS, _FEWEST_TRIPS, _UNKNOWN_ELEMENTS = 64, 8, 2048
_RARE = 1 / 8  # the weight of an object op under a condition, which is often a report or an error
_LEAST_SHARE_WITH_OPS = 0.25  # below which CPython's specialised instructions make up for the rest
_ON_ARRAYS = ir.NewArray, ir.Store, ir.Scatter
# With no GIL, each of these is the Python call that defines it.
_ON_REAL_OBJECTS = ir.routines.ContainerAccess, ir.routines.NewObject, ir.routines.Unpack
_WITHOUT_GIL = -1000, 1000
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
        and all(isinstance(node, ir.Checkpoint) for node in others)
        and all(not isinstance(node, ir.Guard) for node in graph.prologue.nodes)
    ):
        return Work.NONE
    return Work.LIGHT


def _is_real_work(node: Node) -> bool:
    if isinstance(node, ir.Invokes):
        return True
    if isinstance(node, ir.Extern):
        return any(value.is_array for value in node.results) or bool(node.routine.writes)
    return isinstance(node, (ir.NewArray, ir.Write, ir.Load, ir.Continue))


class Saving(NamedTuple):
    fixed: int
    per_trip: int = 0  # times the exit's last value


def savings(capture: Capture, is_whole_call: bool) -> dict[int, Saving]:
    """For each exit that the graph has, the least that is saved on the way to it.

    An exit in a loop may be taken on every trip or on one in a million, so the number of trips of
    the outermost such loop is added to the graph as that exit's last value. A graph that is a whole
    call is left at most once per call, and is spared that.
    """
    graph, spared = capture.graph, capture.spared
    least: dict[int, int] = {}
    ways: dict[int, dict[Node, Node | None]] = {}  # by exit: its nodes, and the loop around each

    def visit(region: Region, saved: int, loop: Node | None) -> None:
        for node in region.nodes:
            if snapshot := node.snapshot:
                arrays = {v for v in snapshot.values if v.is_array and v.node is not None}
                here = saved + _RETURNED_ARRAY * len(arrays)
                least[snapshot.exit] = min(here, least.get(snapshot.exit, here))
                ways.setdefault(snapshot.exit, {})[node] = loop
            for inner in node.regions:
                visit(inner, saved, loop or (node if _repeats(node) else None))
            saved += _saving(node, spared)

    visit(graph.body, _saving_in_prologue(graph), None)
    trip_savings = cache(lambda loop: _TRIP + saving_of(loop.regions[0], spared))
    inner_values, trips = cache(defined_within), cache(iteration_number)

    def saving_at(exit_: int) -> Saving:
        loop, *others = set(ways[exit_].values())
        if loop is None or others:
            return Saving(least[exit_])
        snapshots = {node.snapshot for node in ways[exit_] if node.snapshot}
        # A check that needs nothing from its loop may yet be moved out of it.
        stays = all(isinstance(node, ir.Exit) for node in ways[exit_]) or all(
            not inner_values(loop).isdisjoint(each.values) for each in snapshots
        )
        if is_whole_call or not stays:
            return Saving(least[exit_] + _UNKNOWN_TRIPS * trip_savings(loop))
        per_trip = trip_savings(loop)
        for snapshot in snapshots:
            snapshot.values = [*snapshot.values, trips(loop)]
        return Saving(least[exit_], per_trip)

    # What a call has saved is counted at its own exit, and not at those of its function.
    inner = (node.snapshot for function in graph.functions for node in function.walk())
    unseen = {each.exit: Saving(0) for each in inner if each and each.exit >= 0}
    return unseen | {exit_: saving_at(exit_) for exit_ in least}


def _saving_in_prologue(graph: Graph) -> int:
    """Arithmetic on the inputs alone is done there. That on integers is mostly for the guards."""
    nodes = (node for node in graph.prologue.nodes if isinstance(node, ir.Scalar))
    inexact = (node for node in nodes if node.result.dtype.kind in "fc")
    return sum(_own_saving(node) for node in inexact if not node.applies("convert"))


def _repeats(node: Node) -> bool:
    """A loop that always leaves by an exit has no `continue`, and is no loop."""
    is_loop = isinstance(node, ir.SerialLoop)
    return is_loop and any(
        isinstance(each, ir.Continue) and each.target is node for each in node.walk()
    )


def saving_of(region: Region, spared: Mapping[Node, int]) -> int:
    """Of one run."""
    return max(-_MOST, min(sum(_saving(node, spared) for node in region.nodes), _MOST))


def _saving(node: Node, spared: Mapping[Node, int]) -> int:
    if isinstance(node, ir.For) and node.was_compiled:
        return spared.get(node, 0)
    if _repeats(node):
        trips = _UNKNOWN_TRIPS
        if isinstance(node, ir.For):
            trips = max(_guess(size_of(node.count), _UNKNOWN_TRIPS), _FEWEST_TRIPS)
        return max(-_MOST, min(trips * (_TRIP + saving_of(node.regions[0], spared)), _MOST))
    if isinstance(node, ir.Call):
        return _own_saving(node) * (_UNKNOWN_TRIPS if node.recurses else 1)
    if isinstance(node, ir.CallBack):
        return min(_own_saving(node) * _UNKNOWN_TRIPS + spared.get(node, 0), _MOST)
    if node.regions:
        return sum(saving_of(region, spared) for region in node.regions) // len(node.regions)
    elements = _elements(node, lambda size: _guess(size, _UNKNOWN_ELEMENTS))
    on_elements = min(int(elements * _per_element(node, elements)), _MOST)
    return _own_saving(node) + spared.get(node, 0) + on_elements


def _own_saving(node: Node) -> int:
    if isinstance(node, ir.Call):
        return _CALL + _SCALAR_OPERATION * node.callee_size
    if isinstance(node, ir.Scalar):
        is_python = isinstance(node.result.type, ir.ScalarType) and node.result.type.python
        return _SCALAR_OPERATION if is_python else _NUMPY_SCALAR_OPERATION
    if isinstance(node, ir.OrderStatistics):
        return _RANKING
    if isinstance(node, _ON_ARRAYS):
        return _ARRAY_OPERATION
    if isinstance(node, (ir.AnyView, ir.Load, ir.Put)):
        return _ELEMENT_OR_VIEW
    return _UNBOX if isinstance(node, ir.Unbox) and node.result.is_array else _extern_times(node)[0]


def _extern_times(node: Node) -> tuple[int, int]:
    """What is saved, and what stays. A routine that needs no Python call says so itself."""
    routine = ir.routine_of(node)
    if _is_unlowered(routine):
        return _WITHOUT_GIL
    return (0, 0) if routine is None else routine.native_times or (_EXTERN, _KEPT)


def _elements(node: Node, measure: Callable[[shapes.Size], int]) -> int:
    if not isinstance(node, _ON_ARRAYS):
        return 0
    indexed = node.array if isinstance(node, ir.Indexed) else None
    arrays = (v for v in (*node.args, *node.results) if v.is_array and v is not indexed)
    return max((measure(value.array.size) for value in arrays), default=0)


def _per_element(node: Node, elements: int) -> float:
    is_math = isinstance(node, ir.Map) and not is_primitive(
        node.fn, [arg.dtype for arg in node.args], node.result.dtype
    )
    on_memory = _PER_ELEMENT_IN_MEMORY if elements > _CACHED_ELEMENTS else _PER_ELEMENT
    return max(on_memory, _PER_ELEMENT_OF_MATH * is_math)


def _guess(size: shapes.Size, unknown: int) -> int:
    """A size that is not fixed may be far larger in a later call than in this one."""
    if isinstance(size, int):
        return size
    return max(shapes.evaluate(size, lambda symbol: int(symbol.hint or 0)), unknown)


class Forecast(NamedTuple):
    """What one run of a graph saves, with the sizes of the call that it was captured from."""

    least: float  # if each loop of unknown length is short
    most: float
    utmost: float  # if those loops do all of the work, although the graph has a break
    share: float  # of the time that CPython takes for the same
    overhead: float  # of getting in and out, which those leave out
    may_lose: bool = False  # whether object ops take so much of its time that CPython is as quick


def forecast(capture: Capture) -> Forecast:
    breaks = {number for number, exit_ in capture.exits.items() if exit_.kind is ExitKind.BREAK}

    @cache
    def can_break(node: Node) -> bool:
        return bool(breaks) and any(
            isinstance(n, ir.Exit) and n.snapshot.exit in breaks for n in node.walk()
        )

    @cache
    def times_of(node: Node) -> tuple[float, float]:
        elements = _elements(node, _size)
        saved = _own_saving(node) + elements * _per_element(node, elements)
        return saved, elements * _PER_ELEMENT + _extern_times(node)[1]

    def times(region: Region, unknown_trips: int, weight: float = 1) -> tuple[float, float]:
        """The time that is saved, and the time that stays."""
        saved, kept, chance = 0.0, 0.0, 1.0
        for node in region.nodes:
            saved += chance * capture.spared.get(node, 0)
            if isinstance(node, ir.Call):
                saved += chance * _own_saving(node) * (unknown_trips if node.recurses else 1)
                continue
            if isinstance(node, ir.For) and node.was_compiled:
                kept += chance * _trips(node, _FEWEST_TRIPS) * _TRIP_IN_C
                continue
            if isinstance(node, ir.CallBack):  # its routine's times are those of one evaluation
                saved += chance * unknown_trips * _extern_times(node)[0]
                kept += chance * unknown_trips * _extern_times(node)[1]
                continue
            if _is_object_op(node):
                saved += weight * chance * _extern_times(node)[0]
                kept += weight * chance * _extern_times(node)[1]
                continue
            if not node.regions:
                own_saved, own_kept = times_of(node)
                saved, kept = saved + chance * own_saved, kept + chance * own_kept
                continue
            runs, is_loop, may_break = chance / len(node.regions), _repeats(node), can_break(node)
            if is_loop and not may_break:
                runs *= _trips(node, unknown_trips)
            for inner in node.regions:
                inner_saved, inner_kept = times(inner, unknown_trips, 1 if is_loop else _RARE)
                saved += runs * (inner_saved + _TRIP * is_loop)
                kept += runs * inner_kept
            chance /= 1 + may_break
        return saved, kept

    stores = max((len(exit_.effects) for exit_ in capture.exits.values()), default=0)
    steps = 2 * len(capture.guards) + 3 * len(capture.inputs) + 6 * stores
    fixed = overhead(Work.REAL, 1) + _STEP * steps
    # A loop that goes round inside the graph, and breaks only now and then.
    if any(_repeats(node) and can_break(node) for node in capture.graph.walk()):
        fixed //= _UNKNOWN_TRIPS

    def in_all(unknown_trips: int) -> tuple[float, float]:
        saved, kept = times(capture.graph.body, unknown_trips)
        return saved + _saving_in_prologue(capture.graph), kept

    least, least_kept = in_all(_FEWEST_TRIPS)
    most, kept = in_all(_UNKNOWN_TRIPS if breaks else _MOST)
    share = _share(most, kept)
    is_slight = max(share, _share(least, least_kept)) < _LEAST_SHARE_WITH_OPS
    is_lost = not _frames.HAS_GIL and any(map(_needs_layout, capture.graph.walk_with_functions()))
    if is_lost or (is_slight and any(map(_is_object_op, capture.graph.walk()))):
        return Forecast(0, 0, 0, 0, -fixed, may_lose=True)
    utmost = in_all(_MOST)[0] if breaks else most
    return Forecast(least, most, utmost, share, -fixed)


def _needs_layout(node: Node) -> bool:
    routine = ir.routine_of(node)
    looks_at_all = isinstance(routine, ir.routines.BuiltinCall) and bool(routine.touches)
    return looks_at_all or isinstance(routine, ir.routines.NeedsLayout)


def _share(saved: float, kept: float) -> float:
    return saved / (saved + kept) if saved > 0 else 0


def _is_object_op(node: Node) -> bool:
    """Or a call that costs as much."""
    routine = ir.routine_of(node)
    return isinstance(routine, ir.routines.ObjectOp) or _is_unlowered(routine)


def _is_unlowered(routine: ir.Routine | None) -> bool:
    return not _frames.HAS_GIL and isinstance(routine, _ON_REAL_OBJECTS)


def _trips(loop: Node, unknown: int) -> int:
    if not isinstance(loop, ir.For):
        return unknown
    count, inner = _size(size_of(loop.count), unknown), set(loop.body.walk())
    if any(isinstance(node, ir.Call) and node.recurses for node in inner):
        count = max(count, _FEWEST_TRIPS)  # The call that was traced may have been a leaf.
    ends_early = any(isinstance(node, ir.Break) and node.target not in inner for node in inner)
    return min(count, unknown) if ends_early else count


def _size(size: shapes.Size, unknown: int = _FEWEST_TRIPS) -> int:
    def value(symbol: shapes.Symbol) -> int:
        if (hint := getattr(symbol, "hint", None)) is not None:
            return int(hint)
        if isinstance(length := ir.routine_of(getattr(symbol, "node", None)), ir.routines.Length):
            return length.likely or unknown
        return _size(symbol.at_most[0], unknown) // 2 if symbol.at_most else unknown

    return max(shapes.evaluate(size, value), 0)


def cost_of_steps(steps: Iterable[Step]) -> int:
    """The negative saving of guards or recipes. Those that call Python are far dearer."""
    return sum(
        _STEP if op not in _CALLS else _PYTHON_CALL if type(target) is FunctionType else _C_CALL
        for op, _, target, _ in steps
    )


def overhead(work: Work, frames: int) -> int:
    """The negative saving of pausing, running a graph, and resuming so many frames after it."""
    return (0 if work is Work.NONE else _LAUNCH) + _PAUSE + _FRAME * frames
