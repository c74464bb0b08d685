"""`scipy.fft`'s Fourier transforms, which are `numpy.fft`'s in C order.

SciPy keeps its plans for lengths with large prime factors, and NumPy does not, so those stay
SciPy's on a CPU. So does every transform while the program has set a back end of its own.
"""

from __future__ import annotations

import functools
import sys
from types import FunctionType
from typing import Any

import numpy as np

from framejit.frameeval.tracer import data_model
from framejit.frameeval.tracer.data_model import Handler
from framejit.frameeval.tracer.libraries.scipy import rows
from framejit.frameeval.tracer.libraries.scipy.rows import scipy_row
from framejit.frameeval.tracer.trace import Trace
from framejit.frameeval.tracer.variables import Var
from framejit.guards.sources import Computed
from framejit.interop.scipy_fft import has_default_backend
from framejit.ir import Builder
from framejit.ops.common.operands import operand
from framejit.ops.common.outputs import arranged
from framejit.ops.common.parsing import as_axis, as_axis_list, as_size, as_sizes
from framejit.ops.table import EXTERN, Traced, call, constant, unsupported
from framejit.shapes import Size

_fft = sys.modules["scipy.fft"]

# SciPy halves the work of a complex transform of real numbers, and has more lanes in single
# precision. From so many elements that outweighs its Python.
_MOST_OF_THE_SLOWER = 4096
_TRANSFORMS: dict[int, Any] = {}  # by the identity of the function that each of SciPy's wraps


def _is_smooth(length: int | None) -> bool:
    """Whether it has no prime factor above 5."""
    return length is not None and length > 0 and pow(30, 64, length) == 0


def _transformed(
    name: str,
    x: Traced,
    axes: list[int],
    lengths: list[Size] | None,
    options: tuple[Any, ...],
    *args: Any,
) -> Traced:
    b, (overwrites, workers) = x.b, constant(options)
    if overwrites is not False or not (
        workers is None or (type(workers) is int and (workers > 0 or workers == -1))
    ):
        raise unsupported("these options of a transform are not compiled")
    if lengths is None:
        lengths = [x.shape[axis] for axis in axes]
        lengths[-1:] = [2 * n - 2 if name.startswith("ir") else n for n in lengths[-1:]]
    if (
        not axes
        or x.dtype.char not in "fdFDbBhHiIlq"
        or (b.runs_on_cpu and not all(_is_smooth(b.hint(n)) for n in lengths))
    ):
        raise unsupported("a transform of this dtype or length is left to SciPy")
    is_halved = x.dtype.kind != "c" and "r" not in name
    is_slower = is_halved or x.dtype.char in "fF"
    if b.runs_on_cpu and is_slower and (b.hint(x.size) or 0) > _MOST_OF_THE_SLOWER:
        raise unsupported("SciPy's own transform is faster")
    result = call(b, getattr(np.fft, name), x, *args)
    return (
        result
        if result.value.array.is_dense(range(x.ndim))
        else arranged(result, result.shape, None)
    )


def _along_one(
    name: str,
    b: Builder,
    x: Any,
    n: Any = None,
    axis: Any = -1,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
) -> Traced:
    x, lengths = operand(b, x), None if n is None else [as_size(b, n)]
    return _transformed(
        name, x, [as_axis(b, axis, x.ndim)], lengths, (overwrite_x, workers), n, axis, norm
    )


def _along_several(
    name: str,
    b: Builder,
    x: Any,
    s: Any = None,
    axes: Any = ...,
    norm: Any = None,
    overwrite_x: Any = False,
    workers: Any = None,
) -> Traced:
    x, lengths = operand(b, x), None if s is None else as_sizes(b, s)
    if axes is ...:
        axes = (-2, -1) if name.endswith("2") else None
    if axes is None:
        axes = tuple(range(-(x.ndim if lengths is None else len(lengths)), 0))
    return _transformed(
        name, x, as_axis_list(b, axes, x.ndim), lengths, (overwrite_x, workers), s, axes, norm
    )


def _helper(name: str, b: Builder, /, *args: Any, **kwargs: Any) -> Any:
    return call(b, getattr(np.fft, name), *args, **kwargs)


for _stem in ("fft", "ifft", "rfft", "irfft"):
    for _name, _trace, _samples in (
        (_stem, _along_one, "v; m, axis=0; t, 8, 1, 'ortho', workers=-1"),
        (_stem + "2", _along_several, "m; t, (4, 6), (0, 2)"),
        (_stem + "n", _along_several, "t; t, (4, 6)"),
    ):
        _function = getattr(_fft, _name)
        scipy_row(_function, 6000, _samples, EXTERN, [_name])(_trace)
        _TRANSFORMS[id(_function.__wrapped__)] = _function
for _names, _samples in {
    "fftshift ifftshift": "v; t, 1",
    "fftfreq rfftfreq": "5; len(v), x",
}.items():
    for _name in _names.split():
        scipy_row(getattr(_fft, _name), 5000, _samples, given=[_name])(_helper)


def _transform(function: Any, t: Trace, /, *args: Var, **kwargs: Var) -> Var:
    test = Computed(has_default_backend, t.inputs.source_of_pinned(function), "has_default_backend")
    if not t.look(t.inputs.outside(test, has_default_backend(function))):
        data_model.opaque(f"scipy.fft.{function.__name__}, with the program's own back end")
    return rows.call_row(function, t, *args, **kwargs)


def recognise(function: FunctionType) -> Handler | None:
    transform = _TRANSFORMS.get(id(function))
    return (
        rows.recognise(function) if transform is None else functools.partial(_transform, transform)
    )
