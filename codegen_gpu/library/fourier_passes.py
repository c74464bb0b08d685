"""The kernels of Fourier transforms: our own for a power of two, and a preparation for cuFFT's."""

from __future__ import annotations

import math
from collections.abc import Sequence

from framejit import shapes
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.codegen_gpu.kernels.notation import Items, expr, holds, index_of
from framejit.ir import Value
from framejit.ir.types import real_dtype
from framejit.mathlib.expression import call, make_complex, where


def plan_butterflies(is_inverse: bool, b: KernelBuilder, arrays: Sequence[Value]) -> None:
    """Stockham's passes of radix 2 over the rows of two halves, which take turns.

    They start from the half that makes them end in the first.
    """
    (array,) = arrays
    _, *others, length = array.shape
    rows, items, real = shapes.product(others), Items.of(b, array), real_dtype(array.dtype)
    passes, pairs = b.doublings(length), b.divide(length, 2)
    with b.counting(passes) as number, b.teams("butterflies", rows * pairs) as (thread, _):
        row, pair = b.unflatten(thread, [rows, pairs])
        half, span = b.remainder(passes - number, 2), expr(b, 1) << expr(b, number)
        source, destination = ((each * rows + row) * length for each in (half, 1 - half))
        turn = expr(b, pair) & span - 1
        angle = turn.to(real) / span.to(real) * (math.pi if is_inverse else -math.pi)
        even = items[source + pair]
        odd = items[source + pair + pairs] * make_complex(call("cos", angle), call("sin", angle))
        place = destination + 2 * pair - index_of(turn)
        items[place], items[place + index_of(span)] = even + odd, even - odd


def plan_symmetry(rank: int, b: KernelBuilder, arrays: Sequence[Value], points: Value) -> None:
    """Make half a spectrum, over the last `rank` axes, exactly that of a real signal.

    NumPy drops the imaginary parts of the first and the highest frequency of the last axis, once
    it has transformed the others. What cuFFT makes of them depends on the sizes.
    """
    (array,) = arrays
    *outer, _ = array.shape
    highest, edges = b.divide(b.size(points), 2), 2 - b.remainder(b.size(points), 2)
    with b.teams("symmetry", shapes.product(outer) * edges) as (number, _):
        *position, edge = b.unflatten(number, [*outer, edges])
        opposite = [
            k if axis <= len(outer) - rank else b.remainder(size - k, size)
            for axis, (k, size) in enumerate(zip(position, outer, strict=True))
        ]
        here, there = (array.array.offset_of([*k, edge * highest]) for k in (position, opposite))
        with b.when(b.compare("less_equal", here, there)):
            items = Items.of(b, array)
            (real, imag), (other_real, other_imag) = items[here].parts, items[there].parts
            real = real * 0.5 + other_real * 0.5
            imag = where(holds(b, "equal", here, there), 0.0, imag * 0.5 - other_imag * 0.5)
            items[there], items[here] = make_complex(real, -imag), make_complex(real, imag)
