"""One process of run.py: it takes programs through one step under one engine.

    measuring.py STEP ENGINE WORK SCALE SECONDS CORES PROGRAM...

It prints a line of JSON as each program ends. The steps are:

    reference  store the inputs for two seeds in WORK, with what plain NumPy makes of them
    prepare    check the engine on both, and so fill its cache in WORK
    time       call it on the first for SECONDS, and check every call
"""

import os
import sys

# Before NumPy or any engine counts the cores.
if __name__ == "__main__" and sys.argv[6] and hasattr(os, "sched_setaffinity"):
    os.sched_setaffinity(0, map(int, sys.argv[6].split(",")))

import contextlib
import functools
import gc
import importlib
import inspect
import json
import pickle
import subprocess
import time
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import catalogue
import numpy as np
import pythran_builds
from checking import Mismatch, Record, call, check

SEEDS = (1, 2)
# However long they take. framejit and PyPy may compile only in a later call.
FEWEST_CALLS = {"numpy": 1, "pythran": 2, "framejit": 6, "pypy": 5}

Timed = Callable[[tuple[Any, ...]], tuple[float, Record]]


def call_in_pypy(pypy: subprocess.Popen[bytes], inputs: tuple[Any, ...]) -> tuple[float, Record]:
    """The same as `call`, in a process that runs `under_pypy.py`."""
    assert pypy.stdin and pypy.stdout
    pickle.dump(inputs, pypy.stdin, protocol=4)
    pypy.stdin.flush()
    seconds, result, args = pickle.load(pypy.stdout)
    return seconds, {"result": result, "args": args, "stdout": ""}


@functools.cache
def caching_numba() -> Any:
    """Numba, whose `njit` now stores what it compiles."""
    numba = importlib.import_module("numba")
    numba.njit = functools.partial(numba.njit, cache=True)
    numba.get_num_threads()  # which starts them, as stored code may assume
    return numba


def function_for(engine: str, program: Path, may_build: bool) -> Any:
    """The engine's version of the program's `run`, if it has one."""
    module = catalogue.load(program)
    if engine == "pythran":
        return pythran_builds.load(program, may_build)
    if engine.startswith("numba"):
        njit = caching_numba().njit
    if engine.endswith("-rewrite"):
        name = f"{program.stem}_{engine.removesuffix('-rewrite')}.py"
        return catalogue.load(program.parent / "rivals" / name).run
    if engine == "numba":
        for name, value in list(vars(module).items()):
            if inspect.isfunction(value) and value.__module__ == module.__name__:
                setattr(module, name, njit(value))
    elif engine != "numpy":
        return importlib.import_module(engine).compile(module.run)
    return module.run


@contextlib.contextmanager
def timer_for(engine: str, program: Path, may_build: bool) -> Iterator[Timed | None]:
    if engine == "pypy":
        command = ["pypy3", "-B", str(Path(__file__).with_name("under_pypy.py")), str(program)]
        with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE) as pypy:
            yield functools.partial(call_in_pypy, pypy)
    else:
        function = function_for(engine, program, may_build)
        yield function and functools.partial(call, function)


class Case:
    """A program's inputs for one seed, and the outcome that NumPy gives them."""

    def __init__(self, work: Path, program: Path, seed: int) -> None:
        self.module, self.seed = catalogue.load(program), seed
        self.file = work / "references" / f"{program.stem}-{seed}.pickle"

    def store(self, scale: int) -> None:
        inputs = self.module.inputs(np.random.default_rng(self.seed), scale)
        self.file.parent.mkdir(exist_ok=True)
        self.file.write_bytes(pickle.dumps((inputs, call(self.module.run, inputs)[1])))

    @functools.cached_property
    def stored(self) -> tuple[tuple[Any, ...], Record]:
        return pickle.loads(self.file.read_bytes())

    def seconds_of(self, timed: Timed) -> float:
        inputs, expected = self.stored
        seconds, outcome = timed(inputs)
        check(outcome, expected, f"seed{self.seed}")
        return seconds


def measure(step: str, engine: str, program: Path, work: Path, scale: int, budget: float) -> Record:
    usual, other = (Case(work, program, seed) for seed in SEEDS)
    if step == "reference":
        usual.store(scale), other.store(scale)
        return {"status": "ok"}
    with timer_for(engine, program, may_build=step == "prepare") as timed:
        if not timed:
            return {"status": "absent"}
        times = [usual.seconds_of(timed)]
        if step == "prepare":
            for case in [other, usual, usual][: FEWEST_CALLS.get(engine, 2) - 1]:
                case.seconds_of(timed)
            return {"status": "ok", "first": times[0]}
        end = time.perf_counter() + budget - (times[0] if engine == "numpy" else 0)
        while len(times) < FEWEST_CALLS.get(engine, 3) or time.perf_counter() < end:
            times.append(usual.seconds_of(timed))
    return {"status": "ok", "steady": min(times), "calls": len(times)}


def main() -> None:
    step, engine, work, scale, budget, _, *programs = sys.argv[1:]
    with open(os.dup(1), "w") as report:
        os.dup2(2, 1)  # so that what native code prints stays out of the report
        for program in map(Path, programs):
            try:
                record = measure(step, engine, program, Path(work), int(scale), float(budget))
            except Exception as error:
                statuses = {Mismatch: "wrong", pythran_builds.Refused: "refused"}
                status = statuses.get(type(error), "error")
                detail = f"{type(error).__name__}: {error}" if status == "error" else str(error)
                record = {"status": status, "detail": " ".join(detail.split())[:400]}
            print(json.dumps(record), file=report, flush=True)
            if framejit := sys.modules.get("framejit"):
                framejit.reset()
            gc.collect()
            gc.freeze()  # or each collection would visit all that the engine has imported


if __name__ == "__main__":
    main()
