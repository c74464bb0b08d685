"""The kernel benchmark's runner reports each program, whatever the others do."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

RUNNER = Path(__file__).parents[1] / "tools" / "benchmark" / "run.py"
PROGRAM = """
FAMILY = "fused"

def inputs(rng, scale):
    return (rng.random(100),)

def run(x):
    return x + 1
"""
# Stand-ins for rewrites, which need no JAX. The first dies only once it is being timed.
RIVALS = {
    "a_dies": "import os, sys\ndef run(x): return os._exit(3) if 'time' in sys.argv else x + 1",
    "b_is_right": "def run(x): return 1 + x",
    "c_is_wrong": "def run(x): return x + 2",
}


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="the runner needs process groups")
def test_a_rival_that_is_wrong_or_dies_has_no_time(tmp_path):
    (tmp_path / "rivals").mkdir()
    for name, source in RIVALS.items():
        (tmp_path / f"{name}.py").write_text(PROGRAM)
        (tmp_path / "rivals" / f"{name}_jax.py").write_text(source)
    results = tmp_path / "results.jsonl"
    options = "--engines=jax-rewrite", "--threads=1", "--seconds=0", f"--json={results}"
    done = subprocess.run(
        [sys.executable, RUNNER, tmp_path, *options], capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    records = [json.loads(line) for line in results.read_text().splitlines()]
    timed = {(r["name"], r["engine"]) for r in records if "steady" in r}
    assert timed == {("b_is_right", "jax-rewrite"), *((name, "numpy") for name in RIVALS)}
    assert "a_dies under jax-rewrite, time: crash exit 3" in done.stdout
    assert "c_is_wrong under jax-rewrite, prepare: wrong" in done.stdout
