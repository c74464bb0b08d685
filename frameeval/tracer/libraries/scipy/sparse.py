"""`scipy.sparse`'s CSR and CSC matrices and arrays, and the COO vectors that are an array's rows.

To the tracer each is an ordinary instance, so `data`, `indices` and `indptr` are read and set as
any attributes are, and a row that nobody keeps is never made. What this module adds is the methods:
each is fused if it can be, or else called on the matrix's arrays, or else left to CPython.
"""

from __future__ import annotations

import functools
import inspect
import sys
from types import FunctionType
from typing import Any

import numpy as np

from framejit import ops
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.tracer import data_model
from framejit.frameeval.tracer.data_model import Handler
from framejit.frameeval.tracer.libraries.scipy import sparse_polyfills
from framejit.frameeval.tracer.libraries.scipy.rows import apply_row
from framejit.frameeval.tracer.libraries.scipy.sparse_calls import CALLED_METHODS, call_method
from framejit.frameeval.tracer.libraries.scipy.sparse_matrices import (
    CLASSES,
    matrix_of,
)
from framejit.frameeval.tracer.libraries.scipy.sparse_methods import (
    FUSED_METHODS,
    Call,
    coordinate_product,
)
from framejit.frameeval.tracer.path_state import Result
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values.instances import Instance, new_instance
from framejit.frameeval.tracer.variables import Var, children
from framejit.guards.sources import EMPTY
from framejit.ir import Builder, Unsupported
from framejit.ops.table import unsupported

_sparse = sys.modules["scipy.sparse"]
_PRODUCTS = "__matmul__", "__rmatmul__", "dot"


def _attribute(t: Trace, receiver: Var, name: str, of_any_class: bool = False) -> Var:
    owner = t.look(receiver)
    if not isinstance(owner, Instance) or not (of_any_class or owner.cls in CLASSES):
        data_model.opaque(f"a method of `{t.name_of(owner)}`", numpy=True)
    if (found := owner.own_attribute(t, name, False)) is EMPTY:
        data_model.opaque(f"a method of a `{t.name_of(owner)}` without `{name}`", numpy=True)
    return t.look(found)


def _fields(t: Trace, var: Var) -> tuple[Var, ...]:
    """The arguments of `matrix_of`, after the class."""
    shape, data = (_attribute(t, var, name) for name in ("_shape", "data"))
    if t.class_of(var) is _sparse.coo_array:
        return children(shape), data, (*children(_attribute(t, var, "coords")), None)[0], None
    return children(shape), data, _attribute(t, var, "indices"), _attribute(t, var, "indptr")


def _is_of_coordinates(t: Trace, var: Var, name: str, method: FunctionType) -> bool:
    """Whether it is a COO matrix, and this is its method."""
    is_one = isinstance(var, Instance) and var.cls in (_sparse.coo_matrix, _sparse.coo_array)
    return (
        is_one
        and _function_of(t.class_of(var), name) is method
        and len(children(_attribute(t, var, "_shape", True))) == 2
    )


def _multiply_coordinates(t: Trace, name: str, matrix: Var, dense: Var) -> Var:
    shape, coordinates, data = (
        _attribute(t, matrix, key, True) for key in ("_shape", "coords", "data")
    )
    trace = functools.partial(coordinate_product, name == "__rmatmul__")
    operands = [children(shape), children(coordinates), data, dense]
    return apply_row(t, ops.Row(f"scipy.sparse.{name}", trace), 0, operands, {})


def _operate(method: FunctionType, name: str, t: Trace, /, *args: Var, **kwargs: Var) -> Var:
    looked = list(map(t.peek, args))
    classes = [x.cls if isinstance(x, Instance) and x.cls in CLASSES else None for x in looked]
    # A dense product makes no object of the host's, so it may stand beside a GPU's arrays.
    is_product = (
        name in _PRODUCTS and len(args) == 2 and not kwargs and t.class_of(args[1]) is np.ndarray
    )
    if is_product and not t.b.runs_on_cpu and _is_of_coordinates(t, looked[0], name, method):
        return _multiply_coordinates(t, name, *looked)
    cls = classes[0] if classes and (is_product or t.inputs.models_host_objects) else None
    if cls is None or _function_of(cls, name) is not method:
        data_model.opaque(f"{method.__module__}.{method.__qualname__}", numpy=True)
    t.inputs.has_host_objects |= not is_product
    fused, spared = FUSED_METHODS.get(name, (None, 0))
    if fused and (
        kwargs or any(classes[1:]) or len(inspect.signature(fused).parameters) != len(args)
    ):
        fused, spared = None, 0

    def trace(b: Builder, /, *given: Any, **options: Any) -> Any:
        pairs = zip(classes, given, strict=True)
        own, *others = (matrix_of(b, cls, *each) if cls else each for cls, each in pairs)
        try:
            if fused:
                return fused(Call(t, method, own), *others)
        except Unsupported as refusal:
            if refusal.reason == "raises" or name not in CALLED_METHODS:
                raise
        if name not in CALLED_METHODS:
            raise unsupported(f"`{name}` is not compiled with these arguments")
        return call_method(method, name, own, others, options)

    operands = [_fields(t, var) if cls else var for cls, var in zip(classes, looked, strict=True)]
    result: Any = apply_row(t, ops.Row(f"scipy.sparse.{name}", trace), spared, operands, kwargs)
    if type(result) is tuple:
        return new_instance(t, result[0], dict(result[1]))
    return looked[0] if result is None else result


def _iterate(t: Trace, matrix: Var, /) -> Result:
    """An array's rows are of another class than those that its indexing gives."""
    if t.class_of(matrix) is not _sparse.csr_matrix:
        data_model.opaque(f"{t.name_of(matrix)}.__iter__", numpy=True)
    return data_model.polyfill(t, sparse_polyfills.rows, matrix)


_HANDLERS: dict[str, Handler] = {
    "__iter__": _iterate,
    "shape": lambda t, own, /: _attribute(t, own, "_shape"),
    "ndim": lambda t, own, /: len(children(_attribute(t, own, "_shape"))),
    "dtype": lambda t, own, /: data_model.model(t, _attribute(t, own, "data")).attribute(
        t, "dtype"
    ),
}


def _function_of(cls: type, name: str) -> object:
    entry = class_entry(cls, name)
    return entry.fget if type(entry) is property else entry


def _is_sparse(t: Trace, var: Var, /) -> bool:
    return issubclass(t.class_of(var), _sparse.sparray | _sparse.spmatrix)


def recognise(function: FunctionType) -> Handler | None:
    if function is _sparse.issparse:
        return _is_sparse
    for name in (*_HANDLERS, *FUSED_METHODS, *CALLED_METHODS):
        if any(_function_of(cls, name) is function for cls in CLASSES):
            return _HANDLERS.get(name) or functools.partial(_operate, function, name)
    return None
