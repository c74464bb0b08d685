"""Runs the emitted HIP text on an NVIDIA GPU, compiled by nvcc."""

import contextlib
import functools
import shutil
import subprocess
import tempfile
from pathlib import Path
from unittest import mock

import pytest

from framejit.codegen_gpu import devices
from framejit.codegen_gpu.devices.cuda import CudaDevice
from framejit.codegen_gpu.hardware import GpuTarget

HIP_IN_CUDA = """
#define __ballot(condition) __ballot_sync(0xffffffffu, condition)
#define __shfl(value, lane, width) __shfl_sync(0xffffffffu, value, lane, width)
#define __builtin_amdgcn_fence(order, scope)
#define __builtin_amdgcn_wave_barrier __syncwarp
"""


def compile_text(source, architecture):
    with tempfile.TemporaryDirectory() as folder:
        text, code = Path(folder, "kernels.cu"), Path(folder, "kernels.cubin")
        text.write_text(HIP_IN_CUDA + source)
        command = ["nvcc", "-cubin", f"-arch={architecture}", "-fmad=false", "-w", "-o", code, text]
        done = subprocess.run(command, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr + done.stdout
        return code.read_bytes()


class _Device(CudaDevice):
    def image_of(self, source, kernels):
        return compile_text(source, "native")

    def find_blas(self):
        return False


@functools.cache
def _opened():
    opened = _Device(0)
    # It claims to be small, so that the tests' arrays reach the vector and split paths.
    opened.target = GpuTarget("hip", resident=2048)
    return opened


@contextlib.contextmanager
def device():
    if shutil.which("nvcc") is None:
        pytest.skip("needs nvcc")
    with mock.patch.dict(devices.opened, {("cuda", 0): _opened()}):
        yield _opened()
