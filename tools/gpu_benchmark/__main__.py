"""Check and time framejit on an NVIDIA GPU. Needs CuPy, and PyTorch and JAX for the rivals.

Each process has a share of one library's work. They all compile at once, and then take turns to
time their calls. Exits with 1 if framejit fails or is wrong on any program.
"""

import argparse
import fnmatch
import importlib
import multiprocessing
import os
import pkgutil
import queue
import statistics
import sys
import time
from collections import defaultdict

from tools.gpu_benchmark import families
from tools.gpu_benchmark.measuring import COUNTERS, Measurement, Task, measure, programs_of

FAMILIES = [module.name for module in pkgutil.iter_modules(families.__path__)]


def chosen_tasks(options: argparse.Namespace) -> dict[Task, str]:
    """Each with the library that it needs."""
    engines = None if options.rivals is None else {"framejit", *options.rivals.split(",")}
    return {
        Task(family, name, engine): rival.library
        for family in options.families or FAMILIES
        for name, program in programs_of(family).items()
        if any(fnmatch.fnmatch(name, f"*{part}*") for part in options.only.split(","))
        for engine, rival in program.engines.items()
        if engines is None or engine in engines
    }


def shares_of(tasks: dict[Task, str], jobs: int) -> list[list[Task]]:
    by_library = defaultdict(list)
    for task, library in sorted(tasks.items(), key=lambda pair: pair[0].engine):
        by_library[library].append(task)
    counts = [min(max(jobs * len(own) // len(tasks), 1), len(own)) for own in by_library.values()]
    return [own[k::n] for own, n in zip(by_library.values(), counts, strict=True) for k in range(n)]


def run(shares: list[list[Task]], seconds: float) -> dict[Task, Measurement]:
    """What has been measured by the time that all are done, one has crashed, or the time is up."""
    context = multiprocessing.get_context("spawn")
    all_ready, gpu, reports = context.Barrier(len(shares)), context.Lock(), context.Queue()
    shared = all_ready, gpu, reports.put
    workers = [context.Process(target=measure, args=(share, *shared)) for share in shares]
    for worker in workers:
        worker.start()
    measured, deadline = {}, time.monotonic() + seconds
    while len(measured) < sum(map(len, shares)) and time.monotonic() < deadline:
        try:
            task, measured[task] = reports.get(timeout=0.2)
        except queue.Empty:
            if any(worker.exitcode for worker in workers):
                break
    for worker in workers:
        worker.kill()
    return measured


def print_family(family: str, measured: dict[Task, Measurement]) -> None:
    rows: dict[str, dict[str, Measurement]] = defaultdict(dict)
    for task, measurement in measured.items():
        if task.family == family:
            rows[task.program][task.engine] = measurement
    engines = list(dict.fromkeys(engine for row in rows.values() for engine in row))
    titles = (*engines, "cupy/ours", "best/ours", "error", *COUNTERS, "TFLOP/s")
    print(f"\n{family + ', ms':<28}" + "".join(f"{title:>11}" for title in titles))
    ratios = []
    for name, row in rows.items():
        times = {engine: each.seconds * 1e3 for engine, each in row.items() if each.seconds}
        cells = [f"{times[engine]:.4g}" if engine in times else "" for engine in engines]
        if ours := times.pop("framejit", None):
            ratios += [min(times.values()) / ours] if times else []
            rivals = times.get("cupy"), min(times.values(), default=None)
            cells += [f"{theirs / ours:.2f}" if theirs else "" for theirs in rivals]
            cells += [f"{row['framejit'].error:.1e}", *map(str, row["framejit"].counters)]
            operations = programs_of(family)[name].operations
            cells += [f"{operations / ours / 1e9:.1f}"] if operations else []
        print(f"{name:<28}" + "".join(f"{cell:>11}" for cell in cells))
    if ratios:
        print(f"Geometric mean against the best rival: {statistics.geometric_mean(ratios):.2f}")


def main() -> int:
    modules = {name: importlib.import_module(f"{families.__name__}.{name}") for name in FAMILIES}
    lines = [f"{name:<12}{str(module.__doc__).splitlines()[0]}" for name, module in modules.items()]
    parser = argparse.ArgumentParser(
        prog="python -m tools.gpu_benchmark",
        description=__doc__,
        epilog="\n".join(lines),
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("families", nargs="*", metavar="FAMILY", help="by default, all")
    parser.add_argument("--only", default="", metavar="A,B", help="parts of programs' names")
    parser.add_argument("--rivals", metavar="A,B", help="by default, all; may be empty")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), help="about so many processes")
    parser.add_argument("--seconds", type=float, default=600, help="after which to give up")
    options = parser.parse_args()
    if unknown := set(options.families) - set(FAMILIES):
        parser.error(f"there is no family {min(unknown)!r}")
    if not (tasks := chosen_tasks(options)):
        parser.error("no program has such a name")
    reported = run(shares_of(tasks, options.jobs), options.seconds)
    measured = {task: reported.get(task, Measurement(problem="did not finish")) for task in tasks}
    for family in dict.fromkeys(task.family for task in tasks):
        print_family(family, measured)
    failed = {task: each.problem for task, each in measured.items() if each.problem}
    for task, problem in failed.items():
        print(f"{task.program} on {task.engine}: {problem}")
    return any(task.engine == "framejit" for task in failed)


if __name__ == "__main__":
    sys.exit(main())
