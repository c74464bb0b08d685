"""Compare generated programs of objects and containers with CPython, and print those that differ.

    python -m tools.fuzz_programs 0 1000 [--backend eager] [--jobs 8]

The interpreter is the quicker back end, but has no object ops and is not checked for leaks.
A program counts only if a graph of it ran. A crash or a hang is reported, and the run goes on.
"""

import argparse
import faulthandler
import multiprocessing
import multiprocessing.connection
import signal
import sys
import traceback
from typing import Any

import framejit
from tests.frameeval.tracer.object_programs import judge, writer

HUNG_SECONDS = 15  # of CPU time
BATCH = 500  # seeds for one process, since machine code is never unloaded


class Progress:
    """It outlives a worker that crashes."""

    def __init__(self, first: int) -> None:
        self.seed: Any = multiprocessing.RawValue("q", first)
        self.agreed: Any = multiprocessing.RawValue("q")
        self.failed: Any = multiprocessing.RawValue("q")

    def fail(self, reason: str) -> None:
        self.failed.value += 1
        seed = self.seed.value
        print(f"--- seed {seed}\n{writer.source(seed)}\n{reason}\n", flush=True)


def work(progress: Progress, stop: int, backend: str) -> None:
    faulthandler.enable()
    faulthandler.register(signal.SIGPROF, chain=True)
    with framejit.config.patch(strict=True, warmup=False, cache=False, compile_time_limit=1):
        while progress.seed.value < stop:
            signal.setitimer(signal.ITIMER_PROF, HUNG_SECONDS)
            try:
                stats = judge.check_seed(progress.seed.value, backend)
                progress.agreed.value += stats.graphs > 0
            except judge.Difference as difference:
                progress.fail(f"Differs {difference}")
            except Exception:
                progress.fail(traceback.format_exc(limit=-6))
            progress.seed.value += 1
    signal.setitimer(signal.ITIMER_PROF, 0)


def run(start: int, stop: int, backend: str, jobs: int) -> list[Progress]:
    """Hands batches of seeds to so many processes. One that crashes is followed by another."""
    size = max(1, min(BATCH, (stop - start) // jobs))
    batches = [(Progress(first), min(first + size, stop)) for first in range(start, stop, size)]
    waiting, running = batches[::-1], {}
    while waiting or running:
        while waiting and len(running) < jobs:
            batch = waiting.pop()
            worker = multiprocessing.Process(target=work, args=(*batch, backend))
            worker.start()
            running[worker.sentinel] = worker, batch
        for sentinel in multiprocessing.connection.wait(list(running)):
            worker, (progress, end) = running.pop(sentinel)
            worker.join()
            if worker.exitcode and progress.seed.value < end:
                progress.fail(f"The process ended with status {worker.exitcode}")
                progress.seed.value += 1
                waiting.append((progress, end))
    return [progress for progress, _ in batches]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("start", type=int, help="the first seed")
    parser.add_argument("stop", type=int, help="the seed after the last")
    parser.add_argument("--backend", choices=["native", "eager"], default="native")
    parser.add_argument("--jobs", type=int, default=1, help="how many processes run at once")
    options = parser.parse_args()
    if options.jobs < 1:
        parser.error("--jobs must be at least 1")
    batches = run(options.start, options.stop, options.backend, options.jobs)
    agreed = sum(each.agreed.value for each in batches)
    failed = sum(each.failed.value for each in batches)
    plain = options.stop - options.start - agreed - failed
    print(f"{options.backend}: {agreed} agree, {failed} differ, and {plain} had no graph")
    return int(failed > 0)


if __name__ == "__main__":
    sys.exit(main())
