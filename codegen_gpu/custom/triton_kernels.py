"""A `@triton.jit` function as the kernel of a custom op.

Triton's own launcher asks PyTorch for the device, the stream and scratch memory. So Triton only
compiles, for a target that we name, and we launch.
"""

from __future__ import annotations

import contextlib
import copy
import importlib
import math
import operator
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from framejit.codegen_gpu.custom.lone_calls import call_alone
from framejit.codegen_gpu.custom.triton_arguments import Pointer, Signature, bind
from framejit.codegen_gpu.devices.cubins import Cubin
from framejit.codegen_gpu.devices.cuda import CudaDevice
from framejit.codegen_gpu.devices.device import Device
from framejit.codegen_gpu.sessions import Array, Loan
from framejit.errors import DeviceError
from framejit.ir.nesting import mapped
from framejit.ops.custom.kernels import Arguments, Description, Wanted, listed_by

_MOST_PROGRAMS = 2**31 - 1, 65535, 65535  # along each axis of a grid
_compiling = threading.RLock()


class _Compiled(NamedTuple):
    cubin: Cubin
    cluster: int  # groups that run one program together
    scratch: int  # bytes for each group, in which it makes its tensor descriptors
    alignment: int


class TritonKernel:
    result = None

    def __init__(self, kernel: Any, arguments: Arguments | None, launch: Arguments | None) -> None:
        if launch is None:
            raise ValueError(
                "A Triton kernel needs `launch`, a function that gives its grid, or "
                "`(grid, keywords)` with a dict of constexpr arguments and options."
            )
        self.arguments, self.launch = arguments, launch
        self._wrappers = []
        while type(kernel).__name__ in ("Autotuner", "Heuristics"):
            self._wrappers.append(kernel)
            kernel = kernel.fn
        if type(kernel).__name__ != "JITFunction":
            raise TypeError(
                f"A Triton kernel is a `@triton.jit` function, not {type(kernel).__name__}."
            )
        self._function, self.name, self.parameters = kernel, kernel.__name__, kernel.arg_names
        for tuner in (each for each in self._wrappers if hasattr(each, "configs")):
            if not (tuner.early_config_prune or tuner.perf_model):
                self._only(tuner.configs)
        self._compilers: dict[Device, _Compiler] = {}

    def run(self, args: Sequence[Any], mutates: Sequence[int], wanted: Wanted) -> list[Any]:
        def launch(loan: Loan, headers: Sequence[Any]) -> list[Array]:
            return self.run_on(loan, headers, wanted)

        return call_alone(launch, args, mutates, len(wanted))

    def run_on(self, loan: Loan, args: Sequence[Any], wanted: Wanted) -> list[Array]:
        def is_array(x: Any) -> bool:
            return isinstance(x, np.ndarray)

        def for_triton(x: Any) -> Any:
            x = x.array if isinstance(x, Description) else x
            if is_array(x):
                return Pointer(x.shape, x.dtype, loan.address_of(x))
            return x.item() if isinstance(x, np.generic) else x

        results = [loan.new(tuple(map(int, shape)), dtype) for shape, dtype in wanted]
        everything = [*args, *results]
        grid, keywords = _grid_and_keywords(
            self.launch(*(Description.of(x) if is_array(x) else x for x in everything))
        )
        given = mapped(for_triton, listed_by(self.arguments, everything, is_array))
        keywords = self._completed(given, mapped(for_triton, dict(keywords)))
        if (device := loan.session.device) not in self._compilers:
            self._compilers[device] = _Compiler(self._function, device)
        self._compilers[device].launch(loan, grid, given, keywords)
        return results

    def _completed(self, args: Sequence[Any], keywords: dict[str, Any]) -> dict[str, Any]:
        """With what `triton.heuristics` and `triton.autotune` add."""
        for wrapper in self._wrappers:
            named = dict(zip(self.parameters, args, strict=False))
            if hasattr(wrapper, "configs"):
                tuner = copy.copy(wrapper)
                tuner.nargs = named
                configs = tuner.prune_configs(keywords) if tuner.configs[1:] else tuner.configs
                keywords = dict(**keywords, **self._only(configs).all_kwargs())
            else:
                for name, heuristic in wrapper.values.items():
                    keywords[name] = heuristic(named | keywords)
        return keywords

    def _only(self, configs: Sequence[Any]) -> Any:
        if len(configs) != 1:
            raise ValueError(
                f"`triton.autotune` would choose among {len(configs)} configurations of "
                f"`{self.name}` by timing them, so its results could differ between runs. Keep "
                "one, prune them to one, or choose by the sizes in `launch`."
            )
        if configs[0].pre_hook is not None:
            raise ValueError(f"A custom op cannot run the `pre_hook` of `{self.name}`.")
        return configs[0]


def _grid_and_keywords(said: Any) -> tuple[Any, Mapping[str, Any]]:
    match said:
        case (grid, Mapping() as keywords):
            return grid, keywords
    return said, {}


class _Compiler:
    """One function's versions for one device."""

    def __init__(self, function: Any, device: Device) -> None:
        if not isinstance(device, CudaDevice):
            raise DeviceError(f"Triton kernels run on NVIDIA's GPUs, not on {device}.")
        self._function, self._device = function, device
        self._compiler = importlib.import_module("triton.compiler")
        target = importlib.import_module("triton.backends.compiler").GPUTarget
        self._target = target("cuda", device.capability, device.target.wave)
        self._versions: dict[object, _Compiled] = {}

    def launch(self, loan: Loan, grid: Any, args: Sequence[Any], keywords: dict[str, Any]) -> None:
        named, options = bind(self._function, args, keywords)
        counts = _counts(grid(named) if callable(grid) else grid)
        if not (programs := math.prod(counts)):
            return
        signature = Signature(self._function.params, named)
        if (key := (signature.key, str(options))) not in self._versions:
            self._versions[key] = self._compile(signature, options)
        self._check_globals()
        cubin, cluster, size, alignment = self._versions[key]
        scratch = loan.session.work_space(programs * cluster * size + alignment) if size else 0
        hidden = np.uint64(scratch + -scratch % alignment).tobytes(), bytes(8)  # and a profiler's
        counts[0] *= cluster
        cubin.launch(counts, loan.session.stream, [*signature.parameters, *hidden])

    def _compile(self, signature: Signature, options: dict[str, Any]) -> _Compiled:
        options = {"debug": self._function.debug, **options}
        known = vars(self._compiler.make_backend(self._target).parse_options(options))
        if unknown := sorted(options.keys() - known):
            raise TypeError(
                f"`{self._function.__name__}` has no parameter or option {unknown[0]!r}."
            )
        typed = signature.types, signature.constants, signature.attributes
        source = self._compiler.ASTSource(self._function, *typed)
        with _compiling, _targeting(self._target):
            kernel = self._compiler.compile(source, target=self._target, options=options)
        facts = kernel.metadata
        if facts.profile_scratch_size:
            raise ValueError(f"`{facts.name}` is instrumented, which needs Triton's own launcher.")
        threads = facts.num_warps * self._device.target.wave
        together = facts.launch_cooperative_grid
        cubin = Cubin(
            self._device, kernel.asm["cubin"], facts.name, threads, facts.shared, together
        )
        alignment = facts.global_scratch_align or 1
        return _Compiled(cubin, facts.num_ctas, facts.global_scratch_size, alignment)

    def _check_globals(self) -> None:
        for (name, _), (value, namespace) in self._function.used_global_vals.items():
            if name not in namespace or namespace[name] != value:
                raise RuntimeError(
                    f"The global `{name}` has changed since `{self._function.__name__}` was "
                    "compiled. Pass it as a constexpr argument instead."
                )


class _Driver:
    """Tells Triton's builtins the target, for which its own driver would import PyTorch."""

    def __init__(self, target: object, real: Callable[[], object]) -> None:
        self._target, self._real = target, real

    def get_current_target(self) -> object:
        return self._target

    def __getattr__(self, name: str) -> object:
        """For another thread, which may be launching through Triton meanwhile."""
        return getattr(self._real(), name)


@contextlib.contextmanager
def _targeting(target: object) -> Iterator[None]:
    drivers = importlib.import_module("triton.runtime").driver
    previous = drivers._active  # `active` would make one
    drivers.set_active(_Driver(target, lambda: previous or drivers.default))
    try:
        yield
    finally:
        drivers.set_active(previous)


def _counts(grid: Any) -> list[int]:
    counts = list(map(operator.index, grid if isinstance(grid, tuple | list) else [grid]))
    fits = all(0 <= count <= most for count, most in zip(counts, _MOST_PROGRAMS, strict=False))
    if not (fits and 1 <= len(counts) <= 3):
        raise ValueError(f"A grid has 1 to 3 counts, from 0 up to {_MOST_PROGRAMS}, not {grid}.")
    return [*counts, 1, 1][:3]
