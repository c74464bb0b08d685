"""One call that is being rewritten, and what its algorithm builds with.

The graph's guards are final by now. So an algorithm may choose by the sizes that it expects, but
must then be right for any, and what it needs of them is checked at run time.
"""

from __future__ import annotations

import functools
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import DTypeLike

from framejit import ir
from framejit.codegen_gpu.devices.device import Device
from framejit.codegen_gpu.hardware import NeedsHost
from framejit.codegen_gpu.kernels import gpu_ops
from framejit.codegen_gpu.kernels.kernel_builder import KernelBuilder
from framejit.ir import ArrayType, Builder, Value, ViewMap
from framejit.ir.builder import Order
from framejit.ops.table import Traced
from framejit.shapes import Size

Algorithm = Callable[..., Sequence[Traced]]
MOST_ELEMENTS = 2**31 - 1  # that 32-bit positions reach


@dataclass(frozen=True)
class Site:
    b: Builder
    node: ir.Extern
    device: Device
    library: str  # whose arrays the graph takes, or "" for NumPy's
    uses: Mapping[Value, int]
    # If CPython cannot make the call again: this has the CPU make it, and skips the rest.
    hand_over: Callable[[], list[Value]] | None = None

    def array(self, given: object, kinds: str, least_axes: int = 1) -> Traced:
        """An argument that has to be an array, of one of these kinds of dtype."""
        if not isinstance(given, Traced) or not given.is_array or given.ndim < least_axes:
            raise NeedsHost("an argument is not an array with enough axes")
        self.require_dtype(given.dtype, kinds)
        return given

    def require_dtype(self, dtype: ir.DType, kinds: str = "biufc") -> None:
        if dtype.kind not in kinds or (dtype.char in "dD" and not self.device.target.has_float64):
            raise NeedsHost(f"there is no kernel for {dtype}")

    def require(self, condition: Value, why_not: str) -> None:
        """Where it does not hold, the program's own call is made."""
        if (known := self.b.truth(condition)) is False or (
            known is None and condition.hint is False
        ):
            raise NeedsHost(why_not)
        if known:
            return
        if self.hand_over:
            self.b.branch(condition, list, self.hand_over)
        else:
            self.b.add(ir.Check([condition], why=why_not, snapshot=self.node.snapshot))
        self.b.assume(condition)

    def require_within(self, least: Size, size: Size, most: Size = MOST_ELEMENTS) -> None:
        for pair in ((least, size), (size, most)):
            self.require(self.b.compare("less_equal", *pair), "an array is too small or too large")

    def empty(self, dtype: DTypeLike, shape: Sequence[Size], order: Order = None) -> Traced:
        return Traced(self.b, self.b.empty(dtype, shape, order))

    def step(
        self,
        plan: Callable[..., None],
        written: Sequence[Traced],
        read: Sequence[Traced] = (),
        scalars: Sequence[Traced | Size] = (),
        has_epilogue: bool = False,
    ) -> None:
        """Leave work for `plan(builder, arrays, *scalars)`, once launches are being made."""
        values = [self.b.size_value(x.value if isinstance(x, Traced) else x) for x in scalars]
        arrays = [x.value for x in (*written, *read)]
        if has_epilogue and isinstance(maker := arrays[0].node, ir.Empty):
            maker.is_handed_on = True
        self.b.add(
            gpu_ops.Step(
                [*arrays, *values], plan=plan, written=len(written), has_epilogue=has_epilogue
            )
        )

    def call(
        self,
        function: Callable[..., None],
        written: Sequence[Traced],
        read: Sequence[Traced] = (),
        sizes: Sequence[Size] = (),
    ) -> None:
        """A call of a vendor's library: `function(caller, *addresses, *sizes)`."""
        self.step(functools.partial(_plan_call, function, len(written)), written, read, sizes)


def _plan_call(
    function: Callable[..., None],
    written: int,
    b: KernelBuilder,
    arrays: list[Value],
    *sizes: Value,
) -> None:
    b.vendor_call(function, arrays, written, sizes)


def option(given: object, *choices: object) -> Any:
    """An argument that has to be one of these constants."""
    if isinstance(given, Traced) or not any(type(given) is type(x) and given == x for x in choices):
        raise NeedsHost("there is no kernel for these options")
    return given


def axis_of(x: Traced, axis: object) -> int:
    return option(axis, *range(-x.ndim, x.ndim)) % x.ndim


def mapped_to(fn: str, x: Traced, dtype: DTypeLike, order: Order = None) -> Traced:
    """A new array, in C order by default."""
    fn = "identity" if x.dtype == dtype else fn
    return Traced(x.b, x.b.map(fn, [x.value], np.dtype(dtype), order))


def resized(x: Traced, shape: Sequence[Size]) -> Traced:
    """The corner of an array, which is known to be that large."""
    return Traced(x.b, x.b.view(x.value, shape, ViewMap.box([0] * x.ndim)))


def layer(x: Traced, index: Size) -> Traced:
    """`x[index]`, for an index that is in range."""
    steps = tuple((axis + 1, axis, 1) for axis in range(x.ndim - 1))
    return Traced(x.b, x.b.view(x.value, x.shape[1:], ViewMap((index, *[0] * len(steps)), steps)))


def reshaped(x: Traced, shape: Sequence[Size]) -> Traced:
    """In C order, to as many elements."""
    if x.shape == tuple(shape):
        return x
    own = (x if x.value.array.is_dense() else mapped_to("identity", x, x.dtype)).value
    strides = ArrayType.dense(x.dtype, shape).strides
    return Traced(
        x.b, x.b.strided(own, ArrayType(x.dtype, tuple(shape), strides, own.array.offset))
    )


def gathered(x: Traced, *indices: Traced) -> Traced:
    return Traced(x.b, x.b.gather(x.value, [index.value for index in indices]))
