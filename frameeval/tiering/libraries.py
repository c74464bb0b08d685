"""What the hook and the tracer make of a piece of code, before they have seen it work.

Any code that is hot is compiled, wherever it is installed. Where it lies is only a hint. The user's
own code is worth a look at once, and may be broken into several graphs within its caller's. An
installed function is inlined only if it has no break: otherwise it gets graphs of its own once it
has proved hot, so that a call into a large library costs no more than the call.
"""

from __future__ import annotations

import functools
import os
import sys
from types import CodeType

from framejit.frameeval._frames import CATCH, IGNORE, PASS
from framejit.installation import OWN_FILES

_STANDARD_LIBRARY = os.path.join(os.path.dirname(os.__file__), "")
MODELLED = "pandas", "scipy"
_HOMES = "site-packages", "dist-packages"
# These draw, report or compile. What they call depends on the clock and on their own caches, and so
# must have no part in our counts.
_IGNORED = (
    "matplotlib",
    "mpl_toolkits",
    "tqdm",
    "torch",
    "jax",
    "numba",
    "cupy",
    "IPython",
    "ipykernel",
)
# These are never compiled, but may call what is.
_PASSED = "numpy", "pandas", "pytest", "_pytest"
_PASSED_STANDARD = (
    "unittest",
    "functools.py",
    "contextlib.py",
    "timeit.py",
    "statistics.py",
    "random.py",
)
# SciPy's solvers in Python do little but call NumPy and the program's functions.
_SOLVERS = "scipy/optimize/_", "scipy/integrate/_ivp/"
# The way from a fork to a worker's task, by file and function. Only the child runs these.
_WORKERS = {
    "multiprocessing/process.py": ("_bootstrap", "run"),
    "multiprocessing/pool.py": ("worker", "mapstar", "starmapstar"),
    "concurrent/futures/process.py": ("_process_worker", "_process_chunk", "<listcomp>"),
}
# Code that never runs to its end in a graph, so that tracing it would only waste time.
_OPAQUE_PACKAGES = frozenset(
    {"json", "logging", "warnings", "random", "re", "os", "pathlib", "threading", "copy", "pickle"}
    | {"fractions"}
    | {*_IGNORED, *_PASSED} - {"numpy"}
)
# But these only index and do exact arithmetic between their draws.
_TRACED = {f"Random.{name}" for name in ("choice", "choices", "shuffle", "sample", "triangular")}


def modelled_releases() -> tuple[str, ...]:
    """Of the libraries that the tracer has a folder for. A stored capture holds only for these."""
    return tuple(str(getattr(sys.modules.get(name), "__version__", "")) for name in MODELLED)


def is_opaque(package: str, function: str) -> bool:
    return package in _OPAQUE_PACKAGES and not (package == "random" and function in _TRACED)


def library_of(filename: str) -> str | None:
    """The name of the installed package that a source file belongs to."""
    if filename.startswith("<frozen"):
        return filename
    folders = os.path.normpath(filename).split(os.sep)
    for home, package in zip(folders[-2::-1], folders[::-1], strict=False):
        if home in _HOMES:
            return package
    if filename.startswith(_STANDARD_LIBRARY):
        return filename.removeprefix(_STANDARD_LIBRARY).partition(os.sep)[0]
    # These are libraries wherever they lie, as on `PYTHONPATH` or in an editable installation.
    for package in ("scipy", *_IGNORED, *_PASSED):
        if package in folders:
            paths = getattr(sys.modules.get(package), "__path__", ())
            if any(filename.startswith(os.path.join(path, "")) for path in paths):
                return package
    return None


@functools.lru_cache(1024)
def treatment_of(filename: str) -> tuple[int, bool]:
    """What the hook does with a file's frames, and whether the file is the user's own.

    It may CATCH a frame, or count it and PASS on to its callees, or IGNORE it with all of those.
    """
    library = library_of(filename)
    if filename.startswith(OWN_FILES) or library in _PASSED or library in _PASSED_STANDARD:
        return PASS, False
    is_standard = filename.startswith(("<frozen", f"{_STANDARD_LIBRARY}{library}"))
    return IGNORE if is_standard or library in _IGNORED else CATCH, library is None


@functools.lru_cache(1024)
def holds_solvers(filename: str) -> bool:
    """Their loops are counted, since they tell how often a callback will run, but not compiled."""
    path = filename.replace(os.sep, "/")
    return any(folder in path for folder in _SOLVERS) and library_of(filename) == "scipy"


@functools.lru_cache(1024)
def wraps_c(filename: str) -> bool:
    return library_of(filename) in ("numpy", *MODELLED)


def leads_to_task(code: CodeType) -> bool:
    return code.co_name in _WORKERS.get(code.co_filename.removeprefix(_STANDARD_LIBRARY), ())
