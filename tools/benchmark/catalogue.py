"""The benchmark's programs, for the tools that run them in their own process."""

import importlib
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

FOLDER = Path(__file__).parent / "programs"


def programs(only: str = "") -> Iterator[ModuleType]:
    sys.path.insert(0, str(FOLDER))
    for path in sorted(FOLDER.glob("*.py")):
        module = importlib.import_module(path.stem)
        if only in f"{module.FAMILY}/{path.stem}":
            yield module
