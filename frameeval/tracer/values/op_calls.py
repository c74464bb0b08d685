"""Calls into the op table, and what to do when an operand is a union of scalars.

`total = 0.0; total += x[i]` makes `total` a Python float or a NumPy one, and `total + x[i]` is the
same addition for both. So a row is first traced once per member, on the side. If the code is the
same, it is kept once; if it is plain arithmetic, all of it is kept and the tag selects a result.
Only otherwise does the path fork.
"""

from __future__ import annotations

import itertools
import operator
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np

from framejit import ir, ops
from framejit.float_errors.hazards import HazardNote
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.tracer import limits
from framejit.frameeval.tracer.data_model import BuiltinMethod, Keywords, Model, model_of, operand
from framejit.frameeval.tracer.joins import merging, passing
from framejit.frameeval.tracer.path_state import Mismatch
from framejit.frameeval.tracer.real_objects import real_lists
from framejit.frameeval.tracer.segments import Segment
from framejit.frameeval.tracer.trace import Trace, refuse, will_raise
from framejit.frameeval.tracer.values.containers.dicts import new_dict
from framejit.frameeval.tracer.values.containers.lists import List, new_list
from framejit.frameeval.tracer.values.instances import NamedTuple
from framejit.frameeval.tracer.variables import Union, Var, is_scalar, plain, scalar_type
from framejit.guards.sources import EMPTY
from framejit.ir import PY_BOOL, Const, Node, Unsupported, Value
from framejit.ir.nesting import leaves, mapped

_MAX_CASES = 8
_ARITHMETIC = (ir.PureScalar, HazardNote)
# Like ufuncs, these begin by making an array of a sequence.
_CONVERTING = (
    *(np.array, np.asarray, np.dot, np.interp, np.searchsorted, np.sort, np.cumsum, np.diff),
    *(np.sum, np.prod, np.mean, np.std, np.var, np.min, np.max),
    *(operator.add, operator.sub, operator.mul, operator.truediv, operator.pow, operator.matmul),
    *(operator.iadd, operator.isub, operator.imul, operator.itruediv),
)
Row: TypeAlias = Callable[..., Any]  # takes the builder, and then the call's arguments
# Each is given a call that its row has refused, and gives its result or EMPTY.
FALLBACKS: list[Callable[[Trace, ops.Row, Sequence[Any], dict[str, Any]], Var]] = []


def lift(t: Trace, result: Any) -> Var:
    """What a row or a folded call returned, as a variable."""
    if isinstance(result, Value):
        return plain(result)
    if isinstance(result, tuple):
        items = tuple(lift(t, item) for item in result)
        return items if type(result) is tuple else NamedTuple(type(result), items)
    if type(result) is list:
        return new_list(t, [lift(t, item) for item in result])
    if type(result) is dict:
        return new_dict(t, {key: lift(t, item) for key, item in result.items()})
    if type(result) is slice:
        return slice(*(lift(t, bound) for bound in (result.start, result.stop, result.step)))
    return result


def call(t: Trace, function: Callable[..., Any], /, *args: Var, **kwargs: Var) -> Var:
    """Trace a function that is known to have a row."""
    row = ops.find_function(function)
    if row is None:
        refuse(f"`{function.__name__}` is not compiled", "unsupported-numpy-call")
    return apply(t, row, args, kwargs)


def attribute(t: Trace, var: Var, name: str) -> Var:
    """Of a number, an array or a library's object. EMPTY if it has none of that name."""
    if row := ops.find_attribute(var, name):
        return apply(t, row, [var], {})
    cls = t.class_of(var)
    if name == "__class__":
        return cls
    if (entry := class_entry(cls, name)) is EMPTY:
        return EMPTY
    if callable(entry):
        return BuiltinMethod(name, var)
    refuse(f"`{cls.__name__}.{name}` is not compiled", "unsupported-numpy-call")


def _takes_as_list(row: Row) -> bool:
    """Whether a tuple of numbers surely means to it what a list does. As an index, it does not."""
    functions = row.functions if isinstance(row, ops.Row) else ()
    return any(type(each) is np.ufunc or each in _CONVERTING for each in functions)


def apply(t: Trace, row: Row, args: Sequence[Var], kwargs: Keywords) -> Var:
    function = row.functions[0] if isinstance(row, ops.Row) and row.functions else None
    for arg in map(t.peek, args):
        if isinstance(arg, Model):
            if (result := arg.take_over(t, function, args, kwargs)) is not EMPTY:
                return result
    operands, keywords, kept = lowered(t, row, args, kwargs)
    for each in kept:
        if isinstance(each, Model):
            return each.take_over(t, function, args, kwargs)
    return _run(t, row, operands, keywords, kept)


def apply_function(
    t: Trace, function: object, row: Row, args: Sequence[Var], kwargs: Keywords
) -> Var:
    """For a function that the program names, or a method of one: see `gpu_arrays.py`."""
    result = apply(t, row, args, kwargs)
    if t.inputs.stand_ins and t.b.graph.array_library != "cupy":
        operands = leaves(lowered(t, row, args, kwargs)[:2])
        t.numpy_calls.append((function, [x for x in operands if type(x) is Value]))
    return result


def lowered(
    t: Trace, row: Row, args: Sequence[Var], kwargs: Keywords
) -> tuple[list[Any], dict[str, Any], list[Any]]:
    """Arguments as rows take them, and the variables that are kept among them all the same.

    Those are unions of scalars, and any model that is its own operand and so takes over the call.
    """
    kept: list[Union | Model] = []

    def lower(var: Var) -> Any:
        if type(var := operand(t, var)) is Union:
            kept.append(var)
            return var
        if type(var) is tuple and len(var) > limits.LISTED_ITEMS and _takes_as_list(row):
            if whole := real_lists.long_tuple(t, var):
                var = real_lists.copied(t, whole, List(list))
        if isinstance(found := model_of(var).as_operand(t, lower), Model):
            kept.append(found)
        return found

    return list(map(lower, args)), {name: lower(arg) for name, arg in kwargs.items()}, kept


def apply_lowered(t: Trace, row: Row, args: Sequence[Any], kwargs: dict[str, Any]) -> Var:
    return _run(t, row, args, kwargs, [x for x in leaves((args, kwargs)) if type(x) is Union])


def fall_back(t: Trace, row: Row, args: Sequence[Any], kwargs: dict[str, Any]) -> Var:
    """Another way to make a call that has been refused, or EMPTY."""
    results = (each(t, row, args, kwargs) for each in FALLBACKS if isinstance(row, ops.Row))
    return next((result for result in results if result is not EMPTY), EMPTY)


def _run(
    t: Trace, row: Row, args: Sequence[Any], kwargs: dict[str, Any], unions: list[Union]
) -> Var:
    if unions and all(x.tag.hint is not None for x in unions) and t.is_tracing_a_formula():
        args, kwargs = mapped(lambda x: t.choose(x) if type(x) is Union else x, (args, kwargs))
    elif unions:
        by_tag = {union.tag: union for union in unions}
        return _apply_to_unions(t, row, (args, kwargs), list(by_tag.values()))
    try:
        return lift(t, row(t.b, *args, **kwargs))
    except Unsupported as refusal:
        if (made := fall_back(t, row, args, kwargs)) is not EMPTY:
            return made
        if refusal.reason == "data-dependent-value":
            for leaf in leaves((args, kwargs)):
                if type(leaf) is Value:
                    t.prefer_unrolled(leaf)
        elif t.loops and any(arg is None for arg in args):
            will_raise("An operand is None")  # as it may be before a loop's first iteration
        raise


class _Case:
    """A row, traced on the side for one member of each union."""

    def __init__(self, t: Trace, row: Row, operands: Any, tags: dict[Value, int]) -> None:
        self.t, self.tags = t, tags
        # The payloads that are known to hold a constant in this case.
        self.constants: dict[Value, Value] = {}
        args, kwargs = mapped(self._member, operands)
        self.scope: Segment = t.state.scope.child()
        t.b.begin_operation()
        with t.b.inside(self.scope):
            self.result = row(t.b, *args, **kwargs)
        self.nodes = self.scope.region.nodes
        self.hazards = [node for node in self.nodes if isinstance(node, HazardNote)]
        self.is_arithmetic = all(isinstance(node, _ARITHMETIC) for node in self.nodes)

    def _member(self, var: Any) -> Any:
        if type(var) is not Union:
            return var
        member = var.members[self.tags[var.tag]]
        if type(member) is not Value:
            for dtype, payload in var.payloads.items():
                constant = passing.constant_payload(self.t, member, dtype)
                self.constants[passing.bare(payload)] = constant
        return member

    def meaning(self, constants: dict[Value, Value]) -> Any:
        """A key for what the code computes and does, with no regard to Python or NumPy classes."""
        own = {result for node in self.nodes for result in node.results}

        def of_node(node: Node) -> Any:
            if node.regions or isinstance(node, ir.Extern):
                return node
            return node.op, tuple(node.attrs.items()), tuple(map(of_value, node.args))

        def of_value(value: Any) -> Any:
            if not isinstance(value, Value):
                if not is_scalar(value):
                    return value if value is None else object()
                value = self.t.b.const(value)
            value = passing.bare(value) if value.is_scalar else value
            value = constants.get(value, value)
            if isinstance(value, Const) and value.is_scalar:
                return value.dtype, value.dtype.type(value.value).tobytes()
            if value in own and value.node is not None:
                return of_node(value.node), value.type if value.is_array else value.dtype
            return value

        nodes = [node for node in self.nodes if not isinstance(node, HazardNote)]
        steps = [of_node(node) for node in nodes if node.snapshot or not node.results]
        return steps, of_value(self.result)

    def applies(self, unions: list[Union]) -> Value:
        t = self.t
        first, *others = (t.tag_is(union, self.tags[union.tag]) for union in unions)
        for other in others:
            first = t.b.scalar("bitwise_and", [first, other], PY_BOOL)
        return first

    def keep(self) -> None:
        scope = self.t.b.scope
        scope.region.nodes += self.nodes
        scope.values.update(self.scope.values)


def _apply_to_unions(t: Trace, row: Row, operands: Any, unions: list[Union]) -> Var:
    choices = list(itertools.product(*map(t.possible_members, unions)))
    resumes = [(scope, scope.resume) for scope in t.b.scope.chain() if scope.resume]
    cases: list[_Case] = []
    try:
        for positions in choices if len(choices) <= _MAX_CASES else ():
            tags = {union.tag: position for union, position in zip(unions, positions, strict=True)}
            for scope, resume in resumes:
                scope.resume = resume
            cases.append(_Case(t, row, operands, tags))
        if cases:
            return _combine(t, cases, unions)
    except (Unsupported, Mismatch):
        pass
    for scope, resume in resumes:
        scope.resume = resume
    return t.choose(unions[0])  # which forks


def _combine(t: Trace, cases: list[_Case], unions: list[Union]) -> Var:
    general = min(cases, key=lambda case: (len(case.constants), not case.hazards))
    results = [plain(c.result) if isinstance(c.result, Value) else c.result for c in cases]
    agree = (general.meaning(case.constants) == case.meaning(case.constants) for case in cases)
    if not general.constants and all(agree):
        general.keep()
        if type(general.result) is not Value or not general.result.is_scalar:
            return lift(t, general.result)
        shared = passing.bare(general.result)
        types_ = [scalar_type(result) for result in results]
        results = [t.b.scalar("convert", [shared], type_) for type_ in types_ if type_]
        assert len(results) == len(cases)
    elif all(map(is_scalar, results)) and all(case.is_arithmetic for case in cases):
        for case in cases:
            for hazard in case.hazards:
                hazard.mask = case.applies(unions)
            case.keep()
    else:
        raise Mismatch("the members need different code")
    return merging.select(t, [case.applies(unions) for case in cases[:-1]], results)
