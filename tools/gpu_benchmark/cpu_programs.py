"""Check the CPU benchmark's programs with device="cuda" against NumPy. They are sized for a CPU."""

import argparse
import importlib
import multiprocessing
import sys
from pathlib import Path

import numpy as np

import framejit
from tools.benchmark import checking as harness

PROGRAMS = Path(harness.__file__).parent / "programs"


def check_program(name: str) -> tuple[bool, str]:
    module = importlib.import_module(f"tools.benchmark.programs.{name}")
    framejit.reset()
    compiled = framejit.compile(module.run, device="cuda")
    try:
        for seed in (1, 2, 2):
            inputs = module.inputs(np.random.default_rng(seed), 1)
            plain, want = harness.call(module.run, inputs)
            before = framejit.cuda.counters("cuda")
            seconds, outcome = harness.call(compiled, inputs)
            harness.check(outcome, want, name)
    except Exception as error:
        return False, f"{name:<24} {type(error).__name__}: {error}"[:400]
    done = [framejit.cuda.counters("cuda")[key] - before[key] for key in list(before)[:3]]
    stats = framejit.stats()
    cells = "".join(f"{n:>10}" for n in (stats.graphs, stats.kernels, *done))
    return not stats.internal_errors, f"{name:<24}{plain * 1e3:10.1f}{seconds * 1e3:10.1f}{cells}"


def run_programs(jobs: int, only: str) -> bool:
    names = sorted(path.stem for path in PROGRAMS.glob("*.py") if only in path.stem)
    titles = ("NumPy ms", "GPU ms", "graphs", "kernels", "uploads", "downloads", "launches")
    print(" " * 24 + "".join(f"{title:>10}" for title in titles))
    right = 0
    with multiprocessing.get_context("spawn").Pool(jobs) as pool:
        for is_right, line in pool.imap_unordered(check_program, names):
            right += is_right
            print(line, flush=True)
    print(f"{right} of {len(names)} programs are right.")
    return right == len(names)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--jobs", type=int, default=1, help="above 1 spoils the times")
    parser.add_argument("--only", default="", metavar="SUBSTRING")
    options = parser.parse_args()
    return not run_programs(options.jobs, options.only)


if __name__ == "__main__":
    sys.exit(main())
