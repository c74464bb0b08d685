"""cuFFT, cuSOLVER and cuBLAS's batched systems, as NumPy and LAPACK behind our C declarations.

They are as strict as the documentation allows the real ones to be: work space is written over, a
complex-to-real transform spoils its operand and needs a true half spectrum, and so on.
"""

import ctypes
import itertools
import math
import re

import numpy as np

DTYPES = {"S": np.float32, "D": np.float64, "C": np.complex64, "Z": np.complex128}
WORK = 100  # bytes or elements, whichever is asked for
calls = []  # the routines that did work, each with its stream
live = {}  # the plans and handles, by number
installed = {"cufft", "cusolver", "cublas"}
_numbers = itertools.count(1)


def releases(ffi, stem):
    return [_Library(ffi)] if stem in installed else []


def at(address, dtype, *shape):
    size = math.prod(shape) * np.dtype(dtype).itemsize
    return np.frombuffer((ctypes.c_char * size).from_address(address), dtype).reshape(shape)


class _Library:
    def __init__(self, ffi):
        self.ffi = ffi

    def __getattr__(self, name):
        """A callback of the declared type, so that cffi converts and counts the arguments."""
        ffi = self.ffi
        declared = ffi._parser._declarations[f"function {name}"][0]
        with ffi._lock:
            type_ = ffi._get_cached_btype(declared)

        def function(*arguments):
            self._run(name, *arguments)
            return 0

        setattr(self, name, callback := ffi.callback(type_, function, error=7))
        return callback

    def _run(self, name, first, *arguments):
        if "Create" in name:
            live[number := next(_numbers)] = {"name": name}
            first[0] = number if name == "cufftCreate" else self.ffi.cast("void *", number)
            return
        own = live[number := int(self.ffi.cast("uintptr_t", first))]
        if "Destroy" in name:
            del live[number]
        elif setting := re.search(r"Set([A-Za-z]+)", name):
            own[setting[1]] = arguments[0]
        elif name == "cufftMakePlanMany64":
            _make_plan(own, *arguments)
        elif name == "cufftXtExec":
            calls.append((f"fft{len(own['lengths'])}", own["Stream"]))
            _transform(own, *arguments)
        elif name.endswith("_bufferSize"):
            pointers = (x for x in arguments if isinstance(x, self.ffi.CData))
            next(pointers)[0] = WORK
        else:
            letter, routine = re.fullmatch(r"cu(?:blas|solverDn)(.)(\w+)", name).groups()
            routine = routine.replace("heev", "syev").replace("ungqr", "orgqr")
            calls.append((routine, own["Stream"]))
            getattr(_Lapack(DTYPES[letter]), routine)(*arguments)


def _make_plan(plan, rank, lengths, shape, stride, distance, *others):
    *output, type_, count, work_bytes = others
    assert 1 <= rank <= 3 and count > 0 and plan["AutoAllocation"] == 0
    assert output == [shape, stride, distance] and (not shape or (stride, distance) == (count, 1))
    plan.update(lengths=list(lengths[0:rank]), type=type_, count=count, is_interleaved=bool(shape))
    work_bytes[0] = WORK


def _transform(plan, source, result, direction):
    at(plan["WorkArea"], np.uint8, WORK)[:] = 0xEE
    lengths, count, kind = plan["lengths"], plan["count"], plan["type"] & 15
    real, spectral = ("f8", "c16") if plan["type"] & 0x40 else ("f4", "c8")
    assert source % np.dtype(spectral).itemsize == 0 and source != result
    axes, half = range(-len(lengths), 0), [*lengths[:-1], lengths[-1] // 2 + 1]

    def signals(address, dtype, shape):
        if plan["is_interleaved"]:
            return np.moveaxis(at(address, dtype, *shape, count), -1, 0)
        return at(address, dtype, count, *shape)

    if kind == 0xA:
        signals(result, spectral, half)[:] = np.fft.rfftn(
            signals(source, real, lengths), None, axes
        )
    elif kind == 0xC:
        given = signals(source, spectral, half)
        signal = np.fft.irfftn(given, lengths, axes, "forward")
        back = np.fft.rfftn(signal, None, axes, "forward")
        assert not abs(back - given).max() > 1e-4 * abs(given).max(), "not a real signal's spectrum"
        signals(result, real, lengths)[:], given[:] = signal, np.nan
    else:
        function, norm = (np.fft.fftn, "backward") if direction < 0 else (np.fft.ifftn, "forward")
        signals(result, spectral, lengths)[:] = function(
            signals(source, spectral, lengths), None, axes, norm
        )


class _Lapack:
    def __init__(self, dtype):
        self.dtype, self.real, self.size = dtype, np.finfo(dtype).dtype, np.dtype(dtype).itemsize

    def matrix(self, address, rows, columns, leading):
        assert leading >= rows > 0
        return at(address, self.dtype, columns, leading).T[:rows]

    def run(self, name, *arguments, **options):
        from scipy.linalg import get_lapack_funcs

        return get_lapack_funcs(name, dtype=self.dtype)(*arguments, **options)

    def finish(self, work, status, code=0):
        if work:
            at(work, self.dtype, WORK)[:] = np.nan
        at(status, np.int32, 1)[:] = code

    def getrf(self, m, n, a, lda, work, pivots, status):
        a = self.matrix(a, m, n, lda)
        if not pivots:
            with np.errstate(all="ignore"):
                for k in range(min(m, n)):
                    a[k + 1 :, k] /= a[k, k]
                    a[k + 1 :, k + 1 :] -= np.outer(a[k + 1 :, k], a[k, k + 1 :])
            return self.finish(work, status)
        a[:], order, code = self.run("getrf", a)
        at(pivots, np.int32, min(m, n))[:] = order + 1
        self.finish(work, status, code)

    def getrs(self, transposed, n, width, a, lda, pivots, b, ldb, status):
        lu, b = self.matrix(a, n, n, lda), self.matrix(b, n, width, ldb)
        b[:] = self.run("getrs", lu, at(pivots, np.int32, n) - 1, b, trans=transposed)[0]
        if status:
            self.finish(0, status)

    def trsv_v2(self, is_upper, transposed, is_unit, n, a, lda, x, step):
        a, x = self.matrix(a, n, n, lda), at(x, self.dtype, n * step)[::step]
        x[:] = self.run("trtrs", a, x, lower=not is_upper, trans=transposed, unitdiag=is_unit)[0]

    def getrfBatched(self, n, pointers, lda, pivots, statuses, count):
        for k, a in enumerate(at(pointers, np.int64, count).tolist()):
            self.getrf(n, n, a, lda, 0, pivots + 4 * n * k, statuses + 4 * k)

    def getrsBatched(self, transposed, n, width, pointers, lda, pivots, sides, ldb, status, count):
        tables = (at(table, np.int64, count).tolist() for table in (pointers, sides))
        for k, (a, b) in enumerate(zip(*tables, strict=True)):
            self.getrs(transposed, n, width, a, lda, pivots + 4 * n * k, b, ldb, 0)

    def potrf(self, is_upper, n, a, lda, work, length, status):
        a = self.matrix(a, n, n, lda)
        a[:], code = self.run("potrf", a, lower=not is_upper, clean=False)
        self.finish(work, status, code)

    def potrfBatched(self, is_upper, n, pointers, lda, statuses, count):
        for k, a in enumerate(at(pointers, np.int64, count).tolist()):
            self.potrf(is_upper, n, a, lda, 0, 0, statuses + 4 * k)

    def syevd(self, with_vectors, is_upper, n, a, lda, values, work, length, status):
        a, name = self.matrix(a, n, n, lda), "syevd" if self.dtype == self.real else "heevd"
        at(values, self.real, n)[:], vectors, code = self.run(name, a, lower=not is_upper)
        a[:] = vectors if with_vectors else np.nan
        self.finish(work, status, code)

    def syevjBatched(
        self, with_vectors, is_upper, n, a, lda, values, work, length, statuses, _, count
    ):
        for k in range(count):
            own = a + k * lda * n * self.size, lda, values + k * n * self.real.itemsize
            self.syevd(with_vectors, is_upper, n, *own, work, length, statuses + 4 * k)

    def gesvd(self, job, other_job, m, n, a, lda, values, u, ldu, v, ldv, work, length, _, status):
        assert m >= n and job == other_job
        a = self.matrix(a, m, n, lda)
        left, at(values, self.real, n)[:], right, code = self.run(
            "gesdd", a, full_matrices=job == ord("A")
        )
        if job != ord("N"):
            self.matrix(u, *left.shape, ldu)[:], self.matrix(v, n, n, ldv)[:] = left, right
        a[:] = np.nan
        self.finish(work, status, code)

    def gesvdjBatched(
        self, _, m, n, a, lda, values, u, ldu, v, ldv, work, length, statuses, __, count
    ):
        assert max(m, n) <= 32
        for k in range(count):
            step, job = k * self.size, ord("A")
            own = (
                a + step * lda * n,
                lda,
                values + k * n * self.real.itemsize,
                u + step * ldu * m,
                ldu,
            )
            self.gesvd(
                job, job, m, n, *own, v + step * ldv * n, ldv, work, length, 0, statuses + 4 * k
            )
            right = self.matrix(v + step * ldv * n, n, n, ldv)
            right[:] = right.T.conj().copy()

    def geqrf(self, m, n, a, lda, scales, work, length, status):
        a = self.matrix(a, m, n, lda)
        a[:], at(scales, self.dtype, min(m, n))[:], *_ = self.run("geqrf", a)
        self.finish(work, status)

    def orgqr(self, m, n, k, a, lda, scales, work, length, status):
        assert m >= n >= k
        a, name = self.matrix(a, m, n, lda), "orgqr" if self.dtype == self.real else "ungqr"
        a[:] = self.run(name, a, at(scales, self.dtype, k))[0]
        self.finish(work, status)
