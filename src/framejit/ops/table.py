"""Rows, and the proxy that their trace functions compute with.

A trace function takes the builder and then the call's own arguments, in which each graph value is a
`Traced` and each constant is itself. `Traced` sends operators, methods and NumPy calls back to the
table, so a decomposition reads like NumPy code and inherits NumPy's promotion and layout rules.
"""

from __future__ import annotations

import contextlib
import functools
import operator
import sys
from collections.abc import Callable, Iterator, Sequence
from types import EllipsisType, NoneType
from typing import Any, TypeVar

import numpy as np

from framejit import ir, shapes
from framejit.ir import PY_BOOL, Builder, Const, DType, ObjectType, ScalarType, Unsupported, Value
from framejit.ir.nesting import leaves, mapped
from framejit.ir.nodes import next_serial
from framejit.ops.common import layout_uses
from framejit.ops.common.hazards import warns_as_numpy_does
from framejit.shapes import Size, SizeExpr
from framejit.signals import reraise_interrupt
from framejit.structs import Struct

FUSED, EXTERN = "fused", "extern"
_Trace = TypeVar("_Trace", bound=Callable[..., Any])
_PLAIN_OBJECTS = (np.ufunc, np.dtype, type, str, range, NoneType, EllipsisType, int)


def raises(why: str) -> Unsupported:
    """For a call that would raise or warn, which CPython then does."""
    return Unsupported("raises", why)


def unsupported(why: str) -> Unsupported:
    return Unsupported("unsupported-argument", why)


def attempt(function: Callable[..., Any], *args: Any, **kwargs: Any) -> Any:
    """Call a function on constants now. If it raises, so would the user's call."""
    try:
        return function(*args, **kwargs)
    except Exception as error:
        reraise_interrupt(error)
        raise raises(f"{type(error).__name__}: {error}") from None


def wrap(b: Builder, item: Any) -> Any:
    """A graph value or a size as a trace function sees it."""
    if isinstance(item, SizeExpr):
        item = b.size_value(b.size(item))
    if isinstance(item, Const) and (item.is_scalar or isinstance(item.value, _PLAIN_OBJECTS)):
        return item.value
    return Traced(b, item) if isinstance(item, Value) else item


def _owning(b: Builder, result: Value) -> Value:
    """NumPy's totals and products own their data, but ours add or drop unit axes by a view.

    The copy costs nothing, since it fuses.
    """
    root = result.root
    if not isinstance(result.node, ir.View) or not isinstance(root.node, (ir.Reduce, ir.Matmul)):
        return result
    if [n for n in result.shape if n != 1] != [n for n in root.shape if n != 1]:
        return result
    if isinstance(root.node, ir.Matmul) and 1 not in root.shape[-2:]:
        return result
    return b.map("identity", [result], result.dtype) if result.array.is_dense() else result


class Row(Struct):
    """What one or more equivalent callables mean.

    `samples` holds argument lists, separated by semicolons, over the names of `samples.py`.
    """

    name: str
    trace: Callable[..., Any]
    kind: str = FUSED
    samples: str = ""
    functions: tuple[Any, ...] = ()
    falls_back: bool = False  # to calling the function itself, as a fused row always does

    def __call__(self, b: Builder, /, *args: Any, **kwargs: Any) -> Any:
        def unwrap(item: Any) -> Any:
            if isinstance(item, SizeExpr):
                return b.size_value(b.size(item))
            return item.value if isinstance(item, Traced) else item

        older, nodes = next_serial(), b.scope.region.nodes
        start = len(nodes)
        b.warns = warns_as_numpy_does(self.name, self.functions)
        with np.errstate(all="ignore"):
            result = mapped(unwrap, self.apply(b, args, kwargs))
        is_new = isinstance(result, Value) and result.root.serial > older
        result = _owning(b, result) if is_new else result
        if layout_uses.current:
            values = (x for x in leaves(result) if isinstance(x, Value))
            layout_uses.current.end_call(nodes[start:], values, older)
        return result

    def apply(self, b: Builder, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        args, kwargs = mapped(lambda item: wrap(b, item), (tuple(args), kwargs))
        try:
            try:
                return self.trace(b, *args, **kwargs)
            except TypeError as error:
                if error.__traceback__ is None or error.__traceback__.tb_next is not None:
                    raise
                raise unsupported(f"`{self.name}` is not compiled with these arguments") from None
        except Unsupported as refusal:
            retry = refusal.reason != "raises" and (self.kind == FUSED or self.falls_back)
            if retry and self.functions and (extern := _first(FALLBACKS, self.functions[0])):
                with contextlib.suppress(Unsupported):
                    return extern.trace(b, *args, **kwargs)
            raise


ROWS: dict[int, Row] = {}  # by the identity of each callable, which its row keeps alive
# The families of rows import this module, so it cannot ask them for a row. `lookup.py` lists here
# whom to ask: about a callable that is not in `ROWS`, and about one whose row has refused a call.
FINDERS: list[Callable[[Any], Row | None]] = []
FALLBACKS: list[Callable[[Any], Row | None]] = []


def _first(finders: Sequence[Callable[[Any], Row | None]], function: Any) -> Row | None:
    return next(filter(None, (find(function) for find in finders)), None)


def find_function(function: Any) -> Row | None:
    return ROWS.get(id(function)) or _first(FINDERS, function)


def public_name(function: Any) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    if owner := getattr(function, "__objclass__", None):
        return f"{public_name(owner)}.{name}"
    if isinstance(ufunc := getattr(function, "__self__", None), np.ufunc):
        return f"ufunc.{ufunc.__name__}.{name}"
    if isinstance(function, np.ufunc) and getattr(np, name, None) is not function:
        return f"scipy.special.{name}" if "scipy.special" in sys.modules else name
    bound_to = type(getattr(function, "__self__", None)).__module__
    module = getattr(function, "__module__", None) or (
        "numpy" if bound_to == "builtins" else bound_to
    )
    module = module.removesuffix(".mtrand")
    if not hasattr(function, "__self__"):
        name = getattr(function, "__qualname__", name)
    if module == "builtins":
        return name
    return ".".join([*(part for part in module.lstrip("_").split(".") if part[0] != "_"), name])


def row(
    *functions: Any,
    samples: str,
    given: Sequence[Any] = (),
    kind: str = FUSED,
    falls_back: bool = False,
) -> Callable[[_Trace], _Trace]:
    """Add a row. A method or an attribute is named by its descriptor, as in `np.ndarray.sum`.

    What is `given` is passed before the builder, so that one trace function can serve several rows.
    """

    def register(trace: _Trace) -> _Trace:
        bound = functools.partial(trace, *given) if given else trace
        added = Row(public_name(functions[0]), bound, kind, samples, functions, falls_back)
        ROWS.update(dict.fromkeys(map(id, functions), added))
        return trace

    return register


def call(b: Builder, function: Any, /, *args: Any, **kwargs: Any) -> Any:
    """Trace a call from inside a trace function."""
    found = find_function(function)
    if found is None:
        raise Unsupported("unsupported-numpy-call", f"`{public_name(function)}` is not compiled")
    return found.apply(b, args, kwargs)


def _forward(function: Any) -> Callable[..., Any]:
    return lambda self, *others: call(self.b, function, self, *others)


def _reflected(function: Any) -> Callable[..., Any]:
    return lambda self, other: call(self.b, function, other, self)


class Traced:
    """A graph value with its builder. Asking for its truth or index pins it by a guard."""

    __slots__ = ("b", "value")

    def __init__(self, b: Builder, value: Value) -> None:
        self.b, self.value = b, value

    @property
    def dtype(self) -> DType:
        if self.is_object:
            raise unsupported("an operand is a Python object, not a number or an array")
        return self.value.dtype

    @property
    def shape(self) -> tuple[Size, ...]:
        return tuple(map(self.b.size, self.value.shape))

    @property
    def ndim(self) -> int:
        return len(self.value.shape)

    @property
    def size(self) -> Size:
        return shapes.product(self.shape)

    @property
    def is_array(self) -> bool:
        return self.value.is_array

    @property
    def is_object(self) -> bool:
        return isinstance(self.value.type, ObjectType)

    @property
    def is_python(self) -> bool:
        return isinstance(self.value.type, ScalarType) and self.value.type.python

    def static(self, why: str = "an argument that has to be constant") -> Any:
        if not self.value.is_scalar:
            raise unsupported(f"{why} is not a scalar")
        return self.b.static(self.value, why)

    def __bool__(self) -> bool:
        if not self.value.is_scalar:
            raise unsupported("an option is not a scalar")
        return bool(self.b.static(self.b.scalar("convert", [self.value], PY_BOOL), "an option"))

    def __getattr__(self, name: str) -> Any:
        member = getattr(np.ndarray, name, None)
        if id(member) not in ROWS:
            raise AttributeError(name)
        if callable(member):
            return lambda *args, **kwargs: call(self.b, member, self, *args, **kwargs)
        return call(self.b, member, self)

    def __iter__(self) -> Iterator[Any]:
        length = self.b.static(self.shape[0], "the number of items")
        return (self[index] for index in range(length))

    def __array__(self, *args: Any, **kwargs: Any) -> Any:
        raise unsupported("an argument that has to be constant is computed")

    def __array_ufunc__(self, ufunc: Any, method: str, *args: Any, **kwargs: Any) -> Any:
        if method == "__call__":
            return call(self.b, ufunc, *args, **kwargs)
        return call(self.b, getattr(np.ufunc, method), ufunc, *args, **kwargs)

    def __array_function__(self, function: Any, types: Any, args: Any, kwargs: Any) -> Any:
        return call(self.b, function, *args, **kwargs)

    __getitem__, __setitem__ = _forward(operator.getitem), _forward(operator.setitem)
    __neg__, __invert__, __abs__ = _forward(operator.neg), _forward(operator.invert), _forward(abs)
    __add__, __radd__ = _forward(operator.add), _reflected(operator.add)
    __sub__, __rsub__ = _forward(operator.sub), _reflected(operator.sub)
    __mul__, __rmul__ = _forward(operator.mul), _reflected(operator.mul)
    __truediv__, __rtruediv__ = _forward(operator.truediv), _reflected(operator.truediv)
    __floordiv__, __rfloordiv__ = _forward(operator.floordiv), _reflected(operator.floordiv)
    __mod__, __rmod__ = _forward(operator.mod), _reflected(operator.mod)
    __pow__, __rpow__ = _forward(operator.pow), _reflected(operator.pow)
    __and__, __rand__ = _forward(operator.and_), _reflected(operator.and_)
    __or__, __ror__ = _forward(operator.or_), _reflected(operator.or_)
    __xor__, __matmul__ = _forward(operator.xor), _forward(operator.matmul)
    __lshift__, __rshift__ = _forward(operator.lshift), _forward(operator.rshift)
    __lt__, __le__ = _forward(operator.lt), _forward(operator.le)
    __gt__, __ge__ = _forward(operator.gt), _forward(operator.ge)
    __eq__, __ne__ = _forward(operator.eq), _forward(operator.ne)


def constant(tree: Any) -> Any:
    """An argument with every scalar in it pinned to its present value."""
    return mapped(lambda item: item.static() if isinstance(item, Traced) else item, tree)


def is_constant(tree: Any) -> bool:
    return not any(isinstance(item, Traced) for item in leaves(tree))


def is_among(option: Any, *names: str) -> bool:
    """Unlike `in`, it never compares a traced value."""
    return isinstance(option, str) and option in names
