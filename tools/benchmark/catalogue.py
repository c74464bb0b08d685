"""The benchmark's programs. Each has a `FAMILY`, `inputs(rng, scale)` and `run(*inputs)`."""

import importlib
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

FOLDER = Path(__file__).parent / "programs"
FAMILIES = ("fused", "stepped", "scalar", "mixed", "python", "everyday")


class Program(NamedTuple):
    family: str
    path: Path


def listed(folder: Path = FOLDER, only: str = "") -> list[Program]:
    """Those whose family/name holds one of the comma-separated words. None is imported."""
    found = []
    for path in sorted(folder.absolute().glob("*.py")):
        if family := re.search(r'^FAMILY = "(\w+)"', path.read_text(), re.MULTILINE):
            if any(word in f"{family[1]}/{path.stem}" for word in only.split(",")):
                found.append(Program(family[1], path))
    return found


def load(path: Path) -> ModuleType:
    if str(path.parent) not in sys.path:
        sys.path.insert(0, str(path.parent))
    return importlib.import_module(path.stem)


def programs(only: str = "") -> Iterator[ModuleType]:
    return (load(program.path) for program in listed(FOLDER, only))
