"""Calling the kernels of custom ops that are not written in Python: C functions and GPU kernels.

Such a kernel sees only addresses, so each array reaches it in C order, through a copy if need be,
and its results are allocated for it.
"""

from __future__ import annotations

import contextlib
import functools
import math
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

import numpy as np

from framejit.interop.device_arrays import header_of
from framejit.ir import ArrayType, Builder, DType, Operand, ScalarType, Value, routines
from framejit.ir.native import NativeFunction
from framejit.ops.common.arrays import copied
from framejit.ops.custom.derivatives import CustomDerivative
from framejit.ops.table import Traced, unsupported, wrap

Arguments = Callable[..., Sequence[Any]]
Wanted = Sequence[tuple[Sequence[Any], DType]]
_C_KINDS = {"float": "f4", "double": "f8", "_Bool": "?", "char": "i1"}
_C_KINDS |= {"_cffi_float_complex_t": "c8", "_cffi_double_complex_t": "c16"}


@dataclass(frozen=True, eq=False)
class Description:
    """An array as a shape rule sees it."""

    shape: tuple[Any, ...]
    dtype: DType
    array: Any

    @staticmethod
    def of(array: Any) -> Description:
        if isinstance(array, Traced):
            return Description(tuple(wrap(array.b, n) for n in array.shape), array.dtype, array)
        header = array if isinstance(array, np.ndarray) else header_of(array)
        return Description(header.shape, header.dtype, array)

    @property
    def ndim(self) -> int:
        return len(self.shape)

    @property
    def size(self) -> Any:
        array = self.array
        return wrap(array.b, array.size) if isinstance(array, Traced) else math.prod(self.shape)


def listed_by(
    function: Arguments | None, items: Sequence[Any], is_array: Callable[[Any], bool]
) -> list[Any]:
    """What the user's function makes of the items, which it sees only the descriptions of."""
    if function is None:
        return list(items)
    listed = function(*(Description.of(item) if is_array(item) else item for item in items))
    return [item.array if isinstance(item, Description) else item for item in listed]


class ForeignKernel(Protocol):
    name: Any
    arguments: Arguments | None

    @property
    def result(self) -> DType | None:
        """What it returns, after the results that are allocated for it."""

    def run(self, args: Sequence[Any], mutates: Sequence[int], wanted: Wanted) -> list[Any]: ...


@contextlib.contextmanager
def in_c_order(b: Builder, args: Sequence[Any], mutates: Sequence[int]) -> Iterator[list[Any]]:
    """Traced arguments, with copies of the arrays that are not. Those written are copied back."""
    given = [
        copied(x) if isinstance(x, Traced) and x.is_array and not x.value.array.is_dense() else x
        for x in args
    ]
    yield given
    for k in mutates:
        if given[k] is not args[k]:
            b.store(args[k].value, given[k].value)


class CKernel:
    def __init__(self, pointer: Any, arguments: Arguments | None) -> None:
        import cffi

        ffi = cffi.FFI()
        signature = ffi.typeof(pointer)
        if signature.kind != "function" or signature.ellipsis:
            raise TypeError(f"A C kernel is a function of fixed arguments, not {signature.cname}.")

        def dtype_of(c_type: Any) -> DType | None:
            if c_type.kind == "void":
                return None
            if c_type.kind != "primitive" or c_type.cname == "long double":
                raise TypeError(
                    f"A C kernel takes numbers and pointers to them, not {c_type.cname}."
                )
            if c_type.cname in _C_KINDS:
                return np.dtype(_C_KINDS[c_type.cname])
            return np.dtype(f"{'i' if int(ffi.cast(c_type, -1)) < 0 else 'u'}{ffi.sizeof(c_type)}")

        self.name, self.title = getattr(pointer, "__name__", None), signature.cname
        self.arguments, self.result = arguments, dtype_of(signature.result)
        self.is_pointer = [x.kind == "pointer" for x in signature.args]
        self.dtypes = [dtype_of(x.item if x.kind == "pointer" else x) for x in signature.args]
        by_value = tuple(None if x.kind == "pointer" else dtype_of(x) for x in signature.args)
        if any(dtype is not None and dtype.kind == "c" for dtype in (*by_value, self.result)):
            raise TypeError("A C kernel takes and gives complex numbers only through pointers.")
        address = int(ffi.cast("uintptr_t", pointer))
        if not address:
            raise ValueError("The C kernel is a null pointer.")
        self._function = NativeFunction(address, by_value, self.result, pointer)

    def _mismatch(self, operands: Sequence[Any], is_array: Callable[[Any], bool]) -> str | None:
        if len(operands) != len(self.dtypes):
            return f"`{self.title}` is given {len(operands)} arguments; `arguments=` can list them"
        for k, x in enumerate(operands):
            pointer, dtype = self.is_pointer[k], self.dtypes[k]
            if is_array(x) != pointer:
                kind = "an array" if pointer else "a number"
                return f"argument {k} of `{self.title}` must be {kind}"
            given = x.dtype if hasattr(x, "dtype") else np.asarray(x).dtype
            allowed = "biuf" if dtype is not None and dtype.kind == "f" else "biu"
            if dtype is not None and (given != dtype if pointer else given.kind not in allowed):
                return f"argument {k} of `{self.title}` must be of {dtype}, not {given}"
        return None

    def run(self, args: Sequence[Any], mutates: Sequence[int], wanted: Wanted) -> list[Any]:
        def is_array(x: Any) -> bool:
            return isinstance(x, np.ndarray)

        given = [np.require(x, requirements=["C", "A"]) if is_array(x) else x for x in args]
        results = [np.empty(shape, dtype) for shape, dtype in wanted]
        operands = listed_by(self.arguments, [*given, *results], is_array)
        if problem := self._mismatch(operands, is_array):
            raise TypeError(problem)
        returned = self._function(*operands)
        for position in mutates:
            if given[position] is not args[position]:
                args[position][...] = given[position]
        return results if self.result is None else [*results, returned]

    def trace(
        self, b: Builder, op: Any, given: Sequence[Any], types: Sequence[Any]
    ) -> list[Traced]:
        """The arrays are in C order."""

        def is_array(x: Any) -> bool:
            return isinstance(x, Traced) and x.is_array

        results = [Traced(b, b.empty(type_.dtype, type_.shape)) for type_ in types]
        listed = listed_by(self.arguments, [*given, *results], is_array)
        if problem := self._mismatch(listed, is_array):
            raise unsupported(problem)
        operands = [self._operand(b, x, d) for x, d in zip(listed, self.dtypes, strict=True)]

        def position(item: Any) -> int | None:
            return next((k for k, x in enumerate(listed) if x is item), None)

        writes = [position(x) for x in (*results, *(given[k] for k in op.mutates))]
        if None in writes:
            raise unsupported(f"`arguments` of {op} leaves out an array that it has to write")
        template = [
            Operand(at) if isinstance(x, Traced) and (at := position(x)) is not None else x
            for x in given
        ]
        # The node's outputs are what it returns and then what it writes.
        returns = int(self.result is not None)
        outputs = list(range(returns, returns + len(writes)))
        outputs[len(results) : len(results)] = range(returns)
        routine = self._function.routine(
            f"custom:{op.name}",
            routines.CustomCall,
            writes=tuple(writes),
            derivative=CustomDerivative.of(op, template, outputs),
        )
        returned = b.extern(routine, operands, [ScalarType(self.result)] if self.result else [])
        return [*results, *(Traced(b, value) for value in returned)]

    @staticmethod
    def _operand(b: Builder, item: Any, dtype: DType | None) -> Value:
        value = item.value if isinstance(item, Traced) else b.const(item)
        if isinstance(value.type, ArrayType) or dtype is None:
            return value
        return b.scalar("convert", [value], ScalarType(dtype))


class GpuKernel:
    result = None

    def __init__(
        self, kernel: Any, name: str | None, arguments: Arguments | None, launch: Arguments | None
    ) -> None:
        if launch is None:
            raise ValueError("A GPU kernel needs `launch`, a function that gives `(grid, block)`.")
        self.kernel, self.arguments, self.launch = kernel, arguments, launch
        if isinstance(kernel, str):
            entries = re.findall(r"\.entry\s+([\w$]+)", kernel)
            if len(entries) != 1 and name not in entries:
                raise ValueError(f"The PTX has the entries {entries}; `name` must be one of them.")
            self.name = name if name in entries else entries[0]
        else:
            self.name = kernel.name

    @functools.cached_property
    def _function(self) -> Any:
        if not isinstance(self.kernel, str):
            return self.kernel
        self._module = _cupy().cuda.function.Module()
        self._module.load(self.kernel.encode())
        return self._module.get_function(self.name)

    def run(self, args: Sequence[Any], mutates: Sequence[int], wanted: Wanted) -> list[Any]:
        """NumPy arrays are copied to the device and back. Device arrays stay where they are."""
        cupy = _cupy()

        def is_array(x: Any) -> bool:
            return isinstance(x, np.ndarray | cupy.ndarray)

        given = [cupy.asarray(x, order="C") if is_array(x) else x for x in args]
        results = [cupy.empty(tuple(map(int, shape)), dtype) for shape, dtype in wanted]
        everything = [*given, *results]
        grid, block = (
            tuple(map(int, each)) if isinstance(each, tuple | list) else (int(each),)
            for each in listed_by(self.launch, everything, is_array)
        )
        if math.prod(grid):
            self._function(grid, block, tuple(listed_by(self.arguments, everything, is_array)))
        for k in mutates:
            if given[k] is not args[k]:
                args[k][...] = given[k].get() if isinstance(args[k], np.ndarray) else given[k]
        on_device = any(isinstance(x, cupy.ndarray) for x in args)
        return results if on_device else [result.get() for result in results]


def _cupy() -> Any:
    try:
        import cupy
    except ImportError:
        raise RuntimeError(
            "A GPU kernel is launched through CuPy, which is not installed."
        ) from None
    return cupy


def foreign_kernel(
    kernel: Any, name: str | None, arguments: Arguments | None, launch: Arguments | None
) -> CKernel | GpuKernel | None:
    """How to call a kernel, or None for a Python function."""
    if isinstance(kernel, str) or type(kernel).__name__ == "RawKernel":
        return GpuKernel(kernel, name, arguments, launch)
    if launch is not None:
        raise ValueError("`launch` is only for GPU kernels: Triton's, PTX, or a `cupy.RawKernel`.")
    owners = (type(kernel), type(getattr(kernel, "__self__", None)))
    if any(owner.__module__ == "_cffi_backend" for owner in owners):
        return CKernel(kernel, arguments)
    if not callable(kernel):
        raise TypeError(
            "framejit.custom_op needs a Python function, a cffi function pointer, a Triton "
            f"kernel, a cupy.RawKernel or PTX, not {type(kernel).__name__}"
        )
    if arguments is not None:
        raise ValueError("`arguments` is only for C and GPU kernels.")
    return None
