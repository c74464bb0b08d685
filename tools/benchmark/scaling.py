"""How compute-bound programs scale with threads, and what share of bandwidth streaming gets."""

import copy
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
STREAM_LENGTH = 1 << 27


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


def main() -> None:
    cores = len(os.sched_getaffinity(0))
    counts = sorted({min(1 << power, cores) for power in range(cores.bit_length() + 1)})
    print(f"{'threads':20}" + "".join(f"{count:>8}" for count in counts))
    for name in COMPUTE_BOUND:
        (program,) = programs(name)
        args, times = program.inputs(np.random.default_rng(1), 10), []
        compiled = framejit.compile(program.run)
        for count in counts:
            with framejit.config.patch(num_threads=count):
                times.append(seconds(compiled, *copy.deepcopy(args)))
        print(f"{name:20}" + "".join(f"{times[0] / each:7.1f}x" for each in times), flush=True)
    streaming(cores)


if __name__ == "__main__":
    main()
