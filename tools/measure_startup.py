"""Time importing framejit, and each program's first call with a cold and a warm disk cache.

A first call is timed as a user meets it: with the import of the compiler, and with the run itself.
"""

import argparse
import importlib
import json
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from statistics import geometric_mean

import numpy as np

PROGRAMS = Path(__file__).parent / "benchmark" / "programs"


def first_call(program: Path) -> dict[str, float]:
    sys.path.insert(0, str(program.parent))
    module = importlib.import_module(program.stem)
    inputs = module.inputs(np.random.default_rng(1), 1)
    started = time.perf_counter()
    framejit = importlib.import_module("framejit")
    imported = time.perf_counter()
    compiled = framejit.compile(module.run)
    decorated = time.perf_counter()
    compiled(*inputs)
    finished = time.perf_counter()
    stats = framejit.stats()
    return {
        "import": imported - started,
        "decorate": decorated - imported,
        "call": finished - decorated,
        "compile": stats.compile_seconds,
        "misses": stats.graphs - stats.disk_hits,
    }


def in_new_process(program: Path, cache: str) -> dict[str, float]:
    command = [sys.executable, __file__, "--child", program]
    output = subprocess.check_output(command, env=os.environ | {"FRAMEJIT_CACHE_DIR": cache})
    return json.loads(output.splitlines()[-1])


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("dir", nargs="?", type=Path, default=PROGRAMS)
    parser.add_argument("--only", default="", metavar="SUBSTRING")
    parser.add_argument("--child", type=Path, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.child:
        print(json.dumps(first_call(options.child)))
        return
    programs = sorted(options.dir.glob(f"*{options.only}*.py" if options.only else "*.py"))
    if not programs:
        parser.error(f"no matching programs in {options.dir}")

    print(f"{'seconds':26}{'cold':>7}{'warm':>7}{'ratio':>7}{'warm, not running':>19}{'misses':>8}")
    pairs = []
    for program in programs:
        with tempfile.TemporaryDirectory() as cache:
            cold, warm = in_new_process(program, cache), in_new_process(program, cache)
        pairs.append((cold, warm))
        print(
            f"{program.stem:26}{cold['call']:7.2f}{warm['call']:7.2f}"
            f"{cold['call'] / warm['call']:7.1f}{warm['compile']:19.2f}{warm['misses']:8}",
            flush=True,
        )
    ratio = geometric_mean(cold["call"] / warm["call"] for cold, warm in pairs)
    print(f"Geometric mean of the ratios: {ratio:.2f}")
    for part, label in (("import", "`import framejit`"), ("decorate", "The first decoration")):
        median = np.median([run[part] for pair in pairs for run in pair])
        print(f"{label}, after NumPy's import: {1e3 * median:.1f} ms (median)")


if __name__ == "__main__":
    main()
