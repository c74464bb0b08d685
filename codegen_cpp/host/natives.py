"""Chooses how each extern is run: by a routine of the run time, or by calling Python.

Each declared routine that the CPU can run itself has one lowering here. That may decline at run
time, as it does for a singular matrix or a negative scale. The routine's own function is then
called, so every error is NumPy's.
"""

from __future__ import annotations

import ctypes
import functools
import inspect
import operator
import sys
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import numpy as np

from framejit import ir, private_numpy, system
from framejit.codegen_cpp import _runtime
from framejit.float_errors.warning import CallSite
from framejit.interop.numpy_generators import fuses_scaling
from framejit.ir import Const, DType, Operand, Routine, ScalarType, Value, routines
from framejit.ir.nesting import leaves
from framejit.ir.types import OBJECT, scalar_type_of
from framejit.llvm.registers import FLOAT32, FLOAT64, INT64, part_dtype

_MAX_OPERANDS = 8  # FJ_MAX_OPERANDS
# As expressions: see `callable_for`.
_CALLBACKS: dict[str, object] = {
    "callable": [_runtime.call_back],
    "address": (_runtime.callback_address, None),
    "stepper": [(_runtime.call_back, _runtime.runge_kutta)],
}


class Native(NamedTuple):
    name: str  # in the table of `csrc/bridge/natives.c`
    options: Sequence[int] = ()
    # What it takes instead of the node's operands: each value, and the dtype to convert it to.
    operands: Sequence[tuple[Value, DType | None]] = ()
    is_threaded: bool = False


def callable_for(node: ir.Extern, operands: Sequence[int], count: int) -> Callable[..., Any]:
    """A function of `count` boxed values, of which those at `operands` are the routine's.

    Calling the routine itself would walk its template in Python, which takes microseconds. So it
    becomes an expression for `evaluate` in `csrc/bridge/externs.c`.
    """

    def expression(item: Any) -> Any:
        cls = type(item)
        if cls is Operand:
            return operands[item.position]
        if cls is tuple:
            return None, None, *map(expression, item)
        if cls is list and isinstance(node.routine, routines.HeapAccess):
            tag, *options = map(expression, item)
            return operator.getitem, None, (None, None, *options), (int, None, tag)
        if cls is list or cls is dict:
            return cls, None, expression(tuple(item.items() if cls is dict else item))
        if cls is slice:
            return slice, None, *map(expression, (item.start, item.stop, item.step))
        return [item]

    routine = node.routine
    function = routine.function
    # Looking for overrides takes NumPy as long as a call takes us, and our arrays have none.
    if routine.pure and type(function) is type(np.sum) and not any(map(_is_object, node.args)):
        function = getattr(function, "_implementation", function)
    arguments = list(map(expression, (*routine.args, *routine.kwargs.values())))
    if isinstance(routine, routines.LibraryCall) and routine.place and inspect.isfunction(function):
        caller = getattr, None, [CallSite(*routine.place)], ["call"]
        function, arguments = operator.call, [caller, [function], *arguments]
    if isinstance(routine, routines.Solver):
        arguments.insert(0, _CALLBACKS[routine.prefers])
    call: tuple[Any, ...] = function, tuple(routine.kwargs) or None, *arguments
    if routine.renew:
        call = _runtime.unless_new, None, [routine.renew], call, *range(count)
    elif arguments == list(range(count)) and not routine.kwargs:
        return function
    return functools.partial(_runtime.evaluate, call)


_LOWERINGS: dict[type[Routine], Callable[[ir.Extern, Any], Native | None]] = {}
_Lowering = TypeVar("_Lowering", bound=Callable[[ir.Extern, Any], Native | None])


def _lowers(*classes: type[Routine]) -> Callable[[_Lowering], _Lowering]:
    def register(lowering: _Lowering) -> _Lowering:
        _LOWERINGS.update(dict.fromkeys(classes, lowering))
        return lowering

    return register


def native_for(node: ir.Extern) -> Native | None:
    lowering = _LOWERINGS.get(type(node.routine))
    return lowering(node, node.routine) if lowering and node.results else None


def _arguments(node: ir.Extern, templates: Sequence[Any]) -> list[Value]:
    return [
        node.arguments[x.position] if type(x) is Operand else Const(scalar_type_of(x) or OBJECT, x)
        for x in templates
    ]


def _as_they_are(values: Sequence[Value]) -> list[tuple[Value, DType | None]]:
    return [(value, value.dtype if value.is_scalar else None) for value in values]


def _is_object(value: Value) -> bool:
    return not (value.is_scalar or value.is_array)


@_lowers(routines.NewTuple)
def _tuple(node: ir.Extern, routine: routines.NewTuple) -> Native | None:
    items = _arguments(node, routine.args)
    return Native("tuple", (), [(item, None) for item in items]) if items else None


@_lowers(routines.JoinList)
def _vector(node: ir.Extern, routine: routines.JoinList) -> Native | None:
    is_plain = routine.args == (Operand(0),) and not routine.kwargs and len(node.result.shape) == 1
    if not (is_plain and routine.function in (np.array, np.asarray)):  # others refuse an empty list
        return None
    return Native("list.array", (), _as_they_are(node.arguments))


def shortcut_for(node: ir.Extern, native: Native | None) -> str | None:
    """The function of the run time to try first, which takes the operands in registers."""
    if native and native.name == "twister":
        return "fj_twister_draw"
    if isinstance(node.routine, routines.TextAccess):
        is_length = isinstance(node.routine, routines.TextLength)
        return "fj_text_length" if is_length else "fj_code_point"
    return "fj_draw_one" if native and native.name == "draw" and node.result.is_scalar else None


@_lowers(routines.Sort)
def _sort(node: ir.Extern, sort: routines.Sort) -> Native | None:
    kinds = {None: 0, "quicksort": 0, "stable": 2, "mergesort": 2}  # `NPY_SORTKIND`
    if not isinstance(sort.kind, str | None) or sort.kind not in kinds:
        return None
    options = [sort.gives_indices, sort.axis, kinds[sort.kind]]
    return Native("sort", options, _as_they_are(node.arguments))


def _loop_of(ufunc: np.ufunc, values: Sequence[Value]) -> int | None:
    """The inner loop that takes exactly these operands and results."""
    if all(value.is_scalar or value.is_array for value in values):
        codes = "".join(value.dtype.char for value in values)
        for loop, signature in enumerate(ufunc.types):
            if signature.replace("->", "") == codes and _runtime.has_loop(ufunc, loop):
                return loop
    return None


@_lowers(routines.Ufunc)
def _ufunc(node: ir.Extern, routine: routines.Ufunc) -> Native | None:
    ufunc: Any = routine.function
    operands = _arguments(node, routine.args)
    values = [*operands, *node.results]
    loop = None if ufunc.signature or len(values) > _MAX_OPERANDS else _loop_of(ufunc, values)
    if loop is None or any(v.is_array and v.shape != node.results[0].shape for v in values):
        return None
    # Others may keep state between elements, so they get one thread, as they do from NumPy.
    owners = (np, sys.modules.get("scipy.special"))
    is_safe = any(getattr(owner, ufunc.__name__, None) is ufunc for owner in owners)
    options = [id(ufunc), loop, is_safe, *[0] * len(values)]
    return Native("inner_loop", options, _as_they_are(operands), is_safe)


# NumPy's generalised ufunc, and the core ranks of its operands and result.
_LINEAR_ALGEBRA: dict[type[Routine], tuple[str, tuple[int, ...]]] = {
    routines.Solve: ("solve", (2, 2, 2)),
    routines.Inverse: ("inv", (2, 2)),
    routines.Determinant: ("det", (2, 0)),
    routines.Cholesky: ("cholesky_lo", (2, 2)),
    routines.LogDeterminant: ("slogdet", (2, 0, 0)),
}
_DOUBLE_PRECISION = FLOAT64, np.dtype(np.complex128)


def _private(package: object, module: str) -> Any:
    return getattr(package, module, None) if private_numpy.is_known_release() else None


def _linalg_loop(name: str, values: Sequence[Value]) -> list[int] | None:
    """The first options of `fj_inner_loop`, for one of `numpy.linalg`'s ufuncs."""
    ufunc = getattr(_private(np.linalg, "_umath_linalg"), name, None)
    # NumPy computes single precision in double, which takes conversions on both sides.
    if ufunc is None or values[0].dtype not in _DOUBLE_PRECISION:
        return None
    loop = _loop_of(ufunc, values)
    return None if loop is None else [id(ufunc), loop, True]


@_lowers(*_LINEAR_ALGEBRA)
def _linear_algebra(node: ir.Extern, routine: routines.LinearAlgebra) -> Native | None:
    operands = _arguments(node, routine.args)
    name, ranks = _LINEAR_ALGEBRA[type(routine)]
    if isinstance(routine, routines.Solve) and operands[1].array.ndim == 1:
        name, ranks = "solve1", (2, 1, 1)
    if (loop := _linalg_loop(name, [*operands, *node.results])) is None:
        return None
    solves = isinstance(routine, routines.Solve | routines.Inverse)
    native = "solve" if solves and node.result.dtype == FLOAT64 else "inner_loop"
    return Native(native, [*loop, *ranks], _as_they_are(operands), True)


@_lowers(routines.Decomposition)
def _decomposition(node: ir.Extern, routine: routines.Decomposition) -> Native | None:
    values = [*node.arguments, *node.results]
    if (loop := _linalg_loop(routine.ufunc, values)) is None:
        return None
    ranks = [value.array.ndim - values[0].array.ndim + 2 for value in values]
    return Native("inner_loop", [*loop, *ranks], _as_they_are(node.arguments), True)


@_lowers(routines.LeastSquares)
def _least_squares(node: ir.Extern, routine: routines.LeastSquares) -> Native | None:
    operands = _arguments(node, routine.args)
    loop = _linalg_loop("lstsq", [*operands, *node.results])
    return None if loop is None else Native("least_squares", loop, _as_they_are(operands))


@_lowers(routines.Lapack)
def _lapack(node: ir.Extern, routine: routines.Lapack) -> Native | None:
    from framejit.codegen_cpp.host import lapack

    templates = [x for x in leaves((routine.args, routine.kwargs)) if not isinstance(x, str)]
    values = _arguments(node, templates)
    is_complex = next(value for value in values if value.is_array).dtype.kind == "c"
    if (table := lapack.table(is_complex)) is None:
        return None
    operands = [(value, INT64 if value.is_scalar else None) for value in values]
    return Native(f"lapack.{routine.driver}", [table, is_complex], operands)


@_lowers(routines.Fourier)
def _fourier(node: ir.Extern, transform: routines.Fourier) -> Native | None:
    (x, points), out = _arguments(node, (Operand(0), transform.points)), node.result
    if x.dtype.char not in "fdFD" or out.dtype.char not in "fdFD":
        return None
    axis, norm, inverse = transform.axis, transform.norm, transform.inverse
    halves = 1 if norm == "ortho" else 2 * (inverse == (norm == "backward"))
    # NumPy's loops take the lengths that have other prime factors.
    loops = _private(np.fft, "_pocketfft_umath")
    name = "i" * inverse + "r" * transform.real + "fft"
    names = ("rfft_n_even", "rfft_n_odd") if transform.real and not inverse else (name, name)
    even, odd = (getattr(loops, each, None) for each in names)
    scale = Value(ScalarType(part_dtype(x.dtype)))
    loop = _loop_of(even, [x, scale, out]) if even and odd else None
    options = [0 if loop is None else id(even), loop or 0, axis, inverse, halves]
    options += [x.dtype.kind == "f", out.dtype.kind == "f", id(odd)]
    return Native("fourier", options, [(x, None), (points, INT64)], True)


# The forms of `csrc/bridge/draws.c`.
_STANDARD_UNIFORM, _STANDARD_NORMAL, _UNIFORM, _NORMAL, _REAL = range(5)
_SINGLE, _POISSON, _INTEGERS, _MASKED_INTEGERS, _MASKED_INT32 = range(5, 10)
# Each method's form, its function in NumPy, and a bit for each parameter that must be positive.
_GENERATOR = {
    "random": (_STANDARD_UNIFORM, "standard_uniform", 0),
    "standard_normal": (_STANDARD_NORMAL, "standard_normal", 0),
    "uniform": (_UNIFORM, "uniform", 0),
    "normal": (_NORMAL, "normal", 2),
    "poisson": (_POISSON, "poisson", 1),
    "integers": (_INTEGERS, "bounded_uint64_fill", 0),
    **{name: (_REAL, name, 0) for name in ("standard_exponential", "standard_cauchy")},
    **{name: (_REAL, name, 2) for name in ("lognormal", "laplace", "logistic", "gumbel")},
    **{name: (_REAL, name, 3) for name in ("gamma", "beta", "wald")},
    **{
        name: (_REAL, name, 1)
        for name in (
            "exponential",
            "rayleigh",
            "standard_gamma",
            "standard_t",
            "chisquare",
            "weibull",
        )
    },
}
# The older interface's other distributions have algorithms of their own, which are not exported.
_RANDOM_STATE = {
    "random": _GENERATOR["random"],
    "random_sample": _GENERATOR["random"],
    "uniform": _GENERATOR["uniform"],
    "randint": (_MASKED_INTEGERS, "bounded_uint64_fill", 0),
}


def _distribution(name: str) -> int:
    """The address of one of NumPy's C distributions, or 0."""
    module = _private(np.random, "_generator")
    function = module and getattr(system.loaded_library(module.__file__), f"random_{name}", None)
    return (function and ctypes.cast(function, ctypes.c_void_p).value) or 0


@functools.cache
def learn_default_generator() -> bool:
    bits, normal = np.random.PCG64(1), _distribution("standard_normal")
    return bool(normal) and _runtime.learn_generator(bits.capsule, normal)


@_lowers(routines.GeneratorDraw, routines.GlobalDraw)
def _draw(node: ir.Extern, routine: routines.GeneratorDraw | routines.GlobalDraw) -> Native | None:
    templates = list(routine.args)
    if isinstance(routine, routines.GeneratorDraw):
        methods = _RANDOM_STATE if routine.legacy else _GENERATOR
    elif routine.stream is routines.Stream.PYTHON:
        return _twister_draw(node, routine)
    else:
        methods = _RANDOM_STATE
        templates.insert(0, getattr(routine.function, "__self__", None))
    entry = methods.get(routine.method)
    if entry is None or len(node.results) != 1 or routine.kwargs.get("endpoint"):
        return None
    form, function, positive = entry
    if form >= _INTEGERS and templates[-1] is None:
        templates[1:] = 0, templates[1]
    generator, *parameters = _arguments(node, templates)
    if node.result.is_scalar and np.dtype(routine.kwargs.get("dtype")) == FLOAT32:
        return None  # It is drawn in single precision, but is a Python float.
    if node.result.dtype == FLOAT32 and not parameters:
        form, function = _SINGLE, function + "_f"
    elif node.result.dtype == np.int32 and form == _MASKED_INTEGERS:  # the default on Windows
        form, function = _MASKED_INT32, "bounded_uint32_fill"
    elif node.result.dtype != (INT64 if form >= _POISSON else FLOAT64):
        return None
    elif form in (_UNIFORM, _NORMAL) and fuses_scaling():
        form = _REAL if form == _NORMAL else -1
    dtype = INT64 if form >= _INTEGERS else FLOAT64
    fits = all(x.is_scalar and np.can_cast(x.dtype, dtype) for x in parameters)
    if form < 0 or not fits or templates[0] is None or not _distribution(function):
        return None
    learn_default_generator()
    options = [form, _distribution(function), len(parameters) * (dtype == FLOAT64), positive]
    operands = [(generator, None), *((x, dtype) for x in parameters)]
    return Native("draw", options, operands, form <= _NORMAL and node.result.is_array)


@_lowers(routines.TwisterDraw)
def _twister_draw(node: ir.Extern, routine: routines.Draw) -> Native | None:
    from framejit.codegen_cpp.host import twister

    owner = [routine.function.__self__] if isinstance(routine, routines.GlobalDraw) else []  # type: ignore[attr-defined]
    generator, *given = *owner, *routine.args
    if routine.method == "randrange" and len(given) == 1:
        given.insert(0, 0)
    if (form := twister.form_of(routine.method, len(given))) is None:
        return None
    generator, *parameters = _arguments(node, [generator, *given])
    operands = [(generator, None), *((x, node.result.dtype) for x in parameters)]
    return Native("twister", [form], operands)
