"""A Triton kernel's arguments: what it is compiled for, and the bytes that it is launched with.

These are the rules of `kernel[grid](...)`, so both share Triton's code and behave alike. Triton's
own binder is not called, because it imports PyTorch wherever that is installed.
"""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from framejit.ir import DType

_MULTIPLE = 16  # Triton compiles apart for integers and addresses that divide by this
_ELEMENTS = {"bool": "u1", "bfloat16": "bf16", "float8_e4m3fn": "fp8e4nv", "float8_e5m2": "fp8e5"}
_ELEMENTS |= {f"float{bits}": f"fp{bits}" for bits in (16, 32, 64)}
_ELEMENTS |= {f"{x}{bits}": f"{x[0]}{bits}" for x in ("int", "uint") for bits in (8, 16, 32, 64)}
_FLOATS = {"fp16": np.float16, "fp32": np.float32, "fp64": np.float64}


class Pointer:
    """An array, as a kernel's heuristics and grid see it too."""

    def __init__(self, shape: tuple[int, ...], dtype: DType, address: int) -> None:
        self.shape, self.dtype, self.address = shape, dtype, address
        self.ndim, self.size = len(shape), math.prod(shape)


class Bound(NamedTuple):
    named: dict[str, Any]  # in the order of the parameters
    options: dict[str, Any]


def bind(function: Any, args: Sequence[Any], keywords: Mapping[str, Any]) -> Bound:
    options, named = dict(keywords), dict(zip(function.arg_names, args, strict=False))
    if len(args) > len(named) or not named.keys().isdisjoint(options):
        raise TypeError(f"`{function.__name__}` is given too many arguments by position.")
    for parameter in function.params[len(args) :]:
        if parameter.name not in options and not parameter.has_default:
            raise TypeError(f"`{function.__name__}` is not given its argument {parameter.name!r}.")
        name = parameter.name
        named[name] = options.pop(name) if name in options else parameter.default
    return Bound(named, options)


class Signature:
    """A path is a parameter's position, and then the positions within its tuples."""

    def __init__(self, parameters: Sequence[Any], named: Mapping[str, Any]) -> None:
        self.constants: dict[tuple[int, ...], Any] = {}
        self.attributes: dict[tuple[int, ...], Any] = {}
        self.parameters: list[bytes] = []
        self.types = {x.name: self._add(x, (k,), named[x.name]) for k, x in enumerate(parameters)}

    @property
    def key(self) -> object:
        """1, 1.0 and True are equal, but not as constants."""
        values = tuple(self.constants.values())
        return tuple(self.types.values()), tuple(self.attributes), values, str(values)

    def _add(self, parameter: Any, path: tuple[int, ...], value: Any) -> Any:
        """Gives Triton's name for its type."""
        kind, specialises = parameter.annotation_type, not parameter.do_not_specialize
        is_one = type(value) is int and value == 1 and specialises and not kind
        is_code = type(value).__name__ in ("constexpr", "JITFunction")
        if parameter.is_constexpr or is_one or is_code or (value is None and not kind):
            self.constants[path] = value
            return "constexpr"
        if isinstance(value, tuple):
            kinds = [self._add(parameter, (*path, k), item) for k, item in enumerate(value)]
            return getattr(type(value), "_make", tuple)(kinds)
        kind = kind or _type_of(value, parameter)
        number = value.address if isinstance(value, Pointer) else 0 if value is None else value
        may_divide = specialises and not parameter.do_not_specialize_on_alignment
        if may_divide and type(number) is int and kind[0] in "*iu" and number % _MULTIPLE == 0:
            self.attributes[path] = [["tt.divisibility", _MULTIPLE]]
        self.parameters.append(_packed(kind, number))
        return kind


def _type_of(value: Any, parameter: Any) -> str:
    if isinstance(value, Pointer) and value.dtype.name in _ELEMENTS:
        return f"*{'k' if parameter.is_const else ''}{_ELEMENTS[value.dtype.name]}"
    if isinstance(value, bool | float):
        return "u1" if isinstance(value, bool) else "fp32"
    if isinstance(value, int):
        return "i32" if -(2**31) <= value < 2**31 else "i64" if value < 2**63 else "u64"
    what = f"an array of {value.dtype}" if isinstance(value, Pointer) else type(value).__name__
    raise TypeError(
        f"A Triton kernel cannot be given {what} as `{parameter.name}`. It takes real arrays and "
        "numbers, and makes its descriptors itself, with `tl.make_tensor_descriptor`."
    )


def _packed(kind: str, number: Any) -> bytes:
    if kind == "bf16":
        return _packed("fp32", number)[2:]  # Triton truncates too.
    if kind in _FLOATS:
        with np.errstate(over="ignore"):
            return np.array(number, _FLOATS[kind]).tobytes()
    size = 8 if kind[0] == "*" else max(int(kind[1:]) // 8, 1)
    return int.to_bytes(number, size, "little", signed=kind[0] == "i")
