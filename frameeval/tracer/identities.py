"""What registers would lose: which object a NaN is, and the moment at which an object dies.

Both are rare, so the graph does not follow them. It tests for them, and leaves them to CPython. The
tests are added to the finished graph, since only that shows which are needed.
"""

from __future__ import annotations

import gc
import types
import weakref
from collections.abc import Iterable, Iterator

from framejit import ir
from framejit.frameeval.bytecode import StepOp
from framejit.frameeval.guesses.classes import class_entry, package_of
from framejit.frameeval.state import ExitKind
from framejit.frameeval.tracer import heap, lifetimes
from framejit.frameeval.tracer.path_state import State
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Obj, Outside
from framejit.guards import _dispatch
from framejit.guards.conditions import Satisfies
from framejit.guards.sources import EMPTY
from framejit.guards.value_tests import may_hold_finaliser
from framejit.ir import Graph, Node, Snapshot, Value, routines
from framejit.ir.dataflow import incoming_values, reachable, regions_within
from framejit.ir.types import scalar_type_of

_SEARCHED_ITERATORS = 16

# NaN. A container finds one only by its identity.


def _kept_by(t: Trace, node: Node) -> Iterable[Value]:
    """The values that it stores, or hands over for good."""
    if isinstance(node, ir.Extern):
        return node.arguments if node.routine.keeps else ()
    if isinstance(node, ir.Exit | ir.Return):
        exit_ = t.exits.get(node.snapshot.exit)
        return () if exit_ and exit_.kind is ExitKind.REPLAY else node.snapshot.values
    return ()


def _origins_of(graph: Graph, values: Iterable[Value]) -> set[Value]:
    """Those values, and all that they may be copies of."""
    incoming = incoming_values(graph.body.walk())

    def origins(value: Value) -> Iterable[Value]:
        if isinstance(node := value.node, ir.Scalar) and node.fn in ("where", "convert"):
            return [each for each in node.arguments if each.dtype == value.dtype]
        return incoming.get(value, {}).values()

    return reachable(filter(heap.is_float, values), origins)


def _unboxed_floats(node: Node) -> list[Value]:
    is_unboxing = isinstance(node, ir.Unbox) or isinstance(ir.routine_of(node), routines.Unpack)
    return list(filter(heap.is_float, node.results)) if is_unboxing else []


def _no_nan(value: Value, snapshot: Snapshot | None, where: ir.Origin | None) -> list[Node]:
    holds = Value(ir.PY_BOOL)
    test = ir.Scalar([value, value], [holds], fn="equal", origin=where)
    return [test, ir.Check([holds], why="no NaN is copied", snapshot=snapshot, origin=where)]


def leave_nans(t: Trace, graph: Graph, start: Snapshot | None = None) -> None:
    """Leave where a NaN is unboxed, if a copy of it would be kept or searched for.

    CPython may come back with it in a variable of the loop, and the graph then leaves by `start`.
    """
    if not (t.options.polls or t.heap_types.minds_nan):
        return
    if not any(map(_unboxed_floats, graph.body.walk())):
        return
    kept = _origins_of(graph, (x for node in graph.body.walk() for x in _kept_by(t, node)))

    def with_checks(node: Node) -> Iterator[Node]:
        yield node
        for value in _unboxed_floats(node):
            if t.heap_types.minds_nan or value in kept:
                yield from _no_nan(value, node.snapshot, node.origin)

    for region in regions_within(graph.body):
        region.nodes = [each for node in region.nodes for each in with_checks(node)]
    if start is not None and t.entered_in_loop:
        loops = (node for node in graph.body.walk() if isinstance(node, ir.SerialLoop))
        carried = _origins_of(graph, (x for loop in loops for x in loop.inits if x in kept))
        for value in filter(carried.__contains__, graph.inputs):
            graph.body.nodes[:0] = _no_nan(value, start, None)


# Finalisers. What the graph drops from a frame or from an object in registers goes only at an exit.


def _is_only_counted(example: object) -> bool:
    """pandas refers weakly to all its objects, but only to count them, as our guards know."""
    owner = example.__self__ if type(example) is types.MethodType else example
    if package_of(type(owner)) != "pandas" or class_entry(type(owner), "__del__") is not EMPTY:
        return False
    return all(
        type(x) is weakref.ref and x.__callback__ is None for x in weakref.getweakrefs(owner)
    )


def _tidies_up(t: Trace, iterator: object) -> bool:
    """Whether dropping it would close a generator that has a handler. Any other does nothing."""
    found = [iterator]
    for item in found:
        if type(item) is types.GeneratorType and item.gi_suspended:
            if any(x.op is StepOp.BEGIN_HANDLER for x in t.feedback.program(item.gi_code).steps):
                return True
        if len(found) < _SEARCHED_ITERATORS:
            found += (x for x in gc.get_referents(item) if _is_iterator(x) or type(x) is tuple)
    return False


def _is_iterator(example: object) -> bool:
    return class_entry(type(example), "__next__") is not EMPTY


def watch_slots(t: Trace, state: State) -> None:
    """A call's arguments outlive it."""
    for frame in state.frames if t.is_continuation else ():
        for var in (*frame.locals, *frame.stack):
            if type(var) is Outside and may_hold_finaliser(example := var.example):
                if (
                    _tidies_up(t, example)
                    if _is_iterator(example)
                    else not _is_only_counted(example)
                ):
                    t.mortal_slots.append(var)


def note_dropped_slots(t: Trace, state: State) -> None:
    """A loop sees to its own iterator: it has ended, or else CPython is the one to drop it."""
    held = {id(var) for frame in state.frames for var in (*frame.locals, *frame.stack)}
    for var in t.mortal_slots:
        obj = t.inputs.realised.get(var)
        is_looped = isinstance(obj, Obj) and (obj in t.driven or obj in t.initial)
        if id(var) not in held and not is_looped:
            t.dropped[var.source] = var.example


def _guard_sample(t: Trace) -> None:
    """Dead locals are dropped only for as long as the real objects look as harmless as they did."""
    removes = any(isinstance(ir.routine_of(x), routines.HeapWrite) for x in heap.all_nodes(t))
    breaks = any(exit_.kind is ExitKind.BREAK for exit_ in t.exits.values())
    if t.heap_types.has_mortals or not (removes or breaks):
        return
    for value, source in t.inputs.source_of.items():
        test, example = _dispatch.items_lack_finalisers, t.heap_types.roots.get(source, EMPTY)
        if isinstance(value.type, ir.ObjectType) and example is not EMPTY and test(example):
            t.inputs.require(Satisfies(source, test, "holds nothing with a finaliser"), test)


def leave_finalisers(t: Trace, start: Snapshot) -> None:
    """Have CPython run all the code, whenever what the graph drops would start a finaliser."""
    _guard_sample(t)
    inputs, operands = t.inputs, []
    for source, example in t.dropped.items():
        is_data = type(example) in (str, bytes, type(None)) or scalar_type_of(example)
        if may_hold_finaliser(example):
            operands += [inputs.object_input(source)] * 2  # its holder's reference, and the guards'
        elif not (is_data and inputs.has_known_class(source)):
            test = _dispatch.lacks_finaliser
            inputs.require(Satisfies(source, test, "has no finaliser"), test)
    if operands:
        routine = lifetimes.finaliser_test(len(operands))
        t.b.graph.body.nodes.insert(0, ir.Extern(operands, routine=routine, snapshot=start))
