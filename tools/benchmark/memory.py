"""How far one call raises the process's resident memory, under NumPy and framejit (Linux only)."""

import argparse
import contextlib
import copy
import ctypes
import io
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
from catalogue import programs

import framejit
from framejit.codegen_cpp import _runtime


def megabytes(field: str) -> float:
    return int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0]) / 1024


def growth(function: Callable[..., Any], inputs: tuple[Any, ...]) -> float:
    args = copy.deepcopy(inputs)
    _runtime.trim()
    ctypes.CDLL(None).malloc_trim(0)
    Path("/proc/self/clear_refs").write_text("5")  # starts the high-water mark afresh
    before = megabytes("VmRSS")
    with contextlib.redirect_stdout(io.StringIO()):
        function(*args)
    return megabytes("VmHWM") - before


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", metavar="SUBSTRING")
    parser.add_argument("--scale", type=int, default=10)
    options = parser.parse_args()
    print(f"{'program':24}{'NumPy MB':>10}{'framejit MB':>13}")
    for program in programs(options.only):
        inputs = program.inputs(np.random.default_rng(1), options.scale)
        compiled = framejit.compile(program.run)
        growth(compiled, inputs)  # compiles
        plain, ours = growth(program.run, inputs), growth(compiled, inputs)
        print(f"{program.__name__:24}{plain:10.1f}{ours:13.1f}", flush=True)


if __name__ == "__main__":
    main()
