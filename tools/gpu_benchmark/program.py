"""What a family says about each of its programs."""

import dataclasses
import types
from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np

Function = Callable[..., Any]


class Rival(NamedTuple):
    library: str  # "cupy", "torch" or "jax", whose arrays the function takes
    build: Callable[[Any], Function]  # from that library's module, which only its process imports


@dataclasses.dataclass(frozen=True)
class Program:
    """framejit compiles `source`, which is NumPy code, and CuPy runs it with itself as `np`."""

    source: Function
    inputs: Callable[[Any, Any], tuple[Any, ...]]  # from CuPy and a seeded generator of its own
    rivals: Mapping[str, Rival] = dataclasses.field(default_factory=dict)
    label: str = ""  # if not the function's name
    options: Mapping[str, Any] = dataclasses.field(default_factory=dict)  # of `framejit.compile`
    runs_on_cupy: bool = True
    # The right result, from CuPy and the inputs. By default, CuPy's on inputs widened to 64 bits.
    reference: Function | None = None
    tolerance: float = 1e-5  # of the error's norm over the result's
    writes: bool = False  # whether each call needs fresh inputs
    operations: float = 0  # if given, the table has TFLOP/s

    @property
    def name(self) -> str:
        return self.label or self.source.__name__

    @property
    def engines(self) -> dict[str, Rival]:
        ours = {"framejit": Rival("cupy", self._compiled)}
        same = {"cupy": Rival("cupy", lambda cupy: on_cupy(self.source, cupy))}
        return ours | (same if self.runs_on_cupy else {}) | dict(self.rivals)

    def _compiled(self, cupy: Any) -> Function:
        import framejit

        return framejit.compile(self.source, **self.options)


def rebound(function: Any, library: Any, convert: Function = lambda array: array) -> Function:
    """The function and those of its module, with a library for `np` and their arrays converted."""
    names = dict(function.__globals__, np=library)

    def copied(f: Any) -> Function:
        return types.FunctionType(f.__code__, names, f.__name__, f.__defaults__, f.__closure__)

    for name, value in function.__globals__.items():
        if isinstance(value, np.ndarray):
            names[name] = convert(value)
        elif isinstance(value, types.FunctionType) and value.__globals__ is function.__globals__:
            names[name] = copied(value)
    return copied(function)


def on_cupy(function: Function, cupy: Any) -> Function:
    def roll(x: Any, shift: Any, axis: Any = None) -> Any:
        """CuPy's takes no shifts that were read from its arrays."""
        return cupy.roll(x, tuple(map(int, shift)) if isinstance(shift, tuple) else shift, axis)

    return rebound(function, types.SimpleNamespace(**vars(cupy) | {"roll": roll}), cupy.asarray)


def by_jax(source: Function, *static: int) -> Rival:
    """The same source under `jax.jit`, with the arguments at these positions as constants."""
    return Rival("jax", lambda jax: jax.jit(rebound(source, jax.numpy), static_argnums=static))


def by_torch(source: Function) -> Rival:
    """The same source under `torch.compile`. PyTorch takes NumPy's `axis` and `keepdims` too."""
    return Rival("torch", lambda torch: torch.compile(rebound(source, torch)))
