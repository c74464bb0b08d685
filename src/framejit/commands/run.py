"""`python -m framejit run script.py`: as `python script.py`, with its hot functions compiled.

The script and the modules in its folder are decorated as they are loaded. Leaving the frame hook in
for the whole run would find the same functions, but would slow every other call in the program.
"""

from __future__ import annotations

import builtins
import os
import sys
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from pathlib import Path
from types import CodeType, ModuleType, TracebackType
from typing import Any

import framejit
from framejit.commands import candidates


class _Loader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType:
        # Never through a .pyc, which a plain run would then pick up.
        return candidates.compile_source(self.get_data(self.path), self.path)


class _Finder:
    def __init__(self, folder: Path) -> None:
        self._folder = folder

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> ModuleSpec | None:
        spec = PathFinder.find_spec(name, path, target)
        if spec is None or spec.origin is None or type(spec.loader) is not SourceFileLoader:
            return None
        # Not a library that is merely installed somewhere below the folder.
        top = self._folder / name.partition(".")[0]
        origin = Path(spec.origin)
        if origin != top.with_suffix(".py") and not origin.is_relative_to(top):
            return None
        spec.loader = _Loader(name, spec.origin)
        return spec


def main(script: list[str], verbose: bool) -> int:
    if not script:
        sys.exit("python -m framejit run: name a script, as in `run simulate.py --steps 100`")
    path = os.path.abspath(script[0])
    try:
        source = Path(path).read_bytes()
    except OSError as error:
        sys.exit(f"python -m framejit run: cannot open {script[0]}: {error.strerror}")

    folder = Path(path).resolve().parent
    sys.argv = script
    if not sys.flags.safe_path:
        sys.path[0] = str(folder)
    sys.meta_path.insert(sys.meta_path.index(PathFinder), _Finder(folder))
    module = sys.modules["__main__"] = ModuleType("__main__")
    vars(module).update(
        __file__=path, __builtins__=builtins, __loader__=SourceFileLoader("__main__", path)
    )
    try:
        exec(candidates.compile_source(source, path), vars(module))
    except Exception as error:
        error.__traceback__ = _without_our_frames(error.__traceback__)
        sys.excepthook(type(error), error, error.__traceback__)
        return 1
    finally:
        if verbose:
            _summarise()
    return 0


def _without_our_frames(traceback: TracebackType | None) -> TracebackType | None:
    kept = []
    while traceback is not None:
        if traceback.tb_frame.f_code.co_filename not in (__file__, candidates.__file__):
            kept.append(traceback)
        traceback = traceback.tb_next
    for entry in reversed(kept):
        entry.tb_next, traceback = traceback, entry
    return traceback


def _summarise() -> None:
    stats = framejit.stats()
    print(
        f"framejit: hot functions: {', '.join(candidates.hot_names) or 'none'}\n"
        f"framejit: graphs: {stats.graphs}, kernels: {stats.kernels}, "
        f"graph breaks: {stats.graph_breaks}, compile time: {stats.compile_seconds:.2f} s",
        file=sys.stderr,
    )
