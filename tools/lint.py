"""Run ruff on all the code, then mypy and import-linter on the package.

Those two cannot follow the mapping of several top-level folders into one package, so they are given
a tree of links that has the package's shape.
"""

import os
import shutil
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LINKS = ROOT / "build" / "links"
MAPPED = ("frameeval", "guards", "codegen_cpp", "codegen_gpu")
CHECKS = (
    ("ruff", "check", "."),
    ("ruff", "format", "--check", "."),
    ("lint-imports", "--no-cache", "--no-logo"),
    ("mypy", "-p", "framejit"),
)


def link_package(folder: Path) -> None:
    package = folder / "framejit"
    shutil.rmtree(package, ignore_errors=True)
    package.mkdir(parents=True)
    for path in [*(ROOT / "src" / "framejit").iterdir(), *(ROOT / name for name in MAPPED)]:
        (package / path.name).symlink_to(path)


def main() -> int:
    link_package(LINKS)
    environment = os.environ | {"MYPYPATH": str(LINKS), "PYTHONPATH": str(LINKS)}
    failed = []
    for tool, *arguments in CHECKS:
        if sys.argv[1:] and tool not in sys.argv[1:]:
            continue
        print("$", tool, *arguments, flush=True)
        program = Path(sys.executable).with_name(tool)
        if subprocess.call([program, *arguments], cwd=ROOT, env=environment):
            failed.append(tool)
    if failed:
        print("Failed:", ", ".join(failed))
    return len(failed)


if __name__ == "__main__":
    sys.exit(main())
