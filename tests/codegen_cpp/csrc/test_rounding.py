"""Neither the C compiler's flags nor the thread that takes an element may change its rounding."""

import ctypes
import os
import platform
import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import framejit
from framejit.codegen_cpp.host import natives
from tests.support import assert_matches_numpy

ROOT = Path(__file__).parents[3]
pytestmark = pytest.mark.skipif(
    (sys.platform, platform.machine()) != ("linux", "x86_64"), reason="reads x86-64 code"
)
RECKLESS = "-march=x86-64-v3 -Ofast -ffast-math -ffp-contract=fast"
MODES = """
unsigned get_mode(void) { return __builtin_ia32_stmxcsr(); }
void set_mode(unsigned mode) { __builtin_ia32_ldmxcsr(mode); }
"""


def assert_rounds_as_written(library):
    """Only the product kernels fuse, by name, and loading the library sets no mode."""
    code = subprocess.check_output(["objdump", "-d", library], text=True)
    functions = dict(re.findall(r"<([^>]+)>:\n(.*?)\n\n", code, re.DOTALL))
    fusing = {name for name, text in functions.items() if re.search(r"vfn?m(add|sub)", text)}
    kernels = "strip_", "dots_", "complex_narrow_", "complex_matrices_"
    assert fusing and all(name.startswith(kernels) for name in fusing), fusing
    assert "set_fast_math" not in functions


@pytest.mark.slow
def test_the_extensions_ignore_reckless_flags(tmp_path):
    build = ["setup.py", "-q", "build_ext", f"--build-temp={tmp_path}", f"--build-lib={tmp_path}"]
    subprocess.run(
        [sys.executable, *build], cwd=ROOT, env=os.environ | {"CFLAGS": RECKLESS}, check=True
    )
    assert_rounds_as_written(*tmp_path.rglob("_runtime.*.so"))


@pytest.mark.slow
def test_a_library_ignores_reckless_flags(tmp_path, monkeypatch):
    monkeypatch.setenv("CC", f"cc {RECKLESS}")
    program = framejit.export(lambda a: a @ a, (np.ones((50, 50)),))
    program.build(tmp_path / "square.so", name="square")
    assert_rounds_as_written(tmp_path / "square.so")


@pytest.mark.parametrize("fuses", [False, True])
def test_scaled_draws_have_numpys_bits_whichever_way_they_are_made(fuses, monkeypatch):
    if fuses:
        monkeypatch.setattr(natives, "fuses_scaling", lambda: True)

    def draw(rng):
        return rng.uniform(0.3, 7.1, 1000), rng.normal(1.7, 0.3, 1000)

    with framejit.config.patch(cache=False):
        assert_matches_numpy(draw, np.random.default_rng(1), rtol=0)


def test_workers_take_the_callers_mode_and_leave_it(tmp_path, threads):
    library = tmp_path / "modes.so"
    command = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", library]
    subprocess.run(command, input=MODES, text=True, check=True)
    modes = ctypes.CDLL(library)
    usual, flush_to_zero, denormals_are_zero, upward = modes.get_mode(), 0x8000, 0x40, 0x4000
    x = np.random.default_rng(0).random(2_000_000) * 1e-307

    def divide(x):
        return x / 7.0 / 0.3

    threads(3)
    compiled, seen = framejit.compile(divide, fullgraph=True), set()
    for mode in 0, flush_to_zero, 0, denormals_are_zero, upward, 0:
        modes.set_mode(usual | mode)
        try:
            expected, found = divide(x).tobytes(), {compiled(x).tobytes() for _ in range(5)}
        finally:
            modes.set_mode(usual)
        assert found == {expected}
        seen.add(expected)
    assert len(seen) >= 3
