"""The methods of sparse matrices that become the graph's own loops and views."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from dataclasses import dataclass
from types import FunctionType
from typing import Any

import numpy as np

from framejit import ir
from framejit.frameeval.tracer.libraries.scipy.compressed import Compressed, product_of_entries
from framejit.frameeval.tracer.libraries.scipy.rows import example, tried
from framejit.frameeval.tracer.libraries.scipy.sparse_matrices import (
    DTYPES,
    Matrix,
    New,
    like_matrix,
)
from framejit.frameeval.tracer.trace import Trace
from framejit.guards.sources import Computed
from framejit.guards.value_tests import is_small_part
from framejit.ir import Builder
from framejit.ops.common.arrays import broadcast_to, copied, section
from framejit.ops.common.dtypes import class_of
from framejit.ops.common.hazards import quietly
from framejit.ops.common.operands import cast, operand
from framejit.ops.common.outputs import python_scalar
from framejit.ops.common.parsing import as_size
from framejit.ops.common.sizes import common_size, require
from framejit.ops.shape.indexing import position, slice_span
from framejit.ops.shape.selection import checked_positions
from framejit.ops.table import Traced, unsupported, wrap

_WHOLE = slice(None)
# The nanoseconds that SciPy takes over the smallest operands.
_TO_READ, _TO_MULTIPLY, _TO_MAKE_A_MATRIX = 200, 3000, 20_000


@dataclass(frozen=True, eq=False)
class Call:
    t: Trace
    method: FunctionType
    receiver: Matrix

    @property
    def matrix(self) -> Compressed:
        return self.receiver.arrays

    def tried(self, *args: Any) -> Any:
        return tried(self.method, self.receiver.example(), *args)

    def whole(self) -> Compressed:
        """The matrix, if its arrays have no room to spare, which SciPy would cut off."""
        own, b = self.matrix, self.matrix.b
        if own.pointers is None:
            raise unsupported("this is compiled for matrices, and not for vectors")
        used = b.size(b.load(own.pointers.value, [own.lines]))
        b.check(b.compare("equal", used, own.data.shape[0]), "a sparse matrix is pruned")
        return own


def _dense(b: Builder, other: Any) -> Traced:
    if not (
        isinstance(other, Traced) and other.ndim in (1, 2) and other.dtype.char in "?" + DTYPES
    ):
        raise unsupported("only products with a dense vector or matrix are compiled")
    return other


def _product(call: Call, matrix: Compressed, dense: Traced, given: Traced) -> Traced:
    b, model = matrix.b, call.tried(example(matrix.b, given))
    if not isinstance(model, np.ndarray | np.generic) or (
        matrix.pointers is None and dense.ndim == 2
    ):
        raise unsupported("this product is not compiled")
    rows = common_size(b, matrix.shape[-1], dense.shape[0])
    with quietly(b):
        return matrix.times(cast(b, broadcast_to(dense, (rows, *dense.shape[1:])), model.dtype))


def _matmul(call: Call, other: Any) -> Traced:
    dense = _dense(call.matrix.b, other)
    return _product(call, call.matrix, dense, dense)


def _rmatmul(call: Call, other: Any) -> Traced:
    dense = _dense(call.matrix.b, other)
    result = _product(call, call.matrix.transposed, dense.T, dense)
    return result.T if result.ndim == 2 else result


def coordinate_product(
    is_reflected: bool, b: Builder, shape: Any, coordinates: Any, data: Any, other: Any
) -> Traced:
    """Of a COO matrix, on a GPU."""
    way, dense = -1 if is_reflected else 1, _dense(b, other)
    height, width = [as_size(b, size) for size in shape][::way]
    vectors = data, *coordinates[::way]
    if len(vectors) != 3 or not all(isinstance(x, Traced) and x.ndim == 1 for x in vectors):
        raise unsupported("this sparse matrix is not compiled")
    if data.dtype.char not in DTYPES or any(x.dtype.kind != "i" for x in coordinates):
        raise unsupported("a sparse matrix of this dtype is not compiled")
    require(b, height - 2, "SciPy's releases differ in the product of one row")
    count = common_size(b, data.shape[0], common_size(b, *(x.shape[0] for x in coordinates)))
    data, rows, columns = (broadcast_to(x, [count]) for x in vectors)
    dense = dense.T if is_reflected else dense
    dense = broadcast_to(dense, (common_size(b, width, dense.shape[0]), *dense.shape[1:]))
    with quietly(b):
        wide = cast(b, dense, np.result_type(data.dtype, dense.dtype))
        result = product_of_entries(data, rows, columns, height, wide)
    return result.T if is_reflected and result.ndim == 2 else result


def _with_data(call: Call, data: Traced, *args: Any) -> New:
    own = call.whole()
    assert own.pointers is not None
    made = dataclasses.replace(
        own, data=data, indices=copied(own.indices), pointers=copied(own.pointers)
    )
    return like_matrix(call.tried(*args), made)


def _multiply(product: Callable[[Call, Any], Traced], call: Call, other: Any) -> Traced | New:
    """For a matrix `*` is the product. For an array it is elementwise, and the result is sparse."""
    if isinstance(other, Traced) and (other.is_array or other.is_object):
        return product(call, other)
    cls = class_of(other)
    if not issubclass(cls, int | float | complex | np.number):
        raise unsupported("a sparse matrix is multiplied by something that is not a number")
    call.matrix.b.warns = True
    return _with_data(call, call.matrix.data * other, cls(1))


def _shared(t: Trace, x: Traced) -> Traced:
    """A new matrix takes a view of an array, unless that would keep a far larger one alive."""
    if (source := t.inputs.source_of.get(x.value)) is not None:
        test = Computed(is_small_part, source, "is a small part of its base")
        is_copied = t.look(t.inputs.outside(test, is_small_part(t.inputs.example_of(x.value))))
    elif ir.is_fresh(x.value.root) and x.value.root.shape == x.value.shape:
        is_copied = False
    else:
        raise unsupported("it is not known which array a sparse matrix's is a view of")
    return copied(x) if is_copied else section(x, 0, 0, x.shape[0])


def _transpose(call: Call) -> New:
    own = call.whole()
    data, indices = (_shared(call.t, x) for x in (own.data, own.indices))
    return like_matrix(
        call.tried(), dataclasses.replace(own.transposed, data=data, indices=indices)
    )


def _select(call: Call, lines: Any, tried_with: Callable[[Any], Any]) -> New:
    """Whole lines. `tried_with` gives the method's argument for an index of those."""
    own, b = call.matrix, call.matrix.b
    if type(lines) is slice:
        if lines.step is not None:
            raise unsupported("a sparse matrix is sliced with a step")
        first, count, _ = slice_span(b, lines, own.lines)
        first = b.size_function("minimum", first, own.lines)
        return like_matrix(call.tried(tried_with(slice(2))), own.sliced(first, count))
    if type(lines) is not list and not (isinstance(lines, Traced) and lines.is_array):
        return like_matrix(call.tried(tried_with(1)), own.sliced(position(b, lines, own.lines), 1))
    if (chosen := operand(b, lines)).ndim != 1 or chosen.dtype.kind != "i":
        raise unsupported("this index of a sparse matrix is not compiled")
    require(b, chosen.shape[0] - 1, "an index is not empty")
    model = call.tried(tried_with(np.arange(2, dtype=chosen.dtype)))
    return like_matrix(model, own.taken(checked_positions(chosen, own.lines)))


def _get_item(call: Call, index: Any) -> Traced | New:
    own, b = call.matrix, call.matrix.b
    pair = index if type(index) is tuple else (index, _WHOLE)
    if len(pair) != 2 or own.pointers is None:
        raise unsupported("this index of a sparse matrix is not compiled")
    way = 1 if own.by_rows else -1
    lines, along = pair[::way]
    if type(along) is slice and all(x is None for x in (along.start, along.stop, along.step)):
        return _select(call, lines, lambda item: (item, _WHOLE)[::way])
    if any(isinstance(item, Traced) and item.is_array for item in pair):
        raise unsupported("this index of a sparse matrix is not compiled")
    return own.element(position(b, lines, own.lines), position(b, along, own.length))


def _get_line(by_rows: bool, call: Call, index: Any) -> New:
    if by_rows != call.matrix.by_rows or call.matrix.pointers is None or np.ndim(index):
        raise unsupported("only the lines in which a sparse matrix is stored are compiled")
    return _select(call, wrap(call.matrix.b, as_size(call.matrix.b, index)), lambda item: item)


def _count_entries(call: Call) -> Any:
    own = call.matrix
    return own.data.shape[0] if own.pointers is None else python_scalar(own.pointers[-1])


def _diagonal(call: Call) -> Traced:
    require(call.matrix.b, call.whole().lines - 1, "a matrix has a diagonal")
    return call.matrix.diagonal()


FUSED_METHODS: dict[str, tuple[Callable[..., Any], int]] = {
    "__matmul__": (_matmul, _TO_MULTIPLY),
    "__rmatmul__": (_rmatmul, _TO_MAKE_A_MATRIX),
    "dot": (_matmul, _TO_MULTIPLY),
    "__mul__": (functools.partial(_multiply, _matmul), _TO_MULTIPLY),
    "__rmul__": (functools.partial(_multiply, _rmatmul), _TO_MAKE_A_MATRIX),
    "__neg__": (lambda call: _with_data(call, -call.matrix.data), _TO_MAKE_A_MATRIX),
    "copy": (lambda call: _with_data(call, copied(call.matrix.data)), _TO_MAKE_A_MATRIX),
    "__getitem__": (_get_item, _TO_MAKE_A_MATRIX),
    "getrow": (functools.partial(_get_line, True), _TO_MAKE_A_MATRIX),
    "getcol": (functools.partial(_get_line, False), _TO_MAKE_A_MATRIX),
    "T": (_transpose, _TO_MAKE_A_MATRIX),
    "transpose": (_transpose, _TO_MAKE_A_MATRIX),
    "toarray": (lambda call: call.matrix.dense(), _TO_MULTIPLY),
    "diagonal": (_diagonal, _TO_MULTIPLY),
    "nnz": (_count_entries, _TO_READ),
}
