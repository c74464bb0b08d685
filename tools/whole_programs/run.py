"""Time whole processes of other people's code: plain, with an empty cache, and with a warm one.

A program is a file that defines `main()`. It is written out as the script that a new user would
have, with the decorator on `main`, and timed from the interpreter's start to its exit. Timing calls
inside one process would leave out the imports, the cache and the work still pending at exit.
Exits with 1 if a program fails, gives another result or misses a bound.
"""

import argparse
import compileall
import contextlib
import json
import os
import pickle
import queue
import re
import signal
import subprocess
import sys
import tempfile
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import asdict, dataclass, field
from pathlib import Path
from statistics import geometric_mean
from typing import Any

import numpy as np

ROOT = Path(__file__).resolve().parents[2]
sys.path.insert(0, str(ROOT))
from tools.benchmark.checking import Mismatch, check  # noqa: E402
from tools.lint import MAPPED  # noqa: E402

MODES = ("plain", "cold", "warm")
BOUNDS = {"cold": (1.25, 0.5), "warm": (1.1, 0.2)}  # times the plain run, plus seconds
LEAST_MEANS = {"cold": 1.5, "warm": 2.5}
LEAST_STEADY = 0.95
THREAD_VARIABLES = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")

# The end of each script. It has no loop or function, which `framejit run` could compile.
PROLOGUE = """
import pickle as _pickle, sys as _sys, time as _time
_results, _calls = [], []
"""
CALL = """
_start = _time.perf_counter()
_results[1:] = [main()]
_calls.append(_time.perf_counter() - _start)
"""
EPILOGUE = """
_stats = vars(_sys.modules["framejit"].stats()) if "framejit" in _sys.modules else {}
with open("outcome.pickle", "wb") as _file:
    _pickle.dump((_results, _calls, _stats), _file)
"""


@dataclass
class Run:
    """One process. If it failed, its wall time is the limit, so that failing improves no mean."""

    wall: float
    cpu: float
    failure: str = ""
    calls: list[float] = field(default_factory=list)  # the seconds of each call of `main`
    stats: dict[str, float] = field(default_factory=dict)


@dataclass
class Row:
    name: str
    runs: dict[str, Run]  # by mode; empty if the program does not run even without framejit
    faults: list[str]

    def speedup(self, mode: str) -> float | None:
        """Against plain: of a whole process, or for "steady" of the best call after the first."""
        if not self.runs:
            return None
        plain = self.runs["plain"]
        if mode != "steady":
            return plain.wall / self.runs[mode].wall
        later = self.runs["warm"].calls[1:]
        return min(plain.calls[1:]) / min(later) if later else None


def script_of(program: Path, calls: int, decorated: bool) -> str:
    source = program.read_text()
    if decorated:
        decorator = "import framejit\n@framejit.compile\n"
        source = re.sub(r"^(?=def main\()", decorator, source, flags=re.MULTILINE)
    return source + PROLOGUE + CALL * calls + EPILOGUE


def bits(value: Any) -> Any:
    """A form in which equal means identical: `==` alone confuses the zeros and rejects NaN."""
    if isinstance(value, np.ndarray | np.generic | float | complex):
        array = np.asarray(value)
        return array.dtype, array.shape, array.tobytes()
    if isinstance(value, dict):
        return bits(list(value.items()))
    if isinstance(value, list | tuple):
        return [bits(each) for each in value]
    return value


class Benchmark:
    def __init__(self, options: argparse.Namespace, scratch: Path) -> None:
        self.options, self.scratch = options, scratch
        self.running: set[int] = set()
        self.stopped = False
        self.environment = {
            name: value
            for name, value in os.environ.items()
            if not name.startswith("FRAMEJIT_") and name not in THREAD_VARIABLES
        }
        if options.threads:
            self.environment |= dict.fromkeys(THREAD_VARIABLES, str(options.threads))
        self.environment |= {"MPLBACKEND": "Agg", **dict(options.env)}
        self.free_cores: queue.SimpleQueue[list[int]] = queue.SimpleQueue()
        cores = available_cores()
        share = len(cores) // options.jobs
        for job in range(options.jobs):
            self.free_cores.put(cores[job * share : (job + 1) * share])

    def spawn(self, script: Path, source: str, mode: str, cache: Path) -> tuple[Run, Any]:
        """Run one process; return its times, and what it returned and printed."""
        if self.stopped:
            raise InterruptedError
        script.write_text(source)
        launcher = ["-m", "framejit", "run"] if self.options.command and mode in BOUNDS else []
        out, err, outcome = (
            script.with_name(name) for name in (f"{mode}.out", f"{mode}.err", "outcome.pickle")
        )
        outcome.unlink(missing_ok=True)
        with out.open("w") as stdout, err.open("w") as stderr:
            start = time.perf_counter()
            child = subprocess.Popen(
                [sys.executable, *launcher, script.name],
                cwd=script.parent,
                env=self.environment | {"FRAMEJIT_CACHE_DIR": str(cache)},
                stdin=subprocess.DEVNULL,
                stdout=stdout,
                stderr=stderr,
                start_new_session=True,
            )
        self.running.add(child.pid)
        # `Popen.wait` gives no CPU time, and with a timeout it polls in steps of up to 50 ms.
        alarm = threading.Timer(self.options.limit, kill_group, [child.pid])
        alarm.start()
        _, status, usage = os.wait4(child.pid, 0)
        wall, cpu = time.perf_counter() - start, usage.ru_utime + usage.ru_stime
        alarm.cancel()
        self.running.discard(child.pid)
        child.returncode = os.waitstatus_to_exitcode(status)
        if wall >= self.options.limit:
            return Run(self.options.limit, cpu, "timed out"), None
        if child.returncode or not outcome.exists():
            last_line = err.read_text(errors="replace").strip().rpartition("\n")[2][:200]
            return Run(self.options.limit, cpu, f"exit {child.returncode}: {last_line}"), None
        results, calls, stats = pickle.loads(outcome.read_bytes())
        return Run(wall, cpu, "", calls, stats), {"result": results, "stdout": out.read_text()}

    def measure(self, program: Path) -> Row:
        folder = self.scratch / program.stem
        folder.mkdir()
        script = folder / program.name
        # Only the imports, so that the plain run does not pay for .pyc files and a cold disk.
        self.spawn(script, script_of(program, 0, False), "imports", folder / "cache")
        runs: dict[str, Run] = {}
        faults = []
        for repeat in range(self.options.repeat):
            outcomes = {}
            for mode in MODES:
                decorated = mode != "plain" and not self.options.command
                source = script_of(program, self.options.calls, decorated)
                run, outcomes[mode] = self.spawn(script, source, mode, folder / f"cache{repeat}")
                if run.failure:
                    faults.append(f"{mode} {run.failure}")
                    if mode == "plain":
                        return Row(program.stem, {}, faults)
                runs[mode] = min(runs.get(mode, run), run, key=lambda each: each.wall)
            faults += differences(outcomes)
        row = Row(program.stem, runs, list(dict.fromkeys(faults)))
        for mode, (factor, extra) in BOUNDS.items():
            if not runs[mode].failure and runs[mode].wall > factor * runs["plain"].wall + extra:
                row.faults.append(f"slow {mode}")
        if (steady := row.speedup("steady")) and steady < LEAST_STEADY:
            row.faults.append("slow steady")
        return row

    def measure_on_free_cores(self, program: Path) -> Row:
        cores = self.free_cores.get()
        try:
            if hasattr(os, "sched_setaffinity"):
                os.sched_setaffinity(0, cores)  # of this thread, whose children inherit it
            return self.measure(program)
        finally:
            self.free_cores.put(cores)

    def stop(self) -> None:
        """The children have sessions of their own, so Ctrl-C does not reach them."""
        self.stopped = True
        for pid in list(self.running):
            kill_group(pid)


def available_cores() -> list[int]:
    if hasattr(os, "sched_getaffinity"):
        return sorted(os.sched_getaffinity(0))
    return list(range(os.cpu_count() or 1))


def kill_group(pid: int) -> None:
    with contextlib.suppress(ProcessLookupError):
        os.killpg(pid, signal.SIGKILL)


def differences(outcomes: dict[str, Any]) -> list[str]:
    found = []
    for mode in BOUNDS:
        try:
            if outcomes[mode]:
                check(outcomes[mode], outcomes["plain"], f"wrong {mode}")
        except Mismatch as error:
            found.append(str(error))
    if outcomes["cold"] and outcomes["warm"] and bits(outcomes["cold"]) != bits(outcomes["warm"]):
        found.append("cold and warm differ")
    return found


def cells(row: Row, ratios: list[str]) -> list[str]:
    times = [f"{run.wall:.2f} ({run.cpu:.2f})" for run in row.runs.values()] or [""] * len(MODES)
    gains = [f"{gain:.2f}×" if (gain := row.speedup(mode)) else "" for mode in ratios]
    return [row.name, *times, *gains, "; ".join(row.faults)]


def show(line: list[str]) -> None:
    name, *figures, faults = line
    widths = [16] * len(MODES) + [8] * (len(figures) - len(MODES))
    print(f"{name:26}{''.join(map(str.rjust, figures, widths))}  {faults}".rstrip(), flush=True)


def markdown(lines: list[list[str]]) -> str:
    rule = ["---", *["--:"] * (len(lines[0]) - 2), "---"]
    escaped = ([cell.replace("|", r"\|") for cell in line] for line in [lines[0], rule, *lines[1:]])
    return "".join(f"| {' | '.join(line)} |\n" for line in escaped)


def means_of(rows: list[Row], ratios: list[str]) -> dict[str, float]:
    gains = {mode: [gain for row in rows if (gain := row.speedup(mode))] for mode in ratios}
    return {mode: geometric_mean(each) for mode, each in gains.items() if each}


def positive(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError("must be at least 1")
    return int(text)


def assignment(text: str) -> tuple[str, str]:
    name, value = text.split("=", 1)
    return name, value


def parse(arguments: list[str] | None) -> tuple[argparse.Namespace, list[Path]]:
    parser = argparse.ArgumentParser(description=__doc__)
    add = parser.add_argument
    add("names", nargs="*", help="run only the programs whose name contains one of these")
    add("--programs", type=Path, default=Path(__file__).parent / "programs", metavar="DIR")
    add("--command", action="store_true", help="use `python -m framejit run`, not the decorator")
    add("--calls", type=positive, default=1, help="of main; 2 or more give the steady speed")
    add("--repeat", type=positive, default=1, help="keep each mode's best of this many processes")
    add("--jobs", type=positive, default=1, help="programs at a time; they divide the cores")
    add("--threads", type=int, default=1, help="for kernels and BLAS; 0 sets no limit")
    add("--limit", type=float, default=60, metavar="SECONDS", help="per process")
    add("--env", type=assignment, action="append", default=[], metavar="NAME=VALUE")
    add("--keep", type=Path, metavar="DIR", help="a new folder for scripts, output and caches")
    add("--json", type=Path, metavar="FILE")
    add("--markdown", type=Path, metavar="FILE")
    options = parser.parse_args(arguments)
    programs, names = sorted(options.programs.glob("*.py")), options.names or [""]
    for name in names:
        if not any(name in program.stem for program in programs):
            parser.error(f"no program in {options.programs} matches {name!r}")
    if options.jobs > len(available_cores()):
        parser.error(f"--jobs: there are only {len(available_cores())} cores")
    if options.keep and options.keep.exists():
        parser.error(f"--keep: {options.keep} exists, and a cold run needs an empty cache")
    return options, [each for each in programs if any(name in each.stem for name in names)]


def main(arguments: list[str] | None = None) -> int:
    options, programs = parse(arguments)
    for folder in ("src", *MAPPED):  # as pip does, except for an editable installation
        compileall.compile_dir(ROOT / folder, quiet=2)
    ratios = [*BOUNDS, "steady"] if options.calls > 1 else [*BOUNDS]
    header = ["Program", *(f"{mode}, s (CPU)" for mode in MODES), *ratios, "Misses"]
    show(header)
    rows: list[Row] = []
    with tempfile.TemporaryDirectory() as temporary, ThreadPoolExecutor(options.jobs) as pool:
        scratch = (options.keep or Path(temporary)).resolve()
        scratch.mkdir(parents=True, exist_ok=True)
        benchmark = Benchmark(options, scratch)
        try:
            for row in pool.map(benchmark.measure_on_free_cores, programs):
                rows.append(row)
                show(cells(row, ratios))
                if options.json:  # after each program, so that an interrupted run leaves its part
                    report = {"means": means_of(rows, ratios), "programs": [*map(asdict, rows)]}
                    options.json.write_text(json.dumps(report, indent=1) + "\n")
        finally:
            benchmark.stop()

    means = means_of(rows, ratios)
    low = [mode for mode, least in LEAST_MEANS.items() if means.get(mode, 0) < least]
    footer = [
        f"Geometric mean of {sum(bool(row.runs) for row in rows)}",
        *[""] * len(MODES),
        *(f"{means[mode]:.2f}×" if mode in means else "" for mode in ratios),
        "; ".join(f"{mode} under {LEAST_MEANS[mode]}×" for mode in low),
    ]
    show(footer)
    short = [row.name for row in rows if row.faults]
    print(f"{len(short)} of {len(rows)} fall short", *short)
    if options.markdown:
        table = markdown([header, *(cells(row, ratios) for row in rows), footer])
        options.markdown.write_text(table, encoding="utf-8")
    return int(bool(short))


if __name__ == "__main__":
    sys.exit(main())
