"""Stacks of matrices as cuSOLVER takes them, and what becomes of its failures."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.devices import cusolver
from framejit.codegen_gpu.hardware import NeedsHost
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.routines.site import Site, mapped_to, resized
from framejit.ir import PY_BOOL, DType, Value, ViewMap, routines
from framejit.ops.common.arrays import iota, permuted
from framejit.ops.table import Traced, call
from framejit.shapes import Size


class Stack:
    """An operand, with the dtype that it is worked on in."""

    def __init__(self, site: Site, given: object, *others: Traced, is_square: bool = False) -> None:
        self.site, x = site, site.array(given, "biufc", 2)
        if (library := cusolver.find(site.device)) is None:
            raise NeedsHost("cuSOLVER was not found")
        self.library = library
        *self.batch, self.rows, self.columns = x.shape
        self.count = shapes.product(self.batch)
        for size in (self.rows, self.columns, self.rows * self.columns):
            site.require_within(1, size)
        site.require_within(0, self.count)
        if is_square:
            site.require(site.b.compare("equal", self.rows, self.columns), "it is not square")
            self.columns = self.rows
        self.x = resized(x, [*self.batch, self.rows, self.columns])
        # NumPy works in double precision whatever it is given. CuPy does not.
        dtypes = [each.dtype if each.dtype.kind in "fc" else np.float64 for each in (x, *others)]
        self.dtype = np.result_type(np.float32 if site.library == "cupy" else np.float64, *dtypes)

    def empty(self, *core: Size, dtype: DType | type | None = None) -> Traced:
        """A vector or a matrix for each of the stack's."""
        shape = [*self.batch, *core]
        return self.site.empty(
            dtype or self.dtype, shape, _by_columns(len(shape)) if core[1:] else None
        )

    def statuses(self) -> Traced:
        return self.empty(1, dtype=np.int32)

    def copy(self, x: Traced | None = None) -> Traced:
        """For cuSOLVER to write over."""
        x = self.x if x is None else x
        return mapped_to("convert", x, self.dtype, _by_columns(x.ndim))

    def pointers(self, x: Traced) -> Traced:
        """The address of each matrix, as the routines for many small ones want them."""
        table = self.site.empty(np.int64, [self.count])
        if self.batch:
            self.site.step(_plan_pointers, [table], [x])
        return table

    def require(self, succeeded: Callable[[], Traced], why_not: str) -> None:
        """Leave unless it holds everywhere, so that the error is the library's own.

        That takes a wait, which CuPy's functions make only under `cupyx.errstate`.
        """
        site, b = self.site, self.site.b

        def check() -> list[Value]:
            holds = succeeded()
            site.require(b.reduce("bitwise_and", holds.value, range(holds.ndim)), why_not)
            return []

        if site.library != "cupy":
            check()
            return
        routine = routines.Harmless("cupyx.geterr", _cupy_reports_failures, ())
        b.branch(b.extern(routine, [], [PY_BOOL])[0], check, list)


def _cupy_reports_failures() -> bool:
    cupyx = sys.modules.get("cupyx")
    return cupyx is not None and cupyx.geterr()["linalg"] != "ignore"


def _by_columns(ndim: int) -> list[int]:
    return [*range(ndim - 2), ndim - 1, ndim - 2]


def _first_address(caller: object, address: int) -> int:
    return address


def _plan_pointers(b: KernelBuilder, arrays: Sequence[Value]) -> None:
    table, stack = arrays
    (first,) = b.vendor_call(_first_address, [stack], 0, [], [ir.PY_INT])
    step = shapes.product(stack.shape[-2:]) * stack.dtype.itemsize
    with b.teams("pointers", table.array.size) as (number, _):
        b.write(table, number, b.size_value(b.size(first) + number * step))


def transposed(x: Traced) -> Traced:
    return permuted(x, _by_columns(x.ndim))


def adjoint(x: Traced) -> Traced:
    return transposed(call(x.b, np.conjugate, x) if x.dtype.kind == "c" else x)


def diagonal(x: Traced) -> Traced:
    """Of square matrices."""
    last = x.ndim - 2
    steps = (*((axis, axis, 1) for axis in range(last + 1)), (last + 1, last, 1))
    return Traced(x.b, x.b.view(x.value, x.shape[:-1], ViewMap((0,) * x.ndim, steps)))


def above_diagonal(x: Traced) -> Traced:
    """How far each element is, which is negative for those below it."""
    return iota(x.b, x.shape, x.ndim - 1) - iota(x.b, x.shape, x.ndim - 2)


def along_last(fn: str, x: Traced) -> Traced:
    return Traced(x.b, x.b.reduce(fn, x.value, [x.ndim - 1]))
