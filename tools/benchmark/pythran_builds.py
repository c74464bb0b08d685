"""Build the programs with Pythran, once: a build takes 5 to 40 s. run.py makes those that it lacks.

A program's source is DIR/rivals/NAME_pythran.py if there is one. Otherwise it is the program
itself, with an export line made from the types of its inputs. A refusal is kept as a build is.

To time on a machine that has no Pythran, build for its Python and its CPU, and copy the folder:

    python tools/benchmark/pythran_builds.py --python python3.12 --march sapphirerapids
"""

import argparse
import ast
import ctypes
import hashlib
import importlib
import importlib.util
import json
import os
import shlex
import subprocess
import sys
import sysconfig
import tempfile
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import catalogue
import numpy as np

FOLDER = Path(os.environ.get("PYTHRAN_BUILDS") or Path(__file__).parents[2] / "build" / "pythran")
FLAGS = (
    "-std=c++17 -O3 -fopenmp -fno-math-errno -fvisibility=hidden -fPIC -shared -s -w "
    "-DENABLE_PYTHON_MODULE -DUSE_XSIMD -DPYTHRAN_BLAS_SCIPY_OPENBLAS"
)
# Products go to the OpenBLAS in NumPy's wheel, which comes without this header.
OPENBLAS_CONFIG = """
#include <stdint.h>
typedef int64_t blasint;
typedef uint16_t bfloat16, hfloat16;
typedef struct { float real, imag; } openblas_complex_float;
typedef struct { double real, imag; } openblas_complex_double;
"""
DESCRIBE_PYTHON = """
import json, sysconfig, numpy
print(json.dumps([sysconfig.get_config_var("EXT_SUFFIX"), sysconfig.get_path("include"),
                  numpy.get_include()]))
"""


class Refused(Exception):
    """Pythran cannot compile the program."""


class Target(NamedTuple):
    suffix: str = sysconfig.get_config_var("EXT_SUFFIX")
    python_headers: str = sysconfig.get_path("include")
    numpy_headers: str = np.get_include()
    march: str = "native"


def type_of(value: Any) -> str:
    """As an export line has it."""
    if type(value) is np.ndarray:
        is_transposed = value.ndim == 2 and not value.flags.c_contiguous
        return f"{value.dtype}[{','.join(':' * value.ndim)}]" + " order(F)" * is_transposed
    if isinstance(value, np.generic):
        return str(value.dtype)
    if isinstance(value, int | float | complex | str):
        return type(value).__name__
    if isinstance(value, tuple):
        return f"({', '.join(map(type_of, value))})"
    if isinstance(value, list | dict):
        items = value.values() if isinstance(value, dict) else value
        if len(kinds := set(map(type_of, items))) == 1:
            key = f"{type_of(next(iter(value)))}:" if isinstance(value, dict) else ""
            return f"{key}{kinds.pop()} {type(value).__name__}"
    raise Refused(f"it has no type for an input of the class {type(value).__name__}")


def port_of(program: Path) -> Path | None:
    port = program.parent / "rivals" / f"{program.stem}_pythran.py"
    return port if port.exists() else None


def source_of(program: Path) -> str:
    if port := port_of(program):
        return port.read_text()
    inputs = catalogue.load(program).inputs(np.random.default_rng(1), 1)
    tree = ast.parse(program.read_text())
    tree.body = [node for node in tree.body if getattr(node, "name", "") != "inputs"]
    return f"# pythran export run({', '.join(map(type_of, inputs))})\n{ast.unparse(tree)}\n"


def module_name(program: Path) -> str:
    text = FLAGS + (port_of(program) or program).read_text()
    return f"{program.stem}_{hashlib.sha256(text.encode()).hexdigest()[:10]}"


def compile_module(name: str, source: str, output: Path, target: Target) -> None:
    pythran = importlib.import_module("pythran")
    try:
        code = str(pythran.generate_cxx(name, source, pythran.spec_parser(source))[0])
    except Exception as error:
        raise Refused(f"{type(error).__name__}: {error}") from error
    with tempfile.TemporaryDirectory(dir=FOLDER) as scratch:
        Path(scratch, "openblas_config.h").write_text(OPENBLAS_CONFIG)
        Path(scratch, "module.cpp").write_text(code)
        headers = scratch, pythran.get_include(), target.python_headers, target.numpy_headers
        command = [*shlex.split(os.environ.get("CXX", "c++")), *FLAGS.split()]
        command += [f"-march={target.march}", *(f"-I{folder}" for folder in headers)]
        command += ["module.cpp", "-o", "module"]
        done = subprocess.run(command, cwd=scratch, capture_output=True, text=True)
        if errors := [line for line in done.stderr.splitlines() if " error: " in line]:
            if "fatal error" not in errors[0]:  # which is a missing header, or too little memory
                raise Refused(errors[0].partition(" error: ")[2])
        if done.returncode:
            raise RuntimeError(done.stderr[-400:])
        Path(scratch, "module").replace(output)


def built(program: Path, target: Target, may_build: bool) -> Path | None:
    name = module_name(program)
    library, refusal = FOLDER / f"{name}{target.suffix}", FOLDER / f"{name}.refused"
    if refusal.exists():
        raise Refused(refusal.read_text())
    if may_build and not library.exists() and importlib.util.find_spec("pythran"):
        FOLDER.mkdir(parents=True, exist_ok=True)
        try:
            compile_module(name, source_of(program), library.absolute(), target)
        except Refused as error:
            refusal.write_text(str(error))
            raise
    return library if library.exists() else None


def load(program: Path, may_build: bool) -> Any:
    """The program's `run`, or None if it is not built."""
    if not (library := built(program, Target(), may_build)):
        return None
    ctypes.CDLL(np._core._multiarray_umath.__file__, ctypes.RTLD_GLOBAL)  # for its BLAS
    spec = importlib.util.spec_from_file_location(module_name(program), library)
    assert spec
    return importlib.util.module_from_spec(spec).run


def outcome(program: Path, target: Target) -> str:
    try:
        return "built" if built(program, target, may_build=True) else "Pythran is not installed"
    except Refused as error:
        return f"refused: {' '.join(str(error).split())[:120]}"


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("dir", nargs="?", type=Path, default=catalogue.FOLDER)
    parser.add_argument("--only", default="", metavar="A,B", help="parts of family/name")
    parser.add_argument("--jobs", type=int, default=os.cpu_count(), metavar="N")
    parser.add_argument("--python", default=sys.executable, help="which must have NumPy")
    parser.add_argument("--march", default="native", help="the CPU, as the compiler names it")
    options = parser.parse_args()
    described = subprocess.check_output([options.python, "-I", "-c", DESCRIBE_PYTHON])
    target = Target(*json.loads(described), options.march)
    programs = [program.path for program in catalogue.listed(options.dir, options.only)]
    with ProcessPoolExecutor(options.jobs) as pool:
        outcomes = pool.map(outcome, programs, [target] * len(programs))
        for program, result in zip(programs, outcomes, strict=True):
            print(f"{program.stem:28}{result}", flush=True)


if __name__ == "__main__":
    main()
