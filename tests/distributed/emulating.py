"""Runs a script with an emulated GPU in place of device "cuda"."""

import runpy
import sys

from tests.codegen_gpu.emulator import emulated

del sys.argv[0]
with emulated("cuda") as gpu:
    runpy.run_path(sys.argv[0], run_name="__main__")
    assert gpu.launcher.counters()["launches"]
