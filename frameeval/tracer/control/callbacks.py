"""Tracing a function that a library's solver is to call, such as an integrand.

CPython cannot take over inside a solver. So the callback has to be free of effects, and whatever
would make it leave abandons the solve instead: CPython then makes the whole call again, and meets
the same exception or warning itself. A callback that has effects is a graph break, and gets graphs
of its own once it is hot.

It is traced in place, as a loop's body is, so it sees its caller's closures, objects and facts. The
values of the caller's that it turns out to use become further parameters.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any, NoReturn

import numpy as np

from framejit import ir, shapes
from framejit.float_errors.warning import CallSite
from framejit.frameeval.resume import polyfills
from framejit.frameeval.state import ExitKind
from framejit.frameeval.tiering import profit
from framejit.frameeval.tracer import error_modes
from framejit.frameeval.tracer.control import loop_strategy, path_order
from framejit.frameeval.tracer.control.attempts import Attempt
from framejit.frameeval.tracer.control.poll_points import checkpoint
from framejit.frameeval.tracer.data_model import call, handles
from framejit.frameeval.tracer.path_state import (
    Callee,
    Inline,
    Mismatch,
    Role,
    RolledLoop,
    State,
)
from framejit.frameeval.tracer.segments import RegionAssembler, Segment
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values import op_calls
from framejit.frameeval.tracer.variables import Real, Var, children, same
from framejit.installation import is_polyfill_file
from framejit.ir import PY_FLOAT, ArrayType, Const, Node, Region, Snapshot, Value, routines
from framejit.ir.dataflow import incoming_values, reachable, regions_within
from framejit.ir.nesting import mapped
from framejit.ir.nodes import next_serial
from framejit.ir.rewrite import defined_values
from framejit.ir.types import free_symbols
from framejit.shapes import Size

# Nanoseconds for each evaluation: what calling Python costs a solver, and what stays.
_PYTHON_CALL, _NATIVE_CALL = 150, 30


class _Callback(Callee):
    is_callback = True

    def __init__(self, t: Trace, header: State, params: list[Value], oldest: int) -> None:
        super().__init__(header, params, [], error_modes.modes_here(t))
        self.oldest = (
            oldest  # the serial from which on it may write to arrays: no replay sees those
        )
        self.output: Value | None = None  # the parameter that a vector is returned in
        self.shared: list[Value] = []  # the caller's values, which are its last parameters
        self.written: set[Value] = set()  # roots


def _decline(reason: str) -> NoReturn:
    refuse(f"The solver is left to CPython, since its callback {reason}", "opaque-call")


def _type_of(length: Size | None) -> ir.Type:
    return PY_FLOAT if length is None else ArrayType.dense(np.float64, [length])


def _result_type(t: Trace, shape: Var) -> ir.Type | ir.Unsized:
    if shape is object:
        return ir.OBJECT
    return ir.Unsized(np.float64, _lengths(t, shape)) if shape else PY_FLOAT


def _lengths(t: Trace, lengths: Var) -> list[Size | None]:
    return [None if each is None else t.size(each) for each in children(t.look(lengths))]


def _operands_in(t: Trace, args: Sequence[Var]) -> tuple[tuple[Any, ...], list[Value]]:
    """A routine's arguments, and the values that fill them."""
    template: list[Any] = []
    operands: list[Value] = []

    def slot(item: Any) -> Any:
        if type(item) is not Value:
            return item
        operands.append(item)
        return ir.Operand(len(operands) - 1)

    def note(b: ir.Builder, *lowered: Any) -> None:
        template.extend(mapped(slot, lowered))

    op_calls.apply(t, note, [t.choose(arg) for arg in args], {})
    return tuple(template), operands


@handles(polyfills.solve)
def _solve(
    t: Trace,
    solver: Callable[..., Any],
    callback: Var,
    lengths: Var,
    result_shapes: Var,
    /,
    *args: Var,
    prefers: str = "callable",
    spares: int = 0,
    may_write: bool = False,
) -> Var:
    if not t.feedback.may_call:
        refuse("A solver's callback is compiled only for a CPU, and not for `grad` or `export`")
    results = [_result_type(t, shape) for shape in children(t.look(result_shapes))]
    is_python = ir.OBJECT in results  # the library's own Python code, which may warn
    if is_python and error_modes.modes_here(t):
        refuse("The solver would not see the `np.errstate` around it", "opaque-call")
    template, operands = _operands_in(t, args)
    taken, snapshot = _lengths(t, lengths), t.b.replay_snapshot()
    function = _traced(t, callback, [Value(_type_of(length)) for length in taken], may_write)
    given = function.output.shape[0] if function.output else None
    sizes = [t.b.size_value(-1 if length is None else length) for length in (*taken, given)]

    name = f"{solver.__module__.rpartition('.')[2]}.{solver.__name__}"
    routine = routines.Solver(name, solver, template, prefers=prefers)
    if is_python and (origin := t.b.origin):
        routine.kwargs = {"site": CallSite(origin.filename, origin.line)}
    shared = enumerate(function.shared, len(operands) + len(sizes))
    routine.writes = tuple(position for position, x in shared if x in function.written)
    reads_objects = not all(node.routine.pure for node in _reaching_out(function))
    routine.pure = not (routine.writes or reads_objects or is_python)
    saved = profit.saving_of(function.root.region, t.spared)
    routine.native_times = _PYTHON_CALL + saved, _NATIVE_CALL

    node = ir.CallBack([*operands, *sizes, *function.shared], snapshot=snapshot, routine=routine)
    node.given_count, node.parameter_count = len(operands), len(taken)
    node.callee = len(t.functions)
    t.functions += (function,)
    t.spared[node] += spares
    t.rolled_loops += 1  # so that a loop around it is seldom unrolled
    found = t.b.from_python(node, results)
    if is_python:  # No later check is to repeat it, and its warnings.
        for scope in t.b.scope.chain():
            scope.resume = None
    return tuple(found)


def _traced(t: Trace, callback: Var, params: list[Value], may_write: bool) -> _Callback:
    caller, started = t.state, call(t, callback, params)
    assert isinstance(started, Inline)
    frame = started.frame
    frame.role, frame.resumable, frame.call = Role.USER, True, 0
    frame.is_stand_in = frame.only_replays = False
    outer = t.callee if isinstance(t.callee, _Callback) else None
    oldest = outer.oldest if outer else caller.scope.resume_serial
    oldest = oldest if may_write else next_serial()
    # The polls that are traced here are dropped, so they must leave no mark on the caller.
    resumes = [(scope, scope.resume, scope.resume_serial) for scope in caller.scope.chain()]
    saved = t.callee, t.loops, t.before, t.out_of_memory, t.published
    call_site = t.b.origin
    operation = t.b.suspend_operation()
    function = _Callback(t, State([frame], caller.scope.child(), caller.heap), params, oldest)
    function.root.resume = None
    attempt = Attempt(t, function.header)
    t.callee, t.loops, t.out_of_memory = function, [*t.loops, RolledLoop(None, False)], None
    try:
        t.resume(attempt.state)
        checkpoint(t, attempt.state)
        path_order.run(t, [attempt.state], None, loop_strategy.trace)
        _finish(t, function, call_site)
    except Mismatch as mismatch:
        attempt.discard()
        _decline(f"has paths that do not meet: {mismatch}")
    except ir.Unsupported:
        attempt.discard()
        raise
    finally:
        t.callee, t.loops, t.before, t.out_of_memory, t.published = saved
        t.state, t.b.scope, t.b.origin = caller, caller.scope, call_site
        t.b.resume_operation(operation)
        for scope, resume, serial in resumes:
            scope.resume, scope.resume_serial = resume, serial
    attempt.set_aside()
    return function


def _finish(t: Trace, function: _Callback, call_site: ir.Origin | None) -> None:
    """Make one closed region of it, with no way out but to return or to abandon the solve."""
    replays = {number for number, exit_ in t.exits.items() if exit_.kind is ExitKind.REPLAY}
    body = Region(nodes=RegionAssembler(replays, {ir.RETURNED}).assemble(function.root))
    abandoned = Snapshot(ir.ABANDONED, [])
    for node in body.walk():
        if node.origin and is_polyfill_file(node.origin.filename):
            node.origin = call_site
        if node.snapshot and not isinstance(node, ir.Return):
            if (exit_ := t.exits[node.snapshot.exit]).kind is ExitKind.BREAK and exit_.site:
                _decline(f"has a break: {exit_.site.detail}")
            node.snapshot = abandoned
        if isinstance(node, ir.Checkpoint):
            node.become(ir.Checkpoint)
    function.root = Segment(body)
    ends = [(region, region.nodes[-1]) for region in regions_within(body)]
    returns = [(region, node) for region, node in ends if isinstance(node, ir.Return)]
    if not returns:
        _decline("never returns what the solver wants")
    for region, node in returns:
        _require_same_objects(t, function, state := function.returns[node])
        result = t.value(state.frame.stack[-1])
        if result.is_scalar:
            node.snapshot.values = [result]
        else:
            store = ir.Store([_output_for(t, function, result), result], origin=call_site)
            region.nodes.insert(-1, store)
    _close(t, function)
    _require_no_effects(function)


def _output_for(t: Trace, function: _Callback, vector: Value) -> Value:
    """The solver makes the array for a result, and so the caller has to know its length."""
    length = t.b.size(vector.shape[0])
    if function.output is None:
        function.output = Value(_type_of(length))
        function.params.append(function.output)
    is_known = {*defined_values(function.root.region)}.isdisjoint(shapes.free_symbols(length))
    if not is_known or t.b.size(function.output.shape[0]) != length:
        _decline("gives a vector whose length depends on the data")
    return function.output


def _require_same_objects(t: Trace, function: _Callback, state: State) -> None:
    for obj, contents in state.heap.items():
        # An outside list may be read in place. A change to it would then be an extern.
        is_outside = obj.source is not None and not isinstance(contents, Real)
        is_shared = is_outside or obj in function.header.heap
        if is_shared and not same(contents, t.contents(obj, function.header)):
            _decline(f"changes a `{obj.cls.__name__}`")


def _require_no_effects(function: _Callback) -> None:
    nodes = list(function.root.walk())
    params = set(function.params)
    incoming = incoming_values(nodes)

    def sources(root: Value) -> list[Value]:
        return [] if root in params else [x.root for x in incoming.get(root, {}).values()]

    function.written = reachable((x.root for node in nodes for x in node.writes), sources)
    for root in function.written:
        is_new = ir.is_fresh(root) and root.serial >= function.oldest
        if not (is_new or root is function.output or (root in incoming and root not in params)):
            _decline("writes to an array that it has not made")
    for node in nodes:
        if isinstance(node, ir.Unbox) and node.result.is_array:
            _decline("takes arrays from a container")
    for node in _reaching_out(function):
        if not (node.routine.pure or isinstance(node.routine, routines.Harmless)):
            _decline(f"calls `{node.routine.name}`, which has an effect")


def _reaching_out(function: _Callback) -> Iterator[ir.Extern]:
    """Its externs, but for those that only make a container or change one that it has made."""
    params = set(function.params)
    for node in function.root.walk():
        if isinstance(node, ir.Extern) and not isinstance(node.routine, routines.NewObject):
            if isinstance(node.routine, routines.ContainerAccess):
                container, *_ = node.arguments
                is_made = isinstance(ir.routine_of(container.node), routines.NewObject)
                if is_made and container not in params:
                    continue
            yield node


def _close(t: Trace, function: _Callback) -> None:
    """Add the caller's values to its parameters. `subgraphs` adds those of the whole graph."""
    body = function.root.region
    own = {*function.params, *defined_values(body)}

    def is_callers(value: Value) -> bool:
        is_everywhere = isinstance(value, Const) or value in t.b.permanent or value.hint is not None
        return not (is_everywhere or value in own)

    def repeated(value: Value) -> Node | None:
        """A parameter is a root or a symbol, so views and sizes are computed again."""
        node = value.node
        is_derived = node is not None and (node.is_view or node.as_size() is not None)
        return node if is_derived and is_callers(value) else None

    def needs(value: Value) -> list[Value]:
        bounds = shapes.free_symbols(*value.at_least, *value.at_most)
        operands = node.args if (node := repeated(value)) else []
        return [*free_symbols(value.type), *bounds, *operands]

    used = reachable(own.union(*(node.uses() for node in body.walk())), needs)
    shared = sorted(filter(is_callers, used), key=lambda value: value.serial)
    body.nodes[:0] = filter(None, map(repeated, shared))
    function.shared = [value for value in shared if not repeated(value)]
    function.params += function.shared
