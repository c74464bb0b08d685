"""Each `case_*(jit)` in `corpus/` must return the same with the compiler as with the identity."""

import ast
import importlib.util
import sys
import warnings
from pathlib import Path

import pytest

import framejit
from tests.cases.comparison import differences

CASES = [
    pytest.param(path, node.name, id=f"{path.stem}-{node.name.removeprefix('case_')}")
    for path in sorted((Path(__file__).parent / "corpus").glob("*.py"))
    for node in ast.parse(path.read_bytes()).body
    if isinstance(node, ast.FunctionDef) and node.name.startswith("case_")
]


def call_case(path, name, jit):
    """In a fresh copy of its module, so that no state carries over."""
    spec = importlib.util.spec_from_file_location(f"corpus_{path.stem}", path)
    module = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
    try:
        spec.loader.exec_module(module)
        return getattr(module, name)(jit)
    finally:
        del sys.modules[spec.name]


@pytest.mark.filterwarnings("ignore:framejit has reached its", "ignore:.*use of fork")
@pytest.mark.parametrize(("path", "name"), CASES)
def test_case(path, name):
    with warnings.catch_warnings():
        warnings.simplefilter("error", RuntimeWarning)  # no case may rely on these
        expected = call_case(path, name, lambda fn: fn)
    framejit.reset()
    assert list(differences(expected, call_case(path, name, framejit.compile))) == []
    stats = framejit.stats()
    assert stats.graphs > 0 and stats.internal_errors == 0, stats
