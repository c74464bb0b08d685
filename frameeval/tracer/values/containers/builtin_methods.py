"""The methods and operators of real containers that are one C call, as a table.

A row says what the call gives, and which of the operands' items it touches, since only those could
run the user's code. A method that takes or gives a single item is not here: its model unboxes that.
"""

from __future__ import annotations

import array
import collections
import enum
import operator
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

from framejit.frameeval.guesses import holdable, places
from framejit.frameeval.tracer import builtin_calls, data_model, heap
from framejit.frameeval.tracer.data_model import BuiltinMethod, Keywords, Wrapper
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.real_objects import boxing
from framejit.frameeval.tracer.real_objects.item_types import Container
from framejit.frameeval.tracer.trace import Trace, refuse
from framejit.frameeval.tracer.values.containers.lists import real_list
from framejit.frameeval.tracer.variables import Obj, Reference, Var
from framejit.guards.sources import EMPTY
from framejit.ir.routines import Touches


class Gives(enum.Enum):
    SOME = "a new container of its class, with some of its items"
    ALL = "the same, with items from any operand"
    LESS = "nothing: it has lost items, or has moved them"
    MORE = "nothing: it has taken the other operands' items"


class Row(NamedTuple):
    function: Callable[..., Any]
    gives: Gives | type
    touches: int = Touches.NOTHING
    takes: tuple[type, ...] | None = None  # the classes of its other operands, unless they iterate


def _rows(cls: type, names: str, *columns: Any) -> dict[str, Row]:
    return {name: Row(getattr(cls, name), *columns) for name in names.split()}


def _operators(names: str, *columns: Any) -> dict[str, Row]:
    return {name: Row(getattr(operator, f"__{name}__"), *columns) for name in names.split()}


def _of_any_set(cls: type) -> dict[str, Row]:
    return {
        **_rows(cls, "copy", Gives.SOME, Touches.NOTHING, ()),
        **_rows(cls, "difference", Gives.SOME, Touches.HASHES),
        **_rows(cls, "union symmetric_difference", Gives.ALL, _MERGES),
        # It takes its members from the smaller operand.
        **_rows(cls, "intersection", Gives.ALL, Touches.HASHES),
        **_rows(cls, "isdisjoint issubset issuperset", bool, Touches.HASHES),
    }


_SETS, _BYTES = (set, frozenset), (bytes, bytearray)
_MERGES, _UPDATES = Touches.HASHES | Touches.MERGES, Touches.HASHES | Touches.REPLACES
_EMPTIES = Gives.LESS, Touches.EMPTIES, ()
_METHODS: dict[type, dict[str, Row]] = {
    frozenset: _of_any_set(frozenset),
    set: {
        **_of_any_set(set),
        **_rows(set, "update", Gives.MORE, _MERGES),
        **_rows(set, "symmetric_difference_update", Gives.MORE, _UPDATES),
        **_rows(set, "difference_update", Gives.LESS, _UPDATES),
        **_rows(set, "intersection_update", Gives.MORE, Touches.HASHES | Touches.EMPTIES),
        **_rows(set, "clear", *_EMPTIES),
    },
    **{
        cls: {
            **_rows(cls, "copy", Gives.SOME, Touches.HASHES, ()),
            **_rows(cls, "update", Gives.MORE, _UPDATES, holdable.MAPPINGS),
            **_rows(cls, "clear", *_EMPTIES),
        }
        for cls in (dict, collections.defaultdict, collections.OrderedDict)
    },
    collections.Counter: _rows(dict, "clear", *_EMPTIES),
    collections.deque: {
        **_rows(collections.deque, "copy", Gives.SOME, Touches.NOTHING, ()),
        **_rows(collections.deque, "rotate reverse", Gives.LESS, Touches.NOTHING, (int,)),
        **_rows(collections.deque, "extend extendleft", Gives.MORE, Touches.PUSHES_OUT),
        **_rows(collections.deque, "clear", *_EMPTIES),
    },
    bytearray: {
        **_rows(bytearray, "copy", Gives.SOME, Touches.NOTHING, ()),
        **_rows(bytearray, "count find rfind index rindex", int, Touches.NOTHING, (int, *_BYTES)),
        **_rows(
            bytearray, "startswith endswith __contains__", bool, Touches.NOTHING, (int, *_BYTES)
        ),
        **_rows(bytearray, "append insert remove", Gives.LESS, Touches.NOTHING, (int,)),
        **_rows(bytearray, "reverse clear", Gives.LESS, Touches.NOTHING, ()),
        **_rows(bytearray, "extend", Gives.LESS, Touches.CONVERTS, (list, tuple, *_BYTES)),
    },
    array.array: {
        **_rows(array.array, "count index", int, Touches.NOTHING, (int, float)),
        **_rows(array.array, "append insert remove", Gives.LESS, Touches.NOTHING, (int, float)),
        **_rows(array.array, "__contains__", bool, Touches.NOTHING, (int, float)),
        **_rows(array.array, "reverse", Gives.LESS, Touches.NOTHING, ()),
        **_rows(array.array, "extend", Gives.LESS, Touches.NOTHING, (array.array,)),
        **_rows(array.array, "tobytes", bytes, Touches.NOTHING, ()),
    },
}
_SET_OPERATORS = {
    **_operators("sub", Gives.SOME, Touches.HASHES, _SETS),
    **_operators("and", Gives.ALL, Touches.HASHES, _SETS),
    **_operators("or xor", Gives.ALL, _MERGES, _SETS),
    **_operators("lt le eq ne gt ge", bool, Touches.HASHES, _SETS),
}
_OPERATORS: dict[type, dict[str, Row]] = {
    frozenset: {
        **_SET_OPERATORS,
        **{f"i{name}": _SET_OPERATORS[name] for name in ("sub", "and", "or", "xor")},
    },
    set: {
        **_SET_OPERATORS,
        **_operators("isub", Gives.LESS, _UPDATES, _SETS),
        **_operators("ior", Gives.MORE, _MERGES, _SETS),
        **_operators("ixor", Gives.MORE, _UPDATES, _SETS),
        **_operators("iand", Gives.MORE, Touches.HASHES | Touches.EMPTIES, _SETS),
    },
    dict: {
        **_operators("or", Gives.ALL, _MERGES, (dict,)),
        **_operators("ior", Gives.MORE, _UPDATES, holdable.MAPPINGS),
    },
    bytearray: {
        **_operators("add", Gives.SOME, Touches.NOTHING, _BYTES),
        **_operators("iadd", Gives.LESS, Touches.NOTHING, _BYTES),
        **_operators("mul", Gives.SOME, Touches.NOTHING, (int,)),
        **_operators("lt le eq ne gt ge", bool, Touches.NOTHING, _BYTES),
    },
    array.array: {
        **_operators("add", Gives.SOME, Touches.NOTHING, (array.array,)),
        **_operators("mul", Gives.SOME, Touches.NOTHING, (int,)),
        **_operators("eq ne", bool, Touches.NOTHING, (array.array,)),
    },
}
_SET_TESTS = {"issubset": "le", "issuperset": "ge"}
# Going through an `OrderedDict` hashes its keys, and so takes a loop that looks at each first.
_PLAIN_MAPPINGS = [cls for cls in holdable.MAPPINGS if cls is not collections.OrderedDict]
_ITERABLES = list, tuple, collections.deque, *_SETS, *_PLAIN_MAPPINGS


def class_of(t: Trace, var: Var) -> type | None:
    """None for an iterator, or anything else whose class the tracer does not keep."""
    var = data_model.model(t, var).var
    if isinstance(var, Obj):
        return var.python_class()
    return None if heap.is_unknown(var) else t.class_of(var)


def is_whole(t: Trace, var: Var) -> bool:
    """Whether a C function can go through it with no help."""
    return any(class_of(t, var) is cls for cls in _ITERABLES)


def as_container(t: Trace, var: Var) -> Container:
    """The real object, for something that `is_whole`."""
    var = t.look(var)
    if type(var) is tuple:
        return builtin_calls.real_tuple(t, var)
    if type(var) is frozenset:
        if id(var) not in t.inputs.pinned:
            t.assumed(tuple, var)  # a stored capture has a copy, whose order may be another
        return builtin_calls.real_constant(t, var)
    if isinstance(var, Obj) and var.cls in (list, collections.deque):
        boxing.materialise(t, var)
        return var
    if isinstance(var, Obj):
        heap.make_real(t, var)
    return t.look_as(var, Reference)


def made_of(t: Trace, cls: type, iterable: Var, touches: int = Touches.NOTHING) -> Var:
    """`cls(iterable)`, for one that `is_whole`."""
    source = as_container(t, iterable)
    _require_suitable(t, touches, [source])
    made = builtin_calls.read(t, cls, source, gives=cls, touches=touches)
    return real_list(t, made, source) if cls is list else builtin_calls.born(t, cls, made, source)


def _require_suitable(t: Trace, touches: int, containers: Sequence[Container]) -> None:
    t.heap_types.minds_nan |= bool(touches & Touches.HASHES)
    for each in containers:
        if touches & Touches.HASHES:
            builtin_calls.require_members(t, each, places.is_plain_key, "plain keys")
        if touches & Touches.CONVERTS:
            builtin_calls.require_members(t, each, places.is_number, "numbers")


def apply(t: Trace, row: Row, receiver: Container, args: Sequence[Var]) -> Var:
    """The operands have the classes that the row takes."""
    operands = [as_container(t, x) if is_whole(t, x) else data_model.model(t, x).var for x in args]
    containers = [x for x in operands if isinstance(x, Obj | Reference)]
    if row.gives is Gives.MORE:
        builtin_calls.absorb(t, receiver, *containers)
    _require_suitable(t, row.touches, [receiver, *containers])
    if row.gives is bool and len(containers) == 1 and {receiver.cls, containers[0].cls} <= {*_SETS}:
        name = _SET_TESTS.get(row.function.__name__, row.function.__name__)
        return builtin_calls.compared_sets(t, name, receiver, containers[0])
    if row.gives in (Gives.LESS, Gives.MORE):
        builtin_calls.change(t, row.function, receiver, *operands, touches=row.touches)
        return None
    cls = row.gives if isinstance(row.gives, type) else receiver.cls
    made = builtin_calls.read(t, row.function, receiver, *operands, gives=cls, touches=row.touches)
    if isinstance(row.gives, type):
        return made
    result = builtin_calls.born(t, cls, made, receiver, *containers * (row.gives is Gives.ALL))
    result.referent.root.inherit(heap.referent_of(t, receiver))
    return result


def _fits(t: Trace, row: Row, var: Var) -> bool:
    if row.takes is None:
        return is_whole(t, var)
    cls = class_of(t, var)
    number = holdable.python_class_of_number(cls) if row.function is not operator.mul else cls
    return any(each is cls or each is number for each in row.takes)


def call(t: Trace, receiver: Container, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
    """EMPTY if the table has no such method."""
    if kwargs or (row := _METHODS.get(receiver.cls, {}).get(name)) is None:
        return EMPTY
    if all(_fits(t, row, arg) for arg in args):
        return apply(t, row, receiver, args)
    # These would stop at the first item that settles the answer.
    if row.takes is None and len(args) == 1 and row.gives is not bool and "intersect" not in name:
        return data_model.change_by_list(t, BuiltinMethod(name, receiver), args[0])
    refuse(f"`{receiver.cls.__name__}.{name}` is given other operands", "opaque-call")


def operate(t: Trace, name: str, left: Var, right: Var) -> Var:
    """EMPTY if the table has no such operator for these two."""
    cls = class_of(t, left)
    row = next((rows.get(name) for each, rows in _OPERATORS.items() if each is cls), None)
    if row is None or not _fits(t, row, right):
        return EMPTY
    result = apply(t, row, receiver := as_container(t, left), [right])
    return receiver if result is None else result


class Tabled(Wrapper[Reference]):
    """A real container, which looks here for what its model does not have."""

    def call_method(self, t: Trace, name: str, args: Sequence[Var], kwargs: Keywords) -> Result:
        if not hasattr(self, f"method_{name}"):
            if (result := call(t, self.var, name, args, kwargs)) is not EMPTY:
                return result
        return super().call_method(t, name, args, kwargs)

    def operate(self, t: Trace, name: str, left: Var, right: Var) -> Result:
        return operate(t, name, left, right)
