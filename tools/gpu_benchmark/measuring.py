"""One process's share of the work: it compiles and checks beside the others, and times alone."""

import contextlib
import functools
import importlib
import os
import statistics
import time
import traceback
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np

from tools.gpu_benchmark.program import Function, Program, on_cupy

ROUNDS = 5  # the time is their median,
ROUND_SECONDS = 0.01  # each has the calls that fit in this,
SLOW_SECONDS = 0.05  # and there is one round if a call takes longer than this
MOST_CALLS = 200
COUNTERS = ("launches", "downloads")


class Task(NamedTuple):
    family: str
    program: str
    engine: str


class Measurement(NamedTuple):
    seconds: float | None = None
    error: float | None = None
    problem: str = ""
    counters: tuple[int, ...] = ()  # framejit's, for one call


def programs_of(family: str) -> dict[str, Program]:
    module = importlib.import_module(f"{__package__}.families.{family}")
    return {program.name: program for program in module.PROGRAMS}


def leaves(result: Any) -> list[Any]:
    is_nested = isinstance(result, tuple | list)
    return [leaf for part in result for leaf in leaves(part)] if is_nested else [result]


class Trial:
    """One program on one engine."""

    def __init__(self, task: Task) -> None:
        self.cupy, self.is_ours = importlib.import_module("cupy"), task.engine == "framejit"
        self.program = programs_of(task.family)[task.program]
        self.library_name, build = self.program.engines[task.engine]
        self.library = importlib.import_module(self.library_name)
        self.function = build(self.library)

    def inputs(self) -> tuple[Any, ...]:
        return self.program.inputs(self.cupy, self.cupy.random.default_rng(0))

    def taken(self, inputs: Sequence[Any]) -> list[Any]:
        def take(x: Any) -> Any:
            # JAX takes only aligned arrays.
            x = x.copy("K") if self.program.writes or self.library_name == "jax" else x
            if self.library_name == "cupy":
                return x
            self.cupy.cuda.runtime.deviceSynchronize()
            return getattr(self.library, "dlpack", self.library).from_dlpack(x)

        return [take(x) if isinstance(x, self.cupy.ndarray) else x for x in inputs]

    def wait(self, result: Any) -> None:
        if self.library_name == "jax":
            self.library.block_until_ready(result)
        else:
            self.cupy.cuda.runtime.deviceSynchronize()

    def widened(self, x: Any) -> Any:
        is_inexact = isinstance(x, self.cupy.ndarray) and x.dtype.kind not in "biu"
        return x.astype(np.complex128 if x.dtype.kind == "c" else np.float64) if is_inexact else x

    def error(self) -> float:
        """The largest relative error of its results. This call compiles it."""
        cupy, program = self.cupy, self.program
        self.wait(results := self.function(*self.taken(self.inputs())))
        if program.reference:
            wanted = program.reference(cupy, *self.inputs())
        else:
            wanted = on_cupy(program.source, cupy)(*map(self.widened, self.inputs()))
        errors = []
        for got, want in zip(leaves(results), leaves(wanted), strict=True):
            is_foreign = self.library_name != "cupy" and hasattr(got, "__dlpack__")
            got, want = (cupy.from_dlpack if is_foreign else cupy.asarray)(got), cupy.asarray(want)
            if got.shape != want.shape:
                raise ValueError(f"a result has shape {got.shape}, not {want.shape}")
            got, want = (x.astype(complex if x.dtype.kind == "c" else float) for x in (got, want))
            size, distance = (float((abs(x) ** 2).sum()) ** 0.5 for x in (want, got - want))
            errors.append(distance / (size or 1))
        return float(np.max(errors))

    def round(self, inputs: Sequence[Any], calls: int) -> float:
        """The time of a call, among calls made back to back and waited for at the end."""
        call = functools.partial(self.function, *self.taken(inputs))
        self.cupy.cuda.runtime.deviceSynchronize()
        started = time.perf_counter()
        for _ in range(calls):
            result = call()
        self.wait(result)
        return (time.perf_counter() - started) / calls

    def counters(self) -> list[int]:
        found = importlib.import_module("framejit").cuda.counters("cuda") if self.is_ours else {}
        return [found[name] for name in COUNTERS if found]

    def timed(self, error: float) -> Measurement:
        inputs = self.inputs()
        self.round(inputs, 1)  # fills the memory pools again
        before, seconds = self.counters(), self.round(inputs, 1)
        counters = tuple(new - old for new, old in zip(self.counters(), before, strict=True))
        if seconds < SLOW_SECONDS:
            most = 1 if self.program.writes else MOST_CALLS
            calls = max(min(int(ROUND_SECONDS / seconds), most), 1)
            seconds = statistics.median(self.round(inputs, calls) for _ in range(ROUNDS))
        is_right = error <= self.program.tolerance
        return Measurement(seconds, error, "" if is_right else f"error of {error:.1e}", counters)

    def release_memory(self) -> None:
        self.cupy.get_default_memory_pool().free_all_blocks()
        if self.is_ours:
            importlib.import_module("framejit").cuda.release_memory()


def measure(tasks: Sequence[Task], all_ready: Any, gpu: Any, report: Function) -> None:
    """`all_ready` is a barrier and `gpu` a lock, which the processes share."""
    os.environ.setdefault("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    os.environ.setdefault("JAX_ENABLE_X64", "1")
    os.environ.setdefault("TORCHINDUCTOR_COMPILE_THREADS", "1")

    @contextlib.contextmanager
    def reporting_failure(task: Task) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            traceback.print_exc(limit=-4)
            report((task, Measurement(problem=f"{type(error).__name__}: {error}"[:300])))

    ready = []
    for task in tasks:
        with reporting_failure(task):
            trial = Trial(task)
            error = trial.error()
            trial.release_memory()
            ready.append((task, trial, error))
    all_ready.wait()
    with gpu:
        for task, trial, error in ready:
            with reporting_failure(task):
                measurement = trial.timed(error)
                trial.release_memory()
                report((task, measurement))
    all_ready.wait()  # or ending this process would disturb the timings of the next
