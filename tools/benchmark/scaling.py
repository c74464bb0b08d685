"""How programs scale with threads, what streaming gets of the bandwidth, and what sharing costs."""

import copy
import multiprocessing
import os
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numpy as np
from catalogue import programs

import framejit

COMPUTE_BOUND = (
    "colour_pipeline",
    "haversine_tracks",
    "julia_set",
    "option_pricing",
    "pair_forces",
)
STEPPED = ("driven_cavity", "duct_flow", "gray_scott", "maxwell_3d", "seismic_wave", "waveguide_2d")
STREAM_LENGTH = 1 << 27
BUSY_SECONDS = 0.7


def seconds(function: Callable[..., Any], *args: Any) -> float:
    best = float("inf")
    for _ in range(20):
        start = time.perf_counter()
        function(*args)
        best = min(best, time.perf_counter() - start)
    return best


def triad(x: Any, y: Any, out: Any) -> None:
    out[:] = 2.5 * x + y


def streaming(cores: int) -> None:
    """The yardstick is NumPy's own `add` on one slice per core, which moves the same bytes."""
    arrays = [np.full(STREAM_LENGTH, 1.0) for _ in range(3)]
    with ThreadPoolExecutor(cores) as pool:
        parts = [np.array_split(array, cores) for array in arrays]
        yardstick = seconds(lambda: list(pool.map(np.add, *parts)))
    ours, size = seconds(framejit.compile(triad), *arrays), 3 * arrays[0].nbytes / 1e9
    print(f"triad: {size / ours:.0f} GB/s, {yardstick / ours:.0%} of {size / yardstick:.0f} GB/s")


def keep_busy(name: str, is_compiled: bool, start: Any, times: Any) -> None:
    """Reports the mean of many calls, since the best would hide the stalls."""
    (program,) = programs(name)
    args = program.inputs(np.random.default_rng(1))
    function = framejit.compile(program.run) if is_compiled else program.run
    function(*copy.deepcopy(args))
    start.wait()
    began, calls = time.perf_counter(), 0
    while (elapsed := time.perf_counter() - began) < BUSY_SECONDS:
        function(*copy.deepcopy(args))
        calls += 1
    times.put(elapsed / calls)


def side_by_side(name: str, is_compiled: bool, count: int) -> float:
    """The seconds of a call in the slowest of so many processes."""
    context = multiprocessing.get_context("spawn")
    start, times = context.Barrier(count), context.Queue()
    arguments = name, is_compiled, start, times
    processes = [context.Process(target=keep_busy, args=arguments) for _ in range(count)]
    for process in processes:
        process.start()
    found = [times.get(timeout=120) for _ in processes]
    for process in processes:
        process.join()
    return max(found)


def sharing(name: str, cores: int) -> None:
    """Each of our processes wants every core, and it takes as many of NumPy's to do the same."""
    for label, is_compiled, fill in ("framejit", True, 1), ("NumPy", False, cores):
        alone, shared = (side_by_side(name, is_compiled, n * fill) for n in (1, 2))
        print(
            f"{name}, {label}: {alone * 1e3:.1f} ms with the cores full, "
            f"{shared / alone:.2f}x that with twice the processes"
        )


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    counts = sorted({min(1 << power, cores) for power in range(cores.bit_length() + 1)})
    print(f"{'threads':20}" + "".join(f"{count:>8}" for count in counts))
    for name in COMPUTE_BOUND + STEPPED:
        (program,) = programs(name)
        args, times = program.inputs(np.random.default_rng(1), 1 if name in STEPPED else 10), []
        compiled = framejit.compile(program.run)
        for count in counts:
            with framejit.config.patch(num_threads=count):
                times.append(seconds(compiled, *copy.deepcopy(args)))
        print(f"{name:20}" + "".join(f"{times[0] / each:7.1f}x" for each in times), flush=True)
    streaming(cores)
    for name in "duct_flow", "waveguide_2d":
        sharing(name, cores)


if __name__ == "__main__":
    main()
