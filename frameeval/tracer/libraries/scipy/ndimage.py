"""`scipy.ndimage`'s filters with few taps, as fused stencils.

SciPy computes in double precision, and cuts each pass's result down to the output's dtype. For an
image of integers the last bit therefore shows, so the terms are added in SciPy's own order.
"""

from __future__ import annotations

import functools
import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from framejit.frameeval.tracer.libraries.scipy import stencils
from framejit.frameeval.tracer.libraries.scipy.rows import (
    require_finite,
    require_no_nan,
    scipy_row,
    setting,
    tried,
)
from framejit.ir import Builder, DType
from framejit.ops.common.dtypes import FLOAT64, INT64
from framejit.ops.common.hazards import quietly
from framejit.ops.common.operands import apply, cast, operand
from framejit.ops.common.outputs import arranged
from framejit.ops.common.parsing import as_axis
from framejit.ops.common.sizes import replaced
from framejit.ops.reduce import networks
from framejit.ops.table import Traced, is_among, is_constant, raises, unsupported, wrap

_ndimage = sys.modules["scipy.ndimage"]

_DTYPES = "bBhHiIlqfd"
_PADDINGS = {"reflect": "symmetric", "mirror": "reflect", "nearest": "edge", "wrap": "wrap"}
_PADDINGS |= {"constant": "constant", "grid-constant": "constant"}
_PADDINGS |= {"grid-wrap": "wrap", "grid-mirror": "symmetric"}
_NEGLIGIBLE = sys.float_info.epsilon  # SciPy's test of a weight, and of two being equal
_MOST_RANKED = 27
_ONE_PASS, _SEVERAL_PASSES = 4000, 15_000  # nanoseconds that SciPy's Python takes


def _each_axis(x: Traced, option: Any) -> list[Any]:
    options = list(option) if isinstance(option, tuple | list) else [option] * x.ndim
    if len(options) != x.ndim:
        raise raises("an option is not given for each axis")
    return options


def _windows(
    x: Traced, shape: Sequence[int], origins: Sequence[Any], mode: Any, cval: Any
) -> list[Traced]:
    """In float64 if the border's value is not one that the array's own dtype surely holds."""
    b = x.b
    if not is_among(mode, *_PADDINGS):
        raise unsupported("this mode is not fused")
    if (value := operand(b, cval)).ndim or value.dtype.kind not in "iuf":
        raise unsupported("`cval` is not a real number")
    borders = []
    for taps, origin in zip(shape, origins, strict=True):
        if type(origin := setting(b, origin)) is not int or not 0 <= taps // 2 + origin < taps:
            raise unsupported("an origin is not within the filter")
        borders.append((taps // 2 + origin, (taps - 1) // 2 - origin))
    if _PADDINGS[mode] == "constant" and not (is_constant(cval) and cval == 0):
        x = cast(b, x, FLOAT64)
    return stencils.windows(x, shape, borders, _PADDINGS[mode], value)


def _windows_along(
    x: Traced, axis: int, taps: int, origin: Any, mode: Any, cval: Any
) -> list[Traced]:
    shape, origins = replaced([1] * x.ndim, axis, taps), replaced([0] * x.ndim, axis, origin)
    return _windows(x, shape, origins, mode, cval)


def _output_dtype(x: Traced, output: Any) -> DType:
    if output is None:
        return x.dtype
    if (
        not isinstance(output, type | np.dtype)
        or (dtype := tried(np.dtype, output)).char not in _DTYPES
    ):
        raise unsupported("this `output` is not fused")
    if not dtype.isnative:
        raise unsupported("this `output` is not fused")
    return dtype


def _stored(result: Traced, dtype: DType, *older: Traced) -> Traced:
    """As C converts it: a negative number wraps around in an unsigned dtype."""
    if result.dtype.kind == "f" and dtype.kind in "iu" and dtype != np.int32:
        result = apply("convert", result, dtype=np.int32 if dtype.itemsize < 4 else INT64)
    result = result if result.dtype == dtype else apply("convert", result, dtype=dtype)
    return arranged(result, result.shape, None, *older)


def _filter(function: Any, spares: int, samples: str, *given: Any) -> Callable[[Any], Any]:
    """SciPy's kernels report no floating-point errors."""

    def register(trace: Callable[..., Traced]) -> Callable[..., Traced]:
        def quiet(b: Builder, /, input: Any, *args: Any, **kwargs: Any) -> Traced:
            x = stencils.image(b, input, _DTYPES)
            try:
                inspect.signature(trace).bind(*given, x, *args, **kwargs)
            except TypeError:
                raise unsupported("a filter is not fused with these arguments") from None
            with quietly(b):
                return trace(*given, x, *args, **kwargs)

        scipy_row(function, spares, samples)(quiet)
        return trace

    return register


def _doubles(items: Sequence[Traced]) -> list[Traced]:
    return [cast(item.b, item, FLOAT64) for item in items]


def _total(terms: Sequence[Traced]) -> Traced:
    return functools.reduce(operator.add, terms)


def _mirrored(pairs: Sequence[tuple[Any, Any]], sign: int) -> Any:
    return functools.reduce(
        operator.and_, (np.invert(abs(p - sign * q) > _NEGLIGIBLE) for p, q in pairs), np.True_
    )


def _along(
    x: Traced,
    weights: Sequence[Any],
    axis: int,
    dtype: DType,
    mode: Any,
    cval: Any,
    origin: Any = 0,
) -> Traced:
    """If the weights are all but even or odd, SciPy uses the left ones for both sides."""
    taps, half = len(weights), len(weights) // 2
    views = _doubles(_windows_along(x, axis, taps, origin, mode, cval))
    pairs = list(zip(weights[:half], weights[::-1], strict=False))
    is_even, is_odd = (_mirrored(pairs, sign) if taps % 2 else False for sign in (1, -1))
    if isinstance(is_even, Traced):
        x.b.graph.rounds_differently = True
        right = [apply("where", is_even, p, apply("where", is_odd, -p, q)) for p, q in pairs]
        weights = [*weights[: half + 1], *right[::-1]]
    elif is_even or is_odd:
        sides = (
            views[k] + views[-1 - k] if is_even else views[k] - views[-1 - k] for k in range(half)
        )
        terms = [side * weight for side, weight in zip(sides, weights, strict=False)]
        return _stored(_total([views[half] * weights[half], *terms]), dtype)
    return _stored(_total([views[k] * weights[k] for k in range(-1, taps - 1)]), dtype)


def _kernel(x: Traced, weights: Any, ndim: int) -> tuple[list[int], list[Any]]:
    """Its shape, and its weights in C order as float64."""
    b = x.b
    kernel = tried(np.asarray, weights) if is_constant(weights) else operand(b, weights)
    if kernel.ndim != ndim or kernel.dtype.kind not in "biuf":
        raise unsupported("these weights are not fused")
    shape = stencils.kernel_shape(b, [wrap(b, size) for size in kernel.shape])
    if isinstance(kernel, Traced):
        return shape, _doubles(stencils.weights_in(kernel, shape))
    return shape, list(kernel.astype(FLOAT64).flat)


def _flipped(b: Builder, origin: Any, taps: int) -> int:
    if type(origin := setting(b, origin)) is not int:
        raise unsupported("an origin is not an int")
    return -origin - (taps + 1) % 2


@_filter(
    _ndimage.correlate1d,
    _ONE_PASS,
    "m, [1, -2, 1]; t, [0.5, 0, -0.5], 1, mode='wrap'; m, v[:2], 0, float, 'constant', x",
    False,
)
@_filter(
    _ndimage.convolve1d, _ONE_PASS, "v, [1, 2, 3, 4], origin=1; m, v[:3], mode='nearest'", True
)
def _filter_1d(
    flips: bool,
    x: Traced,
    weights: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Traced:
    b, dtype, ([taps], items) = x.b, _output_dtype(x, output), _kernel(x, weights, 1)
    if dtype.kind != "f" and not is_constant(items) and taps % 2:
        raise unsupported("the order of an integer image's sums depends on the weights")
    items, origin = (items[::-1], _flipped(b, origin, taps)) if flips else (items, origin)
    return _along(x, items, as_axis(b, axis, x.ndim), dtype, mode, cval, origin)


@_filter(
    _ndimage.correlate,
    _ONE_PASS,
    "m, n[:2, :3]; m, [[0, 1, 0], [1, -4, 1], [0, 1, 0]], mode='mirror'",
    False,
)
@_filter(
    _ndimage.convolve,
    _ONE_PASS,
    "m, n[:3, :2], mode='wrap'; v, [1, 2], float, 'constant', x, -1",
    True,
)
def _filter_nd(
    flips: bool,
    x: Traced,
    weights: Any,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Traced:
    (shape, items), origins = _kernel(x, weights, x.ndim), _each_axis(x, origin)
    if flips:
        items = items[::-1]
        origins = [_flipped(x.b, *pair) for pair in zip(origins, shape, strict=True)]
    total = arranged(cast(x.b, 0, FLOAT64), x.shape, None)
    for view, weight in zip(_doubles(_windows(x, shape, origins, mode, cval)), items, strict=True):
        if isinstance(counts := abs(weight) > _NEGLIGIBLE, Traced):
            total = total + apply("where", counts, view * weight, 0)
        elif counts:
            total = total + view * weight
    return _stored(total, _output_dtype(x, output))


@_filter(
    _ndimage.laplace, _SEVERAL_PASSES, "m; t, mode='wrap'; m, float, ['constant', 'nearest'], 2"
)
def laplace(x: Traced, output: Any = None, mode: Any = "reflect", cval: Any = 0.0) -> Traced:
    dtype, modes = _output_dtype(x, output), enumerate(_each_axis(x, mode))
    return _total([_along(x, [1.0, -2.0, 1.0], axis, dtype, each, cval) for axis, each in modes])


@_filter(_ndimage.sobel, _SEVERAL_PASSES, "m; t, 0, mode='nearest'", 2.0)
@_filter(_ndimage.prewitt, _SEVERAL_PASSES, "m; m, 0, np.float32", 1.0)
def _edges(
    middle: float,
    x: Traced,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
) -> Traced:
    dtype, modes, axis = _output_dtype(x, output), _each_axis(x, mode), as_axis(x.b, axis, x.ndim)
    for k in (axis, *range(axis), *range(axis + 1, x.ndim)):
        x = _along(
            x, [-1.0, 0.0, 1.0] if k == axis else [1.0, middle, 1.0], k, dtype, modes[k], cval
        )
    return x


@_filter(
    _ndimage.gaussian_filter1d,
    _SEVERAL_PASSES,
    "v, x; m, 0.5, 0, 1, mode='nearest'; v, 2, radius=3",
)
def gaussian_filter1d(
    x: Traced,
    sigma: Any,
    axis: Any = -1,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Traced:
    """SciPy's weights are its response to an impulse."""
    b = x.b
    sigma, order, truncate, radius = (setting(b, each) for each in (sigma, order, truncate, radius))
    reach = tried(
        lambda: int(truncate * float(sigma) + 0.5) if radius is None else operator.index(radius)
    )
    (taps,) = stencils.kernel_shape(b, [2 * reach + 1])
    impulse = np.eye(taps)[reach]
    options = {"mode": "constant", "truncate": truncate, "radius": radius}
    response = tried(_ndimage.gaussian_filter1d, impulse, sigma, order=order, **options)
    return _along(
        x, list(response[::-1]), as_axis(b, axis, x.ndim), _output_dtype(x, output), mode, cval
    )


@_filter(
    _ndimage.gaussian_filter, 2 * _SEVERAL_PASSES, "m, x; t, (0, 0.5, 1), (0, 1, 0), mode='nearest'"
)
def gaussian_filter(
    x: Traced,
    sigma: Any,
    order: Any = 0,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    truncate: Any = 4.0,
    *,
    radius: Any = None,
) -> Traced:
    options = zip(*(_each_axis(x, each) for each in (sigma, order, mode, radius)), strict=True)
    result = x
    for axis, (width, degree, border, reach) in enumerate(options):
        if tried(operator.gt, setting(x.b, width), 1e-15):
            result = gaussian_filter1d(
                result, width, axis, degree, output, border, cval, truncate, radius=reach
            )
    if result is x:
        raise unsupported("no axis is filtered")
    return result


def _mean(views: Sequence[Traced]) -> Traced:
    views[0].b.graph.rounds_differently = True
    return _total(_doubles(views)) / len(views)


def _extreme(fn: str, views: Sequence[Traced]) -> Traced:
    return functools.reduce(lambda p, q: apply("where", apply(fn, p, q), p, q), views)


_least, _greatest = functools.partial(_extreme, "less"), functools.partial(_extreme, "greater")


def _require_ordinary(x: Traced, cval: Any, is_mean: bool) -> Traced:
    """SciPy keeps a running sum, or a queue of candidates, in which an odd value lingers."""
    (require_finite if is_mean else require_no_nan)(x)
    require_finite(operand(x.b, cval))
    return cast(x.b, x, FLOAT64) if x.dtype.itemsize == 8 else x


@_filter(_ndimage.uniform_filter1d, _ONE_PASS, "v, 3; m, 2, 0, mode='wrap'", _mean)
@_filter(_ndimage.minimum_filter1d, _ONE_PASS, "v, 3; m, 2, 0, origin=-1", _least)
@_filter(_ndimage.maximum_filter1d, _ONE_PASS, "v, 3; m, 4, mode='constant', cval=x", _greatest)
def _moving(
    combine: Callable[[Sequence[Traced]], Traced],
    x: Traced,
    size: Any,
    axis: Any = -1,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Traced:
    return _separably(combine, x, {as_axis(x.b, axis, x.ndim): (size, mode, origin)}, output, cval)


def _separably(
    combine: Callable[[Sequence[Traced]], Traced],
    x: Traced,
    passes: dict[int, Any],
    output: Any,
    cval: Any,
) -> Traced:
    dtype = _output_dtype(x, output)
    if not passes or (combine is _mean and dtype.kind != "f"):
        raise unsupported("no axis is filtered, or a running sum would be cut to an integer")
    result = _require_ordinary(x, cval, combine is _mean)
    for axis, (size, mode, origin) in passes.items():
        (taps,) = stencils.kernel_shape(x.b, [setting(x.b, size)])
        result = _stored(combine(_windows_along(result, axis, taps, origin, mode, cval)), dtype, x)
    return result


def _passes(x: Traced, size: Any, mode: Any, origin: Any) -> dict[int, Any]:
    options = zip(*(_each_axis(x, each) for each in (size, mode, origin)), strict=True)
    return {axis: each for axis, each in enumerate(options) if setting(x.b, each[0]) != 1}


@_filter(_ndimage.uniform_filter, _SEVERAL_PASSES, "m; t, (1, 2, 3), mode='nearest'")
def uniform_filter(
    x: Traced,
    size: Any = 3,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Traced:
    return _separably(_mean, x, _passes(x, size, mode, origin), output, cval)


@_filter(_ndimage.minimum_filter, _SEVERAL_PASSES, "m, 3; t, (1, 2, 3), mode='wrap'", _least)
@_filter(_ndimage.maximum_filter, _SEVERAL_PASSES, "m, size=3; m, 2, mode='constant'", _greatest)
def _extreme_filter(
    combine: Callable[[Sequence[Traced]], Traced],
    x: Traced,
    size: Any,
    *,
    output: Any = None,
    mode: Any = "reflect",
    cval: Any = 0.0,
    origin: Any = 0,
) -> Traced:
    return _separably(combine, x, _passes(x, size, mode, origin), output, cval)


@_filter(
    _ndimage.median_filter,
    _SEVERAL_PASSES,
    "m, 3; v, size=4, mode='nearest'; m, (1, 3), mode='constant'",
)
def median_filter(
    x: Traced, size: Any, *, mode: Any = "reflect", cval: Any = 0.0, origin: Any = 0
) -> Traced:
    shape = stencils.kernel_shape(x.b, [setting(x.b, each) for each in _each_axis(x, size)])
    count, is_wide = int(np.prod(shape)), x.dtype.kind != "f" and x.dtype.itemsize == 8
    # Releases differ in whether these pass through a double.
    if count > _MOST_RANKED or is_wide or not (is_constant(cval) and cval == 0):
        raise unsupported("this median is not fused")
    require_no_nan(x)
    views = _windows(x, shape, _each_axis(x, origin), mode, cval)
    ranked = networks.exchanged(views, networks.comparisons(count, [count // 2]), operator.lt)
    return _stored(ranked[count // 2], x.dtype, x)
