"""What each optional pass gains: the time with it off, over the time with every pass on.

    python tools/measure_passes.py [--threads 4] [--only conv] [--passes version_loops ...]

A program is timed only without the passes that change its code. Each gets a process and as many
cores as it has threads, so that several run side by side. Its versions take turns, on one thread
and on all of them, and the best time of each counts. Linux only.
"""

import argparse
import contextlib
import copy
import json
import os
import queue
import subprocess
import sys
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from statistics import geometric_mean
from types import FunctionType
from typing import Any
from unittest import mock

import numpy as np

import framejit
from framejit import nn
from framejit.compiler.pipeline import lower

sys.path.insert(0, str(Path(__file__).parent / "benchmark"))
from catalogue import programs

# Each pass, and the module of `framejit.compiler` in which its caller looks it up.
PASSES = {
    "remove_needless_overflow_checks": "pipeline",
    "merge_common_values": "pipeline",
    "hoist_invariants": "passes.loops.hoisting",
    "batch_row_products": "passes.batching.row_products",
    "gather_nested_dots": "passes.batching.nested_dots",
    "total_by_slabs": "passes.batching.binned_totals",
    "sort_into_groups": "passes.batching.groups",
    "share_matrix_reads": "passes.batching.shared_matrices",
    "split_off_recent_terms": "passes.loops.recent_terms",
    "interchange_sweeps": "passes.loops.sweep_interchange",
    "lift_column_loops": "passes.batching.adjacent_columns",
    "block_factorisations": "passes.recurrences.nest_order",
    "keep_windows_of_tables": "passes.recurrences.nest_order",
    "reorder_recurrences": "passes.recurrences.nest_order",
    "streamline_indices": "passes.loops.bounds_checks",
    "mark_independent_loops": "passes.loops.independent_loops",
    "split_off_head": "passes.loops.independent_loops",
    "version_loops": "passes.loops.versioning",
    "block_sweeps": "passes.sweeps.blocks",
    "block_for_cache": "passes.loops.cache_blocking",
    "swap_buffers": "passes.loops.double_buffering",
    "scalarise_tiny_arrays": "passes.loops.scalar_replacement",
    "fold_into_tiles": "passes.loops.tile_fusion",
    "absorb_private_stores": "schedule.scheduler",
    "reuse_buffers": "schedule.scheduler",
    "recompute_stencil_stages": "schedule.inlining",
    "tile_in_time": "passes.steps.choice",
    "block_pivots": "passes.steps.choice",
    "roll_rows": "passes.nests.rolling_rows",
    "fuse_rows": "passes.nests.row_fusion",
    "reorder_nests": "pipeline",
    "reduce_to_best": "passes.loops.best_of_terms",
    "sink_steps": "passes.nests.step_sinking",
    "compare_squares": "passes.nests.squared_distances",
    "work_on_copies": "passes.loops.working_copies",
    "copy_transposed": "passes.loops.transposed_copies",
    "follow_the_rows": "pipeline",
}
ROUNDS = 15


def conv_block(x, weight, mean, gain):
    return nn.relu(nn.batch_norm(nn.conv(x, weight, padding=1), mean, gain * gain, gain, mean))


def attention(q, k, v):
    return np.tanh(nn.attention(q, k, v, causal=True))


def column_sweep(a):
    for k in range(1, a.shape[1]):
        a[:, k] = 0.5 * a[:, k - 1] + a[:, k]


def column_solver(u, below):
    slopes, offsets = np.empty_like(u), np.empty_like(u)
    slopes[:, :, 0], offsets[:, :, 0] = 0, u[:, :, 0]
    for k in range(1, u.shape[2]):
        pivot = 9 - below[:, :, k] * slopes[:, :, k - 1]
        slopes[:, :, k] = 1 / pivot
        offsets[:, :, k] = (u[:, :, k] - below[:, :, k] * offsets[:, :, k - 1]) / pivot
    for k in range(u.shape[2] - 2, -1, -1):
        u[:, :, k] = offsets[:, :, k] - slopes[:, :, k] * u[:, :, k + 1]


def ensemble(x, v):
    for _ in range(100):
        v -= 0.1 * x
        x += 0.1 * v


def jacobi_sweeps(a, b):
    for _ in range(30):
        b[1:-1, 1:-1] = (a[2:, 1:-1] + a[:-2, 1:-1] + a[1:-1, 2:] + a[1:-1, :-2]) / 4
        a[1:-1, 1:-1] = (b[2:, 1:-1] + b[:-2, 1:-1] + b[1:-1, 2:] + b[1:-1, :-2]) / 4


def invariant_kernel(x, points):
    for _ in range(30):
        x = np.tanh(np.exp(-((points[:, None] - points) ** 2)) @ x / len(x))
    return x


def repeated_product(x, w):
    return np.tanh(x @ w) * (1 - np.tanh(x @ w))


def product_by_dots(a, b):
    c = np.empty((a.shape[0], b.shape[1]), a.dtype)
    for i in range(a.shape[0]):
        for j in range(b.shape[1]):
            c[i, j] = np.dot(a[i], b[:, j])
    return c


def symmetrised(a):
    return a + a.T


def by_columns(a, b):
    for j in range(a.shape[1]):
        for i in range(a.shape[0]):
            a[i, j] += 2 * b[i, j]


# What passes were written for, and the benchmark has little of: a function, and the shapes of its
# float32 arguments.
EXTRA_PROGRAMS: dict[str, tuple[Callable[..., Any], list[tuple[int, ...]]]] = {
    "nn_conv_block": (conv_block, [(8, 64, 56, 56), (64, 64, 3, 3), (64,), (64,)]),
    "nn_conv_block_thin": (conv_block, [(4, 16, 224, 224), (16, 16, 3, 3), (16,), (16,)]),
    "nn_attention": (attention, [(1, 4, 1024, 64)] * 3),
    "invariant_kernel": (invariant_kernel, [(500,)] * 2),
    "repeated_product": (repeated_product, [(1000, 500), (500, 500)]),
    "product_by_dots": (product_by_dots, [(400, 400)] * 2),
    "symmetrised": (symmetrised, [(2048, 2048)]),
    "by_columns": (by_columns, [(2000, 2000)] * 2),
    "column_sweep": (column_sweep, [(2000, 2000)]),
    "column_solver": (column_solver, [(160, 160, 96)] * 2),
    "jacobi_sweeps": (jacobi_sweeps, [(1500, 1500)] * 2),
    "ensemble": (ensemble, [(1_000_000,)] * 2),
}


def load(name: str) -> tuple[Any, Any]:
    rng = np.random.default_rng(0)
    if name in EXTRA_PROGRAMS:
        function, shapes = EXTRA_PROGRAMS[name]
        return function, [rng.standard_normal(shape, np.float32) for shape in shapes]
    module = next(module for module in programs() if module.__name__ == name)
    return module.run, module.inputs(rng)


def without(name: str | None) -> contextlib.AbstractContextManager[Any]:
    if name is None:
        return contextlib.nullcontext()
    # Those that give a result of their own are handed what they would rewrite.
    skip = lambda first, *_, **__: first if isinstance(first, list | set) else None  # noqa: E731
    return mock.patch(f"framejit.compiler.{PASSES[name]}.{name}", skip)


def seconds(function: Callable[..., Any], inputs: Any) -> float:
    args = copy.deepcopy(inputs)
    started = time.perf_counter()
    function(*args)
    return time.perf_counter() - started


def measure(program: str, passes: list[str], threads: int) -> dict[str, list[float]]:
    """For each pass that changes the program, its gain on one thread and on all."""
    framejit.config.cache = False
    run, inputs = load(program)
    graph, lowered, versions = framejit.capture(run, *copy.deepcopy(inputs)).graph, {}, {}
    for name in [None, *passes]:
        with without(name):
            lowered[name] = str(lower(graph, has_blas=True))
            if name is None or lowered[name] != lowered[None]:
                # Compiled code belongs to a code object, so each version needs its own.
                own = FunctionType(run.__code__.replace(), run.__globals__, None, run.__defaults__)
                versions[name] = framejit.compile(own)
                seconds(versions[name], inputs)
    gains: dict[str, list[float]] = {name: [] for name in versions if name}
    for count in (1, threads) if gains else ():
        with framejit.config.patch(num_threads=count):
            rounds = [[seconds(f, inputs) for f in versions.values()] for _ in range(ROUNDS)]
        on, *off = np.min(rounds, axis=0)
        for name, each in zip(gains, off, strict=True):
            gains[name].append(each / on)
    return gains


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=4)
    parser.add_argument("--only", nargs="+", default=[""], help="parts of programs' names")
    parser.add_argument("--passes", nargs="+", default=list(PASSES), choices=PASSES)
    parser.add_argument("--child", help=argparse.SUPPRESS)
    options = parser.parse_args()
    cores = [str(core) for core in sorted(os.sched_getaffinity(0))]
    threads = min(options.threads, len(cores))
    if options.child:
        print(json.dumps(measure(options.child, options.passes, threads)))
        return
    free: queue.Queue[list[str]] = queue.Queue()
    for start in range(0, len(cores) - threads + 1, threads):
        free.put(cores[start : start + threads])

    def in_child(program: str) -> dict[str, list[float]]:
        own = free.get()
        command = ["taskset", "-c", ",".join(own), sys.executable, *sys.argv, "--child", program]
        done = subprocess.run(command, stdout=subprocess.PIPE, text=True, check=False)
        free.put(own)
        gains = {} if done.returncode else json.loads(done.stdout.splitlines()[-1])
        for name, (one, many) in gains.items():
            print(f"{program:24} {name:32} {one:6.2f} {many:6.2f}", flush=True)
        return gains

    names = [*EXTRA_PROGRAMS, *(module.__name__ for module in programs())]
    with ThreadPoolExecutor(free.qsize()) as pool:
        chosen = [name for name in names if any(part in name for part in options.only)]
        results = dict(zip(chosen, pool.map(in_child, chosen), strict=True))
    for title, is_extra in (("Benchmark", False), ("Other programs", True)):
        group = [gains for name, gains in results.items() if (name in EXTRA_PROGRAMS) == is_extra]
        print(f"\n| Pass | {title} | 1 thread | {threads} threads |\n|---|---:|---:|---:|")
        for name in options.passes:
            if rows := [gains[name] for gains in group if name in gains]:
                columns = zip(*rows, strict=True)
                cells = (f"{geometric_mean(c):.2f}× ({min(c):.2f}–{max(c):.2f})" for c in columns)
                print(f"| `{name}` | {len(rows)} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
