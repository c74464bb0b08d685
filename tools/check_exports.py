"""Save each benchmark program, run it in a process that lacks its source, and compare with NumPy.

python tools/check_exports.py [--programs DIR] [NAME ...]
"""

import argparse
import contextlib
import dataclasses
import importlib
import io
import pickle
import subprocess
import sys
import tempfile
import types
from pathlib import Path

import numpy as np

import framejit

CHILD = """
import pickle, framejit
args = pickle.load(open("arguments", "rb"))
pickle.dump((framejit.load("program.fj")(*args), args), open("outcome", "wb"))
"""


def anonymous(item):
    """The same data, with no class that the program's source defines."""
    if isinstance(item, dict):
        return {key: anonymous(each) for key, each in item.items()}
    if isinstance(item, tuple | list):
        return (list if isinstance(item, list) else tuple)(map(anonymous, item))
    if dataclasses.is_dataclass(item):
        names = [field.name for field in dataclasses.fields(item)]
        return types.SimpleNamespace(**{name: anonymous(getattr(item, name)) for name in names})
    return types.SimpleNamespace(**anonymous(vars(item))) if hasattr(item, "__dict__") else item


def compare(got, expected):
    if isinstance(expected, types.SimpleNamespace):
        got, expected = vars(got), vars(expected)
    if isinstance(expected, dict):
        assert got.keys() == expected.keys()
        got, expected = [got[key] for key in expected], list(expected.values())
    if isinstance(expected, tuple | list):
        for pair in zip(got, expected, strict=True):
            compare(*pair)
    elif np.asarray(expected).dtype.kind in "fc":
        scale = np.abs(np.nan_to_num(expected, posinf=0, neginf=0)).max(initial=0)
        tolerance = np.finfo(np.asarray(expected).dtype).eps ** 0.5
        np.testing.assert_allclose(got, expected, 0, tolerance * scale, strict=True)
    elif not isinstance(expected, np.random.Generator):
        np.testing.assert_array_equal(got, expected, strict=True)


def check(module, folder):
    args = module.inputs(np.random.default_rng(1))
    framejit.export(module.run, args).save(folder / "program.fj")
    (folder / "arguments").write_bytes(pickle.dumps(anonymous(args)))
    child = subprocess.run(
        [sys.executable, "-c", CHILD], cwd=folder, capture_output=True, text=True
    )
    assert child.returncode == 0, child.stderr
    with contextlib.redirect_stdout(io.StringIO()) as printed:
        expected = anonymous((module.run(*args), args))
    compare(anonymous(pickle.loads((folder / "outcome").read_bytes())), expected)
    assert child.stdout == printed.getvalue()


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("names", nargs="*")
    parser.add_argument(
        "--programs", type=Path, default=Path(__file__).parent / "benchmark/programs"
    )
    options = parser.parse_args()
    sys.path.insert(0, str(options.programs))
    names = options.names or sorted(path.stem for path in options.programs.glob("*.py"))
    survivors = 0
    for name in names:
        with tempfile.TemporaryDirectory() as folder:
            try:
                check(importlib.import_module(name), Path(folder))
                survivors += 1
            except Exception as error:
                print(f"{name}: {type(error).__name__}: {error}", flush=True)
    print(f"{survivors} of {len(names)} survive")
    return survivors < len(names)


if __name__ == "__main__":
    sys.exit(main())
