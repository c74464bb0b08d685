"""Fourier transforms: by cuFFT, over up to three axes at once, or else by our own kernels.

Neither scales its result, so the scaling goes into the loop that makes the operand, or into those
that use the result.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Sequence

import numpy as np

from framejit import ir, shapes
from framejit.codegen_gpu.devices import cufft
from framejit.codegen_gpu.hardware import NeedsHost
from framejit.codegen_gpu.library.fourier_passes import plan_butterflies, plan_symmetry
from framejit.codegen_gpu.routines.site import (
    Algorithm,
    Site,
    gathered,
    layer,
    mapped_to,
    resized,
)
from framejit.compiler.analysis.strides import axis_order
from framejit.ir.types import real_dtype
from framejit.ops.common.arrays import expanded, iota, permuted
from framejit.ops.common.operands import apply, cast, operand, part
from framejit.ops.common.sizes import replaced
from framejit.ops.table import Traced
from framejit.shapes import Size

_MOST_AXES = 3  # of one of cuFFT's plans
_Lengths = dict[int, Size]  # of the signal, by axis. A real signal's halved axis comes last.


def _over_axes(
    is_inverse: bool,
    is_real: bool,
    site: Site,
    a: Traced,
    s: Sequence[Traced | int],
    axes: Sequence[int],
    norm: str,
) -> list[Traced]:
    b, x = site.b, a
    dtype = np.promote_types(site.node.result.dtype, np.complex64)
    site.require_dtype(dtype)
    library = cufft.find(site.device)
    if library is None and site.library == "cupy":
        raise NeedsHost("CuPy's transform is faster than our own")
    lengths = {
        k: b.size(n.value) if isinstance(n, Traced) else n for k, n in zip(axes, s, strict=True)
    }
    shape = [lengths.get(axis, size) for axis, size in enumerate(x.shape)]
    if is_real and is_inverse:
        shape[axes[-1]] = _halved(site, shape[axes[-1]])
    x = _fitted(x, shape)

    scale = None
    if norm != ("forward" if is_inverse else "backward"):
        # NumPy works it out in the operand's own precision, even if that is float16's.
        precision = a.dtype if a.dtype == np.float16 else real_dtype(dtype)
        count = cast(b, operand(b, shapes.product(lengths.values())), precision)
        root = apply("sqrt", count) if norm == "ortho" else count
        scale = cast(b, apply("divide", cast(b, 1, precision), root), real_dtype(dtype))
    is_made_for_it = isinstance(a.value.node, ir.Inlinable) and site.uses[a.value] == 1
    if scale is not None and (is_made_for_it or (is_real and is_inverse)):
        x = _scaled(mapped_to("convert", x, dtype if x.dtype.kind == "c" else scale.dtype), scale)
        scale = None

    width = _MOST_AXES if library else 1
    groups = [axes[max(end - width, 0) : end] for end in range(len(axes), 0, -width)]
    for group in groups[::-1] if is_inverse else groups:
        form = cufft.Form(dtype, is_inverse, is_real and group is groups[0])
        own = {axis: lengths[axis] for axis in group}
        x = _by_cufft(site, library, form, x, own) if library else _by_kernels(site, form, x, own)
    return [x if scale is None else _scaled(x, scale)]


def _along_axis(
    is_inverse: bool, is_real: bool, site: Site, a: Traced, n: Traced | int, axis: int, norm: str
) -> list[Traced]:
    return _over_axes(is_inverse, is_real, site, a, [n], [axis], norm)


def _halved(site: Site, points: Size) -> Size:
    return site.b.size_function("floor_divide", points, 2) + 1


def _fitted(x: Traced, shape: Sequence[Size]) -> Traced:
    """Cut, or padded with zeros."""
    b = x.b
    common = [b.size_function("minimum", *pair) for pair in zip(x.shape, shape, strict=True)]
    if common == list(shape):
        return x if x.shape == tuple(shape) else resized(x, shape)
    padded = expanded(cast(b, 0, x.dtype), shape)
    b.store(resized(padded, common).value, resized(x, common).value)
    return padded


def _scaled(x: Traced, scale: Traced) -> Traced:
    """Part by part, since a complex product would make a NaN of an infinity."""
    if x.dtype.kind != "c":
        return apply("multiply", x, scale)
    parts = (apply("multiply", part(x, name), scale) for name in ("real", "imag"))
    return apply("complex", *parts, dtype=x.dtype)


def _by_cufft(
    site: Site, library: cufft.Cufft, form: cufft.Form, x: Traced, lengths: _Lengths
) -> Traced:
    order, (*_, last), rank = axis_order(site.node.result.array), lengths, len(lengths)
    others = [axis for axis in order if axis not in lengths]
    own = list(lengths) if form.is_real else [axis for axis in order if axis in lengths]
    is_interleaved = bool(others) and not form.is_real and order == own + others
    order = own + others if is_interleaved else others + own
    is_c2r, is_r2c = form.is_real and form.is_inverse, form.is_real and not form.is_inverse
    given = real_dtype(form.dtype) if is_r2c else form.dtype
    if is_c2r:  # cuFFT writes over its operand.
        x = mapped_to("convert", permuted(x, order), given)
        site.step(functools.partial(plan_symmetry, rank), [x], scalars=[lengths[last]])
        x = permuted(x, [order.index(axis) for axis in range(x.ndim)])
    elif x.dtype != given or not x.value.array.is_dense(order):
        x = mapped_to("convert", x, given, order)
    shape = replaced(x.shape, last, _halved(site, lengths[last]) if is_r2c else lengths[last])
    result = site.empty(real_dtype(form.dtype) if is_c2r else form.dtype, shape, order)
    sizes = [shapes.product(x.shape[axis] for axis in others), *(lengths[axis] for axis in own)]
    arrays = ([result, x], []) if is_c2r else ([result], [x])
    site.call(functools.partial(library.transform, form, is_interleaved), *arrays, sizes)
    return result


def _by_kernels(site: Site, form: cufft.Form, x: Traced, lengths: _Lengths) -> Traced:
    b, ((axis, points),) = site.b, lengths.items()
    order = [*(k for k in range(x.ndim) if k != axis), axis]
    rows = mapped_to("convert", permuted(x, order), form.dtype)
    if form.is_real and form.is_inverse:
        *outer, place = (iota(b, [*rows.shape[:-1], points], k) for k in range(x.ndim))
        opposite = operand(b, points) - place
        half = gathered(rows, *outer, apply("minimum", place, opposite))
        is_edge, imag = (place == 0) | (place == opposite), part(half, "imag")
        imag = apply("where", is_edge, 0.0, apply("where", place < opposite, imag, -imag))
        rows = apply("complex", part(half, "real"), imag, dtype=form.dtype)
    is_power_of_two = isinstance(points, int) and points.bit_count() == 1
    rows = (_butterflies if is_power_of_two else _by_chirps)(site, rows, form.is_inverse)
    if form.is_real:
        kept = [*rows.shape[:-1], _halved(site, points)]
        rows = part(rows, "real") if form.is_inverse else resized(rows, kept)
    return permuted(rows, [order.index(k) for k in range(x.ndim)])


def _butterflies(site: Site, rows: Traced, is_inverse: bool) -> Traced:
    b, halves = site.b, site.empty(rows.dtype, [2, *rows.shape])
    start = b.size_function("remainder", b.doublings(rows.shape[-1]), 2)
    b.store(layer(halves, start).value, rows.value)
    site.step(functools.partial(plan_butterflies, is_inverse), [halves])
    return layer(halves, 0)


def _by_chirps(site: Site, rows: Traced, is_inverse: bool) -> Traced:
    """Bluestein's way to any length: a convolution, which a power of two can do."""
    b, (*outer, length), real = site.b, rows.shape, real_dtype(rows.dtype)
    site.require_within(1, length, 2**29)
    exponent = operand(b, b.doublings(2 * length - 1))
    width = apply("shift_left", 1, exponent)
    width.value.low, width.value.high = max(width.value.low, 1), min(width.value.high, 2**30)
    padded, points = b.size(width.value), operand(b, length)

    def chirp(places: Traced, sign: int) -> Traced:
        turns = cast(b, apply("residue", places * places + points, 2 * points) - points, real)
        angle = turns / cast(b, points, real) * (sign * math.pi)
        return apply("complex", apply("cos", angle), apply("sin", angle), dtype=rows.dtype)

    sign, places = 1 if is_inverse else -1, iota(b, [padded])
    response = _butterflies(site, chirp(apply("minimum", places, width - places), -sign), False)
    weights = chirp(iota(b, [length]), sign)
    spread = expanded(cast(b, 0, rows.dtype), [*outer, padded])
    b.store(resized(spread, rows.shape).value, apply("multiply", rows, weights).value)
    product = apply("multiply", _butterflies(site, spread, False), response)
    convolved = resized(_butterflies(site, product, True), rows.shape)
    return _scaled(apply("multiply", convolved, weights), 1 / cast(b, width, real))


ALGORITHMS: dict[object, Algorithm] = {
    getattr(np.fft, f"{'i' * is_inverse}{'r' * is_real}fft{suffix}"): functools.partial(
        algorithm, is_inverse, is_real
    )
    for suffix, algorithm in (("", _along_axis), ("n", _over_axes))
    for is_inverse in (False, True)
    for is_real in (False, True)
}
