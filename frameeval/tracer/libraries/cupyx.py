"""The product of one of CuPy's CSR matrices with an array, by the loops that SciPy's get on a GPU.

The other formats would have to be sorted into rows on each call, so CuPy multiplies those.
"""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any

import numpy as np

from framejit import ops
from framejit.frameeval.guesses.classes import class_entry
from framejit.frameeval.tracer import data_model
from framejit.frameeval.tracer.data_model import Handler
from framejit.frameeval.tracer.libraries.scipy.compressed import Compressed
from framejit.frameeval.tracer.libraries.support import Support
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.values import op_calls
from framejit.frameeval.tracer.values.instances import Instance
from framejit.frameeval.tracer.variables import Var, children
from framejit.guards.sources import EMPTY
from framejit.ir import Builder
from framejit.ops.common.arrays import broadcast_to
from framejit.ops.common.hazards import quietly
from framejit.ops.common.operands import cast
from framejit.ops.common.parsing import as_size
from framejit.ops.common.sizes import common_size, require
from framejit.ops.table import Traced, unsupported

_PRODUCTS = "__matmul__", "__mul__", "dot"
_FIELDS = "_shape", "data", "indices", "indptr"


def _csr_matrix() -> type | None:
    return getattr(sys.modules.get("cupyx.scipy.sparse"), "csr_matrix", None)


def _product(b: Builder, shape: Any, data: Any, indices: Any, pointers: Any, dense: Any) -> Traced:
    demands = (data, "fdFD", 1), (indices, "ilq", 1), (pointers, "ilq", 1), (dense, "fdFD", 2)
    if not b.graph.on_device or not all(
        isinstance(x, Traced) and x.is_array and x.dtype.char in codes and 1 <= x.ndim <= most
        for x, codes, most in demands
    ):
        raise unsupported("only products with a dense vector or matrix of floats are compiled")
    height, width = (as_size(b, size) for size in shape)
    require(b, width - 1, "a sparse matrix is not empty")
    require(b, height, "a size is not negative")
    common_size(b, height + 1, pointers.shape[0])
    common_size(b, data.shape[0], indices.shape[0])
    dense = broadcast_to(dense, (common_size(b, width, dense.shape[0]), *dense.shape[1:]))
    with quietly(b):
        wide = cast(b, dense, np.result_type(data.dtype, dense.dtype))
        return Compressed(data, indices, pointers, width, by_rows=True).times(wide)


def _multiply(method: FunctionType, t: Trace, /, *args: Var, **kwargs: Var) -> Var:
    name = f"{method.__module__}.{method.__qualname__}"
    matrix = t.look(args[0]) if len(args) == 2 and not kwargs else None
    is_csr = isinstance(matrix, Instance) and matrix.cls is _csr_matrix()
    if not (isinstance(matrix, Instance) and is_csr and t.class_of(args[1]) is np.ndarray):
        data_model.opaque(name)
    fields = [matrix.own_attribute(t, field, False) for field in _FIELDS]
    if any(field is EMPTY for field in fields):
        data_model.opaque(name)
    shape, *arrays = map(t.look, fields)
    return op_calls.apply(t, ops.Row(name, _product), [children(shape), *arrays, args[1]], {})


def _recognise(function: FunctionType) -> Handler | None:
    cls = _csr_matrix()
    is_product = cls is not None and any(class_entry(cls, name) is function for name in _PRODUCTS)
    return functools.partial(_multiply, function) if is_product else None


SUPPORT = Support(recognise=_recognise)
