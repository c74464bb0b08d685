"""cuSOLVER, and cuBLAS's routines for many small systems.

Each method takes a stack of `count` matrices that lie one after another, column by column. Where
it has `pointers`, those are the address of each, and are filled only if there may be several.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Iterator
from typing import Any, NamedTuple

import cffi
import numpy as np

from framejit import logs
from framejit.codegen_gpu.devices.device import Device, ModuleDevice
from framejit.codegen_gpu.devices.vendor import Caller, Recent, VendorLibrary
from framejit.ir import DType
from framejit.ir.types import real_dtype

_LETTERS = {"f": "S", "d": "D", "F": "C", "D": "Z"}
_COMPLEX_NAMES = {"syevd": "heevd", "syevjBatched": "heevjBatched", "orgqr": "ungqr"}
# The parameters after the handle. A "p" is an address on the device, a "v" one on the host, an "i"
# an int and a "c" a character. The second list, if any, is that of the function that tells how many
# elements of work space it needs, which it leaves at the "w".
_ROUTINES = {
    "getrf": "iipippp iipiw",
    "getrs": "iiipippip",
    "potrf": "iipipip iipiw",
    "potrfBatched": "iipipi",
    "syevd": "iiipippip iiipipw",
    "syevjBatched": "iiipippipvi iiipipwvi",
    "gesvd": "cciipippipipipp iiw",
    "gesvdjBatched": "iiipippipipipvi iiipippipiwvi",
    "geqrf": "iipippip iipiw",
    "orgqr": "iiipippip iiipipw",
}
_BLAS_ROUTINES = {"getrfBatched": "ipippi", "getrsBatched": "iiipippiwi", "trsv_v2": "iiiipipi"}
_C_TYPES = {"p": "uintptr_t", "v": "void *", "i": "int", "c": "signed char", "w": "int *"}
_HANDLES = """
    int cusolverDnCreate(void **handle);
    int cusolverDnDestroy(void *handle);
    int cusolverDnSetStream(void *handle, uintptr_t stream);
    int cusolverDnCreateSyevjInfo(void **options);
    int cusolverDnDestroySyevjInfo(void *options);
    int cusolverDnCreateGesvdjInfo(void **options);
    int cusolverDnDestroyGesvdjInfo(void *options);
    int cublasCreate_v2(void **handle);
    int cublasDestroy_v2(void *handle);
    int cublasSetStream_v2(void *handle, uintptr_t stream);
"""
LOWER, UPPER, NOT_TRANSPOSED, NOT_UNIT, UNIT = 0, 1, 0, 0, 1
MOST_ROTATED = 32  # rows and columns that `gesvdjBatched` takes
_MOST_BATCHED = 256  # rows, above which it is faster to take a few matrices one by one
_MOST_STREAMS = 8
_STATUS_BYTES = 256  # of work space, for a status that only reports faulty arguments
_INT = np.dtype(np.int32)


def _name(routine: str, letter: str) -> str:
    own = _COMPLEX_NAMES.get(routine, routine) if letter in "CZ" else routine
    return f"{'cublas' if routine in _BLAS_ROUTINES else 'cusolverDn'}{letter}{own}"


def declarations() -> str:
    lines = [_HANDLES]
    for routine, lists in (_ROUTINES | _BLAS_ROUTINES).items():
        for suffix, kinds in zip(("", "_bufferSize"), lists.split(), strict=False):
            types = ", ".join(_C_TYPES[kind] for kind in kinds)
            lines += [
                f"int {_name(routine, x)}{suffix}(void *, {types});" for x in _LETTERS.values()
            ]
    return "".join(lines)


class _Handles(NamedTuple):
    """They have work space of their own, so each stream gets its own."""

    solver: Any
    blas: Any
    eigenvalue_options: Any
    rotation_options: Any


class _Call(NamedTuple):
    """The routines for one dtype, on the caller's stream."""

    owner: Cusolver
    caller: Caller
    handles: _Handles
    dtype: DType

    def run(self, routine: str, *arguments: object, suffix: str = "") -> None:
        owner, handles, name = self.owner, self.handles, _name(routine, _LETTERS[self.dtype.char])
        if routine in _BLAS_ROUTINES:
            owner.check(getattr(owner.blas, name)(handles.blas, *arguments))
        else:
            owner.check(getattr(owner.solver, name + suffix)(handles.solver, *arguments))

    def work(
        self, routine: str, *arguments: object, after: tuple[object, ...] = ()
    ) -> tuple[int, int]:
        """Its address and its length. There is room for a status just before it."""
        length = self.owner.ffi.new("int *")
        self.run(routine, *arguments, length, *after, suffix="_bufferSize")
        space = self.caller.work_space(_STATUS_BYTES + length[0] * self.dtype.itemsize)
        return space + _STATUS_BYTES, length[0]


def _each(count: int, *stacks: tuple[int, int, DType]) -> Iterator[list[int]]:
    """From each stack's address, and its items' size and dtype: the addresses of each item."""
    for k in range(count):
        yield [start + k * size * dtype.itemsize for start, size, dtype in stacks]


def _is_batched(count: int, order: int) -> bool:
    return count > 1 and (order <= _MOST_BATCHED or 32 * count >= order)


class Cusolver(VendorLibrary):
    name = "cuSOLVER"

    def __init__(self, device: ModuleDevice, ffi: Any, solver: Any, blas: Any) -> None:
        super().__init__(device)
        self.ffi, self.solver, self.blas = ffi, solver, blas
        self.handles: Recent[_Handles] = Recent(self, _MOST_STREAMS, self._destroy)

    def _create(self, stream: int) -> _Handles:
        solver, made = self.solver, [self.ffi.new("void **") for _ in _Handles._fields]
        status = (
            solver.cusolverDnCreate(made[0])
            or self.blas.cublasCreate_v2(made[1])
            or solver.cusolverDnCreateSyevjInfo(made[2])
            or solver.cusolverDnCreateGesvdjInfo(made[3])
            or solver.cusolverDnSetStream(made[0][0], stream)
            or self.blas.cublasSetStream_v2(made[1][0], stream)
        )
        handles = _Handles(*(each[0] for each in made))
        if status:
            self._destroy(handles)
            self.check(status)
        return handles

    def _destroy(self, handles: _Handles) -> None:
        solver = self.solver
        functions = solver.cusolverDnDestroy, self.blas.cublasDestroy_v2
        others = solver.cusolverDnDestroySyevjInfo, solver.cusolverDnDestroyGesvdjInfo
        for function, handle in zip(functions + others, handles, strict=True):
            if handle:
                function(handle)

    @contextlib.contextmanager
    def _calling(self, caller: Caller, dtype: DType) -> Iterator[_Call]:
        with self.lock:
            handles = self.handles.get(caller.stream_key, lambda: self._create(caller.stream))
            yield _Call(self, caller, handles, dtype)

    def factorise(
        self,
        dtype: DType,
        caller: Caller,
        a: int,
        pointers: int,
        pivots: int,
        statuses: int,
        count: int,
        n: int,
    ) -> None:
        with self._calling(caller, dtype) as call:
            if _is_batched(count, n):
                call.run("getrfBatched", n, pointers, n, pivots, statuses, count)
                return
            work, _ = call.work("getrf", n, n, a, n)
            for matrix, *found in _each(
                count, (a, n * n, dtype), (pivots, n, _INT), (statuses, 1, _INT)
            ):
                call.run("getrf", n, n, matrix, n, work, *found)

    def substitute(
        self,
        dtype: DType,
        caller: Caller,
        b: int,
        b_pointers: int,
        lu: int,
        pointers: int,
        pivots: int,
        count: int,
        n: int,
        width: int,
    ) -> None:
        if not width:
            return
        with self._calling(caller, dtype) as call:
            sizes = NOT_TRANSPOSED, n, width
            if _is_batched(count, n):
                status = self.ffi.new("int *")
                call.run("getrsBatched", *sizes, pointers, n, pivots, b_pointers, n, status, count)
                return
            status = caller.work_space(_STATUS_BYTES)
            for matrix, *others in _each(
                count, (lu, n * n, dtype), (pivots, n, _INT), (b, n * width, dtype)
            ):
                call.run("getrs", *sizes, matrix, n, *others, n, status)

    def eliminate(
        self,
        dtype: DType,
        swaps_rows: bool,
        caller: Caller,
        a: int,
        pivots: int,
        status: int,
        n: int,
        sides: int,
    ) -> None:
        """Solve one system, whose right-hand sides are the columns after the matrix's last."""
        with self._calling(caller, dtype) as call:
            work, _ = call.work("getrf", n, n + sides, a, n)
            call.run("getrf", n, n + sides, a, n, work, pivots if swaps_rows else 0, status)
            for (column,) in _each(sides, (a + n * n * dtype.itemsize, n, dtype)):
                call.run("trsv_v2", UPPER, NOT_TRANSPOSED, NOT_UNIT, n, a, n, column, 1)

    def correct(self, dtype: DType, caller: Caller, vector: int, lu: int, n: int) -> None:
        """Solve by factors for which no rows were swapped."""
        with self._calling(caller, dtype) as call:
            for triangle, diagonal in ((LOWER, UNIT), (UPPER, NOT_UNIT)):
                call.run("trsv_v2", triangle, NOT_TRANSPOSED, diagonal, n, lu, n, vector, 1)

    def cholesky(
        self, dtype: DType, caller: Caller, a: int, pointers: int, statuses: int, count: int, n: int
    ) -> None:
        with self._calling(caller, dtype) as call:
            if count > 1:
                call.run("potrfBatched", LOWER, n, pointers, n, statuses, count)
            elif count:
                call.run("potrf", LOWER, n, a, n, *call.work("potrf", LOWER, n, a, n), statuses)

    def eigenvalues(
        self,
        dtype: DType,
        with_vectors: bool,
        is_upper: bool,
        caller: Caller,
        a: int,
        values: int,
        statuses: int,
        count: int,
        n: int,
    ) -> None:
        job = int(with_vectors), UPPER if is_upper else LOWER, n
        with self._calling(caller, dtype) as call:
            if count > 1 and n <= _MOST_BATCHED:
                last = call.handles.eigenvalue_options, count
                work = call.work("syevjBatched", *job, a, n, values, after=last)
                call.run("syevjBatched", *job, a, n, values, *work, statuses, *last)
                return
            work = call.work("syevd", *job, a, n, values)
            stacks = (a, n * n, dtype), (values, n, real_dtype(dtype)), (statuses, 1, _INT)
            for matrix, own, status in _each(count, *stacks):
                call.run("syevd", *job, matrix, n, own, *work, status)

    def singular_values(self, dtype: DType, job: bytes, caller: Caller, *operands: int) -> None:
        """Of matrices with no more columns than rows. It gives the adjoint of the right vectors."""
        a, values, left, right, statuses, count, m, n = operands
        width = {b"A": m, b"S": n, b"N": 1}[job]
        stacks = (a, m * n, dtype), (values, n, real_dtype(dtype)), (left, m * width, dtype)
        with self._calling(caller, dtype) as call:
            work = call.work("gesvd", m, n)
            for matrix, own, u, v, status in _each(
                count, *stacks, (right, n * n, dtype), (statuses, 1, _INT)
            ):
                call.run("gesvd", *job, *job, m, n, matrix, m, own, u, m, v, n, *work, 0, status)

    def rotate(self, dtype: DType, with_vectors: bool, caller: Caller, *operands: int) -> None:
        """Jacobi's way to the singular values of many small matrices, with all the vectors."""
        a, values, left, right, statuses, count, m, n = operands
        if not count:
            return
        with self._calling(caller, dtype) as call:
            first = int(with_vectors), m, n, a, m, values, left, m, right, n
            last = call.handles.rotation_options, count
            work = call.work("gesvdjBatched", *first, after=last)
            call.run("gesvdjBatched", *first, *work, statuses, *last)

    def find_reflectors(
        self, dtype: DType, caller: Caller, a: int, scales: int, count: int, m: int, n: int
    ) -> None:
        with self._calling(caller, dtype) as call:
            work, length = call.work("geqrf", m, n, a, m)
            for matrix, own in _each(count, (a, m * n, dtype), (scales, min(m, n), dtype)):
                call.run("geqrf", m, n, matrix, m, own, work, length, work - _STATUS_BYTES)

    def multiply_reflectors(
        self, dtype: DType, caller: Caller, q: int, scales: int, count: int, m: int, n: int, k: int
    ) -> None:
        with self._calling(caller, dtype) as call:
            work, length = call.work("orgqr", m, n, k, q, m, scales)
            for matrix, own in _each(count, (q, m * n, dtype), (scales, k, dtype)):
                call.run("orgqr", m, n, k, matrix, m, own, work, length, work - _STATUS_BYTES)


def _starts(ffi: Any, create: Any, destroy: Any) -> bool:
    """A release that is too new for the driver or the chip loads, but does not start."""
    handle = ffi.new("void **")
    return not create(handle) and not destroy(handle[0])


@functools.cache
def find(device: Device) -> Cusolver | None:
    if not isinstance(device, ModuleDevice) or device.kind != "cuda":
        return None
    ffi = cffi.FFI()
    ffi.cdef(declarations())
    with device.current():
        for blas in device.libraries(ffi, "cublas"):
            if _starts(ffi, blas.cublasCreate_v2, blas.cublasDestroy_v2):
                for solver in device.libraries(ffi, "cusolver"):
                    if _starts(ffi, solver.cusolverDnCreate, solver.cusolverDnDestroy):
                        return Cusolver(device, ffi, solver, blas)
                break
    logs.log("device", "No cuSOLVER would start. framejit's `cuda` extra brings it.")
    return None
