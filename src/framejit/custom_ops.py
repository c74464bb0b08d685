"""`framejit.custom_op`: a user's kernel as one operation of the graph. See `docs/custom-ops.md`.

An op is its own row of the op table, and also an ordinary function. Both follow the same
declaration, and the function checks the kernel against it, so a wrong shape rule is an error in
either case and never a wrong read.
"""

from __future__ import annotations

import contextlib
import functools
import inspect
import operator
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from framejit.interop.device_arrays import header_of, is_device_array
from framejit.ir import ArrayType, Builder, Operand, Routine, ScalarType, Type, Unsized, routines
from framejit.ir.nesting import leaves
from framejit.ir.types import PYTHON_SCALAR_TYPES, is_supported
from framejit.ops.common.outputs import require_writeable
from framejit.ops.common.parsing import as_size
from framejit.ops.common.sizes import require
from framejit.ops.custom.derivatives import CustomDerivative
from framejit.ops.custom.kernels import (
    CKernel,
    Description,
    ForeignKernel,
    GpuKernel,
    foreign_kernel,
    in_c_order,
)
from framejit.ops.table import EXTERN, Row, Traced, unsupported, wrap
from framejit.structs import Struct

PREFIX = "custom:"
REGISTERED: dict[str, CustomOp] = {}
_by_name_only = False


def custom_op(
    kernel: Any = None,
    *,
    shape: Callable[..., Any] | None = None,
    mutates: Sequence[int | str] | int | str = (),
    derivative: Callable[..., Any] | None = None,
    name: str | None = None,
    arguments: Callable[..., Sequence[Any]] | None = None,
    launch: Callable[..., Any] | None = None,
) -> Any:
    """Make a kernel one operation of compiled graphs. Use it as a decorator, or call it.

    Args:
        kernel: A Python function, a cffi function pointer, a `@triton.jit` function, a
            `cupy.RawKernel`, or PTX as text.
        shape: Takes the op's arguments, with only the shape and dtype of each array, and describes
            the results: an array argument (one like it), `(shape, dtype)`, a scalar's class, or a
            tuple of those. Without it the op has no results.
        mutates: The arrays that the kernel writes, by position or by name.
        derivative: `derivative(adjoint, result, *args)` gives the derivative by each argument.
        name: What saved programs call the op. By default it is the kernel's own name.
        arguments: For C and GPU kernels: takes the op's arguments and then its new results, and
            lists what the kernel is called with. By default that is all of them, in order.
        launch: For GPU kernels: takes the same, and gives `(grid, block)`. For Triton's it gives
            the grid, or `(grid, keywords)` with constexpr arguments and options like `num_warps`.
    """

    def declare(kernel: Any) -> CustomOp:
        foreign: ForeignKernel | None
        if type(kernel).__module__.partition(".")[0] == "triton":
            from framejit.codegen_gpu.custom.triton_kernels import TritonKernel

            foreign = TritonKernel(kernel, arguments, launch)
        else:
            foreign = foreign_kernel(kernel, name, arguments, launch)
        return CustomOp(kernel, foreign, shape, mutates, derivative, name)

    return declare if kernel is None else declare(kernel)


@contextlib.contextmanager
def called_by_name() -> Iterator[None]:
    """While tracing for a file, which can hold an op's name but not a kernel's address."""
    global _by_name_only
    _by_name_only = True
    try:
        yield
    finally:
        _by_name_only = False


class _DeclaredResult(Struct):
    dtype: np.dtype[Any]
    shape: tuple[Any, ...] | None  # None for a scalar; a size of None depends on the data
    python: bool = False


class CustomOp:
    """Call it as you would its kernel, in compiled code or outside it."""

    def __init__(
        self,
        kernel: Any,
        foreign: ForeignKernel | None,
        shape: Callable[..., Any] | None,
        mutates: Sequence[int | str] | int | str,
        derivative: Callable[..., Any] | None,
        name: str | None,
    ) -> None:
        self.kernel, self.foreign = kernel, foreign
        self.shape_rule, self.derivative = shape, derivative
        self._run_on = getattr(foreign, "run_on", None)  # if the GPU's back end launches it itself
        self._signature = inspect.signature(kernel) if inspect.isfunction(kernel) else None
        if foreign is None:
            functools.update_wrapper(self, kernel, updated=())
        name = name or (self.foreign.name if self.foreign else getattr(kernel, "__name__", None))
        if not name or name == "<lambda>":
            raise ValueError("This kernel has no name of its own: pass custom_op a `name`.")
        self.name = self.__name__ = name
        written = [mutates] if isinstance(mutates, int | str) else mutates
        self.mutates = tuple(map(self._position, written))
        if shape is None and not self.mutates and not (self.foreign and self.foreign.result):
            raise ValueError(f"{self} would do nothing: give it a `shape` rule, or `mutates`.")
        REGISTERED[name] = self

    def __repr__(self) -> str:
        return f"custom op `{self.name}`"

    def _position(self, parameter: int | str) -> int:
        if isinstance(parameter, int) and parameter >= 0:
            return parameter
        names = getattr(self.foreign, "parameters", [])
        if named := self.foreign.arguments if self.foreign else self._signature and self.kernel:
            names = list(inspect.signature(named).parameters)
        if parameter not in names:
            raise ValueError(
                f"{self} has no parameter {parameter!r}; `mutates` takes positions too."
            )
        return names.index(parameter)

    def _bound(self, args: Sequence[Any], kwargs: dict[str, Any]) -> tuple[Any, ...]:
        if self._signature is not None:
            bound = self._signature.bind(*args, **kwargs)
            bound.apply_defaults()
            args, kwargs = bound.args, bound.kwargs
        if kwargs:
            raise TypeError(f"{self} cannot take the keyword-only argument {next(iter(kwargs))!r}.")
        for position in self.mutates:
            if position >= len(args) or not _is_array(args[position]):
                raise TypeError(f"{self} writes its argument {position}, which must be an array.")
        return tuple(args)

    def _declared(self, args: Sequence[Any]) -> tuple[list[_DeclaredResult], bool]:
        """The results, and whether they come as a tuple."""
        if self.shape_rule is None:
            return [], False
        said = self.shape_rule(*(Description.of(x) if _is_array(x) else x for x in args))
        several = isinstance(said, tuple | list) and not _is_shape_and_dtype(said)
        return [self._result(each) for each in (said if several else [said])], several

    def _result(self, said: Any) -> _DeclaredResult:
        if isinstance(said, Description):
            return _DeclaredResult(said.dtype, said.shape)
        if _is_shape_and_dtype(said):
            sizes = said[0] if isinstance(said[0], tuple | list) else [said[0]]
            result = _DeclaredResult(np.dtype(said[1]), tuple(sizes))
        elif isinstance(said, type | np.dtype):
            is_python = isinstance(said, type) and said in PYTHON_SCALAR_TYPES
            result = _DeclaredResult(np.dtype(said), None, is_python)
        else:
            raise TypeError(
                f"The shape rule of {self} gave {said!r}. It must give an array argument, "
                "`(shape, dtype)`, a scalar's class, or a tuple of those."
            )
        if not is_supported(result.dtype):
            raise TypeError(f"The shape rule of {self} gave {result.dtype}, which is not a number.")
        if self.foreign and (result.shape is None or any(n is None for n in result.shape)):
            raise TypeError(f"The results of {self} are allocated for it, so each needs a shape.")
        return result

    # As a function

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        traced = [item for item in leaves((args, kwargs)) if isinstance(item, Traced)]
        if traced:
            return self._trace(traced[0].b, *args, **kwargs)
        return _packed(*self.run(self._bound(args, kwargs)))

    def run(self, args: Sequence[Any]) -> tuple[list[Any], bool]:
        declared, several = self._declared(args)
        for position in self.mutates:
            if isinstance(x := header_of(args[position]), np.ndarray) and not x.flags.writeable:
                raise ValueError(f"{self} writes its argument {position}, which is read-only.")
        if self.foreign is not None:
            wanted = [(each.shape or (), each.dtype) for each in declared]
            return self.foreign.run(args, self.mutates, wanted), several
        given = [x if k in self.mutates else _read_only(x) for k, x in enumerate(args)]
        returned = self.kernel(*given)
        if not declared:
            return [], False
        if several and not (isinstance(returned, tuple | list) and len(returned) == len(declared)):
            raise ValueError(f"{self} must return {len(declared)} results, as its shape rule says.")
        return list(map(self._checked, returned if several else [returned], declared)), several

    def _checked(self, result: Any, wanted: _DeclaredResult) -> Any:
        """The result as new, C-order memory, if it is what was declared."""
        array, shape = np.asarray(result), wanted.shape or ()
        fits = len(shape) == array.ndim and all(
            n is None or operator.index(n) == actual
            for n, actual in zip(shape, array.shape, strict=True)
        )
        if not fits or array.dtype != wanted.dtype:
            raise ValueError(
                f"{self} returned {array.dtype} with shape {array.shape}, but its shape rule says "
                f"{wanted.dtype} with shape {shape}."
            )
        if wanted.shape is None:
            return array.item() if wanted.python else array[()]
        # It may be an argument, or something that the kernel keeps, and the graph may overwrite it.
        return array.copy()

    # As a row

    @property
    def __framejit_row__(self) -> Row:
        return Row(self.name, self._trace, EXTERN)

    def _trace(self, b: Builder, /, *args: Any, **kwargs: Any) -> Any:
        try:
            args = self._bound(args, kwargs)
            declared, several = self._declared(args)
        except (TypeError, ValueError, AttributeError, IndexError, AssertionError) as error:
            raise unsupported(f"the declaration of {self} does not fit: {error}") from None
        types = [_type_of(b, each) for each in declared]
        for position in self.mutates:
            require_writeable(args[position])
        if isinstance(self.foreign, CKernel) and not _by_name_only:
            with in_c_order(b, args, self.mutates) as given:
                results = self.foreign.trace(b, self, given, types)
        elif self._run_on is not None:
            with in_c_order(b, args, self.mutates) as given:
                results = self._trace_python_call(b, given, types)
        else:
            results = self._trace_python_call(b, args, types)
        return _packed(results, several)

    def _trace_python_call(
        self, b: Builder, args: Sequence[Any], types: Sequence[Type | Unsized]
    ) -> list[Traced]:
        if self.foreign is not None and self.foreign.result is not None:
            types = [*types, ScalarType(self.foreign.result)]
        positions = [k for k, x in enumerate(args) if isinstance(x, Traced)]
        if sum(isinstance(item, Traced) for item in leaves(tuple(args))) > len(positions):
            raise unsupported(f"{self} takes its arrays one by one, not inside a container")
        operands = {k: Operand(number) for number, k in enumerate(positions)}
        template = tuple(operands.get(k, x) for k, x in enumerate(args))
        derivative = CustomDerivative.of(self, template, range(len(types) + len(self.mutates)))
        routine = self.routine(template, derivative)
        return [wrap(b, x) for x in b.extern(routine, [args[k].value for k in positions], types)]

    def routine(
        self, template: tuple[Any, ...], derivative: CustomDerivative | None = None
    ) -> Routine:
        writes = tuple(template[position].position for position in self.mutates)
        return routines.CustomCall(
            PREFIX + self.name,
            self._run_in_graph,
            template,
            writes=writes,
            derivative=derivative,
            on_device=isinstance(self.foreign, GpuKernel) or self._run_on is not None,
            launch=self._run_on and self._launch_in_graph,
        )

    def _run_in_graph(self, *args: Any) -> Any:
        results = self.run(args)[0]
        return results[0] if len(results) == 1 else tuple(results)

    def _launch_in_graph(self, loan: object, *args: Any) -> Any:
        assert self._run_on is not None
        wanted = [(each.shape, each.dtype) for each in self._declared(args)[0]]
        return _packed(self._run_on(loan, args, wanted), several=False)


def _packed(results: Sequence[Any], several: bool) -> Any:
    return tuple(results) if several or len(results) > 1 else next(iter(results), None)


def _is_array(item: Any) -> bool:
    if isinstance(item, Traced):
        return item.is_array
    is_number = isinstance(item, int | float)  # which is the quick answer
    return isinstance(item, np.ndarray) or (not is_number and is_device_array(item))


def _is_shape_and_dtype(said: Any) -> bool:
    match said:
        case tuple((first, type() | np.dtype() | str())) if not _is_shape_and_dtype(first):
            return not isinstance(first, Description | type | np.dtype)
    return False


def _read_only(item: Any) -> Any:
    """So that a write which was not declared raises."""
    if not isinstance(item, np.ndarray):
        return item
    view = item.view()
    view.flags.writeable = False
    return view


def _type_of(b: Builder, result: _DeclaredResult) -> Type | Unsized:
    if result.shape is None:
        return ScalarType(result.dtype, result.python)
    sizes = [None if size is None else as_size(b, size) for size in result.shape]
    known = [size for size in sizes if size is not None]
    for size in known:
        require(b, size, "a dimension is not negative")
    if len(known) < len(sizes):
        return Unsized(result.dtype, sizes)
    return ArrayType.dense(result.dtype, known)
